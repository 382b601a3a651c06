//! The entries of Kafka's two sparse indexes. Each names a batch by its last offset, relative to the segment's base.

use std::collections::VecDeque;
use std::io;
use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::{Kind, Segment};
use crate::disk::{Disk, if_found, if_readable};
use crate::{Offset, Timestamp};

pub trait Entry: Copy {
    const KIND: Kind;
    const BYTES: u64;

    fn decode(base: Offset, bytes: Bytes) -> Self;
}

/// Where a batch begins in the file.
#[derive(Clone, Copy)]
pub struct OffsetEntry {
    pub last: Offset,
    pub position: u64,
}

impl Entry for OffsetEntry {
    const KIND: Kind = Kind::OffsetIndex;
    const BYTES: u64 = 8;

    fn decode(base: Offset, mut bytes: Bytes) -> OffsetEntry {
        OffsetEntry { last: base + bytes.get_u32().into(), position: bytes.get_u32().into() }
    }
}

/// A batch whose greatest timestamp exceeds all before it in the segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeEntry {
    pub timestamp: Timestamp,
    pub last: Offset,
}

impl TimeEntry {
    pub const NONE: TimeEntry = TimeEntry { timestamp: Timestamp::NONE, last: Offset(-1) };
}

impl Entry for TimeEntry {
    const KIND: Kind = Kind::TimeIndex;
    const BYTES: u64 = 12;

    fn decode(base: Offset, mut bytes: Bytes) -> TimeEntry {
        TimeEntry { timestamp: Timestamp(bytes.get_i64()), last: base + bytes.get_u32().into() }
    }
}

/// Entries that are not in their files yet. Adding one returns its size.
#[derive(Default)]
pub struct NewEntries {
    pub offsets: Vec<u8>,
    pub times: Vec<u8>,
}

impl NewEntries {
    pub fn add_offset(&mut self, base: Offset, last: Offset, position: u64) -> u64 {
        self.offsets.put_u32((last - base) as u32);
        self.offsets.put_u32(position as u32);
        OffsetEntry::BYTES
    }

    pub fn add_time(&mut self, base: Offset, entry: TimeEntry) -> u64 {
        self.times.put_i64(entry.timestamp.0);
        self.times.put_u32((entry.last - base) as u32);
        TimeEntry::BYTES
    }
}

/// `None` if the index is short or missing.
pub async fn read_all<E: Entry>(disk: &dyn Disk, dir: &Path, segment: &Segment) -> io::Result<Option<VecDeque<E>>> {
    let Some(file) = if_found(disk.open(&E::KIND.path(dir, segment.base)).await)? else { return Ok(None) };
    let size = segment.size(E::KIND) as usize;
    file.drop_cache().await?;
    let bytes = if_readable(file.read_at(0, size).await)?.unwrap_or_default();
    let entries = bytes.chunks(E::BYTES as usize).map(|entry| E::decode(segment.base, bytes.slice_ref(entry)));
    Ok((bytes.len() == size).then(|| entries.collect()))
}

/// Bisects an index for the last entry that is `early`. Returns it with the index's size up to and including it.
pub async fn search<E: Entry>(
    disk: &dyn Disk,
    dir: &Path,
    segment: &Segment,
    early: impl Fn(E) -> bool,
) -> io::Result<(Option<E>, u64)> {
    let (mut found, mut low, mut high) = (None, 0, segment.size(E::KIND) / E::BYTES);
    if high > 0
        && let Some(file) = if_found(disk.open(&E::KIND.path(dir, segment.base)).await)?
    {
        while low < high {
            let middle = low.midpoint(high);
            let bytes = if_readable(file.read_at(middle * E::BYTES, E::BYTES as usize).await)?.unwrap_or_default();
            // The newest entries may not have been written yet.
            match (bytes.len() as u64 == E::BYTES).then(|| E::decode(segment.base, bytes)) {
                Some(entry) if early(entry) => (found, low) = (Some(entry), middle + 1),
                _ => high = middle,
            }
        }
    }
    Ok((found, low * E::BYTES))
}
