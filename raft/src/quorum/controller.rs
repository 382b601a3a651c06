//! The active controller: the Raft leader's loop that turns requests into cluster entries.
//!
//! One entry is in flight at a time, and holds every request that was waiting. Each is decided on a scratch copy of the
//! committed image, so there is nothing to roll back when leadership is lost.

use std::sync::Arc;

use logboom_storage::codec;
use openraft::ReadPolicy;
use rand::rngs::StdRng;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::node::{Node, RETRY_PAUSE};
use super::types::Change;
use super::wire::{Message, Refusal};
use crate::Version;
use crate::cluster::{self, Record, Reply, Request};

/// Requests beyond this are refused, and their senders retry.
pub const MAX_WAITING: usize = 10_000;
/// An entry takes no further request once it holds this many requests or records.
const FULL_ENTRY: usize = 1_000;
/// Nor once its requests have yielded this much.
const FULL_ENTRY_BYTES: usize = 1 << 20;
/// An entry must fit a message. One that did not could never be replicated, and would block the log for good.
const MAX_ENTRY_BYTES: usize = 48 << 20;
/// Leaves room for the rest of a full entry.
const MAX_CHANGE_BYTES: usize = MAX_ENTRY_BYTES - 2 * FULL_ENTRY_BYTES;

/// A reply, and the version of the image that includes its effects.
type Decided = (Reply, Version);

pub struct Submission {
    request: Request,
    /// Dropped when the outcome is unknown.
    answer: oneshot::Sender<Decided>,
}

/// The asking side, on any node.
pub async fn submit(node: &Arc<Node>, request: Request) -> Reply {
    let (reply, version): Decided = node.ask_leader(Message::Submit(request)).await;
    node.replica.images.subscribe().wait_for(|image| image.version >= version).await.ok();
    reply
}

/// The answering side.
pub async fn enqueue(node: &Node, request: Request) -> Result<Decided, Refusal> {
    let (answer, decided) = oneshot::channel();
    node.submissions.try_send(Submission { request, answer }).map_err(|_| Refusal::Busy)?;
    decided.await.map_err(|_| Refusal::NotLeader)
}

pub async fn run(node: Arc<Node>, queue: mpsc::Receiver<Submission>, random: StdRng) {
    let mut leaders = node.leader.subscribe();
    let mut controller = Controller { node, queue, random };
    loop {
        let term = leaders.borrow_and_update().filter(|leader| leader.member == controller.node.me).map(|me| me.term);
        tokio::select! {
            biased;
            _ = leaders.changed() => {}
            () = controller.act(term) => return,
        }
    }
}

struct Controller {
    node: Arc<Node>,
    queue: mpsc::Receiver<Submission>,
    random: StdRng,
}

impl Controller {
    async fn act(&mut self, leading_in: Option<u64>) {
        match leading_in {
            Some(term) => self.lead(term).await,
            None => while self.queue.recv().await.is_some() {},
        }
    }

    async fn lead(&mut self, term: u64) {
        // Only an entry of our own term proves that the image holds all that earlier controllers committed.
        let mut applied = self.node.replica.applied.subscribe();
        applied.wait_for(|applied| applied.is_some_and(|id| id.leader_id.term >= term)).await.ok();

        let mut heartbeats = self.node.liveness.subscribe();
        let mut takeover = Some(Request::SetControllerDefaults(self.node.config.defaults.clone()));
        let mut first = None;
        loop {
            let verdicts = heartbeats.borrow_and_update().verdicts(&self.node.replica.image());
            match self.decide_and_commit(takeover.iter().cloned().chain(verdicts).collect(), first).await {
                Ok(()) => takeover = None,
                Err(_) => sleep(RETRY_PAUSE).await,
            }
            first = tokio::select! {
                biased;
                submission = self.queue.recv() => submission,
                _ = heartbeats.changed() => None,
            };
        }
    }

    /// Makes one entry of the controller's own requests, `first`, and whatever waits behind it.
    async fn decide_and_commit(&mut self, own: Vec<Request>, mut first: Option<Submission>) -> Result<(), Refusal> {
        let mut scratch = (*self.node.replica.image()).clone();
        let decided_on = scratch.version;
        let (mut records, mut replies, mut bytes) = (Vec::new(), Vec::new(), 0);
        for request in own {
            cluster::decide(&mut scratch, request, &mut self.random, &mut records).ok();
        }
        while let Some(Submission { request, answer }) = first.take().or_else(|| self.queue.try_recv().ok()) {
            let (mut changed, mut change) = (scratch.clone(), Vec::new());
            let reply = cluster::decide(&mut changed, request, &mut self.random, &mut change);
            let change_bytes = codec::encode(&change).len();
            if change_bytes > MAX_CHANGE_BYTES {
                replies.push((answer, Err(cluster::Refusal::TooLarge)));
            } else {
                (scratch, bytes) = (changed, bytes + change_bytes);
                records.extend(change);
                replies.push((answer, reply));
            }
            if records.len().max(replies.len()) >= FULL_ENTRY || bytes >= FULL_ENTRY_BYTES {
                break;
            }
        }

        let version = Version(decided_on.0 + u64::from(!records.is_empty()));
        if !records.is_empty() {
            self.commit(version, &records).await?;
        } else if !replies.is_empty() {
            self.confirm(version).await?;
        }
        for (answer, reply) in replies {
            answer.send((reply, version)).ok();
        }
        Ok(())
    }

    async fn commit(&self, version: Version, records: &[Record]) -> Result<(), Refusal> {
        let records = codec::encode(records);
        if records.len() > MAX_ENTRY_BYTES {
            tracing::error!("dropped a change of {} bytes, as the limit is {MAX_ENTRY_BYTES}; split it", records.len());
            return Err(Refusal::Busy);
        }
        let in_turn = self.node.propose(Change::Cluster { version, records: records.into() }).await?;
        if in_turn { Ok(()) } else { Err(Refusal::NotLeader) }
    }

    /// Even a refusal is a statement about the image, and a deposed leader's image may be out of date.
    async fn confirm(&self, version: Version) -> Result<(), Refusal> {
        self.node.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(|_| Refusal::NotLeader)?;
        if self.node.replica.image().version == version { Ok(()) } else { Err(Refusal::NotLeader) }
    }
}
