//! Offsets that were committed inside a transaction which has not ended.
//!
//! They belong to two slots at once, the group's and the transactional id's, so they are kept beside both.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use logboom_storage::{Outcome, PartitionId, TopicId};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::CommittedOffset;

const FIRST_PARTITION: PartitionId = PartitionId { topic: TopicId(Uuid::nil()), index: i32::MIN };

type Key = (Arc<str>, PartitionId);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingOffset {
    producer_id: i64,
    /// `None` once a later commit has taken effect. As in Kafka, the one that was made last stands, whichever
    /// transaction ends last.
    committed: Option<CommittedOffset>,
}

/// A clone shares its data with the original.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PendingOffsets {
    /// By group and partition, oldest first.
    pub(super) queues: OrdMap<Key, Vec<PendingOffset>>,
    by_producer: OrdSet<(i64, Key)>,
}

impl PendingOffsets {
    /// Whether a transaction may yet change the group's offset in this partition.
    pub fn contains(&self, group: &Arc<str>, partition: PartitionId) -> bool {
        self.queues.contains_key(&(group.clone(), partition))
    }

    pub(super) fn add(&mut self, producer_id: i64, key: Key, committed: CommittedOffset) {
        let queue = self.queues.entry(key.clone()).or_default();
        queue.retain(|pending| pending.producer_id != producer_id);
        queue.push(PendingOffset { producer_id, committed: Some(committed) });
        self.by_producer.insert((producer_id, key));
    }

    pub(super) fn restore(&mut self, key: Key, queue: Vec<PendingOffset>) {
        self.by_producer.extend(queue.iter().map(|pending| (pending.producer_id, key.clone())));
        self.queues.insert(key, queue);
    }

    /// The group's offsets in these partitions were set outside any transaction.
    pub(super) fn overrule(&mut self, group: &Arc<str>, partitions: impl Iterator<Item = PartitionId>) {
        for partition in partitions {
            if self.contains(group, partition) {
                overrule(&mut self.queues[&(group.clone(), partition)]);
            }
        }
    }

    /// The group's offsets in these partitions were deleted.
    pub(super) fn discard(&mut self, group: &Arc<str>, partitions: &[PartitionId]) {
        for key in partitions.iter().map(|&partition| (group.clone(), partition)) {
            for pending in self.queues.remove(&key).unwrap_or_default() {
                self.by_producer.remove(&(pending.producer_id, key.clone()));
            }
        }
    }

    pub(super) fn partitions_of(&self, group: &Arc<str>) -> Vec<PartitionId> {
        let keys = self.queues.range((group.clone(), FIRST_PARTITION)..).map(|(key, _)| key);
        keys.take_while(|(other, _)| other == group).map(|&(_, partition)| partition).collect()
    }

    /// Removes a producer's offsets, and returns by group those that now take effect.
    pub(super) fn settle(
        &mut self,
        producer_id: i64,
        outcome: Outcome,
    ) -> BTreeMap<Arc<str>, Vec<(PartitionId, CommittedOffset)>> {
        let mut effective: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let own = self.by_producer.range((producer_id, (Arc::default(), FIRST_PARTITION))..);
        for (_, key) in own.take_while(|(id, _)| *id == producer_id).cloned().collect::<Vec<_>>() {
            self.by_producer.remove(&(producer_id, key.clone()));
            let mut queue = self.queues.remove(&key).unwrap_or_default();
            if let Some(at) = queue.iter().position(|pending| pending.producer_id == producer_id)
                && let (Some(committed), Outcome::Commit) = (queue.remove(at).committed, outcome)
            {
                overrule(&mut queue[..at]);
                effective.entry(key.0.clone()).or_default().push((key.1, committed));
            }
            if !queue.is_empty() {
                self.queues.insert(key, queue);
            }
        }
        effective
    }
}

fn overrule(earlier: &mut [PendingOffset]) {
    earlier.iter_mut().for_each(|pending| pending.committed = None);
}
