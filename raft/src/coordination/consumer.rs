//! What is stored of a group under the consumer protocol (KIP-848).
//!
//! The group is a set of [`Fact`]s, each replaced on its own, so a change costs what changed and not the group's size.
//! There is one kind for each of Kafka's records.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use logboom_storage::PartitionId;
use serde::{Deserialize, Serialize};

use super::{PartitionMap, PartitionSet};

/// `None` is a tombstone. The text is a member id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fact {
    Epoch(Option<GroupEpoch>),
    /// The group epoch for which the targets were chosen.
    TargetEpoch(Option<i32>),
    Member(Arc<str>, Option<Arc<ConsumerProfile>>),
    /// The partitions that the member is meant to end up with.
    Target(Arc<str>, Option<Arc<PartitionSet>>),
    Holding(Arc<str>, Option<Arc<Holding>>),
}

/// What a fact is about. A member sorts before its target and its holding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Epoch,
    TargetEpoch,
    Member(Arc<str>),
    Target(Arc<str>),
    Holding(Arc<str>),
}

/// The epoch rises whenever the targets must be chosen anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupEpoch {
    pub number: i32,
    /// Of the subscribed topics' ids and sizes. By it the next coordinator sees whether they have changed since.
    pub topics_hash: i64,
}

/// What a member says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerProfile {
    pub instance_id: Option<Arc<str>>,
    pub rack: Option<Arc<str>>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub rebalance_timeout: Duration,
    pub subscription: Arc<Subscription>,
    pub assignor: Option<Arc<str>>,
    /// Set for a member that speaks the classic protocol.
    pub classic: Option<ClassicTerms>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subscription {
    pub names: BTreeSet<Arc<str>>,
    /// In RE2/J's syntax. The empty one matches no topic.
    pub pattern: Arc<str>,
}

/// What it takes to serve a classic member, and to make its group a classic one again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClassicTerms {
    pub session_timeout: Duration,
    /// In the member's order of preference. There is at least one.
    pub protocols: Vec<Protocol>,
}

/// A classic assignment strategy, and what the leader needs to know of a member to run it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protocol {
    pub name: Arc<str>,
    pub metadata: Bytes,
}

/// The partitions that a member may be reading, each with the member epoch in which it got them (KIP-1251).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub epoch: i32,
    /// The epoch that the member still has if the reply that brought this one was lost.
    pub previous_epoch: i32,
    pub assigned: PartitionMap<i32>,
    /// Taken from it, but not yet given up.
    pub revoking: PartitionMap<i32>,
    /// Whether other members held some of its target.
    pub waiting: bool,
}

impl Holding {
    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.assigned.partitions().chain(self.revoking.partitions())
    }
}

impl Fact {
    pub(super) fn subject(&self) -> Subject {
        match self {
            Fact::Epoch(_) => Subject::Epoch,
            Fact::TargetEpoch(_) => Subject::TargetEpoch,
            Fact::Member(id, _) => Subject::Member(id.clone()),
            Fact::Target(id, _) => Subject::Target(id.clone()),
            Fact::Holding(id, _) => Subject::Holding(id.clone()),
        }
    }

    pub(super) fn is_tombstone(&self) -> bool {
        *self == self.subject().tombstone()
    }
}

impl Subject {
    pub(super) fn tombstone(self) -> Fact {
        match self {
            Subject::Epoch => Fact::Epoch(None),
            Subject::TargetEpoch => Fact::TargetEpoch(None),
            Subject::Member(id) => Fact::Member(id, None),
            Subject::Target(id) => Fact::Target(id, None),
            Subject::Holding(id) => Fact::Holding(id, None),
        }
    }
}
