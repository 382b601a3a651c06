//! Several nodes, and what they say about themselves.

use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::PartitionData as Quorum;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use logboom::chaos::workload::{prompt, read_all, records, write};
use logboom_client::{Address, Client, ClientConfig, Connection, NewTopic, TopicPartition, text};
use rustix::process::Signal;

use super::batches::values_of;
use super::{Node, PATIENCE, Partition, connect, eventually, metadata, metadata_request, patiently, test_name};

/// Names a running single-node Apache Kafka, to stand in for [`Cluster::lone`].
const ORACLE: &str = "LOGBOOM_TEST_BOOTSTRAP";

pub struct Cluster {
    pub nodes: Vec<Node>,
    oracle: Option<Address>,
}

impl Cluster {
    /// Voters with these ids, none of them started.
    pub fn plan(ids: impl IntoIterator<Item = i32>, settings: &[&str]) -> Cluster {
        let mut nodes: Vec<_> = ids.into_iter().map(Node::new).collect();
        let peers = (nodes.len() > 1).then(|| nodes.iter().map(Node::as_peer).collect::<Vec<_>>().join(","));
        for node in &mut nodes {
            node.peers = peers.clone();
            node.settings = settings.iter().map(|&setting| setting.to_owned()).collect();
        }
        Cluster { nodes, oracle: None }
    }

    /// Nodes 1 to `size`, serving. Each setting is `key=value`.
    pub async fn start(size: i32, settings: &[&str]) -> Cluster {
        let mut cluster = Cluster::plan(1..=size, settings);
        cluster.start_all().await;
        cluster
    }

    /// Node 1 alone, for a test whose every expectation also holds for Apache Kafka. Such a test may share its
    /// broker, so it names topics and groups after [`test_name`].
    pub async fn lone() -> Cluster {
        Cluster::lone_with(&[]).await
    }

    /// Likewise, with settings that only make the test quicker.
    pub async fn lone_with(settings: &[&str]) -> Cluster {
        match std::env::var(ORACLE) {
            Ok(address) => Cluster { nodes: Vec::new(), oracle: Some(address.parse().unwrap()) },
            Err(_) => Cluster::start(1, settings).await,
        }
    }

    /// Starts every node, and waits until each lists all the others.
    pub async fn start_all(&mut self) {
        self.nodes.iter_mut().for_each(Node::start);
        self.has_brokers(self.nodes.len()).await;
    }

    /// `kill -9` of every node at once.
    pub async fn kill_all(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.process().signal(Signal::KILL));
        for node in &mut self.nodes {
            node.process().exit().await;
        }
    }

    /// Waits until every node lists `count` brokers.
    pub async fn has_brokers(&self, count: usize) {
        for node in &self.nodes {
            let connection = node.connect().await;
            let listed = async || (metadata(&connection, &[]).await.brokers.len() == count).then_some(());
            eventually(&format!("node {} lists {count} brokers", node.id), listed).await;
        }
    }

    pub fn node(&mut self, id: i32) -> &mut Node {
        self.nodes.iter_mut().find(|node| node.id == id).expect("no such node")
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.nodes.iter().map(Node::address).chain(self.oracle.clone()).collect()
    }

    /// A new client, which keeps trying for as long as a test waits for anything.
    pub fn client(&self) -> Client {
        Client::new(ClientConfig { default_api_timeout: PATIENCE, ..prompt(self.addresses()) })
    }

    /// A new connection to the first node.
    pub async fn connect(&self) -> Connection {
        connect(&self.addresses()[0]).await
    }

    /// Creates a topic named after the test, and returns its first partition.
    pub async fn topic(&self, shape: impl FnOnce(NewTopic) -> NewTopic) -> Partition {
        self.create(shape(NewTopic::new(&test_name()))).await
    }

    /// Creates a topic, and returns its first partition.
    pub async fn create(&self, topic: NewTopic) -> Partition {
        let name = topic.name.clone();
        // Patient, since a second attempt would find that the topic exists.
        Client::new(ClientConfig::new(self.addresses())).create_topic(topic).await.unwrap();
        self.partition(&name, 0).await
    }

    /// Waits until the partition's leader serves it, and connects to that leader.
    pub async fn partition(&self, topic: &str, index: i32) -> Partition {
        Partition::reach(&self.client(), TopicPartition::new(topic, index)).await
    }

    /// Writes one batch with `acks=all`, through whatever the cluster is going through. Returns its base offset.
    pub async fn write(&self, partition: &TopicPartition, values: &[&str]) -> i64 {
        write(&self.client(), partition, values).await.unwrap()
    }

    /// Every value in a partition.
    pub async fn read(&self, partition: &TopicPartition) -> Vec<String> {
        values_of(patiently("the read ends", read_all(&self.client(), partition)).await.unwrap())
    }

    /// Stops every node, and returns the values in the partition's files, which must be the same on each.
    pub async fn stop_and_read_replicas(&mut self, partition: &TopicPartition) -> Vec<String> {
        let log = patiently("the read ends", read_all(&self.client(), partition)).await.unwrap();
        for node in &mut self.nodes {
            node.stop().await;
            let segments = node.replica(partition).into_iter().filter(|(name, _)| name.ends_with(".log"));
            let held: Vec<_> = segments.flat_map(|(_, segment)| records::decode(segment).unwrap()).collect();
            assert!(held == log, "node {} has {} records, and clients read {}", node.id, held.len(), log.len());
        }
        values_of(log)
    }

    /// Waits until the partition's leader counts this many replicas in sync.
    pub async fn is_in_sync(&self, partition: &TopicPartition, replicas: usize) {
        eventually(&format!("{partition} has {replicas} in sync"), async || {
            // A new client, since the leader may have changed.
            let client = self.client();
            let leader = client.leader(partition).await.ok()?.connection;
            let mut reply = client.ask(&leader, &metadata_request(&[&partition.topic])).await.ok()?;
            let state = reply.topics.pop()?.partitions.into_iter().find(|it| it.partition_index == partition.index)?;
            (state.isr_nodes.len() == replicas).then_some(())
        })
        .await;
    }

    /// Waits until some node describes the partition in a way that passes the test.
    pub async fn partition_becomes(
        &self,
        partition: &TopicPartition,
        what: &str,
        test: impl Fn(&MetadataResponsePartition) -> bool,
    ) -> MetadataResponsePartition {
        let client = self.client();
        eventually(&format!("{partition} {what}"), async || {
            let topic = client.describe_topic(&partition.topic).await.unwrap();
            topic.partitions.into_iter().find(|state| state.partition_index == partition.index && test(state))
        })
        .await
    }

    /// The metadata quorum, once it has a leader.
    pub async fn quorum(&self) -> Quorum {
        let client = self.client();
        eventually("the quorum has a leader", async || {
            let quorum = client.ask_any(&describe_quorum()).await.ok()?.topics.pop()?.partitions.pop()?;
            (quorum.error_code == 0 && quorum.leader_id.0 >= 0).then_some(quorum)
        })
        .await
    }

    /// The active controller. Metadata does not tell: it names any live broker.
    pub async fn controller(&self) -> i32 {
        self.quorum().await.leader_id.0
    }
}

pub fn describe_quorum() -> DescribeQuorumRequest {
    let log = TopicData::default().with_topic_name(text("__cluster_metadata"));
    DescribeQuorumRequest::default().with_topics(vec![log.with_partitions(vec![PartitionData::default()])])
}
