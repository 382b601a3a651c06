//! JoinGroup: enters a rebalance, and is answered once the group's members have gathered.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;
use logboom_raft::coordination::MemberProfile;

use super::{Context, text};
use crate::groups::{Admission, Join, Joined, Protocol};

pub async fn handle(context: &Context, request: JoinGroupRequest) -> JoinGroupResponse {
    let join = read(context, &request);
    let member_id = text(&join.member_id);
    let groups = &context.broker.groups;
    match groups.join(&request.group_id, join).await {
        Ok(joined) => respond(context.version, joined).with_member_id(member_id),
        Err(error) => JoinGroupResponse::default()
            .with_error_code(error.code())
            .with_protocol_name((context.version < 7).then(StrBytes::new))
            .with_member_id(match error {
                ResponseError::MemberIdRequired => member_id,
                ResponseError::InvalidSessionTimeout => request.member_id,
                // Kafka's refusals from a consumer group name no member.
                _ if groups.is_live_consumer_group(&request.group_id) => StrBytes::new(),
                _ => request.member_id,
            }),
    }
}

fn read(context: &Context, request: &JoinGroupRequest) -> Join {
    let instance_id = request.group_instance_id.as_deref();
    let (member_id, admission) = if request.member_id.is_empty() {
        let invite = context.version >= 4 && instance_id.is_none();
        let id = context.broker.groups.new_member_id(instance_id.unwrap_or(&context.client_id));
        (id, if invite { Admission::Invite } else { Admission::Direct })
    } else {
        (request.member_id.as_str().into(), Admission::Known)
    };
    let millis = |millis: i32| u64::try_from(millis).ok().map(Duration::from_millis);
    let session_timeout = millis(request.session_timeout_ms).unwrap_or_default();
    let profile = MemberProfile {
        instance_id: instance_id.map(Arc::from),
        client_id: context.client_id.as_str().into(),
        client_host: context.client_host(),
        session_timeout,
        // Version 0 has one timeout for both.
        rebalance_timeout: millis(request.rebalance_timeout_ms).unwrap_or(session_timeout),
    };
    let protocols = request.protocols.iter().map(|protocol| Protocol {
        name: protocol.name.as_str().into(),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    });
    let protocol_type = request.protocol_type.as_str().into();
    Join { member_id, admission, profile, protocol_type, protocols: protocols.collect() }
}

fn respond(version: i16, joined: Joined) -> JoinGroupResponse {
    let response = JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(text(&joined.protocol_type)))
        .with_protocol_name(Some(text(&joined.protocol)));
    // An older client cannot be told to skip the assignment, so it is told that another member leads.
    if let Some(former_leader) = joined.former_leader.as_ref().filter(|_| version < 9) {
        return response.with_leader(text(former_leader));
    }
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(text(&member.id))
            .with_group_instance_id(member.profile.instance_id.as_deref().map(text))
            .with_metadata(member.subscription)
    });
    response
        .with_leader(text(&joined.leader))
        .with_skip_assignment(joined.former_leader.is_some())
        .with_members(members.collect())
}
