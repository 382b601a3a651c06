//! Reading: limits, long polls, sessions, and finding offsets.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use logboom_client::text;

use crate::harness::*;

/// Longer than any test waits, so a poll that returns was woken.
pub const FOREVER_MS: i32 = 10 * PATIENCE.as_millis() as i32;

/// A topic of three partitions, and a request for all of them from the start.
async fn three_partitions(cluster: &Cluster) -> (Vec<Partition>, FetchRequest) {
    let topic = cluster.topic(|topic| topic.partitions(3)).await.name.topic;
    let partitions = futures::future::join_all((0..3).map(|index| cluster.partition(&topic, index))).await;
    let mut request = partitions[0].fetch_request(0);
    request.topics[0].partitions =
        partitions.iter().map(|it| it.fetch_request(0).topics[0].partitions[0].clone()).collect();
    (partitions, request)
}

/// Each partition in a reply, with how many records it holds.
fn counts(reply: &FetchResponse) -> Vec<(i32, usize)> {
    assert_eq!(error(reply.error_code), None);
    let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|partition| (partition.partition_index, records_in(partition).len())).collect()
}

#[tokio::test]
async fn an_offset_inside_a_batch_returns_the_whole_batch() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    for values in [["a", "b"], ["c", "d"], ["e", "f"]] {
        partition.write(batch(&values)).await;
    }
    assert_eq!(values_in(&partition.fetch(3).await), ["c", "d", "e", "f"]);
}

#[tokio::test]
async fn the_end_is_empty_and_beyond_it_is_out_of_range() {
    let cluster = Cluster::lone().await;
    let mut partition = cluster.topic(|topic| topic).await;
    assert!(records_in(&partition.fetch(0).await).is_empty());
    partition.write(batch(&["a"])).await;
    assert!(records_in(&partition.fetch(1).await).is_empty());
    for offset in [2, -1, i64::MAX] {
        // An error does not wait.
        let request = partition.fetch_request(offset).with_max_wait_ms(FOREVER_MS);
        let refused = patiently("the error arrives", partition.send_fetch(&request)).await;
        assert_eq!((error(refused.error_code), refused.records), (Some(OffsetOutOfRange), Some("".into())));
    }
    partition.name.index = 1;
    assert_eq!(error(partition.fetch(0).await.error_code), Some(UnknownTopicOrPartition));
    assert_eq!(error(partition.list_offset(-1).await.error_code), Some(UnknownTopicOrPartition));
}

#[tokio::test]
async fn byte_limits_hold_except_for_the_first_batch() {
    let cluster = Cluster::lone().await;
    let (partitions, request) = three_partitions(&cluster).await;
    for partition in &partitions[1..] {
        for _ in 0..3 {
            partition.write(bulky(1000)).await;
        }
    }
    let size = bulky(1000).len() as i32;
    let cases = [
        (1, i32::MAX, [0, 1, 0]),
        (i32::MAX, 1, [0, 1, 0]),
        (i32::MAX, 2 * size, [0, 2, 2]),
        (4 * size, i32::MAX, [0, 3, 1]),
    ];
    for (in_all, each, expected) in cases {
        let mut request = request.clone().with_max_bytes(in_all);
        request.topics[0].partitions.iter_mut().for_each(|partition| partition.partition_max_bytes = each);
        let reply = partitions[0].connection.send(&request).await.unwrap();
        assert_eq!(counts(&reply), Vec::from_iter((0..).zip(expected)), "{in_all} in all, {each} each");
    }
}

#[tokio::test]
async fn a_long_poll_waits_until_enough_has_arrived() {
    let cluster = Cluster::lone().await;
    let writer = cluster.topic(|topic| topic).await;
    let reader = writer.reconnect().await;
    let poll = reader.connection.send(&reader.fetch_request(0).with_max_wait_ms(FOREVER_MS).with_min_bytes(2500));
    for _ in 0..3 {
        writer.write(bulky(1000)).await;
    }
    assert_eq!(counts(&patiently("the poll is woken", poll).await.unwrap()), [(0, 3)]);
}

#[tokio::test]
async fn a_long_poll_returns_what_there_is_when_its_time_is_up() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    partition.write(batch(&["little"])).await;
    let began = Instant::now();
    let fetched = partition.send_fetch(&partition.fetch_request(0).with_max_wait_ms(200).with_min_bytes(10_000)).await;
    assert!(began.elapsed() >= Duration::from_millis(190));
    assert_eq!(values_in(&fetched), ["little"]);
}

#[tokio::test]
async fn a_long_poll_ends_when_its_topic_is_deleted() {
    let cluster = Cluster::start(1, &[]).await;
    let partition = cluster.topic(|topic| topic).await;
    let poll = partition.connection.send(&partition.fetch_request(0).with_max_wait_ms(FOREVER_MS));
    cluster.client().delete_topic(&partition.name.topic).await.unwrap();
    let reply = patiently("the poll is woken", poll).await.unwrap();
    assert!(error(reply.responses[0].partitions[0].error_code).is_some_and(|code| code.is_retriable()));
}

#[tokio::test]
async fn a_session_reports_only_what_changed() {
    let cluster = Cluster::lone().await;
    let (partitions, full) = three_partitions(&cluster).await;
    let reader = partitions[0].reconnect().await.connection;
    let opened = reader.send(&full.with_session_epoch(0)).await.unwrap();
    assert_eq!(counts(&opened), [(0, 0), (1, 0), (2, 0)]);
    assert_ne!(opened.session_id, 0);
    let step =
        |epoch| FetchRequest::default().with_min_bytes(1).with_session_id(opened.session_id).with_session_epoch(epoch);
    assert_eq!(counts(&reader.send(&step(1)).await.unwrap()), []);

    // An idle consumer names no partition, and must still be parked and woken.
    let poll = reader.send(&step(2).with_max_wait_ms(FOREVER_MS));
    partitions[1].write(batch(&["a"])).await;
    assert_eq!(counts(&patiently("the poll is woken", poll).await.unwrap()), [(1, 1)]);

    // Partition 1 moves on, and partition 2 leaves the session.
    let topic =
        ForgottenTopic::default().with_topic(text(&partitions[2].name.topic)).with_topic_id(partitions[2].topic_id);
    let changes = step(3).with_topics(partitions[1].fetch_request(1).topics);
    partitions[2].write(batch(&["b"])).await;
    let reply = reader.send(&changes.with_forgotten_topics_data(vec![topic.with_partitions(vec![2])])).await.unwrap();
    assert_eq!(counts(&reply), []);

    assert_eq!(error(reader.send(&step(3)).await.unwrap().error_code), Some(InvalidFetchSessionEpoch));
    assert_eq!(reader.send(&step(-1)).await.unwrap().session_id, 0);
    assert_eq!(error(reader.send(&step(4)).await.unwrap().error_code), Some(FetchSessionIdNotFound));
}

#[tokio::test]
async fn partitions_in_a_session_take_turns_under_a_tight_limit() {
    let cluster = Cluster::lone().await;
    let (partitions, mut request) = three_partitions(&cluster).await;
    for partition in &partitions {
        partition.write(bulky(1000)).await;
    }
    let mut served = Vec::new();
    for epoch in 0..4 {
        let reply = partitions[0].connection.send(&request.with_session_epoch(epoch).with_max_bytes(1)).await.unwrap();
        served.extend(counts(&reply).into_iter().filter(|&(_, records)| records > 0).map(|(index, _)| index));
        request = FetchRequest::default().with_session_id(reply.session_id);
    }
    assert!((0..3).all(|index| served.contains(&index)), "{served:?}");
}

#[tokio::test]
async fn only_read_committed_gets_a_list_of_aborted_transactions() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    partition.write(batch(&["a"])).await;
    for (isolation, aborted) in [(0, None), (1, Some(vec![]))] {
        let fetched = partition.send_fetch(&partition.fetch_request(0).with_isolation_level(isolation)).await;
        assert_eq!(
            (values_in(&fetched).len(), fetched.last_stable_offset, fetched.aborted_transactions),
            (1, 1, aborted)
        );
    }
}

#[tokio::test]
async fn offsets_are_found_by_time_and_by_command() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let find = async |timestamp| {
        let found = partition.list_offset(timestamp).await;
        assert_eq!(error(found.error_code), None, "timestamp {timestamp}");
        (found.offset, found.timestamp)
    };
    const NOTHING: (i64, i64) = (-1, -1);
    let [latest, earliest, newest, earliest_local, last_tiered, first_to_upload] = [-1, -2, -3, -4, -5, -6];
    assert_eq!(
        [find(latest).await, find(earliest).await, find(newest).await, find(0).await],
        [(0, -1), (0, -1), NOTHING, NOTHING]
    );

    let t = now() - 1000;
    for timestamps in [[t + 10, t + 30], [t + 20, t + 50], [t + 40, t + 50]] {
        partition.write(stamped(&timestamps)).await;
    }
    let cases = [
        (0, (0, t + 10)),
        (t + 11, (1, t + 30)),
        (t + 20, (1, t + 30)),
        (t + 40, (3, t + 50)),
        (t + 51, NOTHING),
        (latest, (6, -1)),
        (earliest, (0, -1)),
        (newest, (3, t + 50)),
        (earliest_local, (0, -1)),
        (last_tiered, NOTHING),
        (first_to_upload, NOTHING),
    ];
    for (timestamp, expected) in cases {
        assert_eq!(find(timestamp).await, expected, "timestamp {timestamp}, with t = {t}");
    }
    let too_old = partition.connection.send_at(6, &partition.list_offsets_request(newest)).await.unwrap();
    assert_eq!(error(too_old.topics[0].partitions[0].error_code), Some(UnsupportedVersion));
}

#[tokio::test]
async fn leader_epochs_rise_fence_requests_and_say_where_they_end() {
    let mut cluster = Cluster::start(1, &[]).await;
    let first = cluster.topic(|topic| topic).await;
    first.write(batch(&["a", "b"])).await;
    let mut restart = async || {
        cluster.node(1).kill().await;
        cluster.node(1).start();
        cluster.partition(&first.name.topic, 0).await
    };
    let (idle, third) = (restart().await, restart().await);
    third.write(batch(&["c"])).await;
    assert!(first.leader_epoch < idle.leader_epoch && idle.leader_epoch < third.leader_epoch);
    for (offset, epoch) in [(0, first.leader_epoch), (2, third.leader_epoch)] {
        assert_eq!(records_in(&third.fetch(offset).await)[0].partition_leader_epoch, epoch);
    }

    let ends = [
        (first.leader_epoch, (first.leader_epoch, 2)),
        (idle.leader_epoch, (first.leader_epoch, 2)),
        (third.leader_epoch, (third.leader_epoch, 3)),
        (third.leader_epoch + 1, (-1, -1)),
    ];
    for (asked, expected) in ends {
        let found = third.end_of_epoch(asked).await;
        assert_eq!((found.leader_epoch, found.end_offset), expected, "epoch {asked}");
    }
    for (shift, expected) in [(-1, Some(FencedLeaderEpoch)), (0, None), (1, Some(UnknownLeaderEpoch))] {
        let (mut fetch, mut list, mut end) =
            (third.fetch_request(0), third.list_offsets_request(-1), third.epoch_request(0));
        fetch.topics[0].partitions[0].current_leader_epoch = third.leader_epoch + shift;
        list.topics[0].partitions[0].current_leader_epoch = third.leader_epoch + shift;
        end.topics[0].partitions[0].current_leader_epoch = third.leader_epoch + shift;
        let codes = [
            third.send_fetch(&fetch).await.error_code,
            third.connection.send(&list).await.unwrap().topics[0].partitions[0].error_code,
            third.connection.send(&end).await.unwrap().topics[0].partitions[0].error_code,
        ];
        assert_eq!(codes.map(error), [expected; 3]);
    }
}

#[tokio::test]
async fn a_long_poll_does_not_wait_for_bytes_that_it_has_no_room_for() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    for _ in 0..4 {
        partition.write(bulky(1000)).await;
    }
    let mut request = partition.fetch_request(0).with_max_wait_ms(FOREVER_MS).with_min_bytes(2500);
    request.topics[0].partitions[0].partition_max_bytes = 2500;
    assert_eq!(counts(&patiently("the poll returns", partition.connection.send(&request)).await.unwrap()), [(0, 2)]);
}
