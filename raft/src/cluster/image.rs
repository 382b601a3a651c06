//! The image: what the cluster records so far add up to.
//!
//! Its maps share structure between versions, so a copy is free and two versions compare in time that follows what
//! changed. Only [`Image::replay`] changes one.

use std::collections::BTreeMap;
use std::sync::Arc;

use derive_more::Display;
use imbl::{OrdMap, OrdSet, Vector};
use logboom_storage::{LeaderEpoch, Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Features, Partition, Reason, Record};
use crate::{BrokerEpoch, NodeId, Slot, SlotEpoch, Version};

/// A read-only view of the coordination state. Its partitions mirror the slots, and have no logs.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const OFFSETS_TOPIC_ID: TopicId = TopicId(Uuid::from_bytes(*b"consumer_offsets"));

/// The two settings that elections depend on. Topics and brokers use the same names for them.
pub const MIN_ISR: &str = "min.insync.replicas";
pub const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";

/// A broker that was down for more deletions than this sets the oldest aside, and does not remove them.
const REMEMBERED_DELETIONS: usize = 10_000;

pub type Configs = BTreeMap<String, String>;

#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ConfigScope {
    #[display("topic {_0}")]
    Topic(TopicId),
    #[display("broker {_0}")]
    Broker(NodeId),
    #[display("all brokers")]
    Cluster,
    #[display("the controller's file")]
    ControllerDefaults,
    #[display("group {_0:?}")]
    Group(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    pub version: Version,
    pub brokers: OrdMap<NodeId, Broker>,
    /// The nodes that are not brokers.
    pub controllers: OrdSet<NodeId>,
    pub features: Features,
    pub(super) topics: OrdMap<TopicId, Arc<Topic>>,
    /// The scopes that topics inherit from.
    pub(super) configs: OrdMap<ConfigScope, Arc<Configs>>,
    pub(super) group_configs: OrdMap<String, Arc<Configs>>,
    pub(super) next_producer_id: i64,
    slots: OrdMap<Slot, SlotOwner>,
    deleted_in_order: Vector<TopicId>,
    /// The names of the deleted topics, oldest first, each with the first leader epoch that it never reached.
    freed_names: Vector<(String, LeaderEpoch)>,
    // The rest only index the above.
    deleted: OrdSet<TopicId>,
    by_name: OrdMap<Arc<str>, TopicId>,
    by_metric_name: OrdMap<String, TopicId>,
    pub(super) partition_count: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub id: NodeId,
    pub epoch: BrokerEpoch,
    pub incarnation: Uuid,
    pub directory: Uuid,
    pub peer_address: String,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    /// Taken for dead: it is in no ISR, and clients are not told of it.
    pub fenced: bool,
    pub stopping: bool,
}

/// Where the clients of one listener reach a broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub configs: Arc<Configs>,
    pub partitions: OrdMap<i32, Arc<Partition>>,
    pub(super) deletions: OrdMap<i32, Offset>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotOwner {
    pub broker: NodeId,
    pub epoch: SlotEpoch,
}

impl Broker {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

impl Topic {
    pub fn is_internal(&self) -> bool {
        self.id == OFFSETS_TOPIC_ID
    }

    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(&index).map(Arc::as_ref)
    }

    /// How far DeleteRecords has got in a partition. Retention may have got further.
    pub fn deleted_before(&self, index: i32) -> Offset {
        self.deletions.get(&index).copied().unwrap_or(Offset(0))
    }
}

impl Image {
    /// In order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.by_name.values().map(|id| &*self.topics[id])
    }

    pub fn topic(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(&id).map(Arc::as_ref)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.topic(*self.by_name.get(name)?)
    }

    /// The topic that Kafka's metrics could not tell from one called `name`.
    pub(super) fn topic_colliding_with(&self, name: &str) -> Option<&Topic> {
        self.topic(*self.by_metric_name.get(&metric_name(name))?)
    }

    pub fn was_deleted(&self, id: TopicId) -> bool {
        self.deleted.contains(&id)
    }

    /// A topic takes up the leader epochs where a deleted one of its name left off. Clients that know it only by name
    /// would otherwise take it for the old one: they would ignore its metadata as stale, or resume in mid-log.
    pub(super) fn first_leader_epoch(&self, name: &str) -> LeaderEpoch {
        self.freed_names.iter().rfind(|(freed, _)| freed == name).map_or(LeaderEpoch(0), |&(_, epoch)| epoch)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic(id.topic)?.partition(id.index)
    }

    /// Leaves out the partitions that have no leader.
    pub fn by_leader(&self, partitions: Vec<PartitionId>) -> BTreeMap<NodeId, Vec<PartitionId>> {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for id in partitions {
            if let Some(leader) = self.partition(id).and_then(|partition| partition.leader) {
                by_leader.entry(leader).or_default().push(id);
            }
        }
        by_leader
    }

    /// A slot keeps a fenced owner only while no broker is left to take it.
    pub fn slot(&self, slot: Slot) -> Option<SlotOwner> {
        self.slots.get(&slot).copied()
    }

    pub fn configs(&self, scope: ConfigScope) -> Option<&Configs> {
        match scope {
            ConfigScope::Topic(id) => self.topic(id).map(|topic| &*topic.configs),
            ConfigScope::Group(id) => self.group_configs(&id),
            _ => self.configs.get(&scope).map(Arc::as_ref),
        }
    }

    pub fn group_configs(&self, group: &str) -> Option<&Configs> {
        self.group_configs.get(group).map(Arc::as_ref)
    }

    /// The groups that have configs. They need not exist.
    pub fn configured_groups(&self) -> impl Iterator<Item = &str> {
        self.group_configs.keys().map(String::as_str)
    }

    /// Whether a broker may be given new work: a partition to lead, a place in an ISR, or a slot.
    pub fn is_active(&self, broker: NodeId) -> bool {
        self.brokers.get(&broker).is_some_and(|broker| !broker.fenced && !broker.stopping)
    }

    /// The smallest ISR that may commit a write. Leaders and the controller must agree on it, so no broker's own
    /// file has a say.
    pub fn min_isr(&self, topic: &Topic, replicas: usize) -> usize {
        let set = self.agreed_setting(topic, MIN_ISR).and_then(|value| value.parse().ok());
        set.unwrap_or(default_min_isr(replicas)).min(replicas)
    }

    pub fn allows_unclean_election(&self, topic: &Topic) -> bool {
        self.agreed_setting(topic, UNCLEAN_ELECTION) == Some("true")
    }

    fn agreed_setting<'a>(&'a self, topic: &'a Topic, name: &str) -> Option<&'a str> {
        let inherited = |scope| self.configs(scope)?.get(name);
        let value = topic.configs.get(name).or_else(|| inherited(ConfigScope::Cluster));
        value.or_else(|| inherited(ConfigScope::ControllerDefaults)).map(String::as_str)
    }

    /// Applies one record. The controller replayed it on an equal image before proposing it, so it always fits.
    pub fn replay(&mut self, record: &Record) {
        match record {
            Record::BrokerRegistered(broker) => {
                self.controllers.remove(&broker.id);
                self.brokers.insert(broker.id, broker.clone());
            }
            Record::BrokerFenced { broker, .. } => self.brokers[broker].fenced = true,
            Record::BrokerUnfenced { broker } => self.brokers[broker].fenced = false,
            Record::BrokerStopping { broker } => self.brokers[broker].stopping = true,
            Record::ControllerRegistered { node } => _ = self.controllers.insert(*node),
            Record::TopicCreated { id, name } => self.add_topic(*id, name),
            Record::TopicDeleted { id } => self.remove_topic(*id),
            Record::PartitionChanged { id, state, .. } => {
                let replaced = self.topic_mut(id.topic).partitions.insert(id.index, Arc::new(state.clone()));
                self.partition_count += usize::from(replaced.is_none());
            }
            Record::ConfigsSet { scope: ConfigScope::Topic(id), configs } => {
                self.topic_mut(*id).configs = Arc::new(configs.clone());
            }
            Record::ConfigsSet { scope: ConfigScope::Group(id), configs } if configs.is_empty() => {
                self.group_configs.remove(id);
            }
            Record::ConfigsSet { scope: ConfigScope::Group(id), configs } => {
                self.group_configs.insert(id.clone(), Arc::new(configs.clone()));
            }
            Record::ConfigsSet { scope, configs } => _ = self.configs.insert(scope.clone(), Arc::new(configs.clone())),
            Record::SlotAssigned { slot, owner } => {
                self.slots.insert(*slot, *owner);
                self.mirror_slot(*slot);
            }
            Record::ProducerIdsAllocated { next } => self.next_producer_id = *next,
            Record::OffsetsTopicShown => {
                self.add_topic(OFFSETS_TOPIC_ID, OFFSETS_TOPIC);
                let compacted = Configs::from([("cleanup.policy".into(), "compact".into())]);
                self.topic_mut(OFFSETS_TOPIC_ID).configs = Arc::new(compacted);
                Slot::all().for_each(|slot| self.mirror_slot(slot));
            }
            Record::TopicNameFreed { name, next_epoch } => {
                self.freed_names.push_back((name.clone(), *next_epoch));
                if self.freed_names.len() > REMEMBERED_DELETIONS {
                    self.freed_names.pop_front();
                }
            }
            Record::FeaturesSet(features) => self.features = features.clone(),
            Record::RecordsDeleted { id, before } => _ = self.topic_mut(id.topic).deletions.insert(id.index, *before),
        }
    }

    /// Records that replay into this image, apart from its version: a snapshot.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let brokers = self.brokers.values().cloned().map(Record::BrokerRegistered);
        let controllers = self.controllers.iter().map(|&node| Record::ControllerRegistered { node });
        let inherited = self.configs.iter().map(|(scope, configs)| (scope.clone(), configs));
        let groups = self.group_configs.iter().map(|(id, configs)| (ConfigScope::Group(id.clone()), configs));
        let configs =
            inherited.chain(groups).map(|(scope, configs)| Record::ConfigsSet { scope, configs: (**configs).clone() });
        let slots = self.slots.iter().map(|(&slot, &owner)| Record::SlotAssigned { slot, owner });
        let deleted = self.deleted_in_order.iter().map(|&id| Record::TopicDeleted { id });
        let freed =
            self.freed_names.iter().cloned().map(|(name, next_epoch)| Record::TopicNameFreed { name, next_epoch });
        let topics = self.stored_topics().flat_map(|topic| {
            let id = topic.id;
            let partitions = topic.partitions.iter().map(move |(&index, state)| Record::PartitionChanged {
                id: PartitionId { topic: id, index },
                state: (**state).clone(),
                reason: Reason::Snapshot,
            });
            let deletions = topic
                .deletions
                .iter()
                .map(move |(&index, &before)| Record::RecordsDeleted { id: PartitionId { topic: id, index }, before });
            let configs = Record::ConfigsSet { scope: ConfigScope::Topic(id), configs: (*topic.configs).clone() };
            [Record::TopicCreated { id, name: topic.name.to_string() }, configs]
                .into_iter()
                .chain(partitions)
                .chain(deletions)
        });
        (brokers.chain(controllers).chain(configs).chain(slots).chain(deleted).chain(freed).chain(topics))
            .chain(self.topic(OFFSETS_TOPIC_ID).map(|_| Record::OffsetsTopicShown))
            .chain([Record::ProducerIdsAllocated { next: self.next_producer_id }])
            .chain((self.features.epoch > 0).then(|| Record::FeaturesSet(self.features.clone())))
    }

    /// The topics that have logs.
    pub(super) fn stored_topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.values().map(Arc::as_ref).filter(|topic| !topic.is_internal())
    }

    fn topic_mut(&mut self, id: TopicId) -> &mut Topic {
        Arc::make_mut(&mut self.topics[&id])
    }

    fn add_topic(&mut self, id: TopicId, name: &str) {
        let topic = Topic {
            id,
            name: name.into(),
            configs: Arc::default(),
            partitions: OrdMap::new(),
            deletions: OrdMap::new(),
        };
        self.by_name.insert(topic.name.clone(), id);
        self.by_metric_name.insert(metric_name(name), id);
        self.topics.insert(id, Arc::new(topic));
    }

    fn remove_topic(&mut self, id: TopicId) {
        if let Some(topic) = self.topics.remove(&id) {
            self.by_name.remove(&topic.name);
            self.by_metric_name.remove(&metric_name(&topic.name));
            self.partition_count -= topic.partitions.len();
        }
        self.deleted.insert(id);
        self.deleted_in_order.push_back(id);
        if self.deleted.len() > REMEMBERED_DELETIONS
            && let Some(oldest) = self.deleted_in_order.pop_front()
        {
            self.deleted.remove(&oldest);
        }
    }

    fn mirror_slot(&mut self, slot: Slot) {
        if let (Some(owner), Some(_)) = (self.slot(slot), self.topic(OFFSETS_TOPIC_ID)) {
            let leader_epoch = LeaderEpoch(owner.epoch.0);
            let partition = Partition { leader_epoch, ..Partition::new(vec![owner.broker], 1, |_| true) };
            self.topic_mut(OFFSETS_TOPIC_ID).partitions.insert(slot.0.into(), Arc::new(partition));
        }
    }
}

/// Two copies of each write, wherever that still lets one replica be down.
pub fn default_min_isr(replicas: usize) -> usize {
    if replicas >= 3 { 2 } else { 1 }
}

fn metric_name(topic: &str) -> String {
    topic.replace('.', "_")
}
