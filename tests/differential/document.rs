//! Keeps docs/compatibility.md in step with what a node serves, and with the deliberate differences.

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};

use crate::deliberate::{DELIBERATE, Deliberate};
use crate::nodes;

/// Demands that the table under a heading has just these rows.
fn assert_lists(heading: &str, rows: impl Iterator<Item = String>) {
    let lines = include_str!("../../docs/compatibility.md").lines().skip_while(|line| *line != heading);
    let table = lines.skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    let (listed, rows) = (table.skip(2).collect::<Vec<_>>(), rows.collect::<Vec<_>>());
    assert!(listed == rows, "in docs/compatibility.md, the rows under {heading:?} must be:\n{}\n", rows.join("\n"));
}

#[tokio::test]
async fn the_manual_lists_the_versions_that_are_served() {
    let node = nodes::logboom();
    let mut served = node.connect().await.send_at(0, &ApiVersionsRequest::default()).await.unwrap().api_keys;
    served.sort_by_key(|api| api.api_key);
    let rows = served.iter().map(|api| {
        let (name, first, last) = (ApiKey::try_from(api.api_key).unwrap(), api.min_version, api.max_version);
        let versions = if first == last { first.to_string() } else { format!("{first} to {last}") };
        format!("| {} | {name:?} | {versions} |", api.api_key)
    });
    assert_lists("## APIs", rows);
}

#[test]
fn the_manual_lists_the_deliberate_differences() {
    let rows = DELIBERATE.iter().map(|Deliberate { apis, kafka, logboom, why, .. }| {
        let apis = if apis.is_empty() { "Many".to_owned() } else { apis.join(", ") };
        format!("| {apis} | {kafka} | {logboom} | {why} |")
    });
    assert_lists("## Deliberate differences", rows);
}
