//! A producer, with or without an id, and the batches that it sends.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::{TIMEOUT_MS, Topic};
use crate::batches::{CONTROL, TRANSACTIONAL};
use crate::dice::Dice;
use crate::harness::Codec;
use crate::json::items;
use crate::pair::Pair;

const DAY_MS: i64 = 86_400_000;

#[derive(Default)]
pub struct Producer {
    pub transactional_id: Option<String>,
    /// Null until it has one.
    pub id: Value,
    pub epoch: i64,
    /// By topic and partition, the batches that were accepted in this epoch.
    sent: BTreeMap<(String, String), Vec<Value>>,
}

impl Producer {
    /// Takes the id and epoch in a reply that succeeded.
    pub fn adopt(&mut self, reply: &Value) {
        if let (Some(epoch), true) = (reply["ProducerEpoch"].as_i64(), reply["ErrorCode"] == 0) {
            self.restart(reply["ProducerId"].clone(), epoch);
        }
    }

    pub fn restart(&mut self, id: Value, epoch: i64) {
        if (&id, epoch) != (&self.id, self.epoch) {
            (self.id, self.epoch) = (id, epoch);
            self.sent.clear();
        }
    }

    pub fn some_epoch(&self, dice: &Dice) -> Value {
        dice.mostly(self.epoch, json!([self.epoch - 1, self.epoch - 1, self.epoch + 1]))
    }

    /// The next batch for a partition, or at times a retry, a gap or a stale epoch.
    pub fn batch(&self, pair: &Pair, dice: &Dice, topic: &Topic, partition: &Value) -> Value {
        let mut batch = batch(pair, dice);
        if self.id.is_null() {
            return batch;
        }
        let sent = self.sent.get(&(topic.name.clone(), partition.to_string())).map_or(&[][..], Vec::as_slice);
        if !sent.is_empty() && dice.one_in(if self.transactional_id.is_some() { 15 } else { 6 }) {
            return dice.pick(sent);
        }
        let next =
            sent.iter().map(|it| it["BaseSequence"].as_i64().unwrap() + items(&it["Records"]).len() as i64).max();
        let next = next.unwrap_or(0);
        batch["ProducerId"] = self.id.clone();
        // A refused epoch from the future makes Kafka refuse the next good batch of a transaction too.
        let later = self.epoch + i64::from(self.transactional_id.is_none());
        batch["ProducerEpoch"] = dice.mostly(self.epoch, json!([(self.epoch - 1).max(0), later]));
        batch["BaseSequence"] = dice.mostly(next, json!([0, (next - 1).max(0), next + 1]));
        // Not sent. It tells a reader of the story, and a deliberate difference, what the batch was meant to be.
        batch["IsNext"] = (batch["BaseSequence"] == next).into();
        if self.transactional_id.is_some() {
            batch["Attributes"] = dice.mostly(TRANSACTIONAL, json!([0]));
        }
        batch
    }

    /// Sends a Produce whose `TopicData` is `data`, and notes what was accepted.
    pub fn send(
        &mut self,
        pair: &mut Pair,
        versions: RangeInclusive<i16>,
        acks: Value,
        data: Value,
        topics: &mut [Topic],
    ) {
        let request =
            json!({"TransactionalId": self.transactional_id, "Acks": acks, "TimeoutMs": TIMEOUT_MS, "TopicData": data});
        let reply = pair.ask_at("Produce", versions, request);
        for topic in topics {
            let of_topic = |list: &Value, field: &str| -> Vec<Value> {
                let own = items(list).iter().filter(|it| it["Name"] == topic.name || it["TopicId"] == topic.id);
                own.flat_map(|it| items(&it[field])).cloned().collect()
            };
            let asked = of_topic(&data, "PartitionData");
            for written in of_topic(&reply["Responses"], "PartitionResponses").iter().filter(|it| it["ErrorCode"] == 0)
            {
                let batch = &asked.iter().rfind(|it| it["Index"] == written["Index"]).unwrap()["Records"][0];
                let end = &mut topic.ends[written["Index"].as_u64().unwrap() as usize];
                *end = (*end).max(written["BaseOffset"].as_i64().unwrap() + items(&batch["Records"]).len() as i64);
                if batch["ProducerEpoch"] == self.epoch {
                    self.sent
                        .entry((topic.name.clone(), written["Index"].to_string()))
                        .or_default()
                        .push(batch.clone());
                }
            }
        }
    }
}

pub fn data(topic: &Topic, partition: &Value, batch: Value) -> Value {
    json!([{"Name": topic.name, "TopicId": topic.id, "PartitionData": [{"Index": partition, "Records": [batch]}]}])
}

fn batch(pair: &Pair, dice: &Dice) -> Value {
    let record = |_| {
        json!({
            "Timestamp": pair.past(dice.within(0..=20) * 10),
            "Key": dice.mostly(dice.pick(&["a", "b", "c"]), json!([null, ""])),
            "Value": dice.mostly(format!("v{}", dice.below(1000)), json!([null, "", "long".repeat(150)])),
            "Headers": dice.mostly(json!([]), json!([[["h", "1"], ["h", null]]])),
        })
    };
    let mut batch = json!({"Records": (0..=dice.below(3)).map(record).collect::<Value>()});
    if dice.one_in(3) {
        batch["Codec"] = dice.below(Codec::ALL.len()).into();
    }
    batch
}

/// A partition's records, with one thing wrong or unusual.
pub fn flawed(mut batch: Value, pair: &Pair, dice: &Dice) -> Value {
    let count = items(&batch["Records"]).len();
    // In an old version, zstd would be a second flaw.
    if batch["Codec"].as_u64().is_some_and(|place| matches!(Codec::ALL[place as usize], Codec::Zstd)) {
        batch["Codec"] = Value::Null;
    }
    let (field, value) = match dice.below(14) {
        // Kafka never answers null records.
        0 => return dice.any(json!([[], [batch, batch]])),
        1..3 => {
            let record = &mut batch["Records"][dice.below(count)];
            match dice.below(3) {
                0 => record["OffsetDelta"] = dice.any(json!([-1, 7])),
                1 => record["Timestamp"] = pair.past(DAY_MS).into(),
                _ => record["Headers"] = json!([[null, "1"]]),
            }
            return json!([batch]);
        }
        3..6 => ("Damage", json!(["checksum", "cut", "cut header", "trailing byte", "garbage"])),
        6 => ("BaseOffset", json!([5, -1])),
        7 => ("LeaderEpoch", json!([0, 9])),
        8 => ("Magic", json!([0, 1, 3])),
        9 => ("Attributes", json!([7, 8, CONTROL, TRANSACTIONAL, 0x40])),
        10 => ("LastOffsetDelta", json!([-1, count])),
        11 => ("Count", json!([-1, 0, count - 1, count + 1])),
        12 => ("MaxTimestamp", json!([-1, 0, pair.past(DAY_MS)])),
        _ => ("BaseSequence", json!([-1, -5])),
    };
    batch[field] = dice.any(value);
    json!([batch])
}
