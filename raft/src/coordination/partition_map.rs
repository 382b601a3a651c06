//! Partitions with a value for each, gathered by topic as they are on the wire, so that a topic's id is stored once.

use logboom_storage::{PartitionId, TopicId};
use serde::{Deserialize, Serialize};

/// Sorted by topic and index. It is built whole, by `collect`, and a partition given twice counts once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionMap<T>(Vec<(TopicId, Vec<(i32, T)>)>);

pub type PartitionSet = PartitionMap<()>;

impl<T: Copy> PartitionMap<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, partition: PartitionId) -> Option<T> {
        let (_, entries) = &self.0[self.0.binary_search_by_key(&partition.topic, |(topic, _)| *topic).ok()?];
        Some(entries[entries.binary_search_by_key(&partition.index, |(index, _)| *index).ok()?].1)
    }

    pub fn contains(&self, partition: PartitionId) -> bool {
        self.get(partition).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (PartitionId, T)> {
        (self.0.iter()).flat_map(|&(topic, ref entries)| {
            entries.iter().map(move |&(index, value)| (PartitionId { topic, index }, value))
        })
    }

    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.iter().map(|(partition, _)| partition)
    }

    /// Each topic, with its partitions' indexes and their values.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = (TopicId, Vec<i32>, Vec<T>)> {
        self.0.iter().map(|(topic, entries)| {
            let (indexes, values) = entries.iter().copied().unzip();
            (*topic, indexes, values)
        })
    }
}

impl<T: Copy> FromIterator<(PartitionId, T)> for PartitionMap<T> {
    fn from_iter<I: IntoIterator<Item = (PartitionId, T)>>(entries: I) -> PartitionMap<T> {
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|(partition, _)| *partition);
        entries.dedup_by_key(|(partition, _)| *partition);
        let topics = entries.chunk_by(|(a, _), (b, _)| a.topic == b.topic).map(|topic| {
            (topic[0].0.topic, topic.iter().map(|&(partition, value)| (partition.index, value)).collect())
        });
        PartitionMap(topics.collect())
    }
}

impl FromIterator<PartitionId> for PartitionSet {
    fn from_iter<I: IntoIterator<Item = PartitionId>>(partitions: I) -> PartitionSet {
        partitions.into_iter().map(|partition| (partition, ())).collect()
    }
}
