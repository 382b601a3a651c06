//! The groups of one slot: its changes, indexed by what they are about.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use logboom_storage::{Offset, PartitionId, Timestamp, TopicId};

use super::changes::{Change, Changes, Value};
use super::consumer::Subject;
use super::{CommittedOffset, CoordinationRecord, Fact, Generation};
use crate::Image;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlotState {
    pub(super) changes: Changes,
    /// A group exists while it has a generation, a fact or an offset.
    groups: OrdMap<Arc<str>, GroupIndex>,
    /// The offsets again, by partition, so that deleting a topic visits only the groups that read it.
    readers: OrdSet<(PartitionId, Arc<str>)>,
}

/// The numbers of a group's changes, tombstones left out.
#[derive(Clone, Debug, Default, PartialEq)]
struct GroupIndex {
    generation: Option<Offset>,
    facts: OrdMap<Subject, Offset>,
    offsets: OrdMap<PartitionId, Offset>,
}

impl GroupIndex {
    /// The last change to who the members are, or to what they subscribe to.
    fn last_rebalance(&self) -> Option<Offset> {
        self.generation.or_else(|| self.facts.get(&Subject::Epoch).copied())
    }
}

impl SlotState {
    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    pub fn group(&self, id: &str) -> Option<StoredGroup<'_>> {
        self.groups.get_key_value(id).map(|(id, index)| StoredGroup { id, index, changes: &self.changes })
    }

    pub fn groups(&self) -> impl Iterator<Item = StoredGroup<'_>> {
        self.groups.iter().map(|(id, index)| StoredGroup { id, index, changes: &self.changes })
    }

    pub(super) fn replay(&mut self, record: &CoordinationRecord, image: &Image) {
        let at = match record {
            CoordinationRecord::OffsetsCommitted { group, at, offsets } => {
                for (partition, committed) in offsets {
                    // The topic may have been deleted while the commit was on its way.
                    let Some(topic) = image.topic(partition.topic) else { continue };
                    let (topic, committed) = (topic.name.clone(), Some(committed.clone()));
                    self.append(group, *at, Value::Offset { topic, partition: *partition, committed });
                }
                at
            }
            CoordinationRecord::GenerationStored { group, at, generation } => {
                self.delete_facts(group, *at);
                self.append(group, *at, Value::Generation(Some(generation.clone())));
                at
            }
            CoordinationRecord::OffsetsExpired { group, at, partitions, seen } => {
                self.expire(group, *at, partitions, *seen);
                at
            }
            CoordinationRecord::GroupDeleted { group, at } => {
                self.delete_group(group, *at);
                at
            }
            CoordinationRecord::Transaction { .. } | CoordinationRecord::OffsetsPending { .. } => return,
            CoordinationRecord::ConsumerGroupChanged { group, at, afresh, facts } => {
                if *afresh && self.groups.contains_key(group) {
                    self.delete_membership(group, *at);
                }
                facts.iter().for_each(|fact| self.append(group, *at, Value::Consumer(fact.clone())));
                at
            }
            CoordinationRecord::OffsetsDeleted { group, at, partitions } => {
                let existed = self.groups.contains_key(group);
                partitions.iter().for_each(|&partition| self.delete_offset(group, *at, partition));
                if existed && !self.groups.contains_key(group) {
                    self.append(group, *at, Value::Generation(Some(Arc::default())));
                }
                at
            }
        };
        self.changes.sweep(*at);
    }

    pub(super) fn forget_topic(&mut self, topic: TopicId) {
        let first = (PartitionId { topic, index: i32::MIN }, Arc::default());
        let readers = self.readers.range(first..).take_while(|(partition, _)| partition.topic == topic);
        for (partition, group) in readers.cloned().collect::<Vec<_>>() {
            self.delete_offset(&group, self.changes.latest_time(), partition);
        }
    }

    fn expire(&mut self, group: &Arc<str>, at: Timestamp, partitions: &[PartitionId], seen: Offset) {
        let Some(index) = self.groups.get(group).cloned() else { return };
        if index.last_rebalance().is_some_and(|number| number >= seen) {
            return;
        }
        for partition in partitions {
            if index.offsets.get(partition).is_some_and(|&number| number < seen) {
                self.delete_offset(group, at, *partition);
            }
        }
        if self.group(group).is_some_and(|group| group.is_unused()) {
            self.delete_group(group, at);
        }
    }

    fn delete_group(&mut self, group: &Arc<str>, at: Timestamp) {
        let Some(index) = self.groups.get(group).cloned() else { return };
        for partition in index.offsets.keys() {
            self.delete_offset(group, at, *partition);
        }
        self.delete_membership(group, at);
    }

    /// As in Kafka, a group that only ever committed offsets counts as a classic one.
    fn delete_membership(&mut self, group: &Arc<str>, at: Timestamp) {
        if self.group(group).is_some_and(StoredGroup::is_consumer_group) {
            self.delete_facts(group, at);
        } else {
            self.append(group, at, Value::Generation(None));
        }
    }

    fn delete_facts(&mut self, group: &Arc<str>, at: Timestamp) {
        let Some(facts) = self.groups.get(group).map(|index| index.facts.clone()) else { return };
        for subject in facts.keys().rev() {
            self.append(group, at, Value::Consumer(subject.clone().tombstone()));
        }
    }

    fn delete_offset(&mut self, group: &Arc<str>, at: Timestamp, partition: PartitionId) {
        if let Some(stored) = self.group(group).and_then(|group| group.offset(partition)) {
            self.append(group, at, Value::Offset { topic: stored.topic.clone(), partition, committed: None });
        }
    }

    fn append(&mut self, group: &Arc<str>, at: Timestamp, value: Value) {
        let number = self.changes.take_number();
        self.insert(number, Change { group: group.clone(), at, value });
    }

    /// Files a change, and drops the one that it supersedes.
    pub(super) fn insert(&mut self, number: Offset, change: Change) {
        let group = &change.group;
        let index = match self.groups.get_mut(group) {
            Some(index) => index,
            None => self.groups.entry(group.clone()).or_default(),
        };
        let superseded = match change.value {
            Value::Generation(Some(_)) => index.generation.replace(number),
            Value::Generation(None) => index.generation.take(),
            Value::Offset { partition, committed: Some(_), .. } => {
                let superseded = index.offsets.insert(partition, number);
                if superseded.is_none() {
                    self.readers.insert((partition, group.clone()));
                }
                superseded
            }
            Value::Offset { partition, committed: None, .. } => {
                self.readers.remove(&(partition, group.clone()));
                index.offsets.remove(&partition)
            }
            Value::Consumer(ref fact) if fact.is_tombstone() => index.facts.remove(&fact.subject()),
            Value::Consumer(ref fact) => index.facts.insert(fact.subject(), number),
        };
        if index.generation.is_none() && index.facts.is_empty() && index.offsets.is_empty() {
            self.groups.remove(group);
        }
        if let Some(superseded) = superseded {
            self.changes.remove(superseded);
        }
        self.changes.insert(number, change);
    }
}

/// What is stored of one group.
#[derive(Clone, Copy)]
pub struct StoredGroup<'a> {
    pub id: &'a Arc<str>,
    index: &'a GroupIndex,
    changes: &'a Changes,
}

#[derive(Clone, Copy, Debug)]
pub struct StoredOffset<'a> {
    pub topic: &'a Arc<str>,
    pub partition: PartitionId,
    pub committed: &'a CommittedOffset,
    pub at: Timestamp,
}

impl<'a> StoredGroup<'a> {
    /// The last generation and when it was stored. A group that only ever committed offsets has none.
    pub fn generation(self) -> Option<(&'a Generation, Timestamp)> {
        match self.changes.get(self.index.generation?) {
            Change { value: Value::Generation(Some(generation)), at, .. } => Some((generation, *at)),
            other => panic!("the generation of group {:?} is indexed as {other:?}", self.id),
        }
    }

    /// Whether the group is under the consumer protocol. If so it has facts, and no generation.
    pub fn is_consumer_group(self) -> bool {
        !self.index.facts.is_empty()
    }

    /// Every member comes before any target or holding.
    pub fn facts(self) -> impl Iterator<Item = &'a Fact> {
        self.index.facts.values().map(move |&number| match self.changes.get(number) {
            Change { value: Value::Consumer(fact), .. } => fact,
            other => panic!("a fact of group {:?} is indexed as {other:?}", self.id),
        })
    }

    /// When the members, or their subscriptions, last changed.
    pub fn rebalanced_at(self) -> Option<Timestamp> {
        self.index.last_rebalance().map(|number| self.changes.get(number).at)
    }

    pub fn has_members(self) -> bool {
        self.generation().is_some_and(|(generation, _)| !generation.members.is_empty())
            || self.facts().any(|fact| matches!(fact, Fact::Member(..)))
    }

    /// Whether the group has neither members nor offsets.
    pub fn is_unused(self) -> bool {
        self.index.offsets.is_empty() && !self.has_members()
    }

    pub fn offset(self, partition: PartitionId) -> Option<StoredOffset<'a>> {
        self.index.offsets.get(&partition).map(|&number| self.offset_numbered(number))
    }

    /// In the order of topic id and partition.
    pub fn offsets(self) -> impl Iterator<Item = StoredOffset<'a>> {
        self.index.offsets.values().map(move |&number| self.offset_numbered(number))
    }

    fn offset_numbered(self, number: Offset) -> StoredOffset<'a> {
        match self.changes.get(number) {
            Change { value: Value::Offset { topic, partition, committed: Some(committed) }, at, .. } => {
                StoredOffset { topic, partition: *partition, committed, at: *at }
            }
            other => panic!("an offset of group {:?} is indexed as {other:?}", self.id),
        }
    }
}
