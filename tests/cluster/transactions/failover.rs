//! Coordinators and leaders that fail in the middle of a transaction.

use rustix::process::Signal;

use super::offsets::Group;
use super::*;
use crate::replication::{brokers_and_a_controller, led_by_one};
use crate::stale::set;

/// The first of this test's producers that broker `node` coordinates.
async fn coordinated_by(cluster: &mut Cluster, node: i32, protocol: Protocol) -> Producer {
    for suffix in 0.. {
        let producer = Producer::plan(cluster, protocol, suffix).await;
        if *producer.connection.address() == cluster.node(node).address() {
            return producer.initialized().await;
        }
    }
    unreachable!("every broker owns some slot")
}

/// A topic whose only replica is on broker `node`, so that its marker has to wait for that broker.
async fn only_on(cluster: &Cluster, node: i32) -> Partition {
    cluster.create(NewTopic::new(&format!("{}-{node}", test_name())).partition_on(&[node])).await
}

/// Ends a transaction at whichever broker has come to coordinate it.
async fn end_anywhere(cluster: &Cluster, producer: &mut Producer, commit: bool) -> Option<ResponseError> {
    eventually("the coordinator stays put", async || {
        producer.find_coordinator_again(cluster).await;
        Some(producer.end(commit).await).filter(|&ended| ended != Some(NotCoordinator))
    })
    .await
}

#[tokio::test]
async fn an_ongoing_transaction_outlives_its_coordinator_and_then_the_whole_cluster() {
    for protocol in [Older, Kip890] {
        let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
        let partition = cluster.topic(led_by_one).await;
        let mut producer = coordinated_by(&mut cluster, 2, protocol).await;
        producer.write(&partition, "before").await;
        assert_eq!(producer.commit_offset(&Group::reading(&cluster, &partition).await, 7).await, None);
        cluster.node(2).kill().await;
        assert_eq!(producer.produce(&partition, "after").await, None);

        cluster.node(1).kill().await;
        cluster.node(3).kill().await;
        cluster.start_all().await;
        assert_eq!(end_anywhere(&cluster, &mut producer, COMMIT).await, None);
        settles_as(&cluster.partition(&partition.name.topic, 0).await, &["before", "after", "COMMIT"]).await;
        assert_eq!(cluster.client().committed_offset(&partition.name.topic, &partition.name).await.unwrap(), Some(7));
    }
}

#[tokio::test]
async fn the_next_coordinator_times_out_what_was_only_begun() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[QUICK_TIMEOUTS]).await;
    let partition = cluster.topic(led_by_one).await;
    let producer = Producer { timeout_ms: 3000, ..coordinated_by(&mut cluster, 2, Older).await }.initialized().await;
    assert_eq!(producer.add(&partition).await, None);
    cluster.node(2).kill().await;
    settles_as(&partition, &["ABORT"]).await;
}

#[tokio::test]
async fn the_next_coordinator_writes_the_markers_that_are_missing_and_repeats_none() {
    // The coordinator dies after no marker, and after one.
    for (protocol, down) in [(Older, &[1, 3][..]), (Older, &[3]), (Kip890, &[1, 3]), (Kip890, &[3])] {
        let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
        let partitions = [only_on(&cluster, 1).await, only_on(&cluster, 3).await];
        let mut producer = coordinated_by(&mut cluster, 2, protocol).await;
        for partition in &partitions {
            producer.write(partition, "a").await;
        }
        for &node in down {
            cluster.node(node).kill().await;
        }
        let mut unanswered = producer.clone();
        assert_eq!(producer.end(COMMIT).await, None);
        assert_eq!(producer.describe().await.transaction_state, *"PrepareCommit");
        if !down.contains(&1) {
            settles_as(&partitions[0], &["a", "COMMIT"]).await;
        }
        cluster.node(2).kill().await;
        down.iter().for_each(|&node| cluster.node(node).start());

        assert_eq!(end_anywhere(&cluster, &mut unanswered, COMMIT).await, None);
        eventually("the markers are written", async || {
            producer.find_coordinator_again(&cluster).await;
            (producer.describe().await.transaction_state == *"CompleteCommit").then_some(())
        })
        .await;
        for partition in &partitions {
            settles_as(&cluster.partition(&partition.name.topic, 0).await, &["a", "COMMIT"]).await;
        }
    }
}

#[tokio::test]
async fn a_marker_follows_its_partition_to_a_new_leader_or_ends_with_its_topic() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let (moving, doomed) = (cluster.topic(led_by_one).await, only_on(&cluster, 1).await);
    let mut producer = coordinated_by(&mut cluster, 2, Kip890).await;
    producer.write(&moving, "a").await;
    producer.write(&doomed, "a").await;
    cluster.node(1).kill().await;
    assert_eq!(producer.end(COMMIT).await, None);
    settles_as(&cluster.partition(&moving.name.topic, 0).await, &["a", "COMMIT"]).await;
    assert_eq!(producer.describe().await.transaction_state, *"PrepareCommit");
    cluster.client().delete_topic(&doomed.name.topic).await.unwrap();
    producer.reaches("CompleteCommit").await;
}

#[tokio::test]
async fn a_deposed_coordinator_answers_nothing_and_its_late_marker_ends_nothing() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let partition = only_on(&cluster, 1).await;
    let mut producer = coordinated_by(&mut cluster, 2, Older).await;
    producer.write(&partition, "first").await;
    cluster.node(1).kill().await;
    assert_eq!(producer.end(ABORT).await, None);
    // It is paused while it still has the marker to deliver.
    let (deposed, asker) = (producer.connection.clone(), connect(producer.connection.address()).await);
    cluster.node(2).process().signal(Signal::STOP);
    cluster.node(1).start();
    let partition = partition.through(cluster.node(1).connect().await);
    settles_as(&partition, &["first", "ABORT"]).await;
    eventually("the next transaction begins", async || {
        producer.find_coordinator_again(&cluster).await;
        producer.add(&partition).await.is_none().then_some(())
    })
    .await;
    assert_eq!(producer.produce(&partition, "second").await, None);

    // These wait in its sockets, and so race the news that it was deposed.
    let describe =
        DescribeTransactionsRequest::default().with_transactional_ids(vec![producer.transactional_id.clone()]);
    let (described, stale) = (asker.send(&describe), deposed.send_at(4, &producer.end_request(COMMIT)));
    tokio::task::yield_now().await;
    cluster.node(2).process().signal(Signal::CONT);
    let (described, stale) = (described.await.unwrap().transaction_states.remove(0), stale.await.unwrap());
    // It may have been given the slot again by now, and then it speaks of the second transaction.
    assert!(described.error_code != 0 || !described.transaction_state.contains("Abort"), "{described:?}");
    assert_ne!(error(stale.error_code), Some(InvalidTxnState));
    assert_eq!(end_anywhere(&cluster, &mut producer, COMMIT).await, None);
    settles_as(&partition, &["first", "ABORT", "second", "COMMIT"]).await;
}

#[tokio::test]
async fn a_commit_that_races_the_timeout_is_all_or_nothing() {
    let cluster = Cluster::start(3, &["transaction.abort.timed.out.transaction.cleanup.interval.ms=5"]).await;
    for timeout_ms in [1, 10, 30, 100, 60_000] {
        let partitions = [
            topic(&cluster, Kip890, &format!("a{timeout_ms}")).await,
            topic(&cluster, Kip890, &format!("b{timeout_ms}")).await,
        ];
        let mut producer =
            Producer { timeout_ms, ..Producer::plan(&cluster, Kip890, timeout_ms).await }.initialized().await;
        let request = producer.add_request(&[&partitions[0].name, &partitions[1].name]);
        assert_eq!(added(&retry(&producer.connection, 3, &request, added).await), 0);
        let mut written = Vec::new();
        for partition in &partitions {
            written.push(producer.produce(partition, "a").await.is_none());
        }
        let marker = if producer.end(COMMIT).await.is_none() { "COMMIT" } else { "ABORT" };
        assert!(marker == "ABORT" || written == [true, true]);
        for (partition, written) in partitions.iter().zip(written) {
            settles_as(partition, &["a", marker][usize::from(!written)..]).await;
        }
    }
}

#[tokio::test]
async fn an_unclean_election_leaves_no_transaction_open() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let partition = cluster.topic(led_by_one).await;
    let mut remembered = coordinated_by(&mut cluster, 2, Kip890).await;
    let mut forgotten = coordinated_by(&mut cluster, 2, Older).await;
    let mut ongoing = coordinated_by(&mut cluster, 1, Kip890).await;
    forgotten.write(&partition, "earlier").await;
    assert_eq!(forgotten.end(COMMIT).await, None);
    forgotten.reaches("CompleteCommit").await;
    for (producer, value) in [(&mut remembered, "remembered"), (&mut forgotten, "forgotten"), (&mut ongoing, "ongoing")]
    {
        producer.write(&partition, value).await;
    }
    cluster.node(3).kill().await;
    for producer in [&mut remembered, &mut forgotten] {
        assert_eq!(producer.end(COMMIT).await, None);
        producer.reaches("CompleteCommit").await;
    }
    // Each of these also records that the markers were written.
    assert_eq!((remembered.add(&only_on(&cluster, 2).await).await, forgotten.init().await), (None, None));
    cluster.node(2).kill().await;
    cluster.node(1).kill().await;
    cluster.node(3).start();
    cluster.partition_becomes(&partition.name, "has no leader", |state| state.leader_id.0 == -1).await;
    set(&cluster, &partition, "unclean.leader.election.enable", "true").await;
    cluster.partition_becomes(&partition.name, "is led by 3", |state| state.leader_id.0 == 3).await;
    cluster.node(1).start();

    let partition = partition.through(cluster.node(3).connect().await);
    eventually("two markers are written", async || (partition.end_offset().await == 7).then_some(())).await;
    assert_eq!(end_anywhere(&cluster, &mut ongoing, ABORT).await, None);
    settles_as(&partition, &["earlier", "COMMIT", "remembered", "forgotten", "ongoing", "COMMIT", "ABORT", "ABORT"])
        .await;
}
