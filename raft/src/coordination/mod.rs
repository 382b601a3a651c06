//! The coordination half of the replicated state: consumer groups' members and committed offsets.
//!
//! Groups hash to slots. A slot's owner decides, and writes [`CoordinationRecord`]s; every node replays them. Replay
//! checks no membership: a slot's records land in the order its owner wrote them, and a deposed owner's do not land
//! at all, so a commit that was valid when written always precedes the generation that would have fenced it.
//!
//! Each slot is kept as a compacted log of numbered [`Change`]s, with an index by group. Replay does the numbering,
//! so all nodes agree on it, and the numbers can serve as the offsets of `__consumer_offsets`. A snapshot is the
//! changes that still stand.
//!
//! Transactional ids hash to the same slots. A transaction's offsets are [`PendingOffsets`] until the record that ends
//! it, whose replay moves them into their groups. That is the one place where a slot's record reaches into another.

mod changes;
mod consumer;
mod partition_map;
mod pending;
mod record;
mod slot;
#[cfg(test)]
mod tests;
mod transaction;
#[cfg(test)]
mod transaction_tests;

use std::sync::Arc;

use logboom_storage::{Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

pub use self::changes::{Change, Changes, Progress, Value};
pub use self::consumer::{ClassicTerms, ConsumerProfile, Fact, GroupEpoch, Holding, Protocol, Subscription};
pub use self::partition_map::{PartitionMap, PartitionSet};
pub use self::pending::{PendingOffset, PendingOffsets};
pub use self::record::{CommittedOffset, CoordinationRecord, Generation, GenerationMember, MemberProfile};
pub use self::slot::{SlotState, StoredGroup, StoredOffset};
pub use self::transaction::{
    EndCause, Ending, InTransaction, Producer, Serial, SlotTransactions, Transaction, TransactionEvent,
};
use crate::{Image, Slot};

/// Every slot's state. A clone shares its data with the original.
#[derive(Clone, Debug, PartialEq)]
pub struct Coordination {
    slots: Vec<SlotState>,
    transactions: Vec<SlotTransactions>,
    pending: PendingOffsets,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CoordinationSnapshotRecord {
    Progress { slot: Slot, progress: Progress },
    Change { slot: Slot, number: Offset, change: Change },
    Transaction { slot: Slot, id: Arc<str>, state: Arc<Transaction> },
    Pending { group: Arc<str>, partition: PartitionId, queue: Vec<PendingOffset> },
}

impl Default for Coordination {
    fn default() -> Coordination {
        Coordination {
            slots: vec![SlotState::default(); Slot::COUNT],
            transactions: vec![SlotTransactions::default(); Slot::COUNT],
            pending: PendingOffsets::default(),
        }
    }
}

impl Coordination {
    pub fn slot(&self, slot: Slot) -> &SlotState {
        &self.slots[usize::from(slot.0)]
    }

    pub fn transactions(&self, slot: Slot) -> &SlotTransactions {
        &self.transactions[usize::from(slot.0)]
    }

    pub fn pending(&self) -> &PendingOffsets {
        &self.pending
    }

    pub fn replay(&mut self, slot: Slot, record: &CoordinationRecord, image: &Image) {
        self.replay_pending(slot, record, image);
        match record {
            CoordinationRecord::Transaction { id, at, event } => {
                self.transactions[usize::from(slot.0)].replay(id, *at, event)
            }
            _ => self.slot_mut(slot).replay(record, image),
        }
    }

    fn replay_pending(&mut self, slot: Slot, record: &CoordinationRecord, image: &Image) {
        match record {
            CoordinationRecord::OffsetsPending { group, within, offsets }
                if self.transactions(Slot::of(&within.id)).is_ongoing(within) =>
            {
                for (partition, committed) in offsets {
                    self.pending.add(within.producer_id, (group.clone(), *partition), committed.clone());
                }
            }
            &CoordinationRecord::Transaction { ref id, at, event: TransactionEvent::Ended { cause, .. } } => {
                let Some(producer) = self.transactions(slot).get(id).map(|known| known.producer) else { return };
                for (group, offsets) in self.pending.settle(producer.id, cause.outcome()) {
                    let slot = self.slot_mut(Slot::of(&group));
                    slot.replay(&CoordinationRecord::OffsetsCommitted { group, at, offsets }, image);
                }
            }
            CoordinationRecord::OffsetsCommitted { group, offsets, .. } => {
                self.pending.overrule(group, offsets.iter().map(|(partition, _)| *partition));
            }
            CoordinationRecord::OffsetsDeleted { group, partitions, .. } => self.pending.discard(group, partitions),
            CoordinationRecord::GroupDeleted { group, .. } => {
                self.pending.discard(group, &self.pending.partitions_of(group))
            }
            _ => {}
        }
    }

    /// Drops every group's offsets in a deleted topic.
    pub fn forget_topic(&mut self, topic: TopicId) {
        self.slots.iter_mut().for_each(|slot| slot.forget_topic(topic));
    }

    pub fn snapshot(&self) -> impl Iterator<Item = CoordinationSnapshotRecord> {
        let pending = self.pending.queues.iter().map(|((group, partition), queue)| {
            CoordinationSnapshotRecord::Pending { group: group.clone(), partition: *partition, queue: queue.clone() }
        });
        let slots =
            Slot::all().flat_map(|slot| {
                let changes = self.slot(slot).changes();
                let progress = CoordinationSnapshotRecord::Progress { slot, progress: changes.progress };
                let standing = changes.since(Offset(0)).map(move |(number, change)| {
                    CoordinationSnapshotRecord::Change { slot, number, change: change.clone() }
                });
                let transactions = self.transactions(slot).iter().map(move |(id, state)| {
                    CoordinationSnapshotRecord::Transaction { slot, id: id.clone(), state: state.clone() }
                });
                std::iter::once(progress).chain(standing).chain(transactions)
            });
        slots.chain(pending)
    }

    /// Takes a snapshot's records, in the order that [`Coordination::snapshot`] gave them.
    pub fn restore(&mut self, record: CoordinationSnapshotRecord) {
        match record {
            CoordinationSnapshotRecord::Progress { slot, progress } => self.slot_mut(slot).changes.progress = progress,
            CoordinationSnapshotRecord::Change { slot, number, change } => self.slot_mut(slot).insert(number, change),
            CoordinationSnapshotRecord::Transaction { slot, id, state } => {
                _ = self.transactions[usize::from(slot.0)].0.insert(id, state)
            }
            CoordinationSnapshotRecord::Pending { group, partition, queue } => {
                self.pending.restore((group, partition), queue)
            }
        }
    }

    fn slot_mut(&mut self, slot: Slot) -> &mut SlotState {
        &mut self.slots[usize::from(slot.0)]
    }
}
