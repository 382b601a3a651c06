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

    /// Runs a long job, and gives it the answers that take a timer or the network.
    pub async fn converse<Q, A, J, F>(
        &self,
        job: impl FnOnce(Asker<Q, A>) -> J,
        mut answer: impl FnMut(Q) -> F,
    ) -> io::Result<J::Output>
    where
        J: Future<Output: Send> + Send + 'static,
        F: Future<Output = A>,
    {
        let (asker, mut questions) = mpsc::unbounded_channel();
        let answering = async {
            while let Some((question, reply)) = questions.recv().await {
                _ = oneshot::Sender::send(reply, answer(question).await);
            }
        };
        futures::future::join(self.run(job(Asker(asker))), answering).await.0
    }
}

pub struct Asker<Q, A>(mpsc::UnboundedSender<(Q, oneshot::Sender<A>)>);

impl<Q, A> Asker<Q, A> {
    /// `None` if nobody waits for the job any more.
    pub async fn ask(&self, question: Q) -> Option<A> {
        let (reply, answer) = oneshot::channel();
        self.0.send((question, reply)).ok()?;
        answer.await.ok()
    }
}
