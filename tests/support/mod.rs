//! What the cluster tests and the simulation share: a workload, and a checker for what it saw.

mod history;
pub mod records;
mod register;
mod workload;

use std::time::Duration;

pub use history::{Violation, check_replica};
use logboom_client::config::Backoff;
use logboom_client::{
    Address, Client, ClientConfig, ProduceError, Producer, ProducerConfig, ProducerRecord, TopicPartition,
};
pub use workload::{Role, Workload, read_all};

/// A client that notices a failure quickly and never gives up. The test around it sets the bound.
pub fn prompt(bootstrap: Vec<Address>) -> ClientConfig {
    let backoff = Backoff { first: Duration::from_micros(2500), max: Duration::from_millis(40) };
    ClientConfig {
        connection_setup_timeout: Duration::from_secs(1),
        request_timeout: Duration::from_secs(2),
        default_api_timeout: Duration::MAX,
        retry_backoff: backoff,
        reconnect_backoff: backoff,
        ..ClientConfig::new(bootstrap)
    }
}

/// A producer with the client's settings, which tries for as long as the client does, and at least once.
pub fn producer_config(client: &Client) -> ProducerConfig {
    let client = client.config().clone();
    let patience = client.default_api_timeout.max(client.request_timeout);
    let (linger, delivery_timeout) = (Duration::ZERO, Some(patience));
    ProducerConfig { client, linger, delivery_timeout, max_block: patience, ..ProducerConfig::default() }
}

/// Writes one batch with `acks=all`, and returns its base offset.
pub async fn write(client: &Client, partition: &TopicPartition, values: &[&str]) -> Result<i64, ProduceError> {
    let config = ProducerConfig { batch_size: usize::MAX, ..producer_config(client) };
    let producer = Producer::with_env(config, client.env().clone()).unwrap();
    let mut deliveries = Vec::new();
    for value in values {
        deliveries
            .push(producer.send(ProducerRecord::to(&partition.topic).partition(partition.index).value(value)).await?);
    }
    Ok(futures::future::try_join_all(deliveries).await?[0].offset.unwrap())
}

/// Repeats `probe` until it returns something.
pub async fn poll<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    loop {
        match probe().await {
            Some(found) => return found,
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}
