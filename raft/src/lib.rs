//! Logboom's metadata: one Raft state machine that runs inside the brokers.
//!
//! Its state has two parts, which share a log and little else:
//!
//! - [`cluster`]: brokers, topics, partitions and configs. The active controller decides each change, and brokers read
//!   the result as an immutable [`Image`].
//! - [`coordination`]: groups and their offsets. The owner of a group's [`Slot`] decides each change.
//!
//! Both are pure rules that turn requests into records, and records into state. [`Quorum`] is what makes the records
//! durable and the same everywhere. It meets the world through a [`Host`] and a disk, and knows no sockets.

pub mod cluster;
pub mod coordination;
mod ids;
mod quorum;

pub use cluster::{Image, SlotOwner};
pub use ids::{BrokerEpoch, ClusterId, NodeId, PartitionEpoch, Slot, SlotEpoch, Version};
pub use quorum::{
    CallError, Host, Inbox, Leader, Member, MemberStatus, Quorum, QuorumConfig, QuorumStatus, QuorumView, Seeds,
    StartError, StoreOwner, Tuning, Unavailable, WriteError, describe_entry,
};
