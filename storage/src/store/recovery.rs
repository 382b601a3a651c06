//! Rebuilds the logs at start-up, from the checkpoint, the journal and the segment files.
//!
//! The journal is first folded into one promise for each log, without touching any files: they may already show later
//! cuts than the entry being read. Then each log's files are brought into line with its promise. A crash on the way
//! only leads to the same result again.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use uuid::Uuid;

use super::cache::Cache;
use super::checkpoint::{Checkpoint, Snapshot};
use super::journal::{self, Entry, Journal, Replayed};
use super::log_writer::LogWriter;
use super::{LogKey, dirs};
use crate::disk::{self, Disk};
use crate::log::{Epochs, Summary, UNKNOWN_TIME};
use crate::segment::{DELETED, OpenFiles, Segments};
use crate::{Batch, LogConfig, LossKind, Offset, PartitionId, StoreOptions, Timestamp};

/// Given to what lies beyond the damage in a log, which may be the only copy of its records.
const DAMAGED: &str = "damaged";

/// What the checkpoint and the journal say that a log holds.
struct Promise {
    snapshot: Snapshot,
    /// Beyond the snapshot, the files are synced up to here, with these epochs.
    synced: Offset,
    epochs: Epochs,
    /// Beyond that, the journal has these.
    journaled: Vec<Batch>,
    start: Offset,
    /// The promise may be incomplete, so take all that the files hold.
    in_doubt: bool,
    /// Likewise, though at most by the journal's last frame.
    torn: bool,
}

impl Promise {
    fn new(snapshot: Snapshot) -> Promise {
        let (start, synced, epochs) = (snapshot.summary.start, snapshot.summary.end, snapshot.summary.epochs.clone());
        Promise { snapshot, synced, epochs, journaled: Vec::new(), start, in_doubt: false, torn: false }
    }

    fn dir(&self, root: &Path) -> PathBuf {
        dirs::path(root, &self.snapshot.topic, self.snapshot.id.index)
    }

    /// Checks the epoch of a batch found in the files, which its CRC does not cover. If it is right, adds the batch to
    /// `summary` unless it is in there already, and returns about when it was written.
    fn accept(&self, batch: &Batch, summary: &mut Summary) -> Option<Timestamp> {
        // A buffered log's clock is that of its last snapshot, which may be days older than the batch.
        let (epoch, now) = (Some(batch.leader_epoch()), self.snapshot.clock.max(batch.max_timestamp()));
        let recorded = self.epochs.before(batch.end_offset()).filter(|_| batch.end_offset() <= self.synced);
        let is_new = batch.base_offset() >= summary.end;
        if (recorded.is_some() && epoch != recorded) || (is_new && epoch < summary.epochs.last()) {
            return None;
        }
        if is_new {
            summary.append(batch, UNKNOWN_TIME);
        }
        Some(now)
    }
}

#[derive(Default)]
struct Promises {
    live: BTreeMap<LogKey, Promise>,
    /// With whether each was set aside.
    removed: Vec<(Promise, bool)>,
}

impl Promises {
    fn apply(&mut self, entry: Entry, batches: Vec<Batch>) -> Option<()> {
        match entry {
            Entry::Snapshot(snapshot) => drop(self.live.insert(snapshot.key, Promise::new(*snapshot))),
            Entry::Appended { key, now, .. } => {
                let log = self.live.get_mut(&key)?;
                log.snapshot.clock = now;
                log.journaled.extend(batches);
            }
            Entry::Synced { key, now, end, epochs } => {
                let log = self.live.get_mut(&key)?;
                (log.snapshot.clock, log.synced, log.epochs, log.journaled) = (now, end, epochs, Vec::new());
            }
            Entry::Trimmed { key, start } => self.live.get_mut(&key)?.start = start,
            Entry::Removed { key, set_aside } => self.removed.push((self.live.remove(&key)?, set_aside)),
        }
        Some(())
    }
}

pub struct Recovered {
    pub id: Uuid,
    pub journal: Journal,
    pub logs: Vec<LogWriter>,
    /// The segments with a short or missing file. Their logs keep their length, and have holes.
    pub incomplete: Vec<(PartitionId, Offset)>,
    pub torn: bool,
}

/// The result counts once a checkpoint has synced it.
pub async fn recover(disk: Arc<dyn Disk>, root: PathBuf, options: StoreOptions) -> io::Result<Recovered> {
    disk::create_dir_durably(&*disk, &root).await?;
    let checkpoint = Checkpoint::load(&*disk, &root).await?;
    let lap = checkpoint.as_ref().map(|checkpoint| checkpoint.lap);
    let stopped_cleanly = checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.closed);

    let (mut promises, mut torn) = (Promises::default(), false);
    let mut id = Uuid::from_u128(StdRng::seed_from_u64(options.seed).random());
    if let Some(Checkpoint { store, lap, closed, torn: unreported, logs }) = checkpoint {
        promises.live.extend(logs.into_iter().map(|snapshot| (snapshot.key, Promise::new(snapshot))));
        let apply = |entry, batches| promises.apply(entry, batches).unwrap_or_default();
        let replayed = if closed { Replayed::Whole } else { journal::replay(&*disk, &root, lap, apply).await? };
        torn = unreported || replayed == Replayed::Torn;
        if replayed == Replayed::Torn {
            tracing::warn!(dir = ?root, "the journal's last frame is bad, as it may be after a power cut");
            promises.live.values_mut().for_each(|promise| promise.torn = true);
        }
        if replayed == Replayed::Damaged {
            tracing::error!(dir = ?root, "the journal is damaged; any log may have lost its last records");
            promises.live.values_mut().for_each(|promise| promise.in_doubt = true);
        } else {
            id = store;
        }
    }

    let journal = Journal::open(&*disk, &root, lap, options.seed, options.journal_bytes).await?;
    // The journal's files may be new, and the last run may have died before it synced the checkpoint's name.
    disk.sync_dir(&root).await?;
    let mut files = OpenFiles::new(disk, options.max_open_files);
    let with_dirs = match_dirs(&mut files, &root, &mut promises, &journal).await?;
    let (mut logs, mut incomplete) = (Vec::new(), Vec::new());
    for promise in promises.live.into_values() {
        let mut log = LogWriter::new(&root, promise.snapshot.clone(), LogConfig::default());
        (log.recorded, log.has_dir) = (true, with_dirs.contains(&log.key));
        if log.has_dir {
            log.segments.settle_drafts(&*files.disk).await?;
            incomplete.extend(log.segments.incomplete(&*files.disk).await?.iter().map(|&base| (log.shared.id, base)));
        }
        log.loss = log.loss.max(torn.then_some(LossKind::Torn));
        logs.push(recover_log(&mut files, log, promise, stopped_cleanly).await?);
    }
    Ok(Recovered { id, journal, logs, incomplete, torn })
}

/// Pairs the directories with the promises. Returns the logs that have one.
async fn match_dirs(
    files: &mut OpenFiles,
    root: &Path,
    Promises { live, removed }: &mut Promises,
    journal: &Journal,
) -> io::Result<BTreeSet<LogKey>> {
    let removed: BTreeMap<_, _> = removed.iter().map(|(promise, set_aside)| (promise.dir(root), *set_aside)).collect();
    // Two logs claim one directory only if the entry that removed the older was lost.
    let owners: BTreeMap<_, _> = live.iter().map(|(&key, promise)| (promise.dir(root), key)).collect();
    live.retain(|key, promise| owners[&promise.dir(root)] == *key);

    let mut with_dirs = BTreeSet::new();
    let spare_keys = (live.last_key_value().map_or(0, |(key, _)| key.0 + 1)..).map(LogKey);
    for (found, spare_key) in dirs::find(&*files.disk, root).await?.into_iter().zip(spare_keys) {
        let dir = dirs::path(root, &found.topic, found.index);
        match (owners.get(&dir), removed.get(&dir), found.id) {
            (Some(&key), _, Some(id)) if live[&key].snapshot.id == id => drop(with_dirs.insert(key)),
            // The promise has a checksum, and the directory's own word has none.
            (Some(&key), _, id) if id.is_none() || !live[&key].in_doubt => {
                dirs::restore(&*files.disk, &dir, live[&key].snapshot.id.topic).await?;
                with_dirs.insert(key);
            }
            (None, Some(&set_aside), _) => dirs::retire(files, &dir, set_aside, !journal.unique(spare_key)).await?,
            (_, _, None) => dirs::retire(files, &dir, true, !journal.unique(spare_key)).await?,
            // Nothing vouches for this log, so adopt what its files hold.
            (owner, _, Some(id)) => {
                let mut snapshot = Snapshot::empty(spare_key, id, &found.topic);
                let start = Segments::find_start(&*files.disk, &dir).await?;
                (snapshot.summary.start, snapshot.summary.end) = (start, start);
                owner.map(|key| live.remove(key));
                live.insert(spare_key, Promise { in_doubt: true, ..Promise::new(snapshot) });
                with_dirs.insert(spare_key);
            }
        }
    }
    Ok(with_dirs)
}

async fn recover_log(
    files: &mut OpenFiles,
    mut log: LogWriter,
    promise: Promise,
    stopped_cleanly: bool,
) -> io::Result<LogWriter> {
    let buffered = std::mem::take(&mut log.buffered);
    // With no file left there is nothing to keep, and catching up is the quicker repair. In doubt, a cut may have been
    // forgotten, and then the last segment holds other batches than it did.
    let has_files = !Segments::find(&*files.disk, &log.shared.dir).await?.is_empty();
    let trusted = if has_files { log.segments.list.len().saturating_sub(promise.in_doubt.into()) } else { 0 };
    let from = log.segments.list.drain(trusted..).next().map_or(log.summary.end, |segment| segment.base);
    let promised = promise.journaled.last().map_or(promise.synced, Batch::end_offset);
    let limit = if buffered || promise.in_doubt || promise.torn { Offset(i64::MAX) } else { promise.synced };
    let accept = |batch: &Batch| promise.accept(batch, &mut log.summary);
    let end = log.segments.scan(&*files.disk, from, limit, accept).await?;
    let damaged = promise.in_doubt || end < promise.synced;

    if damaged {
        log.segments.copy_rest(&*files.disk, DAMAGED).await?;
    }
    log.segments.tidy(files).await?;
    if end < log.summary.start {
        log.segments.list.clear();
    }
    log.summary.truncate(end.max(log.summary.start));
    log.segments.mark_first(&*files.disk).await?;
    let strays = log.segments.rename_unlisted(files, if damaged { DAMAGED } else { DELETED }).await?;
    // A run that was killed may have cut or removed files without syncing. They look right, until the power fails.
    if !stopped_cleanly || damaged || strays || from < end {
        log.distrust(log.segments.list.last().map_or(from, |last| last.base.min(from)));
    }

    for batch in promise.journaled {
        if batch.base_offset() == log.summary.end {
            log.stage(batch, log.clock, false);
            log.append_staged()?;
        }
    }
    if promise.start > log.summary.start {
        log.trim(promise.start.min(log.summary.end));
    }
    log.write_all(files, &mut Cache::new(0)).await?;

    if damaged {
        let (dir, end) = (&log.shared.dir, log.summary.end);
        if end < promised {
            tracing::error!("{dir:?} is damaged, and has lost offsets {end} to {}", promised + -1);
        } else {
            tracing::error!("{dir:?} may have lost offsets from {end} on");
        }
        log.loss = Some(LossKind::Damaged);
    } else if buffered {
        log.loss = log.loss.max(Some(LossKind::Unsynced));
    }
    Ok(log)
}
