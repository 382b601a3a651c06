//! Reading and changing settings.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest, alter_configs_request,
    incremental_alter_configs_request,
};
use logboom_client::{Connection, text};

use crate::harness::*;

// Kinds of resource.
pub const TOPIC: i8 = 2;
const BROKER: i8 = 4;

// Where a value comes from.
const FROM_TOPIC: i8 = 1;
const FROM_NODE: i8 = 4;
const FROM_DEFAULT: i8 = 5;

pub enum Operation {
    Set,
    Delete,
    Append,
    Subtract,
}

pub fn describe(kind: i8, name: &str) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)])
}

pub fn replace(topic: &str, key: &str, value: &str) -> AlterConfigsRequest {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let config = AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)));
    let resource = AlterConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text(topic));
    AlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])])
}

pub fn alter(topic: &str, key: &str, operation: Operation, value: &str) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let config = AlterableConfig::default().with_name(text(key)).with_config_operation(operation as i8);
    let resource = AlterConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text(topic));
    let resource = resource.with_configs(vec![config.with_value(Some(text(value)))]);
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

/// A setting's value and source.
pub async fn setting(connection: &Connection, kind: i8, name: &str, key: &str) -> (String, i8) {
    let configs = connection.send(&describe(kind, name)).await.unwrap().results.remove(0).configs;
    let config =
        configs.into_iter().find(|config| *config.name == *key).unwrap_or_else(|| panic!("{key} is not listed"));
    (config.value.unwrap().to_string(), config.config_source)
}

pub async fn outcome(connection: &Connection, request: IncrementalAlterConfigsRequest) -> Option<ResponseError> {
    let reply = connection.send(&request).await.unwrap().responses.remove(0);
    assert!(reply.error_code == 0 || reply.error_message.is_some_and(|sentence| sentence.contains(' ')));
    error(reply.error_code)
}

#[tokio::test]
async fn a_topic_lists_kafkas_defaults_and_its_own_overrides() {
    let cluster = Cluster::lone().await;
    // What Kafka Streams sets on a windowed store's changelog.
    let overrides = [
        ("cleanup.policy", "compact,delete"),
        ("retention.ms", "-1"),
        ("segment.bytes", "52428800"),
        ("min.compaction.lag.ms", "60000"),
        ("message.timestamp.type", "CreateTime"),
    ];
    let changelog =
        cluster.topic(|topic| overrides.iter().fold(topic, |topic, (key, value)| topic.config(key, value))).await;
    let connection = &changelog.connection;
    for (key, value) in overrides {
        assert_eq!(setting(connection, TOPIC, &changelog.name.topic, key).await, (value.into(), FROM_TOPIC));
    }
    let plain = cluster.create(logboom_client::NewTopic::new(&format!("{}-plain", test_name()))).await;
    let defaults = [
        ("cleanup.policy", "delete"),
        ("compression.type", "producer"),
        ("delete.retention.ms", "86400000"),
        ("max.message.bytes", "1048588"),
        ("message.timestamp.type", "CreateTime"),
        ("retention.bytes", "-1"),
        ("retention.ms", "604800000"),
        ("segment.bytes", "1073741824"),
        ("segment.ms", "604800000"),
        ("unclean.leader.election.enable", "false"),
    ];
    for (key, value) in defaults {
        assert_eq!(setting(connection, TOPIC, &plain.name.topic, key).await, (value.into(), FROM_DEFAULT), "{key}");
    }

    let mut just_one = describe(TOPIC, &plain.name.topic);
    just_one.resources[0].configuration_keys = Some(vec![text("retention.ms")]);
    assert_eq!(connection.send(&just_one).await.unwrap().results[0].configs.len(), 1);
    let unknown = connection.send(&describe(TOPIC, "never-made")).await.unwrap();
    assert_eq!(error(unknown.results[0].error_code), Some(UnknownTopicOrPartition));
}

#[tokio::test]
async fn logbooms_own_defaults_are_reported() {
    let cluster = Cluster::start(3, &["log.retention.ms=5000000"]).await;
    let Partition { name, connection, .. } = cluster.topic(|topic| topic).await;
    assert_eq!(setting(&connection, TOPIC, &name.topic, "min.insync.replicas").await.0, "2");
    assert_eq!(setting(&connection, TOPIC, &name.topic, "flush.before.ack").await.0, "true");
    assert_eq!(setting(&connection, TOPIC, &name.topic, "retention.ms").await, ("5000000".into(), FROM_NODE));
    let pair = cluster.create(logboom_client::NewTopic::new("pair").replicas(2)).await;
    assert_eq!(setting(&connection, TOPIC, &pair.name.topic, "min.insync.replicas").await.0, "1");
}

#[tokio::test]
async fn a_broker_describes_itself() {
    let cluster = Cluster::lone().await;
    let connection = cluster.connect().await;
    for key in ["auto.create.topics.enable", "delete.topic.enable"] {
        assert_eq!(setting(&connection, BROKER, "1", key).await, ("true".into(), FROM_DEFAULT));
    }
    assert_eq!(setting(&connection, BROKER, "1", "node.id").await, ("1".into(), FROM_NODE));
}

#[tokio::test]
async fn a_change_shows_on_every_broker_at_once_and_survives_a_restart() {
    let mut cluster = Cluster::start(3, &[]).await;
    let topic = cluster.topic(|topic| topic.config("retention.ms", "1000000")).await.name.topic;
    let steps = [
        (Operation::Set, "compact", "compact", FROM_TOPIC),
        (Operation::Append, "delete", "compact,delete", FROM_TOPIC),
        (Operation::Subtract, "compact", "delete", FROM_TOPIC),
        (Operation::Delete, "", "delete", FROM_DEFAULT),
    ];
    for ((operation, operand, value, source), node) in steps.into_iter().zip(cluster.nodes.iter().cycle()) {
        assert_eq!(outcome(&node.connect().await, alter(&topic, "cleanup.policy", operation, operand)).await, None);
        for node in &cluster.nodes {
            assert_eq!(setting(&node.connect().await, TOPIC, &topic, "cleanup.policy").await, (value.into(), source));
        }
    }
    let connection = cluster.connect().await;
    assert_eq!(setting(&connection, TOPIC, &topic, "retention.ms").await.1, FROM_TOPIC);
    assert_eq!(connection.send(&replace(&topic, "segment.ms", "2000000")).await.unwrap().responses[0].error_code, 0);

    cluster.kill_all().await;
    cluster.start_all().await;
    let connection = cluster.connect().await;
    assert_eq!(setting(&connection, TOPIC, &topic, "segment.ms").await, ("2000000".into(), FROM_TOPIC));
    assert_eq!(setting(&connection, TOPIC, &topic, "retention.ms").await.1, FROM_DEFAULT, "AlterConfigs replaces all");
}

#[tokio::test]
async fn a_bad_change_gets_kafkas_code_and_a_sentence() {
    let cluster = Cluster::lone().await;
    let Partition { name, connection, .. } = cluster.topic(|topic| topic).await;
    let cases = [
        (alter(&name.topic, "no.such.setting", Operation::Set, "1"), Some(InvalidConfig)),
        (alter(&name.topic, "retention.ms", Operation::Set, "soon"), Some(InvalidConfig)),
        (alter(&name.topic, "retention.ms", Operation::Set, "-2"), Some(InvalidConfig)),
        (alter(&name.topic, "retention.ms", Operation::Append, "1"), Some(InvalidConfig)),
        (alter("never-made", "retention.ms", Operation::Set, "1"), Some(UnknownTopicOrPartition)),
        (alter(&name.topic, "retention.ms", Operation::Set, "1").with_validate_only(true), None),
    ];
    for (request, expected) in cases {
        assert_eq!(outcome(&connection, request.clone()).await, expected, "{request:?}");
    }
    let replaced = connection.send(&replace(&name.topic, "no.such.setting", "1")).await.unwrap();
    assert_eq!(error(replaced.responses[0].error_code), Some(InvalidConfig));
    assert_eq!(setting(&connection, TOPIC, &name.topic, "retention.ms").await.1, FROM_DEFAULT);
}

#[tokio::test]
async fn a_change_reaches_a_partition_that_is_in_use() {
    let cluster = Cluster::start(1, &[]).await;
    let partition = cluster.topic(|topic| topic).await;
    partition.write(bulky(2000)).await;
    let change = alter(&partition.name.topic, "max.message.bytes", Operation::Set, "1000");
    assert_eq!(outcome(&partition.connection, change).await, None);
    assert_eq!(error(partition.produce(bulky(2000)).await.error_code), Some(MessageTooLarge));
}
