//! AddPartitionsToTxn: in the older protocol, a producer announces the partitions that it will write to.
//!
//! From version 4 on it is what Kafka's brokers send to each other, for several transactions at once. An older request
//! is answered as a batch of one.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::*;
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use logboom_raft::coordination::Producer;
use logboom_storage::PartitionId;

use super::Context;
use super::failure::{error_code, fenced_for};
use crate::transactions::rules::Request;
use crate::transactions::{admission, coordinator};

/// AddOffsetsToTxn learnt the code at the same version.
const FIRST_WITH_PRODUCER_FENCED: i16 = 2;
const FIRST_FOR_BROKERS: i16 = 4;

pub async fn handle(context: &Context, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if context.version < FIRST_FOR_BROKERS {
        let asked = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        return response.with_results_by_topic_v3_and_below(answer(context, &asked).await);
    }
    for asked in request.transactions {
        let result = AddPartitionsToTxnResult::default().with_topic_results(answer(context, &asked).await);
        response.results_by_transaction.push(result.with_transactional_id(asked.transactional_id));
    }
    response
}

async fn answer(context: &Context, asked: &AddPartitionsToTxnTransaction) -> Vec<AddPartitionsToTxnTopicResult> {
    let mut codes = codes(context, asked).await.into_iter();
    let topics = asked.topics.iter().map(|topic| {
        let results = topic.partitions.iter().zip(&mut codes).map(|(&index, code)| {
            AddPartitionsToTxnPartitionResult::default().with_partition_index(index).with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(results.collect())
    });
    topics.collect()
}

/// An error code for each partition, in the request's order. All are added, or none.
async fn codes(context: &Context, asked: &AddPartitionsToTxnTransaction) -> Vec<i16> {
    let image = context.broker.image();
    let find = |name: &str, index| match image.topic_named(name) {
        Some(topic) if topic.is_internal() && context.version < FIRST_FOR_BROKERS => {
            Err(ResponseError::TopicAuthorizationFailed)
        }
        Some(topic) if topic.partition(index).is_some() => Ok(PartitionId { topic: topic.id, index }),
        _ => Err(ResponseError::UnknownTopicOrPartition),
    };
    let named = asked.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |&index| (&topic.name, index)));
    let found: Vec<_> = named.map(|(name, index)| find(name, index)).collect();
    let Ok(partitions) = found.iter().copied().collect::<Result<Vec<_>, _>>() else {
        return found.iter().map(|found| found.err().unwrap_or(ResponseError::OperationNotAttempted).code()).collect();
    };
    let (id, from) = (&asked.transactional_id, Producer { id: asked.producer_id.0, epoch: asked.producer_epoch });
    if asked.verify_only {
        return admission::verify(&context.broker, id, from, &partitions).await.iter().map(error_code).collect();
    }
    vec![error_code(&add(context, id, from, partitions).await); found.len()]
}

pub async fn add(
    context: &Context,
    id: &str,
    from: Producer,
    mut partitions: Vec<PartitionId>,
) -> Result<(), ResponseError> {
    partitions.sort_unstable();
    partitions.dedup();
    let added = coordinator::ask(&context.broker, id, Request::Add { from, partitions }, Some(&context.rank)).await;
    added.map(drop).map_err(|error| fenced_for(context.version >= FIRST_WITH_PRODUCER_FENCED, error))
}
