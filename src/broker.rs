//! What a request can reach on a running broker.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use logboom_client::env::Env;
use logboom_raft::cluster::{OFFSETS_TOPIC_ID, Outcome, Request};
use logboom_raft::{BrokerEpoch, Image, NodeId, Quorum, Seeds, Version};
use logboom_storage::{Timestamp, TopicId};
use tokio::sync::watch;
use uuid::Uuid;

use crate::api::FetchSessions;
use crate::config::Config;
use crate::groups::Groups;
use crate::peer::control::Caller;
use crate::peer::handshake::Replication;
use crate::replication::Replicas;
use crate::transactions::Transactions;

/// A connection that comes early is held this long. After that its client does better to try another broker.
const MAX_WAIT_FOR_START: Duration = Duration::from_secs(2);

pub struct Broker {
    pub id: NodeId,
    pub epoch: BrokerEpoch,
    pub config: Arc<Config>,
    pub env: Env,
    pub quorum: Quorum,
    pub caller: Caller,
    pub replicas: Arc<Replicas>,
    pub groups: Groups,
    pub transactions: Transactions,
    pub fetch_sessions: FetchSessions,
    image: watch::Sender<Arc<Image>>,
    producer_ids: tokio::sync::Mutex<Range<i64>>,
}

impl Broker {
    pub fn new(
        config: Arc<Config>,
        epoch: BrokerEpoch,
        env: Env,
        quorum: Quorum,
        caller: Caller,
        replicas: Replicas,
        transactions: Transactions,
    ) -> Broker {
        Broker {
            id: config.node,
            epoch,
            groups: Groups::new(config.node, quorum.clone(), env.clone(), config.groups.clone()),
            transactions,
            fetch_sessions: FetchSessions::new(config.max_fetch_sessions),
            replicas: Arc::new(replicas),
            image: watch::Sender::default(),
            producer_ids: tokio::sync::Mutex::default(),
            config,
            env,
            quorum,
            caller,
        }
    }

    /// The metadata as clients see it. This broker has already taken up the roles that it gives.
    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.image.subscribe()
    }

    /// Acts on a newer image, and only then shows it to clients.
    pub fn apply(&self, image: Arc<Image>) {
        self.replicas.apply(&self.image(), &image);
        self.groups.apply(&image);
        let version = image.version;
        self.image.send_replace(image);
        self.quorum.set_served(version);
    }

    /// Waits until this broker shows all that its node has replayed, and returns that version.
    pub async fn wait_until_applied(&self) -> Version {
        let version = self.quorum.images().borrow().version;
        _ = self.images().wait_for(|image| image.version >= version).await;
        version
    }

    /// Waits, briefly, until every healthy broker shows it too.
    pub async fn wait_until_shown(&self) {
        self.quorum.wait_until_served(self.wait_until_applied().await).await;
    }

    /// Groups do not depend on it, so a failure is left for the next caller to make good.
    pub async fn show_offsets_topic(&self) {
        if self.image().topic(OFFSETS_TOPIC_ID).is_none() && self.quorum.submit(Request::ShowOffsetsTopic).await.is_ok()
        {
            self.wait_until_shown().await;
        }
    }

    /// Its text never starts with a dash, which a command line would take for a flag.
    pub fn new_topic_id(&self) -> TopicId {
        TopicId(Uuid::from_u128(self.env.random.next::<u128>() >> 1))
    }

    /// `None` if this broker has run out and cannot reach the controller.
    pub async fn next_producer_id(&self) -> Option<i64> {
        let mut ids = self.producer_ids.lock().await;
        if ids.is_empty()
            && let Ok(Ok(Outcome::ProducerIds(block))) = self.quorum.submit(Request::AllocateProducerIds).await
        {
            *ids = block;
        }
        ids.next()
    }

    /// Three, or the cluster's size if that is smaller. Nodes that are down count, even if they were never up.
    pub fn default_replication_factor(&self, image: &Image) -> i16 {
        let size = image.brokers.len() + self.unregistered_voters(image);
        self.config.default_replication_factor.unwrap_or(size.min(3) as i16)
    }

    pub fn unregistered_voters(&self, image: &Image) -> usize {
        let Seeds::Voters(voters) = &self.config.network.seeds else { return 0 };
        voters.keys().filter(|&id| !image.brokers.contains_key(id) && !image.controllers.contains(id)).count()
    }

    pub fn identity(&self) -> Replication {
        Replication { cluster: self.quorum.cluster_id(), follower: self.id, follower_epoch: self.epoch }
    }

    pub fn now(&self) -> Timestamp {
        Timestamp(self.env.clock.unix_millis())
    }
}

/// The broker, for those who may be running before it is.
#[derive(Clone)]
pub struct Ready(pub watch::Receiver<Option<Arc<Broker>>>);

impl Ready {
    pub async fn wait(&self) -> Option<Arc<Broker>> {
        let mut started = self.0.clone();
        tokio::time::timeout(MAX_WAIT_FOR_START, started.wait_for(Option::is_some)).await.ok()?.ok()?.clone()
    }
}
