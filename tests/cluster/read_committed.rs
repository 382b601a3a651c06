//! Transactions as one partition shows them: to consumers, and to an operator.

use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::ProducerState;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use logboom::chaos::workload::records::{self, Sequence};
use logboom_client::{Connection, text};

use crate::fetch::FOREVER_MS;
use crate::harness::*;
use crate::replication::{brokers_and_a_controller, led_by_one};

/// The last versions of the older protocol, in which a producer keeps its epoch.
const OLD_PRODUCE: i16 = 11;
const OLD_COORDINATION: i16 = 3;

/// A transactional producer for one partition.
struct Writer {
    id: String,
    coordinator: Connection,
    next: Sequence,
}

impl Writer {
    async fn new(cluster: &Cluster, name: &str) -> Writer {
        let (id, any) = (format!("{}-{name}", test_name()), cluster.connect().await);
        eventually("the producer has an id", async || {
            let find = FindCoordinatorRequest::default().with_key_type(1).with_key(text(&id));
            let found = Some(any.send_at(3, &find).await.unwrap()).filter(|found| found.error_code == 0)?;
            let coordinator = connect(&format!("{}:{}", found.host, found.port).parse().unwrap()).await;
            let init = InitProducerIdRequest::default().with_transaction_timeout_ms(FOREVER_MS);
            let given = coordinator.send(&init.with_transactional_id(Some(text(&id)))).await.unwrap();
            let next = Sequence { producer_id: given.producer_id.0, producer_epoch: given.producer_epoch, first: 0 };
            (given.error_code == 0).then(|| Writer { id: id.clone(), coordinator, next })
        })
        .await
    }

    async fn insist<R: Request>(&self, request: R, code: impl Fn(R::Response) -> i16) {
        eventually("the coordinator agrees", async || {
            (code(self.coordinator.send_at(OLD_COORDINATION, &request).await.unwrap()) == 0).then_some(())
        })
        .await;
    }

    async fn write(&mut self, partition: &Partition, timestamp: i64, value: &str) {
        let topic = AddPartitionsToTxnTopic::default().with_name(text(&partition.name.topic)).with_partitions(vec![0]);
        let add = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(&self.id))
            .with_v3_and_below_producer_id(self.next.producer_id.into())
            .with_v3_and_below_producer_epoch(self.next.producer_epoch)
            .with_v3_and_below_topics(vec![topic]);
        self.insist(add, |reply| reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code)
            .await;
        let record = records::Record { transactional: true, ..records::record(timestamp, value.to_owned()) };
        let request = partition.produce_request(records::encode(vec![record], self.next).unwrap());
        let request = request.with_transactional_id(Some(text(&self.id)));
        let reply = partition.connection.send_at(OLD_PRODUCE, &request).await.unwrap();
        assert_eq!(error(reply.responses[0].partition_responses[0].error_code), None);
        self.next = self.next.after(1);
    }

    /// Returns once the marker is committed.
    async fn end(&self, partition: &Partition, commits: bool) {
        let before = partition.end_offset().await;
        let end = EndTxnRequest::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(self.next.producer_id.into())
            .with_producer_epoch(self.next.producer_epoch);
        self.insist(end.with_committed(commits), |reply| reply.error_code).await;
        eventually("the marker is there", async || (partition.end_offset().await > before).then_some(())).await;
    }

    fn abort_marker(&self) -> WritableTxnMarker {
        let marker = WritableTxnMarker::default().with_producer_id(self.next.producer_id.into());
        marker.with_producer_epoch(self.next.producer_epoch)
    }
}

async fn fetch(partition: &Partition, offset: i64) -> PartitionData {
    partition.send_fetch(&partition.fetch_request(offset).with_isolation_level(1)).await
}

async fn list_offset(partition: &Partition, timestamp: i64) -> i64 {
    let request = partition.list_offsets_request(timestamp).with_isolation_level(1);
    let listed = partition.connection.send(&request).await.unwrap().topics.remove(0).partitions.remove(0);
    assert_eq!(error(listed.error_code), None);
    listed.offset
}

/// The values that a consumer delivers, joined.
fn delivered(fetched: &PartitionData) -> String {
    let mut aborted = fetched.aborted_transactions.clone().unwrap();
    let mut values = String::new();
    for record in records_in(fetched) {
        let begun =
            aborted.iter().position(|it| it.producer_id == record.producer_id && it.first_offset <= record.offset);
        match (record.control, begun) {
            (true, Some(begun)) => _ = aborted.remove(begun),
            (false, None) => values += str::from_utf8(&record.value.unwrap()).unwrap(),
            _ => {}
        }
    }
    values
}

async fn producers(partition: &Partition) -> Vec<ProducerState> {
    let topic = TopicRequest::default().with_name(text(&partition.name.topic)).with_partition_indexes(vec![0, 7]);
    let request = DescribeProducersRequest::default().with_topics(vec![topic]);
    let mut described = partition.connection.send(&request).await.unwrap().topics.remove(0).partitions;
    assert_eq!([0, 1].map(|at| error(described[at].error_code)), [None, Some(UnknownTopicOrPartition)]);
    described.remove(0).active_producers
}

async fn write_marker(partition: &Partition, version: i16, marker: WritableTxnMarker) -> Option<ResponseError> {
    let topic =
        WritableTxnMarkerTopic::default().with_name(text(&partition.name.topic)).with_partition_indexes(vec![0]);
    let request = WriteTxnMarkersRequest::default().with_markers(vec![marker.with_topics(vec![topic])]);
    error(partition.connection.send_at(version, &request).await.unwrap().markers[0].topics[0].partitions[0].error_code)
}

#[tokio::test]
async fn a_consumer_is_given_nothing_open_and_is_told_of_all_that_is_aborted() {
    let cluster = Cluster::lone().await;
    let (partition, now) = (cluster.topic(|topic| topic).await, now());
    let (mut loser, mut winner) = (Writer::new(&cluster, "loser").await, Writer::new(&cluster, "winner").await);
    partition.write(batch(&["a"])).await;
    loser.write(&partition, now, "X").await;
    winner.write(&partition, now, "b").await;
    loser.write(&partition, now, "Y").await;
    winner.end(&partition, true).await;
    let fetched = fetch(&partition, 0).await;
    assert_eq!((&*delivered(&fetched), fetched.last_stable_offset, fetched.high_watermark), ("a", 1, 5));
    for unstable in [1, 3, 5] {
        assert!(records_in(&fetch(&partition, unstable).await).is_empty());
    }
    let uncommitted = partition.fetch(0).await;
    assert_eq!((records_in(&uncommitted).len(), uncommitted.last_stable_offset), (5, 1));

    loser.end(&partition, false).await;
    loser.write(&partition, now, "c").await;
    loser.end(&partition, true).await;
    for (offset, values, aborted) in [(0, "abc", 1), (2, "bc", 1), (3, "c", 1), (5, "c", 1), (6, "c", 0)] {
        let fetched = fetch(&partition, offset).await;
        assert_eq!((&*delivered(&fetched), fetched.aborted_transactions.unwrap().len()), (values, aborted));
    }
    for version in 4..=18 {
        let reply = partition.connection.send_at(version, &partition.fetch_request(0).with_isolation_level(1)).await;
        assert_eq!(delivered(&reply.unwrap().responses[0].partitions[0]), "abc", "v{version}");
    }
}

#[tokio::test]
async fn offsets_are_listed_only_up_to_the_last_stable_one() {
    let cluster = Cluster::lone().await;
    let (partition, now) = (cluster.topic(|topic| topic).await, now());
    let mut writer = Writer::new(&cluster, "writer").await;
    partition.write(stamped(&[now])).await;
    writer.write(&partition, now + 600_000, "a").await;
    let listed = async || futures::future::join_all([-1, -3, now, now + 1].map(|it| list_offset(&partition, it))).await;
    assert_eq!(listed().await, [1, -1, 0, -1]);
    assert_eq!((partition.end_offset().await, partition.list_offset(now + 1).await.offset), (2, 1));
    writer.end(&partition, true).await;
    assert_eq!(listed().await, [3, 1, 0, 1]);
}

#[tokio::test]
async fn a_long_poll_in_a_session_sleeps_until_the_transaction_ends() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let (mut writer, reader) = (Writer::new(&cluster, "writer").await, partition.reconnect().await.connection);
    writer.write(&partition, now(), "X").await;
    let opening = partition.fetch_request(0).with_isolation_level(1).with_session_epoch(0);
    let session = reader.send(&opening).await.unwrap().session_id;
    let idle = opening.with_topics(Vec::new()).with_session_id(session).with_session_epoch(1);
    let mut poll = Box::pin(reader.send(&idle.with_max_wait_ms(FOREVER_MS)));
    partition.write(batch(&["a"])).await;
    assert!(tokio::time::timeout(Duration::from_millis(100), &mut poll).await.is_err());
    writer.end(&partition, false).await;
    let woken = patiently("the poll is woken", poll).await.unwrap().responses.remove(0).partitions.remove(0);
    assert_eq!((&*delivered(&woken), woken.last_stable_offset), ("a", 3));
}

#[tokio::test]
async fn a_consumer_with_room_for_one_batch_gets_through_aborted_ones() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let mut writer = Writer::new(&cluster, "writer").await;
    for (value, commits) in [("X", false), ("Y", false), ("a", true), ("Z", false)] {
        writer.write(&partition, now(), value).await;
        writer.write(&partition, now(), value).await;
        writer.end(&partition, commits).await;
    }
    let mut values = String::new();
    for offset in 0..12 {
        let request = partition.fetch_request(offset).with_isolation_level(1).with_max_bytes(1);
        let fetched = partition.send_fetch(&request).await;
        assert_eq!(records_in(&fetched).iter().map(|record| record.offset).collect::<Vec<_>>(), [offset]);
        values += &delivered(&fetched);
    }
    assert_eq!(values, "aa");
}

#[tokio::test]
async fn an_operator_finds_a_stuck_transaction_and_aborts_it() {
    let cluster = Cluster::lone().await;
    let (partition, now) = (cluster.topic(|topic| topic).await, now());
    let mut writer = Writer::new(&cluster, "writer").await;
    writer.write(&partition, now, "a").await;
    writer.end(&partition, true).await;
    writer.write(&partition, now + 1, "X").await;
    let stuck = producers(&partition).await.remove(0);
    assert_eq!(
        (stuck.producer_id.0, stuck.producer_epoch),
        (writer.next.producer_id, writer.next.producer_epoch.into())
    );
    assert_eq!((stuck.last_sequence, stuck.last_timestamp, stuck.current_txn_start_offset), (1, now + 1, 2));

    let plain = partition.produce(sequenced(writer.next, &["plain"])).await;
    assert_eq!(error(plain.error_code), Some(InvalidTxnState));

    let marker = writer.abort_marker().with_coordinator_epoch(stuck.coordinator_epoch);
    let late = marker.clone().with_coordinator_epoch(stuck.coordinator_epoch - 1);
    assert_eq!(write_marker(&partition, 1, late).await, Some(TransactionCoordinatorFenced));
    assert_eq!(
        write_marker(&partition, 2, marker.clone().with_transaction_version(2)).await,
        Some(InvalidProducerEpoch)
    );
    assert_eq!(write_marker(&partition, 1, marker.clone()).await, None);
    let fetched = fetch(&partition, 0).await;
    assert_eq!((&*delivered(&fetched), fetched.last_stable_offset), ("a", 4));
    assert_eq!(producers(&partition).await[0].current_txn_start_offset, -1);

    let fence = marker.clone().with_producer_epoch(writer.next.producer_epoch + 1);
    assert_eq!(write_marker(&partition, 2, fence.with_transaction_version(2)).await, None);
    assert_eq!(write_marker(&partition, 1, marker).await, Some(InvalidProducerEpoch));
}

#[tokio::test]
async fn open_and_aborted_transactions_outlive_a_failover_and_a_crash_of_every_broker() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let partition = cluster.topic(led_by_one).await;
    let mut writer = Writer::new(&cluster, "writer").await;
    for (value, commits) in [("X", false), ("a", true)] {
        writer.write(&partition, now(), value).await;
        writer.end(&partition, commits).await;
    }
    writer.write(&partition, now(), "Y").await;
    partition.write(batch(&["b"])).await;
    let known = producers(&partition).await;
    assert_eq!(producers(&partition.through(cluster.node(3).connect().await)).await, known);

    let check = async |cluster: &Cluster| {
        let partition = cluster.partition(&partition.name.topic, 0).await;
        assert_eq!((list_offset(&partition, -1).await, &*delivered(&fetch(&partition, 0).await)), (4, "a"));
        assert_eq!(producers(&partition).await, known);
        partition
    };
    cluster.node(1).kill().await;
    check(&cluster).await;
    cluster.node(1).start();
    cluster.kill_all().await;
    cluster.start_all().await;
    cluster.is_in_sync(&partition.name, 3).await;
    let partition = check(&cluster).await;

    let marker = writer.abort_marker().with_coordinator_epoch(known[0].coordinator_epoch);
    assert_eq!(write_marker(&partition, 1, marker).await, None);
    assert_eq!(delivered(&fetch(&partition, 0).await), "ab");
    cluster.node(1).stop().await;
    let segment = cluster.node(1).data_dir().join(format!("{}/{:020}.log", partition.name, 0));
    let dump = logboom().args(["dump-log", "--print-data-log", "--files"]).arg(segment).output().unwrap();
    let dump = String::from_utf8(dump.stdout).unwrap();
    let markers =
        dump.lines().filter_map(|line| line.split_once(" keySize: 4 valueSize: 6 sequence: -1 headerKeys: [] "));
    let outcomes: Vec<_> = markers.filter_map(|(_, rest)| Some(rest.split_once(" coordinatorEpoch: ")?.0)).collect();
    assert_eq!(outcomes, ["endTxnMarker: ABORT", "endTxnMarker: COMMIT", "endTxnMarker: ABORT"], "{dump}");
}
