//! InitProducerId: the id and epoch under which a producer numbers its batches.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use logboom_raft::coordination::Producer;

use super::Context;
use super::failure::fenced_for;
use crate::transactions::coordinator;
use crate::transactions::rules::Request;

const FIRST_WITH_PRODUCER_FENCED: i16 = 4;

pub async fn handle(context: &Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match init(context, request).await {
        Ok(Producer { id, epoch }) => response.with_producer_id(id.into()).with_producer_epoch(epoch),
        Err(error) => {
            let error = fenced_for(context.version >= FIRST_WITH_PRODUCER_FENCED, error);
            response.with_error_code(error.code()).with_producer_epoch(-1)
        }
    }
}

async fn init(context: &Context, request: InitProducerIdRequest) -> Result<Producer, ResponseError> {
    let broker = &context.broker;
    let holds = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ResponseError::InvalidRequest),
        (id, epoch) => Some(Producer { id, epoch }),
    };
    // One that is only idempotent gets a new id even for a bump, as in Kafka, so a retry is always safe.
    let Some(id) = request.transactional_id else {
        let id = broker.next_producer_id().await.ok_or(ResponseError::CoordinatorLoadInProgress)?;
        return Ok(Producer { id, epoch: 0 });
    };
    coordinator::slot_of(&id)?;
    let timeout_ms = request.transaction_timeout_ms;
    if !(1..=broker.config.transactions.max_timeout_ms).contains(&timeout_ms) {
        return Err(ResponseError::InvalidTransactionTimeout);
    }
    Ok(coordinator::ask(broker, &id, Request::Init { holds, timeout_ms }, None).await?.producer)
}
