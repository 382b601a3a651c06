//! What compaction leaves of a batch. Whatever it is, it has the batch's offsets and epoch, so the log has no gap.

use std::ops::Range;

use bytes::Bytes;

use super::{
    ATTRIBUTES, Batch, BatchBuilder, BatchError, CODEC, CRC, MAX_TIMESTAMP, RECORD_COUNT, Record, TRANSACTIONAL,
};
use crate::{LeaderEpoch, Offset, Timestamp};

impl Batch {
    /// Stands for a run of batches that are gone. It has no records and no producer, so it can be cut anywhere.
    pub(crate) fn filler(offsets: Range<Offset>, epoch: LeaderEpoch) -> Batch {
        BatchBuilder::new(offsets.start, epoch).finish(offsets.end)
    }

    /// Stands for batches that are lost. A seek steps over it, and a read fails at its CRC.
    pub(crate) fn unreadable(offsets: Range<Offset>) -> Batch {
        let mut batch = Batch::filler(offsets, LeaderEpoch(0));
        batch.set(CRC, (!batch.crc()).to_be_bytes());
        batch
    }

    /// Only compaction leaves a batch without records.
    pub fn is_empty(&self) -> bool {
        self.record_count() == 0
    }

    pub(crate) fn is_filler(&self) -> bool {
        self.is_empty() && self.producer_id().is_none()
    }

    pub(crate) fn is_thinned(&self) -> bool {
        i64::from(self.record_count()) != self.offset_count()
    }

    pub fn offsets(&self) -> Range<Offset> {
        self.base_offset()..self.end_offset()
    }

    /// Cuts a filler down to what it has of `offsets`. Any other batch stays as it is.
    pub fn within(self, offsets: Range<Offset>) -> Batch {
        let shared = self.base_offset().max(offsets.start)..self.end_offset().min(offsets.end);
        match self.is_filler() && !shared.is_empty() && shared != self.offsets() {
            true => Batch::filler(shared, self.leader_epoch()),
            false => self,
        }
    }

    /// Whether it takes a marker to tell if the records count.
    pub fn needs_marker(&self) -> bool {
        self.is_transactional() && !self.is_control()
    }

    /// Takes the batch out of its transaction, once that has ended.
    pub fn decided(mut self, aborted: bool) -> Batch {
        if aborted {
            return self.emptied();
        }
        self.set(ATTRIBUTES, (self.attributes() & !TRANSACTIONAL).to_be_bytes());
        self.seal();
        self
    }

    /// The header alone, which still tells a replica the producer's epoch and sequence numbers.
    pub(crate) fn emptied(&self) -> Batch {
        let mut batch = Batch { header: self.header, body: Bytes::new() };
        batch.set(ATTRIBUTES, (self.attributes() & !(CODEC | TRANSACTIONAL)).to_be_bytes());
        batch.set(MAX_TIMESTAMP, Timestamp::NONE.0.to_be_bytes());
        batch.set(RECORD_COUNT, [0; 4]);
        batch.seal();
        batch
    }

    /// The batch with only the records to `keep`, or `None` if that is all of them. Each is copied as it was written.
    pub(crate) fn retain(&self, mut keep: impl FnMut(&Record<'_>) -> bool) -> Result<Option<Batch>, BatchError> {
        let (mut records, mut count, mut newest) = (Vec::with_capacity(self.body.len()), 0_i32, Timestamp::NONE);
        self.walk_body(self.compression(), &self.body, |_, record, bytes| {
            if keep(&record) {
                records.extend_from_slice(bytes);
                (count, newest) = (count + 1, newest.max(record.timestamp));
            }
            Ok(())
        })?;
        if count == self.record_count() {
            return Ok(None);
        }
        if count == 0 {
            return Ok(Some(self.emptied()));
        }
        let mut batch = Batch { header: self.header, body: self.compression().compress(records.into(), None) };
        batch.set(MAX_TIMESTAMP, self.log_append_time().unwrap_or(newest).0.to_be_bytes());
        batch.set(RECORD_COUNT, count.to_be_bytes());
        batch.seal();
        Ok(Some(batch))
    }
}
