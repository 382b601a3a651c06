//! Mends a segment whose missing bytes no other replica has, because compaction has changed one copy or the other.
//!
//! The segment is written anew and swapped in, with another replica's version of the offsets that it lacks.

use std::ops::Range;

use super::{Hole, Log, Rewrite};
use crate::segment::{Draft, Repair, Segment};
use crate::store::{Asker, Change, Worker};
use crate::{Batch, Offset, ReadError};

/// Like a [`Hole`], it needs no lock.
pub struct Splice {
    rewrite: Rewrite,
    segment: Segment,
    holes: Vec<Range<Offset>>,
}

impl Log {
    /// `holes` are all that one inspection found. Fails with [`ReadError::Changed`] if it is too soon: the cleaner is at
    /// work, or the segment had to be closed to appends first.
    pub fn begin_splice(&self, holes: &[Hole]) -> Result<Splice, ReadError> {
        let segment = holes.first().ok_or(ReadError::Changed)?.segment()?;
        let view = self.shared.view.lock();
        let is_active = view.written.is_none_or(|written| written.base <= segment.base);
        let is_current = view.segments.iter().any(|listed| (listed.base, listed.end) == (segment.base, segment.end));
        drop(view);
        if is_active {
            self.queue(Change::Roll(segment.base));
        }
        let rewrite = (is_current && !is_active).then(|| self.begin_rewrite()).flatten().ok_or(ReadError::Changed)?;
        // The cleaner may have replaced the segment just before it let go.
        holes[0].segment()?;
        Ok(Splice { rewrite, segment, holes: holes.iter().map(Hole::offsets).collect() })
    }
}

impl Splice {
    /// `fetch` returns the first batches of some offsets, which a hole has passed with [`Hole::fitting`] and the log with
    /// [`Log::admit`]. What it has none for stays a hole. Returns the holes that are filled.
    pub async fn run<F: Future<Output = Vec<Batch>>>(
        self,
        fetch: impl FnMut(Range<Offset>) -> F,
    ) -> Result<Vec<Range<Offset>>, ReadError> {
        // An empty repair puts back the directory, which may be what is missing.
        self.rewrite.repair(self.segment, Repair::Batches(0, Vec::new())).await?;
        let worker = Worker::new(self.rewrite.store.disk(), "log-splicer");
        let work = |copies| async move { self.rewrite.conclude(self.write(copies).await).await };
        worker.converse(work, fetch).await?
    }

    async fn write(&self, copies: Asker<Range<Offset>, Vec<Batch>>) -> Result<Vec<Range<Offset>>, ReadError> {
        let mut filled = self.holes.clone();
        let mut draft = self.rewrite.draft(self.segment).await?;
        for hole in &self.holes {
            self.keep_until(hole.start, &mut draft).await?;
            while draft.end() < hole.end {
                let missing = draft.end()..hole.end;
                let mut batches = copies.ask(missing.clone()).await.ok_or(ReadError::Changed)?;
                if batches.is_empty() {
                    filled.retain(|other| other != hole);
                    batches.push(Batch::unreadable(missing));
                }
                for batch in batches {
                    self.rewrite.push(&mut draft, batch).await?;
                }
            }
        }
        self.keep_until(self.segment.end, &mut draft).await?;
        self.rewrite.swap(draft).await.map(|_| filled)
    }

    async fn keep_until(&self, end: Offset, draft: &mut Draft) -> Result<(), ReadError> {
        if draft.end() < end {
            let mut cursor = self.rewrite.read(self.segment, draft.end()).await?;
            while cursor.offset < end {
                self.rewrite.push(draft, cursor.next().await?).await?;
            }
        }
        Ok(())
    }
}
