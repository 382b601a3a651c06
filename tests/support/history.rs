//! What clients were told about one partition, and whether its final log bears that out.
//!
//! Every record is unique: its key is its place in the order of sending. A send that was never acknowledged may or
//! may not be in the log. Everything that was acknowledged or read must be there, once, where it was said to be.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use logboom_client::{Acks, TopicPartition, text};

use super::records::{self, Record};

/// A place in the order of everything that the workload's clients did and heard.
pub type Moment = u64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("lost: {0}")]
    Lost(String),
    #[error("repeated: {0}")]
    Repeated(String),
    #[error("out of order: {0}")]
    Reordered(String),
    #[error("never sent: {0}")]
    Invented(String),
    #[error("stale end offset: {0}")]
    StaleEnd(String),
    #[error("committed offsets: {0}")]
    Offsets(String),
    #[error("replicas differ: {0}")]
    Diverged(String),
    /// An answer that no correct cluster gives to this workload.
    #[error("a client had to give up: {0}")]
    Fatal(String),
}

struct Sent {
    record: Record,
    producer: usize,
    began: Moment,
    acknowledged: Option<(Moment, i64)>,
}

#[derive(Default)]
pub struct History {
    sent: Vec<Sent>,
    read: Vec<Record>,
    /// The high watermark is known to have reached this.
    known_end: i64,
}

impl History {
    /// Makes a batch of new records, one for each value, and returns their numbers too.
    pub fn sending(
        &mut self,
        producer: usize,
        timestamp: i64,
        values: Vec<Bytes>,
        now: Moment,
    ) -> (Range<usize>, Vec<Record>) {
        let first = self.sent.len();
        for value in values {
            let mut record = records::record(timestamp, value);
            record.key = Some(self.sent.len().to_string().into());
            record.headers.insert(text("producer"), Some(producer.to_string().into()));
            self.sent.push(Sent { record, producer, began: now, acknowledged: None });
        }
        (first..self.sent.len(), self.sent[first..].iter().map(|sent| sent.record.clone()).collect())
    }

    pub fn acknowledged(&mut self, number: usize, offset: i64, acks: Acks, now: Moment) {
        if acks == Acks::All {
            self.reached(offset + 1);
        }
        self.sent[number].acknowledged = Some((now, offset));
    }

    pub fn read(&mut self, record: Record) {
        self.reached(record.offset + 1);
        self.read.push(record);
    }

    pub fn reached(&mut self, end: i64) {
        self.known_end = self.known_end.max(end);
    }

    /// No end offset that is asked for from now on may be lower.
    pub fn known_end(&self) -> i64 {
        self.known_end
    }

    /// `log` is the whole partition, from offset 0.
    pub fn check(&self, name: &str, log: &[Record]) -> Result<(), Violation> {
        let numbers = log.iter().map(|record| self.identify(name, record)).collect::<Result<Vec<_>, _>>()?;
        let holds = |how: &str, number: usize, offset: i64| match numbers.get(offset as usize) {
            Some(&found) if found == number && log[offset as usize].offset == offset => Ok(()),
            found => Err(Violation::Lost(format!(
                "{name}: record {number} was {how} at offset {offset}, where the log of {} records has {found:?}",
                log.len()
            ))),
        };
        for (number, sent) in self.sent.iter().enumerate() {
            sent.acknowledged.map_or(Ok(()), |(_, offset)| holds("acknowledged", number, offset))?;
        }
        for record in &self.read {
            holds("read", self.identify(name, record)?, record.offset)?;
        }
        if self.known_end > log.len() as i64 {
            return Err(Violation::Lost(format!("{name} ended at {}, and now ends at {}", self.known_end, log.len())));
        }
        self.check_order(name, &numbers)
    }

    fn check_order(&self, name: &str, log: &[usize]) -> Result<(), Violation> {
        let mut offsets = BTreeMap::new();
        let mut last_of_producer = BTreeMap::new();
        let mut latest_began = 0;
        for (offset, &number) in log.iter().enumerate() {
            let Sent { producer, began, acknowledged, .. } = self.sent[number];
            let record = || format!("{name}: record {number} at offset {offset}");
            if let Some(first) = offsets.insert(number, offset) {
                return Err(Violation::Repeated(format!("{} is also at {first}", record())));
            }
            if let Some(later) = last_of_producer.insert(producer, number).filter(|&last| last > number) {
                return Err(Violation::Reordered(format!("{} follows its producer's record {later}", record())));
            }
            if acknowledged.is_some_and(|(at, _)| at < latest_began) {
                return Err(Violation::Reordered(format!("{} follows one sent after its acknowledgement", record())));
            }
            latest_began = latest_began.max(began);
        }
        Ok(())
    }

    /// The number of the sent record that this one equals.
    fn identify(&self, name: &str, record: &Record) -> Result<usize, Violation> {
        let number = record.key.as_ref().and_then(|key| str::from_utf8(key).ok()?.parse::<usize>().ok());
        let same = |sent: &Record| {
            (&sent.value, &sent.headers, sent.timestamp) == (&record.value, &record.headers, record.timestamp)
        };
        let known = number.filter(|&number| self.sent.get(number).is_some_and(|sent| same(&sent.record)));
        known.ok_or_else(|| Violation::Invented(format!("{name}: {record:?}")))
    }
}

/// Checks that the segments among the files of a node's replica hold exactly the log that clients read.
pub fn check_replica(
    node: i32,
    partition: &TopicPartition,
    files: BTreeMap<String, Bytes>,
    log: &[Record],
) -> Result<(), Violation> {
    let differs = |how: String| Violation::Diverged(format!("{partition} on node {node}: {how}"));
    let mut held = Vec::new();
    for (name, bytes) in files.into_iter().filter(|(name, _)| name.ends_with(".log")) {
        held.extend(records::decode(bytes).map_err(|error| differs(format!("{name}: {error}")))?);
    }
    let same = held.iter().zip(log).take_while(|(held, read)| held == read).count();
    if same < held.len().max(log.len()) {
        return Err(differs(format!(
            "it has {} records, clients read {}, and the first {same} agree",
            held.len(),
            log.len()
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Producer 0 has record 0 acknowledged at offset 0. Then producer 1 sends records 1 and 2, and hears nothing.
    fn check(log: &[usize], tamper: fn(&mut History, &mut [Record])) -> Result<(), Violation> {
        let mut history = History::default();
        let (batch, mut sent) = history.sending(0, 0, vec!["a".into()], 1);
        history.acknowledged(batch.start, 0, Acks::All, 2);
        sent.extend(history.sending(1, 0, vec!["b".into(), "c".into()], 3).1);
        let mut log: Vec<_> =
            (0..).zip(log).map(|(offset, &number)| Record { offset, ..sent[number].clone() }).collect();
        tamper(&mut history, &mut log);
        history.check("topic-0", &log)
    }

    #[test]
    fn an_unacknowledged_record_may_be_present_or_absent() {
        assert_eq!(check(&[0], |_, _| ()), Ok(()));
        assert_eq!(check(&[0, 1, 2], |_, _| ()), Ok(()));
    }

    #[test]
    fn finds_each_kind_of_damage() {
        assert!(matches!(check(&[], |_, _| ()), Err(Violation::Lost(_))));
        assert!(matches!(check(&[1, 0], |_, _| ()), Err(Violation::Lost(_))));
        assert!(matches!(check(&[0, 1, 1], |_, _| ()), Err(Violation::Repeated(_))));
        assert!(matches!(check(&[0, 2, 1], |_, _| ()), Err(Violation::Reordered(_))));
        assert!(matches!(check(&[0, 1], |_, log| log[1].value = None), Err(Violation::Invented(_))));
        assert!(matches!(check(&[0], |history, _| history.reached(2)), Err(Violation::Lost(_))));
        let read_elsewhere =
            |history: &mut History, log: &mut [Record]| history.read(Record { offset: 1, ..log[2].clone() });
        assert!(matches!(check(&[0, 1, 2], read_elsewhere), Err(Violation::Lost(_))));
        let overtaken = |history: &mut History, _: &mut [Record]| history.acknowledged(0, 1, Acks::Leader, 2);
        assert!(matches!(check(&[1, 0], overtaken), Err(Violation::Reordered(_))));
    }
}
