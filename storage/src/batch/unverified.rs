//! A batch whose CRC has not been checked, for [`crate::inspect`], and the fields that only its users read.

use bytes::Bytes;

use super::{ATTRIBUTES, BASE_TIMESTAMP, Batch, BatchError, CODEC, CRC, Compression, FORMAT, MAGIC};
use crate::Timestamp;

const DELETE_HORIZON: i16 = 1 << 6;

impl Batch {
    pub(crate) fn unverified(header: [u8; Batch::HEADER_BYTES], body: Bytes) -> Result<Batch, BatchError> {
        let batch = Batch { header, body };
        match Compression::from_id(batch.attributes() & CODEC) {
            _ if batch.magic() != FORMAT => Err(BatchError::Corrupt("it is not in format 2")),
            None => Err(BatchError::Corrupt("its compression codec is unknown")),
            Some(_) => Ok(batch),
        }
    }

    pub fn magic(&self) -> u8 {
        self.header[MAGIC]
    }

    /// The CRC that the header claims.
    pub fn crc(&self) -> u32 {
        u32::from_be_bytes(self.field(CRC))
    }

    pub fn actual_crc(&self) -> u32 {
        crc32c::crc32c_append(crc32c::crc32c(&self.header[ATTRIBUTES..]), &self.body)
    }

    /// When the batch's tombstones may go, if Kafka has compacted it.
    pub fn delete_horizon(&self) -> Option<Timestamp> {
        self.has(DELETE_HORIZON).then(|| Timestamp(i64::from_be_bytes(self.field(BASE_TIMESTAMP))))
    }
}
