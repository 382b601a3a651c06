//! The offsets of partitions and of groups.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::OffsetDeleteRequest;
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};

use super::{Admin, Each, indexes, owned, spread};
use crate::{Committed, Error, Isolation, ListedOffset, Member, Position, TopicPartition, text};

impl Admin {
    /// A search by time finds `None` if no record is that recent. A partition without a leader fails at once.
    pub async fn list_offsets(
        &self,
        partitions: &[TopicPartition],
        position: Position,
    ) -> Each<TopicPartition, Option<ListedOffset>> {
        self.each_at_its_leader(partitions.to_vec(), |leader, partitions| async move {
            let metadata = self.client.metadata();
            let query = |partition| {
                let epoch = metadata.partition(&partition).map_or(-1, |(_, state)| state.leader_epoch);
                (partition, epoch, position)
            };
            let queries: Vec<_> = partitions.into_iter().map(query).collect();
            Ok(Each::from_iter(self.client.list_offsets_at(leader, &queries, Isolation::ReadUncommitted).await?))
        })
        .await
    }

    /// All that each group has committed. A group that does not exist has committed nothing.
    pub async fn group_offsets(&self, groups: &[impl AsRef<str>]) -> Each<String, BTreeMap<TopicPartition, Committed>> {
        self.each_alone(owned(groups), |group| async move { self.client.try_committed(&group, None).await }).await
    }

    /// A group that has members refuses, with `UnknownMemberId`.
    pub async fn alter_group_offsets(
        &self,
        groups: &BTreeMap<String, BTreeMap<TopicPartition, Committed>>,
    ) -> Each<String, ()> {
        self.each_alone(groups.keys().cloned(), |group| async move {
            self.client
                .try_commit(&Member::outside(&group), &groups[&group], self.client.config().request_timeout)
                .await
        })
        .await
    }

    /// The outer error is about the group. A topic that a member subscribes to fails with `GroupSubscribedToTopic`.
    pub async fn delete_group_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Each<TopicPartition, ()>, Error> {
        let partitions = Vec::from_iter(BTreeSet::from_iter(partitions.iter().cloned()));
        let topics = indexes(&partitions).map(|(topic, indexes)| {
            let named = indexes.into_iter().map(|at| OffsetDeleteRequestPartition::default().with_partition_index(at));
            OffsetDeleteRequestTopic::default().with_name(topic).with_partitions(named.collect())
        });
        let request = &OffsetDeleteRequest::default().with_group_id(text(group)).with_topics(topics.collect());
        let ask = || async move {
            let reply = self.client.ask(&self.client.coordinator(group).await?, request).await?;
            Error::check(reply.error_code, None).map(|()| reply.topics)
        };
        let mut results = Each::new();
        for topic in self.client.retrying(ask).await? {
            for told in topic.partitions {
                let deleted = Error::check(told.error_code, None);
                results.insert(TopicPartition::new(topic.name.as_str(), told.partition_index), deleted);
            }
        }
        Ok(spread(&partitions, Ok(results)))
    }
}
