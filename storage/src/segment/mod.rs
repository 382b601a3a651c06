//! Segment files in Kafka's format. `<base offset>.log` holds batches end to end, with no gap in their offsets.
//!
//! The two indexes beside it are only hints. They have no checksum, so a reader checks each entry that it uses against
//! the batch it names, and reads from the segment's start if the two disagree.

mod draft;
mod files;
mod first;
mod index;
mod reader;
mod recovery;
mod repair;
mod survey;
mod writer;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Batch, LogConfig, Offset, Timestamp};

pub(crate) use draft::{Draft, replace};
pub(crate) use files::{DELETED, OpenFiles, Unsynced, marked, remove_all, sweep};
pub use index::{Entry, OffsetEntry, TimeEntry};
pub use reader::ReadError;
pub(crate) use reader::{SCAN_BYTES, SegmentReader};
pub(crate) use repair::Repair;
pub(crate) use survey::{Rebuilt, Survey, Unreadable};
pub(crate) use writer::Segments;

/// An index entry has 31 bits for its position, and 31 for its distance from the base offset.
const INDEX_RANGE: u64 = i32::MAX as u64;
const LARGEST_ENTRY_BYTES: u64 = 12;

/// The files of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Log,
    OffsetIndex,
    TimeIndex,
}

impl Kind {
    pub const ALL: [Kind; 3] = [Kind::Log, Kind::OffsetIndex, Kind::TimeIndex];

    fn extension(self) -> &'static str {
        match self {
            Kind::Log => "log",
            Kind::OffsetIndex => "index",
            Kind::TimeIndex => "timeindex",
        }
    }

    pub fn path(self, dir: &Path, base: Offset) -> PathBuf {
        dir.join(format!("{:020}.{}", base.0, self.extension()))
    }

    pub(crate) fn parse(name: &str) -> Option<(Offset, Kind)> {
        let (digits, extension) = name.split_once('.').filter(|(digits, _)| digits.len() == 20)?;
        Some((Offset(digits.parse().ok()?), Kind::ALL.into_iter().find(|kind| kind.extension() == extension)?))
    }
}

/// What is known of a segment without opening its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub base: Offset,
    pub end: Offset,
    /// Zero until the segment is written anew. Then it is a number that no other segment of the store has.
    pub edition: u64,
    /// The size of each file, by `Kind`.
    sizes: [u64; 3],
    /// The first batch that has the greatest timestamp.
    pub newest: TimeEntry,
    /// What the indexes' last entries hold.
    indexed_position: u64,
    indexed_timestamp: Timestamp,
    /// The time of the first batch that has records, from which the segment's age counts.
    pub first_time: Timestamp,
    /// The broker's time at the last append.
    pub written_at: Timestamp,
}

impl Segment {
    fn new(base: Offset) -> Segment {
        Segment {
            base,
            end: base,
            edition: 0,
            sizes: [0; 3],
            newest: TimeEntry::NONE,
            indexed_position: 0,
            indexed_timestamp: Timestamp::NONE,
            first_time: Timestamp::NONE,
            written_at: Timestamp::NONE,
        }
    }

    pub fn size(&self, kind: Kind) -> u64 {
        self.sizes[kind as usize]
    }

    /// Whether both describe the same files, though one may have grown since.
    pub fn is(&self, other: &Segment) -> bool {
        (self.base, self.edition) == (other.base, other.edition)
    }

    pub fn bytes(&self) -> u64 {
        self.size(Kind::Log)
    }

    /// The time from which retention counts.
    pub fn last_time(&self) -> Timestamp {
        self.newest.timestamp.or(self.written_at)
    }

    /// Age is measured in the records' own time, so that replicas roll alike.
    fn takes(&self, batch: &Batch, now: Timestamp, jitter_ms: i64, config: &LogConfig) -> bool {
        let index_bytes = self.size(Kind::OffsetIndex).max(self.size(Kind::TimeIndex));
        let time = time_of(batch, now);
        let fits = self.size(Kind::Log) + batch.size() as u64 <= config.segment_bytes.min(INDEX_RANGE)
            && batch.end_offset() - self.base <= INDEX_RANGE as i64
            && time.0.saturating_sub(self.first_time.or(time).0) <= config.segment_ms - jitter_ms
            && index_bytes + LARGEST_ENTRY_BYTES <= config.segment_index_bytes;
        fits || self.base == self.end
    }

    /// Whether the two would make one segment. Retention goes by a segment's newest record, so where there is any, old
    /// records must not keep getting newer company.
    pub fn could_absorb(&self, next: &Segment, config: &LogConfig) -> bool {
        let span_ms = next.last_time().0.saturating_sub(self.first_time.or(next.first_time).or(next.last_time()).0);
        self.bytes() + next.bytes() <= config.segment_bytes.min(INDEX_RANGE)
            && next.end - self.base <= INDEX_RANGE as i64
            && (config.retention_ms.is_none() || span_ms <= config.segment_ms)
    }

    /// Accounts for a batch, and adds any index entries that it earns to `indexes`.
    fn add(&mut self, batch: &Batch, now: Timestamp, config: &LogConfig, indexes: &mut index::NewEntries) {
        let (position, last) = (self.size(Kind::Log), batch.end_offset() + -1);
        if position == 0 || self.first_time == Timestamp::NONE {
            self.first_time = time_of(batch, now);
        }
        if batch.max_timestamp() > self.newest.timestamp {
            self.newest = TimeEntry { timestamp: batch.max_timestamp(), last };
        }
        if position - self.indexed_position > config.index_interval_bytes {
            self.indexed_position = position;
            self.sizes[Kind::OffsetIndex as usize] += indexes.add_offset(self.base, last, position);
            if self.newest.timestamp > self.indexed_timestamp {
                self.indexed_timestamp = self.newest.timestamp;
                self.sizes[Kind::TimeIndex as usize] += indexes.add_time(self.base, self.newest);
            }
        }
        self.sizes[Kind::Log as usize] += batch.size() as u64;
        (self.end, self.written_at) = (batch.end_offset(), now);
    }
}

/// Records without a timestamp count as written now. A batch that compaction has left empty has no time at all.
fn time_of(batch: &Batch, now: Timestamp) -> Timestamp {
    if batch.is_empty() { Timestamp::NONE } else { batch.max_timestamp().or(now) }
}

/// The segments from the one that holds `offset` on.
pub(crate) fn from_offset(segments: &[Segment], offset: Offset) -> &[Segment] {
    &segments[segments.partition_point(|segment| segment.end <= offset)..]
}
