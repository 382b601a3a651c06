//! Black-box tests: real `logboom` processes on loopback, driven over Kafka's protocol. See docs/testing.md.

mod harness;

mod admin;
mod chaos;
mod compaction;
mod configs;
mod failover;
mod fetch;
mod follower_reads;
mod groups;
mod log;
mod metadata;
mod produce;
mod read_committed;
mod refusals;
mod repair;
mod replication;
mod scripts;
mod settings;
mod stale;
mod start;
mod tools;
mod topics;
mod transactions;
mod versions;
mod wire;
