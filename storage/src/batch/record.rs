//! The records inside a batch.

use super::compression::inflate;
use super::{BASE_TIMESTAMP, Batch, BatchError};
use crate::{Offset, Timestamp};

/// A record, without its headers. The broker checks those but never needs them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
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

    /// Visits each record, as the producer wrote it, with its position in the batch.
    pub(super) fn walk(
        &self,
        mut visit: impl FnMut(i32, Record<'_>) -> Result<(), BatchError>,
    ) -> Result<(), BatchError> {
        let (base_offset, base_timestamp) = (self.base_offset().0, i64::from_be_bytes(self.field(BASE_TIMESTAMP)));
        let (expected, mut count) = (self.record_count(), 0);
        let miscounted = BatchError::Invalid { record: None, reason: "it does not hold as many records as it says" };
        let left_over = inflate(self.compression(), &self.body, |bytes| {
            let mut rest = Reader(bytes);
            while let Some(fields) = rest.whole_record() {
                if count >= expected {
                    return Err(miscounted.clone());
                }
                let Some(record) = fields.record(base_offset, base_timestamp) else {
                    return Err(BatchError::Invalid { record: Some(count), reason: "a record is malformed" });
                };
                visit(count, record)?;
                count += 1;
            }
            Ok(bytes.len() - rest.0.len())
        })?;
        if left_over > 0 || count != expected { Err(miscounted) } else { Ok(()) }
    }
}

/// Reads the fields of records. `None` means that the bytes ran out or make no sense.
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
        for _ in 0..u64::try_from(self.varint::<5>()?).ok()? {
            let (_name, _value) = (self.nullable_bytes()??, self.nullable_bytes()?);
        }
        self.0.is_empty().then_some(Record { offset, timestamp, key, value })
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
