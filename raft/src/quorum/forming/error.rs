//! Why a node may not start.

use std::path::PathBuf;

use crate::{ClusterId, NodeId};

/// All but [`StartError::Disk`] are found before the node has joined anything, and leave its store as it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Config(String),

    #[error(
        "the peer lists disagree: this node has {ours:?}, and node {node} at {address:?} has {theirs:?}; \
         start every voter of a new cluster with the same list"
    )]
    PeerListsDisagree { node: NodeId, address: String, ours: String, theirs: String },

    #[error(
        "node id {node} is already in use by the node running at {address:?}; \
         give this node another id, or stop that one"
    )]
    NodeIdInUse { node: NodeId, address: String },

    #[error(
        "the metadata in {dir:?} belongs to node {found}, but this is node {node}; \
         start with node id {found}, or use another data directory"
    )]
    OtherNode { dir: PathBuf, found: NodeId, node: NodeId },

    #[error(
        "the metadata in {dir:?} belongs to cluster {found}, but the data directory around it to cluster {expected}; \
         restore the metadata that goes with the data, or remove it to fetch it from peers"
    )]
    MixedDirectory { dir: PathBuf, found: ClusterId, expected: ClusterId },

    #[error(
        "this node's data directory belongs to cluster {ours}, but the peer at {address:?} to cluster {theirs}; \
         correct the peer list, or use an empty data directory to join that cluster"
    )]
    OtherCluster { ours: ClusterId, theirs: ClusterId, address: String },

    #[error(
        "this node was given the cluster id {ours}, but the peer at {address:?} belongs to cluster {theirs}; \
         give every node the same id, in CLUSTER_ID or when formatting it"
    )]
    OtherClusterChosen { ours: ClusterId, theirs: ClusterId, address: String },

    #[error(
        "the metadata in {dir:?} is damaged ({damage}), and there is no peer to rebuild it from; \
         restore the data directory from a backup, or start afresh with an empty one"
    )]
    Damaged { dir: PathBuf, damage: String },

    #[error("cannot use the metadata store: {0}")]
    Disk(String),
}

impl StartError {
    pub(in crate::quorum) fn disk(cause: impl ToString) -> StartError {
        StartError::Disk(cause.to_string())
    }
}
