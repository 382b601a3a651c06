//! A broadcast: three groups of one consumer each. Every group reads every record, and keeps its own place.
//!
//!     seq 100 | logboom console-producer --topic orders
//!     cargo run --example read_everything -- localhost:9092 orders

use std::time::Duration;

use futures::future::try_join_all;
use logboom_client::config::addresses;
use logboom_client::consumer::OffsetReset;
use logboom_client::serialization::{BoxError, Utf8};
use logboom_client::{Consumer, ConsumerConfig};

/// The example ends when nothing has come for this long.
const QUIET: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut arguments = std::env::args().skip(1);
    let [servers, topic] = ["localhost:9092", "orders"].map(|default| arguments.next().unwrap_or(default.into()));
    try_join_all(["billing", "shipping", "audit"].map(|group| follow(group, &servers, &topic))).await.map(drop)
}

async fn follow(group: &str, servers: &str, topic: &str) -> Result<(), BoxError> {
    let mut consumer = Consumer::new(ConsumerConfig {
        group_id: Some(group.to_owned()),
        auto_offset_reset: Some(OffsetReset::Earliest),
        enable_auto_commit: false,
        ..ConsumerConfig::new(addresses(servers)?)
    })?;
    consumer.subscribe([topic])?;
    loop {
        let records = consumer.poll(QUIET).await?;
        if records.is_empty() {
            return Ok(consumer.close().await?);
        }
        for record in records {
            println!("{group} sees {}", record.value_as(&Utf8)?.unwrap_or_default());
        }
        consumer.commit_sync().await?;
    }
}
