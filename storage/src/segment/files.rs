//! Keeping files open, syncing them and removing them, when there may be very many.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::disk::{Disk, File, if_found};

/// Beyond this many files, one sync of the file system is faster than a sync of each.
const MAX_SINGLE_SYNCS: usize = 256;

/// Marks a file that only waits for [`sweep`].
pub const DELETED: &str = "deleted";

/// A writer's open files. When there are too many, the half that was used longest ago is closed.
pub struct OpenFiles {
    pub disk: Arc<dyn Disk>,
    limit: usize,
    uses: u64,
    open: FxHashMap<OsString, (Arc<dyn File>, u64)>,
    /// The files that a sync did not find, for their owner to look into.
    pub vanished: Vec<PathBuf>,
}

impl OpenFiles {
    pub fn new(disk: Arc<dyn Disk>, limit: usize) -> OpenFiles {
        OpenFiles { disk, limit: limit.max(1), uses: 0, open: FxHashMap::default(), vanished: Vec::new() }
    }

    /// Creates the file if it is missing.
    pub async fn get(&mut self, path: PathBuf) -> io::Result<Arc<dyn File>> {
        self.uses += 1;
        if let Some((file, used)) = self.open.get_mut(path.as_os_str()) {
            *used = self.uses;
            return Ok(file.clone());
        }
        if self.open.len() >= self.limit {
            let mut uses: Vec<u64> = self.open.values().map(|(_, used)| *used).collect();
            let (_, &mut median, _) = uses.select_nth_unstable(self.limit / 2);
            self.open.retain(|_, (_, used)| *used > median);
        }
        let file = self.disk.create(&path).await?;
        self.open.insert(path.into(), (file.clone(), self.uses));
        Ok(file)
    }

    /// For a file that may have been removed or replaced behind the store's back.
    pub fn close(&mut self, path: &Path) {
        self.open.remove(path.as_os_str());
    }

    /// A removed file that is still open would swallow every later write, so it is synced one last time and closed.
    pub async fn note_vanished(&mut self, paths: Vec<PathBuf>) -> io::Result<()> {
        for (file, _) in paths.iter().filter_map(|path| self.open.remove(path.as_os_str())) {
            file.sync().await?;
        }
        self.vanished.extend(paths);
        Ok(())
    }

    /// What was open under the old name must not answer to that name again.
    pub async fn rename_file(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        self.close(from);
        self.disk.rename(from, to).await
    }

    /// Likewise for all that was open in it. This looks at every open file, so it compares bytes and not components.
    pub async fn rename_dir(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let prefix = from.join("").into_os_string();
        self.open.retain(|path, _| !path.as_encoded_bytes().starts_with(prefix.as_encoded_bytes()));
        self.disk.rename(from, to).await
    }
}

/// Files and directories to sync.
#[derive(Default)]
pub struct Unsynced {
    pub files: Vec<PathBuf>,
    pub dirs: BTreeSet<PathBuf>,
}

impl Unsynced {
    /// Returns the files that it found removed. `root` is any directory on the same file system.
    pub async fn sync(self, disk: &dyn Disk, root: &Path) -> io::Result<Vec<PathBuf>> {
        let mut removed = Vec::new();
        if self.files.len() > MAX_SINGLE_SYNCS {
            return disk.sync_file_system(root).await.map(|()| removed);
        }
        for path in self.files {
            match if_found(disk.open(&path).await)? {
                Some(file) => file.sync().await?,
                None => removed.push(path),
            }
        }
        for dir in &self.dirs {
            if_found(disk.sync_dir(dir).await)?;
        }
        Ok(removed)
    }
}

/// Removes the files marked as deleted. Removing a large file is slow, so a writer only marks it.
pub async fn sweep(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
    remove_all(disk, marked(disk, dir).await?).await
}

pub async fn marked(disk: &dyn Disk, dir: &Path) -> io::Result<Vec<PathBuf>> {
    let files = if_found(disk.list(dir).await)?.unwrap_or_default().into_iter().map(|name| dir.join(name));
    Ok(files.filter(|path| path.extension().is_some_and(|extension| extension == DELETED)).collect())
}

pub async fn remove_all(disk: &dyn Disk, files: Vec<PathBuf>) -> io::Result<()> {
    for path in files {
        if_found(disk.remove(&path).await)?;
    }
    Ok(())
}
