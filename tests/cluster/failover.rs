//! Nodes die under load, and nothing that was acknowledged is lost, repeated or reordered.
//!
//! These tests print how long clients paused. Read the figures from a release build, as docs/testing.md says.

use std::collections::BTreeSet;
use std::time::Duration;

use logboom::chaos::history::Op;
use logboom::chaos::workload::{Role, Workload};
use logboom::chaos::{History, check};
use logboom_client::consumer::Assignor;
use logboom_client::env::Env;
use logboom_client::{Acks, NewTopic, TopicPartition};
use rustix::process::Signal;

use crate::harness::*;

const REST: Duration = Duration::from_millis(4);
/// Enough that every node coordinates some.
const GROUPS: [&str; 6] = ["ash", "birch", "cedar", "elm", "fir", "larch"];

/// Three nodes, each the preferred leader of one partition that is being written and read.
struct Loaded {
    workload: Workload,
    partitions: Vec<TopicPartition>,
    cluster: Cluster,
}

impl Loaded {
    async fn start(acks: Acks) -> Loaded {
        let cluster = Cluster::start(3, &["leader.imbalance.check.interval.seconds=1"]).await;
        cluster.create(NewTopic::new("load").partitions(3)).await;
        let partitions: Vec<_> = (0..3).map(|index| TopicPartition::new("load", index)).collect();
        let mut workload = Workload::new(Env::real(), cluster.addresses(), REST);
        for partition in &partitions {
            let produce = Role::Produce { acks, max_value_bytes: 200 };
            for role in
                [produce.clone(), produce, Role::Tail(logboom_client::Isolation::ReadUncommitted), Role::ListEnd]
            {
                workload.add(partition, role);
            }
        }
        workload.add(&partitions[0], Role::Consume { group: "readers", assignor: Assignor::Range, migrates: false });
        for group in GROUPS {
            workload.add(&partitions[0], Role::Commit { group, joins: group == GROUPS[0] });
            workload.add(&partitions[0], Role::FetchOffset { group });
        }
        let loaded = Loaded { workload, partitions, cluster };
        loaded.settle().await;
        loaded
    }

    /// Waits until every replica is in sync, every node leads again, and every client is getting on.
    async fn settle(&self) {
        self.cluster.has_brokers(3).await;
        for partition in &self.partitions {
            self.cluster.is_in_sync(partition, 3).await;
            self.cluster.partition_becomes(partition, "is back", |it| it.leader_id == it.replica_nodes[0]).await;
        }
        patiently("every client gets on", self.workload.progress()).await;
        self.workload.take_longest_pause(|_| true);
    }

    async fn resumes_after(&self, event: &str) {
        patiently(&format!("every client gets on after {event}"), self.workload.progress()).await;
        let writes = self.workload.take_longest_pause(|role| matches!(role, Role::Produce { .. }));
        let commits = self.workload.take_longest_pause(|role| matches!(role, Role::Commit { .. }));
        println!("{event}: writes paused for {} ms, commits for {} ms", writes.as_millis(), commits.as_millis());
    }

    /// Signals each node in turn, the controller first, and lets it back in before the next.
    async fn each_in_turn(&mut self, name: &str, signal: Signal) {
        let first = self.cluster.controller().await;
        for id in (0..3).map(|turn| (first - 1 + turn) % 3 + 1) {
            let role = if id == self.cluster.controller().await { "the controller" } else { "not the controller" };
            let node = self.cluster.node(id);
            match signal {
                Signal::KILL => node.kill().await,
                Signal::TERM => node.stop().await,
                _ => node.process().signal(signal),
            }
            self.resumes_after(&format!("{name} of node {id}, {role}")).await;
            match signal {
                Signal::STOP => self.cluster.node(id).process().signal(Signal::CONT),
                _ => self.cluster.node(id).start(),
            }
            self.settle().await;
        }
    }

    async fn check(mut self) -> History {
        let mut history = self.workload.settle(PATIENCE).await;
        for node in &mut self.cluster.nodes {
            node.stop().await;
        }
        for (partition, id) in history.replicas_to_read() {
            history.add_replica(&partition, id, self.cluster.node(id).replica(&(&partition).into()));
        }
        passes(&history);
        history
    }
}

fn passes(history: &History) {
    let verdict = check(history);
    println!("{verdict}");
    assert!(verdict.passed());
}

#[tokio::test]
async fn kill_each_node_in_turn_and_then_all_three() {
    let mut loaded = Loaded::start(Acks::All).await;
    loaded.each_in_turn("kill -9", Signal::KILL).await;
    loaded.cluster.kill_all().await;
    loaded.cluster.start_all().await;
    loaded.resumes_after("kill -9 of all three").await;
    loaded.settle().await;
    loaded.check().await;
}

#[tokio::test]
async fn a_rolling_restart_loses_nothing_even_with_acks_one() {
    let mut loaded = Loaded::start(Acks::Leader).await;
    loaded.each_in_turn("SIGTERM", Signal::TERM).await;
    let history = loaded.check().await;
    // The checker itself lets a write with acks=1 go missing.
    let kept: BTreeSet<_> = history.final_reads.iter().flat_map(|read| &read.records).map(|it| it.value).collect();
    for call in history.calls.iter().filter(|call| call.is_ok()) {
        if let Op::Produce(sent) = &call.op {
            assert!(sent.values.iter().all(|value| kept.contains(value)), "lost: {call:?}");
        }
    }
}

#[tokio::test]
async fn a_frozen_node_wakes_up_deposed() {
    let mut loaded = Loaded::start(Acks::All).await;
    loaded.each_in_turn("SIGSTOP", Signal::STOP).await;
    loaded.check().await;
}

#[tokio::test]
async fn two_of_three_serve_again_without_the_third() {
    for absent in 1..=3 {
        let mut loaded = Loaded::start(Acks::All).await;
        loaded.cluster.kill_all().await;
        loaded.cluster.nodes.iter_mut().filter(|node| node.id != absent).for_each(Node::start);
        loaded.resumes_after(&format!("kill -9 of all three, and node {absent} stays down")).await;
        passes(&loaded.workload.settle_without_replicas(PATIENCE).await);
    }
}
