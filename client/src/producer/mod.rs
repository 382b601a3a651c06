//! Writing records, as Java's producer does.
//!
//! [`Producer::send`] copies a record into its partition's batch and returns. One task sends the batches, and tells each
//! record's [`Delivery`] what became of it. Everything that costs more than the copy is done once for a batch.
//!
//! In reading order:
//!
//! - `accumulator` holds the batches of every topic, within `buffer.memory`, and says which are ready for which broker.
//! - `queue` holds one partition's batches, and has the rules that keep them in order and free of duplicates.
//! - `sender` is the task. It alone waits for the network; the other two are state machines.
//! - `transaction` builds a transactional producer on all three.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use logboom_client::{Config, Producer, ProducerConfig, ProducerRecord};
//!
//! let mut config = ProducerConfig::default();
//! config.set("bootstrap.servers", "localhost:9092")?;
//! let producer = Producer::new(config)?;
//! let delivery = producer.send(ProducerRecord::to("orders").key("ada").value("2 oars")).await?;
//! println!("written at {:?}", delivery.await?.offset);
//! producer.close().await;
//! # Ok(()) }
//! ```

mod accumulator;
mod config;
mod delivery;
mod error;
mod partitioner;
mod queue;
mod record;
mod request;
mod sender;
mod sequence;
#[cfg(test)]
mod tests;
mod topic;
mod transaction;
mod typed;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use self::accumulator::{Accumulator, Appended};
pub use self::config::{Acks, ProducerConfig};
pub use self::delivery::{Acknowledgement, Delivery, Interceptor, RecordMetadata};
pub use self::error::ProduceError;
pub use self::partitioner::{Partitioner, RoundRobin, partition_for_key};
pub use self::record::ProducerRecord;
use self::sender::Sender;
pub use self::transaction::{CommitError, Transaction, TransactionError, TransactionalProducer};
pub use self::typed::TypedProducer;
use crate::env::Env;
use crate::{Client, ConfigError, Serializer};

/// Clones share their batches and connections. Once the last is dropped, what was sent is still delivered, for as long
/// as the runtime runs; [`Producer::close`] waits for that.
#[derive(Clone)]
pub struct Producer(Arc<Handle>);

struct Handle {
    client: Client,
    shared: Arc<Shared>,
    line: Line,
}

/// Where the callers and the sender meet.
struct Shared {
    config: Arc<ProducerConfig>,
    accumulator: Mutex<Accumulator>,
    /// Wakes the sender.
    work: Notify,
    /// Wakes the callers that wait for memory, metadata or a flush.
    progress: Notify,
}

impl Producer {
    /// Must be called within a tokio runtime. Connects to nothing until the first record.
    pub fn new(config: ProducerConfig) -> Result<Producer, ConfigError> {
        Producer::with_env(config, Env::real())
    }

    pub fn with_env(config: ProducerConfig, env: Env) -> Result<Producer, ConfigError> {
        if config.transactional_id.is_some() {
            let conflict = "transactional.id needs a transactional producer, and this one begins no transactions";
            return Err(ConfigError::Conflict(conflict.to_owned()));
        }
        Producer::start(config, env)
    }

    fn start(config: ProducerConfig, env: Env) -> Result<Producer, ConfigError> {
        let config = Arc::new(config.checked()?);
        let accumulator = Mutex::new(Accumulator::new(config.clone(), env.random.clone()));
        let client = Client::with_env(config.client.clone(), env);
        let shared = Arc::new(Shared { config, accumulator, work: Notify::new(), progress: Notify::new() });
        tokio::spawn(Sender::new(shared.clone(), client.clone()).run());
        Ok(Producer(Arc::new(Handle { client, shared, line: Line::default() })))
    }

    /// The producer's view of the cluster.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    pub fn with_serializers<K: Serializer, V: Serializer>(&self, keys: K, values: V) -> TypedProducer<K, V> {
        TypedProducer::new(self.clone(), keys, values)
    }

    /// Adds a record to a batch. It waits, for up to `max.block.ms`, only if the topic is not known yet or
    /// `buffer.memory` is full. After an error the record is not sent, but if the call is cancelled it may be.
    pub async fn send(&self, mut record: ProducerRecord<'_>) -> Result<Delivery, ProduceError> {
        let Handle { client, shared, line } = &*self.0;
        for interceptor in &shared.config.interceptors {
            interceptor.on_send(&mut record);
        }
        record.timestamp.get_or_insert_with(|| client.env().clock.unix_millis());
        let Appended { delivery, opened, filled } = match self.append(&mut record, line.is_empty()) {
            Err(obstacle) if obstacle.may_pass() => Box::pin(self.append_patiently(&mut record)).await?,
            // A refused topic is asked about again, in case the next record fares better.
            appended => appended.inspect_err(|_| shared.work.notify_one())?,
        };
        if opened || filled {
            shared.work.notify_one();
        }
        if filled {
            // The sender may share this thread, and a loop that only sends would never let it run.
            tokio::task::yield_now().await;
        }
        Ok(delivery)
    }

    /// Cuts lingering short, and waits until every record sent so far has been acknowledged or has failed.
    pub async fn flush(&self) {
        let shared = &self.0.shared;
        let mark = shared.accumulator.lock().hurry();
        shared.work.notify_one();
        loop {
            let progress = shared.progress.notified();
            if shared.accumulator.lock().has_reported_all_before(mark) {
                return;
            }
            progress.await;
        }
    }

    /// Refuses further records, from every clone, and flushes.
    pub async fn close(&self) {
        self.0.shared.close();
        self.flush().await;
    }

    /// Like [`Producer::close`], but fails whatever is still unacknowledged after `limit`.
    pub async fn close_within(&self, limit: Duration) {
        if timeout(limit, self.close()).await.is_err() {
            self.0.shared.accumulator.lock().fail_all(&ProduceError::Closed);
            self.flush().await;
        }
    }

    fn append(&self, record: &mut ProducerRecord<'_>, has_turn: bool) -> Result<Appended, ProduceError> {
        let Shared { config, accumulator, .. } = &*self.0.shared;
        if let (None, Some(partitioner)) = (record.partition, &config.partitioner) {
            let topic = accumulator.lock().metadata(&record.topic, Instant::now)?;
            record.partition = partitioner.partition(record, &topic);
        }
        accumulator.lock().append(record, has_turn, Instant::now)
    }

    async fn append_patiently(&self, record: &mut ProducerRecord<'_>) -> Result<Appended, ProduceError> {
        let Handle { shared, line, .. } = &*self.0;
        let deadline = Instant::now() + shared.config.max_block;
        let mut turn = None;
        loop {
            let progress = shared.progress.notified();
            let obstacle = match self.append(record, turn.is_some() || line.is_empty()) {
                Err(obstacle) if obstacle.may_pass() => obstacle,
                appended => return appended,
            };
            shared.work.notify_one();
            if matches!(obstacle, ProduceError::BufferFull) && turn.is_none() {
                turn = Some(timeout_at(deadline, line.join()).await.map_err(|_| obstacle)?);
            } else {
                timeout_at(deadline, progress).await.map_err(|_| obstacle)?;
            }
        }
    }
}

impl Shared {
    fn close(&self) {
        self.accumulator.lock().close();
        self.work.notify_one();
        self.progress.notify_waiters();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.close();
    }
}

/// The callers that wait for memory. They are served in order, so that small records cannot starve a large one.
#[derive(Default)]
struct Line {
    length: AtomicUsize,
    front: tokio::sync::Mutex<()>,
}

struct Place<'a>(&'a Line);

impl Line {
    fn is_empty(&self) -> bool {
        self.length.load(Ordering::Relaxed) == 0
    }

    /// Waits to reach the front, and stays there until the result is dropped.
    async fn join(&self) -> impl Send + '_ {
        self.length.fetch_add(1, Ordering::Relaxed);
        (Place(self), self.front.lock().await)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.length.fetch_sub(1, Ordering::Relaxed);
    }
}
