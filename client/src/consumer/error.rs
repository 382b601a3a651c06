//! What can go wrong for a consumer alone.

use std::time::Duration;

use crate::{Error, TopicPartition};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConsumerError {
    #[error("no offset is committed for {0}; seek to one, or set auto.offset.reset")]
    NoOffset(TopicPartition),
    #[error("{partition} has no offset {offset}; seek to another, or set auto.offset.reset")]
    OutOfRange { partition: TopicPartition, offset: i64 },
    /// Records that were already read are gone from the log, from `diverges_at` on if the leader can tell.
    #[error("{partition} has lost records that came before offset {offset}; seek, or set auto.offset.reset")]
    Truncated { partition: TopicPartition, offset: i64, diverges_at: Option<i64> },
    #[error("cannot read {partition} at offset {offset}: {cause}")]
    Unreadable { partition: TopicPartition, offset: i64, cause: Box<Error> },
    #[error("cannot read the topic {topic:?}: {cause}")]
    BadTopic { topic: String, cause: Box<Error> },
    #[error("cannot take part in the group {group:?}: {cause}")]
    Excluded { group: String, cause: Box<Error> },
    #[error(
        "cannot commit from outside the group, since others may have these partitions now; poll to join it, \
         and if work takes long, raise max.poll.interval.ms or lower max.poll.records"
    )]
    NotAMember,
    #[error("{0} is not assigned to this consumer")]
    NotAssigned(TopicPartition),
    #[error("gave up after {1:?} waiting for {0}")]
    GaveUp(&'static str, Duration),
    /// A call that this consumer, as it is set up, cannot serve.
    #[error("{0}")]
    Misuse(String),
}

pub(super) fn misuse(what: impl Into<String>) -> Error {
    ConsumerError::Misuse(what.into()).into()
}
