//! The operating system's files. Every operation blocks the worker that awaits it.

use std::fs;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use rustix::buffer::spare_capacity;
use rustix::io::retry_on_intr;

use super::{Disk, File, Op, Usage, failure};

#[derive(Clone, Copy, Debug, Default)]
pub struct RealDisk;

fn call<'a, T>(action: &'static str, path: &'a Path, call: impl FnOnce() -> io::Result<T> + Send + 'a) -> Op<'a, T> {
    Box::pin(async move { call().map_err(|cause| failure(action, path, cause)) })
}

fn open(path: &Path, create: bool) -> io::Result<Arc<dyn File>> {
    let file = fs::File::options().read(true).write(true).create(create).open(path)?;
    Ok(Arc::new(RealFile { file, path: path.into() }))
}

impl Disk for RealDisk {
    fn spawn(&self, name: &str, worker: BoxFuture<'static, ()>) {
        let thread = std::thread::Builder::new().name(name.into());
        thread.spawn(|| futures::executor::block_on(worker)).expect("cannot start a disk thread");
    }

    fn open<'a>(&'a self, path: &'a Path) -> Op<'a, Arc<dyn File>> {
        call("open", path, move || open(path, false))
    }

    fn create<'a>(&'a self, path: &'a Path) -> Op<'a, Arc<dyn File>> {
        call("create", path, move || open(path, true))
    }

    fn create_dir_all<'a>(&'a self, path: &'a Path) -> Op<'a> {
        call("create", path, move || fs::create_dir_all(path))
    }

    fn list<'a>(&'a self, path: &'a Path) -> Op<'a, Vec<String>> {
        call("list", path, move || {
            let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort();
            Ok(names)
        })
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Op<'a> {
        call("rename", from, move || fs::rename(from, to))
    }

    fn remove<'a>(&'a self, path: &'a Path) -> Op<'a> {
        call("remove", path, move || fs::remove_file(path))
    }

    fn remove_dir<'a>(&'a self, path: &'a Path) -> Op<'a> {
        call("remove", path, move || fs::remove_dir_all(path))
    }

    fn sync_dir<'a>(&'a self, path: &'a Path) -> Op<'a> {
        call("sync", path, move || fs::File::open(path)?.sync_all())
    }

    fn sync_file_system<'a>(&'a self, path: &'a Path) -> Op<'a> {
        call("sync the file system of", path, move || Ok(rustix::fs::syncfs(fs::File::open(path)?)?))
    }

    fn lock_dir<'a>(&'a self, path: &'a Path) -> Op<'a, Box<dyn Send + Sync>> {
        call("lock", path, move || {
            let dir = fs::File::open(path)?;
            dir.try_lock()?;
            Ok(Box::new(dir) as _)
        })
    }

    fn usage<'a>(&'a self, path: &'a Path) -> Op<'a, Usage> {
        call("measure the file system of", path, move || {
            let stats = rustix::fs::statvfs(path)?;
            // A file system with no limit, such as ramfs, reports no blocks at all.
            let bytes =
                |blocks: u64| if stats.f_blocks == 0 { u64::MAX } else { blocks.saturating_mul(stats.f_frsize) };
            Ok(Usage { free_bytes: bytes(stats.f_bavail), total_bytes: bytes(stats.f_blocks) })
        })
    }
}

struct RealFile {
    file: fs::File,
    path: PathBuf,
}

impl File for RealFile {
    fn size(&self) -> Op<'_, u64> {
        call("measure", &self.path, || Ok(self.file.metadata()?.len()))
    }

    fn read_at(&self, position: u64, length: usize) -> Op<'_, Bytes> {
        call("read", &self.path, move || {
            let mut bytes = Vec::with_capacity(length);
            while bytes.len() < length {
                let next = position + bytes.len() as u64;
                match retry_on_intr(|| rustix::io::pread(&self.file, spare_capacity(&mut bytes), next)) {
                    Ok(0) => break,
                    Err(bad @ rustix::io::Errno::IO) => return Err(io::Error::new(io::ErrorKind::InvalidData, bad)),
                    other => _ = other?,
                }
            }
            bytes.truncate(length);
            Ok(bytes.into())
        })
    }

    fn write_at<'a>(&'a self, mut position: u64, parts: &'a [IoSlice<'a>]) -> Op<'a> {
        call("write", &self.path, move || {
            let mut parts = parts.to_vec();
            let mut left = &mut parts[..];
            IoSlice::advance_slices(&mut left, 0);
            while !left.is_empty() {
                let written = retry_on_intr(|| rustix::io::pwritev(&self.file, left, position))?;
                if written == 0 {
                    return Err(io::ErrorKind::WriteZero.into());
                }
                IoSlice::advance_slices(&mut left, written);
                position += written as u64;
            }
            Ok(())
        })
    }

    fn set_size(&self, size: u64) -> Op<'_> {
        call("resize", &self.path, move || self.file.set_len(size))
    }

    fn allocate(&self, size: u64) -> Op<'_> {
        call("allocate", &self.path, move || {
            Ok(retry_on_intr(|| rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::empty(), 0, size))?)
        })
    }

    fn reserve(&self, size: u64) -> Op<'_> {
        call("reserve space for", &self.path, move || {
            Ok(retry_on_intr(|| rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, size))?)
        })
    }

    fn sync(&self) -> Op<'_> {
        call("sync", &self.path, || self.file.sync_data())
    }

    fn drop_cache(&self) -> Op<'_> {
        call("drop the cache of", &self.path, || {
            Ok(rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed)?)
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;

    #[test]
    fn more_parts_than_one_call_takes_are_all_written() {
        let dir = tempfile::tempdir().unwrap();
        let file = block_on(RealDisk.create(&dir.path().join("file"))).unwrap();
        block_on(file.write_at(1, &[IoSlice::new(b"ab"); 3000])).unwrap();
        assert_eq!(block_on(file.read_at(1, 10_000)).unwrap(), b"ab".repeat(3000));
    }

    #[test]
    fn a_directory_is_locked_until_the_guard_is_dropped() {
        let dir = tempfile::tempdir().unwrap();
        let guard = block_on(RealDisk.lock_dir(dir.path())).unwrap();
        assert_eq!(block_on(RealDisk.lock_dir(dir.path())).err().unwrap().kind(), io::ErrorKind::WouldBlock);
        drop(guard);
        assert!(block_on(RealDisk.lock_dir(dir.path())).is_ok());
    }
}
