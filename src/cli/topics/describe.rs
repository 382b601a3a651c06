//! `logboom topics --describe`

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;
use logboom_client::admin::{
    ConfigEntry, ConfigSource, PartitionDescription, Reassignment, Resource, TopicDescription,
};
use logboom_client::{Admin, Error, TopicPartition};
use logboom_storage::Base64Uuid;
use serde::{Serialize, Serializer};

use crate::cli::common::{in_batches, java, joined};

#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Describe only", about = None, long_about = None)]
#[group(conflicts_with_all = ["list", "create", "alter", "delete"])]
pub struct Only {
    /// Partitions with a replica that is out of sync
    #[arg(long)]
    under_replicated_partitions: bool,
    /// Partitions without a leader
    #[arg(long)]
    unavailable_partitions: bool,
    /// Partitions with fewer replicas in sync than min.insync.replicas
    #[arg(long)]
    under_min_isr_partitions: bool,
    /// Partitions with just min.insync.replicas in sync
    #[arg(long)]
    at_min_isr_partitions: bool,
    /// Topics with a config that is not the default, without their partitions
    #[arg(long, conflicts_with_all = ["under_replicated_partitions", "unavailable_partitions"])]
    #[arg(conflicts_with_all = ["under_min_isr_partitions", "at_min_isr_partitions"])]
    topics_with_overrides: bool,
}

impl Only {
    fn picks_partitions(self) -> bool {
        self.under_replicated_partitions
            || self.unavailable_partitions
            || self.under_min_isr_partitions
            || self.at_min_isr_partitions
    }

    fn shows(self, partition: &Partition, min_isr: usize) -> bool {
        let (in_sync, is_leaderless) = (partition.state.isr.len(), partition.state.leader.is_none());
        !self.picks_partitions() && !self.topics_with_overrides
            || self.under_replicated_partitions && in_sync < partition.replication_factor()
            || self.unavailable_partitions && is_leaderless
            || self.under_min_isr_partitions && (is_leaderless || in_sync < min_isr)
            || self.at_min_isr_partitions && in_sync == min_isr
    }
}

#[derive(Serialize)]
pub struct Descriptions {
    topics: Vec<Topic>,
    #[serde(skip)]
    only: Only,
}

#[derive(Serialize)]
struct Topic {
    name: String,
    id: String,
    internal: bool,
    partition_count: usize,
    replication_factor: usize,
    /// Those that are not the default, in the order of Kafka's tool.
    #[serde(serialize_with = "as_map")]
    configs: Vec<ConfigEntry>,
    partitions: Vec<Partition>,
}

#[derive(Serialize)]
struct Partition {
    #[serde(flatten)]
    state: PartitionDescription,
    reassignment: Option<Reassignment>,
}

/// A topic that was asked for `by_id` is shown as it was listed, without eligible leaders, as Kafka's tool shows it.
pub async fn describe(
    admin: &Admin,
    mut listed: BTreeMap<String, TopicDescription>,
    by_id: bool,
    only: Only,
) -> Result<Descriptions> {
    let mut moves = match admin.list_reassignments().await {
        Err(error) if error.code() == Some(ResponseError::ClusterAuthorizationFailed) => BTreeMap::new(),
        moves => moves?,
    };
    let names: Vec<String> = listed.keys().cloned().collect();
    let answers: Vec<_> = in_batches("topics", &names, async |names| {
        let resources: Vec<_> = names.iter().cloned().map(Resource::Topic).collect();
        let (described, configs) = tokio::join!(admin.describe_topics(names), admin.describe_configs(&resources));
        described.into_iter().zip(configs.into_values()).collect()
    })
    .await;

    let mut topics = Vec::new();
    for ((name, described), configs) in answers {
        let (described, configs) = match described.and_then(|described| Ok((described, configs?))) {
            // It has been deleted since it was listed.
            Err(Error::Refused { code: ResponseError::UnknownTopicOrPartition, .. }) if names.len() > 1 => continue,
            answer => answer.with_context(|| format!("cannot describe {name}"))?,
        };
        let described = listed.remove(&name).filter(|_| by_id).unwrap_or(described);
        topics.push(Topic::new(name, described, configs, &mut moves, only));
    }
    topics.retain(|topic| !only.topics_with_overrides || !topic.configs.is_empty());
    topics.retain(|topic| !only.picks_partitions() || !topic.partitions.is_empty());
    Ok(Descriptions { topics, only })
}

impl Topic {
    fn new(
        name: String,
        described: TopicDescription,
        mut configs: Vec<ConfigEntry>,
        moves: &mut BTreeMap<TopicPartition, Reassignment>,
        only: Only,
    ) -> Topic {
        let min_isr = configs.iter().find(|config| config.name == "min.insync.replicas");
        let min_isr = min_isr.and_then(|config| config.value.as_ref()?.parse().ok()).unwrap_or(1);
        let partition = |state: PartitionDescription| Partition {
            reassignment: moves.remove(&TopicPartition::new(&name, state.partition)),
            state,
        };
        let partitions: Vec<Partition> = described.partitions.into_iter().map(partition).collect();
        java::sort_as_hash_map(&mut configs, |config| &config.name);
        configs.retain(|config| config.source != ConfigSource::Default);
        Topic {
            name,
            id: Base64Uuid(described.id).to_string(),
            internal: described.internal,
            partition_count: partitions.len(),
            replication_factor: partitions.first().map_or(0, Partition::replication_factor),
            configs,
            partitions: partitions.into_iter().filter(|partition| only.shows(partition, min_isr)).collect(),
        }
    }
}

impl Partition {
    /// Replicas that are still being added do not count.
    fn replication_factor(&self) -> usize {
        let is_being_added = |id: &i32| self.reassignment.as_ref().is_some_and(|moving| moving.adding.contains(id));
        self.state.replicas.iter().filter(|id| !is_being_added(id)).count()
    }
}

fn as_map<S: Serializer>(configs: &[ConfigEntry], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(configs.iter().map(|config| (&config.name, &config.value)))
}

impl Display for Descriptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for topic in &self.topics {
            if !self.only.picks_partitions() {
                writeln!(f, "{topic}")?;
            }
            for partition in &topic.partitions {
                writeln!(f, "\tTopic: {}\t{partition}", topic.name)?;
            }
        }
        Ok(())
    }
}

impl Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Topic { name, id, partition_count, replication_factor, .. } = self;
        let configs = self.configs.iter().map(|it| format!("{}={}", it.name, it.value.as_deref().unwrap_or("null")));
        write!(f, "Topic: {name}\tTopicId: {id}\tPartitionCount: {partition_count}")?;
        write!(f, "\tReplicationFactor: {replication_factor}\tConfigs: {}", joined(configs, ","))
    }
}

impl Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PartitionDescription { partition, leader, replicas, isr, elr, last_known_elr } = &self.state;
        let list = |brokers: &Vec<i32>| joined(brokers, ",");
        let leader = leader.map_or("none".into(), |id| id.to_string());
        write!(f, "Partition: {partition}\tLeader: {leader}\tReplicas: {}\tIsr: {}", list(replicas), list(isr))?;
        if let Some(Reassignment { adding, removing }) = &self.reassignment {
            write!(f, "\tAdding Replicas: {}\tRemoving Replicas: {}", list(adding), list(removing))?;
        }
        let [elr, last_known] = [elr, last_known_elr].map(|brokers| brokers.as_ref().map_or("N/A".into(), list));
        write!(f, "\tElr: {elr}\tLastKnownElr: {last_known}")
    }
}
