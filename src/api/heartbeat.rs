//! Heartbeat: renews a member's session, and tells it when to join again.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::Context;
use super::failure::error_code;
use crate::groups::Identity;

pub async fn handle(context: &Context, request: HeartbeatRequest) -> HeartbeatResponse {
    let from = Identity { member_id: &request.member_id, instance_id: request.group_instance_id.as_deref() };
    let result = context.broker.groups.heartbeat(&request.group_id, from, request.generation_id);
    HeartbeatResponse::default().with_error_code(error_code(&result))
}
