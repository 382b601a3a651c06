//! The changes that cost syncs of their own, and whatever must follow them.
//!
//! A failover truncates many logs at once, and deleting a topic removes many. Made in one go, those changes would hold
//! up the appends to every other log for seconds. So they wait here, and a few are made between one commit and the next.

use std::collections::VecDeque;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::LogKey;
use super::log_writer::LogWriter;
use super::queue::Change;

/// Each takes up to a dozen syncs.
pub const SLOW_CHANGES_PER_TURN: usize = 8;

/// Keeps the order within a directory, not only within a log, because a new log may be waiting for an old one's name.
#[derive(Default)]
pub struct Backlog {
    line: VecDeque<(PathBuf, LogKey, Change)>,
    waiting: FxHashMap<PathBuf, usize>,
}

pub fn is_slow(log: &LogWriter, change: &Change) -> bool {
    match change {
        Change::Truncate(_) | Change::Reset(_) | Change::Compaction(_) | Change::Swap { .. } => true,
        Change::Remove { .. } => log.recorded,
        Change::Configure(config) => log.buffered && config.durable,
        Change::Append { .. } | Change::Trim(_) | Change::ExpireProducers { .. } | Change::Roll(_) => false,
    }
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    /// Gives the change back if it need not wait.
    pub fn offer(&mut self, log: &LogWriter, change: Change) -> Option<Change> {
        let dir = &log.shared.dir;
        if !is_slow(log, &change) && !self.waiting.contains_key(dir) {
            return Some(change);
        }
        *self.waiting.entry(dir.clone()).or_default() += 1;
        self.line.push_back((dir.clone(), log.key, change));
        None
    }

    pub fn pop(&mut self) -> Option<(LogKey, Change)> {
        let (dir, key, change) = self.line.pop_front()?;
        match self.waiting.get_mut(&dir) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.waiting.remove(&dir)),
        }
        Some((key, change))
    }
}
