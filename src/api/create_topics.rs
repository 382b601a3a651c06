//! CreateTopics.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use logboom_raft::Image;
use logboom_raft::cluster::{self, ConfigScope, Configs, Placement, Refusal, Request};
use logboom_storage::TopicId;

use super::admin;
use super::failure::Failure;
use super::repeats::Repeats;
use super::{Context, describe_configs, resource};
use crate::broker::Broker;

const DEFAULT: i32 = -1;
const FIRST_WITH_CONFIGS: i16 = 5;

#[derive(Clone)]
struct Plan {
    id: TopicId,
    placement: Placement,
    configs: Configs,
}

pub async fn handle(context: &Context, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let (broker, image) = (&context.broker, context.broker.image());
    let repeats = Repeats::among(request.topics.iter().map(|topic| topic.name.clone()));
    let plan = |topic: &CreatableTopic| {
        repeats.check(&topic.name)?;
        // "Create it unless it exists" must succeed, whatever else is wrong with the request.
        let exists = || image.topic_named(&topic.name).map(|_| Refusal::TopicExists(topic.name.to_string()).into());
        plan(broker, &image, topic).map_err(|failure| exists().unwrap_or(failure))
    };
    let plans: Vec<Result<Plan, Failure>> = request.topics.iter().map(plan).collect();
    let changes = request.topics.iter().zip(plans.clone()).map(|(topic, plan)| {
        plan.map(|Plan { id, placement, configs }| Request::CreateTopic {
            id,
            name: topic.name.to_string(),
            placement,
            configs,
        })
    });
    let outcomes =
        admin::change_all(broker, changes.collect(), request.validate_only, admin::deadline(request.timeout_ms)).await;

    let results = request.topics.iter().zip(plans).zip(outcomes).map(|((topic, plan), outcome)| {
        let outcome = outcome.and(plan);
        let (code, message) = Failure::fields(&outcome);
        let result = CreatableTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(code)
            .with_error_message(message);
        match outcome {
            Ok(plan) if context.version >= FIRST_WITH_CONFIGS => describe(result, broker, &image, plan),
            _ => result,
        }
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

fn plan(broker: &Broker, image: &Image, topic: &CreatableTopic) -> Result<Plan, Failure> {
    cluster::check_topic_name(&topic.name)?;
    let id = broker.new_topic_id();
    let (scope, mut configs) = (ConfigScope::Topic(id), Configs::new());
    for config in &topic.configs {
        let value =
            config.value.as_ref().ok_or_else(|| resource::lacks_value(ResponseError::InvalidConfig, &config.name))?;
        configs.insert(config.name.to_string(), resource::check(&scope, &config.name, value)?);
    }
    resource::check_together(&broker.config, image, &scope, &configs)?;

    let counts = (
        Some(topic.num_partitions).filter(|&n| n != DEFAULT),
        Some(topic.replication_factor).filter(|&n| i32::from(n) != DEFAULT),
    );
    let placement = match counts {
        (partitions, replication_factor) if topic.assignments.is_empty() => Placement::Spread {
            partitions: partitions.unwrap_or(broker.config.default_partitions),
            replication_factor: replication_factor.unwrap_or_else(|| broker.default_replication_factor(image)),
        },
        (None, None) => {
            let mut assignments: Vec<_> = topic.assignments.iter().collect();
            assignments.sort_by_key(|assignment| assignment.partition_index);
            if !assignments.iter().map(|assignment| assignment.partition_index).eq(0..assignments.len() as i32) {
                let why = "An assignment must name each partition once, counting from 0.";
                return Err(Failure::new(ResponseError::InvalidReplicaAssignment, why));
            }
            Placement::Explicit(assignments.iter().map(|assignment| admin::nodes(&assignment.broker_ids)).collect())
        }
        _ => {
            let why = "With an assignment, the partition count and the replication factor must both be -1.";
            return Err(Failure::new(ResponseError::InvalidRequest, why));
        }
    };
    Ok(Plan { id, placement, configs })
}

fn describe(result: CreatableTopicResult, broker: &Broker, image: &Image, plan: Plan) -> CreatableTopicResult {
    let (partitions, replicas) = match plan.placement {
        Placement::Spread { partitions, replication_factor } => (partitions, replication_factor),
        Placement::Explicit(assignment) => (assignment.len() as i32, assignment[0].len() as i16),
    };
    let configs = describe_configs::of_topic(broker, image, &plan.configs, replicas as usize).map(|entry| {
        CreatableTopicConfigs::default()
            .with_name(entry.name)
            .with_value(entry.value)
            .with_config_source(entry.config_source)
    });
    result
        .with_topic_id(plan.id.0)
        .with_num_partitions(partitions)
        .with_replication_factor(replicas)
        .with_configs(Some(configs.collect()))
}
