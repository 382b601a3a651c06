//! What follows from a log's batches, wherever they are kept.

use serde::{Deserialize, Serialize};

use super::epochs::Epochs;
use super::producers::Producers;
use super::transactions::Transactions;
use crate::compaction::Compaction;
use crate::{Batch, LogEnd, Offset, Timestamp};

/// A [`Log`](super::Log) has one for what was appended, and the disk's side has another for what it has taken over.
/// Both, and recovery, change theirs by the same steps, so a checkpoint never needs a partition's lock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub start: Offset,
    pub end: Offset,
    pub epochs: Epochs,
    pub producers: Producers,
    pub transactions: Transactions,
    pub compaction: Compaction,
}

/// What a replica must know of the records before a log's start to begin there. The default begins at offset 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogOrigin(pub(crate) Summary);

impl LogOrigin {
    pub fn start(&self) -> Offset {
        self.0.start
    }
}

impl Summary {
    pub fn log_end(&self) -> LogEnd {
        LogEnd { epoch: self.epochs.last(), offset: self.end }
    }

    pub fn append(&mut self, batch: &Batch, now: Timestamp) {
        self.epochs.append(batch.leader_epoch(), batch.base_offset());
        if let Some(marker) = batch.marker() {
            self.producers.append_marker(marker, batch, now);
            self.transactions.append_marker(marker, batch.base_offset());
        } else if !batch.is_control() {
            self.producers.append_data(batch, now);
            self.transactions.append_data(batch);
        }
        self.end = batch.end_offset();
        // News only to a log that is being rebuilt from its files.
        if batch.is_thinned() {
            self.compaction.marks.rewritten = self.compaction.marks.rewritten.max(self.end);
        }
    }

    /// An aborted transaction is known for as long as some replica may have its records.
    pub fn set_compaction(&mut self, compaction: Compaction) {
        self.transactions.forget_aborted(compaction.marks.purged);
        self.producers.forget_up_to(compaction.marks.forgotten_producer);
        self.compaction = compaction;
    }

    pub fn truncate(&mut self, end: Offset) {
        self.epochs.truncate(end);
        self.transactions.truncate(end);
        self.producers.truncate(end, &self.transactions);
        (self.start, self.end) = (self.start.min(end), end);
    }

    /// Moves the start up. Producer state outlives its records.
    pub fn trim(&mut self, start: Offset) {
        self.epochs.trim(start);
        self.transactions.forget_aborted(start);
        self.start = start;
    }

    /// Says whether anything changed.
    pub fn expire_producers(&mut self, now: Timestamp, cutoff: Timestamp) -> bool {
        self.producers.expire(now, cutoff, &self.transactions)
    }

    pub fn origin(&self) -> LogOrigin {
        let mut epochs = self.epochs.clone();
        epochs.truncate(self.start);
        let transactions = self.transactions.as_of(self.start);
        let producers = self.producers.as_of(self.start, &transactions);
        LogOrigin(Summary { start: self.start, end: self.start, epochs, producers, transactions, ..Summary::default() })
    }
}
