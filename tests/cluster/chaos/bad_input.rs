//! What is refused before anything starts. The scenario module's own tests cover each kind of bad step.

use std::fs;
use std::net::TcpListener;

use tempfile::{NamedTempFile, TempDir};

use super::{Chaos, assert_says};
use crate::harness::*;

async fn assert_refuses(arguments: &[&str], phrases: &[&str]) {
    let mut chaos = Chaos::start(arguments);
    assert_says(&chaos.exits_with(2).await, phrases);
    assert!(chaos.files().is_empty() && chaos.process.stdout().is_empty(), "{arguments:?} began something");
}

#[tokio::test]
async fn a_bad_scenario_file_is_refused_with_its_line() {
    let file = NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    for (contents, line, advice) in [
        (&b"at 1 s kill node 1\r\n\r\nat 2 s heel"[..], "line 3", "did you mean \"heal\"?"),
        (b"# big\nat 1 s kill node 4", "line 2", "--nodes"),
        (b"at 1 s kill node 1; at 11 s heal", "line 1", "--duration"),
        (b"\x7fELF\x02\x01\0\0", "line 1", "not text"),
        (b"", "no steps", "such as"),
        (&b"at 1 s heal\n".repeat(100_000), "1 MiB", "the right file?"),
    ] {
        fs::write(path, contents).unwrap();
        assert_refuses(&["--duration", "10s", "--scenario", path], &[path, line, advice]).await;
    }
}

#[tokio::test]
async fn bad_usage_exits_with_2_and_names_the_way_out() {
    let port = Port::claim();
    let _taken = TcpListener::bind(port.address().to_string()).unwrap();
    for (arguments, advice) in [
        (&["--duration", "60"][..], "write 5s"),
        (&["--duration", "0s"], "more than 0"),
        (&["--nodes", "0"], "1..=100"),
        (&["--scenario", "splitbrain"], "did you mean split-brain?"),
        (&["--scenario", "."], "directory"),
        (&["--report", "missing/report.html"], "another --report"),
        (&["--port", &port.number.to_string()], "another --port"),
        (&["--override", "num.partitions=many"], "num.partitions"),
        (&["--override", "log.dirs=elsewhere"], "TMPDIR"),
        (&["--override", " Broker.ID =7"], "--nodes"),
        (&["--override", "controller.quorum.voters="], "--port"),
        (&["--load", "100001"], "0..=100000"),
        (&["scenarios", "x"], "logboom chaos scenarios"),
        (&["check", "missing.jsonl"], "missing.jsonl"),
        (&["kill", "the", "controler"], "did you mean \"controller\"?"),
        (&["heal"], "no `logboom dev` is running"),
    ] {
        assert_refuses(arguments, &[advice]).await;
    }
}

#[tokio::test]
async fn each_listed_scenario_can_be_printed_and_used_as_a_file() {
    let (list, file) = (Chaos::start(&["scenarios"]).exits_with(0).await, NamedTempFile::new().unwrap());
    assert_says(&list, &["isolated-leader", "split-brain", "bridge", "one-way", "flapping", "rolling-restart"]);
    for name in list.lines().map(|line| line.split(' ').next().unwrap()) {
        fs::write(&file, Chaos::start(&["scenarios", name]).exits_with(0).await).unwrap();
        let steps = async |scenario| {
            let said = Chaos::start(&["--dry-run", "--scenario", scenario]).exits_with(0).await;
            said.split_once('\n').unwrap().1.to_owned()
        };
        assert_eq!(steps(file.path().to_str().unwrap()).await, steps(name).await);
    }
}

#[tokio::test]
async fn a_run_that_cannot_start_leaves_no_older_report_and_heeds_keep() {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("logboom-chaos.html"), "PASSED").unwrap();
    let mut chaos = Chaos::start_in(home, &[], &["--override", "num.partitions=many", "--keep"]);
    assert_says(&chaos.exits_with(2).await, &[chaos.kept().to_str().unwrap()]);
    assert_eq!(chaos.files(), [chaos.kept()]);
}

#[tokio::test]
async fn the_command_to_repeat_has_the_steps_that_follow_a_comment() {
    let said = Chaos::start(&["--dry-run", "--scenario", "at 1 s kill 1 # first\nat 2 s heal"]).exits_with(0).await;
    let (command, steps) = said.split_once('\n').unwrap();
    let words = shlex::split(command.strip_prefix("# logboom chaos ").unwrap()).unwrap();
    let again = Chaos::start(&Vec::from_iter(words.iter().map(String::as_str))).exits_with(0).await;
    assert!(steps.contains("heal") && again.ends_with(steps), "{again}");
}
