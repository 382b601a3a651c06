//! A voter loses its store while the cluster is forming, or while a voter is being replaced.

use futures::future::join_all;
use logboom_raft::Tuning;
use logboom_raft::cluster::Request;

use crate::cluster::{Cluster, TOPIC, address, ms};
use crate::damage::{damage_at_random, remove};

/// Kills a node and starts it on an empty disk, without its store, or with a damaged one.
fn restart_harmed(cluster: &mut Cluster, host: i32, how: u64) {
    // A node marks its data directory as soon as the quorum has started.
    let told = cluster.started(host).map(|quorum| quorum.unwrap().cluster_id());
    let marked = told.or(cluster.config(host).cluster_id);
    cluster.power_cut(host);
    match how % 3 {
        0 => cluster.wipe(host),
        1 => remove(cluster, host, cluster.files(host).into_keys().collect()),
        _ => damage_at_random(cluster, host),
    }
    cluster.config(host).cluster_id = marked.filter(|_| !how.is_multiple_of(3));
    cluster.start(host);
}

/// One cluster, in which every node's vote counts.
#[track_caller]
fn assert_whole(cluster: &mut Cluster, victim: i32) {
    cluster.settle();
    assert_eq!(cluster.voter_stores().len(), 3);
    assert!((1..=3).all(|host| cluster.quorum(host).cluster_id() == cluster.quorum(1).cluster_id()));
    let other = cluster.others(victim)[0];
    cluster.kill(other);
    cluster.run_until("the fence", |cluster| cluster.is_fenced(victim, other));
}

#[test]
fn losing_a_store_once_or_twice_at_any_point_of_forming_strands_nothing() {
    for victim in [1, 2] {
        for seed in 0..100 {
            let mut cluster = Cluster::new(seed, 3, Tuning::default());
            (1..=3).for_each(|host| cluster.start(host));
            cluster.run_for(ms(seed * 2));
            restart_harmed(&mut cluster, victim, seed);
            if seed % 2 == 1 {
                cluster.run_for(ms(seed * 7 % 150));
                restart_harmed(&mut cluster, victim, seed / 3);
            }
            assert_whole(&mut cluster, victim);
        }
    }
}

#[test]
fn a_founder_that_loses_its_store_when_few_have_heard_of_the_cluster_strands_nothing() {
    for (seed, unaware) in (0..12).zip([&[2, 3][..], &[3]].into_iter().cycle()) {
        let mut cluster = Cluster::new(seed, 3, Tuning::default());
        (1..=3).for_each(|host| cluster.start(host));
        cluster.run_until("the founding", |cluster| cluster.disk(1).written_bytes() > 0);
        unaware.iter().for_each(|&host| cluster.kill(host));
        cluster.run_until("a start", |cluster| cluster.started(3 - unaware.len() as i32).is_some());
        restart_harmed(&mut cluster, 1, seed);
        unaware.iter().for_each(|&host| cluster.start(host));
        assert_whole(&mut cluster, 1);
    }
}

#[test]
fn a_late_answer_from_a_founder_that_has_since_been_wiped_does_not_split_the_voters() {
    let mut cluster = Cluster::new(1, 3, Tuning::default());
    (1..=3).for_each(|host| cluster.start(host));
    cluster.run_until("the founding", |cluster| cluster.disk(1).written_bytes() > 0);
    [2, 3].into_iter().for_each(|host| cluster.kill(host));
    cluster.run_until("the founder starts", |cluster| cluster.started(1).is_some());
    cluster.wires.lock().slow_answers = Some((address(1), ms(300)));
    [2, 3].into_iter().for_each(|host| cluster.start(host));
    cluster.run_for(ms(50));
    cluster.wires.lock().slow_answers = None;
    restart_harmed(&mut cluster, 1, 0);
    assert_whole(&mut cluster, 1);
}

#[test]
fn losing_a_store_again_or_the_power_at_any_point_of_replacing_a_voter_strands_nothing() {
    for seed in 0..60 {
        let (mut cluster, victim) = (Cluster::running(seed, 3, Tuning::default()), 1 + seed as i32 % 2);
        restart_harmed(&mut cluster, victim, 0);
        cluster.run_for(ms(seed * 10));
        match seed % 5 {
            0 => {
                (1..=3).for_each(|host| cluster.power_cut(host));
                (1..=3).for_each(|host| cluster.start(host));
            }
            _ => restart_harmed(&mut cluster, victim, seed),
        }
        assert_whole(&mut cluster, victim);
        assert!(cluster.image(victim).topic(TOPIC).is_some());
    }
}

#[test]
fn two_of_five_voters_may_lose_their_stores_at_any_distance() {
    for seed in 0..12 {
        let mut cluster = Cluster::running(seed, 5, Tuning::default());
        restart_harmed(&mut cluster, 1, 0);
        cluster.run_for(ms(seed * 50));
        restart_harmed(&mut cluster, 2, seed);
        cluster.settle();
        assert_eq!(cluster.voter_stores().len(), 5);
    }
}

#[test]
fn every_voter_in_turn_may_lose_its_store_once_the_last_is_replaced() {
    let mut cluster = Cluster::running(1, 3, Tuning::default());
    let group = cluster.commit_many(1, 3);
    for victim in [1, 2, 3, 1, 2, 3] {
        restart_harmed(&mut cluster, victim, 1);
        cluster.settle();
        cluster.voter_stores();
    }
    assert_eq!(cluster.committed(3, &group), Some(3));
}

#[test]
fn a_partition_at_any_point_of_replacing_a_voter_loses_nothing() {
    for seed in 0..24 {
        let mut cluster = Cluster::running(seed, 3, Tuning::default());
        let (group, cut_off) = (cluster.commit_many(1, 1), 1 + seed as i32 % 3);
        restart_harmed(&mut cluster, 2, 0);
        cluster.run_for(ms(seed * 20));
        cluster.isolate(cut_off);
        let asked = [1, 3].map(|host| cluster.quorum(host));
        let asked = asked.iter().map(|quorum| quorum.submit(Request::AllocateProducerIds));
        let during = cluster.wait(join_all(asked));
        cluster.heal();
        cluster.settle();
        let after = cluster.submit(2, Request::AllocateProducerIds);
        assert!(!during.contains(&after) && (during[0] != during[1] || during[0].is_err()), "seed {seed}");
        assert_whole(&mut cluster, 2);
        assert_eq!(cluster.committed(2, &group), Some(1));
    }
}
