//! Damage to the store of a node that is running.

use logboom_raft::{StartError, Tuning};

use crate::cluster::{Cluster, DIR, ms, tiny};
use crate::damage::{DAMAGES, path, remove, segments};

/// Long enough for a whole pass of [`scrubbing`], and a repair.
const SCRUB_TIME: std::time::Duration = ms(1500);

fn scrubbing() -> Tuning {
    Tuning { scrub_interval: ms(20), ..tiny() }
}

fn never_scrubbing() -> Tuning {
    Tuning { scrub_interval: ms(1 << 30), cache_bytes: 0, ..tiny() }
}

/// Shows that every voter's files are sound: after a power cut, all return as the members that they were.
fn assert_sound(cluster: &mut Cluster) {
    let (hosts, stores) = (cluster.up(), cluster.voter_stores());
    hosts.iter().for_each(|&host| cluster.power_cut(host));
    hosts.iter().for_each(|&host| cluster.start(host));
    cluster.settle();
    assert_eq!(cluster.voter_stores(), stores);
}

#[test]
fn the_scrub_repairs_any_file_on_a_lone_node_and_on_all_voters_at_once() {
    let remove_all: fn(&Cluster, i32) =
        |cluster, host| remove(cluster, host, cluster.files(host).into_keys().collect());
    for count in [1, 3] {
        let mut cluster = Cluster::running(1, count, scrubbing());
        for damage in DAMAGES.into_iter().chain([remove_all]) {
            let group = cluster.commit_many(1, 50);
            cluster.run_for(ms(200));
            let term = cluster.describe(1).term;
            (1..=count).for_each(|host| damage(&cluster, host));
            cluster.run_for(SCRUB_TIME);
            assert_eq!(cluster.describe(1).term, term);
            assert_sound(&mut cluster);
            assert_eq!(cluster.committed(count, &group), Some(50));
        }
    }
}

#[test]
fn a_store_whose_directory_vanishes_stops_its_node() {
    let mut cluster = Cluster::running(1, 1, scrubbing());
    remove(&cluster, 1, vec![DIR.into()]);
    let quorum = cluster.quorum(1);
    assert!(cluster.wait(quorum.failed()).contains(DIR));
}

#[test]
fn the_scrub_of_a_sound_store_writes_nothing() {
    let mut cluster = Cluster::running(2, 1, scrubbing());
    cluster.commit_many(1, 80);
    cluster.run_for(ms(200));
    let (operations, written) = (cluster.disk(1).operations(), cluster.disk(1).written_bytes());
    cluster.run_for(SCRUB_TIME);
    assert!(cluster.disk(1).operations() > operations && cluster.disk(1).written_bytes() == written);
}

#[test]
fn damage_that_is_met_while_serving_a_lagging_member_is_repaired_and_not_sent() {
    // The entries that the member lacks are in the leader's log with the first setting, and purged with the second.
    for kept_entries in [1000, 5] {
        for lose_files in [false, true] {
            let mut cluster = Cluster::running(3, 3, Tuning { kept_entries, ..never_scrubbing() });
            cluster.kill(3);
            cluster.run_until("the fence", |cluster| cluster.is_fenced(1, 3));
            let group = cluster.commit_many(1, 80);
            cluster.run_for(ms(200));
            let (before, mut files) = (cluster.describe(1), segments(&cluster, 1));
            files.pop();
            files.push(path("snapshot"));
            match lose_files {
                true => remove(&cluster, 1, files),
                false => files.iter().for_each(|file| cluster.disk(1).flip_bit(file, 1000)),
            }
            cluster.start(3);
            cluster.settle();
            assert_eq!((cluster.committed(3, &group), cluster.describe(3).term), (Some(80), before.term));
            // A snapshot is sent from memory, so only a read of the log meets the damage.
            if kept_entries == 1000 {
                assert_sound(&mut cluster);
            }
        }
    }
}

#[test]
fn entries_that_are_not_yet_committed_survive_a_repair() {
    let mut cluster = Cluster::running(4, 3, Tuning { cache_bytes: 0, ..scrubbing() });
    cluster.kill(3);
    cluster.run_until("the fence", |cluster| cluster.is_fenced(1, 3));
    let group = cluster.group_of(1).unwrap();
    cluster.kill(2);
    let commit = cluster.commit(1, &group, 7);
    cluster.run_for(ms(50));
    remove(&cluster, 1, segments(&cluster, 1));
    cluster.run_for(SCRUB_TIME);
    drop(commit);

    cluster.power_cut(1);
    [1, 2].into_iter().for_each(|host| cluster.start(host));
    cluster.settle();
    assert_eq!(cluster.committed(2, &group), Some(7));
}

#[test]
fn damage_that_is_met_while_cutting_a_deposed_leaders_log_is_repaired() {
    let mut cluster = Cluster::running(5, 3, Tuning { segment_bytes: 1 << 20, ..never_scrubbing() });
    let group = cluster.commit_many(1, 3);
    cluster.isolate(1);
    drop(cluster.commit(1, &group, 4));
    cluster.run_until("the fence", |cluster| cluster.is_fenced(2, 1));
    remove(&cluster, 1, segments(&cluster, 1));
    cluster.heal();
    cluster.settle();
    assert_sound(&mut cluster);
    assert_eq!(cluster.committed(1, &group), Some(3));
}

#[test]
fn a_power_cut_during_a_repair_leaves_the_damage_or_the_whole_store() {
    let mut outcomes = [0, 0];
    for operations in (0..130).step_by(2) {
        let mut cluster = Cluster::running(operations, 1, Tuning { snapshot_bytes: 2_000, ..scrubbing() });
        let group = cluster.commit_many(1, 20);
        cluster.run_for(ms(100));
        DAMAGES[operations as usize / 2 % DAMAGES.len()](&cluster, 1);
        let written = cluster.disk(1).written_bytes();
        cluster.run_until("the repair begins", |cluster| cluster.disk(1).written_bytes() > written);
        cluster.disk(1).freeze_after(operations);
        cluster.run_until("the disk freezes", |cluster| cluster.disk(1).is_frozen());
        cluster.power_cut(1);
        cluster.start(1);
        cluster.run_until("start returns", |cluster| cluster.started(1).is_some());
        let is_damaged = matches!(cluster.started(1), Some(Err(StartError::Damaged { .. })));
        outcomes[usize::from(is_damaged)] += 1;
        if !is_damaged {
            cluster.quorum(1);
            cluster.settle();
            assert_eq!(cluster.committed(1, &group), Some(20), "seed {operations}");
        }
    }
    assert!(!outcomes.contains(&0), "{outcomes:?}");
}
