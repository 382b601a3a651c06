//! Committed offsets, and the requests about a group that do not depend on its protocol.

use serde_json::{Value, json};

use super::{Topic, topic_list};
use crate::dice::Dice;
use crate::ids::MADE_UP_MEMBER;
use crate::pair::Pair;
use crate::side::{BARRIER_TOPIC, Request};

/// Whom a commit claims to come from.
pub struct Committer {
    pub group: String,
    pub member: Value,
    pub instance: Value,
    /// Or its member epoch.
    pub generation: i64,
}

impl Committer {
    pub fn outsider(group: &str) -> Committer {
        Committer { group: group.to_owned(), member: json!(""), instance: Value::Null, generation: -1 }
    }

    pub fn group(&self, dice: &Dice) -> Value {
        dice.mostly(&*self.group, json!([format!("{}-other", self.group)]))
    }

    pub fn member(&self, dice: &Dice) -> Value {
        dice.mostly(self.member.clone(), json!(["", format!("{MADE_UP_MEMBER}stranger")]))
    }

    pub fn instance(&self, dice: &Dice) -> Value {
        dice.mostly(self.instance.clone(), json!([null, "stranger"]))
    }

    pub fn generation(&self, dice: &Dice) -> Value {
        dice.mostly(self.generation, json!([-1, 0, self.generation - 1, self.generation + 1]))
    }

    /// Gives the groups an offset that stays. Kafka keeps a group with nothing in it for a while, and Logboom does not.
    pub fn anchor(&self, pair: &mut Pair) {
        for group in [self.group.clone(), format!("{}-other", self.group)] {
            let topics = json!([{"Name": BARRIER_TOPIC, "Partitions": [{"PartitionIndex": 0}]}]);
            pair.tidy(&Request::new("OffsetCommit", 8, json!({"GroupId": group, "Topics": topics})));
        }
    }

    /// The fields that OffsetCommit and TxnOffsetCommit share.
    pub fn commit(&self, dice: &Dice, topics: &[Topic]) -> Value {
        let partition = |_: &Topic, index| {
            json!({
                "PartitionIndex": index,
                "CommittedOffset": dice.mostly(dice.below(1000), json!([-1, -5, i64::MAX])),
                "CommittedLeaderEpoch": dice.mostly(dice.within(-1..=3), json!([-2])),
                "CommittedMetadata": dice.mostly("note", json!([null, "", "x".repeat(4096), "x".repeat(4097)])),
            })
        };
        json!({
            "GroupId": self.group(dice), "MemberId": self.member(dice), "GroupInstanceId": self.instance(dice),
            "GenerationIdOrMemberEpoch": self.generation(dice),
            "Topics": topic_list(topics, dice, &["Name", "TopicId", "Partitions"], partition),
        })
    }

    pub fn fetch(&self, pair: &mut Pair, dice: &Dice, topics: &[Topic]) -> Value {
        let wanted = |fields: &[&str]| (!dice.one_in(3)).then(|| topic_list(topics, dice, fields, |_, index| index));
        let group = || {
            let mut group =
                json!({"GroupId": self.group(dice), "Topics": wanted(&["Name", "TopicId", "PartitionIndexes"])});
            if dice.one_in(2) {
                (group["MemberId"], group["MemberEpoch"]) = (self.member(dice), self.generation(dice));
            }
            group
        };
        let request = json!({
            "GroupId": self.group(dice), "Topics": wanted(&["Name", "PartitionIndexes"]),
            "Groups": dice.some(2, group), "RequireStable": dice.one_in(2),
        });
        pair.ask("OffsetFetch", request)
    }

    /// Commits, fetches or deletes offsets, or describes, lists or deletes the group.
    pub fn any(&self, pair: &mut Pair, dice: &Dice, topics: &[Topic]) {
        let groups = || dice.some(3, || dice.mostly(self.group(dice), json!([format!("{}-missing", self.group)])));
        let operations = dice.one_in(2);
        match dice.below(16) {
            0..5 => {
                self.anchor(pair);
                pair.ask("OffsetCommit", self.commit(dice, topics))
            }
            5..9 => self.fetch(pair, dice, topics),
            9 => {
                let topics =
                    topic_list(topics, dice, &["Name", "Partitions"], |_, index| json!({"PartitionIndex": index}));
                pair.ask("OffsetDelete", json!({"GroupId": self.group(dice), "Topics": topics}))
            }
            10..12 => {
                pair.ask("DescribeGroups", json!({"Groups": groups(), "IncludeAuthorizedOperations": operations}))
            }
            12 => pair
                .ask("ConsumerGroupDescribe", json!({"GroupIds": groups(), "IncludeAuthorizedOperations": operations})),
            13..15 => {
                let filter = |words: Value| dice.one_in(3).then(|| dice.some(2, || dice.any(words.clone())));
                let states =
                    filter(json!(["Stable", "empty", " EMPTY ", "PreparingRebalance", "Reconciling", "other"]));
                let types = filter(json!(["classic", "Consumer", "share", "other"]));
                pair.ask("ListGroups", json!({"StatesFilter": states, "TypesFilter": types}))
            }
            _ => pair.ask("DeleteGroups", json!({"GroupsNames": groups()})),
        };
    }
}

pub fn story(pair: &mut Pair, dice: &Dice) {
    let topics = &mut [Topic::create(pair, "a", 2, &[]), Topic::create(pair, "b", 1, &[])];
    let committer = Committer::outsider(&pair.name("group"));
    for _ in 0..80 {
        match dice.one_in(40) {
            true => topics[dice.below(2)].replace(pair),
            false => committer.any(pair, dice, topics),
        }
    }

    // A member's commit to a group that does not exist, and then the loss of a group's only offset.
    let (hollow, first) = (pair.name("hollow"), json!([{"PartitionIndex": 0}]));
    let offset = json!([{"Name": topics[0].name, "TopicId": topics[0].id, "Partitions": first}]);
    for generation in [1, -1] {
        pair.ask("OffsetCommit", json!({"GroupId": hollow, "GenerationIdOrMemberEpoch": generation, "Topics": offset}));
    }
    topics[0].replace(pair);
    pair.ask_at("DescribeGroups", 6.., json!({"Groups": [hollow]}));

    // The group with no name is the same one in every story, so each leaves it as it found it.
    let offset = json!([{"Name": topics[1].name, "TopicId": topics[1].id, "Partitions": first}]);
    pair.ask("OffsetCommit", json!({"GroupId": "", "Topics": offset}));
    pair.ask("OffsetFetch", json!({"GroupId": "", "Topics": null, "Groups": [{"GroupId": "", "Topics": null}]}));
    pair.ask("DescribeGroups", json!({"Groups": [""]}));
    pair.ask("ConsumerGroupDescribe", json!({"GroupIds": [""]}));
    for api in ["OffsetDelete", "Heartbeat", "SyncGroup", "LeaveGroup"] {
        pair.ask(api, json!({"GroupId": ""}));
    }
    pair.ask("DeleteGroups", json!({"GroupsNames": [""]}));
    pair.tidy(&Request::new("DeleteGroups", 2, json!({"GroupsNames": [""]})));
}
