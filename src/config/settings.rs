//! Every setting that Logboom knows, under Kafka's name, and how a value is checked.

use logboom_raft::cluster::{MIN_ISR, UNCLEAN_ELECTION};

pub struct Setting {
    /// Its name on a topic.
    pub topic: Option<&'static str>,
    /// Its name on a broker. With both names, the broker's value is the default for topics, and can be changed while
    /// the cluster runs.
    pub broker: Option<&'static str>,
    pub kind: Kind,
    pub default: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Bool,
    /// At least this.
    Int(i32),
    Long(i64),
    Between(i32, i32),
    Ratio,
    Text,
    OneOf(&'static [&'static str]),
    List,
    ListOf(&'static [&'static str]),
}

const fn both(topic: &'static str, broker: &'static str, kind: Kind, default: &'static str) -> Setting {
    Setting { topic: Some(topic), broker: Some(broker), kind, default: Some(default) }
}

const fn topic(name: &'static str, kind: Kind, default: &'static str) -> Setting {
    Setting { topic: Some(name), broker: None, kind, default: Some(default) }
}

const fn broker(name: &'static str, kind: Kind, default: Option<&'static str>) -> Setting {
    Setting { topic: None, broker: Some(name), kind, default }
}

const NEVER: &str = "9223372036854775807";
const WEEK_MS: &str = "604800000";
const CODECS: &[&str] = &["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"];

use Kind::{Between, Bool, Int, List, ListOf, Long, OneOf, Ratio, Text};

#[rustfmt::skip]
pub const SETTINGS: &[Setting] = &[
    both("cleanup.policy", "log.cleanup.policy", ListOf(&["compact", "delete"]), "delete"),
    both("compression.gzip.level", "compression.gzip.level", Between(-1, 9), "-1"),
    both("compression.lz4.level", "compression.lz4.level", Between(1, 17), "9"),
    both("compression.type", "compression.type", OneOf(CODECS), "producer"),
    both("compression.zstd.level", "compression.zstd.level", Between(-131072, 22), "3"),
    both("delete.retention.ms", "log.cleaner.delete.retention.ms", Long(0), "86400000"),
    topic("errors.deadletterqueue.group.enable", Bool, "false"),
    both("file.delete.delay.ms", "log.segment.delete.delay.ms", Long(0), "60000"),
    both("flush.before.ack", "log.flush.before.ack", Bool, "true"),
    both("flush.messages", "log.flush.interval.messages", Long(1), NEVER),
    both("flush.ms", "log.flush.interval.ms", Long(0), NEVER),
    topic("follower.replication.throttled.replicas", List, ""),
    both("index.interval.bytes", "log.index.interval.bytes", Int(0), "4096"),
    topic("leader.replication.throttled.replicas", List, ""),
    both("local.retention.bytes", "log.local.retention.bytes", Long(-2), "-2"),
    both("local.retention.ms", "log.local.retention.ms", Long(-2), "-2"),
    both("max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms", Long(1), NEVER),
    both("max.decompressed.message.bytes", "max.decompressed.message.bytes", Int(1), "2147483639"),
    both("max.message.bytes", "message.max.bytes", Int(0), "1048588"),
    both("message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", Long(0), "3600000"),
    both("message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", Long(0), NEVER),
    both("message.timestamp.type", "log.message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime"),
    both("min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio", Ratio, "0.5"),
    both("min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms", Long(0), "0"),
    // Its default depends on the replication factor.
    Setting { topic: Some(MIN_ISR), broker: Some(MIN_ISR), kind: Int(1), default: None },
    both("preallocate", "log.preallocate", Bool, "false"),
    both("remote.copy.lag.bytes", "log.remote.copy.lag.bytes", Long(-1), "-1"),
    both("remote.copy.lag.ms", "log.remote.copy.lag.ms", Long(-1), "0"),
    topic("remote.log.copy.disable", Bool, "false"),
    topic("remote.log.delete.on.disable", Bool, "false"),
    topic("remote.storage.enable", Bool, "false"),
    both("retention.bytes", "log.retention.bytes", Long(i64::MIN), "-1"),
    both("retention.ms", "log.retention.ms", Long(-1), WEEK_MS),
    both("segment.bytes", "log.segment.bytes", Int(1 << 20), "1073741824"),
    both("segment.index.bytes", "log.index.size.max.bytes", Int(4), "10485760"),
    both("segment.jitter.ms", "log.roll.jitter.ms", Long(0), "0"),
    both("segment.ms", "log.roll.ms", Long(1), WEEK_MS),
    both(UNCLEAN_ELECTION, UNCLEAN_ELECTION, Bool, "false"),

    broker("advertised.listeners", List, None),
    broker("auto.create.topics.enable", Bool, Some("true")),
    broker("auto.leader.rebalance.enable", Bool, Some("true")),
    broker("broker.id", Int(0), None),
    broker("broker.rack", Text, None),
    broker("cluster.secret.file", Text, None),
    broker("controller.listener.names", List, Some("CONTROLLER")),
    broker("controller.quorum.bootstrap.servers", List, Some("")),
    broker("controller.quorum.voters", List, Some("")),
    broker("default.replication.factor", Between(1, i16::MAX as i32), None),
    broker("delete.topic.enable", Bool, Some("true")),
    broker("fetch.max.bytes", Int(1024), Some("57671680")),
    broker("group.initial.rebalance.delay.ms", Int(0), Some("3000")),
    broker("group.max.session.timeout.ms", Int(1), Some("1800000")),
    broker("group.max.size", Int(1), Some("2147483647")),
    broker("group.min.session.timeout.ms", Int(1), Some("6000")),
    broker("inter.broker.listener.name", Text, None),
    broker("leader.imbalance.check.interval.seconds", Long(1), Some("300")),
    broker("listener.security.protocol.map", List, Some("")),
    broker("listeners", List, Some(super::Config::DEFAULT_LISTENERS)),
    broker("log.dir", Text, Some("logboom-data")),
    broker("log.dirs", List, None),
    broker("log.retention.check.interval.ms", Long(1), Some("300000")),
    broker("log.retention.hours", Int(-1), Some("168")),
    broker("log.retention.minutes", Int(-1), None),
    broker("log.roll.hours", Int(1), Some("168")),
    broker("max.incremental.fetch.session.cache.slots", Int(0), Some("1000")),
    broker("node.id", Int(0), None),
    broker("num.partitions", Int(1), Some("1")),
    broker("offset.metadata.max.bytes", Int(0), Some("4096")),
    broker("offsets.retention.check.interval.ms", Long(1), Some("600000")),
    broker("offsets.retention.minutes", Int(1), None),
    broker("process.roles", ListOf(&["broker", "controller"]), Some("broker,controller")),
    broker("producer.id.expiration.ms", Int(1), Some("86400000")),
    broker("replica.lag.time.max.ms", Long(1), Some("30000")),
    broker("socket.request.max.bytes", Int(1), Some("104857600")),
];

/// Keeps configs, which every node holds in memory, from becoming a place to store things.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;

impl Setting {
    pub fn of_topic(name: &str) -> Option<&'static Setting> {
        SETTINGS.iter().find(|setting| setting.topic == Some(name))
    }

    pub fn of_broker(name: &str) -> Option<&'static Setting> {
        SETTINGS.iter().find(|setting| setting.broker == Some(name))
    }

    /// The value in the one spelling that is stored, or a sentence on what is wrong with it.
    pub fn check(&self, name: &str, value: &str) -> Result<String, String> {
        if value.len() > MAX_VALUE_BYTES {
            return Err(format!("The value of {name} may have at most {MAX_VALUE_BYTES} bytes."));
        }
        let value = value.trim();
        let number = |min: i64, max: i64| {
            let number = value.parse().ok().filter(|number| (min..=max).contains(number));
            number.map(|number: i64| number.to_string()).ok_or(format!("a whole number from {min} to {max}"))
        };
        let one_of = |value: &str, allowed: &[&str]| {
            let found = allowed.iter().find(|allowed| allowed.eq_ignore_ascii_case(value));
            found.map(|found| found.to_string()).ok_or(format!("one of: {}", allowed.join(", ")))
        };
        let checked = match self.kind {
            Bool => one_of(value, &["true", "false"]),
            Int(min) => number(min.into(), i32::MAX.into()),
            Long(min) => number(min, i64::MAX),
            Between(min, max) => number(min.into(), max.into()),
            Ratio if value.parse().is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio)) => Ok(value.to_owned()),
            Ratio => Err("a number from 0 to 1".to_owned()),
            Text => Ok(value.to_owned()),
            OneOf(allowed) => one_of(value, allowed),
            List => Ok(items(value).collect::<Vec<_>>().join(",")),
            ListOf(allowed) => {
                items(value).map(|item| one_of(item, allowed)).collect::<Result<Vec<_>, _>>().map(|all| all.join(","))
            }
        };
        match checked {
            Ok(on) if name == "remote.storage.enable" && on == "true" => {
                Err("false, as there is no tiered storage".into())
            }
            checked => checked,
        }
        .map_err(|expected| format!("Invalid value {value:?} for {name}: it must be {expected}."))
    }
}

/// The items of a comma-separated list.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_is_a_valid_value() {
        for setting in SETTINGS {
            let name = setting.topic.or(setting.broker).unwrap();
            assert_eq!(setting.default.map(|value| setting.check(name, value).unwrap()).as_deref(), setting.default);
        }
    }

    #[test]
    fn values_are_stored_in_one_spelling() {
        for (name, typed, stored) in [
            ("flush.before.ack", " FALSE ", "false"),
            ("cleanup.policy", "Compact, delete", "compact,delete"),
            ("retention.ms", "+060", "60"),
        ] {
            assert_eq!(Setting::of_topic(name).unwrap().check(name, typed).unwrap(), stored);
        }
    }
}
