//! Logboom's logs: record batches, segments and the journal.

mod batch;
pub mod codec;
mod config;
pub mod disk;
mod ids;
mod loss;
mod segment;
mod synced_log;

pub use batch::{Batch, BatchBuilder, BatchError, BatchRules, Compression, Record, ValidBatch};
pub use config::LogConfig;
pub use ids::{Base64Uuid, LeaderEpoch, LogEnd, Offset, PartitionId, Timestamp, TopicId};
pub use loss::{Loss, LossKind};
pub use segment::ReadError;
pub use synced_log::SyncedLog;
