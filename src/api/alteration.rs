//! What both requests that alter configs come down to.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use logboom_raft::Image;
use logboom_raft::cluster::{ConfigScope, Configs, Refusal, Request};
use tokio::time::Instant;

use super::failure::Failure;
use super::repeats::Repeats;
use super::{admin, loggers, resource};
use crate::broker::Broker;
use crate::config::{Kind, Source, items};

const TIMEOUT_MS: i32 = 10_000;

/// One resource's changes.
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
        let (kind, name) = self.resource;
        if kind == resource::BROKER_LOGGER {
            return loggers::alter(broker, self, validate_only);
        }
        if kind == resource::TOPIC && name.is_empty() {
            let why = "Name a topic. The defaults of topics are configs of the brokers.";
            return Err(Failure::new(ResponseError::InvalidRequest, why));
        }
        loop {
            let image = admin::current_image(broker, deadline).await?;
            let scope = resource::scope(&image, kind, name)?;
            let expected = image.configs(scope.clone()).cloned().unwrap_or_default();
            let configs = self.applied_to(broker, &image, &scope, &expected)?;
            resource::check_together(&broker.config, &image, &scope, &configs)?;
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
        scope: &ConfigScope,
        old: &Configs,
    ) -> Result<Configs, Failure> {
        let repeats = Repeats::among(self.changes.iter().map(|&(name, ..)| name));
        let mut configs = if self.replaces { Configs::new() } else { old.clone() };
        for &(name, operation, value) in &self.changes {
            repeats.check(&name)?;
            let value = match (operation, value) {
                (Operation::Unknown, _) => {
                    return Err(Failure::new(ResponseError::InvalidRequest, "Unknown config operation."));
                }
                (Operation::Delete, _) => {
                    configs.remove(name.as_str());
                    continue;
                }
                (_, None) => return Err(resource::lacks_value(ResponseError::InvalidRequest, name)),
                (Operation::Set, Some(value)) => value.to_string(),
                (_, Some(value)) => {
                    let is_list = |kind| matches!(kind, Kind::List | Kind::ListOf(_));
                    let Some(setting) = resource::setting(scope, name)?.filter(|setting| is_list(setting.kind)) else {
                        let why = format!("{name} is not a list, so it can only be set or deleted.");
                        return Err(Failure::new(ResponseError::InvalidConfig, why));
                    };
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
            configs.insert(name.to_string(), resource::check(scope, name, &value)?);
        }
        Ok(configs)
    }
}
