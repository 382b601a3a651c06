//! ListGroups: the groups that this broker coordinates. A client asks every broker.

use std::collections::BTreeSet;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use super::failure::error_code;
use super::{Context, text};

pub async fn handle(context: &Context, request: ListGroupsRequest) -> ListGroupsResponse {
    let listings = context.broker.groups.list();
    let groups = listings.iter().flatten().map(|group| {
        ListedGroup::default()
            .with_group_id(text(&group.id))
            .with_protocol_type(text(&group.protocol_type))
            .with_group_state(text(&group.state))
            .with_group_type(StrBytes::from_static_str(group.group_type))
    });
    let (states, types) = (normalize(&request.states_filter), normalize(&request.types_filter));
    let groups = groups.filter(|group| passes(&states, &group.group_state) && passes(&types, &group.group_type));
    ListGroupsResponse::default().with_groups(groups.collect()).with_error_code(error_code(&listings))
}

fn normalize(filter: &[StrBytes]) -> BTreeSet<String> {
    filter.iter().map(|name| name.trim().to_ascii_lowercase()).collect()
}

fn passes(filter: &BTreeSet<String>, name: &str) -> bool {
    filter.is_empty() || filter.contains(&name.to_ascii_lowercase())
}
