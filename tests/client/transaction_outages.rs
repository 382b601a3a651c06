//! Transactions while brokers are away. These tests always start their own Logboom, since they must signal it.

use std::time::Duration;

use logboom_client::{CommitError, NewTopic, ProducerRecord, TransactionError};
use rustix::process::Signal;

use crate::consumer::consumer;
use crate::consumer_groups::partitions;
use crate::harness::*;
use crate::producer::numbers;
use crate::transactions::{in_both_protocols, read_committed, transactional, write};

in_both_protocols!(
    a_copy_is_exact_while_each_node_dies_within_a_transaction,
    a_commit_that_goes_unanswered_is_unknown_until_it_is_retried,
);

/// The older protocol goes with classic groups, and KIP-890 with KIP-848.
async fn a_copy_is_exact_while_each_node_dies_within_a_transaction(older: bool) {
    let mut cluster = Cluster::start(3, &["group.initial.rebalance.delay.ms=0"]).await;
    let (input, values) = (partitions(&cluster, 1).await.remove(0), numbers(70));
    let output = cluster.create(NewTopic::new("copies")).await.name;
    cluster.write(&input, &Vec::from_iter(values.iter().map(String::as_str))).await;
    let protocol = ("group.protocol", if older { "classic" } else { "consumer" });
    let mut consumer = consumer(&cluster, &[protocol, ("enable.auto.commit", "false"), ("max.poll.records", "10")]);
    consumer.subscribe([test_name()]).unwrap();
    let (mut producer, mut victims, mut copied) =
        (transactional(&cluster, older, &[]), [1, 2, 3, 1, 2, 3].into_iter(), 0);
    while copied < values.len() {
        let records = patiently("records come", consumer.poll(Duration::MAX)).await.unwrap();
        let mut transaction = producer.begin().await.unwrap();
        for record in &records {
            transaction.send(ProducerRecord::to("copies").value(record.value.as_ref().unwrap())).await.unwrap();
        }
        let (member, victim) = (consumer.group_metadata().unwrap(), victims.next());
        // Each node dies once before the offsets are sent, and once after.
        let (early, late) = if victims.len() >= 3 { (victim, None) } else { (None, victim) };
        if let Some(id) = early {
            cluster.node(id).kill().await;
        }
        transaction.send_offsets(&member, &consumer.consumed()).await.unwrap();
        if let Some(id) = late {
            cluster.node(id).kill().await;
        }
        transaction.commit().await.unwrap();
        consumer.seek_to_committed();
        copied += records.len();
        if let Some(id) = victim {
            cluster.node(id).start();
            cluster.is_in_sync(&input, 3).await;
            cluster.is_in_sync(&output, 3).await;
        }
    }
    assert_eq!(read_committed(&cluster, &output, values.len()).await, values);
}

async fn a_commit_that_goes_unanswered_is_unknown_until_it_is_retried(older: bool) {
    let mut cluster = Cluster::start(1, &[]).await;
    let partitions = partitions(&cluster, 1).await;
    let mut producer = transactional(&cluster, older, &[("max.block.ms", "3000"), ("request.timeout.ms", "1000")]);
    let transaction = write(&mut producer, &partitions, "a").await;
    cluster.node(1).process().signal(Signal::STOP);
    let outcome = transaction.commit().await;
    assert!(matches!(outcome, Err(CommitError::Unknown(TransactionError::Unavailable(_)))), "{outcome:?}");
    cluster.node(1).process().signal(Signal::CONT);
    eventually("the commit is answered", async || producer.retry_commit().await.ok()).await;
    write(&mut producer, &partitions, "b").await.commit().await.unwrap();
    assert_eq!(read_committed(&cluster, &partitions[0], 2).await, ["a", "b"]);
}
