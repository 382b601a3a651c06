//! What a leader checks before it accepts a producer's batch. Followers and recovery check only the CRC, so they never
//! refuse what a leader accepted.

use super::{ATTRIBUTES, Batch, BatchError, CODEC, Compression, LOG_APPEND_TIME, MAX_TIMESTAMP};
use crate::{Offset, Timestamp};

/// A topic's demands on the batches produced to it. The defaults are Kafka's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchRules {
    pub max_bytes: usize,
    /// What one record of a compressed batch may inflate to.
    pub max_inflated_record_bytes: usize,
    pub log_append_time: bool,
    /// How far a record's own timestamp may lie before and after the leader's clock.
    pub max_before_ms: i64,
    pub max_after_ms: i64,
    pub require_keys: bool,
    /// The codec that the topic forces, if it does not keep the producer's.
    pub compression: Option<Compression>,
    /// The level for that codec, if not its default.
    pub compression_level: Option<i32>,
}

impl Default for BatchRules {
    fn default() -> BatchRules {
        BatchRules {
            max_bytes: 1_048_588,
            max_inflated_record_bytes: usize::MAX,
            log_append_time: false,
            max_before_ms: i64::MAX,
            max_after_ms: 3_600_000,
            require_keys: false,
            compression: None,
            compression_level: None,
        }
    }
}

/// A batch that a leader may append.
#[derive(Clone, Debug)]
pub struct ValidBatch(pub(crate) Batch);

impl std::ops::Deref for ValidBatch {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        &self.0
    }
}

impl Batch {
    pub fn validate(mut self, rules: &BatchRules, now: Timestamp) -> Result<ValidBatch, BatchError> {
        self.check_size(rules)?;
        self.check_header(rules)?;
        self.check_inflated_sizes(rules.max_inflated_record_bytes)?;
        let newest = self.check_records(rules, now)?;

        // Some clients leave the batch's greatest timestamp unset, so it is never taken on trust.
        let (time_bit, max_timestamp) = if rules.log_append_time { (LOG_APPEND_TIME, now) } else { (0, newest) };
        let codec = rules.compression.unwrap_or(self.compression());
        let attributes = self.attributes() & !(CODEC | LOG_APPEND_TIME) | codec as i16 | time_bit;
        if codec != self.compression() {
            self.body = codec.compress(self.inflated()?, rules.compression_level);
            self.check_size(rules)?;
        }
        if (attributes, max_timestamp) != (self.attributes(), self.max_timestamp()) {
            self.set(ATTRIBUTES, attributes.to_be_bytes());
            self.set(MAX_TIMESTAMP, max_timestamp.0.to_be_bytes());
            self.seal();
        }
        Ok(ValidBatch(self))
    }

    fn check_size(&self, rules: &BatchRules) -> Result<(), BatchError> {
        let (size, limit) = (self.size(), rules.max_bytes);
        if size > limit { Err(BatchError::TooLarge { size, limit }) } else { Ok(()) }
    }

    fn check_header(&self, rules: &BatchRules) -> Result<(), BatchError> {
        let reason = if self.base_offset() != Offset(0) {
            "its base offset is not 0"
        } else if self.record_count() <= 0 {
            "it has no records"
        } else if self.offset_count() != i64::from(self.record_count()) {
            "its offset range does not match its record count"
        } else if self.is_control() {
            "clients may not write control records"
        } else if self.producer_id().is_some() && self.base_sequence() < 0 {
            "it has a producer id but no sequence number"
        } else if rules.log_append_time && self.has(LOG_APPEND_TIME) {
            "only the broker may set the timestamp type to LogAppendTime"
        } else {
            return Ok(());
        };
        Err(BatchError::Invalid { record: None, reason })
    }

    /// Returns the greatest timestamp.
    fn check_records(&self, rules: &BatchRules, now: Timestamp) -> Result<Timestamp, BatchError> {
        let earliest = Timestamp(now.0.saturating_sub(rules.max_before_ms));
        let latest = Timestamp(now.0.saturating_add(rules.max_after_ms));
        let mut newest = Timestamp::NONE;
        self.walk(|index, record| {
            let (timestamp, invalid) = (record.timestamp, |reason| BatchError::Invalid { record: Some(index), reason });
            if record.offset != Offset(index.into()) {
                return Err(invalid("its records are not numbered in order from 0"));
            }
            if rules.require_keys && record.key.is_none() {
                return Err(invalid("a compacted topic cannot accept a record without a key"));
            }
            if !(earliest..=latest).contains(&timestamp) && timestamp != Timestamp::NONE && !rules.log_append_time {
                return Err(BatchError::Timestamp { record: index, timestamp, earliest, latest });
            }
            newest = newest.max(timestamp);
            Ok(())
        })?;
        Ok(newest)
    }
}
