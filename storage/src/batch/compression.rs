//! Kafka's four codecs. Inflating streams through a small window, so that a batch cannot fill memory.

use std::cell::Cell;
use std::io::{self, Cursor, Read, Write};

use bytes::{Buf, Bytes};
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use serde::{Deserialize, Serialize};
use zstd::zstd_safe::DCtx;

use super::BatchError;

/// What one batch may inflate to. Clients cap a batch before compressing it, at 1 MB unless told otherwise.
pub(super) const MAX_INFLATED_BYTES: usize = 256 << 20;
const WINDOW_STEP_BYTES: usize = 64 << 10;
/// A thread does not keep an inflater that an unusual batch has grown beyond this.
const MAX_KEPT_BYTES: usize = 16 << 20;

/// Kafka's default level, which it takes to mean the fast compressor. Every other level is one of the thorough one's.
const LZ4_FAST_LEVEL: i32 = 9;

/// The Java client cuts snappy data into blocks, after this mark and two version numbers. Others send one bare block.
const SNAPPY_FRAMED: &[u8] = b"\x82SNAPPY\0";
const SNAPPY_FRAME_HEADER_BYTES: usize = 16;
/// Snappy's densest code spends 3 bytes on 64, so a block that claims more than this is lying.
const SNAPPY_MAX_RATIO: usize = 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub(super) fn from_id(id: i16) -> Option<Compression> {
        [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd].get(id as usize).copied()
    }

    /// Levels are numbered as in Kafka. Snappy has none.
    pub(super) fn compress(self, records: Bytes, level: Option<i32>) -> Bytes {
        match self {
            Compression::None => records,
            _ => self.deflate(&records, level).expect("compressing into memory cannot fail").into(),
        }
    }

    fn deflate(self, records: &[u8], level: Option<i32>) -> io::Result<Vec<u8>> {
        match self {
            Compression::None => unreachable!("there is nothing to do"),
            Compression::Gzip => {
                let level =
                    level.filter(|&level| level >= 0).map(|level| flate2::Compression::new(level.min(9) as u32));
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level.unwrap_or_default());
                encoder.write_all(records)?;
                encoder.finish()
            }
            Compression::Snappy => Ok(snap::raw::Encoder::new().compress_vec(records)?),
            Compression::Lz4 => match level.filter(|&level| level != LZ4_FAST_LEVEL) {
                None => lz4_fast(records),
                Some(level) => lz4_thorough(records, level),
            },
            Compression::Zstd => zstd::bulk::compress(records, level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL)),
        }
    }
}

fn lz4_fast(records: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), Vec::new());
    encoder.write_all(records)?;
    Ok(encoder.finish()?)
}

/// Only the C library has levels. The Java client reads nothing but independent blocks.
fn lz4_thorough(records: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let mut encoder = lz4::EncoderBuilder::new()
        .level(level.max(1) as u32)
        .block_size(lz4::BlockSize::Max64KB)
        .block_mode(lz4::BlockMode::Independent)
        .block_checksum(lz4::liblz4::BlockChecksum::NoBlockChecksum)
        .checksum(lz4::ContentChecksum::NoChecksum)
        .build(Vec::new())?;
    encoder.write_all(records)?;
    let (frame, finished) = encoder.finish();
    finished.map(|()| frame)
}

/// Feeds the inflated `body` to `consume`, which says how many bytes it took; the rest is offered again with more
/// behind it. Returns how many were never taken.
pub(super) fn inflate(
    codec: Compression,
    body: &Bytes,
    mut consume: impl FnMut(&[u8]) -> Result<usize, BatchError>,
) -> Result<usize, BatchError> {
    thread_local!(static KEPT: Cell<Option<Box<Inflater>>> = const { Cell::new(None) });

    if codec == Compression::None {
        return Ok(body.len() - consume(body)?);
    }
    // An error drops the inflater, and with it any half-read frame.
    let mut inflater = KEPT.take().unwrap_or_else(Inflater::new);
    let Inflater { buffer, lz4, zstd } = &mut *inflater;
    let mut window = Window { buffer, filled: 0, total: 0, consume: &mut consume };
    match codec {
        Compression::None => unreachable!("handled above"),
        Compression::Gzip => window.read(flate2::bufread::MultiGzDecoder::new(&body[..]))?,
        Compression::Snappy => window.read_snappy(body)?,
        Compression::Zstd => window.read(zstd::stream::read::Decoder::with_context(&body[..], zstd))?,
        Compression::Lz4 => {
            *lz4.get_mut() = Cursor::new(body.clone());
            window.read(&mut *lz4)?;
            // The decoder also stops at an empty block. Only at a frame's end does it stop a second time.
            if lz4.get_ref().has_remaining() || lz4.read(&mut [0]).map_err(unreadable)? > 0 {
                return Err(unreadable(()));
            }
            *lz4.get_mut() = Cursor::default();
        }
    }
    let left_over = window.filled;
    if buffer.len() + zstd.sizeof() <= MAX_KEPT_BYTES {
        KEPT.set(Some(inflater));
    }
    Ok(left_over)
}

fn unreadable<E>(_cause: E) -> BatchError {
    BatchError::Invalid { record: None, reason: "its records cannot be decompressed" }
}

/// Setting these up costs more than inflating a small batch.
struct Inflater {
    buffer: Vec<u8>,
    lz4: FrameDecoder<Cursor<Bytes>>,
    zstd: DCtx<'static>,
}

impl Inflater {
    fn new() -> Box<Inflater> {
        Box::new(Inflater { buffer: Vec::new(), lz4: FrameDecoder::new(Cursor::default()), zstd: DCtx::create() })
    }
}

/// The inflated bytes that have not been consumed yet.
struct Window<'a> {
    buffer: &'a mut Vec<u8>,
    filled: usize,
    total: usize,
    consume: &'a mut dyn FnMut(&[u8]) -> Result<usize, BatchError>,
}

impl Window<'_> {
    fn read(&mut self, mut decoder: impl Read) -> Result<(), BatchError> {
        while self.fill(WINDOW_STEP_BYTES, |space| decoder.read(space))? > 0 {}
        Ok(())
    }

    fn read_snappy(&mut self, body: &[u8]) -> Result<(), BatchError> {
        if !body.starts_with(SNAPPY_FRAMED) {
            return self.read_snappy_block(body);
        }
        let mut blocks = body.get(SNAPPY_FRAME_HEADER_BYTES..).ok_or(unreadable(()))?;
        while !blocks.is_empty() {
            let length = blocks.try_get_u32().map_err(unreadable)?;
            self.read_snappy_block(blocks.split_off(..length as usize).ok_or(unreadable(()))?)?;
        }
        Ok(())
    }

    fn read_snappy_block(&mut self, block: &[u8]) -> Result<(), BatchError> {
        let size = snap::raw::decompress_len(block).map_err(unreadable)?;
        if size > block.len() * SNAPPY_MAX_RATIO {
            return Err(unreadable(()));
        }
        self.fill(size, |space| Ok(snap::raw::Decoder::new().decompress(block, space)?)).map(drop)
    }

    /// Lets `produce` add up to `room` bytes, then offers all that is here to the consumer.
    fn fill(&mut self, room: usize, produce: impl FnOnce(&mut [u8]) -> io::Result<usize>) -> Result<usize, BatchError> {
        if self.total + room > MAX_INFLATED_BYTES {
            return Err(BatchError::Invalid { record: None, reason: "its records inflate to 256 MiB or more" });
        }
        self.buffer.resize(self.buffer.len().max(self.filled + room), 0);
        let added = produce(&mut self.buffer[self.filled..][..room]).map_err(unreadable)?;
        self.total += added;
        self.filled += added;
        let taken = (self.consume)(&self.buffer[..self.filled])?;
        if taken > 0 {
            self.buffer.copy_within(taken..self.filled, 0);
            self.filled -= taken;
        }
        Ok(added)
    }
}
