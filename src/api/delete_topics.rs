//! DeleteTopics.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use logboom_raft::cluster::{Request, Topic};
use logboom_storage::TopicId;
use uuid::Uuid;

use super::admin;
use super::failure::Failure;
use super::repeats::Repeats;
use super::{Context, text};

const FIRST_WITH_DELETION_DISABLED: i16 = 3;

pub async fn handle(context: &Context, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let deadline = admin::deadline(request.timeout_ms);
    let image = admin::current_image(&context.broker, deadline).await;
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    let asked: Vec<(Option<TopicName>, Uuid)> =
        by_name.chain(request.topics.into_iter().map(|t| (t.name, t.topic_id))).collect();
    let repeats = Repeats::among(asked.clone());
    let find = |asked: &(Option<TopicName>, Uuid)| {
        if !context.broker.config.delete_topics {
            let has_code = context.version >= FIRST_WITH_DELETION_DISABLED;
            let code = if has_code { ResponseError::TopicDeletionDisabled } else { ResponseError::InvalidRequest };
            return Err(Failure::new(code, "Topic deletion is turned off by delete.topic.enable."));
        }
        repeats.check(asked)?;
        let image = image.as_ref().map_err(Failure::clone)?;
        match (&asked.0, asked.1.is_nil()) {
            (Some(name), true) => admin::topic_named(image, name),
            (None, false) => image
                .topic(TopicId(asked.1))
                .ok_or(Failure::new(ResponseError::UnknownTopicId, "No topic has this id.")),
            _ => Err(Failure::new(ResponseError::InvalidRequest, "Give either a topic's name or its id.")),
        }
    };
    let topics: Vec<Result<&Topic, Failure>> = asked.iter().map(find).collect();
    let changes = topics.iter().cloned().map(|topic| Ok(Request::DeleteTopic(topic?.id))).collect();
    let outcomes = admin::change_all(&context.broker, changes, false, deadline).await;

    let results = asked.into_iter().zip(topics).zip(outcomes).map(|((asked, topic), outcome)| {
        let (name, id) = topic.map_or(asked, |topic| (Some(text(&topic.name)), topic.id.0));
        let (code, message) = Failure::fields(&outcome);
        DeletableTopicResult::default()
            .with_name(name)
            .with_topic_id(id)
            .with_error_code(code)
            .with_error_message(message)
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}
