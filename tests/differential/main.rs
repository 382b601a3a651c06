//! Sends the same seeded requests to Apache Kafka and to Logboom, and compares the replies. See docs/compatibility.md.
//!
//! A *story* (`stories/`) makes requests by chance and by what Kafka has answered so far. A `Pair` sends each to both
//! brokers (`side.rs`) with their own ids (`ids.rs`), and compares the replies (`compare.rs`). A difference either has a
//! row in `deliberate.rs`, or fails the run.

mod batches;
mod compare;
mod deliberate;
mod dice;
mod document;
#[allow(dead_code, unused_imports, reason = "the cluster tests use the rest")]
#[path = "../cluster/harness/mod.rs"]
mod harness;
mod ids;
mod json;
mod nodes;
mod pair;
mod report;
mod schema;
mod side;
mod stories;

use std::env::var;
use std::ops::Range;

use dice::Dice;
use pair::Pair;
use report::Report;
use side::Side;
use stories::STORIES;

/// Enough to reach every version of every API.
const DEFAULT_SEEDS: Range<u64> = 0..2;

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = var("DIFFERENTIAL_SEEDS") else { return DEFAULT_SEEDS };
    let number = |part: &str| part.parse::<u64>().unwrap_or_else(|_| panic!("seeds {text:?}: write 17 or 10..20"));
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(start, end)| number(start)..number(end))
}

#[test]
#[ignore = "needs Java: scripts/differential runs it"]
fn logboom_answers_as_kafka_does() {
    let (seeds, named) = (chosen_seeds(), var("DIFFERENTIAL_STORIES").unwrap_or_default());
    let named: Vec<&str> = named.split_whitespace().collect();
    let known = STORIES.map(|(name, _)| name);
    assert!(named.iter().all(|name| known.contains(name)), "the stories are {known:?}");
    let is_rehearsal = var("DIFFERENTIAL_KAFKA_TWICE").is_ok();

    let nodes = [
        nodes::given_or_started("DIFFERENTIAL_KAFKA", nodes::kafka),
        nodes::given_or_started("DIFFERENTIAL_LOGBOOM", if is_rehearsal { nodes::kafka } else { nodes::logboom }),
    ];
    let mut sides = nodes.each_ref().map(|(address, _)| Side::reach(address.clone()));
    let mut report = Report::default();
    for seed in seeds.clone() {
        for (name, story) in STORIES.into_iter().filter(|(name, _)| named.is_empty() || named.contains(name)) {
            let mut pair = Pair::new(&mut sides, &mut report, (name, seed));
            story(&mut pair, &Dice::new(seed, name));
            pair.finish();
        }
        println!("seed {seed}: {}", report.progress());
    }
    let missed = report.never_compared(sides[1].advertised());
    // Before the verdict, since a node that ends during a panic prints its log.
    drop(nodes);

    println!("{report}");
    if named.is_empty() && !is_rehearsal && DEFAULT_SEEDS.into_iter().all(|seed| seeds.contains(&seed)) {
        assert_eq!(missed, [], "these API keys and versions are advertised, and were never compared");
    }
    assert!(!report.has_differences(), "Logboom and Kafka differ");
}
