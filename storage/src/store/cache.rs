//! Bounds the written batches that stay in memory. They are kept by their logs; this decides when each must go.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::log::Shared;
use crate::{Batch, Offset};

/// What holding a batch costs, its bookkeeping included.
pub fn weight(batch: &Batch) -> usize {
    batch.size() + 128
}

/// One write to one log.
pub struct Cached {
    pub log: Arc<Shared>,
    pub cuts: u64,
    pub end: Offset,
    pub bytes: usize,
}

impl Cached {
    pub fn evict(self) {
        self.log.view.lock().evict(self.end, self.cuts);
    }
}

/// The oldest write goes first, because readers follow the end of a log.
pub struct Cache {
    writes: VecDeque<Cached>,
    bytes: usize,
    max_bytes: usize,
}

impl Cache {
    pub fn new(max_bytes: usize) -> Cache {
        Cache { writes: VecDeque::new(), bytes: 0, max_bytes }
    }

    pub fn keep(&mut self, write: Cached) {
        self.bytes += write.bytes;
        self.writes.push_back(write);
        while let Some(oldest) = self.writes.pop_front_if(|_| self.bytes > self.max_bytes) {
            self.bytes -= oldest.bytes;
            oldest.evict();
        }
    }

    pub fn clear(&mut self) {
        std::mem::take(&mut self.writes).into_iter().for_each(Cached::evict);
        self.bytes = 0;
    }
}
