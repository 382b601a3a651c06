//! The producer while brokers are away. These tests always start their own Logboom, since they must signal it.

use futures::future::try_join_all;
use logboom_client::{NewTopic, ProduceError, ProducerRecord};
use rustix::process::Signal;

use crate::harness::*;
use crate::producer::{numbers, producer, send_all};

#[tokio::test]
async fn records_arrive_once_and_in_order_while_each_leader_is_killed() {
    let mut cluster = Cluster::start(3, &[]).await;
    let partition = cluster.create(NewTopic::new("t")).await.name;
    let (producer, values, mut deliveries) = (producer(&cluster, &[("batch.size", "500")]), numbers(6000), Vec::new());
    for part in values.chunks(2000) {
        cluster.is_in_sync(&partition, 3).await;
        let leader = cluster.partition_becomes(&partition, "has a leader", |it| it.leader_id.0 > 0).await.leader_id.0;
        let mut sent = send_all(&producer, "t", part).await;
        (&mut sent[100]).await.unwrap();
        cluster.node(leader).kill().await;
        deliveries.extend(patiently("all are acknowledged", try_join_all(sent)).await.unwrap());
        cluster.node(leader).start();
    }
    assert!(deliveries.iter().map(|metadata| metadata.offset.unwrap()).eq(0..6000));
    assert_eq!(cluster.read(&partition).await, values);
}

#[tokio::test]
async fn without_acks_a_closed_connection_leads_to_the_new_leader() {
    let mut cluster = Cluster::start(3, &["leader.imbalance.check.interval.seconds=1"]).await;
    let partition = cluster.create(NewTopic::new("t").partition_on(&[1, 2, 3])).await.name;
    cluster.node(1).stop().await;
    let producer = producer(&cluster, &[("acks", "0")]);
    let arrives = async |cluster: &Cluster, value: &str| {
        _ = producer.send(ProducerRecord::to("t").value(value)).await.unwrap().await;
        cluster.read(&partition).await.iter().any(|read| read == value).then_some(())
    };
    eventually("a stand-in takes records", async || arrives(&cluster, "before").await).await;
    cluster.node(1).start();
    cluster.partition_becomes(&partition, "is back", |it| it.leader_id.0 == 1).await;
    eventually("node 1 takes records", async || arrives(&cluster, "after").await).await;
}

#[tokio::test]
async fn with_no_broker_a_send_names_the_address() {
    let cluster = Cluster::plan([1], &[]);
    let producer = producer(&cluster, &[("max.block.ms", "100")]);
    let address = cluster.addresses()[0].to_string();
    let names_it = |error: &ProduceError| error.to_string().contains(&address);
    eventually("the error names it", async || producer.send(ProducerRecord::to("t")).await.err().filter(names_it))
        .await;
}

#[tokio::test]
async fn a_frozen_broker_fills_the_buffer_and_then_records_expire_or_are_given_up() {
    let mut cluster = Cluster::start(1, &[]).await;
    let limits = [("buffer.memory", "1000"), ("max.block.ms", "1000"), ("request.timeout.ms", "1000")];
    let expiring = producer(&cluster, &[limits[0], limits[1], limits[2], ("delivery.timeout.ms", "4000")]);
    let closing = producer(&cluster, &[]);
    let value = [0; 600];
    let record = || ProducerRecord::to("t").value(&value);
    for producer in [&closing, &expiring] {
        eventually("a record is written", async || producer.send(record()).await.ok()?.await.ok()).await;
    }

    cluster.node(1).process().signal(Signal::STOP);
    let (expires, is_closed) = (expiring.send(record()).await.unwrap(), closing.send(record()).await.unwrap());
    assert_eq!(expiring.send(record()).await.err(), Some(ProduceError::BufferFull));
    assert!(matches!(expires.await, Err(ProduceError::Expired { cause: Some(_), .. })));
    closing.close_within(Default::default()).await;
    assert_eq!(is_closed.await, Err(ProduceError::Closed));

    cluster.node(1).process().signal(Signal::CONT);
    eventually("a record is written again", async || expiring.send(record()).await.ok()?.await.ok()).await;
}
