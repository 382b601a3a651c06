//! `logboom log-dirs`

use std::fmt::{self, Display};

use anyhow::{Context, Result, ensure};
use logboom_client::admin::LogDir;
use serde::Serialize;

use super::common::{ConnectArgs, OutputArgs, block_on, java, joined};

/// Show how many bytes each replica takes on disk.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  logboom log-dirs --describe --broker-list 1,2 --topic-list orders")]
// In the other tools, --broker-list is an older name for --bootstrap-server.
#[command(mut_arg("bootstrap_server", |flag| flag.alias(None)))]
pub struct LogDirs {
    /// Print the directories of brokers, with the replicas in each
    #[arg(long, required = true)]
    describe: bool,
    /// Brokers to ask, as in 1,2 [default: all]
    #[arg(long, value_name = "IDS")]
    broker_list: Option<String>,
    /// Topics to show, as in orders,audit [default: all]
    #[arg(long, value_name = "NAMES")]
    topic_list: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

impl LogDirs {
    pub fn run(self) -> Result<()> {
        let id = |id: &str| id.parse().ok().with_context(|| format!("{id:?} in --broker-list is not a broker's id"));
        let named: Vec<i32> = items(&self.broker_list).map(id).collect::<Result<_>>()?;
        let topics = Vec::from_iter(items(&self.topic_list));
        block_on(async {
            let admin = self.connect.admin().await?;
            let live = Vec::from_iter(admin.describe_cluster().await?.brokers.into_keys());
            for id in &named {
                ensure!(live.contains(id), "no live broker has the id {id}; there are {}", joined(&live, ","));
            }
            let mut brokers = Vec::new();
            for (broker, dirs) in admin.describe_log_dirs(if named.is_empty() { &live } else { &named }).await {
                let dirs = dirs.with_context(|| format!("cannot describe the directories of broker {broker}"))?;
                let log_dirs = dirs.into_iter().map(|dir| Directory::new(dir, &topics)).collect();
                brokers.push(Broker { broker, log_dirs });
            }
            self.output.print(&Usage { brokers, version: 1 })
        })
    }
}

fn items(list: &Option<String>) -> impl Iterator<Item = &str> {
    list.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

/// The names and order of the fields, here and below, are those of the JSON that Kafka's tool prints.
#[derive(Serialize)]
struct Usage {
    brokers: Vec<Broker>,
    version: u8,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Broker {
    broker: i32,
    log_dirs: Vec<Directory>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Directory {
    partitions: Vec<Replica>,
    error: Option<String>,
    log_dir: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Replica {
    partition: String,
    size: i64,
    offset_lag: i64,
    is_future: bool,
}

impl Directory {
    fn new(dir: LogDir, topics: &[&str]) -> Directory {
        let wanted = dir.replicas.iter().filter(|(of, _)| topics.is_empty() || topics.contains(&of.topic.as_str()));
        let partitions = wanted.map(|(partition, stored)| Replica {
            partition: partition.to_string(),
            size: stored.bytes,
            offset_lag: stored.offset_lag,
            is_future: stored.is_future,
        });
        let error = dir.error.map(|error| java::class(&error).unwrap_or_else(|| error.to_string()));
        Directory { partitions: partitions.collect(), error, log_dir: dir.path }
    }
}

impl Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids = joined(self.brokers.iter().map(|it| it.broker), ",");
        writeln!(f, "Querying brokers for log directories information")?;
        writeln!(f, "Received log directory information from brokers {ids}")?;
        writeln!(f, "{}", serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
