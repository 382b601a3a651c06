//! Starts the brokers: one node each, on loopback, from the same properties.

use std::fs;
use std::process::Command;

use logboom_client::Address;

use crate::harness::Node;

pub const KAFKA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka/kafka");
/// Says why each setting is there.
const PROPERTIES: &str = include_str!("node.properties");

fn properties(node: &Node) -> String {
    let (clients, peers, voter) = (node.address(), node.peer_port.address(), node.as_peer());
    format!("listeners=PLAINTEXT://{clients},CONTROLLER://{peers}\ncontroller.quorum.voters={voter}\n{PROPERTIES}")
}

pub fn logboom() -> Node {
    let mut node = Node::new(1);
    node.start_from_file(&properties(&node));
    node
}

pub fn kafka() -> Node {
    let mut node = Node::new(1);
    let file = node.home.path().join("server.properties");
    fs::write(&file, format!("log.dirs={}\n{}", node.data_dir().display(), properties(&node))).unwrap();
    // The run is too short for the optimizing compiler to repay its cost.
    let environment = [("KAFKA_OPTS", "-XX:TieredStopAtLevel=1"), ("KAFKA_LOG_LEVEL", "WARN")];
    node.start_as(Command::new(KAFKA).arg("server").arg(file).envs(environment));
    node
}

/// The address in this variable, or else that of a new node, which ends when it is dropped.
pub fn given_or_started(variable: &str, start: fn() -> Node) -> (Address, Option<Node>) {
    match std::env::var(variable) {
        Ok(address) => (address.parse().unwrap_or_else(|error| panic!("{variable}: {error}")), None),
        Err(_) => {
            let node = start();
            (node.address(), Some(node))
        }
    }
}
