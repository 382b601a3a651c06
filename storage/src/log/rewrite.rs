//! The right to write some of a log's segments anew, which the cleaner and repair take turns to hold.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Epochs, Log, Shared};
use crate::disk::Disk;
use crate::segment::{Draft, Repair, SCAN_BYTES, Segment, SegmentReader};
use crate::store::{Change, LogKey, Store};
use crate::{Batch, LogConfig, Offset, ReadError};

/// What a draft gathers for one write.
const WRITE_BYTES: u64 = 1 << 20;

/// What touches files is for a disk worker, whose job ends with [`Rewrite::conclude`].
pub struct Rewrite {
    pub store: Store,
    pub config: LogConfig,
    disk: Arc<dyn Disk>,
    key: LogKey,
    shared: Arc<Shared>,
    epochs: Epochs,
    start: Offset,
    cuts: u64,
    /// The last segment that was opened, which is the one to blame for a failed read.
    reading: Mutex<Option<Segment>>,
    /// A draft that is still ours to remove.
    drafting: Mutex<Option<Segment>>,
}

impl Log {
    /// `None` while there is another.
    pub(crate) fn begin_rewrite(&self) -> Option<Rewrite> {
        (!self.shared.rewriting.swap(true, Ordering::AcqRel)).then(|| Rewrite {
            store: self.store.clone(),
            config: self.config.clone(),
            disk: self.store.disk(),
            key: self.key,
            shared: self.shared.clone(),
            epochs: self.summary.epochs.clone(),
            start: self.summary.start,
            cuts: self.shared.view.lock().cuts_requested,
            reading: Mutex::default(),
            drafting: Mutex::default(),
        })
    }
}

impl Drop for Rewrite {
    fn drop(&mut self) {
        self.shared.rewriting.store(false, Ordering::Release);
    }
}

impl Rewrite {
    /// Whether it began on this log, which has not been cut since.
    pub fn is_of(&self, log: &Log) -> bool {
        self.key == log.key && self.shared.view.lock().cuts_requested == self.cuts
    }

    pub fn check(&self) -> Result<(), ReadError> {
        let needed = self.reading.lock().map_or(Offset(i64::MAX), |segment| segment.end + -1);
        self.shared.view.lock().still_holds(needed, self.cuts).then_some(()).ok_or(ReadError::Changed)
    }

    /// Where the leader epoch ends that has `offset`.
    pub fn epoch_end(&self, offset: Offset) -> Offset {
        let last = Offset(i64::MAX);
        self.epochs.before(offset + 1).map_or(last, |epoch| self.epochs.end_of(epoch, last).offset)
    }

    /// For offsets within one epoch, or before the log's start.
    pub fn filler(&self, offsets: Range<Offset>) -> Batch {
        Batch::filler(offsets.clone(), self.epochs.before(offsets.end).unwrap_or_default())
    }

    /// Opens a segment at the batch that holds `from`, or at the log's start if that is later.
    pub async fn read(&self, segment: Segment, from: Offset) -> Result<Cursor<'_>, ReadError> {
        *self.reading.lock() = Some(segment);
        let reader = SegmentReader::open(&*self.disk, &self.shared.dir, segment).await?;
        let offset = from.max(segment.base).max(self.start);
        let mut cursor = Cursor { reader, epochs: &self.epochs, offset, end: segment.end };
        if offset > segment.base {
            cursor.skip_to(offset).await?;
        }
        Ok(cursor)
    }

    /// Begins what is to replace `first`, and perhaps more. The draft ends where the segment's part of the log begins.
    pub async fn draft(&self, first: Segment) -> Result<Draft, ReadError> {
        let edition = self.store.next_edition();
        let mut draft = self.written(Draft::create(&*self.disk, &self.shared.dir, &first, edition).await)?;
        *self.drafting.lock() = Some(*draft.segment());
        if first.base < self.start {
            draft.push(self.filler(first.base..self.start), &self.config);
        }
        Ok(draft)
    }

    pub async fn push(&self, draft: &mut Draft, batch: Batch) -> Result<(), ReadError> {
        draft.push(batch, &self.config);
        if draft.unwritten_bytes() >= WRITE_BYTES {
            self.check_room(draft).await?;
            self.written(draft.write().await)?;
        }
        Ok(())
    }

    /// Durably puts a draft in the place of the segments that have its offsets.
    pub async fn swap(&self, draft: Draft) -> Result<Segment, ReadError> {
        self.check_room(&draft).await?;
        let segment = self.written(draft.finish(&*self.disk, &self.shared.dir, &self.config).await)?;
        let (done, swapped) = oneshot::channel();
        {
            // A log's removal counts as a cut, and no change may be queued behind that.
            let view = self.shared.view.lock();
            if view.cuts_requested != self.cuts {
                return Err(ReadError::Changed);
            }
            self.store.queue_change(self.key, Change::Swap { segment: Box::new(segment), cuts: self.cuts, done });
        }
        // A store that stops without an answer may have recorded the swap, and then recovery needs the draft.
        let drafting = self.drafting.lock().take();
        match swapped.await {
            Ok(true) => return Ok(segment),
            Ok(false) => *self.drafting.lock() = drafting,
            Err(_) => {}
        }
        Err(ReadError::Changed)
    }

    pub async fn repair(&self, segment: Segment, repair: Repair) -> Result<(), ReadError> {
        self.store.repair(self.key, self.cuts, segment, repair).await
    }

    /// Clears up after a job. A segment that could not be read becomes a suspect.
    pub async fn conclude<T>(&self, outcome: Result<T, ReadError>) -> Result<T, ReadError> {
        let drafting = self.drafting.lock().take();
        if let Some(segment) = drafting {
            Draft::discard(&*self.disk, &self.shared.dir, &segment).await?;
        }
        match &outcome {
            Ok(_) | Err(ReadError::Changed) => {}
            Err(ReadError::Io(error)) if error.kind() == ErrorKind::StorageFull => {}
            Err(_) => {
                self.check()?;
                self.reading.lock().iter().for_each(|segment| self.store.suspects().add(self.shared.id, segment.base));
            }
        }
        outcome
    }

    /// A draft may use half of the floor, so that compaction can relieve a disk that counts as full.
    async fn check_room(&self, draft: &Draft) -> io::Result<()> {
        let usage = self.disk.usage(&self.shared.dir).await?;
        match usage.free_bytes < usage.floor_bytes() / 2 + draft.unwritten_bytes() {
            true => Err(io::Error::new(ErrorKind::StorageFull, "the disk has no room for a new segment")),
            false => Ok(()),
        }
    }

    /// A failed write stops the store, like any other. But the directory may have gone with its log.
    fn written<T>(&self, outcome: io::Result<T>) -> Result<T, ReadError> {
        outcome.map_err(|error| {
            if error.kind() != ErrorKind::NotFound {
                self.store.fail(error);
            }
            ReadError::Changed
        })
    }
}

/// Reads one segment in order, and checks the epochs too.
pub struct Cursor<'a> {
    reader: SegmentReader<'a>,
    epochs: &'a Epochs,
    pub offset: Offset,
    end: Offset,
}

impl Cursor<'_> {
    pub async fn next(&mut self) -> Result<Batch, ReadError> {
        let batch = self.reader.next(SCAN_BYTES).await?;
        if batch.end_offset() > self.end || !self.epochs.holds(&batch) {
            return Err(self.damaged());
        }
        let offsets = self.offset..batch.end_offset();
        self.offset = offsets.end;
        Ok(batch.within(offsets))
    }

    /// Moves on to the batch that holds `target`.
    pub async fn skip_to(&mut self, target: Offset) -> Result<(), ReadError> {
        if target < self.end {
            self.reader.seek(target).await?;
        }
        self.offset = if target < self.end { self.offset.max(self.reader.offset()) } else { self.end };
        Ok(())
    }

    pub fn damaged(&self) -> ReadError {
        self.reader.damaged(self.offset)
    }
}
