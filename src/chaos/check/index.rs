//! A history, sorted by partition, by value and by transaction.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::compaction;
use super::log::{Log, Witness};
use crate::chaos::history::{
    Call, Commit, History, Isolation, Name, Op, Outcome, Partition, Produce, Record, Topic, Transaction, Value,
};

/// A group, a topic, a partition's index and an offset.
type CommittedOffset<'h> = (&'h Name, &'h Name, i32, i64);

pub struct Index<'h> {
    pub history: &'h History,
    pub logs: BTreeMap<&'h Partition, Log<'h>>,
    pub transactions: BTreeMap<Transaction, Fate<'h>>,
    /// For each compacted partition, the records that no compaction may remove.
    pub live: BTreeMap<&'h Partition, Vec<Record>>,
    /// Every commit of an offset, whichever incarnation of the topic it was meant for.
    commits: BTreeMap<CommittedOffset<'h>, Vec<(&'h Call, &'h Commit)>>,
    /// The place of each value's call in the history, and its own place in that call.
    sends: FxHashMap<Value, (u32, u32)>,
    /// Values that more than one send claims.
    pub reused: Vec<(Value, &'h Call)>,
}

/// The sending of one value.
#[derive(Clone, Copy)]
pub struct Sending<'h> {
    pub call: &'h Call,
    pub sent: &'h Produce,
    /// Orders the values that one client sent at the same time.
    pub place: (u32, u32),
}

impl Sending<'_> {
    /// The offset that the producer was told.
    pub fn offset(&self) -> Option<i64> {
        self.sent.offset.filter(|_| self.call.is_ok()).map(|base| base.saturating_add(self.place.1.into()))
    }
}

/// What became of a transaction.
#[derive(Default)]
pub struct Fate<'h> {
    /// The first attempt to commit that did not fail.
    pub commit: Option<&'h Call>,
    /// An abort, or a commit that failed.
    pub abort: Option<&'h Call>,
    /// The first sight of one of its values under `read_committed`, or of one of its offsets.
    pub shown: Option<Witness<'h>>,
}

impl<'h> Fate<'h> {
    /// The earliest proof that it was committed.
    pub fn committed(&self) -> Option<Witness<'h>> {
        let told = self.commit.filter(|call| call.is_ok()).map(Witness::Call);
        told.into_iter().chain(self.shown).min_by_key(|witness| witness.end())
    }

    pub fn aborted(&self) -> Option<&'h Call> {
        self.abort.filter(|_| self.commit.is_none())
    }
}

impl<'h> Index<'h> {
    pub fn new(history: &'h History) -> Index<'h> {
        let (logs, transactions, live, commits, sends, reused) = Default::default();
        let mut index = Index { history, logs, transactions, live, commits, sends, reused };
        let mut deletions = BTreeMap::new();
        for (place, call) in (0..).zip(&history.calls) {
            index.add(place, call);
            if let Op::DeleteTopic { topic, incarnation } = &call.op
                && call.result != Outcome::Failed
            {
                let first: &mut &Call = deletions.entry((topic, *incarnation)).or_insert(call);
                *first = std::cmp::min_by_key(*first, call, |call| call.start);
            }
        }
        for read in &history.final_reads {
            index.log(&read.partition).finals.push(read);
        }
        for log in index.logs.values_mut() {
            log.deletion = deletions.get(&(&log.partition.topic, log.partition.incarnation)).copied();
            log.digest();
        }
        index.find_shown_transactions();
        let compacted = index.logs.values().filter(|log| log.topic.compacted);
        index.live = compacted.map(|log| (log.partition, compaction::replay(&index, &log.known))).collect();
        index
    }

    pub fn sending(&self, value: Value) -> Option<Sending<'h>> {
        let place = *self.sends.get(&value)?;
        let call = &self.history.calls[place.0 as usize];
        if let Op::Produce(sent) = &call.op { Some(Sending { call, sent, place }) } else { None }
    }

    /// The calls that tried to commit this offset under this partition's name.
    pub fn commits(&self, group: &'h Name, partition: &'h Partition, offset: i64) -> &[(&'h Call, &'h Commit)] {
        self.commits.get(&(group, &partition.topic, partition.index, offset)).map_or(&[], Vec::as_slice)
    }

    pub fn fate(&self, transaction: Option<Transaction>) -> Option<&Fate<'h>> {
        self.transactions.get(&transaction?)
    }

    /// Whether what was written in this transaction, or outside any, is known to count.
    pub fn counts(&self, transaction: Option<Transaction>) -> bool {
        self.fate(transaction).is_none_or(|fate| fate.committed().is_some())
    }

    /// Each time that a transaction's value was read under `read_committed`.
    pub fn committed_reads(&self) -> impl Iterator<Item = (Value, Transaction, Sending<'h>, Witness<'h>)> {
        let reads = self.logs.values().filter(|log| log.transactional).flat_map(Log::reads);
        reads.filter(|(_, isolation, _)| *isolation == Isolation::ReadCommitted).filter_map(|(record, _, witness)| {
            let sending = self.sending(record.value)?;
            Some((record.value, sending.sent.transaction?, sending, witness))
        })
    }

    fn log(&mut self, partition: &'h Partition) -> &mut Log<'h> {
        let topic = || self.history.topic(&partition.topic).cloned().unwrap_or_else(|| Topic::new(&partition.topic));
        self.logs.entry(partition).or_insert_with(|| Log::new(partition, topic()))
    }

    fn add(&mut self, place: u32, call: &'h Call) {
        for partition in call.op.partitions() {
            self.log(partition).calls.push(call);
        }
        let transaction = match &call.op {
            Op::Produce(sent) => {
                for (position, &value) in (0..).zip(&sent.values) {
                    if *self.sends.entry(value).or_insert((place, position)) != (place, position) {
                        self.reused.push((value, call));
                    }
                }
                sent.transaction
            }
            Op::Commit(commit @ Commit { group, partition, offset, .. }) => {
                self.commits
                    .entry((group, &partition.topic, partition.index, *offset))
                    .or_default()
                    .push((call, commit));
                commit.transaction
            }
            Op::EndTransaction { transaction, .. } => Some(*transaction),
            _ => None,
        };
        let Some(fate) = transaction.map(|transaction| self.transactions.entry(transaction).or_default()) else {
            return;
        };
        if let Op::EndTransaction { commit, .. } = call.op {
            let first = if commit && call.result != Outcome::Failed { &mut fate.commit } else { &mut fate.abort };
            *first = first.iter().copied().chain([call]).min_by_key(|call| call.start);
        }
    }

    fn find_shown_transactions(&mut self) {
        let fetched = self.history.calls.iter().filter(|call| call.is_ok()).filter_map(|call| {
            let Op::FetchOffset { group, partition, offset } = &call.op else { return None };
            // An offset that was committed several times does not tell which of them took effect.
            let [(_, commit)] = self.commits(group, partition, (*offset)?) else { return None };
            Some((commit.transaction?, Witness::Call(call)))
        });
        let read = self.committed_reads().map(|(_, transaction, _, witness)| (transaction, witness));
        for (transaction, witness) in read.chain(fetched).collect::<Vec<_>>() {
            let shown = &mut self.transactions.entry(transaction).or_default().shown;
            *shown = shown.iter().copied().chain([witness]).min_by_key(|witness| witness.end());
        }
    }
}
