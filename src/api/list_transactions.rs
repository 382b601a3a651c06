//! ListTransactions: the transactional ids that this broker coordinates. A client asks every broker.

use std::collections::BTreeSet;

use futures::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};
use logboom_raft::Slot;

use super::{Context, text};
use crate::groups::compile_pattern;
use crate::transactions::{coordinator, rules};

pub async fn handle(context: &Context, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let states: BTreeSet<&str> = request.state_filters.iter().map(|state| state.as_str()).collect();
    let unknown = states.iter().filter(|state| !rules::STATES.contains(state)).map(text);
    let response = ListTransactionsResponse::default();
    match list(context, &request, &states).await {
        Ok(listed) => response.with_transaction_states(listed).with_unknown_state_filters(unknown.collect()),
        Err(error) => response.with_error_code(error.code()),
    }
}

/// An empty filter lets everything through.
async fn list(
    context: &Context,
    request: &ListTransactionsRequest,
    states: &BTreeSet<&str>,
) -> Result<Vec<TransactionState>, ResponseError> {
    let pattern = request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
    let pattern = pattern.map(compile_pattern).transpose().map_err(|_| ResponseError::InvalidRegularExpression)?;
    let producers: BTreeSet<i64> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let (broker, now) = (&context.broker, context.broker.now());
    let image = broker.image();
    let owned = Slot::all().filter(|&slot| image.slot(slot).is_some_and(|owner| owner.broker == broker.id));

    let mut listed = Vec::new();
    for slot in join_all(owned.map(|slot| coordinator::read(broker, slot))).await {
        // Another broker may have answered before it took the slot over, so the client must ask again.
        let slot = slot.map_err(|_| ResponseError::CoordinatorLoadInProgress)?;
        for (id, known) in slot.iter() {
            let (state, age) = (rules::state(known), now.0 - known.started.map_or(-1, |started| started.0));
            if (states.is_empty() || states.contains(state))
                && (producers.is_empty() || producers.contains(&known.producer.id))
                && (request.duration_filter < 0 || age > request.duration_filter)
                && pattern.as_ref().is_none_or(|pattern| pattern.is_match(id.as_bytes()))
            {
                let listing = TransactionState::default().with_transactional_id(text(id));
                listed.push(listing.with_producer_id(known.producer.id.into()).with_transaction_state(text(state)));
            }
        }
    }
    Ok(listed)
}
