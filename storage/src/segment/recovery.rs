//! Finds out what a log's files hold after a restart.

use std::io::{self, IoSlice};
use std::path::Path;

use super::reader::SCAN_BYTES;
use super::{Kind, OpenFiles, ReadError, SegmentReader, Segments};
use crate::disk::{Disk, if_found, if_readable};
use crate::{Batch, LogConfig, Offset, Timestamp};

impl Segments {
    /// The base offsets of the segments in a directory, in order.
    pub async fn find(disk: &dyn Disk, dir: &Path) -> io::Result<Vec<Offset>> {
        let names = if_found(disk.list(dir).await)?.unwrap_or_default();
        let files = names.iter().filter_map(|name| Kind::parse(name));
        Ok(files.filter(|(_, kind)| *kind == Kind::Log).map(|(base, _)| base).collect())
    }

    /// The base offsets of the segments that have a missing or short file.
    pub async fn incomplete(&self, disk: &dyn Disk) -> io::Result<Vec<Offset>> {
        let mut incomplete = Vec::new();
        for (segment, kind) in self.list.iter().flat_map(|segment| Kind::ALL.map(|kind| (segment, kind))) {
            let size = match if_found(disk.open(&kind.path(&self.dir, segment.base)).await)? {
                Some(file) => file.size().await?,
                None => 0,
            };
            if size < segment.size(kind) {
                incomplete.push(segment.base);
            }
        }
        Ok(incomplete)
    }

    /// Takes in the good batches that follow `end`, where the listed segments end, and returns the new end. It stops at
    /// `limit`, or at a batch for which `accept` gives no time of writing. The files stay as they are.
    pub async fn scan(
        &mut self,
        disk: &dyn Disk,
        mut end: Offset,
        limit: Offset,
        mut accept: impl FnMut(&Batch) -> Option<Timestamp>,
    ) -> io::Result<Offset> {
        let dir = self.dir.clone();
        let bases = Segments::find(disk, &dir).await?;
        while end < limit {
            let before = (end, self.list.len());
            if bases.binary_search(&end).is_ok() && self.list.last().is_none_or(|last| last.base < end) {
                self.roll(end);
            }
            let Some(&known) = self.list.last() else { break };
            let Some(mut reader) = if_found(SegmentReader::open_beyond(disk, &dir, known).await)? else { break };
            while end < limit {
                let batch = match reader.next(SCAN_BYTES).await {
                    Err(ReadError::Damaged { .. }) => break,
                    other => other?,
                };
                let Some(written_at) = accept(&batch) else { break };
                let (active, unwritten) = self.active();
                active.add(&batch, written_at, &LogConfig::default(), &mut unwritten.indexes);
                end = batch.end_offset();
            }
            if before == (end, self.list.len()) {
                break;
            }
        }
        Ok(end)
    }

    /// After a scan that stopped at damage, copies what lies beyond to a file of its own. Good batches may follow the
    /// bad one, and this may be their only copy.
    pub async fn copy_rest(&self, disk: &dyn Disk, extension: &str) -> io::Result<()> {
        let Some(last) = self.list.last() else { return Ok(()) };
        let (path, taken) = (Kind::Log.path(&self.dir, last.base), last.size(Kind::Log));
        let Some(file) = if_found(disk.open(&path).await)? else { return Ok(()) };
        let size = file.size().await?;
        if size > taken {
            let copy = disk.create(&path.with_added_extension(format!("{taken}.{extension}"))).await?;
            for position in (taken..size).step_by(SCAN_BYTES) {
                let bytes = if_readable(file.read_at(position, SCAN_BYTES).await)?.unwrap_or_default();
                copy.write_at(position - taken, &[IoSlice::new(&bytes)]).await?;
            }
            copy.sync().await?;
            disk.sync_dir(&self.dir).await?;
        }
        Ok(())
    }

    /// After a scan, writes the index entries that it rebuilt, and cuts off what the files hold beyond what it took.
    /// Nothing is synced.
    pub async fn tidy(&mut self, files: &mut OpenFiles) -> io::Result<()> {
        let scanned = self.list.len().saturating_sub(self.unwritten.len() + 1);
        self.write_all(files).await?;
        for (segment, kind) in self.list[scanned..].iter().flat_map(|segment| Kind::ALL.map(|kind| (segment, kind))) {
            let file = files.get(kind.path(&self.dir, segment.base)).await?;
            if file.size().await? > segment.size(kind) {
                file.set_size(segment.size(kind)).await?;
            }
        }
        Ok(())
    }
}
