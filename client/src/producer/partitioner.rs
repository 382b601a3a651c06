//! Choosing a record's partition.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::ProducerRecord;
use crate::Topic;

pub trait Partitioner: Send + Sync {
    /// Called for records that name no partition. `None` leaves the choice to the built-in rules.
    fn partition(&self, record: &ProducerRecord<'_>, topic: &Topic) -> Option<i32>;
}

/// Deals records out in turn, whatever their keys, and passes over partitions that have no leader.
#[derive(Default)]
pub struct RoundRobin {
    next: Mutex<BTreeMap<String, usize>>,
}

impl Partitioner for RoundRobin {
    fn partition(&self, record: &ProducerRecord<'_>, topic: &Topic) -> Option<i32> {
        let mut by_topic = self.next.lock();
        let next = match by_topic.get_mut(&*record.topic) {
            Some(next) => next,
            None => by_topic.entry(record.topic.to_string()).or_default(),
        };
        let count = topic.partitions.len();
        let mut in_turn = (*next..*next + count).map(|turn| turn % count);
        let chosen = in_turn.find(|&index| topic.partitions[index].leader.is_some())?;
        *next = chosen + 1;
        Some(chosen as i32)
    }
}

/// The partition that Java's producer sends this key to. Panics if `partitions` is zero.
pub fn partition_for_key(key: &[u8], partitions: usize) -> i32 {
    ((murmur2(key) & 0x7fff_ffff) as usize % partitions) as i32
}

/// The 32-bit MurmurHash2, with Kafka's seed.
fn murmur2(bytes: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MULTIPLIER: u32 = 0x5bd1_e995;

    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(SEED ^ bytes.len() as u32, |hash, &word| {
        let word = u32::from_le_bytes(word).wrapping_mul(MULTIPLIER);
        hash.wrapping_mul(MULTIPLIER) ^ (word ^ (word >> 24)).wrapping_mul(MULTIPLIER)
    });
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MULTIPLIER);
    hash ^ (hash >> 15)
}

/// Draws the partition that records stick to next. A longer backlog means a smaller chance, so that a slow broker gets
/// less (KIP-794). `backlogs` pairs each candidate with its number of waiting batches.
pub(super) fn draw(backlogs: impl Iterator<Item = (usize, usize)> + Clone, chance: u32) -> Option<usize> {
    let longest = backlogs.clone().map(|(_, backlog)| backlog).max()?;
    let mut weights = backlogs.map(|(index, backlog)| (index, longest + 1 - backlog));
    let mut ticket = chance as usize % weights.clone().map(|(_, weight)| weight).sum::<usize>();
    weights.find(|&(_, weight)| ticket.checked_sub(weight).map(|rest| ticket = rest).is_none()).map(|(index, _)| index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_as_java_does() {
        let keys = ["21", "foobar", "a-little-bit-long-string", "a-little-bit-longer-string", "abc"];
        let hashes = [-973_932_308, -790_332_482, -985_981_536, -1_486_304_829, 479_470_107];
        assert_eq!(keys.map(|key| murmur2(key.as_bytes()) as i32), hashes);
    }

    #[test]
    fn a_longer_backlog_has_a_smaller_chance() {
        let drawn = (0..7).map(|chance| draw([(0, 0), (4, 3), (9, 2)].into_iter(), chance).unwrap());
        assert_eq!(drawn.collect::<Vec<_>>(), [0, 0, 0, 0, 4, 9, 9]);
    }
}
