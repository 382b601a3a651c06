//! Compares logs by who wrote them. It shares no code with the replicas' own comparison, which is under test.

use std::fmt;

use logboom_storage::{LeaderEpoch, Offset};

use crate::Lineage;

impl Lineage {
    pub(super) fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let covering = self.epochs.iter().rev().find(|&&(_, first)| first <= offset);
        covering.filter(|_| offset < self.end).map(|&(epoch, _)| epoch)
    }

    /// The first offset that it knows the writer of.
    pub(super) fn known_from(&self) -> Offset {
        self.epochs.first().map_or(self.end, |&(_, first)| first)
    }

    /// Where the two are first known to differ, or else where the shorter ends.
    pub(super) fn agrees_until(&self, other: &Lineage) -> Offset {
        let differ = |&offset: &Offset| self.epoch_at(offset).zip(other.epoch_at(offset)).is_some_and(|(a, b)| a != b);
        let end = self.end.min(other.end);
        if !differ(&(end + -1)) {
            return end;
        }
        self.epochs.iter().chain(&other.epochs).map(|&(_, first)| first).filter(differ).min().unwrap_or(end)
    }

    /// Continues with what `longer` has, up to `end`.
    pub(super) fn extend(&mut self, longer: &Lineage, end: Offset) {
        let last = self.epochs.last().map(|&(epoch, _)| epoch);
        self.epochs.extend(longer.epochs.iter().filter(|&&(epoch, first)| Some(epoch) > last && first < end));
        self.end = end;
    }

    pub(super) fn truncate(&mut self, end: Offset) {
        self.epochs.retain(|&(_, first)| first < end);
        self.end = end;
    }
}

/// The last few epochs, which is where logs differ: `[epoch 0 from 0, epoch 2 from 17, end 40]`.
impl fmt::Display for Lineage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let recent = &self.epochs[self.epochs.len().saturating_sub(3)..];
        f.write_str("[")?;
        recent.iter().try_for_each(|(epoch, first)| write!(f, "epoch {epoch} from {first}, "))?;
        write!(f, "end {}]", self.end)
    }
}
