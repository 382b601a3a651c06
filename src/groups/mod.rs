//! The group coordinator: consumer groups under either of Kafka's protocols, and their committed offsets.
//!
//! A group hashes to one of 50 slots, and the broker that owns the slot coordinates it. Offsets and members live
//! in the replicated state ([`logboom_raft::coordination`]). The owner adds what is not worth replicating: sessions,
//! parked requests and the rebalance in progress. That exists only for groups in use, behind one lock per slot.
//!
//! A write is queued under the lock that admitted it, and a slot's writes land in order. So an admitted commit lands
//! before any later generation does, and a member that takes over a partition reads it.
//!
//! Read [`classic`] and [`consumer`] for each protocol's rules, [`group`] for how a group changes between them, then
//! [`owned`], which drives them. [`offsets`], [`retention`] and [`view`] each stand alone.

mod admin;
mod classic;
mod consumer;
mod group;
mod membership;
mod offsets;
mod owned;
mod request;
mod retention;
#[cfg(test)]
mod tests;
mod transactional;
mod view;

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use logboom_client::env::Env;
use logboom_raft::cluster::Feature;
use logboom_raft::coordination::{CoordinationRecord, SlotState};
use logboom_raft::{Image, NodeId, Quorum, Slot, SlotEpoch, WriteError};
use logboom_storage::Timestamp;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

pub use self::classic::{Admission, Join, Joined, Protocol, State, SyncRequest};
use self::consumer::Catalog;
pub use self::consumer::{Assignor, ConsumerConfig, Description, Heartbeat, compile_pattern};
pub use self::offsets::CaughtUp;
use self::owned::OwnedSlot;
pub use self::request::{Committer, Identity, Refusal, Via};
pub use self::retention::LogStarts;
use crate::config::ConsumerTimers;
use crate::wire::MAX_STRING_BYTES;

/// How long a client waits for the quorum before it is told to retry. It is Kafka's `offsets.commit.timeout.ms`.
const QUORUM_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a group waits before it tries again to store something.
const STORE_RETRY: Duration = Duration::from_secs(1);

/// The most that one commit or one generation may weigh. Kafka allows 1 MiB.
const MAX_RECORD_BYTES: usize = 4 << 20;

#[derive(Clone, Debug)]
pub struct GroupConfig {
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    pub initial_rebalance_delay: Duration,
    pub max_size: usize,
    pub offset_metadata_max_bytes: usize,
    /// An explicit `offsets.retention.minutes`, which replaces the default rule.
    pub offsets_retention: Option<Duration>,
    pub retention_check_interval: Duration,
    pub consumer: ConsumerConfig,
    pub consumer_timers: ConsumerTimers,
}

/// All that a group's rules know of the world, as of one event.
struct Context<'a> {
    now: Instant,
    config: &'a GroupConfig,
    /// With the group's own configs laid over them.
    timers: ConsumerTimers,
    catalog: Catalog,
}

/// A handle to this node's coordinator.
#[derive(Clone)]
pub struct Groups(Arc<Shared>);

struct Shared {
    id: NodeId,
    quorum: Quorum,
    env: Env,
    config: GroupConfig,
    /// The last image that was applied, and its topics.
    applied: Mutex<(Image, Catalog)>,
    slots: Vec<Mutex<Ownership>>,
    /// Tells [`Groups::run`] that some slot's first deadline has moved forward.
    deadline_moved: Notify,
}

enum Ownership {
    Elsewhere,
    Here(OwnedSlot),
    /// The node is stopping, whatever a later image may say.
    Resigned,
}

impl Groups {
    pub fn new(id: NodeId, quorum: Quorum, env: Env, config: GroupConfig) -> Groups {
        let slots = Slot::all().map(|_| Mutex::new(Ownership::Elsewhere)).collect();
        let (applied, deadline_moved) = Default::default();
        Groups(Arc::new(Shared { id, quorum, env, config, applied, slots, deadline_moved }))
    }

    /// Takes up the slots that `image` gives to this node, and drops the rest along with their parked requests.
    pub fn apply(&self, image: &Image) {
        let (older, mut catalog) = self.0.applied.lock().clone();
        catalog.follow(&older, image);
        *self.0.applied.lock() = (image.clone(), catalog);
        for slot in Slot::all() {
            let epoch = self.epoch_if_owner(image, slot);
            let mut ownership = self.ownership(slot);
            match (&*ownership, epoch) {
                (Ownership::Resigned, _) => {}
                (Ownership::Here(owned), Some(epoch)) if owned.epoch == epoch => {}
                (_, Some(epoch)) => {
                    *ownership = Ownership::Here(OwnedSlot::load(self, slot, epoch));
                    self.0.deadline_moved.notify_one();
                }
                (_, None) => *ownership = Ownership::Elsewhere,
            }
        }
    }

    /// Drops every slot for good.
    pub fn resign(&self) {
        Slot::all().for_each(|slot| *self.ownership(slot) = Ownership::Resigned);
    }

    /// Keeps the groups' deadlines and expires their offsets. It never returns.
    pub async fn run(&self, log_starts: impl LogStarts) {
        futures::future::join(self.keep_deadlines(), self.expire_offsets(log_starts)).await;
    }

    async fn keep_deadlines(&self) {
        loop {
            let next = Slot::all().filter_map(|slot| self.owned(slot).ok()?.expire(self, Instant::now())).min();
            let moved = self.0.deadline_moved.notified();
            match next {
                Some(deadline) => _ = tokio::time::timeout_at(deadline, moved).await,
                None => moved.await,
            }
        }
    }

    fn epoch_if_owner(&self, image: &Image, slot: Slot) -> Option<SlotEpoch> {
        image.slot(slot).filter(|owner| owner.broker == self.0.id).map(|owner| owner.epoch)
    }

    fn ownership(&self, slot: Slot) -> MutexGuard<'_, Ownership> {
        self.0.slots[usize::from(slot.0)].lock()
    }

    /// Locks a slot that this node owns.
    fn owned(&self, slot: Slot) -> Result<MappedMutexGuard<'_, OwnedSlot>, ResponseError> {
        let owned = MutexGuard::try_map(self.ownership(slot), |ownership| match ownership {
            Ownership::Here(owned) => Some(owned),
            _ => None,
        });
        owned.map_err(|ownership| match *ownership {
            Ownership::Resigned => ResponseError::NotCoordinator,
            // An image is published before it is applied here.
            _ if self.epoch_if_owner(&self.0.quorum.images().borrow(), slot).is_some() => {
                ResponseError::CoordinatorLoadInProgress
            }
            _ => ResponseError::NotCoordinator,
        })
    }

    /// Locks the slot of a group that this node coordinates.
    fn owner_of(&self, group: &str) -> Result<MappedMutexGuard<'_, OwnedSlot>, ResponseError> {
        if group.len() > MAX_STRING_BYTES {
            return Err(ResponseError::InvalidGroupId);
        }
        self.owned(Slot::of(group))
    }

    /// The empty group id may hold offsets, for old clients' sake, but not members.
    fn owner_of_named(&self, group: &str) -> Result<MappedMutexGuard<'_, OwnedSlot>, ResponseError> {
        if group.is_empty() { Err(ResponseError::InvalidGroupId) } else { self.owner_of(group) }
    }

    fn context(&self, group: &str) -> Context<'_> {
        let (config, (image, catalog)) = (&self.0.config, &*self.0.applied.lock());
        let timers = config.consumer_timers.of_group(image, self.0.id, group);
        Context { now: Instant::now(), config, timers, catalog: catalog.clone() }
    }

    fn check_consumer_protocol(&self) -> Result<(), Refusal> {
        if self.0.applied.lock().0.features.level(Feature::Group) > 0 {
            return Ok(());
        }
        let why = "The consumer protocol is turned off. Raise group.version to 1, or use group.protocol=classic.";
        Err(Refusal::new(ResponseError::UnsupportedVersion, why.into()))
    }

    /// A copy of a slot's replicated state. It shares its data with the original, and holds no lock.
    fn stored(&self, slot: Slot) -> SlotState {
        self.0.quorum.coordination(|state| state.slot(slot).clone())
    }

    /// Queues a record at once. The future tells what to answer; after an error the record may still land.
    fn write(
        &self,
        owned: &OwnedSlot,
        record: CoordinationRecord,
    ) -> impl Future<Output = Result<(), ResponseError>> + Send + use<> {
        let written = self.0.quorum.write(owned.slot, owned.epoch, vec![record]);
        async move {
            match timeout(QUORUM_TIMEOUT, written).await {
                Ok(Ok(())) => Ok(()),
                Ok(Err(WriteError::NotOwner)) => Err(ResponseError::NotCoordinator),
                Ok(Err(WriteError::Overloaded)) | Err(_) => Err(ResponseError::CoordinatorNotAvailable),
            }
        }
    }

    fn wall_clock(&self) -> Timestamp {
        Timestamp(self.0.env.clock.unix_millis())
    }
}
