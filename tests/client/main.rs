//! The client against a real cluster: Logboom, or the broker that `LOGBOOM_TEST_BOOTSTRAP` names. See docs/testing.md.

#[allow(dead_code, unused_imports, reason = "the cluster tests use the rest")]
#[path = "../cluster/harness/mod.rs"]
mod harness;

mod admin;
mod console_consumer;
mod consumer;
mod consumer_groups;
mod consumer_outages;
mod consumer_protocol;
mod consumer_racks;
mod producer;
mod producer_outages;
mod transaction_outages;
mod transactions;
