//! Consumers together.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use kafka_protocol::ResponseError;
use logboom_client::consumer::Rebalance::{self, Assigned, Lost, Revoked};
use logboom_client::consumer::{ConsumerError, RebalanceListener, Record};
use logboom_client::{Consumer, Error, TopicPartition};
use parking_lot::Mutex;

use crate::consumer::{committed, consumer, read, read_values};
use crate::harness::*;

const TURN: Duration = Duration::from_millis(10);

/// A subscriber to the test's topic, with all that it has read and heard.
pub struct Member {
    pub consumer: Consumer,
    pub records: Vec<Record>,
    changes: Arc<Mutex<Vec<Rebalance>>>,
}

impl Member {
    pub fn new(cluster: &Cluster, settings: &[(&str, &str)]) -> Member {
        let (mut consumer, changes) = (consumer(cluster, settings), Arc::<Mutex<Vec<_>>>::default());
        let heard = changes.clone();
        consumer.set_listener(move |_: &Consumer, change: &Rebalance| {
            heard.lock().push(change.clone());
            Ok(())
        });
        consumer.subscribe([test_name()]).unwrap();
        Member { consumer, records: Vec::new(), changes }
    }

    pub fn take_changes(&self) -> Vec<Rebalance> {
        std::mem::take(&mut self.changes.lock())
    }
}

/// Polls the members in turn until the condition holds. No partition may ever have two owners.
pub async fn poll_until(members: &mut [Member], what: &str, condition: impl Fn(&[Member]) -> bool) {
    let rounds = async {
        while !condition(members) {
            for member in &mut *members {
                member.records.extend(member.consumer.poll(TURN).await.unwrap());
            }
            let owned: Vec<_> = members.iter().flat_map(|member| member.consumer.assignment()).collect();
            assert_eq!(BTreeSet::from_iter(&owned).len(), owned.len());
        }
    };
    patiently(what, rounds).await;
}

pub async fn settle(members: &mut [Member], each: usize) {
    let even = |members: &[Member]| members.iter().all(|member| member.consumer.assignment().len() == each);
    poll_until(members, &format!("each member has {each} partitions"), even).await;
}

pub fn read_count(members: &[Member]) -> usize {
    members.iter().map(|member| member.records.len()).sum()
}

pub async fn partitions(cluster: &Cluster, count: i32) -> Vec<TopicPartition> {
    cluster.topic(|topic| topic.partitions(count)).await;
    (0..count).map(|index| TopicPartition::new(test_name(), index)).collect()
}

/// A member's partitions before a rebalance, what it heard, and its partitions afterwards.
type Third = (Vec<TopicPartition>, Vec<Rebalance>, Vec<TopicPartition>);

/// Three members come and one goes, while records arrive. Returns what the first heard when the third came.
async fn share_the_work(assignor: &str) -> Third {
    share_the_work_in(Cluster::lone().await, &[("partition.assignment.strategy", assignor)]).await
}

pub async fn share_the_work_in(cluster: Cluster, settings: &[(&str, &str)]) -> Third {
    let partitions = partitions(&cluster, 6).await;
    let (mut members, mut written, mut third) = (Vec::<Member>::new(), 0, Default::default());
    for size in [1, 2, 3] {
        for partition in &partitions {
            written += 2;
            cluster.write(partition, &["a", "b"]).await;
        }
        members.push(Member::new(&cluster, &[settings, &[("max.poll.records", "1")]].concat()));
        let before = members[0].consumer.assignment();
        settle(&mut members, 6 / size).await;
        third = (before, members[0].take_changes(), members[0].consumer.assignment());
    }
    let Member { consumer, records, .. } = members.remove(0);
    consumer.close().await.unwrap();
    members[0].records.extend(records);
    settle(&mut members, 3).await;
    poll_until(&mut members, "all is read", |members| read_count(members) >= written).await;
    let read = members.iter().flat_map(|member| &member.records).map(|record| (&record.partition, record.offset));
    assert_eq!((BTreeSet::from_iter(read).len(), read_count(&members)), (written, written));
    third
}

#[tokio::test]
async fn range() {
    let (before, heard, after) = share_the_work("range").await;
    assert_eq!(after[1].index, after[0].index + 1);
    assert_eq!(heard, [Revoked(before), Assigned(after)]);
}

#[tokio::test]
async fn round_robin() {
    let (_, _, after) = share_the_work("org.apache.kafka.clients.consumer.RoundRobinAssignor").await;
    assert_eq!(after[1].index, after[0].index + 3);
}

#[tokio::test]
async fn sticky() {
    let (before, heard, after) = share_the_work("sticky").await;
    assert!(after.iter().all(|partition| before.contains(partition)));
    assert_eq!(heard, [Revoked(before), Assigned(after)]);
}

#[tokio::test]
async fn cooperative_sticky() {
    let (mut before, mut heard, after) = share_the_work("cooperative-sticky").await;
    before.retain(|partition| !after.contains(partition));
    heard.retain(|change| *change != Assigned(vec![]));
    assert_eq!((before.len(), heard), (1, vec![Revoked(before)]));
}

#[tokio::test]
async fn a_listener_can_seek_and_commit() {
    struct Keeper;

    impl RebalanceListener for Keeper {
        fn on_rebalance<'a>(
            &'a self,
            consumer: &'a Consumer,
            change: &'a Rebalance,
        ) -> BoxFuture<'a, Result<(), Error>> {
            Box::pin(async move {
                match change {
                    Assigned(added) => consumer.seek(&added[0], consumer.position(&added[0]).await? + 1),
                    Revoked(_) => consumer.commit_sync().await,
                    Lost(_) => Ok(()),
                }
            })
        }
    }

    let cluster = Cluster::lone().await;
    let partition = partitions(&cluster, 1).await.remove(0);
    cluster.write(&partition, &["a", "b", "c"]).await;
    let mut consumer = consumer(&cluster, &[("enable.auto.commit", "false")]);
    consumer.set_listener(Keeper);
    consumer.subscribe([&partition.topic]).unwrap();
    assert_eq!(read_values(&mut consumer, 2).await, ["b", "c"]);
    consumer.unsubscribe().await.unwrap();
    assert_eq!((committed(&cluster, &partition).await, consumer.assignment()), (Some(3), vec![]));

    cluster.write(&partition, &["d", "e"]).await;
    consumer.subscribe([&partition.topic]).unwrap();
    // In a task of its own, to show that a consumer can be sent to one.
    assert_eq!(tokio::spawn(async move { read_values(&mut consumer, 1).await }).await.unwrap(), ["e"]);
}

#[tokio::test]
async fn a_commit_that_is_not_awaited_still_precedes_the_rebalance() {
    let cluster = Cluster::lone().await;
    let partitions = partitions(&cluster, 2).await;
    let mut members = vec![Member::new(&cluster, &[("enable.auto.commit", "false")])];
    members[0].consumer.set_listener(|consumer: &Consumer, change: &Rebalance| {
        if let Revoked(going) = change {
            consumer.commit_offsets([(going[0].clone(), 7.into())].into());
        }
        Ok(())
    });
    settle(&mut members, 2).await;
    members.push(Member::new(&cluster, &[("enable.auto.commit", "false")]));
    settle(&mut members, 1).await;
    assert_eq!(committed(&cluster, &partitions[0]).await, Some(7));
}

#[tokio::test]
async fn heartbeats_go_on_while_the_caller_works() {
    let cluster = Cluster::lone().await;
    let partitions = partitions(&cluster, 1).await;
    cluster.write(&partitions[0], &["a"]).await;
    let mut member = Member::new(&cluster, &[("session.timeout.ms", "6000")]);
    read(&mut member.consumer, 1).await;
    tokio::time::sleep(Duration::from_secs(7)).await;
    member.consumer.commit_sync().await.unwrap();
    assert_eq!(member.take_changes(), [Assigned(partitions)]);
}

#[tokio::test]
async fn a_caller_that_stops_polling_loses_its_partitions() {
    let cluster = Cluster::lone().await;
    let partitions = partitions(&cluster, 1).await;
    cluster.write(&partitions[0], &["a"]).await;
    let mut stuck = Member::new(&cluster, &[("max.poll.interval.ms", "2000"), ("enable.auto.commit", "false")]);
    read(&mut stuck.consumer, 1).await;
    stuck.take_changes();

    assert_eq!(read_values(&mut Member::new(&cluster, &[]).consumer, 1).await, ["a"]);
    assert_eq!(stuck.consumer.commit_sync().await, Err(ConsumerError::NotAMember.into()));
    stuck.consumer.poll(Duration::ZERO).await.unwrap();
    assert_eq!(stuck.take_changes(), [Lost(partitions)]);
}

#[tokio::test]
async fn a_static_member_restarts_without_a_rebalance_and_fences_its_double() {
    let cluster = Cluster::lone().await;
    partitions(&cluster, 4).await;
    let instance = |id| Member::new(&cluster, &[("group.instance.id", id)]);
    let mut members = vec![instance("a"), instance("b")];
    settle(&mut members, 2).await;
    // Both restart in turn, since one of them leads.
    for id in ["a", "b"] {
        let leaving = members.remove(0).consumer;
        let share = leaving.assignment();
        members[0].take_changes();
        leaving.close().await.unwrap();
        members.push(instance(id));
        settle(&mut members, 2).await;
        assert_eq!((members[0].take_changes(), members[1].take_changes()), (vec![], vec![Assigned(share)]));
    }

    let mut double = [instance("a")];
    settle(&mut double, 2).await;
    let fenced =
        ConsumerError::Excluded { group: test_name(), cause: Box::new(ResponseError::FencedInstanceId.into()) };
    assert_eq!(members[0].consumer.poll(PATIENCE).await, Err(fenced.into()));
}

#[tokio::test]
async fn new_partitions_bring_a_rebalance() {
    let cluster = Cluster::lone().await;
    partitions(&cluster, 1).await;
    let mut members = [Member::new(&cluster, &[("metadata.max.age.ms", "100")])];
    settle(&mut members, 1).await;
    cluster.client().grow_topic(&test_name(), 3).await.unwrap();
    settle(&mut members, 3).await;
}
