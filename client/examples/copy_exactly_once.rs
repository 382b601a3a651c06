//! Copies one topic to another. Each record is committed in the copy exactly once, however often this is killed.
//!
//!     seq 100 | logboom console-producer --topic orders
//!     cargo run --example copy_exactly_once -- localhost:9092 orders copies
//!     logboom console-consumer --topic copies --from-beginning --isolation-level read_committed
//!
//! Several can share the work, each with a transactional id of its own as a fourth argument.

use std::error::Error;
use std::time::Duration;

use logboom_client::consumer::Record;
use logboom_client::{
    Config, Consumer, ConsumerConfig, Member, ProducerConfig, ProducerRecord, TransactionError, TransactionalProducer,
};

/// The example ends when nothing has come for this long.
const QUIET: Duration = Duration::from_secs(10);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let [servers, from, to, id] =
        ["localhost:9092", "orders", "copies", "copier-1"].map(|default| arguments.next().unwrap_or(default.into()));

    let mut config = ProducerConfig::default();
    config.set("bootstrap.servers", &servers)?;
    config.set("transactional.id", &id)?;
    let mut producer = TransactionalProducer::new(config)?;

    let mut config = ConsumerConfig::default();
    config.set("bootstrap.servers", &servers)?;
    config.set("group.id", "copiers")?;
    // A restart then takes over its predecessor's partitions at once.
    config.set("group.instance.id", &id)?;
    config.set("auto.offset.reset", "earliest")?;
    config.set("isolation.level", "read_committed")?;
    // Offsets are committed in the transactions, and only there.
    config.set("enable.auto.commit", "false")?;
    let mut consumer = Consumer::new(config)?;
    consumer.subscribe([from])?;

    loop {
        // The consumer cannot know where to go on while a transaction with offsets is undecided.
        producer.init().await?;
        let records = consumer.poll(QUIET).await?;
        if records.is_empty() {
            producer.close().await?;
            return Ok(consumer.close().await?);
        }
        // If the group has put this member out, the next poll joins again, and starts from the committed offsets.
        let Ok(member) = consumer.group_metadata() else { continue };
        match copy(&mut producer, &records, &to, &member, &consumer).await {
            Ok(()) => println!("copied {} records", records.len()),
            Err(error) if error.is_fatal() => return Err(error.into()),
            Err(error) => {
                eprintln!("going back to the last commit: {error}");
                consumer.seek_to_committed();
            }
        }
    }
}

/// One transaction covers one poll, so no rebalance falls within it.
async fn copy(
    producer: &mut TransactionalProducer,
    records: &[Record],
    to: &str,
    member: &Member,
    consumer: &Consumer,
) -> Result<(), TransactionError> {
    let mut transaction = producer.begin().await?;
    for Record { key, value, headers, timestamp, .. } in records {
        let (key, value) = (key.as_deref().map(Into::into), value.as_deref().map(Into::into));
        transaction
            .send(ProducerRecord { key, value, ..ProducerRecord::to(to).headers(headers).timestamp(*timestamp) })
            .await?;
    }
    transaction.send_offsets(member, &consumer.consumed()).await?;
    // Whether the commit failed or may have succeeded, the group's offsets will tell.
    transaction.commit().await.map_err(|error| error.cause().clone())
}
