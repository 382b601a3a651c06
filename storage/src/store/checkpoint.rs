//! The checkpoint: the state of every log at one point in the journal, all of it synced in segment files.
//!
//! The committer takes the snapshots between two commits and begins a new lap of the journal. Once it has written what
//! they describe, the background worker syncs those files and replaces the checkpoint, while commits go on.

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::LogKey;
use super::journal::Lap;
use super::queue::TICK;
use crate::codec::{self, DecodeError};
use crate::disk::{self, Disk};
use crate::log::Summary;
use crate::segment::{Segment, Unsynced};
use crate::{LossKind, Offset, PartitionId, Timestamp};

const FILE: &str = "checkpoint";
/// Names the latest checkpoint. An older one would pass its checksum, and have recovery cut off all that came since.
/// It is not synced: whatever becomes of it, it never names a checkpoint that was not durable.
const WITNESS: &str = "checkpoint.latest";
/// Covers the journal's entries too.
const VERSION: u8 = 1;

/// Bounds what recovery must read, and how much one sync can flush while the journal's waits behind it.
const MAX_UNSAVED_BYTES: usize = 256 << 20;
const MAX_UNSAVED_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub key: LogKey,
    pub id: PartitionId,
    pub topic: String,
    pub summary: Summary,
    pub segments: Vec<Segment>,
    pub committed: Offset,
    /// The broker's time at the last append.
    pub clock: Timestamp,
    /// Later writes may be reported as stored without being synced or journaled.
    pub buffered: bool,
    pub loss: Option<LossKind>,
}

impl Snapshot {
    pub fn empty(key: LogKey, id: PartitionId, topic: &str) -> Snapshot {
        Snapshot {
            key,
            id,
            topic: topic.into(),
            summary: Summary::default(),
            segments: Vec::new(),
            committed: Offset(0),
            clock: Timestamp::NONE,
            buffered: false,
            loss: None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    pub store: Uuid,
    pub lap: Lap,
    /// The store was closed here, so the lap is empty.
    pub closed: bool,
    /// See [`super::Opened::torn`].
    pub torn: bool,
    pub logs: Vec<Snapshot>,
}

impl Checkpoint {
    /// A damaged or outdated checkpoint counts as none. A start then rebuilds the logs from their files.
    pub async fn load(disk: &dyn Disk, root: &Path) -> io::Result<Option<Checkpoint>> {
        let path = root.join(FILE);
        // Read first, since a running store may save another in between.
        let witness = disk::read_file(disk, &root.join(WITNESS)).await?;
        let latest: Option<(Uuid, u64)> = witness.and_then(|bytes| codec::unseal(VERSION, &bytes).ok());
        let bytes = disk::if_readable(disk::read_file_uncached(disk, &path).await)?.flatten();
        match bytes.map(|bytes| codec::unseal(VERSION, &bytes)).transpose() {
            Ok(Some(Checkpoint { store, lap, .. })) if latest.is_some_and(|it| it.0 == store && it.1 > lap.number) => {
                tracing::error!(?path, "the checkpoint is not the latest that was written");
                Ok(None)
            }
            Err(DecodeError::Checksum) => {
                tracing::error!(?path, "the checkpoint is damaged");
                Ok(None)
            }
            other => other.map_err(|error| io::Error::other(format!("cannot read {path:?}: {error}"))),
        }
    }

    /// Returns the files that were not there to be synced.
    pub async fn save(self, disk: &dyn Disk, root: &Path, unsynced: Unsynced) -> io::Result<Vec<PathBuf>> {
        let removed = unsynced.sync(disk, root).await?;
        disk::replace_file(disk, &root.join(FILE), &codec::seal(VERSION, &self)).await?;
        let (witness, latest) =
            (disk.create(&root.join(WITNESS)).await?, codec::seal(VERSION, &(self.store, self.lap.number)));
        witness.write_at(0, &[IoSlice::new(&latest)]).await?;
        witness.set_size(latest.len() as u64).await.map(|()| removed)
    }
}

/// When the next checkpoint is due.
#[derive(Default)]
pub struct Schedule {
    pub wanted: bool,
    pub waiters: Vec<oneshot::Sender<()>>,
    pub unsaved_bytes: usize,
    pub ticks: u32,
}

impl Schedule {
    pub fn is_due(&self) -> bool {
        self.wanted || self.unsaved_bytes >= MAX_UNSAVED_BYTES || TICK * self.ticks >= MAX_UNSAVED_TIME
    }
}

/// A checkpoint that has begun.
pub struct Running {
    /// Until the background worker has it.
    pub unsaved: Option<(Checkpoint, Unsynced)>,
    /// How far the deferred writes must get before that.
    pub written: u64,
    pub closes: bool,
    pub waiters: Vec<oneshot::Sender<()>>,
}
