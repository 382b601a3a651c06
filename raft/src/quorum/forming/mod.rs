//! How a starting node finds its cluster.
//!
//! The node asks its peers for their [`Status`] in rounds, and [`rules`] turns each round's answers into a step. There
//! need be no format step, so the danger is a second cluster forming beside the first. Hence forming needs *every* listed
//! voter to say that it has never belonged to one:
//!
//! 1. A voter that finds all the others forming with the same list writes the id of its store. It is now *ready*.
//! 2. The lowest voter, finding the others ready, writes the cluster's id and its members, and starts Raft.
//! 3. The others find their stores among those members, write the same, and start too.
//!
//! Each step is on disk before anyone acts on it, so a crash between any two only repeats one. If the lowest voter loses
//! its store before another has taken step 3, it takes step 2 again. After that, the others do without it.

mod error;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use logboom_storage::disk::Disk;
use rand::Rng;
use rand::rngs::StdRng;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

pub use self::error::StartError;
use self::rules::{Answers, Starter, Step};
pub use self::rules::{describe_all, find_leader};
use super::inbox::Phase;
use super::peers::{self, AskError, Peers, within_call_timeout};
use super::store::{self, Identity, OpenError, Store};
use super::types::Founders;
use super::wire::{Message, Packet, Process, Status};
use super::{Host, Inbox, QuorumConfig};
use crate::ClusterId;

const GREETING_PATIENCE: Duration = Duration::from_millis(500);
/// The pause between rounds. A peer's news cuts it short.
const ROUND_INTERVAL: Duration = Duration::from_millis(100);
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);

pub struct Admitted {
    pub cluster: ClusterId,
    pub store: Store,
}

pub async fn find_cluster(
    config: &QuorumConfig,
    process: &Process,
    host: &Arc<dyn Host>,
    disk: &Arc<dyn Disk>,
    inbox: &Inbox,
    random: &mut StdRng,
) -> Result<Admitted, StartError> {
    let open = || Store::open(disk, &config.dir, &config.tuning);
    let (store, damage) = match open().await {
        Ok(store) => (store, None),
        Err(OpenError::Damaged(damage)) => (None, Some(damage)),
        Err(error) => return Err(StartError::disk(error)),
    };
    let starter = Starter::new(config, process, store.as_ref().map(Store::identity), damage, random_uuid(random))?;
    let mut search = Search { starter, config, host, disk, inbox };

    if let Some(store) = store
        && let Some(cluster) = store.identity().cluster
    {
        let answers = search.ask_around(true).await;
        search.starter.check(&answers)?;
        return Ok(Admitted { cluster, store });
    }
    let new_cluster = config.cluster_id.or(config.chosen_cluster_id).unwrap_or(ClusterId(random_uuid(random)));
    let cluster = search.form_or_join(new_cluster).await?;
    let store = open().await.map_err(StartError::disk)?;
    Ok(Admitted { cluster, store: store.ok_or_else(|| StartError::disk("the new store has vanished"))? })
}

struct Search<'a> {
    starter: Starter<'a>,
    config: &'a QuorumConfig,
    host: &'a Arc<dyn Host>,
    disk: &'a Arc<dyn Disk>,
    inbox: &'a Inbox,
}

impl Search<'_> {
    /// Returns once the store on disk belongs to a cluster, which has the id `new_cluster` if this node founds it.
    async fn form_or_join(&mut self, new_cluster: ClusterId) -> Result<ClusterId, StartError> {
        let (mut news, mut reminder) = (true, Reminder::default());
        loop {
            let answers = self.ask_around(std::mem::take(&mut news)).await;
            let waiting_for = match self.starter.next_step(&answers)? {
                Step::Wait(reason) => reason,
                Step::GetReady => {
                    self.write_identity(None, None).await?;
                    self.starter.ready = true;
                    news = true;
                    continue;
                }
                Step::Found(founders) => return self.enter(new_cluster, Some(founders)).await,
                Step::Enter(..) if self.are_outdated(&answers) => "a voter that has just restarted".into(),
                Step::Enter(cluster, founders) => return self.enter(cluster, founders).await,
                Step::Join { cluster, leader, address } => {
                    let peers = Peers::new(self.host.clone(), cluster, self.starter.me);
                    let join = peers.send(&address, Some(leader), Message::Join(self.config.endpoint()));
                    match within_call_timeout(0, join).await {
                        Ok(()) => return self.enter(cluster, None).await,
                        Err(error) => format!("the controller at {address:?} to admit this node ({error})"),
                    }
                }
            };
            reminder.waiting_for(waiting_for);
            timeout(ROUND_INTERVAL, self.inbox.news.notified()).await.ok();
        }
    }

    /// Greets the seeds, and then any other address at which they list this node's id.
    async fn ask_around(&self, news: bool) -> Answers {
        let status = self.starter.status();
        self.inbox.enter(Phase::Starting(status.clone()));
        self.inbox.greeters.lock().clear();
        let mut answers = greet(&**self.host, self.config.peer_addresses().cloned().collect(), &status, news).await;
        let mut doubles = greet(&**self.host, self.starter.former_addresses(&answers), &status, false).await;
        // An old address may since have gone to another cluster.
        let clusters: Vec<_> = answers.values().flatten().map(Status::cluster).collect();
        doubles.retain(|_, answer| answer.as_ref().is_ok_and(|double| clusters.contains(&double.cluster())));
        answers.append(&mut doubles);
        answers
    }

    /// Whether an answer is from a process whose successor has since been told that this node is still forming. That
    /// one may have lost its store, and be founding another cluster on this node's word.
    fn are_outdated(&self, answers: &Answers) -> bool {
        let greeters = self.inbox.greeters.lock();
        let is_replaced = |process: &Process| greeters.get(&process.node).is_some_and(|&nonce| nonce != process.nonce);
        answers.values().flatten().any(|status| is_replaced(&status.process))
    }

    async fn enter(&mut self, cluster: ClusterId, founders: Option<Founders>) -> Result<ClusterId, StartError> {
        // From here on nobody may count on this node to form another.
        self.starter.member_of = Some(cluster);
        self.inbox.enter(Phase::Starting(self.starter.status()));
        if let Some(damage) = &self.starter.damage {
            let kept =
                store::set_aside(self.disk, &self.config.dir, self.host.now()).await.map_err(StartError::disk)?;
            tracing::warn!("moved the damaged metadata store to {kept:?}, and rebuilding it from peers: {damage}");
        }
        let verb =
            if founders.iter().flat_map(BTreeMap::keys).min() == Some(&self.starter.me) { "founded" } else { "joined" };
        self.write_identity(Some(cluster), founders).await?;
        tracing::info!("{verb} cluster {cluster} as {}", self.starter.me);
        Ok(cluster)
    }

    async fn write_identity(&self, cluster: Option<ClusterId>, founders: Option<Founders>) -> Result<(), StartError> {
        let identity = Identity { member: self.starter.me, cluster, founders };
        store::create(self.disk, &self.config.dir, identity).await.map_err(StartError::disk)
    }
}

/// Tells the log what a node waits for, when that changes and now and then in between.
#[derive(Default)]
pub struct Reminder(Option<(String, Instant)>);

impl Reminder {
    pub fn waiting_for(&mut self, what: String) {
        if self.0.as_ref().is_none_or(|(last, at)| *last != what || at.elapsed() >= REMINDER_INTERVAL) {
            tracing::info!("waiting for {what}");
            self.0 = Some((what, Instant::now()));
        }
    }
}

/// Asks all the addresses at once for their status.
pub async fn greet(host: &dyn Host, addresses: BTreeSet<String>, status: &Status, news: bool) -> Answers {
    let hello = Packet::Hello { status: status.clone(), news };
    let ask = |address: String| {
        let answer = timeout(GREETING_PATIENCE, peers::send(host, &address, &hello));
        async move { (address, answer.await.unwrap_or(Err(AskError::TimedOut))) }
    };
    join_all(addresses.into_iter().map(ask)).await.into_iter().collect()
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn random_uuid(random: &mut StdRng) -> Uuid {
    // Kafka's tools would take an id that prints with a leading dash for an option. With a clear top bit none does.
    uuid::Builder::from_random_bytes((random.random::<u128>() >> 1).to_be_bytes()).into_uuid()
}
