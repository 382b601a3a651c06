//! `logboom topics`

mod describe;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow, bail, ensure};
use clap::ArgGroup;
use kafka_protocol::ResponseError;
use logboom_client::admin::{Each, NewPartitions, TopicDescription};
use logboom_client::{Admin, Error, NewTopic};
use logboom_storage::Base64Uuid;
use serde::Serialize;

use super::common::{
    ConnectArgs, OutputArgs, Reported, Stdout, TopicFilter, advise, block_on, in_batches, is_closed_pipe, java, joined,
    key_value,
};

const COLLISION_WARNING: &str = "WARNING: Due to limitations in metric names, topics with a period ('.') or underscore \
    ('_') could collide. To avoid issues it is best to use either, but not both.";

/// Create, list, describe, grow or delete topics.
#[derive(clap::Args)]
#[command(group(ArgGroup::new("action").required(true).args(["list", "describe", "create", "alter", "delete"])))]
#[command(after_help = "Examples:
  logboom topics --create --topic orders --partitions 6 --config retention.ms=86400000
  logboom topics --describe --under-replicated-partitions
  logboom topics --delete --topic 'test-.*'")]
pub struct Topics {
    /// Print the names of topics
    #[arg(long)]
    list: bool,
    /// Print each topic's configs, and the leader and replicas of its partitions
    #[arg(long)]
    describe: bool,
    /// Create a topic
    #[arg(long, requires = "topic")]
    create: bool,
    /// Add partitions. Keys then map to other partitions than before
    #[arg(long, requires = "topic")]
    alter: bool,
    /// Delete topics and their records
    #[arg(long, requires = "topic")]
    delete: bool,

    /// A name to create, and otherwise a regular expression
    #[arg(long)]
    topic: Option<String>,
    /// Describe the topic with this id
    #[arg(long, value_name = "ID", allow_hyphen_values = true, conflicts_with_all = ["create", "alter", "delete"])]
    topic_id: Option<Base64Uuid>,
    /// How many partitions the topic is to have [default: the cluster's]
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true, conflicts_with_all = ["list", "describe", "delete"])]
    partitions: Option<i32>,
    /// How many copies of each partition to keep [default: the cluster's]
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true)]
    #[arg(conflicts_with_all = ["list", "describe", "alter", "delete", "replica_assignment"])]
    replication_factor: Option<i32>,
    /// The brokers of every partition, as in 1:2,2:3 for two partitions of two replicas
    #[arg(long, value_name = "LIST", conflicts_with_all = ["list", "describe", "delete"])]
    replica_assignment: Option<String>,
    /// A config for the new topic
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value, conflicts_with_all = ["list", "describe", "delete"])]
    config: Vec<(String, String)>,
    /// Succeed even if no topic matches
    #[arg(long, conflicts_with_all = ["list", "create"])]
    if_exists: bool,
    /// Succeed even if the topic is there already
    #[arg(long, conflicts_with_all = ["list", "describe", "alter", "delete"])]
    if_not_exists: bool,
    /// Leave out internal topics, such as __consumer_offsets
    #[arg(long, conflicts_with_all = ["create", "alter", "delete"])]
    exclude_internal: bool,
    #[arg(long, hide = true)]
    delete_config: Vec<String>,
    /// Has no bearing on what is printed.
    #[arg(long, hide = true)]
    partition_size_limit_per_response: Option<u32>,

    #[command(flatten)]
    only: describe::Only,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

impl Topics {
    pub fn run(self) -> Result<()> {
        self.check()?;
        block_on(async {
            let admin = self.connect.admin().await?;
            self.act(&admin).await.map_err(|error| self.tell_as_kafka_does(error))
        })
    }

    fn check(&self) -> Result<()> {
        let use_configs = "configs are changed with `logboom configs --alter --topic NAME`";
        ensure!(!self.alter || self.config.is_empty(), "{use_configs} and --add-config");
        if !self.delete_config.is_empty() {
            advise(format_args!("--delete-config does nothing here: {use_configs} and --delete-config"));
        }
        ensure!(!self.alter || self.partitions.is_some(), "--alter needs --partitions");
        let says_count_twice = self.create && self.replica_assignment.is_some() && self.partitions.is_some();
        ensure!(!says_count_twice, "--replica-assignment says how many partitions there are; leave out --partitions");
        let is_named = self.topic.is_some() || self.topic_id.is_some();
        ensure!(!self.if_exists || is_named, "--if-exists needs --topic or --topic-id");
        Ok(())
    }

    async fn act(&self, admin: &Admin) -> Result<()> {
        if self.create {
            return self.create(admin).await;
        }
        let topics = self.matching(admin).await?;
        let names: Vec<String> = topics.keys().cloned().collect();
        if self.list {
            self.output.print(&Names { topics: names })
        } else if self.describe {
            self.output.print(&describe::describe(admin, topics, self.topic_id.is_some(), self.only).await?)
        } else if self.delete {
            self.conclude(in_batches("topics", &names, async |names| admin.delete_topics(names).await).await)
        } else {
            self.conclude(admin.create_partitions(&self.growth(topics)?).await)
        }
    }

    async fn create(&self, admin: &Admin) -> Result<()> {
        let name = self.topic.clone().unwrap_or_default();
        let assignment = self.assignment()?.unwrap_or_default();
        if name.contains(['.', '_']) {
            self.say(COLLISION_WARNING);
        }
        let replicas = self.replication_factor.map(|count| i16::try_from(count).unwrap_or(0));
        ensure!(replicas.is_none_or(|count| count > 0), "The replication factor must be between 1 and 32767 inclusive");
        ensure!(self.partitions.is_none_or(|count| count > 0), "The partitions must be greater than 0");
        // Of two values for one config, the later wins.
        let configs = self.config.iter().map(|(name, value)| (name.clone(), value.trim().to_owned()));
        let configs = BTreeMap::from_iter(configs).into_iter().collect();

        let topic = NewTopic { name, partitions: self.partitions, replicas, assignment, configs };
        let mut results = admin.create_topics(&[topic]).await;
        let exists = |error: &Error| error.code() == Some(ResponseError::TopicAlreadyExists);
        results.retain(|_, created| !(self.if_not_exists && created.as_ref().is_err_and(exists)));
        for (name, _) in results.iter().filter(|(_, created)| created.is_ok()) {
            self.say(format_args!("Created topic {name}."));
        }
        self.conclude(results)
    }

    /// The topics that the flags name. To find none is an error, unless a list is all that is wanted.
    async fn matching(&self, admin: &Admin) -> Result<BTreeMap<String, TopicDescription>> {
        let parse = |pattern: &str| pattern.parse().map_err(|why| anyhow!("--topic cannot be {pattern:?}: {why}"));
        let filter: Option<TopicFilter> = self.topic.as_deref().map(parse).transpose()?;
        let id = self.topic_id.filter(|_| self.describe);
        let mut topics = admin.list_topics().await?;
        topics.retain(|_, topic| !(self.exclude_internal && topic.internal));
        topics.retain(|name, topic| match (id, &filter) {
            (Some(id), _) => topic.id == id.0,
            (None, filter) => filter.as_ref().is_none_or(|filter| filter.matches(name)),
        });
        match (id, filter) {
            _ if !topics.is_empty() || self.list || self.if_exists => Ok(topics),
            (Some(id), _) => bail!("TopicId '{id}' does not exist as expected"),
            (None, Some(filter)) => bail!("Topic '{filter}' does not exist as expected"),
            (None, None) => Ok(topics),
        }
    }

    fn growth(&self, topics: BTreeMap<String, TopicDescription>) -> Result<BTreeMap<String, NewPartitions>> {
        let (total, assignment) = (self.partitions.unwrap_or_default(), self.assignment()?);
        let growth = topics.into_iter().map(|(name, topic)| {
            // The flag lists the partitions that exist too, but it cannot move those.
            let new = assignment.as_ref().map(|all| all.iter().skip(topic.partitions.len()).cloned().collect());
            (name, NewPartitions { total, assignment: new })
        });
        Ok(growth.collect())
    }

    fn assignment(&self) -> Result<Option<Vec<Vec<i32>>>> {
        let Some(list) = &self.replica_assignment else { return Ok(None) };
        let mut partitions: Vec<Vec<i32>> = Vec::new();
        for (index, entry) in list.split(',').enumerate() {
            let Ok(brokers) = entry.split(':').map(|id| id.trim().parse()).collect::<Result<Vec<i32>, _>>() else {
                bail!("{entry:?} in --replica-assignment is not a list of broker ids, such as 1:2:3");
            };
            let mut seen = BTreeSet::new();
            let repeated = joined(BTreeSet::from_iter(brokers.iter().filter(|&id| !seen.insert(id))), ",");
            ensure!(repeated.is_empty(), "Partition replica lists may not contain duplicate entries: {repeated}");
            let is_even = partitions.first().is_none_or(|first| first.len() == brokers.len());
            ensure!(is_even, "Partition {index} has different replication factor: {brokers:?}");
            partitions.push(brokers);
        }
        Ok(Some(partitions))
    }

    /// A line that has no place in JSON. The work goes on even if nobody reads it.
    fn say(&self, line: impl Display) {
        if !self.output.is_json() {
            _ = Stdout.write_all(format!("{line}\n").as_bytes());
        }
    }

    fn conclude<T>(&self, results: Each<String, T>) -> Result<()> {
        let change = |(name, result): (String, Result<T, Error>)| Change {
            name,
            error: result.err().map(|e| java::message(&e)),
        };
        let topics: Vec<Change> = results.into_iter().map(change).collect();
        let mut failures = topics.iter().filter_map(|topic| Some((&topic.name, topic.error.as_ref()?)));
        let outcome = failures.next().map_or(Ok(()), |(_, first)| Err(anyhow!("{first}")));
        // Kafka's tool tells only of the first.
        failures.for_each(|(name, error)| advise(format_args!("{name}: {error}")));
        self.output.conclude(&Changes { topics }, outcome)
    }

    /// Kafka's tool puts its errors on standard output. If that is not a terminal, standard error gets them too.
    fn tell_as_kafka_does(&self, error: anyhow::Error) -> anyhow::Error {
        if self.output.is_json() || error.downcast_ref().is_some_and(is_closed_pipe) {
            return error;
        }
        self.say(format_args!("Error while executing topic command : {error:#}"));
        if io::stdout().is_terminal() { Reported.into() } else { error }
    }
}

#[derive(Serialize)]
struct Names {
    topics: Vec<String>,
}

impl Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.topics.join("\n"))
    }
}

#[derive(Serialize)]
struct Changes {
    topics: Vec<Change>,
}

#[derive(Serialize)]
struct Change {
    name: String,
    error: Option<String>,
}

/// Kafka's tool prints no list of what it has changed.
impl Display for Changes {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}
