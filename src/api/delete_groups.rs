//! DeleteGroups: removes empty groups, with their offsets.

use futures::{StreamExt, stream};
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::Context;
use super::failure::error_code;

/// How many of one request's deletions wait for the quorum together.
const MAX_UNDERWAY: usize = 1000;

pub async fn handle(context: &Context, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let deletions = request.groups_names.into_iter().map(|id| async move {
        let deleted = context.broker.groups.delete(&id).await;
        DeletableGroupResult::default().with_group_id(id).with_error_code(error_code(&deleted))
    });
    DeleteGroupsResponse::default().with_results(stream::iter(deletions).buffered(MAX_UNDERWAY).collect().await)
}
