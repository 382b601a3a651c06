//! Logboom's logs: record batches, segments and the journal.

mod batch;
pub mod codec;
pub mod disk;
mod ids;
mod loss;

pub use batch::{Batch, BatchBuilder, BatchError, BatchRules, Compression, Record, ValidBatch};
pub use ids::{Base64Uuid, LeaderEpoch, LogEnd, Offset, PartitionId, Timestamp, TopicId};
pub use loss::{Loss, LossKind};
