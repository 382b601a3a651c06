//! The configs of topics and brokers.

use std::collections::BTreeMap;

use futures::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;

use super::{Admin, Each, spread};
use crate::{Connection, Error, text};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// Something that has configs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Topic(String),
    Broker(i32),
    /// What holds for each broker that is not told otherwise.
    BrokerDefaults,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ConfigEntry {
    pub name: String,
    /// `None` if it is unset or sensitive.
    pub value: Option<String>,
    pub source: ConfigSource,
    pub sensitive: bool,
    pub read_only: bool,
    /// Every value that it has been given, the one in force first.
    pub synonyms: Vec<Synonym>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Synonym {
    pub name: String,
    pub value: Option<String>,
    pub source: ConfigSource,
}

/// Where a value comes from, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ConfigSource {
    Topic,
    Broker,
    BrokerDefaults,
    /// What the broker was started with.
    Static,
    Default,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConfigChange {
    Set(String),
    /// Goes back to the inherited value.
    Delete,
    /// Adds items to a list.
    Append(String),
    /// Takes items from a list.
    Subtract(String),
}

impl Admin {
    /// Gives every config of each resource, whether it is set or not.
    pub async fn describe_configs(&self, resources: &[Resource]) -> Each<Resource, Vec<ConfigEntry>> {
        self.each_at_its_broker(resources.to_vec(), |broker, resources| async move {
            let asked = resources.iter().map(Resource::to_wire).map(|(kind, name)| {
                let asked = DescribeConfigsResource::default().with_configuration_keys(None);
                asked.with_resource_type(kind).with_resource_name(name)
            });
            let request = DescribeConfigsRequest::default().with_resources(asked.collect()).with_include_synonyms(true);
            let results = self.client.ask(&broker, &request).await?.results.into_iter().map(|told| {
                let entries = told.configs.into_iter().map(Into::into).collect();
                let described = Error::check(told.error_code, told.error_message.as_ref()).map(|()| entries);
                (Resource::from_wire(told.resource_type, &told.resource_name), described)
            });
            Ok(results.collect())
        })
        .await
    }

    /// Each resource takes all of its changes or none. Configs that are not named stay as they are.
    pub async fn alter_configs(&self, changes: &BTreeMap<Resource, Vec<(String, ConfigChange)>>) -> Each<Resource, ()> {
        self.each_at_its_broker(changes.keys().cloned().collect(), |broker, resources| async move {
            let asked = resources.iter().map(|resource| {
                let (kind, name) = resource.to_wire();
                let configs = changes[resource].iter().map(|(name, change)| change.to_wire(name)).collect();
                AlterConfigsResource::default().with_resource_type(kind).with_resource_name(name).with_configs(configs)
            });
            let request = IncrementalAlterConfigsRequest::default().with_resources(asked.collect());
            let results = self.client.ask(&broker, &request).await?.responses.into_iter().map(|told| {
                let altered = Error::check(told.error_code, told.error_message.as_ref());
                (Resource::from_wire(told.resource_type, &told.resource_name), altered)
            });
            Ok(results.collect())
        })
        .await
    }

    /// Only a broker itself knows its own configs. Any broker knows the rest.
    async fn each_at_its_broker<T, F>(
        &self,
        resources: Vec<Resource>,
        attempt: impl Fn(Connection, Vec<Resource>) -> F,
    ) -> Each<Resource, T>
    where
        F: Future<Output = Result<Each<Resource, T>, Error>>,
    {
        let at = async |owner: Option<i32>, resources: Vec<Resource>| {
            let broker = match owner {
                None => self.client.any().await?,
                Some(id) => self.client.broker(id).await.map_err(|error| match error.code() {
                    Some(code @ ResponseError::LeaderNotAvailable) => {
                        Error::Refused { code, message: Some(format!("No live broker has the id {id}.")) }
                    }
                    _ => error,
                })?,
            };
            attempt(broker, resources).await
        };
        let at = &at;
        self.each(resources, |resources| async move {
            let mut by_owner = BTreeMap::<_, Vec<_>>::new();
            for resource in resources {
                let owner = if let Resource::Broker(id) = resource { Some(id) } else { None };
                by_owner.entry(owner).or_default().push(resource);
            }
            let asked = by_owner
                .into_iter()
                .map(|(owner, resources)| async move { spread(&resources, at(owner, resources.clone()).await) });
            Ok(join_all(asked).await.into_iter().flatten().collect())
        })
        .await
    }
}

impl Resource {
    fn to_wire(&self) -> (i8, StrBytes) {
        match self {
            Resource::Topic(name) => (TOPIC, text(name)),
            Resource::Broker(id) => (BROKER, id.to_string().into()),
            Resource::BrokerDefaults => (BROKER, StrBytes::new()),
        }
    }

    fn from_wire(kind: i8, name: &str) -> Resource {
        match kind {
            TOPIC => Resource::Topic(name.to_owned()),
            _ => name.parse().map_or(Resource::BrokerDefaults, Resource::Broker),
        }
    }
}

impl ConfigChange {
    fn to_wire(&self, name: &str) -> AlterableConfig {
        let (operation, value) = match self {
            ConfigChange::Set(value) => (0, Some(text(value))),
            ConfigChange::Delete => (1, None),
            ConfigChange::Append(items) => (2, Some(text(items))),
            ConfigChange::Subtract(items) => (3, Some(text(items))),
        };
        AlterableConfig::default().with_name(text(name)).with_config_operation(operation).with_value(value)
    }
}

impl From<i8> for ConfigSource {
    fn from(code: i8) -> ConfigSource {
        match code {
            1 => ConfigSource::Topic,
            2 => ConfigSource::Broker,
            3 => ConfigSource::BrokerDefaults,
            4 => ConfigSource::Static,
            5 => ConfigSource::Default,
            _ => ConfigSource::Unknown,
        }
    }
}

impl From<DescribeConfigsResourceResult> for ConfigEntry {
    fn from(told: DescribeConfigsResourceResult) -> ConfigEntry {
        let synonyms = told.synonyms.into_iter().map(|told| Synonym {
            name: told.name.to_string(),
            value: told.value.map(|value| value.to_string()),
            source: told.source.into(),
        });
        ConfigEntry {
            name: told.name.to_string(),
            value: told.value.map(|value| value.to_string()),
            source: told.config_source.into(),
            sensitive: told.is_sensitive,
            read_only: told.read_only,
            synonyms: synonyms.collect(),
        }
    }
}
