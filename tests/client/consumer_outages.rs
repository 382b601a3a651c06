//! A consumer, and the layer under it, while brokers are dead, silent or coming back.

use std::collections::BTreeSet;
use std::net::TcpListener;

use logboom_client::consumer::ConsumerError;
use logboom_client::{Address, Client, ClientConfig, Committed, Error, ProducerRecord};
use rustix::process::Signal;

use crate::consumer::{consumer, read, read_values};
use crate::consumer_groups::{Member, partitions, poll_until, settle};
use crate::harness::*;
use crate::producer::producer;

/// A port that takes connections and never answers.
fn silent() -> (TcpListener, Address) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = Address::new("127.0.0.1", listener.local_addr().unwrap().port());
    (listener, address)
}

#[tokio::test]
async fn dead_and_silent_addresses_are_passed_over() {
    let cluster = Cluster::lone().await;
    let (dead, (_listener, silent), live) = (Port::claim(), silent(), cluster.addresses().remove(0));
    // The order is drawn afresh each time. Waiting for the silent address would never end.
    for _ in 0..8 {
        let addresses = vec![dead.address(), silent.clone(), live.clone()];
        let client =
            Client::new(ClientConfig { connection_setup_timeout: 10 * PATIENCE, ..ClientConfig::new(addresses) });
        assert_eq!(patiently("a broker answers", client.any()).await.unwrap().address(), &live);
    }
}

#[tokio::test]
async fn an_unreachable_cluster_is_named_address_by_address() {
    let (dead, (_listener, silent)) = (Port::claim(), silent());
    let client = Client::new(ClientConfig::new(vec![dead.address(), silent.clone()]));
    let Err(Error::Unreachable(failures)) = client.reach().await else { panic!("it reached something") };
    assert!(matches!(&failures[0], Error::Disconnected { address, .. } if *address == dead.address()));
    assert!(matches!(&failures[1], Error::TimedOut { address, .. } if *address == silent));
}

#[tokio::test]
async fn a_group_misses_nothing_while_each_node_dies_in_turn() {
    let mut cluster = Cluster::start(3, &["group.initial.rebalance.delay.ms=0"]).await;
    let partitions = partitions(&cluster, 6).await;
    let mut members = [(); 2].map(|()| Member::new(&cluster, &[]));
    settle(&mut members, 3).await;
    for id in 1..=3 {
        cluster.node(id).kill().await;
        for partition in &partitions {
            cluster.write(partition, &["a"]).await;
        }
        poll_until(&mut members, "the new records are read", |members| {
            let read =
                members.iter().flat_map(|member| &member.records).map(|record| (&record.partition, record.offset));
            BTreeSet::from_iter(read).len() == 6 * id as usize
        })
        .await;
        cluster.node(id).start();
        for partition in &partitions {
            cluster.is_in_sync(partition, 3).await;
        }
    }
    for member in members {
        member.consumer.close().await.unwrap();
    }
    let committed = cluster.client().committed_offsets(&test_name(), None).await.unwrap();
    assert_eq!(Vec::from_iter(committed.values().map(|committed| committed.offset)), [3; 6]);
}

#[tokio::test]
async fn a_commit_from_a_log_that_was_cut_resumes_where_the_logs_part() {
    let mut cluster = Cluster::start(1, &[]).await;
    let partition = partitions(&cluster, 1).await.remove(0);
    cluster.write(&partition, &["a", "b"]).await;
    let [mut strict, mut lenient] = ["none", "latest"].map(|reset| consumer(&cluster, &[("auto.offset.reset", reset)]));
    strict.assign([partition.clone()]).unwrap();
    strict.seek(&partition, 0).unwrap();
    // As if `c` and `d` had been read too, and then been lost.
    let ahead = Committed { offset: 4, ..read(&mut strict, 2).await[1].done() };
    strict.commit_offsets([(partition.clone(), ahead.clone())].into()).await.unwrap();
    cluster.node(1).kill().await;
    cluster.node(1).start();
    cluster.write(&partition, &["x", "y", "z"]).await;

    lenient.assign([partition.clone()]).unwrap();
    assert_eq!(read_values(&mut lenient, 3).await, ["x", "y", "z"]);
    strict.seek(&partition, ahead).unwrap();
    let truncated = ConsumerError::Truncated { partition, offset: 4, diverges_at: Some(2) };
    assert_eq!(strict.poll(PATIENCE).await, Err(truncated.into()));
}

#[tokio::test]
async fn clients_leave_each_frozen_node_without_a_timeout() {
    let mut cluster = Cluster::start(3, &["group.initial.rebalance.delay.ms=0"]).await;
    let partitions = partitions(&cluster, 3).await;
    // No timeout ends within the test's patience. Each node leads a partition at first, and one coordinates the group.
    let endless = ["request.timeout.ms", "socket.connection.setup.timeout.ms"].map(|name| (name, "600000"));
    let producer = producer(&cluster, &[endless[0], endless[1], ("delivery.timeout.ms", "1200000")]);
    let mut consumer = consumer(&cluster, &[endless[0], endless[1], ("session.timeout.ms", "600000")]);
    consumer.subscribe([test_name()]).unwrap();
    let mut write_read_and_commit = async || {
        for partition in &partitions {
            let record = ProducerRecord::to(&partition.topic).partition(partition.index);
            patiently("a write ends", async { producer.send(record).await?.await }).await.unwrap();
        }
        read(&mut consumer, partitions.len()).await;
        patiently("a commit ends", consumer.commit_sync()).await.unwrap();
    };
    write_read_and_commit().await;
    for id in 1..=3 {
        cluster.node(id).process().signal(Signal::STOP);
        write_read_and_commit().await;
        cluster.node(id).process().signal(Signal::CONT);
        for partition in &partitions {
            cluster.is_in_sync(partition, 3).await;
        }
    }
}
