//! All that a history says about one partition.

use super::Event;
use crate::chaos::history::{Acks, Call, FinalRead, Isolation, Micros, Op, Partition, Poll, Produce, Record, Topic};

pub struct Log<'h> {
    pub partition: &'h Partition,
    pub topic: Topic,
    /// In order of their start.
    pub calls: Vec<&'h Call>,
    pub finals: Vec<&'h FinalRead>,
    /// The first call that may have deleted the topic.
    pub deletion: Option<&'h Call>,
    /// Without transactions, the two isolation levels see the same.
    pub transactional: bool,
    /// Every record that was read or acknowledged at `acks=all`, once, in order of offset.
    pub known: Vec<Record>,
    /// Who saw those that the final read lacks, in the same order.
    strays: Vec<(Record, Witness<'h>)>,
}

/// Who saw a record.
#[derive(Clone, Copy)]
pub enum Witness<'h> {
    Call(&'h Call),
    Final(&'h FinalRead),
}

impl Witness<'_> {
    pub fn end(self) -> Micros {
        match self {
            Witness::Call(call) => call.end,
            Witness::Final(read) => read.at,
        }
    }
}

impl From<Witness<'_>> for Event {
    fn from(witness: Witness) -> Event {
        match witness {
            Witness::Call(call) => call.into(),
            Witness::Final(read) => read.into(),
        }
    }
}

impl<'h> Log<'h> {
    pub fn new(partition: &'h Partition, topic: Topic) -> Log<'h> {
        let (calls, finals, known, strays) = Default::default();
        Log { partition, topic, calls, finals, deletion: None, transactional: false, known, strays }
    }

    /// Call it once the calls and final reads are all in. Nearly every sighting of a record agrees with the final read,
    /// so the checks need to look at each record only once.
    pub fn digest(&mut self) {
        self.calls.sort_by_key(|call| call.start);
        let transactional = self.sends().any(|(_, sent)| sent.transaction.is_some());
        self.transactional = transactional;
        let last = self.final_read(Isolation::ReadUncommitted);
        let acknowledged = self
            .sends()
            .flat_map(|(call, sent)| acknowledged(call, sent).map(move |record| (record, Witness::Call(call))));
        let sightings = acknowledged.chain(self.reads().map(|(record, _, witness)| (record, witness)));
        let mut strays: Vec<_> =
            sightings.filter(|(record, _)| !last.is_some_and(|last| holds(last, *record))).collect();
        strays.sort_by_key(|(record, _)| *record);
        strays.dedup_by_key(|(record, _)| *record);
        self.known = last
            .iter()
            .flat_map(|last| &last.records)
            .chain(strays.iter().map(|(record, _)| record))
            .copied()
            .collect();
        self.known.sort();
        self.strays = strays;
    }

    pub fn sends(&self) -> impl Iterator<Item = (&'h Call, &'h Produce)> {
        self.calls.iter().filter_map(|&call| if let Op::Produce(sent) = &call.op { Some((call, sent)) } else { None })
    }

    pub fn polls(&self) -> impl Iterator<Item = (&'h Call, &'h Poll)> {
        let ok = self.calls.iter().filter(|call| call.is_ok());
        ok.filter_map(|&call| if let Op::Poll(poll) = &call.op { Some((call, poll)) } else { None })
    }

    /// Each time that a record was polled or was in a final read.
    pub fn reads(&self) -> impl Iterator<Item = (Record, Isolation, Witness<'h>)> {
        let polls = self.polls().map(|(call, poll)| (&poll.records, poll.isolation, Witness::Call(call)));
        let finals = self.finals.iter().map(|&read| (&read.records, read.isolation, Witness::Final(read)));
        let each = |(records, isolation, witness): (&'h Vec<Record>, _, _)| {
            records.iter().map(move |&record| (record, isolation, witness))
        };
        polls.chain(finals).flat_map(each)
    }

    /// Whether these isolation levels see the same records.
    pub fn alike(&self, a: Isolation, b: Isolation) -> bool {
        a == b || !self.transactional
    }

    /// The one to hold other reads against: a client's if there is one, and the latest.
    pub fn final_read(&self, isolation: Isolation) -> Option<&'h FinalRead> {
        let fitting = self.finals.iter().copied().filter(|read| self.alike(read.isolation, isolation));
        fitting.max_by_key(|read| (read.replica.is_none(), read.at))
    }

    /// The final read, if it ended before anyone began to delete the topic.
    pub fn undeleted_read(&self, isolation: Isolation) -> Option<&'h FinalRead> {
        self.final_read(isolation).filter(|read| self.deletion.is_none_or(|deletion| read.at < deletion.start))
    }

    /// The final read, if it has to hold whatever was seen at or after its start.
    pub fn complete_read(&self, isolation: Isolation) -> Option<&'h FinalRead> {
        self.undeleted_read(isolation).filter(|_| !self.topic.may_lose && !self.topic.compacted)
    }

    /// Records that belong to one log. If it may have been cut back, only the final read is sure to be one.
    pub fn lineage(&self) -> &[Record] {
        if !self.topic.may_lose {
            return &self.known;
        }
        self.final_read(Isolation::ReadUncommitted).map_or(&[], |read| &read.records)
    }

    /// Who saw one of the known records.
    pub fn witness(&self, record: Record) -> Option<Witness<'h>> {
        match self.strays.binary_search_by_key(&record, |(stray, _)| *stray) {
            Ok(index) => Some(self.strays[index].1),
            Err(_) => self.final_read(Isolation::ReadUncommitted).map(Witness::Final),
        }
    }
}

/// Where a send was promised to stay: nowhere, unless it was ok at `acks=all`.
pub fn acknowledged(call: &Call, sent: &Produce) -> impl Iterator<Item = Record> {
    let base = sent.offset.filter(|_| call.is_ok() && sent.acks == Acks::All);
    base.into_iter().flat_map(|base| (base..).zip(&sent.values).map(|(offset, &value)| Record { offset, value }))
}

/// A final read from `offset` on.
pub fn from_offset(read: &FinalRead, offset: i64) -> &[Record] {
    // Most logs have no gaps.
    let guess = read.records.first().and_then(|first| usize::try_from(offset - first.offset).ok());
    let guess = guess.filter(|&index| read.records.get(index).is_some_and(|record| record.offset == offset));
    &read.records[guess.unwrap_or_else(|| read.records.partition_point(|record| record.offset < offset))..]
}

pub fn holds(read: &FinalRead, record: Record) -> bool {
    from_offset(read, record.offset).first() == Some(&record)
}

/// Whether a record is absent, and not because the log now starts after it.
pub fn lacks(read: &FinalRead, record: Record) -> bool {
    record.offset >= read.log_start && !holds(read, record)
}
