//! `logboom get-offsets`

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Result, ensure};
use logboom_client::{Position, TopicPartition};
use serde::Serialize;

use super::common::{ConnectArgs, OutputArgs, TopicFilter, advise, block_on, java, joined};

/// ListOffsets numbers these from -1 downwards.
const TIMES: [&str; 6] =
    ["latest", "earliest", "max-timestamp", "earliest-local", "latest-tiered", "earliest-pending-upload"];

/// Print an offset for each partition, as TOPIC:PARTITION:OFFSET.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  logboom get-offsets --topic orders --time earliest
  logboom get-offsets --topic-partitions 'orders:0-3,audit-.*:0'")]
pub struct GetOffsets {
    /// A regular expression [default: every topic]
    #[arg(long)]
    topic: Option<TopicFilter>,
    /// Partition numbers, with commas between them [default: every partition]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    partitions: Vec<i32>,
    /// Entries such as t, t:1, t:2-5 (2 to 4), t:2- or :-5, with commas between them. t is a regular expression
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with_all = ["topic", "partitions"])]
    topic_partitions: Vec<Selection>,
    /// latest (-1), earliest (-2), max-timestamp (-3), or milliseconds since 1970 for the first record from then on
    #[arg(long, default_value = "latest", value_parser = time, allow_negative_numbers = true)]
    time: Position,
    /// Leave out internal topics, such as __consumer_offsets
    #[arg(long)]
    exclude_internal_topics: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

impl GetOffsets {
    pub fn run(self) -> Result<()> {
        block_on(async {
            let admin = self.connect.admin().await?;
            let mut partitions = Vec::new();
            for (name, topic) in admin.list_topics().await? {
                let all = topic.partitions.iter().map(|state| TopicPartition::new(&name, state.partition));
                if !(self.exclude_internal_topics && topic.internal) {
                    partitions.extend(all.filter(|partition| self.wants(partition)));
                }
            }
            ensure!(!partitions.is_empty(), "Could not match any topic-partitions with the specified filters");

            let mut results = Vec::from_iter(admin.list_offsets(&partitions, self.time).await);
            // Kafka's order, in which partition 10 comes before partition 2.
            results.sort_by_cached_key(|(partition, _)| partition.to_string());
            let offsets = results.into_iter().map(|(partition, found)| {
                let error = found.as_ref().err().map(java::message);
                if let Some(error) = &error {
                    advise(format_args!("Skip getting offsets for topic-partition {partition} due to error: {error}"));
                }
                let offset = found.ok().flatten().map(|found| found.offset);
                Offset { topic: partition.topic, partition: partition.index, offset, error }
            });
            self.output.print(&Offsets { offsets: offsets.collect() })
        })
    }

    fn wants(&self, partition: &TopicPartition) -> bool {
        self.topic.as_ref().is_none_or(|filter| filter.matches(&partition.topic))
            && (self.partitions.is_empty() || self.partitions.contains(&partition.index))
            && (self.topic_partitions.is_empty() || self.topic_partitions.iter().any(|entry| entry.has(partition)))
    }
}

fn time(text: &str) -> Result<Position, String> {
    let named = (1..).zip(TIMES).find(|&(_, name)| name == text).map(|(number, _): (i64, _)| -number);
    let time = named.or_else(|| text.parse().ok()).filter(|&time| time >= -(TIMES.len() as i64));
    time.map(Position::Time).ok_or_else(|| format!("give milliseconds since 1970, or one of {}", joined(TIMES, ", ")))
}

#[derive(Clone)]
struct Selection {
    topics: TopicFilter,
    partitions: RangeInclusive<i32>,
}

impl Selection {
    fn has(&self, partition: &TopicPartition) -> bool {
        self.partitions.contains(&partition.index) && self.topics.matches(&partition.topic)
    }
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(text: &str) -> Result<Selection, String> {
        let (topics, range) = text.split_once(':').unwrap_or((text, ""));
        let number = |text: &str, if_empty: i32| match text {
            "" => Ok(if_empty),
            _ => text
                .parse()
                .ok()
                .filter(|&n| n >= 0)
                .ok_or(format!("{range:?} is not a partition, or a range like 2-5")),
        };
        let partitions = match range.split_once('-') {
            Some((start, end)) => number(start, 0)?..=number(end, i32::MAX)? - 1,
            None => number(range, 0)?..=number(range, i32::MAX)?,
        };
        Ok(Selection { topics: if topics.is_empty() { ".*" } else { topics }.parse()?, partitions })
    }
}

#[derive(Serialize)]
struct Offsets {
    offsets: Vec<Offset>,
}

#[derive(Serialize)]
struct Offset {
    topic: String,
    partition: i32,
    /// `None` if no record is that recent, or after an error.
    offset: Option<i64>,
    error: Option<String>,
}

impl Display for Offsets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Offset { topic, partition, offset, .. } in &self.offsets {
            if let Some(offset) = offset {
                writeln!(f, "{topic}:{partition}:{offset}")?;
            }
        }
        Ok(())
    }
}
