//! Which records stay. These are all the rules of a pass, and they do no I/O.

use std::collections::BTreeSet;
use std::ops::Range;

use super::keys::Keys;
use crate::{AbortedIndex, Batch, BatchError, Offset, Record};

pub struct Sieve {
    pub keys: Keys,
    /// What `keys` are taken from. It ends early if they run out of memory.
    pub dirty: Range<Offset>,
    /// Tombstones and markers below it go. It is never within the dirty part.
    pub horizon: Offset,
    /// Just past the last tombstone or marker of the dirty part.
    pub tombstones_end: Offset,
    pub aborted: AbortedIndex,
    /// Where the batches and markers begin that make up the producers' state. A new replica learns it from them.
    pub remembered: BTreeSet<Offset>,
}

impl Sieve {
    /// Takes in the next dirty batch. Aborted records and markers supersede nothing, whatever their keys.
    pub fn learn(&mut self, batch: &Batch) -> Result<(), BatchError> {
        if self.aborted.holds(batch) {
            return Ok(());
        }
        let is_control = batch.is_control();
        batch.for_each_record(|record| {
            if !self.dirty.contains(&record.offset) {
                return;
            }
            if !self.keys.insert(record.key.filter(|_| !is_control), record.offset) {
                self.dirty.end = record.offset;
            } else if is_control || is_tombstone(&record) {
                self.tombstones_end = record.offset + 1;
            }
        })
    }

    /// What takes the batch's place, or `None` if it stays as it is.
    pub fn sift(&self, batch: &Batch) -> Result<Option<Batch>, BatchError> {
        let (base, end) = (batch.base_offset(), batch.end_offset());
        if base >= self.dirty.end || batch.is_filler() {
            return Ok(None);
        }
        let filler = || (!self.remembered.contains(&base)).then(|| Batch::filler(base..end, batch.leader_epoch()));
        if batch.is_control() {
            return Ok(if base < self.horizon { filler() } else { None });
        }
        if batch.is_empty() {
            return Ok(filler());
        }
        let is_dirty = self.dirty.start <= base && end <= self.dirty.end;
        let survivors = is_dirty.then(|| self.keys.count_survivors(base..end));
        if survivors == Some(0) || self.aborted.holds(batch) {
            return Ok(Some(filler().unwrap_or_else(|| batch.emptied())));
        }
        let is_whole = survivors == Some(batch.record_count() as u32);
        Ok(match if is_whole { None } else { batch.retain(|record| self.keeps(record))? } {
            Some(left) if left.is_empty() => Some(filler().unwrap_or(left)),
            left if batch.needs_marker() => Some(left.unwrap_or_else(|| batch.clone()).decided(false)),
            left => left,
        })
    }

    #[inline]
    fn keeps(&self, record: &Record<'_>) -> bool {
        if record.offset >= self.dirty.start {
            return record.offset >= self.dirty.end || self.keys.survives(record.offset);
        }
        let is_expired = record.offset < self.horizon && is_tombstone(record);
        !is_expired && record.key.is_none_or(|key| !self.keys.contains(key))
    }

    /// How much of `offsets` is known, without reading it, to leave nothing but a filler.
    pub fn dead_until(&self, offsets: Range<Offset>) -> Offset {
        if !self.dirty.contains(&offsets.start) {
            return offsets.start;
        }
        let end = offsets.end.min(self.dirty.end);
        let end = self.keys.first_survivor(offsets.start..end).unwrap_or(end);
        self.remembered.range(offsets.start..end).next().copied().unwrap_or(end)
    }
}

/// A record without a key was written before its topic was compacted. It deletes nothing, and nothing supersedes it.
fn is_tombstone(record: &Record<'_>) -> bool {
    record.key.is_some() && record.value.is_none()
}
