//! What a call asked for, and what it was told.

use serde::{Deserialize, Serialize};

use super::{Isolation, Name, Partition, Record, Transaction, Value, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Op {
    Produce(Produce),
    Poll(Poll),
    /// The client's next poll of the partition starts at `offset`, or anywhere if that is not known.
    Seek {
        partition: Partition,
        #[serde(default, skip_serializing_if = "is_default")]
        offset: Option<i64>,
    },
    /// Asks for the latest offset.
    EndOffset {
        partition: Partition,
        #[serde(default, skip_serializing_if = "is_default")]
        isolation: Isolation,
        offset: i64,
    },
    Commit(Commit),
    /// Asks for a group's stable offset. None has been committed if there is no `offset`.
    FetchOffset {
        group: Name,
        partition: Partition,
        #[serde(default, skip_serializing_if = "is_default")]
        offset: Option<i64>,
    },
    /// Joins a generation of a group, in which the client owns these partitions.
    Join {
        group: Name,
        generation: i32,
        partitions: Vec<Partition>,
    },
    /// Takes over a transactional id.
    InitTransactions {
        id: Name,
    },
    /// The first attempt to commit or abort a transaction, with its retries.
    EndTransaction {
        transaction: Transaction,
        commit: bool,
    },
    DeleteRecords {
        partition: Partition,
        before: i64,
    },
    DeleteTopic {
        topic: Name,
        #[serde(default, skip_serializing_if = "is_default")]
        incarnation: u32,
    },
}

impl Op {
    pub fn partitions(&self) -> &[Partition] {
        match self {
            Op::Produce(Produce { partition, .. })
            | Op::Poll(Poll { partition, .. })
            | Op::Commit(Commit { partition, .. })
            | Op::Seek { partition, .. }
            | Op::EndOffset { partition, .. }
            | Op::FetchOffset { partition, .. }
            | Op::DeleteRecords { partition, .. } => std::slice::from_ref(partition),
            Op::Join { partitions, .. } => partitions,
            Op::InitTransactions { .. } | Op::EndTransaction { .. } | Op::DeleteTopic { .. } => &[],
        }
    }
}

/// Sends records that share a fate, retries included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Produce {
    pub partition: Partition,
    pub values: Vec<Value>,
    /// Where the first value was acknowledged. The others follow it directly.
    #[serde(default, skip_serializing_if = "is_default")]
    pub offset: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub acks: Acks,
    pub idempotent: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub transaction: Option<Transaction>,
    /// Stands for the key, which matters only in a compacted topic.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tombstone: bool,
    /// In a transactional copy loop, the input of which each value is the output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub copy_of: Option<Value>,
}

impl Produce {
    /// A send by an idempotent producer with `acks=all`, which has not been answered.
    pub fn new(partition: Partition, values: Vec<Value>) -> Produce {
        let (offset, transaction, key, copy_of) = (None, None, None, None);
        Produce {
            partition,
            values,
            offset,
            acks: Acks::All,
            idempotent: true,
            transaction,
            key,
            tombstone: false,
            copy_of,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
pub enum Acks {
    #[default]
    #[serde(rename = "all")]
    #[display("all")]
    All,
    #[serde(rename = "1")]
    #[display("1")]
    Leader,
    #[serde(rename = "0")]
    #[display("0")]
    None,
}

/// What a consumer was given from one partition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Poll {
    pub partition: Partition,
    pub records: Vec<Record>,
    /// Given if the call was a Fetch request from this offset, and so returned nothing that was fetched earlier.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub isolation: Isolation,
    /// Given if the group commits only what it has polled, so that its members together skip nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub transaction: Option<Transaction>,
}

impl Poll {
    pub fn new(partition: Partition, records: Vec<Record>) -> Poll {
        Poll { partition, records, from: None, isolation: Isolation::default(), group: None, transaction: None }
    }
}

/// Commits a group's offset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Commit {
    pub group: Name,
    pub partition: Partition,
    pub offset: i64,
    /// Given if the client commits as a member.
    #[serde(default, skip_serializing_if = "is_default")]
    pub generation: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub transaction: Option<Transaction>,
}
