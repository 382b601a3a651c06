//! OffsetCommit: records where a group will resume reading.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use logboom_raft::Image;
use logboom_raft::cluster::Topic;
use logboom_raft::coordination::CommittedOffset;
use logboom_storage::{Offset, PartitionId, Timestamp, TopicId};

use super::Context;
use super::failure::error_code;
use super::partition::epoch;
use crate::groups::{Committer, Identity, Via};

pub async fn handle(context: &Context, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let (offsets, mut topics) = read(context, &request);
    if !offsets.is_empty() {
        let from = Identity { member_id: &request.member_id, instance_id: request.group_instance_id.as_deref() };
        let via = Via::OffsetCommit { version: context.version };
        let by = Committer { from, epoch: request.generation_id_or_member_epoch, via };
        let error = match context.broker.groups.commit(&request.group_id, by, offsets).await {
            Err(ResponseError::GroupIdNotFound) if context.version < 9 => ResponseError::IllegalGeneration.code(),
            result => error_code(&result),
        };
        let accepted = topics.iter_mut().flat_map(|topic| &mut topic.partitions).filter(|each| each.error_code == 0);
        accepted.for_each(|partition| partition.error_code = error);
    }
    OffsetCommitResponse::default().with_topics(topics)
}

/// The offsets that are fit to commit, and a reply that has an error for each of the others.
fn read(
    context: &Context,
    request: &OffsetCommitRequest,
) -> (Vec<(PartitionId, CommittedOffset)>, Vec<OffsetCommitResponseTopic>) {
    let broker = &context.broker;
    let image = broker.image();
    let expires = (request.retention_time_ms != -1)
        .then(|| Timestamp(broker.env.clock.unix_millis().saturating_add(request.retention_time_ms)));
    let check = |topic: &Topic, partition: &OffsetCommitRequestPartition| {
        let asked = Asked {
            index: partition.partition_index,
            offset: partition.committed_offset,
            leader_epoch: partition.committed_leader_epoch,
            metadata: partition.committed_metadata.as_deref(),
        };
        asked.check(context, topic, expires)
    };

    let mut offsets = Vec::with_capacity(request.topics.iter().map(|topic| topic.partitions.len()).sum());
    let replies = request.topics.iter().map(|asked| {
        let topic = find_topic(&image, context.version, asked);
        let partitions = asked.partitions.iter().map(|partition| {
            let accepted = topic.and_then(|topic| check(topic, partition)).map(|offset| offsets.push(offset));
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(error_code(&accepted))
        });
        OffsetCommitResponseTopic::default()
            .with_name(asked.name.clone())
            .with_topic_id(asked.topic_id)
            .with_partitions(partitions.collect())
    });
    let replies = replies.collect();
    (offsets, replies)
}

/// One offset, as a request gives it.
pub struct Asked<'a> {
    pub index: i32,
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Option<&'a str>,
}

impl Asked<'_> {
    pub fn check(
        self,
        context: &Context,
        topic: &Topic,
        expires: Option<Timestamp>,
    ) -> Result<(PartitionId, CommittedOffset), ResponseError> {
        topic.partition(self.index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        let metadata = self.metadata.unwrap_or_default();
        // Kafka counts as Java does.
        if metadata.encode_utf16().count() > context.broker.groups.max_offset_metadata_bytes() {
            return Err(ResponseError::OffsetMetadataTooLarge);
        }
        let (offset, leader_epoch) = (Offset(self.offset), epoch(self.leader_epoch));
        let committed = CommittedOffset { offset, leader_epoch, metadata: metadata.into(), expires };
        Ok((PartitionId { topic: topic.id, index: self.index }, committed))
    }
}

fn find_topic<'a>(
    image: &'a Image,
    version: i16,
    asked: &OffsetCommitRequestTopic,
) -> Result<&'a Topic, ResponseError> {
    match version {
        ..10 => image.topic_named(&asked.name).ok_or(ResponseError::UnknownTopicOrPartition),
        10.. => image.topic(TopicId(asked.topic_id)).ok_or(ResponseError::UnknownTopicId),
    }
}
