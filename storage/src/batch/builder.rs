//! Makes batches: those that the broker writes itself, and a producer's.

use bytes::Bytes;

use super::{
    ATTRIBUTES, BASE_SEQUENCE, BASE_TIMESTAMP, Batch, CODEC, Compression, FORMAT, LAST_OFFSET_DELTA, MAGIC,
    MAX_TIMESTAMP, PRODUCER_EPOCH, PRODUCER_ID, RECORD_COUNT, TRANSACTIONAL,
};
use crate::{LeaderEpoch, Offset, Timestamp};

/// What a record carries, with its size worked out so that it can be written in place.
pub struct Content<'a, H> {
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: H,
    header_count: i64,
    size: usize,
}

impl<'a, H: Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone> Content<'a, H> {
    /// A record opens with its length, attributes, timestamp and offset, which take at most this.
    const MAX_PREFIX_BYTES: usize = 5 + 1 + 10 + 5;

    #[inline]
    pub fn new(key: Option<&'a [u8]>, value: Option<&'a [u8]>, headers: H) -> Self {
        let (header_count, header_bytes) = headers
            .clone()
            .fold((0, 0), |(count, size), (key, value)| (count + 1, size + bytes_size(Some(key)) + bytes_size(value)));
        let size = bytes_size(key) + bytes_size(value) + varint_size(header_count) + header_bytes;
        Content { key, value, headers, header_count, size }
    }

    /// The most that the record can add to a batch.
    pub fn max_size(&self) -> usize {
        Self::MAX_PREFIX_BYTES + self.size
    }
}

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
        batch.set_producer(-1, -1, -1);
        BatchBuilder { batch, records: Vec::new(), count: 0, first_timestamp: None, max_timestamp: Timestamp::NONE }
    }

    /// Marks the batch as an idempotent producer's.
    pub fn set_producer(&mut self, id: i64, epoch: i16, base_sequence: i32) {
        self.batch.set_producer(id, epoch, base_sequence);
    }

    /// Marks the batch as part of its producer's transaction.
    pub fn set_transactional(&mut self) {
        self.batch.set(ATTRIBUTES, TRANSACTIONAL.to_be_bytes());
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.records.reserve(bytes);
    }

    pub fn push(&mut self, offset: Offset, timestamp: Timestamp, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_content(offset, timestamp, Content::new(key, value, std::iter::empty()));
    }

    #[inline]
    pub fn push_content<'a>(
        &mut self,
        offset: Offset,
        timestamp: Timestamp,
        content: Content<'a, impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>>,
    ) {
        let deltas =
            [timestamp.0.wrapping_sub(self.first_timestamp.get_or_insert(timestamp).0), self.delta(offset).into()];
        let out = &mut self.records;
        put_varint(out, (1 + varint_size(deltas[0]) + varint_size(deltas[1]) + content.size) as i64);
        out.push(0); // No attributes are defined.
        deltas.into_iter().for_each(|delta| put_varint(out, delta));
        put_bytes(out, content.key);
        put_bytes(out, content.value);
        put_varint(out, content.header_count);
        for (key, value) in content.headers {
            put_bytes(out, Some(key));
            put_bytes(out, value);
        }
        self.count += 1;
        self.max_timestamp = self.max_timestamp.max(timestamp);
    }

    pub fn record_count(&self) -> i32 {
        self.count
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

    #[inline]
    fn delta(&self, offset: Offset) -> i32 {
        i32::try_from(offset - self.batch.base_offset()).expect("a batch spans fewer than 2^31 offsets")
    }
}

impl Batch {
    /// An uncompressed batch as a producer sends it: in one piece, compressed, and under `producer`'s id, epoch and
    /// sequence number if it has them. A `level` of `None` is the codec's default.
    pub fn encode(&self, producer: Option<(i64, i16, i32)>, codec: Compression, level: Option<i32>) -> Bytes {
        let mut batch = Batch { header: self.header, body: codec.compress(self.body.clone(), level) };
        batch.set(ATTRIBUTES, (self.attributes() & !CODEC | codec as i16).to_be_bytes());
        if let Some((id, epoch, base_sequence)) = producer {
            batch.set_producer(id, epoch, base_sequence);
        }
        batch.seal();
        [&batch.header[..], &batch.body].concat().into()
    }

    fn set_producer(&mut self, id: i64, epoch: i16, base_sequence: i32) {
        self.set(PRODUCER_ID, id.to_be_bytes());
        self.set(PRODUCER_EPOCH, epoch.to_be_bytes());
        self.set(BASE_SEQUENCE, base_sequence.to_be_bytes());
    }
}

#[inline]
fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

#[inline]
fn varint_size(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut rest = zigzag(number);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
fn bytes_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint_size(bytes.len() as i64) + bytes.len())
}

#[inline]
fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}
