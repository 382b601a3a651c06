//! One pass over a log. It runs on a worker of its own, and swaps each segment as soon as it is done, so it needs the
//! space of one. Wherever it is cut short, the log is right and only less clean.

use std::time::Duration;

use super::sieve::Sieve;
use crate::log::{Cursor, Rewrite};
use crate::segment::{self, Draft, Segment};
use crate::store::{Asker, Worker};
use crate::{Batch, Offset, ReadError};

/// How much is read between two pauses.
const STEP_BYTES: u64 = 4 << 20;
/// A seek costs some twenty small reads, so fewer dead offsets than this are read through.
const MIN_SKIPPED_OFFSETS: i64 = 2048;

/// A pass that has yet to run. It needs no lock, and fails with [`ReadError::Changed`] once the log has been cut.
pub struct Cleaning {
    pub(super) rewrite: Rewrite,
    pub(super) segments: Vec<Segment>,
    /// Its table of keys is too large to allocate under the log's lock.
    pub(super) make_sieve: Box<dyn FnOnce() -> Sieve + Send>,
    pub(super) swept: Offset,
}

/// A pass that is done, for [`crate::Log::finish_cleaning`].
pub struct Cleaned {
    pub(super) rewrite: Rewrite,
    pub(super) swept: Offset,
    pub(super) tombstones_end: Offset,
    /// How far the log is clean now.
    pub end: Offset,
    /// The size of the segments that the pass went over.
    pub bytes_before: u64,
    pub bytes_after: u64,
}

impl Cleaning {
    /// After every few megabytes that are read, and after the last, `pace` is given their number and says how long to rest.
    pub async fn run(self, mut pace: impl FnMut(u64) -> Duration) -> Result<Cleaned, ReadError> {
        let Cleaning { rewrite, mut segments, make_sieve, swept } = self;
        let worker = Worker::new(rewrite.store.disk(), "log-cleaner");
        let work = |pauses| async move {
            let mut pass = Pass { rewrite: &rewrite, sieve: make_sieve(), pauses, unpaced_bytes: 0 };
            let outcome = async {
                pass.learn(&segments).await?;
                segments.retain(|segment| segment.base < pass.sieve.dirty.end);
                pass.clean(&segments).await
            };
            let outcome = rewrite.conclude(outcome.await).await;
            // Otherwise, many small logs would be cleaned without a rest.
            pass.pauses.ask(pass.unpaced_bytes).await;
            let bytes_after = outcome?;
            let (bytes_before, sieve) = (segments.iter().map(Segment::bytes).sum(), pass.sieve);
            let (end, tombstones_end) = (sieve.dirty.end, sieve.tombstones_end);
            Ok(Cleaned { rewrite, swept, tombstones_end, end, bytes_before, bytes_after })
        };
        // A timer would round even no time up to a millisecond.
        let rest = |rest: Duration| async move {
            if !rest.is_zero() {
                tokio::time::sleep(rest).await;
            }
        };
        worker.converse(work, |bytes| rest(pace(bytes))).await?
    }
}

struct Pass<'a> {
    rewrite: &'a Rewrite,
    sieve: Sieve,
    pauses: Asker<u64, ()>,
    unpaced_bytes: u64,
}

impl Pass<'_> {
    async fn learn(&mut self, segments: &[Segment]) -> Result<(), ReadError> {
        let start = self.sieve.dirty.start;
        for &segment in segment::from_offset(segments, start) {
            if segment.base >= self.sieve.dirty.end {
                break;
            }
            let mut cursor = self.rewrite.read(segment, start).await?;
            while cursor.offset < segment.end.min(self.sieve.dirty.end) {
                let batch = self.next(&mut cursor).await?;
                self.sieve.learn(&batch).map_err(|_| cursor.damaged())?;
            }
        }
        Ok(())
    }

    /// Returns how many bytes are left.
    async fn clean(&mut self, mut segments: &[Segment]) -> Result<u64, ReadError> {
        let (config, mut bytes) = (&self.rewrite.config, 0);
        while let Some(&first) = segments.split_off_first() {
            let merges = segments.first().is_some_and(|next| first.could_absorb(next, config));
            let Some(first_change) = (if merges { Some(first.base) } else { self.first_change(first).await? }) else {
                bytes += first.bytes();
                continue;
            };
            let mut draft = self.rewrite.draft(first).await?;
            self.sift(first, first_change, &mut draft).await?;
            while let Some(&next) = segments.first().filter(|next| draft.segment().could_absorb(next, config)) {
                self.sift(next, next.base, &mut draft).await?;
                segments = &segments[1..];
            }
            bytes += self.rewrite.swap(draft).await?.bytes();
        }
        Ok(bytes)
    }

    /// A segment that would come out the same is not written.
    async fn first_change(&mut self, segment: Segment) -> Result<Option<Offset>, ReadError> {
        let mut cursor = self.rewrite.read(segment, segment.base).await?;
        while cursor.offset < segment.end.min(self.sieve.dirty.end) {
            let batch = self.next(&mut cursor).await?;
            if self.sieve.sift(&batch).map_err(|_| cursor.damaged())?.is_some() {
                return Ok(Some(batch.base_offset()));
            }
        }
        Ok(None)
    }

    async fn sift(&mut self, segment: Segment, first_change: Offset, draft: &mut Draft) -> Result<(), ReadError> {
        let mut cursor = self.rewrite.read(segment, segment.base).await?;
        draft.written_at = segment.written_at;
        while cursor.offset < segment.end {
            let from = cursor.offset;
            let dead_until = self.sieve.dead_until(from..self.rewrite.epoch_end(from).min(segment.end));
            if dead_until - from >= MIN_SKIPPED_OFFSETS || dead_until == segment.end {
                cursor.skip_to(dead_until).await?;
            }
            let batch = if cursor.offset > from {
                self.rewrite.filler(from..cursor.offset)
            } else {
                let batch = self.next(&mut cursor).await?;
                let changed = if from < first_change { Ok(None) } else { self.sieve.sift(&batch) };
                changed.map_err(|_| cursor.damaged())?.unwrap_or(batch)
            };
            self.rewrite.push(draft, batch).await?;
        }
        Ok(())
    }

    async fn next(&mut self, cursor: &mut Cursor<'_>) -> Result<Batch, ReadError> {
        if self.unpaced_bytes >= STEP_BYTES {
            self.pauses.ask(std::mem::take(&mut self.unpaced_bytes)).await.ok_or(ReadError::Changed)?;
            self.rewrite.check()?;
        }
        let batch = cursor.next().await?;
        self.unpaced_bytes += batch.size() as u64;
        Ok(batch)
    }
}
