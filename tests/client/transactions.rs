//! The transactional producer and its readers, in both protocols.

use std::time::Duration;

use logboom_client::consumer::Offsets;
use logboom_client::{
    CommitError, Consumer, Member, ProduceError, ProducerConfig, ProducerRecord, TopicPartition, Transaction,
    TransactionError, TransactionalProducer,
};

use crate::consumer::{committed, consumer, read_values};
use crate::consumer_groups::partitions;
use crate::harness::*;
use crate::producer::{config, numbers};

/// Runs a test as `NAME::older` and as `NAME::kip_890`.
macro_rules! in_both_protocols {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn older() {
                super::$name(true).await;
            }

            #[tokio::test]
            async fn kip_890() {
                super::$name(false).await;
            }
        }
    )*};
}
pub(crate) use in_both_protocols;

in_both_protocols!(
    readers_see_what_was_committed_and_pass_the_rest,
    an_open_transaction_holds_readers_back_until_the_next_call_aborts_it,
    a_successor_fences_and_is_not_disturbed,
    a_record_that_fails_unnoticed_fails_the_commit,
    an_abort_at_any_moment_leaves_the_producer_usable,
    offsets_are_committed_with_the_transaction_or_not_at_all,
    a_member_that_was_replaced_cannot_commit_offsets,
    a_transaction_that_outlasts_its_timeout_fails_for_certain,
);

pub fn transactional(cluster: &Cluster, older_transactions: bool, settings: &[(&str, &str)]) -> TransactionalProducer {
    let config =
        ProducerConfig { transactional_id: Some(test_name()), older_transactions, ..config(cluster, settings) };
    TransactionalProducer::new(config).unwrap()
}

/// Begins a transaction, and has the value acknowledged in each of the partitions.
pub async fn write<'a>(
    producer: &'a mut TransactionalProducer,
    partitions: &[TopicPartition],
    value: &str,
) -> Transaction<'a> {
    let transaction = producer.begin().await.unwrap();
    for TopicPartition { topic, index } in partitions {
        let record = ProducerRecord::to(topic).partition(*index).value(value);
        transaction.send(record).await.unwrap().await.unwrap();
    }
    transaction
}

pub fn reader(cluster: &Cluster, partition: &TopicPartition, isolation: &str) -> Consumer {
    let mut reader = consumer(cluster, &[("isolation.level", isolation), ("enable.auto.commit", "false")]);
    reader.assign([partition.clone()]).unwrap();
    reader.seek_to_beginning(&[]).unwrap();
    reader
}

pub async fn read_committed(cluster: &Cluster, partition: &TopicPartition, count: usize) -> Vec<String> {
    read_values(&mut reader(cluster, partition, "read_committed"), count).await
}

async fn readers_see_what_was_committed_and_pass_the_rest(older: bool) {
    let cluster = Cluster::lone().await;
    let partitions = partitions(&cluster, 2).await;
    let (mut producer, to) = (transactional(&cluster, older, &[]), partitions.clone());
    // In a task of its own, to show that a producer can be sent to one.
    let writing = tokio::spawn(async move {
        write(&mut producer, &to, "a").await.commit().await.unwrap();
        write(&mut producer, &to, "b").await.abort().await.unwrap();
        producer.begin().await.unwrap().commit().await.unwrap();
        write(&mut producer, &to, "c").await.commit().await.unwrap();
        write(&mut producer, &to, "d").await.abort().await.unwrap();
    });
    writing.await.unwrap();
    for partition in &partitions {
        assert_eq!(read_values(&mut reader(&cluster, partition, "read_uncommitted"), 4).await, ["a", "b", "c", "d"]);
        let mut reader = reader(&cluster, partition, "read_committed");
        assert_eq!(read_values(&mut reader, 2).await, ["a", "c"]);
        eventually("the position passes the last marker", async || {
            assert_eq!(reader.poll(Duration::ZERO).await.unwrap(), []);
            (reader.position(partition).await.unwrap() == 8).then_some(())
        })
        .await;
    }
}

async fn an_open_transaction_holds_readers_back_until_the_next_call_aborts_it(older: bool) {
    let cluster = Cluster::lone().await;
    let partitions = partitions(&cluster, 1).await;
    let mut producer = transactional(&cluster, older, &[]);
    drop(write(&mut producer, &partitions, "dropped").await);
    cluster.write(&partitions[0], &["plain"]).await;
    for (isolation, end) in [("read_committed", 0), ("read_uncommitted", 2)] {
        let ends = reader(&cluster, &partitions[0], isolation).end_offsets(&partitions).await.unwrap();
        assert_eq!(ends[&partitions[0]], end);
    }
    producer.close().await.unwrap();
    assert_eq!(read_committed(&cluster, &partitions[0], 1).await, ["plain"]);
}

async fn a_successor_fences_and_is_not_disturbed(older: bool) {
    let cluster = Cluster::lone().await;
    let partitions = partitions(&cluster, 1).await;
    let [mut zombie, mut successor] = [(); 2].map(|()| transactional(&cluster, older, &[]));
    let late = write(&mut zombie, &partitions, "zombie").await;
    let fresh = write(&mut successor, &partitions, "successor").await;
    assert!(late.send(ProducerRecord::to(&test_name()).value("late")).await.unwrap().await.is_err());
    assert_eq!(late.commit().await, Err(CommitError::Failed(TransactionError::Fenced)));
    assert_eq!(zombie.init().await, Err(TransactionError::Fenced));
    fresh.commit().await.unwrap();
    assert_eq!(read_committed(&cluster, &partitions[0], 1).await, ["successor"]);
}

async fn a_record_that_fails_unnoticed_fails_the_commit(older: bool) {
    let cluster = Cluster::lone().await;
    let partitions = [cluster.topic(|topic| topic.config("max.message.bytes", "1000")).await.name];
    let mut producer = transactional(&cluster, older, &[("max.request.size", "5000")]);
    // The broker refuses the first, and the producer the second.
    for size in [2000, 6000] {
        let transaction = write(&mut producer, &partitions, "lost").await;
        _ = transaction.send(ProducerRecord::to(&test_name()).value(&vec![0; size])).await;
        let outcome = transaction.commit().await;
        let Err(CommitError::Failed(TransactionError::Abortable(cause))) = outcome else { panic!("{outcome:?}") };
        assert_eq!(matches!(cause, ProduceError::TooLarge { .. }), size == 6000, "{cause}");
    }
    write(&mut producer, &partitions, "kept").await.commit().await.unwrap();
    assert_eq!(read_committed(&cluster, &partitions[0], 1).await, ["kept"]);
}

async fn an_abort_at_any_moment_leaves_the_producer_usable(older: bool) {
    let cluster = Cluster::lone().await;
    let partitions = partitions(&cluster, 1).await;
    let (mut producer, kept) = (transactional(&cluster, older, &[("batch.size", "200")]), numbers(12));
    for (round, value) in kept.iter().enumerate() {
        let transaction = producer.begin().await.unwrap();
        for aborted in numbers(1 + 4 * round) {
            transaction.send(ProducerRecord::to(&test_name()).value(&aborted[1..])).await.unwrap();
        }
        tokio::time::sleep(Duration::from_millis(round as u64 / 2)).await;
        transaction.abort().await.unwrap();
        write(&mut producer, &partitions, value).await.commit().await.unwrap();
    }
    assert_eq!(read_committed(&cluster, &partitions[0], kept.len()).await, kept);
}

async fn offsets_are_committed_with_the_transaction_or_not_at_all(older: bool) {
    let cluster = Cluster::lone().await;
    let partition = partitions(&cluster, 1).await.remove(0);
    cluster.write(&partition, &["a", "b", "c"]).await;
    let mut producer = transactional(&cluster, older, &[]);
    let mut consumer = consumer(&cluster, &[("enable.auto.commit", "false"), ("max.poll.records", "1")]);
    consumer.subscribe([test_name()]).unwrap();
    for (value, commits) in [("a", true), ("b", false), ("b", true)] {
        assert_eq!(read_values(&mut consumer, 1).await, [value]);
        let mut transaction = producer.begin().await.unwrap();
        transaction.send_offsets(&consumer.group_metadata().unwrap(), &consumer.consumed()).await.unwrap();
        consumer.seek_to_committed();
        assert_eq!(consumer.poll(Duration::from_millis(200)).await.unwrap(), [], "the offsets are pending");
        if commits { transaction.commit().await.unwrap() } else { transaction.abort().await.unwrap() }
    }
    assert_eq!(committed(&cluster, &partition).await, Some(2));
}

async fn a_member_that_was_replaced_cannot_commit_offsets(older: bool) {
    let cluster = Cluster::lone().await;
    let partitions = partitions(&cluster, 1).await;
    cluster.write(&partitions[0], &["a"]).await;
    let mut producer = transactional(&cluster, older, &[]);
    let mut consumer = consumer(&cluster, &[("enable.auto.commit", "false")]);
    let mut members = Vec::<Member>::new();
    for _ in 0..2 {
        consumer.unsubscribe().await.unwrap();
        consumer.subscribe([test_name()]).unwrap();
        read_values(&mut consumer, 1).await;
        members.push(consumer.group_metadata().unwrap());
    }
    let mut transaction = write(&mut producer, &partitions, "copy").await;
    let refused = transaction.send_offsets(&members[0], &Offsets::from([(partitions[0].clone(), 1.into())])).await;
    assert!(matches!(refused, Err(TransactionError::Abortable(_))), "{refused:?}");
    assert_eq!(transaction.commit().await, refused.map_err(CommitError::Failed));
    assert_eq!(committed(&cluster, &partitions[0]).await, None);
}

async fn a_transaction_that_outlasts_its_timeout_fails_for_certain(older: bool) {
    let cluster = Cluster::lone().await;
    let partitions = partitions(&cluster, 1).await;
    let mut producer = transactional(&cluster, older, &[("transaction.timeout.ms", "2000")]);
    let transaction = write(&mut producer, &partitions, "slow").await;
    cluster.write(&partitions[0], &["plain"]).await;
    assert_eq!(read_committed(&cluster, &partitions[0], 1).await, ["plain"]);
    let outcome = transaction.commit().await;
    let Err(CommitError::Failed(cause)) = outcome else { panic!("{outcome:?}") };
    assert_eq!(producer.begin().await.err(), Some(cause).filter(TransactionError::is_fatal));
}

#[tokio::test]
async fn a_timeout_above_the_brokers_limit_is_refused_for_good() {
    let cluster = Cluster::lone().await;
    let error = transactional(&cluster, false, &[("transaction.timeout.ms", "2000000000")]).init().await.unwrap_err();
    assert!(error.is_fatal() && error.to_string().contains("InvalidTransactionTimeout"), "{error}");
}

#[tokio::test]
async fn the_tools_write_transactions_and_read_only_what_is_committed() {
    let cluster = Cluster::lone().await;
    let partitions = partitions(&cluster, 1).await;
    write(&mut transactional(&cluster, false, &[]), &partitions, "aborted").await.abort().await.unwrap();
    let run = async |flags: &str| {
        let mut command = logboom();
        command.args(flags.split(' ')).args(["--topic", &test_name()]);
        let mut process = Process::spawn(command.args(["--bootstrap-server", &cluster.addresses()[0].to_string()]));
        assert!(process.exit().await.success(), "{}", process.log());
        process.stdout()
    };
    run("producer-perf-test --num-records 4 --throughput 20 --payload-monotonic --transaction-duration-ms 1").await;
    let group = format!("--group {} --command-property group.protocol=consumer", test_name());
    let read = format!("console-consumer --from-beginning --max-messages 4 --isolation-level read_committed {group}");
    assert_eq!(run(&read).await, "0\n1\n2\n3\n");
    // Markers lie between the records.
    assert!(committed(&cluster, &partitions[0]).await > Some(6));
}
