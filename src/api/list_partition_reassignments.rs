//! ListPartitionReassignments, which Kafka's `topics --describe` sends. Replicas stay where they were first placed,
//! so none is ever on the move.

use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use super::Context;

pub async fn handle(_: &Context, _: ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}
