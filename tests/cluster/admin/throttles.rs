//! Replication throttles. A rate of 0 stops catching up altogether, so these need no clock.

use std::time::Duration;

use super::{BROKER, change, files, set};
use crate::configs::Operation;
use crate::harness::*;
use crate::replication::{brokers_and_a_controller, led_by_one};

/// `side` is the start of the two settings' names, and `broker` the one whose rate counts.
async fn only_listed_replicas_that_lag_are_held_back(side: &str, broker: &str) {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let [list, rate] = ["replicas", "rate"].map(|end| format!("{side}.replication.throttled.{end}"));
    let listed = cluster.topic(|topic| led_by_one(topic).config(&list, &format!("0:{broker}"))).await;
    let other = cluster.create(led_by_one(logboom_client::NewTopic::new("other")).config(&list, "0:2")).await;
    set(&listed.connection, (BROKER, broker), &rate, "0").await;
    cluster.node(3).stop().await;
    for _ in 0..12 {
        listed.write(bulky(1_000_000)).await;
        other.write(bulky(1_000_000)).await;
    }
    cluster.node(3).start();
    cluster.is_in_sync(&other.name, 3).await;
    eventually("the first push has come", async || files(&cluster.nodes[2], &listed, ".log").pop()).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let held: usize = cluster.node(3).replica(&listed.name).values().map(|file| file.len()).sum();
    assert!(held < 5_000_000, "{held} bytes were copied, which is more than one push");
    listed.write(batch(&["the ISR is not slowed"])).await;

    assert_eq!(change(&listed.connection, (BROKER, broker), Operation::Delete, (&rate, "")).await, None);
    cluster.is_in_sync(&listed.name, 3).await;
}

#[tokio::test]
async fn a_leader_keeps_to_its_rate() {
    only_listed_replicas_that_lag_are_held_back("leader", "1").await;
}

#[tokio::test]
async fn a_follower_keeps_to_its_rate() {
    only_listed_replicas_that_lag_are_held_back("follower", "3").await;
}
