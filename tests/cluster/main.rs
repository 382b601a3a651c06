//! Black-box tests: real `logboom` processes on loopback, driven over Kafka's protocol. See docs/testing.md.

#![allow(dead_code, unused_imports)]

mod harness;
#[path = "../support/mod.rs"]
mod support;
