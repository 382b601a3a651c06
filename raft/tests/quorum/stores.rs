//! Snapshots, purging, power cuts and damage.

use std::path::Path;

use logboom_raft::{StartError, Tuning};
use logboom_storage::{codec, disk};

use crate::cluster::{Cluster, DIR, ms, tiny};
use crate::damage::{DAMAGES, flip_last_bit, path, segments};

#[test]
fn the_log_stays_short_and_a_node_that_missed_it_catches_up_from_a_snapshot() {
    let mut cluster = Cluster::running(1, 3, tiny());
    cluster.kill(3);
    cluster.run_until("the fence", |cluster| cluster.is_fenced(2, 3));
    let group = cluster.commit_many(2, 300);
    cluster.start(3);
    cluster.add(4, crate::cluster::voters(1..=3));
    cluster.start(4);
    cluster.settle();
    cluster.run_for(ms(300));
    for host in 1..=4 {
        cluster.power_cut(host);
        let segments = segments(&cluster, host);
        assert!(segments.len() < 8 && !segments.contains(&path("00000000000000000000.log")), "{segments:?}");
    }
    (1..=4).for_each(|host| cluster.start(host));
    cluster.settle();
    assert_eq!(cluster.committed(4, &group), Some(300));
}

#[test]
fn a_power_cut_at_any_point_of_snapshots_and_purges_loses_nothing() {
    for operations in (0..420).step_by(3) {
        let mut cluster = Cluster::running(operations, 1, Tuning { snapshot_bytes: 3_000, ..tiny() });
        let group = cluster.group_of(1).unwrap();
        cluster.disk(1).freeze_after(operations);
        let mut acknowledged = None;
        while !cluster.disk(1).is_frozen() {
            let offset = acknowledged.map_or(1, |last| last + 1);
            let mut commit = Box::pin(cluster.commit(1, &group, offset));
            cluster.run_until("a commit", |cluster| {
                let is_done = futures::FutureExt::now_or_never(commit.as_mut()).is_some();
                acknowledged = if is_done { Some(offset) } else { acknowledged };
                is_done || cluster.disk(1).is_frozen()
            });
        }
        cluster.power_cut(1);
        cluster.start(1);
        cluster.run_until("start returns", |cluster| cluster.started(1).is_some());
        cluster.quorum(1);
        cluster.settle();
        assert!(cluster.committed(1, &group) >= acknowledged, "seed {operations}");
    }
}

#[test]
fn a_power_cut_at_any_point_of_installing_a_snapshot_leaves_a_sound_store() {
    for operations in (0..100).step_by(3) {
        let mut cluster = Cluster::running(operations, 3, Tuning { snapshot_bytes: 2_000, ..tiny() });
        let store = cluster.describe(1).voters[2].store;
        cluster.kill(3);
        cluster.run_until("the fence", |cluster| cluster.is_fenced(1, 3));
        cluster.commit_many(1, 40);
        cluster.disk(3).freeze_after(operations + 20);
        cluster.start(3);
        cluster.run_until("the disk freezes", |cluster| cluster.disk(3).is_frozen() || cluster.is_registered(3));
        cluster.power_cut(3);
        cluster.start(3);
        cluster.settle();
        let status = cluster.describe(3);
        assert_eq!((status.voters[2].store, status.observers), (store, vec![]), "seed {operations}");
    }
}

/// A stopped node with a snapshot, and entries after it.
fn with_used_store(count: i32) -> (Cluster, String) {
    let mut cluster = Cluster::running(2, count, tiny());
    let group = cluster.commit_many(1, 80);
    cluster.stop(1);
    (cluster, group)
}

#[test]
fn a_damaged_store_is_set_aside_and_rebuilt_from_peers() {
    for damage in DAMAGES {
        let (mut cluster, group) = with_used_store(3);
        let store = cluster.describe(2).voters[0].store;
        damage(&cluster, 1);
        cluster.start(1);
        cluster.settle();
        cluster.run_for(ms(1000));
        assert_eq!(cluster.committed(1, &group), Some(80));
        assert_ne!(cluster.describe(1).voters[0].store, store);
        cluster.kill(1);
        let names = cluster.with_disk(1, async |disk| disk.list(Path::new("/data")).await.unwrap());
        assert!(names[1].starts_with("__cluster_metadata-0.damaged."), "{names:?}");
    }
}

#[test]
fn a_damaged_or_lost_store_with_no_peers_stops_the_node() {
    for damage in DAMAGES {
        let (mut cluster, _) = with_used_store(1);
        damage(&cluster, 1);
        assert!(matches!(cluster.start_error(1), StartError::Damaged { .. }));
    }
    let mut cluster = Cluster::running(3, 1, Tuning::default());
    cluster.config(1).cluster_id = Some(cluster.quorum(1).cluster_id());
    cluster.wipe(1);
    assert!(matches!(cluster.start_error(1), StartError::Damaged { .. }));
}

#[test]
fn rot_in_the_last_acknowledged_entry_does_not_pass_for_a_torn_write() {
    for seed in 0..6 {
        let mut cluster = Cluster::running(seed, 3, Tuning::default());
        cluster.kill(3);
        cluster.run_until("the fence", |cluster| cluster.is_fenced(1, 3));
        let group = cluster.commit_many(1, 1);
        [1, 2].into_iter().for_each(|host| cluster.power_cut(host));
        flip_last_bit(&cluster, 2, &segments(&cluster, 2)[0]);
        // These two would be a majority without the commit.
        [2, 3].into_iter().for_each(|host| cluster.start(host));
        cluster.run_for(ms(3000));
        assert!(!cluster.has_controller(3), "seed {seed}");

        cluster.start(1);
        cluster.settle();
        assert_eq!(cluster.committed(2, &group), Some(1));
    }
}

#[test]
fn a_power_cut_of_every_voter_in_the_middle_of_writes_damages_no_store() {
    for seed in 0..16 {
        let mut cluster = Cluster::running(seed, 3, tiny());
        let (group, stores) = (cluster.commit_many(1, 1), cluster.voter_stores());
        for offset in 2..20 + seed as i64 {
            drop(cluster.commit(1, &group, offset));
            cluster.step();
        }
        let acknowledged = cluster.committed(1, &group);
        (1..=3).for_each(|host| cluster.power_cut(host));
        (1..=3).for_each(|host| cluster.start(host));
        cluster.settle();
        assert!(cluster.committed(1, &group) >= acknowledged && cluster.voter_stores() == stores, "seed {seed}");
    }
}

#[test]
fn a_store_of_a_later_release_is_not_taken_for_damaged() {
    let (mut cluster, _) = with_used_store(3);
    let later = codec::seal(200, "a form that is yet to be designed");
    cluster.with_disk(1, async |disk| disk::replace_file(disk, &path("quorum-state"), &later).await.unwrap());
    assert!(matches!(cluster.start_error(1), StartError::Disk(cause) if cause.contains("format version 200")));
}

#[test]
fn a_failed_sync_stops_the_node_and_the_others_carry_on() {
    for victim in [1, 2] {
        let mut cluster = Cluster::running(4, 3, Tuning::default());
        cluster.disk(victim).fail_next_sync();
        let (quorum, group) = (cluster.quorum(victim), cluster.commit_many(3, 1));
        let cause = cluster.wait(quorum.failed());
        assert!(cause.contains("cannot sync") && cause.contains(DIR), "{cause}");
        cluster.run_until("the fence", |cluster| cluster.is_fenced(3, victim));

        cluster.kill(victim);
        cluster.start(victim);
        cluster.settle();
        assert_eq!(cluster.committed(victim, &group), Some(1));
    }
}
