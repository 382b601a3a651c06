//! Logboom's logs: record batches, segments and the journal. It knows nothing of requests, peers or leaders.
//!
//! A [`Store`] holds the [`Log`]s of one data directory. A log is a sequence of [`Batch`]es, marked by four offsets:
//!
//! ```text
//! start ········ committed ········ stored ········ end
//!        consumers may read   on this disk    queued for it
//! ```
//!
//! The owner sets `committed`, and on a follower it may be ahead of `stored`. What holds after any crash:
//!
//! - A log has every record below its last `stored()`, or the store reports a [`Loss`] for it.
//! - Once a record appended after a truncation is stored, what the truncation removed does not come back.
//! - A read returns the batches that were appended, or what compaction left of them, or an error.
//!   What has rotted leaves a [`Hole`] to be filled.
//!
//! Read `batch`, `segment`, `log`, `store` and `compaction` in that order. [`SyncedLog`] is a simpler log on the same
//! segments, for Raft. All of them reach their files through [`disk`], where tests put a disk that loses power.

mod batch;
pub mod codec;
mod compaction;
mod config;
pub mod disk;
mod ids;
pub mod inspect;
mod log;
mod loss;
mod segment;
mod store;
mod synced_log;

pub use batch::{
    Batch, BatchBuilder, BatchError, BatchRules, Compression, Content, Headers, Marker, Outcome, Record, Records,
    ValidBatch,
};
pub use compaction::{Cleaned, Cleaning, Marks};
pub use config::{CompactionConfig, LogConfig, StoreOptions};
pub use ids::{Base64Uuid, LeaderEpoch, LogEnd, Offset, PartitionId, Timestamp, TopicId};
pub use log::{
    AbortedIndex, Appended, Finding, Found, Hole, Inspection, Log, LogOrigin, MarkerSource, PendingRead, ProducerState,
    Read, SequenceError, Splice, Transaction,
};
pub use loss::{Loss, LossKind};
pub use segment::ReadError;
pub use store::{Events, Opened, Store, StoreError, Suspects};
pub use synced_log::SyncedLog;
