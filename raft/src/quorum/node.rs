//! What the quorum's tasks share, and how they reach other nodes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::controller::Submission;
use super::liveness::Liveness;
use super::network::Download;
use super::peers::{Asked, Peers, read_answer};
use super::reads::Reader;
use super::replica::Replica;
use super::store::Workers;
use super::types::{Change, Founders, Member, Membership, Proposal, Raft};
use super::wire::{Message, Process, Refusal, Stage, Status};
use super::{QuorumConfig, Unavailable, inbox};
use crate::{BrokerEpoch, NodeId, Version};

/// The wait before asking the same leader again. News of another leader cuts it short.
pub const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct Node {
    pub config: QuorumConfig,
    pub me: Member,
    pub process: Process,
    /// Known only to one of them.
    pub founders: Option<Founders>,
    /// The term of the vote that its store held at the start.
    pub first_term: u64,
    pub started: Instant,
    pub runtime: Handle,
    pub life: watch::Sender<Life>,

    pub raft: Raft,
    pub replica: Arc<Replica>,
    pub disk_workers: Workers,
    pub peers: Arc<Peers>,
    /// The leader that Raft last heard of. It may be dead or deposed.
    pub leader: watch::Sender<Option<Leader>>,
    /// The latest membership in the log, committed or not.
    pub membership: watch::Sender<Arc<Membership>>,
    pub download: Mutex<Download>,

    pub liveness: watch::Sender<Liveness>,
    pub broker_epoch: Mutex<Option<BrokerEpoch>>,
    pub served: watch::Sender<Version>,

    pub submissions: mpsc::Sender<Submission>,
    pub readers: mpsc::Sender<Reader>,
    pub writes_queued: Notify,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Life {
    Running,
    Stopped,
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leader {
    pub member: Member,
    pub term: u64,
}

impl Node {
    pub fn is_running(&self) -> bool {
        *self.life.borrow() == Life::Running
    }

    /// Ends every task. The first cause stands.
    pub fn end(&self, cause: Life) {
        if self.is_running() {
            self.life.send_replace(cause);
            self.replica.outbox.lock().close();
        }
    }

    pub fn ended(&self) -> impl Future<Output = Life> + use<> {
        let mut life = self.life.subscribe();
        async move { life.wait_for(|life| *life != Life::Running).await.map_or(Life::Stopped, |life| life.clone()) }
    }

    /// Runs a task on the quorum's runtime, until it is done or the node ends.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<Option<T>> {
        let ended = self.ended();
        self.runtime.spawn(async move {
            tokio::select! {
                biased;
                _ = ended => None,
                output = task => Some(output),
            }
        })
    }

    /// Does a caller's work on the quorum's runtime, so that the caller needs none.
    pub async fn run_within<T: Send + 'static>(
        &self,
        limit: Duration,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Unavailable> {
        self.spawn(async move { timeout(limit, work).await.ok() }).await.ok().flatten().flatten().ok_or(Unavailable)
    }

    /// Runs `work` for each leader in turn, dropping it when the leader changes. Never returns.
    pub async fn under_each_leader<F: Future<Output = ()>>(&self, work: impl Fn(Leader) -> F) {
        let never = |leader| work(leader).then(|()| std::future::pending());
        self.until_done_under_one_leader(never).await
    }

    /// Asks whoever leads, again and again until there is an answer.
    pub async fn ask_leader<T: DeserializeOwned>(self: &Arc<Self>, message: Message) -> T {
        let message = &message;
        self.until_done_under_one_leader(|leader| async move {
            loop {
                if let Ok(answer) = self.ask(leader.member, message.clone()).await {
                    return answer;
                }
                sleep(RETRY_PAUSE).await;
            }
        })
        .await
    }

    async fn until_done_under_one_leader<F: Future>(&self, work: impl Fn(Leader) -> F) -> F::Output {
        let mut leaders = self.leader.subscribe();
        loop {
            let leader = *leaders.borrow_and_update();
            let working = futures::future::OptionFuture::from(leader.map(&work));
            tokio::select! {
                biased;
                Some(output) = working => return output,
                _ = leaders.changed() => {}
            }
        }
    }

    pub fn ask<T: DeserializeOwned>(self: &Arc<Self>, member: Member, message: Message) -> Asked<T> {
        if member == self.me {
            return self.ask_self(message);
        }
        self.peers.send(&self.address_of(member), Some(member), message)
    }

    /// Asks a node, whichever store it has.
    pub fn ask_node<T: DeserializeOwned>(self: &Arc<Self>, node: NodeId, address: &str, message: Message) -> Asked<T> {
        if node == self.me.node { self.ask_self(message) } else { self.peers.send(address, None, message) }
    }

    fn ask_self<T: DeserializeOwned>(self: &Arc<Self>, message: Message) -> Asked<T> {
        inbox::begin(inbox::serve(self.clone(), self.me, message)).map(|answer| read_answer(&answer)).boxed()
    }

    /// Appends an entry as the leader, and returns after its replay: whether it came in turn.
    pub async fn propose(&self, change: Change) -> Result<bool, Refusal> {
        let written = self.raft.client_write(Proposal { at: self.peers.host.now(), change }).await;
        written.map(|response| response.data).map_err(|_| Refusal::NotLeader)
    }

    pub fn has_controller(&self) -> bool {
        // Long enough to span an election.
        let lately = 2 * self.config.tuning.election_timeout;
        let heard = self.peers.controller_heard.lock().is_some_and(|at| at.elapsed() < lately);
        // No election silences everyone. A node that hears nobody is being fenced about now, and should not wait longer.
        let is_isolated = self.peers.is_isolated(self.config.tuning.silence_timeout);
        self.is_running() && !is_isolated && (heard || self.peers.has_quorum(lately))
    }

    pub fn address_of(&self, member: Member) -> String {
        self.peers.address(member, self.membership.borrow().get_node(&member))
    }

    pub fn members(&self) -> BTreeMap<Member, String> {
        let membership = self.membership.borrow().clone();
        membership.nodes().map(|(&member, listed)| (member, self.peers.address(member, Some(listed)))).collect()
    }

    pub fn status(&self) -> Status {
        let leader = self.leader.borrow().map(|leader| leader.member);
        let (cluster, founders) = (self.peers.cluster, self.founders.clone());
        let stage = Stage::Running { cluster, store: self.me.store, founders, members: self.members(), leader };
        Status { process: self.process.clone(), stage }
    }

    /// Believes a running member about its own address. One that is only starting may yet prove to be a double.
    pub fn note_address(&self, status: &Status) {
        let Stage::Running { cluster, store, .. } = status.stage else { return };
        let member = Member { node: status.process.node, store };
        let address = &status.process.endpoint.address;
        if cluster == self.peers.cluster && member != self.me && self.address_of(member) != *address {
            self.peers.moved.lock().insert(member, address.clone());
        }
    }
}
