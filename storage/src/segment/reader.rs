//! Finds and reads batches in one segment.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::index::{self, OffsetEntry, TimeEntry};
use super::{Kind, Segment};
use crate::batch::Extent;
use crate::disk::{Disk, File, if_readable};
use crate::{Batch, Offset};

/// Enough to get from an index entry to the batch that is wanted, at the default index interval.
const SEEK_BYTES: usize = 8 << 10;
pub const SCAN_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the log was truncated, compacted or deleted during the read")]
    Changed,
    /// `offset` is where the first bad batch begins.
    #[error("{path:?} is damaged at offset {offset}")]
    Damaged { path: PathBuf, offset: Offset },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<ReadError> for io::Error {
    fn from(error: ReadError) -> io::Error {
        match error {
            ReadError::Io(error) => error,
            other => io::Error::new(io::ErrorKind::InvalidData, other),
        }
    }
}

/// A cursor that stands between two batches. It returns a batch only if its CRC is right and its offsets follow on.
pub struct SegmentReader<'a> {
    disk: &'a dyn Disk,
    dir: &'a Path,
    segment: Segment,
    file: Arc<dyn File>,
    offset: Offset,
    position: u64,
    /// The bytes from `position` on that have been read already.
    ahead: Bytes,
}

impl<'a> SegmentReader<'a> {
    pub async fn open(disk: &'a dyn Disk, dir: &'a Path, segment: Segment) -> io::Result<SegmentReader<'a>> {
        let file = disk.open(&Kind::Log.path(dir, segment.base)).await?;
        Ok(SegmentReader { disk, dir, segment, file, offset: segment.base, position: 0, ahead: Bytes::new() })
    }

    /// Opens at the segment's known end, to read what the device holds beyond it.
    pub(super) async fn open_beyond(disk: &'a dyn Disk, dir: &'a Path, known: Segment) -> io::Result<Self> {
        let mut reader = SegmentReader::open(disk, dir, known).await?;
        // After a failed sync, the page cache holds bytes that the device does not.
        reader.drop_cache().await?;
        reader.segment.sizes[Kind::Log as usize] = reader.file.size().await?;
        reader.jump(known.end, known.size(Kind::Log));
        Ok(reader)
    }

    pub async fn drop_cache(&self) -> io::Result<()> {
        self.file.drop_cache().await
    }

    pub fn offset(&self) -> Offset {
        self.offset
    }

    pub fn damaged(&self, offset: Offset) -> ReadError {
        ReadError::Damaged { path: Kind::Log.path(self.dir, self.segment.base), offset }
    }

    /// Moves to the start of the batch that holds `target`.
    pub async fn seek(&mut self, target: Offset) -> Result<(), ReadError> {
        let (hint, _) = index::search(self.disk, self.dir, &self.segment, |e: OffsetEntry| e.last < target).await?;
        self.jump(self.segment.base, hint.map_or(0, |hint| hint.position));
        if let Some(hint) = hint {
            match self.peek(SEEK_BYTES).await? {
                Some(extent) if extent.end == hint.last + 1 => self.skip(extent),
                _ => self.jump(self.segment.base, 0),
            }
        }
        while self.offset < target {
            match self.next_extent(SEEK_BYTES).await? {
                extent if extent.end <= target => self.skip(extent),
                _ => break,
            }
        }
        Ok(())
    }

    /// Moves past the last batch in the time index that is `early`, and returns its entry; else to the start.
    pub async fn seek_time(&mut self, early: impl Fn(TimeEntry) -> bool) -> Result<TimeEntry, ReadError> {
        let (hint, _) = index::search(self.disk, self.dir, &self.segment, early).await?;
        if let Some(hint) = hint.filter(|hint| hint.last < self.segment.end) {
            self.seek(hint.last).await?;
            let batch = self.next(SEEK_BYTES).await?;
            if (batch.max_timestamp(), batch.end_offset()) == (hint.timestamp, hint.last + 1) {
                return Ok(hint);
            }
        }
        self.jump(self.segment.base, 0);
        Ok(TimeEntry::NONE)
    }

    /// The first batch with the greatest timestamp, of those that overlap `offsets`.
    pub async fn newest(&mut self, offsets: Range<Offset>) -> Result<TimeEntry, ReadError> {
        let mut newest = TimeEntry::NONE;
        if offsets.start > self.segment.base {
            self.seek(offsets.start).await?;
        } else {
            newest = self.seek_time(|entry| entry.last < offsets.end).await?;
        }
        while self.offset < offsets.end.min(self.segment.end) {
            let batch = self.next(SEEK_BYTES).await?;
            if batch.max_timestamp() > newest.timestamp {
                newest = TimeEntry { timestamp: batch.max_timestamp(), last: batch.end_offset() + -1 };
            }
        }
        Ok(newest)
    }

    /// Reads the whole batches within the limits, from the one that holds `offsets.start`.
    pub async fn read(
        &mut self,
        offsets: Range<Offset>,
        mut room: usize,
        at_least_one: bool,
    ) -> Result<Vec<Batch>, ReadError> {
        self.seek(offsets.start).await?;
        let mut batches = Vec::new();
        while self.offset < offsets.end.min(self.segment.end) {
            let owed = at_least_one && batches.is_empty();
            let wanted = |extent: Extent| extent.end <= offsets.end && (extent.size <= room || owed);
            let next = match self.next_extent(room).await {
                // If a rotten header made the first batch look too new, its reader would wait for ever.
                Ok(extent) if batches.is_empty() && extent.end > offsets.end => {
                    return self.next(0).await.map(|_| batches);
                }
                Ok(extent) if !wanted(extent) => break,
                Ok(_) => self.next(room).await,
                Err(error) => Err(error),
            };
            match next {
                Ok(batch) => {
                    room = room.saturating_sub(batch.size());
                    batches.push(batch);
                }
                Err(error) if batches.is_empty() => return Err(error),
                // The next read will begin with the bad batch.
                Err(_) => break,
            }
        }
        Ok(batches)
    }

    /// Reads the next batch. If it must go to the file, it fetches at least `read_ahead` bytes.
    pub async fn next(&mut self, read_ahead: usize) -> Result<Batch, ReadError> {
        let extent = self.next_extent(read_ahead).await?;
        self.fill(extent.size, read_ahead).await?;
        let batch = Batch::split(&mut self.ahead.clone()).map_err(|_| self.damaged(self.offset))?;
        self.skip(extent);
        Ok(batch)
    }

    /// What the segment would be if it ended before the batch that holds `end`.
    pub(super) async fn shortened(mut self, end: Offset) -> Result<Segment, ReadError> {
        self.seek(end + -1).await?;
        let before = (self.offset, self.position);
        // Only its CRC vouches for where a batch ends.
        let is_kept = self.next(0).await?.end_offset() == end;
        let (end, size) = if is_kept { (self.offset, self.position) } else { before };
        let (_, offsets) = index::search(self.disk, self.dir, &self.segment, |e: OffsetEntry| e.last < end).await?;
        let (_, times) = index::search(self.disk, self.dir, &self.segment, |e: TimeEntry| e.last < end).await?;
        let mut kept = Segment { end, sizes: [size, offsets, times], indexed_position: size, ..self.segment };
        if kept.newest.last >= end {
            kept.newest = self.newest(kept.base..end).await?;
            kept.indexed_timestamp = kept.newest.timestamp;
        }
        Ok(kept)
    }

    /// From a bad batch, finds the next good one that a seek can reach, or else the segment's end. It goes by the bad
    /// batch's header and by the index. A search of the bytes could take a record for a batch.
    pub(super) async fn next_readable(&mut self, belongs: impl Fn(&Batch) -> bool) -> io::Result<(Offset, u64)> {
        let (bad, size) = (self.offset, self.file.size().await?);
        let claimed = self.next_extent(0).await.ok().map(|_| self.position);
        let indexed = index::read_all::<OffsetEntry>(self.disk, self.dir, &self.segment).await?.unwrap_or_default();
        let indexed = indexed.iter().filter(|entry| entry.position > self.position && entry.position < size);
        let starts: Vec<_> = indexed.map(|entry| (entry.position, Some(entry.last + 1))).collect();
        for (position, indexed_end) in claimed.map(|position| (position, None)).into_iter().chain(starts) {
            self.jump(bad, position);
            let Ok(Some(extent)) = self.peek(0).await else { continue };
            self.skip(extent);
            let found = (self.offset, self.position);
            if indexed_end.is_none_or(|end| end == extent.end)
                && (bad + 1..self.segment.end).contains(&extent.end)
                && self.next(0).await.is_ok_and(|batch| belongs(&batch))
            {
                return Ok(found);
            }
        }
        Ok((self.segment.end, self.segment.size(Kind::Log)))
    }

    async fn next_extent(&mut self, read_ahead: usize) -> Result<Extent, ReadError> {
        let extent = self.peek(read_ahead).await?.filter(|extent| extent.base == self.offset);
        extent.ok_or_else(|| self.damaged(self.offset))
    }

    async fn peek(&mut self, read_ahead: usize) -> io::Result<Option<Extent>> {
        self.fill(Batch::HEADER_BYTES, read_ahead).await?;
        Ok(Extent::peek(&self.ahead).filter(|extent| extent.size <= self.left() && extent.base < extent.end))
    }

    async fn fill(&mut self, needed: usize, read_ahead: usize) -> io::Result<()> {
        if self.ahead.len() < needed.min(self.left()) {
            // The next header comes along, to save a read that would only find that batch unwanted.
            let length = needed.max(read_ahead).saturating_add(Batch::HEADER_BYTES).min(self.left());
            // A bad sector makes a short read, but only for the batch that lies on it.
            self.ahead = match if_readable(self.file.read_at(self.position, length).await)? {
                Some(bytes) => bytes,
                None => if_readable(self.file.read_at(self.position, needed).await)?.unwrap_or_default(),
            };
        }
        Ok(())
    }

    fn left(&self) -> usize {
        self.segment.size(Kind::Log).saturating_sub(self.position) as usize
    }

    fn skip(&mut self, extent: Extent) {
        self.ahead.advance(extent.size.min(self.ahead.len()));
        (self.offset, self.position) = (extent.end, self.position + extent.size as u64);
    }

    pub(super) fn jump(&mut self, offset: Offset, position: u64) {
        (self.offset, self.position, self.ahead) = (offset, position, Bytes::new());
    }
}
