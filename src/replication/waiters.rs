//! Requests parked on a leader. They belong to its epoch: when it ends they all fail, before any record that they
//! wait for can be truncated and replaced.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

/// Requests that each wait for a rising number to reach theirs.
pub struct Waiters<K>(VecDeque<(K, oneshot::Sender<Result<(), ResponseError>>)>);

pub struct Wait(oneshot::Receiver<Result<(), ResponseError>>);

impl<K: Ord> Waiters<K> {
    pub fn new() -> Self {
        Waiters(VecDeque::new())
    }

    pub fn add(&mut self, until: K) -> Wait {
        let (sender, receiver) = oneshot::channel();
        self.0.insert(self.0.partition_point(|(other, _)| *other <= until), (until, sender));
        Wait(receiver)
    }

    pub fn release(&mut self, reached: K) {
        while let Some((_, waiter)) = self.0.pop_front_if(|(until, _)| *until <= reached) {
            _ = waiter.send(Ok(()));
        }
    }

    pub fn fail(&mut self, error: ResponseError) {
        self.0.drain(..).for_each(|(_, waiter)| _ = waiter.send(Err(error)));
    }
}

impl Wait {
    pub async fn until(self, deadline: Instant) -> Result<(), ResponseError> {
        let ended = tokio::time::timeout_at(deadline, self.0).await.map_err(|_| ResponseError::RequestTimedOut)?;
        ended.unwrap_or(Err(ResponseError::NotLeaderOrFollower))
    }
}

/// Tells a fetch which of its partitions have news, so that the quiet ones cost it nothing.
#[derive(Default)]
pub struct Watcher {
    marked: Mutex<Vec<usize>>,
    wake: Notify,
}

impl Watcher {
    pub fn take_marked(&self) -> Vec<usize> {
        std::mem::take(&mut self.marked.lock())
    }

    /// May also return for a mark that was already taken.
    pub async fn marked(&self) {
        self.wake.notified().await;
    }
}

/// A partition's watchers, each with its own number for the partition. Each is told once.
#[derive(Default)]
pub struct Watchers(Vec<(Weak<Watcher>, usize)>);

impl Watchers {
    pub fn add(&mut self, watcher: &Arc<Watcher>, key: usize) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|(watcher, _)| watcher.strong_count() > 0);
        }
        self.0.push((Arc::downgrade(watcher), key));
    }

    pub fn tell(&mut self) {
        for (watcher, key) in self.0.drain(..) {
            if let Some(watcher) = watcher.upgrade() {
                watcher.marked.lock().push(key);
                watcher.wake.notify_one();
            }
        }
    }
}

impl Drop for Watchers {
    fn drop(&mut self) {
        self.tell();
    }
}
