//! Record batches through kafka-protocol's codec, which shares no code with Logboom's, so that each checks the other.

use bytes::{Bytes, BytesMut};
use crc32c::{crc32c, crc32c_append};
pub use kafka_protocol::records::Record;
use kafka_protocol::records::{
    Compression, NO_PARTITION_LEADER_EPOCH, NO_PRODUCER_EPOCH, NO_PRODUCER_ID, NO_SEQUENCE, RecordBatchDecoder,
    RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use logboom_client::{Error, Header, ProducerRecord, TopicPartition, consumer};

use crate::chaos::history;

/// A batch opens with its base offset and the length of the rest.
const LENGTH_FIELD: std::ops::Range<usize> = 8..12;
const LAST_OFFSET_DELTA_AT: usize = 23;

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

pub(super) fn to_send<'a>(record: &'a Record, to: &'a TopicPartition) -> ProducerRecord<'a> {
    let headers = record.headers.clone().into_iter().map(|(key, value)| Header { key: key.into_bytes(), value });
    ProducerRecord {
        key: record.key.as_deref().map(Into::into),
        value: record.value.as_deref().map(Into::into),
        headers: headers.collect(),
        ..ProducerRecord::to(&to.topic).partition(to.index).timestamp(record.timestamp)
    }
}

/// What stands for a record in a history.
pub fn digest(record: &Record) -> history::Record {
    let headers = record.headers.iter().flat_map(|(key, value)| [Some(key.as_bytes()), value.as_deref()]);
    let value = value_of(record.key.as_deref(), record.value.as_deref(), record.timestamp, headers);
    history::Record { offset: record.offset, value }
}

pub(super) fn digest_consumed(record: &consumer::Record) -> history::Record {
    let headers = record.headers.iter().flat_map(|header| [Some(&*header.key), header.value.as_deref()]);
    let value = value_of(record.key.as_deref(), record.value.as_deref(), record.timestamp, headers);
    history::Record { offset: record.offset, value }
}

/// The serial number in the first header, which makes a record unique, and then nine digits of a checksum of everything.
fn value_of<'a>(
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    timestamp: i64,
    headers: impl Iterator<Item = Option<&'a [u8]>> + Clone,
) -> history::Value {
    const CHECKSUMS: u64 = 1_000_000_000;
    let serial: u64 =
        headers.clone().nth(1).and_then(|serial| str::from_utf8(serial?).ok()?.parse().ok()).unwrap_or_default();
    let checksum = [key, value].into_iter().chain(headers).fold(crc32c(&timestamp.to_be_bytes()), |sum, field| {
        let length = field.map_or(-1, |field| field.len() as i64);
        crc32c_append(crc32c_append(sum, &length.to_be_bytes()), field.unwrap_or_default())
    });
    serial.wrapping_mul(CHECKSUMS).wrapping_add(u64::from(checksum) % CHECKSUMS)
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
    RecordBatchEncoder::encode(&mut batch, &records, &options).map_err(unreadable)?;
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

/// The offset after a batch's last, whether compaction has left that record or not.
pub fn end_of(batch: &[u8]) -> Option<i64> {
    let delta = i32::from_be_bytes(*batch.get(LAST_OFFSET_DELTA_AT..)?.first_chunk()?);
    Some(i64::from_be_bytes(*batch.first_chunk()?) + i64::from(delta) + 1)
}

/// Leaves out markers, and what a Fetch reply says was aborted: each a producer id, and the offset where it began.
pub fn delivered(mut records: Vec<Record>, mut aborted: Vec<(i64, i64)>) -> Vec<Record> {
    /// A version and a type.
    const ABORT_KEY: &[u8] = &[0; 4];
    records.retain(|record| {
        let is_its_own = |&(producer, first): &(i64, i64)| producer == record.producer_id && first <= record.offset;
        if record.control && record.key.as_deref() == Some(ABORT_KEY) {
            aborted.retain(|transaction| !is_its_own(transaction));
        }
        !(record.control || record.transactional && aborted.iter().any(is_its_own))
    });
    records
}

/// Checks and opens uncompressed batches.
pub fn decode(bytes: Bytes) -> Result<Vec<Record>, Error> {
    let mut records = Vec::new();
    for mut batch in batches(bytes) {
        records.extend(RecordBatchDecoder::decode(&mut batch).map_err(unreadable)?.records);
    }
    Ok(records)
}

fn unreadable(cause: anyhow::Error) -> Error {
    Error::Protocol(format!("{cause:#}"))
}
