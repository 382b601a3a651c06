//! A consumer on its own: what it reads, where it starts, and what it commits.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use logboom_client::consumer::{ConsumerError, ConsumerInterceptor, Offsets, Record, TimestampType};
use logboom_client::serialization::{BigEndian, Utf8};
use logboom_client::{
    Committed, Config, Consumer, ConsumerConfig, Error, Header, NewTopic, ProducerRecord, TopicPartition,
};
use parking_lot::Mutex;

use crate::harness::*;
use crate::producer::{numbers, producer, send_all};

/// Long enough for a fetch that would bring records to bring them.
const A_WHILE: Duration = Duration::from_millis(300);

/// In the group that is named after the test. It starts at the earliest offset, and notices changes quickly.
pub fn consumer(cluster: &Cluster, settings: &[(&str, &str)]) -> Consumer {
    let mut config = ConsumerConfig { group_id: Some(test_name()), ..ConsumerConfig::new(cluster.addresses()) };
    let brisk = [("auto.offset.reset", "earliest"), ("heartbeat.interval.ms", "100"), ("fetch.max.wait.ms", "50")];
    brisk.iter().chain(settings).for_each(|(name, value)| config.set(name, value).unwrap());
    Consumer::new(config).unwrap()
}

pub async fn read(consumer: &mut Consumer, count: usize) -> Vec<Record> {
    let mut records = Vec::new();
    while records.len() < count {
        records.extend(patiently("records come", consumer.poll(Duration::MAX)).await.unwrap());
    }
    records
}

pub async fn read_values(consumer: &mut Consumer, count: usize) -> Vec<String> {
    read(consumer, count).await.iter().map(|record| record.value_as(&Utf8).unwrap().unwrap()).collect()
}

pub async fn committed(cluster: &Cluster, partition: &TopicPartition) -> Option<i64> {
    cluster.client().committed_offset(&test_name(), partition).await.unwrap()
}

fn assigned(cluster: &Cluster, partition: &TopicPartition, settings: &[(&str, &str)]) -> Consumer {
    let mut consumer = consumer(cluster, settings);
    consumer.assign([partition.clone()]).unwrap();
    consumer
}

/// A partition that holds `a` to `e`.
async fn five_records() -> (Cluster, TopicPartition) {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await.name;
    cluster.write(&partition, &["a", "b", "c", "d", "e"]).await;
    (cluster, partition)
}

#[tokio::test]
async fn every_part_of_a_record_arrives() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let (producer, to, then) = (producer(&cluster, &[]), || ProducerRecord::to(&partition.name.topic), now() - 5000);
    let headers = [Header::new("twice", &b"\xff"[..]), Header { key: "twice".into(), value: None }];
    producer.send(to().key(&7_i32.to_be_bytes()).value(b"\xfe").headers(&headers).timestamp(then)).await.unwrap();
    producer.send(to().value("")).await.unwrap().await.unwrap();

    let records = read(&mut assigned(&cluster, &partition.name, &[]), 2).await;
    let (full, bare) = (&records[0], &records[1]);
    assert_eq!((&*full.partition, full.leader_epoch), (&partition.name, Some(partition.leader_epoch)));
    assert_eq!((full.timestamp, full.timestamp_type), (then, TimestampType::CreateTime));
    assert_eq!((full.key_as(&BigEndian::<i32>::default()), &full.headers[..]), (Ok(Some(7)), &headers[..]));
    assert!(full.value_as(&Utf8).unwrap_err().to_string().contains(&format!("{} at offset 0", partition.name)));
    assert_eq!((bare.offset, bare.key_as(&Utf8), bare.value_as(&Utf8)), (1, Ok(None), Ok(Some(String::new()))));
}

#[tokio::test]
async fn reads_every_codec_through_limits_smaller_than_a_batch() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await.name;
    let values = numbers(5000);
    for (codec, values) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().zip(values.chunks(1000)) {
        let producer = producer(&cluster, &[("compression.type", codec)]);
        try_join_all(send_all(&producer, &partition.topic, values).await).await.unwrap();
    }
    let tight = [("max.partition.fetch.bytes", "100"), ("fetch.max.bytes", "100"), ("max.poll.records", "7")];
    let mut consumer = assigned(&cluster, &partition, &tight);
    let first = read_values(&mut consumer, 1).await;
    assert!(first.len() <= 7);
    let rest = read_values(&mut consumer, values.len() - first.len()).await;
    assert_eq!([first, rest].concat(), values);
}

#[tokio::test]
async fn seeks_and_pauses() {
    let (cluster, partition) = five_records().await;
    let (mut consumer, all) = (assigned(&cluster, &partition, &[("max.poll.records", "2")]), [partition.clone()]);
    assert_eq!(read_values(&mut consumer, 2).await, ["a", "b"]);
    consumer.pause(&all).unwrap();
    assert_eq!((consumer.poll(A_WHILE).await, consumer.paused()), (Ok(vec![]), all.to_vec()));
    assert_eq!(consumer.position(&partition).await, Ok(2));
    consumer.resume(&all).unwrap();
    assert_eq!(read_values(&mut consumer, 2).await, ["c", "d"]);
    consumer.seek(&partition, 1).unwrap();
    assert_eq!(read_values(&mut consumer, 2).await, ["b", "c"]);
    consumer.seek_to_end(&all).unwrap();
    assert_eq!(consumer.position(&partition).await, Ok(5));
    consumer.seek_to_beginning(&[]).unwrap();
    assert_eq!(read_values(&mut consumer, 2).await, ["a", "b"]);
}

#[tokio::test]
async fn looks_up_offsets_and_starts_where_the_reset_says() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let (name, producer, minute) = (partition.name.clone(), producer(&cluster, &[]), 60_000);
    for ago in [120, 30, 10] {
        producer.send(ProducerRecord::to(&name.topic).timestamp(now() - ago * minute)).await.unwrap().await.unwrap();
    }
    for (reset, start) in [("earliest", 0), ("latest", 3), ("by_duration:PT1H", 1), ("by_duration:PT1S", 3)] {
        assert_eq!(
            assigned(&cluster, &name, &[("auto.offset.reset", reset)]).position(&name).await,
            Ok(start),
            "{reset}"
        );
    }
    let (consumer, all) = (consumer(&cluster, &[]), [name.clone()]);
    assert_eq!(consumer.beginning_offsets(&all).await.unwrap()[&name], 0);
    assert_eq!(consumer.end_offsets(&all).await.unwrap()[&name], 3);
    for (ago, offset) in [(20, Some(2)), (1, None)] {
        let found = consumer.offsets_for_times(&[(name.clone(), now() - ago * minute)]).await.unwrap();
        assert_eq!(found[&name].map(|found| found.offset), offset);
    }
    assert_eq!(consumer.partitions_for(&name.topic).await, Ok(all.to_vec()));
    assert_eq!(consumer.partitions_for("no-such-topic").await, Ok(vec![]));
}

#[tokio::test]
async fn with_no_reset_a_missing_offset_is_an_error_until_it_seeks() {
    let (cluster, partition) = five_records().await;
    let mut consumer = assigned(&cluster, &partition, &[("auto.offset.reset", "none")]);
    assert_eq!(consumer.position(&partition).await, Err(ConsumerError::NoOffset(partition.clone()).into()));
    assert_eq!(consumer.poll(PATIENCE).await, Err(ConsumerError::NoOffset(partition.clone()).into()));
    consumer.seek(&partition, 9).unwrap();
    assert_eq!(
        consumer.poll(PATIENCE).await,
        Err(ConsumerError::OutOfRange { partition: partition.clone(), offset: 9 }.into())
    );
    consumer.seek(&partition, 4).unwrap();
    assert_eq!(read_values(&mut consumer, 1).await, ["e"]);
}

#[tokio::test]
async fn commits_in_the_order_of_the_calls_and_resumes_from_the_last() {
    let (cluster, partition) = five_records().await;
    let mut consumer = assigned(&cluster, &partition, &[("enable.auto.commit", "false"), ("max.poll.records", "2")]);
    let records = read(&mut consumer, 2).await;
    consumer.commit_sync().await.unwrap();
    assert_eq!(consumer.committed(std::slice::from_ref(&partition)).await.unwrap()[&partition], records[1].done());

    read(&mut consumer, 3).await;
    consumer.commit_async();
    let noted = Committed { metadata: "note".to_owned(), ..records[0].done() };
    consumer.commit_offsets([(partition.clone(), noted.clone())].into());
    consumer.close().await.unwrap();

    let mut next = assigned(&cluster, &partition, &[]);
    assert_eq!(next.committed(std::slice::from_ref(&partition)).await.unwrap()[&partition], noted);
    assert_eq!(read_values(&mut next, 4).await, ["b", "c", "d", "e"]);
}

#[tokio::test]
async fn an_automatic_commit_covers_only_what_earlier_polls_returned() {
    let (cluster, partition) = five_records().await;
    let mut consumer = assigned(&cluster, &partition, &[("auto.commit.interval.ms", "0"), ("max.poll.records", "2")]);
    read(&mut consumer, 4).await;
    eventually("the first poll is committed", async || {
        (committed(&cluster, &partition).await == Some(2)).then_some(())
    })
    .await;
    tokio::time::sleep(A_WHILE).await;
    assert_eq!(committed(&cluster, &partition).await, Some(2));
    consumer.close().await.unwrap();
    assert_eq!(committed(&cluster, &partition).await, Some(4));
}

#[tokio::test]
async fn interceptors_change_records_and_hear_of_commits() {
    struct Censor(Arc<Mutex<Vec<i64>>>);

    impl ConsumerInterceptor for Censor {
        fn on_consume(&self, records: &mut Vec<Record>) {
            records.retain(|record| record.offset % 2 == 0);
        }

        fn on_commit(&self, offsets: &Offsets) {
            self.0.lock().extend(offsets.values().map(|committed| committed.offset));
        }
    }

    let (cluster, partition) = five_records().await;
    let (mut consumer, commits) = (assigned(&cluster, &partition, &[("enable.auto.commit", "false")]), Arc::default());
    consumer.add_interceptor(Censor(Arc::clone(&commits)));
    assert_eq!(read_values(&mut consumer, 3).await, ["a", "c", "e"]);
    consumer.commit_sync().await.unwrap();
    assert_eq!(*commits.lock(), [5]);
}

#[tokio::test]
async fn a_position_past_the_end_of_its_epoch_is_truncation() {
    let (cluster, partition) = five_records().await;
    let mut consumer = assigned(&cluster, &partition, &[("auto.offset.reset", "none")]);
    consumer.seek(&partition, 0).unwrap();
    let beyond = Committed { offset: 9, ..read(&mut consumer, 1).await[0].done() };
    consumer.seek(&partition, beyond).unwrap();
    let truncated = ConsumerError::Truncated { partition, offset: 9, diverges_at: Some(5) };
    assert_eq!(consumer.poll(PATIENCE).await, Err(truncated.into()));
}

#[tokio::test]
async fn creates_the_topic_only_if_allowed() {
    let cluster = Cluster::lone().await;
    let partition = TopicPartition::new(test_name(), 0);
    let mut shy = assigned(&cluster, &partition, &[("allow.auto.create.topics", "false")]);
    assert_eq!((shy.poll(A_WHILE).await, shy.partitions_for(&partition.topic).await), (Ok(vec![]), Ok(vec![])));
    assert_eq!(assigned(&cluster, &partition, &[]).position(&partition).await, Ok(0));
}

#[tokio::test]
async fn a_pattern_finds_new_topics_and_internal_ones_only_if_told() {
    let cluster = Cluster::lone().await;
    let [first, second, longer] = ["1", "2", "22"].map(|suffix| format!("{}-{suffix}", test_name()));
    let mut consumer = consumer(&cluster, &[("metadata.max.age.ms", "100")]);
    consumer.subscribe_matching(&format!(r"{}-\d|__consumer_offsets", test_name())).unwrap();
    cluster.create(NewTopic::new(&longer)).await;
    for topic in [&first, &second] {
        cluster.write(&cluster.create(NewTopic::new(topic)).await.name, &[topic]).await;
        assert_eq!(read_values(&mut consumer, 1).await, [topic.as_str()]);
    }
    assert_eq!(consumer.subscription(), [first, second].into());
    consumer.close().await.unwrap();

    let mut curious =
        self::consumer(&cluster, &[("exclude.internal.topics", "false"), ("enable.auto.commit", "false")]);
    curious.subscribe_matching("__consumer_.*").unwrap();
    assert_eq!(read(&mut curious, 1).await[0].partition.topic, "__consumer_offsets");
}

#[tokio::test]
async fn a_standalone_consumer_takes_every_partition_as_it_appears() {
    let (cluster, partition) = five_records().await;
    let mut config = ConsumerConfig {
        standalone: true,
        max_poll_interval: Duration::MAX,
        ..ConsumerConfig::new(cluster.addresses())
    };
    config.set("auto.offset.reset", "earliest").and(config.set("metadata.max.age.ms", "100")).unwrap();
    let mut consumer = Consumer::new(config).unwrap();
    consumer.subscribe([&partition.topic]).unwrap();
    read(&mut consumer, 5).await;
    cluster.client().grow_topic(&partition.topic, 2).await.unwrap();
    cluster.write(&TopicPartition::new(&partition.topic, 1), &["f"]).await;
    assert_eq!(read_values(&mut consumer, 1).await, ["f"]);
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn a_call_that_makes_no_sense_says_what_to_do() {
    let (cluster, partition) = five_records().await;
    let says = |error: Error, advice: &str| assert!(error.to_string().contains(advice), "{error}");
    let mut loner = Consumer::new(ConsumerConfig::new(cluster.addresses())).unwrap();
    says(loner.poll(A_WHILE).await.unwrap_err(), "subscribe or assign first");
    says(loner.subscribe(["t"]).unwrap_err(), "set group.id");
    says(loner.commit_sync().await.unwrap_err(), "set group.id");
    says(loner.seek(&partition, 0).unwrap_err(), "is not assigned");
    says(assigned(&cluster, &partition, &[]).subscribe(["t"]).unwrap_err(), "unsubscribe first");

    let mut member = consumer(&cluster, &[]);
    says(member.subscribe_matching("(").unwrap_err(), "unclosed group");
    member.subscribe(["no spaces"]).unwrap();
    says(member.poll(PATIENCE).await.unwrap_err(), r#"the topic "no spaces""#);
    says(member.assign([partition]).unwrap_err(), "unsubscribe first");
}

#[tokio::test]
async fn what_compaction_has_removed_is_stepped_over() {
    let cluster = Cluster::lone().await;
    let eager = [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let partition =
        cluster.topic(|topic| eager.iter().fold(topic, |topic, (name, value)| topic.config(name, value))).await.name;
    let write = async |key: &str, value: &str| {
        // A producer's last batch stays even when it is emptied, so each record has a producer of its own.
        let record = ProducerRecord::to(&partition.topic).key(key).value(value);
        producer(&cluster, &[]).send(record).await.unwrap().await.unwrap();
    };
    for (key, value) in [("a", "old"), ("b", "kept"), ("a", "older"), ("a", "new")] {
        write(key, value).await;
    }
    eventually("the old values are gone", async || {
        write("filler", "").await;
        let mut consumer =
            assigned(&cluster, &partition, &[("max.partition.fetch.bytes", "1"), ("max.poll.records", "1")]);
        let offsets = Vec::from_iter(read(&mut consumer, 2).await.iter().map(|record| record.offset));
        (offsets == [1, 3]).then_some(())
    })
    .await;
}
