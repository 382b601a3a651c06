//! The committer's side of one log.

use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::cache::{Cache, Cached, weight};
use super::checkpoint::Snapshot;
use super::journal::{Entry, Journal};
use super::{LogKey, Store, dirs};
use crate::disk::File;
use crate::log::{Shared, Summary, View};
use crate::segment::{self, DELETED, Kind, OpenFiles, Repair, Segment, Segments, Unsynced};
use crate::{Batch, Log, LogConfig, Loss, LossKind, Offset, Timestamp, disk};

/// How a log's appends in one commit come to be stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// Synced in the journal, and written to the segment later.
    Journal,
    /// Written to the segment and not synced.
    Buffered,
    /// Written to the segment and synced there, so that much data is not written twice.
    Bulk,
}

pub struct LogWriter {
    pub key: LogKey,
    pub shared: Arc<Shared>,
    pub config: LogConfig,
    pub summary: Summary,
    pub segments: Segments,
    pub clock: Timestamp,
    pub loss: Option<LossKind>,
    /// Whether the journal or the checkpoint knows of the log. Until then it has no files.
    pub recorded: bool,
    /// What the last snapshot says.
    pub buffered: bool,
    pub has_dir: bool,
    /// Whether the log is in line for its deferred writes.
    pub deferred: bool,
    /// The appends for the next commit, and their weight.
    staged: Vec<Batch>,
    staged_bytes: usize,
    /// The weight of the batches that are committed but not in a segment file.
    pub unwritten_bytes: usize,
    keep_cached: bool,
    pub cuts: u64,
    committed: Offset,
    /// How far the `.log` files are synced, and how far the indexes too.
    synced: Offset,
    saved: Offset,
    changed_since_checkpoint: bool,
    /// The first segment and the end that the running checkpoint records.
    in_checkpoint: Option<(Offset, Offset)>,
}

impl LogWriter {
    pub fn new(root: &Path, snapshot: Snapshot, config: LogConfig) -> LogWriter {
        let Snapshot { key, id, topic, summary, segments, committed, clock, buffered, loss } = snapshot;
        let dir = dirs::path(root, &topic, id.index);
        LogWriter {
            key,
            segments: Segments::new(dir.clone(), segments),
            shared: Arc::new(Shared { id, topic, dir, view: Mutex::default(), rewriting: false.into() }),
            config,
            clock,
            loss,
            recorded: false,
            buffered,
            has_dir: false,
            deferred: false,
            staged: Vec::new(),
            staged_bytes: 0,
            unwritten_bytes: 0,
            keep_cached: false,
            cuts: 0,
            committed,
            synced: summary.end,
            saved: summary.end,
            changed_since_checkpoint: false,
            in_checkpoint: None,
            summary,
        }
    }

    /// Makes the owner's side of the log.
    pub fn log(&self, store: Store) -> Log {
        let Summary { start, end, .. } = self.summary;
        let (committed, segments) = (self.committed.clamp(start, end), self.segments.list.clone());
        let written = segments.last().copied();
        *self.shared.view.lock() = View { start, committed, stored: end, segments, written, ..View::default() };
        Log::new(store, self.key, self.shared.clone(), self.config.clone(), self.summary.clone())
    }

    pub fn loss(&self) -> Option<Loss> {
        self.loss.map(|kind| Loss { partition: self.shared.id, kind, end: self.summary.log_end() })
    }

    pub fn has_staged(&self) -> bool {
        !self.staged.is_empty()
    }

    pub fn stage(&mut self, batch: Batch, now: Timestamp, keep_cached: bool) {
        self.staged_bytes += weight(&batch);
        self.staged.push(batch);
        (self.clock, self.keep_cached) = (now, keep_cached);
    }

    pub fn route(&self, bulk_bytes: usize) -> Route {
        match self.config.durable {
            false => Route::Buffered,
            true if self.staged_bytes >= bulk_bytes => Route::Bulk,
            true => Route::Journal,
        }
    }

    pub fn journal_staged(&self, journal: &mut Journal) {
        journal.add_batches(self.key, self.clock, &self.staged);
    }

    /// Appends the staged batches, in memory. Returns their weight.
    pub fn append_staged(&mut self) -> io::Result<usize> {
        for batch in self.staged.drain(..) {
            if batch.base_offset() != self.summary.end {
                let (dir, end) = (&self.shared.dir, self.summary.end);
                return Err(io::Error::other(format!(
                    "{dir:?} was cut back to offset {end}, and then given {batch:?}"
                )));
            }
            self.summary.append(&batch, self.clock);
            let (base, segments) = (batch.base_offset(), self.segments.list.len());
            self.segments.append(batch, self.clock, &self.config);
            if self.segments.list.len() > segments.max(1) {
                tracing::debug!(name: "segment rolls", dir = ?self.shared.dir, "a new segment begins at offset {base}");
            }
        }
        self.staged.shrink_to(64);
        self.changed_since_checkpoint = true;
        self.unwritten_bytes += self.staged_bytes;
        Ok(std::mem::take(&mut self.staged_bytes))
    }

    pub fn trim(&mut self, start: Offset) {
        self.summary.trim(start);
        if start == self.summary.end && !self.segments.list.is_empty() {
            self.segments.roll(start);
        }
        self.changed_since_checkpoint = true;
    }

    /// Tells the owner that all appended so far is stored.
    pub fn publish(&self) {
        if let Some(mut view) = self.publish_segments() {
            view.stored = self.summary.end;
        }
    }

    /// Does nothing, and returns `None`, while a cut is queued.
    fn publish_segments(&self) -> Option<MutexGuard<'_, View>> {
        let mut view = Some(self.shared.view.lock()).filter(|view| view.cuts_requested == self.cuts)?;
        // Appends change only the last segment, and add more after it.
        let appended = view.cuts_applied == self.cuts && view.segments.first().map(|s| s.base) == self.first_base();
        let unchanged = if appended { view.segments.len().saturating_sub(1) } else { 0 };
        view.segments.truncate(unchanged);
        view.segments.extend_from_slice(&self.segments.list[unchanged..]);
        view.cuts_applied = self.cuts;
        Some(view)
    }

    fn first_base(&self) -> Option<Offset> {
        self.segments.list.first().map(|first| first.base)
    }

    /// Writes the appended batches to their segments. From then on they may leave the cache.
    pub async fn write_batches(&mut self, files: &mut OpenFiles, cache: &mut Cache) -> io::Result<()> {
        if !self.has_dir && !self.segments.list.is_empty() {
            dirs::create(&*files.disk, &self.shared.dir, self.shared.id.topic).await?;
            self.has_dir = true;
        }
        self.segments.mark_first(&*files.disk).await?;
        self.segments.write_batches(files).await?;
        // A reader that misses the cache must find the segment.
        self.publish_segments();
        match std::mem::take(&mut self.unwritten_bytes) {
            0 => {}
            bytes if self.keep_cached => cache.keep(self.cached(bytes)),
            bytes => self.cached(bytes).evict(),
        }
        Ok(())
    }

    fn cached(&self, bytes: usize) -> Cached {
        Cached { log: self.shared.clone(), cuts: self.cuts, end: self.summary.end, bytes }
    }

    pub async fn write_all(&mut self, files: &mut OpenFiles, cache: &mut Cache) -> io::Result<()> {
        self.write_batches(files, cache).await?;
        self.segments.write_all(files).await?;
        self.publish_written();
        Ok(())
    }

    fn publish_written(&self) {
        if let Some(mut view) = self.publish_segments() {
            view.written = self.segments.list.last().copied();
        }
    }

    pub async fn repair(
        &mut self,
        files: &mut OpenFiles,
        cache: &mut Cache,
        segment: Segment,
        repair: Repair,
    ) -> io::Result<()> {
        dirs::restore(&*files.disk, &self.shared.dir, self.shared.id.topic).await?;
        self.segments.marked = Offset(0);
        Kind::ALL.iter().for_each(|kind| files.close(&kind.path(&self.shared.dir, segment.base)));
        self.write_all(files, cache).await?;
        self.segments.mend(files, segment, repair).await?;
        if let Some(mut view) = self.publish_segments() {
            view.segments.clone_from(&self.segments.list);
        }
        self.publish_written();
        Ok(())
    }

    pub async fn roll(&mut self, files: &mut OpenFiles, cache: &mut Cache, base: Offset) -> io::Result<()> {
        if self.segments.list.last().is_some_and(|active| active.base == base) {
            self.segments.roll(self.summary.end);
            self.changed_since_checkpoint = true;
        }
        self.write_all(files, cache).await
    }

    /// Lists a segment in place of those that it was made from, unless a cut or retention has come between.
    pub fn begin_swap(&mut self, segment: Segment, cuts: u64) -> bool {
        let mut view = self.shared.view.lock();
        let first = self.segments.list.get(self.segments.count_before(self.summary.start));
        let is_current = view.cuts_requested == cuts && first.is_some_and(|first| first.base <= segment.base);
        if !is_current || !segment::replace(&mut self.segments.list, segment) {
            return false;
        }
        view.segments.clone_from(&self.segments.list);
        view.evict(segment.end, cuts);
        view.swapping = true;
        true
    }

    /// Returns the file that was replaced, still open.
    pub async fn finish_swap(&self, files: &mut OpenFiles, segment: &Segment) -> io::Result<Option<Arc<dyn File>>> {
        let replaced = self.segments.install(files, segment).await;
        let view = &mut *self.shared.view.lock();
        (view.swapping, view.swaps) = (false, view.swaps + 1);
        replaced
    }

    /// Syncs the written batches, and returns the entry that says so.
    pub async fn sync_batches(&mut self, files: &mut OpenFiles) -> io::Result<Entry> {
        self.sync(files, self.synced, &[Kind::Log]).await?;
        Ok(Entry::Synced { key: self.key, now: self.clock, end: self.synced, epochs: self.summary.epochs.clone() })
    }

    /// Writes and syncs everything, so that a snapshot can be taken.
    pub async fn save(&mut self, files: &mut OpenFiles, cache: &mut Cache) -> io::Result<()> {
        self.write_all(files, cache).await?;
        self.sync(files, self.saved, &Kind::ALL).await?;
        self.saved = self.synced;
        Ok(())
    }

    async fn sync(&mut self, files: &mut OpenFiles, from: Offset, kinds: &[Kind]) -> io::Result<()> {
        let mut unsynced = Unsynced::default();
        self.list_unsynced(from, kinds, &mut unsynced);
        let removed = unsynced.sync(&*files.disk, &self.shared.dir).await?;
        files.note_vanished(removed).await?;
        self.synced = self.summary.end;
        Ok(())
    }

    fn list_unsynced(&self, from: Offset, kinds: &[Kind], unsynced: &mut Unsynced) {
        self.segments.list_unsynced(from, kinds, unsynced);
        if self.first_base().map_or(self.has_dir, |base| base >= from) {
            unsynced.files.push(self.shared.dir.join(dirs::METADATA_FILE));
            unsynced.dirs.extend([self.shared.dir.clone(), disk::parent(&self.shared.dir).into()]);
        }
    }

    /// For recovery: what the files hold from `offset` on is not known to be synced.
    pub fn distrust(&mut self, offset: Offset) {
        (self.synced, self.saved) = (self.synced.min(offset), self.saved.min(offset));
        self.changed_since_checkpoint = true;
    }

    /// Cuts a saved log, in memory. If damage is in the way, returns the segment that has it.
    pub async fn truncate(&mut self, files: &mut OpenFiles, end: Offset) -> io::Result<Option<Offset>> {
        let (mut end, mut damaged) = (end.min(self.summary.end), None);
        let is_boundary = self.segments.list.iter().skip(1).any(|segment| segment.base == end);
        match self.segments.cut(&*files.disk, end).await {
            // The segment before may have been cut blindly, and then must not take appends.
            Ok(_) if is_boundary => self.segments.roll(end),
            Ok(reached) => end = reached,
            Err(_) => {
                damaged = self.segments.list.last().map(|segment| segment.base);
                dirs::restore(&*files.disk, &self.shared.dir, self.shared.id.topic).await?;
                self.segments.cut_blindly(end);
            }
        }
        self.summary.truncate(end);
        self.note_cut();
        Ok(damaged)
    }

    /// Empties the log, in memory.
    pub fn reset(&mut self, summary: Summary) {
        self.segments = Segments::new(self.shared.dir.clone(), Vec::new());
        (self.summary, self.committed, self.unwritten_bytes) = (summary, Offset(0), 0);
        self.note_cut();
    }

    fn note_cut(&mut self) {
        let end = self.summary.end;
        (self.synced, self.saved, self.committed) = (end, end, self.committed.min(end));
        (self.changed_since_checkpoint, self.in_checkpoint) = (true, None);
        self.cuts += 1;
        // The cache's own notes of this log are from before the cut, and no longer count.
        self.publish_written();
        self.cached(0).evict();
    }

    /// Segments below the start are left out, though their files stay until a checkpoint is durable. Before that,
    /// recovery may need their batches to rebuild the producer state.
    pub fn snapshot(&mut self) -> Snapshot {
        let view = self.shared.view.lock();
        if view.cuts_requested == self.cuts {
            self.committed = view.committed.min(self.summary.end);
        }
        drop(view);
        self.summary.transactions.settle(self.committed);
        Snapshot {
            summary: self.summary.clone(),
            segments: self.segments.list[self.segments.count_before(self.summary.start)..].to_vec(),
            committed: self.committed,
            clock: self.clock,
            buffered: self.buffered,
            loss: self.loss,
            ..Snapshot::empty(self.key, self.shared.id, &self.shared.topic)
        }
    }

    /// Takes a snapshot, and lists what must be synced to make it true.
    pub fn begin_checkpoint(&mut self, unsynced: &mut Unsynced) -> Snapshot {
        let snapshot = self.snapshot();
        if std::mem::take(&mut self.changed_since_checkpoint) {
            self.list_unsynced(self.saved, &Kind::ALL, unsynced);
            self.in_checkpoint = snapshot.segments.first().map(|first| (first.base, self.summary.end));
        }
        snapshot
    }

    /// Discards the segments that the checkpoint left out, and says whether there were any.
    pub async fn finish_checkpoint(&mut self, files: &mut OpenFiles) -> io::Result<bool> {
        let Some((first, end)) = self.in_checkpoint.take() else { return Ok(false) };
        (self.synced, self.saved) = (self.synced.max(end), self.saved.max(end));
        if self.first_base() == Some(first) {
            return Ok(false);
        }
        self.segments.list.retain(|segment| segment.base >= first);
        self.publish_segments();
        self.segments.mark_first(&*files.disk).await?;
        self.segments.rename_unlisted(files, DELETED).await
    }
}
