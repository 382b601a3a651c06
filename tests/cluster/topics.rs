//! Creating, describing, growing and deleting topics, and where their replicas go.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::create_partitions_request::{CreatePartitionsAssignment, CreatePartitionsTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeTopicPartitionsRequest, MetadataRequest,
};
use logboom_client::{Connection, Error, NewTopic, text};
use uuid::Uuid;

use crate::harness::*;

const TIMEOUT_MS: i32 = PATIENCE.as_millis() as i32;

fn create(topics: impl IntoIterator<Item = NewTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(topics.into_iter().map(|it| (&it).into()).collect())
}

/// `on` places the one partition that is added.
pub fn grow(topic: &str, count: i32, on: Option<&[i32]>) -> CreatePartitionsRequest {
    let placed =
        |on: &[i32]| CreatePartitionsAssignment::default().with_broker_ids(on.iter().map(|&id| id.into()).collect());
    let topic = CreatePartitionsTopic::default().with_name(text(topic)).with_count(count);
    let topic = topic.with_assignments(on.map(|on| vec![placed(on)]));
    CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS)
}

pub fn describe_partitions(topics: &[&str]) -> DescribeTopicPartitionsRequest {
    let topics = topics.iter().map(|topic| TopicRequest::default().with_name(text(topic)));
    DescribeTopicPartitionsRequest::default().with_topics(topics.collect())
}

/// Each partition's replicas, as this broker reports them right now.
async fn replicas(connection: &Connection, topic: &str) -> Vec<Vec<i32>> {
    let mut partitions = metadata(connection, &[topic]).await.topics.remove(0).partitions;
    partitions.sort_by_key(|partition| partition.partition_index);
    assert!(partitions.iter().all(|partition| partition.leader_id.0 >= 0), "a visible topic has leaders");
    partitions.iter().map(|partition| ids(&partition.replica_nodes)).collect()
}

#[track_caller]
fn assert_explained<T: std::fmt::Debug>(result: Result<T, Error>, expected: ResponseError) {
    match result {
        Err(Error::Refused { code, message: Some(message) }) if code == expected && message.contains(' ') => {}
        other => panic!("expected {expected} and a sentence, got {other:?}"),
    }
}

#[tokio::test]
async fn a_change_through_any_broker_shows_on_every_broker_at_once() {
    let cluster = Cluster::start(3, &[]).await;
    let connections = futures::future::join_all(cluster.nodes.iter().map(Node::connect)).await;
    let everywhere = async |topic: &str, partitions: usize| {
        for connection in &connections {
            assert_eq!(replicas(connection, topic).await.len(), partitions, "{topic} at {}", connection.address());
        }
    };
    for (round, connection) in connections.iter().cycle().take(9).enumerate() {
        let topic = format!("topic-{round}");
        assert_eq!(connection.send(&create([NewTopic::new(&topic)])).await.unwrap().topics[0].error_code, 0);
        everywhere(&topic, 1).await;
        assert_eq!(connection.send(&grow(&topic, 4, None)).await.unwrap().results[0].error_code, 0);
        everywhere(&topic, 4).await;
        cluster.client().delete_topic(&topic).await.unwrap();
        everywhere(&topic, 0).await;
    }
}

#[tokio::test]
async fn leaders_go_round_robin_from_a_random_start_and_followers_shift() {
    let cluster = Cluster::start(3, &[]).await;
    let connection = cluster.connect().await;
    cluster.create(NewTopic::new("wide").partitions(12)).await;
    let placed = replicas(&connection, "wide").await;
    assert!(placed.iter().all(|replicas| BTreeSet::from_iter(replicas).len() == 3), "three replicas by default");
    for turn in placed.chunks(3) {
        assert_eq!(turn.iter().map(|replicas| replicas[0]).collect::<BTreeSet<_>>().len(), 3, "{placed:?}");
    }
    let successions: BTreeSet<_> = placed.iter().map(|replicas| (replicas[0], replicas[1])).collect();
    assert_eq!(successions.len(), 6, "a dead broker's partitions go to both others: {placed:?}");

    let names: Vec<_> = (0..30).map(|number| format!("narrow-{number}")).collect();
    connection.send(&create(names.iter().map(|name| NewTopic::new(name)))).await.unwrap();
    let mut leaders = BTreeSet::new();
    for name in &names {
        leaders.insert(replicas(&connection, name).await[0][0]);
    }
    assert!(leaders.len() > 1, "every topic starts on {leaders:?}");
}

#[tokio::test]
async fn replicas_spread_across_racks() {
    let racks = BTreeMap::from([(1, "east"), (2, "east"), (3, "west")]);
    let mut cluster = Cluster::plan(1..=3, &[]);
    cluster.nodes.iter_mut().for_each(|node| node.settings.push(format!("broker.rack={}", racks[&node.id])));
    cluster.start_all().await;
    let connection = cluster.connect().await;
    for broker in metadata(&connection, &[]).await.brokers {
        assert_eq!(broker.rack.as_deref(), Some(racks[&broker.node_id.0]));
    }
    cluster.create(NewTopic::new("racked").partitions(12).replicas(2)).await;
    for replicas in replicas(&connection, "racked").await {
        assert_ne!(racks[&replicas[0]], racks[&replicas[1]]);
    }
}

#[tokio::test]
async fn an_explicit_assignment_is_kept() {
    let cluster = Cluster::start(3, &[]).await;
    let connection = cluster.connect().await;
    cluster.create(NewTopic::new("placed").partition_on(&[3, 1]).partition_on(&[2, 3])).await;
    assert_eq!(connection.send(&grow("placed", 3, Some(&[1, 2]))).await.unwrap().results[0].error_code, 0);
    assert_eq!(replicas(&connection, "placed").await, [[3, 1], [2, 3], [1, 2]]);
    assert_eq!(cluster.partition("placed", 2).await.write(batch(&["new"])).await, 0);
}

#[tokio::test]
async fn a_node_that_is_down_counts_toward_the_default_replication_factor() {
    let mut cluster = Cluster::start(3, &[]).await;
    cluster.node(3).stop().await;
    let partition = cluster.topic(|topic| topic).await;
    assert_eq!(replicas(&partition.connection, &partition.name.topic).await[0].len(), 3);
    assert_eq!(cluster.write(&partition.name, &["on two of three"]).await, 0);
}

#[tokio::test]
async fn a_bad_topic_gets_kafkas_code_and_a_sentence() {
    let cluster = Cluster::lone().await;
    let client = cluster.client();
    let taken = cluster.create(NewTopic::new("taken.name")).await.name.topic;
    let topic = || NewTopic::new(&test_name());
    let long = "n".repeat(250);
    let bad_names = ["", ".", "..", "a/b", "../escape", "white space", "line\nbreak", "naïve", &long, "taken_name"];
    let cases = [
        (topic().replicas(2), InvalidReplicationFactor),
        (topic().replicas(0), InvalidReplicationFactor),
        (topic().partitions(0), InvalidPartitions),
        (topic().partition_on(&[9]), InvalidReplicaAssignment),
        (topic().partition_on(&[1, 1]), InvalidReplicaAssignment),
        (topic().partition_on(&[]), InvalidReplicaAssignment),
        (topic().partition_on(&[1]).partitions(1), InvalidRequest),
        (topic().config("no.such.setting", "1"), InvalidConfig),
        (topic().config("retention.ms", "soon"), InvalidConfig),
        (topic().config("segment.bytes", "1000"), InvalidConfig),
        (topic().config("cleanup.policy", "shred"), InvalidConfig),
        (topic().config("min.insync.replicas", "0"), InvalidConfig),
        (NewTopic::new(&taken), TopicAlreadyExists),
    ];
    for (topic, expected) in cases.into_iter().chain(bad_names.map(|name| (NewTopic::new(name), InvalidTopicException)))
    {
        println!("{topic:?}");
        assert_explained(client.create_topic(topic).await, expected);
    }
    assert!(replicas(&cluster.connect().await, &test_name()).await.is_empty());
    // The longest name that is allowed must also fit the file system.
    assert_eq!(cluster.create(NewTopic::new(&long[1..])).await.write(batch(&["fits"])).await, 0);
    client.delete_topic(&long[1..]).await.unwrap();
}

#[tokio::test]
async fn an_absurd_partition_count_is_refused() {
    let cluster = Cluster::start(1, &[]).await;
    let partition = cluster.topic(|topic| topic).await;
    let client = cluster.client();
    assert!(client.create_topic(NewTopic::new("vast").partitions(i32::MAX)).await.unwrap_err().code().is_some());
    assert!(client.grow_topic(&partition.name.topic, i32::MAX).await.unwrap_err().code().is_some());
    assert_eq!(partition.write(batch(&["unharmed"])).await, 0);
}

#[tokio::test]
async fn one_bad_topic_spares_the_others_in_its_request() {
    let cluster = Cluster::lone().await;
    let (good, twice) = (test_name(), format!("{}-twice", test_name()));
    let request = create([&good, "..", &twice, &twice].map(NewTopic::new));
    let reply = cluster.connect().await.send(&request).await.unwrap();
    let codes: BTreeMap<_, _> =
        reply.topics.iter().map(|topic| (topic.name.as_str(), error(topic.error_code))).collect();
    assert_eq!(codes, [(&*good, None), ("..", Some(InvalidTopicException)), (&*twice, Some(InvalidRequest))].into());
}

#[tokio::test]
async fn validating_changes_nothing() {
    let cluster = Cluster::lone().await;
    let Partition { name, connection, .. } = cluster.topic(|topic| topic).await;
    let other = format!("{}-other", name.topic);
    let request = create([NewTopic::new(&other)]).with_validate_only(true);
    assert_eq!(connection.send(&request).await.unwrap().topics[0].error_code, 0);
    let request = grow(&name.topic, 5, None).with_validate_only(true);
    assert_eq!(connection.send(&request).await.unwrap().results[0].error_code, 0);
    assert_eq!((replicas(&connection, &other).await.len(), replicas(&connection, &name.topic).await.len()), (0, 1));
}

#[tokio::test]
async fn partitions_can_only_be_added() {
    let cluster = Cluster::lone().await;
    let topic = cluster.topic(|topic| topic.partitions(3)).await.name.topic;
    let client = cluster.client();
    assert_explained(client.grow_topic(&topic, 2).await, InvalidPartitions);
    assert_explained(client.grow_topic(&topic, 3).await, InvalidPartitions);
    assert_eq!(client.grow_topic("never-made", 2).await.unwrap_err().code(), Some(UnknownTopicOrPartition));
    let misplaced = cluster.connect().await.send(&grow(&topic, 4, Some(&[9]))).await.unwrap();
    assert_eq!(error(misplaced.results[0].error_code), Some(InvalidReplicaAssignment));
}

#[tokio::test]
async fn metadata_creates_a_topic_when_asked_to_and_produce_never_does() {
    let cluster = Cluster::lone().await;
    let existing = cluster.topic(|topic| topic).await;
    let mut missing = existing.clone();
    missing.name.topic += "-missing";
    let (connection, name) = (&existing.connection, missing.name.topic.as_str());

    let written = connection.send_at(12, &missing.produce_request(batch(&["a"]))).await.unwrap();
    assert_eq!(error(written.responses[0].partition_responses[0].error_code), Some(UnknownTopicOrPartition));
    assert_eq!(error(metadata(connection, &[name]).await.topics[0].error_code), Some(UnknownTopicOrPartition));
    let bad_name = connection.send(&metadata_request(&["a/b"])).await.unwrap();
    assert_eq!(error(bad_name.topics[0].error_code), Some(InvalidTopicException));

    let first = connection.send(&metadata_request(&[name])).await.unwrap();
    assert!(matches!(error(first.topics[0].error_code), None | Some(UnknownTopicOrPartition)));
    assert_eq!(cluster.partition(name, 0).await.write(batch(&["a"])).await, 0);
}

#[tokio::test]
async fn a_nodes_defaults_shape_new_topics() {
    let cluster = Cluster::start(3, &["num.partitions=4", "default.replication.factor=2"]).await;
    let connection = cluster.connect().await;
    connection.send(&metadata_request(&["automatic"])).await.unwrap();
    cluster.create(NewTopic::new("explicit")).await;
    for topic in ["automatic", "explicit"] {
        let partitions = cluster.client().describe_topic(topic).await.unwrap().partitions;
        assert_eq!(partitions.iter().map(|partition| partition.replica_nodes.len()).collect::<Vec<_>>(), [2; 4]);
    }
}

#[tokio::test]
async fn auto_creation_and_deletion_can_be_turned_off() {
    let cluster = Cluster::start(1, &["auto.create.topics.enable=false", "delete.topic.enable=false"]).await;
    let connection = cluster.connect().await;
    let unknown = connection.send(&metadata_request(&["wanted"])).await.unwrap();
    assert_eq!(error(unknown.topics[0].error_code), Some(UnknownTopicOrPartition));
    // Had Metadata created it, this would fail.
    cluster.create(NewTopic::new("wanted")).await;
    assert_eq!(cluster.client().delete_topic("wanted").await.unwrap_err().code(), Some(TopicDeletionDisabled));
    assert_eq!(replicas(&connection, "wanted").await.len(), 1);
}

#[tokio::test]
async fn null_asks_for_all_topics_and_empty_for_none_except_in_version_zero() {
    let cluster = Cluster::lone().await;
    let Partition { name, connection, .. } = cluster.topic(|topic| topic).await;
    for (version, topics, listed) in
        [(0, Some(vec![]), true), (1, Some(vec![]), false), (1, None, true), (13, None, true)]
    {
        let reply = connection.send_at(version, &MetadataRequest::default().with_topics(topics)).await.unwrap();
        assert_eq!(reply.topics.iter().any(|topic| topic.name == Some(text(&name.topic))), listed, "v{version}");
    }
}

#[tokio::test]
async fn a_topic_can_be_described_and_deleted_by_its_id() {
    let cluster = Cluster::lone().await;
    let Partition { name, topic_id, connection, .. } = cluster.topic(|topic| topic).await;
    let describe = async |id| {
        let topic = MetadataRequestTopic::default().with_name(None).with_topic_id(id);
        connection.send(&MetadataRequest::default().with_topics(Some(vec![topic]))).await.unwrap().topics.remove(0)
    };
    assert_eq!(describe(topic_id).await.name, Some(text(&name.topic)));
    assert_eq!(error(describe(Uuid::from_u128(12345)).await.error_code), Some(UnknownTopicId));

    let by_id = DeleteTopicState::default().with_topic_id(topic_id);
    let delete = DeleteTopicsRequest::default().with_topics(vec![by_id]).with_timeout_ms(TIMEOUT_MS);
    for expected in [None, Some(UnknownTopicId)] {
        assert_eq!(error(connection.send(&delete).await.unwrap().responses[0].error_code), expected);
    }
    assert_eq!(cluster.client().delete_topic(&name.topic).await.unwrap_err().code(), Some(UnknownTopicOrPartition));
}

#[tokio::test]
async fn a_topic_made_again_shares_nothing_with_its_namesake_even_on_a_node_that_was_down() {
    let mut cluster = Cluster::start(3, &[]).await;
    let old = cluster.topic(|topic| topic.partition_on(&[1, 2, 3])).await;
    cluster.write(&old.name, &["old", "old"]).await;
    cluster.node(3).stop().await;
    cluster.client().delete_topic(&old.name.topic).await.unwrap();
    eventually("the files are gone", async || cluster.node(1).replica(&old.name).is_empty().then_some(())).await;

    let new = cluster.topic(|topic| topic.partition_on(&[1, 3, 2])).await;
    assert_ne!(new.topic_id, old.topic_id);
    assert_eq!(error(old.produce(batch(&["stale"])).await.error_code), Some(UnknownTopicId));
    assert_eq!(error(old.fetch(0).await.error_code), Some(UnknownTopicId));
    assert_eq!(cluster.write(&new.name, &["new"]).await, 0);

    cluster.node(3).start();
    cluster.is_in_sync(&new.name, 3).await;
    assert_eq!(cluster.stop_and_read_replicas(&new.name).await, ["new"]);
}

#[tokio::test]
async fn partitions_are_described_a_page_at_a_time() {
    let cluster = Cluster::lone().await;
    let names = ["a", "b"].map(|suffix| format!("{}-{suffix}", test_name()));
    for name in &names {
        cluster.create(NewTopic::new(name).partitions(3)).await;
    }
    let connection = cluster.connect().await;
    let mut request = describe_partitions(&[&names[1], &names[0]]).with_response_partition_limit(2);
    let mut pages = Vec::new();
    loop {
        let reply = connection.send(&request).await.unwrap();
        let entries = reply.topics.iter().flat_map(|topic| {
            let suffix = topic.name.as_ref().unwrap().chars().last().unwrap();
            topic.partitions.iter().map(move |partition| format!("{suffix}{}", partition.partition_index))
        });
        pages.push(entries.collect::<Vec<_>>().join(" "));
        let Some(next) = reply.next_cursor else { break };
        request.cursor =
            Some(Cursor::default().with_topic_name(next.topic_name).with_partition_index(next.partition_index));
    }
    assert_eq!(pages, ["a0 a1", "a2 b0", "b1 b2"]);
    let unknown = connection.send(&describe_partitions(&["never-made"])).await.unwrap();
    assert_eq!(error(unknown.topics[0].error_code), Some(UnknownTopicOrPartition));
}
