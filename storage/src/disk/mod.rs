//! The seam between Logboom and its files.
//!
//! Operations are futures so that [`SimDisk`] can let time pass, and a crash land, between any two. Those of
//! [`RealDisk`] block instead. So await them only in a *worker*, a future given to [`Disk::spawn`] or [`run`], and use
//! no tokio timers there: a real worker is a thread of its own, outside any runtime.
//!
//! Nothing survives a power cut until it is synced: a file's bytes and size by [`File::sync`], and its name, like
//! any other change to a directory, by [`Disk::sync_dir`].

mod patient;
mod real;
mod sim;
mod space;

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use rustix::io::Errno;
use tokio::sync::oneshot;

pub use real::RealDisk;
pub use sim::SimDisk;
pub use space::{Keeper, RESERVE_FILE, Space};

/// An operation in progress. Its error names the path.
pub type Op<'a, T = ()> = BoxFuture<'a, io::Result<T>>;

pub trait Disk: Send + Sync {
    /// Starts a worker.
    fn spawn(&self, name: &str, worker: BoxFuture<'static, ()>);

    /// Opens a file that exists, to read and write.
    fn open<'a>(&'a self, path: &'a Path) -> Op<'a, Arc<dyn File>>;

    /// Opens a file, creating it if it is missing. One that exists keeps its contents.
    fn create<'a>(&'a self, path: &'a Path) -> Op<'a, Arc<dyn File>>;

    /// Creates a directory and its missing parents. See [`create_dir_durably`].
    fn create_dir_all<'a>(&'a self, path: &'a Path) -> Op<'a>;

    /// The names in a directory, sorted.
    fn list<'a>(&'a self, path: &'a Path) -> Op<'a, Vec<String>>;

    /// Renames a file or directory within its directory, atomically.
    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Op<'a>;

    fn remove<'a>(&'a self, path: &'a Path) -> Op<'a>;

    /// Removes a directory and all that it holds.
    fn remove_dir<'a>(&'a self, path: &'a Path) -> Op<'a>;

    fn sync_dir<'a>(&'a self, path: &'a Path) -> Op<'a>;

    /// Syncs every file and directory on the file system that holds `path`.
    fn sync_file_system<'a>(&'a self, path: &'a Path) -> Op<'a>;

    /// Locks a directory until the guard is dropped, or fails with [`io::ErrorKind::WouldBlock`].
    fn lock_dir<'a>(&'a self, path: &'a Path) -> Op<'a, Box<dyn Send + Sync>>;

    /// Measures the file system that holds `path`.
    fn usage<'a>(&'a self, path: &'a Path) -> Op<'a, Usage>;
}

pub struct Usage {
    /// What an unprivileged process may still write.
    pub free_bytes: u64,
    pub total_bytes: u64,
}

pub trait File: Send + Sync {
    fn size(&self) -> Op<'_, u64>;

    /// Reads `length` bytes, or fewer if the file ends first. A bad sector is [`io::ErrorKind::InvalidData`].
    fn read_at(&self, position: u64, length: usize) -> Op<'_, Bytes>;

    /// Writes all the parts, one after another.
    fn write_at<'a>(&'a self, position: u64, parts: &'a [IoSlice<'a>]) -> Op<'a>;

    fn set_size(&self, size: u64) -> Op<'_>;

    /// Grows the file to `size` and takes the space for it, without writing.
    fn allocate(&self, size: u64) -> Op<'_>;

    /// Takes the space for the first `size` bytes, and leaves the file as it is. [`File::set_size`] gives it back.
    fn reserve(&self, size: u64) -> Op<'_>;

    /// Never retry a failed sync: Linux has by then marked the unwritten pages clean, so the retry would succeed.
    fn sync(&self) -> Op<'_>;

    /// Drops the file's clean pages from the page cache, so that the next read shows what the device holds.
    fn drop_cache(&self) -> Op<'_>;
}

/// Runs one job on a worker of its own.
pub async fn run<T: Send + 'static>(disk: &Arc<dyn Disk>, job: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, result) = oneshot::channel();
    disk.spawn("disk-job", Box::pin(async move { drop(sender.send(job.await)) }));
    result.await.expect("a disk worker died before its job was done")
}

/// Turns "not found" into `None`.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Turns a bad sector into `None`.
pub fn if_readable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(None),
        other => other.map(Some),
    }
}

pub async fn read_file(disk: &dyn Disk, path: &Path) -> io::Result<Option<Vec<u8>>> {
    let Some(file) = if_found(disk.open(path).await)? else { return Ok(None) };
    Ok(Some(file.read_at(0, file.size().await? as usize).await?.into()))
}

/// Reads what the device holds, which the page cache can hide for as long as the process runs.
pub async fn read_file_uncached(disk: &dyn Disk, path: &Path) -> io::Result<Option<Vec<u8>>> {
    let Some(file) = if_found(disk.open(path).await)? else { return Ok(None) };
    file.drop_cache().await?;
    read_file(disk, path).await
}

/// Replaces a file's contents atomically and durably.
pub async fn replace_file(disk: &dyn Disk, path: &Path, contents: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("tmp");
    let file = disk.create(&draft).await?;
    file.write_at(0, &[IoSlice::new(contents)]).await?;
    file.set_size(contents.len() as u64).await?;
    file.sync().await?;
    disk.rename(&draft, path).await?;
    disk.sync_dir(parent(path)).await
}

/// Creates a directory and its missing parents so that they survive a power cut.
pub async fn create_dir_durably(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    disk.create_dir_all(path).await?;
    // An earlier run may have made any of them and died before syncing.
    for dir in path.ancestors().filter(|dir| dir.file_name().is_some()) {
        match disk.sync_dir(parent(dir)).await {
            // We did not create anything in a directory that is not ours to read or write.
            Err(error) if is_foreign(&error) && dir != path => break,
            other => other?,
        }
    }
    Ok(())
}

fn is_foreign(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput)
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {path:?}: {cause}")]
struct Failure {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

fn failure(action: &'static str, path: &Path, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), Failure { action, path: path.into(), cause })
}

/// A cause of failure that may pass, and that says nothing bad of the disk.
#[derive(Clone, Copy, PartialEq)]
enum Shortage {
    Space,
    Descriptors,
}

impl Shortage {
    fn of(error: &io::Error) -> Option<Shortage> {
        match Errno::from_io_error(&error.get_ref()?.downcast_ref::<Failure>()?.cause)? {
            Errno::NOSPC | Errno::DQUOT => Some(Shortage::Space),
            Errno::MFILE | Errno::NFILE => Some(Shortage::Descriptors),
            _ => None,
        }
    }
}
