//! A snapshot is a [`State`] as a stream of parts, cut into checksummed chunks. The same chunks are stored and sent.
//!
//! The latest one also stays in memory, as a clone of the state, which costs only what has changed since.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, iter, mem};

use bytes::Bytes;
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

type Save = (State, oneshot::Sender<io::Result<()>>);

/// The way to the disk worker that encodes and writes snapshots, so that neither holds up the log or the heartbeats.
#[derive(Clone)]
pub struct Saver {
    saves: mpsc::Sender<Save>,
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
        let (saves, queue) = mpsc::channel(1);
        let (latest, saved) = watch::channel(saved);
        let work = save_all(disk.clone(), dir.join(FILE), chunk_bytes, queue, latest);
        disk.spawn(
            "raft-snapshot",
            Box::pin(async move {
                work.await;
                drop(working);
            }),
        );
        Saver { saves, saved }
    }

    /// Returns once this state, or a newer one, is on disk.
    pub async fn save(&self, state: State) -> io::Result<()> {
        let (reply, outcome) = oneshot::channel();
        self.saves.send((state, reply)).await.ok();
        outcome.await.map_err(|_| io::Error::other("the snapshot worker has stopped"))?
    }
}

async fn save_all(
    disk: Arc<dyn Disk>,
    path: PathBuf,
    chunk_bytes: usize,
    mut queue: mpsc::Receiver<Save>,
    latest: watch::Sender<Option<Saved>>,
) {
    while let Some((state, reply)) = queue.recv().await {
        // A snapshot from the leader may overtake one that this node began earlier.
        let is_overtaken = latest.borrow().as_ref().is_some_and(|saved| saved.state.applied > state.applied);
        let mut outcome = Ok(());
        if !is_overtaken {
            let file = to_file(&state, chunk_bytes);
            outcome = disk::replace_file(&*disk, &path, &file).await;
            if outcome.is_ok() {
                latest.send_replace(Some(Saved { state, bytes: file.len() as u64 }));
            }
        }
        reply.send(outcome).ok();
    }
}
