//! A consumer with `client.rack`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::{BoxFuture, ready};
use logboom_client::env::{Env, Listener, Network, Stream};
use logboom_client::{Address, Consumer, ConsumerConfig, TopicPartition};
use rustix::process::Signal;

use crate::consumer::read_values;
use crate::harness::*;
use crate::producer::numbers;

const RECORDS: usize = 10;

/// Nodes 1 to 3 in racks `r1` to `r3`, and a partition that node 1 leads, with a batch for each record.
async fn three_racks() -> (Cluster, TopicPartition) {
    let mut cluster =
        Cluster::plan(1..=3, &["replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector"]);
    (1..=3).for_each(|id| cluster.node(id).settings.push(format!("broker.rack=r{id}")));
    cluster.start_all().await;
    let partition = cluster.topic(|topic| topic.partition_on(&[1, 2, 3])).await.name;
    for value in numbers(RECORDS) {
        cluster.write(&partition, &[&value]).await;
    }
    (cluster, partition)
}

/// It fetches a batch at a time.
fn in_third_rack(cluster: &Cluster, partition: &TopicPartition, env: Env) -> Consumer {
    let config = ConsumerConfig {
        rack: Some("r3".to_owned()),
        max_partition_fetch_bytes: 1,
        max_poll_records: 1,
        ..ConsumerConfig::new(cluster.addresses())
    };
    let mut consumer = Consumer::with_env(config, env).unwrap();
    consumer.assign([partition.clone()]).unwrap();
    consumer.seek(partition, 0).unwrap();
    consumer
}

#[tokio::test]
async fn it_reads_from_the_follower_in_its_rack() {
    let (mut cluster, partition) = three_racks().await;
    // Once one has read everything, the follower knows it all to be committed.
    read_values(&mut in_third_rack(&cluster, &partition, Env::real()), RECORDS).await;
    let mut consumer = in_third_rack(&cluster, &partition, Env::real());
    read_values(&mut consumer, 1).await;
    // Without a quorum, node 3 cannot come to lead.
    (1..=2).for_each(|id| cluster.node(id).process().signal(Signal::STOP));
    assert_eq!(read_values(&mut consumer, RECORDS - 1).await, numbers(RECORDS)[1..]);
}

/// The real network, except that one address is out of reach.
struct Firewall {
    real: Arc<dyn Network>,
    blocked: Address,
    was_tried: AtomicBool,
}

impl Network for Firewall {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        if *address != self.blocked {
            return self.real.connect(address);
        }
        self.was_tried.store(true, Ordering::Relaxed);
        Box::pin(ready(Err(io::ErrorKind::HostUnreachable.into())))
    }

    fn listen<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        self.real.listen(address)
    }
}

#[tokio::test]
async fn it_falls_back_on_the_leader_if_it_alone_cannot_reach_the_follower() {
    let (mut cluster, partition) = three_racks().await;
    let (real, blocked) = (Env::real().network, cluster.node(3).address());
    let firewall = Arc::new(Firewall { real, blocked, was_tried: AtomicBool::new(false) });
    let mut consumer = in_third_rack(&cluster, &partition, Env { network: firewall.clone(), ..Env::real() });
    assert_eq!(read_values(&mut consumer, RECORDS).await, numbers(RECORDS));
    assert!(firewall.was_tried.load(Ordering::Relaxed));
}
