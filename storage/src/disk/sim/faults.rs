//! What can be done to a simulated disk.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::tree::Tree;
use super::{Fault, SimDisk};
use crate::disk::parent;

impl SimDisk {
    /// Ends the process, as `kill -9` does: workers stop and locks are released. The page cache survives.
    pub fn kill(&self) {
        let workers = {
            let mut state = self.0.lock();
            state.process += 1;
            state.locks.clear();
            state.open.clear();
            state.tree.abandon_unsynced();
            (state.freeze_at, state.stall_until) = (None, None);
            std::mem::take(&mut state.workers)
        };
        workers.iter().for_each(AbortHandle::abort);
    }

    /// Kills the process, then drops, keeps or tears each change that was not synced.
    pub fn power_cut(&self) {
        self.kill();
        let state = &mut *self.0.lock();
        state.tree.power_cut(&mut state.rng);
    }

    /// Kills the process and empties the disk.
    pub fn wipe(&self) {
        self.kill();
        let state = &mut *self.0.lock();
        (state.tree, state.allocated, state.bad_sectors) = (Tree::new(), BTreeMap::new(), Vec::new());
    }

    /// Makes every later sync report success and do nothing.
    pub fn ignore_syncs(&self) {
        self.0.lock().ignore_syncs = true;
    }

    /// Fails the next sync of a file as Linux does: its changes stay readable, but no later sync writes them.
    pub fn fail_next_sync(&self) {
        self.0.lock().fail_next_sync = true;
    }

    /// Cuts the next write short, and fails it with an I/O error.
    pub fn fail_next_write(&self) {
        self.0.lock().fail_next_write = true;
    }

    /// Limits what the files may take up. A write that does not fit is cut short and fails. Deleting frees space.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.lock().capacity = bytes;
    }

    /// Lets another program take all the space that is free now, or give back all that it has taken.
    pub fn set_full(&self, full: bool) {
        let mut state = self.0.lock();
        state.taken_bytes = if full { state.total_bytes().saturating_sub(state.used_bytes()) } else { 0 };
    }

    /// While this is set, whatever needs a new file descriptor fails.
    pub fn set_out_of_descriptors(&self, out: bool) {
        self.0.lock().out_of_descriptors = out;
    }

    /// Makes every operation take up to this much longer.
    pub fn set_latency(&self, latency: Duration) {
        self.0.lock().latency = latency;
    }

    /// While this is set, operations hang.
    pub fn set_stalled(&self, stalled: bool) {
        self.0.lock().stalled.send_replace(stalled);
    }

    /// Holds up every operation that starts within `duration`, until it has passed.
    pub fn stall(&self, duration: Duration) {
        self.0.lock().stall_until = Some(Instant::now() + duration);
    }

    /// Lets this many more operations finish and hangs the rest until a kill, to place a crash exactly.
    pub fn freeze_after(&self, operations: u64) {
        let mut state = self.0.lock();
        state.freeze_at = Some(state.operations + operations);
    }

    /// Causes a fault once this many more operations have finished.
    pub fn cause_after(&self, operations: u64, fault: Fault) {
        let mut state = self.0.lock();
        state.fault_at = Some((state.operations + operations, fault));
    }

    pub fn is_frozen(&self) -> bool {
        let state = self.0.lock();
        state.freeze_at == Some(state.operations)
    }

    /// Flips a bit, counted from the file's start, in both the page cache and the device.
    pub fn flip_bit(&self, path: &Path, bit: u64) {
        self.damage(path, |bytes| {
            if let Some(byte) = bytes.get_mut((bit / 8) as usize) {
                *byte ^= 1 << (bit % 8);
            }
        });
    }

    /// Fails every read of this byte, until it is written again.
    pub fn spoil(&self, path: &Path, position: u64) {
        let mut state = self.0.lock();
        let inode = state.tree.find(path).expect("the file exists");
        state.bad_sectors.push((inode, position));
    }

    /// Cuts a file short, in both the page cache and the device.
    pub fn shorten(&self, path: &Path, size: u64) {
        self.damage(path, |bytes| bytes.truncate(size as usize));
    }

    fn damage(&self, path: &Path, damage: impl Fn(&mut Vec<u8>)) {
        let tree = &mut self.0.lock().tree;
        let file = tree.find(path).and_then(|inode| tree.file(inode)).expect("the file exists");
        [&mut file.visible, &mut file.durable].into_iter().for_each(damage);
    }

    /// Durably removes a file or a directory, behind the process's back.
    pub fn delete(&self, path: &Path) {
        let tree = &mut self.0.lock().tree;
        tree.remove(path).and_then(|()| tree.find_dir(parent(path))).expect("the path exists").sync();
    }
}
