//! The worker that makes the queued changes on disk, in groups, and each log's in order.
//!
//! Two rules keep recovery simple. A log's files are created, cut or removed only after the journal has recorded that
//! they will be. And the journal records a state of those files only after they are synced.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use uuid::Uuid;

use super::backlog::{self, Backlog, SLOW_CHANGES_PER_TURN};
use super::cache::Cache;
use super::checkpoint::{Checkpoint, Running, Schedule};
use super::journal::{Entry, Journal};
use super::log_writer::{LogWriter, Route};
use super::queue::{Change, Command, Purpose, Queue};
use super::trash::Trash;
use super::worker::Worker;
use super::write_behind::WriteBehind;
use super::{LogKey, StoreError, dirs};
use crate::disk::Disk;
use crate::segment::{self, Kind, OpenFiles, Segment, Unsynced};
use crate::{PartitionId, StoreOptions};

pub struct Committer {
    id: Uuid,
    torn: bool,
    root: PathBuf,
    options: StoreOptions,
    queue: Arc<Queue>,
    journal: Journal,
    files: OpenFiles,
    cache: Cache,
    background: Worker,
    logs: FxHashMap<LogKey, LogWriter>,
    dirs_in_use: FxHashSet<PathBuf>,
    /// The logs with appends for the next commit.
    staged: Vec<(LogKey, Route)>,
    advanced: Vec<PartitionId>,
    backlog: Backlog,
    write_behind: WriteBehind,
    schedule: Schedule,
    checkpoint: Option<Running>,
    trash: Trash,
    ticking: bool,
    closing: bool,
    stopped: bool,
}

impl Committer {
    pub fn new(
        (id, torn): (Uuid, bool),
        disk: Arc<dyn Disk>,
        root: PathBuf,
        options: StoreOptions,
        queue: Arc<Queue>,
        journal: Journal,
        logs: Vec<LogWriter>,
    ) -> Committer {
        Committer {
            id,
            torn,
            root,
            queue,
            journal,
            files: OpenFiles::new(disk.clone(), options.max_open_files),
            cache: Cache::new(options.cache_bytes),
            background: Worker::new(disk, "log-background"),
            dirs_in_use: logs.iter().map(|log| log.shared.dir.clone()).collect(),
            logs: logs.into_iter().map(|log| (log.key, log)).collect(),
            staged: Vec::new(),
            advanced: Vec::new(),
            backlog: Backlog::default(),
            write_behind: WriteBehind::default(),
            schedule: Schedule::default(),
            checkpoint: None,
            trash: Trash::default(),
            ticking: false,
            closing: false,
            stopped: false,
            options,
        }
    }

    pub async fn run(mut self) {
        let outcome = self.serve().await;
        self.queue.stop(outcome.map_err(StoreError::from));
    }

    async fn serve(&mut self) -> io::Result<()> {
        let mut commands = Vec::new();
        while !self.stopped {
            self.queue.take(&mut commands, self.write_behind.is_idle() && self.backlog.is_empty()).await;
            for command in commands.drain(..) {
                self.obey(command).await?;
            }
            self.work_off_backlog(SLOW_CHANGES_PER_TURN).await?;
            let touched = self.staged.len();
            self.commit().await?;
            if self.checkpoint.is_none() && !self.stopped && (self.schedule.is_due() || self.journal.is_lap_full()) {
                self.begin_checkpoint();
            }
            self.write_deferred(touched).await?;
            self.hand_over_checkpoint();
            self.suspect_vanished();
        }
        Ok(())
    }

    async fn obey(&mut self, command: Command) -> io::Result<()> {
        match command {
            Command::Create(log) => drop(self.logs.insert(log.key, *log)),
            Command::Change(..) if self.closing => {}
            Command::Change(key, change) => {
                if let Some(change) = self.backlog.offer(&self.logs[&key], change) {
                    self.change(key, change).await?;
                }
            }
            Command::Repair { key, cuts, segment, repair, done } => {
                if let Some(log) = self.logs.get_mut(&key).filter(|log| log.cuts == cuts && !self.closing) {
                    log.repair(&mut self.files, &mut self.cache, *segment, repair).await?;
                    self.queue.note_progress();
                    _ = done.send(());
                }
            }
            Command::Tick => {
                self.write_behind.make_all_due();
                self.schedule.ticks += u32::from(self.ticking);
                let due = self.trash.tick();
                self.remove_trash(due);
            }
            Command::EmptyTrash => {
                let all = self.trash.take_all();
                self.remove_trash(all);
            }
            Command::Checkpoint(purpose, waiter) => {
                self.work_off_backlog(usize::MAX).await?;
                match purpose {
                    Purpose::Open => self.sweep_all(),
                    Purpose::ForgetLosses => {
                        self.torn = false;
                        self.logs.values_mut().for_each(|log| log.loss = None);
                    }
                    Purpose::Replace => {}
                    Purpose::Close => self.closing = true,
                }
                self.schedule.wanted = true;
                self.schedule.waiters.push(waiter);
            }
            Command::Checkpointed(outcome) => {
                self.files.note_vanished(outcome?).await?;
                self.finish_checkpoint().await?;
            }
            Command::Fail(error) => return Err(error),
            Command::Abandon => self.stopped = true,
        }
        Ok(())
    }

    async fn work_off_backlog(&mut self, mut slow_changes: usize) -> io::Result<()> {
        while slow_changes > 0
            && let Some((key, change)) = self.backlog.pop()
        {
            slow_changes -= usize::from(backlog::is_slow(&self.logs[&key], &change));
            self.change(key, change).await?;
        }
        Ok(())
    }

    async fn change(&mut self, key: LogKey, change: Change) -> io::Result<()> {
        if !matches!(change, Change::Append { .. }) && self.logs[&key].has_staged() {
            self.commit().await?;
        }
        let log = writer(&mut self.logs, key);
        match change {
            Change::Append { batch, now, keep_cached } => {
                if !log.has_staged() {
                    self.staged.push((key, Route::Journal));
                }
                log.stage(batch, now, keep_cached);
            }
            Change::Configure(config) => {
                log.config = config;
                if log.buffered && log.config.durable {
                    log.save(&mut self.files, &mut self.cache).await?;
                    self.record(key, false)?;
                }
            }
            Change::Truncate(end) => {
                log.save(&mut self.files, &mut self.cache).await?;
                if let Some(damaged) = log.truncate(&mut self.files, end).await? {
                    self.queue.suspects.add(log.shared.id, damaged);
                }
                self.commit_cut(key).await?;
            }
            Change::Reset(summary) => {
                log.reset(*summary);
                self.commit_cut(key).await?;
            }
            Change::Trim(start) => {
                log.trim(start);
                self.write_behind.add(log);
                self.journal.add(&Entry::Trimmed { key, start });
                self.schedule.wanted = true;
            }
            Change::ExpireProducers { now, cutoff } => drop(log.summary.expire_producers(now, cutoff)),
            Change::Compaction(compaction) => {
                log.summary.set_compaction(*compaction);
                log.save(&mut self.files, &mut self.cache).await?;
                let buffered = log.buffered;
                self.record(key, buffered)?;
            }
            Change::Roll(base) => log.roll(&mut self.files, &mut self.cache, base).await?,
            Change::Swap { segment, cuts, done } => _ = done.send(self.swap(key, *segment, cuts).await?),
            Change::Remove { set_aside } => self.remove(key, set_aside).await?,
        }
        Ok(())
    }

    /// Stores the staged appends. Each route is announced as soon as it is done, the quickest first.
    async fn commit(&mut self) -> io::Result<()> {
        let mut staged = std::mem::take(&mut self.staged);
        let mut bytes = 0;
        for (key, route) in &mut staged {
            *route = self.logs[key].route(self.options.bulk_bytes);
            bytes += self.append(*key, *route).await?;
        }
        let on = |wanted| staged.iter().filter(move |(_, route)| *route == wanted).map(|(key, _)| *key);

        self.journal.commit().await?;
        self.announce(on(Route::Journal));

        for key in on(Route::Buffered) {
            self.write_batches(key).await?;
        }
        self.announce(on(Route::Buffered));

        for key in on(Route::Bulk) {
            self.write_batches(key).await?;
            self.journal.add(&writer(&mut self.logs, key).sync_batches(&mut self.files).await?);
            self.queue.note_progress();
        }
        self.journal.commit().await?;
        self.announce(on(Route::Bulk));

        for key in on(Route::Journal) {
            if self.logs[&key].unwritten_bytes >= self.options.bulk_bytes {
                self.write_batches(key).await?;
            }
        }
        self.queue.release(bytes);
        self.schedule.unsaved_bytes += bytes;
        if bytes > 0 && !std::mem::replace(&mut self.ticking, true) {
            self.queue.set_ticking(true);
        }
        staged.clear();
        self.staged = staged;
        Ok(())
    }

    /// Appends a log's staged batches in memory, adds what the journal needs of them, and returns their weight.
    async fn append(&mut self, key: LogKey, route: Route) -> io::Result<usize> {
        let (log, buffered) = (writer(&mut self.logs, key), route == Route::Buffered);
        if !log.recorded || log.buffered != buffered {
            log.save(&mut self.files, &mut self.cache).await?;
            self.record(key, buffered)?;
        }
        let log = writer(&mut self.logs, key);
        if route == Route::Journal {
            log.journal_staged(&mut self.journal);
        }
        let bytes = log.append_staged()?;
        self.write_behind.add(log);
        if route == Route::Journal {
            self.write_behind.count(bytes, self.options.pending_bytes / 4);
        }
        Ok(bytes)
    }

    fn announce(&mut self, keys: impl Iterator<Item = LogKey>) {
        for log in keys.map(|key| &self.logs[&key]) {
            log.publish();
            self.advanced.push(log.shared.id);
        }
        self.queue.announce(&mut self.advanced);
    }

    async fn write_batches(&mut self, key: LogKey) -> io::Result<()> {
        writer(&mut self.logs, key).write_batches(&mut self.files, &mut self.cache).await
    }

    async fn write_deferred(&mut self, touched: usize) -> io::Result<()> {
        for key in self.write_behind.take_turn(touched) {
            if let Some(log) = self.logs.get_mut(&key) {
                log.deferred = false;
                log.write_all(&mut self.files, &mut self.cache).await?;
            }
        }
        Ok(())
    }

    /// Adds a snapshot of a saved log to the journal.
    fn record(&mut self, key: LogKey, buffered: bool) -> io::Result<()> {
        let log = writer(&mut self.logs, key);
        if !log.recorded && !self.dirs_in_use.insert(log.shared.dir.clone()) {
            return Err(io::Error::other(format!("two logs claim {:?}", log.shared.dir)));
        }
        (log.recorded, log.buffered) = (true, buffered);
        self.journal.add(&Entry::Snapshot(Box::new(log.snapshot())));
        self.queue.note_progress();
        Ok(())
    }

    /// The snapshot says "not buffered" even for a log that is, so that recovery trusts nothing beyond the cut. The
    /// next append records the log again, when the old tail is gone for good.
    async fn commit_cut(&mut self, key: LogKey) -> io::Result<()> {
        self.record(key, false)?;
        self.journal.commit().await?;
        self.logs[&key].segments.apply_cut(&mut self.files).await?;
        self.sweep(key);
        self.announce([key].into_iter());
        Ok(())
    }

    async fn swap(&mut self, key: LogKey, segment: Segment, cuts: u64) -> io::Result<bool> {
        let log = writer(&mut self.logs, key);
        log.save(&mut self.files, &mut self.cache).await?;
        if !log.begin_swap(segment, cuts) {
            return Ok(false);
        }
        let buffered = log.buffered;
        self.record(key, buffered)?;
        self.journal.commit().await?;
        let replaced = self.logs[&key].finish_swap(&mut self.files, &segment).await?;
        self.background.submit(async move { drop(replaced) });
        self.sweep(key);
        tracing::debug!(name: "segment swaps", "offsets {} to {} were written anew", segment.base, segment.end + -1);
        Ok(true)
    }

    async fn remove(&mut self, key: LogKey, set_aside: bool) -> io::Result<()> {
        let Some(mut log) = self.logs.remove(&key).filter(|log| log.recorded) else { return Ok(()) };
        if set_aside {
            log.save(&mut self.files, &mut self.cache).await?;
        }
        self.journal.add(&Entry::Removed { key, set_aside });
        self.journal.commit().await?;
        dirs::retire(&mut self.files, &log.shared.dir, set_aside, self.journal.unique(key)).await?;
        self.dirs_in_use.remove(&log.shared.dir);
        self.sweep_root();
        self.queue.note_progress();
        Ok(())
    }

    fn begin_checkpoint(&mut self) {
        let Schedule { waiters, unsaved_bytes, .. } = std::mem::take(&mut self.schedule);
        let (mut logs, mut unsynced) = (Vec::new(), Unsynced::default());
        for log in self.logs.values_mut().filter(|log| log.recorded) {
            log.buffered &= !self.closing;
            logs.push(log.begin_checkpoint(&mut unsynced));
        }
        let checkpoint =
            Checkpoint { store: self.id, lap: self.journal.begin_lap(), closed: self.closing, torn: self.torn, logs };
        let written = self.write_behind.make_all_due();
        self.checkpoint =
            Some(Running { unsaved: Some((checkpoint, unsynced)), written, closes: self.closing, waiters });
        if unsaved_bytes == 0 && std::mem::take(&mut self.ticking) {
            // Nothing was appended between two checkpoints, so the store goes to sleep.
            self.queue.set_ticking(!self.trash.is_empty());
            self.cache.clear();
        }
    }

    fn hand_over_checkpoint(&mut self) {
        let ready = self.checkpoint.as_mut().filter(|running| self.write_behind.has_reached(running.written));
        if let Some((checkpoint, unsynced)) = ready.and_then(|running| running.unsaved.take()) {
            let (disk, root, queue) = (self.files.disk.clone(), self.root.clone(), self.queue.clone());
            self.background.submit(async move {
                queue.push_urgent(Command::Checkpointed(checkpoint.save(&*disk, &root, unsynced).await));
            });
        }
    }

    async fn finish_checkpoint(&mut self) -> io::Result<()> {
        let running = self.checkpoint.take().expect("a checkpoint was running");
        tracing::debug!(name: "checkpoints", "a checkpoint is durable");
        let mut trimmed = Vec::new();
        for log in self.logs.values_mut() {
            if log.finish_checkpoint(&mut self.files).await? {
                trimmed.push(log.key);
            }
        }
        for key in trimmed {
            self.discard(key).await?;
        }
        if running.closes {
            self.background.run(async {}).await?;
            self.stopped = true;
        }
        running.waiters.into_iter().for_each(|waiter| waiter.send(()).unwrap_or_default());
        Ok(())
    }

    /// Some of them went with a cut or a deletion. Nobody will find those to inspect.
    fn suspect_vanished(&mut self) {
        if self.files.vanished.is_empty() {
            return;
        }
        let logs: FxHashMap<_, _> = self.logs.values().map(|log| (log.shared.dir.as_path(), log.shared.id)).collect();
        for path in self.files.vanished.drain(..) {
            let segment = path.file_name().and_then(|name| Kind::parse(name.to_str()?));
            if let Some((&id, (base, _))) = path.parent().and_then(|dir| logs.get(dir)).zip(segment) {
                self.queue.suspects.add(id, base);
            }
        }
    }

    /// Sweeps a log's directory, after the delay that the log asks for.
    async fn discard(&mut self, key: LogKey) -> io::Result<()> {
        let log = &self.logs[&key];
        if log.config.delete_delay.is_zero() {
            self.sweep(key);
        } else {
            self.trash.add(segment::marked(&*self.files.disk, &log.shared.dir).await?, log.config.delete_delay);
            self.queue.set_ticking(true);
        }
        Ok(())
    }

    fn remove_trash(&self, files: Vec<PathBuf>) {
        if !files.is_empty() {
            let disk = self.files.disk.clone();
            self.background.submit(async move { warn_if_left(segment::remove_all(&*disk, files).await) });
            self.queue.set_ticking(self.ticking || !self.trash.is_empty());
        }
    }

    fn sweep_all(&self) {
        self.sweep_root();
        self.logs.keys().for_each(|&key| self.sweep(key));
    }

    fn sweep_root(&self) {
        let (disk, root) = (self.files.disk.clone(), self.root.clone());
        self.background.submit(async move { warn_if_left(dirs::sweep(&*disk, &root).await) });
    }

    fn sweep(&self, key: LogKey) {
        let (disk, dir) = (self.files.disk.clone(), self.logs[&key].shared.dir.clone());
        self.background.submit(async move { warn_if_left(segment::sweep(&*disk, &dir).await) });
    }
}

fn writer(logs: &mut FxHashMap<LogKey, LogWriter>, key: LogKey) -> &mut LogWriter {
    logs.get_mut(&key).expect("a log's changes come between its creation and its removal")
}

fn warn_if_left(sweep: io::Result<()>) {
    if let Err(error) = sweep {
        tracing::warn!(%error, "deleted data stays on disk until the next start");
    }
}
