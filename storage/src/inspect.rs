//! A segment's files as they are, damage and all, for a person to look at.
//!
//! A log's own reader stops at the first batch that is wrong. These go on for as long as the framing holds.

use std::io::{self, Read, Seek, SeekFrom};

use bytes::Bytes;

use crate::batch::Extent;
pub use crate::segment::{Entry, OffsetEntry, TimeEntry};
use crate::{Batch, Offset};

/// The batch that begins at `position`, or `None` if it does not end by `end`. Its CRC may be wrong.
pub fn batch_at(log: &mut (impl Read + Seek), position: u64, end: u64) -> io::Result<Option<Batch>> {
    if end.saturating_sub(position) < Batch::HEADER_BYTES as u64 {
        return Ok(None);
    }
    let damaged =
        |cause: String| io::Error::new(io::ErrorKind::InvalidData, format!("at position {position}: {cause}"));
    // Seeking would empty a buffered reader.
    if log.stream_position()? != position {
        log.seek(SeekFrom::Start(position))?;
    }
    let mut header = [0; Batch::HEADER_BYTES];
    log.read_exact(&mut header)?;
    let extent = Extent::peek(&header).ok_or_else(|| damaged("no batch begins here".into()))?;
    if extent.size as u64 > end - position {
        return Ok(None);
    }
    let mut body = vec![0; extent.size - Batch::HEADER_BYTES];
    log.read_exact(&mut body)?;
    Batch::unverified(header, body.into()).map(Some).map_err(|error| damaged(error.to_string()))
}

/// The whole entries of an index, up to the zeros that Kafka leaves in the index of an active segment.
pub fn entries<E: Entry>(base: Offset, index: &Bytes) -> impl Iterator<Item = E> {
    let chunks = index.chunks_exact(E::BYTES as usize).enumerate();
    let written = chunks.take_while(|(number, entry)| *number == 0 || entry.iter().any(|&byte| byte != 0));
    written.map(move |(_, entry)| E::decode(base, index.slice_ref(entry)))
}
