//! The group protocol of KIP-848, alone and beside a classic member.
//!
//! Which member gets which partition is placement, and every epoch follows from it. So members either share topics
//! under the range assignor, whose result is defined, or each have topics of their own.

use serde_json::{Value, json};

use super::offsets::Committer;
use super::{TIMEOUT_MS, Topic, classic};
use crate::dice::Dice;
use crate::ids::MADE_UP_MEMBER;
use crate::json::{items, with};
use crate::pair::Pair;
use crate::side::Request;

const API: &str = "ConsumerGroupHeartbeat";
/// The client that asks whether a classic member which lags has outlived a downgrade.
pub const STRAGGLER: &str = "straggler";
/// The client that does not wait for a pattern to be resolved.
pub const EAGER: &str = "eager";
const UNKNOWN_MEMBER_ID: i64 = 25;
const FENCED_MEMBER_EPOCH: i64 = 110;

struct Member {
    client: &'static str,
    me: Committer,
    topics: Vec<Value>,
    shares_topics: bool,
    /// The same for all, as Kafka breaks a tied vote by the order of a hash table.
    assignor: Value,
    lives: usize,
    assigned: Value,
}

pub fn story(pair: &mut Pair, dice: &Dice) {
    let topics =
        &mut [("a", 3), ("b", 2), ("c", 1)].map(|(name, partitions)| Topic::create(pair, name, partitions, &[]));
    let (group, shares_topics) = (pair.name("group"), dice.one_in(2));
    let assignor = if shares_topics { json!("range") } else { dice.any(json!([null, "uniform", "range"])) };
    let mut members = [(0, "ann"), (1, "bob"), (2, "cy")].map(|(own, client)| {
        Member::new(
            client,
            &group,
            if shares_topics { &topics[..2] } else { &topics[own..=own] },
            assignor.clone(),
            dice,
        )
    });
    for _ in 0..100 {
        let member = &mut members[dice.below(3)];
        match dice.below(40) {
            0..9 => member.me.any(pair, dice, topics),
            9 => Committer::outsider(&group).any(pair, dice, topics),
            10..13 => drop(pair.ask("ConsumerGroupDescribe", json!({"GroupIds": [group]}))),
            13 => {
                let topic = &mut topics[dice.below(3)];
                topic.ends.push(0);
                let grown = json!({"Name": topic.name, "Count": topic.ends.len(), "Assignments": null});
                pair.ask("CreatePartitions", json!({"Topics": [grown], "TimeoutMs": TIMEOUT_MS}));
            }
            14..17 => member.leave(pair, dice),
            _ => member.heartbeat(pair, dice),
        }
    }
}

/// A group that one member of each protocol joins and leaves, so that it is converted back and forth.
pub fn migration(pair: &mut Pair, dice: &Dice) {
    let topics = [Topic::create(pair, "a", 2, &[]), Topic::create(pair, "b", 1, &[])];
    let group = pair.name("group");
    let mut old = [classic::Member::new("old", &group, &topics[0], dice)];
    old[0].invents_ids = false;
    let mut new = Member::new("new", &group, &topics[1..], dice.any(json!([null, "range"])), dice);
    for _ in 0..70 {
        match dice.below(20) {
            0..2 => old[0].me.any(pair, dice, &topics),
            2..4 => new.me.any(pair, dice, &topics),
            4 => old[0].leave(pair, dice),
            5..7 if is_in_step(pair, &group) => {
                new.leave(pair, dice);
                // Or a refused JoinGroup would delete it on one side only, as the end of this story shows.
                pair.ask("DeleteGroups", json!({"GroupsNames": [group]}));
            }
            7..11 => new.heartbeat(pair, dice),
            11 => drop(pair.ask("ConsumerGroupDescribe", json!({"GroupIds": [group]}))),
            _ => old[0].step(pair, dice),
        }
        classic::Member::hear(&mut old, pair, &group);
    }

    let (vacant, id) = (pair.name("vacant"), format!("{MADE_UP_MEMBER}gone"));
    let who = json!({"GroupId": vacant, "MemberId": id});
    pair.ask(
        API,
        with(
            who.clone(),
            json!({"RebalanceTimeoutMs": TIMEOUT_MS, "SubscribedTopicNames": [topics[0].name], "TopicPartitions": []}),
        ),
    );
    pair.ask(API, with(who.clone(), json!({"MemberEpoch": -1})));
    pair.ask("ConsumerGroupDescribe", json!({"GroupIds": [vacant]}));
    pair.ask(
        "JoinGroup",
        with(
            who,
            json!({"SessionTimeoutMs": TIMEOUT_MS, "ProtocolType": "consumer", "Protocols": [{"Name": "range"}]}),
        ),
    );
    pair.ask("ConsumerGroupDescribe", json!({"GroupIds": [vacant]}));

    new.leave(pair, dice);
    let Committer { member, generation, .. } = &old[0].me;
    let beat = Request::new("Heartbeat", 4, json!({"GroupId": group, "MemberId": member, "GenerationId": generation}));
    pair.exchange(Request { client: STRAGGLER, ..beat });
}

/// Whether every member is at the group's epoch. Otherwise the two sides would become classic groups at other epochs.
fn is_in_step(pair: &mut Pair, group: &str) -> bool {
    let group = &pair.ask("ConsumerGroupDescribe", json!({"GroupIds": [group]}))["Groups"][0];
    items(&group["Members"]).iter().all(|member| member["MemberEpoch"] == group["GroupEpoch"])
}

/// Kafka resolves a pattern in the background, and at most every ten seconds for a group. So each gets a new group.
pub fn regex(pair: &mut Pair, dice: &Dice) {
    for name in ["a1", "a2", "b1"] {
        Topic::create(pair, name, 2, &[]);
    }
    let valid = ["a.*", "[ab]1", r"a\d|x", "(?i)B1", r"\pL2", "[[:alpha:]]+1$", r"\Qa1\E", "(?P<x>a)1"];
    let invalid = ["[", "a(?=1)", r"(a)\1", "a**", "a{2000}"];
    for round in 0..4 {
        let is_valid = !dice.one_in(3);
        let request = json!({
            "GroupId": pair.name(&format!("group{round}")), "MemberId": format!("{MADE_UP_MEMBER}ann"),
            "RebalanceTimeoutMs": TIMEOUT_MS, "TopicPartitions": [],
            "SubscribedTopicRegex": pair.name(dice.pick(if is_valid { &valid[..] } else { &invalid })),
        });
        let Some(join) = pair.request(API, 1.., request) else { return };
        pair.exchange(Request { client: EAGER, ..join.clone() });
        pair.ask_until(join, |reply| {
            !is_valid || reply["ErrorCode"] != 0 || !items(&reply["Assignment"]["TopicPartitions"]).is_empty()
        });
    }
}

impl Member {
    fn new(client: &'static str, group: &str, topics: &[Topic], assignor: Value, dice: &Dice) -> Member {
        let instance = json!(dice.one_in(3).then_some(client));
        let me = Committer { instance, generation: 0, ..Committer::outsider(group) };
        let (shares_topics, topics) = (topics.len() > 1, topics.iter().map(|topic| json!(topic.name)).collect());
        let mut member = Member { client, me, topics, shares_topics, assignor, lives: 0, assigned: json!([]) };
        member.restart();
        member
    }

    fn restart(&mut self) {
        self.lives += 1;
        self.me.member = format!("{MADE_UP_MEMBER}{}{}", self.client, self.lives).into();
        (self.me.generation, self.assigned) = (0, json!([]));
    }

    fn heartbeat(&mut self, pair: &mut Pair, dice: &Dice) {
        let is_joining = self.me.generation == 0;
        let mut request =
            json!({"GroupId": self.me.group, "MemberId": self.me.member, "MemberEpoch": self.me.generation});
        if is_joining || dice.one_in(4) {
            // Kafka's uniform assignor may give partitions to a member that subscribes to nothing.
            let topics: Value =
                self.topics.iter().filter(|_| self.assignor != "range" || !dice.one_in(4)).cloned().collect();
            request["SubscribedTopicNames"] = topics;
            request["InstanceId"] = self.me.instance.clone();
            request["RebalanceTimeoutMs"] = TIMEOUT_MS.into();
            request["RackId"] = dice.mostly(Value::Null, json!(["rack"]));
            request["ServerAssignor"] = self.assignor.clone();
        }
        if is_joining || !dice.one_in(3) {
            request["TopicPartitions"] = self.assigned.clone();
        }
        if dice.one_in(6) {
            let epoch = self.me.generation;
            let (field, odd) = dice.pick(&[
                ("GroupId", json!(["", " "])),
                ("MemberEpoch", json!([-3, (epoch - 1).max(1), epoch + 1])),
                ("InstanceId", json!([""])),
                ("RackId", json!([""])),
                ("RebalanceTimeoutMs", json!([-1])),
                ("ServerAssignor", json!(["other"])),
                ("SubscribedTopicNames", json!([null])),
                ("TopicPartitions", json!([null])),
            ]);
            request[field] = dice.any(odd);
        }
        // In version 0 the coordinator may choose the id, and the range assignor sorts by it.
        if is_joining && !self.shares_topics && self.lives > 1 && self.me.instance.is_null() && dice.one_in(6) {
            request["MemberId"] = json!("");
        }
        let reply = self.send(pair, request);
        match reply["ErrorCode"].as_i64() {
            Some(0) => {
                (self.me.member, self.me.generation) =
                    (reply["MemberId"].clone(), reply["MemberEpoch"].as_i64().unwrap());
                if let Some(assigned) = reply["Assignment"].get("TopicPartitions") {
                    self.assigned = assigned.clone();
                }
            }
            Some(UNKNOWN_MEMBER_ID | FENCED_MEMBER_EPOCH) => (self.me.generation, self.assigned) = (0, json!([])),
            _ => {}
        }
    }

    fn leave(&mut self, pair: &mut Pair, dice: &Dice) {
        let for_a_while = dice.one_in(if self.me.instance.is_null() { 10 } else { 2 });
        let request = json!({
            "GroupId": self.me.group(dice), "MemberId": self.me.member(dice), "InstanceId": self.me.instance(dice),
            "MemberEpoch": if for_a_while { -2 } else { -1 },
        });
        if self.send(pair, request)["ErrorCode"] == 0 {
            self.restart();
        }
    }

    fn send(&self, pair: &mut Pair, body: Value) -> Value {
        let request = pair.request(API, .., body);
        request.map_or(Value::Null, |request| pair.exchange(Request { client: self.client, ..request }))
    }
}
