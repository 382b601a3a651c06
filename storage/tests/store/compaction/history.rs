//! Everything that was appended to a compacted log, and what any replica of it may still hold.

use std::collections::BTreeMap;

use logboom_storage::*;

use crate::rig::*;

/// A key, and a value unless it is a tombstone.
pub type Write<'a> = (&'a [u8], Option<&'a [u8]>);

#[derive(Clone, Debug, PartialEq)]
pub struct Held {
    pub offset: i64,
    pub timestamp: Timestamp,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

#[derive(Clone, Copy)]
pub enum By {
    Anyone,
    Producer(i64),
    Transaction(i64),
}

pub struct History {
    pub batches: Vec<Batch>,
    pub epoch: LeaderEpoch,
    pub codec: Compression,
    pub now: Timestamp,
}

impl History {
    pub fn new() -> History {
        History { batches: Vec::new(), epoch: EPOCH, codec: Compression::None, now: NOW }
    }

    pub fn write(&mut self, log: &mut Log, by: By, writes: &[Write]) -> ValidBatch {
        let mut builder = BatchBuilder::new(Offset(0), LeaderEpoch(0));
        if let By::Producer(id) | By::Transaction(id) = by {
            let own = self.batches.iter().filter(|batch| batch.producer_id() == Some(id) && !batch.is_control());
            builder.set_producer(id, 0, own.map(Batch::record_count).sum());
        }
        if let By::Transaction(_) = by {
            builder.set_transactional();
        }
        for (index, &(key, value)) in (0..).zip(writes) {
            builder.push(Offset(index), Timestamp(self.now.0 - index % 3), Some(key), value);
        }
        let mut bytes = builder.finish(Offset(writes.len() as i64)).encode(None, self.codec, None);
        let batch = Batch::split(&mut bytes).unwrap().validate(&BatchRules::default(), self.now).unwrap();
        self.batches.push(append(log, batch.clone(), self.epoch));
        batch
    }

    /// One batch for each word: `k=v` is a write, and `k` a tombstone.
    pub fn spell(&mut self, log: &mut Log, by: By, words: &str) {
        for word in words.split(' ') {
            let (key, value) = word.split_once('=').map_or((word, None), |(key, value)| (key, Some(value.as_bytes())));
            self.write(log, by, &[(key.as_bytes(), value)]);
        }
    }

    pub fn end(&mut self, log: &mut Log, producer_id: i64, outcome: Outcome) {
        let marker = Marker { producer_id, producer_epoch: 0, outcome, coordinator_epoch: self.batches.len() as i32 };
        match log.append_marker(marker, MarkerSource::Coordinator, self.epoch, self.now) {
            Ok(Appended::New(batch)) => self.batches.push(batch),
            other => panic!("the marker was not appended: {other:?}"),
        }
    }

    /// Checks what a replica holds. Unless it is still copying, replaying it must give each key's last value.
    pub async fn check(&self, log: &Log) {
        let (batches, stable) = (read_all(log).await, log.last_stable());
        let mut next = log.start();
        for batch in &batches {
            assert_eq!(std::mem::replace(&mut next, batch.end_offset()), batch.base_offset(), "{batches:?}");
            for offset in [batch.base_offset(), batch.end_offset() + -1] {
                let original = &self.batches[self.batches.partition_point(|it| it.end_offset() <= offset)];
                assert_eq!(batch.leader_epoch(), original.leader_epoch(), "{batch:?}");
            }
        }
        let is_stable = |record: &Held| (log.start().0..stable.0).contains(&record.offset);
        let all = committed_records(&self.batches);
        let (mut written, mut held) = (all.clone(), read_committed(log, &batches));
        written.retain(is_stable);
        held.retain(is_stable);
        assert!(held.iter().all(|record| written.contains(record)), "{held:?} is not part of {written:?}");
        for (index, gone) in all.iter().enumerate().filter(|(_, it)| is_stable(it) && !held.contains(it)) {
            let is_superseded = all[index + 1..].iter().any(|later| later.key == gone.key);
            assert!(is_superseded || gone.value.is_none() && gone.offset < log.marks().purged.0, "{gone:?} is gone");
        }
        let is_whole = log.end().offset == self.batches.last().map_or(Offset(0), Batch::end_offset);
        if is_whole && log.committed() == log.end().offset {
            assert_eq!(replay(&held), replay(&written));
            let open = self.batches.iter().enumerate().find(|&(index, _)| outcome(&self.batches, index).is_none());
            assert_eq!(stable, open.map_or(log.committed(), |(_, first)| first.base_offset().max(log.start())));
        }
    }
}

fn outcome(batches: &[Batch], index: usize) -> Option<Outcome> {
    if !batches[index].needs_marker() {
        return Some(Outcome::Commit);
    }
    let mut markers = batches[index..].iter().filter_map(Batch::marker);
    markers.find(|marker| Some(marker.producer_id) == batches[index].producer_id()).map(|marker| marker.outcome)
}

fn committed_records(batches: &[Batch]) -> Vec<Held> {
    records((0..batches.len()).filter(|&index| outcome(batches, index) == Some(Outcome::Commit)).map(|it| &batches[it]))
}

/// As a consumer does it: a listed producer's transactional batches are dropped until its marker.
fn read_committed(log: &Log, batches: &[Batch]) -> Vec<Held> {
    let mut listed: Vec<_> = log.aborted().overlapping(log.start()..log.end().offset).collect();
    let mut dropping = Vec::new();
    records(batches.iter().filter(|batch| {
        dropping.extend(listed.extract_if(.., |it| it.first < batch.end_offset()).map(|it| Some(it.producer_id)));
        if batch.marker().is_some_and(|marker| marker.outcome == Outcome::Abort) {
            dropping.retain(|&id| id != batch.producer_id());
        }
        !(batch.is_transactional() && dropping.contains(&batch.producer_id()))
    }))
}

pub fn records<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Vec<Held> {
    let mut held = Vec::new();
    for batch in batches.into_iter().filter(|batch| !batch.is_control()) {
        let hold = |Record { offset, timestamp, key, value, .. }: Record| {
            held.push(Held { offset: offset.0, timestamp, key: key.map(Vec::from), value: value.map(Vec::from) });
        };
        batch.for_each_record(hold).unwrap();
    }
    held
}

fn replay(records: &[Held]) -> Vec<&Held> {
    let last: BTreeMap<_, _> = records.iter().map(|record| (&record.key, record)).collect();
    last.into_values().filter(|record| record.value.is_some()).collect()
}

/// What a log holds, in the words of [`History::spell`], with `#` for a marker.
pub async fn spelled(log: &Log) -> String {
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let word = |Held { key, value, .. }| {
        text(key.unwrap_or_default()) + &value.map_or("".into(), |it| format!("={}", text(it)))
    };
    let words = |batch: &Batch| match batch.is_control() {
        true => vec!["#".to_owned()],
        false => records([batch]).into_iter().map(word).collect(),
    };
    read_all(log).await.iter().flat_map(words).collect::<Vec<_>>().join(" ")
}
