//! Single faults against `logboom dev`, and none against `logboom serve`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use logboom_client::env::Env;
use logboom_client::{Client, Connection, NewTopic, TopicPartition};
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::time::timeout;

use super::{Chaos, assert_says, nodes_in};
use crate::harness::*;
use logboom::chaos::workload::{prompt, read_all, write};

async fn by_hand(dir: &Path, command: &str, status: i32) -> String {
    let arguments: Vec<&str> = command.split(' ').chain(["--data-dir", dir.to_str().unwrap()]).collect();
    Chaos::start(&arguments).exits_with(status).await
}

#[tokio::test]
async fn a_running_dev_takes_each_fault_and_heals() {
    let (ports, home) = (Port::claim_run(3), TempDir::new().unwrap());
    // Longer than the path of a socket may be.
    let dir = home.path().join("deep".repeat(30));
    let (mut dev, addresses) = start_dev(&ports, &dir).await;
    let tell = async |command| by_hand(&dir, command, 0).await;
    let shows = async |words: &str| {
        eventually(&format!("status shows {words:?}"), async || tell("status").await.contains(words).then_some(()))
            .await
    };
    assert_eq!(fs::metadata(dir.join("chaos.sock")).unwrap().permissions().mode() & 0o777, 0o600);
    let (client, orders) = (Client::new(prompt(addresses.clone())), TopicPartition::new("orders", 0));
    client.create_topic(NewTopic::new("orders").partition_on(&[2, 1, 3])).await.unwrap();

    assert_eq!(tell("isolate the leader of orders-0").await, "isolate the leader of orders-0 (node 2)\n");
    shows("running; cut from nodes 1 and 3").await;
    patiently("the rest take a write", write(&client, &orders, &["isolated"])).await.unwrap();
    tell("recover").await;

    tell("partition from 1 to 2,3").await;
    tell("kill 2").await;
    tell("freeze node 3").await;
    assert_says(
        &tell("status").await,
        &["cannot reach nodes 2 and 3", "down; cannot hear node 1", "frozen", "Not whole"],
    );
    assert_eq!(nodes_in(&dir).len(), 2);
    tell("heal").await;
    shows("The cluster is whole.").await;

    // A client that is cut off meets neither a refusal nor a close, and its request is served late.
    tell("cut the clients from 1").await;
    let env = Env::real();
    let mut opening = pin!(Connection::open(&env, &addresses[0]));
    assert!(timeout(Duration::from_millis(300), &mut opening).await.is_err());
    tell("heal").await;
    patiently("it answers", opening).await.unwrap();
    assert_eq!(patiently("the read ends", read_all(&client, &orders)).await.unwrap().len(), 1);

    tell("freeze 3").await;
    assert_says(&by_hand(&dir, "freeze 3", 2).await, &["did nothing"]);
    tell("thaw 3").await;
    tell("kill 3").await;
    tell("wipe 3").await;
    assert!(!dir.join("3").exists());
    assert_says(&by_hand(&dir, "rot 3", 2).await, &["no segment to rot"]);
    tell("start 3").await;
    assert_eq!(nodes_in(&dir).len(), 3);
    tell("recover").await;
    let segment = dir.join("3/orders-0/00000000000000000000.log");
    eventually("the record is in a segment", async || fs::metadata(&segment).ok().filter(|file| file.len() > 0)).await;
    assert_says(&tell("rot 3").await, &["flipped byte", "3/orders-0/"]);

    assert_says(&by_hand(&dir, "kill 4", 2).await, &["from 1 to 3"]);
    let (mut second, other_ports) = (logboom(), Port::claim_run(3));
    second.args(["dev", "--port", &other_ports[0].number.to_string(), "--data-dir"]).arg(&dir);
    assert_says(&Process::spawn(&mut second).refusal().await, &["another `logboom dev`"]);

    tell("freeze 1").await;
    dev.signal(Signal::INT);
    assert!(dev.exit().await.success());
    assert_eq!(nodes_in(&dir), []);
    assert_says(&by_hand(&dir, "heal", 2).await, &["no `logboom dev` is running"]);
}

#[tokio::test]
async fn a_node_started_with_serve_takes_no_fault_command() {
    let mut node = Node::new(1);
    // What would cut a node of `logboom dev` from its clients, on the input that such a node listens to.
    let mut child = node.command().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"[[\"Clients\",{\"Node\":1}]]\n").unwrap();
    let answers = timeout(PATIENCE / 2, node.connect()).await.is_ok();
    child.kill().unwrap();
    assert!(answers && child.wait_with_output().unwrap().stdout.is_empty());

    node.start();
    node.connect().await;
    assert_says(&by_hand(&node.data_dir(), "kill 1", 2).await, &["no `logboom dev` is running"]);
    let mut files = fs::read_dir(node.data_dir()).unwrap().flatten();
    assert!(!files.any(|file| file.file_type().unwrap().is_socket()));
    assert!(node.process().is_running());
}
