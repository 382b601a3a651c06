//! `logboom delete-records`
//!
//! Kafka's tool exits with 0 when the cluster refuses a partition. So does this one, unless it prints JSON.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use logboom_client::{Error, TopicPartition};
use serde::{Deserialize, Serialize};

use super::common::{ConnectArgs, OutputArgs, block_on, is_refusal, java, partitions_file};

/// Delete the records at the start of partitions, for good.
#[derive(clap::Args)]
#[command(after_help = r#"Example:
  echo '{"partitions": [{"topic": "orders", "partition": 0, "offset": 100}]}' > cuts.json
  logboom delete-records --offset-json-file cuts.json"#)]
pub struct DeleteRecords {
    /// The first offset to keep in each partition. -1 keeps nothing
    #[arg(long, value_name = "FILE")]
    offset_json_file: PathBuf,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Deserialize)]
#[serde(expecting = "an object that has \"topic\", \"partition\" and \"offset\"")]
struct Cut {
    topic: String,
    partition: i32,
    offset: i64,
}

impl partitions_file::Entry for Cut {
    const EXAMPLE: &str = r#"{"topic": "orders", "partition": 0, "offset": 100}"#;

    fn partition(&self) -> TopicPartition {
        TopicPartition::new(&self.topic, self.partition)
    }
}

impl DeleteRecords {
    pub fn run(self) -> Result<()> {
        let cuts = partitions_file::read::<Cut>(&self.offset_json_file)?;
        let before: BTreeMap<_, _> = cuts.into_iter().map(|(partition, cut)| (partition, cut.offset)).collect();
        block_on(async {
            let results = self.connect.admin().await?.delete_records(&before).await;
            let errors = results.values().filter_map(|result| result.as_ref().err());
            let failed = errors.filter(|error| self.output.is_json() || !is_refusal(error)).count();
            let printed = self.output.print(&Deletions { partitions: results.into_iter().map(Into::into).collect() });
            ensure!(failed == 0, "the deletion failed for {failed} of {} partitions", before.len());
            printed
        })
    }
}

#[derive(Serialize)]
struct Deletions {
    partitions: Vec<Deletion>,
}

#[derive(Serialize)]
struct Deletion {
    topic: String,
    partition: i32,
    low_watermark: Option<i64>,
    error: Option<String>,
}

impl From<(TopicPartition, Result<i64, Error>)> for Deletion {
    fn from((TopicPartition { topic, index }, result): (TopicPartition, Result<i64, Error>)) -> Deletion {
        let error = result.as_ref().err().map(java::exception);
        Deletion { topic, partition: index, low_watermark: result.ok(), error }
    }
}

impl Display for Deletions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Executing records delete operation\nRecords delete operation completed:")?;
        for Deletion { topic, partition, low_watermark, error } in &self.partitions {
            write!(f, "partition: {topic}-{partition}\t")?;
            match low_watermark {
                Some(offset) => writeln!(f, "low_watermark: {offset}"),
                None => writeln!(f, "error: {}", error.as_deref().unwrap_or_default()),
            }?;
        }
        Ok(())
    }
}
