//! Records: the facts that the controller decides, the log keeps and every node replays.
//!
//! These are stored. Add variants at the end, and change none.

use std::fmt;

use derive_more::Display;
use logboom_storage::{LeaderEpoch, Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::{Broker, ConfigScope, Configs, Features, Partition, SlotOwner};
use crate::{NodeId, Slot};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    BrokerRegistered(Broker),
    BrokerFenced { broker: NodeId, reason: FenceReason },
    BrokerUnfenced { broker: NodeId },
    BrokerStopping { broker: NodeId },
    ControllerRegistered { node: NodeId },
    TopicCreated { id: TopicId, name: String },
    TopicDeleted { id: TopicId },
    PartitionChanged { id: PartitionId, state: Partition, reason: Reason },
    ConfigsSet { scope: ConfigScope, configs: Configs },
    SlotAssigned { slot: Slot, owner: SlotOwner },
    ProducerIdsAllocated { next: i64 },
    OffsetsTopicShown,
    TopicNameFreed { name: String, next_epoch: LeaderEpoch },
    FeaturesSet(Features),
    RecordsDeleted { id: PartitionId, before: Offset },
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
pub enum FenceReason {
    #[display("its port refused a connection")]
    Refused,
    #[display("it went silent")]
    Silent,
    #[display("it stopped")]
    Stopped,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
pub enum HandoverReason {
    #[display("is stopping")]
    Stopping,
    #[display("is not the preferred one")]
    Preferred,
    #[display("has a full disk")]
    DiskFull,
}

/// Why a partition changed.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    #[display("it was created")]
    Created,
    #[display("a snapshot holds it")]
    Snapshot,
    #[display("broker {_0} was fenced")]
    Fenced(NodeId),
    #[display("broker {_0} returned")]
    Returned(NodeId),
    #[display("broker {_0} returned without all of its data")]
    LostData(NodeId),
    #[display("followers caught up")]
    CaughtUp,
    #[display("followers fell behind")]
    FellBehind,
    #[display("its leader {_0}")]
    HandedOver(HandoverReason),
    #[display("its leader offered to resign")]
    Resigned,
    #[display("its settings changed")]
    Reconfigured,
    #[display("an operator forced an election, which may have lost records")]
    Forced,
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Record::BrokerRegistered(Broker { id, epoch, .. }) => write!(f, "broker {id} registered at epoch {epoch}"),
            Record::BrokerFenced { broker, reason } => write!(f, "broker {broker} was fenced, as {reason}"),
            Record::BrokerUnfenced { broker } => write!(f, "broker {broker} was heard from again"),
            Record::BrokerStopping { broker } => write!(f, "broker {broker} is stopping"),
            Record::ControllerRegistered { node } => write!(f, "node {node} registered as a controller only"),
            Record::TopicCreated { id, name } => write!(f, "topic {name} was created with id {id}"),
            Record::TopicDeleted { id } => write!(f, "topic {id} was deleted"),
            Record::PartitionChanged { id, state, reason } => write!(f, "{id} has {state}, as {reason}"),
            Record::ConfigsSet { scope, configs } => write!(f, "the configs of {scope} are {configs:?}"),
            Record::SlotAssigned { slot, owner } => {
                write!(f, "slot {slot} went to broker {} at epoch {}", owner.broker, owner.epoch)
            }
            Record::ProducerIdsAllocated { next } => write!(f, "producer ids below {next} are taken"),
            Record::OffsetsTopicShown => write!(f, "{} appeared", super::OFFSETS_TOPIC),
            Record::TopicNameFreed { name, next_epoch } => {
                write!(f, "another topic named {name} would start at leader epoch {next_epoch}")
            }
            Record::FeaturesSet(features) => write!(f, "the chosen feature levels are {:?}", features.chosen),
            Record::RecordsDeleted { id, before } => write!(f, "the records of {id} before {before} were deleted"),
        }
    }
}
