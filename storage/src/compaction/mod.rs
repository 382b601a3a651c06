//! Compaction: a log lets go of every record that a later one with the same key has superseded.
//!
//! ```text
//! start ······ purged ··········· cleaned ·········· last stable ······ end
//!   no tombstones   one record a key    dirty: as produced   left alone
//!   or markers      no transactions
//! ```
//!
//! Each replica cleans its own copy, in passes. A [`pass`] reads the dirty part for its [`keys`], then puts every batch
//! through the [`sieve`], and swaps the segments that changed. [`plan`] says when one is due. Three rules keep this
//! apart from the rest of the system:
//!
//! - **A log has no gaps.** A run of removed batches leaves one *filler* for each leader epoch. So offsets are still
//!   checked by continuity, and a replica that copies the log learns where every epoch begins.
//! - **Cleaning ends transactions.** Aborted records go, and committed ones become ordinary. A marker then decides
//!   nothing in a cleaned log, just as a tombstone deletes nothing in it, and the two are *purged* by the same rule.
//! - **Purging waits for every replica to have cleaned that far.** Otherwise a replica could keep a value, and never be
//!   sent its tombstone. Batches travel with their log's [`marks`], by which the receiver checks this again.

mod keys;
mod marks;
mod pass;
mod plan;
mod sieve;

pub(crate) use marks::Compaction;
pub use marks::Marks;
pub use pass::{Cleaned, Cleaning};
