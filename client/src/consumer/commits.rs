//! Offsets on their way to the coordinator.
//!
//! One commit is out at a time, and those made meanwhile merge into the next. So a commit can be repeated without
//! overtaking a later one, and a caller that commits faster than the coordinator answers builds up no queue.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Offsets;
use super::error::misuse;
use crate::Error;

/// The outcome of a commit, which goes ahead whether or not this is awaited.
pub struct Commit(oneshot::Receiver<Result<(), Error>>);

impl Commit {
    pub(super) fn settled(outcome: Result<(), Error>) -> Commit {
        let (waiter, commit) = oneshot::channel();
        let _ = waiter.send(outcome);
        Commit(commit)
    }
}

impl Future for Commit {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let abandoned = |_| Err(misuse("the consumer went away before its commit was answered"));
        self.0.poll_unpin(context).map(|outcome| outcome.unwrap_or_else(abandoned))
    }
}

/// Commits that go in one request.
pub(super) struct Pending {
    pub offsets: Offsets,
    /// When the first of them was made.
    pub since: Instant,
    waiters: Vec<oneshot::Sender<Result<(), Error>>>,
}

impl Pending {
    pub fn new(now: Instant) -> Pending {
        Pending { offsets: Offsets::new(), since: now, waiters: Vec::new() }
    }

    pub fn add(&mut self, offsets: Offsets) -> Commit {
        let (waiter, commit) = oneshot::channel();
        self.offsets.extend(offsets);
        self.waiters.retain(|waiter| !waiter.is_closed());
        self.waiters.push(waiter);
        Commit(commit)
    }

    pub fn followed_by(mut self, later: Option<Pending>) -> Pending {
        if let Some(later) = later {
            self.offsets.extend(later.offsets);
            self.waiters.extend(later.waiters);
        }
        self
    }

    pub fn settle(self, outcome: Result<(), Error>) {
        let told = self.waiters.into_iter().filter_map(|waiter| waiter.send(outcome.clone()).ok()).count();
        if let (Err(error), 0) = (outcome, told) {
            tracing::warn!("a commit failed: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TopicPartition;

    fn offsets(entries: &[(i32, i64)]) -> Offsets {
        entries.iter().map(|&(index, offset)| (TopicPartition::new("t", index), offset.into())).collect()
    }

    #[tokio::test]
    async fn a_commit_that_is_repeated_yields_to_a_later_one() {
        let (mut failed, mut later) = (Pending::new(Instant::now()), Pending::new(Instant::now()));
        let commits = [failed.add(offsets(&[(0, 9), (1, 9)])), later.add(offsets(&[(1, 3)]))];
        let merged = failed.followed_by(Some(later));
        assert_eq!(merged.offsets, offsets(&[(0, 9), (1, 3)]));
        merged.settle(Ok(()));
        assert_eq!(futures::future::join_all(commits).await, [Ok(()), Ok(())]);
    }
}
