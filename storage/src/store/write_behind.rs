//! The line of logs that have deferred writes: journaled batches and index entries that their files still lack.
//!
//! Deferring gathers many small writes into one. They are made between commits, a few logs at a time, so that no commit
//! waits long.

use std::collections::VecDeque;

use super::LogKey;
use super::log_writer::LogWriter;

/// A long line is worked off in about this many turns.
const TURNS: u64 = 16;

#[derive(Default)]
pub struct WriteBehind {
    line: VecDeque<LogKey>,
    /// How many logs have left the line so far, and how many should have.
    served: u64,
    due: u64,
    /// The weight of the batches journaled since everything was last made due.
    bytes: usize,
}

impl WriteBehind {
    pub fn add(&mut self, log: &mut LogWriter) {
        if !std::mem::replace(&mut log.deferred, true) {
            self.line.push_back(log.key);
        }
    }

    /// Counts journaled batches. Whenever they reach `limit`, the whole line is due.
    pub fn count(&mut self, bytes: usize, limit: usize) {
        self.bytes += bytes;
        if self.bytes >= limit {
            self.make_all_due();
        }
    }

    /// Returns a mark for [`WriteBehind::has_reached`].
    pub fn make_all_due(&mut self) -> u64 {
        (self.due, self.bytes) = (self.served + self.line.len() as u64, 0);
        self.due
    }

    pub fn has_reached(&self, mark: u64) -> bool {
        self.served >= mark
    }

    pub fn is_idle(&self) -> bool {
        self.has_reached(self.due)
    }

    /// The logs to write now. At least as many as the last commit touched, so that the line cannot fall behind.
    pub fn take_turn(&mut self, touched: usize) -> Vec<LogKey> {
        let waiting = self.due - self.served;
        let count = waiting.div_ceil(TURNS).max(touched as u64).min(waiting);
        self.served += count;
        self.line.drain(..count as usize).collect()
    }
}
