//! Batches into a Produce request, and its reply into a result for each.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest, ProduceResponse};
use uuid::Uuid;

use super::accumulator::Attempt;
use super::delivery::Written;
use super::sequence::Sequence;
use super::{Acks, ProducerConfig};
use crate::{Client, Connection, Error, known, text};

pub(super) struct Answer {
    pub results: Vec<(Attempt, Result<Written, Error>)>,
    /// How long the broker wants to hear nothing more, because a quota was exceeded (KIP-219).
    pub throttle: Duration,
}

/// The request is on its way when this returns.
pub(super) fn produce(
    client: &Client,
    connection: &Connection,
    mut attempts: Vec<Attempt>,
    config: &ProducerConfig,
) -> BoxFuture<'static, Answer> {
    attempts.sort_unstable_by(|a, b| a.topic.cmp(&b.topic));
    let topics = attempts.chunk_by_mut(|a, b| a.topic == b.topic).map(|attempts| {
        let topic = TopicProduceData::default().with_name(text(&attempts[0].topic)).with_topic_id(attempts[0].topic_id);
        topic.with_partition_data(attempts.iter_mut().map(|attempt| encode(attempt, config)).collect())
    });
    let request = ProduceRequest::default()
        .with_transactional_id(config.transactional_id.as_deref().map(text))
        .with_acks(config.acks as i16)
        .with_timeout_ms(client.broker_timeout_ms())
        .with_topic_data(topics.collect());
    if config.acks == Acks::None {
        let written = client.or_close(connection, config.client.request_timeout, connection.send_unanswered(&request));
        written.map(|written| same_for_all(attempts, written.map(|()| Written::default()))).boxed()
    } else {
        let reply = client.ask(connection, &request).map(|reply| match reply {
            Ok(reply) => read(attempts, &reply),
            Err(error) => same_for_all(attempts, Err(error)),
        });
        reply.boxed()
    }
}

pub(super) async fn init_producer_id(client: Client) -> Result<Sequence, Error> {
    let reply = client.look_up(&InitProducerIdRequest::default().with_transactional_id(None), None).await?;
    Error::check(reply.error_code, None)?;
    Ok(Sequence { producer_id: reply.producer_id.0, epoch: reply.producer_epoch, first: 0 })
}

fn encode(attempt: &mut Attempt, config: &ProducerConfig) -> PartitionProduceData {
    let producer = attempt.number.map(|Sequence { producer_id, epoch, first }| (producer_id, epoch, first));
    let bytes = attempt.batch.encode(producer, config.compression, config.compression_level());
    attempt.sent_size = bytes.len();
    PartitionProduceData::default().with_index(attempt.partition).with_records(Some(bytes))
}

fn same_for_all(attempts: Vec<Attempt>, result: Result<Written, Error>) -> Answer {
    Answer {
        results: attempts.into_iter().map(|attempt| (attempt, result.clone())).collect(),
        throttle: Duration::ZERO,
    }
}

fn read(attempts: Vec<Attempt>, reply: &ProduceResponse) -> Answer {
    // From version 13 on, a reply has each topic's id in place of its name. Whichever is missing is empty.
    let mut told = BTreeMap::new();
    for topic in &reply.responses {
        for partition in &topic.partition_responses {
            told.insert((topic.name.as_str(), topic.topic_id, partition.index), partition);
        }
    }
    let with_result = |attempt: Attempt| {
        let Attempt { topic, topic_id, partition, .. } = &attempt;
        let found = told.get(&("", *topic_id, *partition)).or_else(|| told.get(&(topic, Uuid::nil(), *partition)));
        let missing = || Err(Error::Protocol(format!("the reply leaves out {topic}-{partition}")));
        let result = found.map_or_else(missing, |found| written(found));
        (attempt, result)
    };
    let throttle = Duration::from_millis(reply.throttle_time_ms.max(0) as u64);
    Answer { results: attempts.into_iter().map(with_result).collect(), throttle }
}

fn written(told: &PartitionProduceResponse) -> Result<Written, Error> {
    let of_a_record = told.record_errors.first().and_then(|error| error.batch_index_error_message.as_ref());
    Error::check(told.error_code, of_a_record.or(told.error_message.as_ref()))?;
    Ok(Written { base_offset: known(told.base_offset), log_append_time: known(told.log_append_time_ms) })
}
