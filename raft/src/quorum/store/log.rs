//! openraft's log: the [`Tail`] in memory, and a queue to the worker that writes it.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use super::snapshot::Saver;
use super::tail::Tail;
use super::writer::{Command, Contents, as_damage, is_damage};
use crate::quorum::replica::Replica;
use crate::quorum::types::{Entry, LogId, Types, Vote};

/// One append carries entries up to the one that reaches this size.
const APPEND_BYTES: usize = 256 << 10;

pub struct Log(Reader);

#[derive(Clone)]
pub struct Reader {
    /// Locked before the replica's state, where both are.
    tail: Arc<Mutex<Tail>>,
    commands: mpsc::Sender<Command>,
    saver: Saver,
    replica: Arc<Replica>,
    /// The last entry that a repair has purged, which Raft has yet to be told of.
    pub repaired: watch::Sender<Option<LogId>>,
}

impl Reader {
    /// When the latest save of a vote began and ended.
    pub fn last_vote_save(&self) -> Option<Range<Instant>> {
        self.tail.lock().last_vote_save.clone()
    }

    /// Whether replication has asked in vain for the entries from `index` on, since this was last called.
    pub fn take_miss(&self, index: u64) -> bool {
        self.tail.lock().missed.remove(&index)
    }

    /// Checks some more of the files, and repairs them if need be.
    pub async fn scrub(&self, max_bytes: usize) -> io::Result<()> {
        let checked = async {
            self.saver.scrub().await.map_err(as_damage)?;
            self.ask(|_, reply| Command::Scrub { max_bytes, reply }).await
        };
        self.or_repair(checked.await).await.map(drop)
    }

    /// If `outcome` is damage, writes every file afresh from memory, and returns `None`.
    async fn or_repair<T>(&self, outcome: io::Result<T>) -> io::Result<Option<T>> {
        let damage = match outcome {
            Err(error) if is_damage(&error) => error,
            other => return other.map(Some),
        };
        let mut purged = None;
        self.ask(|tail, reply| {
            let state = self.replica.state.read().clone();
            tail.purge_files(state.applied);
            purged = tail.head.purged;
            let entries = tail.cached(&(purged.next_index()..tail.last.next_index()), usize::MAX);
            let entries = entries.expect("an entry stays in memory until it is replayed");
            Command::Rewrite { contents: Box::new(Contents { head: tail.head.clone(), state, entries }), reply }
        })
        .await?;
        tracing::warn!(name: "Raft store repairs", "rewrote the metadata store from memory: {damage}");
        self.repaired.send_modify(|repaired| *repaired = purged.max(*repaired));
        Ok(None)
    }

    /// Changes the tail and queues the matching command in one step, so that the files change in the tail's order.
    async fn send(&self, command: impl FnOnce(&mut Tail) -> Command) -> io::Result<()> {
        let room = self.commands.reserve().await.map_err(|_| closed())?;
        let mut tail = self.tail.lock();
        room.send(command(&mut tail));
        Ok(())
    }

    async fn ask<T>(
        &self,
        command: impl FnOnce(&mut Tail, oneshot::Sender<io::Result<T>>) -> Command,
    ) -> io::Result<T> {
        let (reply, outcome) = oneshot::channel();
        self.send(|tail| command(tail, reply)).await?;
        outcome.await.map_err(|_| closed())?
    }

    async fn read(&self, wanted: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let (indexes, cached) = {
            let tail = self.tail.lock();
            let indexes = wanted.start..wanted.end.min(tail.last.next_index());
            (indexes.clone(), tail.cached(&indexes, max_bytes))
        };
        match cached {
            Some(entries) => Ok(entries),
            None => self.ask(|_, reply| Command::Read { indexes, max_bytes, reply }).await,
        }
    }
}

fn closed() -> io::Error {
    io::Error::other("the metadata log is closed")
}

impl RaftLogReader<Types> for Reader {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    /// This is replication's read. An error would stop Raft, so entries that a repair has purged are noted as missed.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let read = self.read(start..end, APPEND_BYTES).await;
        let entries = self.or_repair(read).await?.unwrap_or_default();
        if entries.first().is_some_and(|first| first.log_id.index == start) {
            return Ok(entries);
        }
        self.tail.lock().missed.insert(start);
        Ok(Vec::new())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.tail.lock().head.vote)
    }
}

impl Log {
    pub(super) fn new(tail: Tail, commands: mpsc::Sender<Command>, saver: Saver, replica: Arc<Replica>) -> Log {
        Log(Reader { tail: Arc::new(Mutex::new(tail)), commands, saver, replica, repaired: watch::Sender::default() })
    }

    pub fn reader(&self) -> Reader {
        self.0.clone()
    }

    /// Does not wait. If the save fails, so does the next command that is waited for.
    async fn save_head_soon(&self) -> io::Result<()> {
        self.0.send(|tail| Command::Save { head: Box::new(tail.head.clone()), reply: oneshot::channel().0 }).await
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Reader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let tail = self.0.tail.lock();
        Ok(LogState { last_purged_log_id: tail.head.purged, last_log_id: tail.last })
    }

    async fn get_log_reader(&mut self) -> Reader {
        self.reader()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let began = Instant::now();
        self.0.tail.lock().head.vote = Some(*vote);
        self.0.ask(|tail, reply| Command::Save { head: Box::new(tail.head.clone()), reply }).await?;
        self.0.tail.lock().last_vote_save = Some(began..Instant::now());
        Ok(())
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        let before = std::mem::replace(&mut self.0.tail.lock().head.committed, committed);
        // The first is worth a save: from then on, an empty log is known to be a lost one.
        if before.is_none() { self.save_head_soon().await } else { Ok(()) }
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.0.tail.lock().head.committed)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<Entry> = entries.into_iter().collect();
        let replayed_end = self.0.replica.applied_end();
        let append = |tail: &mut Tail| {
            entries.iter().for_each(|entry| tail.push(entry, replayed_end));
            Command::Append { entries, flushed }
        };
        self.0.send(append).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let truncated = self.0.ask(|tail, reply| Command::Truncate { end: tail.truncate_after(last), reply }).await;
        self.0.or_repair(truncated).await.map(drop)
    }

    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        {
            let mut tail = self.0.tail.lock();
            tail.purge_files(Some(upto));
            tail.keep(upto.index + 1..u64::MAX);
            tail.missed.retain(|&index| index > upto.index);
        }
        tracing::debug!(name: "Raft log purges", "purging the metadata log up to entry {}", upto.index);
        // Deleting files can be slow, and Raft would send no heartbeat meanwhile.
        self.save_head_soon().await
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.0.commands.try_send(Command::Close(Box::new(self.0.tail.lock().head.clone()))).ok();
    }
}
