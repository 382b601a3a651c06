//! Transactions as their coordinators see them, and producers as their partitions do (KIP-664).
//!
//! The two views should agree. A transaction *hangs* if a partition holds it open and no coordinator will end it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::ProducerState;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeTransactionsRequest, InitProducerIdRequest, ListTransactionsRequest,
    WriteTxnMarkersRequest,
};
use serde::Serialize;

use super::{Admin, Each, indexes, known, owned, single};
use crate::client::millis;
use crate::error::only;
use crate::{Error, TopicPartition, text};

/// A listed transaction meets every condition that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TransactionFilter {
    pub states: Vec<String>,
    pub producer_ids: Vec<i64>,
    pub longer_than: Option<Duration>,
    /// A regular expression for whole transactional ids, in RE2's syntax.
    pub pattern: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TransactionListing {
    pub coordinator: i32,
    pub producer_id: i64,
    /// As the broker names it: `Empty`, `Ongoing`, `PrepareCommit`, `CompleteAbort` and so on.
    pub state: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionDescription {
    pub coordinator: i32,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub state: String,
    pub timeout_ms: i32,
    /// In milliseconds since 1970.
    pub started: Option<i64>,
    /// Those that are still owed a marker.
    pub partitions: BTreeSet<TopicPartition>,
}

/// What a partition remembers of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ActiveProducer {
    pub producer_id: i64,
    pub producer_epoch: i16,
    /// Of the coordinator that wrote its last marker.
    pub coordinator_epoch: Option<i32>,
    pub last_sequence: i32,
    pub last_timestamp: i64,
    /// The first offset of its open transaction.
    pub transaction_start_offset: Option<i64>,
}

/// Whose transaction to abort. The partition refuses an epoch that is not the producer's, or an old coordinator's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abort {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub coordinator_epoch: i32,
}

impl Admin {
    /// By transactional id. Each broker knows only its own, so this fails unless all of the live ones answer.
    pub async fn list_transactions(
        &self,
        filter: &TransactionFilter,
    ) -> Result<BTreeMap<String, TransactionListing>, Error> {
        let request = &ListTransactionsRequest::default()
            .with_state_filters(filter.states.iter().map(|state| text(state)).collect())
            .with_producer_id_filters(filter.producer_ids.iter().map(|&id| id.into()).collect())
            .with_duration_filter(filter.longer_than.map_or(-1, |age| age.as_millis().try_into().unwrap_or(i64::MAX)))
            .with_transactional_id_pattern(filter.pattern.as_deref().map(text));
        self.gather(|coordinator, connection| async move {
            let reply = self.client.ask(&connection, request).await?;
            Error::check(reply.error_code, None)?;
            if let Some(state) = reply.unknown_state_filters.first() {
                let message = Some(format!("{:?} is not a state of a transaction.", state.as_str()));
                return Err(Error::Refused { code: ResponseError::InvalidRequest, message });
            }
            let listings = reply.transaction_states.into_iter().map(|told| {
                let (producer_id, state) = (told.producer_id.0, told.transaction_state.to_string());
                (told.transactional_id.to_string(), TransactionListing { coordinator, producer_id, state })
            });
            Ok(listings.collect())
        })
        .await
    }

    /// An id that is not known fails with `TransactionalIdNotFound`.
    pub async fn describe_transactions(&self, ids: &[impl AsRef<str>]) -> Each<String, TransactionDescription> {
        self.each_alone(owned(ids), |id| async move {
            let connection = self.client.transaction_coordinator(&id).await?;
            let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(&id)]);
            let told = only(self.client.ask(&connection, &request).await?.transaction_states)?;
            Error::check(told.error_code, None)?;
            let topics = told.topics.iter();
            let partitions =
                topics.flat_map(|of| of.partitions.iter().map(|&at| TopicPartition::new(of.topic.as_str(), at)));
            Ok(TransactionDescription {
                coordinator: self.id_of(&connection).await?,
                producer_id: told.producer_id.0,
                producer_epoch: told.producer_epoch,
                state: told.transaction_state.to_string(),
                timeout_ms: told.transaction_timeout_ms,
                started: known(told.transaction_start_time_ms),
                partitions: partitions.collect(),
            })
        })
        .await
    }

    /// Does what a new producer with each id would: aborts its open transaction, and shuts out the producer that had
    /// it. Gives the producer id and epoch that are then current.
    pub async fn fence_producers(&self, ids: &[impl AsRef<str>]) -> Each<String, (i64, i16)> {
        self.each_alone(owned(ids), |id| async move {
            let request = InitProducerIdRequest::default()
                .with_transactional_id(Some(text(&id)))
                .with_transaction_timeout_ms(millis(self.client.config().request_timeout));
            let reply = self.client.ask(&self.client.transaction_coordinator(&id).await?, &request).await?;
            Error::check(reply.error_code, None).map(|()| (reply.producer_id.0, reply.producer_epoch))
        })
        .await
    }

    /// [`Admin::fence_producers`] for one id. A transaction whose commit has been decided still commits.
    pub async fn force_terminate_transaction(&self, id: &str) -> Result<(), Error> {
        single(self.fence_producers(&[id]).await).map(drop)
    }

    /// As the replicas on this broker know them, or else the leaders.
    pub async fn describe_producers(
        &self,
        partitions: &[TopicPartition],
        broker: Option<i32>,
    ) -> Each<TopicPartition, Vec<ActiveProducer>> {
        let Some(broker) = broker else {
            let at_leader = |leader, partitions| self.producers_at(leader, partitions);
            return self.each_at_its_leader(partitions.to_vec(), at_leader).await;
        };
        self.each(partitions.to_vec(), |partitions| async move {
            let mut results = self.producers_at(broker, partitions).await?;
            // From a broker that the caller chose, this is no stale route that another attempt would mend.
            for error in results.values_mut().filter_map(|result| result.as_mut().err()) {
                if error.code() == Some(ResponseError::NotLeaderOrFollower) {
                    let message = Some(format!("Broker {broker} has no replica of this partition."));
                    *error = Error::Refused { code: ResponseError::UnknownTopicOrPartition, message };
                }
            }
            Ok(results)
        })
        .await
    }

    async fn producers_at(
        &self,
        broker: i32,
        partitions: Vec<TopicPartition>,
    ) -> Result<Each<TopicPartition, Vec<ActiveProducer>>, Error> {
        let topics = indexes(&partitions)
            .map(|(topic, indexes)| TopicRequest::default().with_name(topic).with_partition_indexes(indexes));
        let request = DescribeProducersRequest::default().with_topics(topics.collect());
        let mut results = Each::new();
        for topic in self.client.ask(&self.broker_or_any(Some(broker)).await?, &request).await?.topics {
            for told in topic.partitions {
                let producers = Error::check(told.error_code, told.error_message.as_ref())
                    .and_then(|()| told.active_producers.iter().map(ActiveProducer::try_from).collect());
                results.insert(TopicPartition::new(topic.name.as_str(), told.partition_index), producers);
            }
        }
        Ok(results)
    }

    /// Writes an abort marker to one partition, and tells no coordinator. It is only for a transaction that hangs: a
    /// live one could still commit elsewhere.
    pub async fn abort_transaction(&self, partition: &TopicPartition, abort: Abort) -> Result<(), Error> {
        let topic = WritableTxnMarkerTopic::default().with_name(text(&partition.topic));
        let marker = WritableTxnMarker::default()
            .with_producer_id(abort.producer_id.into())
            .with_producer_epoch(abort.producer_epoch)
            .with_coordinator_epoch(abort.coordinator_epoch)
            .with_transaction_result(false)
            .with_topics(vec![topic.with_partition_indexes(vec![partition.index])]);
        let request = &WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        let results = self.each_alone([partition.clone()], |partition| async move {
            let reply = self.client.ask(&self.client.leader(&partition).await?.connection, request).await?;
            Error::check(only(only(only(reply.markers)?.topics)?.partitions)?.error_code, None)
        });
        single(results.await)
    }
}

impl TryFrom<&ProducerState> for ActiveProducer {
    type Error = Error;

    fn try_from(told: &ProducerState) -> Result<ActiveProducer, Error> {
        Ok(ActiveProducer {
            producer_id: told.producer_id.0,
            producer_epoch: told.producer_epoch.try_into().map_err(Error::protocol)?,
            coordinator_epoch: known(told.coordinator_epoch),
            last_sequence: told.last_sequence,
            last_timestamp: told.last_timestamp,
            transaction_start_offset: known(told.current_txn_start_offset),
        })
    }
}
