//! One partition's log, as its owner sees it.
//!
//! The owner calls these methods under a lock, so none of them waits or makes a system call. A change takes effect in
//! memory at once and is queued for the committer, which makes the same changes on disk in the same order.

mod aborted;
mod deletion;
mod epochs;
mod inspection;
mod producers;
mod read;
mod retention;
mod rewrite;
mod shared;
mod splice;
mod summary;
mod transactions;

use std::sync::Arc;

use crate::store::{Change, LogKey, Store};
use crate::{Batch, LeaderEpoch, LogConfig, LogEnd, Offset, PartitionId, Timestamp, ValidBatch};

pub use aborted::{AbortedIndex, Transaction};
pub(crate) use epochs::Epochs;
pub use inspection::{Finding, Hole, Inspection};
pub(crate) use producers::UNKNOWN_TIME;
pub use producers::{MarkerSource, ProducerState, SequenceError};
pub use read::{Found, PendingRead, Read};
pub(crate) use rewrite::{Cursor, Rewrite};
pub(crate) use shared::{Shared, View};
pub use splice::Splice;
pub use summary::LogOrigin;
pub(crate) use summary::Summary;

/// A smaller batch is copied before it is cached. Otherwise it would keep a whole network buffer alive.
const MIN_SHARED_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Appended {
    /// The batch as it is in the log, with its offsets and epoch.
    New(Batch),
    /// A retry of the batch that is already at these offsets.
    Duplicate { base: Offset, end: Offset, timestamp: Timestamp },
}

/// Dropping a log leaves its data in the store.
pub struct Log {
    store: Store,
    key: LogKey,
    pub(crate) shared: Arc<Shared>,
    pub(crate) config: LogConfig,
    pub(crate) summary: Summary,
    committed: Offset,
    deleted_before: Offset,
    /// Another replica waits for this one to have cleaned so far.
    pub(crate) awaited: Offset,
}

/// As Kafka writes it: `orders-0`.
impl std::fmt::Display for Log {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.topic(), self.id().index)
    }
}

impl Log {
    pub(crate) fn new(store: Store, key: LogKey, shared: Arc<Shared>, config: LogConfig, mut summary: Summary) -> Log {
        let committed = shared.view.lock().committed;
        summary.transactions.settle(committed);
        Log { store, key, shared, config, summary, committed, deleted_before: Offset(0), awaited: Offset(0) }
    }

    pub fn id(&self) -> PartitionId {
        self.shared.id
    }

    pub fn topic(&self) -> &str {
        &self.shared.topic
    }

    pub fn configure(&mut self, config: LogConfig) {
        if config != self.config {
            self.config = config.clone();
            self.queue(Change::Configure(config));
        }
    }

    /// Where the stored batches begin. Clients see only those from [`Log::visible_start`] on.
    pub fn start(&self) -> Offset {
        self.summary.start
    }

    /// The end of what has been appended. It may not be stored yet.
    pub fn end(&self) -> LogEnd {
        self.summary.log_end()
    }

    /// The end of what is synced or, if the log is buffered, handed to the operating system.
    pub fn stored(&self) -> Offset {
        self.shared.view.lock().stored
    }

    /// The high watermark. After a restart it may be lower than it was, never higher.
    pub fn committed(&self) -> Offset {
        self.committed
    }

    pub fn set_committed(&mut self, committed: Offset) {
        let committed = committed.clamp(self.summary.start, self.summary.end);
        if committed != self.committed {
            let frees_deleted = self.committed < self.deleted_before;
            self.committed = committed;
            self.summary.transactions.settle(committed);
            self.shared.view.lock().committed = committed;
            if frees_deleted {
                self.drop_segments(|_, _| false);
            }
        }
    }

    /// The greatest epoch with records that is not above `epoch`, and where it ends. If there is none, the offset is
    /// where the known epochs begin.
    pub fn epoch_end(&self, epoch: LeaderEpoch) -> LogEnd {
        self.summary.epochs.end_of(epoch, self.summary.end)
    }

    /// The epoch of the record just before `offset`. It is known from the log's start to its end.
    pub fn epoch_before(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.summary.epochs.before(offset).filter(|_| offset <= self.summary.end)
    }

    pub fn append_as_leader(
        &mut self,
        ValidBatch(mut batch): ValidBatch,
        epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<Appended, SequenceError> {
        if let Some(original) = self.summary.producers.check(&batch, &self.summary.transactions)? {
            return Ok(Appended::Duplicate { base: original.base, end: original.end, timestamp: original.timestamp });
        }
        batch.assign(self.summary.end, epoch);
        if batch.size() < MIN_SHARED_BYTES {
            batch.detach();
        }
        self.append(batch.clone(), now, true);
        Ok(Appended::New(batch))
    }

    /// The batch must have been [admitted](Log::admit), and begin at the log's end.
    pub fn append_as_follower(&mut self, batch: Batch, now: Timestamp) {
        assert_eq!(batch.base_offset(), self.summary.end, "a batch continues its log");
        self.append(batch, now, false);
    }

    /// Whether what lies below `end` can stand alone. It cannot if the rest may have superseded records that are gone,
    /// or ended transactions that are forgotten. Only an unclean election cuts that deep.
    pub fn can_truncate(&self, end: Offset) -> bool {
        end >= self.marks().rewritten.min(self.summary.end).max(self.summary.transactions.settled)
    }

    /// Removes everything from `end` on. Appends may follow at once, unless `end` lies within a batch: that whole batch
    /// goes, perhaps without `end()` showing it, so truncate again, to an offset between two batches.
    ///
    /// A cut that is [too deep](Log::can_truncate) empties the log.
    pub fn truncate(&mut self, mut end: Offset) {
        if !self.can_truncate(end) {
            return self.reset(LogOrigin::default());
        }
        if end < self.summary.start {
            self.summary.truncate(end);
            return self.reset(self.origin());
        }
        if end < self.summary.end {
            let mut view = self.shared.view.lock();
            while let Some(batch) = view.cache.pop_back_if(|batch| batch.end_offset() > end) {
                end = end.min(batch.base_offset());
            }
            self.committed = self.committed.min(end);
            (view.stored, view.committed) = (view.stored.min(end), self.committed);
            view.cuts_requested += 1;
            drop(view);
            self.summary.truncate(end);
            self.queue(Change::Truncate(end));
        }
    }

    pub fn origin(&self) -> LogOrigin {
        self.summary.origin()
    }

    /// Empties the log, to continue at `origin`.
    pub fn reset(&mut self, LogOrigin(summary): LogOrigin) {
        // Until the committer has recorded the new start, the old records stand in for it only if they lead up to it.
        let leads_up = self.epoch_before(summary.start) == summary.epochs.last();
        self.clear(summary.start, if leads_up { self.stored().min(summary.start) } else { Offset(0) });
        self.committed = summary.start;
        self.summary = summary.clone();
        self.queue(Change::Reset(Box::new(summary)));
    }

    pub fn delete(self) {
        self.clear(Offset(0), Offset(0));
        self.queue(Change::Remove { set_aside: false });
    }

    /// Takes the log out of the store, but keeps its files, in a directory whose name ends in `-stray`.
    pub fn set_aside(self) {
        self.clear(Offset(0), Offset(0));
        self.queue(Change::Remove { set_aside: true });
    }

    fn append(&mut self, batch: Batch, now: Timestamp, keep_cached: bool) {
        self.summary.append(&batch, now);
        self.shared.view.lock().cache.push_back(batch.clone());
        self.queue(Change::Append { batch, now, keep_cached });
    }

    fn clear(&self, start: Offset, stored: Offset) {
        let view = &mut *self.shared.view.lock();
        *view = View {
            start,
            committed: start,
            stored,
            cuts_requested: view.cuts_requested + 1,
            cuts_applied: view.cuts_applied,
            swaps: view.swaps,
            ..View::default()
        };
    }

    pub(crate) fn queue(&self, change: Change) {
        self.store.queue_change(self.key, change);
    }
}
