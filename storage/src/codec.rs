//! The project's one bincode setup, for everything stored or sent that is not a record batch.

use std::io::Write;

use bincode::config::{self, Config};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Without a limit, nine bytes that claim a huge string abort the process. It counts decoded bytes, which can be
/// eight times the encoded ones.
const MAX_DECODED_BYTES: usize = 2 << 30;

fn setup() -> impl Config {
    config::standard().with_limit::<MAX_DECODED_BYTES>()
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the bytes are malformed: {0}")]
    Malformed(#[from] bincode::error::DecodeError),
    #[error("{0} bytes are left after the value")]
    Trailing(usize),
    #[error("the checksum does not match")]
    Checksum,
    #[error("it has format version {found}, and this release reads version {expected}")]
    Version { found: u8, expected: u8 },
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes);
    bytes
}

/// Appends to a buffer in memory. Panics if the writer fails.
pub fn encode_into<T: Serialize + ?Sized>(value: &T, buffer: &mut impl Write) {
    bincode::serde::encode_into_std_write(value, buffer, setup()).expect("our types encode, and memory takes writes");
}

/// Decodes a value that takes up all of `bytes`.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    match decode_prefix(bytes)? {
        (value, used) if used == bytes.len() => Ok(value),
        (_, used) => Err(DecodeError::Trailing(bytes.len() - used)),
    }
}

/// Decodes the value that `bytes` begin with, and says how many it took.
pub fn decode_prefix<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, usize), DecodeError> {
    Ok(bincode::serde::decode_from_slice(bytes, setup())?)
}

/// Encodes a file's contents: the version, the value, and a CRC-32C of both.
pub fn seal<T: Serialize + ?Sized>(version: u8, value: &T) -> Vec<u8> {
    let mut bytes = vec![version];
    encode_into(value, &mut bytes);
    bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
    bytes
}

pub fn unseal<T: DeserializeOwned>(version: u8, bytes: &[u8]) -> Result<T, DecodeError> {
    let intact = bytes.split_last_chunk().filter(|(sealed, crc)| crc32c::crc32c(sealed).to_be_bytes() == **crc);
    match intact.and_then(|(sealed, _)| sealed.split_first()) {
        None => Err(DecodeError::Checksum),
        Some((&found, _)) if found != version => Err(DecodeError::Version { found, expected: version }),
        Some((_, value)) => decode(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_has_fixed_bytes_and_detects_every_flipped_bit() {
        let sealed = seal(3, &(300_u32, "ab"));
        assert_eq!(sealed[..7], [3, 251, 44, 1, 2, b'a', b'b']);
        assert_eq!(unseal::<(u32, String)>(3, &sealed).unwrap(), (300, "ab".into()));
        assert!(matches!(unseal::<(u32, String)>(4, &sealed), Err(DecodeError::Version { found: 3, expected: 4 })));
        for bit in 0..sealed.len() * 8 {
            let mut damaged = sealed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(unseal::<(u32, String)>(3, &damaged), Err(DecodeError::Checksum)));
        }
    }

    #[test]
    fn a_huge_claimed_length_and_trailing_bytes_are_errors() {
        assert!(decode::<String>(&[253, 0, 0, 0, 0, 0, 1, 0, 0]).is_err());
        assert!(matches!(decode::<u8>(&[1, 2]), Err(DecodeError::Trailing(1))));
    }
}
