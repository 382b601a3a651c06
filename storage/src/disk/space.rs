//! Keeps a node going when its disk fills.
//!
//! A disk counts as *full* well before it is, and the node then takes no more records. Two margins are left for what
//! must go on: the writes that are already queued, Raft, and the checkpoints by which data is deleted.
//!
//! ```text
//! │ data ·························· │ floor │ reserve │
//!                                     free    a file
//! ```
//!
//! Our own data stops at the *floor*. Another program can take that too, but not the *reserve*, which is given up a
//! little at a time, so that the other program does not get it either. With both gone, writes wait for room.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use super::patient::PatientDisk;
use super::{Disk, Shortage, Usage, if_found, parent};
use crate::store::{RAFT_DIR, Worker};

pub const RESERVE_FILE: &str = "reserve";
/// The floor, and at most the reserve. It is twice what a store lets queue, as a journaled batch is written twice.
const MAX_MARGIN_BYTES: u64 = 128 << 20;
/// The margins of a small disk are each this fraction of it.
const MARGINS_PER_DISK: u64 = 16;
/// The reserve grows from here with what is written, so that an idle node takes little of a disk, or of a tmpfs.
const MIN_RESERVE_BYTES: u64 = 8 << 20;
/// Given up beyond what a write needs, for the file system's own use.
const SLACK_BYTES: u64 = 64 << 10;

const POLL: Duration = Duration::from_secs(1);
const POLL_WHILE_FULL: Duration = Duration::from_millis(100);
/// A disk stays full until nothing has failed for this long.
const CALM: Duration = Duration::from_secs(1);

impl Usage {
    pub(crate) fn floor_bytes(&self) -> u64 {
        MAX_MARGIN_BYTES.min(self.total_bytes / MARGINS_PER_DISK)
    }
}

/// Whether the disk that holds a directory has room.
pub struct Space {
    dir: PathBuf,
    full: watch::Sender<bool>,
    /// As last measured, less what has been written since.
    free_bytes: AtomicU64,
    total_bytes: AtomicU64,
    floor_bytes: AtomicU64,
    written_bytes: AtomicU64,
    /// Holds one entry for each worker at most.
    blocked: mpsc::UnboundedSender<Blocked>,
    wake_keeper: Notify,
}

/// An operation that waits to be tried again.
struct Blocked {
    shortage: Shortage,
    error: io::Error,
    bytes: u64,
    /// Dropped to let it go on.
    _retry: oneshot::Sender<()>,
}

impl Space {
    /// Returns a disk on which no operation fails for lack of space or of file descriptors.
    ///
    /// `anchor` is a file in the directory to look after. Until it exists, the directory is not ours to write in.
    pub fn guard(disk: Arc<dyn Disk>, anchor: PathBuf) -> (Arc<dyn Disk>, Arc<Space>, Keeper) {
        let (sender, blocked) = mpsc::unbounded_channel();
        let space = Arc::new(Space {
            dir: parent(&anchor).into(),
            full: watch::Sender::new(false),
            free_bytes: u64::MAX.into(),
            total_bytes: 0.into(),
            floor_bytes: 0.into(),
            written_bytes: 0.into(),
            blocked: sender,
            wake_keeper: Notify::new(),
        });
        let keeper = Keeper { disk: disk.clone(), space: space.clone(), anchor, anchored: false, blocked };
        (Arc::new(PatientDisk { disk, space: space.clone() }), space, keeper)
    }

    /// Whether to refuse records, given how many bytes of them already wait for the disk.
    pub fn is_full(&self, queued_bytes: usize) -> bool {
        if 2 * queued_bytes as u64 > self.free_bytes.load(Relaxed) {
            self.run_short(Shortage::Space, format_args!("{queued_bytes} bytes wait for the little that is free"));
        }
        *self.full.borrow()
    }

    /// `None` until the disk has been measured.
    pub fn usage(&self) -> Option<Usage> {
        let total_bytes = self.total_bytes.load(Relaxed);
        (total_bytes > 0).then(|| Usage { free_bytes: self.free_bytes.load(Relaxed), total_bytes })
    }

    pub fn fullness(&self) -> watch::Receiver<bool> {
        self.full.subscribe()
    }

    pub(super) fn count_write(&self, bytes: u64) {
        self.written_bytes.fetch_add(bytes, Relaxed);
        let (Ok(before) | Err(before)) =
            self.free_bytes.fetch_update(Relaxed, Relaxed, |free| Some(free.saturating_sub(bytes)));
        if before.saturating_sub(bytes) < self.floor_bytes.load(Relaxed) && !*self.full.borrow() {
            self.wake_keeper.notify_one();
        }
    }

    /// Returns when it is worth trying again, or with an error if the keeper has gone.
    pub(super) async fn wait_out(&self, shortage: Shortage, error: io::Error, bytes: u64) -> io::Result<()> {
        let (_retry, turn) = oneshot::channel();
        self.blocked.send(Blocked { shortage, error, bytes, _retry }).map_err(|unsent| unsent.0.error)?;
        self.wake_keeper.notify_one();
        _ = turn.await;
        Ok(())
    }

    fn run_short(&self, shortage: Shortage, sign: impl std::fmt::Display) {
        if self.set_full(true) {
            let dir = &self.dir;
            match shortage {
                Shortage::Space => warn!(
                    name: "full disks",
                    "the disk of {dir:?} is full ({sign}), so this node takes no records; \
                     free some space, delete a topic, or lower retention.ms or retention.bytes"
                ),
                Shortage::Descriptors => warn!(
                    name: "shortages of file descriptors",
                    "file descriptors have run out ({sign}), so this node takes no records; \
                     close some connections, or raise the limit (ulimit -n)"
                ),
            }
        }
    }

    /// Says whether that is news.
    fn set_full(&self, full: bool) -> bool {
        self.full.send_if_modified(|current| std::mem::replace(current, full) != full)
    }
}

/// Measures the disk, and alone changes the reserve. It must run for as long as the disk is in use.
pub struct Keeper {
    disk: Arc<dyn Disk>,
    space: Arc<Space>,
    anchor: PathBuf,
    anchored: bool,
    blocked: mpsc::UnboundedReceiver<Blocked>,
}

impl Keeper {
    /// Ends only if the directory vanishes or the disk fails.
    pub async fn run(mut self) -> io::Error {
        let worker = Worker::new(self.disk.clone(), "space-keeper");
        let (space, mut last_failure) = (self.space.clone(), None::<Instant>);
        loop {
            let blocked: Vec<Blocked> = std::iter::from_fn(|| self.blocked.try_recv().ok()).collect();
            if let Some(first) = blocked.first() {
                space.run_short(first.shortage, &first.error);
                last_failure = Some(Instant::now());
            }
            let for_space = blocked.iter().filter(|blocked| blocked.shortage == Shortage::Space);
            let wanted = for_space.map(|blocked| blocked.bytes + SLACK_BYTES).sum();
            let calm = last_failure.is_none_or(|failure| failure.elapsed() >= CALM);
            let round = worker.run(async move { self.round(wanted, calm).await.map(|freed| (self, freed)) });
            let freed;
            (self, freed) = match round.await.flatten() {
                Ok(outcome) => outcome,
                Err(error) => return error,
            };
            if !blocked.is_empty() && !freed {
                tokio::time::sleep(POLL_WHILE_FULL).await;
            }
            drop(blocked);
            if self.blocked.is_empty() {
                let poll = if *space.full.borrow() { POLL_WHILE_FULL } else { POLL };
                _ = timeout(poll, space.wake_keeper.notified()).await;
            }
        }
    }

    /// Gives up `wanted` bytes of the reserve, and says whether there were any. Or else judges the room that is left.
    async fn round(&mut self, wanted: u64, calm: bool) -> io::Result<bool> {
        let usage = self.measure().await?;
        let (free_bytes, floor) = (usage.free_bytes, usage.floor_bytes());
        self.space.free_bytes.store(free_bytes, Relaxed);
        self.space.total_bytes.store(usage.total_bytes, Relaxed);
        self.space.floor_bytes.store(floor, Relaxed);
        if wanted > 0 {
            return Ok(self.release(wanted).await.unwrap_or(false));
        }

        // Twice the floor ends a shortage, so that the node does not start and stop with every write.
        let needed = if *self.space.full.borrow() { 2 * floor } else { floor };
        if free_bytes < needed {
            self.space.run_short(Shortage::Space, format_args!("{free_bytes} bytes are free, of {needed} needed"));
        } else if calm {
            match self.restore(floor).await {
                Ok(()) if self.space.set_full(false) => {
                    info!(name: "full disks with room again", "there is room in {:?} again", self.space.dir)
                }
                Ok(()) => {}
                Err(error) => match Shortage::of(&error) {
                    Some(Shortage::Space) => self.space.run_short(Shortage::Space, error),
                    // Not a reason to refuse records while none of them is held up, nor one to take them again.
                    Some(Shortage::Descriptors) => {}
                    None => return Err(error),
                },
            }
        }
        Ok(false)
    }

    /// Files that are open go on taking writes when their directory is removed, and nothing would fail for a while.
    async fn measure(&mut self) -> io::Result<Usage> {
        match if_found(self.disk.usage(&self.anchor).await)? {
            Some(usage) => {
                self.anchored = true;
                Ok(usage)
            }
            None if self.has_vanished().await? => Err(io::Error::other(format!(
                "{:?} has vanished; restore the directory, or start with an empty one to copy the data from peers",
                self.anchor
            ))),
            None => self.disk.usage(&self.space.dir).await,
        }
    }

    /// The anchor alone may be lost and written again. And a directory that has vanished may be back, holding only
    /// what has been written since. But nothing makes the Raft log's directory twice.
    async fn has_vanished(&self) -> io::Result<bool> {
        Ok(self.anchored && if_found(self.disk.usage(&self.space.dir.join(RAFT_DIR)).await)?.is_none())
    }

    async fn release(&self, bytes: u64) -> io::Result<bool> {
        let reserve = self.disk.open(&self.space.dir.join(RESERVE_FILE)).await?;
        let size = reserve.size().await?;
        reserve.set_size(size.saturating_sub(bytes)).await?;
        Ok(size > 0)
    }

    /// A node that has not written, as one that is refused its start has not, leaves the directory as it is.
    async fn restore(&self, most: u64) -> io::Result<()> {
        let written = self.space.written_bytes.load(Relaxed);
        if !self.anchored || written == 0 {
            return Ok(());
        }
        let size = (2 * written).next_power_of_two().max(MIN_RESERVE_BYTES).min(most);
        let reserve = self.disk.create(&self.space.dir.join(RESERVE_FILE)).await?;
        if reserve.size().await? >= size {
            return Ok(());
        }
        match reserve.allocate(size).await {
            // Some file systems cannot set space aside. They have only the floor.
            Err(error) if Shortage::of(&error).is_none() => return Ok(()),
            other => other?,
        }
        // Recovery may need it, after a power cut.
        reserve.sync().await?;
        self.disk.sync_dir(&self.space.dir).await
    }
}
