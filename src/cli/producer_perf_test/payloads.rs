//! The values that a test sends.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rand::Rng;
use rand::rngs::SmallRng;
use regex::bytes::Regex;

use super::ProducerPerfTest;
use crate::cli::console_producer::split_as_java;

/// Random letters repeat only after this many, which is further back than any codec looks.
const LETTERS: u64 = 8 << 20;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
#[command(about = None, long_about = None)]
pub struct PayloadArgs {
    /// Send this many random capital letters in each record
    #[arg(long, value_name = "BYTES")]
    record_size: Option<NonZeroU32>,
    /// Send payloads drawn at random from this file
    #[arg(long, value_name = "FILE")]
    payload_file: Option<PathBuf>,
    /// Send 0, 1, 2 and so on
    #[arg(long)]
    payload_monotonic: bool,
}

pub enum Payloads {
    /// Made beforehand, so that the test measures the producer and not the generator.
    Letters {
        letters: Vec<u8>,
        size: usize,
        next: usize,
    },
    Drawn(Vec<Vec<u8>>),
    Counted(itoa::Buffer),
}

impl PayloadArgs {
    pub fn prepare(&self, test: &ProducerPerfTest, random: &mut SmallRng) -> Result<Payloads> {
        Ok(match (self.record_size, &self.payload_file) {
            (Some(size), _) => {
                let size = u64::from(size.get());
                let mut letters =
                    vec![0_u8; size.saturating_mul(test.num_records.get()).min(LETTERS).max(size) as usize];
                random.fill(&mut letters[..]);
                letters.iter_mut().for_each(|letter| *letter = b'A' + *letter % 26);
                Payloads::Letters { letters, size: size as usize, next: 0 }
            }
            (None, Some(path)) => {
                test.tell(&format!("Reading payloads from: {}", std::path::absolute(path)?.display()))?;
                let payloads = read(path, &test.payload_delimiter);
                let payloads = payloads.with_context(|| format!("cannot read payloads from {}", path.display()))?;
                test.tell(&format!("Number of records read: {}", payloads.len()))?;
                Payloads::Drawn(payloads)
            }
            (None, None) => Payloads::Counted(itoa::Buffer::new()),
        })
    }
}

fn read(path: &Path, delimiter: &str) -> Result<Vec<Vec<u8>>> {
    let (text, delimiter) = (std::fs::read(path)?, Regex::new(delimiter).context("--payload-delimiter is a pattern")?);
    let payloads = split_as_java(&delimiter, &text);
    ensure!(!text.is_empty() && !payloads.is_empty(), "it is empty");
    Ok(payloads.into_iter().map(Vec::from).collect())
}

impl Payloads {
    pub fn next(&mut self, number: u64, random: &mut SmallRng) -> &[u8] {
        match self {
            Payloads::Letters { letters, size, next } => {
                let start = if *next + *size <= letters.len() { *next } else { 0 };
                *next = start + *size;
                &letters[start..*next]
            }
            Payloads::Drawn(payloads) => &payloads[random.random_range(..payloads.len())],
            Payloads::Counted(digits) => digits.format(number).as_bytes(),
        }
    }
}
