//! A group's committed offsets.

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};

use crate::error::only;
use crate::{Client, Error, TopicPartition, text};

/// Who commits an offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub group: String,
    pub id: String,
    pub generation: i32,
}

impl Member {
    /// Someone who has not joined, and so may commit only while the group has no members.
    pub fn outside(group: impl Into<String>) -> Member {
        Member { group: group.into(), id: String::new(), generation: -1 }
    }
}

impl Client {
    /// An attempt that timed out may still take effect later, even after a newer commit.
    pub async fn commit_offset(&self, member: &Member, partition: &TopicPartition, offset: i64) -> Result<(), Error> {
        self.retrying(|| async {
            let commit = OffsetCommitRequestPartition::default()
                .with_partition_index(partition.index)
                .with_committed_offset(offset);
            let topic = OffsetCommitRequestTopic::default()
                .with_name(text(&partition.topic))
                .with_topic_id(self.topic(&partition.topic).await?.topic_id)
                .with_partitions(vec![commit]);
            let request = OffsetCommitRequest::default()
                .with_group_id(text(&member.group))
                .with_member_id(text(&member.id))
                .with_generation_id_or_member_epoch(member.generation)
                .with_topics(vec![topic]);
            let reply = self.ask(&self.coordinator(&member.group).await?, &request).await?;
            Error::check(only(only(reply.topics)?.partitions)?.error_code, None)
        })
        .await
    }

    /// `None` if the group has never committed an offset for the partition.
    pub async fn committed_offset(&self, group: &str, partition: &TopicPartition) -> Result<Option<i64>, Error> {
        self.retrying(|| async {
            let topic = OffsetFetchRequestTopics::default()
                .with_name(text(&partition.topic))
                .with_topic_id(self.topic(&partition.topic).await?.topic_id)
                .with_partition_indexes(vec![partition.index]);
            let wanted = OffsetFetchRequestGroup::default().with_group_id(text(group)).with_topics(Some(vec![topic]));
            let request = OffsetFetchRequest::default().with_groups(vec![wanted]).with_require_stable(true);
            let reply = only(self.ask(&self.coordinator(group).await?, &request).await?.groups)?;
            Error::check(reply.error_code, None)?;
            let found = only(only(reply.topics)?.partitions)?;
            Error::check(found.error_code, None)?;
            Ok((found.committed_offset >= 0).then_some(found.committed_offset))
        })
        .await
    }
}
