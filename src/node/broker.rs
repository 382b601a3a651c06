//! The part of a node's life that is its broker's: registering, following the metadata, and leaving.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use logboom_raft::Image;
use logboom_raft::cluster::{Endpoint, FenceReason, Outcome, Registration, Request};
use logboom_storage::disk::{Disk, Space};
use logboom_storage::{Opened, Store, StoreOptions};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tracing::warn;
use uuid::Uuid;

use super::Node;
use crate::broker::Broker;
use crate::log_starts::Leaders;
use crate::peer::control::Caller;
use crate::peer::handshake::Handshake;
use crate::replication::Replicas;
use crate::replication::upkeep::{self, Upkeep};
use crate::transactions::{self, Transactions};
use crate::{Config, cleaner, repair};

/// How long a new cluster's broker waits for the other voters to register, so that its first topics can use them.
const MAX_WAIT_FOR_VOTERS: Duration = Duration::from_secs(1);
/// How long stopping waits for the controller, and for each partition's successor. With no quorum it waits in vain.
const MAX_WAIT_FOR_CONTROLLER: Duration = Duration::from_secs(1);
const MAX_WAIT_FOR_HANDOVER: Duration = Duration::from_secs(10);

/// What a node has made ready by the time that it is part of a cluster.
pub struct Parts {
    pub config: Arc<Config>,
    pub handshake: Handshake,
    pub caller: Caller,
    pub disk: Arc<dyn Disk>,
    pub space: Arc<Space>,
    pub endpoints: Vec<Endpoint>,
    pub peer_address: Option<String>,
}

impl Node {
    /// Recovers the logs, tells the controller what they have lost, and only then takes up any role.
    pub(super) async fn start_broker(&mut self, parts: Parts) -> Result<Arc<Broker>> {
        let Parts { config, handshake, caller, disk, space, endpoints, peer_address } = parts;
        let (env, quorum) = (handshake.env.clone(), self.quorum.clone());
        let options = StoreOptions { seed: env.random.next(), ..config.store.clone() };
        let Opened { id: directory, store, events, logs, losses, torn } =
            Store::open(disk, config.data_dir.clone(), options).await?;
        let registration = Registration {
            broker: config.node,
            incarnation: Uuid::from_u128(env.random.next()),
            previous: None,
            directory,
            peer_address: peer_address.unwrap_or_default(),
            endpoints,
            rack: config.rack.clone(),
            losses,
            torn,
        };
        let registered = self.register(|image| {
            let previous = image.brokers.get(&config.node).map(|known| known.epoch);
            Request::Register(Registration { previous, ..registration.clone() })
        });
        let Outcome::Registered(epoch) = registered.await? else {
            bail!("the controller did not register this broker")
        };
        quorum.heartbeat_as(Some(epoch));
        // The controller now knows of the losses, so these replicas cannot lead until they have caught up.
        store.forget_losses().await?;

        let (upkeep, agenda) = Upkeep::new();
        let replicas = Replicas::new(config.clone(), quorum.cluster_id(), store, space, handshake.clone(), agenda);
        let transactions = Transactions::new(Caller::new(handshake.clone(), Handle::current()));
        let broker = Arc::new(Broker::new(config, epoch, env, quorum, caller, replicas, transactions));
        wait_for_voters(&broker).await;
        let image = broker.quorum.images().borrow().clone();
        broker.replicas.adopt(logs, &image);
        apply(&broker, image)?;
        self.faults.spawn(follow_metadata(broker.clone()));
        let disk_failure = upkeep::follow_disk(broker.replicas.clone(), events);
        self.faults.spawn(async { anyhow::Error::new(disk_failure.await).context("the disk failed") });
        upkeep.spawn(&broker.replicas, &broker.quorum);
        repair::spawn(&broker, Caller::new(handshake, Handle::current()));
        transactions::spawn(&broker);
        tokio::spawn(cleaner::run(broker.clone()));
        let (groups, leaders) = (broker.groups.clone(), Leaders { broker: broker.clone() });
        tokio::spawn(async move { groups.run(leaders).await });
        Ok(broker)
    }
}

async fn wait_for_voters(broker: &Broker) {
    let mut images = broker.quorum.images();
    _ = timeout(MAX_WAIT_FOR_VOTERS, images.wait_for(|image| broker.unregistered_voters(image) == 0)).await;
}

async fn follow_metadata(broker: Arc<Broker>) -> anyhow::Error {
    let mut images = broker.quorum.images();
    loop {
        let image = images.borrow_and_update().clone();
        if let Err(replaced) = apply(&broker, image) {
            return replaced;
        }
        if images.changed().await.is_err() {
            return anyhow!("the metadata quorum stopped");
        }
    }
}

/// The roles in an image are this process's only while the registration is.
fn apply(broker: &Broker, image: Arc<Image>) -> Result<()> {
    let registered = &image.brokers[&broker.id];
    if registered.epoch != broker.epoch {
        bail!(
            "another process, at {}, has registered as node {}; give each node an id of its own",
            registered.peer_address,
            broker.id
        );
    }
    broker.apply(image);
    Ok(())
}

/// Takes no new work, gives away what it has, and only then leaves each ISR.
pub async fn leave(broker: &Broker) {
    let (id, epoch) = (broker.id, broker.epoch);
    let tell =
        async |request| matches!(timeout(MAX_WAIT_FOR_CONTROLLER, broker.quorum.submit(request)).await, Ok(Ok(_)));
    let heard = tell(Request::BeginStop { broker: id, epoch }).await;
    broker.groups.resign();
    // A partition may have been given to this broker just before.
    broker.wait_until_applied().await;
    if !heard || timeout(MAX_WAIT_FOR_HANDOVER, upkeep::hand_over_all(&broker.replicas, &broker.quorum)).await.is_err()
    {
        warn!("stopping without a full handover, as the controller or the followers did not answer");
    }
    broker.quorum.heartbeat_as(None);
    if heard {
        tell(Request::Fence { broker: id, epoch, reason: FenceReason::Stopped }).await;
    }
}
