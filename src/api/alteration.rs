//! Changes to configs, and the checks that every request which carries configs shares.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use logboom_client::config::nearest;
use logboom_raft::cluster::{self, ConfigScope, Configs, Refusal, Request};
use logboom_raft::{Image, NodeId};
use tokio::time::Instant;

use super::admin;
use super::failure::Failure;
use super::repeats::Repeats;
use crate::broker::Broker;
use crate::config::{Kind, SETTINGS, Setting, Source, items};

pub const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const TIMEOUT_MS: i32 = 10_000;

/// One resource's changes, in the form that both requests come down to.
pub struct Alteration<'a> {
    pub resource: (i8, &'a StrBytes),
    /// Whether the configs that are not named go back to their defaults.
    pub replaces: bool,
    pub changes: Vec<(&'a StrBytes, Operation, Option<&'a StrBytes>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Set,
    Delete,
    Append,
    Subtract,
    Unknown,
}

pub async fn alter_all(
    broker: &Broker,
    alterations: Vec<Alteration<'_>>,
    validate_only: bool,
) -> Vec<Result<(), Failure>> {
    let repeats = Repeats::among(alterations.iter().map(|alteration| alteration.resource));
    let deadline = admin::deadline(TIMEOUT_MS);
    let mut outcomes = Vec::new();
    for alteration in &alterations {
        outcomes.push(match repeats.check(&alteration.resource) {
            Ok(()) => alteration.make(broker, validate_only, deadline).await,
            repeated => repeated,
        });
    }
    if !validate_only && outcomes.iter().any(Result::is_ok) {
        broker.wait_until_shown().await;
    }
    outcomes
}

impl Alteration<'_> {
    /// Works out the new configs from the old, and starts over if someone else changes those first.
    async fn make(&self, broker: &Broker, validate_only: bool, deadline: Instant) -> Result<(), Failure> {
        loop {
            let image = admin::current_image(broker, deadline).await?;
            let scope = scope(&image, self.resource.0, self.resource.1)?;
            let expected = image.configs(scope).cloned().unwrap_or_default();
            let configs = self.applied_to(broker, &image, scope, &expected)?;
            if validate_only {
                return Ok(());
            }
            match admin::submit(broker, Request::SetConfigs { scope, expected, configs }, deadline).await? {
                Err(Refusal::Stale) => {}
                reply => return Ok(reply.map(drop)?),
            }
        }
    }

    fn applied_to(
        &self,
        broker: &Broker,
        image: &Image,
        scope: ConfigScope,
        old: &Configs,
    ) -> Result<Configs, Failure> {
        let repeats = Repeats::among(self.changes.iter().map(|&(name, ..)| name));
        let mut configs = if self.replaces { Configs::new() } else { old.clone() };
        for &(name, operation, value) in &self.changes {
            repeats.check(&name)?;
            let setting = setting(scope, name)?;
            let value = match (operation, value) {
                (Operation::Unknown, _) => {
                    return Err(Failure::new(ResponseError::InvalidRequest, "Unknown config operation."));
                }
                (Operation::Delete, _) => {
                    configs.remove(name.as_str());
                    continue;
                }
                (_, None) => return Err(lacks_value(ResponseError::InvalidRequest, name)),
                (Operation::Set, Some(value)) => value.to_string(),
                (_, Some(_)) if !matches!(setting.kind, Kind::List | Kind::ListOf(_)) => {
                    let why = format!("{name} is not a list, so it can only be set or deleted.");
                    return Err(Failure::new(ResponseError::InvalidConfig, why));
                }
                (_, Some(value)) => {
                    let inherited =
                        setting.values(&broker.config, image, None).find(|value| value.source != Source::Broker);
                    let current = old.get(name.as_str()).map(String::as_str).or(inherited.map(|value| value.text));
                    let mut list: Vec<&str> = items(current.unwrap_or_default()).collect();
                    for item in items(value) {
                        match operation {
                            Operation::Append if !list.contains(&item) => list.push(item),
                            Operation::Subtract => list.retain(|other| *other != item),
                            _ => {}
                        }
                    }
                    list.join(",")
                }
            };
            configs.insert(name.to_string(), check(setting, name, &value)?);
        }
        Ok(configs)
    }
}

/// What a request's resource type and name refer to.
pub fn scope(image: &Image, resource_type: i8, name: &str) -> Result<ConfigScope, Failure> {
    let invalid = |why: String| Failure::new(ResponseError::InvalidRequest, why);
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
        other => Err(invalid(format!("Only topics and brokers have configs, not resources of type {other}."))),
    }
}

/// The setting that `name` means in `scope`, if it can be changed there.
pub fn setting(scope: ConfigScope, name: &str) -> Result<&'static Setting, Failure> {
    let (kind, setting) = match scope {
        ConfigScope::Topic(_) => ("topic", Setting::of_topic(name)),
        _ => ("broker", Setting::of_broker(name)),
    };
    let (code, why) = match setting {
        None => {
            let names = SETTINGS.iter().filter_map(|it| if kind == "topic" { it.topic } else { it.broker });
            let hint = nearest(name, names).map(|real| format!("; did you mean {real}?")).unwrap_or_default();
            (ResponseError::InvalidConfig, format!("Unknown {kind} config name: {name}{hint}"))
        }
        Some(setting) if setting.topic.is_none() => (
            ResponseError::InvalidRequest,
            format!("{name} cannot change while a broker runs; set it in the broker's file."),
        ),
        Some(setting) if setting.is_agreed() && matches!(scope, ConfigScope::Broker(_)) => (
            ResponseError::InvalidConfig,
            format!("{name} must be the same on every broker; set it for all, or on a topic."),
        ),
        Some(setting) => return Ok(setting),
    };
    Err(Failure::new(code, why))
}

pub fn check(setting: &Setting, name: &str, value: &str) -> Result<String, Failure> {
    setting.check(name, value).map_err(|why| Failure::new(ResponseError::InvalidConfig, why))
}

pub fn lacks_value(code: ResponseError, name: &str) -> Failure {
    Failure::new(code, format!("{name} needs a value, and was given null."))
}
