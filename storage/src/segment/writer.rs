//! Appends to a log's segments and cuts them. Each change is made in memory first and on disk in a later step, so that
//! the owner can gather writes, and can record a cut before it happens.

use std::hash::BuildHasher;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};

use rustc_hash::FxBuildHasher;

use super::files::DELETED;
use super::index::NewEntries;
use super::{Kind, OpenFiles, ReadError, Segment, SegmentReader, Unsynced, first};
use crate::disk::{Disk, if_found};
use crate::{Batch, LogConfig, Offset, Timestamp};

pub struct Segments {
    pub dir: PathBuf,
    /// Includes what is not written yet.
    pub list: Vec<Segment>,
    /// For each of the last few segments, what its files lack.
    pub(super) unwritten: Vec<Unwritten>,
    /// The segment that is known to be marked as the first.
    pub marked: Offset,
}

#[derive(Default)]
pub(super) struct Unwritten {
    /// The files are yet to be created.
    pub new: bool,
    pub preallocate: Option<u64>,
    pub batches: Vec<Batch>,
    pub indexes: NewEntries,
}

impl Segments {
    pub fn new(dir: PathBuf, list: Vec<Segment>) -> Segments {
        Segments { dir, list, unwritten: Vec::new(), marked: Offset(0) }
    }

    pub fn append(&mut self, batch: Batch, now: Timestamp, config: &LogConfig) {
        if !self.list.last().is_some_and(|active| active.takes(&batch, now, self.jitter_ms(active, config), config)) {
            self.roll(batch.base_offset());
        }
        let (active, unwritten) = self.active();
        if config.preallocate && active.base == active.end {
            unwritten.preallocate = Some(config.segment_bytes);
        }
        active.add(&batch, now, config, &mut unwritten.indexes);
        unwritten.batches.push(batch);
    }

    /// Keeps partitions from all rolling at once. It is seeded by the segment's name, so that replicas still roll alike.
    fn jitter_ms(&self, segment: &Segment, config: &LogConfig) -> i64 {
        match config.segment_jitter_ms.min(config.segment_ms) {
            ..=0 => 0,
            most => (FxBuildHasher.hash_one((self.dir.file_name(), segment.base.0)) % most as u64) as i64,
        }
    }

    /// Starts a new segment at the log's end, unless one starts there already.
    pub fn roll(&mut self, end: Offset) {
        if self.list.last().is_none_or(|active| active.base != end) {
            self.list.push(Segment::new(end));
            self.unwritten.push(Unwritten { new: true, ..Unwritten::default() });
        }
    }

    pub(super) fn active(&mut self) -> (&mut Segment, &mut Unwritten) {
        if self.unwritten.is_empty() {
            self.unwritten.push(Unwritten::default());
        }
        self.list.last_mut().zip(self.unwritten.last_mut()).expect("there is a segment")
    }

    /// Hands the appended batches to the operating system, in one call for each segment.
    pub async fn write_batches(&mut self, files: &mut OpenFiles) -> io::Result<()> {
        let behind = &self.list[self.list.len() - self.unwritten.len()..];
        for (segment, unwritten) in behind.iter().zip(&mut self.unwritten) {
            if std::mem::take(&mut unwritten.new) {
                for kind in Kind::ALL {
                    files.get(kind.path(&self.dir, segment.base)).await?;
                }
            }
            if let Some(bytes) = unwritten.preallocate.take() {
                let previous = self.list.iter().rfind(|other| other.base < segment.base);
                preallocate(files, &self.dir, previous, segment, bytes).await?;
            }
            let parts = unwritten.batches.iter().flat_map(Batch::parts);
            write_end(files, &self.dir, segment, Kind::Log, &parts.map(IoSlice::new).collect::<Vec<_>>()).await?;
            unwritten.batches.clear();
        }
        Ok(())
    }

    /// Writes the batches and their index entries.
    pub async fn write_all(&mut self, files: &mut OpenFiles) -> io::Result<()> {
        self.write_batches(files).await?;
        let behind = &self.list[self.list.len() - self.unwritten.len()..];
        for (segment, Unwritten { indexes, .. }) in behind.iter().zip(std::mem::take(&mut self.unwritten)) {
            write_end(files, &self.dir, segment, Kind::OffsetIndex, &[IoSlice::new(&indexes.offsets)]).await?;
            write_end(files, &self.dir, segment, Kind::TimeIndex, &[IoSlice::new(&indexes.times)]).await?;
        }
        Ok(())
    }

    /// Lists what must be synced for the log to be durable, given that it was when it ended at `synced`.
    pub fn list_unsynced(&self, synced: Offset, kinds: &[Kind], unsynced: &mut Unsynced) {
        let changed = |segment: &&Segment| segment.end > synced || segment.base >= synced;
        for segment in self.list.iter().rev().take_while(changed) {
            unsynced.files.extend(kinds.iter().map(|kind| kind.path(&self.dir, segment.base)));
            if segment.base >= synced {
                unsynced.dirs.insert(self.dir.clone());
            }
        }
    }

    /// Forgets the batch that holds `end` and all after it, and returns the new end. Everything must have been written.
    /// The files stay as they are until [`Segments::apply_cut`].
    pub async fn cut(&mut self, disk: &dyn Disk, end: Offset) -> Result<Offset, ReadError> {
        self.list.retain(|segment| segment.base < end);
        self.marked = Offset(0);
        let Some(last) = self.list.last_mut() else { return Ok(end) };
        if last.end > end {
            *last = SegmentReader::open(disk, &self.dir, *last).await?.shortened(end).await?;
        }
        Ok(last.end)
    }

    /// Durably makes the files match the list.
    pub async fn apply_cut(&self, files: &mut OpenFiles) -> io::Result<()> {
        for (last, kind) in self.list.last().iter().flat_map(|last| Kind::ALL.map(|kind| (last, kind))) {
            let file = files.get(kind.path(&self.dir, last.base)).await?;
            file.set_size(last.size(kind)).await?;
            file.sync().await?;
        }
        self.rename_unlisted(files, DELETED).await?;
        if_found(files.disk.sync_dir(&self.dir).await).map(drop)
    }

    /// How many segments lie wholly before `start`. The last never counts, because it marks where the log ends.
    pub fn count_before(&self, start: Offset) -> usize {
        self.list.partition_point(|segment| segment.end <= start).min(self.list.len().saturating_sub(1))
    }

    /// Adds an extension to the files of segments that are not in the list, and says whether there were any.
    pub async fn rename_unlisted(&self, files: &mut OpenFiles, extension: &str) -> io::Result<bool> {
        let mut names = if_found(files.disk.list(&self.dir).await)?.unwrap_or_default();
        let unlisted = |base| self.list.binary_search_by_key(&base, |segment| segment.base).is_err();
        names.retain(|name| Kind::parse(name).map(|(base, _)| base).or(first::parse(name)).is_some_and(unlisted));
        for path in names.iter().map(|name| self.dir.join(name)) {
            files.rename_file(&path, &path.with_added_extension(extension)).await?;
        }
        Ok(!names.is_empty())
    }
}

/// Sets space aside for a segment, and gives back what the one before has not used. It is a hint, and is dropped if it
/// would help to fill the disk.
async fn preallocate(
    files: &mut OpenFiles,
    dir: &Path,
    previous: Option<&Segment>,
    segment: &Segment,
    bytes: u64,
) -> io::Result<()> {
    if let Some(previous) = previous
        && let Some(file) = if_found(files.disk.open(&Kind::Log.path(dir, previous.base)).await)?
    {
        file.set_size(file.size().await?).await?;
    }
    let usage = files.disk.usage(dir).await?;
    if usage.free_bytes.saturating_sub(bytes) >= usage.total_bytes / 5 {
        _ = files.get(Kind::Log.path(dir, segment.base)).await?.reserve(bytes).await;
    }
    Ok(())
}

/// Writes the last bytes of one of a segment's files.
async fn write_end(
    files: &mut OpenFiles,
    dir: &Path,
    segment: &Segment,
    kind: Kind,
    parts: &[IoSlice<'_>],
) -> io::Result<()> {
    match parts.iter().map(|part| part.len() as u64).sum() {
        0 => Ok(()),
        length => files.get(kind.path(dir, segment.base)).await?.write_at(segment.size(kind) - length, parts).await,
    }
}
