//! The numbers and names that locate a record, each in a type of its own.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use base64::engine::general_purpose::{GeneralPurpose, NO_PAD, URL_SAFE_NO_PAD};
use base64::{Engine, alphabet};
use derive_more::Display;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A record's position in its partition.
///
/// A *start* or *base* offset names the first record of a range. An *end* offset, the high watermark among them,
/// names the position after the last.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Offset(pub i64);

impl Add<i64> for Offset {
    type Output = Offset;

    fn add(self, records: i64) -> Offset {
        Offset(self.0 + records)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Offset) -> i64 {
        self.0 - earlier.0
    }
}

/// Counts a partition's changes of leader. One run of one broker writes all the records of an epoch.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LeaderEpoch(pub i32);

/// Where a log, or one epoch of it, ends. Of two replicas, the one with the greater `LogEnd` is the more complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEnd {
    /// The epoch of the last record before `offset`, if the log knows of one.
    pub epoch: Option<LeaderEpoch>,
    pub offset: Offset,
}

/// Wall-clock time, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// What a record without a timestamp carries.
    pub const NONE: Timestamp = Timestamp(-1);

    pub(crate) fn or(self, fallback: Timestamp) -> Timestamp {
        if self.0 < 0 { fallback } else { self }
    }
}

/// Tells a topic from an earlier or later one of the same name.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[display("{}", Base64Uuid(*_0))]
pub struct TopicId(pub Uuid);

/// One partition of one topic.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[display("{topic}-{index}")]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

/// A UUID as Kafka prints it: 22 characters of URL-safe Base64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Base64Uuid(pub Uuid);

impl fmt::Display for Base64Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl FromStr for Base64Uuid {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Java drops the last character's spare bits, and cluster ids that were typed by hand often have some set.
        let lenient = GeneralPurpose::new(&alphabet::URL_SAFE, NO_PAD.with_decode_allow_trailing_bits(true));
        let uuid = lenient.decode(text).ok().and_then(|bytes| Uuid::from_slice(&bytes).ok());
        uuid.map(Base64Uuid).ok_or_else(|| format!("{text:?} is not a UUID in 22 characters of Base64"))
    }
}
