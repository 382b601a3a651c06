//! Random faults under load. `QUORUM_SEEDS=100..200` runs other seeds than the usual few.

use std::collections::{BTreeMap, BTreeSet};

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use logboom_raft::cluster::{Outcome, Request};
use logboom_raft::{Image, Tuning, Version};
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::cluster::{Cluster, ms, tiny, voters};
use crate::damage::damage_at_random;

/// What a call that succeeded has promised.
enum Promise {
    Committed(String, i64),
    ProducerIds(i64),
}

#[derive(Default)]
struct History {
    pending: Vec<LocalBoxFuture<'static, Option<Promise>>>,
    offsets: BTreeMap<String, i64>,
    producer_ids: BTreeSet<i64>,
    images: BTreeMap<Version, Image>,
    last_offset: i64,
}

impl History {
    fn use_node(&mut self, cluster: &mut Cluster, host: i32) {
        let (quorum, image) = (cluster.quorum(host), cluster.image(host));
        assert!(*self.images.entry(image.version).or_insert_with(|| (*image).clone()) == *image, "images forked");
        if cluster.random.random_ratio(1, 5) {
            let allocation = async move {
                let Ok(Ok(Outcome::ProducerIds(ids))) = quorum.submit(Request::AllocateProducerIds).await else {
                    return None;
                };
                Some(Promise::ProducerIds(ids.start))
            };
            self.pending.push(allocation.boxed_local());
        } else if let Some(group) = cluster.group_of(host) {
            // Offsets rise with time, and an owner's writes all precede its successor's, so a group's never fall.
            self.last_offset += 1;
            let offset = self.last_offset;
            let commit = cluster.commit(host, &group, offset);
            self.pending.push(
                commit.map(move |outcome| outcome.ok().and(Some(Promise::Committed(group, offset)))).boxed_local(),
            );
        }
    }

    fn collect(&mut self) {
        self.pending.retain_mut(|call| {
            match call.now_or_never() {
                None => return true,
                Some(None) => {}
                Some(Some(Promise::ProducerIds(first))) => assert!(self.producer_ids.insert(first), "ids given twice"),
                Some(Some(Promise::Committed(group, offset))) => {
                    let highest = self.offsets.entry(group).or_default();
                    *highest = offset.max(*highest);
                }
            }
            false
        });
    }
}

/// Only `frail` loses its store or has it damaged, as a quorum must be left to replace it.
fn strike(cluster: &mut Cluster, frail: i32) {
    let (up, hosts) = (cluster.up(), Vec::from_iter(cluster.machines.keys().copied()));
    let [host, other] = [(); 2].map(|()| *hosts.choose(&mut cluster.random).unwrap());
    match cluster.random.random_range(0..15) {
        _ if !up.contains(&host) => cluster.start(host),
        0 => cluster.kill(host),
        1 => cluster.power_cut(host),
        2 => cluster.wipe(frail),
        3 if cluster.is_registered(host) => cluster.stop(host),
        4 => cluster.isolate(host),
        5 => cluster.cut(host, other),
        6 if cluster.is_registered(host) => cluster.on(host, || cluster.disk(host).stall(ms(700))),
        7 if other == 1 => up.into_iter().for_each(|host| cluster.power_cut(host)),
        8 | 9 => damage_at_random(cluster, frail),
        _ => {
            cluster.heal();
            hosts.into_iter().filter(|host| !up.contains(host)).for_each(|host| cluster.start(host));
        }
    }
}

/// Returns a hash of every message sent.
fn storm(seed: u64) -> u64 {
    println!("seed {seed}");
    let count = if seed % 4 == 3 { 5 } else { 3 };
    let mut cluster = Cluster::running(seed, count, Tuning { scrub_interval: ms(100), ..tiny() });
    cluster.add(count + 1, voters(1..=count));
    let (mut history, frail) = (History::default(), cluster.random.random_range(1..=count));
    for _ in 0..30 {
        strike(&mut cluster, frail);
        for _ in 0..cluster.random.random_range(1..100) {
            let host = cluster.random.random_range(1..=count + 1);
            if cluster.is_registered(host) {
                history.use_node(&mut cluster, host);
            }
            cluster.run_for(ms(10));
            history.collect();
        }
    }

    cluster.heal();
    let up = cluster.up();
    (1..=count + 1).filter(|host| !up.contains(host)).for_each(|host| cluster.start(host));
    cluster.settle();
    cluster.run_for(ms(6000));
    cluster.settle();
    history.collect();
    for (group, &offset) in &history.offsets {
        assert!(cluster.committed(1, group) >= Some(offset), "{group} lost its commit of {offset}");
    }
    let status = cluster.describe(1);
    assert_eq!((status.voters.len(), status.observers.len()), (count as usize, 1));
    cluster.wires.lock().trace
}

#[test]
fn nothing_promised_is_lost_and_the_cluster_heals() {
    let seeds = std::env::var("QUORUM_SEEDS").unwrap_or("0..4".into());
    let (first, end) = seeds.split_once("..").expect("QUORUM_SEEDS is a range, such as 100..200");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        storm(seed);
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    assert_eq!(storm(1000), storm(1000));
}
