//! Three real nodes and their clients on one thread, with a simulated network, disks and clock. A seed decides
//! everything, so a failure can be replayed. See docs/testing.md.
//!
//! Read `plan` for the faults, `scenario` for what is demanded, and `world` for how it is run.

mod network;
mod plan;
mod scenario;
mod trace;
mod world;

use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use plan::{Episode, Fault, Plan};
use trace::Trace;
use world::World;

/// `17` or `1000..2000`.
const SEEDS: &str = "LOGBOOM_SEEDS";
const DEFAULT_SEEDS: Range<u64> = 0..200;
/// In real time. Only code that spins without ever waiting can take this long.
const HUNG: Duration = Duration::from_secs(300);
const MAX_FAILURES: usize = 10;

/// Returns a digest of all network traffic, or what went wrong and the faults that led there.
fn run(plan: Plan) -> Result<u64, String> {
    let trace = Trace::default();
    let (sender, outcome) = mpsc::channel();
    let simulate = {
        let trace = trace.clone();
        move |plan| {
            let _logs = trace.show_logs();
            let world = World::new(plan, trace);
            let result = world.run(scenario::scenario(world.clone()));
            let _ = sender.send(result.map(|()| world.links.fingerprint()).map_err(|error| error.to_string()));
        }
    };
    // A thread of its own names the seed in a panic's message, and leaves nothing behind for the next seed.
    thread::Builder::new().name(format!("seed {}", plan.seed)).spawn(|| simulate(plan)).unwrap();
    let outcome = outcome.recv_timeout(HUNG).unwrap_or_else(|error| match error {
        RecvTimeoutError::Timeout => Err("simulated time has stopped".to_owned()),
        RecvTimeoutError::Disconnected => Err("a panic, shown above".to_owned()),
    });
    outcome.map_err(|failure| format!("{failure}\n{}", trace.text()))
}

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var(SEEDS) else { return DEFAULT_SEEDS };
    let number =
        |part: &str| part.parse::<u64>().unwrap_or_else(|_| panic!("{SEEDS}={text:?}: write 17 or 1000..2000"));
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(start, end)| number(start)..number(end))
}

#[test]
fn nothing_acknowledged_is_lost() {
    let (seeds, failed) = (Mutex::new(chosen_seeds()), Mutex::new(Vec::new()));
    let next_seed = || seeds.lock().next().filter(|_| failed.lock().len() < MAX_FAILURES);
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    if let Err(failure) = run(Plan::new(seed)) {
                        println!("seed {seed}: {failure}");
                        failed.lock().push(seed);
                    }
                }
            });
        }
    });
    let failed = failed.into_inner();
    if let Some(seed) = failed.first() {
        panic!(
            "seeds {failed:?} failed; replay one with\n{SEEDS}={seed} RUST_LOG=info cargo test --test simulation nothing"
        );
    }
}

#[test]
fn a_seed_repeats_to_the_byte_and_the_millisecond() {
    let fingerprints = |seeds: [u64; 3]| seeds.map(|seed| run(Plan::new(seed)).unwrap());
    let [a, b, c] = fingerprints([0, 1, 2]);
    assert_eq!(fingerprints([2, 1, 0]), [c, b, a]);
    assert!(a != b && b != c);
}

#[test]
fn without_fsync_a_blackout_loses_acknowledged_records() {
    let blackout = |seed, ignore_syncs| {
        let episode = Episode { at: Duration::from_secs(1), lasts: Duration::from_millis(100), fault: Fault::Blackout };
        run(Plan { early_fault: None, episodes: vec![episode], ignore_syncs, ..Plan::new(seed) })
    };
    // Some runs fail sooner, with nodes that find their files damaged and serve nothing.
    let loses = |&seed: &u64| blackout(seed, true).is_err_and(|failure| failure.contains("nothing-lost: durable"));
    let seed = (0..20).find(loses).expect("the checker never noticed");
    blackout(seed, false).unwrap();
}
