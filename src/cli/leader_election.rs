//! `logboom leader-election`

use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ArgGroup;
use kafka_protocol::ResponseError;
use logboom_client::admin::Election;
use logboom_client::{Error, TopicPartition};
use serde::{Deserialize, Serialize};

use super::common::{ConnectArgs, OutputArgs, block_on, in_batches, java, joined, partitions_file};

/// Hand partitions to their preferred replicas, or force a leader on those that have none.
#[derive(clap::Args)]
#[command(group(ArgGroup::new("scope").required(true).args(["topic", "all_topic_partitions", "path_to_json_file"])))]
#[command(after_help = r#"Examples:
  logboom leader-election --election-type preferred --all-topic-partitions
  logboom leader-election --election-type unclean --topic orders --partition 0
  echo '{"partitions": [{"topic": "orders", "partition": 0}]}' > partitions.json
  logboom leader-election --election-type preferred --path-to-json-file partitions.json"#)]
pub struct LeaderElection {
    /// Who may become the leader
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    election_type: Kind,
    /// The topic of one partition
    #[arg(long, value_name = "NAME", requires = "partition")]
    topic: Option<String>,
    /// The number of that partition
    #[arg(long, value_name = "N", conflicts_with_all = ["all_topic_partitions", "path_to_json_file"])]
    partition: Option<i32>,
    /// Every partition that needs such an election
    #[arg(long)]
    all_topic_partitions: bool,
    /// A list of partitions
    #[arg(long, value_name = "FILE")]
    path_to_json_file: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(clap::ValueEnum, Clone, Copy, derive_more::Display, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    /// The first replica, if it is in sync
    #[display("PREFERRED")]
    Preferred,
    /// Any live replica, if there is no leader. The records that it lacks are lost
    #[display("UNCLEAN")]
    Unclean,
}

#[derive(Deserialize)]
#[serde(expecting = "an object that has \"topic\" and \"partition\"")]
struct Named {
    topic: String,
    partition: i32,
}

impl partitions_file::Entry for Named {
    const EXAMPLE: &str = r#"{"topic": "orders", "partition": 0}"#;

    fn partition(&self) -> TopicPartition {
        TopicPartition::new(&self.topic, self.partition)
    }
}

impl LeaderElection {
    pub fn run(self) -> Result<()> {
        let named: Option<Vec<_>> = match &self.path_to_json_file {
            Some(path) => Some(partitions_file::read::<Named>(path)?.into_keys().collect()),
            None => self.topic.as_ref().zip(self.partition).map(|(topic, at)| vec![TopicPartition::new(topic, at)]),
        };
        let election = match self.election_type {
            Kind::Preferred => Election::Preferred,
            Kind::Unclean => Election::Unclean,
        };
        block_on(async {
            let admin = self.connect.admin().await?;
            let results = match &named {
                Some(all) => {
                    in_batches("partitions", all, async |some| admin.elect_leaders(election, some).await).await
                }
                None => admin.elect_all_leaders(election).await?,
            };
            let partitions: Vec<Outcome> = results.into_iter().map(Into::into).collect();
            let failed = partitions.iter().filter(|outcome| outcome.error.is_some()).count();
            let printed = self.output.print(&Outcomes { election_type: self.election_type, partitions });
            ensure!(failed == 0, "{failed} replica(s) could not be elected");
            printed
        })
    }
}

#[derive(Serialize)]
struct Outcomes {
    election_type: Kind,
    partitions: Vec<Outcome>,
}

/// Neither elected nor failed, if the partition had such a leader already.
#[derive(Serialize, derive_more::Display)]
#[display("{topic}-{partition}")]
struct Outcome {
    topic: String,
    partition: i32,
    elected: bool,
    error: Option<String>,
}

impl From<(TopicPartition, Result<(), Error>)> for Outcome {
    fn from((TopicPartition { topic, index }, result): (TopicPartition, Result<(), Error>)) -> Outcome {
        let error = result.as_ref().err().filter(|error| error.code() != Some(ResponseError::ElectionNotNeeded));
        Outcome { topic, partition: index, elected: result.is_ok(), error: error.map(java::exception) }
    }
}

impl Display for Outcomes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.election_type;
        let (elected, unchanged): (Vec<_>, Vec<_>) =
            self.partitions.iter().filter(|outcome| outcome.error.is_none()).partition(|outcome| outcome.elected);
        if !elected.is_empty() {
            writeln!(f, "Successfully completed leader election ({kind}) for partitions {}", joined(elected, ", "))?;
        }
        if !unchanged.is_empty() {
            writeln!(f, "Valid replica already elected for partitions {}", joined(unchanged, ", "))?;
        }
        for outcome in &self.partitions {
            if let Some(error) = &outcome.error {
                writeln!(f, "Error completing leader election ({kind}) for partition: {outcome}: {error}")?;
            }
        }
        Ok(())
    }
}
