//! Requests that arrive after their transaction has ended.

use super::*;

#[tokio::test]
async fn a_late_batch_is_refused_and_hangs_no_partition() {
    let cluster = Cluster::lone().await;
    for (protocol, refusal) in [(Older, InvalidTxnState), (Kip890, InvalidProducerEpoch)] {
        let (used, unused) = (topic(&cluster, protocol, "a").await, topic(&cluster, protocol, "b").await);
        let mut producer = Producer::start(&cluster, protocol).await;
        producer.write(&used, "a").await;
        let mut late = producer.clone();
        assert_eq!(producer.end(ABORT).await, None);
        settles_as(&used, &["a", "ABORT"]).await;
        assert_eq!([late.produce(&used, "late").await, late.produce(&unused, "late").await], [Some(refusal); 2]);
        settles_as(&used, &["a", "ABORT"]).await;
        assert_eq!(unused.end_offset().await, 0);
    }
}

#[tokio::test]
async fn in_the_older_protocol_a_partition_must_be_added_first() {
    let cluster = Cluster::lone().await;
    let (added, other) = (topic(&cluster, Older, "a").await, topic(&cluster, Older, "b").await);
    let mut producer = Producer::start(&cluster, Older).await;
    producer.write(&added, "a").await;
    for (version, refusal) in [(3, InvalidTxnState), (10, InvalidTxnState), (11, TransactionAbortable)] {
        let reply = retry(&other.connection, version, &producer.produce_request(&other, "b"), produced).await;
        assert_eq!(error(produced(&reply)), Some(refusal), "v{version}");
    }
}

#[tokio::test]
async fn a_batch_that_races_the_marker_lands_before_it_or_not_at_all() {
    let cluster = Cluster::start(3, &[]).await;
    for protocol in [Older, Kip890] {
        let partition = topic(&cluster, protocol, "").await;
        let mut producer = Producer::start(&cluster, protocol).await;
        let mut expected = Vec::new();
        for _ in 0..10 {
            producer.write(&partition, "a").await;
            let mut racer = producer.clone();
            let keep_writing = async {
                while racer.produce(&partition, "a").await.is_none() {
                    expected.push("a");
                }
            };
            assert_eq!(tokio::join!(keep_writing, producer.end(ABORT)).1, None);
            expected.extend(["a", "ABORT"]);
            if protocol == Older {
                producer.sequences = racer.sequences;
            }
        }
        settles_as(&partition, &expected).await;
    }
}

#[tokio::test]
async fn under_kip_890_nothing_late_touches_the_next_transaction() {
    let cluster = Cluster::start(1, &[]).await;
    let partition = topic(&cluster, Kip890, "").await;
    let mut producer = Producer::start(&cluster, Kip890).await;
    producer.write(&partition, "first").await;
    let mut late = producer.clone();
    assert_eq!(producer.end(ABORT).await, None);
    producer.write(&partition, "second").await;

    assert_eq!([late.end(ABORT).await, late.end(COMMIT).await, late.init().await], [Some(ProducerFenced); 3]);
    assert_eq!(late.produce(&partition, "late").await, Some(InvalidProducerEpoch));
    assert_eq!(producer.end(COMMIT).await, None);
    settles_as(&partition, &["first", "ABORT", "second", "COMMIT"]).await;
}

#[tokio::test]
async fn in_the_older_protocol_a_late_end_on_an_abandoned_connection_is_refused() {
    let cluster = Cluster::start(1, &[]).await;
    let partition = topic(&cluster, Older, "").await;
    let mut producer = Producer::start(&cluster, Older).await;
    producer.write(&partition, "first").await;
    let abandoned = producer.connection.clone();
    producer.find_coordinator_again(&cluster).await;
    assert_eq!(producer.end(ABORT).await, None);
    producer.write(&partition, "second").await;

    let late = abandoned.send_at(1, &producer.end_request(ABORT)).await.unwrap();
    assert_eq!(error(late.error_code), Some(ConcurrentTransactions));
    // A client that still uses the connection tries again, and is served.
    producer.connection = abandoned;
    assert_eq!(producer.end(COMMIT).await, None);
    settles_as(&partition, &["first", "ABORT", "second", "COMMIT"]).await;
}
