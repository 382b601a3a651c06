//! The quorum's files, all in one directory:
//!
//! | File | Holds | Written |
//! |---|---|---|
//! | `quorum-state` | the [`Head`] | whole and atomically, in order with appends |
//! | `<index>.log` | the entries, one to a record batch, at the offset of their index | with one sync for many |
//! | `snapshot` | a [`State`] | whole and atomically, by a worker of its own |
//!
//! Entries are purged only once a snapshot that covers them is on disk, and the head says so before they are deleted.
//! So a crash leaves files that agree, and files that disagree are damaged.
//!
//! Damage that is found at the start costs the store its member. While the node runs, memory holds all that the files
//! do (see `tail`), so damage only has them written afresh.

pub mod dump;
mod log;
mod machine;
pub mod snapshot;
mod tail;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use logboom_storage::codec::{self, DecodeError};
use logboom_storage::disk::{self, Disk};
use logboom_storage::{Offset, SyncedLog, Timestamp};
use openraft::{EntryPayload, LogIdOptionExt};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use uuid::Uuid;

pub use self::log::{Log, Reader};
pub use self::machine::Machine;
use self::snapshot::Saved;
use self::tail::Tail;
use super::Tuning;
use super::types::{Entry, Founders, LogId, Member, Vote};
use crate::{ClusterId, NodeId};

/// Of the head, the entries and the snapshot alike.
const FORMAT: u8 = 1;
const HEAD_FILE: &str = "quorum-state";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub member: Member,
    /// `None` while the cluster is forming.
    pub cluster: Option<ClusterId>,
    /// The cluster's first voters, if this store is one. Each of them makes the log's first entry from this, so that
    /// they can elect a leader without the node that chose them.
    pub founders: Option<Founders>,
}

/// The store's id shares a file with its vote, so that neither can be lost without the other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Head {
    identity: Identity,
    vote: Option<Vote>,
    purged: Option<LogId>,
    /// Only as new as the last save for another reason. A restart replays this far without a leader.
    committed: Option<LogId>,
}

impl Head {
    async fn load(disk: &dyn Disk, dir: &Path) -> io::Result<Option<Head>> {
        let file = disk::read_file_uncached(disk, &dir.join(HEAD_FILE)).await?;
        file.map(|bytes| codec::unseal(FORMAT, &bytes).map_err(|error| unreadable(HEAD_FILE, error))).transpose()
    }

    async fn save(&self, disk: &dyn Disk, dir: &Path) -> io::Result<()> {
        disk::replace_file(disk, &dir.join(HEAD_FILE), &codec::seal(FORMAT, self)).await
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// What the store once held is no longer all there, so it may not speak for its member again.
    #[error("{0}")]
    Damaged(String),
    #[error("{0}")]
    Unusable(String),
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> OpenError {
        match error.kind() {
            io::ErrorKind::InvalidData => OpenError::Damaged(error.to_string()),
            _ => OpenError::Unusable(error.to_string()),
        }
    }
}

/// Another release's file is not damaged, and must not be set aside as if it were.
fn unreadable(what: &str, error: DecodeError) -> io::Error {
    let is_foreign = matches!(error, DecodeError::Version { .. });
    let kind = if is_foreign { io::ErrorKind::Unsupported } else { io::ErrorKind::InvalidData };
    io::Error::new(kind, format!("cannot read {what}: {error}"))
}

/// The files, read and checked.
pub struct Store {
    dir: PathBuf,
    head: Head,
    log: SyncedLog,
    last: Option<LogId>,
    /// The entries after the snapshot.
    unreplayed: Vec<Entry>,
    snapshot: Option<Saved>,
}

/// The store's disk workers, each of which holds a receiver.
pub struct Workers(watch::Sender<()>);

impl Workers {
    pub async fn finished(&self) {
        self.0.closed().await;
    }
}

impl Store {
    /// `None` if there is no store.
    pub async fn open(disk: &Arc<dyn Disk>, dir: &Path, tuning: &Tuning) -> Result<Option<Store>, OpenError> {
        disk::run(disk, Store::read(disk.clone(), dir.to_owned(), tuning.segment_bytes)).await
    }

    pub fn identity(&self) -> &Identity {
        &self.head.identity
    }

    /// The term of its latest vote.
    pub fn term(&self) -> Option<u64> {
        self.head.vote.map(|vote| vote.leader_id.term)
    }

    pub fn start(self, disk: &Arc<dyn Disk>, tuning: &Tuning) -> (Log, Machine, Workers) {
        let Store { dir, head, log, last, unreplayed, snapshot } = self;
        let (workers, working) = watch::channel(());
        let saver = snapshot::Saver::start(disk, &dir, tuning.chunk_bytes, snapshot, working.clone());
        let machine = Machine::new(head.identity.member.node, saver.clone(), tuning.snapshot_bytes, last);
        let commands = writer::start(disk, dir, log, saver.clone(), working);
        let tail = Tail::new(head, last, unreplayed, tuning.cache_bytes);
        (Log::new(tail, commands, saver, machine.replica()), machine, Workers(workers))
    }

    async fn read(disk: Arc<dyn Disk>, dir: PathBuf, segment_bytes: u64) -> Result<Option<Store>, OpenError> {
        let mut head = match Head::load(&*disk, &dir).await.map_err(OpenError::from) {
            Ok(Some(head)) => head,
            Err(error @ OpenError::Unusable(_)) => return Err(error),
            lost => {
                // The log is on disk before any vote is, so a head with nothing beside it has promised nothing.
                let names = disk::if_found(disk.list(&dir).await)?.unwrap_or_default();
                let Some(name) = names.iter().find(|name| !name.starts_with(HEAD_FILE)) else { return Ok(None) };
                return Err(lost.err().unwrap_or(OpenError::Damaged(format!("it has {name:?} but no {HEAD_FILE:?}"))));
            }
        };
        // A killed process may have renamed a file without syncing the name, and we are about to act on it.
        disk.sync_dir(&dir).await?;
        let snapshot = snapshot::load(&*disk, &dir).await?;
        let mut log = SyncedLog::open(disk.clone(), dir.clone(), segment_bytes).await?;

        let applied = snapshot.as_ref().and_then(|saved| saved.state.applied);
        let (covered, start, end) = (applied.next_index(), index(log.start()), index(log.end()));
        if head.vote.is_some() && !log.exists() {
            return Err(OpenError::Damaged("the log is missing".into()));
        }
        if covered < head.purged.next_index().max(start) {
            return Err(OpenError::Damaged(format!("no snapshot covers the purged entries from {covered} on")));
        }
        if end.max(covered) < head.committed.next_index() {
            return Err(OpenError::Damaged(format!("the log ends at {end}, short of what it had committed")));
        }
        if start > head.purged.next_index() {
            // A repair was cut short before its last step.
            head.purged = applied;
        }
        let first = head.purged.next_index();
        log.purge(offset(first)).await?;
        if let Some(founders) = head.identity.founders.clone().filter(|_| log.end() == Offset(0)) {
            let entry = Entry { log_id: LogId::new(0.into(), 0), payload: EntryPayload::Membership(founders.into()) };
            log.append(&[writer::to_batch(&entry)]).await?;
            log.sync().await?;
        }

        // With the last entry, even if the snapshot covers it.
        let end = index(log.end());
        let unreplayed = writer::read(&log, covered.min(end.saturating_sub(1)).max(first)..end, usize::MAX).await?;
        let last = unreplayed.last().map(|entry| entry.log_id).or(head.purged);
        Ok(Some(Store { dir, head, log, last, unreplayed, snapshot }))
    }
}

/// Whose a store is.
pub struct StoreOwner {
    pub cluster: ClusterId,
    pub node: NodeId,
    pub store: Uuid,
}

impl StoreOwner {
    /// `None` if the store in `dir` is missing, is of no cluster yet, or cannot say. Await it in a disk worker.
    pub async fn read(disk: &dyn Disk, dir: &Path) -> Option<StoreOwner> {
        let Identity { member: Member { node, store }, cluster, .. } = Head::load(disk, dir).await.ok()??.identity;
        Some(StoreOwner { cluster: cluster?, node, store })
    }
}

/// Writes the identity of a store that has not yet voted or held an entry.
pub async fn create(disk: &Arc<dyn Disk>, dir: &Path, identity: Identity) -> io::Result<()> {
    let (worker_disk, dir) = (disk.clone(), dir.to_owned());
    disk::run(disk, async move {
        disk::create_dir_durably(&*worker_disk, &dir).await?;
        Head { identity, vote: None, purged: None, committed: None }.save(&*worker_disk, &dir).await
    })
    .await
}

/// Renames a damaged store, and returns its new path. The next [`create`] makes that durable.
pub async fn set_aside(disk: &Arc<dyn Disk>, dir: &Path, now: Timestamp) -> io::Result<PathBuf> {
    let (worker_disk, dir) = (disk.clone(), dir.to_owned());
    let kept = dir.with_added_extension(format!("damaged.{now}"));
    disk::run(disk, async move { worker_disk.rename(&dir, &kept).await.map(|()| kept) }).await
}

fn index(offset: Offset) -> u64 {
    offset.0 as u64
}

fn offset(index: u64) -> Offset {
    Offset(index as i64)
}
