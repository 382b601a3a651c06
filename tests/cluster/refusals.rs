//! A node that must not start says why, exits with status 1, and changes nothing on disk.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use crate::harness::*;

/// Expects the command to be refused with a message that holds all these words, in either case.
async fn assert_refused(mut command: Command, data_dir: &Path, words: &[&str]) {
    let before = (data_dir.exists(), files_under(data_dir));
    let message = Process::spawn(&mut command).refusal().await;
    assert_names(&message, words);
    let after = (data_dir.exists(), files_under(data_dir));
    assert!(before == after, "the refusal changed the directory: {:?}, then {:?}", before.1.keys(), after.1.keys());
}

#[track_caller]
fn assert_names(message: &str, words: &[&str]) {
    let message = message.to_lowercase();
    assert!(words.iter().all(|word| message.contains(&word.to_lowercase())), "{words:?} are not all in: {message}");
}

/// The same node's command, pointed at another directory.
fn with_data_dir(node: &Node, data_dir: &Path) -> Command {
    let original = node.command();
    let mut command = logboom();
    command.args(original.get_args().map(|word| if word == node.data_dir() { data_dir.as_os_str() } else { word }));
    command
}

#[tokio::test]
async fn a_port_in_use() {
    let cluster = Cluster::plan(1..=3, &[]);
    let node = &cluster.nodes[0];
    for address in [node.address(), node.peer_port.address()].map(|address| address.to_string()) {
        let _squatter = TcpListener::bind(&address).unwrap();
        assert_refused(node.command(), &node.data_dir(), &[&address, "in use"]).await;
    }
}

#[tokio::test]
async fn a_directory_that_another_process_holds() {
    let mut cluster = Cluster::start(1, &[]).await;
    let partition = cluster.topic(|topic| topic).await;
    let data_dir = cluster.node(1).data_dir();
    // Frozen, so that any change to the directory is the second process's.
    cluster.node(1).process().signal(rustix::process::Signal::STOP);
    assert_refused(with_data_dir(&Node::new(1), &data_dir), &data_dir, &[data_dir.to_str().unwrap(), "another"]).await;
    cluster.node(1).process().signal(rustix::process::Signal::CONT);
    assert_eq!(cluster.write(&partition.name, &["unharmed"]).await, 0);
}

#[tokio::test]
async fn another_nodes_directory() {
    let mut cluster = Cluster::start(1, &[]).await;
    cluster.topic(|topic| topic).await.write(batch(&["a"])).await;
    cluster.node(1).kill().await;
    let data_dir = cluster.node(1).data_dir();
    assert_refused(with_data_dir(&Node::new(2), &data_dir), &data_dir, &[data_dir.to_str().unwrap(), "node 1"]).await;
}

#[tokio::test]
async fn another_clusters_directory() {
    let (mut ours, mut theirs) = tokio::join!(Cluster::start(3, &[]), Cluster::start(3, &[]));
    theirs.topic(|topic| topic).await.write(batch(&["theirs"])).await;
    ours.node(3).stop().await;
    for node in &mut theirs.nodes {
        node.stop().await;
    }
    let data_dir = theirs.node(3).data_dir();
    assert_refused(with_data_dir(ours.node(3), &data_dir), &data_dir, &["cluster"]).await;
    ours.topic(|topic| topic).await;
}

#[tokio::test]
async fn apache_kafkas_directory() {
    let node = Node::new(1);
    std::fs::create_dir_all(node.data_dir().join("orders-0")).unwrap();
    std::fs::write(node.data_dir().join("orders-0/00000000000000000000.log"), batch(&["precious"])).unwrap();
    std::fs::write(
        node.data_dir().join("meta.properties"),
        "version=1\nnode.id=1\ncluster.id=cmVmZXJlbmNlLWthZmthIQ\n",
    )
    .unwrap();
    assert_refused(node.command(), &node.data_dir(), &[node.data_dir().to_str().unwrap()]).await;
}

#[tokio::test]
async fn a_node_id_twice_in_the_peer_list() {
    let (mut node, twin) = (Node::new(1), Node::new(1));
    node.peers = Some(format!("{},{}", node.as_peer(), twin.as_peer()));
    assert_refused(node.command(), &node.data_dir(), &["1", "twice"]).await;
}

#[tokio::test]
async fn the_id_of_a_node_that_is_running() {
    let cluster = Cluster::start(3, &[]).await;
    let partition = cluster.topic(|topic| topic.partition_on(&[2, 1, 3])).await;
    let mut twin = Node::new(2);
    twin.peers = Some([&cluster.nodes[0], &twin, &cluster.nodes[2]].map(Node::as_peer).join(","));
    assert_refused(twin.command(), &twin.data_dir(), &["node", "2", "already"]).await;
    assert_eq!(partition.write(batch(&["the real node 2 still leads"])).await, 0);
}

#[tokio::test]
async fn peer_lists_that_disagree() {
    let mut cluster = Cluster::plan(1..=3, &[]);
    let shorter = cluster.nodes[..2].iter().map(Node::as_peer).collect::<Vec<_>>().join(",");
    let missing = cluster.node(3).peer_port.address().to_string();
    cluster.node(2).peers = Some(shorter);
    cluster.nodes.truncate(2);
    cluster.nodes.iter_mut().for_each(Node::start);
    // Neither can tell which list is right, so either may be the one to stop.
    let stopped = async || cluster.nodes.iter_mut().position(|node| !node.process().is_running());
    let stopped = eventually("a node stops", stopped).await;
    let node = &mut cluster.nodes[stopped];
    assert_eq!(node.process().exit().await.code(), Some(1));
    assert_names(&node.process().log(), &["peer list", &missing]);
    assert_eq!(Vec::from_iter(files_under(&node.data_dir()).into_keys()), [""; 0]);
}

#[tokio::test]
async fn a_peer_port_off_loopback_without_a_secret() {
    let node = Node::new(1);
    // The only voter, so that it has nobody to dial even if it did start.
    let (clients, peers) = (node.address(), node.peer_port.address());
    let command = node.command_from_file(&format!(
        "node.id=1\nlisteners=PLAINTEXT://{clients},CONTROLLER://{peers}\ncontroller.listener.names=CONTROLLER\n\
         controller.quorum.voters=1@192.0.2.1:9093\n"
    ));
    assert_refused(command, &node.data_dir(), &["LOGBOOM_CLUSTER_SECRET"]).await;
}

#[tokio::test]
async fn a_setting_that_makes_no_sense() {
    for (key, value) in
        [("num.partitions", "many"), ("num.partitions", "0"), ("process.roles", "captain"), ("log.segment.bytes", "5")]
    {
        let mut node = Node::new(1);
        node.settings.push(format!("{key}={value}"));
        assert_refused(node.command(), &node.data_dir(), &[key]).await;
    }
}

#[tokio::test]
async fn a_listener_that_promises_security() {
    let node = Node::new(1);
    let command = node.command_from_file(&format!("node.id=1\nlisteners=SSL://{}\n", node.address()));
    assert_refused(command, &node.data_dir(), &["SSL"]).await;
}

#[tokio::test]
async fn a_file_that_is_not_there() {
    let node = Node::new(1);
    let mut command = logboom();
    command.arg("serve").arg(node.home.path().join("missing.properties"));
    assert_refused(command, node.home.path(), &["missing.properties"]).await;
}
