//! A snapshot is a [`State`] as a stream of parts, cut into checksummed chunks. The same chunks are stored and sent.
//!
//! The latest one also stays in memory, as a clone of the state, which costs only what has changed since.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, iter, mem};

use bytes::{Buf, Bytes};
use logboom_storage::codec::{self, DecodeError};
use logboom_storage::disk::{self, Disk};
use openraft::{SnapshotMeta, alias};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};

use super::{FORMAT, unreadable};
use crate::cluster::Record;
use crate::coordination::CoordinationSnapshotRecord;
use crate::quorum::state::{Cursor, State};
use crate::quorum::types::{LogId, StoredMembership, Types};
use crate::{Slot, Version};

pub const FILE: &str = "snapshot";
const LENGTH_BYTES: usize = size_of::<u32>();

pub type Snapshot = alias::SnapshotOf<Types, State>;

#[derive(Serialize, Deserialize)]
enum Part {
    Cluster(Record),
    Coordination(CoordinationSnapshotRecord),
    /// Comes last, so that a snapshot that was cut short cannot pass for a whole one.
    End {
        applied: Option<LogId>,
        membership: StoredMembership,
        version: Version,
        cursors: BTreeMap<Slot, Cursor>,
    },
}

pub fn wrap(state: State) -> Snapshot {
    Snapshot {
        meta: SnapshotMeta { last_log_id: state.applied, last_membership: state.membership.clone() },
        snapshot: state,
    }
}

/// Each chunk is a sealed run of encoded parts.
pub fn chunks(state: &State, chunk_bytes: usize) -> impl Iterator<Item = Vec<u8>> {
    let State { applied, membership, image, coordination, cursors } = state;
    let end = Part::End {
        applied: *applied,
        membership: membership.clone(),
        version: image.version,
        cursors: cursors.clone(),
    };
    let mut parts =
        image.records().map(Part::Cluster).chain(coordination.snapshot().map(Part::Coordination)).chain([end]);
    iter::from_fn(move || {
        let mut run = codec::encode(&parts.next()?);
        while run.len() < chunk_bytes
            && let Some(part) = parts.next()
        {
            codec::encode_into(&part, &mut run);
        }
        Some(codec::seal(FORMAT, &Bytes::from(run)))
    })
}

/// Builds a state from its chunks.
#[derive(Default)]
pub struct Restorer(State);

impl Restorer {
    /// Returns the state after the last chunk.
    pub fn feed(&mut self, chunk: &[u8]) -> Result<Option<State>, DecodeError> {
        let run: Bytes = codec::unseal(FORMAT, chunk)?;
        let mut rest = &run[..];
        while !rest.is_empty() {
            let (part, used) = codec::decode_prefix(rest)?;
            rest = &rest[used..];
            match part {
                Part::Cluster(record) => self.0.image.replay(&record),
                Part::Coordination(record) => self.0.coordination.restore(record),
                Part::End { applied, membership, version, cursors } => {
                    self.0.image.version = version;
                    return Ok(Some(State { applied, membership, cursors, ..mem::take(&mut self.0) }));
                }
            }
        }
        Ok(None)
    }
}

/// The snapshot that is on disk.
#[derive(Clone)]
pub struct Saved {
    pub state: State,
    pub bytes: u64,
}

/// The file is the chunks, each behind its length in four bytes.
pub(super) fn to_file(state: &State, chunk_bytes: usize) -> Vec<u8> {
    let mut file = Vec::new();
    for chunk in chunks(state, chunk_bytes) {
        file.extend((chunk.len() as u32).to_be_bytes());
        file.extend(chunk);
    }
    file
}

pub(super) fn from_file(mut file: &[u8]) -> Result<State, DecodeError> {
    let mut restorer = Restorer::default();
    loop {
        let framed =
            file.split_first_chunk().and_then(|(size, rest)| rest.split_at_checked(u32::from_be_bytes(*size) as usize));
        let (chunk, rest) = framed.ok_or(DecodeError::Checksum)?;
        if let Some(state) = restorer.feed(chunk)? {
            return Ok(state);
        }
        file = rest;
    }
}

pub(super) async fn load(disk: &dyn Disk, dir: &Path) -> io::Result<Option<Saved>> {
    let Some(file) = disk::read_file(disk, &dir.join(FILE)).await? else { return Ok(None) };
    let state = from_file(&file).map_err(|error| unreadable(FILE, error))?;
    Ok(Some(Saved { state, bytes: file.len() as u64 }))
}

enum Task {
    Save(Box<State>),
    Scrub,
}

type Order = (Task, oneshot::Sender<io::Result<()>>);

/// The way to the disk worker that encodes and writes snapshots, so that neither holds up the log or the heartbeats.
#[derive(Clone)]
pub struct Saver {
    orders: mpsc::Sender<Order>,
    pub saved: watch::Receiver<Option<Saved>>,
}

impl Saver {
    pub(super) fn start(
        disk: &Arc<dyn Disk>,
        dir: &Path,
        chunk_bytes: usize,
        saved: Option<Saved>,
        working: watch::Receiver<()>,
    ) -> Saver {
        let (orders, queue) = mpsc::channel(1);
        let (latest, saved) = watch::channel(saved);
        let worker =
            Worker { disk: disk.clone(), path: dir.join(FILE), chunk_bytes, latest, scrubbed: 0, _working: working };
        disk.spawn("raft-snapshot", Box::pin(worker.run(queue)));
        Saver { orders, saved }
    }

    /// Returns once the file is written anew, with this state or a newer one.
    pub async fn save(&self, state: State) -> io::Result<()> {
        self.order(Task::Save(Box::new(state))).await
    }

    /// Checks the file's next chunk on the device. After the last it starts over.
    pub(super) async fn scrub(&self) -> io::Result<()> {
        self.order(Task::Scrub).await
    }

    async fn order(&self, task: Task) -> io::Result<()> {
        let (reply, outcome) = oneshot::channel();
        self.orders.send((task, reply)).await.ok();
        outcome.await.map_err(|_| io::Error::other("the snapshot worker has stopped"))?
    }
}

struct Worker {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    chunk_bytes: usize,
    latest: watch::Sender<Option<Saved>>,
    /// The position of the chunk to check next.
    scrubbed: u64,
    _working: watch::Receiver<()>,
}

impl Worker {
    async fn run(mut self, mut queue: mpsc::Receiver<Order>) {
        while let Some((task, reply)) = queue.recv().await {
            let outcome = match task {
                Task::Save(state) => self.save(*state).await,
                Task::Scrub => self.scrub().await,
            };
            reply.send(outcome).ok();
        }
    }

    async fn save(&mut self, state: State) -> io::Result<()> {
        // A snapshot from the leader may overtake one that this node began earlier.
        let newer = self.latest.borrow().clone().filter(|saved| saved.state.applied > state.applied);
        let state = newer.map_or(state, |saved| saved.state);
        let file = to_file(&state, self.chunk_bytes);
        disk::replace_file(&*self.disk, &self.path, &file).await?;
        self.latest.send_replace(Some(Saved { state, bytes: file.len() as u64 }));
        self.scrubbed = 0;
        Ok(())
    }

    async fn scrub(&mut self) -> io::Result<()> {
        let Some(bytes) = self.latest.borrow().as_ref().map(|saved| saved.bytes) else { return Ok(()) };
        let file = self.disk.open(&self.path).await?;
        file.drop_cache().await?;
        let length = file.read_at(self.scrubbed, LENGTH_BYTES).await?.try_get_u32().unwrap_or_default();
        let length = u64::from(length).min(bytes);
        let position = self.scrubbed + LENGTH_BYTES as u64;
        let chunk = file.read_at(position, length as usize).await?;
        let whole = if chunk.len() as u64 == length { &chunk[..] } else { &[] };
        codec::unseal::<Bytes>(FORMAT, whole).map_err(|error| unreadable(FILE, error))?;
        self.scrubbed = (position + length) % bytes;
        Ok(())
    }
}
