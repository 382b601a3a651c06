//! The keys of a log's dirty part, in bounded memory. A pass cleans as far as they fit, and the next goes on from there.

use std::ops::Range;

use siphasher::sip128::SipHasher13;

use crate::Offset;

/// The low bits of a slot, which count from the first offset.
const NUMBER: u128 = u32::MAX as u128;

/// Knows a key by 96 bits of a keyed hash. Each pass draws a new secret, so nobody can choose keys that collide, and
/// by chance they do in about one of 10^13 passes over a billion records.
pub struct Keys {
    hasher: SipHasher13,
    /// A hash table. A slot is zero, or a key's hash with one more than the number of its last record.
    slots: Vec<u128>,
    free_slots: usize,
    /// A bit for each offset, set if no later record has its key. With it, a dirty batch that stays or goes whole need
    /// not be opened again, and no dirty key is hashed twice.
    survivors: Vec<u64>,
    max_offsets: usize,
    first: Offset,
}

impl Keys {
    pub fn new(memory_bytes: usize, offsets: Range<Offset>, secret: u128) -> Keys {
        let most = 2 * (offsets.end - offsets.start).max(0) as usize;
        // An eighth of the memory is for the bits.
        let slots = (memory_bytes / 8 * 7 / size_of::<u128>()).min(most).max(2);
        Keys {
            hasher: SipHasher13::new_with_key(&secret.to_le_bytes()),
            slots: vec![0; slots],
            free_slots: slots * 3 / 4,
            survivors: Vec::new(),
            max_offsets: memory_bytes.clamp(1, NUMBER as usize),
            first: offsets.start,
        }
    }

    /// Takes the next record, unless memory has run out. One without a key survives.
    #[inline]
    pub fn insert(&mut self, key: Option<&[u8]>, offset: Offset) -> bool {
        if self.survivors.is_empty() {
            self.first = offset;
        }
        let number = self.number(offset);
        if number >= self.max_offsets {
            return false;
        }
        if let Some(key) = key {
            let (index, hash) = self.find(key);
            match (self.slots[index] & NUMBER) as usize {
                0 if self.free_slots == 0 => return false,
                0 => self.free_slots -= 1,
                superseded => self.survivors[(superseded - 1) / 64] &= !(1 << ((superseded - 1) % 64)),
            }
            self.slots[index] = hash | (number + 1) as u128;
        }
        self.survivors.resize(number / 64 + 1, 0);
        self.survivors[number / 64] |= 1 << (number % 64);
        true
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        self.slots[self.find(key).0] != 0
    }

    #[inline]
    pub fn survives(&self, offset: Offset) -> bool {
        let number = self.number(offset);
        offset >= self.first && self.survivors.get(number / 64).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    pub fn count_survivors(&self, offsets: Range<Offset>) -> u32 {
        self.words(offsets).map(|(_, word)| word.count_ones()).sum()
    }

    pub fn first_survivor(&self, offsets: Range<Offset>) -> Option<Offset> {
        let (index, word) = self.words(offsets).find(|&(_, word)| word != 0)?;
        Some(self.first + (index as i64 * 64 + i64::from(word.trailing_zeros())))
    }

    /// The words that have bits for `offsets`, with all other bits cleared.
    fn words(&self, offsets: Range<Offset>) -> impl Iterator<Item = (usize, u64)> {
        let (start, end) = (self.number(offsets.start), self.number(offsets.end));
        let from = |bit: usize, index: usize| u64::MAX.unbounded_shl(bit.saturating_sub(index * 64).min(64) as u32);
        let indexes = start / 64..end.div_ceil(64).min(self.survivors.len());
        indexes.map(move |index| (index, self.survivors[index] & from(start, index) & !from(end, index)))
    }

    #[inline]
    fn number(&self, offset: Offset) -> usize {
        (offset - self.first).max(0) as usize
    }

    /// The slot that the key has or would get, and its hash.
    #[inline]
    fn find(&self, key: &[u8]) -> (usize, u128) {
        let hash = self.hasher.hash(key).as_u128() & !NUMBER;
        let mut index = (((hash >> 64) * self.slots.len() as u128) >> 64) as usize;
        while self.slots[index] != 0 && self.slots[index] & !NUMBER != hash {
            index = if index + 1 == self.slots.len() { 0 } else { index + 1 };
        }
        (index, hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_bounded_by_many_keys_and_by_many_offsets() {
        for distinct in [i64::MAX, 3] {
            let mut keys = Keys::new(4096, Offset(0)..Offset(1 << 40), 7);
            let taken =
                (1000..).take_while(|&at| keys.insert(Some(&(at % distinct).to_le_bytes()), Offset(at))).count();
            assert!(taken >= 168 && size_of_val(&keys.slots[..]) + size_of_val(&keys.survivors[..]) <= 4096);
            let (all, left) = (Offset(0)..Offset(1 << 40), taken.min(distinct as usize));
            assert_eq!(keys.count_survivors(all.clone()) as usize, left);
            assert_eq!(keys.first_survivor(all), Some(Offset((1000 + taken - left) as i64)));
        }
    }
}
