//! What a log remembers of idempotent producers, so that a retried batch or marker is not written twice, and a
//! late one not at all.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::transactions::Transactions;
use crate::{Batch, Marker, Offset, Timestamp};

/// A producer has at most this many batches in flight, so only its last five can be retried.
const MAX_IN_FLIGHT: usize = 5;
/// A truncation may cut all that were in flight. Twice as many are kept, so that the five before them are still known.
const KEPT_BATCHES: usize = 2 * MAX_IN_FLIGHT;
/// A coordinator waits for each marker to be committed, so a truncation cuts one, and any that an operator added.
const KEPT_MARKERS: usize = 4;
/// When a batch was appended that recovery found in a segment file. Its producer counts as seen at the next expiry.
pub const UNKNOWN_TIME: Timestamp = Timestamp(i64::MAX);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("Producer {producer} sent sequence number {found} where {expected} was expected.")]
    OutOfOrder { producer: i64, expected: i32, found: i32 },
    #[error("Producer {producer} sent epoch {found}, which has been replaced by epoch {current}.")]
    StaleEpoch { producer: i64, current: i16, found: i16 },
    #[error("Producer {producer} sent a batch that is not transactional while its transaction is open.")]
    InTransaction { producer: i64 },
    #[error("A marker for producer {producer} has coordinator epoch {found}, and an earlier one had {current}.")]
    StaleMarker { producer: i64, current: i32, found: i32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkerSource {
    /// No two of its transactions have the same marker, so an equal one is a retry, whatever has opened since.
    Coordinator,
    /// Aborts a stuck transaction with the epochs that the log reports, which may be those of the last marker.
    Operator,
}

/// What a log knows of one producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerState {
    pub id: i64,
    pub epoch: i16,
    /// Of its last record in this epoch.
    pub last_sequence: Option<i32>,
    /// Of its last batch or marker.
    pub last_timestamp: Timestamp,
    /// Where its last batch of data begins.
    pub last_batch: Option<Offset>,
    pub last_marker: Option<(Offset, Marker)>,
    /// Where its open transaction begins.
    pub transaction_start: Option<Offset>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producers {
    by_id: BTreeMap<i64, Producer>,
    /// The greatest id whose state was dropped. An unknown producer above it has never written here.
    forgotten_up_to: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Producer {
    /// Both oldest first.
    batches: VecDeque<Written>,
    markers: VecDeque<WrittenMarker>,
    /// The epoch of the last batch that is no longer kept.
    older_epoch: Option<i16>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct WrittenMarker {
    marker: Marker,
    offset: Offset,
    timestamp: Timestamp,
}

impl Producer {
    /// A marker may raise it, which fences what is left of the transaction (KIP-890).
    fn epoch(&self) -> i16 {
        let marked = self.markers.back().map(|last| last.marker.producer_epoch);
        self.batches.back().map(|last| last.epoch).max(marked).or(self.older_epoch).unwrap_or(-1)
    }

    fn check_epoch(&self, producer: i64, found: i16) -> Result<(), SequenceError> {
        let current = self.epoch();
        if found < current { Err(SequenceError::StaleEpoch { producer, current, found }) } else { Ok(()) }
    }

    /// `None` if a truncation took all the batches that were kept.
    fn next_sequence(&self, epoch: i16) -> Option<i32> {
        match self.batches.back() {
            Some(last) if last.epoch == epoch => Some(last.next_sequence()),
            None if self.older_epoch >= Some(epoch) => None,
            _ => Some(0),
        }
    }
}

impl Producers {
    /// Checks that a batch is its producer's next. For a retry, returns where the original was written.
    pub fn check(&self, batch: &Batch, transactions: &Transactions) -> Result<Option<Written>, SequenceError> {
        let Some(producer) = batch.producer_id() else { return Ok(None) };
        let (epoch, sequence) = (batch.producer_epoch(), batch.base_sequence());
        let known = self.by_id.get(&producer);
        let expected = match known {
            None if Some(producer) <= self.forgotten_up_to => sequence,
            // If its second batch were let in first, its first could never be written (KAFKA-15591).
            None => 0,
            Some(known) => {
                known.check_epoch(producer, epoch)?;
                known.next_sequence(epoch).unwrap_or(sequence)
            }
        };
        if sequence == expected {
            let intrudes = !batch.is_transactional() && transactions.start_of(producer).is_some();
            return if intrudes { Err(SequenceError::InTransaction { producer }) } else { Ok(None) };
        }
        let retried = (epoch, sequence, i64::from(batch.record_count()));
        let mut recent = known.into_iter().flat_map(|known| &known.batches).rev().take(MAX_IN_FLIGHT);
        let original = recent.find(|written| (written.epoch, written.sequence, written.end - written.base) == retried);
        original.map(|&written| Some(written)).ok_or(SequenceError::OutOfOrder { producer, expected, found: sequence })
    }

    /// Checks that a marker has not been overtaken. For a retry, returns where and when the original was written.
    pub fn check_marker(
        &self,
        marker: Marker,
        source: MarkerSource,
    ) -> Result<Option<(Offset, Timestamp)>, SequenceError> {
        let (producer, found) = (marker.producer_id, marker.coordinator_epoch);
        let Some(known) = self.by_id.get(&producer) else { return Ok(None) };
        known.check_epoch(producer, marker.producer_epoch)?;
        if let Some(last) = known.markers.back().map(|last| last.marker)
            && last.producer_epoch == marker.producer_epoch
            && found < last.coordinator_epoch
        {
            return Err(SequenceError::StaleMarker { producer, current: last.coordinator_epoch, found });
        }
        let original = known.markers.iter().find(|written| written.marker == marker);
        Ok(original.filter(|_| source == MarkerSource::Coordinator).map(|written| (written.offset, written.timestamp)))
    }

    pub fn append_data(&mut self, batch: &Batch, now: Timestamp) {
        let Some(id) = batch.producer_id() else { return };
        let producer = self.see(id, now);
        if producer.batches.len() == KEPT_BATCHES {
            producer.older_epoch = producer.batches.pop_front().map(|oldest| oldest.epoch);
        }
        producer.batches.push_back(Written {
            epoch: batch.producer_epoch(),
            sequence: batch.base_sequence(),
            base: batch.base_offset(),
            end: batch.end_offset(),
            timestamp: batch.max_timestamp(),
        });
    }

    pub fn append_marker(&mut self, marker: Marker, batch: &Batch, now: Timestamp) {
        let markers = &mut self.see(marker.producer_id, now).markers;
        if markers.len() == KEPT_MARKERS {
            markers.pop_front();
        }
        markers.push_back(WrittenMarker { marker, offset: batch.base_offset(), timestamp: batch.max_timestamp() });
    }

    fn see(&mut self, id: i64, now: Timestamp) -> &mut Producer {
        let producer = self.by_id.entry(id).or_default();
        producer.last_seen = now;
        producer
    }

    /// `transactions` have been cut already.
    pub fn truncate(&mut self, end: Offset, transactions: &Transactions) {
        self.by_id.retain(|&id, producer| {
            producer.batches.retain(|written| written.end <= end);
            producer.markers.retain(|written| written.offset < end);
            let is_gone =
                producer.batches.is_empty() && producer.markers.is_empty() && transactions.start_of(id).is_none();
            if is_gone && producer.older_epoch.is_some() {
                self.forgotten_up_to = self.forgotten_up_to.max(Some(id));
            }
            !is_gone
        });
    }

    /// The state for a replica that begins at `start`. It learns the producers that are missing from their batches.
    pub fn as_of(&self, start: Offset, transactions: &Transactions) -> Producers {
        let mut producers = self.clone();
        producers.truncate(start, transactions);
        Producers { forgotten_up_to: self.forgotten_up_to, ..producers }
    }

    /// Forgets the producers that were last seen at `cutoff` or before and have no open transaction, and says whether
    /// anything changed.
    pub fn expire(&mut self, now: Timestamp, cutoff: Timestamp, transactions: &Transactions) -> bool {
        let undated = self.by_id.values_mut().filter(|producer| producer.last_seen == UNKNOWN_TIME);
        let dated = undated.map(|producer| producer.last_seen = now).count();
        let expired = self
            .by_id
            .extract_if(.., |&id, producer| producer.last_seen <= cutoff && transactions.start_of(id).is_none());
        let greatest = expired.map(|(id, _)| id).max();
        self.forgotten_up_to = self.forgotten_up_to.max(greatest);
        greatest.is_some() || dated > 0
    }

    pub fn forgotten_up_to(&self) -> Option<i64> {
        self.forgotten_up_to
    }

    pub fn forget_up_to(&mut self, id: Option<i64>) {
        self.forgotten_up_to = self.forgotten_up_to.max(id);
    }

    /// Where each batch and marker begins that is still known.
    pub fn remembered(&self) -> impl Iterator<Item = Offset> {
        self.by_id.values().flat_map(|Producer { batches, markers, .. }| {
            batches.iter().map(|batch| batch.base).chain(markers.iter().map(|marker| marker.offset))
        })
    }

    pub fn ids(&self) -> impl Iterator<Item = i64> {
        self.by_id.keys().copied()
    }

    pub fn state(&self, id: i64, transactions: &Transactions) -> Option<ProducerState> {
        let producer = self.by_id.get(&id)?;
        let (epoch, batch, marker) = (producer.epoch(), producer.batches.back(), producer.markers.back());
        let last = batch.map(|it| (it.base, it.timestamp)).max(marker.map(|it| (it.offset, it.timestamp)));
        Some(ProducerState {
            id,
            epoch,
            last_sequence: batch.filter(|it| it.epoch == epoch).map(|it| (it.next_sequence() - 1) & i32::MAX),
            last_timestamp: last.map_or(Timestamp::NONE, |(_, timestamp)| timestamp),
            last_batch: batch.map(|it| it.base),
            last_marker: marker.map(|it| (it.offset, it.marker)),
            transaction_start: transactions.start_of(id),
        })
    }
}
