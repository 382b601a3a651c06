//! Finding the right broker, and trying again.
//!
//! Routes are trusted until an attempt fails. Then they are looked up afresh from a broker picked at random, so that
//! no single stale or unreachable broker can hold the client for long.

mod silence;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataResponse};
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use crate::env::Env;
use crate::error::only;
use crate::metadata::advertised;
use crate::pool::Pool;
use crate::{Address, ClientConfig, Connection, Error, Metadata, TopicPartition, Topics, text};

/// How long [`Client::reach`] waits. It lets a lost SYN be sent twice more.
const FIRST_CONTACT: Duration = Duration::from_secs(4);
/// How long a broker is tried last once it is no longer listed. The list may be from one that is itself cut off.
const DEMOTION: Duration = Duration::from_secs(3);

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
    config: Arc<ClientConfig>,
    pool: Pool,
    routes: Arc<Mutex<Routes>>,
}

/// What a coordinator's key names, as FindCoordinator numbers it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Coordinated {
    Group = 0,
    Transaction = 1,
}

#[derive(Default)]
struct Routes {
    metadata: Arc<Metadata>,
    coordinators: BTreeMap<(Coordinated, String), Address>,
    /// Who gets the requests that any broker can answer.
    favourite: Option<Address>,
    last_failure: Option<Instant>,
    /// Where brokers were that the cluster has stopped listing, and since when.
    unlisted: BTreeMap<Address, Instant>,
    /// When the brokers were last listed.
    last_listing: Option<Instant>,
    last_roll_call: Option<Instant>,
}

impl Routes {
    fn learn(&mut self, asked: Topics<'_>, reply: MetadataResponse, now: Instant) -> Result<(), Error> {
        let before: Vec<Address> = self.metadata.brokers.values().cloned().collect();
        Arc::make_mut(&mut self.metadata).learn(asked, reply, now)?;
        self.unlisted.extend(before.into_iter().map(|address| (address, now)));
        for listed in self.metadata.brokers.values() {
            self.unlisted.remove(listed);
        }
        self.last_listing = Some(now);
        Ok(())
    }

    /// Those to try last.
    fn demoted(&self, now: Instant) -> BTreeSet<Address> {
        self.unlisted.iter().filter(|(_, since)| now < **since + DEMOTION).map(|(address, _)| address.clone()).collect()
    }

    /// Whether a list that arrived after `time` lacks this broker. An older one may be from before its return.
    fn is_missing_after(&self, address: &Address, time: Instant) -> bool {
        self.last_listing > Some(time) && self.unlisted.contains_key(address)
    }
}

impl Client {
    /// Connects to nothing until the first call.
    pub fn new(config: ClientConfig) -> Client {
        Client::with_env(config, Env::real())
    }

    pub fn with_env(config: ClientConfig, env: Env) -> Client {
        let config = Arc::new(config);
        Client { pool: Pool::new(env.clone(), config.clone()), env, config, routes: Arc::default() }
    }

    /// A client that shares what this one knows, but has connections of its own.
    pub fn separate(&self) -> Client {
        Client { pool: Pool::new(self.env.clone(), self.config.clone()), ..self.clone() }
    }

    pub fn config(&self) -> &ClientConfig {
        &self.config
    }

    pub fn env(&self) -> &Env {
        &self.env
    }

    /// What is known now, without asking.
    pub fn metadata(&self) -> Arc<Metadata> {
        self.routes.lock().metadata.clone()
    }

    /// Makes one attempt to learn of the brokers and of these topics.
    pub async fn refresh(&self, topics: Topics<'_>) -> Result<Arc<Metadata>, Error> {
        self.refresh_without(topics, None).await
    }

    async fn refresh_without(&self, topics: Topics<'_>, without: Option<&Address>) -> Result<Arc<Metadata>, Error> {
        let reply = self.look_up(&topics.request(), without).await;
        let mut routes = self.routes.lock();
        // Whoever asks again was not helped by this answer, so the next comes from a fresh draw.
        if !routes.metadata.topics.is_empty() || !routes.metadata.refusals.is_empty() {
            routes.favourite = None;
        }
        routes.learn(topics, reply?, Instant::now())?;
        Ok(routes.metadata.clone())
    }

    /// Metadata that has an answer for each of these topics. Asks only if what is known is missing or in doubt.
    pub async fn metadata_of<'a>(&self, topics: impl IntoIterator<Item = &'a str>) -> Result<Arc<Metadata>, Error> {
        let (known, last_failure) = {
            let routes = self.routes.lock();
            (routes.metadata.clone(), routes.last_failure)
        };
        let trusted = |at: Instant| Some(at) > last_failure && at.elapsed() < self.config.metadata_max_age;
        let doubtful = topics.into_iter().filter(|&name| !known.topic(name).is_ok_and(|topic| trusted(topic.fetched)));
        let mut doubtful: Vec<_> = doubtful.map(str::to_owned).collect();
        doubtful.dedup();
        if doubtful.is_empty() { Ok(known) } else { self.refresh(Topics::Existing(&doubtful)).await }
    }

    /// A topic as some broker sees it now. Never creates it.
    pub async fn describe_topic(&self, topic: &str) -> Result<MetadataResponseTopic, Error> {
        let request = Topics::Existing(&[topic.to_owned()]).request();
        self.retrying(|| async {
            let found = only(self.look_up(&request, None).await?.topics)?;
            Error::check(found.error_code, None).map(|()| found)
        })
        .await
    }

    /// Makes first contact, for callers with a person waiting: it fails within seconds, and names every address.
    pub async fn reach(&self) -> Result<(), Error> {
        let contact = timeout(FIRST_CONTACT, self.retrying(|| self.any())).await;
        let failure = |address: &Address| {
            self.pool.failure(address).unwrap_or(Error::TimedOut { address: address.clone(), after: FIRST_CONTACT })
        };
        let unreachable = |_| Error::Unreachable(self.config.bootstrap_servers.iter().map(failure).collect());
        contact.map_err(unreachable)?.map(drop)
    }

    /// Makes one attempt to reach any broker, moving on from those that are dead or silent.
    pub async fn any(&self) -> Result<Connection, Error> {
        self.any_but(&[]).await
    }

    async fn any_but(&self, passed_over: &[Address]) -> Result<Connection, Error> {
        let (metadata, favourite, demoted) = {
            let routes = self.routes.lock();
            (routes.metadata.clone(), routes.favourite.clone(), routes.demoted(Instant::now()))
        };
        // The bootstrap addresses stay in the draw, for when every known broker has moved (KIP-899).
        let mut addresses: Vec<_> = self.config.bootstrap_servers.iter().chain(metadata.brokers.values()).collect();
        addresses.sort();
        addresses.dedup();
        addresses.retain(|address| !passed_over.contains(address));
        addresses.sort_by_cached_key(|&address| {
            (demoted.contains(address), Some(address) != favourite.as_ref(), self.env.random.next::<u32>())
        });
        let connection = self.pool.connect_to_first(&addresses).await?;
        self.routes.lock().favourite = Some(connection.address().clone());
        Ok(connection)
    }

    /// Makes one attempt to reach an address.
    pub async fn connect(&self, address: &Address) -> Result<Connection, Error> {
        self.unless_fenced(address, self.pool.connect(address)).await?
    }

    /// Makes one attempt to reach a broker.
    pub async fn broker(&self, id: i32) -> Result<Connection, Error> {
        let mut metadata = self.metadata();
        if !metadata.brokers.contains_key(&id) {
            metadata = self.refresh(Topics::Existing(&[])).await?;
        }
        self.connect(metadata.brokers.get(&id).ok_or(ResponseError::LeaderNotAvailable)?).await
    }

    /// Makes one attempt to reach a partition's leader.
    pub async fn leader(&self, partition: &TopicPartition) -> Result<Leader, Error> {
        let metadata = self.metadata_of([partition.topic.as_str()]).await?;
        let (topic, state) = metadata.partition(partition)?;
        let connection = self.broker(state.leader.ok_or(ResponseError::LeaderNotAvailable)?).await?;
        Ok(Leader { connection, topic_id: topic.id, epoch: state.leader_epoch })
    }

    /// Makes one attempt to reach a group's coordinator.
    pub async fn coordinator(&self, group: &str) -> Result<Connection, Error> {
        self.coordinator_of(Coordinated::Group, group).await
    }

    /// Makes one attempt to reach the coordinator of a transactional id.
    pub async fn transaction_coordinator(&self, id: &str) -> Result<Connection, Error> {
        self.coordinator_of(Coordinated::Transaction, id).await
    }

    async fn coordinator_of(&self, kind: Coordinated, name: &str) -> Result<Connection, Error> {
        let key = (kind, name.to_owned());
        let known = self.routes.lock().coordinators.get(&key).cloned();
        if let Some(address) = known {
            return self.connect(&address).await;
        }
        let request =
            FindCoordinatorRequest::default().with_key_type(kind as i8).with_coordinator_keys(vec![text(name)]);
        let found = only(self.look_up(&request, None).await?.coordinators)?;
        Error::check(found.error_code, found.error_message.as_ref())?;
        let address = advertised(&found.host, found.port)?;
        self.routes.lock().coordinators.insert(key, address.clone());
        self.connect(&address).await
    }

    /// Makes one attempt at a request that every broker can answer.
    pub async fn ask_any<R: Request>(&self, request: &R) -> Result<R::Response, Error> {
        self.ask(&self.any().await?, request).await
    }

    /// [`Client::ask_within`] the request timeout.
    pub fn ask<R: Request>(
        &self,
        connection: &Connection,
        request: &R,
    ) -> impl Future<Output = Result<R::Response, Error>> + Send + use<R> {
        self.ask_within(connection, request, self.config.request_timeout)
    }

    /// [`Connection::send`] with a timeout, which ends early if the broker is silent and has been fenced. A timeout
    /// closes the connection, since later replies wait behind this one.
    pub fn ask_within<R: Request>(
        &self,
        connection: &Connection,
        request: &R,
        after: Duration,
    ) -> impl Future<Output = Result<R::Response, Error>> + Send + use<R> {
        self.or_close(connection, after, connection.send(request))
    }

    /// Repeats `attempt` while it fails in a retriable way, for up to `default.api.timeout.ms`.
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

    /// Has leaders and coordinators looked up again before their next use. For callers that do their own retrying.
    pub fn doubt_routes(&self) {
        let mut routes = self.routes.lock();
        routes.coordinators.clear();
        routes.favourite = None;
        routes.last_failure = Some(Instant::now());
    }

    /// How long a broker may work on a request, leaving time for its answer to arrive.
    pub(crate) fn broker_timeout_ms(&self) -> i32 {
        millis(self.config.request_timeout / 4 * 3)
    }

    /// The pause before a request is tried again, after this many failures in a row.
    pub(crate) fn backoff(&self, failures: u32) -> Duration {
        self.config.retry_backoff.after(failures, self.env.random.next())
    }

    /// Prepares for another attempt after this error, and returns the pause before it.
    pub(crate) fn recover_from(&self, error: &Error, failures: u32) -> Duration {
        if error.code() != Some(ResponseError::ConcurrentTransactions) {
            self.doubt_routes();
        }
        self.config.backoff_for(error).after(failures, self.env.random.next())
    }
}

/// A duration as requests carry it.
pub(crate) fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

/// What is left of one call's patience.
pub(crate) struct Retries {
    client: Client,
    began: Instant,
    patience: Duration,
    failures: u32,
}

impl Retries {
    pub(crate) fn new(client: &Client) -> Retries {
        Retries::within(client, client.config.default_api_timeout)
    }

    pub(crate) fn within(client: &Client, patience: Duration) -> Retries {
        Retries { client: client.clone(), began: Instant::now(), patience, failures: 0 }
    }

    /// Pauses before the next attempt, or gives the error back if there is to be none.
    pub(crate) async fn after(&mut self, error: Error) -> Result<(), Error> {
        self.failures = self.failures.saturating_add(1);
        let pause = self.client.recover_from(&error, self.failures);
        if !error.is_retriable() || self.began.elapsed() >= self.patience {
            return Err(error);
        }
        tracing::debug!(%error, "trying again");
        sleep(pause).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::metadata_response::MetadataResponseBroker;

    use super::*;

    fn hear(routes: &mut Routes, brokers: &[i32], now: Instant) {
        let at_port = |&id: &i32| MetadataResponseBroker::default().with_node_id(id.into()).with_port(id);
        let brokers = brokers.iter().map(at_port).map(|broker| broker.with_host(text("broker"))).collect();
        routes.learn(Topics::Existing(&[]), MetadataResponse::default().with_brokers(brokers), now).unwrap();
    }

    #[test]
    fn a_broker_that_lists_only_itself_cannot_keep_the_others_last() {
        let (mut routes, start) = (Routes::default(), Instant::now());
        hear(&mut routes, &[1, 2], start);
        hear(&mut routes, &[1], start);
        assert_eq!(routes.demoted(start), [Address::new("broker", 2)].into());
        hear(&mut routes, &[1], start + DEMOTION);
        assert!(routes.demoted(start + DEMOTION).is_empty());
    }

    #[test]
    fn only_a_list_that_is_newer_than_a_wait_ends_it() {
        let (mut routes, start, second) = (Routes::default(), Instant::now(), Address::new("broker", 2));
        let [began, later] = [1, 2].map(|seconds| start + Duration::from_secs(seconds));
        hear(&mut routes, &[1, 2], start);
        hear(&mut routes, &[1], start);
        assert!(!routes.is_missing_after(&second, began));
        hear(&mut routes, &[1], later);
        assert!(routes.is_missing_after(&second, began));
        hear(&mut routes, &[1, 2], later);
        assert!(!routes.is_missing_after(&second, began));
    }
}
