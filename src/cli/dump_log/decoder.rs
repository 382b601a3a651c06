//! Turns a key or a value into what is printed.

use std::borrow::Cow;
use std::str::FromStr;

use anyhow::{Context, Result};

#[derive(Clone, Copy, Default)]
pub enum Decoder {
    #[default]
    Bytes,
    Integer,
    Long,
    Metadata,
}

impl FromStr for Decoder {
    type Err = &'static str;

    /// The package is not looked at, as these classes have moved between releases.
    fn from_str(class: &str) -> Result<Decoder, &'static str> {
        match class.rsplit('.').next() {
            Some("StringDecoder" | "DefaultDecoder") => Ok(Decoder::Bytes),
            Some("IntegerDecoder") => Ok(Decoder::Integer),
            Some("LongDecoder") => Ok(Decoder::Long),
            _ => Err("Java classes cannot be loaded; use StringDecoder, DefaultDecoder, IntegerDecoder or LongDecoder"),
        }
    }
}

impl Decoder {
    pub fn decode(self, bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
        let text = match self {
            Decoder::Bytes => return Ok(bytes.into()),
            Decoder::Integer => {
                i32::from_be_bytes(*bytes.first_chunk().context("an integer takes 4 bytes")?).to_string()
            }
            Decoder::Long => i64::from_be_bytes(*bytes.first_chunk().context("a long takes 8 bytes")?).to_string(),
            Decoder::Metadata => {
                logboom_raft::describe_entry(bytes).context("it is no entry of Logboom's metadata log")?
            }
        };
        Ok(text.into_bytes().into())
    }
}
