//! What can be set for a log, and for the store that holds it.

/// A topic's settings, as far as they concern its logs. Apart from `durable`, the defaults are Kafka's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogConfig {
    /// Whether a write counts as stored once it is synced, or already once the operating system has it.
    pub durable: bool,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub index_interval_bytes: u64,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
}

impl Default for LogConfig {
    fn default() -> LogConfig {
        const WEEK_MS: i64 = 7 * 24 * 3_600_000;
        LogConfig {
            durable: true,
            segment_bytes: 1 << 30,
            segment_ms: WEEK_MS,
            index_interval_bytes: 4096,
            retention_ms: Some(WEEK_MS),
            retention_bytes: None,
        }
    }
}
