//! Record batches, through kafka-protocol's codec. It shares no code with the broker's, so each checks the other.

use bytes::{Bytes, BytesMut};
pub use kafka_protocol::records::Record;
use kafka_protocol::records::{
    Compression, NO_PARTITION_LEADER_EPOCH, NO_PRODUCER_EPOCH, NO_PRODUCER_ID, NO_SEQUENCE, RecordBatchDecoder,
    RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use crate::Error;

/// A batch opens with its base offset and the length of the rest.
const LENGTH_FIELD: std::ops::Range<usize> = 8..12;

/// Data that travels beside a record's key and value. Several headers may share a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// UTF-8 by convention, which no broker checks.
    pub key: Bytes,
    pub value: Option<Bytes>,
}

impl Header {
    pub fn new(key: impl Into<Bytes>, value: impl Into<Bytes>) -> Header {
        Header { key: key.into(), value: Some(value.into()) }
    }
}

/// What lets a broker tell a repeated batch from a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer_id: i64,
    pub producer_epoch: i16,
    /// The number of the batch's first record.
    pub first: i32,
}

impl Sequence {
    /// For a producer that is not idempotent.
    pub const NONE: Sequence =
        Sequence { producer_id: NO_PRODUCER_ID, producer_epoch: NO_PRODUCER_EPOCH, first: NO_SEQUENCE };

    /// The sequence of the next batch. Numbers wrap to zero.
    pub fn after(self, records: usize) -> Sequence {
        Sequence { first: self.first.wrapping_add(records as i32) & i32::MAX, ..self }
    }
}

/// A record without a key or headers, whose remaining fields [`encode`] fills in.
pub fn record(timestamp: i64, value: impl Into<Bytes>) -> Record {
    Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: NO_PARTITION_LEADER_EPOCH,
        producer_id: NO_PRODUCER_ID,
        producer_epoch: NO_PRODUCER_EPOCH,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: NO_SEQUENCE,
        timestamp,
        key: None,
        value: Some(value.into()),
        headers: Default::default(),
    }
}

/// Makes one uncompressed batch.
pub fn encode(mut records: Vec<Record>, sequence: Sequence) -> Result<Bytes, Error> {
    for (delta, record) in (0..).zip(&mut records) {
        record.offset = delta.into();
        record.producer_id = sequence.producer_id;
        record.producer_epoch = sequence.producer_epoch;
        record.sequence = sequence.first.wrapping_add(delta);
    }
    let mut batch = BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut batch, &records, &options).map_err(Error::protocol)?;
    Ok(batch.freeze())
}

/// Splits what a Fetch returned into batches. A broker may cut the last one short, and that one is left out.
pub fn batches(mut bytes: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let length = u32::from_be_bytes(*bytes.get(LENGTH_FIELD)?.first_chunk()?);
        let size = LENGTH_FIELD.end + length as usize;
        (size <= bytes.len()).then(|| bytes.split_to(size))
    })
}

/// Checks and opens uncompressed batches.
pub fn decode(bytes: Bytes) -> Result<Vec<Record>, Error> {
    let mut records = Vec::new();
    for mut batch in batches(bytes) {
        records.extend(RecordBatchDecoder::decode(&mut batch).map_err(Error::protocol)?.records);
    }
    Ok(records)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_that_was_cut_short_is_left_out() {
        let batch = encode(vec![record(1, "a"), record(2, "b")], Sequence::NONE).unwrap();
        for kept in 0..batch.len() {
            let records = decode([&batch[..], &batch[..kept]].concat().into()).unwrap();
            assert_eq!(records.iter().map(|record| record.timestamp).collect::<Vec<_>>(), [1, 2]);
        }
    }

    #[test]
    fn sequence_numbers_wrap_to_zero_within_one_batch() {
        let sequence = Sequence { producer_id: 7, producer_epoch: 0, first: i32::MAX };
        assert_eq!(batches(encode(vec![record(0, "a"); 3], sequence).unwrap()).count(), 1);
        assert_eq!(sequence.after(3).first, 2);
    }
}
