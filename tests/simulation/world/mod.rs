//! A cluster and its clients on one thread. This file has what a scenario may ask; `faults` has what it may do, and
//! `engine` makes time pass.
//!
//! A scenario runs in the clients' process. Only one process runs at a time, so all that a scenario does between two
//! awaits happens at one instant, while every node stands still.
//!
//! ```ignore
//! World::run(Setup::new(seed), async |world| {
//!     let partition = world.create(NewTopic::new("orders").replicas(3)).await?;
//!     world.cause(Fault::PowerCut(world.leader(&partition).await?));
//!     world.within("write", write(&world.client(), &partition, &["one"])).await??;
//!     world.heal().await
//! })
//! ```

mod engine;
mod faults;
mod tests;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use logboom::Inspector;
use logboom::chaos::workload::{create, prompt};
use logboom_client::env::{Env, Random};
use logboom_client::{Client, NewTopic, TopicPartition};
use logboom_raft::Image;
use logboom_raft::cluster::Partition;
use logboom_storage::disk::SimDisk;
use tokio::sync::broadcast;
use tokio::time::{sleep, timeout};

use crate::fault::Fault;
use crate::machine::{Machine, WallClock};
use crate::network::Network;
use crate::news::{Event, News};
use crate::setup::{DATA_DIR, Host, Setup};
use crate::steps::Steps;
use crate::trace::Trace;

/// How long, in simulated time, a healthy cluster may take over any one thing.
pub const BOUND: Duration = Duration::from_secs(30);

pub struct World {
    pub setup: Setup,
    pub trace: Trace,
    network: Network,
    random: Random,
    machines: BTreeMap<Host, RefCell<Machine>>,
    clients_clock: Arc<WallClock>,
    /// Those in force.
    faults: RefCell<Vec<Fault>>,
    news: RefCell<News>,
    steps: RefCell<Steps>,
}

impl World {
    /// Does something that must end within [`BOUND`]. `what` completes "could not".
    pub async fn within<T>(&self, what: &str, future: impl Future<Output = T>) -> Result<T> {
        self.trace.note(what);
        timeout(BOUND, future).await.map_err(|_| anyhow!("stuck: could not {what} in {BOUND:?}"))
    }

    /// Looks every millisecond until it finds something, within [`BOUND`].
    pub async fn until<T>(&self, what: &str, mut look: impl FnMut() -> Option<T>) -> Result<T> {
        let found = async {
            loop {
                match look() {
                    Some(found) => return found,
                    None => sleep(Duration::from_millis(1)).await,
                }
            }
        };
        self.within(what, found).await
    }

    /// The newest metadata that any node has replayed.
    pub fn image(&self) -> Arc<Image> {
        self.news.borrow().image.clone()
    }

    pub fn partition(&self, partition: &TopicPartition) -> Option<Partition> {
        self.image().topic_named(&partition.topic)?.partition(partition.index).cloned()
    }

    pub async fn leader(&self, partition: &TopicPartition) -> Result<Host> {
        self.until(&format!("find the leader of {partition}"), || self.partition(partition)?.leader.map(Host::from))
            .await
    }

    /// The latest to be elected, which may since have died.
    pub fn controller(&self) -> Option<Host> {
        self.news.borrow().controller.map(|(host, _)| host)
    }

    /// What happens from now on.
    pub fn events(&self) -> broadcast::Receiver<(Host, Event)> {
        self.news.borrow().events.subscribe()
    }

    pub fn is_running(&self, node: Host) -> bool {
        self.machines[&node].borrow().running.is_some()
    }

    /// `None` unless the node has started, and has not been told to stop.
    pub fn node(&self, node: Host) -> Option<Inspector> {
        let life = self.machines[&node].borrow().running.as_ref()?.life.clone();
        life.inspector.borrow().clone().filter(|_| life.is_serving())
    }

    pub fn disk(&self, node: Host) -> SimDisk {
        self.machines[&node].borrow().disk.clone()
    }

    /// The files of a replica, by name.
    pub fn replica(&self, node: Host, partition: &TopicPartition) -> BTreeMap<String, Bytes> {
        let (disk, dir) = (self.disk(node), Path::new(DATA_DIR).join(partition.to_string()));
        let read = |path: &Path| Some((path.strip_prefix(&dir).ok()?.to_str()?.into(), disk.contents(path)?.into()));
        disk.files().iter().filter_map(|(path, _)| read(path)).collect()
    }

    /// The seams of a process on that machine.
    pub fn env(&self, host: Host) -> Env {
        Env {
            network: self.network.interface(host),
            clock: self.clock(host),
            random: Random::seeded(self.random.next()),
        }
    }

    /// A client that retries promptly, and for ever.
    pub fn client(&self) -> Client {
        Client::with_env(prompt(self.setup.bootstrap()), self.env(Host::CLIENTS))
    }

    /// Creates a topic as soon as enough brokers are up, and returns its first partition.
    pub async fn create(&self, topic: NewTopic) -> Result<TopicPartition> {
        self.within(&format!("create {}", topic.name), create(&self.client(), topic.clone())).await??;
        Ok(TopicPartition::new(topic.name, 0))
    }

    fn clock(&self, host: Host) -> Arc<WallClock> {
        self.machines.get(&host).map_or(self.clients_clock.clone(), |machine| machine.borrow().clock.clone())
    }
}
