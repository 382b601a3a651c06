//! Checks that each group's offset in each partition behaves as one register: linearizability.
//!
//! An offset's commit and the fetches that return it form one block in any legal order. Block A must come before
//! block B if one of A's calls ended before one of B's began. The history is legal unless two blocks must each come
//! before the other, or a fetch ends before its commit begins (Gibbons and Korach). An offset that was committed more
//! than once has no such block, and leaving it out can only make a history easier to order.

use std::collections::BTreeMap;

use super::describe::committed;
use super::index::Index;
use super::log::{Log, Witness};
use super::{Invariant, Violation};
use crate::chaos::history::{Call, Commit, Micros, Name, Op, Outcome};

#[derive(Clone, Copy)]
struct Block<'h> {
    offset: Option<i64>,
    /// `None` for the state before any commit, which holds from before all time.
    first_to_end: Option<Witness<'h>>,
    last_to_begin: &'h Call,
}

impl<'h> Block<'h> {
    fn first_end(&self) -> Option<Micros> {
        self.first_to_end.map(Witness::end)
    }

    fn precedes(&self, other: &Block) -> bool {
        self.first_end() < Some(other.last_to_begin.start)
    }

    fn merge(&mut self, other: Block<'h>) {
        self.first_to_end = std::cmp::min_by_key(*self, other, Block::first_end).first_to_end;
        self.last_to_begin = std::cmp::max_by_key(self.last_to_begin, other.last_to_begin, |call| call.start);
    }
}

pub fn linearizable(index: &Index, invariant: &mut Invariant) {
    for log in index.logs.values() {
        let mut registers = BTreeMap::<&Name, BTreeMap<Option<i64>, Block>>::new();
        // A topic's offsets go with it.
        let in_time = |call: &Call| log.deletion.is_none_or(|deletion| call.end < deletion.start);
        for &call in log.calls.iter().filter(|call| call.is_ok() && in_time(call)) {
            let found = match &call.op {
                Op::Commit(commit) => of_commit(index, call, commit).map(|block| (&commit.group, block)),
                Op::FetchOffset { group, offset, .. } => {
                    of_fetch(index, log, call, group, *offset, invariant).map(|block| (group, block))
                }
                _ => None,
            };
            if let Some((group, block)) = found {
                registers.entry(group).or_default().entry(block.offset).or_insert(block).merge(block);
            }
        }
        for (group, blocks) in registers {
            order(log, group, blocks.into_values().collect(), invariant);
        }
    }
}

/// The calls that may have set the register to this offset.
fn writers<'h>(index: &Index<'h>, commits: &[(&'h Call, &'h Commit)]) -> Vec<&'h Call> {
    let aborted = |commit: &Commit| index.fate(commit.transaction).is_some_and(|fate| fate.aborted().is_some());
    let possible = commits.iter().filter(|(call, commit)| call.result != Outcome::Failed && !aborted(commit));
    possible.map(|&(call, _)| call).collect()
}

fn of_commit<'h>(index: &Index<'h>, call: &'h Call, commit: &'h Commit) -> Option<Block<'h>> {
    let [_] = writers(index, index.commits(&commit.group, &commit.partition, commit.offset))[..] else { return None };
    // A stable fetch waits for a transaction's offsets, so it sees them once the transaction is known to be committed.
    let done = index.fate(commit.transaction).map_or(Some(Witness::Call(call)), |fate| fate.committed())?;
    Some(Block { offset: Some(commit.offset), first_to_end: Some(done), last_to_begin: call })
}

fn of_fetch<'h>(
    index: &Index<'h>,
    log: &Log<'h>,
    call: &'h Call,
    group: &'h Name,
    offset: Option<i64>,
    invariant: &mut Invariant,
) -> Option<Block<'h>> {
    let Some(number) = offset else { return Some(Block { offset, first_to_end: None, last_to_begin: call }) };
    let commits = index.commits(group, log.partition, number);
    let writers = writers(index, commits);
    invariant.demand(writers.iter().any(|writer| writer.start <= call.end), || {
        let summary = format!("{}: {group:?} was at {number}, which was refused or not yet committed", log.partition);
        Violation::new(summary).with_all(commits.first().map(|(commit, _)| *commit)).with(call)
    });
    let [writer] = writers[..] else { return None };
    let last_to_begin = std::cmp::max_by_key(writer, call, |call| call.start);
    Some(Block { offset, first_to_end: Some(Witness::Call(call)), last_to_begin })
}

fn order(log: &Log, group: &Name, mut blocks: Vec<Block>, invariant: &mut Invariant) {
    blocks.sort_by_key(Block::first_end);
    // For each prefix, the block in it that has the latest beginning.
    let mut latest: Vec<&Block> = Vec::with_capacity(blocks.len());
    for (place, block) in blocks.iter().enumerate() {
        let preceding = blocks[..place].partition_point(|other| other.precedes(block));
        let rival = latest[..preceding].last().filter(|rival| block.precedes(rival));
        invariant.refute(rival.map(|rival| {
            let (old, new) = (committed(rival.offset), committed(block.offset));
            Violation::new(format!("{}: {group:?} went from {old} to {new}, and back", log.partition))
                .with_all([rival, block].iter().flat_map(|block| block.first_to_end))
                .with_all([rival.last_to_begin, block.last_to_begin])
        }));
        latest.push(
            latest.last().copied().filter(|it| it.last_to_begin.start > block.last_to_begin.start).unwrap_or(block),
        );
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use crate::chaos::check::example::*;

    /// Offset 5 is committed, and then the commit of the lower offset 2 has this result.
    fn fetching(result: Outcome, offsets: &[Option<i64>]) -> Example {
        let committed = Example::base().commit("c", 5).commit("c", 2).result(result);
        offsets.iter().fold(committed, |example, &offset| example.fetch(offset))
    }

    #[test]
    fn an_unknown_commit_may_appear_late_but_not_vanish() {
        fetching(Outcome::Unknown, &[Some(5), Some(5), Some(2), Some(2)]).is_legal();
        fetching(Outcome::Unknown, &[Some(2), Some(5)]).breaks("linear-commits");
    }

    #[test]
    fn finds_lost_invented_and_refused_commits() {
        fetching(Outcome::Ok, &[Some(2)]).is_legal();
        fetching(Outcome::Ok, &[Some(5)]).breaks("linear-commits");
        fetching(Outcome::Unknown, &[None]).breaks("linear-commits");
        fetching(Outcome::Unknown, &[Some(3)]).breaks("linear-commits");
        fetching(Outcome::Failed, &[Some(2)]).breaks("linear-commits");
        Example::base().fetch(Some(1)).commit("c", 1).breaks("linear-commits");
    }

    #[test]
    fn an_offset_may_be_committed_again() {
        fetching(Outcome::Ok, &[Some(2)]).commit("c", 5).fetch(Some(5)).is_legal();
    }

    /// Whether some order of the calls respects real time, and has each fetch return the last commit.
    fn can_be_ordered(calls: &[&Call], state: Option<i64>) -> bool {
        let goes_first = |(place, call): (usize, &&Call)| {
            let next = match &call.op {
                _ if calls.iter().any(|other| other.is_ok() && other.end < call.start) => return false,
                Op::Commit(commit) => Some(commit.offset),
                Op::FetchOffset { offset, .. } if *offset == state => state,
                _ => return false,
            };
            can_be_ordered(&[&calls[..place], &calls[place + 1..]].concat(), next)
        };
        calls.is_empty() || calls.iter().enumerate().any(goes_first)
    }

    #[test]
    fn agrees_with_trying_every_order() {
        let (mut random, mut legal) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..1000 {
            let mut example = Example::base();
            for offset in 0..3 {
                let result = if random.random_ratio(1, 3) { Outcome::Unknown } else { Outcome::Ok };
                let fetched = Some(random.random_range(-1..3)).filter(|&offset| offset >= 0);
                example = example.commit("c", offset).result(result).fetch(fetched);
            }
            for call in &mut example.history.calls[1..] {
                call.start = random.random_range(0..8);
                call.end = call.start + random.random_range(0..8);
            }
            let expected = can_be_ordered(&Vec::from_iter(&example.history.calls[1..]), None);
            assert_eq!(example.verdict().passed(), expected, "{:#?}", example.history);
            legal += usize::from(expected);
        }
        assert!((100..900).contains(&legal), "{legal} were legal");
    }
}
