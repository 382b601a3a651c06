//! The metadata quorum: one Raft log, replayed on every node into the cluster [`Image`] and the [`Coordination`] state.
//!
//! openraft elects and replicates. This module gives it a store and a network, decides who its members are, and runs
//! the two kinds of writer: the active controller, and the owners of coordination slots.
//!
//! # Invariants
//!
//! - A member is a node id *and* the id of its store. A node that lost its store has forgotten its votes and entries,
//!   so it returns as a new member and cannot answer for the old one.
//! - Only replay changes state, and replay checks each entry against the state it was decided on. So an entry that is
//!   late, repeated or from a deposed writer does nothing, and anything may be sent twice.
//! - No read trusts a lease. Timers affect how soon things happen, never what is true.
//!
//! # Reading order
//!
//! | Files | Subject |
//! |---|---|
//! | `types`, `state`, `replica` | what an entry holds, what replaying it does, and who is told |
//! | `controller`; `outbox`, `pipeline` | how cluster entries and coordination entries are written |
//! | `liveness`, `heartbeats` | failure detection |
//! | `forming`, `roster` | how a cluster comes to be, and how its members change |
//! | `store`, `repair` | the log and the snapshot on disk, and keeping them sound |
//! | `wire`, `inbox`, `peers`, `network` | messages between nodes |
//! | `node`, `start` | the running whole |

mod config;
mod controller;
mod describe;
mod forming;
mod heartbeats;
mod inbox;
mod inspect;
mod liveness;
mod network;
mod node;
mod outbox;
mod peers;
mod pipeline;
mod reads;
mod repair;
mod replica;
mod roster;
mod start;
mod state;
mod store;
mod types;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use logboom_storage::disk::Disk;
use tokio::sync::watch;

pub use self::config::{QuorumConfig, Seeds, Tuning};
pub use self::describe::{MemberStatus, QuorumStatus};
pub use self::forming::StartError;
pub use self::inbox::Inbox;
pub use self::inspect::QuorumView;
pub use self::node::Leader;
use self::node::{Life, Node};
pub use self::outbox::WriteError;
pub use self::peers::{CallError, Host};
pub use self::store::StoreOwner;
pub use self::store::dump::describe_entry;
pub use self::types::Member;
use self::wire::Message;
use crate::cluster::{Reply, Request};
use crate::coordination::{Coordination, CoordinationRecord};
use crate::{BrokerEpoch, ClusterId, Image, Slot, SlotEpoch, Version};

/// How long a caller waits for a leader's answer: time enough for several elections.
const PATIENCE: Duration = Duration::from_secs(5);

/// No leader answered in time. A request may or may not have taken effect, and still might.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the metadata quorum did not answer in time; check that most of its voters are running and connected")]
pub struct Unavailable;

/// This node's part in the quorum. Usable from any thread; its tasks run on the runtime that started it.
#[derive(Clone)]
pub struct Quorum(Arc<Node>);

impl Quorum {
    /// Returns once the node knows its cluster: without a leader if it has a store, and otherwise when it has formed
    /// or joined one, however long that takes.
    pub async fn start(
        config: QuorumConfig,
        host: Arc<dyn Host>,
        disk: Arc<dyn Disk>,
        inbox: Inbox,
    ) -> Result<Quorum, StartError> {
        start::start(config, host, disk, inbox).await.map(Quorum)
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.0.peers.cluster
    }

    /// The committed cluster state. After a restart it may be older than before, until a leader is heard from.
    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.0.replica.images.subscribe()
    }

    /// Has the active controller decide a request, and returns once the local image includes the outcome.
    pub async fn submit(&self, request: Request) -> Result<Reply, Unavailable> {
        let node = self.0.clone();
        self.0.run_within(PATIENCE, async move { controller::submit(&node, request).await }).await
    }

    /// Sets the registration that this node's heartbeats keep alive, or bring back if it was fenced.
    pub fn heartbeat_as(&self, epoch: Option<BrokerEpoch>) {
        *self.0.broker_epoch.lock() = epoch;
    }

    /// Whether a leader with a quorum behind it was heard from lately.
    pub fn has_controller(&self) -> bool {
        self.0.has_controller()
    }

    /// Says which image this broker's clients now see.
    pub fn set_served(&self, version: Version) {
        self.0.served.send_replace(version);
    }

    /// Waits, for a second at most, until the clients of every unfenced broker see `version`.
    pub async fn wait_until_served(&self, version: Version) {
        let all_served = reads::served_everywhere(self.0.clone(), version);
        self.0.run_within(reads::SERVED_PATIENCE, all_served).await.ok();
    }

    /// Writes records as the owner of a slot. The call, not the first poll, fixes the write's place in the order.
    ///
    /// The future resolves once the records are replayed here. Dropping it does not withdraw them: they are resent
    /// until they land or the slot's epoch passes.
    pub fn write(
        &self,
        slot: Slot,
        epoch: SlotEpoch,
        records: Vec<CoordinationRecord>,
    ) -> impl Future<Output = Result<(), WriteError>> + Send + use<> {
        pipeline::write(&self.0, slot, epoch, &records)
    }

    /// Afterwards the local state holds everything that was committed, anywhere, before the call.
    pub async fn read_barrier(&self) -> Result<(), Unavailable> {
        reads::barrier(&self.0).await
    }

    /// Replay waits while `read` runs, so keep it short, and do not nest calls.
    pub fn coordination<T>(&self, read: impl FnOnce(&Coordination) -> T) -> T {
        read(&self.0.replica.state.read().coordination)
    }

    pub fn coordination_changes(&self) -> watch::Receiver<()> {
        self.0.replica.coordination_changes.subscribe()
    }

    /// The leader's view of the quorum.
    pub async fn describe(&self) -> Result<QuorumStatus, Unavailable> {
        let node = self.0.clone();
        self.0.run_within(PATIENCE, async move { node.ask_leader(Message::Describe).await }).await
    }

    /// Resolves, with the cause, if Raft stops on an error such as a failed sync. The process should then exit.
    pub async fn failed(&self) -> String {
        match self.0.ended().await {
            Life::Failed(cause) => cause,
            Life::Running | Life::Stopped => std::future::pending().await,
        }
    }

    /// Hands Raft leadership to an up-to-date voter, then shuts down. Takes about a second at most.
    pub async fn stop(&self) {
        self.0.runtime.spawn(start::stop(self.0.clone())).await.ok();
    }
}
