//! The files of deleted segments that stay for `file.delete.delay.ms`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::queue::TICK;

/// Counts time in the committer's ticks. It is not stored: a start removes all such files.
#[derive(Default)]
pub struct Trash {
    now: u128,
    by_due_tick: BTreeMap<u128, Vec<PathBuf>>,
}

impl Trash {
    pub fn is_empty(&self) -> bool {
        self.by_due_tick.is_empty()
    }

    pub fn add(&mut self, files: Vec<PathBuf>, delay: Duration) {
        // The first tick may come at once.
        let due = self.now + 1 + delay.as_millis().div_ceil(TICK.as_millis());
        self.by_due_tick.entry(due).or_default().extend(files);
    }

    /// Returns the files whose time has come.
    pub fn tick(&mut self) -> Vec<PathBuf> {
        self.now += 1;
        self.by_due_tick.remove(&self.now).unwrap_or_default()
    }

    pub fn take_all(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.by_due_tick).into_values().flatten().collect()
    }
}
