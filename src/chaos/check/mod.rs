//! Pure functions from a history to a verdict. docs/checker.md lists the invariants.
//!
//! A check flags only what no correct cluster could have done. A call whose result is unknown may take effect at any
//! time after its start, or never. Gaps between offsets, reading again after a rebalance, duplicates without idempotence
//! and the loss of unread writes with `acks` 0 or 1 are all legal.

mod compaction;
mod deletion;
mod describe;
mod evidence;
#[cfg(test)]
mod example;
mod groups;
mod index;
mod log;
mod offsets;
mod order;
mod records;
pub mod steps;
mod transactions;
mod verdict;

use index::Index;
pub use verdict::{Event, Invariant, Verdict, Violation};

use super::History;

type Check = fn(&Index, &mut Invariant);

/// Each invariant's stable name, what it promises, and the function that holds a history to it.
const INVARIANTS: &[(&str, &str, Check)] = &[
    ("enough-evidence", "Something was acknowledged, and every partition was read at the end.", evidence::enough),
    ("nothing-lost", "Every record that was acknowledged or read is still there at the end.", records::nothing_lost),
    ("nothing-invented", "Every record that was read was sent to that partition, as it is.", records::nothing_invented),
    ("offsets-agree", "All replies and reads agree on the record at each offset.", records::offsets_agree),
    ("no-duplicates", "What an idempotent producer sends once is written at most once.", records::no_duplicates),
    ("failed-stays-out", "No refused or aborted write is ever delivered.", records::failed_stays_out),
    ("replicas-agree", "At the end, every replica holds the same records.", records::replicas_agree),
    ("write-order", "Records keep their producer's order, and follow those acknowledged earlier.", order::writes),
    ("read-order", "A consumer reads in order and skips nothing.", order::reads),
    ("fresh-end-offset", "An end offset covers all that was acknowledged, read or reported before.", order::ends),
    ("linear-commits", "A group's committed offset is linearizable.", offsets::linearizable),
    ("one-owner", "No partition has two owners in one generation of a group.", groups::one_owner),
    ("zombie-members", "A member cannot commit once its partition has gone to another.", groups::zombies),
    ("retention", "Only a prefix that the policy or a client allowed is removed.", deletion::retention),
    ("deleted-stays-gone", "Deleted records, and a deleted topic's offsets, do not return.", deletion::stays_gone),
    ("compaction", "Compaction keeps each key's last committed value, and no deleted key.", compaction::keeps_latest),
    ("no-early-reads", "No transaction's records are delivered before its commit.", transactions::no_early_reads),
    ("all-or-nothing", "A transaction takes effect as a whole or not at all.", transactions::all_or_nothing),
    ("zombie-producers", "A producer cannot commit once another has taken its id.", transactions::zombies),
    ("exactly-once", "A transactional copy outputs each input exactly once.", transactions::exactly_once),
    ("recovery", "After healing, the cluster serves everyone again with no operator.", evidence::recovery),
];

pub fn check(history: &History) -> Verdict {
    let index = Index::new(history);
    let judge = |&(name, description, check): &(_, _, Check)| {
        let mut invariant = Invariant::new(name, description);
        check(&index, &mut invariant);
        invariant
    };
    Verdict { invariants: INVARIANTS.iter().map(judge).collect() }
}
