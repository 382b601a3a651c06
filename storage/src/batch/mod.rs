//! Kafka's record batch (format 2), the unit that is produced, stored, replicated and fetched.
//!
//! A batch is a header, which the leader patches, and a body, which everyone shares and nobody copies. The CRC covers
//! everything from the attributes on, so giving a batch its offset and epoch does not touch it.

mod builder;
mod compression;
mod marker;
mod record;
#[cfg(test)]
mod tests;
mod thinning;
mod unverified;
mod validate;

use std::fmt;

use bytes::{Buf, Bytes};

use crate::{LeaderEpoch, Offset, Timestamp};

pub use builder::{BatchBuilder, Content};
pub use compression::Compression;
pub use marker::{Marker, Outcome};
pub use record::{Headers, Record, Records};
pub use validate::{BatchRules, ValidBatch};

// Where each field of the header begins.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;

// The bits of the attributes.
const CODEC: i16 = 0b111;
const LOG_APPEND_TIME: i16 = 1 << 3;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;

const FORMAT: u8 = 2;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("The record batch is corrupt: {0}.")]
    Corrupt(&'static str),
    #[error("The records are in format {magic}, and only format 2 is accepted; upgrade the client.")]
    OldFormat { magic: u8 },
    #[error("The record batch takes {size} bytes, and the limit is {limit}.")]
    TooLarge { size: usize, limit: usize },
    /// `record` is the culprit's position in the batch, if one record is to blame.
    #[error("The record batch is invalid: {reason}.")]
    Invalid { record: Option<i32>, reason: &'static str },
    #[error("Timestamp {timestamp} of record {record} is out of range; it must be within [{earliest}, {latest}].")]
    Timestamp { record: i32, timestamp: Timestamp, earliest: Timestamp, latest: Timestamp },
}

#[derive(Clone, PartialEq, Eq)]
pub struct Batch {
    header: [u8; Batch::HEADER_BYTES],
    body: Bytes,
}

impl Batch {
    pub const HEADER_BYTES: usize = 61;

    /// Takes the first batch off `bytes`, checking its framing, format and CRC. After an error `bytes` is unchanged.
    pub fn split(bytes: &mut Bytes) -> Result<Batch, BatchError> {
        if let Some(&magic) = bytes.get(MAGIC).filter(|&&magic| magic < FORMAT) {
            return Err(BatchError::OldFormat { magic });
        }
        let header = *bytes.first_chunk().ok_or(BatchError::Corrupt("it ends within its header"))?;
        let size = Extent::peek(&header).map(|extent| extent.size).filter(|&size| size <= bytes.len());
        let size = size.ok_or(BatchError::Corrupt("its length or its offsets are impossible"))?;
        let mut batch = Batch { header, body: Bytes::new() };
        if header[MAGIC] != FORMAT {
            return Err(BatchError::Corrupt("its format is unknown"));
        }
        if crc32c::crc32c(&bytes[ATTRIBUTES..size]).to_be_bytes() != batch.field(CRC) {
            return Err(BatchError::Corrupt("its CRC does not match"));
        }
        if Compression::from_id(batch.attributes() & CODEC).is_none() {
            return Err(BatchError::Corrupt("its compression codec is unknown"));
        }
        bytes.advance(Batch::HEADER_BYTES);
        batch.body = bytes.split_to(size - Batch::HEADER_BYTES);
        Ok(batch)
    }

    /// Like [`Batch::split`], for a Fetch reply. A broker may cut the last batch short, and then this returns `None`.
    pub fn split_whole(bytes: &mut Bytes) -> Result<Option<Batch>, BatchError> {
        let length = bytes.get(LENGTH..).and_then(|rest| rest.first_chunk()).map(|&field| i32::from_be_bytes(field));
        let is_whole = length.is_some_and(|length| i64::from(length) <= (bytes.len() - LEADER_EPOCH) as i64);
        is_whole.then(|| Batch::split(bytes)).transpose()
    }

    pub fn header(&self) -> &[u8; Batch::HEADER_BYTES] {
        &self.header
    }

    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// All its bytes, in order.
    pub fn parts(&self) -> [&[u8]; 2] {
        [&self.header, &self.body]
    }

    pub fn size(&self) -> usize {
        Batch::HEADER_BYTES + self.body.len()
    }

    pub fn base_offset(&self) -> Offset {
        Offset(i64::from_be_bytes(self.field(BASE_OFFSET)))
    }

    pub fn end_offset(&self) -> Offset {
        self.base_offset() + self.offset_count()
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(i32::from_be_bytes(self.field(LEADER_EPOCH)))
    }

    pub fn max_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(MAX_TIMESTAMP)))
    }

    /// The time that the leader gave every record, on a topic that uses LogAppendTime.
    pub fn log_append_time(&self) -> Option<Timestamp> {
        self.has(LOG_APPEND_TIME).then(|| self.max_timestamp())
    }

    pub fn compression(&self) -> Compression {
        Compression::from_id(self.attributes() & CODEC).expect("checked when the batch was split off")
    }

    pub fn is_transactional(&self) -> bool {
        self.has(TRANSACTIONAL)
    }

    /// A control batch holds a transaction's marker, and no records for the user.
    pub fn is_control(&self) -> bool {
        self.has(CONTROL)
    }

    pub fn producer_id(&self) -> Option<i64> {
        Some(i64::from_be_bytes(self.field(PRODUCER_ID))).filter(|&id| id >= 0)
    }

    pub fn producer_epoch(&self) -> i16 {
        i16::from_be_bytes(self.field(PRODUCER_EPOCH))
    }

    pub fn base_sequence(&self) -> i32 {
        i32::from_be_bytes(self.field(BASE_SEQUENCE))
    }

    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(self.field(RECORD_COUNT))
    }

    /// Gives the batch its place in a log.
    pub(crate) fn assign(&mut self, base: Offset, epoch: LeaderEpoch) {
        self.set(BASE_OFFSET, base.0.to_be_bytes());
        self.set(LEADER_EPOCH, epoch.0.to_be_bytes());
    }

    /// Copies the body, so that it does not keep alive the larger buffer that it arrived in.
    pub(crate) fn detach(&mut self) {
        self.body = Bytes::copy_from_slice(&self.body);
    }

    fn offset_count(&self) -> i64 {
        i64::from(i32::from_be_bytes(self.field(LAST_OFFSET_DELTA))) + 1
    }

    fn attributes(&self) -> i16 {
        i16::from_be_bytes(self.field(ATTRIBUTES))
    }

    fn has(&self, attribute: i16) -> bool {
        self.attributes() & attribute != 0
    }

    fn field<const N: usize>(&self, position: usize) -> [u8; N] {
        *self.header[position..].first_chunk().expect("fields lie within the header")
    }

    fn set<const N: usize>(&mut self, position: usize, value: [u8; N]) {
        self.header[position..][..N].copy_from_slice(&value);
    }

    /// Brings the length and the CRC up to date.
    fn seal(&mut self) {
        let length = i32::try_from(self.size() - LEADER_EPOCH).expect("a batch is smaller than 2 GiB");
        self.set(LENGTH, length.to_be_bytes());
        self.set(CRC, self.actual_crc().to_be_bytes());
    }
}

/// The offsets and bytes that a batch claims to span, going by its header alone.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub base: Offset,
    pub end: Offset,
    pub size: usize,
}

impl Extent {
    pub fn peek(bytes: &[u8]) -> Option<Extent> {
        let batch = Batch { header: *bytes.first_chunk()?, body: Bytes::new() };
        let size = usize::try_from(i32::from_be_bytes(batch.field(LENGTH))).ok()? + LEADER_EPOCH;
        let base = batch.base_offset();
        let end = Offset(base.0.checked_add(batch.offset_count())?);
        (size >= Batch::HEADER_BYTES).then_some(Extent { base, end, size })
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (base, end) = (self.base_offset(), self.end_offset());
        write!(f, "Batch({base}..{end}, epoch {}, {} bytes)", self.leader_epoch(), self.size())
    }
}
