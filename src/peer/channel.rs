//! Checksummed messages in both directions, with keep-alives.
//!
//! ```text
//! size: u32 | checksum: u32 | message (bincode) | payload
//! ```

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use logboom_client::env::Stream;
use logboom_storage::{Batch, codec};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior};

use crate::wire::{Chunks, FrameReader, SIZE_BYTES};

const CHECKSUM_BYTES: usize = 4;
const KEEP_ALIVE: Duration = Duration::from_millis(750);
/// Counted in ticks, so that a pause of this process is not held against the peer.
const SILENT_TICKS: u32 = 4;

/// What follows a message in its frame.
pub trait Payload {
    fn size(&self) -> usize;
    fn checksum(&self, so_far: u32) -> u32;
    fn write(&self, out: &mut Chunks);
}

impl Payload for Bytes {
    fn size(&self) -> usize {
        self.len()
    }

    fn checksum(&self, so_far: u32) -> u32 {
        crc32c::crc32c_append(so_far, self)
    }

    fn write(&self, out: &mut Chunks) {
        out.put(self);
    }
}

impl Payload for [Batch] {
    fn size(&self) -> usize {
        self.iter().map(Batch::size).sum()
    }

    /// A batch's own CRC covers its records but not its offset, length or epoch. The header holds all four.
    fn checksum(&self, so_far: u32) -> u32 {
        self.iter().fold(so_far, |so_far, batch| crc32c::crc32c_append(so_far, batch.header()))
    }

    fn write(&self, out: &mut Chunks) {
        self.iter().for_each(|batch| out.put_batch(batch));
    }
}

pub fn encode(out: &mut Chunks, message: &impl Serialize, payload: &(impl Payload + ?Sized)) {
    let tail = out.tail();
    let frame = tail.len();
    tail.put_bytes(0, SIZE_BYTES + CHECKSUM_BYTES);
    codec::encode_into(message, &mut tail.writer());
    let (mut prefix, message) = tail[frame..].split_at_mut(SIZE_BYTES + CHECKSUM_BYTES);
    prefix.put_u32((CHECKSUM_BYTES + message.len() + payload.size()) as u32);
    prefix.put_u32(payload.checksum(crc32c::crc32c(message)));
    payload.write(out);
}

pub fn decode<M: DeserializeOwned>(frame: Bytes) -> io::Result<(M, Bytes)> {
    decode_as(frame, Ok, Bytes::checksum)
}

pub fn decode_batches<M: DeserializeOwned>(frame: Bytes) -> io::Result<(M, Vec<Batch>)> {
    let split = |mut rest: Bytes| {
        std::iter::from_fn(|| (!rest.is_empty()).then(|| Batch::split(&mut rest).map_err(invalid))).collect()
    };
    decode_as(frame, split, |batches: &Vec<Batch>, so_far| batches.checksum(so_far))
}

fn decode_as<M: DeserializeOwned, P>(
    mut frame: Bytes,
    parse: impl FnOnce(Bytes) -> io::Result<P>,
    checksum: impl FnOnce(&P, u32) -> u32,
) -> io::Result<(M, P)> {
    let expected = frame.try_get_u32().map_err(invalid)?;
    let (message, length) = codec::decode_prefix(&frame).map_err(invalid)?;
    let so_far = crc32c::crc32c(&frame[..length]);
    frame.advance(length);
    let payload = parse(frame)?;
    if checksum(&payload, so_far) != expected {
        return Err(invalid("a frame does not match its checksum"));
    }
    Ok((message, payload))
}

fn invalid(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

/// Frames waiting for [`run`] to send them. Its users bound it: by credit, or by the calls that they keep open.
#[derive(Default)]
pub struct Outbox {
    queued: Mutex<Chunks>,
    filled: Notify,
}

impl Outbox {
    /// Only queues. Whatever else is queued before the channel's task next runs shares the system call.
    pub fn send(&self, message: &impl Serialize, payload: &(impl Payload + ?Sized)) {
        let mut queued = self.queued.lock();
        let was_empty = !queued.has_remaining();
        encode(&mut queued, message, payload);
        drop(queued);
        if was_empty {
            self.filled.notify_one();
        }
    }

    /// Empties the queue without a connection.
    #[cfg(test)]
    pub fn take_frames(&self) -> Vec<Bytes> {
        let mut queued = self.queued.lock();
        let size = queued.remaining();
        let mut reader = FrameReader::new(size, &queued.copy_to_bytes(size));
        std::iter::from_fn(|| reader.take().unwrap()).collect()
    }
}

/// Sends from `outbox` and hands each arriving frame to `receive`, until the connection fails or falls silent.
pub async fn run(
    stream: Box<dyn Stream>,
    outbox: &Outbox,
    max_frame_bytes: usize,
    mut receive: impl FnMut(Bytes) -> io::Result<()>,
) -> io::Error {
    let (mut input, mut output) = tokio::io::split(stream);
    let mut reader = FrameReader::new(max_frame_bytes, &[]);
    let mut sending = Chunks::default();
    let mut ticks = tokio::time::interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut silent_ticks, mut sent) = (0, false);
    let mut step = async || -> io::Result<()> {
        tokio::select! {
            biased;
            _ = ticks.tick() => {
                silent_ticks += 1;
                if silent_ticks > SILENT_TICKS {
                    return Err(io::Error::new(io::ErrorKind::TimedOut, "the peer fell silent"));
                }
                if !std::mem::take(&mut sent) && !sending.has_remaining() {
                    sending.tail().put_u32(0);
                }
            }
            written = output.write_buf(&mut sending), if sending.has_remaining() => sent |= written? > SIZE_BYTES,
            () = outbox.filled.notified(), if !sending.has_remaining() => {
                std::mem::swap(&mut sending, &mut outbox.queued.lock());
            }
            filled = reader.fill(&mut input) => {
                filled?;
                silent_ticks = 0;
                while let Some(frame) = reader.take()? {
                    if !frame.is_empty() {
                        receive(frame)?;
                    }
                }
            }
        }
        Ok(())
    };
    loop {
        if let Err(error) = step().await {
            return error;
        }
    }
}

#[cfg(test)]
mod tests {
    use logboom_storage::{BatchBuilder, LeaderEpoch, Offset, Timestamp};

    use super::*;

    #[test]
    fn no_flipped_bit_in_a_frame_goes_unnoticed() {
        let mut builder = BatchBuilder::new(Offset(7), LeaderEpoch(2));
        builder.push(Offset(7), Timestamp(1), Some(b"key"), Some(b"value"));
        let outbox = Outbox::default();
        outbox.send(&"message", &[builder.finish(Offset(8))][..]);
        let frame = outbox.take_frames().remove(0);

        let (message, batches) = decode_batches::<String>(frame.clone()).unwrap();
        assert_eq!((&*message, batches[0].base_offset()), ("message", Offset(7)));
        for bit in 0..frame.len() * 8 {
            let mut damaged = frame.to_vec();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(decode_batches::<String>(damaged.into()).is_err(), "bit {bit}");
        }
    }
}
