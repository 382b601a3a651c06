//! Settings, under Kafka's names and with Kafka's defaults.
//!
//! A config is a plain struct, so a program may fill in its fields. [`Config::set`] does the same from text, as a
//! properties file or a command line gives it.

mod java;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use kafka_protocol::ResponseError;

use crate::{Address, Error};

/// Longer waits are cut to this century, which unlike them can be added to any instant.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 86_400);

/// The first pause for the markers of an earlier transaction, which take about one write.
const MARKERS_PAUSE: Duration = Duration::from_millis(1);

/// What producers, consumers and admin clients have in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientConfig {
    /// `bootstrap.servers`: where to learn of the cluster. One live address is enough.
    pub bootstrap_servers: Vec<Address>,
    /// `client.id`: the name that brokers know this client by.
    pub client_id: String,
    /// `send.buffer.bytes`. With `None` (-1) the operating system sizes the socket's buffer.
    pub send_buffer_bytes: Option<u32>,
    /// `receive.buffer.bytes`. With `None` (-1) the operating system sizes the socket's buffer.
    pub receive_buffer_bytes: Option<u32>,
    /// `request.timeout.ms`: for one attempt at one request.
    pub request_timeout: Duration,
    /// `default.api.timeout.ms`: how long a call goes on making new attempts.
    pub default_api_timeout: Duration,
    /// `socket.connection.setup.timeout.ms`: for connecting and agreeing on versions.
    pub connection_setup_timeout: Duration,
    /// `retry.backoff.ms` and `retry.backoff.max.ms`: between attempts at a request.
    pub retry_backoff: Backoff,
    /// `reconnect.backoff.ms` and `reconnect.backoff.max.ms`: between attempts to connect to one broker.
    pub reconnect_backoff: Backoff,
    /// `metadata.max.age.ms`: how often to look for new partitions and leaders when nothing has failed.
    pub metadata_max_age: Duration,
}

impl Default for ClientConfig {
    fn default() -> ClientConfig {
        ClientConfig {
            bootstrap_servers: Vec::new(),
            client_id: "logboom".to_owned(),
            send_buffer_bytes: Some(128 << 10),
            receive_buffer_bytes: Some(64 << 10),
            request_timeout: Duration::from_secs(30),
            default_api_timeout: Duration::from_secs(60),
            connection_setup_timeout: Duration::from_secs(10),
            retry_backoff: Backoff { first: Duration::from_millis(100), max: Duration::from_secs(1) },
            reconnect_backoff: Backoff { first: Duration::from_millis(50), max: Duration::from_secs(1) },
            metadata_max_age: Duration::from_secs(300),
        }
    }
}

impl ClientConfig {
    pub fn new(bootstrap_servers: Vec<Address>) -> ClientConfig {
        ClientConfig { bootstrap_servers, ..ClientConfig::default() }
    }

    pub(crate) fn backoff_for(&self, error: &Error) -> Backoff {
        match error.code() {
            Some(ResponseError::ConcurrentTransactions) => Backoff { first: MARKERS_PAUSE, ..self.retry_backoff },
            _ => self.retry_backoff,
        }
    }
}

const COMMON: &[Setting<ClientConfig>] = &[
    ("bootstrap.servers", |c, text| addresses(text).map(|it| c.bootstrap_servers = it)),
    ("client.id", |c, text| name(text).map(|it| c.client_id = it)),
    ("send.buffer.bytes", |c, text| buffer_size(text).map(|it| c.send_buffer_bytes = it)),
    ("receive.buffer.bytes", |c, text| buffer_size(text).map(|it| c.receive_buffer_bytes = it)),
    ("request.timeout.ms", |c, text| millis(text).map(|it| c.request_timeout = it)),
    ("default.api.timeout.ms", |c, text| millis(text).map(|it| c.default_api_timeout = it)),
    ("socket.connection.setup.timeout.ms", |c, text| millis(text).map(|it| c.connection_setup_timeout = it)),
    ("retry.backoff.ms", |c, text| millis(text).map(|it| c.retry_backoff.first = it)),
    ("retry.backoff.max.ms", |c, text| millis(text).map(|it| c.retry_backoff.max = it)),
    ("reconnect.backoff.ms", |c, text| millis(text).map(|it| c.reconnect_backoff.first = it)),
    ("reconnect.backoff.max.ms", |c, text| millis(text).map(|it| c.reconnect_backoff.max = it)),
    ("metadata.max.age.ms", |c, text| millis(text).map(|it| c.metadata_max_age = it)),
    // As in Java, `ssl.*` and `sasl.*` do nothing until this asks for them.
    ("security.protocol", |_, text| {
        one_of(text, &[("PLAINTEXT", ())]).map_err(|_| "this client has neither TLS nor SASL; use PLAINTEXT".into())
    }),
    ("interceptor.classes", |_, text| unset(text, "Java classes cannot be loaded; write the interceptor in Rust")),
];

/// A pause that doubles with each failure in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    /// The pause after this many failures, counted from 1. `chance`, from 0 to 1, moves it by up to a fifth either way,
    /// so that clients that failed together do not return together (KIP-580).
    pub fn after(self, failures: u32, chance: f64) -> Duration {
        let doubled = self.first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
        doubled.min(self.max).mul_f64(0.8 + 0.4 * chance).min(self.max)
    }
}

/// Kafka's name for a setting, and how to take its value from text or say what is wrong with it.
pub type Setting<C> = (&'static str, fn(&mut C, &str) -> Result<(), String>);

pub trait Config: Sized + 'static {
    /// The settings beyond those of [`ClientConfig`].
    const SETTINGS: &'static [Setting<Self>];

    fn client(&mut self) -> &mut ClientConfig;

    /// A setting of Java's clients that means nothing to this one is accepted, so that one file can serve them all.
    fn set(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        let (name, value) = (name.trim(), value.trim());
        let applied = if let Some((_, apply)) = Self::SETTINGS.iter().find(|setting| setting.0 == name) {
            apply(self, value)
        } else if let Some((_, apply)) = COMMON.iter().find(|setting| setting.0 == name) {
            apply(self.client(), value)
        } else if java::is_setting(name) {
            tracing::debug!(name, "ignoring a setting that has no meaning here");
            Ok(())
        } else {
            let names = Self::SETTINGS.iter().map(|setting| setting.0).chain(COMMON.iter().map(|setting| setting.0));
            let nearest = nearest(name, names.chain(java::settings()));
            return Err(ConfigError::Unknown { name: name.to_owned(), nearest });
        };
        applied.map_err(|cause| ConfigError::Invalid { name: name.to_owned(), value: value.to_owned(), cause })
    }
}

impl Config for ClientConfig {
    const SETTINGS: &'static [Setting<ClientConfig>] = &[];

    fn client(&mut self) -> &mut ClientConfig {
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("{name:?} is not a setting{}", nearest.map(|it| format!("; did you mean {it}?")).unwrap_or_default())]
    Unknown { name: String, nearest: Option<&'static str> },
    #[error("{name} cannot be {value:?}: {cause}")]
    Invalid { name: String, value: String, cause: String },
    /// Settings that are each valid, but not together.
    #[error("{0}")]
    Conflict(String),
}

/// The candidate that `name` is most likely a misspelling of, unless none is close.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let distances = candidates.into_iter().map(|candidate| (strsim::osa_distance(&name, candidate), candidate));
    let close = distances.filter(|(distance, candidate)| 2 * distance <= name.len().max(candidate.len()));
    close.min_by_key(|&(distance, _)| distance).map(|(_, candidate)| candidate)
}

/// Whether `name` is so near to `real` that it can only be a mistake. One further off may belong to a plug-in.
pub fn is_slip(name: &str, real: &str) -> bool {
    strsim::osa_distance(name, real) <= 2
}

pub(crate) fn number<N: FromStr + PartialOrd + Display>(text: &str, range: RangeInclusive<N>) -> Result<N, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("it must be a whole number from {} to {}", range.start(), range.end()))
}

pub(crate) fn millis(text: &str) -> Result<Duration, String> {
    number(text, 0..=i64::MAX as u64).map(|millis| Duration::from_millis(millis).min(FOREVER))
}

pub fn boolean(text: &str) -> Result<bool, String> {
    one_of(text, &[("true", true), ("false", false)])
}

pub(crate) fn one_of<T: Clone>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    chosen.map(|(_, value)| value.clone()).ok_or_else(|| {
        format!("it must be one of {}", choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "))
    })
}

/// Text that fits one of the protocol's strings.
pub(crate) fn name(text: &str) -> Result<String, String> {
    let fits = text.len() <= i16::MAX as usize;
    fits.then(|| text.to_owned()).ok_or_else(|| format!("it must not be longer than {} bytes", i16::MAX))
}

pub(crate) fn id(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("it must not be empty".to_owned()) } else { name(text) }
}

pub(crate) fn interval(text: &str) -> Result<Duration, String> {
    number(text, 1..=i32::MAX as u64).map(Duration::from_millis)
}

/// For a setting that cannot be honoured, and would mislead if it were ignored.
pub(crate) fn unset(text: &str, why: &str) -> Result<(), String> {
    if text.is_empty() { Ok(()) } else { Err(why.to_owned()) }
}

/// A list with commas. As in Java, an address may open with a listener's name: `PLAINTEXT://host:9092`.
pub fn addresses(text: &str) -> Result<Vec<Address>, String> {
    let entries = text.split(',').filter(|entry| !entry.trim().is_empty());
    let parsed = entries.map(|entry| entry.split_once("://").map_or(entry, |(_, address)| address).parse::<Address>());
    match parsed.collect::<Result<Vec<_>, _>>() {
        Ok(addresses) if addresses.is_empty() => Err("it must name at least one broker, as host:port".to_owned()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

fn buffer_size(text: &str) -> Result<Option<u32>, String> {
    number(text, -1..=i32::MAX).map(|bytes| bytes.try_into().ok())
}
