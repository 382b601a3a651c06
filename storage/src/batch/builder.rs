//! Makes the batches that the broker writes itself.

use super::{
    BASE_SEQUENCE, BASE_TIMESTAMP, Batch, FORMAT, LAST_OFFSET_DELTA, MAGIC, MAX_TIMESTAMP, PRODUCER_EPOCH, PRODUCER_ID,
    RECORD_COUNT,
};
use crate::{LeaderEpoch, Offset, Timestamp};

/// Builds an uncompressed batch. Its offsets may have gaps, as after compaction, but must span less than 2^31.
pub struct BatchBuilder {
    batch: Batch,
    records: Vec<u8>,
    count: i32,
    first_timestamp: Option<Timestamp>,
    max_timestamp: Timestamp,
}

impl BatchBuilder {
    pub fn new(base: Offset, epoch: LeaderEpoch) -> BatchBuilder {
        let mut batch = Batch { header: [0; Batch::HEADER_BYTES], body: Default::default() };
        batch.assign(base, epoch);
        batch.set(MAGIC, [FORMAT]);
        let mut builder = BatchBuilder {
            batch,
            records: Vec::new(),
            count: 0,
            first_timestamp: None,
            max_timestamp: Timestamp::NONE,
        };
        builder.set_producer(-1, -1, -1);
        builder
    }

    /// Marks the batch as an idempotent producer's.
    pub fn set_producer(&mut self, id: i64, epoch: i16, base_sequence: i32) {
        self.batch.set(PRODUCER_ID, id.to_be_bytes());
        self.batch.set(PRODUCER_EPOCH, epoch.to_be_bytes());
        self.batch.set(BASE_SEQUENCE, base_sequence.to_be_bytes());
    }

    pub fn push(&mut self, offset: Offset, timestamp: Timestamp, key: Option<&[u8]>, value: Option<&[u8]>) {
        let mut fields = vec![0]; // No attributes are defined.
        put_varint(&mut fields, timestamp.0.wrapping_sub(self.first_timestamp.get_or_insert(timestamp).0));
        put_varint(&mut fields, self.delta(offset).into());
        put_bytes(&mut fields, key);
        put_bytes(&mut fields, value);
        put_varint(&mut fields, 0); // No headers.
        put_bytes(&mut self.records, Some(&fields));
        self.count += 1;
        self.max_timestamp = self.max_timestamp.max(timestamp);
    }

    pub fn size(&self) -> usize {
        Batch::HEADER_BYTES + self.records.len()
    }

    /// `end` may lie beyond the last record. A consumer continues from there, even if the batch is empty.
    pub fn finish(self, end: Offset) -> Batch {
        let last_offset_delta = self.delta(end + -1);
        let mut batch = Batch { body: self.records.into(), ..self.batch };
        batch.set(LAST_OFFSET_DELTA, last_offset_delta.to_be_bytes());
        batch.set(BASE_TIMESTAMP, self.first_timestamp.unwrap_or(Timestamp::NONE).0.to_be_bytes());
        batch.set(MAX_TIMESTAMP, self.max_timestamp.0.to_be_bytes());
        batch.set(RECORD_COUNT, self.count.to_be_bytes());
        batch.seal();
        batch
    }

    fn delta(&self, offset: Offset) -> i32 {
        i32::try_from(offset - self.batch.base_offset()).expect("a batch spans fewer than 2^31 offsets")
    }
}

fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}
