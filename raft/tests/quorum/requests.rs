//! Requests that are late, repeated, odd or too large, and what replay makes of them.

use futures::future::{join, join_all};
use logboom_raft::cluster::{ConfigScope, Configs, FenceReason, Outcome, Placement, Refusal, Request};
use logboom_raft::{BrokerEpoch, NodeId, Seeds, Tuning, Unavailable, WriteError};
use logboom_storage::TopicId;
use uuid::Uuid;

use crate::cluster::{Cluster, TOPIC, address, create_topic, ms, offset_commit, tiny};

fn configs(value: Option<&str>) -> Configs {
    value.map(|value| ("retention.ms".into(), value.into())).into_iter().collect()
}

fn reconfigure(from: Option<&str>, to: &str) -> Request {
    Request::SetConfigs { scope: ConfigScope::Topic(TOPIC), expected: configs(from), configs: configs(Some(to)) }
}

/// Delivers all that was copied once more, and expects no change anywhere.
fn assert_copies_do_nothing(cluster: &mut Cluster, copies: Vec<(String, bytes::Bytes)>) {
    cluster.settle();
    cluster.run_for(ms(1000));
    let before = cluster.state(1);
    for (address, request) in copies {
        cluster.wires.lock().deliver(&address, request);
        cluster.step();
    }
    cluster.run_for(ms(1000));
    assert!((1..=3).all(|host| cluster.state(host) == before));
}

#[test]
fn a_request_that_was_held_while_leadership_left_and_returned_fails_against_what_changed_meanwhile() {
    let mut cluster = Cluster::running(1, 3, Tuning::default());
    let (group, quorum) = (cluster.group_of(3).unwrap(), cluster.quorum(3));
    cluster.wires.lock().copies = Some(Vec::new());
    cluster.isolate(3);
    drop(cluster.commit(3, &group, 1));
    assert_eq!(cluster.wait(quorum.submit(reconfigure(None, "1"))), Err(Unavailable));
    let held = cluster.wires.lock().copies.take().unwrap();
    cluster.heal();
    cluster.settle();

    for turn in 0.. {
        let leader = cluster.leader();
        if turn > 0 && leader == 1 {
            break;
        }
        cluster.kill(leader);
        assert_eq!(cluster.submit(cluster.others(leader)[0], reconfigure(None, "2")), Ok(Ok(Outcome::Done)));
        cluster.start(leader);
        cluster.settle();
    }
    assert_copies_do_nothing(&mut cluster, held);
    assert_eq!(cluster.committed(1, &group), None);
}

#[test]
fn messages_that_arrive_again_after_newer_ones_take_no_effect_twice() {
    let mut cluster = Cluster::running(2, 3, Tuning::default());
    let other = TopicId(Uuid::from_u128(8));
    cluster.wires.lock().copies = Some(Vec::new());
    cluster.kill(3);
    cluster.start(3);
    cluster.settle();
    cluster.run_for(ms(500));
    for request in [create_topic(other), reconfigure(None, "1")] {
        assert_eq!(cluster.submit(3, request), Ok(Ok(Outcome::Done)));
    }
    cluster.commit_many(2, 3);
    let copies = cluster.wires.lock().copies.take().unwrap();

    for request in [Request::DeleteTopic(other), reconfigure(Some("1"), "2")] {
        assert_eq!(cluster.submit(3, request), Ok(Ok(Outcome::Done)));
    }
    cluster.commit_many(2, 5);
    cluster.kill(3);
    cluster.start(3);
    assert_copies_do_nothing(&mut cluster, copies);
}

#[test]
fn odd_requests_and_garbage_stop_no_node_and_fork_no_state() {
    let mut cluster = Cluster::running(3, 3, tiny());
    let (nobody, nothing, epoch) = (NodeId(-7), TopicId(Uuid::max()), BrokerEpoch(i64::MAX));
    let create =
        |placement| Request::CreateTopic { id: nothing, name: "odd".into(), placement, configs: configs(None) };
    for request in [
        Request::Fence { broker: nobody, epoch, reason: FenceReason::Stopped },
        Request::Unfence { broker: NodeId(1), epoch },
        Request::BeginStop { broker: nobody, epoch },
        create(Placement::Spread { partitions: i32::MIN, replication_factor: i16::MIN }),
        create(Placement::Spread { partitions: i32::MAX, replication_factor: 1 }),
        create(Placement::Explicit(vec![vec![], vec![nobody]])),
        Request::CreatePartitions { topic: TOPIC, count: i32::MIN, assignment: Some(Vec::new()) },
        Request::CreatePartitions { topic: nothing, count: 3, assignment: None },
    ] {
        assert!(matches!(cluster.submit(2, request.clone()), Ok(Err(_))), "{request:?}");
    }
    // The quorum checks no setting and no offset, so these are committed, and every node must replay them.
    let configs = Configs::from([("min.insync.replicas".into(), "-1e99".into()), ("".into(), "\0".into())]);
    let odd = Request::SetConfigs { scope: ConfigScope::Topic(TOPIC), expected: Configs::new(), configs };
    assert_eq!(cluster.submit(2, odd), Ok(Ok(Outcome::Done)));
    let commit = cluster.write(2, &cluster.group_of(2).unwrap(), offset_commit("of another slot", i64::MIN, ""));
    assert_eq!(cluster.wait(commit), Ok(()));
    for garbage in [&[][..], &[1], &[255; 40]] {
        cluster.wires.lock().deliver(&address(1), garbage.to_vec().into());
    }
    cluster.kill(3);
    cluster.commit_many(2, 80);
    cluster.start(3);
    cluster.settle();
}

#[test]
fn a_change_too_large_to_replicate_is_refused_and_spares_those_beside_it() {
    let mut cluster = Cluster::running(4, 3, Tuning::default());
    let (quorum, huge) = (cluster.quorum(1), "x".repeat(49 << 20));
    let requests = [create_topic(TopicId(Uuid::from_u128(8))), reconfigure(None, &huge), reconfigure(None, "1")];
    let group = cluster.group_of(1).unwrap();
    let write = cluster.write(1, &group, offset_commit(&group, 1, &huge));
    let (replies, written) = cluster.wait(join(join_all(requests.map(|request| quorum.submit(request))), write));
    assert_eq!(replies, [Ok(Ok(Outcome::Done)), Ok(Err(Refusal::TooLarge)), Ok(Ok(Outcome::Done))]);
    assert_eq!(written, Err(WriteError::Overloaded));
    cluster.settle();
}

#[test]
fn a_node_restored_from_a_snapshot_and_one_that_replayed_the_log_hold_the_same_state() {
    let mut cluster = Cluster::running(5, 3, tiny());
    cluster.kill(3);
    for round in 0..12 {
        let topic = TopicId(Uuid::from_u128(100 + round));
        cluster.submit(1, create_topic(topic)).unwrap().unwrap();
        cluster.commit_many(1 + round as i32 % 2, 10);
        if round % 3 == 0 {
            cluster.submit(2, Request::DeleteTopic(topic)).unwrap().unwrap();
        }
    }
    cluster.start(3);
    cluster.settle();
    cluster.commit_many(2, 3);
    cluster.run_for(ms(1000));
    assert_eq!(cluster.state(3), cluster.state(1));
    assert_eq!(cluster.quorum(3).state_hash(), cluster.quorum(1).state_hash());
}

#[test]
fn a_node_of_another_cluster_at_a_voters_address_neither_follows_nor_counts() {
    let mut cluster = Cluster::running(6, 3, Tuning::default());
    cluster.wipe(3);
    cluster.config(3).seeds = Seeds::Alone;
    cluster.start(3);
    cluster.run_until("a second cluster", |cluster| cluster.is_registered(3) && cluster.is_fenced(1, 3));
    cluster.run_for(ms(500));
    let theirs = cluster.state(3);
    cluster.commit_many(1, 3);
    cluster.kill(2);
    assert_eq!(cluster.submit(1, Request::AllocateProducerIds), Err(Unavailable));
    assert_eq!(cluster.state(3), theirs);
}
