//! A queue: three consumers in one group. Each partition goes to one of them, so each record is handled once.
//!
//!     logboom topics --create --topic orders --partitions 6
//!     seq 100 | logboom console-producer --topic orders
//!     cargo run --example share_the_work -- localhost:9092 orders

use std::time::Duration;

use futures::future::try_join_all;
use logboom_client::consumer::Rebalance;
use logboom_client::serialization::Utf8;
use logboom_client::{Config, Consumer, ConsumerConfig, Error};

/// The example ends when nothing has come for this long.
const QUIET: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() -> Result<(), Error> {
    let mut arguments = std::env::args().skip(1);
    let [servers, topic] = ["localhost:9092", "orders"].map(|default| arguments.next().unwrap_or(default.into()));
    try_join_all(["first", "second", "third"].map(|worker| work(worker, &servers, &topic))).await.map(drop)
}

async fn work(worker: &'static str, servers: &str, topic: &str) -> Result<(), Error> {
    let mut config = ConsumerConfig::default();
    config.set("bootstrap.servers", servers)?;
    config.set("group.id", "packers")?;
    config.set("auto.offset.reset", "earliest")?;
    config.set("heartbeat.interval.ms", "500")?;
    let mut consumer = Consumer::new(config)?;
    consumer.set_listener(move |_: &Consumer, change: &Rebalance| {
        eprintln!("{worker}: {change:?}");
        Ok(())
    });
    consumer.subscribe([topic])?;
    loop {
        // Each poll may commit what the one before it returned, so finish with those records first.
        let records = consumer.poll(QUIET).await?;
        if records.is_empty() {
            return consumer.close().await;
        }
        for record in records {
            println!("{worker} handles {}", record.value_as(&Utf8)?.unwrap_or_default());
        }
    }
}
