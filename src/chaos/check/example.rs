//! Writes small histories for the tests. Each step returns a new one, in which a call begins a second after the last
//! and takes half a second.

pub use Answer::{At, Failed, Unknown};

use super::{Verdict, check};
pub use crate::chaos::history::*;

const SECOND: Micros = 1_000_000;

#[derive(Clone)]
pub struct Example {
    pub history: History,
    pub partition: Partition,
    now: Micros,
}

pub enum Answer {
    At(i64),
    Failed,
    Unknown,
}

impl Default for Example {
    fn default() -> Example {
        Example { history: History::default(), partition: "t-0".parse().unwrap(), now: 0 }
    }
}

fn records(records: &[(i64, Value)]) -> Vec<Record> {
    records.iter().map(|&record| record.into()).collect()
}

impl Example {
    /// The least that passes, for tests that are not about records.
    pub fn base() -> Example {
        Example::default().send("p", 1, At(0)).ends(&[(0, 1)])
    }

    fn and(&self, change: impl FnOnce(&mut Example)) -> Example {
        let mut next = self.clone();
        change(&mut next);
        next
    }

    pub fn on(&self, partition: &str) -> Example {
        self.and(|it| it.partition = partition.parse().unwrap())
    }

    pub fn topic(&self, change: impl FnOnce(&mut Topic)) -> Example {
        let mut topic = Topic::new(&self.partition.topic);
        change(&mut topic);
        self.and(|it| it.history.topics.push(topic))
    }

    pub fn call(&self, client: &str, op: Op) -> Example {
        let (client, start) = (client.into(), self.now + SECOND);
        let call = Call { client, start, end: start + SECOND / 2, result: Outcome::Ok, error: None, op };
        Example { now: start, ..self.and(|it| it.history.calls.push(call)) }
    }

    pub fn send(&self, client: &str, value: Value, answer: Answer) -> Example {
        let (result, offset) = match answer {
            At(offset) => (Outcome::Ok, Some(offset)),
            Failed => (Outcome::Failed, None),
            Unknown => (Outcome::Unknown, None),
        };
        self.call(client, Op::Produce(Produce { offset, ..Produce::new(self.partition.clone(), vec![value]) }))
            .result(result)
    }

    pub fn send_in(&self, transaction: Transaction, value: Value, offset: i64) -> Example {
        self.send("p", value, At(offset)).edit_send(|sent| sent.transaction = Some(transaction))
    }

    pub fn end_transaction(&self, transaction: Transaction, commit: bool, result: Outcome) -> Example {
        self.call("p", Op::EndTransaction { transaction, commit }).result(result)
    }

    pub fn poll(&self, client: &str, polled: &[(i64, Value)]) -> Example {
        self.call(client, Op::Poll(Poll::new(self.partition.clone(), records(polled))))
    }

    pub fn join(&self, client: &str, generation: i32) -> Example {
        self.call(client, Op::Join { group: "g".into(), generation, partitions: vec![self.partition.clone()] })
    }

    pub fn commit(&self, client: &str, offset: i64) -> Example {
        let (group, partition) = ("g".into(), self.partition.clone());
        self.call(client, Op::Commit(Commit { group, partition, offset, generation: None, transaction: None }))
    }

    pub fn fetch(&self, offset: Option<i64>) -> Example {
        self.call("f", Op::FetchOffset { group: "g".into(), partition: self.partition.clone(), offset })
    }

    pub fn delete_topic(&self) -> Example {
        self.call("a", Op::DeleteTopic { topic: self.partition.topic.clone(), incarnation: self.partition.incarnation })
    }

    pub fn ends(&self, log: &[(i64, Value)]) -> Example {
        let read = FinalRead::new(self.partition.clone(), self.now + SECOND, records(log));
        Example { now: read.at, ..self.and(|it| it.history.final_reads.push(read)) }
    }

    pub fn ends_committed(&self, log: &[(i64, Value)]) -> Example {
        self.ends(log).edit_final(|read| read.isolation = Isolation::ReadCommitted)
    }

    pub fn replica(&self, node: i32, log: &[(i64, Value)]) -> Example {
        self.ends(log).edit_final(|read| read.replica = Some(node))
    }

    fn edit(&self, change: impl FnOnce(&mut Call)) -> Example {
        self.and(|it| change(it.history.calls.last_mut().unwrap()))
    }

    pub fn result(&self, result: Outcome) -> Example {
        self.edit(|call| call.result = result)
    }

    /// Has the last call overlap all that follow.
    pub fn lasting(&self) -> Example {
        self.edit(|call| call.end = 1000 * SECOND)
    }

    pub fn edit_send(&self, change: impl FnOnce(&mut Produce)) -> Example {
        self.edit(|call| if let Op::Produce(sent) = &mut call.op { change(sent) } else { panic!("{call:?}") })
    }

    pub fn edit_poll(&self, change: impl FnOnce(&mut Poll)) -> Example {
        self.edit(|call| if let Op::Poll(poll) = &mut call.op { change(poll) } else { panic!("{call:?}") })
    }

    pub fn edit_commit(&self, change: impl FnOnce(&mut Commit)) -> Example {
        self.edit(|call| if let Op::Commit(commit) = &mut call.op { change(commit) } else { panic!("{call:?}") })
    }

    pub fn edit_final(&self, change: impl FnOnce(&mut FinalRead)) -> Example {
        self.and(|it| change(it.history.final_reads.last_mut().unwrap()))
    }

    /// Goes by way of a file, so that every test also shows that nothing is lost in one.
    pub fn verdict(&self) -> Verdict {
        let mut file = Vec::new();
        self.history.write(&mut file).unwrap();
        let read = History::read(&file[..]).unwrap();
        assert_eq!(read, self.history);
        check(&read)
    }

    #[track_caller]
    pub fn is_legal(&self) {
        self.breaks_all(&[]);
    }

    /// This one and no other.
    #[track_caller]
    pub fn breaks(&self, invariant: &str) {
        self.breaks_all(&[invariant]);
    }

    #[track_caller]
    pub fn breaks_all(&self, invariants: &[&str]) {
        let verdict = self.verdict();
        assert_eq!(Vec::from_iter(verdict.broken().map(|broken| broken.name)), invariants, "\n{verdict}");
    }
}
