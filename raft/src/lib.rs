//! Logboom's metadata quorum: records, the image they replay into, and the controller.

pub mod cluster;
pub mod coordination;
mod ids;

pub use cluster::{Image, SlotOwner};
pub use ids::{BrokerEpoch, ClusterId, NodeId, PartitionEpoch, Slot, SlotEpoch, Version};
