//! The part of a log that its owner, the committer and the readers all see.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use crate::segment::Segment;
use crate::{Batch, Offset, PartitionId};

pub struct Shared {
    pub id: PartitionId,
    pub topic: String,
    pub dir: PathBuf,
    pub view: Mutex<View>,
    /// Whether there is a [`super::Rewrite`].
    pub rewriting: AtomicBool,
}

#[derive(Default)]
pub struct View {
    /// The log's last batches. All that are not in a segment file yet are here.
    pub cache: VecDeque<Batch>,
    pub start: Offset,
    pub committed: Offset,
    /// Counts the truncations, resets and deletions that the owner has asked for.
    pub cuts_requested: u64,

    // The committer sets the rest, but only when it has caught up with the cuts. Until then its offsets may name
    // records that the owner has already replaced.
    pub cuts_applied: u64,
    pub stored: Offset,
    pub segments: Vec<Segment>,
    /// The last segment, as it was when its files last held all of it, index entries included.
    pub written: Option<Segment>,

    /// While a segment is swapped in, its name may still lead to the old file.
    pub swapping: bool,
    /// Counts the swaps that have ended. A read of the files counts only if none ended or was under way meanwhile.
    pub swaps: u64,
}

impl View {
    /// Whether `segments` describe the files.
    pub fn is_settled(&self) -> bool {
        self.cuts_applied == self.cuts_requested && !self.swapping
    }

    /// Whether what the log held at `offset` after `cuts` cuts is still there.
    pub fn still_holds(&self, offset: Offset, cuts: u64) -> bool {
        self.cuts_requested == cuts && self.start <= offset
    }

    /// Drops the cached batches below `end`, which the log reached after `cuts` cuts.
    pub fn evict(&mut self, end: Offset, cuts: u64) {
        if cuts == self.cuts_requested {
            self.cache.drain(..self.cache.partition_point(|batch| batch.end_offset() <= end));
            if self.cache.capacity() > 8 * self.cache.len().max(2) {
                self.cache.shrink_to(2 * self.cache.len());
            }
        }
    }
}
