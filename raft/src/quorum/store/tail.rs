//! What a node keeps of its log in memory.
//!
//! That includes every entry that is not yet replayed. So the head, the replayed state and the tail are together a
//! second copy of the whole store, from which damaged files are written afresh.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use openraft::LogIdOptionExt;
use tokio::time::Instant;

use super::Head;
use crate::quorum::types::{Entry, LogId, entry_size, take_bytes};

/// The log as it will be once the worker has done all that is queued.
pub(super) struct Tail {
    pub head: Head,
    pub last: Option<LogId>,
    pub last_vote_save: Option<Range<Instant>>,
    /// Indexes at which replication asked for entries that a repair had purged.
    pub missed: BTreeSet<u64>,
    /// Consecutive entries that end at `last`. A read of older ones queues behind their write.
    cache: VecDeque<Entry>,
    cached_bytes: usize,
    max_cached_bytes: usize,
}

impl Tail {
    /// `unreplayed` ends at `last`.
    pub fn new(head: Head, last: Option<LogId>, unreplayed: Vec<Entry>, max_cached_bytes: usize) -> Tail {
        let (cached_bytes, cache) = (unreplayed.iter().map(entry_size).sum(), unreplayed.into());
        Tail { head, last, last_vote_save: None, missed: BTreeSet::new(), cache, cached_bytes, max_cached_bytes }
    }

    pub fn push(&mut self, entry: &Entry, replayed_end: u64) {
        self.last = Some(entry.log_id);
        self.cached_bytes += entry_size(entry);
        self.cache.push_back(entry.clone());
        while self.cached_bytes > self.max_cached_bytes
            && let Some(oldest) = self.cache.pop_front_if(|oldest| oldest.log_id.index < replayed_end)
        {
            self.cached_bytes -= entry_size(&oldest);
        }
    }

    /// Returns the new end.
    pub fn truncate_after(&mut self, last: Option<LogId>) -> u64 {
        if last.next_index() < self.last.next_index() {
            self.last = last.max(self.head.purged);
        }
        self.keep(0..self.last.next_index());
        self.last.next_index()
    }

    /// Gives up the entries on disk as far as `upto`. Those in memory can still be read.
    pub fn purge_files(&mut self, upto: Option<LogId>) {
        self.head.purged = self.head.purged.max(upto);
        if self.last != upto && self.last.next_index() <= upto.next_index() {
            self.last = upto;
            self.keep(0..0);
        }
    }

    pub fn keep(&mut self, indexes: Range<u64>) {
        self.cache.retain(|entry| indexes.contains(&entry.log_id.index));
        self.cached_bytes = self.cache.iter().map(entry_size).sum();
    }

    /// `None` unless the first of them is in memory.
    pub fn cached(&self, indexes: &Range<u64>, max_bytes: usize) -> Option<Vec<Entry>> {
        if indexes.is_empty() {
            return Some(Vec::new());
        }
        let skipped = indexes.start.checked_sub(self.cache.front()?.log_id.index)?;
        let wanted = self.cache.iter().skip(skipped as usize).take_while(|entry| entry.log_id.index < indexes.end);
        Some(take_bytes(wanted, max_bytes, entry_size).cloned().collect())
    }
}
