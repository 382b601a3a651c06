//! Copies each partition from its leader to its followers.
//!
//! The leader pushes every append at once, beside its own write. Followers answer with how far they have stored it.
//! The *high watermark* is the least that any member of the ISR has stored; below it, records are committed, which is
//! when consumers see them and `acks=all` producers are answered.
//!
//! The rules do no I/O and read no clock: [`message`], then [`follower`], [`progress`] and [`leader`]. A [`replica`]
//! puts one role and its log behind a lock, and [`replicas`] sets the roles from the metadata. [`link`], [`inbound`]
//! and [`upkeep`] are the tasks that carry out what the rules ask for.

mod follower;
mod inbound;
mod inspect;
mod leader;
mod link;
mod message;
mod progress;
mod replica;
mod replicas;
#[cfg(test)]
mod tests;
mod throttle;
pub mod upkeep;
mod waiters;

pub use inbound::follow;
pub use inspect::{Lineage, OpenProposal, ReplicaView};
pub use leader::{Acks, AppendError, Leader};
pub use replica::Replica;
pub use replicas::Replicas;
pub use waiters::{Wait, Watcher, Watchers};
