//! What the admin tools do beyond Kafka's, and what they do with bad input. The stock-client suite compares the rest.

mod operations;
mod transactions;

use std::net::TcpListener;
use std::process::{Command, Stdio};

use logboom_client::{Member, TopicPartition};
use serde_json::{Value, json};

use crate::harness::{Cluster, Node, Port, Process, logboom};

/// One use of each tool that changes nothing.
const LOOKS: [&str; 11] = [
    "topics --describe",
    "consumer-groups --list --state",
    "configs --describe --broker 1",
    "get-offsets",
    "metadata-quorum describe --status",
    "broker-api-versions",
    "transactions list",
    "leader-election --election-type preferred --topic orders --partition 0",
    "log-dirs --describe",
    "groups --list",
    "features describe",
];

fn tool(bootstrap: impl ToString, line: &str) -> Command {
    let mut command = logboom();
    command.args(line.split(' ')).args(["--bootstrap-server", &bootstrap.to_string()]);
    command
}

async fn output(mut process: Process) -> String {
    assert!(process.exit().await.success());
    process.stdout()
}

fn spawn(cluster: &Cluster, line: &str) -> Process {
    Process::spawn(&mut tool(&cluster.addresses()[0], line))
}

async fn text(cluster: &Cluster, line: &str) -> String {
    output(spawn(cluster, line)).await
}

async fn json(cluster: &Cluster, line: &str) -> Value {
    serde_json::from_str(&text(cluster, &format!("{line} --output json")).await).unwrap()
}

/// What a command prints that fails for some of its items.
async fn failed_json(cluster: &Cluster, line: &str) -> Value {
    let mut process = spawn(cluster, &format!("{line} --output json"));
    assert_eq!(process.exit().await.code(), Some(1));
    serde_json::from_str(&process.stdout()).unwrap()
}

/// What a command says when it is refused before it would have connected.
async fn refusal(line: &str) -> String {
    let unused = Port::claim();
    Process::spawn(&mut tool(unused.address(), line)).refusal().await
}

/// Takes connections, and never answers.
fn silence(port: &Port) -> TcpListener {
    TcpListener::bind(port.address().to_string()).unwrap()
}

async fn cluster_with_orders() -> Cluster {
    let cluster = Cluster::start(1, &[]).await;
    let orders = cluster.create(logboom_client::NewTopic::new("orders").config("retention.ms", "90000000")).await.name;
    cluster.write(&orders, &["a", "b", "c"]).await;
    cluster.client().commit_offset(&Member::outside("billing"), &orders, 1).await.unwrap();
    cluster
}

#[tokio::test]
async fn every_tool_gets_past_dead_and_silent_addresses() {
    let cluster = cluster_with_orders().await;
    // The client picks among the addresses at random, so with this many it all but always meets both kinds.
    let ports: Vec<Port> = (0..10).map(|_| Port::claim()).collect();
    let _silent: Vec<_> = ports.iter().step_by(2).map(silence).collect();
    let useless: String = ports.iter().map(|port| format!("{},", port.address())).collect();
    let bootstrap = format!("{useless}{}", cluster.addresses()[0]);
    for process in LOOKS.map(|line| Process::spawn(&mut tool(&bootstrap, line))) {
        assert!(!output(process).await.is_empty());
    }
}

#[tokio::test]
async fn every_tool_names_the_addresses_that_it_cannot_reach() {
    let (dead, silent) = (Port::claim(), Port::claim());
    let _listener = silence(&silent);
    let (dead, silent) = (dead.address(), silent.address());
    for process in LOOKS.map(|line| Process::spawn(&mut tool(format!("{dead},{silent}"), line))) {
        let said = process.refusal().await;
        let verdict = said.lines().last().unwrap();
        assert!(verdict.contains(&format!("no connection to {dead}: Connection refused")), "{said}");
        assert!(verdict.contains(&format!("{silent} did not answer within 4s")), "{said}");
    }
}

#[tokio::test]
async fn a_broker_that_advertises_a_wrong_address_is_named() {
    let (mut node, wrong) = (Node::new(1), Port::claim());
    node.start_as(node.command().args(["--advertise", &wrong.address().to_string()]));
    node.connect().await;
    let named = format!("no connection to {}", wrong.address());

    // It is named at once, while the tool goes on trying.
    let patient = Process::spawn(&mut tool(node.address(), "consumer-groups --list --timeout 600000"));
    patient.logs(&[&named]).await;
    let hasty = Process::spawn(&mut tool(node.address(), "consumer-groups --describe --group g --timeout 300"));
    assert!(hasty.refusal().await.contains(&named));
    let versions = output(Process::spawn(&mut tool(node.address(), "broker-api-versions"))).await;
    assert!(versions.contains(&format!("-> ERROR: {named}")), "{versions}");
}

#[tokio::test]
async fn json_holds_what_the_text_does() {
    let cluster = cluster_with_orders().await;
    let check = async |line: &str, pointer: &str, expected: Value| {
        let printed = json(&cluster, line).await;
        assert_eq!(printed.pointer(pointer), Some(&expected), "{line}: {printed}");
    };
    let orders = "--topic orders";
    check("topics --list --exclude-internal", "", json!({"topics": ["orders"]})).await;
    check(&format!("topics --describe {orders}"), "/topics/0/configs/retention.ms", json!("90000000")).await;
    check(&format!("topics --describe {orders}"), "/topics/0/partitions/0/isr", json!([1])).await;
    check("topics --create --topic a.b", "/topics", json!([{"name": "a.b", "error": null}])).await;
    check(&format!("configs --describe {orders}"), "/entities/0/configs/0/source", json!("topic")).await;
    check(&format!("configs --alter {orders} --delete-config retention.ms"), "/altered/name", json!("orders")).await;
    check(&format!("get-offsets {orders}"), "/offsets/0/offset", json!(3)).await;
    check("metadata-quorum describe --status", "/leader_id", json!(1)).await;
    check("metadata-quorum describe --replication", "/members/0/status", json!("Leader")).await;
    check("broker-api-versions", "/brokers/0/apis/1/versions", json!([4, 18])).await;

    let billing = "consumer-groups --group billing";
    check("consumer-groups --list", "/groups/0", json!({"group": "billing", "type": "Classic", "state": "Empty"}))
        .await;
    check(&format!("{billing} --describe"), "/groups/0/offsets/0/lag", json!(2)).await;
    let moved = json!([{"topic": "orders", "partition": 0, "current_offset": 1, "new_offset": 3}]);
    check(&format!("{billing} --reset-offsets --all-topics --to-latest"), "/groups/0/offsets", moved).await;
    check(&format!("{billing} --delete"), "/groups", json!([{"group": "billing", "error": null}])).await;
}

#[tokio::test]
async fn a_reset_that_cannot_be_planned_moves_no_group() {
    let cluster = cluster_with_orders().await;
    let line = "consumer-groups --reset-offsets --group billing --group new --topic orders --shift-by 1 --execute";
    let said = spawn(&cluster, line).refusal().await;
    assert!(said.contains("cannot shift orders-0: the group \"new\" has no offset for it"), "{said}");
    assert_eq!(cluster.client().committed_offset("billing", &TopicPartition::new("orders", 0)).await, Ok(Some(1)));
}

#[tokio::test]
async fn a_closed_pipe_is_quiet_and_hides_no_failure() {
    let cluster = cluster_with_orders().await;
    let into_closed_pipe = |line| {
        let (_, writer) = std::io::pipe().unwrap();
        let done = tool(&cluster.addresses()[0], line).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        (done.status.code(), String::from_utf8(done.stderr).unwrap())
    };
    for line in LOOKS {
        assert_eq!(into_closed_pipe(line), (Some(0), String::new()), "{line}");
    }
    for line in ["topics --create --topic orders", "topics --create --topic orders --output json"] {
        let (status, said) = into_closed_pipe(line);
        assert!(status == Some(1) && said.contains("already exists"), "{line}: {said}");
    }
}

#[tokio::test]
async fn a_misspelling_is_met_with_the_nearest_real_name() {
    for (line, expected) in [
        ("topcis --list", "'topics'"),
        ("topics --create --topic t --partitons 3", "'--partitions'"),
        ("topics --list --boostrap-server x", "'--bootstrap-server'"),
        ("consumer-groups --reset-offsets --group g --to-earlist", "'--to-earliest'"),
        ("metadata-quorum describe --stats", "'--status'"),
        ("configs --describe --entity-type topic", "did you mean topics?"),
        ("get-offsets --command-property request.timout.ms=1", "did you mean request.timeout.ms?"),
    ] {
        let said = refusal(line).await;
        assert!(said.contains(expected), "{line}: {said}");
    }
}

#[tokio::test]
async fn a_flag_for_a_missing_feature_says_so() {
    for line in [
        "configs --alter --user alice --add-config SCRAM-SHA-256=[password=p]",
        "configs --describe --entity-type users --entity-name alice --entity-type clients --entity-default",
        "configs --describe --client-defaults",
        "metadata-quorum remove-controller -i 1 -d x",
    ] {
        let said = refusal(line).await;
        assert!(said.starts_with("logboom: Logboom") && said.contains(" yet"), "{line}: {said}");
    }
    assert!(refusal("configs --describe --broker 1 --bootstrap-controller c:1").await.contains("any broker"));
}

#[tokio::test]
async fn a_trailing_comment_in_a_file_is_refused_with_its_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "# a day\nretention.ms=86400000 # a day\n").unwrap();
    let path = file.path().display();
    for flags in ["topics --list --command-config", "configs --alter --topic t --add-config-file"] {
        let said = refusal(&format!("{flags} {path}")).await;
        assert!(said.contains(&format!("{path}:2")) && said.contains("comment"), "{said}");
    }
}

#[tokio::test]
async fn zookeeper_is_met_with_the_command_to_paste() {
    let links = tempfile::tempdir().unwrap();
    let link = links.path().join("kafka-topics.sh");
    std::os::unix::fs::symlink(logboom().get_program(), &link).unwrap();
    let flags = ["--zookeeper", "zk1.invalid:2181,zk2.invalid/kafka", "--delete", "--topic", "test-.*"];
    let said = Process::spawn(Command::new(&link).args(flags)).refusal().await;
    let expected = "--bootstrap-server zk1.invalid:9092,zk2.invalid:9092 --delete --topic 'test-.*'";
    assert_eq!(said.lines().last().unwrap(), format!("{} {expected}", link.display()));
}

#[tokio::test]
async fn bash_completes_a_flag() {
    let script = output(Process::spawn(logboom().args(["completions", "bash"]))).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let press_tab = r#"source "$0"; COMP_WORDS=(logboom consumer-groups --to-e); COMP_CWORD=2
        _logboom logboom --to-e consumer-groups; echo "${COMPREPLY[@]}""#;
    let offered = output(Process::spawn(Command::new("bash").args(["-c", press_tab]).arg(file.path()))).await;
    assert_eq!(offered, "--to-earliest\n");
}
