//! This broker's replicas and links, kept in step with the metadata.

use std::collections::BTreeMap;
use std::sync::Arc;

use logboom_raft::cluster::{HandoverReason, Topic};
use logboom_raft::{BrokerEpoch, ClusterId, Image, NodeId};
use logboom_storage::disk::Space;
use logboom_storage::{Log, PartitionId, Store, Timestamp};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use tokio::task::AbortHandle;
use tracing::warn;

use super::link::{self, Link, Links};
use super::replica::{Agenda, Replica};
use super::throttle::Throttles;
use crate::config::{Config, TopicSettings};
use crate::peer::handshake::{Handshake, Replication};

pub struct Replicas {
    pub store: Store,
    pub space: Arc<Space>,
    pub(super) config: Arc<Config>,
    pub(super) throttles: Throttles,
    cluster: ClusterId,
    handshake: Handshake,
    pub(super) agenda: Agenda,
    pub(super) by_id: RwLock<FxHashMap<PartitionId, Arc<Replica>>>,
    /// Held while roles or links change, so that every leader ends up with the current links. No request takes it.
    links: Mutex<Links>,
    dialing: Mutex<BTreeMap<(NodeId, BrokerEpoch), AbortHandle>>,
}

impl Replicas {
    pub fn new(
        config: Arc<Config>,
        cluster: ClusterId,
        store: Store,
        space: Arc<Space>,
        handshake: Handshake,
        agenda: Agenda,
    ) -> Replicas {
        let (throttles, by_id, links, dialing) = Default::default();
        Replicas { store, space, config, throttles, cluster, handshake, agenda, by_id, links, dialing }
    }

    pub fn get(&self, id: PartitionId) -> Option<Arc<Replica>> {
        self.by_id.read().get(&id).cloned()
    }

    /// While the disk is full, no replica takes records.
    pub fn is_full(&self) -> bool {
        self.space.is_full(self.store.pending_bytes())
    }

    pub(super) fn now(&self) -> Timestamp {
        Timestamp(self.handshake.env.clock.unix_millis())
    }

    pub fn all(&self) -> Vec<Arc<Replica>> {
        self.by_id.read().values().cloned().collect()
    }

    /// Starts to hand each of these partitions that this broker leads to its preferred replica.
    pub fn hand_back(&self, partitions: Vec<PartitionId>) {
        for replica in partitions.into_iter().filter_map(|id| self.get(id)) {
            replica.lead(|leader, log| leader.hand_over(log, HandoverReason::Preferred));
        }
    }

    /// Takes in the logs found on disk. `image` holds this run's registration, so it is newer than any of them. Even
    /// so a log is removed only if its topic is known to be deleted.
    pub fn adopt(&self, logs: Vec<Log>, image: &Image) {
        for log in logs {
            let id = log.id();
            let assigned = image.partition(id).is_some_and(|state| state.replicas.contains(&self.config.node));
            match image.topic(id.topic) {
                Some(topic) if assigned => _ = self.insert(log, &self.settings(image, topic)),
                _ if image.was_deleted(id.topic) => log.delete(),
                _ => {
                    warn!("{log}: the metadata does not put this log here, so it is set aside");
                    log.set_aside();
                }
            }
        }
    }

    /// Does what the metadata asks, at a cost that follows what changed.
    pub fn apply(self: &Arc<Self>, older: &Image, image: &Image) {
        let me = self.config.node;
        self.throttles.configure(&self.config, image);
        let delta = image.changes_since(older);
        for topic in delta.deleted {
            for &index in topic.partitions.keys() {
                let replica = self.by_id.write().remove(&PartitionId { topic: topic.id, index });
                replica.and_then(|replica| replica.close()).into_iter().for_each(Log::delete);
            }
        }
        let links = self.links.lock();
        for changed in delta.changed.chunk_by(|a, b| a.0.id == b.0.id) {
            let topic = changed[0].0;
            let settings = self.settings(image, topic);
            for &(_, index) in changed {
                let (id, partition) = (PartitionId { topic: topic.id, index }, &topic.partitions[&index]);
                if partition.replicas.contains(&me) {
                    let create = || self.insert(self.store.create(id, &topic.name, settings.log.clone()), &settings);
                    let min_isr = image.min_isr(topic, partition.replicas.len());
                    let replica = self.get(id).unwrap_or_else(create);
                    replica.delete_before(topic.deleted_before(index));
                    replica.assume(me, partition, min_isr, &settings, &links);
                }
            }
        }
        drop(links);
        self.dial(image);
    }

    fn settings(&self, image: &Image, topic: &Topic) -> Arc<TopicSettings> {
        Arc::new(TopicSettings::resolve(&self.config, image, &topic.configs))
    }

    fn insert(&self, log: Log, settings: &Arc<TopicSettings>) -> Arc<Replica> {
        let id = log.id();
        let replica = Replica::new(log, settings.clone(), self.agenda.clone());
        self.by_id.write().insert(id, replica.clone());
        replica
    }

    /// Keeps a task dialling the current run of each other broker that is not fenced.
    fn dial(self: &Arc<Self>, image: &Image) {
        let mut dialing = self.dialing.lock();
        let mut stale = std::mem::take(&mut *dialing);
        for broker in image.brokers.values().filter(|broker| !broker.fenced && broker.id != self.config.node) {
            let task = stale.remove(&(broker.id, broker.epoch)).unwrap_or_else(|| {
                let to = Replication { cluster: self.cluster, follower: broker.id, follower_epoch: broker.epoch };
                let maintain = link::maintain(self.clone(), self.handshake.clone(), broker.peer_address.clone(), to);
                tokio::spawn(maintain).abort_handle()
            });
            dialing.insert((broker.id, broker.epoch), task);
        }
        stale.values().for_each(AbortHandle::abort);
    }

    /// Has every leader use `link` until the result is dropped.
    pub(super) fn link(&self, follower: NodeId, link: Arc<Link>) -> Linked<'_> {
        self.change_links(|links| _ = links.insert(follower, link.clone()));
        Linked { replicas: self, link }
    }

    fn change_links(&self, change: impl FnOnce(&mut Links)) {
        let mut links = self.links.lock();
        change(&mut links);
        for replica in self.all() {
            replica.lead(|leader, log| leader.set_links(log, &links));
        }
    }

    /// Ends every role, and leaves the logs whole on disk.
    pub async fn close(&self) -> Result<(), logboom_storage::StoreError> {
        let logs: Vec<Log> = self.all().iter().filter_map(|replica| replica.close()).collect();
        let closed = self.store.close().await;
        drop(logs);
        closed
    }
}

pub(super) struct Linked<'a> {
    replicas: &'a Replicas,
    link: Arc<Link>,
}

impl Drop for Linked<'_> {
    fn drop(&mut self) {
        self.replicas.change_links(|links| links.retain(|_, link| !Arc::ptr_eq(link, &self.link)));
    }
}
