//! All the logs of one data directory, and the workers that keep them on disk.
//!
//! ```text
//!  Log ──changes──▶ Queue ──▶ committer ──▶ journal, segment files
//!   ▲                 │           │
//!   └──── Events ◀────┘           └──▶ background worker: checkpoints, removals
//! ```
//!
//! The committer takes all queued changes at once and makes them durable together. Small appends go to the journal, in
//! one write and one sync, and reach their segments later. A checkpoint syncs the segments and frees the journal.

mod backlog;
mod cache;
mod checkpoint;
mod committer;
pub(crate) mod dirs;
mod journal;
mod log_writer;
mod queue;
mod recovery;
mod suspects;
mod trash;
mod worker;
mod write_behind;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::disk::{self, Disk};
use crate::segment::{Repair, Segment};
use crate::{Log, LogConfig, Loss, PartitionId, ReadError, StoreOptions};
use checkpoint::{Checkpoint, Snapshot};
use committer::Committer;
pub(crate) use dirs::RAFT_DIR;
use log_writer::LogWriter;
pub(crate) use queue::Change;
pub use queue::Events;
use queue::{Command, Purpose, Queue};
use recovery::Recovered;
pub use suspects::Suspects;
pub(crate) use worker::{Asker, Worker};

const READERS: usize = 2;

/// A write or a sync failed. The store then does nothing more, until it is opened again.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct StoreError(Arc<io::Error>);

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> StoreError {
        StoreError(Arc::new(error))
    }
}

/// Names a log within its store. A partition that is deleted and comes back gets a new key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct LogKey(u64);

pub struct Opened {
    /// Stays the same for as long as the store knows which logs it has held. After a new id, any log that is not in
    /// `logs` may have vanished whole.
    pub id: Uuid,
    pub store: Store,
    pub events: Events,
    /// The logs that have held data, each with the default configuration.
    pub logs: Vec<Log>,
    /// Every open reports them again, until [`Store::forget_losses`].
    pub losses: Vec<Loss>,
    /// The journal's last frame was bad, so a log that is not in `logs` has a [`crate::LossKind::Torn`] loss too.
    pub torn: bool,
}

#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    queue: Arc<Queue>,
    next_key: AtomicU64,
    last_edition: AtomicU64,
    readers: [Worker; READERS],
    reads: AtomicUsize,
}

impl Store {
    /// Recovers the logs in `dir`. The caller holds the directory's lock.
    pub async fn open(disk: Arc<dyn Disk>, dir: PathBuf, options: StoreOptions) -> Result<Opened, StoreError> {
        let Recovered { id, journal, logs: writers, incomplete, torn } =
            disk::run(&disk, recovery::recover(disk.clone(), dir.clone(), options.clone())).await?;
        let queue = Arc::new(Queue::new(options.pending_bytes));
        incomplete.into_iter().for_each(|(partition, segment)| queue.suspects.add(partition, segment));
        let store = Store(Arc::new(Inner {
            disk: disk.clone(),
            dir: dir.clone(),
            queue: queue.clone(),
            next_key: writers.iter().map(|writer| writer.key.0 + 1).max().unwrap_or(0).into(),
            last_edition: writers
                .iter()
                .flat_map(|log| &log.segments.list)
                .fold(0, |last, it| it.edition.max(last))
                .into(),
            readers: std::array::from_fn(|_| Worker::new(disk.clone(), "log-reader")),
            reads: AtomicUsize::new(0),
        }));
        let logs = writers.iter().map(|writer| writer.log(store.clone())).collect();
        let losses = writers.iter().filter_map(LogWriter::loss).collect();
        let committer = Committer::new((id, torn), disk.clone(), dir, options, queue.clone(), journal, writers);
        disk.spawn("log-committer", Box::pin(committer.run()));
        // Nothing that recovery read is trusted before it is synced.
        store.checkpoint(Purpose::Open).await?;
        Ok(Opened { id, store, events: Events::new(queue), logs, losses, torn })
    }

    /// Makes an empty log. Its files appear with its first records. An earlier log for the same topic name and
    /// partition must have been deleted or set aside by then.
    pub fn create(&self, id: PartitionId, topic: &str, config: LogConfig) -> Log {
        assert!(!topic.contains(['/', '\0']), "{topic:?} is not a legal topic name");
        let key = LogKey(self.0.next_key.fetch_add(1, Ordering::Relaxed));
        let writer = LogWriter::new(&self.0.dir, Snapshot::empty(key, id, topic), config);
        let log = writer.log(self.clone());
        self.0.queue.push(Command::Create(Box::new(writer)));
        log
    }

    /// Whether the batches that wait for the disk are within their budget. Appends never fail; callers hold back.
    pub fn has_room(&self) -> bool {
        self.0.queue.has_room()
    }

    pub fn pending_bytes(&self) -> usize {
        self.0.queue.pending_bytes.load(Ordering::Relaxed)
    }

    /// The weight of all the batches that have been stored, for telling whether the store is busy.
    pub fn stored_bytes(&self) -> usize {
        self.0.queue.released_bytes.load(Ordering::Relaxed)
    }

    /// Waits for room, or until all that is pending now has been written. So others cannot starve the caller by keeping
    /// the budget full.
    pub async fn room(&self) {
        self.0.queue.room().await;
    }

    /// How long there has been work for the disk without any getting done.
    pub fn stalled_for(&self) -> Duration {
        self.0.queue.stalled_for()
    }

    /// Call this once the cluster has recorded the losses that `open` reported.
    pub async fn forget_losses(&self) -> Result<(), StoreError> {
        self.checkpoint(Purpose::ForgetLosses).await
    }

    /// Removes the deleted files that would otherwise stay for [`LogConfig::delete_delay`].
    pub fn empty_trash(&self) {
        self.0.queue.push_urgent(Command::EmptyTrash);
    }

    /// The segments that are thought to be damaged.
    pub fn suspects(&self) -> &Suspects {
        &self.0.queue.suspects
    }

    /// Reads the checkpoint back, writes a new one if it has rotted, and says whether it had.
    pub async fn scrub_checkpoint(&self) -> Result<bool, StoreError> {
        let (disk, dir) = (self.disk(), self.0.dir.clone());
        let is_sound = self.run_read(async move { matches!(Checkpoint::load(&*disk, &dir).await, Ok(Some(_))) });
        if is_sound.await? {
            return Ok(false);
        }
        self.checkpoint(Purpose::Replace).await.map(|()| true)
    }

    /// Syncs all that was appended and marks the stop as clean. Later changes to logs are ignored.
    pub async fn close(&self) -> Result<(), StoreError> {
        self.checkpoint(Purpose::Close).await
    }

    async fn checkpoint(&self, purpose: Purpose) -> Result<(), StoreError> {
        let (done, finished) = oneshot::channel();
        self.0.queue.push_urgent(Command::Checkpoint(purpose, done));
        finished.await.map_err(|_| self.0.queue.why_stopped())
    }

    pub(crate) fn queue_change(&self, key: LogKey, change: Change) {
        self.0.queue.push(Command::Change(key, change));
    }

    pub(crate) async fn repair(
        &self,
        key: LogKey,
        cuts: u64,
        segment: Segment,
        repair: Repair,
    ) -> Result<(), ReadError> {
        let (done, finished) = oneshot::channel();
        self.0.queue.push_urgent(Command::Repair { key, cuts, segment: Box::new(segment), repair, done });
        finished.await.map_err(|_| ReadError::Changed)
    }

    /// Stops the store, after a write has failed on another worker.
    pub(crate) fn fail(&self, error: io::Error) {
        self.0.queue.push_urgent(Command::Fail(error));
    }

    pub(crate) fn next_edition(&self) -> u64 {
        self.0.last_edition.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(crate) fn disk(&self) -> Arc<dyn Disk> {
        self.0.disk.clone()
    }

    pub(crate) async fn run_read<T: Send + 'static>(
        &self,
        job: impl Future<Output = T> + Send + 'static,
    ) -> io::Result<T> {
        self.0.readers[self.0.reads.fetch_add(1, Ordering::Relaxed) % READERS].run(job).await
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.queue.push_urgent(Command::Abandon);
    }
}
