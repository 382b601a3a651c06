//! Where a node's settings come from, and `storage format`.

use std::io::Read;
use std::net::TcpStream;
use std::process::Command;

use crate::configs::{TOPIC, describe};
use crate::harness::*;

const BROKER: i8 = 4;
const CLUSTER_ID: &str = "4L6g3nShT-eMCtK--X86sw";
const OTHER_ID: &str = "JEXY6aqzQY-32P5TStzaFg";

fn listening(node: &Node) -> String {
    format!("listeners=PLAINTEXT://{}\n", node.address())
}

async fn cluster_id(node: &Node) -> String {
    metadata(&node.connect().await, &[]).await.cluster_id.unwrap().to_string()
}

/// Runs `logboom storage` on the file that `command_from_file` wrote. Returns whether it succeeded, and all it said.
fn storage(node: &Node, arguments: &str) -> (bool, String) {
    let file = node.home.path().join("server.properties");
    let done = logboom().arg("storage").args(arguments.split(' ')).arg("-c").arg(file).output().unwrap();
    (done.status.success(), String::from_utf8([done.stdout, done.stderr].concat()).unwrap())
}

#[tokio::test]
async fn flags_beat_variables_which_beat_the_file() {
    let mut node = Node::new(3);
    node.settings = vec!["broker.id=3".into(), "num.partitions=3".into()];
    let file = listening(&node) + "node.id=1\nnum.partitions=1\nbroker.rack=file\ngroup.max.size=1";
    let elsewhere = node.home.path().join("elsewhere");
    let mut command = node.command_from_file(&file);
    command.envs([("KAFKA_NODE_ID", "2"), ("KAFKA_NUM_PARTITIONS", "2"), ("KAFKA_BROKER_RACK", "variable")]);
    node.start_as(command.env("KAFKA_LOG_DIR", &elsewhere).env("KAFKA_PORT", "tcp://127.0.0.1:1"));

    let configs = node.connect().await.send(&describe(BROKER, "3")).await.unwrap().results.remove(0).configs;
    let value = |name: &str| configs.iter().find(|config| *config.name == *name).unwrap().value.as_deref().unwrap();
    assert_eq!(["node.id", "num.partitions", "broker.rack", "group.max.size"].map(value), ["3", "3", "variable", "1"]);
    assert!(elsewhere.join("meta.properties").exists() && !node.data_dir().exists());
    assert!(!node.process().log().contains("WARN"));
}

#[tokio::test]
async fn what_is_ignored_is_listed_once_and_no_secret_is_shown() {
    let mut node = Node::new(1);
    node.settings.push("delegation.token.secret.key=hush-flag".into());
    let file = listening(&node)
        + "num.io.threads=8\nlog.preallocate=true\nssl.key.password=hush # file\nvendor.token=hush\nhush-stray-line\n";
    let mut command = node.command_from_file(&file);
    command.envs([("KAFKA_SASL_JAAS_CONFIG", "hush"), ("LOGBOOM_CLUSTER_SECRET", "hush"), ("RUST_LOG", "debug")]);
    node.start_as(command.env("KAFKA_NUM_PARTITONS", "2"));
    let described = node.connect().await.send(&describe(BROKER, "1").with_include_synonyms(true)).await.unwrap();
    assert!(!described.results[0].configs.is_empty() && !format!("{described:?}").contains("hush"));

    let log = node.process().log();
    assert!(!log.contains("hush"), "{log}");
    for (name, verdict) in [
        ("num.io.threads", "ignored"),
        ("ssl.key.password", "ignored"),
        ("$KAFKA_NUM_PARTITONS", "did you mean num.partitions?"),
    ] {
        let lines = Vec::from_iter(log.lines().filter(|line| line.contains(name)));
        assert!(matches!(lines[..], [line] if line.contains(verdict)), "{name}: {lines:?}");
    }
}

#[tokio::test]
async fn a_refusal_names_the_file_and_line() {
    let node = Node::new(1);
    for (line, cause) in [
        ("broker.rack=east # for now", "# comment"),
        ("log.retention.huors=1", "did you mean log.retention.hours?"),
        ("authorizer.class.name=StandardAuthorizer", "ACLs"),
        ("zookeeper.connect=localhost:2181", "\n  controller.quorum.voters=1@"),
    ] {
        let message = Process::spawn(&mut node.command_from_file(&(listening(&node) + line))).refusal().await;
        assert!(message.contains("server.properties:3: ") && message.contains(cause), "{message}");
        assert!(!node.data_dir().exists());
    }
}

#[tokio::test]
async fn documentation_is_sent_when_asked_for() {
    let cluster = Cluster::lone().await;
    let Partition { name, connection, .. } = cluster.topic(|topic| topic).await;
    for request in [describe(TOPIC, &name.topic), describe(BROKER, "1")] {
        let bare = connection.send(&request).await.unwrap().results.remove(0).configs;
        assert!(bare.iter().all(|config| config.documentation.is_none()));
        let full = connection.send(&request.with_include_documentation(true)).await.unwrap().results.remove(0).configs;
        assert!(full.iter().all(|config| config.documentation.as_ref().is_some_and(|text| text.ends_with('.'))));
        let level = full.iter().find(|config| *config.name == *"compression.zstd.level").unwrap();
        assert!(level.documentation.as_ref().unwrap().contains("Zstandard"));
    }
    let misspelt = connection.send(&crate::configs::replace(&name.topic, "retension.ms", "1")).await.unwrap();
    assert!(misspelt.responses[0].error_message.as_ref().unwrap().contains("did you mean retention.ms?"));
}

#[tokio::test]
async fn an_idle_connection_is_closed() {
    let mut node = Node::new(1);
    node.settings.push("connections.max.idle.ms=200".into());
    node.start();
    node.connect().await;
    let mut silent = TcpStream::connect(node.address().to_string()).unwrap();
    silent.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
}

#[tokio::test]
async fn cluster_id_names_a_new_cluster_and_keeps_a_node_out_of_any_other() {
    let with_id = |node: &Node, id: &str| -> Command {
        let mut command = node.command();
        command.env("CLUSTER_ID", id);
        command
    };
    let mut cluster = Cluster::plan(1..=3, &[]);
    cluster.nodes.iter_mut().for_each(|node| node.start_as(&mut with_id(node, CLUSTER_ID)));
    assert_eq!(cluster_id(cluster.node(2)).await, CLUSTER_ID);
    cluster.has_brokers(3).await;

    let mut newcomer = Node::new(4);
    newcomer.peers = cluster.node(1).peers.clone();
    cluster.node(3).kill().await;
    for node in [&newcomer, cluster.node(3)] {
        let before = files_under(&node.data_dir());
        let message = Process::spawn(&mut with_id(node, OTHER_ID)).refusal().await;
        assert!(message.contains(CLUSTER_ID) && message.contains(OTHER_ID), "{message}");
        assert!(files_under(&node.data_dir()) == before);
    }
}

#[tokio::test]
async fn formatting_records_the_id_and_never_overwrites() {
    let mut node = Node::new(1);
    let mut command = node.command_from_file(&listening(&node));
    assert!(storage(&node, &format!("format --standalone -t {CLUSTER_ID}")).0);
    let formatted = storage(&node, "info");
    assert!(formatted.0 && formatted.1.contains(&format!("{{cluster.id={CLUSTER_ID}, ")), "{formatted:?}");
    node.start_as(&mut command);
    assert_eq!(cluster_id(&node).await, CLUSTER_ID);
    assert_eq!(storage(&node, "info"), formatted);
    assert!(storage(&node, &format!("format -g -t {CLUSTER_ID}")).0, "a running node's directory may be skipped");
    node.stop().await;

    let before = files_under(&node.data_dir());
    for (flags, cause) in [
        (format!("-t {CLUSTER_ID}"), "already formatted"),
        (format!("-g -t {OTHER_ID}"), "belongs to cluster"),
        (format!("-t {CLUSTER_ID} --add-scram SCRAM-SHA-256=[name=a,password=hush]"), "SASL"),
        ("-t mine".into(), "random-uuid"),
    ] {
        let (succeeded, message) = storage(&node, &format!("format {flags}"));
        assert!(!succeeded && message.contains(cause) && !message.contains("hush"), "{message}");
    }
    assert!(files_under(&node.data_dir()) == before);

    // Having joined, the directory no longer founds a cluster, and without its identity it cannot be formatted.
    std::fs::remove_dir_all(node.data_dir().join("__cluster_metadata-0")).unwrap();
    assert!(Process::spawn(&mut command).refusal().await.contains("is missing"));
    std::fs::remove_file(node.data_dir().join("meta.properties")).unwrap();
    assert!(storage(&node, &format!("format -t {CLUSTER_ID}")).1.contains("use an empty directory"));
}

#[tokio::test]
async fn formatting_says_who_founds_a_cluster_that_lists_no_voters() {
    for voters in [3, 1] {
        let mut cluster = Cluster::plan(1..=3, &[]);
        let list = |each: &dyn Fn(&Node) -> String| Vec::from_iter(cluster.nodes.iter().map(each)).join(",");
        let seeds = list(&|node| node.peer_port.address().to_string());
        let controllers = list(&|node| format!("{}:{OTHER_ID}", node.as_peer()));
        for node in &mut cluster.nodes {
            let mut command = node.command_from_file(&format!(
                "node.id={}\ncontroller.quorum.bootstrap.servers={seeds}\nlisteners=PLAINTEXT://{},CONTROLLER://{}",
                node.id,
                node.address(),
                node.peer_port.address()
            ));
            assert!(storage(node, &format!("format -t {CLUSTER_ID}")).1.contains("say who forms the cluster"));
            let founders = match (voters, node.id) {
                (3, _) => format!("--initial-controllers {controllers}"),
                (_, 2) => "--standalone".into(),
                _ => "--no-initial-controllers".into(),
            };
            assert!(storage(node, &format!("format --cluster-id {CLUSTER_ID} {founders}")).0);
            node.start_as(&mut command);
        }
        cluster.has_brokers(3).await;
        assert_eq!(cluster_id(cluster.node(3)).await, CLUSTER_ID);
        assert_eq!(cluster.quorum().await.current_voters.len(), voters);
    }
}
