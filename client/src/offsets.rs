//! Offsets: the ones that a log has, and the ones that a group has committed.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::{ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest};

use crate::error::only;
use crate::metadata::by_topic;
use crate::{Client, Error, TopicPartition, known, text};

/// The replica id of whoever is not a broker.
pub(crate) const NOT_A_REPLICA: i32 = -1;
/// Later versions of OffsetCommit and OffsetFetch know topics only by id, which takes a look-up first.
const LAST_WITH_NAMES: i16 = 9;

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Earliest,
    /// Where what may be read ends.
    Latest,
    /// The first record stamped at or after this time. ListOffsets reads negative times as further commands.
    Time(i64),
}

impl Position {
    /// As ListOffsets numbers it.
    pub fn timestamp(self) -> i64 {
        match self {
            Position::Earliest => -2,
            Position::Latest => -1,
            Position::Time(timestamp) => timestamp,
        }
    }
}

/// Whether the records of open and aborted transactions may be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    #[default]
    ReadUncommitted = 0,
    ReadCommitted = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListedOffset {
    pub offset: i64,
    /// The record's, if the search was by time. Otherwise -1.
    pub timestamp: i64,
    pub leader_epoch: Option<i32>,
}

/// Where a group goes on reading a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    /// Of the next record to read.
    pub offset: i64,
    /// Of the last record that was read. With it, the next reader can tell if the log has since been cut.
    pub leader_epoch: Option<i32>,
    pub metadata: String,
}

impl From<i64> for Committed {
    fn from(offset: i64) -> Committed {
        Committed { offset, leader_epoch: None, metadata: String::new() }
    }
}

/// Who commits an offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub group: String,
    pub id: String,
    pub instance_id: Option<String>,
    pub generation: i32,
}

impl Member {
    /// Someone who has not joined, and so may commit only while the group has no members.
    pub fn outside(group: impl Into<String>) -> Member {
        Member { group: group.into(), id: String::new(), instance_id: None, generation: -1 }
    }
}

/// A partition to look into, the leader epoch to ask under, and what to look for.
pub(crate) type OffsetQuery = (TopicPartition, i32, Position);
pub(crate) type OffsetAnswer = (TopicPartition, Result<Option<ListedOffset>, Error>);

impl Client {
    /// Asks each leader once for all of its partitions. A search by time finds `None` if no record is that recent.
    pub async fn list_offsets(
        &self,
        wanted: &[(TopicPartition, Position)],
        isolation: Isolation,
    ) -> Result<BTreeMap<TopicPartition, Option<ListedOffset>>, Error> {
        let wanted: BTreeMap<_, _> = wanted.iter().cloned().collect();
        self.retrying(|| async {
            let metadata = self.metadata_of(wanted.keys().map(|partition| partition.topic.as_str())).await?;
            let mut by_leader = BTreeMap::<_, Vec<_>>::new();
            for (partition, &position) in &wanted {
                let (_, state) = metadata.partition(partition)?;
                let leader = state.leader.ok_or(ResponseError::LeaderNotAvailable)?;
                by_leader.entry(leader).or_default().push((partition.clone(), state.leader_epoch, position));
            }
            let asked = by_leader.iter().map(|(&leader, queries)| self.list_offsets_at(leader, queries, isolation));
            let answers = try_join_all(asked).await?.into_iter().flatten();
            answers.map(|(partition, found)| Ok((partition, found?))).collect()
        })
        .await
    }

    pub async fn list_offset(&self, partition: &TopicPartition, position: Position) -> Result<i64, Error> {
        let found = self.list_offsets(&[(partition.clone(), position)], Isolation::default()).await?;
        Ok(only(found.into_values().collect())?.map_or(-1, |found| found.offset))
    }

    /// Makes one attempt at one broker.
    pub(crate) async fn list_offsets_at(
        &self,
        broker: i32,
        queries: &[OffsetQuery],
        isolation: Isolation,
    ) -> Result<Vec<OffsetAnswer>, Error> {
        let partitions = queries.iter().map(|(partition, epoch, position)| {
            let wanted = ListOffsetsPartition::default().with_partition_index(partition.index);
            (partition, wanted.with_current_leader_epoch(*epoch).with_timestamp(position.timestamp()))
        });
        let topics = by_topic(partitions)
            .into_iter()
            .map(|(topic, partitions)| ListOffsetsTopic::default().with_name(text(topic)).with_partitions(partitions));
        let request = ListOffsetsRequest::default()
            .with_replica_id(NOT_A_REPLICA.into())
            .with_isolation_level(isolation as i8)
            .with_timeout_ms(self.broker_timeout_ms())
            .with_topics(topics.collect());
        let reply = self.ask(&self.broker(broker).await?, &request).await?;
        let answers = reply.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|found| {
                let leader_epoch = known(found.leader_epoch);
                let listed = ListedOffset { offset: found.offset, timestamp: found.timestamp, leader_epoch };
                let listed = Error::check(found.error_code, None).map(|()| (found.offset >= 0).then_some(listed));
                (TopicPartition::new(topic.name.as_str(), found.partition_index), listed)
            })
        });
        Ok(answers.collect())
    }

    /// An attempt that timed out may still take effect later, even after a newer commit.
    pub async fn commit_offsets(
        &self,
        member: &Member,
        offsets: &BTreeMap<TopicPartition, Committed>,
    ) -> Result<(), Error> {
        self.retrying(|| self.try_commit(member, offsets, self.config().request_timeout)).await
    }

    pub async fn commit_offset(&self, member: &Member, partition: &TopicPartition, offset: i64) -> Result<(), Error> {
        self.commit_offsets(member, &BTreeMap::from([(partition.clone(), offset.into())])).await
    }

    /// Makes one attempt.
    pub(crate) async fn try_commit(
        &self,
        member: &Member,
        offsets: &BTreeMap<TopicPartition, Committed>,
        within: Duration,
    ) -> Result<(), Error> {
        let partitions = offsets.iter().map(|(partition, committed)| {
            let commit = OffsetCommitRequestPartition::default()
                .with_partition_index(partition.index)
                .with_committed_offset(committed.offset)
                .with_committed_leader_epoch(committed.leader_epoch.unwrap_or(-1))
                .with_committed_metadata(Some(text(&committed.metadata)));
            (partition, commit)
        });
        let topics = by_topic(partitions).into_iter().map(|(topic, partitions)| {
            OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(partitions)
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(text(&member.group))
            .with_member_id(text(&member.id))
            .with_group_instance_id(member.instance_id.as_deref().map(text))
            .with_generation_id_or_member_epoch(member.generation)
            .with_topics(topics.collect());
        let coordinator = self.coordinator(&member.group).await?.up_to::<OffsetCommitRequest>(LAST_WITH_NAMES);
        let reply = self.ask_within(&coordinator, &request, within).await?;
        reply.topics.iter().flat_map(|topic| &topic.partitions).try_for_each(|done| Error::check(done.error_code, None))
    }

    /// Of these partitions, or of all. Those for which the group has never committed are left out.
    pub async fn committed_offsets(
        &self,
        group: &str,
        partitions: Option<&[TopicPartition]>,
    ) -> Result<BTreeMap<TopicPartition, Committed>, Error> {
        self.retrying(|| self.try_committed(group, partitions)).await
    }

    pub async fn committed_offset(&self, group: &str, partition: &TopicPartition) -> Result<Option<i64>, Error> {
        let found = self.committed_offsets(group, Some(std::slice::from_ref(partition))).await?;
        Ok(found.get(partition).map(|committed| committed.offset))
    }

    /// Makes one attempt.
    pub(crate) async fn try_committed(
        &self,
        group: &str,
        partitions: Option<&[TopicPartition]>,
    ) -> Result<BTreeMap<TopicPartition, Committed>, Error> {
        let topics = partitions.map(|partitions| {
            let topics = by_topic(partitions.iter().map(|partition| (partition, partition.index))).into_iter();
            let wanted = |topic| OffsetFetchRequestTopics::default().with_name(text(topic));
            topics.map(|(topic, indexes)| wanted(topic).with_partition_indexes(indexes)).collect()
        });
        let wanted = OffsetFetchRequestGroup::default().with_group_id(text(group)).with_topics(topics);
        let request = OffsetFetchRequest::default().with_groups(vec![wanted]).with_require_stable(true);
        let coordinator = self.coordinator(group).await?.up_to::<OffsetFetchRequest>(LAST_WITH_NAMES);
        let reply = only(self.ask(&coordinator, &request).await?.groups)?;
        Error::check(reply.error_code, None)?;
        let mut offsets = BTreeMap::new();
        for topic in reply.topics {
            for found in topic.partitions {
                Error::check(found.error_code, None)?;
                if found.committed_offset >= 0 {
                    let committed = Committed {
                        offset: found.committed_offset,
                        leader_epoch: known(found.committed_leader_epoch),
                        metadata: found.metadata.unwrap_or_default().to_string(),
                    };
                    offsets.insert(TopicPartition::new(topic.name.as_str(), found.partition_index), committed);
                }
            }
        }
        Ok(offsets)
    }
}
