//! Ways to call a cluster that is going through faults. None of them writes in a history.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use kafka_protocol::ResponseError::{self, InvalidReplicationFactor, TopicAlreadyExists, UnknownTopicId};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use logboom_client::config::Backoff;
use logboom_client::env::{Env, Listener, Network, Stream};
use logboom_client::{
    Acks, Address, Client, ClientConfig, Error, Isolation, Leader, NewTopic, Position, ProduceError, Producer,
    ProducerConfig, ProducerRecord, TopicPartition, text,
};
use uuid::Uuid;

use super::records::{self, Record};

pub const LONG_POLL: Duration = Duration::from_millis(500);
/// Within the client's own timeout.
pub const BROKER_TIMEOUT_MS: i32 = 1500;

/// A client that notices a failure quickly and never gives up. Its caller sets the bound.
pub fn prompt(bootstrap: Vec<Address>) -> ClientConfig {
    let backoff = Backoff { first: Duration::from_micros(2500), max: Duration::from_millis(40) };
    ClientConfig {
        connection_setup_timeout: Duration::from_secs(1),
        request_timeout: Duration::from_secs(2),
        default_api_timeout: Duration::MAX,
        retry_backoff: backoff,
        reconnect_backoff: backoff,
        ..ClientConfig::new(bootstrap)
    }
}

/// A producer with the client's settings, which tries for as long as the client does, and at least once.
pub fn producer_config(client: &Client) -> ProducerConfig {
    let client = client.config().clone();
    let patience = client.default_api_timeout.max(client.request_timeout);
    let (linger, delivery_timeout) = (Duration::ZERO, Some(patience));
    ProducerConfig { client, linger, delivery_timeout, max_block: patience, ..ProducerConfig::default() }
}

/// Surroundings in which every address leads to one node, so that a client asks it what only another should answer.
pub fn aimed_at(node: Address, env: &Env) -> Env {
    struct Aimed {
        node: Address,
        network: Arc<dyn Network>,
    }

    impl Network for Aimed {
        fn connect<'a>(&'a self, _: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
            self.network.connect(&self.node)
        }

        fn listen<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
            self.network.listen(address)
        }
    }

    Env { network: Arc::new(Aimed { node, network: env.network.clone() }), ..env.clone() }
}

/// Repeats `probe` until it returns something.
pub async fn poll<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    loop {
        match probe().await {
            Some(found) => return found,
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

pub async fn create(client: &Client, topic: NewTopic) -> Result<(), Error> {
    place(TopicAlreadyExists, || async { client.create_topic(topic.clone()).await.map(drop) }).await
}

/// Makes a change that places replicas. `done` means that an earlier attempt, whose reply was lost, did the work.
pub async fn place<F: Future<Output = Result<(), Error>>>(
    done: ResponseError,
    attempt: impl Fn() -> F,
) -> Result<(), Error> {
    loop {
        match attempt().await {
            Err(error) if error.code() == Some(done) => return Ok(()),
            // As in Kafka, this is the answer while too few brokers are up.
            Err(error) if error.code() == Some(InvalidReplicationFactor) => tokio::time::sleep(LONG_POLL / 5).await,
            result => return result,
        }
    }
}

/// Writes one batch with `acks=all`, and returns its base offset.
pub async fn write(client: &Client, partition: &TopicPartition, values: &[&str]) -> Result<i64, ProduceError> {
    let config = ProducerConfig { batch_size: usize::MAX, ..producer_config(client) };
    let producer = Producer::with_env(config, client.env().clone()).map_err(Error::from)?;
    let mut deliveries = Vec::new();
    for value in values {
        let record = ProducerRecord::to(&partition.topic).partition(partition.index).value(value);
        deliveries.push(producer.send(record).await?);
    }
    let written = futures::future::try_join_all(deliveries).await?;
    written.first().and_then(|first| first.offset).ok_or(ProduceError::InDoubt)
}

/// Sends an encoded batch once, with `acks=all`, and returns its base offset.
pub async fn produce(client: &Client, leader: &Leader, partition: &TopicPartition, batch: Bytes) -> Result<i64, Error> {
    let data = PartitionProduceData::default().with_index(partition.index).with_records(Some(batch));
    let topic = TopicProduceData::default().with_name(text(&partition.topic)).with_topic_id(leader.topic_id);
    let request = ProduceRequest::default()
        .with_acks(Acks::All as i16)
        .with_timeout_ms(BROKER_TIMEOUT_MS)
        .with_topic_data(vec![topic.with_partition_data(vec![data])]);
    let written = only(only(client.ask(&leader.connection, &request).await?.responses)?.partition_responses)?;
    Error::check(written.error_code, None).map(|()| written.base_offset)
}

/// A partition from its start to its high watermark.
pub async fn read_all(client: &Client, partition: &TopicPartition) -> Result<Vec<Record>, Error> {
    let start = client.list_offset(partition, Position::Earliest).await?;
    let end = client.list_offset(partition, Position::Latest).await?;
    let (mut log, mut next) = (Vec::new(), start);
    while next < end {
        let fetched = Fetch::from(next).ask(client, partition).await?;
        log.extend(fetched.records);
        next = fetched.next;
    }
    Ok(log)
}

/// One Fetch request. Unlike a consumer, it reads nothing ahead and hides nothing that the broker returns.
#[derive(Clone, Copy)]
pub struct Fetch {
    pub offset: i64,
    pub max_bytes: i32,
    pub max_wait: Duration,
    pub isolation: Isolation,
    /// Whichever topic has the name, unless this is given.
    pub topic_id: Option<Uuid>,
}

pub struct Fetched {
    /// None if none arrived within `max_wait`.
    pub records: Vec<Record>,
    /// The size of their batches.
    pub bytes: u64,
    /// Where to go on. Markers, aborted records and compaction may put it past the last record.
    pub next: i64,
}

impl From<i64> for Fetch {
    fn from(offset: i64) -> Fetch {
        Fetch { offset, max_bytes: 1 << 20, max_wait: LONG_POLL, isolation: Isolation::ReadUncommitted, topic_id: None }
    }
}

impl Fetch {
    pub async fn ask(self, client: &Client, partition: &TopicPartition) -> Result<Fetched, Error> {
        let attempt = || async {
            let leader = leader_of(client, partition, self.topic_id).await?;
            let wanted = FetchPartition::default()
                .with_partition(partition.index)
                .with_current_leader_epoch(leader.epoch)
                .with_fetch_offset(self.offset)
                .with_partition_max_bytes(self.max_bytes);
            let topic = FetchTopic::default().with_topic(text(&partition.topic)).with_topic_id(leader.topic_id);
            let request = FetchRequest::default()
                .with_max_wait_ms(self.max_wait.as_millis() as i32)
                .with_min_bytes(1)
                .with_isolation_level(self.isolation as i8)
                .with_topics(vec![topic.with_partitions(vec![wanted])]);
            let reply = client.ask(&leader.connection, &request).await?;
            Error::check(reply.error_code, None)?;
            let read = only(only(reply.responses)?.partitions)?;
            Error::check(read.error_code, None).map(|()| read)
        };
        let read = client.retrying(attempt).await?;
        let aborted =
            read.aborted_transactions.iter().flatten().map(|it| (it.producer_id.0, it.first_offset)).collect();
        let batches = read.records.unwrap_or_default();
        let next =
            records::batches(batches.clone()).last().and_then(|last| records::end_of(&last)).unwrap_or(self.offset);
        let bytes = records::batches(batches.clone()).map(|batch| batch.len() as u64).sum();
        let mut records = records::delivered(records::decode(batches)?, aborted);
        // The first batch comes whole, even if the offset lies inside it.
        records.drain(..records.iter().take_while(|record| record.offset < self.offset).count());
        Ok(Fetched { records, bytes, next })
    }
}

/// Makes one attempt to reach the leader, of the topic with this id if one is given.
pub async fn leader_of(client: &Client, partition: &TopicPartition, id: Option<Uuid>) -> Result<Leader, Error> {
    let leader = client.leader(partition).await?;
    if id.is_some_and(|id| id != leader.topic_id) { Err(UnknownTopicId.into()) } else { Ok(leader) }
}

/// The entry of a reply to a request that named one topic or partition.
pub fn only<T>(entries: Vec<T>) -> Result<T, Error> {
    entries.into_iter().next().ok_or_else(|| Error::Protocol("the reply leaves out what was asked for".to_owned()))
}
