//! LeaveGroup: removes members at once, so that the others need not wait for their sessions to end.

use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::Context;
use super::failure::error_code;
use crate::groups::Identity;

pub async fn handle(context: &Context, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let groups = &context.broker.groups;
    if context.version < 3 {
        let leaver = Identity { member_id: &request.member_id, instance_id: None };
        let result = groups.leave(&request.group_id, &[leaver]).await.and_then(|results| results[0]);
        return LeaveGroupResponse::default().with_error_code(error_code(&result));
    }
    let leavers: Vec<_> = (request.members.iter())
        .map(|member| Identity { member_id: &member.member_id, instance_id: member.group_instance_id.as_deref() })
        .collect();
    let results = groups.leave(&request.group_id, &leavers).await;
    let members = request.members.into_iter().zip(results.iter().flatten()).map(|(member, result)| {
        MemberResponse::default()
            .with_member_id(member.member_id)
            .with_group_instance_id(member.group_instance_id)
            .with_error_code(error_code(result))
    });
    LeaveGroupResponse::default().with_members(members.collect()).with_error_code(error_code(&results))
}
