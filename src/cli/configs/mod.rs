//! `logboom configs`

mod entity;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ArgGroup;
use entity::{EntityArgs, Kind, Named};
use logboom_client::admin::{ConfigChange, ConfigEntry, ConfigSource, Resource, ResourceKind};
use logboom_client::{Admin, Error};
use serde::Serialize;

use super::common::{ConnectArgs, OutputArgs, block_on, in_batches, java, joined, read_properties};

/// Show or change the configs of topics, brokers and groups.
#[derive(clap::Args)]
#[command(group(ArgGroup::new("action").required(true).args(["describe", "alter"])))]
#[command(after_help = "Examples:
  logboom configs --describe --topic orders --all
  logboom configs --alter --entity-type topics --entity-name orders --add-config retention.ms=3600000
  logboom configs --alter --broker-defaults --delete-config log.retention.ms
  logboom configs --alter --group billing --add-config consumer.session.timeout.ms=50000")]
pub struct Configs {
    /// Print the configs that are set on the entity itself
    #[arg(long)]
    describe: bool,
    /// Describe inherited and default values too
    #[arg(long)]
    all: bool,
    /// Change some configs, and leave the rest
    #[arg(long)]
    alter: bool,
    /// Configs to set, as in k1=v1,k2=[a,b]
    #[arg(long, value_name = "LIST", conflicts_with = "describe")]
    add_config: Option<String>,
    /// A properties file of configs to set
    #[arg(long, value_name = "FILE", conflicts_with_all = ["describe", "add_config"])]
    add_config_file: Option<PathBuf>,
    /// Configs to unset, as in k1,k2
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "describe")]
    delete_config: Vec<String>,
    #[command(flatten)]
    entity: EntityArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

impl Configs {
    pub fn run(self) -> Result<()> {
        let (kind, resource) = self.entity.chosen()?;
        if self.describe {
            return block_on(async { self.describe(&self.connect.admin().await?, kind, resource).await });
        }
        let resource = resource.context("--alter needs --entity-name, or --entity-default for all brokers")?;
        let changes = BTreeMap::from([(resource.clone(), self.changes()?)]);
        block_on(async {
            for altered in self.connect.admin().await?.alter_configs(&changes).await.into_values() {
                altered.map_err(|error| anyhow!(java::message(&error)))?;
            }
            self.output.print(&Altered { altered: Named::from(resource) })
        })
    }

    fn changes(&self) -> Result<Vec<(String, ConfigChange)>> {
        let added = match (&self.add_config, &self.add_config_file) {
            (Some(list), _) => pairs(list)?,
            (None, Some(path)) => read_properties(path)?,
            (None, None) if !self.delete_config.is_empty() => Vec::new(),
            (None, None) => bail!("--alter needs --add-config, --add-config-file or --delete-config"),
        };
        let added = BTreeMap::from_iter(added)
            .into_iter()
            .map(|(name, value)| (name, ConfigChange::Set(value.trim().to_owned())));
        let deleted = self.delete_config.iter().map(|name| (name.trim().to_owned(), ConfigChange::Delete));
        Ok(deleted.chain(added).collect())
    }

    async fn describe(&self, admin: &Admin, kind: Kind, resource: Option<Resource>) -> Result<()> {
        let existing: Vec<Resource> = match kind {
            Kind::Topic => admin.list_topics().await?.into_keys().map(Resource::Topic).collect(),
            Kind::Broker => {
                let brokers = admin.describe_cluster().await?.brokers.into_keys();
                brokers.map(Resource::Broker).chain([Resource::BrokerDefaults]).collect()
            }
            Kind::BrokerLogger => {
                admin.describe_cluster().await?.brokers.into_keys().map(Resource::BrokerLoggers).collect()
            }
            Kind::Group => {
                let (groups, configured) =
                    tokio::join!(admin.list_groups(), admin.list_config_resources(ResourceKind::Group));
                let mut resources = match configured {
                    // Kafka 4.0 has configs for groups, and no list of them.
                    Err(Error::Unsupported { .. }) => BTreeSet::new(),
                    configured => configured?,
                };
                resources.extend(groups?.into_keys().map(Resource::Group));
                resources.into_iter().collect()
            }
        };
        let resources = match resource {
            Some(resource) if !self.all && !existing.contains(&resource) => {
                let missing = Entity { named: resource.into(), configs: None };
                return self.output.print(&Described { entities: vec![missing], all: self.all });
            }
            Some(resource) => vec![resource],
            None => existing,
        };
        let mut entities = Vec::new();
        for (resource, configs) in
            in_batches("entities", &resources, async |some| admin.describe_configs(some).await).await
        {
            let own = match resource {
                Resource::Topic(_) => ConfigSource::Topic,
                Resource::Broker(_) => ConfigSource::Broker,
                Resource::BrokerDefaults => ConfigSource::BrokerDefaults,
                Resource::BrokerLoggers(_) => ConfigSource::BrokerLoggers,
                Resource::Group(_) => ConfigSource::Group,
            };
            let named = Named::from(resource);
            let mut configs = configs.map_err(|error| anyhow!("cannot describe {named}: {}", java::message(&error)))?;
            configs.retain(|config| self.all || config.source == own);
            configs.sort_by(|a, b| a.name.cmp(&b.name));
            entities.push(Entity { named, configs: Some(configs) });
        }
        self.output.print(&Described { entities, all: self.all })
    }
}

/// Reads `k1=v1,k2=[a,b]`. Brackets keep a value's commas together, and are then dropped.
fn pairs(list: &str) -> Result<Vec<(String, String)>> {
    let mut is_bracketed = false;
    let entries: Vec<&str> = list
        .split(|c| {
            is_bracketed = c == '[' || is_bracketed && c != ']';
            c == ',' && !is_bracketed
        })
        .collect();
    ensure!(!is_bracketed, "--add-config has a [ without a ]");
    let pair = |entry: &str| match entry.split_once('=') {
        Some((name, value)) => Ok((name.trim().to_owned(), value.replace(['[', ']'], ""))),
        None => bail!("{entry:?} in --add-config is not KEY=VALUE; put a value with commas in brackets, as in k=[a,b]"),
    };
    entries.into_iter().map(pair).collect()
}

#[derive(Serialize)]
struct Altered {
    altered: Named,
}

impl Display for Altered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.altered.name {
            Some(_) => writeln!(f, "Completed updating config for {}.", self.altered),
            None => writeln!(f, "Completed updating default config for brokers in the cluster."),
        }
    }
}

#[derive(Serialize)]
struct Described {
    entities: Vec<Entity>,
    #[serde(skip)]
    all: bool,
}

#[derive(Serialize)]
struct Entity {
    #[serde(flatten)]
    named: Named,
    /// `None` if there is no such entity.
    configs: Option<Vec<ConfigEntry>>,
}

impl Display for Described {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = |value: &Option<String>| value.clone().unwrap_or("null".into());
        for Entity { named, configs } in &self.entities {
            match (&named.name, configs) {
                (None, _) => writeln!(f, "Default configs for brokers in the cluster are:"),
                (Some(name), None) => {
                    writeln!(f, "The {} '{name}' doesn't exist and doesn't have dynamic config.", named.kind)
                }
                _ => writeln!(f, "{} configs for {named} are:", if self.all { "All" } else { "Dynamic" }),
            }?;
            for ConfigEntry { name, value: in_force, sensitive, synonyms, .. } in configs.iter().flatten() {
                let synonyms =
                    synonyms.iter().map(|it| format!("{}:{}={}", label(it.source), it.name, value(&it.value)));
                let synonyms = joined(synonyms, ", ");
                writeln!(f, "  {name}={} sensitive={sensitive} synonyms={{{synonyms}}}", value(in_force))?;
            }
        }
        Ok(())
    }
}

fn label(source: ConfigSource) -> &'static str {
    match source {
        ConfigSource::Topic => "DYNAMIC_TOPIC_CONFIG",
        ConfigSource::Group => "DYNAMIC_GROUP_CONFIG",
        ConfigSource::BrokerLoggers => "DYNAMIC_BROKER_LOGGER_CONFIG",
        ConfigSource::Broker => "DYNAMIC_BROKER_CONFIG",
        ConfigSource::BrokerDefaults => "DYNAMIC_DEFAULT_BROKER_CONFIG",
        ConfigSource::Static => "STATIC_BROKER_CONFIG",
        ConfigSource::Default => "DEFAULT_CONFIG",
        ConfigSource::Unknown => "UNKNOWN",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_hold_commas() {
        let read = pairs("a =1, b=[x=1,y],c=").unwrap();
        assert_eq!(read, [("a", "1"), ("b", "x=1,y"), ("c", "")].map(|(name, value)| (name.into(), value.into())));
        assert!(pairs("cleanup.policy=compact,delete").unwrap_err().to_string().contains("brackets"));
        assert!(pairs("a=[1,b=2").is_err());
    }
}
