//! What is declared of a setting, and how a value is checked.

use std::collections::BTreeSet;

use logboom_raft::cluster::ConfigScope;
use logboom_storage::Base64Uuid;

use super::SETTINGS;
use super::topic::ReplicaList;

pub struct Setting {
    /// Its name on a topic.
    pub topic: Option<&'static str>,
    pub group: Option<&'static str>,
    /// Its name on a broker, whose value is the default for topics or groups.
    pub broker: Option<&'static str>,
    /// Whether a broker's value can change while the cluster runs.
    pub dynamic: bool,
    pub kind: Kind,
    /// Without one, `about` says what happens when it is unset.
    pub default: Option<&'static str>,
    pub about: &'static str,
    /// What Logboom lacks, and Kafka too would need for the setting to matter.
    pub only_with: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Bool,
    /// At least this.
    Int(i32),
    Long(i64),
    Between(i32, i32),
    Ratio,
    Rate,
    Text,
    Id,
    OneOf(&'static [&'static str]),
    List,
    ListOf(&'static [&'static str]),
}

use Kind::{Between, Bool, Id, Int, List, ListOf, Long, OneOf, Rate, Ratio, Text};

/// Keeps configs, which every node holds in memory, from becoming a place to store things.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;
const ID: &str = "22 characters of Base64, as `logboom storage random-uuid` prints";

impl Setting {
    pub fn of_topic(name: &str) -> Option<&'static Setting> {
        SETTINGS.iter().find(|setting| setting.topic == Some(name))
    }

    pub fn of_broker(name: &str) -> Option<&'static Setting> {
        SETTINGS.iter().find(|setting| setting.broker == Some(name))
    }

    pub fn name_in(&self, scope: &ConfigScope) -> Option<&'static str> {
        match scope {
            ConfigScope::Topic(_) => self.topic,
            ConfigScope::Group(_) => self.group,
            _ => self.broker,
        }
    }

    pub fn documentation(&self) -> String {
        match self.only_with {
            Some(feature) => format!("{} As in Kafka, it matters only with {feature}.", self.about),
            None => self.about.to_owned(),
        }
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
            Rate if value.parse().is_ok_and(|rate: f64| rate >= 1.0) => Ok(value.to_owned()),
            Rate => Err("a number from 1".to_owned()),
            Text => Ok(value.to_owned()),
            Id => value.parse().map(|id: Base64Uuid| id.to_string()).map_err(|_| ID.to_owned()),
            OneOf(allowed) => one_of(value, allowed),
            List => Ok(items(value).collect::<Vec<_>>().join(",")),
            ListOf(allowed) => {
                let all: Result<Vec<_>, _> = items(value).map(|item| one_of(item, allowed)).collect();
                let mut seen = BTreeSet::new();
                all.map(|all| all.into_iter().filter(|item| seen.insert(item.clone())).collect::<Vec<_>>().join(","))
            }
        };
        match checked {
            Ok(on) if name == "remote.storage.enable" && on == "true" => {
                Err("false, as there is no tiered storage".into())
            }
            Ok(ms) if name == "log.retention.ms" && ms == "0" => {
                Err("-1 to keep records for ever, or from 1; 0 would delete every record".into())
            }
            Ok(level) if name == "compression.gzip.level" && level == "0" => Err("-1, or from 1 to 9".into()),
            Ok(list) if name.ends_with(".throttled.replicas") && ReplicaList::parse(&list).is_none() => {
                Err("*, or a list of partition:broker".into())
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
            ("cleanup.policy", "Compact, delete,compact", "compact,delete"),
            ("retention.ms", "+060", "60"),
        ] {
            assert_eq!(Setting::of_topic(name).unwrap().check(name, typed).unwrap(), stored);
        }
    }
}
