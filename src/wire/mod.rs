//! Length-prefixed frames, which is how both clients and peers talk.

mod chunks;
mod reader;

pub use chunks::Chunks;
pub use reader::FrameReader;

/// Every frame starts with its size as a big-endian 32-bit number, which does not count itself.
pub const SIZE_BYTES: usize = 4;

/// The longest string that every version of Kafka's protocol can carry.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;
