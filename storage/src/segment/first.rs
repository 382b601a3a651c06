//! The mark on a log's first segment: an empty file, `<base offset>.first`, unless the log begins at offset 0.
//!
//! It matters only once the checkpoint is lost. Then it tells segments that were let go from segments that went
//! missing, as unsynced ones may in a power cut. It needs no sync of its own: without it, a log counts as damaged.

use std::io;
use std::path::Path;

use super::Segments;
use crate::Offset;
use crate::disk::{Disk, if_found};

pub(super) fn parse(name: &str) -> Option<Offset> {
    name.strip_suffix(".first")?.parse().ok().map(Offset)
}

impl Segments {
    /// Renames the earlier mark, so that there is always one, and retention needs no room to make room.
    pub async fn mark_first(&mut self, disk: &dyn Disk) -> io::Result<()> {
        let path = |base: Offset| self.dir.join(format!("{:020}.first", base.0));
        if let Some(first) = self.list.first().map(|first| first.base).filter(|&first| first > self.marked) {
            if if_found(disk.rename(&path(self.marked), &path(first)).await)?.is_none() {
                if_found(disk.create(&path(first)).await)?;
            }
            self.marked = first;
        }
        Ok(())
    }

    /// Where the log in a directory should begin.
    pub async fn find_start(disk: &dyn Disk, dir: &Path) -> io::Result<Offset> {
        Ok(disk.list(dir).await?.iter().filter_map(|name| parse(name)).max().unwrap_or_default())
    }
}
