//! What operators ask of a broker. See docs/admin.md.

mod delete_records;
mod elections;
mod features;
mod log_dirs;
mod resources;
mod throttles;
mod topic_settings;

use kafka_protocol::ResponseError;
use logboom_client::Connection;

use crate::configs::{Operation, alter};
use crate::harness::*;

const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const GROUP: i8 = 32;

async fn change(
    connection: &Connection,
    (kind, name): (i8, &str),
    operation: Operation,
    (key, value): (&str, &str),
) -> Option<ResponseError> {
    let mut request = alter(name, key, operation, value);
    request.resources[0].resource_type = kind;
    crate::configs::outcome(connection, request).await
}

/// Makes a change that must be accepted.
async fn set(connection: &Connection, resource: (i8, &str), key: &str, value: &str) {
    assert_eq!(change(connection, resource, Operation::Set, (key, value)).await, None, "{key}={value}");
}

/// The names of a replica's files that end in `suffix`.
fn files(node: &Node, partition: &Partition, suffix: &str) -> Vec<String> {
    let entries = std::fs::read_dir(node.data_dir().join(partition.name.to_string())).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.retain(|name| name.ends_with(suffix));
    names.sort();
    names
}
