//! The configs of topics, brokers and groups.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    ApiKey, DescribeConfigsRequest, IncrementalAlterConfigsRequest, ListConfigResourcesRequest,
};
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;

use super::routes::scatter;
use super::{Admin, Each};
use crate::{Connection, Error, text};

const TOPIC: i8 = ResourceKind::Topic as i8;
const BROKER: i8 = ResourceKind::Broker as i8;
const BROKER_LOGGERS: i8 = ResourceKind::BrokerLoggers as i8;
const GROUP: i8 = ResourceKind::Group as i8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceKind {
    Topic = 2,
    Broker = 4,
    BrokerLoggers = 8,
    Group = 32,
}

/// Something that has configs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Topic(String),
    Broker(i32),
    /// What holds for each broker that is not told otherwise.
    BrokerDefaults,
    /// A broker's log levels, until it restarts.
    BrokerLoggers(i32),
    /// It need not exist yet.
    Group(String),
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
    Group,
    BrokerLoggers,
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

    /// Every topic, every live broker, or the groups that have configs of their own. It needs Kafka 4.1.
    pub async fn list_config_resources(&self, kind: ResourceKind) -> Result<BTreeSet<Resource>, Error> {
        let request = &ListConfigResourcesRequest::default().with_resource_types(vec![kind as i8]);
        let ask = || async move {
            let broker = self.client.any().await?;
            // The first version lists nothing but subscriptions to client metrics.
            if broker.versions::<ListConfigResourcesRequest>()?.max == 0 {
                return Err(Error::Unsupported { address: broker.address().clone(), api: ApiKey::ListConfigResources });
            }
            let reply = self.client.ask(&broker, request).await?;
            Error::check(reply.error_code, None).map(|()| reply.config_resources)
        };
        let listed = self.client.retrying(ask).await?;
        Ok(listed.iter().map(|told| Resource::from_wire(told.resource_type, &told.resource_name)).collect())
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
        let attempt = &attempt;
        let owner = |resource: &Resource| match resource {
            Resource::Broker(id) | Resource::BrokerLoggers(id) => Ok(Some(*id)),
            _ => Ok(None),
        };
        let at = move |owner, resources| async move { attempt(self.broker_or_any(owner).await?, resources).await };
        self.each(resources, |resources| async move { Ok(scatter(resources, owner, at).await) }).await
    }
}

impl Resource {
    fn to_wire(&self) -> (i8, StrBytes) {
        match self {
            Resource::Topic(name) => (TOPIC, text(name)),
            Resource::Broker(id) => (BROKER, id.to_string().into()),
            Resource::BrokerDefaults => (BROKER, StrBytes::new()),
            Resource::BrokerLoggers(id) => (BROKER_LOGGERS, id.to_string().into()),
            Resource::Group(id) => (GROUP, text(id)),
        }
    }

    fn from_wire(kind: i8, name: &str) -> Resource {
        match (kind, name.parse()) {
            (TOPIC, _) => Resource::Topic(name.to_owned()),
            (GROUP, _) => Resource::Group(name.to_owned()),
            (BROKER_LOGGERS, Ok(id)) => Resource::BrokerLoggers(id),
            (_, id) => id.map_or(Resource::BrokerDefaults, Resource::Broker),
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
            6 => ConfigSource::BrokerLoggers,
            8 => ConfigSource::Group,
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
