//! A node's life, from opening its ports to handing its partitions over.
//!
//! The steps of [`Node::start`] are in the order that lets a refusal leave the disk as it was: ports, the directory's
//! lock, agreement with the peers, and only then files.

mod broker;
mod data_dir;
mod identity;
mod inspect;
mod peers;
mod ports;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
pub use data_dir::DataDir;
use data_dir::QUORUM_DIR;
pub use identity::{Founders, Identity};
pub use inspect::Inspector;
use logboom_client::env::Env;
use logboom_raft::cluster::{Endpoint, Outcome, Request};
use logboom_raft::{Image, Inbox, Quorum, QuorumConfig};
use logboom_storage::disk::{Disk, Space};
use peers::PeerServer;
use ports::{Admission, Port, Takes};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::info;
use uuid::Uuid;

use crate::Config;
use crate::broker::{Broker, Ready};
use crate::config::{PeerPort, Setting};
use crate::peer::control::Caller;
use crate::peer::handshake::Handshake;

const RETRY: Duration = Duration::from_millis(50);

/// The seams. A node's tasks run on two runtimes, the caller's and `control`, and end when those do.
#[derive(Clone)]
pub struct Platform {
    pub env: Env,
    pub disk: Arc<dyn Disk>,
    /// For Raft and heartbeats, so that load never looks like death.
    pub control: Handle,
}

pub struct Node {
    quorum: Quorum,
    /// `None` on a node that only votes.
    broker: Option<Arc<Broker>>,
    /// Tasks that end only with a reason why the node cannot go on.
    faults: JoinSet<anyhow::Error>,
    _data_dir: Arc<DataDir>,
}

impl Node {
    /// Returns once the node serves, which takes a quorum.
    pub async fn start(mut config: Config, platform: Platform) -> Result<Node> {
        let Platform { env, disk, control } = platform;
        config.check_secret()?;
        // Kafka's own sample file listens for peers on every interface while naming only `localhost`. That may start.
        if let (None, PeerPort::Own(listener)) = (&config.secret, &mut config.network.peer_port) {
            listener.bind.host = listener.advertised.host.clone();
        }
        let config = Arc::new(config);
        let handshake = Handshake { env: env.clone(), secret: config.secret.clone() };
        let (started, ready) = watch::channel(None);
        let inbox = Inbox::default();
        let peers = PeerServer {
            handshake: handshake.clone(),
            inbox: inbox.clone(),
            broker: Ready(ready),
            control: control.clone(),
            data: Handle::current(),
        };
        let (endpoints, peer_address) = open_ports(&config, Arc::new(peers)).await?;

        let mut data_dir = DataDir::open(disk.clone(), &config).await?;
        let (disk, space, keeper) = Space::guard(disk, config.data_dir.join(identity::FILE));
        let mut faults = JoinSet::new();
        faults.spawn(async { anyhow::Error::new(keeper.run().await).context("the disk failed") });
        let caller = Caller::new(handshake.clone(), control.clone());
        let is_agreed = |name: &str| Setting::of_broker(name).is_some_and(Setting::is_agreed);
        let quorum_config = QuorumConfig {
            node: config.node,
            address: peer_address.clone(),
            seeds: data_dir.first_seeds().unwrap_or_else(|| config.network.seeds.clone()),
            may_vote: config.may_vote,
            cluster_id: data_dir.joined_cluster(),
            has_data: data_dir.has_data,
            chosen_cluster_id: data_dir.chosen_cluster,
            dir: config.data_dir.join(QUORUM_DIR),
            defaults: config.file.clone().into_iter().filter(|(name, _)| is_agreed(name)).collect(),
            seed: env.random.next(),
            tuning: config.quorum.clone(),
        };
        let quorum =
            match control.spawn(Quorum::start(quorum_config, Arc::new(caller.clone()), disk.clone(), inbox)).await? {
                Ok(quorum) => quorum,
                Err(refusal) => {
                    data_dir.abandon().await;
                    return Err(refusal.into());
                }
            };
        let cluster = quorum.cluster_id();
        data_dir.claim(cluster, Uuid::from_u128(env.random.next())).await?;
        let data_dir = Arc::new(data_dir);

        let mut node = Node { quorum: quorum.clone(), broker: None, faults, _data_dir: data_dir.clone() };
        node.faults.spawn(data_dir.scrub(config.quorum.scrub_interval));
        node.faults.spawn(quorum_failure(quorum.clone()));
        if !config.is_broker {
            node.register(|_| Request::RegisterController(config.node)).await?;
            info!("node {} of cluster {cluster} is ready, as a controller only", config.node);
            return Ok(node);
        }

        let addresses: Vec<String> = endpoints.iter().map(describe).collect();
        let parts = broker::Parts { config, handshake, caller, disk, space, endpoints, peer_address };
        let broker = node.start_broker(parts).await?;
        started.send_replace(Some(broker.clone()));
        info!("node {} of cluster {cluster} is ready on {}", broker.id, addresses.join(", "));
        node.broker = Some(broker);
        Ok(node)
    }

    /// Submits `request` until it is taken, making it afresh from the image each time.
    async fn register(&mut self, request: impl Fn(&Image) -> Request) -> Result<Outcome> {
        loop {
            let request = request(&self.quorum.images().borrow());
            tokio::select! {
                biased;
                Some(fault) = self.faults.join_next() => return Err(fault?),
                reply = self.quorum.submit(request) => match reply {
                    Ok(Ok(outcome)) => return Ok(outcome),
                    // This node's image was old. The refusal has brought it up to date.
                    Ok(Err(_)) => {}
                    Err(unavailable) => {
                        info!("waiting to register: {unavailable}");
                        sleep(RETRY).await;
                    }
                },
            }
        }
    }

    /// Serves until `stop`, then hands over all that it leads and closes its files. An error is a fault that it could
    /// not serve through.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            biased;
            Some(fault) = self.faults.join_next() => return Err(fault?),
            () = stop => info!("stopping"),
        }
        if let Some(broker) = &self.broker {
            broker::leave(broker).await;
        }
        self.quorum.stop().await;
        if let Some(broker) = &self.broker {
            broker.replicas.close().await.context("cannot close the logs")?;
        }
        info!("stopped");
        Ok(())
    }
}

/// Returns where clients and peers can reach this node.
async fn open_ports(config: &Arc<Config>, peers: Arc<PeerServer>) -> Result<(Vec<Endpoint>, Option<String>)> {
    let network = &config.network;
    let clients = network.listeners.iter().enumerate().map(|(index, listener)| {
        (listener, Takes { clients: true, peers: network.peer_port == PeerPort::Shared(index) }, &peers.data)
    });
    let own = match &network.peer_port {
        PeerPort::Own(listener) => Some((listener, Takes { clients: false, peers: true }, &peers.control)),
        _ => None,
    };
    let admission = Arc::new(Admission::new(config.clone()));
    let (mut endpoints, mut peer_address) = (Vec::new(), None);
    for (listener, takes, runtime) in clients.filter(|_| config.is_broker).chain(own) {
        let port = Port::open(&peers.handshake.env, listener, runtime).await?;
        let address = port.advertised.clone();
        if takes.peers {
            peer_address = Some(address.to_string());
        }
        if takes.clients {
            endpoints.push(Endpoint { listener: port.name.to_string(), host: address.host, port: address.port });
        }
        port.serve(takes, admission.clone(), peers.clone());
    }
    Ok((endpoints, peer_address))
}

fn describe(endpoint: &Endpoint) -> String {
    format!("{}://{}", endpoint.listener, logboom_client::Address::new(&endpoint.host, endpoint.port))
}

async fn quorum_failure(quorum: Quorum) -> anyhow::Error {
    anyhow!("the metadata quorum failed on this node: {}", quorum.failed().await)
}
