//! The producer's settings.

use std::sync::Arc;
use std::time::Duration;

use logboom_storage::Compression;

use super::sequence::MAX_IN_FLIGHT;
use super::{Interceptor, Partitioner, RoundRobin};
use crate::config::{FOREVER, Setting, boolean, id, interval, millis, number, one_of};
use crate::{ClientConfig, Config, ConfigError};

const DEFAULT_DELIVERY_TIMEOUT: Duration = Duration::from_secs(120);
const INT: usize = i32::MAX as usize;

/// Who must hold a batch before it counts as delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// Nobody: it only has to be written to the socket.
    None = 0,
    Leader = 1,
    /// Every in-sync replica.
    All = -1,
}

#[derive(Clone)]
pub struct ProducerConfig {
    pub client: ClientConfig,
    /// `acks`
    pub acks: Acks,
    /// `enable.idempotence`. With `None` it is on unless `acks` or `retries` rules it out.
    pub idempotence: Option<bool>,
    /// `retries`: how often a batch is sent again. `delivery.timeout.ms` is the better limit.
    pub retries: u32,
    /// `max.in.flight.requests.per.connection`
    pub max_in_flight: usize,
    /// `delivery.timeout.ms`: from the opening of a batch to its failure. With `None` it is two minutes, or as much
    /// longer as lingering and one request need.
    pub delivery_timeout: Option<Duration>,
    /// `batch.size`, after compression. A larger record gets a batch to itself.
    pub batch_size: usize,
    /// `linger.ms`: how long a batch waits to fill.
    pub linger: Duration,
    /// `buffer.memory`: for all unacknowledged records, before compression.
    pub buffer_memory: usize,
    /// `max.block.ms`: how long a send waits for memory or metadata.
    pub max_block: Duration,
    /// `max.request.size`, before compression. It also limits a single record.
    pub max_request_size: usize,
    /// `metadata.max.idle.ms`: how long a topic is remembered after its last record.
    pub metadata_max_idle: Duration,
    /// `compression.type`
    pub compression: Compression,
    /// `compression.gzip.level`
    pub gzip_level: Option<i32>,
    /// `compression.zstd.level`
    pub zstd_level: Option<i32>,
    /// `partitioner.class`. With `None` a key is hashed, and records without one stick to a partition for a batch.
    pub partitioner: Option<Arc<dyn Partitioner>>,
    /// `partitioner.ignore.keys`: records with a key stick too.
    pub ignore_keys: bool,
    /// `partitioner.adaptive.partitioning.enable`: sticking favours partitions with fewer batches waiting.
    pub adaptive_partitioning: bool,
    /// `transactional.id`: the name under which a [`TransactionalProducer`](super::TransactionalProducer) takes over
    /// from its predecessors.
    pub transactional_id: Option<String>,
    /// `transaction.timeout.ms`: how long the coordinator lets a transaction stay open.
    pub transaction_timeout: Duration,
    /// Keeps to the protocol from before KIP-890, whatever the cluster offers. Kafka has no such setting.
    pub older_transactions: bool,
    /// Called in this order.
    pub interceptors: Vec<Arc<dyn Interceptor>>,
}

impl Default for ProducerConfig {
    fn default() -> ProducerConfig {
        ProducerConfig {
            client: ClientConfig { receive_buffer_bytes: Some(32 << 10), ..ClientConfig::default() },
            acks: Acks::All,
            idempotence: None,
            retries: i32::MAX as u32,
            max_in_flight: MAX_IN_FLIGHT,
            delivery_timeout: None,
            batch_size: 16 << 10,
            linger: Duration::from_millis(5),
            buffer_memory: 32 << 20,
            max_block: Duration::from_secs(60),
            max_request_size: 1 << 20,
            metadata_max_idle: Duration::from_secs(300),
            compression: Compression::None,
            gzip_level: None,
            zstd_level: None,
            partitioner: None,
            ignore_keys: false,
            adaptive_partitioning: true,
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
            older_transactions: false,
            interceptors: Vec::new(),
        }
    }
}

const ACKS: &[(&str, Acks)] = &[("all", Acks::All), ("-1", Acks::All), ("0", Acks::None), ("1", Acks::Leader)];
const CODECS: &[(&str, Compression)] = &[
    ("none", Compression::None),
    ("gzip", Compression::Gzip),
    ("snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];

impl Config for ProducerConfig {
    const SETTINGS: &'static [Setting<ProducerConfig>] = &[
        ("acks", |c, text| one_of(text, ACKS).map(|it| c.acks = it)),
        ("enable.idempotence", |c, text| boolean(text).map(|it| c.idempotence = Some(it))),
        ("retries", |c, text| number(text, 0..=i32::MAX as u32).map(|it| c.retries = it)),
        ("max.in.flight.requests.per.connection", |c, text| number(text, 1..=INT).map(|it| c.max_in_flight = it)),
        ("delivery.timeout.ms", |c, text| millis(text).map(|it| c.delivery_timeout = Some(it))),
        ("batch.size", |c, text| number(text, 0..=INT).map(|it| c.batch_size = it)),
        ("linger.ms", |c, text| millis(text).map(|it| c.linger = it)),
        ("buffer.memory", |c, text| number(text, 0..=isize::MAX as usize).map(|it| c.buffer_memory = it)),
        ("max.block.ms", |c, text| millis(text).map(|it| c.max_block = it)),
        ("max.request.size", |c, text| number(text, 0..=INT).map(|it| c.max_request_size = it)),
        ("metadata.max.idle.ms", |c, text| millis(text).map(|it| c.metadata_max_idle = it)),
        ("compression.type", |c, text| one_of(text, CODECS).map(|it| c.compression = it)),
        ("compression.gzip.level", |c, text| number(text, -1..=9).map(|it| c.gzip_level = (it >= 0).then_some(it))),
        ("compression.zstd.level", |c, text| number(text, -131_072..=22).map(|it| c.zstd_level = Some(it))),
        ("partitioner.class", ProducerConfig::set_partitioner_class),
        ("partitioner.ignore.keys", |c, text| boolean(text).map(|it| c.ignore_keys = it)),
        ("partitioner.adaptive.partitioning.enable", |c, text| boolean(text).map(|it| c.adaptive_partitioning = it)),
        ("transactional.id", |c, text| id(text).map(|it| c.transactional_id = Some(it))),
        ("transaction.timeout.ms", |c, text| interval(text).map(|it| c.transaction_timeout = it)),
        ("transaction.two.phase.commit.enable", |_, text| one_of(text, &[("false", ())])),
    ];

    fn client(&mut self) -> &mut ClientConfig {
        &mut self.client
    }
}

impl ProducerConfig {
    /// Kafka 4 dropped the last two classes, but older files still name them.
    fn set_partitioner_class(&mut self, class: &str) -> Result<(), String> {
        self.partitioner = None;
        match class.strip_prefix("org.apache.kafka.clients.producer.").unwrap_or(class) {
            "RoundRobinPartitioner" => self.partitioner = Some(Arc::new(RoundRobin::default())),
            "UniformStickyPartitioner" => self.ignore_keys = true,
            "internals.DefaultPartitioner" | "" => {}
            _ => return Err("Java classes cannot be loaded; Kafka's RoundRobinPartitioner is built in".to_owned()),
        }
        Ok(())
    }

    pub(super) fn checked(mut self) -> Result<ProducerConfig, ConfigError> {
        let ClientConfig { request_timeout, metadata_max_age, .. } = &mut self.client;
        let waits =
            [request_timeout, metadata_max_age, &mut self.linger, &mut self.max_block, &mut self.metadata_max_idle];
        waits.into_iter().chain(&mut self.delivery_timeout).for_each(|wait| *wait = FOREVER.min(*wait));

        let conflict = if self.client.bootstrap_servers.is_empty() {
            "bootstrap.servers must name at least one broker"
        } else if self.max_in_flight == 0 {
            "max.in.flight.requests.per.connection must be at least 1"
        } else if self.idempotence == Some(true) && !self.allows_idempotence() {
            "enable.idempotence=true needs acks=all and retries above 0"
        } else if self.transactional_id.is_some() && !self.is_idempotent() {
            "transactional.id needs enable.idempotence=true, acks=all and retries above 0"
        } else if self.is_idempotent() && self.max_in_flight > MAX_IN_FLIGHT {
            "max.in.flight.requests.per.connection can be above 5 only with enable.idempotence=false"
        } else if self.delivery_limit() < self.one_attempt().min(FOREVER) {
            "delivery.timeout.ms must be at least linger.ms plus request.timeout.ms"
        } else {
            return Ok(self);
        };
        Err(ConfigError::Conflict(conflict.to_owned()))
    }

    pub(super) fn is_idempotent(&self) -> bool {
        self.idempotence.unwrap_or(self.allows_idempotence())
    }

    pub(super) fn delivery_limit(&self) -> Duration {
        self.delivery_timeout.unwrap_or(DEFAULT_DELIVERY_TIMEOUT.max(self.one_attempt()))
    }

    pub(super) fn compression_level(&self) -> Option<i32> {
        match self.compression {
            Compression::Gzip => self.gzip_level,
            Compression::Zstd => self.zstd_level,
            Compression::None | Compression::Snappy | Compression::Lz4 => None,
        }
    }

    fn allows_idempotence(&self) -> bool {
        self.acks == Acks::All && self.retries > 0
    }

    fn one_attempt(&self) -> Duration {
        self.linger + self.client.request_timeout
    }
}
