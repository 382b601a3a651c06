//! The things that have configs, and the checks that every request which carries configs shares.

use kafka_protocol::ResponseError::{self, InvalidConfig, InvalidRequest};
use logboom_client::config::nearest;
use logboom_raft::cluster::{self, ConfigScope, Configs};
use logboom_raft::{Image, NodeId};

use super::admin;
use super::failure::Failure;
use crate::config::{Config, Ignored, SETTINGS, Setting, protection};
use crate::wire::MAX_STRING_BYTES;

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const BROKER_LOGGER: i8 = 8;
pub const CLIENT_METRICS: i8 = 16;
pub const GROUP: i8 = 32;

/// What a request's resource type and name refer to.
pub fn scope(image: &Image, resource_type: i8, name: &str) -> Result<ConfigScope, Failure> {
    let invalid = |why: String| Failure::new(InvalidRequest, why);
    match resource_type {
        TOPIC => {
            cluster::check_topic_name(name)?;
            Ok(ConfigScope::Topic(admin::topic_named(image, name)?.id))
        }
        BROKER if name.is_empty() => Ok(ConfigScope::Cluster),
        BROKER => {
            let id = name.parse().ok().map(NodeId).filter(|id| image.brokers.contains_key(id));
            id.map(ConfigScope::Broker).ok_or_else(|| invalid(format!("No broker has the id {name:?}.")))
        }
        GROUP if (1..=MAX_STRING_BYTES).contains(&name.len()) => Ok(ConfigScope::Group(name.to_owned())),
        GROUP => Err(invalid(format!("A group's name must have from 1 to {MAX_STRING_BYTES} bytes."))),
        other => Err(invalid(format!("Resources of type {other} have no configs here."))),
    }
}

/// The setting that `name` means in `scope`, if it can be changed there. `None` is one of Kafka's that we ignore.
pub fn setting(scope: &ConfigScope, name: &str) -> Result<Option<&'static Setting>, Failure> {
    let fixed = || (InvalidRequest, format!("{name} cannot change while a broker runs; set it in the broker's file."));
    let ignored = Ignored::named(name).filter(|_| is_brokers(scope));
    let (code, why) = match (SETTINGS.iter().find(|setting| setting.name_in(scope) == Some(name)), ignored) {
        (Some(setting), _) if is_brokers(scope) && !setting.dynamic => fixed(),
        (Some(setting), _) if setting.is_agreed() && matches!(scope, ConfigScope::Broker(_)) => {
            (InvalidConfig, format!("{name} must be the same on every broker; set it for all, or on a topic."))
        }
        (Some(setting), _) => return Ok(Some(setting)),
        (None, Some(Ignored::Dynamic)) => return Ok(None),
        (None, Some(Ignored::Fixed)) => fixed(),
        (None, None) => {
            let kind = match scope {
                ConfigScope::Topic(_) => "topic",
                ConfigScope::Group(_) => "group",
                _ => "broker",
            };
            let names = SETTINGS.iter().filter_map(|setting| setting.name_in(scope));
            let hint = nearest(name, names).map(|real| format!("; did you mean {real}?")).unwrap_or_default();
            (InvalidConfig, format!("Unknown {kind} config name: {name}{hint}"))
        }
    };
    Err(Failure::new(code, why))
}

/// What to store when `name` is set to `value`.
pub fn check(scope: &ConfigScope, name: &str, value: &str) -> Result<String, Failure> {
    let checked = match (setting(scope, name)?, protection(name, value.trim())) {
        (Some(setting), _) => setting.check(name, value),
        (None, Some(protection)) => Err(format!("{name} asks for {protection}, which Logboom cannot enforce.")),
        // Nothing reads it, and it may be a password.
        (None, None) => Ok(String::new()),
    };
    checked.map_err(|why| Failure::new(if is_brokers(scope) { InvalidRequest } else { InvalidConfig }, why))
}

/// Checks the values of a resource against each other, and against the broker's.
pub fn check_together(config: &Config, image: &Image, scope: &ConfigScope, configs: &Configs) -> Result<(), Failure> {
    let number = |name: &str| {
        let setting = SETTINGS.iter().find(|setting| setting.name_in(scope) == Some(name))?;
        setting.values(config, image, Some(configs)).next()?.text.parse::<i64>().ok()
    };
    let require = |holds: bool, rule: String| if holds { Ok(()) } else { Err(Failure::new(InvalidConfig, rule)) };
    match scope {
        ConfigScope::Group(_) => {
            for name in configs.keys() {
                // The bounds of consumer.session.timeout.ms are group.consumer.{min,max}.session.timeout.ms.
                let bound = |end| config.current::<i64>(image, &format!("group.{}", name.replacen('.', end, 1)));
                let (min, max) = (bound(".min."), bound(".max."));
                let within = number(name).is_some_and(|value| (min..=max).contains(&value));
                require(within, format!("{name} must be in the range {min} to {max} inclusive."))?;
            }
            let (interval, timeout) = ("consumer.heartbeat.interval.ms", "consumer.session.timeout.ms");
            require(number(interval) < number(timeout), format!("{timeout} must be greater than {interval}."))
        }
        _ => {
            let prefix = if is_brokers(scope) { "log.cleaner." } else { "" };
            let [least, most] = ["min", "max"].map(|end| format!("{prefix}{end}.compaction.lag.ms"));
            let own = |name: &str| configs.get(name).and_then(|ms| ms.parse::<i64>().ok()).or_else(|| number(name));
            require(own(&least) <= own(&most), format!("{least} must not be above {most}."))
        }
    }
}

pub fn lacks_value(code: ResponseError, name: &str) -> Failure {
    Failure::new(code, format!("{name} needs a value, and was given null."))
}

fn is_brokers(scope: &ConfigScope) -> bool {
    !matches!(scope, ConfigScope::Topic(_) | ConfigScope::Group(_))
}
