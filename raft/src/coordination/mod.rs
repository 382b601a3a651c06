//! The coordination half of the replicated state: consumer groups' generations and committed offsets.
//!
//! Groups hash to slots. A slot's owner decides, and writes [`CoordinationRecord`]s; every node replays them. Replay
//! checks no membership: a slot's records land in the order its owner wrote them, and a deposed owner's do not land
//! at all, so a commit that was valid when written always precedes the generation that would have fenced it.
//!
//! Each slot is kept as a compacted log of numbered [`Change`]s, with an index by group. Replay does the numbering,
//! so all nodes agree on it, and the numbers can serve as the offsets of `__consumer_offsets`. A snapshot is the
//! changes that still stand.

mod changes;
mod record;
mod slot;
#[cfg(test)]
mod tests;

use logboom_storage::{Offset, TopicId};
use serde::{Deserialize, Serialize};

pub use self::changes::{Change, Changes, Progress, Value};
pub use self::record::{CommittedOffset, CoordinationRecord, Generation, GenerationMember, MemberProfile};
pub use self::slot::{SlotState, StoredGroup, StoredOffset};
use crate::{Image, Slot};

/// Every slot's state. A clone shares its data with the original.
#[derive(Clone, Debug, PartialEq)]
pub struct Coordination {
    slots: Vec<SlotState>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CoordinationSnapshotRecord {
    Progress { slot: Slot, progress: Progress },
    Change { slot: Slot, number: Offset, change: Change },
}

impl Default for Coordination {
    fn default() -> Coordination {
        Coordination { slots: Slot::all().map(|_| SlotState::default()).collect() }
    }
}

impl Coordination {
    pub fn slot(&self, slot: Slot) -> &SlotState {
        &self.slots[usize::from(slot.0)]
    }

    pub fn replay(&mut self, slot: Slot, record: &CoordinationRecord, image: &Image) {
        self.slot_mut(slot).replay(record, image);
    }

    /// Drops every group's offsets in a deleted topic.
    pub fn forget_topic(&mut self, topic: TopicId) {
        self.slots.iter_mut().for_each(|slot| slot.forget_topic(topic));
    }

    pub fn snapshot(&self) -> impl Iterator<Item = CoordinationSnapshotRecord> {
        Slot::all().flat_map(|slot| {
            let changes = self.slot(slot).changes();
            let progress = CoordinationSnapshotRecord::Progress { slot, progress: changes.progress };
            let standing = changes.since(Offset(0)).map(move |(number, change)| CoordinationSnapshotRecord::Change {
                slot,
                number,
                change: change.clone(),
            });
            std::iter::once(progress).chain(standing)
        })
    }

    /// Takes a snapshot's records, in the order that [`Coordination::snapshot`] gave them.
    pub fn restore(&mut self, record: CoordinationSnapshotRecord) {
        match record {
            CoordinationSnapshotRecord::Progress { slot, progress } => self.slot_mut(slot).changes.progress = progress,
            CoordinationSnapshotRecord::Change { slot, number, change } => self.slot_mut(slot).insert(number, change),
        }
    }

    fn slot_mut(&mut self, slot: Slot) -> &mut SlotState {
        &mut self.slots[usize::from(slot.0)]
    }
}
