//! The seam to the network, and calls made through it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use logboom_storage::{Timestamp, codec};
use openraft::alias::WatchReceiverOf;
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, RaftMetrics};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

use super::types::{Endpoint, Member, Types};
use super::wire::{Letter, Message, Packet, Refusal};
use crate::ClusterId;

/// Long enough for a slow sync at the other end.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

/// What the quorum needs of the process around it.
pub trait Host: Send + Sync + 'static {
    /// Hands `request` to the [`Inbox`](super::Inbox) at `address`, and returns its answer.
    ///
    /// The request is queued before this returns. Requests to one address arrive in call order, and answers in any
    /// order. A call has no timeout of its own: it fails as soon as its connection breaks, and the next one redials. A
    /// connection on which nothing has arrived for 3 s while calls wait is dropped. A message may have 64 MiB.
    fn call(&self, address: &str, request: Bytes) -> BoxFuture<'static, Result<Bytes, CallError>>;

    fn now(&self) -> Timestamp;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// Taken as proof that the process is dead.
    #[error("nothing listens there")]
    Refused,
    #[error("it cannot be reached: {0}")]
    Unreachable(String),
    /// The peer has another secret or protocol version.
    #[error("it rejected the connection: {0}")]
    Rejected(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AskError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("it did not answer in time")]
    TimedOut,
    #[error("its answer is malformed")]
    Malformed,
}

impl AskError {
    /// Whether the node that was meant is surely not running at that address.
    pub fn is_gone(&self) -> bool {
        matches!(self, AskError::Call(CallError::Refused) | AskError::Refused(Refusal::Stopped | Refusal::Stranger))
    }
}

/// An answer on its way. The question has already left.
pub type Asked<T> = BoxFuture<'static, Result<T, AskError>>;

pub fn send<T: DeserializeOwned>(host: &dyn Host, address: &str, packet: &Packet) -> Asked<T> {
    host.call(address, codec::encode(packet).into()).map(|answer| read_answer(&answer?)).boxed()
}

pub fn read_answer<T: DeserializeOwned>(answer: &[u8]) -> Result<T, AskError> {
    Ok(codec::decode::<Result<T, Refusal>>(answer).map_err(|_| AskError::Malformed)??)
}

/// Gives up on a question of `bytes` after a time that even a link of 1 MB/s would meet.
pub async fn within_call_timeout<T>(bytes: usize, asked: Asked<T>) -> Result<T, AskError> {
    timeout(CALL_TIMEOUT + Duration::from_micros(bytes as u64), asked).await.unwrap_or(Err(AskError::TimedOut))
}

/// A member's line to the rest of its cluster.
pub struct Peers {
    pub host: Arc<dyn Host>,
    pub cluster: ClusterId,
    pub me: Member,
    /// Members that have greeted us from another address than the log has for them.
    pub moved: Mutex<BTreeMap<Member, String>>,
    /// When a leader with a quorum behind it, other than this node, was last heard from.
    pub controller_heard: Mutex<Option<Instant>>,
    /// When a message last came from any other node. Unlike the above, this never waits for a disk.
    pub anyone_heard: Mutex<Option<Instant>>,
    /// Set as soon as Raft exists, which needs this struct first.
    pub metrics: OnceLock<WatchReceiverOf<Types, RaftMetrics<Types>>>,
}

impl Peers {
    pub fn new(host: Arc<dyn Host>, cluster: ClusterId, me: Member) -> Peers {
        Peers {
            host,
            cluster,
            me,
            moved: Mutex::default(),
            controller_heard: Mutex::default(),
            anyone_heard: Mutex::default(),
            metrics: OnceLock::new(),
        }
    }

    pub fn send<T: DeserializeOwned>(&self, address: &str, to: Option<Member>, message: Message) -> Asked<T> {
        send(&*self.host, address, &Packet::Letter(Letter { cluster: self.cluster, from: self.me, to, message }))
    }

    pub fn address(&self, member: Member, listed: Option<&Endpoint>) -> String {
        self.moved.lock().get(&member).or(listed.map(|endpoint| &endpoint.address)).cloned().unwrap_or_default()
    }

    /// This node's place among the voters, by which they take turns to campaign.
    pub fn turn(&self, leaving_out: Option<Member>) -> u32 {
        let membership = self.metrics.get().map(|metrics| metrics.borrow_watched().membership_config.clone());
        let voters = membership.iter().flat_map(|membership| membership.voter_ids());
        voters.filter(|&voter| voter < self.me && Some(voter) != leaving_out).count() as u32
    }

    /// Whether nobody has been in touch within `span`. Voters call every node, but nobody calls the only voter.
    pub fn is_isolated(&self, span: Duration) -> bool {
        self.anyone_heard.lock().is_none_or(|at| at.elapsed() >= span) && !self.has_quorum(span)
    }

    /// Whether this node leads, and a majority has answered it within `span`.
    pub fn has_quorum(&self, span: Duration) -> bool {
        self.metrics.get().is_some_and(|metrics| {
            let metrics = metrics.borrow_watched();
            let acked = metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < span);
            metrics.state.is_leader() && (acked || metrics.membership_config.voter_ids().eq([self.me]))
        })
    }
}
