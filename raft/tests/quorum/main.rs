//! Whole quorums under turmoil, over a network in memory and simulated disks. `RUST_LOG=logboom=info` shows a story.
//!
//! Times here are simulated, so a bound on one is a statement about timers and round trips, not about the machine.

mod cluster;
mod coordination;
mod damage;
mod failure;
mod forming;
mod network;
mod repair;
mod requests;
mod stores;
mod storms;
mod wipes;
