//! Logboom's logs: record batches, segments and the journal.

mod ids;

pub use ids::{Base64Uuid, LeaderEpoch, LogEnd, Offset, PartitionId, Timestamp, TopicId};
