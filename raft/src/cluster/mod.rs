//! The cluster half of the metadata: brokers, topics, partitions, configs, features and the owners of slots.
//!
//! Everything here is pure, and goes one way:
//!
//! ```text
//! Request --decide--> Records --Raft--> replay --> Image --changes_since--> what a broker must do
//! ```
//!
//! Read `request.rs`, `controller/`, `record.rs` and `image.rs` in that order. `partition.rs` holds the one rule
//! that keeps acknowledged data safe: who may lead.

mod controller;
mod delta;
mod features;
mod image;
mod partition;
mod placement;
mod record;
mod request;
#[cfg(test)]
mod tests;

pub use controller::{MAX_CONFIGURED_GROUPS, MAX_PARTITIONS, MAX_PARTITIONS_PER_TOPIC, check_topic_name, decide};
pub use delta::Delta;
pub use features::{Feature, Features};
pub use image::{
    Broker, ConfigScope, Configs, Endpoint, Image, MIN_ISR, OFFSETS_TOPIC, OFFSETS_TOPIC_ID, SlotOwner, Topic,
    UNCLEAN_ELECTION, default_min_isr,
};
pub use partition::Partition;
pub use record::{FenceReason, HandoverReason, Reason, Record};
pub use request::{Deletion, Outcome, Placement, Proposal, ProposedChange, Refusal, Registration, Reply, Request};
