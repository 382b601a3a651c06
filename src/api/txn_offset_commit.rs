//! TxnOffsetCommit: offsets that take effect if, and when, a transaction commits. It goes to the group's coordinator.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_response::*;
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use logboom_raft::coordination::{CommittedOffset, InTransaction, Producer};
use logboom_storage::PartitionId;

use super::Context;
use super::failure::error_code;
use super::offset_commit::Asked;
use super::partition::TopicKey;
use crate::groups::{Committer, Identity, Via};
use crate::transactions::rules::Protocol;
use crate::transactions::{admission, offsets_partition};

const FIRST_WITH_LOAD_ERRORS: i16 = 2;
const FIRST_WITH_ABORTABLE: i16 = 4;
const FIRST_WITH_KIP_890: i16 = 5;
const FIRST_WITH_TOPIC_IDS: i16 = 6;
const FIRST_WITH_GROUP_ERRORS: i16 = 6;

pub async fn handle(context: &Context, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let (image, mut offsets) = (context.broker.image(), Vec::new());
    let topics = request.topics.iter().map(|asked| {
        let topic = TopicKey::new(context.version >= FIRST_WITH_TOPIC_IDS, &asked.name, asked.topic_id).find(&image);
        let partitions = asked.partitions.iter().map(|partition| {
            let asked = Asked {
                index: partition.partition_index,
                offset: partition.committed_offset,
                leader_epoch: partition.committed_leader_epoch,
                metadata: partition.committed_metadata.as_deref(),
            };
            let accepted = topic.and_then(|topic| asked.check(context, topic, None)).map(|offset| offsets.push(offset));
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(error_code(&accepted))
        });
        TxnOffsetCommitResponseTopic::default()
            .with_name(asked.name.clone())
            .with_topic_id(asked.topic_id)
            .with_partitions(partitions.collect())
    });
    let mut topics: Vec<_> = topics.collect();
    if !offsets.is_empty() {
        let error = error_code(&commit(context, &request, offsets).await.map_err(|error| downgrade(context, error)));
        let accepted = topics.iter_mut().flat_map(|topic| &mut topic.partitions).filter(|each| each.error_code == 0);
        accepted.for_each(|partition| partition.error_code = error);
    }
    TxnOffsetCommitResponse::default().with_topics(topics)
}

async fn commit(
    context: &Context,
    request: &TxnOffsetCommitRequest,
    offsets: Vec<(PartitionId, CommittedOffset)>,
) -> Result<(), ResponseError> {
    let (broker, id, group) = (&context.broker, &request.transactional_id, &request.group_id);
    let from = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let (partition, protocol) = ([offsets_partition(group)], Protocol::of(context.version, FIRST_WITH_KIP_890));
    let refuse = |error| {
        admission::for_writer(error, context.version >= FIRST_WITH_ABORTABLE, ResponseError::CoordinatorLoadInProgress)
    };
    broker.groups.check_coordinates(group)?;
    let serial = admission::admit(broker, id, from, &partition, protocol).await[0].map_err(refuse)?;

    let member = Identity { member_id: &request.member_id, instance_id: request.group_instance_id.as_deref() };
    let by = Committer { from: member, epoch: request.generation_id_or_member_epoch, via: Via::Transaction };
    let within = InTransaction { id: id.as_str().into(), producer_id: from.id, serial };
    broker.groups.commit_within(within, group, by, offsets).await?;

    // Replay has dropped the offsets if their transaction had ended by then.
    match admission::verify_locally(broker, id, from, &partition)[0].map_err(refuse)? {
        ongoing if ongoing == serial => Ok(()),
        // The serial came from a replay that lagged, and the offsets may well be meant for the next transaction.
        _ => Err(ResponseError::CoordinatorLoadInProgress),
    }
}

fn downgrade(context: &Context, error: ResponseError) -> ResponseError {
    use ResponseError::*;
    match error {
        GroupIdNotFound | StaleMemberEpoch if context.version < FIRST_WITH_GROUP_ERRORS => IllegalGeneration,
        CoordinatorLoadInProgress if context.version < FIRST_WITH_LOAD_ERRORS => CoordinatorNotAvailable,
        other => other,
    }
}
