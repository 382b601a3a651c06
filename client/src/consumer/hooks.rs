//! Where a program's own code joins in.

use futures::future::BoxFuture;

use super::{Consumer, Offsets, Record};
use crate::{Error, TopicPartition};

/// A change in what a member reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rebalance {
    /// These are new, and have not been read yet: the time to seek. It ends every rebalance, so it may be empty.
    Assigned(Vec<TopicPartition>),
    /// These are about to go, and nobody else has them yet: the time to commit.
    Revoked(Vec<TopicPartition>),
    /// The group went on without this member. Others may have these already, so it is too late to commit.
    Lost(Vec<TopicPartition>),
}

pub trait RebalanceListener: Send + Sync {
    /// Runs inside `poll`, `unsubscribe` or `close`. The change goes ahead even after an error, which that call returns.
    fn on_rebalance<'a>(&'a self, consumer: &'a Consumer, change: &'a Rebalance) -> BoxFuture<'a, Result<(), Error>>;
}

/// For a listener that has nothing to await.
impl<F: Fn(&Consumer, &Rebalance) -> Result<(), Error> + Send + Sync> RebalanceListener for F {
    fn on_rebalance<'a>(&'a self, consumer: &'a Consumer, change: &'a Rebalance) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(std::future::ready(self(consumer, change)))
    }
}

/// Interceptors run in the order in which they were added.
pub trait ConsumerInterceptor: Send + Sync {
    /// Sees what a poll is about to return, and may change it. A record that is removed still counts as consumed.
    fn on_consume(&self, _records: &mut Vec<Record>) {}

    /// Hears of each commit that succeeded.
    fn on_commit(&self, _offsets: &Offsets) {}
}
