//! Why a record was not delivered.

use std::time::Duration;

use crate::Error;

/// An error from `send` means that the record was not written. After one from its `Delivery`, it may have been.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProduceError {
    #[error("the record needs a batch of up to {size} bytes, and {setting} is {limit}")]
    TooLarge { size: usize, setting: &'static str, limit: usize },
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the record cannot be serialized: {0}")]
    Serialization(String),
    #[error("topic {topic:?} was not found within max.block.ms: {}", last_problem(cause))]
    NoTopic { topic: String, cause: Option<Error> },
    #[error("topic {topic:?} has {count} partitions, so there is no partition {partition}")]
    NoPartition { topic: String, partition: i32, count: usize },
    #[error("buffer.memory stayed full for max.block.ms; the brokers are taking records more slowly than they come")]
    BufferFull,
    #[error("not acknowledged within delivery.timeout.ms ({after:?}): {}", last_problem(cause))]
    Expired { after: Duration, cause: Option<Error> },
    #[error("the broker cannot tell whether an earlier attempt succeeded, and another could write a duplicate")]
    InDoubt,
    /// Another attempt would not help, or `retries` allows none.
    #[error(transparent)]
    Failed(#[from] Error),
    #[error("the transaction was given up")]
    Aborted,
    #[error("the producer was closed")]
    Closed,
}

impl ProduceError {
    /// Whether a send should wait for this to change.
    pub(super) fn may_pass(&self) -> bool {
        matches!(self, ProduceError::NoTopic { .. } | ProduceError::NoPartition { .. } | ProduceError::BufferFull)
    }
}

fn last_problem(cause: &Option<Error>) -> String {
    cause.as_ref().map_or("no answer came".to_owned(), Error::to_string)
}
