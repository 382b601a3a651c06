//! Creating, growing, describing and deleting topics.

use serde_json::{Value, json};

use super::TIMEOUT_MS;
use crate::dice::Dice;
use crate::ids::MADE_UP_TOPIC;
use crate::json::items;
use crate::pair::Pair;

struct Names<'a> {
    dice: &'a Dice,
    usual: [String; 4],
    odd: Value,
    /// Of every topic so far, deleted or not.
    ids: Vec<Value>,
}

impl Names<'_> {
    fn name(&self) -> Value {
        self.dice.mostly(self.dice.pick(&self.usual), self.odd.clone())
    }

    fn partitions(&self, name: &str, partitions: &str) -> Value {
        let indexes = || self.dice.several(3, || self.dice.mostly(self.dice.below(3), json!([-1, 50])));
        self.dice.mostly(self.dice.some(3, || json!({name: self.name(), partitions: indexes()})), json!([null]))
    }

    fn name_or_id(&self) -> Value {
        let (name, id) = (self.name(), self.dice.pick(&self.ids));
        let usual = if self.dice.one_in(3) { json!({"Name": null, "TopicId": id}) } else { json!({"Name": name}) };
        self.dice.mostly(usual, json!([{"Name": name, "TopicId": id}]))
    }
}

pub fn story(pair: &mut Pair, dice: &Dice) {
    let longest = format!("{:x<249}", pair.name(""));
    let odd =
        json!(["", ".", "..", pair.name("a b"), pair.name("\u{e9}"), pair.name("c_d"), longest, longest.clone() + "x"]);
    let usual = ["a", "b", "c.d", "e"].map(|short| pair.name(short));
    let mut names = Names { dice, usual, odd, ids: vec![MADE_UP_TOPIC.into()] };
    for _ in 0..60 {
        let reply = match dice.below(16) {
            0..4 => create(pair, dice, &names),
            4..6 => grow(pair, dice, &names),
            6..8 => {
                let (by_name, by_either) = (dice.some(3, || names.name()), dice.some(1, || names.name_or_id()));
                pair.ask("DeleteTopics", json!({"TopicNames": by_name, "Topics": by_either, "TimeoutMs": TIMEOUT_MS}))
            }
            8..12 => metadata(pair, dice, &names),
            12 => page(pair, dice, &names),
            13 => {
                let (kind, partitions) = (dice.below(2), names.partitions("Topic", "Partitions"));
                pair.ask("ElectLeaders", json!({"ElectionType": kind, "TopicPartitions": partitions}))
            }
            14 => pair.ask("DescribeLogDirs", json!({"Topics": names.partitions("Topic", "Partitions")})),
            _ => {
                pair.ask("ListPartitionReassignments", json!({"Topics": names.partitions("Name", "PartitionIndexes")}))
            }
        };
        let own = items(&reply["Topics"]).iter().filter(|topic| topic["IsInternal"] != true);
        let ids =
            own.map(|topic| &topic["TopicId"]).filter(|id| id.as_str().is_some_and(|id| id.starts_with("topic#")));
        names.ids.extend(ids.filter(|id| *id != "topic#?").cloned());
    }
}

fn replicas(dice: &Dice) -> Value {
    if dice.one_in(4) { dice.any(json!([[], [2], [1, 1], [1, 2], [-1]])) } else { json!([1]) }
}

fn create(pair: &mut Pair, dice: &Dice, names: &Names) -> Value {
    let topic = || {
        let configs = json!([
            [{"Name": "retention.ms", "Value": "soon"}],
            [{"Name": "retention.ms", "Value": null}],
            [{"Name": "no.such.config", "Value": "1"}],
            [{"Name": "cleanup.policy", "Value": "compact, delete"}, {"Name": "segment.ms", "Value": " 900000000"}],
            [{"Name": "segment.ms", "Value": "900000000"}, {"Name": "segment.ms", "Value": "800000000"}],
        ]);
        let mut topic = json!({
            "Name": names.name(),
            "NumPartitions": dice.mostly(dice.any(json!([-1, 1, 2, 3])), json!([0, -2])),
            "ReplicationFactor": dice.mostly(dice.any(json!([-1, 1])), json!([0, -2, 2])),
            "Configs": if dice.one_in(4) { dice.any(configs) } else { json!([]) },
        });
        if dice.one_in(4) {
            let assign =
                |index| json!({"PartitionIndex": dice.mostly(index, json!([0, -1, 5])), "BrokerIds": replicas(dice)});
            topic["Assignments"] = (0..=dice.below(2)).map(assign).collect();
            topic["NumPartitions"] = dice.mostly(-1, json!([1]));
            topic["ReplicationFactor"] = dice.mostly(-1, json!([1]));
        }
        topic
    };
    pair.ask("CreateTopics", json!({"Topics": dice.some(3, topic), "validateOnly": dice.one_in(6)}))
}

fn grow(pair: &mut Pair, dice: &Dice, names: &Names) -> Value {
    let topic = || {
        let assignments = dice.one_in(3).then(|| dice.some(2, || json!({"BrokerIds": replicas(dice)})));
        json!({"Name": names.name(), "Count": dice.mostly(dice.within(2..=5), json!([0, -1])), "Assignments": assignments})
    };
    let topics = dice.some(3, topic);
    pair.ask("CreatePartitions", json!({"Topics": topics, "TimeoutMs": TIMEOUT_MS, "ValidateOnly": dice.one_in(6)}))
}

fn metadata(pair: &mut Pair, dice: &Dice, names: &Names) -> Value {
    let by_id = dice.one_in(4);
    let topics = dice.some(3, || if by_id { names.name_or_id() } else { json!({"Name": names.name()}) });
    let request = json!({
        "Topics": dice.mostly(topics, json!([null])),
        "AllowAutoTopicCreation": !by_id && dice.one_in(4),
        "IncludeClusterAuthorizedOperations": dice.one_in(2),
        "IncludeTopicAuthorizedOperations": dice.one_in(2),
    });
    pair.ask_at("Metadata", if by_id { 10.. } else { 0.. }, request)
}

fn page(pair: &mut Pair, dice: &Dice, names: &Names) -> Value {
    let topics = dice.some(4, || json!({"Name": names.name()}));
    let at = |name: Value| json!({"TopicName": name, "PartitionIndex": dice.mostly(dice.below(3), json!([-1, 50]))});
    let mut cursor = match items(&topics) {
        // A list of all topics starts at the story's own.
        [] => at(dice.pick(&names.usual).into()),
        topics if dice.one_in(2) => at(dice.mostly(dice.pick(topics)["Name"].clone(), json!([names.name()]))),
        _ => Value::Null,
    };
    let limit = dice.mostly(dice.any(json!([1, 2, 3, 2000])), json!([0, -1]));
    loop {
        let request = json!({"Topics": topics, "ResponsePartitionLimit": limit, "Cursor": cursor});
        let reply = pair.ask("DescribeTopicPartitions", request);
        if reply["NextCursor"].is_null() || reply["NextCursor"] == cursor {
            return reply;
        }
        cursor = reply["NextCursor"].clone();
    }
}
