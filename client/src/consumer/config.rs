//! The consumer's settings.

use std::time::Duration;

use super::Assignor;
use crate::config::{Setting, boolean, id, interval, millis, name, number, one_of};
use crate::{Address, ClientConfig, Config, ConfigError, Isolation};

/// The most that a request can carry, which is nearly 25 days.
const LONGEST_WAIT: Duration = Duration::from_millis(i32::MAX as u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerConfig {
    pub client: ClientConfig,
    /// `group.id`. Without one, a consumer can neither subscribe nor commit.
    pub group_id: Option<String>,
    /// Lets a consumer without a group subscribe. It then takes every partition at once. Kafka has no such setting.
    pub standalone: bool,
    /// `group.instance.id`: makes a static member, which keeps its partitions through a restart (KIP-345).
    pub group_instance_id: Option<String>,
    /// `group.protocol`
    pub group_protocol: GroupProtocol,
    /// `group.remote.assignor`: which of the coordinator's assignors to vote for. With `None` it chooses.
    pub remote_assignor: Option<String>,
    /// `partition.assignment.strategy`, the preferred one first.
    pub assignors: Vec<Assignor>,
    /// `session.timeout.ms`: how long the group waits for a heartbeat.
    pub session_timeout: Duration,
    /// `heartbeat.interval.ms`
    pub heartbeat_interval: Duration,
    /// `max.poll.interval.ms`: a member that goes longer without polling gives up its partitions.
    pub max_poll_interval: Duration,
    /// `max.poll.records`
    pub max_poll_records: usize,
    /// `enable.auto.commit`: each poll may commit what earlier polls returned.
    pub enable_auto_commit: bool,
    /// `auto.commit.interval.ms`
    pub auto_commit_interval: Duration,
    /// `auto.offset.reset`: where to begin when no offset is committed, or the log no longer has it. With `None`, that
    /// is an error.
    pub auto_offset_reset: Option<OffsetReset>,
    /// `fetch.min.bytes`: how much a broker gathers before it answers.
    pub fetch_min_bytes: i32,
    /// `fetch.max.bytes`: for one reply. A batch that is larger still comes.
    pub fetch_max_bytes: i32,
    /// `fetch.max.wait.ms`: how long a broker waits for `fetch.min.bytes`.
    pub fetch_max_wait: Duration,
    /// `max.partition.fetch.bytes`
    pub max_partition_fetch_bytes: i32,
    /// `isolation.level`
    pub isolation: Isolation,
    /// `exclude.internal.topics`: from what a pattern matches.
    pub exclude_internal_topics: bool,
    /// `allow.auto.create.topics`
    pub allow_auto_create_topics: bool,
    /// `client.rack`: lets a leader name a replica in this rack to read from (KIP-392).
    pub rack: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupProtocol {
    /// The members meet for a round, and one of them assigns.
    Classic,
    /// The coordinator assigns, and moves one member at a time (KIP-848). It also sets the session's timeout and the
    /// heartbeats' interval, so those settings and `partition.assignment.strategy` have no effect.
    Consumer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetReset {
    Earliest,
    Latest,
    /// `by_duration:PT1H`: at the first record that is no older than this (KIP-1106).
    ByDuration(Duration),
}

impl Default for ConsumerConfig {
    fn default() -> ConsumerConfig {
        ConsumerConfig {
            client: ClientConfig::default(),
            group_id: None,
            standalone: false,
            group_instance_id: None,
            group_protocol: GroupProtocol::Classic,
            remote_assignor: None,
            assignors: vec![Assignor::Range, Assignor::CooperativeSticky],
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: Duration::from_secs(3),
            max_poll_interval: Duration::from_secs(300),
            max_poll_records: 500,
            enable_auto_commit: true,
            auto_commit_interval: Duration::from_secs(5),
            auto_offset_reset: Some(OffsetReset::Latest),
            fetch_min_bytes: 1,
            fetch_max_bytes: 50 << 20,
            fetch_max_wait: Duration::from_millis(500),
            max_partition_fetch_bytes: 1 << 20,
            isolation: Isolation::ReadUncommitted,
            exclude_internal_topics: true,
            allow_auto_create_topics: true,
            rack: None,
        }
    }
}

impl ConsumerConfig {
    pub fn new(bootstrap_servers: Vec<Address>) -> ConsumerConfig {
        ConsumerConfig { client: ClientConfig::new(bootstrap_servers), ..ConsumerConfig::default() }
    }

    /// With every wait short enough to add to an instant.
    pub(super) fn clamped(mut self) -> ConsumerConfig {
        let ClientConfig { request_timeout, metadata_max_age, .. } = &mut self.client;
        let of_group = [&mut self.heartbeat_interval, &mut self.max_poll_interval, &mut self.auto_commit_interval];
        for wait in of_group.into_iter().chain([&mut self.fetch_max_wait, request_timeout, metadata_max_age]) {
            *wait = LONGEST_WAIT.min(*wait);
        }
        self
    }

    pub(super) fn is_classic(&self) -> bool {
        self.group_protocol == GroupProtocol::Classic
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let conflict = if self.client.bootstrap_servers.is_empty() {
            "bootstrap.servers must name at least one broker"
        } else if self.is_classic() && self.remote_assignor.is_some() {
            "group.remote.assignor needs group.protocol=consumer"
        } else if self.is_classic() && self.heartbeat_interval >= self.session_timeout {
            "heartbeat.interval.ms must be less than session.timeout.ms; a third of it is usual"
        } else if self.standalone && self.group_id.is_some() {
            "a standalone consumer cannot have a group.id"
        } else if self.max_poll_records == 0 {
            "max.poll.records must be at least 1"
        } else {
            return Ok(());
        };
        Err(ConfigError::Conflict(conflict.to_owned()))
    }
}

impl Config for ConsumerConfig {
    const SETTINGS: &'static [Setting<ConsumerConfig>] = &[
        ("group.id", |c, text| id(text).map(|it| c.group_id = Some(it))),
        ("group.instance.id", |c, text| id(text).map(|it| c.group_instance_id = Some(it))),
        ("group.protocol", |c, text| one_of(text, GROUP_PROTOCOLS).map(|it| c.group_protocol = it)),
        ("group.remote.assignor", |c, text| id(text).map(|it| c.remote_assignor = Some(it))),
        ("partition.assignment.strategy", |c, text| assignors(text).map(|it| c.assignors = it)),
        ("session.timeout.ms", |c, text| interval(text).map(|it| c.session_timeout = it)),
        ("heartbeat.interval.ms", |c, text| interval(text).map(|it| c.heartbeat_interval = it)),
        ("max.poll.interval.ms", |c, text| interval(text).map(|it| c.max_poll_interval = it)),
        ("max.poll.records", |c, text| number(text, 1..=i32::MAX as usize).map(|it| c.max_poll_records = it)),
        ("enable.auto.commit", |c, text| boolean(text).map(|it| c.enable_auto_commit = it)),
        ("auto.commit.interval.ms", |c, text| millis(text).map(|it| c.auto_commit_interval = it)),
        ("auto.offset.reset", |c, text| offset_reset(text).map(|it| c.auto_offset_reset = it)),
        ("fetch.min.bytes", |c, text| size(text).map(|it| c.fetch_min_bytes = it)),
        ("fetch.max.bytes", |c, text| size(text).map(|it| c.fetch_max_bytes = it)),
        ("fetch.max.wait.ms", |c, text| millis(text).map(|it| c.fetch_max_wait = it)),
        ("max.partition.fetch.bytes", |c, text| size(text).map(|it| c.max_partition_fetch_bytes = it)),
        ("isolation.level", |c, text| one_of(text, ISOLATION_LEVELS).map(|it| c.isolation = it)),
        ("exclude.internal.topics", |c, text| boolean(text).map(|it| c.exclude_internal_topics = it)),
        ("allow.auto.create.topics", |c, text| boolean(text).map(|it| c.allow_auto_create_topics = it)),
        ("client.rack", |c, text| name(text).map(|it| c.rack = Some(it).filter(|rack| !rack.is_empty()))),
    ];

    fn client(&mut self) -> &mut ClientConfig {
        &mut self.client
    }
}

const GROUP_PROTOCOLS: &[(&str, GroupProtocol)] =
    &[("classic", GroupProtocol::Classic), ("consumer", GroupProtocol::Consumer)];
const ISOLATION_LEVELS: &[(&str, Isolation)] =
    &[("read_uncommitted", Isolation::ReadUncommitted), ("read_committed", Isolation::ReadCommitted)];

fn size(text: &str) -> Result<i32, String> {
    number(text, 0..=i32::MAX)
}

fn assignors(text: &str) -> Result<Vec<Assignor>, String> {
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(str::parse).collect()
}

fn offset_reset(text: &str) -> Result<Option<OffsetReset>, String> {
    let plain = [("earliest", Some(OffsetReset::Earliest)), ("latest", Some(OffsetReset::Latest)), ("none", None)];
    let ago = || Some(OffsetReset::ByDuration(iso_duration(&text.strip_prefix("by_duration:")?.to_uppercase())?));
    one_of(text, &plain).or_else(|choices| {
        ago().map(Some).ok_or_else(|| format!("{choices}, or by_duration: and a time such as P7D or PT1H30M"))
    })
}

/// ISO 8601's `PnDTnHnMnS`.
fn iso_duration(text: &str) -> Option<Duration> {
    let text = text.strip_prefix('P').filter(|rest| rest.ends_with(['D', 'H', 'M', 'S']))?;
    let (days, time) = text.split_once('T').unwrap_or((text, ""));
    let mut seconds = 0.0;
    for (mut rest, units) in [(days, &[('D', 86_400.0)][..]), (time, &[('H', 3600.0), ('M', 60.0), ('S', 1.0)])] {
        for (unit, length) in units {
            if let Some((count, after)) = rest.split_once(*unit) {
                seconds += count.parse::<f64>().ok()? * length;
                rest = after;
            }
        }
        rest.is_empty().then_some(())?;
    }
    Duration::try_from_secs_f64(seconds).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_reset_may_be_a_duration() {
        let seconds = |seconds| Ok(Some(OffsetReset::ByDuration(Duration::from_secs_f64(seconds))));
        assert_eq!(offset_reset("by_duration:P1DT2H3M4.5S"), seconds(93_784.5));
        assert_eq!(offset_reset("by_duration:pt5m"), seconds(300.0));
        for bad in ["smallest", "by_duration", "by_duration:P", "by_duration:P1M", "by_duration:PT-1H"] {
            assert!(offset_reset(bad).unwrap_err().contains("earliest, latest, none, or by_duration"), "{bad}");
        }
    }

    #[test]
    fn heartbeats_must_come_within_the_session() {
        let mut config = ConsumerConfig::new(vec![Address::new("broker", 9092)]);
        assert_eq!(config.check(), Ok(()));
        config.set("session.timeout.ms", "3000").unwrap();
        assert!(config.check().unwrap_err().to_string().contains("heartbeat.interval.ms must be less"));
    }
}
