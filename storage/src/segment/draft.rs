//! Replaces a run of segments with one that has the same offsets.
//!
//! The new one is written and synced as a *draft*, under names that have its edition in them. The swap happens when the
//! journal records a list of segments with that edition. Then the files are renamed, by recovery if need be.

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::index::NewEntries;
use super::{DELETED, Kind, OpenFiles, Segment, Segments};
use crate::disk::{Disk, File, if_found};
use crate::{Batch, LogConfig, Offset, Timestamp};

const DRAFT: &str = "draft";
/// One large sync would hold up the journal's.
const MAX_UNSYNCED_BYTES: u64 = 32 << 20;

pub struct Draft {
    /// When the batches that are being added were first appended.
    pub written_at: Timestamp,
    segment: Segment,
    files: Vec<Arc<dyn File>>,
    /// Held back, as the next batch may extend it.
    filler: Option<Batch>,
    unwritten: Vec<u8>,
    indexes: NewEntries,
    synced_bytes: u64,
}

fn draft_path(dir: &Path, segment: &Segment, kind: Kind) -> PathBuf {
    kind.path(dir, segment.base).with_added_extension(format!("{}.{DRAFT}", segment.edition))
}

impl Draft {
    pub async fn create(disk: &dyn Disk, dir: &Path, first: &Segment, edition: u64) -> io::Result<Draft> {
        let (segment, mut files) = (Segment { edition, ..Segment::new(first.base) }, Vec::new());
        for kind in Kind::ALL {
            files.push(disk.create(&draft_path(dir, &segment, kind)).await?);
        }
        let (unwritten, indexes) = Default::default();
        Ok(Draft { written_at: first.written_at, segment, files, filler: None, unwritten, indexes, synced_bytes: 0 })
    }

    /// What it has come to so far.
    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    pub fn end(&self) -> Offset {
        self.filler.as_ref().map_or(self.segment.end, Batch::end_offset)
    }

    pub fn push(&mut self, batch: Batch, config: &LogConfig) {
        assert_eq!(batch.base_offset(), self.end(), "a batch continues its draft");
        // What stands for a hole is not a filler, though it differs from one only in its CRC.
        let is_filler = batch.is_filler() && batch.crc() == batch.actual_crc();
        match self.filler.take() {
            Some(last) if is_filler && last.leader_epoch() == batch.leader_epoch() => {
                self.filler = Some(Batch::filler(last.base_offset()..batch.end_offset(), batch.leader_epoch()));
            }
            last => {
                last.into_iter().for_each(|last| self.add(&last, config));
                if is_filler { self.filler = Some(batch) } else { self.add(&batch, config) }
            }
        }
    }

    fn add(&mut self, batch: &Batch, config: &LogConfig) {
        self.segment.add(batch, self.written_at, config, &mut self.indexes);
        batch.parts().into_iter().for_each(|part| self.unwritten.extend_from_slice(part));
    }

    pub fn unwritten_bytes(&self) -> u64 {
        self.unwritten.len() as u64
    }

    pub async fn write(&mut self) -> io::Result<()> {
        let buffers = [&mut self.unwritten, &mut self.indexes.offsets, &mut self.indexes.times];
        for ((file, kind), buffer) in self.files.iter().zip(Kind::ALL).zip(buffers) {
            if !buffer.is_empty() {
                file.write_at(self.segment.size(kind) - buffer.len() as u64, &[IoSlice::new(buffer)]).await?;
                buffer.clear();
            }
        }
        if self.segment.bytes() - self.synced_bytes >= MAX_UNSYNCED_BYTES {
            self.synced_bytes = self.segment.bytes();
            self.files[Kind::Log as usize].sync().await?;
        }
        Ok(())
    }

    /// Makes it durable.
    pub async fn finish(mut self, disk: &dyn Disk, dir: &Path, config: &LogConfig) -> io::Result<Segment> {
        if let Some(filler) = self.filler.take() {
            self.add(&filler, config);
        }
        self.write().await?;
        for file in &self.files {
            file.sync().await?;
        }
        disk.sync_dir(dir).await.map(|()| self.segment)
    }

    /// Only for a draft that the journal will never name.
    pub async fn discard(disk: &dyn Disk, dir: &Path, segment: &Segment) -> io::Result<()> {
        for kind in Kind::ALL {
            if_found(disk.remove(&draft_path(dir, segment, kind)).await)?;
        }
        Ok(())
    }
}

/// Puts `new` in the place of the segments that have its offsets, if they are all there and the last is not among them.
pub fn replace(list: &mut Vec<Segment>, new: Segment) -> bool {
    let find = |base| list.binary_search_by_key(&base, |segment| segment.base).ok();
    find(new.base).zip(find(new.end)).map(|(first, next)| drop(list.splice(first..next, [new]))).is_some()
}

impl Segments {
    /// Gives a recorded draft its names, and marks what it replaces as deleted. Returns the file that had its name:
    /// closing that frees its space, which is slow.
    pub async fn install(&self, files: &mut OpenFiles, new: &Segment) -> io::Result<Option<Arc<dyn File>>> {
        let old = if_found(files.disk.open(&Kind::Log.path(&self.dir, new.base)).await)?;
        for kind in Kind::ALL {
            let path = kind.path(&self.dir, new.base);
            files.close(&path);
            // A draft that has vanished leaves a hole, like any other file.
            if_found(files.disk.rename(&draft_path(&self.dir, new, kind), &path).await)?;
        }
        if_found(files.disk.sync_dir(&self.dir).await)?;
        self.rename_unlisted(files, DELETED).await.map(|_| old)
    }

    /// After a restart, installs the drafts that were recorded, and removes the others.
    pub async fn settle_drafts(&self, disk: &dyn Disk) -> io::Result<()> {
        let mut drafts = disk.list(&self.dir).await?;
        drafts.retain(|name| Path::new(name).extension().is_some_and(|extension| extension == DRAFT));
        for draft in drafts.iter().map(|name| self.dir.join(name)) {
            let mut listed = self.list.iter().flat_map(|segment| Kind::ALL.map(|kind| (segment, kind)));
            match listed.find(|&(segment, kind)| draft_path(&self.dir, segment, kind) == draft) {
                Some((segment, kind)) => disk.rename(&draft, &kind.path(&self.dir, segment.base)).await?,
                None => disk.remove(&draft).await?,
            }
        }
        if drafts.is_empty() { Ok(()) } else { disk.sync_dir(&self.dir).await }
    }
}
