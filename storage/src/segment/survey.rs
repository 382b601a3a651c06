//! Reads a whole segment to find what is wrong with it.
//!
//! A reader that fails knows only that something is: it steps over headers that no CRC has vouched for. A survey checks
//! every batch from the first, so it knows where the damage begins, to the byte.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::Path;

use super::index::{self, NewEntries};
use super::reader::SCAN_BYTES;
use super::{Kind, OffsetEntry, ReadError, Segment, SegmentReader, TimeEntry};
use crate::disk::{Disk, if_found};
use crate::{Batch, LogConfig, Offset};

/// Offsets that cannot be read, and where in the file the first belongs.
#[derive(Clone, Debug)]
pub struct Unreadable {
    pub offsets: Range<Offset>,
    pub position: u64,
}

/// A segment as its batches show it to be, with index entries to match.
pub struct Rebuilt {
    pub(super) segment: Segment,
    pub(super) indexes: NewEntries,
}

pub struct Survey {
    pub segment: Segment,
    pub unreadable: Vec<Unreadable>,
    /// Meaningless once anything is unreadable.
    pub rebuilt: Rebuilt,
    config: LogConfig,
    offset: Offset,
    position: u64,
    /// The index entries that no batch has borne out yet. `None` if an index is short or missing.
    unmatched: Option<(VecDeque<OffsetEntry>, VecDeque<TimeEntry>)>,
}

impl Survey {
    pub fn new(segment: Segment, config: LogConfig) -> Survey {
        let rebuilt = Rebuilt { segment: Segment::new(segment.base), indexes: NewEntries::default() };
        Survey { segment, unreadable: Vec::new(), rebuilt, config, offset: segment.base, position: 0, unmatched: None }
    }

    pub fn is_done(&self) -> bool {
        self.offset >= self.segment.end
    }

    /// Whether the indexes and the recorded size agree with the batches.
    pub fn is_described_well(&self) -> bool {
        self.position == self.segment.size(Kind::Log)
            && self.unmatched.as_ref().is_some_and(|(offsets, times)| offsets.is_empty() && times.is_empty())
    }

    /// Checks about a megabyte, and returns how much. `belongs` checks what a batch's CRC does not cover.
    pub async fn step(&mut self, disk: &dyn Disk, dir: &Path, belongs: impl Fn(&Batch) -> bool) -> io::Result<u64> {
        let Some(mut reader) = if_found(SegmentReader::open(disk, dir, self.segment).await)? else {
            self.skip_to(self.segment.end, 0);
            return Ok(0);
        };
        if self.offset == self.segment.base {
            // It is the device that rots.
            reader.drop_cache().await?;
            let offsets = index::read_all::<OffsetEntry>(disk, dir, &self.segment).await?;
            self.unmatched = offsets.zip(index::read_all::<TimeEntry>(disk, dir, &self.segment).await?);
        }
        reader.jump(self.offset, self.position);
        let began = self.position;
        while !self.is_done() && self.position - began < SCAN_BYTES as u64 {
            match reader.next(SCAN_BYTES).await {
                Ok(batch) if batch.end_offset() <= self.segment.end && belongs(&batch) => self.take(&batch),
                Err(ReadError::Io(error)) => return Err(error),
                _ => {
                    reader.jump(self.offset, self.position);
                    let (offset, position) = reader.next_readable(&belongs).await?;
                    let read = self.position - began;
                    self.skip_to(offset, position);
                    return Ok(read);
                }
            }
        }
        Ok(self.position - began)
    }

    fn take(&mut self, batch: &Batch) {
        let Rebuilt { segment, indexes } = &mut self.rebuilt;
        segment.add(batch, self.segment.written_at, &self.config, indexes);
        if let Some((offsets, times)) = &mut self.unmatched {
            offsets.pop_front_if(|entry| (entry.last + 1, entry.position) == (batch.end_offset(), self.position));
            times.pop_front_if(|entry| *entry == segment.newest);
        }
        (self.offset, self.position) = (batch.end_offset(), self.position + batch.size() as u64);
    }

    fn skip_to(&mut self, offset: Offset, position: u64) {
        self.unreadable.push(Unreadable { offsets: self.offset..offset, position: self.position });
        (self.offset, self.position) = (offset, position);
    }
}
