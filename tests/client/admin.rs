//! The admin client.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::ApiKey;
use logboom_client::admin::{ConfigChange, ConfigSource, Each, NewPartitions, Resource};
use logboom_client::{Admin, Committed, NewTopic, Position, TopicPartition};

use crate::harness::{Cluster, eventually, test_name};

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
