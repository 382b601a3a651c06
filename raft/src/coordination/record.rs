//! What a slot's owner writes. These forms are stored: add variants at the end, and change none.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use logboom_storage::{LeaderEpoch, Offset, PartitionId, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Fact, InTransaction, TransactionEvent};

/// One fact decided by a slot's owner. `at` is the owner's wall clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CoordinationRecord {
    OffsetsCommitted {
        group: Arc<str>,
        at: Timestamp,
        offsets: Vec<(PartitionId, CommittedOffset)>,
    },
    /// A rebalance ended, the last member left, or a static member was replaced.
    GenerationStored {
        group: Arc<str>,
        at: Timestamp,
        generation: Arc<Generation>,
    },
    /// Removes the offsets, and then the group if it has neither offsets nor members.
    ///
    /// The owner decided this when the slot's changes ended at `seen`. Writes may have been on their way then, so
    /// replay spares whatever has changed since.
    OffsetsExpired {
        group: Arc<str>,
        at: Timestamp,
        partitions: Vec<PartitionId>,
        seen: Offset,
    },
    GroupDeleted {
        group: Arc<str>,
        at: Timestamp,
    },
    Transaction {
        id: Arc<str>,
        at: Timestamp,
        event: TransactionEvent,
    },
    /// Written by the owner of the group's slot, so replay has to check that the transaction is still ongoing.
    OffsetsPending {
        group: Arc<str>,
        within: InTransaction,
        offsets: Vec<(PartitionId, CommittedOffset)>,
    },
    /// A group is under one protocol at a time: a generation replaces all of these facts, and `afresh` replaces
    /// whatever was stored of its members before.
    ConsumerGroupChanged {
        group: Arc<str>,
        at: Timestamp,
        afresh: bool,
        facts: Vec<Fact>,
    },
    /// An operator removed them. The group stays.
    OffsetsDeleted {
        group: Arc<str>,
        at: Timestamp,
        partitions: Vec<PartitionId>,
    },
}

/// Where a group will resume reading one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommittedOffset {
    pub offset: Offset,
    /// The epoch of the last record read, by which the next reader detects a truncation.
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: Box<str>,
    /// Old clients may choose a retention of their own.
    pub expires: Option<Timestamp>,
}

/// The outcome of a rebalance: all that a new owner needs to carry on without another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generation {
    pub number: i32,
    /// What kind of clients the members are, such as `consumer` or `connect`.
    pub protocol_type: Arc<str>,
    /// The assignment strategy that they agreed on. An empty group has none, and no leader.
    pub protocol: Option<Arc<str>>,
    pub leader: Option<Arc<str>>,
    pub members: Vec<GenerationMember>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GenerationMember {
    pub id: Arc<str>,
    pub profile: MemberProfile,
    /// The member's metadata for the chosen protocol. Like the assignment, it is the clients' to interpret.
    pub subscription: Bytes,
    pub assignment: Bytes,
}

/// What a member says of itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberProfile {
    /// Set by a static member, which keeps its assignment across a restart (KIP-345).
    pub instance_id: Option<Arc<str>>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
}
