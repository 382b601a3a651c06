//! DescribeGroups: each classic group's state and members.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use kafka_protocol::protocol::StrBytes;
use logboom_raft::coordination::Generation;

use super::failure::Failure;
use super::{Context, text};
use crate::groups::State;

/// A bit for each ACL operation on a group: read, delete, describe, describe configs and alter configs.
pub const ALL_OPERATIONS: i32 = 1 << 3 | 1 << 6 | 1 << 8 | 1 << 10 | 1 << 11;

pub async fn handle(context: &Context, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    // A description can be large, so repeating an id does not repeat it.
    let mut seen = BTreeSet::new();
    let groups = request.groups.iter().filter(|id| seen.insert(id.as_str())).map(|id| {
        let dead = || DescribedGroup::default().with_group_state(StrBytes::from_static_str("Dead"));
        let mut group = match context.broker.groups.describe_classic(id).map_err(Failure::from) {
            Ok((state, generation)) => describe(state, generation),
            Err(Failure { code: ResponseError::GroupIdNotFound, .. }) if context.version < 6 => dead(),
            Err(Failure { code: code @ ResponseError::GroupIdNotFound, message }) => {
                dead().with_error_code(code.code()).with_error_message(message)
            }
            Err(Failure { code, .. }) => DescribedGroup::default().with_error_code(code.code()),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = ALL_OPERATIONS;
        }
        group.with_group_id(id.clone())
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

/// The protocol and the subscriptions are shown only once they are settled. Assignments are the last generation's.
fn describe(state: State, generation: Generation) -> DescribedGroup {
    let settled = state == State::Stable;
    let members = generation.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(text(&member.id))
            .with_group_instance_id(member.profile.instance_id.as_deref().map(text))
            .with_client_id(text(&member.profile.client_id))
            .with_client_host(text(&member.profile.client_host))
            .with_member_metadata(if settled { member.subscription } else { Default::default() })
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(text(state))
        .with_protocol_type(text(&generation.protocol_type))
        .with_protocol_data(generation.protocol.as_deref().filter(|_| settled).map(text).unwrap_or_default())
        .with_members(members.collect())
}
