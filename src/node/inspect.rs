//! A window into a running node, for a simulator to check it after each step.

use std::sync::Arc;

use logboom_raft::{BrokerEpoch, Quorum};
use logboom_storage::PartitionId;

use super::Node;
use crate::broker::Broker;
use crate::replication::ReplicaView;

/// Keeps the node's memory alive, so drop it with the node's tasks.
#[derive(Clone)]
pub struct Inspector {
    quorum: Quorum,
    broker: Option<Arc<Broker>>,
}

impl Node {
    pub fn inspector(&self) -> Inspector {
        Inspector { quorum: self.quorum.clone(), broker: self.broker.clone() }
    }
}

impl Inspector {
    /// See [`Quorum::view`], [`Quorum::images`] and [`Quorum::state_hash`].
    pub fn quorum(&self) -> &Quorum {
        &self.quorum
    }

    /// `None` on a node that only votes.
    pub fn broker_epoch(&self) -> Option<BrokerEpoch> {
        self.broker.as_ref().map(|broker| broker.epoch)
    }

    /// The replicas that may have changed since the last call on any of this node's inspectors, or all of them at the
    /// first. `None` is one that has been deleted or closed meanwhile.
    pub fn changed_replicas(&self) -> Vec<(PartitionId, Option<ReplicaView>)> {
        self.broker.as_ref().map(|broker| broker.replicas.changed_views()).unwrap_or_default()
    }
}
