//! The offsets of partitions and of groups.

use std::collections::BTreeMap;

use futures::future::join_all;
use kafka_protocol::ResponseError;

use super::{Admin, Each, owned, spread};
use crate::{Committed, Error, Isolation, ListedOffset, Member, Position, TopicPartition};

impl Admin {
    /// A search by time finds `None` if no record is that recent. A partition without a leader fails at once.
    pub async fn list_offsets(
        &self,
        partitions: &[TopicPartition],
        position: Position,
    ) -> Each<TopicPartition, Option<ListedOffset>> {
        self.each(partitions.to_vec(), |partitions| async move {
            let topics: Vec<&str> = partitions.iter().map(|partition| partition.topic.as_str()).collect();
            let metadata = self.client.metadata_of(topics).await?;
            let route = |partition: &TopicPartition| -> Result<_, Error> {
                let (_, state) = metadata.partition(partition)?;
                Ok((state.leader.ok_or(ResponseError::LeaderNotAvailable)?, state.leader_epoch))
            };
            let (mut results, mut by_leader) = (Each::new(), BTreeMap::<_, Vec<_>>::new());
            for partition in partitions {
                match route(&partition) {
                    Ok((leader, epoch)) => by_leader.entry(leader).or_default().push((partition, epoch, position)),
                    Err(error) => drop(results.insert(partition, Err(error))),
                }
            }
            let asked = by_leader.into_iter().map(|(leader, queries)| async move {
                let reply = self.client.list_offsets_at(leader, &queries, Isolation::ReadUncommitted).await;
                let partitions: Vec<_> = queries.into_iter().map(|(partition, ..)| partition).collect();
                spread(&partitions, reply.map(Each::from_iter))
            });
            results.extend(join_all(asked).await.into_iter().flatten());
            Ok(results)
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
}
