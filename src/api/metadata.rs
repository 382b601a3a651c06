//! Metadata: the brokers, and who leads each partition. It also creates the topics that a producer asks about.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::*;
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use logboom_raft::cluster::{self, Configs, OFFSETS_TOPIC, Placement, Request, Topic};
use logboom_storage::PartitionId;
use rustc_hash::FxHashSet;

use super::failure::error_code;
use super::partition::TopicKey;
use super::topology::{ALL_CLUSTER_OPERATIONS, ALL_TOPIC_OPERATIONS, Topology, broker_ids};
use super::{Context, admin, text};
use crate::broker::Broker;

/// Past this the client is told that the topic is unknown, and asks again.
const AUTO_CREATE_TIMEOUT_MS: i32 = 1000;
const FIRST_WITH_TOPIC_IDS: i16 = 12;

pub async fn handle(context: &Context, request: MetadataRequest) -> MetadataResponse {
    let broker = &context.broker;
    let topics = request.topics.as_deref().unwrap_or_default();
    if context.version < FIRST_WITH_TOPIC_IDS && topics.iter().any(|it| it.name.is_none() || !it.topic_id.is_nil()) {
        return refuse_ids(topics);
    }
    // Null means every topic, and so does an empty list in version 0.
    let asked = request.topics.filter(|topics| context.version > 0 || !topics.is_empty()).map(|topics| {
        let mut seen = FxHashSet::default();
        let keys = topics.iter().map(|topic| {
            let by_id = context.version >= FIRST_WITH_TOPIC_IDS && !topic.topic_id.is_nil();
            TopicKey::new(by_id, &topic.name.clone().unwrap_or_default(), topic.topic_id)
        });
        keys.filter(|key| seen.insert(key.clone())).collect::<Vec<TopicKey>>()
    });
    let refused = match &asked {
        Some(keys) if request.allow_auto_topic_creation && broker.config.auto_create_topics => {
            create_missing(broker, keys).await
        }
        _ => BTreeMap::new(),
    };

    let image = broker.image();
    let topology = Topology::new(context, &image);
    let mut topics: Vec<MetadataResponseTopic> = match asked {
        None => image.topics().map(|topic| describe(&topology, topic)).collect(),
        Some(keys) => {
            let answer = |key: TopicKey| match key.find(&image) {
                Ok(topic) => describe(&topology, topic),
                Err(unknown) => missing(key, unknown, &refused),
            };
            keys.into_iter().map(answer).collect()
        }
    };
    if request.include_topic_authorized_operations {
        topics
            .iter_mut()
            .filter(|topic| topic.name.is_some())
            .for_each(|topic| topic.topic_authorized_operations = ALL_TOPIC_OPERATIONS);
    }
    let brokers = image.brokers.values().filter(|broker| !broker.fenced).filter_map(|broker| {
        let endpoint = broker.endpoint(&context.listener)?;
        let listed = MetadataResponseBroker::default()
            .with_node_id(broker.id.0.into())
            .with_rack(broker.rack.as_ref().map(text));
        Some(listed.with_host(text(&endpoint.host)).with_port(endpoint.port.into()))
    });
    let mut response = MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(text(broker.quorum.cluster_id())))
        .with_controller_id(topology.controller())
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = ALL_CLUSTER_OPERATIONS;
    }
    response
}

/// Versions 10 and 11 have a field for a topic's id, which may not be used.
fn refuse_ids(asked: &[MetadataRequestTopic]) -> MetadataResponse {
    let refuse = |topic: &MetadataRequestTopic| {
        MetadataResponseTopic::default()
            .with_error_code(ResponseError::InvalidRequest.code())
            .with_name(Some(topic.name.clone().unwrap_or_default()))
            .with_topic_id(topic.topic_id)
    };
    MetadataResponse::default().with_topics(asked.iter().map(refuse).collect())
}

/// Returns the refusals that asking again would not cure.
async fn create_missing(broker: &Broker, keys: &[TopicKey]) -> BTreeMap<TopicName, ResponseError> {
    let image = broker.image();
    let names = keys.iter().filter_map(|key| match key {
        TopicKey::Name(name) if image.topic_named(name).is_none() && cluster::check_topic_name(name).is_ok() => {
            Some(name)
        }
        _ => None,
    });
    let names: Vec<&TopicName> = names.collect();
    let create = |name: &&TopicName| {
        if name.as_str() == OFFSETS_TOPIC {
            return Ok(Request::ShowOffsetsTopic);
        }
        let (partitions, replication_factor) =
            (broker.config.default_partitions, broker.default_replication_factor(&image));
        let placement = Placement::Spread { partitions, replication_factor };
        Ok(Request::CreateTopic {
            id: broker.new_topic_id(),
            name: name.to_string(),
            placement,
            configs: Configs::new(),
        })
    };
    let changes = names.iter().map(create).collect();
    let outcomes = admin::change_all(broker, changes, false, admin::deadline(AUTO_CREATE_TIMEOUT_MS)).await;
    let refusals =
        names.into_iter().zip(outcomes).filter_map(|(name, outcome)| Some((name.clone(), outcome.err()?.code)));
    refusals
        .filter(|(_, code)| !matches!(code, ResponseError::TopicAlreadyExists | ResponseError::RequestTimedOut))
        .collect()
}

fn missing(
    key: TopicKey,
    unknown: ResponseError,
    refused: &BTreeMap<TopicName, ResponseError>,
) -> MetadataResponseTopic {
    match key {
        TopicKey::Id(id) => {
            MetadataResponseTopic::default().with_error_code(unknown.code()).with_name(None).with_topic_id(id)
        }
        TopicKey::Name(name) => {
            let invalid = cluster::check_topic_name(&name).err().map(|_| ResponseError::InvalidTopicException);
            let error = invalid.or(refused.get(&name).copied()).unwrap_or(unknown);
            MetadataResponseTopic::default().with_error_code(error.code()).with_name(Some(name))
        }
    }
}

fn describe(topology: &Topology, topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.partitions.iter().map(|(&index, partition)| {
        let leader = topology.leader(PartitionId { topic: topic.id, index }, partition);
        MetadataResponsePartition::default()
            .with_error_code(error_code(&leader))
            .with_partition_index(index)
            .with_leader_id(leader.unwrap_or(BrokerId(-1)))
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_isr_nodes(broker_ids(&partition.isr))
            .with_offline_replicas(topology.offline_replicas(partition))
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}
