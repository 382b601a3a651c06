//! The requests that read a partition.

use serde_json::{Value, json};

use super::{Topic, topic_list};
use crate::dice::Dice;
use crate::ids::MADE_UP_SESSION;
use crate::pair::Pair;

const PLENTY: i64 = 1 << 20;
const FETCH_FIELDS: [&str; 3] = ["Topic", "TopicId", "Partitions"];

fn leader_epoch(dice: &Dice) -> Value {
    dice.mostly(dice.any(json!([-1, 0])), json!([1, -2]))
}

pub fn any(pair: &mut Pair, dice: &Dice, topics: &[Topic]) {
    match dice.below(10) {
        0..4 => fetch(pair, dice, topics),
        4..7 => list_offsets(pair, dice, topics),
        7 => {
            let partition = |_: &Topic, index| json!({"Partition": index, "CurrentLeaderEpoch": leader_epoch(dice), "LeaderEpoch": dice.within(-1..=1)});
            let topics = topic_list(topics, dice, &["Topic", "Partitions"], partition);
            pair.ask("OffsetForLeaderEpoch", json!({"ReplicaId": dice.any(json!([-1, -2])), "Topics": topics}));
        }
        _ => {
            let topics = topic_list(topics, dice, &["Name", "PartitionIndexes"], |_, index| index);
            pair.ask("DescribeProducers", json!({"Topics": topics}));
        }
    }
}

/// Everything in every partition.
pub fn all(topics: &[Topic], isolation: i64) -> Value {
    let whole = |topic: &Topic| {
        let partitions = (0..topic.ends.len()).map(|index| json!({"Partition": index, "PartitionMaxBytes": PLENTY}));
        json!({"Topic": topic.name, "TopicId": topic.id, "Partitions": partitions.collect::<Value>()})
    };
    json!({"IsolationLevel": isolation, "Topics": topics.iter().map(whole).collect::<Value>()})
}

fn fetch(pair: &mut Pair, dice: &Dice, topics: &[Topic]) {
    let partition = |topic: &Topic, index: Value| {
        // No two compressors give the same size, so only the limits that fit one batch or all are the same for both.
        let limits = if topic.name.ends_with("plain") { json!([0, 100, 250, PLENTY]) } else { json!([0, 1, PLENTY]) };
        json!({
            "FetchOffset": topic.offset(&index, dice), "Partition": index, "CurrentLeaderEpoch": leader_epoch(dice),
            "PartitionMaxBytes": dice.mostly(PLENTY, limits),
        })
    };
    let request = json!({
        "MaxWaitMs": dice.mostly(0, json!([-1, 5])),
        "MinBytes": dice.mostly(dice.below(2), json!([-1, PLENTY])),
        "MaxBytes": dice.mostly(PLENTY, json!([0, 1])),
        "IsolationLevel": dice.below(2),
        "RackId": dice.mostly("", json!(["elsewhere"])),
        "Topics": topic_list(topics, dice, &FETCH_FIELDS, partition),
    });
    pair.ask("Fetch", request);
    if dice.one_in(10) {
        let mut request = all(&topics[..1], 0);
        request["Topics"][0]["Partitions"][0]["LastFetchedEpoch"] = dice.below(2).into();
        pair.ask("Fetch", request);
    }
}

fn list_offsets(pair: &mut Pair, dice: &Dice, topics: &[Topic]) {
    let partition = |topic: &Topic, index| {
        // Whether two of a broker's times fall in one millisecond is chance, and decides which is the largest.
        let largest = if topic.has_broker_times { -1 } else { -3 };
        let times = json!([-1, -1, -2, largest, dice.within(-7..=-4), 0, pair.past(dice.within(0..=42) * 5), i64::MAX]);
        json!({"PartitionIndex": index, "CurrentLeaderEpoch": leader_epoch(dice), "Timestamp": dice.any(times)})
    };
    let topics = topic_list(topics, dice, &["Name", "Partitions"], partition);
    pair.ask("ListOffsets", json!({"ReplicaId": -1, "IsolationLevel": dice.below(2), "Topics": topics}));
}

/// An incremental fetch session.
#[derive(Default)]
pub struct Session {
    /// Null while there is none.
    id: Value,
    epoch: i64,
    /// A session names topics one way throughout, as a rule.
    by_id: bool,
}

impl Session {
    pub fn fetch(&mut self, pair: &mut Pair, dice: &Dice, topics: &[Topic]) {
        if self.id.is_null() {
            (self.epoch, self.by_id) = (0, dice.one_in(2));
        }
        // Another topic may force zstd, which only one side serves to the oldest versions.
        let topics = if self.by_id { topics } else { &topics[..1] };
        let partition = |topic: &Topic, index: Value| json!({"FetchOffset": topic.offset(&index, dice), "Partition": index, "PartitionMaxBytes": PLENTY});
        let forgotten = dice.one_in(4).then(|| topic_list(topics, dice, &FETCH_FIELDS, |_, index| index));
        let epoch = dice.mostly(self.epoch, json!([-1, 0, self.epoch + 1]));
        let request = json!({
            "SessionId": dice.mostly(self.id.clone(), json!([MADE_UP_SESSION])),
            "SessionEpoch": epoch,
            "Topics": forgotten.is_none().then(|| topic_list(topics, dice, &FETCH_FIELDS, partition)), "ForgottenTopicsData": forgotten,
        });
        let reply = pair.ask_at("Fetch", if self.by_id != dice.one_in(20) { 13..=i16::MAX } else { 7..=12 }, request);
        if reply["ErrorCode"] == 0 {
            self.id = if reply["SessionId"] == 0 { Value::Null } else { reply["SessionId"].clone() };
            self.epoch = epoch.as_i64().unwrap() + 1;
        }
    }
}
