//! The configs of brokers and groups, and the list of all that has configs.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::ListConfigResourcesRequest;
use logboom::chaos::workload::records::Sequence;
use logboom_client::Connection;
use logboom_client::env::Env;

use super::{BROKER, BROKER_LOGGER, GROUP, change, set};
use crate::configs::{Operation, TOPIC, describe, replace, setting};
use crate::harness::*;

const SESSION: &str = "consumer.session.timeout.ms";

async fn listed(connection: &Connection, kinds: &[i8]) -> Vec<(i8, String)> {
    let request = ListConfigResourcesRequest::default().with_resource_types(kinds.to_vec());
    let resources = connection.send(&request).await.unwrap().config_resources;
    resources.iter().map(|it| (it.resource_type, it.resource_name.to_string())).collect()
}

#[tokio::test]
async fn a_bad_change_gets_kafkas_code() {
    let cluster = Cluster::lone().await;
    let Partition { name, connection, .. } = cluster.topic(|topic| topic.config("min.compaction.lag.ms", "100")).await;
    let (topic, group) = ((TOPIC, &*name.topic), (GROUP, &*name.topic));
    for (resource, pair, expected) in [
        (group, (SESSION, "5"), InvalidConfig),
        (group, (SESSION, "soon"), InvalidConfig),
        (group, ("consumer.heartbeat.interval.ms", "99999"), InvalidConfig),
        (group, ("retention.ms", "5"), InvalidConfig),
        ((GROUP, ""), (SESSION, "50000"), InvalidRequest),
        ((TOPIC, ""), ("retention.ms", "5"), InvalidRequest),
        (topic, ("max.compaction.lag.ms", "10"), InvalidConfig),
        (topic, ("compression.gzip.level", "0"), InvalidConfig),
        (topic, ("leader.replication.throttled.replicas", "0:1,*"), InvalidConfig),
        (topic, ("remote.storage.enable", "true"), InvalidConfig),
        ((BROKER, "1"), ("log.dirs", "elsewhere"), InvalidRequest),
        ((BROKER, "1"), ("log.retention.ms", "soon"), InvalidRequest),
        ((BROKER, "1"), ("min.insync.replicas", "1"), InvalidConfig),
        ((BROKER_LOGGER, "1"), ("no.such.logger", "INFO"), InvalidConfig),
        ((BROKER_LOGGER, "1"), ("root", "LOUD"), InvalidConfig),
        ((BROKER_LOGGER, "2"), ("root", "INFO"), InvalidRequest),
        ((BROKER, ""), ("broker.session.timeout.ms", "10000"), InvalidRequest),
        ((BROKER, ""), ("leader.replication.throttled.rate", "-1"), InvalidRequest),
    ] {
        assert_eq!(change(&connection, resource, Operation::Set, pair).await, Some(expected), "{resource:?} {pair:?}");
    }
    assert_eq!(change(&connection, topic, Operation::Delete, ("no.such.setting", "")).await, None);
}

#[tokio::test]
async fn a_group_has_configs_before_it_exists() {
    let cluster = Cluster::start(1, &[]).await;
    let Partition { name, connection, .. } = cluster.topic(|topic| topic).await;
    assert_eq!(setting(&connection, GROUP, "g", SESSION).await, ("45000".into(), 5));
    set(&connection, (GROUP, "g"), SESSION, "50000").await;
    assert_eq!(setting(&connection, GROUP, "g", SESSION).await, ("50000".into(), 8));
    assert_eq!(listed(&connection, &[BROKER, GROUP]).await, [(GROUP, "g".into()), (BROKER, "1".into())]);
    assert!(listed(&connection, &[]).await.contains(&(TOPIC, name.topic.clone())));

    let mut all = replace("g", "consumer.heartbeat.interval.ms", "6000");
    all.resources[0].resource_type = GROUP;
    assert_eq!(connection.send(&all).await.unwrap().responses[0].error_code, 0);
    assert_eq!(setting(&connection, GROUP, "g", SESSION).await.1, 5);
    assert_eq!(
        change(&connection, (GROUP, "g"), Operation::Delete, ("consumer.heartbeat.interval.ms", "")).await,
        None
    );
    assert_eq!(listed(&connection, &[GROUP]).await, []);

    let request = ListConfigResourcesRequest::default();
    assert_eq!(connection.send_at(0, &request).await.unwrap().config_resources, []);
    let unknown = connection.send(&request.with_resource_types(vec![3])).await.unwrap();
    assert_eq!(error(unknown.error_code), Some(UnsupportedVersion));
}

#[tokio::test]
async fn a_brokers_value_wins_over_the_clusters_and_both_over_the_file() {
    let cluster = Cluster::start(1, &["message.max.bytes=9000"]).await;
    let partition = cluster.topic(|topic| topic).await;
    let (connection, key) = (&partition.connection, "message.max.bytes");
    set(connection, (BROKER, ""), key, "1000").await;
    assert_eq!(error(partition.produce(bulky(2000)).await.error_code), Some(MessageTooLarge));
    set(connection, (BROKER, "1"), key, "3000").await;
    partition.write(bulky(2000)).await;

    let request = describe(TOPIC, &partition.name.topic).with_include_synonyms(true);
    let configs = connection.send(&request).await.unwrap().results.remove(0).configs;
    let synonyms = &configs.iter().find(|it| *it.name == *"max.message.bytes").unwrap().synonyms;
    let synonyms = Vec::from_iter(synonyms.iter().map(|it| (&*it.name, it.value.as_deref().unwrap(), it.source)));
    assert_eq!(synonyms, [(key, "3000", 2), (key, "1000", 3), (key, "9000", 4), (key, "1048588", 5)]);
    assert_eq!(setting(connection, BROKER, "", key).await, ("1000".into(), 3));
}

#[tokio::test]
async fn the_limit_on_connections_changes_without_a_restart() {
    let cluster = Cluster::start(1, &[]).await;
    let connection = cluster.connect().await;
    set(&connection, (BROKER, "1"), "max.connections", "1").await;
    assert!(Connection::open(&Env::real(), connection.address()).await.is_err());
    assert_eq!(change(&connection, (BROKER, "1"), Operation::Delete, ("max.connections", "")).await, None);
    assert!(Connection::open(&Env::real(), connection.address()).await.is_ok());
}

#[tokio::test]
async fn broker_defaults_that_would_harm_every_topic_are_refused() {
    let cluster = Cluster::start(1, &[]).await;
    let connection = cluster.connect().await;
    set(&connection, (BROKER, ""), "log.cleaner.max.compaction.lag.ms", "1000").await;
    for (pair, expected) in
        [(("log.retention.ms", "0"), InvalidRequest), (("log.cleaner.min.compaction.lag.ms", "2000"), InvalidConfig)]
    {
        assert_eq!(change(&connection, (BROKER, ""), Operation::Set, pair).await, Some(expected));
    }
}

#[tokio::test]
async fn a_setting_that_only_kafka_needs_is_taken_but_its_value_is_not_kept() {
    let mut cluster = Cluster::start(1, &[]).await;
    let connection = cluster.connect().await;
    set(&connection, (BROKER, "1"), "ssl.key.password", "hush").await;
    for (pair, expected) in
        [(("max.connections.per.ip", "0"), InvalidRequest), (("log.retension.ms", "1"), InvalidConfig)]
    {
        assert_eq!(change(&connection, (BROKER, "1"), Operation::Set, pair).await, Some(expected));
    }
    let configs = connection.send(&describe(BROKER, "1")).await.unwrap().results.remove(0).configs;
    let entry = configs.iter().find(|it| *it.name == *"ssl.key.password").unwrap();
    assert_eq!((&entry.value, entry.is_sensitive, entry.config_source), (&None, true, 2));
    assert!(!cluster.node(1).process().log().contains("hush"));
}

#[tokio::test]
async fn the_log_level_changes_without_a_restart() {
    let mut cluster = Cluster::start(1, &[]).await;
    let connection = cluster.connect().await;
    for (level, topic) in [("WARN", "unsaid"), ("INFO", "announced")] {
        set(&connection, (BROKER_LOGGER, "1"), "root", level).await;
        assert_eq!(setting(&connection, BROKER_LOGGER, "1", "root").await, (level.into(), 6));
        cluster.create(logboom_client::NewTopic::new(topic)).await;
    }
    cluster.node(1).process().logs(&["topic announced was created"]).await;
    assert!(!cluster.node(1).process().log().contains("unsaid"));
}

#[tokio::test]
async fn a_producer_is_forgotten_once_its_expiry_is_lowered() {
    let cluster = Cluster::start(1, &["log.retention.check.interval.ms=50"]).await;
    let partition = cluster.topic(|topic| topic).await;
    let first = init_producer_id(&cluster.client()).await.unwrap();
    partition.write(sequenced(first, &["a"])).await;
    let after_a_gap = sequenced(Sequence { first: 7, ..first }, &["b"]);
    assert_eq!(error(partition.produce(after_a_gap.clone()).await.error_code), Some(OutOfOrderSequenceNumber));
    set(&partition.connection, (BROKER, ""), "producer.id.expiration.ms", "1").await;
    let is_taken = async || (partition.produce(after_a_gap.clone()).await.error_code == 0).then_some(());
    eventually("the producer may start anywhere", is_taken).await;
}
