//! The coordination writes that this node has accepted and not yet seen replayed.
//!
//! A write leaves the outbox when the local state shows its fate, never on the word of a reply. So a lost reply, a
//! lost entry and a change of leader all have one cure: send everything again, and let replay skip the repeats.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::state::State;
use super::types::{SlotWrite, take_bytes};
use crate::{NodeId, Slot, SlotEpoch, Version};

/// Over a hundred thousand offset commits. It also bounds one write, and so one entry.
const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    /// The write will not land from now on. Rarely it has landed, and a snapshot hid that from this node.
    #[error("this broker no longer coordinates the slot")]
    NotOwner,
    /// The write was not accepted.
    #[error("too many coordination writes are waiting for the metadata quorum")]
    Overloaded,
}

pub type Writer = oneshot::Sender<Result<(), WriteError>>;

pub struct Outbox {
    node: NodeId,
    /// The slots that this node owns in the image of `version`, each with the sequence of its next write.
    owned: BTreeMap<(Slot, SlotEpoch), u64>,
    version: Version,
    queue: VecDeque<(SlotWrite, Writer)>,
    /// How many writes at the front of the queue are on their way.
    sent: usize,
    bytes: usize,
    closed: bool,
}

impl Outbox {
    pub fn new(node: NodeId) -> Outbox {
        let (owned, queue) = Default::default();
        Outbox { node, owned, version: Version(0), queue, sent: 0, bytes: 0, closed: false }
    }

    pub fn push(&mut self, slot: Slot, epoch: SlotEpoch, records: Bytes, writer: Writer) -> Result<(), WriteError> {
        let next = self.owned.get_mut(&(slot, epoch)).filter(|_| !self.closed).ok_or(WriteError::NotOwner)?;
        let write = SlotWrite { slot, epoch, sequence: *next, records };
        if self.bytes + write.size() > MAX_BYTES {
            return Err(WriteError::Overloaded);
        }
        *next += 1;
        self.bytes += write.size();
        self.queue.push_back((write, writer));
        Ok(())
    }

    /// The next writes to send, up to the one that reaches `max_bytes`.
    pub fn take_unsent(&mut self, max_bytes: usize) -> Option<Vec<SlotWrite>> {
        let unsent = self.queue.range(self.sent..).map(|(write, _)| write);
        let writes: Vec<SlotWrite> = take_bytes(unsent, max_bytes, SlotWrite::size).cloned().collect();
        self.sent += writes.len();
        (!writes.is_empty()).then_some(writes)
    }

    pub fn rewind(&mut self) {
        self.sent = 0;
    }

    /// Catches up with the state, and returns the writers that now have an answer.
    pub fn settle(&mut self, state: &State) -> Vec<(Writer, Result<(), WriteError>)> {
        if self.version != state.image.version {
            self.follow_ownership(state);
        }
        let mut settled = Vec::new();
        while let Some(outcome) = self.queue.front().and_then(|(write, _)| fate(write, state))
            && let Some((write, writer)) = self.queue.pop_front()
        {
            self.sent = self.sent.saturating_sub(1);
            self.bytes -= write.size();
            settled.push((writer, outcome));
        }
        settled
    }

    /// Gives up on every write, now and later.
    pub fn close(&mut self) {
        *self = Outbox { closed: true, ..Outbox::new(self.node) };
    }

    fn follow_ownership(&mut self, state: &State) {
        let owners = Slot::all().filter_map(|slot| Some((slot, state.image.slot(slot)?)));
        let mine = owners.filter(|(_, owner)| owner.broker == self.node).map(|(slot, owner)| (slot, owner.epoch));
        let next = |(slot, epoch)| self.owned.get(&(slot, epoch)).copied().unwrap_or(state.landed(slot, epoch));
        self.owned = mine.map(|key| (key, next(key))).collect();
        self.version = state.image.version;
    }
}

fn fate(write: &SlotWrite, state: &State) -> Option<Result<(), WriteError>> {
    if write.sequence < state.landed(write.slot, write.epoch) {
        Some(Ok(()))
    } else if state.next_sequence(write.slot, write.epoch).is_none() {
        Some(Err(WriteError::NotOwner))
    } else {
        None
    }
}
