//! A log that syncs its own segments and needs no journal. The Raft log is one.
//!
//! A small file, `bounds`, says where the log starts and how far it was synced. That tells a torn tail, which is cut
//! off, from damage, which is an error. A sync ends by syncing `bounds`, so nothing that was reported durable can pass
//! for a torn tail. The two syncs cannot overlap, or a power cut between them would pass for damage.

use std::io::{self, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::disk::{self, Disk};
use crate::segment::{self, Kind, OpenFiles, SegmentReader, Segments, Unsynced};
use crate::{Batch, LogConfig, Offset, Timestamp, codec};

const BOUNDS_FILE: &str = "bounds";
const BOUNDS_VERSION: u8 = 1;
const MAX_OPEN_FILES: usize = 8;

/// Its encoding has a fixed size within one sector, so it can be overwritten in place.
#[derive(Serialize, Deserialize)]
struct Bounds {
    start: [u8; 8],
    synced: [u8; 8],
    /// A cut is under way, so whatever lies beyond `synced` is to go.
    cutting: bool,
}

/// Await its methods in a disk worker. After an error, drop it.
pub struct SyncedLog {
    files: OpenFiles,
    segments: Segments,
    config: LogConfig,
    start: Offset,
    synced: Offset,
    end: Offset,
    on_disk: bool,
    /// Where the next [`SyncedLog::scrub`] begins.
    scrubbed: Offset,
}

impl SyncedLog {
    /// Writes nothing if there is no log in `dir`. Damage is an error of kind `InvalidData`.
    pub async fn open(disk: Arc<dyn Disk>, dir: PathBuf, segment_bytes: u64) -> io::Result<SyncedLog> {
        let bases = Segments::find(&*disk, &dir).await?;
        let bounds = disk::read_file(&*disk, &dir.join(BOUNDS_FILE)).await?;
        let mut log = SyncedLog {
            files: OpenFiles::new(disk, MAX_OPEN_FILES),
            segments: Segments::new(dir, Vec::new()),
            config: LogConfig { segment_bytes, segment_ms: i64::MAX, ..LogConfig::default() },
            start: Offset(0),
            synced: Offset(0),
            end: Offset(0),
            on_disk: bounds.is_some(),
            scrubbed: Offset(0),
        };
        match bounds.map(|bytes| codec::unseal(BOUNDS_VERSION, &bytes)) {
            Some(Ok(bounds)) => log.recover(bounds, &bases).await?,
            Some(Err(error)) => return Err(log.damaged(format!("its {BOUNDS_FILE} file is unreadable: {error}"))),
            None if bases.is_empty() => {}
            None => return Err(log.damaged(format!("its {BOUNDS_FILE} file is missing"))),
        }
        Ok(log)
    }

    /// Whether it was ever written or synced. An empty log that was is not a missing one.
    pub fn exists(&self) -> bool {
        self.on_disk
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    pub fn end(&self) -> Offset {
        self.end
    }

    /// The batches must continue from `end()`. They can be read at once, and are durable after `sync`.
    pub async fn append(&mut self, batches: &[Batch]) -> io::Result<()> {
        if !self.on_disk {
            self.sync_bounds(false).await?;
        }
        for batch in batches {
            assert_eq!(batch.base_offset(), self.end, "a batch continues its log");
            self.end = batch.end_offset();
            self.segments.append(batch.clone(), Timestamp::NONE, &self.config);
        }
        self.segments.write_all(&mut self.files).await
    }

    pub async fn sync(&mut self) -> io::Result<()> {
        if self.synced < self.end || !self.on_disk {
            self.sync_segments().await?;
            self.sync_bounds(false).await?;
        }
        Ok(())
    }

    /// Reads whole batches within the limits, from the one that holds `from`; at least one, if there is any.
    pub async fn read(&self, from: Offset, until: Offset, max_bytes: usize) -> io::Result<Vec<Batch>> {
        self.read_segments(from.max(self.start), until, max_bytes).await
    }

    /// Checks `bounds` and about `max_bytes` more of the segments on the device. At the end it starts over.
    pub async fn scrub(&mut self, max_bytes: usize) -> io::Result<()> {
        let (disk, dir) = (&*self.files.disk, &self.segments.dir);
        if self.on_disk && disk::read_file_uncached(disk, &dir.join(BOUNDS_FILE)).await? != Some(self.bounds(false)) {
            return Err(self.damaged(format!("its {BOUNDS_FILE} file has changed")));
        }
        // Recovery reads the first segment whole, so what is purged of it counts too.
        let Some(first) = self.segments.list.first().filter(|first| first.base < self.end) else { return Ok(()) };
        let from = if (first.base..self.end).contains(&self.scrubbed) { self.scrubbed } else { first.base };
        let mut reach = max_bytes as u64;
        for segment in segment::from_offset(&self.segments.list, from) {
            disk.open(&Kind::Log.path(dir, segment.base)).await?.drop_cache().await?;
            if segment.base > from {
                let Some(rest) = reach.checked_sub(segment.size(Kind::Log)) else { break };
                reach = rest;
            }
        }
        self.scrubbed = self.read_segments(from, self.end, max_bytes).await?.last().map_or(from, Batch::end_offset);
        Ok(())
    }

    /// Writes the log afresh, whatever has become of its files. `batches` are all that it holds from `start` on.
    ///
    /// A crash leaves the new log, or the old one with its damage, and never a sound log that is shorter than both.
    pub async fn rewrite(&mut self, start: Offset, batches: &[Batch]) -> io::Result<()> {
        let (disk, dir) = (self.files.disk.clone(), self.segments.dir.clone());
        let parts: Vec<&[u8]> = batches.iter().flat_map(Batch::parts).collect();
        disk::replace_file(&*disk, &Kind::Log.path(&dir, start), &parts.concat()).await?;
        (self.start, self.synced) = (start, batches.last().map_or(start, Batch::end_offset));
        disk::replace_file(&*disk, &dir.join(BOUNDS_FILE), &self.bounds(true)).await?;
        *self = SyncedLog::open(disk, dir, self.config.segment_bytes).await?;
        Ok(())
    }

    async fn read_segments(&self, mut from: Offset, until: Offset, max_bytes: usize) -> io::Result<Vec<Batch>> {
        let (mut batches, mut room) = (Vec::new(), max_bytes);
        for &segment in segment::from_offset(&self.segments.list, from) {
            if segment.base > from || from >= until {
                break;
            }
            let mut reader = SegmentReader::open(&*self.files.disk, &self.segments.dir, segment).await?;
            for batch in reader.read(from..until, room, batches.is_empty()).await? {
                (room, from) = (room.saturating_sub(batch.size()), batch.end_offset());
                batches.push(batch);
            }
        }
        Ok(batches)
    }

    /// Durably removes everything from `end` on.
    pub async fn truncate(&mut self, end: Offset) -> io::Result<()> {
        if end <= self.start {
            return self.reset(end).await;
        }
        self.sync().await?;
        if end < self.end {
            self.end = self.segments.cut(&*self.files.disk, end).await?;
            self.commit_cut().await?;
        }
        Ok(())
    }

    /// Durably moves the start up to `before`, and removes the segments that lie wholly below it.
    pub async fn purge(&mut self, before: Offset) -> io::Result<()> {
        if before <= self.start {
            return Ok(());
        }
        if before >= self.end {
            return self.reset(before).await;
        }
        self.sync().await?;
        self.start = before;
        self.segments.list.drain(..self.segments.count_before(before));
        self.commit_cut().await
    }

    /// Durably empties the log, to continue at `start`.
    pub async fn reset(&mut self, start: Offset) -> io::Result<()> {
        (self.start, self.end) = (start, start);
        self.segments.list.clear();
        self.commit_cut().await
    }

    async fn recover(&mut self, bounds: Bounds, bases: &[Offset]) -> io::Result<()> {
        let [start, synced] = [bounds.start, bounds.synced].map(|bytes| Offset(i64::from_be_bytes(bytes)));
        let limit = if bounds.cutting { synced } else { Offset(i64::MAX) };
        let first = bases.iter().copied().rfind(|&base| base <= start && start < limit).unwrap_or(start);
        let end = self.segments.scan(&*self.files.disk, first, limit, |_| Some(Timestamp::NONE)).await?;
        if end < synced {
            return Err(self.damaged(format!("it was synced up to offset {synced}, but is good only up to {end}")));
        }
        // The last run may have died before it synced the bounds that are about to be acted on.
        (self.start, self.synced, self.end) = (start, synced, end);
        self.files.disk.sync_dir(&self.segments.dir).await?;
        self.sync_bounds(bounds.cutting).await?;
        self.segments.tidy(&mut self.files).await?;
        self.sync_segments().await?;
        self.commit_cut().await
    }

    async fn sync_segments(&mut self) -> io::Result<()> {
        // The indexes are rebuilt at every start.
        let mut unsynced = Unsynced::default();
        self.segments.list_unsynced(self.synced, &[Kind::Log], &mut unsynced);
        unsynced.sync(&*self.files.disk, &self.segments.dir).await?;
        self.synced = self.end;
        Ok(())
    }

    /// Makes the files match the segment list, all of which is synced. The first step decides the outcome.
    async fn commit_cut(&mut self) -> io::Result<()> {
        self.synced = self.end;
        self.sync_bounds(true).await?;
        self.segments.apply_cut(&mut self.files).await?;
        self.sync_bounds(false).await?;
        segment::sweep(&*self.files.disk, &self.segments.dir).await
    }

    async fn sync_bounds(&mut self, cutting: bool) -> io::Result<()> {
        if self.on_disk {
            let file = self.files.get(self.segments.dir.join(BOUNDS_FILE)).await?;
            file.write_at(0, &[IoSlice::new(&self.bounds(cutting))]).await?;
            return file.sync().await;
        }
        self.on_disk = true;
        disk::create_dir_durably(&*self.files.disk, &self.segments.dir).await?;
        disk::replace_file(&*self.files.disk, &self.segments.dir.join(BOUNDS_FILE), &self.bounds(cutting)).await
    }

    fn bounds(&self, cutting: bool) -> Vec<u8> {
        let [start, synced] = [self.start, self.synced].map(|offset| offset.0.to_be_bytes());
        codec::seal(BOUNDS_VERSION, &Bounds { start, synced, cutting })
    }

    fn damaged(&self, how: String) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, format!("the log in {:?} is damaged: {how}", self.segments.dir))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::disk::SimDisk;
    use crate::{BatchBuilder, LeaderEpoch};

    async fn open(disk: &SimDisk) -> io::Result<SyncedLog> {
        SyncedLog::open(Arc::new(disk.clone()), "/data/raft".into(), 8000).await
    }

    fn entry(offset: Offset, rng: &mut SmallRng) -> Batch {
        let mut builder = BatchBuilder::new(offset, LeaderEpoch(0));
        builder.push(offset, Timestamp(rng.random_range(0..1 << 40)), None, Some(&vec![1; rng.random_range(0..1500)]));
        builder.finish(offset + 1)
    }

    async fn contents(log: &SyncedLog) -> (Offset, Vec<Batch>) {
        (log.start(), log.read(log.start(), log.end(), usize::MAX).await.unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn a_crash_at_any_point_leaves_the_log_as_before_or_after_the_change() {
        for seed in 0..150 {
            let (disk, mut rng) = (SimDisk::new(seed), SmallRng::seed_from_u64(seed));
            let mut log = open(&disk).await.unwrap();
            assert!(disk.list("/".as_ref()).await.unwrap().is_empty());
            for _ in 0..20 {
                let before = contents(&log).await;
                let (mut start, mut batches) = before.clone();
                let (choice, at) = (rng.random_range(0..8), Offset(rng.random_range(start.0..=log.end().0)));
                match choice {
                    0 => batches.truncate((at - start) as usize),
                    1 => (batches, start) = (batches.split_off((at - start) as usize), at),
                    2 => (batches, start) = (Vec::new(), Offset(at.0 / 2)),
                    _ => batches.extend((0..2 * choice).map(|index| entry(log.end() + index, &mut rng))),
                }
                disk.freeze_after(rng.random_range(0..30));
                let change = async {
                    match choice {
                        0 => log.truncate(at).await,
                        1 => log.purge(at).await,
                        2 => log.reset(Offset(at.0 / 2)).await,
                        _ => log.append(&batches[before.1.len()..]).await.and(log.sync().await),
                    }
                };
                let done = tokio::time::timeout(Duration::from_secs(1), change).await.is_ok();
                if rng.random() {
                    disk.kill();
                    disk.freeze_after(rng.random_range(0..40));
                    let _interrupted = tokio::time::timeout(Duration::from_secs(1), open(&disk)).await;
                }
                disk.power_cut();
                log = open(&disk).await.unwrap();
                let found = contents(&log).await;
                let partly_appended =
                    found.0 == start && found.1.starts_with(&before.1) && batches.starts_with(&found.1);
                assert!(found == (start, batches) || !done && (found == before || partly_appended), "seed {seed}");
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn damage_to_the_last_synced_batch_is_an_error_even_after_a_power_cut_and_changes_nothing() {
        for seed in 0..10 {
            let (disk, mut rng) = (SimDisk::new(seed), SmallRng::seed_from_u64(seed));
            let (mut log, batches) = (open(&disk).await.unwrap(), [0, 1].map(|at| entry(Offset(at), &mut rng)));
            log.append(&batches).await.unwrap();
            log.sync().await.unwrap();
            disk.power_cut();
            let (path, bit) = (Kind::Log.path("/data/raft".as_ref(), Offset(0)), batches[0].size() as u64 * 8 + 500);
            disk.flip_bit(&path, bit);
            assert_eq!(open(&disk).await.err().unwrap().kind(), io::ErrorKind::InvalidData);
            disk.flip_bit(&path, bit);
            assert_eq!(open(&disk).await.unwrap().end(), Offset(2));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_scrub_finds_rot_and_a_crash_while_rewriting_never_hides_a_loss() {
        for seed in 0..120 {
            let (disk, mut rng) = (SimDisk::new(seed), SmallRng::seed_from_u64(seed));
            let mut log = open(&disk).await.unwrap();
            let batches: Vec<_> = (0..30).map(|at| entry(Offset(at), &mut rng)).collect();
            log.append(&batches).await.unwrap();
            log.sync().await.unwrap();
            let mut scrub_all = async || {
                for _ in &batches {
                    log.scrub(1000).await?;
                }
                io::Result::Ok(())
            };
            scrub_all().await.unwrap();
            let bases = Segments::find(&disk, "/data/raft".as_ref()).await.unwrap();
            disk.flip_bit(&Kind::Log.path("/data/raft".as_ref(), bases[seed as usize % bases.len()]), 500);
            assert_eq!(scrub_all().await.unwrap_err().kind(), io::ErrorKind::InvalidData);

            let start = rng.random_range(0..=30);
            disk.freeze_after(seed);
            let rewrite = log.rewrite(Offset(start as i64), &batches[start..]);
            let done = tokio::time::timeout(Duration::from_secs(1), rewrite).await.is_ok();
            disk.power_cut();
            match open(&disk).await {
                Ok(log) => assert!(contents(&log).await.1.ends_with(&batches[start..]) && log.end() == Offset(30)),
                Err(error) => assert!(!done && error.kind() == io::ErrorKind::InvalidData, "seed {seed}"),
            }
        }
    }
}
