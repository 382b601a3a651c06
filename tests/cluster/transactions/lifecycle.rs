//! Beginning, ending and fencing.

use super::*;

#[tokio::test]
async fn a_transaction_ends_the_same_way_on_each_of_its_partitions() {
    let cluster = Cluster::lone().await;
    for protocol in [Older, Kip890] {
        let (a, b) = (topic(&cluster, protocol, "a").await, topic(&cluster, protocol, "b").await);
        let mut producer = Producer::start(&cluster, protocol).await;
        for (value, commit) in [("kept", COMMIT), ("dropped", ABORT), ("also kept", COMMIT)] {
            producer.write(&a, value).await;
            producer.write(&b, value).await;
            assert_eq!(producer.end(commit).await, None);
        }
        assert_eq!(producer.epoch, if protocol == Older { 0 } else { 3 });
        for partition in [&a, &b] {
            settles_as(partition, &["kept", "COMMIT", "dropped", "ABORT", "also kept", "COMMIT"]).await;
        }
    }
}

#[tokio::test]
async fn the_next_transaction_waits_for_the_markers_of_the_last_instead_of_being_refused() {
    let cluster = Cluster::start(3, &[]).await;
    for protocol in [Older, Kip890] {
        let partition = topic(&cluster, protocol, "").await;
        let mut producer = Producer::start(&cluster, protocol).await;
        for _ in 0..20 {
            if protocol == Older {
                let reply = producer.connection.send_at(3, &producer.add_request(&[&partition.name])).await;
                assert_eq!(error(added(&reply.unwrap())), None);
            }
            let (version, request) =
                (producer.version::<ProduceRequest>(10), producer.produce_request(&partition, "a"));
            assert_eq!(error(produced(&partition.connection.send_at(version, &request).await.unwrap())), None);
            *producer.sequences.entry(partition.name.clone()).or_default() += 1;
            assert_eq!(producer.end(COMMIT).await, None);
        }
        settles_as(&partition, &["a", "COMMIT"].repeat(20)).await;
    }
}

#[tokio::test]
async fn a_repeated_end_gets_the_recorded_result() {
    let cluster = Cluster::lone().await;
    for protocol in [Older, Kip890] {
        let partition = topic(&cluster, protocol, "").await;
        let mut producer = Producer::start(&cluster, protocol).await;
        assert_eq!(producer.end(COMMIT).await, Some(InvalidTxnState));
        for commit in [COMMIT, ABORT] {
            producer.write(&partition, "a").await;
            let mut unanswered = producer.clone();
            assert_eq!(producer.end(commit).await, None);
            assert_eq!(unanswered.end(!commit).await, Some(InvalidTxnState));
            assert_eq!((unanswered.end(commit).await, unanswered.epoch), (None, producer.epoch));
        }
        settles_as(&partition, &["a", "COMMIT", "a", "ABORT"]).await;
    }
}

#[tokio::test]
async fn a_new_producer_fences_the_old_one_in_every_request_and_aborts_its_transaction() {
    let cluster = Cluster::lone().await;
    for protocol in [Older, Kip890] {
        let (used, unused) = (topic(&cluster, protocol, "a").await, topic(&cluster, protocol, "b").await);
        let mut zombie = Producer::start(&cluster, protocol).await;
        zombie.write(&used, "old").await;
        let mut new = Producer::start(&cluster, protocol).await;
        assert_eq!((new.id, new.epoch), (zombie.id, 2));
        new.write(&used, "new").await;

        assert_eq!(zombie.produce(&used, "late").await, Some(InvalidProducerEpoch));
        assert_eq!(zombie.produce(&unused, "late").await, Some(InvalidProducerEpoch));
        assert_eq!((zombie.add(&used).await, zombie.end(COMMIT).await), (Some(ProducerFenced), Some(ProducerFenced)));
        for version in 0..=5 {
            let expected = Some(if version < 2 { InvalidProducerEpoch } else { ProducerFenced });
            let ended = zombie.connection.send_at(version, &zombie.end_request(ABORT)).await.unwrap();
            let add = zombie.connection.send_at(version.min(3), &zombie.add_request(&[&used.name])).await.unwrap();
            assert_eq!((error(ended.error_code), error(added(&add))), (expected, expected));
        }
        assert_eq!(new.end(COMMIT).await, None);
        settles_as(&used, &["old", "ABORT", "new", "COMMIT"]).await;
        for (version, expected) in [(3, InvalidProducerEpoch), (4, ProducerFenced)] {
            let bumped = retry(&zombie.connection, version, &zombie.init_request(), |reply| reply.error_code).await;
            assert_eq!(
                (error(bumped.error_code), bumped.producer_id.0, bumped.producer_epoch),
                (Some(expected), -1, -1)
            );
        }
    }
}

#[tokio::test]
async fn a_bump_of_the_epoch_is_safe_to_retry() {
    let cluster = Cluster::lone().await;
    let partition = topic(&cluster, Older, "").await;
    let mut producer = Producer::start(&cluster, Older).await;
    producer.write(&partition, "a").await;
    for epoch in [1, 2] {
        let mut unanswered = producer.clone();
        assert_eq!((producer.init().await, unanswered.init().await), (None, None));
        assert_eq!((producer.epoch, unanswered.epoch), (epoch, epoch));
    }
    settles_as(&partition, &["a", "ABORT"]).await;
}

#[tokio::test]
async fn an_overdue_transaction_is_aborted_and_its_producer_can_go_on() {
    let cluster = Cluster::start(1, &[QUICK_TIMEOUTS]).await;
    for protocol in [Older, Kip890] {
        let partition = topic(&cluster, protocol, "").await;
        let mut producer =
            Producer { timeout_ms: 3000, ..Producer::plan(&cluster, protocol, "").await }.initialized().await;
        producer.write(&partition, "slow").await;
        assert_eq!(producer.reaches("CompleteAbort").await.producer_epoch, 1);
        assert_eq!(producer.produce(&partition, "late").await, Some(InvalidProducerEpoch));
        assert_eq!(producer.end(COMMIT).await, Some(ProducerFenced));
        let recovered = if protocol == Older { producer.init().await } else { producer.end(ABORT).await };
        assert_eq!((recovered, producer.epoch), (None, 1));
        settles_as(&partition, &["slow", "ABORT"]).await;
    }
}

#[tokio::test]
async fn an_exhausted_epoch_gives_way_to_a_new_producer_id() {
    let cluster = Cluster::start(1, &[]).await;
    let partition = topic(&cluster, Kip890, "").await;
    let first = Producer::start(&cluster, Kip890).await;
    // Each connection's requests run one at a time, and those of several share their syncs.
    let (connections, bumps) = (127, 258);
    let fresh = Producer { id: -1, epoch: -1, ..first.clone() }.init_request();
    let bump = async |_| {
        let connection = connect(first.connection.address()).await;
        for _ in 0..bumps {
            retry(&connection, 5, &fresh, |reply| reply.error_code).await;
        }
    };
    futures::future::join_all((0..connections).map(bump)).await;
    let mut producer = Producer { epoch: first.describe().await.producer_epoch, ..first.clone() };
    assert_eq!(producer.epoch, i16::MAX - 1);

    producer.write(&partition, "last").await;
    let mut unanswered = producer.clone();
    assert_eq!((producer.end(COMMIT).await, unanswered.end(COMMIT).await), (None, None));
    assert_eq!((unanswered.id, unanswered.epoch), (producer.id, 0));
    assert_ne!(producer.id, first.id);
    producer.write(&partition, "first").await;
    assert_eq!(producer.end(ABORT).await, None);
    settles_as(&partition, &["last", "COMMIT", "first", "ABORT"]).await;
}

#[tokio::test]
async fn an_unused_id_expires_and_its_producer_starts_afresh() {
    let cluster = Cluster::start(1, &[QUICK_TIMEOUTS, "transactional.id.expiration.ms=1"]).await;
    let partition = topic(&cluster, Kip890, "").await;
    let mut producer = Producer::start(&cluster, Kip890).await;
    let is_gone = async || (error(producer.describe().await.error_code) == Some(TransactionalIdNotFound)).then_some(());
    eventually("the id has expired", is_gone).await;
    assert_eq!(producer.produce(&partition, "a").await, Some(InvalidProducerIdMapping));
    let old = producer.id;
    assert_eq!((producer.init().await, producer.epoch), (None, 0));
    assert_ne!(producer.id, old);
}

#[tokio::test]
async fn malformed_requests_are_refused_and_begin_nothing() {
    let cluster = Cluster::lone().await;
    let partition = topic(&cluster, Older, "").await;
    let producer = Producer::start(&cluster, Older).await;
    for timeout_ms in [0, -1, 900_001] {
        assert_eq!(Producer { timeout_ms, ..producer.clone() }.init().await, Some(InvalidTransactionTimeout));
    }
    let mut nameless = Producer { transactional_id: text(""), ..producer.clone() };
    assert_eq!(
        [nameless.init().await, nameless.add(&partition).await, nameless.end(ABORT).await],
        [Some(InvalidRequest); 3]
    );
    let mut stranger = Producer { id: producer.id + 1, ..producer.clone() };
    let refusals = [stranger.add(&partition).await, stranger.end(ABORT).await, stranger.produce(&partition, "a").await];
    assert_eq!(refusals, [Some(InvalidProducerIdMapping); 3]);
    let anonymous = partition.produce(producer.batch(&partition, "a")).await;
    assert_eq!(error(anonymous.error_code), Some(TransactionalIdAuthorizationFailed));

    let request = producer.add_request(&[&partition.name, &TopicPartition::new("missing", 0)]);
    let topics = producer.connection.send_at(3, &request).await.unwrap().results_by_topic_v3_and_below;
    let codes: BTreeMap<bool, _> = topics
        .iter()
        .map(|it| (*it.name == *"missing", error(it.results_by_partition[0].partition_error_code)))
        .collect();
    assert_eq!(codes, [(false, Some(OperationNotAttempted)), (true, Some(UnknownTopicOrPartition))].into());
    assert_eq!(producer.describe().await.transaction_state, *"Empty");
}
