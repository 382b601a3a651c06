//! What clients sent and saw, as plain data. docs/checker.md describes the file that holds it.
//!
//! All times are on one clock. One call precedes another only if it ended strictly before the other began. Every record
//! is unique, and a [`Value`] stands for it, so that a history stays small however large the records are.

mod file;
mod op;
mod partition;

use std::fmt;
use std::sync::Arc;

pub use file::ReadError;
pub use op::{Acks, Commit, Op, Poll, Produce};
pub use partition::Partition;
use serde::{Deserialize, Serialize};

/// Microseconds since any fixed moment.
pub type Micros = u64;
/// Of a client, topic, group or transactional id.
pub type Name = Arc<str>;
/// Stands for one record's key, value and headers.
pub type Value = u64;
/// Numbers the transactions of a whole history.
pub type Transaction = u32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// A topic that is not listed keeps every record.
    pub topics: Vec<Topic>,
    /// In any order. Where one client began two at the same time, the one listed first came first.
    pub calls: Vec<Call>,
    pub final_reads: Vec<FinalRead>,
    pub facts: Vec<Fact>,
}

impl History {
    /// The last declaration counts.
    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.iter().rfind(|topic| *topic.name == *name)
    }
}

/// What may excuse the absence of a topic's records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topic {
    pub name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retention_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retention_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub compacted: bool,
    /// The faults went beyond what the topic's settings promise to survive, so its log may have been cut back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_lose: bool,
}

impl Topic {
    pub fn new(name: &str) -> Topic {
        Topic { name: name.into(), ..Topic::default() }
    }

    pub fn expires(&self) -> bool {
        self.retention_bytes.is_some() || self.retention_ms.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub client: Name,
    pub start: Micros,
    /// When the client heard the result, or gave up. An unknown call may take effect even later.
    pub end: Micros,
    pub result: Outcome,
    /// Shown in explanations.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Box<str>>,
    pub op: Op,
}

impl Call {
    pub fn is_ok(&self) -> bool {
        self.result == Outcome::Ok
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    /// It certainly had no effect.
    Failed,
    Unknown,
}

/// A value, and the offset at which it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(i64, Value)", into = "(i64, Value)")]
pub struct Record {
    pub offset: i64,
    pub value: Value,
}

impl From<(i64, Value)> for Record {
    fn from((offset, value): (i64, Value)) -> Record {
        Record { offset, value }
    }
}

impl From<Record> for (i64, Value) {
    fn from(record: Record) -> (i64, Value) {
        (record.offset, record.value)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    #[default]
    #[display("read_uncommitted")]
    ReadUncommitted,
    #[display("read_committed")]
    ReadCommitted,
}

impl From<logboom_client::Isolation> for Isolation {
    fn from(isolation: logboom_client::Isolation) -> Isolation {
        match isolation {
            logboom_client::Isolation::ReadUncommitted => Isolation::ReadUncommitted,
            logboom_client::Isolation::ReadCommitted => Isolation::ReadCommitted,
        }
    }
}

/// A whole partition, read after the faults are healed and the last write has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FinalRead {
    pub partition: Partition,
    /// The node whose copy this is. Without one, it is what a client read from the leader.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replica: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub isolation: Isolation,
    /// When the read ended.
    pub at: Micros,
    /// The first offset that has not been deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log_start: i64,
    /// The size of the batches that were read. Retention by size is checked only where this is given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bytes: Option<u64>,
    /// The nodes that must each have a final read of their own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: Vec<i32>,
    pub records: Vec<Record>,
}

impl FinalRead {
    pub fn new(partition: Partition, at: Micros, records: Vec<Record>) -> FinalRead {
        let (isolation, replicas) = (Isolation::default(), Vec::new());
        FinalRead { partition, replica: None, isolation, at, log_start: 0, bytes: None, replicas, records }
    }
}

/// Something that was demanded of the cluster, and whether it came true.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fact {
    pub at: Micros,
    pub about: Demand,
    pub holds: bool,
    /// Which partition, group, client or node, and what was wrong.
    #[serde(default, skip_serializing_if = "is_default")]
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
pub enum Demand {
    #[display("every partition has a leader and a full ISR")]
    InSync,
    #[display("every partition takes a write")]
    Writable,
    #[display("every partition can be read to its end")]
    Readable,
    #[display("the last stable offset equals the high watermark")]
    NoOpenTransaction,
    #[display("every group is stable")]
    GroupsStable,
    #[display("every client succeeds again")]
    ClientsSucceed,
    /// A node may stop on purpose when a fault was injected into its storage.
    #[display("no node crashes or hangs")]
    NoCrash,
}

/// Shows a time in seconds.
pub struct Seconds(pub Micros);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{}.{:06}", self.0 / 1_000_000, self.0 % 1_000_000))
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
