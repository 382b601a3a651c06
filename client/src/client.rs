//! Finding the right broker, and trying again.
//!
//! Leaders and coordinators are remembered until an attempt fails, and then looked up afresh from a broker picked
//! at random, so that no single stale or unreachable broker can hold the client for long.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use crate::env::Env;
use crate::error::only;
use crate::{Address, Connection, Error, text};

#[derive(Clone, Debug)]
pub struct Options {
    /// For connecting and agreeing on versions.
    pub connect_timeout: Duration,
    /// For one attempt at one request.
    pub request_timeout: Duration,
    /// How long a call goes on making new attempts. With zero it makes exactly one.
    pub retry_for: Duration,
    /// The pause between attempts starts at a sixteenth of this, and doubles.
    pub max_backoff: Duration,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            connect_timeout: Duration::from_secs(5),
            request_timeout: Duration::from_secs(30),
            retry_for: Duration::from_secs(120),
            max_backoff: Duration::from_millis(200),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: String,
    pub index: i32,
}

impl TopicPartition {
    pub fn new(topic: impl Into<String>, index: i32) -> TopicPartition {
        TopicPartition { topic: topic.into(), index }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// The way to a partition's leader, with what a request must say to be taken there.
#[derive(Clone)]
pub struct Leader {
    pub connection: Connection,
    pub topic_id: Uuid,
    pub epoch: i32,
}

/// A view of one cluster. Clones share one connection to each broker, so a long poll delays what follows it.
#[derive(Clone)]
pub struct Client {
    pub(crate) env: Env,
    pub(crate) options: Options,
    known: Arc<Mutex<Known>>,
}

#[derive(Default)]
struct Known {
    bootstrap: Vec<Address>,
    brokers: BTreeMap<i32, Address>,
    topics: BTreeMap<String, MetadataResponseTopic>,
    coordinators: BTreeMap<String, Address>,
    connections: BTreeMap<Address, Connection>,
}

impl Client {
    /// Connects to nothing until the first call. Panics if `bootstrap` is empty.
    pub fn new(env: Env, bootstrap: Vec<Address>, options: Options) -> Client {
        assert!(!bootstrap.is_empty(), "a client needs the address of at least one broker");
        Client { env, options, known: Arc::new(Mutex::new(Known { bootstrap, ..Known::default() })) }
    }

    /// A topic as some broker sees it now. Never creates it.
    pub async fn describe_topic(&self, topic: &str) -> Result<MetadataResponseTopic, Error> {
        self.retrying(|| self.look_up(topic)).await
    }

    /// Makes one attempt to reach a partition's leader.
    pub async fn leader(&self, partition: &TopicPartition) -> Result<Leader, Error> {
        let topic = self.topic(&partition.topic).await?;
        let state = topic.partitions.iter().find(|state| state.partition_index == partition.index);
        let state = state.ok_or(ResponseError::UnknownTopicOrPartition)?;
        let address = self.known.lock().brokers.get(&state.leader_id.0).cloned();
        let connection = self.connect(&address.ok_or(ResponseError::LeaderNotAvailable)?).await?;
        Ok(Leader { connection, topic_id: topic.topic_id, epoch: state.leader_epoch })
    }

    /// Makes one attempt to reach a group's coordinator.
    pub async fn coordinator(&self, group: &str) -> Result<Connection, Error> {
        let known = self.known.lock().coordinators.get(group).cloned();
        if let Some(address) = known {
            return self.connect(&address).await;
        }
        let request = FindCoordinatorRequest::default().with_coordinator_keys(vec![text(group)]);
        let found = only(self.ask_any(&request).await?.coordinators)?;
        Error::check(found.error_code, found.error_message.as_ref())?;
        let address = address(&found.host, found.port)?;
        self.known.lock().coordinators.insert(group.to_owned(), address.clone());
        self.connect(&address).await
    }

    /// Makes one attempt at a request that every broker can answer.
    pub async fn ask_any<R: Request>(&self, request: &R) -> Result<R::Response, Error> {
        let address = {
            let known = self.known.lock();
            let all: Vec<_> = known.bootstrap.iter().chain(known.brokers.values()).collect();
            all[self.env.random.next::<u32>() as usize % all.len()].clone()
        };
        self.ask(&self.connect(&address).await?, request).await
    }

    /// [`Connection::send`] with a timeout. A timeout closes the connection, since later replies wait behind this one.
    pub fn ask<R: Request>(
        &self,
        connection: &Connection,
        request: &R,
    ) -> impl Future<Output = Result<R::Response, Error>> + Send + use<R> {
        let after = self.options.request_timeout;
        let reply = timeout(after, connection.send(request));
        let connection = connection.clone();
        async move {
            reply.await.unwrap_or_else(|_| {
                connection.close();
                Err(Error::TimedOut { address: connection.address().clone(), after })
            })
        }
    }

    /// Repeats `attempt` while it fails in a retriable way, for up to [`Options::retry_for`].
    pub async fn retrying<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut retries = Retries::new(self);
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => retries.after(error).await?,
            }
        }
    }

    /// How long a broker may work on a request, leaving time for its answer to arrive.
    pub(crate) fn broker_timeout_ms(&self) -> i32 {
        (self.options.request_timeout.as_millis() * 3 / 4).try_into().unwrap_or(i32::MAX)
    }

    pub(crate) async fn topic(&self, topic: &str) -> Result<MetadataResponseTopic, Error> {
        let known = self.known.lock().topics.get(topic).cloned();
        match known {
            Some(topic) => Ok(topic),
            None => self.look_up(topic).await,
        }
    }

    async fn look_up(&self, topic: &str) -> Result<MetadataResponseTopic, Error> {
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(text(topic)))]))
            .with_allow_auto_topic_creation(false);
        let MetadataResponse { brokers, topics, error_code, .. } = self.ask_any(&request).await?;
        Error::check(error_code, None)?;
        let brokers = brokers.iter().map(|broker| Ok((broker.node_id.0, address(&broker.host, broker.port)?)));
        let mut known = self.known.lock();
        known.brokers = brokers.collect::<Result<_, Error>>()?;
        let found = only(topics)?;
        Error::check(found.error_code, None)?;
        known.topics.insert(topic.to_owned(), found.clone());
        Ok(found)
    }

    async fn connect(&self, address: &Address) -> Result<Connection, Error> {
        let open = self.known.lock().connections.get(address).filter(|connection| !connection.is_closed()).cloned();
        if let Some(connection) = open {
            return Ok(connection);
        }
        let after = self.options.connect_timeout;
        let opened = timeout(after, Connection::open(&self.env, address)).await;
        let connection = opened.map_err(|_| Error::TimedOut { address: address.clone(), after })??;
        self.known.lock().connections.insert(address.clone(), connection.clone());
        Ok(connection)
    }

    fn forget_routes(&self) {
        let mut known = self.known.lock();
        known.topics.clear();
        known.coordinators.clear();
    }
}

fn address(host: &str, port: i32) -> Result<Address, Error> {
    let port = port.try_into().map_err(|_| Error::Protocol(format!("a broker is said to listen on port {port}")))?;
    Ok(Address::new(host, port))
}

/// What is left of one call's patience.
pub(crate) struct Retries {
    client: Client,
    began: Instant,
    backoff: Duration,
}

impl Retries {
    pub(crate) fn new(client: &Client) -> Retries {
        Retries { client: client.clone(), began: Instant::now(), backoff: client.options.max_backoff / 16 }
    }

    /// Pauses before the next attempt, or gives the error back if there is to be none.
    pub(crate) async fn after(&mut self, error: Error) -> Result<(), Error> {
        self.client.forget_routes();
        if !error.is_retriable() || self.began.elapsed() >= self.client.options.retry_for {
            return Err(error);
        }
        tracing::debug!(%error, "trying again");
        sleep(self.backoff).await;
        self.backoff = (self.backoff * 2).min(self.client.options.max_backoff);
        Ok(())
    }
}
