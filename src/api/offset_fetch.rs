//! OffsetFetch: reads groups' committed offsets.
//!
//! Before version 8 a request names one group. It is answered as a batch of one, and then put in the older form.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use logboom_raft::coordination::{PendingOffsets, StoredGroup, StoredOffset};
use logboom_storage::{PartitionId, TopicId};

use super::failure::error_code;
use super::{Context, text};
use crate::groups::CaughtUp;

/// A short request can ask for the same long metadata again and again. Stock clients refuse a larger reply.
const MAX_REPLY_BYTES: usize = 100 << 20;

pub async fn handle(context: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let caught_up = context.broker.groups.catch_up().await;
    // Taken before the offsets are: a transaction that commits between the two must not be missing from both.
    let pending = request.require_stable.then(|| context.broker.quorum.coordination(|state| state.pending().clone()));
    let mut reader =
        caught_up.map(|offsets| Reader { offsets, pending, version: context.version, room: MAX_REPLY_BYTES });
    let mut read = |asked: &OffsetFetchRequestGroup| reader.as_mut().map_err(|error| *error)?.group(asked);
    if context.version >= 8 {
        let groups = request.groups.into_iter().map(|asked| {
            let topics = read(&asked);
            OffsetFetchResponseGroup::default()
                .with_group_id(asked.group_id)
                .with_error_code(error_code(&topics))
                .with_topics(topics.unwrap_or_default())
        });
        return OffsetFetchResponse::default().with_groups(groups.collect());
    }

    let asked = batch_of_one(request);
    let topics = match read(&asked) {
        Ok(topics) => topics,
        // Version 1 has room for an error only beside each partition.
        Err(error) if context.version < 2 => asked.topics.iter().flatten().map(|topic| refuse(topic, error)).collect(),
        Err(error) => return OffsetFetchResponse::default().with_error_code(error.code()),
    };
    OffsetFetchResponse::default().with_topics(topics.into_iter().map(older_form).collect())
}

struct Reader<'a> {
    offsets: CaughtUp<'a>,
    /// If the client asked for stable offsets only.
    pending: Option<PendingOffsets>,
    version: i16,
    room: usize,
}

impl Reader<'_> {
    /// A group that does not exist is one that has committed nothing.
    fn group(&mut self, asked: &OffsetFetchRequestGroup) -> Result<Vec<OffsetFetchResponseTopics>, ResponseError> {
        self.offsets.admit(&asked.group_id, asked.member_id.as_deref(), asked.member_epoch)?;
        let slot = self.offsets.slot_of(&asked.group_id)?;
        let (name, group) = (Arc::from(asked.group_id.as_str()), slot.group(&asked.group_id));
        if let Some(topics) = &asked.topics {
            return topics.iter().map(|topic| self.topic(&name, group, topic)).collect();
        }
        // One offset at a time, so that the work ends with the room, however often a request names a large group.
        let mut topics: Vec<OffsetFetchResponseTopics> = Vec::new();
        for offset in group.into_iter().flat_map(StoredGroup::offsets) {
            let (id, partition) = (offset.partition.topic.0, self.partition(&name, offset.partition, Some(offset))?);
            match topics.last_mut().filter(|topic| topic.topic_id == id) {
                Some(topic) => topic.partitions.push(partition),
                None => {
                    let topic = OffsetFetchResponseTopics::default().with_name(text(offset.topic)).with_topic_id(id);
                    topics.push(topic.with_partitions(vec![partition]));
                }
            }
        }
        Ok(topics)
    }

    fn topic(
        &mut self,
        name: &Arc<str>,
        group: Option<StoredGroup>,
        asked: &OffsetFetchRequestTopics,
    ) -> Result<OffsetFetchResponseTopics, ResponseError> {
        let image = &self.offsets.image;
        let topic =
            if self.version < 10 { image.topic_named(&asked.name) } else { image.topic(TopicId(asked.topic_id)) };
        let topic = topic.map(|topic| topic.id);
        if topic.is_none() && self.version >= 10 {
            return Ok(refuse(asked, ResponseError::UnknownTopicId));
        }
        let partitions = asked.partition_indexes.iter().map(|&index| {
            let Some(id) = topic.map(|topic| PartitionId { topic, index }) else { return Ok(no_offset(index)) };
            self.partition(name, id, group.and_then(|group| group.offset(id)))
        });
        Ok(reply_to(asked, partitions.collect::<Result<_, _>>()?))
    }

    fn partition(
        &mut self,
        group: &Arc<str>,
        id: PartitionId,
        stored: Option<StoredOffset>,
    ) -> Result<OffsetFetchResponsePartitions, ResponseError> {
        let index = id.index;
        if self.pending.as_ref().is_some_and(|pending| pending.contains(group, id)) {
            return Ok(no_offset(index).with_error_code(ResponseError::UnstableOffsetCommit.code()));
        }
        let Some(StoredOffset { committed, .. }) = stored else { return Ok(no_offset(index)) };
        let bytes = size_of::<OffsetFetchResponsePartitions>() + committed.metadata.len();
        self.room = self.room.checked_sub(bytes).ok_or(ResponseError::InvalidRequest)?;
        Ok(no_offset(index)
            .with_committed_offset(committed.offset.0)
            .with_committed_leader_epoch(committed.leader_epoch.map_or(-1, |epoch| epoch.0))
            .with_metadata(Some(text(&committed.metadata))))
    }
}

fn no_offset(index: i32) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default().with_partition_index(index).with_committed_offset(-1)
}

fn refuse(asked: &OffsetFetchRequestTopics, error: ResponseError) -> OffsetFetchResponseTopics {
    reply_to(
        asked,
        asked.partition_indexes.iter().map(|&index| no_offset(index).with_error_code(error.code())).collect(),
    )
}

fn reply_to(
    asked: &OffsetFetchRequestTopics,
    partitions: Vec<OffsetFetchResponsePartitions>,
) -> OffsetFetchResponseTopics {
    OffsetFetchResponseTopics::default()
        .with_name(asked.name.clone())
        .with_topic_id(asked.topic_id)
        .with_partitions(partitions)
}

fn batch_of_one(request: OffsetFetchRequest) -> OffsetFetchRequestGroup {
    let topics = request.topics.map(|topics| {
        let topics = topics.into_iter().map(|topic| {
            OffsetFetchRequestTopics::default().with_name(topic.name).with_partition_indexes(topic.partition_indexes)
        });
        topics.collect()
    });
    OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_topics(topics)
}

fn older_form(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
