//! The names and counters of the metadata, each in a type of its own.

use derive_more::Display;
use logboom_storage::Base64Uuid;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Kafka's `node.id`. A node is a broker, a controller, or both.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub i32);

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[display("{}", Base64Uuid(*_0))]
pub struct ClusterId(pub Uuid);

/// Counts a broker's starts, so that nothing said by or about an earlier run is taken for the present one.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BrokerEpoch(pub i64);

/// Counts every change to a partition's leader or ISR. A leader's proposal names the one that it was based on.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionEpoch(pub i32);

/// Counts cluster entries. Coordination entries do not advance it.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub u64);

/// A share of all groups, coordinated by one broker. It is also a partition of `__consumer_offsets`.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot(pub u8);

impl Slot {
    pub const COUNT: usize = 50;

    /// Where Kafka puts this group id, which readers of `__consumer_offsets` may work out for themselves: Java's
    /// string hash, made positive.
    pub fn of(key: &str) -> Slot {
        let hash = key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
        Slot((hash.checked_abs().unwrap_or(0) as usize % Slot::COUNT) as u8)
    }

    pub fn all() -> impl Iterator<Item = Slot> {
        (0..Slot::COUNT as u8).map(Slot)
    }
}

/// Counts a slot's changes of owner.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SlotEpoch(pub i32);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_hash_as_java_strings_do() {
        assert_eq!(Slot::of("hello"), Slot((99_162_322 % 50) as u8));
        // This one hashes to the lowest 32-bit integer, which has no positive twin.
        assert_eq!(Slot::of("polygenelubricants"), Slot(0));
    }
}
