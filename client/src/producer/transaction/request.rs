//! The requests of a transaction. A broker tells the two protocols apart by their versions alone.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, ProduceRequest,
    TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use kafka_protocol::protocol::Request;

use super::{Identity, Protocol};
use crate::client::millis;
use crate::consumer::Offsets;
use crate::metadata::by_topic;
use crate::{Client, Connection, Error, Member, ProducerConfig, TopicPartition, text};

const LAST_OLDER_PRODUCE: i16 = 11;
const LAST_OLDER_END_TXN: i16 = 4;
const LAST_OLDER_OFFSET_COMMIT: i16 = 4;
/// Later versions know topics only by id, which takes a look-up first.
const LAST_OFFSET_COMMIT_WITH_NAMES: i16 = 5;
/// Later versions are for brokers.
const LAST_ADD_PARTITIONS_FOR_CLIENTS: i16 = 3;

impl Protocol {
    pub(super) fn of(coordinator: &Connection, config: &ProducerConfig) -> Protocol {
        let is_offered = coordinator.finalized_level("transaction.version") >= 2;
        if is_offered && !config.older_transactions { Protocol::Kip890 } else { Protocol::Older }
    }

    pub fn for_produce(self, connection: Connection) -> Connection {
        self.limit::<ProduceRequest>(connection, LAST_OLDER_PRODUCE)
    }

    fn limit<R: Request>(self, connection: Connection, last_older: i16) -> Connection {
        if self == Protocol::Older { connection.up_to::<R>(last_older) } else { connection }
    }
}

/// Naming the current epoch makes the request safe to repeat, and lets the coordinator refuse it (KIP-360).
pub(super) fn init(id: &str, current: Option<Identity>, config: &ProducerConfig) -> InitProducerIdRequest {
    let (producer_id, epoch) = current.map_or((-1, -1), |identity| (identity.producer_id, identity.epoch));
    InitProducerIdRequest::default()
        .with_transactional_id(Some(text(id)))
        .with_transaction_timeout_ms(millis(config.transaction_timeout))
        .with_producer_id(producer_id.into())
        .with_producer_epoch(epoch)
}

/// Makes one attempt to tell the coordinator of these partitions.
pub(in crate::producer) async fn add_partitions(
    client: &Client,
    id: &str,
    identity: Identity,
    partitions: &[TopicPartition],
) -> Result<(), Error> {
    let topics = by_topic(partitions.iter().map(|partition| (partition, partition.index))).into_iter();
    let topics = topics
        .map(|(topic, indexes)| AddPartitionsToTxnTopic::default().with_name(text(topic)).with_partitions(indexes));
    let request = AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(text(id))
        .with_v3_and_below_producer_id(identity.producer_id.into())
        .with_v3_and_below_producer_epoch(identity.epoch)
        .with_v3_and_below_topics(topics.collect());
    let coordinator = client.transaction_coordinator(id).await?;
    let coordinator = coordinator.up_to::<AddPartitionsToTxnRequest>(LAST_ADD_PARTITIONS_FOR_CLIENTS);
    let topics = client.ask(&coordinator, &request).await?.results_by_topic_v3_and_below;
    let codes = topics.iter().flat_map(|topic| &topic.results_by_partition).map(|it| it.partition_error_code);
    // All are added or none, and those that were not at fault say only that.
    let worst = codes.filter(|&code| code != 0).min_by_key(|&code| code == Code::OperationNotAttempted.code());
    Error::check(worst.unwrap_or(0), None)
}

pub(super) fn add_offsets(id: &str, identity: Identity, group: &str) -> AddOffsetsToTxnRequest {
    AddOffsetsToTxnRequest::default()
        .with_transactional_id(text(id))
        .with_producer_id(identity.producer_id.into())
        .with_producer_epoch(identity.epoch)
        .with_group_id(text(group))
}

pub(super) fn commit_offsets(
    coordinator: Connection,
    id: &str,
    identity: Identity,
    member: &Member,
    offsets: &Offsets,
) -> (Connection, TxnOffsetCommitRequest) {
    let partitions = offsets.iter().map(|(partition, committed)| {
        let commit = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(partition.index)
            .with_committed_offset(committed.offset)
            .with_committed_leader_epoch(committed.leader_epoch.unwrap_or(-1))
            .with_committed_metadata(Some(text(&committed.metadata)));
        (partition, commit)
    });
    let topics = by_topic(partitions).into_iter().map(|(topic, partitions)| {
        TxnOffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(partitions)
    });
    let request = TxnOffsetCommitRequest::default()
        .with_transactional_id(text(id))
        .with_producer_id(identity.producer_id.into())
        .with_producer_epoch(identity.epoch)
        .with_group_id(text(&member.group))
        .with_member_id(text(&member.id))
        .with_group_instance_id(member.instance_id.as_deref().map(text))
        .with_generation_id_or_member_epoch(member.generation)
        .with_topics(topics.collect());
    let coordinator = coordinator.up_to::<TxnOffsetCommitRequest>(LAST_OFFSET_COMMIT_WITH_NAMES);
    (identity.protocol.limit::<TxnOffsetCommitRequest>(coordinator, LAST_OLDER_OFFSET_COMMIT), request)
}

pub(super) fn first_offset_error(reply: &TxnOffsetCommitResponse) -> i16 {
    let mut codes = reply.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error_code);
    codes.find(|&code| code != 0).unwrap_or(0)
}

pub(super) fn end(coordinator: Connection, id: &str, identity: Identity, commit: bool) -> (Connection, EndTxnRequest) {
    let request = EndTxnRequest::default()
        .with_transactional_id(text(id))
        .with_producer_id(identity.producer_id.into())
        .with_producer_epoch(identity.epoch)
        .with_committed(commit);
    (identity.protocol.limit::<EndTxnRequest>(coordinator, LAST_OLDER_END_TXN), request)
}
