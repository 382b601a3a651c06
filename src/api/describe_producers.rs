//! DescribeProducers: what a replica knows of its producers, by which an operator finds a stuck transaction.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, ProducerState, TopicResponse};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};
use rustc_hash::FxHashSet;

use super::Context;
use super::failure::error_code;
use super::partition::{Source, TopicKey};

pub async fn handle(context: &Context, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let image = context.broker.image();
    // A partition's producers are listed once, however often it is named.
    let mut listed = FxHashSet::default();
    let topics = request.topics.into_iter().map(|asked| {
        let topic = TopicKey::Name(asked.name.clone()).find(&image);
        let indexes = asked.partition_indexes.into_iter().filter(|&index| listed.insert((asked.name.clone(), index)));
        let partitions = indexes.map(|index| {
            let producers = Source::find(&context.broker, topic, index).and_then(producers);
            let reply = PartitionResponse::default().with_partition_index(index).with_error_message(None);
            reply.with_error_code(error_code(&producers)).with_active_producers(producers.unwrap_or_default())
        });
        TopicResponse::default().with_partitions(partitions.collect()).with_name(asked.name)
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

/// A follower answers too.
fn producers(source: Source) -> Result<Vec<ProducerState>, ResponseError> {
    // A transaction's offsets wait in Raft, and reach the view only once they are committed.
    let Source::Log(replica) = source else { return Ok(Vec::new()) };
    replica.log(|log| log.producers().map(describe).collect()).ok_or(ResponseError::NotLeaderOrFollower)
}

fn describe(producer: logboom_storage::ProducerState) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence.unwrap_or(-1))
        .with_last_timestamp(producer.last_timestamp.0)
        .with_coordinator_epoch(producer.last_marker.map_or(-1, |(_, marker)| marker.coordinator_epoch))
        .with_current_txn_start_offset(producer.transaction_start.map_or(-1, |start| start.0))
}
