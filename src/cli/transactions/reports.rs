//! What `logboom transactions` prints.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use logboom_client::admin::{ActiveProducer, TransactionDescription, TransactionListing};
use serde::Serialize;

use crate::cli::common::{Table, joined};

#[derive(Serialize)]
pub struct Listing {
    transactions: Vec<Listed>,
}

#[derive(Serialize)]
struct Listed {
    transactional_id: String,
    #[serde(flatten)]
    told: TransactionListing,
}

impl From<BTreeMap<String, TransactionListing>> for Listing {
    fn from(all: BTreeMap<String, TransactionListing>) -> Listing {
        let listed = all.into_iter().map(|(transactional_id, told)| Listed { transactional_id, told });
        Listing { transactions: listed.collect() }
    }
}

impl Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(["TransactionalId", "Coordinator", "ProducerId", "TransactionState"]);
        for Listed { transactional_id, told } in &self.transactions {
            table.row([transactional_id as &dyn Display, &told.coordinator, &told.producer_id, &told.state]);
        }
        table.fmt(f)
    }
}

#[derive(Serialize)]
pub struct Described {
    coordinator: i32,
    transactional_id: String,
    producer_id: i64,
    producer_epoch: i16,
    state: String,
    timeout_ms: i32,
    start_time_ms: Option<i64>,
    duration_ms: Option<i64>,
    partitions: Vec<String>,
}

impl Described {
    pub fn new(transactional_id: String, told: TransactionDescription, now: i64) -> Described {
        Described {
            coordinator: told.coordinator,
            transactional_id,
            producer_id: told.producer_id,
            producer_epoch: told.producer_epoch,
            state: told.state,
            timeout_ms: told.timeout_ms,
            start_time_ms: told.started,
            duration_ms: told.started.map(|started| now - started),
            partitions: told.partitions.iter().map(ToString::to_string).collect(),
        }
    }
}

impl Display for Described {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = "CoordinatorId TransactionalId ProducerId ProducerEpoch TransactionState TransactionTimeoutMs \
            CurrentTransactionStartTimeMs TransactionDurationMs TopicPartitions";
        let mut table = Table::new(header.split(' '));
        table.row([
            &self.coordinator as &dyn Display,
            &self.transactional_id,
            &self.producer_id,
            &self.producer_epoch,
            &self.state,
            &self.timeout_ms,
            &or_none(self.start_time_ms),
            &or_none(self.duration_ms),
            &joined(&self.partitions, ","),
        ]);
        table.fmt(f)
    }
}

#[derive(Serialize)]
pub struct Producers {
    pub producers: Vec<ActiveProducer>,
}

impl Display for Producers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header =
            "ProducerId ProducerEpoch LatestCoordinatorEpoch LastSequence LastTimestamp CurrentTransactionStartOffset";
        let mut table = Table::new(header.split(' '));
        for producer in &self.producers {
            table.row([
                &producer.producer_id as &dyn Display,
                &producer.producer_epoch,
                &producer.coordinator_epoch.unwrap_or(-1),
                &producer.last_sequence,
                &producer.last_timestamp,
                &or_none(producer.transaction_start_offset),
            ]);
        }
        table.fmt(f)
    }
}

/// As text it is nothing, since Kafka's tool ends a transaction in silence.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ended {
    Aborted { topic: String, partition: i32, producer_id: i64 },
    Terminated { transactional_id: String },
}

impl Display for Ended {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

fn or_none(number: Option<i64>) -> String {
    number.map_or("None".into(), |number| number.to_string())
}
