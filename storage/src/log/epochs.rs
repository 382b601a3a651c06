//! Where each leader epoch begins in a log. Replicas compare epochs to find where their logs fork (KIP-101).

use serde::{Deserialize, Serialize};

use crate::{Batch, LeaderEpoch, LogEnd, Offset};

/// Each epoch that has records, with its first offset. It reaches back to the record just before the log's start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub fn append(&mut self, epoch: LeaderEpoch, base: Offset) {
        if self.last() != Some(epoch) {
            self.0.push((epoch, base));
        }
    }

    pub fn last(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|&(epoch, _)| epoch)
    }

    /// The epoch of the record just before `offset`.
    pub fn before(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0[..self.count_before(offset)].last().map(|&(epoch, _)| epoch)
    }

    /// Whether a batch has the epoch that its offsets should have. Kafka's CRC leaves the epoch out.
    pub fn holds(&self, batch: &Batch) -> bool {
        self.before(batch.end_offset()) == Some(batch.leader_epoch())
    }

    /// The greatest epoch that is not above `asked`, and where it ends.
    pub fn end_of(&self, asked: LeaderEpoch, log_end: Offset) -> LogEnd {
        let (earlier, later) = self.0.split_at(self.0.partition_point(|&(epoch, _)| epoch <= asked));
        LogEnd {
            epoch: earlier.last().map(|&(epoch, _)| epoch),
            offset: later.first().map_or(log_end, |&(_, first)| first),
        }
    }

    pub fn truncate(&mut self, end: Offset) {
        self.0.truncate(self.count_before(end));
    }

    pub fn trim(&mut self, start: Offset) {
        if let Some(kept) = self.count_before(start).checked_sub(1) {
            self.0.drain(..kept);
            self.0[0].1 = start + -1;
        }
    }

    fn count_before(&self, offset: Offset) -> usize {
        self.0.partition_point(|&(_, first)| first < offset)
    }
}
