//! The owner's side of compaction: when a pass is due, how far it may go, and keeping the log's marks true.

use std::ops::Range;

use super::keys::Keys;
use super::sieve::Sieve;
use super::{Cleaned, Cleaning, Compaction, Marks};
use crate::segment::{self, Segment};
use crate::store::Change;
use crate::{CompactionConfig, Log, Offset, Timestamp};

struct Plan {
    /// From the log's start. They take no more appends, and all that they hold is stable.
    segments: Vec<Segment>,
    horizon: Offset,
    urgency: f64,
}

impl Log {
    pub fn marks(&self) -> Marks {
        self.summary.compaction.marks
    }

    /// Below the result, tombstones or markers have had their time, and wait for the other replicas to clean that far.
    pub fn wanted_horizon(&self, now: Timestamp) -> Option<Offset> {
        Some(self.horizon(self.config.compaction.as_ref()?, now)).filter(|&horizon| horizon > self.swept())
    }

    /// Makes the log due until it is cleaned as far as another replica wants to purge, unless it has yet to catch up.
    pub fn note_awaited(&mut self, horizon: Offset) {
        if horizon <= self.last_stable() {
            self.awaited = self.awaited.max(horizon);
        }
    }

    /// Ends the last segment if its records are overdue for compaction, as no append may come to do that.
    pub fn roll_if_overdue(&mut self, now: Timestamp) {
        let Some(config) = &self.config.compaction else { return };
        let active = self.shared.view.lock().segments.last().copied();
        if let Some(active) = active.filter(|active| self.is_overdue(active, config, now)) {
            self.queue(Change::Roll(active.base));
        }
    }

    /// `None` unless a pass is due. Every other replica has cleaned as far as `elsewhere`.
    pub fn cleaning_urgency(&self, now: Timestamp, elsewhere: Offset) -> Option<f64> {
        self.plan(now, elsewhere).map(|plan| plan.urgency)
    }

    /// Begins a pass, if one is due. `secret` keys its hash, so outside tests it must be random.
    pub fn begin_cleaning(
        &mut self,
        now: Timestamp,
        elsewhere: Offset,
        memory_bytes: usize,
        secret: u128,
    ) -> Option<Cleaning> {
        let Plan { segments, horizon, .. } = self.plan(now, elsewhere)?;
        let (rewrite, end) = (self.begin_rewrite()?, segments.last()?.end);
        // What a pass may remove is on record before it removes any, and what it has done only once it has.
        let forgotten_producer = self.summary.producers.forgotten_up_to();
        self.change_compaction(|Compaction { marks, .. }| {
            let (rewritten, purged) = (marks.rewritten.max(end), marks.purged.max(horizon));
            *marks = Marks { rewritten, purged, forgotten_producer, ..*marks };
        });

        let dirty = self.marks().cleaned.clamp(self.start(), end)..end;
        let (purged, aborted) = (self.marks().purged, self.aborted());
        let remembered = self.summary.producers.remembered().collect();
        let make_sieve = Box::new(move || {
            let keys = Keys::new(memory_bytes, dirty.clone(), secret);
            Sieve { keys, dirty, horizon: purged, tombstones_end: Offset(0), aborted, remembered }
        });
        Some(Cleaning { rewrite, segments, make_sieve, swept: horizon })
    }

    pub fn finish_cleaning(&mut self, cleaned: Cleaned, now: Timestamp) {
        if cleaned.rewrite.is_of(self) {
            self.change_compaction(|compaction| {
                compaction.marks.cleaned = compaction.marks.cleaned.max(cleaned.end);
                compaction.note_swept(cleaned.swept);
                compaction.note_tombstones(cleaned.tombstones_end, now);
            });
        }
    }

    /// Prepares to take `offsets` from a log with these marks, at the end or into a hole. Says whether that is safe.
    pub fn admit(&mut self, source: Marks, offsets: Range<Offset>, now: Timestamp) -> bool {
        let (mut own, end) = (self.marks(), self.summary.end);
        if source == Marks::default() && own == Marks::default() {
            return true;
        }
        // A crash may have taken batches that were admitted.
        (own.rewritten, own.purged) = (own.rewritten.min(end), own.purged.min(end));
        if self.start() == end && self.summary.transactions.are_all_settled() {
            (own.cleaned, own.cleaned_epoch) = (own.cleaned.max(source.cleaned), source.cleaned_epoch);
        }
        // What was promised of the offsets to come may be of a history that an unclean election has ended.
        if own.cleaned_epoch != source.cleaned_epoch {
            own.cleaned = own.cleaned.min(end);
        }
        let Some(marks) = own.mixed(source, offsets.clone()) else { return false };
        self.change_compaction(|compaction| {
            compaction.marks = marks;
            // No pass will find these dirty.
            if marks.cleaned > offsets.start {
                compaction.note_tombstones(marks.cleaned.min(offsets.end), now);
            }
        });
        true
    }

    /// Call this before appending as leader. After an unclean election, what the log was copying never arrives.
    pub fn stop_copying(&mut self) {
        let end = self.summary.end;
        self.change_compaction(|compaction| compaction.limit(end));
    }

    fn plan(&self, now: Timestamp, elsewhere: Offset) -> Option<Plan> {
        let (config, cleaned, stable) = (self.config.compaction.as_ref()?, self.marks().cleaned, self.last_stable());
        let view = self.shared.view.lock();
        let written = view.written.filter(|_| view.is_settled())?;
        let is_ready = |segment: &&Segment| {
            let is_young = config.min_lag_ms > 0 && now.0.saturating_sub(segment.last_time().0) < config.min_lag_ms;
            segment.base < written.base && segment.end <= stable && (segment.end <= cleaned || !is_young)
        };
        let ready = segment::from_offset(&view.segments, self.start()).iter().take_while(is_ready);
        let mut segments: Vec<Segment> = ready.copied().collect();
        drop(view);

        let horizon = self.horizon(config, now).min(elsewhere).min(segments.last()?.end);
        let dirty = segment::from_offset(&segments, cleaned);
        let bytes = |segments: &[Segment]| segments.iter().map(Segment::bytes).sum::<u64>() as f64;
        let ratio = bytes(dirty) / bytes(&segments);
        let is_overdue = dirty.iter().any(|segment| self.is_overdue(segment, config, now));
        let is_due = ratio > config.min_dirty_ratio || is_overdue || horizon > self.swept();
        if dirty.is_empty() {
            segments.retain(|segment| segment.base < horizon);
        }
        is_due.then_some(Plan { segments, horizon, urgency: ratio + f64::from(is_overdue) })
    }

    /// How far this replica alone would purge. The last record stays, because some clients take a reply that has none
    /// for no reply, and would never reach the end of the log.
    fn horizon(&self, config: &CompactionConfig, now: Timestamp) -> Offset {
        let expired = self.summary.compaction.expired(now, config.delete_retention_ms);
        expired.min(self.marks().cleaned).min(self.last_stable() + -1)
    }

    /// Whether a segment has dirty offsets that are too old, or that another replica waits for.
    fn is_overdue(&self, segment: &Segment, config: &CompactionConfig, now: Timestamp) -> bool {
        let first_dirty = segment.base.max(self.marks().cleaned);
        let age_ms = now.0.saturating_sub(segment.first_time.or(segment.written_at).0);
        first_dirty < segment.end && (age_ms > config.max_lag_ms || first_dirty < self.awaited)
    }

    fn swept(&self) -> Offset {
        self.summary.compaction.swept.max(self.start())
    }

    fn change_compaction(&mut self, change: impl FnOnce(&mut Compaction)) {
        let mut compaction = self.summary.compaction.clone();
        change(&mut compaction);
        if compaction.marks.cleaned <= self.summary.end {
            compaction.marks.cleaned_epoch = self.epoch_before(compaction.marks.cleaned);
        }
        if compaction != self.summary.compaction {
            self.summary.set_compaction(compaction.clone());
            self.queue(Change::Compaction(Box::new(compaction)));
        }
    }
}
