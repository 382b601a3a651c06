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

use super::snapshot::Saver;
use super::{FORMAT, HEAD_FILE, Head, index, offset, unreadable};
use crate::quorum::state::State;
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
    /// Checks the head and some more of the log.
    Scrub {
        max_bytes: usize,
        reply: Reply,
    },
    Rewrite {
        contents: Box<Contents>,
        reply: Reply,
    },
    Close(Box<Head>),
}

/// All that a store holds.
pub(super) struct Contents {
    pub head: Head,
    pub state: State,
    /// From the first that is not purged.
    pub entries: Vec<Entry>,
}

/// Whether an error is about what the files hold, so that writing them afresh will cure it.
pub(super) fn is_damage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidData
}

/// Whatever keeps a file from being read is damage, be it rot, a bad sector or a removal.
pub(super) fn as_damage(error: io::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

pub(super) fn start(
    disk: &Arc<dyn Disk>,
    dir: PathBuf,
    log: SyncedLog,
    saver: Saver,
    working: watch::Receiver<()>,
) -> mpsc::Sender<Command> {
    let (commands, queue) = mpsc::channel(MAX_COMMANDS);
    let writer = Writer { disk: disk.clone(), dir, log, saver, unsynced: Vec::new(), failure: None, _working: working };
    disk.spawn("raft-log", Box::pin(writer.run(queue)));
    commands
}

struct Writer {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    log: SyncedLog,
    saver: Saver,
    /// Appends that are written, and wait for a sync.
    unsynced: Vec<IOFlushed<Types>>,
    /// After a failed write nobody knows what the files hold, so every later command gets the same error.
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
                    Command::Truncate { end, reply } => drop(reply.send(self.truncate(end).await)),
                    Command::Read { indexes, max_bytes, reply } => {
                        reply.send(self.look(async |writer| read(&writer.log, indexes, max_bytes).await).await).ok();
                    }
                    Command::Scrub { max_bytes, reply } => {
                        reply.send(self.look(async |writer| writer.scrub(max_bytes).await).await).ok();
                    }
                    Command::Rewrite { contents, reply } => {
                        self.sync().await;
                        reply.send(self.attempt(async |writer| writer.rewrite(*contents).await).await).ok();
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

    /// Like [`Writer::attempt`], for a step that only reads, and whose failure thus spoils nothing.
    async fn look<T>(&mut self, step: impl AsyncFnOnce(&mut Writer) -> io::Result<T>) -> io::Result<T> {
        self.sync().await;
        self.attempt(async |writer| Ok(step(writer).await.map_err(as_damage))).await?
    }

    /// Finding the place to cut takes a read, which may meet damage.
    async fn truncate(&mut self, end: u64) -> io::Result<()> {
        self.sync().await;
        self.attempt(async |writer| match writer.log.truncate(offset(end)).await {
            Err(error) if is_damage(&error) || error.kind() == io::ErrorKind::NotFound => Ok(Err(as_damage(error))),
            outcome => outcome.map(Ok),
        })
        .await?
    }

    async fn scrub(&mut self, max_bytes: usize) -> io::Result<()> {
        let head = Head::load(&*self.disk, &self.dir).await?;
        head.ok_or_else(|| io::Error::other(format!("{HEAD_FILE} is missing")))?;
        self.log.scrub(max_bytes).await
    }

    /// The head comes last, so that a store that had lost it does not look sound before it is. A directory that
    /// has vanished is not made again, as the partitions around it have probably gone too.
    async fn rewrite(&mut self, Contents { head, state, entries }: Contents) -> io::Result<()> {
        self.saver.save(state).await?;
        self.log.rewrite(offset(head.purged.next_index()), &entries.iter().map(to_batch).collect::<Vec<_>>()).await?;
        head.save(&*self.disk, &self.dir).await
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

    /// The head may speak of entries, so they reach the disk first. So does a log that is still empty.
    async fn save(&mut self, head: &Head) -> io::Result<()> {
        self.sync().await;
        self.attempt(async |writer| {
            writer.log.sync().await?;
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
        if batches.is_empty() {
            break;
        }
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
