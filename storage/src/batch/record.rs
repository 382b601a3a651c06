//! The records inside a batch.

use bytes::{Buf, Bytes};

use super::compression::{MAX_INFLATED_BYTES, inflate};
use super::{BASE_TIMESTAMP, Batch, BatchError, Compression};
use crate::{Offset, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

/// A record's headers, as they lie in the batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    /// Each header's key and value.
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone {
        let mut rest = Reader(self.0);
        std::iter::from_fn(move || rest.header())
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }
}

impl Batch {
    /// Visits the records in order. They are only lent, because a compressed batch is inflated a piece at a time.
    pub fn for_each_record(&self, mut visit: impl FnMut(Record<'_>)) -> Result<(), BatchError> {
        let log_append_time = self.log_append_time();
        self.walk(|_, record| {
            visit(Record { timestamp: log_append_time.unwrap_or(record.timestamp), ..record });
            Ok(())
        })
    }

    /// Inflates and checks all the records, for a reader that keeps them. An uncompressed batch is not copied.
    pub fn open(&self) -> Result<Records, BatchError> {
        let bytes = self.inflated()?;
        self.walk_body(Compression::None, &bytes, |_, _, _| Ok(()))?;
        Ok(Records {
            bytes,
            count: self.record_count() as usize,
            base_offset: self.base_offset().0,
            base_timestamp: self.base_timestamp(),
            log_append_time: self.log_append_time(),
        })
    }

    /// Refuses a compressed record that says it is longer than `limit`, without inflating it.
    pub(super) fn check_inflated_sizes(&self, limit: usize) -> Result<(), BatchError> {
        if self.compression() == Compression::None || limit >= MAX_INFLATED_BYTES {
            return Ok(());
        }
        let reason = "a record inflates to more than max.decompressed.message.bytes";
        let check = |bytes: &[u8]| {
            let mut rest = Reader(bytes);
            loop {
                if rest.clone().varint::<5>() > Some(limit as i64) {
                    return Err(BatchError::Invalid { record: None, reason });
                }
                if rest.whole_record().is_none() {
                    return Ok(bytes.len() - rest.0.len());
                }
            }
        };
        inflate(self.compression(), &self.body, check).map(drop)
    }

    pub(super) fn inflated(&self) -> Result<Bytes, BatchError> {
        if self.compression() == Compression::None {
            return Ok(self.body.clone());
        }
        let mut records = Vec::new();
        inflate(self.compression(), &self.body, |bytes| {
            records.extend_from_slice(bytes);
            Ok(bytes.len())
        })?;
        Ok(records.into())
    }

    /// Visits each record, as the producer wrote it, with its position in the batch.
    pub(super) fn walk(
        &self,
        mut visit: impl FnMut(i32, Record<'_>) -> Result<(), BatchError>,
    ) -> Result<(), BatchError> {
        self.walk_body(self.compression(), &self.body, |index, record, _| visit(index, record))
    }

    /// Also passes on the bytes of each record.
    pub(super) fn walk_body(
        &self,
        codec: Compression,
        body: &Bytes,
        mut visit: impl FnMut(i32, Record<'_>, &[u8]) -> Result<(), BatchError>,
    ) -> Result<(), BatchError> {
        let (base_offset, base_timestamp) = (self.base_offset().0, self.base_timestamp());
        let (expected, mut count) = (self.record_count(), 0);
        let miscounted = BatchError::Invalid { record: None, reason: "it does not hold as many records as it says" };
        let left_over = inflate(codec, body, |bytes| {
            let mut rest = Reader(bytes);
            while let (from, Some(fields)) = (rest.0, rest.whole_record()) {
                if count >= expected {
                    return Err(miscounted.clone());
                }
                let Some(record) = fields.record(base_offset, base_timestamp) else {
                    return Err(BatchError::Invalid { record: Some(count), reason: "a record is malformed" });
                };
                visit(count, record, &from[..from.len() - rest.0.len()])?;
                count += 1;
            }
            Ok(bytes.len() - rest.0.len())
        })?;
        if left_over > 0 || count != expected { Err(miscounted) } else { Ok(()) }
    }

    fn base_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(BASE_TIMESTAMP))
    }
}

/// Consecutive records of one batch, known to be well formed. Clones and parts share their bytes.
#[derive(Clone, Debug)]
pub struct Records {
    bytes: Bytes,
    count: usize,
    base_offset: i64,
    base_timestamp: i64,
    log_append_time: Option<Timestamp>,
}

impl Records {
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        let mut rest = Reader(&self.bytes);
        std::iter::from_fn(move || {
            let record = rest.whole_record()?.record(self.base_offset, self.base_timestamp)?;
            Some(Record { timestamp: self.log_append_time.unwrap_or(record.timestamp), ..record })
        })
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// What the records borrow from. [`Bytes::slice_ref`] keeps a key or value without copying it.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Takes the first `count` records, or all if there are fewer.
    pub fn split_to(&mut self, count: usize) -> Records {
        let count = count.min(self.count);
        let size = if count == self.count {
            self.bytes.len()
        } else {
            let mut rest = Reader(&self.bytes);
            for _ in 0..count {
                rest.whole_record();
            }
            self.bytes.len() - rest.0.len()
        };
        let front = Records { bytes: self.bytes.slice(..size), count, ..*self };
        self.bytes.advance(size);
        self.count -= count;
        front
    }

    /// Drops the records before `offset`.
    pub fn skip_to(&mut self, offset: Offset) {
        self.split_to(self.iter().take_while(|record| record.offset < offset).count());
    }
}

/// Reads the fields of records. `None` means that the bytes ran out or make no sense.
#[derive(Clone)]
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Takes the next record, if all of it is here.
    #[inline(always)]
    fn whole_record(&mut self) -> Option<Reader<'a>> {
        let mut ahead = Reader(self.0);
        let fields = ahead.nullable_bytes()??;
        *self = ahead;
        Some(Reader(fields))
    }

    #[inline(always)]
    fn record(mut self, base_offset: i64, base_timestamp: i64) -> Option<Record<'a>> {
        let _attributes = self.0.split_off_first()?;
        let timestamp = Timestamp(base_timestamp.wrapping_add(self.varint::<10>()?));
        let offset = Offset(base_offset.wrapping_add(self.varint::<5>()?));
        let (key, value) = (self.nullable_bytes()?, self.nullable_bytes()?);
        let header_count = u64::try_from(self.varint::<5>()?).ok()?;
        let headers = Headers(self.0);
        for _ in 0..header_count {
            self.header()?;
        }
        self.0.is_empty().then_some(Record { offset, timestamp, key, value, headers })
    }

    #[inline(always)]
    fn header(&mut self) -> Option<(&'a [u8], Option<&'a [u8]>)> {
        Some((self.nullable_bytes()??, self.nullable_bytes()?))
    }

    #[inline(always)]
    fn nullable_bytes(&mut self) -> Option<Option<&'a [u8]>> {
        match self.varint::<5>()? {
            -1 => Some(None),
            length => self.0.split_off(..usize::try_from(length).ok()?).map(Some),
        }
    }

    /// A zigzag number, seven bits to a byte.
    #[inline(always)]
    fn varint<const MAX_BYTES: u32>(&mut self) -> Option<i64> {
        let mut zigzag = 0;
        for position in 0..MAX_BYTES {
            let byte = *self.0.split_off_first()?;
            zigzag |= u64::from(byte & 0x7f) << (7 * position);
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }
}
