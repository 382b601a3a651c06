//! The classic group protocol: dynamic and static members that join, sync, commit and leave in any order.

use serde_json::{Value, json};

use super::offsets::Committer;
use super::{TIMEOUT_MS, Topic};
use crate::dice::Dice;
use crate::ids::MADE_UP_MEMBER;
use crate::json::items;
use crate::pair::Pair;
use crate::schema::{Layout, text_of};
use crate::side::Request;

const UNKNOWN_MEMBER_ID: i64 = 25;
const REBALANCE_IN_PROGRESS: i64 = 27;
const MEMBER_ID_REQUIRED: i64 = 79;

#[derive(Clone, Copy, PartialEq)]
enum Next {
    Join,
    Sync,
    Heartbeat,
}

pub struct Member {
    client: &'static str,
    pub me: Committer,
    /// Whether it tries to join under an id that it made up, which only a classic group refuses.
    pub invents_ids: bool,
    topic: Topic,
    next: Next,
    protocol: Value,
    /// The members that it was told to assign to.
    followers: Vec<Value>,
}

pub fn story(pair: &mut Pair, dice: &Dice) {
    let topics = [Topic::create(pair, "a", 2, &[]), Topic::create(pair, "b", 1, &[])];
    let group = pair.name("group");
    let mut members = ["ann", "bob", "cy"].map(|client| Member::new(client, &group, &topics[0], dice));
    let count = dice.within(1..=3) as usize;
    // In the order in which they came.
    let mut present: Vec<Value> = Vec::new();
    for _ in 0..100 {
        let member = &mut members[dice.below(count)];
        match dice.below(20) {
            0..5 => member.me.any(pair, dice, &topics),
            5 => Committer::outsider(&group).any(pair, dice, &topics),
            // Of two who could follow a leader, Kafka takes the first in a hash table. The last to come never leads.
            6 if present.len() < 3 || present[2] == member.client => member.leave(pair, dice),
            _ => member.step(pair, dice),
        }
        let described = Member::hear(&mut members, pair, &group);
        let clients: Vec<&Value> = items(&described["Members"]).iter().map(|member| &member["ClientId"]).collect();
        present.retain(|client| clients.contains(&client));
        let new: Vec<Value> = clients.into_iter().filter(|client| !present.contains(client)).cloned().collect();
        present.extend(new);
    }
}

/// A structure of the consumers' own protocol, which travels as bytes.
fn embedded(name: &str, version: i16, body: Value) -> String {
    let mut bytes = version.to_be_bytes().to_vec();
    Layout::of(name, version).encode(&body, &mut bytes);
    text_of(&bytes)
}

impl Member {
    pub fn new(client: &'static str, group: &str, topic: &Topic, dice: &Dice) -> Member {
        let me = Committer { instance: json!(dice.one_in(3).then_some(client)), ..Committer::outsider(group) };
        Member {
            client,
            me,
            invents_ids: true,
            topic: topic.clone(),
            next: Next::Join,
            protocol: Value::Null,
            followers: Vec::new(),
        }
    }

    /// Hands out the replies that are due, and returns Kafka's description of the group.
    pub fn hear(members: &mut [Member], pair: &mut Pair, group: &str) -> Value {
        let (answered, described) = pair.collect(group);
        for (request, reply) in answered {
            members.iter_mut().find(|member| member.client == request.client).unwrap().take(&request, &reply);
        }
        described
    }

    /// Does what a consumer would do next, or at times something else.
    pub fn step(&mut self, pair: &mut Pair, dice: &Dice) {
        let next = if dice.one_in(5) { dice.pick(&[Next::Join, Next::Sync, Next::Heartbeat]) } else { self.next };
        let mut request = json!({
            "GroupId": self.me.group(dice), "MemberId": self.me.member(dice), "GroupInstanceId": self.me.instance(dice),
            "GenerationId": self.me.generation(dice),
        });
        if next == Next::Heartbeat || pair.parked_by(self.client).is_some() {
            let Some(request) = pair.request("Heartbeat", .., request) else { return };
            let reply = pair.exchange(request.clone());
            return self.take(&request, &reply);
        }
        let request = if next == Next::Join {
            let join = self.join(dice);
            if join["ProtocolType"] == "" || items(&join["Protocols"]).is_empty() {
                // Kafka creates the group before it refuses these.
                self.me.anchor(pair);
            }
            // Older versions would make a second, dynamic member of a static one.
            pair.request("JoinGroup", if self.me.instance.is_null() { 0.. } else { 5.. }, join)
        } else {
            let partitions = json!({"AssignedPartitions": [{"Topic": self.topic.name, "Partitions": [dice.below(2)]}]});
            let share = embedded("ConsumerProtocolAssignment", 0, partitions);
            let shares = self.followers.iter().filter(|_| !dice.one_in(12));
            request["Assignments"] = shares.map(|id| json!({"MemberId": id, "Assignment": share})).collect();
            request["ProtocolType"] = dice.mostly("consumer", json!([null, "other"]));
            request["ProtocolName"] = dice.mostly(self.protocol.clone(), json!([null, "other"]));
            pair.request("SyncGroup", .., request)
        };
        pair.park(Request { client: self.client, ..request.unwrap() });
    }

    fn join(&self, dice: &Dice) -> Value {
        let user_data = dice.mostly(self.client, json!(["changed"]));
        let metadata =
            embedded("ConsumerProtocolSubscription", 1, json!({"Topics": [self.topic.name], "UserData": user_data}));
        // All prefer the protocols in one order, as Kafka breaks a tied vote by a hash table's.
        let names = dice.mostly(json!(["range", "sticky"]), json!([[], ["range"], ["sticky"], ["other"]]));
        let protocols: Value = items(&names).iter().map(|name| json!({"Name": name, "Metadata": metadata})).collect();
        let restarts = !self.me.instance.is_null() && dice.one_in(4);
        let id = if restarts { json!("") } else { self.me.member.clone() };
        json!({
            "GroupId": if dice.one_in(30) { "" } else { &self.me.group },
            "MemberId": if self.invents_ids { dice.mostly(id, json!([format!("{MADE_UP_MEMBER}stranger")])) } else { id },
            "GroupInstanceId": self.me.instance,
            "SessionTimeoutMs": dice.mostly(TIMEOUT_MS, json!([0, 5999, 1_800_001])),
            "RebalanceTimeoutMs": TIMEOUT_MS,
            "ProtocolType": dice.mostly("consumer", json!([""])),
            "Protocols": protocols,
        })
    }

    pub fn leave(&mut self, pair: &mut Pair, dice: &Dice) {
        // Kafka would never answer the SyncGroup.
        if pair.parked_by(self.client) == Some("SyncGroup") {
            return;
        }
        let member = || json!({"MemberId": self.me.member(dice), "GroupInstanceId": self.me.instance(dice)});
        let request =
            json!({"GroupId": self.me.group(dice), "MemberId": self.me.member(dice), "Members": dice.some(2, member)});
        pair.ask("LeaveGroup", request);
    }

    fn take(&mut self, request: &Request, reply: &Value) {
        let was_honest = request.body["MemberId"] == self.me.member
            && request.body["GroupId"] == self.me.group
            && request.body["GroupInstanceId"] != "stranger";
        match (request.api, reply["ErrorCode"].as_i64().unwrap_or(-1)) {
            ("JoinGroup", 0) => {
                (self.me.member, self.protocol) = (reply["MemberId"].clone(), reply["ProtocolName"].clone());
                (self.me.generation, self.next) = (reply["GenerationId"].as_i64().unwrap(), Next::Sync);
                self.followers = items(&reply["Members"]).iter().map(|member| member["MemberId"].clone()).collect();
                self.followers.sort_by_key(Value::to_string);
            }
            ("JoinGroup", MEMBER_ID_REQUIRED) => self.me.member = reply["MemberId"].clone(),
            ("SyncGroup", 0) => self.next = Next::Heartbeat,
            (_, REBALANCE_IN_PROGRESS) => self.next = Next::Join,
            (_, UNKNOWN_MEMBER_ID) if was_honest && request.body["MemberId"] != "" => {
                (self.me.member, self.me.generation, self.next) = (json!(""), -1, Next::Join);
            }
            _ => {}
        }
    }
}
