//! Writing, reading, trimming and compacting partitions, with and without idempotence.

use serde_json::{Value, json};

use super::produce::{self, Producer};
use super::read::{self, Session};
use super::{TIMEOUT_MS, Topic, topic_list};
use crate::dice::Dice;
use crate::json::items;
use crate::pair::Pair;

const CONFIGS: [(&str, &str); 11] = [
    ("cleanup.policy", "compact"),
    ("cleanup.policy", "compact,delete"),
    ("compression.type", "gzip"),
    ("compression.type", "lz4"),
    ("compression.type", "snappy"),
    ("compression.type", "uncompressed"),
    ("compression.type", "zstd"),
    ("max.message.bytes", "300"),
    ("message.timestamp.before.max.ms", "60000"),
    ("message.timestamp.type", "LogAppendTime"),
    ("min.insync.replicas", "2"),
];

pub fn story(pair: &mut Pair, dice: &Dice) {
    let topics = &mut [
        Topic::create(pair, "plain", 2, &[]),
        Topic::create(pair, "b", 1, &[dice.pick(&CONFIGS)]),
        Topic::create(pair, "c", 1, &[dice.pick(&CONFIGS)]),
    ];
    let mut producers = [(); 3].map(|()| Producer::default());
    let mut session = Session::default();
    for _ in 0..200 {
        match dice.below(100) {
            0..45 => write(pair, dice, &mut producers[dice.below(3)], topics),
            45..80 => read::any(pair, dice, topics),
            80..90 => session.fetch(pair, dice, topics),
            90..94 => init(pair, dice, &mut producers[1 + dice.below(2)]),
            94..97 => trim(pair, dice, topics),
            97..99 => {
                let plain = topic_list(&topics[..1], dice, &["Topic", "Partitions"], |_, index| index);
                pair.ask("DescribeLogDirs", json!({"Topics": plain}));
            }
            _ if dice.one_in(4) => topics[2].delete(pair),
            _ => drop(pair.ask("Fetch", read::all(topics, 1))),
        }
    }
    pair.ask("Fetch", read::all(topics, 0));
}

fn init(pair: &mut Pair, dice: &Dice, producer: &mut Producer) {
    if !producer.id.is_null() && dice.one_in(2) {
        // An idempotent producer raises its own epoch.
        return producer.restart(producer.id.clone(), producer.epoch + 1);
    }
    let mut request = json!({"TransactionalId": null, "TransactionTimeoutMs": dice.any(json!([-1, TIMEOUT_MS]))});
    if dice.one_in(3) {
        request["ProducerId"] = producer.id.clone();
        request["ProducerEpoch"] = dice.any(json!([-1, producer.epoch]));
    }
    producer.adopt(&pair.ask("InitProducerId", request));
}

fn write(pair: &mut Pair, dice: &Dice, producer: &mut Producer, topics: &mut [Topic]) {
    let acks = dice.mostly(dice.any(json!([-1, 1])), json!([2, -2]));
    // With no reply, a deliberate difference would show only in later offsets, where nothing could explain it.
    let is_silent = producer.id.is_null() && dice.one_in(6);
    let may_be_flawed = !is_silent && (acks == -1 || acks == 1);
    let partition = |topic: &Topic, index: Value| {
        let batch = producer.batch(pair, dice, topic, &index);
        json!({"Index": index, "Records": if may_be_flawed && dice.one_in(6) { produce::flawed(batch, pair, dice) } else { json!([batch]) }})
    };
    let data = topic_list(topics, dice, &["Name", "TopicId", "PartitionData"], partition);
    producer.send(pair, 0..=i16::MAX, if is_silent { json!(0) } else { acks }, data, topics);
}

pub fn trim(pair: &mut Pair, dice: &Dice, topics: &[Topic]) {
    let partition =
        |topic: &Topic, index: Value| json!({"Offset": topic.offset(&index, dice), "PartitionIndex": index});
    let topics = topic_list(topics, dice, &["Name", "Partitions"], partition);
    pair.ask("DeleteRecords", json!({"Topics": topics, "TimeoutMs": TIMEOUT_MS}));
}

/// Writes a compacted topic, makes it due, and compares what is left once each side has cleaned it.
pub fn compaction(pair: &mut Pair, dice: &Dice) {
    let topics =
        &mut [Topic::create(pair, "a", 1, &[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")])];
    let (topic, index) = (topics[0].clone(), json!(0));
    let mut producers = [(); 2].map(|()| Producer::default());
    producers[1].adopt(&pair.ask("InitProducerId", json!({"TransactionalId": null})));
    for _ in 0..12 {
        let producer = &mut producers[dice.below(2)];
        let batch = producer.batch(pair, dice, &topic, &index);
        producer.send(pair, 7..=i16::MAX, json!(-1), produce::data(&topic, &index, batch), topics);
    }
    // The first of these is sure to go, which shows when the cleaner has been.
    let twice = ["stale", "fresh"].map(|value| json!({"Timestamp": pair.past(0), "Key": "last", "Value": value}));
    producers[0].send(pair, 7..=i16::MAX, json!(-1), produce::data(&topic, &index, json!({"Records": twice})), topics);

    // With a lag that has passed, the cleaner closes the newest segment and takes all of the log in one go.
    let configs = [("max.compaction.lag.ms", "1"), ("segment.ms", "1")];
    let configs = configs.map(|(name, value)| json!({"Name": name, "Value": value}));
    let resource = json!({"ResourceType": 2, "ResourceName": topic.name, "Configs": configs});
    pair.ask("IncrementalAlterConfigs", json!({"Resources": [resource]}));
    let later = json!({"Records": [{"Timestamp": pair.past(1000), "Key": "roll"}]});
    producers[0].send(pair, 7..=i16::MAX, json!(-1), produce::data(&topic, &index, later), topics);

    let fetch = pair.request("Fetch", 10.., read::all(topics, 0)).unwrap();
    pair.ask_until(fetch, |reply| {
        let batches = items(&reply["Responses"][0]["Partitions"][0]["Records"]);
        !batches.iter().flat_map(|batch| items(&batch["Records"])).any(|record| record["Value"] == "stale")
    });
}
