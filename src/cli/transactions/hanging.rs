//! `logboom transactions find-hanging`
//!
//! A transaction hangs in a partition if it is open there, and its coordinator does not count that partition as part
//! of it. No marker will then come, and `read_committed` consumers stop at its first offset for good.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use anyhow::Result;
use clap::ArgGroup;
use kafka_protocol::ResponseError;
use logboom_client::admin::{ActiveProducer, TransactionFilter, single};
use logboom_client::{Admin, TopicPartition};
use serde::Serialize;

use super::cannot;
use crate::cli::common::{Table, advise, in_batches};

const MINUTE_MS: i64 = 60_000;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
#[command(group(ArgGroup::new("scope").required(true).multiple(true).args(["broker_id", "topic"])))]
pub struct Search {
    /// Search the replicas on this broker
    #[arg(long, value_name = "ID")]
    broker_id: Option<i32>,
    /// Search this topic
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Search one partition of it
    #[arg(long, value_name = "N", requires = "topic")]
    partition: Option<i32>,
    /// Pass over producers that have written more recently than this
    #[arg(long, value_name = "MINUTES", default_value_t = 15)]
    max_transaction_timeout: u32,
}

#[derive(Serialize)]
pub struct Hanging {
    transactions: Vec<Open>,
}

#[derive(Serialize)]
struct Open {
    topic: String,
    partition: i32,
    #[serde(flatten)]
    producer: ActiveProducer,
    idle_ms: i64,
}

impl Search {
    pub async fn run(self, admin: &Admin) -> Result<Hanging> {
        // The partitions are read first: a transaction that began in between would seem to have no coordinator.
        let mut transactions = self.idle_transactions(admin).await?;
        if !transactions.is_empty() {
            let tracked = tracked(admin, transactions.iter().map(|open| open.producer.producer_id).collect()).await?;
            transactions.retain(|open| {
                !tracked.contains(&(open.producer.producer_id, TopicPartition::new(&open.topic, open.partition)))
            });
        }
        Ok(Hanging { transactions })
    }

    async fn idle_transactions(&self, admin: &Admin) -> Result<Vec<Open>> {
        let partitions = self.partitions(admin).await?;
        if partitions.is_empty() {
            advise("Nothing was searched: that broker holds none of the partitions.");
        }
        let describe = async |some: &[TopicPartition]| admin.describe_producers(some, self.broker_id).await;
        let described = in_batches("partitions", &partitions, describe).await;
        let (now, mut idle) = (admin.client().env().clock.unix_millis(), Vec::new());
        for (partition, producers) in described {
            for producer in producers.map_err(cannot(&format!("describe the producers of {partition}")))? {
                let idle_ms = now.saturating_sub(producer.last_timestamp);
                let is_open = producer.transaction_start_offset.is_some();
                if is_open && idle_ms > i64::from(self.max_transaction_timeout) * MINUTE_MS {
                    idle.push(Open { topic: partition.topic.clone(), partition: partition.index, producer, idle_ms });
                }
            }
        }
        Ok(idle)
    }

    async fn partitions(&self, admin: &Admin) -> Result<Vec<TopicPartition>> {
        let topics = match (&self.topic, self.partition) {
            (Some(topic), Some(index)) => return Ok(vec![TopicPartition::new(topic, index)]),
            (Some(topic), None) => {
                let described = single(admin.describe_topics(&[topic]).await);
                [(topic.clone(), described.map_err(cannot(&format!("describe the topic {topic:?}")))?)].into()
            }
            (None, _) => admin.list_topics().await.map_err(cannot("list topics"))?,
        };
        let partitions = topics.iter().flat_map(|(name, topic)| {
            let held = topic.partitions.iter().filter(|it| self.broker_id.is_none_or(|id| it.replicas.contains(&id)));
            held.map(move |it| TopicPartition::new(name, it.partition))
        });
        Ok(partitions.collect())
    }
}

/// The partitions that coordinators will write a marker to, for each of these producers.
async fn tracked(admin: &Admin, producer_ids: Vec<i64>) -> Result<BTreeSet<(i64, TopicPartition)>> {
    let filter = TransactionFilter { producer_ids, ..TransactionFilter::default() };
    let listed = admin.list_transactions(&filter).await.map_err(cannot("list transactions"))?;
    let mut tracked = BTreeSet::new();
    for (id, described) in admin.describe_transactions(&Vec::from_iter(listed.keys())).await {
        match described {
            // It has expired since it was listed.
            Err(error) if error.code() == Some(ResponseError::TransactionalIdNotFound) => {}
            described => {
                let partitions = described.map_err(cannot(&format!("describe {id:?}")))?.partitions;
                tracked.extend(partitions.into_iter().map(|partition| (listed[&id].producer_id, partition)));
            }
        }
    }
    Ok(tracked)
}

impl Display for Hanging {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header =
            "Topic Partition ProducerId ProducerEpoch CoordinatorEpoch StartOffset LastTimestamp Duration(min)";
        let mut table = Table::new(header.split(' '));
        for Open { topic, partition, producer, idle_ms } in &self.transactions {
            table.row([
                topic as &dyn Display,
                partition,
                &producer.producer_id,
                &producer.producer_epoch,
                &producer.coordinator_epoch.unwrap_or(-1),
                &producer.transaction_start_offset.unwrap_or(-1),
                &producer.last_timestamp,
                &(idle_ms / MINUTE_MS),
            ]);
        }
        table.fmt(f)
    }
}
