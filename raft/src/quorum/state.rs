//! The replicated state, and the checks that decide whether a committed entry changes it.

use std::collections::BTreeMap;

use logboom_storage::codec::{self, DecodeError};
use openraft::EntryPayload;
use serde::{Deserialize, Serialize};

use super::types::{Change, Entry, LogId, SlotWrite, StoredMembership};
use crate::cluster::Record;
use crate::coordination::{Coordination, CoordinationRecord};
use crate::{Image, Slot, SlotEpoch, Version};

/// A function of the log up to `applied`, and of nothing else. A clone shares its data, so a snapshot is a clone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub applied: Option<LogId>,
    pub membership: StoredMembership,
    pub image: Image,
    pub coordination: Coordination,
    pub cursors: BTreeMap<Slot, Cursor>,
}

/// How many writes of a slot's latest writer have landed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    epoch: SlotEpoch,
    next: u64,
}

/// What an entry did.
#[derive(Debug, PartialEq)]
pub enum Replayed {
    /// One of Raft's own entries.
    Raft,
    Cluster(Vec<Record>),
    /// A cluster entry that was decided on an older image, and did nothing.
    Stale,
    /// With a `gap`, some write overtook an earlier one of its slot and did nothing, so its writer must resend.
    Coordination {
        gap: bool,
    },
}

impl State {
    /// An error means that this release cannot read the entry. The node must stop, as skipping it would fork the state.
    pub fn replay(&mut self, entry: Entry) -> Result<Replayed, DecodeError> {
        let replayed = match entry.payload {
            EntryPayload::Blank => Replayed::Raft,
            EntryPayload::Membership(membership) => {
                self.membership = StoredMembership::new(Some(entry.log_id), membership);
                Replayed::Raft
            }
            EntryPayload::Normal(proposal) => match proposal.change {
                Change::Cluster { version, records } => self.replay_cluster(version, &records)?,
                Change::Coordination(writes) => self.replay_writes(&writes)?,
            },
        };
        self.applied = Some(entry.log_id);
        Ok(replayed)
    }

    /// The sequence that a slot's next write must have, or `None` if `epoch` is not the slot's current one.
    pub fn next_sequence(&self, slot: Slot, epoch: SlotEpoch) -> Option<u64> {
        self.image.slot(slot).filter(|owner| owner.epoch == epoch).map(|_| self.landed(slot, epoch))
    }

    /// How many writes of `epoch` have landed. Forgotten once a later owner has written.
    pub fn landed(&self, slot: Slot, epoch: SlotEpoch) -> u64 {
        self.cursors.get(&slot).filter(|cursor| cursor.epoch == epoch).map_or(0, |cursor| cursor.next)
    }

    fn replay_cluster(&mut self, version: Version, records: &[u8]) -> Result<Replayed, DecodeError> {
        if version.0 != self.image.version.0 + 1 {
            return Ok(Replayed::Stale);
        }
        let records: Vec<Record> = codec::decode(records)?;
        for record in &records {
            self.image.replay(record);
            if let Record::TopicDeleted { id, .. } = record {
                self.coordination.forget_topic(*id);
            }
        }
        self.image.version = version;
        Ok(Replayed::Cluster(records))
    }

    fn replay_writes(&mut self, writes: &[SlotWrite]) -> Result<Replayed, DecodeError> {
        let mut gap = false;
        for &SlotWrite { slot, epoch, sequence, ref records } in writes {
            match self.next_sequence(slot, epoch) {
                Some(next) if sequence == next => {
                    for record in codec::decode::<Vec<CoordinationRecord>>(records)? {
                        self.coordination.replay(slot, &record, &self.image);
                    }
                    self.cursors.insert(slot, Cursor { epoch, next: next + 1 });
                }
                Some(next) if sequence > next => gap = true,
                // A resent write that has landed already, or a deposed owner's.
                Some(_) | None => {}
            }
        }
        Ok(Replayed::Coordination { gap })
    }
}
