//! A record, as a consumer gets it.

use std::sync::Arc;

use bytes::Bytes;

use super::ConsumerError;
use crate::{Committed, Deserializer, Error, Header, TopicPartition};

/// Its bytes are slices of the reply that brought it, and keep that whole reply in memory. Copy what is kept for long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub partition: Arc<TopicPartition>,
    pub offset: i64,
    pub leader_epoch: Option<i32>,
    /// In milliseconds since 1970.
    pub timestamp: i64,
    pub timestamp_type: TimestampType,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<Header>,
}

/// Whose clock stamped a record: the producer's or the leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

impl Record {
    pub fn key_as<D: Deserializer>(&self, deserializer: &D) -> Result<Option<D::Item>, Error> {
        self.deserialize(&self.key, deserializer)
    }

    pub fn value_as<D: Deserializer>(&self, deserializer: &D) -> Result<Option<D::Item>, Error> {
        self.deserialize(&self.value, deserializer)
    }

    /// What to commit once this record is dealt with.
    pub fn done(&self) -> Committed {
        Committed { leader_epoch: self.leader_epoch, ..Committed::from(self.offset + 1) }
    }

    fn deserialize<D: Deserializer>(&self, bytes: &Option<Bytes>, with: &D) -> Result<Option<D::Item>, Error> {
        let item = bytes.as_ref().map(|bytes| with.deserialize(&self.partition.topic, bytes)).transpose();
        item.map_err(|cause| unreadable(&self.partition, self.offset, Error::Serialization(cause.to_string())))
    }
}

pub(super) fn unreadable(partition: &TopicPartition, offset: i64, cause: impl Into<Error>) -> Error {
    ConsumerError::Unreadable { partition: partition.clone(), offset, cause: Box::new(cause.into()) }.into()
}
