//! A node's configuration, under Kafka's names.
//!
//! The file, the variables and the flags each become [`Properties`], and are laid over one another in that order.
//! [`check`] holds the result against the [`table`] of settings, and [`Config`] is what that comes to. While
//! the cluster runs, the metadata adds [`layers`] over it.

mod check;
mod environment;
mod group;
mod layers;
mod network;
mod properties;
#[cfg(test)]
mod reference;
mod settings;
mod table;
#[cfg(test)]
mod tests;
mod topic;

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
pub(crate) use check::{Ignored, protection};
pub use group::ConsumerTimers;
pub(crate) use layers::{Source, Value};
use logboom_raft::cluster::Configs;
use logboom_raft::{ClusterId, NodeId, Seeds, Tuning};
use logboom_storage::{Base64Uuid, StoreOptions};
pub(crate) use network::{Listener, Network, PeerPort, seeds_of, voters};
pub use properties::Properties;
pub(crate) use settings::{Kind, Setting, items};
pub(crate) use table::SETTINGS;
pub(crate) use topic::TopicSettings;

use crate::groups::{Assignor, ConsumerConfig, GroupConfig};
use crate::repair::ScrubPace;
use crate::transactions::TransactionConfig;

pub struct Config {
    /// Peers off loopback must prove that they know it.
    pub secret: Option<Vec<u8>>,
    pub store: StoreOptions,
    pub quorum: Tuning,
    /// Replaces every topic's `segment.bytes`, so that a simulation can have segments smaller than Kafka allows.
    pub segment_bytes_override: Option<u64>,
    /// The most clients that there are file descriptors for, whatever `max.connections` says.
    pub max_connections: usize,

    pub node: NodeId,
    /// The only cluster that this node may found or join.
    pub cluster: Option<ClusterId>,
    pub is_broker: bool,
    pub may_vote: bool,
    pub data_dir: PathBuf,

    pub(crate) network: Network,
    pub(crate) rack: Option<String>,
    /// Whether consumers are sent to followers in their own rack.
    pub(crate) rack_aware_reads: bool,

    pub(crate) auto_create_topics: bool,
    pub(crate) delete_topics: bool,
    pub(crate) default_partitions: i32,
    pub(crate) default_replication_factor: Option<i16>,

    pub(crate) max_request_bytes: usize,
    pub(crate) max_idle: Duration,
    pub(crate) max_fetch_bytes: usize,
    pub(crate) max_fetch_sessions: usize,
    pub(crate) replica_lag_time_max: Duration,
    pub(crate) leader_rebalance_interval: Option<Duration>,
    pub(crate) retention_check_interval: Duration,
    pub(crate) scrub: ScrubPace,
    pub(crate) groups: GroupConfig,
    pub(crate) transactions: TransactionConfig,

    /// The known settings that were given, checked.
    pub(crate) file: Configs,
}

impl Config {
    pub const DEFAULT_LISTENERS: &str = "PLAINTEXT://127.0.0.1:9092";

    pub fn seeds(&self) -> &Seeds {
        &self.network.seeds
    }

    /// Refuses peers off loopback that would have nothing to prove.
    pub fn check_secret(&self) -> Result<()> {
        match self.network.remote_peer_address() {
            Some(address) if self.secret.is_none() => bail!(
                "the peer address {address} is not on loopback, so the nodes need a shared secret; make one with \
                 `openssl rand -base64 32`, and give it to every node in LOGBOOM_CLUSTER_SECRET or cluster.secret.file"
            ),
            _ => Ok(()),
        }
    }

    pub fn new(properties: Properties) -> Result<Config> {
        let checked = check::check(&properties)?;
        let file = File(&checked);
        let has_peers = !(file.text("controller.quorum.voters").is_empty()
            && file.text("controller.quorum.bootstrap.servers").is_empty());
        let node = file.optional("node.id").or(file.optional("broker.id")).or((!has_peers).then_some(1));
        let node = NodeId(node.context("a node with peers needs an id; set node.id, or pass --node-id")?);
        let has_role = |role: &str| items(file.text("process.roles")).any(|item| item == role);
        let (is_broker, may_vote) = (has_role("broker"), has_role("controller"));

        let network = Network::new(file, node)?;
        ensure!(is_broker || may_vote, "process.roles is empty; name broker, controller or both");
        ensure!(
            !is_broker || !network.listeners.is_empty(),
            "a broker needs a listener for clients; add one to listeners"
        );
        let votes = match &network.seeds {
            Seeds::Voters(voters) => voters.contains_key(&node),
            Seeds::Bootstrap(_) => false,
            Seeds::Alone => true,
        };
        ensure!(
            may_vote || !votes,
            "node {node} would have to vote, but process.roles lacks controller; add it, or list other voters"
        );
        let data_dir = match items(file.optional_text("log.dirs").unwrap_or_default()).collect::<Vec<_>>()[..] {
            [] if checked.contains_key("log.dirs") => bail!("log.dirs or --data-dir is empty; name a directory"),
            [] => file.text("log.dir"),
            [only] => only,
            _ => bail!("log.dirs names several directories, and Logboom uses one; name just one"),
        };
        ensure!(!data_dir.is_empty(), "log.dir is empty; name a directory");
        ensure!(
            file.text("log.retention.ms") != "0",
            "a log retention of 0 would delete every record; write -1 to keep them for ever"
        );
        let assignors: Vec<_> = items(file.text("group.consumer.assignors")).filter_map(Assignor::named).collect();
        ensure!(!assignors.is_empty(), "group.consumer.assignors is empty; name uniform, range or both");
        let migration = file.text("group.consumer.migration.policy");

        let millis = |name: &str| Duration::from_millis(file.get(name));
        let rebalance_interval = Duration::from_secs(file.get("leader.imbalance.check.interval.seconds"));
        Ok(Config {
            secret: None,
            store: StoreOptions::default(),
            quorum: Tuning::default(),
            segment_bytes_override: None,
            node,
            cluster: file.optional("cluster.id").map(|Base64Uuid(id)| ClusterId(id)),
            is_broker,
            may_vote,
            network,
            data_dir: data_dir.into(),
            rack: file.optional_text("broker.rack").filter(|rack| !rack.is_empty()).map(String::from),
            rack_aware_reads: file.optional_text("replica.selector.class") == Some(table::RACK_SELECTOR),
            auto_create_topics: file.get("auto.create.topics.enable"),
            delete_topics: file.get("delete.topic.enable"),
            default_partitions: file.get("num.partitions"),
            default_replication_factor: file.optional("default.replication.factor"),
            max_request_bytes: file.get("socket.request.max.bytes"),
            max_connections: i32::MAX as usize,
            max_idle: file.optional("connections.max.idle.ms").map_or(Duration::MAX, Duration::from_millis),
            max_fetch_bytes: file.get("fetch.max.bytes"),
            max_fetch_sessions: file.get("max.incremental.fetch.session.cache.slots"),
            replica_lag_time_max: millis("replica.lag.time.max.ms"),
            leader_rebalance_interval: file.get::<bool>("auto.leader.rebalance.enable").then_some(rebalance_interval),
            retention_check_interval: millis("log.retention.check.interval.ms"),
            scrub: ScrubPace {
                interval: millis("log.scrub.interval.ms"),
                bytes_per_second: file.get("log.scrub.bytes.per.second"),
            },
            groups: GroupConfig {
                min_session_timeout: millis("group.min.session.timeout.ms"),
                max_session_timeout: millis("group.max.session.timeout.ms"),
                initial_rebalance_delay: millis("group.initial.rebalance.delay.ms"),
                max_size: file.get("group.max.size"),
                offset_metadata_max_bytes: file.get("offset.metadata.max.bytes"),
                offsets_retention: file.optional("offsets.retention.minutes").map(Duration::from_mins),
                retention_check_interval: millis("offsets.retention.check.interval.ms"),
                consumer: ConsumerConfig {
                    max_size: file.get("group.consumer.max.size"),
                    assignors,
                    may_upgrade: matches!(migration, "bidirectional" | "upgrade"),
                    may_downgrade: matches!(migration, "bidirectional" | "downgrade"),
                },
                consumer_timers: ConsumerTimers {
                    session_timeout: millis("group.consumer.session.timeout.ms"),
                    heartbeat_interval: millis("group.consumer.heartbeat.interval.ms"),
                    assignment_interval: millis("group.consumer.assignment.interval.ms"),
                },
            },
            transactions: TransactionConfig {
                max_timeout_ms: file.get("transaction.max.timeout.ms"),
                id_expiration_ms: file.get("transactional.id.expiration.ms"),
                check_interval: millis("transaction.abort.timed.out.transaction.cleanup.interval.ms"),
            },
            file: checked,
        })
    }
}

/// Checked settings, with their defaults behind them.
#[derive(Clone, Copy)]
struct File<'a>(&'a Configs);

impl<'a> File<'a> {
    fn optional_text(self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(String::as_str).or(Setting::of_broker(name).expect("the setting is in the table").default)
    }

    fn text(self, name: &str) -> &'a str {
        self.optional_text(name).expect("the setting has a default")
    }

    fn optional<T: FromStr>(self, name: &str) -> Option<T> {
        self.optional_text(name)?.parse().ok()
    }

    fn get<T: FromStr>(self, name: &str) -> T {
        self.optional(name).expect("the setting has a default, and its value was checked")
    }
}
