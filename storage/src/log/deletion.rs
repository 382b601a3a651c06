//! Records that were deleted on request. The offset is the owner's to remember: it gives it again after each start.
//!
//! It may lie within a batch, so it only hides records. Their segments go once they are wholly below it.

use super::Log;
use crate::Offset;

impl Log {
    /// The first offset that a client may read.
    pub fn visible_start(&self) -> Offset {
        self.deleted_before.clamp(self.summary.start, self.summary.end)
    }

    /// The partition has committed all before `offset`, though this log may lag, or hold other records there.
    pub fn delete_before(&mut self, offset: Offset) {
        if offset > self.deleted_before {
            self.deleted_before = offset;
            self.drop_segments(|_, _| false);
        }
    }

    /// For a new leader, whose high watermark must not be below what was deleted. After an unclean election its whole
    /// log may be, and then it skips ahead, since new records at those offsets would count as deleted.
    pub fn commit_deleted(&mut self) {
        if self.deleted_before > self.summary.end {
            let mut skipped = self.summary.clone();
            skipped.end = self.deleted_before;
            skipped.trim(self.deleted_before);
            self.reset(skipped.origin());
        }
        self.set_committed(self.committed.max(self.deleted_before));
    }
}
