//! What this node believes and has replayed, for checks that compare nodes. Nothing here asks a peer.

use std::hash::{DefaultHasher, Hasher};

use logboom_storage::{Offset, codec};
use openraft::async_runtime::WatchReceiver;

use super::Quorum;
use super::node::Leader;
use super::state::State;
use super::types::Member;
use crate::{Slot, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuorumView {
    pub me: Member,
    /// The leader that this node last heard of. It may be dead or deposed.
    pub leader: Option<Leader>,
    /// The terms of the vote that it read from its disk at the start, and of the latest that it has saved.
    pub first_term: u64,
    pub term: u64,
    /// The number of entries replayed.
    pub applied: u64,
    pub version: Version,
}

impl Quorum {
    pub fn view(&self) -> QuorumView {
        let (me, leader, replica) = (self.0.me, *self.0.leader.borrow(), &self.0.replica);
        let (first_term, term) = (self.0.first_term, self.0.raft.server_metrics().borrow_watched().vote.leader_id.term);
        QuorumView {
            me,
            leader,
            first_term,
            term,
            applied: replica.applied_end(),
            version: replica.images.borrow().version,
        }
    }

    /// A hash of the replayed state, for one process to compare with another of the same build. The image counts
    /// only by its version: it is large and seldom changes, so compare images themselves, once for each version.
    pub fn state_hash(&self) -> u64 {
        let State { applied, membership, image, coordination, cursors } = &*self.0.replica.state.read();
        let mut bytes = codec::encode(&(applied, membership, image.version, cursors));
        for slot in Slot::all() {
            let changes = coordination.slot(slot).changes();
            if changes.end() > Offset(0) {
                codec::encode_into(&(slot, changes.end()), &mut bytes);
                changes.since(Offset(0)).for_each(|change| codec::encode_into(&change, &mut bytes));
            }
        }
        let mut hasher = DefaultHasher::new();
        hasher.write(&bytes);
        hasher.finish()
    }
}
