//! Mends a segment's files in place. Each write puts back what was there or changes only hints, so a crash in the
//! middle leaves no more damage than there was.

use std::io::{self, IoSlice};

use super::{Kind, OpenFiles, Rebuilt, Segment, Segments};
use crate::{Batch, Offset};

pub enum Repair {
    /// These belong at this position.
    Batches(u64, Vec<Batch>),
    Description(Box<Rebuilt>),
}

impl Segments {
    /// Durably mends a segment, if it is still there. Everything must have been written.
    pub async fn mend(&mut self, files: &mut OpenFiles, old: Segment, repair: Repair) -> io::Result<()> {
        let Some(segment) = self.list.iter_mut().find(|segment| segment.is(&old)) else { return Ok(()) };
        let base = segment.base;
        let mut opened = Vec::new();
        for kind in Kind::ALL {
            opened.push(files.get(kind.path(&self.dir, base)).await?);
        }
        let is_new = opened[0].size().await? == 0 || matches!(repair, Repair::Description(_));
        match repair {
            Repair::Batches(position, batches) => {
                let parts = batches.iter().flat_map(Batch::parts);
                opened.truncate(1);
                opened[0].write_at(position, &parts.map(IoSlice::new).collect::<Vec<_>>()).await?;
            }
            Repair::Description(rebuilt) => {
                segment.adopt(rebuilt.segment);
                for (file, entries) in opened[1..].iter().zip([rebuilt.indexes.offsets, rebuilt.indexes.times]) {
                    file.write_at(0, &[IoSlice::new(&entries)]).await?;
                }
                for (file, kind) in opened.iter().zip(Kind::ALL) {
                    file.set_size(segment.size(kind)).await?;
                }
            }
        }
        for file in opened {
            file.sync().await?;
        }
        if is_new { files.disk.sync_dir(&self.dir).await } else { Ok(()) }
    }

    /// Ends the last segment at `end` when damage hides where that is in its file. The bytes beyond stay, unread, until
    /// a repair has found the place. So appends go to a new segment.
    pub fn cut_blindly(&mut self, end: Offset) {
        if let Some(last) = self.list.last_mut() {
            last.end = end;
        }
        self.roll(end);
    }
}

impl Segment {
    /// What was appended since the survey only goes without index entries.
    fn adopt(&mut self, rebuilt: Segment) {
        if rebuilt.end == self.end {
            *self = Segment { first_time: self.first_time, edition: self.edition, ..rebuilt };
        } else {
            self.sizes[1..].copy_from_slice(&rebuilt.sizes[1..]);
        }
    }
}
