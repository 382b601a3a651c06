//! What a log remembers of idempotent producers, so that a retried batch is not written twice.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::{Batch, Offset, Timestamp};

/// A producer has at most this many batches in flight, so only its last five can be retried.
const MAX_IN_FLIGHT: usize = 5;
/// A truncation may cut all that were in flight. Twice as many are kept, so that the five before them are still known.
const KEPT_BATCHES: usize = 2 * MAX_IN_FLIGHT;
/// When a batch was appended that recovery found in a segment file. Its producer counts as seen at the next expiry.
pub const UNKNOWN_TIME: Timestamp = Timestamp(i64::MAX);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("Producer {producer} sent sequence number {found} where {expected} was expected.")]
    OutOfOrder { producer: i64, expected: i32, found: i32 },
    #[error("Producer {producer} sent epoch {found}, which has been replaced by epoch {current}.")]
    StaleEpoch { producer: i64, current: i16, found: i16 },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producers {
    by_id: BTreeMap<i64, Producer>,
    /// The greatest id whose state was dropped. An unknown producer above it has never written here.
    forgotten_up_to: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Producer {
    /// Oldest first, and never empty.
    batches: VecDeque<Written>,
    has_older_batches: bool,
    /// By the broker's clock. A record's own timestamp may be years old.
    last_seen: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    epoch: i16,
    sequence: i32,
    pub base: Offset,
    pub end: Offset,
    pub timestamp: Timestamp,
}

impl Written {
    /// Sequence numbers wrap to 0.
    fn next_sequence(&self) -> i32 {
        self.sequence.wrapping_add((self.end - self.base) as i32) & i32::MAX
    }
}

impl Producers {
    /// Checks that a batch is its producer's next. For a retry, returns where the original was written.
    pub fn check(&self, batch: &Batch) -> Result<Option<Written>, SequenceError> {
        let Some(producer) = batch.producer_id() else { return Ok(None) };
        let (epoch, sequence) = (batch.producer_epoch(), batch.base_sequence());
        let batches = self.by_id.get(&producer).map(|known| &known.batches);
        let expected = match batches.and_then(VecDeque::back) {
            None if Some(producer) <= self.forgotten_up_to => sequence,
            // If its second batch were let in first, its first could never be written (KAFKA-15591).
            None => 0,
            Some(last) if epoch < last.epoch => {
                return Err(SequenceError::StaleEpoch { producer, current: last.epoch, found: epoch });
            }
            Some(last) if epoch > last.epoch => 0,
            Some(last) => last.next_sequence(),
        };
        if sequence == expected {
            return Ok(None);
        }
        let retried = (epoch, sequence, i64::from(batch.record_count()));
        let mut recent = batches.into_iter().flatten().rev().take(MAX_IN_FLIGHT);
        let original = recent.find(|written| (written.epoch, written.sequence, written.end - written.base) == retried);
        original.map(|&written| Some(written)).ok_or(SequenceError::OutOfOrder { producer, expected, found: sequence })
    }

    pub fn append(&mut self, batch: &Batch, now: Timestamp) {
        let Some(id) = batch.producer_id() else { return };
        let producer = self.by_id.entry(id).or_default();
        if producer.batches.len() == KEPT_BATCHES {
            producer.batches.pop_front();
            producer.has_older_batches = true;
        }
        producer.last_seen = now;
        producer.batches.push_back(Written {
            epoch: batch.producer_epoch(),
            sequence: batch.base_sequence(),
            base: batch.base_offset(),
            end: batch.end_offset(),
            timestamp: batch.max_timestamp(),
        });
    }

    pub fn truncate(&mut self, end: Offset) {
        self.by_id.retain(|&id, producer| {
            producer.batches.retain(|written| written.end <= end);
            if producer.batches.is_empty() && producer.has_older_batches {
                self.forgotten_up_to = self.forgotten_up_to.max(Some(id));
            }
            !producer.batches.is_empty()
        });
    }

    /// The state for a replica that begins at `start`. It learns the producers that are missing from their batches.
    pub fn as_of(&self, start: Offset) -> Producers {
        let mut producers = self.clone();
        producers.truncate(start);
        Producers { forgotten_up_to: self.forgotten_up_to, ..producers }
    }

    /// Forgets the producers that were last seen at `cutoff` or before, and says whether anything changed.
    pub fn expire(&mut self, now: Timestamp, cutoff: Timestamp) -> bool {
        let undated = self.by_id.values_mut().filter(|producer| producer.last_seen == UNKNOWN_TIME);
        let dated = undated.map(|producer| producer.last_seen = now).count();
        let expired = self.by_id.extract_if(.., |_, producer| producer.last_seen <= cutoff);
        let greatest = expired.map(|(id, _)| id).max();
        self.forgotten_up_to = self.forgotten_up_to.max(greatest);
        greatest.is_some() || dated > 0
    }
}
