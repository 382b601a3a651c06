//! What brokers ask of the active controller, and what it answers.
//!
//! A request whose reply is lost is sent again, and the first copy may still arrive later. So each names the state
//! it was based on, and takes effect at most once.

use std::ops::Range;

use logboom_storage::{LeaderEpoch, Loss, Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    ConfigScope, Configs, Endpoint, Features, FenceReason, HandoverReason, MAX_CONFIGURED_GROUPS, MAX_PARTITIONS,
    MAX_PARTITIONS_PER_TOPIC,
};
use crate::{BrokerEpoch, NodeId, PartitionEpoch};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// A broker has started.
    Register(Registration),
    /// A node that holds no partitions has started.
    RegisterController(NodeId),
    Fence {
        broker: NodeId,
        epoch: BrokerEpoch,
        reason: FenceReason,
    },
    Unfence {
        broker: NodeId,
        epoch: BrokerEpoch,
    },
    /// A broker is about to hand its partitions over, and wants no new ones.
    BeginStop {
        broker: NodeId,
        epoch: BrokerEpoch,
    },
    /// The asker chooses `id`, by which a repeat is recognized.
    CreateTopic {
        id: TopicId,
        name: String,
        placement: Placement,
        configs: Configs,
    },
    /// Grows a topic to `count` partitions. An assignment lists only the new ones.
    CreatePartitions {
        topic: TopicId,
        count: i32,
        assignment: Option<Vec<Vec<NodeId>>>,
    },
    DeleteTopic(TopicId),
    /// Replaces the configs of `scope`, if they are still `expected`.
    SetConfigs {
        scope: ConfigScope,
        expected: Configs,
        configs: Configs,
    },
    /// The settings from the active controller's own file that every broker must agree on.
    SetControllerDefaults(Configs),
    /// A leader's changes to its partitions. It reads the outcome from the image.
    AlterPartitions {
        leader: NodeId,
        proposals: Vec<Proposal>,
    },
    AllocateProducerIds,
    ShowOffsetsTopic,
    /// Replaces the levels of the epoch before.
    SetFeatures(Features),
    /// The leader reads the outcome from the image.
    DeleteRecords(Vec<Deletion>),
    /// Forces a leader on each partition that still has none in that epoch. The outcome is in the image.
    ElectUnclean(Vec<(PartitionId, LeaderEpoch)>),
}

/// The leader of `leader_epoch` has seen that all the records before an offset are committed, and they are to go.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deletion {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub before: Offset,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub broker: NodeId,
    /// Random for each start.
    pub incarnation: Uuid,
    /// The registration that this one replaces.
    pub previous: Option<BrokerEpoch>,
    /// A new one means that any of the broker's replicas may be gone.
    pub directory: Uuid,
    pub peer_address: String,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    /// The logs that may no longer hold all that they acknowledged.
    pub losses: Vec<Loss>,
    /// The journal's last frame was bad, and may have held the first records of a log that is not listed.
    pub torn: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Placement {
    Spread {
        partitions: i32,
        replication_factor: i16,
    },
    /// Each partition's replicas, preferred leader first.
    Explicit(Vec<Vec<NodeId>>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub partition: PartitionId,
    pub based_on: PartitionEpoch,
    pub change: ProposedChange,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProposedChange {
    /// These runs of these followers have caught up.
    Expand(Vec<(NodeId, BrokerEpoch)>),
    /// These followers have stopped keeping up.
    Shrink(Vec<NodeId>),
    /// The leader has stopped appending, and `to` holds all that it has.
    HandOver { to: NodeId, reason: HandoverReason },
    /// The leader knows that its disk is failing it, or else suspects its links.
    Resign { disk_failing: bool },
}

pub type Reply = Result<Outcome, Refusal>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Registered(BrokerEpoch),
    ProducerIds(Range<i64>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("The metadata changed after this request was made; try again.")]
    Stale,
    #[error("Topic '{0}' already exists.")]
    TopicExists(String),
    #[error("This topic does not exist.")]
    UnknownTopic,
    #[error("{0}")]
    InvalidTopic(String),
    #[error("{0}")]
    InvalidPartitions(String),
    #[error("{0}")]
    InvalidReplicationFactor(String),
    #[error("{0}")]
    InvalidAssignment(String),
    #[error("A topic may have {MAX_PARTITIONS_PER_TOPIC} partitions and a cluster {MAX_PARTITIONS}; ask for fewer.")]
    TooManyPartitions,
    #[error("This change is too large to replicate; split it.")]
    TooLarge,
    #[error("At most {MAX_CONFIGURED_GROUPS} groups may have configs; delete those of some that are gone.")]
    TooManyConfiguredGroups,
}
