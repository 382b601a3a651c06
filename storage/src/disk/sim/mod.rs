//! A disk in memory that takes simulated time and fails on demand. The same seed gives the same run.

mod faults;
mod tree;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustix::io::Errno;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::{Disk, File, Op, Usage, failure};
use tree::{FileChange, Inode, NAME_BYTES, Tree};

/// Clones share one disk. Its workers are tokio tasks.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

type Fault = fn(&SimDisk);

struct State {
    tree: Tree,
    rng: SmallRng,
    /// Counts kills. What an earlier process began or opened has no effect on the disk.
    process: u64,
    workers: Vec<AbortHandle>,
    locks: BTreeMap<Inode, Weak<()>>,
    /// A removed file takes up space for as long as it is open.
    open: BTreeMap<Inode, Weak<()>>,
    /// The sizes of the files that were allocated and hold no bytes. Keeping their zeros would be slow.
    allocated: BTreeMap<Inode, u64>,
    /// Positions that cannot be read until they are written.
    bad_sectors: Vec<(Inode, u64)>,
    operations: u64,
    syncs: u64,
    written_bytes: u64,
    freeze_at: Option<u64>,
    fault_at: Option<(u64, Fault)>,
    stall_until: Option<Instant>,
    ignore_syncs: bool,
    fail_next_sync: bool,
    fail_next_write: bool,
    latency: Duration,
    stalled: watch::Sender<bool>,
    capacity: Option<u64>,
    /// By another program.
    taken_bytes: u64,
    out_of_descriptors: bool,
}

impl SimDisk {
    pub fn new(seed: u64) -> SimDisk {
        SimDisk(Arc::new(Mutex::new(State {
            tree: Tree::new(),
            rng: SmallRng::seed_from_u64(seed),
            process: 0,
            workers: Vec::new(),
            locks: BTreeMap::new(),
            open: BTreeMap::new(),
            allocated: BTreeMap::new(),
            bad_sectors: Vec::new(),
            operations: 0,
            syncs: 0,
            written_bytes: 0,
            freeze_at: None,
            fault_at: None,
            stall_until: None,
            ignore_syncs: false,
            fail_next_sync: false,
            fail_next_write: false,
            latency: Duration::ZERO,
            stalled: watch::Sender::new(false),
            capacity: None,
            taken_bytes: 0,
            out_of_descriptors: false,
        })))
    }

    /// Every file with its size, sorted.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        self.0.lock().tree.files()
    }

    pub fn contents(&self, path: &Path) -> Option<Vec<u8>> {
        let tree = &mut self.0.lock().tree;
        Some(tree.find(path).and_then(|inode| tree.file(inode)).ok()?.visible.clone())
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    pub fn operations(&self) -> u64 {
        self.0.lock().operations
    }

    pub fn syncs(&self) -> u64 {
        self.0.lock().syncs
    }

    /// The writes that syncs have made durable since the last call. None are kept before the first.
    pub fn take_synced_writes(&self) -> Vec<Vec<u8>> {
        self.0.lock().tree.synced_writes.replace(Vec::new()).unwrap_or_default()
    }

    /// The files with changes that an earlier process made, and that a power cut could still undo.
    pub fn abandoned_files(&self) -> Vec<PathBuf> {
        let tree = &mut self.0.lock().tree;
        let paths = tree.files().into_iter().map(|(path, _)| path);
        paths.filter(|path| tree.find(path).is_ok_and(|inode| tree.abandoned.contains(&inode))).collect()
    }

    pub fn written_bytes(&self) -> u64 {
        self.0.lock().written_bytes
    }

    /// Lets time pass, then acts in one step, unless `process` has been killed by then.
    fn act_as<'a, T>(
        &'a self,
        process: u64,
        action: &'static str,
        path: &'a Path,
        act: impl FnOnce(&mut State) -> io::Result<T> + Send + 'a,
    ) -> Op<'a, T> {
        Box::pin(async move {
            let delay = self.0.lock().delay(action);
            if delay.is_zero() {
                tokio::task::yield_now().await
            } else {
                tokio::time::sleep(delay).await
            }
            let mut stalled = self.0.lock().stalled.subscribe();
            _ = stalled.wait_for(|stalled| !stalled).await;
            if self.is_frozen() {
                std::future::pending::<()>().await;
            }
            let now = self.operations();
            let due = self.0.lock().fault_at.take_if(|(at, _)| *at == now);
            due.inspect(|(_, fault)| fault(self));
            let mut state = self.0.lock();
            if state.process != process {
                return Err(failure(action, path, io::Error::other("the process was killed")));
            }
            state.operations += 1;
            act(&mut state).map_err(|cause| failure(action, path, cause))
        })
    }

    fn act<'a, T>(
        &'a self,
        action: &'static str,
        path: &'a Path,
        act: impl FnOnce(&mut State) -> io::Result<T> + Send + 'a,
    ) -> Op<'a, T> {
        let process = self.0.lock().process;
        self.act_as(process, action, path, act)
    }

    /// Acts through a file descriptor of its own.
    fn open_and_act<'a, T>(
        &'a self,
        action: &'static str,
        path: &'a Path,
        act: impl FnOnce(&mut State) -> io::Result<T> + Send + 'a,
    ) -> Op<'a, T> {
        self.act(action, path, |state| if state.out_of_descriptors { Err(Errno::MFILE.into()) } else { act(state) })
    }

    fn handle(&self, state: &mut State, path: &Path, inode: Inode) -> io::Result<Arc<dyn File>> {
        state.tree.file(inode)?;
        let open = state.open.get(&inode).and_then(Weak::upgrade).unwrap_or_default();
        state.open.insert(inode, Arc::downgrade(&open));
        Ok(Arc::new(SimFile { disk: self.clone(), process: state.process, inode, path: path.into(), _open: open }))
    }
}

impl State {
    /// Tokio's clock counts whole milliseconds, so most operations other than syncs take none.
    fn delay(&mut self, action: &str) -> Duration {
        let millis = if action == "sync" { self.rng.random_range(1..=3) } else { self.rng.random_range(0..4) / 3 };
        let stall = self.stall_until.map(|until| until.saturating_duration_since(Instant::now()));
        Duration::from_millis(millis) + self.latency.mul_f64(self.rng.random()) + stall.unwrap_or_default()
    }

    fn used_bytes(&mut self) -> u64 {
        self.open.retain(|_, open| open.strong_count() > 0);
        self.tree.used_bytes(self.open.keys().copied(), &self.allocated)
    }

    fn free_bytes(&mut self) -> u64 {
        // Counting is slow, and a disk that nothing limits never fills.
        let used = if (self.capacity, self.taken_bytes) == (None, 0) { 0 } else { self.used_bytes() };
        self.total_bytes().saturating_sub(self.taken_bytes + used)
    }

    fn total_bytes(&self) -> u64 {
        self.capacity.unwrap_or(1 << 40)
    }

    fn check_room_for(&mut self, path: &Path) -> io::Result<()> {
        if self.free_bytes() < NAME_BYTES && self.tree.find(path).is_err() { Err(Errno::NOSPC.into()) } else { Ok(()) }
    }

    fn sync(&mut self, sync: impl FnOnce(&mut Tree) -> io::Result<()>) -> io::Result<()> {
        if std::mem::take(&mut self.fail_next_sync) {
            return Err(io::Error::other("Input/output error"));
        }
        self.syncs += 1;
        if self.ignore_syncs { Ok(()) } else { sync(&mut self.tree) }
    }
}

impl Disk for SimDisk {
    fn spawn(&self, _name: &str, worker: BoxFuture<'static, ()>) {
        let worker = tokio::spawn(worker).abort_handle();
        let workers = &mut self.0.lock().workers;
        workers.retain(|worker| !worker.is_finished());
        workers.push(worker);
    }

    fn open<'a>(&'a self, path: &'a Path) -> Op<'a, Arc<dyn File>> {
        self.open_and_act("open", path, move |state| {
            state.tree.find(path).and_then(|inode| self.handle(state, path, inode))
        })
    }

    fn create<'a>(&'a self, path: &'a Path) -> Op<'a, Arc<dyn File>> {
        self.open_and_act("create", path, move |state| {
            state.check_room_for(path)?;
            state.tree.create_file(path).and_then(|inode| self.handle(state, path, inode))
        })
    }

    fn create_dir_all<'a>(&'a self, path: &'a Path) -> Op<'a> {
        self.act("create", path, move |state| state.check_room_for(path).and_then(|()| state.tree.create_dir_all(path)))
    }

    fn list<'a>(&'a self, path: &'a Path) -> Op<'a, Vec<String>> {
        self.open_and_act("list", path, move |state| Ok(state.tree.find_dir(path)?.visible.keys().cloned().collect()))
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Op<'a> {
        self.act("rename", from, move |state| state.tree.rename(from, to))
    }

    fn remove<'a>(&'a self, path: &'a Path) -> Op<'a> {
        self.act("remove", path, move |state| state.tree.remove(path))
    }

    fn remove_dir<'a>(&'a self, path: &'a Path) -> Op<'a> {
        self.remove(path)
    }

    fn sync_dir<'a>(&'a self, path: &'a Path) -> Op<'a> {
        self.open_and_act("sync", path, move |state| state.sync(|tree| tree.find_dir(path).map(|dir| dir.sync())))
    }

    fn sync_file_system<'a>(&'a self, path: &'a Path) -> Op<'a> {
        self.open_and_act("sync", path, move |state| state.sync(|tree| tree.find(path).map(|_| tree.sync())))
    }

    fn lock_dir<'a>(&'a self, path: &'a Path) -> Op<'a, Box<dyn Send + Sync>> {
        self.act("lock", path, move |state| {
            let holder = state.locks.entry(state.tree.find(path)?).or_default();
            if holder.strong_count() > 0 {
                return Err(ErrorKind::WouldBlock.into());
            }
            let guard = Arc::new(());
            *holder = Arc::downgrade(&guard);
            Ok(Box::new(guard) as _)
        })
    }

    fn usage<'a>(&'a self, path: &'a Path) -> Op<'a, Usage> {
        self.act("measure the file system of", path, move |state| {
            state.tree.find(path)?;
            Ok(Usage { free_bytes: state.free_bytes(), total_bytes: state.total_bytes() })
        })
    }
}

struct SimFile {
    disk: SimDisk,
    process: u64,
    inode: Inode,
    path: PathBuf,
    _open: Arc<()>,
}

impl SimFile {
    fn act<'a, T>(
        &'a self,
        action: &'static str,
        act: impl FnOnce(&mut State) -> io::Result<T> + Send + 'a,
    ) -> Op<'a, T> {
        self.disk.act_as(self.process, action, &self.path, act)
    }
}

impl File for SimFile {
    fn size(&self) -> Op<'_, u64> {
        self.act("measure", |state| match state.allocated.get(&self.inode) {
            Some(&size) => Ok(size),
            None => Ok(state.tree.file(self.inode)?.visible.len() as u64),
        })
    }

    fn read_at(&self, position: u64, length: usize) -> Op<'_, Bytes> {
        self.act("read", move |state| {
            let read = position..position + length as u64;
            if state.bad_sectors.iter().any(|(inode, bad)| *inode == self.inode && read.contains(bad)) {
                return Err(io::Error::new(io::ErrorKind::InvalidData, Errno::IO));
            }
            let rest = state.tree.file(self.inode)?.visible.get(position as usize..).unwrap_or_default();
            Ok(Bytes::copy_from_slice(&rest[..length.min(rest.len())]))
        })
    }

    fn write_at<'a>(&'a self, position: u64, parts: &'a [IoSlice<'a>]) -> Op<'a> {
        self.act("write", move |state| {
            let mut bytes = parts.iter().map(|part| &**part).collect::<Vec<_>>().concat();
            let written = position..position + bytes.len() as u64;
            state.bad_sectors.retain(|(inode, bad)| *inode != self.inode || !written.contains(bad));
            let free = state.free_bytes();
            let file = state.tree.file(self.inode)?;
            let room = free.saturating_add(file.visible.len() as u64).saturating_sub(position);
            let (length, outcome) = match std::mem::take(&mut state.fail_next_write) {
                true => (bytes.len() as u64 / 2, Err(Errno::IO.into())),
                false if room < bytes.len() as u64 => (room, Err(Errno::NOSPC.into())),
                false => (room, Ok(())),
            };
            bytes.truncate(length.min(room) as usize);
            state.written_bytes += bytes.len() as u64;
            if !bytes.is_empty() || outcome.is_ok() {
                file.change(FileChange::Write { position: position as usize, bytes });
            }
            outcome
        })
    }

    fn set_size(&self, size: u64) -> Op<'_> {
        self.act("resize", move |state| {
            if let Some(allocated) = state.allocated.get_mut(&self.inode) {
                *allocated = size;
                return Ok(());
            }
            state.tree.file(self.inode).map(|file| file.change(FileChange::Resize(size as usize)))
        })
    }

    fn allocate(&self, size: u64) -> Op<'_> {
        self.act("allocate", move |state| {
            let free = state.free_bytes();
            let allocated = state.allocated.entry(self.inode).or_default();
            if size.saturating_sub(*allocated) > free {
                return Err(Errno::NOSPC.into());
            }
            *allocated = size.max(*allocated);
            Ok(())
        })
    }

    /// Like a file system that cannot.
    fn reserve(&self, _size: u64) -> Op<'_> {
        self.act("reserve space for", |_| Err(Errno::OPNOTSUPP.into()))
    }

    fn sync(&self) -> Op<'_> {
        self.act("sync", |state| {
            if state.fail_next_sync {
                state.tree.file(self.inode)?.unsynced.clear();
            }
            state.sync(|tree| tree.file(self.inode).map(drop).map(|()| tree.sync_one(self.inode)))
        })
    }

    fn drop_cache(&self) -> Op<'_> {
        self.act("drop the cache of", |state| state.tree.file(self.inode).map(|file| file.drop_cache()))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::disk::{read_file, replace_file};

    #[tokio::test(start_paused = true)]
    async fn a_power_cut_drops_keeps_or_tears_only_what_was_not_synced() {
        let (path, mut outcomes) = (Path::new("/file"), BTreeSet::new());
        for seed in 0..100 {
            let disk = SimDisk::new(seed);
            replace_file(&disk, path, b"synced").await.unwrap();
            disk.open(path).await.unwrap().write_at(6, &[IoSlice::new(&[7; 2000])]).await.unwrap();
            disk.power_cut();
            let bytes = read_file(&disk, path).await.unwrap().unwrap();
            assert!(bytes.starts_with(b"synced"));
            outcomes.insert(bytes.iter().filter(|&&byte| byte == 7).count());
        }
        assert!(outcomes.contains(&0) && outcomes.contains(&2000) && outcomes.len() > 2, "{outcomes:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn what_a_killed_process_left_unsynced_is_abandoned_until_it_is_synced() {
        let (disk, path) = (SimDisk::new(0), Path::new("/file"));
        disk.create(path).await.unwrap().set_size(7).await.unwrap();
        assert!(disk.abandoned_files().is_empty());
        disk.kill();
        assert_eq!(disk.abandoned_files(), [path]);
        disk.open(path).await.unwrap().sync().await.unwrap();
        assert!(disk.abandoned_files().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_does_not_fit_is_cut_short_until_a_file_is_removed_and_closed() {
        let (disk, parts) = (SimDisk::new(0), [IoSlice::new(&[7; 1000])]);
        let (old, new) = (disk.create("/old".as_ref()).await.unwrap(), disk.create("/new".as_ref()).await.unwrap());
        old.write_at(0, &parts).await.unwrap();
        disk.set_capacity(Some(disk.used_bytes() + 300));
        disk.remove("/old".as_ref()).await.unwrap();
        assert_eq!(new.write_at(0, &parts).await.unwrap_err().kind(), ErrorKind::StorageFull);
        assert_eq!(new.size().await.unwrap(), 300);
        drop(old);
        new.write_at(0, &parts).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_replaced_file_is_old_or_new_wherever_the_power_fails() {
        let (path, mut outcomes) = (Path::new("/file"), BTreeSet::new());
        for seed in 0..140 {
            let disk = SimDisk::new(seed);
            replace_file(&disk, path, b"the old").await.unwrap();
            disk.freeze_after(seed % 7);
            let done = tokio::time::timeout(Duration::from_secs(1), replace_file(&disk, path, b"new")).await.is_ok();
            disk.power_cut();
            outcomes.insert((done, String::from_utf8(read_file(&disk, path).await.unwrap().unwrap()).unwrap()));
        }
        assert_eq!(outcomes, [(false, "the old".into()), (false, "new".into()), (true, "new".into())].into());
    }
}
