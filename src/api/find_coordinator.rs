//! FindCoordinator: names the broker that owns the slot of a group or a transactional id.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use logboom_raft::Slot;

use super::{Context, text};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;

pub async fn handle(context: &Context, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    if request.key_type == GROUP {
        context.broker.show_offsets_topic().await;
    }
    let find = |key| {
        let found = locate(context, request.key_type, &key).unwrap_or_else(|(error, message)| {
            let nobody = Coordinator::default().with_node_id(BrokerId(-1)).with_port(-1);
            nobody.with_error_code(error.code()).with_error_message(Some(StrBytes::from_static_str(message)))
        });
        found.with_key(key)
    };
    if context.version >= 4 {
        let coordinators = request.coordinator_keys.into_iter().map(find).collect();
        return FindCoordinatorResponse::default().with_coordinators(coordinators);
    }
    let found = find(request.key);
    FindCoordinatorResponse::default()
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
}

fn locate(context: &Context, key_type: i8, key: &StrBytes) -> Result<Coordinator, (ResponseError, &'static str)> {
    match key_type {
        GROUP | TRANSACTION => {}
        SHARE => return Err((ResponseError::InvalidRequest, "Logboom has no share groups yet; use a consumer group.")),
        _ => return Err((ResponseError::InvalidRequest, "The coordinator key type is unknown.")),
    }
    let unavailable = |message| (ResponseError::CoordinatorNotAvailable, message);
    let image = context.broker.image();
    let owner = image.slot(Slot::of(key)).and_then(|owner| image.brokers.get(&owner.broker));
    let owner = owner.filter(|owner| !owner.fenced).ok_or(unavailable("No live broker coordinates this key yet."))?;
    let endpoint = owner.endpoint(&context.listener);
    let endpoint = endpoint.ok_or(unavailable("The coordinator lacks the listener that this request came to."))?;
    Ok(Coordinator::default()
        .with_node_id(BrokerId(owner.id.0))
        .with_host(text(&endpoint.host))
        .with_port(endpoint.port.into()))
}
