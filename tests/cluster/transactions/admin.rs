//! Listing and describing, and the requests that Kafka's brokers send to each other.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;

use super::offsets::Group;
use super::*;

#[tokio::test]
async fn a_description_follows_the_transaction() {
    let cluster = Cluster::lone().await;
    let partition = topic(&cluster, Kip890, "").await;
    let planned = Producer::plan(&cluster, Kip890, "").await;
    assert_eq!(error(planned.describe().await.error_code), Some(TransactionalIdNotFound));
    let mut producer = planned.initialized().await;
    let empty = producer.reaches("Empty").await;
    assert_eq!(
        (empty.producer_id.0, empty.transaction_timeout_ms, empty.transaction_start_time_ms),
        (producer.id, 600_000, -1)
    );

    let before = now();
    producer.write(&partition, "a").await;
    assert_eq!(producer.commit_offset(&Group::reading(&cluster, &partition).await, 1).await, None);
    let ongoing = producer.reaches("Ongoing").await;
    let mut topics: Vec<_> = ongoing.topics.iter().map(|it| (it.topic.as_str(), it.partitions.len())).collect();
    topics.sort();
    assert_eq!(topics, [("__consumer_offsets", 1), (&*partition.name.topic, 1)]);
    assert!((before..=now()).contains(&ongoing.transaction_start_time_ms));

    assert_eq!(producer.end(COMMIT).await, None);
    let complete = producer.reaches("CompleteCommit").await;
    assert_eq!((complete.producer_epoch, complete.topics.len()), (1, 0));
    assert_eq!(complete.transaction_start_time_ms, ongoing.transaction_start_time_ms);
}

#[tokio::test]
async fn a_listing_is_filtered_by_state_producer_age_and_pattern() {
    let cluster = Cluster::lone().await;
    let (idle, mut busy) = (Producer::start(&cluster, Older).await, Producer::start(&cluster, Kip890).await);
    busy.write(&topic(&cluster, Kip890, "").await, "a").await;
    let ours = ListTransactionsRequest::default().with_producer_id_filters(vec![idle.id.into(), busy.id.into()]);
    let list = async |version, request: ListTransactionsRequest| {
        let reply = idle.connection.send_at(version, &request).await.unwrap();
        let mut states: Vec<_> = reply.transaction_states.iter().map(|it| it.transaction_state.to_string()).collect();
        states.sort();
        states.extend(reply.unknown_state_filters.iter().map(|state| format!("?{state}")));
        error(reply.error_code).map_or(Ok(states.join(" ")), Err)
    };
    let matching = |pattern: &str| ours.clone().with_transactional_id_pattern(Some(text(pattern)));
    let cases = [
        (0, ours.clone(), Ok("Empty Ongoing")),
        (0, ours.clone().with_producer_id_filters(vec![idle.id.into()]), Ok("Empty")),
        (0, ours.clone().with_state_filters(vec![text("Ongoing"), text("Dead"), text("Odd")]), Ok("Ongoing ?Odd")),
        (1, ours.clone().with_duration_filter(3_600_000), Ok("Empty")),
        (2, matching(".*Kip890"), Ok("Ongoing")),
        (2, matching("Kip890"), Ok("")),
        (2, matching("a)|(b"), Err(InvalidRegularExpression)),
        (2, matching(""), Ok("Empty Ongoing")),
    ];
    for (version, request, expected) in cases {
        assert_eq!(list(version, request.clone()).await, expected.map(String::from), "{request:?}");
    }
}

#[tokio::test]
async fn partitions_can_be_added_and_verified_as_kafkas_brokers_do_it() {
    let cluster = Cluster::lone().await;
    let producer = Producer::start(&cluster, Older).await;
    for version in [4, 5] {
        let partition = topic(&cluster, Older, &version.to_string()).await;
        for (verify_only, expected) in [(true, Some(TransactionAbortable)), (false, None), (true, None)] {
            let asked = AddPartitionsToTxnTransaction::default()
                .with_transactional_id(producer.transactional_id.clone())
                .with_producer_id(producer.id.into())
                .with_producer_epoch(producer.epoch)
                .with_verify_only(verify_only)
                .with_topics(producer.add_request(&[&partition.name]).v3_and_below_topics);
            let request = AddPartitionsToTxnRequest::default().with_transactions(vec![asked]);
            let reply = producer.connection.send_at(version, &request).await.unwrap().results_by_transaction.remove(0);
            assert_eq!(error(reply.topic_results[0].results_by_partition[0].partition_error_code), expected);
        }
    }
}
