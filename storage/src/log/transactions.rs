//! Which transactions in a log are open, and which were aborted.
//!
//! A transaction opens with its producer's first transactional batch, *ends* with its marker, and is *settled* once
//! the marker is below the high watermark. Until then a truncation may open it again, so the *last stable offset*,
//! where `read_committed` consumers stop, is the first offset of the oldest transaction that is not settled.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::aborted::{AbortedIndex, Transaction};
use super::producers::{MarkerSource, ProducerState, SequenceError};
use super::{Appended, Log};
use crate::{Batch, LeaderEpoch, Marker, Offset, Outcome, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transactions {
    /// The first offset of each, by producer.
    open: BTreeMap<i64, Offset>,
    /// Not settled yet, in the order of their markers.
    ended: VecDeque<Transaction>,
    /// The first offsets of the open and the ended ones.
    unsettled: BTreeSet<Offset>,
    /// Just past the last settled marker.
    pub(super) settled: Offset,
    aborted: AbortedIndex,
}

impl Transactions {
    /// Where the producer's open transaction begins.
    pub fn start_of(&self, producer_id: i64) -> Option<Offset> {
        self.open.get(&producer_id).copied()
    }

    pub fn are_all_settled(&self) -> bool {
        self.unsettled.is_empty()
    }

    pub fn append_data(&mut self, batch: &Batch) {
        if let Some(producer_id) = batch.producer_id().filter(|_| batch.is_transactional()) {
            self.unsettled.insert(*self.open.entry(producer_id).or_insert(batch.base_offset()));
        }
    }

    pub fn append_marker(&mut self, Marker { producer_id, outcome, .. }: Marker, offset: Offset) {
        let Some(first) = self.open.remove(&producer_id) else { return };
        let transaction = Transaction { producer_id, first, marker: offset };
        self.ended.push_back(transaction);
        if outcome == Outcome::Abort {
            self.aborted.push(transaction);
        }
    }

    pub fn settle(&mut self, high_watermark: Offset) {
        while let Some(transaction) = self.ended.pop_front_if(|ended| ended.marker < high_watermark) {
            self.unsettled.remove(&transaction.first);
            self.settled = transaction.marker + 1;
        }
    }

    /// A transaction that loses its marker is open again, unless it was committed and settled: those leave no trace.
    pub fn truncate(&mut self, end: Offset) {
        let cut = self.ended.split_off(self.ended.partition_point(|ended| ended.marker < end));
        let split = cut.into_iter().filter(|ended| ended.first < end).chain(self.aborted.overlapping(end..end));
        self.open.retain(|_, first| *first < end);
        self.open.extend(split.map(|transaction| (transaction.producer_id, transaction.first)));
        self.unsettled = self.open.values().copied().chain(self.ended.iter().map(|ended| ended.first)).collect();
        self.settled = self.settled.min(end);
        self.aborted.truncate(end);
    }

    pub fn forget_aborted(&mut self, before: Offset) {
        self.aborted.trim(before);
    }

    /// The state for a replica that begins at `start`. To it, a settled transaction begins with the first batch that
    /// it is sent: compaction may have taken the marker of one that has none left.
    pub fn as_of(&self, start: Offset) -> Transactions {
        let mut transactions = Transactions { aborted: AbortedIndex::default(), ..self.clone() };
        transactions.truncate(start);
        transactions
    }
}

impl Log {
    /// Everything below it is committed, and in no transaction or a settled one. Retention does not wait for an open
    /// transaction, and takes this offset along with the log's start.
    pub fn last_stable(&self) -> Offset {
        let unsettled = self.summary.transactions.unsettled.first();
        unsettled.map_or(self.committed, |&first| first.max(self.visible_start()).min(self.committed))
    }

    /// A copy that later changes to the log leave alone. It is complete up to the last stable offset.
    pub fn aborted(&self) -> AbortedIndex {
        self.summary.transactions.aborted.clone()
    }

    pub fn producer(&self, id: i64) -> Option<ProducerState> {
        self.summary.producers.state(id, &self.summary.transactions)
    }

    /// In the order of their ids.
    pub fn producers(&self) -> impl Iterator<Item = ProducerState> {
        self.summary.producers.ids().filter_map(|id| self.producer(id))
    }

    pub fn append_marker(
        &mut self,
        mut marker: Marker,
        source: MarkerSource,
        epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<Appended, SequenceError> {
        if let Some((base, timestamp)) = self.summary.producers.check_marker(marker, source)? {
            return Ok(Appended::Duplicate { base, end: base + 1, timestamp });
        }
        if source == MarkerSource::Operator {
            // It takes no number that the coordinator has yet to use, whose markers would then pass for late ones.
            let last = self.producer(marker.producer_id).and_then(|producer| producer.last_marker);
            let last = last.filter(|(_, last)| last.producer_epoch == marker.producer_epoch);
            marker.coordinator_epoch = last.map_or(-1, |(_, last)| last.coordinator_epoch);
        }
        let batch = marker.to_batch(self.summary.end, epoch, now);
        self.append(batch.clone(), now, true);
        Ok(Appended::New(batch))
    }
}
