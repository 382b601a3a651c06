//! The records of a run, each at its time.

use std::time::Duration;

use logboom_client::ProducerRecord;
use rand::Rng;
use rand::rngs::SmallRng;
use tokio::time::{Instant, sleep_until};

use super::payloads::Payloads;
use super::{Keys, ProducerPerfTest};

pub struct Source<'a> {
    test: &'a ProducerPerfTest,
    payloads: Payloads,
    random: SmallRng,
    digits: itoa::Buffer,
    given: u64,
    /// How many may be given before the clock needs another look.
    allowed: u64,
    start: Option<Instant>,
}

impl Source<'_> {
    pub fn new(test: &ProducerPerfTest, payloads: Payloads, random: SmallRng) -> Source<'_> {
        let allowed = if test.throughput < 0.0 { u64::MAX } else { 0 };
        Source { test, payloads, random, digits: itoa::Buffer::new(), given: 0, allowed, start: None }
    }

    pub fn is_spent(&self) -> bool {
        self.given == self.test.num_records.get()
    }

    pub async fn next(&mut self) -> Option<ProducerRecord<'_>> {
        if self.is_spent() {
            return None;
        }
        let (test, number) = (self.test, self.given);
        if number >= self.allowed {
            let start = *self.start.get_or_insert_with(Instant::now);
            sleep_until(start + Duration::from_secs_f64((number as f64 / test.throughput).min(u32::MAX.into()))).await;
            self.allowed = (start.elapsed().as_secs_f64() * test.throughput) as u64 + 1;
        }
        self.given += 1;
        let record = ProducerRecord::to(&test.topic).value(self.payloads.next(number, &mut self.random));
        let Some(range) = test.record_key_range.map(|range| u64::from(range.get())) else { return Some(record) };
        let key = if test.key_distribution == Keys::Range { number % range } else { self.random.random_range(..range) };
        Some(record.key(self.digits.format(key)))
    }
}
