//! The receiving end of every call.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{self, BoxFuture};
use logboom_storage::codec;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::unconstrained;
use tokio::time::{Instant, timeout};

use super::node::Node;
use super::types::{Change, Member};
use super::wire::{Letter, Message, Packet, Refusal, Stage, Status, answer, refuse};
use super::{controller, describe, heartbeats, network, reads, roster};
use crate::NodeId;

/// How long a letter waits for a node that is about to start. A founder's first request for votes does, so that it
/// wins at once and not an election timeout later.
const START_PATIENCE: Duration = Duration::from_secs(1);

/// Takes the calls of other nodes. It exists before the [`Quorum`](super::Quorum) does, as forming one takes calls too.
#[derive(Clone, Default)]
pub struct Inbox {
    phase: watch::Sender<Phase>,
    /// Tells a starting node that it is worth asking its peers again.
    pub(super) news: Arc<Notify>,
    /// The listed voters that have greeted this node while it was forming, with the nonce of each one's process.
    pub(super) greeters: Arc<Mutex<BTreeMap<NodeId, u64>>>,
}

#[derive(Clone, Default)]
pub(super) enum Phase {
    #[default]
    ReadingDisk,
    Starting(Status),
    Running(Weak<Node>),
}

impl Inbox {
    /// Call it in arrival order, on the runtime that runs the quorum, and poll the futures concurrently.
    pub fn handle(&self, request: Bytes) -> BoxFuture<'static, Bytes> {
        match codec::decode(&request) {
            Ok(Packet::Hello { status, news }) => self.clone().hello(status, news).boxed(),
            Ok(Packet::Letter(letter)) => begin(self.clone().letter(letter)),
            Err(_) => future::ready(refuse(Refusal::Malformed)).boxed(),
        }
    }

    pub(super) fn enter(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }

    async fn hello(self, caller: Status, news: bool) -> Bytes {
        if news {
            self.news.notify_one();
        }
        let phase = self.phase.borrow().clone();
        match phase {
            Phase::Starting(status) => {
                if matches!(&status.stage, Stage::Forming { voters, .. } if voters.contains_key(&caller.process.node)) {
                    self.greeters.lock().insert(caller.process.node, caller.process.nonce);
                }
                answer(Ok(status))
            }
            phase => match phase.node() {
                Ok(node) => {
                    node.note_address(&caller);
                    if news {
                        node.raft.trigger().reset_backoff([]).await.ok();
                    }
                    answer(Ok(node.status()))
                }
                Err(refusal) => refuse(refusal),
            },
        }
    }

    async fn letter(self, Letter { cluster, from, to, message }: Letter) -> Bytes {
        let is_running = |phase: &Phase| matches!(phase, Phase::Running(_));
        if !is_running(&self.phase.borrow()) {
            self.news.notify_one();
            timeout(START_PATIENCE, self.phase.subscribe().wait_for(is_running)).await.ok();
        }
        let node = self.phase.borrow().node();
        match node {
            Ok(node) if cluster == node.peers.cluster && to.is_none_or(|to| to == node.me) => {
                *node.peers.anyone_heard.lock() = Some(Instant::now());
                serve(node, from, message).await
            }
            Ok(_) => refuse(Refusal::Stranger),
            Err(refusal) => refuse(refusal),
        }
    }
}

impl Phase {
    fn node(&self) -> Result<Arc<Node>, Refusal> {
        match self {
            Phase::ReadingDisk | Phase::Starting(_) => Err(Refusal::Starting),
            Phase::Running(node) => node.upgrade().filter(|node| node.is_running()).ok_or(Refusal::Stopped),
        }
    }
}

/// Runs an answer up to its first wait, by when it has taken its place in Raft's queue or the controller's. That keeps
/// pipelined messages in order. Safety does not rest on it: one that is out of order is refused, and sent again.
pub(super) fn begin(answer: impl Future<Output = Bytes> + Send + 'static) -> BoxFuture<'static, Bytes> {
    let mut answer = unconstrained(answer).boxed();
    match (&mut answer).now_or_never() {
        Some(ready) => future::ready(ready).boxed(),
        None => answer,
    }
}

/// Answers a message from a node of this cluster, which may be this one.
pub(super) async fn serve(node: Arc<Node>, from: Member, message: Message) -> Bytes {
    let (node, raft) = (&*node, &node.raft);
    match message {
        Message::Append { request, has_quorum } => answer(network::append(node, request, has_quorum).await),
        Message::Vote(request) => answer(raft.vote(request).await.map_err(|_| Refusal::Stopped)),
        Message::PreVote(request) => answer(raft.pre_vote(request).await.map_err(|_| Refusal::Stopped)),
        Message::TransferLeader(request) => {
            answer(raft.handle_transfer_leader(request).await.map_err(|_| Refusal::Stopped))
        }
        Message::Snapshot(chunk) => answer(network::receive_chunk(node, chunk).await),
        Message::Poll { park } => answer(heartbeats::answer(node, park).await),
        Message::AwaitServed(version) => answer(reads::served_here(node, version).await),
        Message::Join(endpoint) => answer(roster::admit(node, from, endpoint).await),
        Message::Submit(request) => answer(controller::enqueue(node, request).await),
        Message::Propose(writes) => answer(node.propose(Change::Coordination(writes)).await),
        Message::ReadIndex => answer(reads::read_index(node).await),
        Message::Describe => answer(describe::describe(node).await),
    }
}
