//! A disk whose operations wait out a [`Shortage`] instead of failing. See [`Space`].

use std::io::IoSlice;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;

use super::{Disk, File, Op, Shortage, Space, Usage};

pub struct PatientDisk {
    pub disk: Arc<dyn Disk>,
    pub space: Arc<Space>,
}

/// Repeats an operation that takes up about `bytes`. Every write has a position, so a repeat does no harm.
fn repeat<'a, T: Send>(space: &'a Space, bytes: u64, attempt: impl Fn() -> Op<'a, T> + Send + 'a) -> Op<'a, T> {
    repeat_after(&[Shortage::Space, Shortage::Descriptors], space, bytes, attempt)
}

/// A sync that has failed is never repeated. One that could not open its directory has not begun.
fn repeat_sync<'a>(space: &'a Space, attempt: impl Fn() -> Op<'a> + Send + 'a) -> Op<'a> {
    repeat_after(&[Shortage::Descriptors], space, 0, attempt)
}

fn repeat_after<'a, T: Send>(
    shortages: &'static [Shortage],
    space: &'a Space,
    bytes: u64,
    attempt: impl Fn() -> Op<'a, T> + Send + 'a,
) -> Op<'a, T> {
    Box::pin(async move {
        loop {
            let error = match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            match Shortage::of(&error).filter(|shortage| shortages.contains(shortage)) {
                Some(shortage) => space.wait_out(shortage, error, bytes).await?,
                None => return Err(error),
            }
        }
    })
}

impl PatientDisk {
    fn file<'a>(&'a self, open: impl Fn() -> Op<'a, Arc<dyn File>> + Send + 'a) -> Op<'a, Arc<dyn File>> {
        Box::pin(async move {
            let file = repeat(&self.space, 0, open).await?;
            Ok(Arc::new(PatientFile { file, space: self.space.clone() }) as _)
        })
    }
}

impl Disk for PatientDisk {
    fn spawn(&self, name: &str, worker: BoxFuture<'static, ()>) {
        self.disk.spawn(name, worker);
    }

    fn open<'a>(&'a self, path: &'a Path) -> Op<'a, Arc<dyn File>> {
        self.file(|| self.disk.open(path))
    }

    fn create<'a>(&'a self, path: &'a Path) -> Op<'a, Arc<dyn File>> {
        self.file(|| self.disk.create(path))
    }

    fn create_dir_all<'a>(&'a self, path: &'a Path) -> Op<'a> {
        repeat(&self.space, 0, || self.disk.create_dir_all(path))
    }

    fn list<'a>(&'a self, path: &'a Path) -> Op<'a, Vec<String>> {
        repeat(&self.space, 0, || self.disk.list(path))
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Op<'a> {
        repeat(&self.space, 0, || self.disk.rename(from, to))
    }

    fn remove<'a>(&'a self, path: &'a Path) -> Op<'a> {
        repeat(&self.space, 0, || self.disk.remove(path))
    }

    fn remove_dir<'a>(&'a self, path: &'a Path) -> Op<'a> {
        repeat(&self.space, 0, || self.disk.remove_dir(path))
    }

    fn sync_dir<'a>(&'a self, path: &'a Path) -> Op<'a> {
        repeat_sync(&self.space, || self.disk.sync_dir(path))
    }

    fn sync_file_system<'a>(&'a self, path: &'a Path) -> Op<'a> {
        repeat_sync(&self.space, || self.disk.sync_file_system(path))
    }

    fn lock_dir<'a>(&'a self, path: &'a Path) -> Op<'a, Box<dyn Send + Sync>> {
        self.disk.lock_dir(path)
    }

    fn usage<'a>(&'a self, path: &'a Path) -> Op<'a, Usage> {
        self.disk.usage(path)
    }
}

struct PatientFile {
    file: Arc<dyn File>,
    space: Arc<Space>,
}

impl File for PatientFile {
    fn size(&self) -> Op<'_, u64> {
        self.file.size()
    }

    fn read_at(&self, position: u64, length: usize) -> Op<'_, Bytes> {
        self.file.read_at(position, length)
    }

    fn write_at<'a>(&'a self, position: u64, parts: &'a [IoSlice<'a>]) -> Op<'a> {
        let bytes = parts.iter().map(|part| part.len() as u64).sum();
        Box::pin(async move {
            repeat(&self.space, bytes, || self.file.write_at(position, parts)).await?;
            self.space.count_write(bytes);
            Ok(())
        })
    }

    fn set_size(&self, size: u64) -> Op<'_> {
        repeat(&self.space, 0, move || self.file.set_size(size))
    }

    fn allocate(&self, size: u64) -> Op<'_> {
        self.file.allocate(size)
    }

    fn reserve(&self, size: u64) -> Op<'_> {
        self.file.reserve(size)
    }

    fn sync(&self) -> Op<'_> {
        self.file.sync()
    }

    fn drop_cache(&self) -> Op<'_> {
        self.file.drop_cache()
    }
}
