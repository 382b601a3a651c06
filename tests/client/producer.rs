//! What the producer writes, and what it reports.

use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use kafka_protocol::ResponseError::{InvalidRecord, InvalidTopicException, MessageTooLarge};
use logboom::chaos::workload::poll;
use logboom_client::producer::{Acknowledgement, Delivery, Interceptor, Partitioner, RecordMetadata};
use logboom_client::serialization::{BigEndian, BoxError, Utf8};
use logboom_client::{
    ClientConfig, Config, Header, ProduceError, Producer, ProducerConfig, ProducerRecord, Serializer, Topic,
};
use logboom_storage::Batch;
use parking_lot::Mutex;

use crate::harness::*;

pub fn config(cluster: &Cluster, settings: &[(&str, &str)]) -> ProducerConfig {
    let mut config = ProducerConfig { client: ClientConfig::new(cluster.addresses()), ..ProducerConfig::default() };
    settings.iter().for_each(|(name, value)| config.set(name, value).unwrap());
    config
}

pub fn producer(cluster: &Cluster, settings: &[(&str, &str)]) -> Producer {
    Producer::new(config(cluster, settings)).unwrap()
}

pub fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:050}")).collect()
}

pub async fn send_all(producer: &Producer, topic: &str, values: &[String]) -> Vec<Delivery> {
    let mut deliveries = Vec::new();
    for value in values {
        deliveries.push(producer.send(ProducerRecord::to(topic).value(value)).await.unwrap());
    }
    deliveries
}

async fn batches(partition: &Partition) -> Vec<Batch> {
    let mut bytes = bytes_in(&partition.fetch(0).await);
    std::iter::from_fn(|| Batch::split_whole(&mut bytes).unwrap()).collect()
}

fn refusal(result: Result<RecordMetadata, ProduceError>) -> Option<kafka_protocol::ResponseError> {
    if let Err(ProduceError::Failed(error)) = result { error.code() } else { None }
}

#[tokio::test]
async fn every_part_of_a_record_arrives() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let (producer, to) = (producer(&cluster, &[]), || ProducerRecord::to(&partition.name.topic));
    let headers = [Header::new("trace", &b"\xff\x00"[..]), Header { key: "bare".into(), value: None }];
    let (before, then) = (now(), now() - 5000);
    let full = producer.send(to().key("key").value(b"\xfe").headers(&headers).timestamp(then)).await.unwrap();
    let null = producer.send(to()).await.unwrap();
    let empty = producer.send(to().key("").value("")).await.unwrap();
    let told = try_join_all([full, null, empty]).await.unwrap();
    assert_eq!(told[0], RecordMetadata { partition: 0, offset: Some(0), timestamp: then });
    assert!(told[2].offset == Some(2) && (before..=now()).contains(&told[2].timestamp));

    let read = records_in(&partition.fetch(0).await);
    let contents: Vec<_> = read.iter().map(|record| (record.key.as_deref(), record.value.as_deref())).collect();
    assert_eq!(contents, [(Some(&b"key"[..]), Some(&b"\xfe"[..])), (None, None), (Some(b""), Some(b""))]);
    assert!(read.iter().map(|record| record.timestamp).eq(told.iter().map(|metadata| metadata.timestamp)));
    assert!(
        read[0]
            .headers
            .iter()
            .map(|(key, value)| (key.as_bytes(), value))
            .eq(headers.iter().map(|it| (&*it.key, &it.value)))
    );
}

#[tokio::test]
async fn every_codec_is_accepted_and_kept() {
    let cluster = Cluster::lone().await;
    for (index, codec) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().enumerate() {
        let partition = cluster.create(logboom_client::NewTopic::new(&format!("{}-{codec}", test_name()))).await;
        let levels = [("compression.gzip.level", "1"), ("compression.zstd.level", "7")];
        let producer =
            producer(&cluster, &[("compression.type", codec), ("batch.size", "100000"), levels[0], levels[1]]);
        try_join_all(send_all(&producer, &partition.name.topic, &numbers(5000)).await).await.unwrap();
        let mut values = Vec::new();
        for batch in batches(&partition).await {
            assert!(batch.compression() as usize == index && batch.producer_id().is_some());
            values
                .extend(batch.open().unwrap().iter().map(|it| String::from_utf8_lossy(it.value.unwrap()).into_owned()));
        }
        assert_eq!(values, numbers(5000));
    }
}

#[tokio::test]
async fn close_delivers_what_still_lingers_whatever_the_acks() {
    let cluster = Cluster::lone().await;
    for acks in ["0", "1", "all"] {
        let partition = cluster.create(logboom_client::NewTopic::new(&format!("{}-{acks}", test_name()))).await;
        let producer = producer(&cluster, &[("acks", acks), ("linger.ms", "3600000")]);
        let last = send_all(&producer, &partition.name.topic, &numbers(20_000)).await.pop().unwrap();
        patiently("the producer closes", producer.close()).await;
        assert_eq!(futures::FutureExt::now_or_never(last).unwrap().unwrap().offset, (acks != "0").then_some(19_999));
        let refused = producer.send(ProducerRecord::to(&partition.name.topic)).await;
        assert_eq!(refused.err(), Some(ProduceError::Closed));
        eventually("all are in the log", async || (partition.end_offset().await == 20_000).then_some(())).await;
        assert_eq!(cluster.read(&partition.name).await, numbers(20_000));
    }
}

#[tokio::test]
async fn a_dropped_producer_still_delivers_and_creates_its_topic() {
    let cluster = Cluster::lone().await;
    let delivery =
        send_all(&producer(&cluster, &[("linger.ms", "3600000")]), &test_name(), &numbers(1)).await.remove(0);
    assert_eq!(patiently("it is acknowledged", delivery).await.unwrap().offset, Some(0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn tasks_share_a_producer_with_little_memory_and_each_keeps_its_order() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let producer = producer(&cluster, &[("buffer.memory", "30000"), ("batch.size", "4000")]);
    // The last task's records need most of the memory to themselves.
    let values =
        |task| numbers(300).iter().map(|it| format!("{task}{}", it.repeat([1, 1, 9, 400][task]))).collect::<Vec<_>>();
    let tasks = (0..4).map(|task| {
        let (producer, topic) = (producer.clone(), partition.name.topic.clone());
        tokio::spawn(async move { try_join_all(send_all(&producer, &topic, &values(task)).await).await.unwrap() })
    });
    patiently("every task is done", try_join_all(tasks)).await.unwrap();
    let mut read = cluster.read(&partition.name).await;
    read.sort_by_key(|value| value.as_bytes()[0]);
    assert!(read == (0..4).flat_map(values).collect::<Vec<_>>());
}

#[tokio::test]
async fn batches_that_are_too_large_are_split_and_only_a_record_that_is_too_large_fails() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic.config("max.message.bytes", "2000")).await;
    let mut values = numbers(2000);
    values[700] = "x".repeat(2000);
    let mut results = join_all(send_all(&producer(&cluster, &[]), &partition.name.topic, &values).await).await;
    assert_eq!(refusal(results.remove(700)), Some(MessageTooLarge));
    assert!(results.into_iter().map(|result| result.unwrap().offset.unwrap()).eq(0..1999));
    values.remove(700);
    assert_eq!(cluster.read(&partition.name).await, values);
}

#[tokio::test]
async fn a_refused_batch_leaves_those_around_it_in_order() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic.config("cleanup.policy", "compact")).await;
    let (producer, mut deliveries) = (producer(&cluster, &[("batch.size", "0")]), Vec::new());
    for (index, value) in numbers(12).iter().enumerate() {
        let record = ProducerRecord::to(&partition.name.topic).value(value);
        deliveries.push(producer.send(if index == 3 { record } else { record.key(value) }).await.unwrap());
    }
    let mut results = join_all(deliveries).await;
    assert_eq!(refusal(results.remove(3)), Some(InvalidRecord));
    assert!(results.into_iter().map(|result| result.unwrap().offset.unwrap()).eq(0..11));
}

#[tokio::test]
async fn the_leaders_clock_is_reported_if_the_topic_uses_it() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic.config("message.timestamp.type", "LogAppendTime")).await;
    let before = now();
    let delivery = producer(&cluster, &[]).send(ProducerRecord::to(&partition.name.topic).timestamp(5)).await.unwrap();
    assert!(delivery.await.unwrap().timestamp >= before);
}

#[tokio::test]
async fn a_bad_topic_or_partition_is_named() {
    let cluster = Cluster::lone().await;
    let topic = cluster.topic(|topic| topic.partitions(2)).await.name.topic;
    let patient = producer(&cluster, &[]);
    let refused = patient.send(ProducerRecord::to("no spaces")).await.err();
    assert_eq!(refused, Some(ProduceError::Failed(InvalidTopicException.into())));

    let hasty = producer(&cluster, &[("max.block.ms", "50")]);
    let missing = ProduceError::NoPartition { topic: topic.clone(), partition: 2, count: 2 };
    let third = || ProducerRecord::to(&topic).partition(2);
    poll(async || hasty.send(third()).await.err().filter(|error| *error == missing)).await;

    // One that has time sees the partition arrive.
    patient.send(ProducerRecord::to(&topic)).await.unwrap();
    let client = cluster.client();
    let (sent, grown) = tokio::join!(patient.send(third()), client.grow_topic(&topic, 3));
    grown.unwrap();
    assert_eq!(sent.unwrap().await.unwrap().partition, 2);
}

#[tokio::test]
async fn partitioners_are_asked_unless_a_partition_is_named() {
    struct ByLength;
    impl Partitioner for ByLength {
        fn partition(&self, record: &ProducerRecord<'_>, topic: &Topic) -> Option<i32> {
            Some((record.value.as_ref()?.len() % topic.partitions.len()) as i32)
        }
    }

    let cluster = Cluster::lone().await;
    let topic = cluster.topic(|topic| topic.partitions(10)).await.name.topic;
    let to = || ProducerRecord::to(&topic).key("foobar");
    let partitions = async |config| {
        let (producer, mut partitions) = (Producer::new(config).unwrap(), Vec::new());
        for record in [to().value("abc"), to().value("abc").partition(9), to()] {
            partitions.push(producer.send(record).await.unwrap().await.unwrap().partition);
        }
        partitions
    };
    assert_eq!(partitions(config(&cluster, &[])).await, [6, 9, 6]);
    assert_eq!(
        partitions(ProducerConfig { partitioner: Some(Arc::new(ByLength)), ..config(&cluster, &[]) }).await,
        [3, 9, 6]
    );
    let round_robin = ("partitioner.class", "org.apache.kafka.clients.producer.RoundRobinPartitioner");
    assert_eq!(partitions(config(&cluster, &[round_robin])).await, [0, 9, 1]);
}

#[tokio::test]
async fn serializers_run_before_interceptors_which_see_each_result_before_a_flush_ends() {
    #[derive(Default)]
    struct Audit(Mutex<Vec<(Vec<u8>, Option<i64>)>>);
    impl Interceptor for Audit {
        fn on_send(&self, record: &mut ProducerRecord<'_>) {
            let size = record.value.as_ref().unwrap().len();
            record.headers.to_mut().push(Header::new("size", size.to_string()));
        }

        fn on_acknowledgement(&self, acknowledgement: &Acknowledgement) {
            acknowledgement
                .for_each_record(|it, result| self.0.lock().push((it.key.unwrap().into(), result.unwrap().offset)));
        }
    }
    struct Broken;
    impl Serializer for Broken {
        type Item = ();

        fn serialize(&self, topic: &str, (): &(), _: &mut Vec<u8>) -> Result<(), BoxError> {
            Err(format!("no schema for {topic}").into())
        }
    }

    let cluster = Cluster::lone().await;
    let (partition, audit) = (cluster.topic(|topic| topic).await, Arc::new(Audit::default()));
    let config = ProducerConfig { interceptors: vec![audit.clone()], ..config(&cluster, &[("linger.ms", "3600000")]) };
    let producer = Producer::new(config).unwrap();
    let mut typed = producer.with_serializers(Utf8, BigEndian::<i16>::default());
    for key in ["a", "b"] {
        typed.send(ProducerRecord::to(&partition.name.topic), Some(key), Some(&258)).await.unwrap();
    }
    let broken = producer.with_serializers(Utf8, Broken).send(ProducerRecord::to("t"), None, Some(&())).await;
    assert_eq!(broken.err(), Some(ProduceError::Serialization("no schema for t".to_owned())));
    patiently("the flush ends", producer.flush()).await;
    assert_eq!(*audit.0.lock(), [(b"a".into(), Some(0)), (b"b".into(), Some(1))]);
    let read = records_in(&partition.fetch(0).await).remove(1);
    assert_eq!((read.value.unwrap(), read.headers[0].clone()), (vec![1, 2].into(), Some("2".into())));
}
