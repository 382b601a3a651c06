//! Keeps asking every node who leads what, and makes one view of the answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::PartitionData as Quorum;
use kafka_protocol::messages::{BrokerId, DescribeQuorumRequest, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::Request;
use logboom_client::{Address, Connection, TopicPartition, text};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::cuts::{Party, Wires};

const INTERVAL: Duration = Duration::from_millis(100);
/// A node that takes longer has no say until it answers again.
const PATIENCE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    pub controller: Option<i32>,
    /// Of every topic but the internal ones.
    pub partitions: BTreeMap<TopicPartition, Placement>,
    /// Every node answers, and lists them all as brokers.
    pub is_formed: bool,
    /// One thing that keeps the cluster from being whole, if anything does.
    pub ailment: Option<String>,
}

impl View {
    /// Every node is a broker and a voter, and every replica is in sync.
    pub fn is_whole(&self) -> bool {
        self.ailment.is_none()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
}

/// Asks until it is dropped.
pub struct Watcher {
    nodes: Vec<(i32, Latest<MetadataRequest>, Latest<DescribeQuorumRequest>)>,
    _askers: JoinSet<()>,
}

/// An answer, and when it was asked for.
type Latest<R> = Arc<Mutex<Option<(Instant, <R as Request>::Response)>>>;

impl Watcher {
    /// `addresses` are those of node 1 onwards.
    pub fn start(addresses: &[Address]) -> Watcher {
        let metadata = MetadataRequest::default().with_topics(None);
        let log = TopicData::default().with_topic_name(text("__cluster_metadata"));
        let quorum =
            DescribeQuorumRequest::default().with_topics(vec![log.with_partitions(vec![PartitionData::default()])]);
        let mut askers = JoinSet::new();
        let nodes = (1..).zip(addresses).map(|(node, address)| {
            (
                node,
                keep_asking(&mut askers, address, metadata.clone()),
                keep_asking(&mut askers, address, quorum.clone()),
            )
        });
        Watcher { nodes: nodes.collect(), _askers: askers }
    }

    /// What the nodes have said to questions that were asked after `since`.
    pub fn view(&self, since: Instant) -> View {
        let mut metadata = BTreeMap::new();
        let mut quorums = Vec::new();
        for (node, said, quorum) in &self.nodes {
            metadata.extend(said.lock().clone().filter(|(asked, _)| *asked >= since).map(|(_, said)| (*node, said)));
            let quorum = quorum.lock().clone().filter(|(asked, _)| *asked >= since);
            quorums.extend(quorum.and_then(|(_, mut said)| said.topics.pop()?.partitions.pop()));
        }
        let quorum = quorums.into_iter().max_by_key(|quorum| quorum.leader_epoch);
        let controller = quorum.as_ref().map(|quorum| quorum.leader_id.0);
        let partitions = partitions(&metadata, controller);
        let ailment = self.ailment(&metadata, quorum.as_ref());
        let is_formed =
            metadata.values().filter(|said| said.brokers.len() == self.nodes.len()).count() == self.nodes.len();
        View { controller, partitions, is_formed, ailment }
    }

    /// The first view since this call that passes the test, or the last within `patience`.
    pub async fn until(&self, patience: Duration, test: impl Fn(&View) -> bool) -> View {
        let since = Instant::now();
        loop {
            let view = self.view(since);
            if test(&view) || since.elapsed() >= patience {
                return view;
            }
            sleep(POLL).await;
        }
    }

    fn ailment(&self, metadata: &BTreeMap<i32, MetadataResponse>, quorum: Option<&Quorum>) -> Option<String> {
        let Some(quorum) = quorum else { return Some("there is no controller".to_owned()) };
        for (node, ..) in &self.nodes {
            let Some(said) = metadata.get(node) else { return Some(format!("node {node} does not answer")) };
            if said.brokers.len() < self.nodes.len() {
                return Some(format!("node {node} counts {} live brokers of {}", said.brokers.len(), self.nodes.len()));
            }
            let votes = quorum.current_voters.iter().any(|voter| voter.replica_id == *node);
            if !votes || quorum.observers.iter().any(|observer| observer.replica_id == *node) {
                return Some(format!("node {node} does not have its vote back"));
            }
            for (name, _, Placement { leader, replicas, isr }) in placements(said) {
                if leader.is_none() {
                    return Some(format!("node {node} knows no leader of {name}"));
                }
                if isr.len() < replicas.len() {
                    return Some(format!("node {node} has {isr:?} of {replicas:?} in sync for {name}"));
                }
            }
        }
        None
    }
}

/// A node that is cut off tells of the past. So the latest leader epoch counts, and within it the controller's word.
fn partitions(
    metadata: &BTreeMap<i32, MetadataResponse>,
    controller: Option<i32>,
) -> BTreeMap<TopicPartition, Placement> {
    let mut told = Vec::new();
    for (&node, said) in metadata {
        told.extend(
            placements(said).map(|(name, epoch, placement)| ((epoch, Some(node) == controller), name, placement)),
        );
    }
    told.sort_by_key(|(weight, ..)| *weight);
    told.into_iter().map(|(_, name, placement)| (name, placement)).collect()
}

/// Each with its leader epoch.
fn placements(said: &MetadataResponse) -> impl Iterator<Item = (TopicPartition, i32, Placement)> {
    let sorted = |ids: &[BrokerId]| {
        let mut ids: Vec<i32> = ids.iter().map(|id| id.0).collect();
        ids.sort();
        ids
    };
    said.topics.iter().filter(|topic| !topic.is_internal).flat_map(move |topic| {
        topic.partitions.iter().map(move |told| {
            let name = TopicPartition::new(topic.name.clone().unwrap_or_default().as_str(), told.partition_index);
            let leader = Some(told.leader_id.0).filter(|&leader| leader >= 0);
            (
                name,
                told.leader_epoch,
                Placement { leader, replicas: sorted(&told.replica_nodes), isr: sorted(&told.isr_nodes) },
            )
        })
    })
}

/// On a connection of its own, since a node without a controller is slow to describe the quorum.
fn keep_asking<R>(askers: &mut JoinSet<()>, address: &Address, request: R) -> Latest<R>
where
    R: Request<Response: Send> + Send + Sync + 'static,
{
    let (latest, address, env) = (Latest::<R>::default(), address.clone(), Wires::of(Party::Watcher).env());
    let answers = latest.clone();
    askers.spawn(async move {
        loop {
            if let Ok(Ok(connection)) = timeout(PATIENCE, Connection::open(&env, &address)).await {
                while let asked = Instant::now()
                    && let Ok(Ok(answer)) = timeout(PATIENCE, connection.send(&request)).await
                {
                    *answers.lock() = Some((asked, answer));
                    sleep(INTERVAL).await;
                }
            }
            *answers.lock() = None;
            sleep(INTERVAL).await;
        }
    });
    latest
}
