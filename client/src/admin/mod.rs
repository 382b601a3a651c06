//! Managing a cluster: its topics, configs, groups, transactions and brokers.
//!
//! A call takes many items and gives a result for each, so one bad name spoils nothing else. Items that fail in a
//! retriable way are tried again, for up to `default.api.timeout.ms`. If a reply is lost, the next attempt may find
//! its work done, and report that the topic exists or is unknown.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use logboom_client::{Admin, ClientConfig, NewTopic};
//!
//! let admin = Admin::new(ClientConfig::new(vec!["localhost:9092".parse()?]));
//! let topics = [NewTopic::new("orders").partitions(6), NewTopic::new("audit").config("retention.ms", "-1")];
//! for (name, created) in admin.create_topics(&topics).await {
//!     println!("{name}: {created:?}");
//! }
//! # Ok(()) }
//! ```

mod cluster;
mod configs;
mod describe_topics;
mod features;
mod groups;
mod offsets;
mod partitions;
mod routes;
mod topics;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};

pub use cluster::{Broker, Cluster, Quorum, QuorumMember};
pub use configs::{ConfigChange, ConfigEntry, ConfigSource, Resource, ResourceKind, Synonym};
pub use describe_topics::{PartitionDescription, Reassignment, TopicDescription};
pub use features::{FeatureChange, Features};
use futures::{StreamExt, stream};
pub use groups::{GroupDescription, GroupListing, MemberDescription};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{BrokerId, TopicName};
pub use partitions::{Election, LogDir, StoredReplica};
pub use topics::{NewPartitions, NewTopic};
pub use transactions::{Abort, ActiveProducer, TransactionDescription, TransactionFilter, TransactionListing};

use crate::client::Retries;
use crate::env::Env;
use crate::error::only;
use crate::metadata::by_topic;
use crate::{Client, ClientConfig, Error, TopicPartition, known, text};

/// Keeps a request well within what a broker takes, and a controller commits, at once.
const MAX_ITEMS_IN_A_REQUEST: usize = 1000;
/// For items that each take a request of their own.
const MAX_REQUESTS_UNDERWAY: usize = 64;

/// A result for every item that was asked about.
pub type Each<K, T> = BTreeMap<K, Result<T, Error>>;

#[derive(Clone)]
pub struct Admin {
    client: Client,
}

impl From<Client> for Admin {
    /// Shares the client's connections, and its network and clock.
    fn from(client: Client) -> Admin {
        Admin { client }
    }
}

impl Admin {
    /// Connects to nothing until the first call.
    pub fn new(config: ClientConfig) -> Admin {
        Client::with_env(config, Env::real()).into()
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Hands `attempt` the items that have no final result yet.
    async fn each<K: Ord + Clone, T, F>(
        &self,
        items: impl IntoIterator<Item = K>,
        attempt: impl Fn(Vec<K>) -> F,
    ) -> Each<K, T>
    where
        F: Future<Output = Result<Each<K, T>, Error>>,
    {
        let mut pending = Vec::from_iter(BTreeSet::from_iter(items));
        let (mut results, mut retries) = (Each::new(), Retries::new(&self.client));
        loop {
            for batch in pending.chunks(MAX_ITEMS_IN_A_REQUEST) {
                results.extend(spread(batch, attempt(batch.to_vec()).await));
            }
            pending.retain(|item| results[item].as_ref().is_err_and(may_pass));
            let Some(error) = pending.first().and_then(|item| results[item].as_ref().err().cloned()) else { break };
            if retries.after(error).await.is_err() {
                break;
            }
        }
        results
    }

    /// [`Admin::each`], for an `attempt` at a single item.
    async fn each_alone<K: Ord + Clone, T, F>(
        &self,
        items: impl IntoIterator<Item = K>,
        attempt: impl Fn(K) -> F,
    ) -> Each<K, T>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let attempt = &attempt;
        self.each(items, |batch| async move {
            let attempts = stream::iter(batch).map(|item| async move { (item.clone(), attempt(item).await) });
            Ok(attempts.buffer_unordered(MAX_REQUESTS_UNDERWAY).collect().await)
        })
        .await
    }
}

/// One result for each of `items`, whatever the reply holds. A request that fails as a whole fails for each.
fn spread<K: Ord + Clone, T>(items: &[K], mut reply: Result<Each<K, T>, Error>) -> Each<K, T> {
    let mut result = |item| match &mut reply {
        Ok(results) => results.remove(item).unwrap_or_else(|| Err(Error::protocol("a reply left out an item"))),
        Err(error) => Err(error.clone()),
    };
    items.iter().map(|item| (item.clone(), result(item))).collect()
}

/// The result of a call about one item.
pub fn single<K, T>(results: Each<K, T>) -> Result<T, Error> {
    only(results.into_values().collect())?
}

fn may_pass(error: &Error) -> bool {
    use ResponseError::*;
    match error.code() {
        // A producer waits for a topic or a leader to appear. To an administrator, their absence is the answer.
        Some(UnknownTopicOrPartition | LeaderNotAvailable) => false,
        Some(ElectionNotNeeded | PreferredLeaderNotAvailable | EligibleLeadersNotAvailable) => false,
        _ => error.is_retriable(),
    }
}

/// Partitions as most requests name them.
fn indexes(partitions: &[TopicPartition]) -> impl Iterator<Item = (TopicName, Vec<i32>)> {
    let topics = by_topic(partitions.iter().map(|partition| (partition, partition.index)));
    topics.into_iter().map(|(topic, indexes)| (text(topic), indexes))
}

fn owned(names: &[impl AsRef<str>]) -> Vec<String> {
    names.iter().map(|name| name.as_ref().to_owned()).collect()
}

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}
