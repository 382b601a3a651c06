//! Pure functions from a history to a verdict.

mod verdict;

pub use verdict::{Event, Invariant, Verdict, Violation};

use super::History;

pub fn check(history: &History) -> Verdict {
    let mut recovery = Invariant::new("recovery", "After healing, the cluster recovers with no operator.");
    for fact in &history.facts {
        recovery.demand(fact.holds, || Violation::new(format!("it is not true that {}: {}", fact.about, fact.detail)));
    }
    Verdict { invariants: vec![recovery] }
}
