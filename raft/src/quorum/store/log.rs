//! openraft's log: the newest entries in memory, and a queue to the worker that writes them.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::Head;
use super::writer::Command;
use crate::quorum::types::{Entry, LogId, Types, Vote, entry_size, take_bytes};

/// One append carries entries up to the one that reaches this size.
const APPEND_BYTES: usize = 256 << 10;

pub struct Log(Reader);

#[derive(Clone)]
pub struct Reader {
    tail: Arc<Mutex<Tail>>,
    commands: mpsc::Sender<Command>,
}

/// The log as it will be once the worker has done all that is queued.
struct Tail {
    head: Head,
    last: Option<LogId>,
    last_vote_save: Option<Range<Instant>>,
    /// Consecutive entries that end at `last`. A read of older ones queues behind their write, so any may be dropped.
    cache: VecDeque<Entry>,
    cached_bytes: usize,
    max_cached_bytes: usize,
}

impl Tail {
    fn push(&mut self, entry: &Entry) {
        self.last = Some(entry.log_id);
        self.cached_bytes += entry_size(entry);
        self.cache.push_back(entry.clone());
        while self.cached_bytes > self.max_cached_bytes
            && let Some(oldest) = self.cache.pop_front()
        {
            self.cached_bytes -= entry_size(&oldest);
        }
    }

    fn keep(&mut self, indexes: Range<u64>) {
        self.cache.retain(|entry| indexes.contains(&entry.log_id.index));
        self.cached_bytes = self.cache.iter().map(entry_size).sum();
    }

    fn cached(&self, indexes: &Range<u64>, max_bytes: usize) -> Option<Vec<Entry>> {
        let skipped = indexes.start.checked_sub(self.cache.front()?.log_id.index)?;
        let wanted = self.cache.iter().skip(skipped as usize).take_while(|entry| entry.log_id.index < indexes.end);
        Some(take_bytes(wanted, max_bytes, entry_size).cloned().collect())
    }
}

impl Reader {
    /// When the latest save of a vote began and ended.
    pub fn last_vote_save(&self) -> Option<Range<Instant>> {
        self.tail.lock().last_vote_save.clone()
    }

    async fn send(&self, command: Command) -> io::Result<()> {
        self.commands.send(command).await.map_err(|_| closed())
    }

    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<io::Result<T>>) -> Command) -> io::Result<T> {
        let (reply, outcome) = oneshot::channel();
        self.send(command(reply)).await?;
        outcome.await.map_err(|_| closed())?
    }

    async fn read(&self, wanted: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let (indexes, cached) = {
            let tail = self.tail.lock();
            let indexes = wanted.start.max(tail.head.purged.next_index())..wanted.end.min(tail.last.next_index());
            let cached = if indexes.is_empty() { Some(Vec::new()) } else { tail.cached(&indexes, max_bytes) };
            (indexes, cached)
        };
        match cached {
            Some(entries) => Ok(entries),
            None => self.ask(|reply| Command::Read { indexes, max_bytes, reply }).await,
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

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, APPEND_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.tail.lock().head.vote)
    }
}

impl Log {
    pub(super) fn new(commands: mpsc::Sender<Command>, head: Head, last: Option<LogId>, cache_bytes: usize) -> Log {
        let (last_vote_save, cache, cached_bytes) = Default::default();
        let tail = Tail { head, last, last_vote_save, cache, cached_bytes, max_cached_bytes: cache_bytes };
        Log(Reader { tail: Arc::new(Mutex::new(tail)), commands })
    }

    pub fn reader(&self) -> Reader {
        self.0.clone()
    }

    fn head(&self) -> Box<Head> {
        Box::new(self.0.tail.lock().head.clone())
    }

    /// Does not wait. If the save fails, so does the next command that is waited for.
    async fn save_head_soon(&self) -> io::Result<()> {
        self.0.send(Command::Save { head: self.head(), reply: oneshot::channel().0 }).await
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
        self.0.ask(|reply| Command::Save { head: self.head(), reply }).await?;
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
        // Room first, so that no reader can see an entry whose write is not yet queued.
        let room = self.0.commands.reserve().await.map_err(|_| closed())?;
        let mut tail = self.0.tail.lock();
        entries.iter().for_each(|entry| tail.push(entry));
        drop(tail);
        room.send(Command::Append { entries, flushed });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let end = {
            let mut tail = self.0.tail.lock();
            if last.next_index() < tail.last.next_index() {
                tail.last = last.max(tail.head.purged);
            }
            let end = tail.last.next_index();
            tail.keep(0..end);
            end
        };
        self.0.ask(|reply| Command::Truncate { end, reply }).await
    }

    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        {
            let mut tail = self.0.tail.lock();
            tail.head.purged = Some(upto);
            if tail.last.next_index() <= upto.index + 1 {
                tail.last = Some(upto);
            }
            tail.keep(upto.index + 1..u64::MAX);
        }
        // Deleting files can be slow, and Raft would send no heartbeat meanwhile.
        self.save_head_soon().await
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.0.commands.try_send(Command::Close(self.head())).ok();
    }
}
