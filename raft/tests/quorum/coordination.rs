//! Coordination writes and the read barrier.

use futures::FutureExt;
use futures::future::join_all;
use logboom_raft::cluster::Request;
use logboom_raft::{Slot, SlotEpoch, Tuning, Unavailable, WriteError};

use crate::cluster::{Cluster, TOPIC, ms, offset_commit};
use crate::damage::path;

/// How many changes the group's slot has seen, which is one for each commit that landed.
fn changes(cluster: &Cluster, host: i32, group: &str) -> i64 {
    cluster.quorum(host).coordination(|state| state.slot(Slot::of(group)).changes().end().0)
}

#[test]
fn writes_land_once_and_in_order_whenever_the_leader_dies() {
    for delay in 0..25 {
        let mut cluster = Cluster::running(delay, 3, Tuning::default());
        let group = cluster.group_of(3).unwrap();
        let mut writes = Vec::new();
        for offset in 1..=30 {
            writes.push(cluster.commit(3, &group, offset));
            if offset == delay as i64 + 1 {
                cluster.kill(1);
            }
            cluster.step();
        }
        assert!(cluster.wait(join_all(writes)).iter().all(Result::is_ok), "seed {delay}");
        cluster.settle();
        assert_eq!((cluster.committed(2, &group), changes(&cluster, 2, &group)), (Some(30), 30), "seed {delay}");
    }
}

#[test]
fn a_burst_shares_entries_and_syncs_and_wakes_no_reader_of_images() {
    let mut cluster = Cluster::running(1, 3, Tuning::default());
    let (entries, syncs) = (cluster.describe(1).high_watermark, cluster.disk(1).syncs());
    let (images, coordination) = (cluster.quorum(3).images(), cluster.quorum(3).coordination_changes());
    let group = cluster.group_of(2).unwrap();
    let mut writes = Vec::new();
    for round in 0..40 {
        writes.extend((1..=50).map(|offset| cluster.commit(2, &group, round * 50 + offset)));
        cluster.step();
    }
    assert!(cluster.wait(join_all(writes)).iter().all(Result::is_ok));
    cluster.settle();
    assert_eq!(cluster.committed(3, &group), Some(2000));
    let entries = cluster.describe(1).high_watermark - entries;
    // A sync of the log is two of files: the segment and its bounds.
    assert!(entries <= 40 && (cluster.disk(1).syncs() - syncs) / 2 < entries);
    assert!(!images.has_changed().unwrap() && coordination.has_changed().unwrap());
}

#[test]
fn a_commit_reaches_followers_in_a_round_trip_and_not_with_a_heartbeat() {
    let mut cluster = Cluster::running(2, 3, Tuning::default());
    let group = cluster.commit_many(1, 1);
    assert!(cluster.run_until("replay", |it| [2, 3].map(|host| it.committed(host, &group)) == [Some(1); 2]) < ms(5));
}

#[test]
fn a_deposed_owners_writes_never_land() {
    let mut cluster = Cluster::running(3, 3, Tuning::default());
    let group = cluster.commit_many(3, 1);
    cluster.isolate(3);
    let late = cluster.commit(3, &group, 2);
    cluster.run_until("the fence", |cluster| cluster.is_fenced(1, 3));
    cluster.heal();
    assert_eq!(cluster.wait(late), Err(WriteError::NotOwner));
    cluster.settle();
    assert_eq!((cluster.committed(3, &group), changes(&cluster, 3, &group)), (Some(1), 1));
}

#[test]
fn a_write_to_anothers_slot_or_a_wrong_epoch_is_refused_at_once() {
    let cluster = Cluster::running(4, 3, Tuning::default());
    let group = cluster.group_of(1).unwrap();
    assert_eq!(cluster.commit(2, &group, 1).now_or_never(), Some(Err(WriteError::NotOwner)));
    let wrong_epoch = cluster.quorum(1).write(Slot::of(&group), SlotEpoch(999), Vec::new());
    assert_eq!(wrong_epoch.now_or_never(), Some(Err(WriteError::NotOwner)));
}

#[test]
fn a_flood_is_refused_at_the_door_and_does_not_hold_up_the_controller() {
    let mut cluster = Cluster::running(5, 3, Tuning::default());
    let (group, metadata) = (cluster.group_of(2).unwrap(), "x".repeat(64 << 10));
    let write = |offset| cluster.write(2, &group, offset_commit(&group, offset, &metadata)).boxed();
    let mut flood: Vec<_> = (1..=300).map(write).collect();
    assert_eq!(flood.pop().unwrap().now_or_never(), Some(Err(WriteError::Overloaded)));

    cluster.run_for(ms(5));
    cluster.submit(2, Request::AllocateProducerIds).unwrap().unwrap();
    assert!(cluster.committed(2, &group) < Some(100));
    let landed = cluster.wait(join_all(flood)).iter().take_while(|outcome| outcome.is_ok()).count();
    assert_eq!((landed, cluster.committed(2, &group)), (255, Some(255)));
    let after = cluster.commit(2, &group, 1000);
    assert_eq!(cluster.wait(after), Ok(()));
}

#[test]
fn a_read_barrier_waits_for_what_was_committed_and_is_shared() {
    let mut cluster = Cluster::running(6, 3, Tuning::default());
    cluster.cut(1, 3);
    let group = cluster.commit_many(2, 5);
    cluster.heal();
    assert_eq!(cluster.committed(3, &group), None);
    let (quorum, calls) = (cluster.quorum(3), cluster.wires.lock().calls);
    assert!(cluster.wait(join_all((0..1000).map(|_| quorum.read_barrier()))).iter().all(Result::is_ok));
    assert_eq!(cluster.committed(3, &group), Some(5));
    assert!(cluster.wires.lock().calls - calls < 200);
}

#[test]
fn a_restarted_node_passes_no_read_barrier_until_it_has_what_it_missed() {
    let mut cluster = Cluster::running(8, 3, Tuning::default());
    cluster.kill(3);
    cluster.run_until("the fence", |cluster| cluster.is_fenced(1, 3));
    let group = cluster.commit_many(1, 5);
    cluster.isolate(3);
    cluster.start(3);
    cluster.run_until("start returns", |cluster| cluster.started(3).is_some());
    let quorum = cluster.quorum(3);
    assert_eq!((cluster.wait(quorum.read_barrier()), cluster.committed(3, &group)), (Err(Unavailable), None));
    cluster.heal();
    assert_eq!((cluster.wait(quorum.read_barrier()), cluster.committed(3, &group)), (Ok(()), Some(5)));
}

#[test]
fn a_flood_through_snapshots_and_a_change_of_leader_fences_no_live_broker() {
    for seed in 0..3 {
        let mut cluster = Cluster::running(seed, 5, Tuning { snapshot_bytes: 100_000, ..Tuning::default() });
        let (groups, metadata) = ([2, 3, 4, 5].map(|host| (host, cluster.group_of(host).unwrap())), "x".repeat(2000));
        let mut flood = Vec::new();
        for offset in 1..=1000 {
            for (host, group) in &groups {
                assert!(!cluster.is_fenced(*host, *host), "seed {seed}");
                flood.push(cluster.write(*host, group, offset_commit(group, offset, &metadata)));
            }
            cluster.run_for(ms(2));
            if offset == 300 + 20 * seed as i64 {
                assert!(cluster.files(2).contains_key(&path("snapshot")));
                if seed == 0 { cluster.isolate(1) } else { cluster.kill(1) }
            }
        }
        // A fence would have taken the slot away, and failed its writes.
        assert!(cluster.wait(join_all(flood)).iter().all(Result::is_ok), "seed {seed}");
        assert!(cluster.is_fenced(2, 1));
    }
}

#[test]
fn deleting_a_topic_drops_its_offsets() {
    let mut cluster = Cluster::running(7, 3, Tuning::default());
    let group = cluster.commit_many(2, 1);
    let changes = cluster.quorum(2).coordination_changes();
    cluster.submit(2, Request::DeleteTopic(TOPIC)).unwrap().unwrap();
    assert!(cluster.committed(2, &group).is_none() && changes.has_changed().unwrap());
}
