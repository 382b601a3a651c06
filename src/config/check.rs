//! Sorts what a node was given into what it uses, what it ignores and what it must refuse.

use anyhow::{Result, anyhow, bail, ensure};
use logboom_client::config::{is_slip, nearest};
use logboom_raft::cluster::Configs;
use tracing::{info, warn};

use super::properties::Origin;
use super::{Properties, SETTINGS, Setting};

/// Under these, Kafka takes names that it does not declare.
const IGNORED_PREFIXES: [&str; 5] =
    ["config.providers.", "listener.name.", "rlmm.config.", "rsm.config.", "zookeeper."];

/// How the names begin that Kafka lets change at run time, among those that we ignore.
const DYNAMIC_PREFIXES: [&str; 14] = [
    "background.threads",
    "errors.deadletterqueue.",
    "log.cleaner.",
    "max.connection",
    "metric.reporters",
    "num.io.threads",
    "num.network.threads",
    "num.recovery.",
    "num.replica.fetchers",
    "remote.",
    "replica.alter.log.dirs.",
    "sasl.",
    "ssl.",
    "transaction.partition.verification.",
];

/// The settings of Kafka's brokers that are not in [`SETTINGS`].
pub(super) fn ignored_names() -> impl Iterator<Item = &'static str> {
    include_str!("ignored.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// One of the [`ignored_names`], by whether Kafka lets it change while a broker runs.
pub enum Ignored {
    Dynamic,
    Fixed,
}

impl Ignored {
    pub fn named(name: &str) -> Option<Ignored> {
        let is_dynamic = DYNAMIC_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        ignored_names().any(|known| known == name).then_some(if is_dynamic { Ignored::Dynamic } else { Ignored::Fixed })
    }
}

/// Keeps the settings that are in the table, each value in its one spelling. No other value is kept or logged, and
/// the table holds no secret.
pub(super) fn check(properties: &Properties) -> Result<Configs> {
    let (mut checked, mut ignored) = (Configs::new(), Vec::new());
    for (name, (value, origin)) in &properties.0 {
        if let Some(setting) = Setting::of_broker(name) {
            ensure!(!value.contains("${"), "{origin}: {name} holds a ${{...}}, which is not expanded; write the value");
            let is_quoted = value.trim_start().starts_with(['"', '\'']);
            ensure!(!is_quoted, "{origin}: the quotes would be part of the value of {name}; remove them");
            checked.insert(name.clone(), setting.check(name, value).map_err(|why| anyhow!("{origin}: {why}"))?);
        } else if let Some(protection) = protection(name, value.trim()) {
            bail!("{origin}: {name} asks for {protection}, which Logboom cannot enforce; remove it to run without");
        } else if Ignored::named(name).is_some() || IGNORED_PREFIXES.iter().any(|it| name.starts_with(it)) {
            ignored.push(name);
        } else {
            unknown(name, origin)?;
        }
    }
    check_has_peers(properties)?;
    if let (Some(node), Some(broker)) = (checked.get("node.id"), checked.get("broker.id")) {
        ensure!(node == broker, "node.id is {node} and broker.id is {broker}, but they are one setting; remove one");
    }
    if !ignored.is_empty() {
        info!("these Kafka settings mean nothing to Logboom, and are ignored: {ignored:?}");
    }
    Ok(with_finest_units(checked))
}

/// What the setting would guard. To start without that would be worse than not to start.
pub fn protection(name: &str, value: &str) -> Option<&'static str> {
    match name {
        _ if value.is_empty() => None,
        "authorizer.class.name" => Some("ACLs"),
        "alter.config.policy.class.name" | "create.topic.policy.class.name" => Some("a policy written in Java"),
        "client.quota.callback.class" => Some("quotas"),
        "security.inter.broker.protocol" if !value.eq_ignore_ascii_case("PLAINTEXT") => {
            Some("TLS or SASL between brokers")
        }
        // With its overrides, this is Kafka's list of allowed addresses.
        "max.connections.per.ip" if value.parse() == Ok(0) => Some("admitting only listed addresses"),
        _ => None,
    }
}

fn unknown(name: &str, origin: &Origin) -> Result<()> {
    let names = SETTINGS.iter().filter_map(|setting| setting.broker).chain(ignored_names());
    match Setting::of_topic(name).and_then(|setting| setting.broker).or_else(|| nearest(name, names)) {
        // Other programs share the environment, so there KAFKA_NODE_IP is no slip.
        Some(real) if is_slip(name, real) && !matches!(origin, Origin::Variable(_)) => {
            bail!("{origin}: {name:?} is not a setting; did you mean {real}?")
        }
        Some(real) => warn!("{origin}: {name:?} is not a setting, and is ignored; did you mean {real}?"),
        // It goes unquoted, as it may be a password that has strayed onto a line of its own.
        None => warn!("{origin}: this is not a setting that Logboom or Kafka knows, and is ignored"),
    }
    Ok(())
}

/// Three files that named only their ZooKeeper would become three clusters.
fn check_has_peers(properties: &Properties) -> Result<()> {
    let has = |name: &str| properties.get(name).is_some_and(|value| !value.is_empty());
    if !has("zookeeper.connect") || has("controller.quorum.voters") || has("controller.quorum.bootstrap.servers") {
        return Ok(());
    }
    let id = properties.get("node.id").or(properties.get("broker.id")).and_then(|id| id.parse().ok()).unwrap_or(1_u64);
    let first = if id < 4 { id.min(1) } else { id };
    let three = (first..first + 3).map(|id| format!("{id}@host{id}:9093")).collect::<Vec<_>>().join(",");
    let (origin, setting) = match &properties.0["zookeeper.connect"].1 {
        origin @ Origin::Variable(_) => (origin, "KAFKA_CONTROLLER_QUORUM_VOTERS"),
        origin => (origin, "controller.quorum.voters"),
    };
    bail!(
        "{origin}: there is no ZooKeeper, so with zookeeper.connect alone each node would be a cluster by itself. Give \
         every node the same list of ids, hosts and spare ports:\n  {setting}={three}\nor, if this node is the only \
         one:\n  {setting}={id}@localhost:9093"
    )
}

/// Topics inherit durations in milliseconds. The finest unit that is given wins, as in Kafka.
fn with_finest_units(mut checked: Configs) -> Configs {
    let coarser = [
        ("log.retention.ms", "log.retention.minutes", 60_000),
        ("log.retention.ms", "log.retention.hours", 3_600_000),
        ("log.roll.ms", "log.roll.hours", 3_600_000),
        ("log.roll.jitter.ms", "log.roll.jitter.hours", 3_600_000),
    ];
    for (name, synonym, millis) in coarser {
        if let Some(count) = checked.get(synonym).and_then(|count| count.parse::<i64>().ok()) {
            checked.entry(name.to_owned()).or_insert((count * millis).max(-1).to_string());
        }
    }
    checked
}
