//! The admin client.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::ApiKey;
use logboom_client::admin::*;
use logboom_client::producer::TransactionalProducer;
use logboom_client::{Committed, Config, Consumer, ConsumerConfig, Position, ProducerRecord, TopicPartition};

use crate::consumer_groups::{Member, settle};
use crate::harness::{Cluster, bulky, eventually, patiently, test_name};
use crate::producer::config;

/// Each item's error, in order of name.
fn errors<K, T>(results: Each<K, T>) -> Vec<Option<ResponseError>> {
    results.into_values().map(|result| result.err().map(|error| error.code().expect("a refusal"))).collect()
}

#[tokio::test]
async fn one_bad_topic_spoils_no_other() {
    let cluster = Cluster::lone().await;
    let admin = Admin::from(cluster.client());
    let names = ["a", "b", "c"].map(|end| format!("{}-{end}", test_name()));
    let [a, b, c] = names.each_ref().map(|name| NewTopic::new(name).partitions(2));

    let created = admin.create_topics(&[a, b.replicas(99), c.config("retention.ms", "soon")]).await;
    let id = created[&names[0]].clone().unwrap();
    assert_eq!(errors(created), [None, Some(InvalidReplicationFactor), Some(InvalidConfig)]);

    let growth = names.iter().map(|name| (name.clone(), NewPartitions { total: 3, assignment: None })).collect();
    let only_the_first = [None, Some(UnknownTopicOrPartition), Some(UnknownTopicOrPartition)];
    assert_eq!(errors(admin.create_partitions(&growth).await), only_the_first);

    let grown = async || admin.list_topics().await.unwrap().remove(&names[0]).filter(|it| it.partitions.len() == 3);
    assert_eq!(eventually("the topic has grown", grown).await.id, id);
    assert_eq!(errors(admin.delete_topics(&names).await), only_the_first);
}

#[tokio::test]
async fn a_description_is_gathered_from_its_pages() {
    // More than one page holds, in a cluster of its own: Kafka takes long to make this many.
    let cluster = Cluster::start(1, &[]).await;
    let admin = Admin::from(cluster.client());
    let topics = [NewTopic::new("a").partitions(2001), NewTopic::new("c").partitions(1)];
    assert_eq!(errors(admin.create_topics(&topics).await), [None, None]);

    let described = admin.describe_topics(&["c", "a", "b", "a"]).await;
    assert!(described["a"].as_ref().unwrap().partitions.iter().map(|it| it.partition).eq(0..2001));
    assert_eq!(described["c"].as_ref().unwrap().partitions[0].elr, Some(Vec::new()));
    assert_eq!(errors(described), [None, Some(UnknownTopicOrPartition), None]);
}

#[tokio::test]
async fn configs_change_one_by_one() {
    let cluster = Cluster::lone().await;
    let admin = Admin::from(cluster.client());
    let name = cluster.topic(|topic| topic.config("retention.ms", "90000000")).await.name.topic;
    let (topic, missing) = (Resource::Topic(name.clone()), Resource::Topic(format!("{name}-missing")));
    let changes = vec![
        ("retention.ms".to_owned(), ConfigChange::Delete),
        ("segment.bytes".to_owned(), ConfigChange::Set("2000000".into())),
        ("cleanup.policy".to_owned(), ConfigChange::Append("delete".into())),
    ];
    let changes = BTreeMap::from([(topic.clone(), changes.clone()), (missing, changes)]);
    assert_eq!(errors(admin.alter_configs(&changes).await), [None, Some(UnknownTopicOrPartition)]);

    let own = async || {
        let configs = admin.describe_configs(std::slice::from_ref(&topic)).await.remove(&topic)?.unwrap();
        let own = configs.into_iter().filter(|config| config.source == ConfigSource::Topic);
        let mut own: Vec<_> = own.map(|config| format!("{}={}", config.name, config.value.unwrap())).collect();
        own.sort();
        (own == ["cleanup.policy=delete", "segment.bytes=2000000"]).then_some(())
    };
    eventually("the changes show", own).await;
}

#[tokio::test]
async fn each_broker_tells_of_itself() {
    let cluster = Cluster::lone().await;
    let admin = Admin::from(cluster.client());
    let described = admin.describe_cluster().await.unwrap();
    let served = admin.api_versions(&described).await;
    for &id in described.brokers.keys() {
        let configs = admin.describe_configs(&[Resource::Broker(id), Resource::Broker(999)]).await;
        let node_id = configs[&Resource::Broker(id)].as_ref().unwrap().iter().find(|it| it.name == "node.id");
        assert_eq!(node_id.unwrap().value, Some(id.to_string()));
        assert!(configs[&Resource::Broker(999)].as_ref().unwrap_err().to_string().contains("999"));
        assert_eq!(served[&id].as_ref().unwrap()[&(ApiKey::Fetch as i16)], 4..=18);
    }
    let quorum = admin.describe_quorum().await.unwrap();
    let leader = quorum.voters.iter().find(|voter| voter.id == quorum.leader).unwrap();
    assert!(described.brokers.contains_key(&leader.id) && leader.log_end_offset > 0);
}

#[tokio::test]
async fn offsets_are_listed_moved_and_deleted_with_their_group() {
    let cluster = Cluster::lone().await;
    let admin = Admin::from(cluster.client());
    let partition = cluster.topic(|topic| topic.partitions(1)).await.name;
    cluster.write(&partition, &["a", "b", "c"]).await;
    let ends =
        admin.list_offsets(&[partition.clone(), TopicPartition::new(&partition.topic, 7)], Position::Latest).await;
    assert_eq!(ends[&partition].clone().unwrap().unwrap().offset, 3);
    assert_eq!(errors(ends), [None, Some(UnknownTopicOrPartition)]);

    let groups = [test_name(), format!("{}-missing", test_name())];
    let offsets = BTreeMap::from([(partition, Committed::from(2))]);
    assert_eq!(errors(admin.alter_group_offsets(&[(groups[0].clone(), offsets.clone())].into()).await), [None]);
    assert_eq!(Vec::from_iter(admin.group_offsets(&groups).await.into_values()), [Ok(offsets), Ok(BTreeMap::new())]);
    assert!(admin.list_groups().await.unwrap()[&groups[0]].is_of_consumers());
    let described = admin.describe_groups(&groups).await;
    assert_eq!(described[&groups[0]].as_ref().unwrap().state, "Empty");
    assert_eq!(errors(described), [None, Some(GroupIdNotFound)]);

    assert_eq!(errors(admin.delete_groups(&groups).await), [None, Some(GroupIdNotFound)]);
    assert!(!admin.list_groups().await.unwrap().contains_key(&groups[0]));
}

#[tokio::test]
async fn calls_outlast_the_death_of_a_broker() {
    let mut cluster = Cluster::start(3, &[]).await;
    let admin = Admin::from(cluster.client());
    let topic = cluster.topic(|topic| topic.partitions(3).replicas(3)).await.name.topic;
    let partitions = [0, 1, 2].map(|index| TopicPartition::new(&topic, index));
    let offsets = BTreeMap::from([(partitions[0].clone(), Committed::from(0))]);
    let groups: BTreeMap<_, _> = (0..20).map(|n| (format!("group-{n}"), offsets.clone())).collect();
    assert_eq!(errors(admin.alter_group_offsets(&groups).await), [None; 20]);

    let controller = cluster.controller().await;
    cluster.node(controller).kill().await;
    let ids = Vec::from_iter(groups.keys());
    let (ends, described) =
        tokio::join!(admin.list_offsets(&partitions, Position::Latest), admin.describe_groups(&ids));
    assert_eq!((errors(ends), errors(described)), (vec![None; 3], vec![None; 20]));
    assert_eq!(admin.list_groups().await.unwrap().len(), 20);
}

#[tokio::test]
async fn records_are_deleted_partition_by_partition() {
    let cluster = Cluster::lone().await;
    let admin = Admin::from(cluster.client());
    let topic = cluster.topic(|topic| topic.partitions(3)).await.name.topic;
    let partitions = [0, 1, 2, 3].map(|index| TopicPartition::new(&topic, index));
    for partition in &partitions[..3] {
        cluster.write(partition, &["a", "b", "c"]).await;
    }
    let starts = admin.delete_records(&partitions.iter().cloned().zip([2, -1, 4, 0]).collect()).await;
    assert_eq!([&starts[&partitions[0]], &starts[&partitions[1]]], [&Ok(2), &Ok(3)]);
    assert_eq!(errors(starts), [None, None, Some(OffsetOutOfRange), Some(UnknownTopicOrPartition)]);
    let earliest = admin.list_offsets(&partitions[..3], Position::Earliest).await;
    assert!(earliest.into_values().map(|start| start.unwrap().unwrap().offset).eq([2, 3, 0]));
}

#[tokio::test]
async fn a_broker_tells_what_its_replicas_take() {
    let cluster = Cluster::lone().await;
    let admin = Admin::from(cluster.client());
    let partition = cluster.topic(|topic| topic.partitions(1)).await;
    let batch = bulky(1000);
    partition.produce(batch.clone()).await;
    let mut dirs = admin.describe_log_dirs(&[1, 999]).await;
    assert!(dirs[&999].as_ref().unwrap_err().to_string().contains("999"));
    let dir = dirs.remove(&1).unwrap().unwrap().remove(0);
    assert_eq!(dir.replicas[&partition.name].bytes, batch.len() as i64);
    assert!(dir.error.is_none() && dir.usable_bytes.is_some() && dir.usable_bytes <= dir.total_bytes);
}

#[tokio::test]
async fn an_election_that_is_not_needed_is_not_tried_again() {
    let cluster = Cluster::lone().await;
    let admin = Admin::from(cluster.client());
    let led = cluster.topic(|topic| topic.partitions(1)).await.name;
    let partitions = [led.clone(), TopicPartition::new(&led.topic, 7)];
    for election in [Election::Preferred, Election::Unclean] {
        let results = patiently("the call ends", admin.elect_leaders(election, &partitions)).await;
        assert_eq!(errors(results), [Some(ElectionNotNeeded), Some(UnknownTopicOrPartition)]);
    }
    assert!(!admin.elect_all_leaders(Election::Preferred).await.unwrap().contains_key(&led));
}

#[tokio::test]
async fn only_offsets_that_no_member_needs_are_deleted() {
    let cluster = Cluster::lone().await;
    let (admin, group) = (Admin::from(cluster.client()), test_name());
    let read = cluster.topic(|topic| topic.partitions(1)).await.name;
    let unread = cluster.create(NewTopic::new(&format!("{group}-unread"))).await.name;
    let both = [read.clone(), unread];
    assert_eq!(admin.delete_group_offsets(&group, &both).await.unwrap_err().code(), Some(GroupIdNotFound));

    let offsets = both.iter().map(|partition| (partition.clone(), Committed::from(0))).collect();
    assert_eq!(errors(admin.alter_group_offsets(&[(group.clone(), offsets)].into()).await), [None]);
    let mut members = [Member::new(&cluster, &[])];
    settle(&mut members, 1).await;
    assert_eq!(errors(admin.delete_group_offsets(&group, &both).await.unwrap()), [Some(GroupSubscribedToTopic), None]);
    assert!(single(admin.group_offsets(&[&group]).await).unwrap().into_keys().eq([read]));
}

#[tokio::test]
async fn a_group_of_the_newer_protocol_is_listed_and_described_with_its_epochs() {
    let cluster = Cluster::lone().await;
    let (admin, group) = (Admin::from(cluster.client()), test_name());
    let partition = cluster.topic(|topic| topic.partitions(1)).await.name;
    let mut config = ConsumerConfig { group_id: Some(group.clone()), ..ConsumerConfig::new(cluster.addresses()) };
    config.set("group.protocol", "consumer").unwrap();
    let mut consumer = Consumer::new(config).unwrap();
    consumer.subscribe([test_name()]).unwrap();
    let settled = async || {
        consumer.poll(Duration::from_millis(10)).await.unwrap();
        let described = single(admin.describe_groups(&[&group]).await).ok()?;
        described.members.iter().any(|member| !member.assignment.is_empty()).then_some(described)
    };
    let described = eventually("the member has its partition", settled).await;
    let member = &described.members[0];
    assert_eq!((described.assignor.as_str(), member.upgraded), ("uniform", Some(true)));
    assert!(member.epoch > Some(0) && member.epoch == described.target_epoch);
    assert_eq!([&member.assignment, &member.target_assignment], [&[partition].into(); 2]);
    assert_eq!(admin.list_groups().await.unwrap()[&group].kind, "consumer");
}

#[tokio::test]
async fn a_group_has_configs_before_it_has_members() {
    let cluster = Cluster::lone().await;
    let (admin, group) = (Admin::from(cluster.client()), Resource::Group(test_name()));
    let set = |value: &str| {
        [(group.clone(), vec![("consumer.session.timeout.ms".to_owned(), ConfigChange::Set(value.into()))])].into()
    };
    assert_eq!(errors(admin.alter_configs(&set("soon")).await), [Some(InvalidConfig)]);
    assert_eq!(errors(admin.alter_configs(&set("50000")).await), [None]);
    let listed = async || admin.list_config_resources(ResourceKind::Group).await.unwrap().take(&group);
    let configs = single(admin.describe_configs(&[eventually("the group is listed", listed).await]).await).unwrap();
    let own = configs.into_iter().filter(|config| config.source == ConfigSource::Group);
    assert!(own.map(|config| config.value.unwrap()).eq(["50000"]));
    assert_eq!(admin.list_config_resources(ResourceKind::Broker).await, Ok([Resource::Broker(1)].into()));
}

#[tokio::test]
async fn a_feature_is_lowered_only_on_purpose() {
    let cluster = Cluster::lone().await;
    let admin = Admin::from(cluster.client());
    let lower = BTreeMap::from([("transaction.version".to_owned(), 1)]);
    let refused = admin.update_features(&lower, FeatureChange::Upgrade, false).await;
    assert_eq!(errors(refused), [Some(InvalidUpdateVersion)]);
    assert_eq!(errors(admin.update_features(&lower, FeatureChange::Downgrade, true).await), [None]);
    let features = admin.describe_features(Some(1)).await.unwrap();
    assert_eq!((&features.supported["transaction.version"], features.finalized["transaction.version"]), (&(0..=2), 2));
}

/// A producer whose transactional id is the test's name.
fn transactional(cluster: &Cluster) -> TransactionalProducer {
    TransactionalProducer::new(config(cluster, &[("transactional.id", &test_name())])).unwrap()
}

async fn only_producer(admin: &Admin, partition: &TopicPartition) -> ActiveProducer {
    let producers = single(admin.describe_producers(std::slice::from_ref(partition), None).await).unwrap();
    <[_; 1]>::try_from(producers).unwrap()[0]
}

#[tokio::test]
async fn an_open_transaction_is_seen_from_both_sides_and_ends_when_its_producer_is_fenced() {
    let cluster = Cluster::lone().await;
    let (admin, id) = (Admin::from(cluster.client()), test_name());
    let partition = cluster.topic(|topic| topic.partitions(1)).await.name;
    let mut producer = transactional(&cluster);
    let transaction = producer.begin().await.unwrap();
    transaction.send(ProducerRecord::to(&id).value("open")).await.unwrap().await.unwrap();

    let described = admin.describe_transactions(&[&id, &format!("{id}-missing")]).await;
    let open = described[&id].clone().unwrap();
    assert_eq!(errors(described), [None, Some(TransactionalIdNotFound)]);
    assert_eq!((open.coordinator, open.state.as_str(), &open.partitions), (1, "Ongoing", &[partition.clone()].into()));
    let seen = only_producer(&admin, &partition).await;
    assert_eq!((seen.producer_id, seen.transaction_start_offset), (open.producer_id, Some(0)));

    let ours = || TransactionFilter { producer_ids: vec![open.producer_id], ..TransactionFilter::default() };
    for (filter, listed) in [
        (TransactionFilter { states: vec!["Ongoing".into()], pattern: Some("admin-.*".into()), ..ours() }, Ok(1)),
        (TransactionFilter { states: vec!["Empty".into()], ..ours() }, Ok(0)),
        (TransactionFilter { longer_than: Some(Duration::MAX), ..ours() }, Ok(0)),
        (TransactionFilter { pattern: Some("admin".into()), ..ours() }, Ok(0)),
        (TransactionFilter { pattern: Some("(".into()), ..ours() }, Err(Some(InvalidRegularExpression))),
        (TransactionFilter { states: vec!["Open".into()], ..ours() }, Err(Some(InvalidRequest))),
    ] {
        let found = admin.list_transactions(&filter).await;
        assert_eq!(found.map(|found| found.len()).map_err(|error| error.code()), listed, "{filter:?}");
    }

    let (producer_id, epoch) = single(admin.fence_producers(&[&id]).await).unwrap();
    assert!(producer_id == open.producer_id && epoch > open.producer_epoch);
    assert_eq!(only_producer(&admin, &partition).await.transaction_start_offset, None);
    assert!(transaction.commit().await.unwrap_err().cause().is_fatal());
}

#[tokio::test]
async fn an_abort_in_one_partition_takes_the_producers_own_epoch() {
    let cluster = Cluster::lone().await;
    let admin = Admin::from(cluster.client());
    let partition = cluster.topic(|topic| topic.partitions(1)).await.name;
    admin.force_terminate_transaction(&test_name()).await.unwrap();
    let mut producer = transactional(&cluster);
    let transaction = producer.begin().await.unwrap();
    transaction.send(ProducerRecord::to(&partition.topic).value("open")).await.unwrap().await.unwrap();

    let ActiveProducer { producer_id, producer_epoch, .. } = only_producer(&admin, &partition).await;
    let abort = Abort { producer_id, producer_epoch, coordinator_epoch: 0 };
    let stale = admin.abort_transaction(&partition, Abort { producer_epoch: producer_epoch - 1, ..abort }).await;
    assert_eq!(stale.unwrap_err().code(), Some(InvalidProducerEpoch));
    assert_eq!(only_producer(&admin, &partition).await.transaction_start_offset, Some(0));
    admin.abort_transaction(&partition, abort).await.unwrap();
    assert_eq!(only_producer(&admin, &partition).await.transaction_start_offset, None);
}
