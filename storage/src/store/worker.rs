//! A disk worker that takes jobs, one at a time and in order.

use std::io;
use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

use crate::disk::Disk;

/// It starts with its first job, and ends after its last once it is dropped.
pub struct Worker {
    disk: Arc<dyn Disk>,
    name: &'static str,
    jobs: OnceLock<mpsc::UnboundedSender<BoxFuture<'static, ()>>>,
}

impl Worker {
    pub fn new(disk: Arc<dyn Disk>, name: &'static str) -> Worker {
        Worker { disk, name, jobs: OnceLock::new() }
    }

    pub fn submit(&self, job: impl Future<Output = ()> + Send + 'static) {
        let jobs = self.jobs.get_or_init(|| {
            let (sender, mut jobs) = mpsc::unbounded_channel::<BoxFuture<'static, ()>>();
            let work = async move {
                while let Some(job) = jobs.recv().await {
                    job.await;
                }
            };
            self.disk.spawn(self.name, Box::pin(work));
            sender
        });
        // Only a simulated crash ends the worker early, and then its jobs are meant to be lost.
        let _ = jobs.send(Box::pin(job));
    }

    pub async fn run<T: Send + 'static>(&self, job: impl Future<Output = T> + Send + 'static) -> io::Result<T> {
        let (sender, result) = oneshot::channel();
        self.submit(async move {
            if !sender.is_closed() {
                drop(sender.send(job.await));
            }
        });
        result.await.map_err(|_| io::Error::other(format!("the {} has stopped", self.name)))
    }
}
