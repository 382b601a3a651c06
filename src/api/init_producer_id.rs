//! InitProducerId: the id under which an idempotent producer numbers its batches.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::Context;

/// A producer that asks to bump its epoch gets a new id instead, as in Kafka, so a retry is always safe.
pub async fn handle(context: &Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let names_half = (request.producer_id == -1) != (request.producer_epoch == -1);
    let id = match request.transactional_id {
        None if !names_half => context.broker.next_producer_id().await.ok_or(ResponseError::CoordinatorLoadInProgress),
        _ => Err(ResponseError::InvalidRequest),
    };
    match id {
        Ok(id) => InitProducerIdResponse::default().with_producer_id(id.into()),
        Err(error) => InitProducerIdResponse::default().with_error_code(error.code()).with_producer_epoch(-1),
    }
}
