//! Runs the random scenario on a range of seeds, on every core.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;

use crate::counters::Counters;
use crate::scenario::scenario;
use crate::setup::Setup;
use crate::world::World;

/// `17` or `1000..2000`.
const SEEDS: &str = "LOGBOOM_SEEDS";
const DEFAULT_SEEDS: Range<u64> = 0..200;
/// A soak says how far it has got after this many seeds, and stops there if one of them failed.
const ROUND: u64 = 500;

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var(SEEDS) else { return DEFAULT_SEEDS };
    let number =
        |part: &str| part.parse::<u64>().unwrap_or_else(|_| panic!("{SEEDS}={text:?}: write 17 or 1000..2000"));
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(start, end)| number(start)..number(end))
}

/// Prints the story of each seed that fails. An error has a line for each.
fn run_all(seeds: Range<u64>) -> Result<Counters, String> {
    let (seeds, failed) = (Mutex::new(seeds), Mutex::new(BTreeMap::new()));
    let reached = Mutex::new(Counters::default());
    let next_seed = || seeds.lock().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    match World::try_run(Setup::random(seed), scenario) {
                        Ok(passed) => *reached.lock() += passed.counters,
                        Err(failure) => {
                            println!("seed {seed}: {failure}");
                            failed.lock().insert(seed, failure.lines().next().unwrap_or_default().to_owned());
                        }
                    }
                }
            });
        }
    });
    let failed = failed.into_inner();
    let Some(first) = failed.keys().next() else { return Ok(reached.into_inner()) };
    let list: String = failed.iter().map(|(seed, failure)| format!("failed {seed}: {failure}\n")).collect();
    Err(format!("{list}replay one with\n{SEEDS}={first} RUST_LOG=info cargo test --test simulation random_faults"))
}

#[test]
fn random_faults_break_no_promise() {
    let reached = run_all(chosen_seeds()).unwrap_or_else(|failures| panic!("\n{failures}"));
    println!("{reached}");
}

#[test]
#[ignore = "scripts/soak runs it, optimized"]
fn soak() {
    let (Range { start, end }, began) = (chosen_seeds(), Instant::now());
    let mut reached = Counters::default();
    for first in (start..end).step_by(ROUND as usize) {
        let next = end.min(first + ROUND);
        reached += run_all(first..next).unwrap_or_else(|failures| {
            panic!("\n{failures}\nonce that is fixed, go on with scripts/soak {first}..{end}")
        });
        let rest =
            if next < end { format!("; if interrupted, go on with scripts/soak {next}..{end}") } else { "".into() };
        println!("seeds {start}..{next} pass, after {} s{rest}", began.elapsed().as_secs());
    }
    println!("{reached}");
    let missed = reached.zeros();
    assert!(missed.is_empty() || end - start < ROUND, "no seed reached any {missed:?}");
}

#[test]
fn a_seed_repeats_to_the_byte_and_the_millisecond() {
    let fingerprint = |seed| World::run(Setup::random(seed), scenario).fingerprint;
    let first: Vec<u64> = (0..6).map(fingerprint).collect();
    assert!((0..6).rev().map(fingerprint).eq(first.iter().rev().copied()));
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
}
