//! How far a log is compacted, and what becomes of that when it takes batches from another replica.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{LeaderEpoch, Offset, Timestamp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// From here on, the batches are as their leader wrote them. All before it is committed.
    pub rewritten: Offset,
    /// No record below it supersedes, deletes or decides one that the log still holds. While a replica copies a cleaned
    /// log, this lies beyond its end.
    pub cleaned: Offset,
    /// The epoch of the record just before `cleaned`. Two logs with the same one have the same history as far as both
    /// are cleaned.
    pub(crate) cleaned_epoch: Option<LeaderEpoch>,
    /// Tombstones and markers below it may be gone.
    pub purged: Offset,
    /// The greatest id of an expired producer whose batches may be gone.
    pub(crate) forgotten_producer: Option<i64>,
}

impl Marks {
    /// The marks of a log once it holds `offsets` as `source` has them. `None` if either has purged what the other has
    /// yet to act on, since a deleted key would then come back, or a transaction never end.
    pub(super) fn mixed(self, source: Marks, offsets: Range<Offset>) -> Option<Marks> {
        let within = |mark: Offset| if mark > offsets.start { mark.min(offsets.end) } else { Offset(0) };
        let rewritten = within(source.rewritten);
        let mixed = Marks {
            rewritten: self.rewritten.max(rewritten),
            cleaned: self.cleaned.min(source.cleaned.max(offsets.start)),
            purged: self.purged.max(within(source.purged)),
            forgotten_producer: self.forgotten_producer.max(source.forgotten_producer.filter(|_| rewritten.0 > 0)),
            ..self
        };
        (mixed.purged <= mixed.cleaned).then_some(mixed)
    }
}

/// What a log remembers of its compaction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compaction {
    pub marks: Marks,
    /// How far the last whole pass purged.
    pub(super) swept: Offset,
    /// The tombstones and markers below each offset have been in a cleaned log since that time. There are two entries
    /// at most: the first runs out while the second gathers all that come meanwhile.
    waiting: Vec<(Offset, Timestamp)>,
}

impl Compaction {
    /// Starts the clock for the tombstones and markers below `end`.
    pub(super) fn note_tombstones(&mut self, end: Offset, now: Timestamp) {
        if end > self.waiting.last().map_or(self.swept, |&(last, _)| last) {
            self.waiting.truncate(1);
            self.waiting.push((end, now));
        }
    }

    /// Those below the result have waited for `retention_ms`.
    pub(super) fn expired(&self, now: Timestamp, retention_ms: i64) -> Offset {
        let expired = self.waiting.iter().rfind(|(_, since)| now.0.saturating_sub(since.0) >= retention_ms);
        expired.map_or(Offset(0), |&(end, _)| end)
    }

    pub(super) fn note_swept(&mut self, horizon: Offset) {
        self.swept = self.swept.max(horizon);
        self.waiting.retain(|&(end, _)| end > horizon);
    }

    /// Drops every claim about offsets from `end` on, where the log is about to get records that are new to it.
    pub(super) fn limit(&mut self, end: Offset) {
        let Marks { rewritten, cleaned, purged, .. } = &mut self.marks;
        let waiting = self.waiting.iter_mut().map(|(end, _)| end);
        for mark in [rewritten, cleaned, purged, &mut self.swept].into_iter().chain(waiting) {
            *mark = end.min(*mark);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks(cleaned: i64, purged: i64) -> Marks {
        Marks { rewritten: Offset(cleaned), cleaned: Offset(cleaned), purged: Offset(purged), ..Marks::default() }
    }

    #[test]
    fn logs_mix_only_if_each_has_cleaned_as_far_as_the_other_has_purged() {
        let mix = |own: Marks, source| own.mixed(source, Offset(40)..Offset(60)).map(|it| (it.cleaned.0, it.purged.0));
        assert_eq!(mix(marks(0, 0), marks(90, 40)), Some((0, 0)));
        assert_eq!(mix(marks(0, 0), marks(90, 41)), None);
        assert_eq!(mix(marks(60, 0), marks(90, 80)), Some((60, 60)));
        assert_eq!(mix(marks(90, 40), marks(0, 0)), Some((40, 40)));
        assert_eq!(mix(marks(90, 80), marks(79, 0)), None);
        assert_eq!(mix(marks(90, 80), marks(85, 0)), Some((85, 80)));
    }

    #[test]
    fn a_tombstone_waits_for_one_to_two_retention_times_however_many_follow() {
        let mut compaction = Compaction::default();
        for now in 1..200 {
            compaction.note_swept(compaction.expired(Timestamp(now), 10));
            compaction.note_tombstones(Offset(now), Timestamp(now));
            assert!((now - 20..=(now - 10).max(0)).contains(&compaction.swept.0), "{compaction:?} at {now}");
        }
    }
}
