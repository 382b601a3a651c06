//! Checks that a committed offset behaves as one register: linearizability.
//!
//! No offset is committed twice, so a value's commit and the fetches that return it form one block in any legal
//! order. Block A must come before block B if one of A's calls ended before one of B's began. The history is legal
//! unless two blocks must each come before the other, or a fetch ends before its commit begins (Gibbons and Korach).

use std::collections::BTreeMap;

use super::Violation;
use super::history::Moment;

struct Block {
    first_end: Moment,
    last_begin: Moment,
}

pub struct Register {
    /// `None` is the value before any commit.
    blocks: BTreeMap<Option<i64>, Block>,
    /// Commits that were refused outright, which no fetch may show.
    refused: Vec<i64>,
    /// Values that a fetch returned before anyone tried to commit them.
    invented: Vec<i64>,
}

impl Default for Register {
    fn default() -> Register {
        let blocks = BTreeMap::from([(None, Block { first_end: 0, last_begin: 0 })]);
        Register { blocks, refused: Vec::new(), invented: Vec::new() }
    }
}

impl Register {
    /// Until more is heard of it, the commit may take effect at any later time, or never.
    pub fn committing(&mut self, offset: i64, now: Moment) {
        let earlier = self.blocks.insert(Some(offset), Block { first_end: Moment::MAX, last_begin: now });
        assert!(earlier.is_none(), "the workload committed {offset} twice");
    }

    pub fn committed(&mut self, offset: i64, now: Moment) {
        self.fetched(Some(offset), 0, now);
    }

    pub fn refused(&mut self, offset: i64) {
        self.refused.push(offset);
    }

    pub fn fetched(&mut self, offset: Option<i64>, began: Moment, now: Moment) {
        match self.blocks.get_mut(&offset) {
            Some(block) => {
                *block = Block { first_end: block.first_end.min(now), last_begin: block.last_begin.max(began) }
            }
            None => self.invented.extend(offset),
        }
    }

    pub fn check(&self, group: &str) -> Result<(), Violation> {
        let violation = |what: String| Err(Violation::Offsets(format!("group {group}: {what}")));
        let took_effect = |offset: &&i64| self.blocks[&Some(**offset)].first_end < Moment::MAX;
        if let Some(offset) = self.invented.iter().chain(self.refused.iter().filter(took_effect)).next() {
            return violation(format!("a fetch returned {offset}, which was refused or never committed"));
        }
        for (a, block_a) in &self.blocks {
            for (b, block_b) in self.blocks.range(..a) {
                if block_a.first_end < block_b.last_begin && block_b.first_end < block_a.last_begin {
                    return violation(format!("the offset went from one of {b:?} and {a:?} to the other, and back"));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offset 1 is committed and acknowledged, and then the commit of offset 2 gets no answer.
    fn register() -> Register {
        let mut register = Register::default();
        register.committing(1, 1);
        register.committed(1, 2);
        register.committing(2, 3);
        register
    }

    fn allows(mut register: Register, fetches: &[Option<i64>]) -> bool {
        for (began, &offset) in (10..).step_by(2).zip(fetches) {
            register.fetched(offset, began, began + 1);
        }
        register.check("group").is_ok()
    }

    #[test]
    fn an_unanswered_commit_may_appear_late_but_not_vanish() {
        assert!(allows(register(), &[Some(1), Some(1), Some(2), Some(2)]));
        assert!(!allows(register(), &[Some(2), Some(1)]));
    }

    #[test]
    fn finds_lost_invented_and_refused_commits() {
        assert!(!allows(register(), &[None]));
        assert!(!allows(register(), &[Some(3)]));
        let mut refusing = register();
        refusing.refused(2);
        assert!(!allows(refusing, &[Some(2)]));
    }
}
