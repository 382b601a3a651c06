//! What an operator asks for, and what becomes of a copy of that request which arrives late.

use super::*;

fn features(epoch: i64, group_level: i16) -> Request {
    Request::SetFeatures(Features { epoch, chosen: [(Feature::Group, group_level)].into() })
}

fn deletion(leader_epoch: i32, before: i64) -> Request {
    let (leader_epoch, before) = (LeaderEpoch(leader_epoch), Offset(before));
    Request::DeleteRecords(vec![Deletion { partition: ORDERS, leader_epoch, before }])
}

fn deleted_before(cluster: &Cluster) -> i64 {
    cluster.image.topic(ORDERS.topic).unwrap().deleted_before(0).0
}

#[test]
fn a_late_change_of_features_does_not_undo_a_newer_one() {
    let mut cluster = Cluster::with_orders();
    for request in [features(1, 0), features(1, 0), features(2, 1)] {
        assert_eq!(cluster.ask(request), Ok(Outcome::Done));
    }
    assert_eq!(cluster.ask(features(1, 0)), Err(Refusal::Stale));
    assert_eq!(cluster.image.features.level(Feature::Group), 1);
}

#[test]
fn a_deletion_never_goes_back_and_counts_only_in_the_epoch_that_checked_it() {
    let mut cluster = Cluster::with_orders();
    let older = cluster.image.clone();
    [deletion(0, 7), deletion(0, 3)].into_iter().for_each(|request| _ = cluster.ask(request).unwrap());
    assert_eq!(deleted_before(&cluster), 7);
    assert_eq!(cluster.image.changes_since(&older).changed.len(), 1);

    cluster.fence(1);
    cluster.ask(deletion(0, 9)).unwrap();
    assert_eq!(deleted_before(&cluster), 7);
}

#[test]
fn a_forced_election_ends_one_outage_and_no_later_one() {
    let mut cluster = Cluster::with_orders();
    [3, 2, 1].into_iter().for_each(|id| cluster.fence(id));
    cluster.unfence(3);
    let force = Request::ElectUnclean(vec![(ORDERS, LeaderEpoch(1))]);
    cluster.ask(force.clone()).unwrap();
    assert_eq!(cluster.orders(), "leader 3 at epoch 2, ISR [3]");

    cluster.fence(3);
    cluster.unfence(1);
    cluster.ask(force).unwrap();
    assert_eq!(cluster.orders(), "no leader at epoch 3, ISR [], ELR [3]");
}

#[test]
fn a_groups_configs_wake_no_partition() {
    let mut cluster = Cluster::with_orders();
    let (older, scope) = (cluster.image.clone(), ConfigScope::Group("g".into()));
    let configs = Configs::from([("k".into(), "v".into())]);
    cluster.ask(Request::SetConfigs { scope: scope.clone(), expected: [].into(), configs: configs.clone() }).unwrap();
    assert_eq!(cluster.image.group_configs("g"), Some(&configs));
    assert_eq!(cluster.image.changes_since(&older), Delta::default());

    cluster.ask(Request::SetConfigs { scope, expected: configs, configs: [].into() }).unwrap();
    assert_eq!(cluster.image, older);
}

#[test]
fn a_snapshot_keeps_all_that_operators_have_set() {
    let mut cluster = Cluster::with_orders();
    let (scope, configs) = (ConfigScope::Group("g".into()), Configs::from([("k".into(), "v".into())]));
    for request in [features(1, 0), deletion(0, 7), Request::SetConfigs { scope, expected: [].into(), configs }] {
        cluster.ask(request).unwrap();
    }
    let mut replayed = Image::default();
    cluster.image.records().for_each(|record| replayed.replay(&record));
    assert_eq!(replayed, cluster.image);
}
