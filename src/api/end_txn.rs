//! EndTxn: commits or aborts. It is answered once the decision is committed, while the markers are on their way.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};
use logboom_raft::coordination::Producer;
use logboom_storage::Outcome;

use super::Context;
use super::failure::fenced_for;
use crate::transactions::coordinator;
use crate::transactions::rules::{Protocol, Request};

const FIRST_WITH_PRODUCER_FENCED: i16 = 2;
const FIRST_WITH_KIP_890: i16 = 5;

pub async fn handle(context: &Context, request: EndTxnRequest) -> EndTxnResponse {
    let from = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let outcome = if request.committed { Outcome::Commit } else { Outcome::Abort };
    let protocol = Protocol::of(context.version, FIRST_WITH_KIP_890);
    let connection = (protocol == Protocol::Older).then_some(&context.rank);
    let end = Request::End { from, outcome, protocol };
    let response = EndTxnResponse::default();
    match coordinator::ask(&context.broker, &request.transactional_id, end, connection).await {
        Ok(known) => response.with_producer_id(known.producer.id.into()).with_producer_epoch(known.producer.epoch),
        Err(error) => response.with_error_code(fenced_for(context.version >= FIRST_WITH_PRODUCER_FENCED, error).code()),
    }
}
