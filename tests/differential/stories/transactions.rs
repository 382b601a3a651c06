//! Transactions, in the older protocol and in that of KIP-890, with late, repeated and fenced requests.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::offsets::Committer;
use super::produce::{self, Producer};
use super::{TIMEOUT_MS, Topic, read, records, topic_list};
use crate::dice::Dice;
use crate::ids::MADE_UP_PRODUCER;
use crate::json::{rewrite, with};
use crate::pair::Pair;

const CONCURRENT_TRANSACTIONS: i64 = 51;

/// The versions that a client of one protocol uses.
struct Protocol {
    produce: RangeInclusive<i16>,
    /// For EndTxn and TxnOffsetCommit.
    others: RangeInclusive<i16>,
    adds_explicitly: bool,
}

pub fn older(pair: &mut Pair, dice: &Dice) {
    story(pair, dice, &Protocol { produce: 3..=11, others: 0..=4, adds_explicitly: true });
}

pub fn newer(pair: &mut Pair, dice: &Dice) {
    story(pair, dice, &Protocol { produce: 12..=i16::MAX, others: 5..=i16::MAX, adds_explicitly: false });
}

fn story(pair: &mut Pair, dice: &Dice, protocol: &Protocol) {
    let topics = [Topic::create(pair, "plain", 2, &[]), Topic::create(pair, "b", 1, &[])];
    let topics = &mut topics.map(|topic| Topic { has_broker_times: true, ..topic });
    let committer = Committer::outsider(&pair.name("group"));
    let mut producers = ["x", "y"].map(|id| {
        let mut producer = Producer::default();
        producer.transactional_id = Some(pair.name(id));
        producer
    });
    for _ in 0..150 {
        let producer = &mut producers[dice.below(2)];
        if producer.id.is_null() {
            init(pair, dice, producer);
            continue;
        }
        match dice.below(100) {
            0..5 => init(pair, dice, producer),
            5..35 => write(pair, dice, protocol, producer, topics),
            35..38 if protocol.adds_explicitly => {
                add_partitions(
                    pair,
                    dice,
                    producer,
                    topic_list(topics, dice, &["Name", "Partitions"], |_, index| index),
                );
            }
            35..47 => {
                committer.anchor(pair);
                // Always the one group, as whether a transaction that has one has another too is placement.
                let commit = with(committer.commit(dice, topics), json!({"GroupId": committer.group}));
                commit_offsets(pair, dice, protocol, producer, commit);
            }
            47..62 => end(pair, dice, protocol, producer),
            62..78 => read::any(pair, dice, topics),
            78..86 => drop(committer.fetch(pair, dice, topics)),
            86..88 => committer.any(pair, dice, topics),
            88 => records::trim(pair, dice, topics),
            _ => inspect(pair, dice, producer),
        }
    }
    pair.ask("Fetch", read::all(topics, 1));
    // Last, since a coordinator cannot finish a transaction once a newer one seems to have written its markers.
    for producer in &producers {
        abort_by_force(pair, dice, producer, topics);
    }
    pair.ask("Fetch", read::all(topics, 1));
}

/// The fields that say who is asking, which are seldom wrong.
fn identity(producer: &Producer, dice: &Dice) -> Value {
    let own = producer.transactional_id.as_ref().unwrap();
    let mut identity =
        json!({"TransactionalId": own, "ProducerId": producer.id, "ProducerEpoch": producer.some_epoch(dice)});
    match dice.below(40) {
        0 => identity["TransactionalId"] = dice.any(json!(["", format!("{own}-missing")])),
        1 => identity["ProducerId"] = MADE_UP_PRODUCER.into(),
        _ => {}
    }
    identity
}

fn init(pair: &mut Pair, dice: &Dice, producer: &mut Producer) {
    let is_bump = !producer.id.is_null() && dice.one_in(2);
    let who = if is_bump { identity(producer, dice) } else { json!({"TransactionalId": producer.transactional_id}) };
    let request = with(who, json!({"TransactionTimeoutMs": dice.mostly(TIMEOUT_MS, json!([0, -1, 900_001]))}));
    let Some(request) = pair.request("InitProducerId", .., request) else { return };
    let reply = pair.exchange_with_retry(request.clone(), CONCURRENT_TRANSACTIONS);
    if request.body["TransactionalId"] == json!(producer.transactional_id) {
        producer.adopt(&reply);
    }
}

fn add_partitions(pair: &mut Pair, dice: &Dice, producer: &Producer, topics: Value) {
    let own = with(identity(producer, dice), json!({"Topics": topics}));
    let older = own.as_object().unwrap().iter().map(|(name, value)| (format!("V3AndBelow{name}"), value.clone()));
    let newer = with(own.clone(), json!({"VerifyOnly": dice.one_in(4)}));
    pair.ask("AddPartitionsToTxn", with(older.collect(), json!({"Transactions": [newer]})));
}

fn write(pair: &mut Pair, dice: &Dice, protocol: &Protocol, producer: &mut Producer, topics: &mut [Topic]) {
    let topic = Topic::among(topics, dice);
    let index = topic.partition(dice);
    if protocol.adds_explicitly && !dice.one_in(5) {
        add_partitions(pair, dice, producer, json!([{"Name": topic.name, "Partitions": [index]}]));
    }
    let mut batch = producer.batch(pair, dice, &topic, &index);
    // Without zstd, which old versions cannot carry.
    batch.as_object_mut().unwrap().remove("Codec");
    producer.send(pair, protocol.produce.clone(), json!(-1), produce::data(&topic, &index, batch), topics);
}

fn commit_offsets(pair: &mut Pair, dice: &Dice, protocol: &Protocol, producer: &Producer, mut commit: Value) {
    // Kafka opens a transaction for offsets that it then refuses as too large, which would show only much later.
    rewrite("", &mut commit, &mut |field, value| {
        if field == "CommittedMetadata" && value.as_str().is_some_and(|note| note.len() > 4096) {
            *value = Value::Null;
        }
    });
    if protocol.adds_explicitly && !dice.one_in(5) {
        pair.ask("AddOffsetsToTxn", with(identity(producer, dice), json!({"GroupId": commit["GroupId"]})));
    }
    pair.ask_at("TxnOffsetCommit", protocol.others.clone(), with(commit, identity(producer, dice)));
}

fn end(pair: &mut Pair, dice: &Dice, protocol: &Protocol, producer: &mut Producer) {
    let mut request = with(identity(producer, dice), json!({"Committed": !dice.one_in(3)}));
    producer.adopt(&pair.ask_at("EndTxn", protocol.others.clone(), request.clone()));
    if dice.one_in(4) {
        request["Committed"] = dice.one_in(2).into();
        producer.adopt(&pair.ask_at("EndTxn", protocol.others.clone(), request));
    }
}

fn inspect(pair: &mut Pair, dice: &Dice, producer: &Producer) {
    if dice.one_in(2) {
        let ids = dice.some(3, || identity(producer, dice)["TransactionalId"].take());
        pair.ask("DescribeTransactions", json!({"TransactionalIds": ids}));
        return;
    }
    let filter = |words: Value| dice.one_in(3).then(|| dice.some(2, || dice.any(words.clone())));
    let request = json!({
        "StateFilters": filter(json!(["Ongoing", "Empty", "CompleteCommit", "CompleteAbort", "Dead", "ongoing"])),
        "ProducerIdFilters": filter(json!([producer.id, MADE_UP_PRODUCER])),
        "DurationFilter": dice.mostly(-1, json!([TIMEOUT_MS])),
        "TransactionalIdPattern": dice.any(json!([null, null, "", ".*x", "x", "["])),
    });
    pair.ask("ListTransactions", request);
}

/// What `kafka-transactions.sh abort` sends.
fn abort_by_force(pair: &mut Pair, dice: &Dice, producer: &Producer, topics: &[Topic]) {
    let topic = Topic::among(topics, dice);
    let marker = json!({
        "ProducerId": producer.id, "ProducerEpoch": producer.some_epoch(dice), "TransactionResult": false,
        "Topics": [{"Name": topic.name, "PartitionIndexes": [topic.partition(dice)]}], "CoordinatorEpoch": 1000,
    });
    pair.ask("WriteTxnMarkers", json!({"Markers": [marker]}));
}
