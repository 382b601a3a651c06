//! Which segments a log may let go of.

use super::Log;
use crate::segment::{self, Segment};
use crate::store::Change;
use crate::{Offset, Timestamp};

impl Log {
    /// The size of the segments. It trails appends by one commit.
    pub fn size_bytes(&self) -> u64 {
        let view = self.shared.view.lock();
        segment::from_offset(&view.segments, self.summary.start).iter().map(Segment::bytes).sum()
    }

    /// Moves the start past the oldest segments that are committed and no longer needed, and forgets idle producers.
    /// The new start is durable after the next commit, and the files go after the next checkpoint.
    pub fn enforce_retention(&mut self, now: Timestamp, producer_expiry_ms: i64) {
        let cutoff = Timestamp(now.0.saturating_sub(producer_expiry_ms));
        if self.summary.expire_producers(now, cutoff) {
            self.queue(Change::ExpireProducers { now, cutoff });
        }

        let (max_age, max_bytes) = (self.config.retention_ms, self.config.retention_bytes);
        self.drop_segments(|segment, bytes_after| {
            let too_old = max_age.is_some_and(|ms| now.0.saturating_sub(segment.last_time().0) > ms);
            too_old || max_bytes.is_some_and(|bytes| bytes_after >= bytes)
        });
    }

    /// Lets go of the oldest committed segments, for as long as they are deleted or have expired.
    pub(super) fn drop_segments(&mut self, has_expired: impl Fn(&Segment, u64) -> bool) {
        let (mut size, mut start) = (self.size_bytes(), self.summary.start);
        let view = self.shared.view.lock();
        if view.cuts_applied != view.cuts_requested {
            return;
        }
        for segment in segment::from_offset(&view.segments, start) {
            size = size.saturating_sub(segment.bytes());
            let is_needless = segment.end <= self.deleted_before || has_expired(segment, size);
            if segment.end > self.committed || !is_needless {
                break;
            }
            start = segment.end;
        }
        drop(view);
        self.trim(start);
    }

    /// Moves the start up to `start`, which lies between two batches, unless that would pass the high watermark.
    pub fn trim(&mut self, start: Offset) {
        if (self.summary.start + 1..=self.committed).contains(&start) {
            self.shared.view.lock().start = start;
            self.summary.trim(start);
            self.queue(Change::Trim(start));
        }
    }
}
