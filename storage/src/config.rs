//! What can be set for a log, and for the store that holds it.

use std::time::Duration;

/// A topic's settings, as far as they concern its logs. Apart from `durable` and `delete_delay`, the defaults are Kafka's.
#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    /// Whether a write counts as stored once it is synced, or already once the operating system has it.
    pub durable: bool,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    /// The most that is taken off a segment's `segment_ms`.
    pub segment_jitter_ms: i64,
    pub segment_index_bytes: u64,
    pub preallocate: bool,
    /// How long the files of a segment that retention has dropped stay on disk.
    pub delete_delay: Duration,
    pub index_interval_bytes: u64,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub compaction: Option<CompactionConfig>,
}

impl Default for LogConfig {
    fn default() -> LogConfig {
        const WEEK_MS: i64 = 7 * 24 * 3_600_000;
        LogConfig {
            durable: true,
            segment_bytes: 1 << 30,
            segment_ms: WEEK_MS,
            segment_jitter_ms: 0,
            segment_index_bytes: 10 << 20,
            preallocate: false,
            delete_delay: Duration::ZERO,
            index_interval_bytes: 4096,
            retention_ms: Some(WEEK_MS),
            retention_bytes: None,
            compaction: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CompactionConfig {
    /// A pass is due once more than this share of the bytes is dirty.
    pub min_dirty_ratio: f64,
    /// A record is left alone until it is this old, and makes a pass due when it is that old.
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    /// How long a tombstone or a marker stays after it was first cleaned.
    pub delete_retention_ms: i64,
}

#[derive(Clone, Debug)]
pub struct StoreOptions {
    /// Salts the journal's checksums, so that a record cannot pose as a frame. Outside tests it must be random.
    pub seed: u64,
    /// The journal's size on disk. A checkpoint begins each time that half of it has been filled.
    pub journal_bytes: u64,
    /// Written batches that stay in memory for consumers and followers.
    pub cache_bytes: usize,
    /// Appended batches that may wait for the disk before producers are held back.
    pub pending_bytes: usize,
    /// A durable log with this much in one commit syncs its own segment and bypasses the journal.
    pub bulk_bytes: usize,
    pub max_open_files: usize,
}

impl Default for StoreOptions {
    fn default() -> StoreOptions {
        StoreOptions {
            seed: 0,
            journal_bytes: 128 << 20,
            cache_bytes: 32 << 20,
            pending_bytes: 64 << 20,
            bulk_bytes: 256 << 10,
            max_open_files: 512,
        }
    }
}
