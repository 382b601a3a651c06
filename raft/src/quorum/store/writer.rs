//! The disk worker that owns the log's files. It does what it is told in order, and syncs once for all the appends
//! that were waiting together.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use logboom_storage::disk::Disk;
use logboom_storage::{Batch, BatchBuilder, LeaderEpoch, SyncedLog, Timestamp, codec};
use openraft::storage::IOFlushed;
use openraft::{EntryPayload, LogIdOptionExt};
use tokio::sync::{mpsc, oneshot, watch};

use super::{FORMAT, Head, index, offset, unreadable};
use crate::quorum::types::{Entry, Types};

/// When this many wait, Raft does too. A leader on a stalled disk thus falls silent, and is replaced.
const MAX_COMMANDS: usize = 1024;
const READ_BYTES: usize = 1 << 20;

type Reply<T = ()> = oneshot::Sender<io::Result<T>>;

pub(super) enum Command {
    Append {
        entries: Vec<Entry>,
        flushed: IOFlushed<Types>,
    },
    /// Replaces the head, and deletes the entries that it says are purged.
    Save {
        head: Box<Head>,
        reply: Reply,
    },
    Truncate {
        end: u64,
        reply: Reply,
    },
    Read {
        indexes: Range<u64>,
        max_bytes: usize,
        reply: Reply<Vec<Entry>>,
    },
    Close(Box<Head>),
}

pub(super) fn start(
    disk: &Arc<dyn Disk>,
    dir: PathBuf,
    log: SyncedLog,
    working: watch::Receiver<()>,
) -> mpsc::Sender<Command> {
    let (commands, queue) = mpsc::channel(MAX_COMMANDS);
    let writer = Writer { disk: disk.clone(), dir, log, unsynced: Vec::new(), failure: None, _working: working };
    disk.spawn("raft-log", Box::pin(writer.run(queue)));
    commands
}

struct Writer {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    log: SyncedLog,
    /// Appends that are written, and wait for a sync.
    unsynced: Vec<IOFlushed<Types>>,
    /// After one error nobody knows what the files hold, so every later command gets the same error.
    failure: Option<String>,
    _working: watch::Receiver<()>,
}

impl Writer {
    async fn run(mut self, mut queue: mpsc::Receiver<Command>) {
        let mut commands = Vec::new();
        while queue.recv_many(&mut commands, MAX_COMMANDS).await > 0 {
            for command in commands.drain(..) {
                match command {
                    Command::Append { entries, flushed } => {
                        self.attempt(async |writer| writer.append(&entries).await).await.ok();
                        self.unsynced.push(flushed);
                    }
                    Command::Save { head, reply } => drop(reply.send(self.save(&head).await)),
                    Command::Truncate { end, reply } => {
                        self.sync().await;
                        reply.send(self.attempt(async |writer| writer.log.truncate(offset(end)).await).await).ok();
                    }
                    Command::Read { indexes, max_bytes, reply } => {
                        self.sync().await;
                        let entries = self.attempt(async |writer| read(&writer.log, indexes, max_bytes).await);
                        reply.send(entries.await).ok();
                    }
                    Command::Close(head) => return drop(self.save(&head).await),
                }
            }
            self.sync().await;
        }
    }

    async fn attempt<T>(&mut self, step: impl AsyncFnOnce(&mut Writer) -> io::Result<T>) -> io::Result<T> {
        if let Some(failure) = &self.failure {
            return Err(io::Error::other(failure.clone()));
        }
        step(self).await.inspect_err(|error| self.failure = Some(error.to_string()))
    }

    async fn append(&mut self, entries: &[Entry]) -> io::Result<()> {
        let Some(first) = entries.first().map(|entry| offset(entry.log_id.index)) else { return Ok(()) };
        if self.log.start() == self.log.end() && self.log.end() != first {
            self.log.reset(first).await?;
        }
        self.log.append(&entries.iter().map(to_batch).collect::<Vec<_>>()).await
    }

    async fn sync(&mut self) {
        if self.unsynced.is_empty() {
            return;
        }
        let failure = self.attempt(async |writer| writer.log.sync().await).await.err();
        for flushed in self.unsynced.drain(..) {
            flushed.io_completed(failure.as_ref().map_or(Ok(()), |error| Err(io::Error::other(error.to_string()))));
        }
    }

    /// The head may speak of entries, so they reach the disk first.
    async fn save(&mut self, head: &Head) -> io::Result<()> {
        self.sync().await;
        self.attempt(async |writer| {
            head.save(&*writer.disk, &writer.dir).await?;
            writer.log.purge(offset(head.purged.next_index())).await
        })
        .await
    }
}

/// The entries of `indexes` that the log has, up to about `max_bytes`.
pub(super) async fn read(log: &SyncedLog, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
    let (mut next, end) = (indexes.start.max(index(log.start())), indexes.end.min(index(log.end())));
    let (mut entries, mut bytes) = (Vec::new(), 0);
    while next < end && bytes < max_bytes {
        let batches = log.read(offset(next), offset(end), READ_BYTES.min(max_bytes - bytes)).await?;
        for batch in &batches {
            entries.push(from_batch(batch, next)?);
            bytes += batch.size();
            next += 1;
        }
    }
    Ok(entries)
}

/// The term and the time are in the batch's header as well, for tools that read Kafka's logs.
pub(super) fn to_batch(entry: &Entry) -> Batch {
    let at = offset(entry.log_id.index);
    let stamp = if let EntryPayload::Normal(proposal) = &entry.payload { proposal.at } else { Timestamp::NONE };
    let mut batch = BatchBuilder::new(at, LeaderEpoch(entry.log_id.leader_id.term.try_into().unwrap_or(i32::MAX)));
    batch.push(at, stamp, None, Some(&codec::seal(FORMAT, entry)));
    batch.finish(at + 1)
}

fn from_batch(batch: &Batch, index: u64) -> io::Result<Entry> {
    let what = || format!("entry {index} of the metadata log");
    let mut entry = None;
    let visited = batch.for_each_record(|record| entry = record.value.map(|it| codec::unseal::<Entry>(FORMAT, it)));
    match visited.ok().and(entry) {
        Some(Ok(entry)) if entry.log_id.index == index => Ok(entry),
        Some(Err(error)) => Err(unreadable(&what(), error)),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, format!("{} is not where it belongs", what()))),
    }
}
