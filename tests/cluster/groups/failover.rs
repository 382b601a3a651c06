use ResponseError::*;
use rustix::process::Signal;

use super::*;

impl Member {
    pub(super) fn coordinator_id(&self, cluster: &Cluster) -> i32 {
        cluster.nodes.iter().find(|node| node.address() == *self.connection.address()).unwrap().id
    }

    pub(super) async fn find_coordinator_again(&mut self, cluster: &Cluster) {
        self.connection = coordinator(cluster, &self.group).await;
    }
}

#[tokio::test]
async fn a_group_outlives_its_coordinator_without_a_rebalance() {
    let mut cluster = Cluster::start(3, &[NO_DELAY]).await;
    let partition = cluster.topic(|topic| topic).await;
    let mut fenced = Member { instance: Some(text("one")), ..Member::of(&cluster, "").await };
    fenced.settle().await;
    let mut member = fenced.peer().await;
    member.join().await;
    assert_eq!(member.commit(&partition, 200).await, None);
    let before = member.describe().await;

    let first = member.coordinator_id(&cluster);
    cluster.node(first).kill().await;
    member.find_coordinator_again(&cluster).await;
    fenced.connection = member.connection.clone();
    assert_eq!(member.heartbeat().await, None);
    assert_eq!(member.describe().await, before);
    assert_eq!(fenced.commit(&partition, 100).await, Some(FencedInstanceId));
    assert_eq!(member.committed(&cluster, &partition).await, Some(200));
    assert_eq!(member.commit(&partition, 300).await, None);

    for node in cluster.nodes.iter_mut().filter(|node| node.id != first) {
        node.kill().await;
    }
    cluster.start_all().await;
    assert_eq!(member.committed(&cluster, &partition).await, Some(300));
    // Slots move as the brokers return one by one.
    let described = eventually("the coordinator stays put", async || {
        member.find_coordinator_again(&cluster).await;
        Some(member.describe().await).filter(|group| group.error_code == 0)
    });
    assert_eq!(described.await, before);
}

#[tokio::test]
async fn the_next_coordinator_expels_a_member_that_does_not_find_it() {
    let mut cluster = Cluster::start(3, &[NO_DELAY]).await;
    let mut member = Member { session_timeout_ms: 6_000, ..Member::of(&cluster, "").await };
    member.settle().await;
    let coordinator = member.coordinator_id(&cluster);
    cluster.node(coordinator).kill().await;
    member.find_coordinator_again(&cluster).await;
    eventually("the group is empty", async || (member.describe().await.group_state == *"Empty").then_some(())).await;
}

#[tokio::test]
async fn any_other_broker_sends_the_client_to_the_coordinator() {
    let cluster = Cluster::start(3, &[NO_DELAY]).await;
    let partition = cluster.topic(|topic| topic).await;
    let mut member = Member::of(&cluster, "").await;
    let joined = member.settle().await;
    for node in cluster.nodes.iter().filter(|node| node.id != member.coordinator_id(&cluster)) {
        let lost = Member { connection: node.connect().await, ..member.clone() };
        let answers = [
            error(lost.send(&lost.join_request()).await.error_code),
            error(lost.send(&lost.sync_request(&joined)).await.error_code),
            lost.heartbeat().await,
            lost.leave().await,
            lost.commit(&partition, 1).await,
            lost.fetch(&partition, None).await.err(),
            Member { version: 2, ..lost.clone() }.fetch(&partition, None).await.err(),
            Member { version: 1, ..lost.clone() }.fetch(&partition, Some(&[0])).await.unwrap()[0].4,
            error(lost.describe().await.error_code),
            lost.delete().await,
        ];
        assert_eq!(answers, [Some(NotCoordinator); 10]);
        assert!(lost.send(&ListGroupsRequest::default()).await.groups.is_empty());
    }
}

#[tokio::test]
async fn a_coordinator_without_a_quorum_neither_commits_nor_reads() {
    let mut cluster = Cluster::start(3, &[]).await;
    let partition = cluster.topic(|topic| topic).await;
    let tool = Member::of(&cluster, "").await;
    let reader = tool.peer().await;
    assert_eq!(tool.commit(&partition, 1).await, None);
    let coordinator = tool.coordinator_id(&cluster);
    for node in cluster.nodes.iter_mut().filter(|node| node.id != coordinator) {
        node.kill().await;
    }
    let answers = tokio::join!(tool.commit(&partition, 2), reader.fetch(&partition, Some(&[0])));
    assert_eq!(answers, (Some(CoordinatorNotAvailable), Err(CoordinatorNotAvailable)));
}

#[tokio::test]
async fn a_deposed_or_restarted_coordinator_never_answers_with_an_older_offset() {
    let mut cluster = Cluster::start(3, &[]).await;
    let partition = cluster.topic(|topic| topic).await;
    let mut tool = Member::of(&cluster, "").await;
    for (signal, offset) in [(Signal::STOP, 100), (Signal::KILL, 200)] {
        let mut reader = Member::of(&cluster, "").await;
        assert_eq!(reader.commit(&partition, offset - 1).await, None);
        let old = reader.coordinator_id(&cluster);
        cluster.node(old).process().signal(signal);
        eventually("another coordinator takes a commit", async || {
            for node in cluster.nodes.iter().filter(|node| node.id != old) {
                tool.connection = node.connect().await;
                if tool.commit(&partition, offset).await.is_none() {
                    return Some(());
                }
            }
            None
        })
        .await;

        let node = cluster.node(old);
        if signal == Signal::KILL {
            node.start();
            reader.connection = node.connect().await;
        }
        // A frozen node finds the question waiting when it wakes.
        let wake = async {
            tokio::task::yield_now().await;
            node.process().signal(Signal::CONT);
        };
        match tokio::join!(reader.fetch(&partition, Some(&[0])), wake).0 {
            Ok(fetched) => assert_eq!(fetched[0].1, offset),
            Err(error) => assert!(error.is_retriable(), "{error}"),
        }
        cluster.has_brokers(3).await;
    }
}

#[tokio::test]
async fn a_stopping_coordinator_lets_a_parked_join_go() {
    let mut cluster = Cluster::start(3, &[NO_DELAY]).await;
    let mut member = Member::of(&cluster, "").await;
    member.settle().await;
    let newcomer = member.peer().await;
    let parked = newcomer.connection.send_at(3, &newcomer.join_request());
    eventually("a rebalance begins", async || member.heartbeat().await).await;
    let coordinator = member.coordinator_id(&cluster);
    cluster.node(coordinator).stop().await;
    assert_eq!(error(parked.await.unwrap().error_code), Some(NotCoordinator));
}
