//! Whose configs are meant. Kafka has two ways to say it: a type with a name, or one flag for both.

use anyhow::{Context, Result, bail, ensure};
use derive_more::Display;
use logboom_client::admin::Resource;
use logboom_client::nearest;
use serde::Serialize;

/// Kafka's other entity types, each with what a broker needs for it.
const NOT_YET: [(&str, &str); 4] =
    [("users", "users or quotas"), ("clients", "quotas"), ("ips", "quotas"), ("client-metrics", "client metrics")];

#[derive(clap::Args)]
#[command(next_help_heading = "Entity", about = None, long_about = None)]
pub struct EntityArgs {
    /// topics, brokers, broker-loggers or groups
    #[arg(long, value_name = "TYPE")]
    entity_type: Vec<String>,
    /// A topic's name, or a broker's or a group's id [default: describe them all]
    #[arg(long, value_name = "NAME")]
    entity_name: Vec<String>,
    /// The defaults of all brokers
    #[arg(long)]
    entity_default: bool,
    /// Short for --entity-type topics --entity-name NAME
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Short for --entity-type brokers --entity-name ID
    #[arg(long, value_name = "ID")]
    broker: Option<String>,
    /// Short for --entity-type brokers --entity-default
    #[arg(long)]
    broker_defaults: bool,
    /// Short for --entity-type broker-loggers --entity-name ID
    #[arg(long, value_name = "ID")]
    broker_logger: Option<String>,
    /// Short for --entity-type groups --entity-name ID
    #[arg(long, value_name = "ID")]
    group: Option<String>,

    #[arg(long, hide = true, num_args = 0..=1, alias = "user-defaults")]
    user: Option<Option<String>>,
    #[arg(long, hide = true, num_args = 0..=1, alias = "client-defaults")]
    client: Option<Option<String>>,
    #[arg(long, hide = true, num_args = 0..=1, alias = "ip-defaults")]
    ip: Option<Option<String>>,
    #[arg(long, hide = true)]
    client_metrics: Option<String>,
}

#[derive(Clone, Copy, Display, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    #[display("topic")]
    Topic,
    #[display("broker")]
    Broker,
    #[display("broker-logger")]
    BrokerLogger,
    #[display("group")]
    Group,
}

impl EntityArgs {
    /// No resource means all of the kind.
    pub fn chosen(&self) -> Result<(Kind, Option<Resource>)> {
        let kind = self.kind()?;
        let short = [&self.topic, &self.broker, &self.broker_logger, &self.group];
        let names: Vec<_> = self.entity_name.iter().chain(short.into_iter().flatten()).collect();
        let is_default = self.entity_default || self.broker_defaults;
        ensure!(names.len() + usize::from(is_default) <= 1, "name one entity at a time");
        let broker = |id: &str| id.parse().ok().with_context(|| format!("{id:?} is not a broker's id"));
        let resource = match (kind, names.first()) {
            (Kind::Broker, None) if is_default => Some(Resource::BrokerDefaults),
            (_, None) if is_default => bail!("{kind}s take their defaults from the brokers; use --broker-defaults"),
            (_, None) => None,
            (Kind::Topic, Some(name)) => Some(Resource::Topic(name.to_string())),
            (Kind::Group, Some(id)) => Some(Resource::Group(id.to_string())),
            (Kind::Broker, Some(id)) => Some(Resource::Broker(broker(id)?)),
            (Kind::BrokerLogger, Some(id)) => Some(Resource::BrokerLoggers(broker(id)?)),
        };
        Ok((kind, resource))
    }

    fn kind(&self) -> Result<Kind> {
        let implied = [
            ("topics", self.topic.is_some()),
            ("brokers", self.broker.is_some() || self.broker_defaults),
            ("users", self.user.is_some()),
            ("clients", self.client.is_some()),
            ("ips", self.ip.is_some()),
            ("groups", self.group.is_some()),
            ("client-metrics", self.client_metrics.is_some()),
            ("broker-loggers", self.broker_logger.is_some()),
        ];
        let given = implied.iter().filter(|(_, is_given)| *is_given).map(|(name, _)| *name);
        let types: Vec<&str> = given.chain(self.entity_type.iter().map(String::as_str)).collect();
        if let Some((_, feature)) = NOT_YET.iter().find(|(name, _)| types.contains(name)) {
            bail!("Logboom has no {feature} yet; only topics, brokers and groups have configs");
        }
        match types[..] {
            ["topics"] => Ok(Kind::Topic),
            ["brokers"] => Ok(Kind::Broker),
            ["broker-loggers"] => Ok(Kind::BrokerLogger),
            ["groups"] => Ok(Kind::Group),
            [other] => {
                let guess = nearest(other, implied.map(|(name, _)| name)).unwrap_or("topics, brokers or groups");
                bail!("{other:?} is not an entity type; did you mean {guess}?")
            }
            _ => bail!("give one of --entity-type, --topic, --broker, --broker-defaults and --group"),
        }
    }
}

/// A resource as it is printed.
#[derive(Display, Serialize)]
#[display("{kind} {}", name.as_deref().unwrap_or("defaults"))]
pub struct Named {
    #[serde(rename = "type")]
    pub kind: Kind,
    /// `None` for the defaults of all brokers.
    pub name: Option<String>,
}

impl From<Resource> for Named {
    fn from(resource: Resource) -> Named {
        match resource {
            Resource::Topic(name) => Named { kind: Kind::Topic, name: Some(name) },
            Resource::Broker(id) => Named { kind: Kind::Broker, name: Some(id.to_string()) },
            Resource::BrokerDefaults => Named { kind: Kind::Broker, name: None },
            Resource::BrokerLoggers(id) => Named { kind: Kind::BrokerLogger, name: Some(id.to_string()) },
            Resource::Group(id) => Named { kind: Kind::Group, name: Some(id) },
        }
    }
}
