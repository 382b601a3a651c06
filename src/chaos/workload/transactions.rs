//! The roles that write in transactions.
//!
//! A role keeps one transactional id. Each producer that takes it over is a client of its own in the history, so that
//! the checker can tell a zombie from its heir.

use std::time::Duration;

use kafka_protocol::ResponseError::{OutOfOrderSequenceNumber, UnknownProducerId};
use logboom_client::consumer::Offsets;
use logboom_client::{
    CommitError, ConsumerConfig, Error, Isolation, Member, ProduceError, ProducerConfig, TopicPartition, Transaction,
    TransactionError, TransactionalProducer,
};
use tokio::time::sleep;

use super::actor::Actor;
use super::calls::{LONG_POLL, producer_config};
use super::records;
use crate::chaos::history::{self, Commit, Op, Produce, Value};

const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_VALUE_BYTES: u32 = 40;

/// One holder of a transactional id.
struct Holder {
    actor: Actor,
    producer: TransactionalProducer,
}

/// A transaction under way, and its number in the history.
struct Open<'a> {
    actor: &'a Actor,
    transaction: Transaction<'a>,
    number: history::Transaction,
}

impl Actor {
    pub async fn transact(&self, also: &[TopicPartition], group: &str) -> Result<(), ProduceError> {
        let mut holder = self.take_over().await.map_err(cannot_start)?;
        while self.rested().await {
            if let Err(error) = self.transact_once(&mut holder, also, group).await {
                self.recover(&mut holder, error).await?;
            }
        }
        Ok(())
    }

    async fn transact_once(
        &self,
        holder: &mut Holder,
        also: &[TopicPartition],
        group: &str,
    ) -> Result<(), TransactionError> {
        let mut open = holder.begin().await?;
        for target in also.iter().filter(|_| self.below(3) > 0).chain([&self.target]) {
            open.write(target, None).await?;
        }
        if self.below(2) == 0 {
            open.commit_offset(group).await?;
        }
        let mut heir = None;
        match self.below(16) {
            0..4 => return open.abort().await,
            4 => heir = Some(self.take_over().await?),
            // The commit races the timeout, or comes after it.
            5 => sleep(TRANSACTION_TIMEOUT.mul_f64(0.9 + self.below(4) as f64 / 10.0)).await,
            _ => {}
        }
        let committed = open.commit().await;
        match heir {
            Some(heir) => *holder = heir,
            None => committed.map(|()| self.succeeded())?,
        }
        Ok(())
    }

    pub async fn copy(&self, group: &'static str, to: &TopicPartition) -> Result<(), ProduceError> {
        let isolation = Isolation::ReadCommitted;
        let config = ConsumerConfig { isolation, enable_auto_commit: false, ..self.consumer_config(group) };
        let mut consumer = self.subscribe(ConsumerConfig { group_protocol: self.any_protocol(), ..config })?;
        let (mut holder, mut group_had) = (self.take_over().await.map_err(cannot_start)?, self.consumed(group));
        while self.rested().await {
            self.succeed_with(group, &mut group_had);
            let inputs = consumer.poll(LONG_POLL).await?;
            self.saw_polled(&inputs, isolation, None);
            if inputs.is_empty() {
                continue;
            }
            let copy = async {
                let member = consumer.group_metadata().map_err(|error| TransactionError::Abortable(error.into()))?;
                let mut open = holder.begin().await?;
                for input in &inputs {
                    open.write(to, Some(records::digest_consumed(input).value)).await?;
                }
                open.transaction.send_offsets(&member, &consumer.consumed()).await?;
                open.commit().await
            };
            match copy.await {
                Ok(()) => self.count_consumed(group, &inputs),
                Err(error) => {
                    self.recover(&mut holder, error).await?;
                    consumer.seek_to_committed();
                    self.saw_seeks(&consumer.assignment());
                }
            }
        }
        Ok(())
    }

    async fn take_over(&self) -> Result<Holder, TransactionError> {
        let name = format!("{}.{}", self.name, self.notebook.lock().next_client());
        let actor = Actor { name: name.into(), ..self.clone() };
        let config = ProducerConfig {
            transactional_id: Some(format!("logboom-chaos-{}", self.name)),
            transaction_timeout: TRANSACTION_TIMEOUT,
            older_transactions: self.below(2) == 0,
            ..producer_config(&self.client)
        };
        let producer = TransactionalProducer::with_env(config, self.client.env().clone());
        let mut producer = producer.map_err(|error| TransactionError::Refused(error.into()))?;
        let call = actor.begin(Op::InitTransactions { id: self.name.clone() });
        producer.init().await?;
        actor.end_ok(call, None);
        Ok(Holder { actor, producer })
    }

    /// Ends what the failed transaction left. Even a role's latest producer can be fenced, by a late request of its own.
    async fn recover(&self, holder: &mut Holder, error: TransactionError) -> Result<(), ProduceError> {
        match error {
            TransactionError::Abortable(ProduceError::Failed(error)) if is_forgotten(&error) => Err(error.into()),
            TransactionError::Refused(error) => Err(error.into()),
            _ => {
                if holder.producer.init().await.is_err() {
                    *holder = self.take_over().await.map_err(cannot_start)?;
                }
                Ok(())
            }
        }
    }
}

impl Holder {
    async fn begin(&mut self) -> Result<Open<'_>, TransactionError> {
        let number = self.actor.notebook.lock().next_serial() as history::Transaction;
        Ok(Open { actor: &self.actor, transaction: self.producer.begin().await?, number })
    }
}

impl Open<'_> {
    async fn write(&self, target: &TopicPartition, copy_of: Option<Value>) -> Result<(), TransactionError> {
        let actor = self.actor.on(target);
        let record = actor.new_record(MAX_VALUE_BYTES);
        let sent = actor.sending(std::slice::from_ref(&record));
        let call = actor.begin(Op::Produce(Produce { transaction: Some(self.number), copy_of, ..sent }));
        let delivery = self.transaction.send(records::to_send(&record, target)).await?;
        actor.end_ok(call, delivery.await.map_err(TransactionError::Abortable)?.offset);
        Ok(())
    }

    async fn commit_offset(&mut self, group: &str) -> Result<(), TransactionError> {
        let Actor { target, partition, notebook, .. } = self.actor;
        let (offset, transaction) = (notebook.lock().next_serial() as i64, Some(self.number));
        let commit =
            Commit { group: group.into(), partition: partition.clone(), offset, generation: None, transaction };
        let call = self.actor.begin(Op::Commit(commit));
        let offsets = Offsets::from([(target.clone(), offset.into())]);
        self.transaction.send_offsets(&Member::outside(group), &offsets).await?;
        self.actor.end_ok(call, None);
        Ok(())
    }

    async fn commit(self) -> Result<(), TransactionError> {
        let call = self.actor.begin(Op::EndTransaction { transaction: self.number, commit: true });
        let result = self.transaction.commit().await;
        match &result {
            Ok(()) => self.actor.end_ok(call, None),
            Err(error) => self.actor.end_with_error(call, error, matches!(error, CommitError::Failed(_))),
        }
        result.map_err(|(CommitError::Failed(cause) | CommitError::Unknown(cause))| cause)
    }

    async fn abort(self) -> Result<(), TransactionError> {
        let call = self.actor.begin(Op::EndTransaction { transaction: self.number, commit: false });
        self.transaction.abort().await?;
        self.actor.end_ok(call, None);
        Ok(())
    }
}

/// A partition has lost a producer's state, which no fault excuses.
fn is_forgotten(error: &Error) -> bool {
    matches!(error.code(), Some(OutOfOrderSequenceNumber | UnknownProducerId))
}

/// The client tries for ever, so nothing excuses a producer that cannot start.
fn cannot_start(error: TransactionError) -> ProduceError {
    Error::Protocol(error.to_string()).into()
}
