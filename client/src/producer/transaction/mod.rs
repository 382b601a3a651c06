//! Writing records and committing offsets all together or not at all.
//!
//! A [`Transaction`] borrows its producer and is used up by its end, so the compiler rules out a send outside a
//! transaction, a second transaction beside the first, and a send that races the commit. Whatever fails within one
//! dooms it, so a commit never covers less than was sent, whether or not anyone looked at the error.
//!
//! - `lifecycle` has the rules: what to ask the coordinator next, and what its answers prove.
//! - `scope` is the open transaction as the batches see it.
//! - `request` has the requests, in both protocols.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use logboom_client::{Config, ProducerConfig, ProducerRecord, TransactionalProducer};
//!
//! let mut config = ProducerConfig::default();
//! config.set("bootstrap.servers", "localhost:9092")?;
//! config.set("transactional.id", "teller-1")?;
//! let mut producer = TransactionalProducer::new(config)?;
//! let transaction = producer.begin().await?;
//! transaction.send(ProducerRecord::to("debits").key("ada").value("10")).await?;
//! transaction.send(ProducerRecord::to("credits").key("bob").value("10")).await?;
//! transaction.commit().await?;
//! # Ok(()) }
//! ```

mod error;
mod lifecycle;
pub(super) mod request;
mod scope;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use kafka_protocol::protocol::Request;
use tokio::time::timeout;

pub use self::error::{CommitError, TransactionError};
pub(super) use self::lifecycle::{Identity, Protocol, leaves_doubt};
use self::lifecycle::{Lifecycle, Step};
pub(super) use self::scope::Scope;
use super::{Delivery, ProduceError, Producer, ProducerConfig, ProducerRecord, Shared};
use crate::client::Retries;
use crate::consumer::Offsets;
use crate::env::Env;
use crate::{Client, ConfigError, Connection, Error, Member};

/// Every call that needs a coordinator keeps trying for `max.block.ms`, and may be cancelled. A producer that is only
/// dropped leaves its transaction to `transaction.timeout.ms`, or to the next producer with its id.
pub struct TransactionalProducer {
    producer: Producer,
    id: Arc<str>,
    lifecycle: Lifecycle,
}

/// One that is dropped never commits. Its producer's next call aborts it.
#[must_use = "a transaction that is not committed is aborted"]
pub struct Transaction<'a> {
    owner: &'a mut TransactionalProducer,
    identity: Identity,
}

impl TransactionalProducer {
    /// Must be called within a tokio runtime. Connects to nothing until the first call.
    pub fn new(config: ProducerConfig) -> Result<TransactionalProducer, ConfigError> {
        TransactionalProducer::with_env(config, Env::real())
    }

    pub fn with_env(config: ProducerConfig, env: Env) -> Result<TransactionalProducer, ConfigError> {
        let Some(id) = config.transactional_id.as_deref().map(Arc::from) else {
            return Err(ConfigError::Conflict("a transactional producer needs a transactional.id".to_owned()));
        };
        Ok(TransactionalProducer { producer: Producer::start(config, env)?, id, lifecycle: Lifecycle::default() })
    }

    pub fn client(&self) -> &Client {
        self.producer.client()
    }

    /// Leaves no transaction of this `transactional.id` undecided. The first call fences every earlier producer with
    /// the id, and aborts what that left open. Later calls see this producer's last transaction to its end.
    pub async fn init(&mut self) -> Result<(), TransactionError> {
        if self.lifecycle.is_open() {
            self.stop_sending().await;
            let remains = self.shared().accumulator.lock().end_transaction();
            self.lifecycle.abort(&remains);
        }
        self.settle().await
    }

    /// Calls [`TransactionalProducer::init`] first. No broker hears of the transaction until something is sent in it.
    pub async fn begin(&mut self) -> Result<Transaction<'_>, TransactionError> {
        self.init().await?;
        let identity = self.lifecycle.begin();
        self.shared().accumulator.lock().begin_transaction(identity);
        Ok(Transaction { owner: self, identity })
    }

    /// Tells how the last transaction ended, after asking again if its commit was cancelled or went unanswered.
    pub async fn retry_commit(&mut self) -> Result<(), CommitError> {
        let settled = self.init().await;
        self.lifecycle.verdict(settled)
    }

    /// Sees the last transaction to its end, so that readers need not wait for its timeout.
    pub async fn close(mut self) -> Result<(), TransactionError> {
        if self.lifecycle.is_unused() { Ok(()) } else { self.init().await }
    }

    fn shared(&self) -> &Shared {
        &self.producer.0.shared
    }

    /// Drops the batches that have not left. The others get a chance to come back, since before Kafka 3.6 one that
    /// arrives after the abort opens a transaction that nothing ends.
    async fn stop_sending(&self) {
        self.doom(ProduceError::Aborted);
        if timeout(self.client().config().request_timeout, self.producer.flush()).await.is_err() {
            self.shared().accumulator.lock().fail_all(&ProduceError::Aborted);
            self.producer.flush().await;
        }
    }

    /// Returns the first thing that went wrong in the transaction, which may be older than `error`.
    fn doom(&self, error: ProduceError) -> TransactionError {
        let first = self.shared().accumulator.lock().scope().fail(error).clone();
        self.shared().work.notify_one();
        TransactionError::Abortable(first)
    }

    /// Takes the lifecycle's steps until it has no more.
    async fn settle(&mut self) -> Result<(), TransactionError> {
        let mut retries = self.retries();
        while let Some(step) = self.lifecycle.next_step()? {
            let outcome = self.take(step).await;
            if let Err(error) = self.lifecycle.on_outcome(outcome) {
                retries.after(error).await.map_err(TransactionError::Unavailable)?;
            }
        }
        Ok(())
    }

    /// Makes one attempt, and returns who the producer is after it.
    async fn take(&mut self, step: Step) -> Result<Identity, Error> {
        let coordinator = self.client().transaction_coordinator(&self.id).await?;
        match step {
            Step::Identify(current) => {
                let config = &self.shared().config;
                let (protocol, request) =
                    (Protocol::of(&coordinator, config), request::init(&self.id, current, config));
                let reply = self.ask(&coordinator, &request, |reply| reply.error_code).await?;
                Ok(Identity { producer_id: reply.producer_id.0, epoch: reply.producer_epoch, protocol })
            }
            Step::End { identity, commit } => {
                let (coordinator, request) = request::end(coordinator, &self.id, identity, commit);
                let reply = self.ask(&coordinator, &request, |reply| reply.error_code).await?;
                let next = Identity { producer_id: reply.producer_id.0, epoch: reply.producer_epoch, ..identity };
                Ok(if next.producer_id < 0 { identity } else { next })
            }
        }
    }

    /// The request counts as unanswered from before it leaves, so that it still does if the call is cancelled.
    async fn ask<R: Request>(
        &mut self,
        coordinator: &Connection,
        request: &R,
        error_code: fn(&R::Response) -> i16,
    ) -> Result<R::Response, Error> {
        self.lifecycle.on_request();
        let reply = self.client().ask(coordinator, request).await;
        let reply = reply.and_then(|reply| Error::check(error_code(&reply), None).map(|()| reply));
        self.lifecycle.on_reply(reply.as_ref().err());
        reply
    }

    fn retries(&self) -> Retries {
        Retries::within(self.client(), self.shared().config.max_block)
    }
}

impl Transaction<'_> {
    /// Like [`Producer::send`]. There is no need to await the delivery: if it fails, so does the commit.
    pub async fn send(&self, record: ProducerRecord<'_>) -> Result<Delivery, TransactionError> {
        self.owner.producer.send(record).await.map_err(|error| self.owner.doom(error))
    }

    /// Like [`Producer::flush`].
    pub async fn flush(&self) {
        self.owner.producer.flush().await;
    }

    /// Has a group's offsets committed with the transaction. `member` is from `Consumer::group_metadata`, and lets the
    /// group refuse a member whose partitions have gone to another (KIP-447). Cancelling the call dooms the transaction.
    pub async fn send_offsets(&mut self, member: &Member, offsets: &Offsets) -> Result<(), TransactionError> {
        if let Some(failure) = self.owner.shared().accumulator.lock().scope().failure.clone() {
            return Err(TransactionError::Abortable(failure));
        }
        if offsets.is_empty() {
            return Ok(());
        }
        let mut retries = self.owner.retries();
        self.owner.lifecycle.begin_offsets();
        while let Err(error) = self.try_offsets(member, offsets).await {
            retries.after(error).await.map_err(|error| self.owner.doom(error.into()))?;
        }
        self.owner.lifecycle.end_offsets();
        Ok(())
    }

    async fn try_offsets(&mut self, member: &Member, offsets: &Offsets) -> Result<(), Error> {
        let (owner, identity) = (&mut *self.owner, self.identity);
        if identity.protocol == Protocol::Older {
            let coordinator = owner.client().transaction_coordinator(&owner.id).await?;
            let request = request::add_offsets(&owner.id, identity, &member.group);
            owner.ask(&coordinator, &request, |reply| reply.error_code).await?;
        }
        let coordinator = owner.client().coordinator(&member.group).await?;
        let (coordinator, request) = request::commit_offsets(coordinator, &owner.id, identity, member, offsets);
        owner.ask(&coordinator, &request, request::first_offset_error).await.map(drop)
    }

    /// Waits for every record to be acknowledged, and commits. If anything in the transaction failed, it aborts instead.
    pub async fn commit(self) -> Result<(), CommitError> {
        self.flush().await;
        let remains = self.owner.shared().accumulator.lock().end_transaction();
        self.owner.lifecycle.commit(&remains);
        self.owner.retry_commit().await
    }

    /// Records that have not left yet fail with [`ProduceError::Aborted`]. Even after an error, nothing is committed.
    pub async fn abort(self) -> Result<(), TransactionError> {
        self.owner.init().await
    }
}
