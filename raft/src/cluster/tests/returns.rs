//! Brokers and topics that come back, and are not what they were.

use super::*;

#[test]
fn a_late_proposal_admits_neither_a_wiped_follower_nor_a_stopping_one() {
    for wiped in [true, false] {
        let mut cluster = Cluster::with_orders();
        cluster.ask(cluster.proposal(ProposedChange::Shrink(vec![NodeId(2)]))).unwrap();
        let late = cluster.proposal(ProposedChange::Expand(vec![(NodeId(2), cluster.epoch(2))]));
        let meanwhile = match wiped {
            true => Request::Register(Registration { directory: Uuid::max(), ..cluster.registration(2) }),
            false => Request::BeginStop { broker: NodeId(2), epoch: cluster.epoch(2) },
        };
        cluster.ask(meanwhile).unwrap();
        cluster.ask(late).unwrap();
        cluster.fence(1);
        assert_eq!(cluster.orders(), "leader 3 at epoch 1, ISR [3], ELR [1]");
    }
}

#[test]
fn a_follower_that_lost_writes_and_returned_before_it_was_missed_does_not_lead() {
    let mut cluster = Cluster::with_orders();
    cluster.restart(2, Some((LossKind::Unsynced, 5)));
    cluster.fence(1);
    assert_eq!(cluster.orders(), "leader 3 at epoch 1, ISR [3], ELR [1]");
}

#[test]
fn after_a_blackout_a_buffered_partition_waits_for_every_log_and_prefers_the_latest_epoch() {
    let mut cluster = Cluster::with_orders();
    for (id, epoch, offset) in [(1, 0, 70), (3, 1, 80), (2, 0, 90)] {
        let end = LogEnd { epoch: Some(LeaderEpoch(epoch)), offset: Offset(offset) };
        let losses = vec![Loss { partition: ORDERS, kind: LossKind::Unsynced, end }];
        let registration = Registration { losses, ..cluster.registration(id) };
        cluster.ask(Request::Register(registration)).unwrap();
        // Until the last is back it is the one named, and so nobody is served.
        assert!(id == 2 || cluster.orders().starts_with("leader 2 "), "{}", cluster.orders());
    }
    assert_eq!(cluster.orders(), "leader 3 at epoch 2, ISR [3]");
}

#[test]
fn a_topic_made_again_takes_up_leader_epochs_after_its_namesakes() {
    let mut cluster = Cluster::with_orders();
    cluster.fence(1);
    let mut id = ORDERS.topic;
    for (number, expected) in [(8, 2), (9, 3)] {
        cluster.ask(Request::DeleteTopic(id)).unwrap();
        let mut restored = Image::default();
        cluster.image.records().for_each(|record| restored.replay(&record));
        cluster.image = restored;

        id = TopicId(Uuid::from_u128(number));
        cluster.create(number, "orders", Placement::Spread { partitions: 1, replication_factor: 1 }).unwrap();
        cluster.ask(Request::CreatePartitions { topic: id, count: 2, assignment: None }).unwrap();
        let epochs = cluster.image.topic(id).unwrap().partitions.values().map(|state| state.leader_epoch.0);
        assert_eq!(Vec::from_iter(epochs), [expected; 2]);
    }
    cluster.create(10, "other", Placement::Spread { partitions: 1, replication_factor: 1 }).unwrap();
    assert_eq!(cluster.image.topic_named("other").unwrap().partitions[&0].leader_epoch, LeaderEpoch(0));
}
