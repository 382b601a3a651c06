//! A story's chance, which its seed decides.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;

use crate::compare::key;
use crate::json::items;

/// Rolled through a shared reference, so that one expression can roll many times.
pub struct Dice(RefCell<StdRng>);

impl Dice {
    pub fn new(seed: u64, story: &str) -> Dice {
        Dice(StdRng::seed_from_u64(seed ^ (u64::from(crc32c::crc32c(story.as_bytes())) << 32)).into())
    }

    pub fn within(&self, range: RangeInclusive<i64>) -> i64 {
        self.0.borrow_mut().random_range(range)
    }

    pub fn below(&self, count: usize) -> usize {
        self.0.borrow_mut().random_range(0..count)
    }

    pub fn one_in(&self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// An item of a JSON array.
    pub fn any(&self, choices: Value) -> Value {
        self.pick(items(&choices))
    }

    /// Seldom one of the `odd` values in that array. Most requests are thus valid, and few are wrong in two ways.
    pub fn mostly(&self, usual: impl Into<Value>, odd: Value) -> Value {
        if self.one_in(12) { self.any(odd) } else { usual.into() }
    }

    /// An array of one item as a rule, and otherwise of up to `most`, no two of which name the same thing.
    pub fn some(&self, most: usize, item: impl FnMut() -> Value) -> Value {
        let count = if self.one_in(3) { self.below(most + 1) } else { 1 };
        let mut seen = BTreeSet::new();
        std::iter::repeat_with(item).take(count).filter(|item| key(item).is_empty() || seen.insert(key(item))).collect()
    }

    /// As [`Dice::some`], but never empty.
    pub fn several(&self, most: usize, mut item: impl FnMut() -> Value) -> Value {
        std::iter::repeat_with(|| self.some(most, &mut item)).find(|list| !items(list).is_empty()).unwrap()
    }
}
