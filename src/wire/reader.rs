//! Bytes on their way in.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::SIZE_BYTES;

/// The buffer starts small, for the sake of idle connections, and doubles whenever a read fills it.
const BUFFER_BYTES: std::ops::RangeInclusive<usize> = 1024..=32 * 1024;

/// Cuts a stream into frames. Each gets an allocation of its own size, so that a batch kept in the cache holds no
/// more memory than it is charged for. A large one is read straight into that allocation.
pub struct FrameReader {
    max_frame_bytes: usize,
    buffer: BytesMut,
    buffer_bytes: usize,
    /// A frame that the buffer held only the start of, and its size.
    partial: Option<(Vec<u8>, usize)>,
}

impl FrameReader {
    /// `start` is what was already taken from the stream.
    pub fn new(max_frame_bytes: usize, start: &[u8]) -> FrameReader {
        FrameReader { max_frame_bytes, buffer: start.into(), buffer_bytes: *BUFFER_BYTES.start(), partial: None }
    }

    /// The next frame, without its size. Safe to cancel.
    pub async fn next(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
        loop {
            if let Some(frame) = self.take()? {
                return Ok(frame);
            }
            self.fill(stream).await?;
        }
    }

    /// Reads once; call it when [`FrameReader::take`] has nothing. The end of the stream is an error. Safe to cancel.
    pub async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
        let read = if let Some((frame, size)) = &mut self.partial {
            let missing = *size - frame.len();
            stream.read_buf(&mut frame.limit(missing)).await?
        } else {
            self.buffer.reserve(self.buffer_bytes);
            let read = stream.read_buf(&mut self.buffer).await?;
            if read >= self.buffer_bytes {
                self.buffer_bytes = (self.buffer_bytes * 2).min(*BUFFER_BYTES.end());
            }
            read
        };
        if read == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    /// The next frame, if it has arrived whole.
    pub fn take(&mut self) -> io::Result<Option<Bytes>> {
        if self.partial.is_none()
            && let Some(size) = self.buffer.first_chunk().map(|&size| u32::from_be_bytes(size) as usize)
        {
            let limit = self.max_frame_bytes;
            if size > limit {
                let why = format!("a frame of {size} bytes is over the limit of {limit}");
                return Err(io::Error::new(io::ErrorKind::InvalidData, why));
            }
            self.buffer.advance(SIZE_BYTES);
            let arrived = size.min(self.buffer.len());
            let mut frame = Vec::with_capacity(size);
            frame.extend_from_slice(&self.buffer[..arrived]);
            self.buffer.advance(arrived);
            self.partial = Some((frame, size));
        }
        Ok(self.partial.take_if(|(frame, size)| frame.len() == *size).map(|(frame, _)| frame.into()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn frames_survive_any_way_of_cutting_the_stream() {
        let frames: Vec<Vec<u8>> = [0, 1, 5000, 3, 100_000, 7].map(|size| vec![size as u8; size]).into();
        let bytes: Vec<u8> = frames.iter().flat_map(|f| [&(f.len() as u32).to_be_bytes()[..], f].concat()).collect();
        for piece in [3, 1000, 1 << 20] {
            let (mut near, mut far) = tokio::io::duplex(piece);
            let mut reader = FrameReader::new(100_000, &bytes[..2]);
            let read = async {
                for frame in &frames {
                    assert_eq!(&reader.next(&mut near).await.unwrap(), frame);
                }
            };
            tokio::join!(read, async { far.write_all(&bytes[2..]).await.unwrap() });
        }
    }

    #[test]
    fn an_oversized_frame_is_refused_by_its_size_alone() {
        let error = FrameReader::new(100, &101u32.to_be_bytes()).take().unwrap_err();
        assert_eq!(error.to_string(), "a frame of 101 bytes is over the limit of 100");
    }
}
