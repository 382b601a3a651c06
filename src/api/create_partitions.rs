//! CreatePartitions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use logboom_raft::cluster::Request;

use super::Context;
use super::admin;
use super::failure::Failure;
use super::repeats::Repeats;

pub async fn handle(context: &Context, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let deadline = admin::deadline(request.timeout_ms);
    let image = admin::current_image(&context.broker, deadline).await;
    let repeats = Repeats::among(request.topics.iter().map(|topic| topic.name.clone()));
    let change = |asked: &CreatePartitionsTopic| {
        repeats.check(&asked.name)?;
        let (topic, count) = (admin::topic_named(image.as_ref().map_err(Failure::clone)?, &asked.name)?, asked.count);
        // The controller would take this for a repeat, and succeed.
        if usize::try_from(count) == Ok(topic.partitions.len()) {
            return Err(Failure::new(
                ResponseError::InvalidPartitions,
                format!("Topic already has {count} partition(s)."),
            ));
        }
        let assignment =
            asked.assignments.as_ref().map(|new| new.iter().map(|p| admin::nodes(&p.broker_ids)).collect());
        Ok(Request::CreatePartitions { topic: topic.id, count, assignment })
    };
    let changes = request.topics.iter().map(change).collect();
    let outcomes = admin::change_all(&context.broker, changes, request.validate_only, deadline).await;
    let results = request.topics.into_iter().zip(outcomes).map(|(topic, outcome)| {
        let (code, message) = Failure::fields(&outcome);
        CreatePartitionsTopicResult::default().with_name(topic.name).with_error_code(code).with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}
