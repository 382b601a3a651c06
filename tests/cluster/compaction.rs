//! Compacted topics, as consumers see them and as each replica holds them.

use std::path::PathBuf;

use bytes::Bytes;
use kafka_protocol::ResponseError::InvalidRecord;
use logboom::chaos::workload::records::{self, Record, Sequence};
use logboom_client::{ClientConfig, NewTopic, ProducerConfig, ProducerRecord, TopicPartition, TransactionalProducer};

use crate::harness::*;

const BUSY_CLEANER: [&str; 2] = ["log.cleaner.backoff.ms=20", "log.scrub.interval.ms=50"];

fn compacted(topic: NewTopic) -> NewTopic {
    topic.config("cleanup.policy", "compact").config("max.compaction.lag.ms", "1").config("delete.retention.ms", "0")
}

/// `k=v` is a write, and `k` a tombstone.
fn keyed(sequence: Sequence, words: &str) -> Bytes {
    let record = |word: &str| {
        let (key, value) = word.split_once('=').map_or((word, None), |(key, value)| (key, Some(value)));
        let (key, value) = (Some(key.to_owned().into()), value.map(|value| value.to_owned().into()));
        Record { key, value, ..records::record(now(), "") }
    };
    records::encode(words.split(' ').map(record).collect(), sequence).unwrap()
}

/// One batch for each word.
async fn write(cluster: &Cluster, name: &TopicPartition, words: &str) {
    let partition = cluster.partition(&name.topic, 0).await;
    for word in words.split(' ') {
        partition.write(keyed(Sequence::NONE, word)).await;
    }
}

fn transactional(cluster: &Cluster) -> TransactionalProducer {
    let (client, transactional_id) = (ClientConfig::new(cluster.addresses()), Some(test_name()));
    TransactionalProducer::new(ProducerConfig { client, transactional_id, ..ProducerConfig::default() }).unwrap()
}

/// With `#` for a marker.
fn spelled(records: Vec<Record>) -> String {
    let text = |bytes: Bytes| String::from_utf8(bytes.into()).unwrap();
    let word =
        |it: Record| text(it.key.unwrap()) + &it.value.map_or(String::new(), |value| format!("={}", text(value)));
    records.into_iter().map(|it| if it.control { "#".into() } else { word(it) }).collect::<Vec<_>>().join(" ")
}

async fn holds(node: &Node, partition: &TopicPartition, words: &str) {
    eventually(&format!("node {} holds {words:?}", node.id), async || {
        let segments = node.replica(partition).into_iter().filter(|(name, _)| name.ends_with(".log"));
        let records: Vec<_> = segments.map(|(_, segment)| records::decode(segment).ok()).collect::<Option<_>>()?;
        (spelled(records.concat()) == words).then_some(())
    })
    .await;
}

async fn all_hold(cluster: &Cluster, partition: &TopicPartition, words: &str) {
    for node in &cluster.nodes {
        holds(node, partition, words).await;
    }
}

fn first_segment(node: &Node, partition: &TopicPartition) -> PathBuf {
    node.data_dir().join(partition.to_string()).join("00000000000000000000.log")
}

#[tokio::test]
async fn a_record_without_a_key_is_refused_and_the_connection_stays_open() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(compacted).await;
    assert_eq!(error(partition.produce(batch(&["no key"])).await.error_code), Some(InvalidRecord));
    assert_eq!(partition.write(keyed(Sequence::NONE, "a=1")).await, 0);
}

#[tokio::test]
async fn a_fetch_from_any_offset_under_any_limit_steps_over_what_is_gone() {
    let cluster = Cluster::start(1, &BUSY_CLEANER).await;
    let partition = cluster.topic(compacted).await;
    // Each of these leaves an empty batch, for its producer's sake.
    for _ in 0..3 {
        partition.write(keyed(init_producer_id(&cluster.client()).await.unwrap(), "a=0")).await;
    }
    write(&cluster, &partition.name, "a=1 b=1 gone=1 a=2 gone a=3").await;
    all_hold(&cluster, &partition.name, "b=1 a=3").await;
    for offset in 0..9 {
        let mut request = partition.fetch_request(offset);
        let whole = partition.send_fetch(&request).await;
        assert!(records::batches(bytes_in(&whole)).all(|batch| batch.len() > field::RECORDS));
        request.topics[0].partitions[0].partition_max_bytes = 1;
        assert_eq!(spelled(records_in(&partition.send_fetch(&request).await)), if offset <= 4 { "b=1" } else { "a=3" });
    }
    assert_eq!((partition.start_offset().await, partition.end_offset().await), (0, 9));
}

#[tokio::test]
async fn a_deleted_key_stays_deleted_on_a_replica_that_was_away_for_longer_than_tombstones_are_kept() {
    let mut cluster = Cluster::start(3, &BUSY_CLEANER).await;
    let name = cluster.topic(|topic| compacted(topic).partition_on(&[1, 2, 3])).await.name;
    write(&cluster, &name, "k=1 x=1").await;
    all_hold(&cluster, &name, "k=1 x=1").await;
    cluster.node(3).stop().await;
    // Each of these passes would have purged the tombstone.
    write(&cluster, &name, "k").await;
    for value in ["x=2", "x=3", "x=4"] {
        write(&cluster, &name, value).await;
        holds(cluster.node(1), &name, &format!("k {value}")).await;
    }
    cluster.node(3).start();
    all_hold(&cluster, &name, "x=4").await;
    assert!(!cluster.node(3).process().log().contains("starting again"));
}

#[tokio::test]
async fn a_wiped_replica_copies_a_compacted_log_and_leads_with_its_epochs_and_producers() {
    let mut cluster = Cluster::start(3, &BUSY_CLEANER).await;
    let first = cluster.topic(|topic| compacted(topic).partition_on(&[1, 2, 3])).await;
    let (name, sequence) = (first.name.clone(), init_producer_id(&cluster.client()).await.unwrap());
    first.write(keyed(sequence, "a=1 b=1")).await;
    write(&cluster, &name, "a=2").await;
    cluster.node(1).stop().await;
    write(&cluster, &name, "a=3 b=2 a=4").await;
    holds(cluster.node(2), &name, "b=2 a=4").await;
    holds(cluster.node(3), &name, "b=2 a=4").await;

    std::fs::remove_dir_all(cluster.node(1).data_dir()).unwrap();
    cluster.node(1).start();
    cluster.is_in_sync(&name, 3).await;
    let leader = cluster.partition_becomes(&name, "has a leader", |state| state.leader_id.0 > 0).await.leader_id.0;
    cluster.node(leader).stop().await;
    cluster.node(leader).start();
    cluster.partition_becomes(&name, "is led by the wiped node", |state| state.leader_id.0 == 1).await;
    let partition = cluster.partition(&name.topic, 0).await;
    assert_eq!(partition.end_of_epoch(first.leader_epoch).await.end_offset, 3);
    assert_eq!(partition.write(keyed(sequence, "a=1 b=1")).await, 0);
    assert_eq!(partition.write(keyed(sequence.after(2), "c=1")).await, 6);
    all_hold(&cluster, &name, "b=2 a=4 c=1").await;
}

#[tokio::test]
async fn replicas_that_are_compacted_differently_mend_one_another() {
    let mut cluster = Cluster::plan(1..=2, &BUSY_CLEANER);
    cluster.node(2).settings.push("log.cleaner.enable=false".into());
    cluster.start_all().await;
    let name = cluster.topic(|topic| compacted(topic).partition_on(&[1, 2])).await.name;
    write(&cluster, &name, "a=first a=second b=third a=fourth c=fifth").await;
    holds(cluster.node(1), &name, "b=third a=fourth c=fifth").await;

    for (id, value, left) in
        [(2, "second", "a=first b=third a=fourth c=fifth"), (1, "third", "b=third a=fourth c=fifth")]
    {
        let node = cluster.node(id);
        node.stop().await;
        let mut bytes = std::fs::read(first_segment(node, &name)).unwrap();
        let at = bytes.windows(value.len()).position(|window| window == value.as_bytes()).unwrap();
        bytes[at] ^= 1;
        std::fs::write(first_segment(node, &name), bytes).unwrap();
        node.start();
        node.process().logs(&["are repaired"]).await;
        holds(node, &name, left).await;
    }
}

#[tokio::test]
async fn a_transaction_that_was_aborted_while_a_replica_was_away_ends_there_too() {
    // A marker stays for as long as its producer is known.
    let settings = [BUSY_CLEANER[0], "producer.id.expiration.ms=1", "log.retention.check.interval.ms=20"];
    let mut cluster = Cluster::start(3, &settings).await;
    let name = cluster.topic(|topic| compacted(topic).partition_on(&[1, 2, 3])).await.name;
    write(&cluster, &name, "k=committed").await;
    let mut producer = transactional(&cluster);
    let transaction = producer.begin().await.unwrap();
    transaction.send(ProducerRecord::to(&name.topic).key("k").value("aborted")).await.unwrap().await.unwrap();
    all_hold(&cluster, &name, "k=committed k=aborted").await;
    cluster.node(3).stop().await;
    transaction.abort().await.unwrap();
    holds(cluster.node(1), &name, "k=committed #").await;
    for value in ["x=1", "x=2"] {
        write(&cluster, &name, value).await;
        holds(cluster.node(1), &name, &format!("k=committed # {value}")).await;
    }
    cluster.node(3).start();
    all_hold(&cluster, &name, "k=committed x=2").await;
}

#[tokio::test]
async fn a_repair_from_a_replica_that_is_not_cleaned_brings_no_aborted_record_back() {
    let mut cluster = Cluster::plan(1..=2, &BUSY_CLEANER);
    cluster.node(2).settings.push("log.cleaner.enable=false".into());
    cluster.start_all().await;
    let name = cluster.topic(|topic| compacted(topic).partition_on(&[1, 2])).await.name;
    let mut producer = transactional(&cluster);
    let transaction = producer.begin().await.unwrap();
    transaction.send(ProducerRecord::to(&name.topic).key("k").value("aborted")).await.unwrap().await.unwrap();
    transaction.abort().await.unwrap();
    holds(cluster.node(1), &name, "#").await;
    write(&cluster, &name, "x=1 x=2").await;
    holds(cluster.node(1), &name, "# x=2").await;

    let node = cluster.node(1);
    node.stop().await;
    std::fs::write(first_segment(node, &name), "").unwrap();
    node.settings.push("log.cleaner.enable=false".into());
    node.start();
    node.process().logs(&["are repaired"]).await;
    holds(node, &name, "# x=1 x=2").await;
}
