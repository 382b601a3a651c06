//! Transactions, driven request by request.

mod admin;
mod failover;
mod late;
mod lifecycle;
mod offsets;

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use logboom::chaos::workload::records::{self, Record, Sequence};
use logboom_client::{Connection, NewTopic, TopicPartition, text};

use self::Protocol::{Kip890, Older};
use crate::harness::*;

const QUICK_TIMEOUTS: &str = "transaction.abort.timed.out.transaction.cleanup.interval.ms=100";
const COMMIT: bool = true;
const ABORT: bool = false;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Protocol {
    Older,
    Kip890,
}

/// A transactional producer on a connection of its own to its coordinator. A clone is the same producer as it was at
/// that time, so what a clone sends later is a request that was delayed.
#[derive(Clone)]
struct Producer {
    connection: Connection,
    protocol: Protocol,
    transactional_id: TransactionalId,
    id: i64,
    epoch: i16,
    timeout_ms: i32,
    sequences: BTreeMap<TopicPartition, i32>,
}

impl Producer {
    /// Its transactional id is named after the test. It has no producer id yet.
    async fn plan(cluster: &Cluster, protocol: Protocol, suffix: impl std::fmt::Display) -> Producer {
        let transactional_id: TransactionalId = text(&format!("{}-{protocol:?}{suffix}", test_name()));
        let connection = coordinator(cluster, &transactional_id).await;
        let sequences = BTreeMap::new();
        Producer { connection, protocol, transactional_id, id: -1, epoch: -1, timeout_ms: 600_000, sequences }
    }

    async fn start(cluster: &Cluster, protocol: Protocol) -> Producer {
        Producer::plan(cluster, protocol, "").await.initialized().await
    }

    async fn initialized(mut self) -> Producer {
        assert_eq!(self.init().await, None);
        self
    }

    async fn find_coordinator_again(&mut self, cluster: &Cluster) {
        self.connection = coordinator(cluster, &self.transactional_id).await;
    }

    /// The newest version in this producer's protocol.
    fn version<R: Request>(&self, last_older: i16) -> i16 {
        if self.protocol == Older { last_older } else { R::VERSIONS.max }
    }

    fn init_request(&self) -> InitProducerIdRequest {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(self.transactional_id.clone()))
            .with_transaction_timeout_ms(self.timeout_ms)
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
    }

    async fn init(&mut self) -> Option<ResponseError> {
        let reply = retry(&self.connection, 5, &self.init_request(), |reply| reply.error_code).await;
        self.take_over(reply.producer_id, reply.producer_epoch);
        error(reply.error_code)
    }

    fn take_over(&mut self, ProducerId(id): ProducerId, epoch: i16) {
        if id >= 0 {
            (self.id, self.epoch, self.sequences) = (id, epoch, BTreeMap::new());
        }
    }

    fn add_request(&self, partitions: &[&TopicPartition]) -> AddPartitionsToTxnRequest {
        let topic = |name: &&TopicPartition| {
            AddPartitionsToTxnTopic::default().with_name(text(&name.topic)).with_partitions(vec![name.index])
        };
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.transactional_id.clone())
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(partitions.iter().map(topic).collect())
    }

    async fn add(&self, partition: &Partition) -> Option<ResponseError> {
        error(added(&retry(&self.connection, 3, &self.add_request(&[&partition.name]), added).await))
    }

    fn batch(&self, partition: &Partition, value: &str) -> Bytes {
        let first = self.sequences.get(&partition.name).copied().unwrap_or(0);
        let record = Record { transactional: true, ..records::record(now(), value.to_owned()) };
        records::encode(vec![record], Sequence { producer_id: self.id, producer_epoch: self.epoch, first }).unwrap()
    }

    fn produce_request(&self, partition: &Partition, value: &str) -> ProduceRequest {
        partition
            .produce_request(self.batch(partition, value))
            .with_transactional_id(Some(self.transactional_id.clone()))
    }

    /// Sends nothing but the batch.
    async fn produce(&mut self, partition: &Partition, value: &str) -> Option<ResponseError> {
        let (version, request) = (self.version::<ProduceRequest>(10), self.produce_request(partition, value));
        let code = produced(&retry(&partition.connection, version, &request, produced).await);
        *self.sequences.entry(partition.name.clone()).or_default() += i32::from(code == 0);
        error(code)
    }

    /// Writes as a client does.
    async fn write(&mut self, partition: &Partition, value: &str) {
        if self.protocol == Older {
            assert_eq!(self.add(partition).await, None);
        }
        assert_eq!(self.produce(partition, value).await, None);
    }

    fn end_request(&self, commit: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.transactional_id.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commit)
    }

    async fn end(&mut self, commit: bool) -> Option<ResponseError> {
        let version = self.version::<EndTxnRequest>(4);
        let reply = retry(&self.connection, version, &self.end_request(commit), |reply| reply.error_code).await;
        self.take_over(reply.producer_id, reply.producer_epoch);
        error(reply.error_code)
    }

    async fn describe(&self) -> TransactionState {
        let request =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![self.transactional_id.clone()]);
        self.connection.send(&request).await.unwrap().transaction_states.remove(0)
    }

    async fn reaches(&self, state: &str) -> TransactionState {
        eventually(state, async || Some(self.describe().await).filter(|now| now.transaction_state == *state)).await
    }
}

fn added(reply: &AddPartitionsToTxnResponse) -> i16 {
    reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
}

fn produced(reply: &ProduceResponse) -> i16 {
    reply.responses[0].partition_responses[0].error_code
}

/// Sends a request until it gets an answer other than "not yet".
async fn retry<R: Request>(
    to: &Connection,
    version: i16,
    request: &R,
    code: impl Fn(&R::Response) -> i16,
) -> R::Response {
    let not_yet = [ConcurrentTransactions, CoordinatorLoadInProgress, CoordinatorNotAvailable, NotEnoughReplicas];
    eventually("the request is answered", async || {
        let reply = to.send_at(version, request).await.unwrap();
        error(code(&reply)).is_none_or(|error| !not_yet.contains(&error)).then_some(reply)
    })
    .await
}

/// A new connection to the broker that coordinates a transactional id, once it does.
async fn coordinator(cluster: &Cluster, id: &TransactionalId) -> Connection {
    eventually("the transactional id has a coordinator", async || {
        let connection = cluster.client().transaction_coordinator(id).await.ok()?;
        let probe = DescribeTransactionsRequest::default().with_transactional_ids(vec![id.clone()]);
        let code = connection.send(&probe).await.ok()?.transaction_states[0].error_code;
        matches!(error(code), None | Some(TransactionalIdNotFound)).then_some(connection)
    })
    .await
}

/// A topic for each protocol's run of a test.
async fn topic(cluster: &Cluster, protocol: Protocol, suffix: &str) -> Partition {
    cluster.create(NewTopic::new(&format!("{}-{protocol:?}{suffix}", test_name()))).await
}

/// Waits until a partition is this long and has no open transaction, and checks its values and markers.
async fn settles_as(partition: &Partition, expected: &[&str]) {
    let request = partition.fetch_request(0).with_isolation_level(1);
    let end = eventually(&format!("{} settles as {expected:?}", partition.name), async || {
        let fetched = partition.send_fetch(&request).await;
        let is_stable = fetched.error_code == 0 && fetched.last_stable_offset == fetched.high_watermark;
        Some(fetched.high_watermark).filter(|&end| is_stable && end >= expected.len() as i64)
    })
    .await;
    let word = |record: Record| match record.key.filter(|_| record.control) {
        Some(key) => ["ABORT", "COMMIT"][usize::from(key[3])].to_owned(),
        None => String::from_utf8(record.value.unwrap().into()).unwrap(),
    };
    let mut words = Vec::new();
    eventually("all of it is read", async || {
        words.extend(records_in(&partition.fetch(words.len() as i64).await).into_iter().map(word));
        (words.len() as i64 >= end).then_some(())
    })
    .await;
    assert_eq!(words, expected);
}
