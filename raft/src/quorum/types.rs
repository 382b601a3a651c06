//! The members of the quorum and the entries of its log, and openraft's types filled in with them.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use derive_more::Display;
use logboom_storage::{Base64Uuid, Timestamp};
use openraft::impls::leader_id_std::LeaderId;
use openraft::{EntryPayload, TokioRuntime, alias};
use openraft_rt::deterministic_rng::DeterministicRng;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{NodeId, Slot, SlotEpoch, Version};

/// Draws openraft's election timeouts from a seed. Whatever makes openraft spawn a task must run in its `scope`.
pub type Runtime = DeterministicRng<TokioRuntime>;

openraft::declare_raft_types!(
    /// The response to a proposal is false if replay found that it came out of turn.
    pub Types:
        D = Proposal,
        R = bool,
        NodeId = Member,
        Node = Endpoint,
        LeaderId = LeaderId<u64, Member>,
        AsyncRuntime = Runtime,
);

pub type Raft = openraft::Raft<Types, super::store::Machine>;
pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Membership = openraft::Membership<Member, Endpoint>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;

/// A cluster's first voters.
pub type Founders = BTreeMap<Member, Endpoint>;

/// One life of one node's store.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[display("node {node} (store {})", Base64Uuid(*store))]
pub struct Member {
    pub node: NodeId,
    pub store: Uuid,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// Empty for a lone node with no peer port.
    pub address: String,
    pub may_vote: bool,
}

/// The payload of every entry that is not Raft's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    /// The leader's clock. It is there for people, and replay ignores it.
    pub at: Timestamp,
    pub change: Change,
}

/// Records stay encoded from their writer to replay, so an entry knows its size and is cheap to copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// `Vec<Record>`, decided on the image before `version`.
    Cluster {
        version: Version,
        records: Bytes,
    },
    Coordination(Vec<SlotWrite>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotWrite {
    pub slot: Slot,
    pub epoch: SlotEpoch,
    /// Counts the writes of one slot epoch, from 0.
    pub sequence: u64,
    /// `Vec<CoordinationRecord>`.
    pub records: Bytes,
}

impl SlotWrite {
    pub fn size(&self) -> usize {
        size_of::<SlotWrite>() + self.records.len()
    }
}

/// About what an entry takes in memory, on disk or in a message.
pub fn entry_size(entry: &Entry) -> usize {
    let records = match &entry.payload {
        EntryPayload::Normal(Proposal { change: Change::Cluster { records, .. }, .. }) => records.len(),
        EntryPayload::Normal(Proposal { change: Change::Coordination(writes), .. }) => {
            writes.iter().map(SlotWrite::size).sum()
        }
        EntryPayload::Blank | EntryPayload::Membership(_) => 0,
    };
    size_of::<Entry>() + records
}

/// The first items, up to and including the one that reaches `max_bytes`.
pub fn take_bytes<'a, T: 'a>(
    items: impl Iterator<Item = &'a T>,
    max_bytes: usize,
    size: impl Fn(&T) -> usize,
) -> impl Iterator<Item = &'a T> {
    let mut bytes = 0;
    items.take_while(move |item| {
        let has_room = bytes < max_bytes;
        bytes += size(item);
        has_room
    })
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.change {
            Change::Cluster { version, .. } => write!(f, "cluster version {version}"),
            Change::Coordination(writes) => write!(f, "{} coordination writes", writes.len()),
        }
    }
}

/// For openraft's test suite and ours: 102 is node 2 with store 1.
#[cfg(test)]
impl From<u64> for Member {
    fn from(id: u64) -> Member {
        Member { node: NodeId((id % 100) as i32), store: Uuid::from_u128((id / 100).into()) }
    }
}
