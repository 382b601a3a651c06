//! Whole runs, and how they end.

use std::fs;

use logboom_client::{Client, NewTopic, TopicPartition};
use rustix::process::{Signal, kill_process, kill_process_group};
use tempfile::TempDir;

use super::{Chaos, assert_says, nodes_in};
use crate::harness::*;
use logboom::chaos::workload::{prompt, read_all, write};

#[tokio::test]
async fn a_run_through_every_fault_passes_and_leaves_only_its_report() {
    let scenario = "at 1 s isolate the controller; at 2.5 s recover
        at 3 s cut the clients from the leader; at 3 s cut from a follower to the rest; at 3.5 s freeze node 1
        at 4 s kill node 2; at 4.5 s recover
        at 5 s wipe node 3; at 5 s recover; at 5.5 s restart node 1; at 6 s stop node 2";
    let mut chaos = Chaos::start(&["--scenario", scenario, "--duration", "6s", "--seed", "7"]);
    let said = chaos.exits_with(0).await;
    assert_says(&said, &["seed 7", "isolate the controller (node ", "the cluster is whole", "Faults: 8.", "PASSED"]);
    assert!(!said.contains("skipped") && !said.contains("acks=all: 0."), "{said}");

    let [report] = &chaos.files()[..] else { panic!("it left {:?}", chaos.files()) };
    assert_says(&fs::read_to_string(report).unwrap(), &["<svg", "wipe node 3", "logboom-chaos-2"]);
}

#[tokio::test]
async fn rot_is_repaired_before_the_replicas_are_compared() {
    let said = Chaos::start(&["--scenario", "at 2 s rot the leader", "--duration", "2s"]).exits_with(0).await;
    assert_says(&said, &["flipped byte", "replicas-agree", "PASSED"]);
}

#[tokio::test]
async fn without_a_scenario_the_faults_come_from_a_seed_that_it_prints() {
    let drawn = Chaos::start(&["--dry-run"]).exits_with(0).await;
    let seed = drawn.split_once("--seed ").unwrap().1.lines().next().unwrap();
    assert_eq!(Chaos::start(&["--dry-run", "--seed", seed]).exits_with(0).await, drawn);

    let said = Chaos::start(&["--duration", "4s", "--nodes", "5", "--seed", "1"]).exits_with(0).await;
    assert!(said.contains("PASSED") && !said.contains("Faults: 0."), "{said}");
}

#[tokio::test]
async fn a_crash_is_a_violation_whose_evidence_is_kept_and_can_be_checked_again() {
    let mut chaos = Chaos::start(&["--scenario", "at 0 s heal", "--duration", "1h"]);
    chaos.says("s  heal").await;
    kill_process(nodes_in(chaos.home.path())[0], Signal::KILL).unwrap();
    let said = chaos.exits_with(1).await;
    assert_says(&said, &["VIOLATION", "SIGKILL", "FAILED"]);

    let kept = chaos.kept();
    assert_says(&said, &[kept.to_str().unwrap()]);
    assert!(["1", "1.log", "3.log", "scenario.txt"].iter().all(|name| kept.join(name).exists()));
    let again = Chaos::start(&["check", kept.join("history.jsonl").to_str().unwrap()]).exits_with(1).await;
    assert_says(&again, &["SIGKILL", "FAILED"]);
}

#[tokio::test]
async fn a_kept_history_passes_until_its_records_go_missing() {
    let mut chaos = Chaos::start(&["--nodes", "1", "--scenario", "at 0 s heal", "--duration", "2s", "--keep"]);
    assert_says(&chaos.exits_with(0).await, &["PASSED", "exactly-once"]);
    let path = chaos.kept().join("history.jsonl");
    assert_says(&fs::read_to_string(&path).unwrap(), &[r#""group":"logboom-chaos-assigned""#]);
    assert_says(&Chaos::start(&["check", path.to_str().unwrap()]).exits_with(0).await, &["PASSED"]);

    let mut history = logboom::chaos::History::read(&fs::read(&path).unwrap()[..]).unwrap();
    history.final_reads.iter_mut().for_each(|read| read.records.clear());
    history.write(fs::File::create(&path).unwrap()).unwrap();
    assert_says(&Chaos::start(&["check", path.to_str().unwrap()]).exits_with(1).await, &["FAILED"]);
}

#[tokio::test]
async fn ctrl_c_sigterm_and_sighup_bring_a_verdict_and_leave_no_process() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let mut chaos = Chaos::start(&["--scenario", "at 0.5 s freeze node 2; at 0.5 s kill 3; at 1 h heal"]);
        chaos.says("kill node 3").await;
        match signal {
            Signal::INT => kill_process_group(chaos.process.pid(), signal).unwrap(),
            _ => chaos.process.signal(signal),
        }
        assert_says(&chaos.exits_with(0).await, &["interrupted", "PASSED"]);
        assert_eq!(chaos.files().len(), 1);
    }
}

#[tokio::test]
async fn a_second_ctrl_c_ends_a_run_that_is_stuck() {
    let mut chaos = Chaos::start(&["--scenario", "at 0 s heal", "--duration", "1h", "--load", "0"]);
    chaos.says("s  heal").await;
    // The run does not know of this, so healing does not undo it.
    kill_process(nodes_in(chaos.home.path())[0], Signal::STOP).unwrap();
    chaos.process.signal(Signal::INT);
    chaos.process.logs(&["Ctrl-C again"]).await;
    chaos.process.signal(Signal::INT);
    assert_says(&chaos.exits_with(2).await, &["no verdict"]);
    assert!(chaos.files().is_empty());
}

#[tokio::test]
async fn killing_the_run_ends_its_nodes_even_the_frozen_ones() {
    let mut chaos =
        Chaos::start(&["--scenario", "at 0 s freeze 1 and 2; at 0 s isolate 3; at 1 h heal", "--load", "0"]);
    chaos.says("isolate node 3").await;
    assert_eq!(nodes_in(chaos.home.path()).len(), 3);
    chaos.process.signal(Signal::KILL);
    eventually("no node is left", async || nodes_in(chaos.home.path()).is_empty().then_some(())).await;
}

#[tokio::test]
async fn an_application_of_ones_own_is_waited_for_and_its_topic_left_alone() {
    let ports = Port::claim_run(3);
    let scenario = "at 1 s kill the leader of orders; at 1 s rot all nodes; at 2 s heal";
    let port = ports[0].number.to_string();
    let mut chaos = Chaos::start(&["--port", &port, "--load", "0", "--wait", "--stay", "--scenario", scenario]);
    let addresses = printed_addresses(&chaos.process).await;
    assert_eq!(addresses, Vec::from_iter(ports.iter().map(Port::address)));

    let (client, orders) = (Client::new(prompt(addresses)), TopicPartition::new("orders", 0));
    client.create_topic(NewTopic::new("orders")).await.unwrap();
    assert!(!chaos.process.stdout().contains("controller"), "it began before the first record");
    write(&client, &orders, &["before"]).await.unwrap();
    chaos.says("kill the leader of orders (node ").await;
    write(&client, &orders, &["during"]).await.unwrap();
    chaos.says("stays up").await;
    assert_eq!(patiently("the read ends", read_all(&client, &orders)).await.unwrap().len(), 2);

    chaos.process.signal(Signal::INT);
    assert_says(&chaos.exits_with(2).await, &["node 1 has no segment to rot", "Faults: 1.", "no violation"]);
}

#[tokio::test]
async fn a_classic_passes_whatever_the_nodes_are_told_about_records_and_places() {
    let variables =
        [("KAFKA_LOG_DIRS", "elsewhere"), ("KAFKA_PROCESS_ROLES", "broker"), ("KAFKA_LOG_RETENTION_MS", "1")];
    let arguments = "--scenario bit-rot --duration 10s --override log.message.timestamp.type=LogAppendTime \
        --override log.retention.check.interval.ms=100 --override compression.type=lz4";
    let mut chaos = Chaos::start_in(TempDir::new().unwrap(), &variables, &Vec::from_iter(arguments.split(' ')));
    assert_says(&chaos.exits_with(0).await, &["Faults: 3.", "PASSED"]);
    assert_eq!(chaos.files().len(), 1);
}

#[tokio::test]
async fn a_written_step_that_does_nothing_is_no_fault_and_leaves_no_verdict() {
    let mut chaos =
        Chaos::start(&["--nodes", "1", "--load", "0", "--scenario", "at 0 s isolate 1", "--duration", "1s"]);
    let said = chaos.exits_with(2).await;
    assert_says(&said, &["skipped \"isolate node 1\"", "Faults: 0.", "no verdict"]);
    assert!(!said.contains("PASSED"), "{said}");
    assert_says(&fs::read_to_string(&chaos.files()[0]).unwrap(), &["No verdict"]);
}

#[tokio::test]
async fn a_run_without_load_passes_but_its_history_alone_is_too_little() {
    let mut chaos = Chaos::start(&["--nodes", "1", "--load", "0", "--duration", "100ms", "--keep"]);
    chaos.exits_with(0).await;
    let said = Chaos::start(&["check", chaos.kept().join("history.jsonl").to_str().unwrap()]).exits_with(1).await;
    assert_says(&said, &["FAILED: enough-evidence\n"]);
}
