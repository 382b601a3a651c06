//! Starts real nodes on loopback, and ends them with the test.

mod batches;
mod cluster;
mod dev;
mod node;
mod partition;
mod ports;
mod process;
mod socket;

use std::time::Duration;

pub use batches::{
    Codec, batch, bulky, bytes_in, field, init_producer_id, now, patched, records_in, sequenced, stamped, values_in,
};
pub use cluster::{Cluster, describe_quorum};
pub use dev::{printed_addresses, start_dev};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse};
use logboom_client::env::Env;
use logboom_client::{Address, Connection, text};
pub use node::{Node, files_under};
pub use partition::Partition;
pub use ports::Port;
pub use process::{Process, logboom};
pub use socket::{Socket, bare_header, frame, unframed};

/// How long a test waits for anything before it fails. It is a bound on hanging, never a measure of speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Awaits something that must happen.
pub async fn patiently<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

/// Polls until `probe` returns something.
pub async fn eventually<T>(what: &str, probe: impl AsyncFnMut() -> Option<T>) -> T {
    patiently(what, logboom::chaos::workload::poll(probe)).await
}

/// Waits until a broker answers at this address.
pub async fn connect(address: &Address) -> Connection {
    let env = Env::real();
    eventually(&format!("{address} answers"), async || Connection::open(&env, address).await.ok()).await
}

/// The running test's name, in a form that is fit for a topic.
pub fn test_name() -> String {
    std::thread::current().name().expect("tests run on named threads").replace("::", "-").replace('_', "-")
}

/// An error code by name, so that a failed assertion is readable.
pub fn error(code: i16) -> Option<ResponseError> {
    ResponseError::try_from_code(code)
}

pub fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|broker| broker.0).collect()
}

/// Allows auto-creation, as every version below 4 must.
pub fn metadata_request(topics: &[&str]) -> MetadataRequest {
    let topics = topics.iter().map(|topic| MetadataRequestTopic::default().with_name(Some(text(topic))));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

/// What one broker says of the cluster and these topics, without creating any.
pub async fn metadata(connection: &Connection, topics: &[&str]) -> MetadataResponse {
    connection.send(&metadata_request(topics).with_allow_auto_topic_creation(false)).await.unwrap()
}
