//! The transaction coordinator, for the older protocol and for KIP-890's.
//!
//! A transactional id hashes to one of 50 slots, as a group does, and the broker that owns the slot decides for it.
//! The decisions live in the replicated state ([`logboom_raft::coordination`]), which every node replays. A
//! transaction costs two of them, and four round trips that each end in a sync:
//!
//! ```text
//! add partitions (Raft) -> batches (ISR) -> decide (Raft) -> answer EndTxn
//!                                                        \-> markers (ISR) -> the next transaction may begin
//! ```
//!
//! # Invariants
//!
//! - A partition is committed as part of a transaction before it takes a batch, and the decision is committed before
//!   any marker is sent. So whoever owns the slot next can finish the job.
//! - Every marker of a transaction is committed before the next begins.
//! - Transactions and markers have a [`Serial`](logboom_raft::coordination::Serial). A leader compares it with that
//!   of the producer's last marker, under the lock that it appends under. So a late batch cannot follow its marker,
//!   and a late marker cannot end a later transaction, however old the state that either was checked against.
//!
//! Read [`rules`], then [`coordinator`], which drives them, and [`markers`]. [`admission`] and [`orphans`] are the
//! part that a partition's leader plays, and [`partition`] is what they all do under its lock.

pub mod admission;
mod calls;
mod connections;
pub mod coordinator;
mod markers;
mod orphans;
pub mod partition;
pub mod rules;

use std::sync::Arc;
use std::time::Duration;

use logboom_raft::Slot;
use logboom_raft::cluster::OFFSETS_TOPIC_ID;
use logboom_storage::PartitionId;
use parking_lot::Mutex;

pub use self::calls::answer;
pub use self::connections::ConnectionRank;
use self::connections::Ranks;
use crate::broker::Broker;
use crate::peer::control::Caller;

/// How long a request waits for the quorum, or for markers, before its client is told to retry.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct TransactionConfig {
    pub max_timeout_ms: i32,
    pub id_expiration_ms: i64,
    pub check_interval: Duration,
}

/// What a broker keeps for transactions besides the replicated state.
pub struct Transactions {
    slots: Vec<Mutex<Option<coordinator::OwnedSlot>>>,
    /// On the data plane's threads, where its calls begin and end.
    caller: Caller,
    pub ranks: Ranks,
}

impl Transactions {
    pub fn new(caller: Caller) -> Transactions {
        Transactions { slots: Slot::all().map(|_| Mutex::default()).collect(), caller, ranks: Ranks::default() }
    }
}

pub fn spawn(broker: &Arc<Broker>) {
    tokio::spawn(coordinator::follow_ownership(broker.clone()));
    tokio::spawn(coordinator::sweep(broker.clone()));
    tokio::spawn(orphans::watch(broker.clone()));
}

/// What stands for a group among a transaction's partitions, as in Kafka.
pub fn offsets_partition(group: &str) -> PartitionId {
    PartitionId { topic: OFFSETS_TOPIC_ID, index: Slot::of(group).0.into() }
}
