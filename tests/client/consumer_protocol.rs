//! Consumers under `group.protocol=consumer`.

use std::time::Duration;

use kafka_protocol::ResponseError;
use logboom_client::consumer::ConsumerError;
use logboom_client::consumer::Rebalance::{Assigned, Lost, Revoked};
use logboom_client::{Consumer, Error, NewTopic};

use crate::consumer::{committed, consumer, read, read_values};
use crate::consumer_groups::{Member, partitions, settle, share_the_work_in};
use crate::harness::*;

const NEW: (&str, &str) = ("group.protocol", "consumer");

/// Why the group turns it away.
async fn refusal(consumer: &mut Consumer) -> Option<ResponseError> {
    match consumer.poll(PATIENCE).await {
        Err(Error::Consumer(ConsumerError::Excluded { cause, .. })) => cause.code(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn only_what_moves_is_revoked_and_nothing_is_read_twice() {
    let (mut before, mut heard, after) = share_the_work_in(Cluster::lone().await, &[NEW]).await;
    before.retain(|partition| !after.contains(partition));
    heard.retain(|change| *change != Assigned(vec![]));
    assert_eq!((before.len(), heard), (1, vec![Revoked(before)]));
}

#[tokio::test]
async fn the_coordinator_uses_the_assignor_that_is_named_or_says_that_it_has_none_such() {
    let cluster = Cluster::lone().await;
    partitions(&cluster, 4).await;
    let member = |assignor| Member::new(&cluster, &[NEW, ("group.remote.assignor", assignor)]);
    assert_eq!(refusal(&mut member("fancy").consumer).await, Some(ResponseError::UnsupportedAssignor));
    let mut members = [member("range"), member("range")];
    settle(&mut members, 2).await;
    let share = members[0].consumer.assignment();
    assert_eq!(share[1].index, share[0].index + 1);
}

#[tokio::test]
async fn the_coordinator_matches_a_pattern_and_refuses_a_bad_one() {
    let cluster = Cluster::lone().await;
    for suffix in ["-1", "-1x"] {
        let partition = cluster.create(NewTopic::new(&(test_name() + suffix))).await.name;
        cluster.write(&partition, &[suffix]).await;
    }
    let mut consumer = consumer(&cluster, &[NEW]);
    consumer.subscribe_matching("(").unwrap();
    assert_eq!(refusal(&mut consumer).await, Some(ResponseError::InvalidRegularExpression));
    consumer.subscribe_matching(&(test_name() + r"-\d")).unwrap();
    assert_eq!(read_values(&mut consumer, 1).await, ["-1"]);
    assert_eq!(consumer.subscription(), [test_name() + "-1"].into());
    consumer.subscribe([test_name() + "-1x"]).unwrap();
    assert_eq!(read_values(&mut consumer, 1).await, ["-1x"]);
}

#[tokio::test]
async fn a_static_member_restarts_without_a_rebalance_and_its_double_is_kept_out() {
    let cluster = Cluster::lone().await;
    partitions(&cluster, 4).await;
    let instance = |id| Member::new(&cluster, &[NEW, ("group.instance.id", id)]);
    let mut members = vec![instance("a"), instance("b")];
    settle(&mut members, 2).await;
    assert_eq!(refusal(&mut instance("a").consumer).await, Some(ResponseError::UnreleasedInstanceId));

    let leaving = members.remove(0).consumer;
    let share = leaving.assignment();
    members[0].take_changes();
    leaving.close().await.unwrap();
    members.push(instance("a"));
    settle(&mut members, 2).await;
    let mut heard = members[1].take_changes();
    heard.retain(|change| *change != Assigned(vec![]));
    assert_eq!((members[0].take_changes(), heard), (vec![], vec![Assigned(share)]));
}

#[tokio::test]
async fn a_caller_that_stops_polling_loses_its_partitions_and_commits_nothing() {
    let cluster = Cluster::lone().await;
    let partitions = partitions(&cluster, 1).await;
    cluster.write(&partitions[0], &["a"]).await;
    let mut stuck = Member::new(&cluster, &[NEW, ("max.poll.interval.ms", "2000"), ("enable.auto.commit", "false")]);
    read(&mut stuck.consumer, 1).await;
    stuck.take_changes();

    let mut next = Member::new(&cluster, &[NEW, ("enable.auto.commit", "false")]).consumer;
    assert_eq!(read_values(&mut next, 1).await, ["a"]);
    assert_eq!(stuck.consumer.commit_sync().await, Err(ConsumerError::NotAMember.into()));
    stuck.consumer.poll(Duration::ZERO).await.unwrap();
    assert_eq!(stuck.take_changes()[0], Lost(partitions.clone()));
    next.commit_sync().await.unwrap();
    assert_eq!(committed(&cluster, &partitions[0]).await, Some(1));
}

#[tokio::test]
async fn a_live_group_moves_from_one_protocol_to_the_other_and_back() {
    let cluster = Cluster::lone().await;
    partitions(&cluster, 4).await;
    let mut members = vec![Member::new(&cluster, &[])];
    settle(&mut members, 4).await;
    members.push(Member::new(&cluster, &[NEW]));
    settle(&mut members, 2).await;
    members.remove(1).consumer.close().await.unwrap();
    settle(&mut members, 4).await;
}
