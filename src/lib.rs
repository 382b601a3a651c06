//! The Logboom node: a Kafka broker and a Raft controller in one.
//!
//! ```text
//! clients --> api --> replication --> storage        peers <--> peer --> replication
//!               \---> groups ------> raft quorum <-------------/
//! ```
//!
//! [`Node`] starts the parts and stops them. `api` has a file for each Kafka request, `replication` copies partitions
//! between brokers, `cleaner` compacts them, `repair` mends damaged copies, `groups` and `transactions` are the
//! coordinators, and `peer` connects nodes. All that the nodes must agree on is in [`logboom_raft`], and all that they
//! keep on disk goes through [`logboom_storage`].
//!
//! A node meets the outside world only through its [`Platform`], so the same code runs under a simulator.

mod api;
mod broker;
pub mod chaos;
mod cleaner;
mod config;
mod groups;
mod handovers;
mod log_starts;
pub mod logging;
mod node;
mod peer;
mod repair;
mod replication;
mod transactions;
mod wire;

pub use config::{Config, Properties};
pub use groups::compile_pattern;
pub use node::{DataDir, Founders, Identity, Inspector, Node, Platform};
pub use replication::{Lineage, OpenProposal, ReplicaView};
