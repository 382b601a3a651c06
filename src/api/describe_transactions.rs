//! DescribeTransactions: the state of transactional ids that this broker coordinates.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};
use logboom_raft::cluster::{OFFSETS_TOPIC, OFFSETS_TOPIC_ID};
use logboom_raft::coordination::Transaction;
use logboom_raft::{Image, Slot};
use logboom_storage::PartitionId;

use super::{Context, text};
use crate::transactions::{coordinator, rules};

/// A short request can name a large transaction again and again. This many partitions take 64 MiB.
const MAX_PARTITIONS_IN_REPLY: usize = 16 << 20;

pub async fn handle(context: &Context, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
    let (image, mut room) = (context.broker.image(), MAX_PARTITIONS_IN_REPLY);
    let slots: BTreeSet<Slot> = request.transactional_ids.iter().map(|id| Slot::of(id)).collect();
    let reads = join_all(slots.iter().map(|&slot| coordinator::read(&context.broker, slot))).await;
    let slots: BTreeMap<_, _> = slots.into_iter().zip(reads).collect();
    let states = request.transactional_ids.into_iter().map(|id| {
        let described = coordinator::slot_of(&id).and_then(|slot| {
            let known = slots[&slot].as_ref().map_err(|error| *error)?.get(&id);
            describe(&image, known.ok_or(ResponseError::TransactionalIdNotFound)?, &mut room)
        });
        described
            .unwrap_or_else(|error| TransactionState::default().with_error_code(error.code()))
            .with_transactional_id(id)
    });
    DescribeTransactionsResponse::default().with_transaction_states(states.collect())
}

fn describe(image: &Image, known: &Transaction, room: &mut usize) -> Result<TransactionState, ResponseError> {
    let partitions = known.ongoing.as_ref().or(known.last.as_ref().map(|last| &last.unmarked));
    *room = room.checked_sub(partitions.map_or(0, |set| set.len())).ok_or(ResponseError::InvalidRequest)?;
    let partitions: Vec<&PartitionId> = partitions.into_iter().flatten().collect();
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic).filter_map(|partitions| {
        let id = partitions[0].topic;
        let name = if id == OFFSETS_TOPIC_ID { OFFSETS_TOPIC } else { &image.topic(id)?.name };
        Some(
            TopicData::default().with_topic(text(name)).with_partitions(partitions.iter().map(|id| id.index).collect()),
        )
    });
    Ok(TransactionState::default()
        .with_transaction_state(text(rules::state(known)))
        .with_transaction_timeout_ms(known.timeout_ms)
        .with_transaction_start_time_ms(known.started.map_or(-1, |started| started.0))
        .with_producer_id(known.producer.id.into())
        .with_producer_epoch(known.producer.epoch)
        .with_topics(topics.collect()))
}
