//! `logboom link`, and starting and stopping nodes with Kafka's scripts.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::harness::*;

/// A directory with links in `bin/`. Its daemons are killed when it is dropped.
struct Installation(TempDir);

impl Installation {
    fn new() -> Installation {
        let installation = Installation(TempDir::new().unwrap());
        assert!(installation.link().status.success());
        installation
    }

    fn link(&self) -> Output {
        logboom().arg("link").arg(self.path("bin")).output().unwrap()
    }

    fn path(&self, inner: &str) -> PathBuf {
        self.0.path().join(inner)
    }

    fn script(&self, name: &str) -> Command {
        let mut command = Command::new(self.path(&format!("bin/kafka-{name}.sh")));
        command.env_remove("LOG_DIR").env_remove("SIGNAL").env_remove("RUST_LOG");
        command
    }

    /// The start script for a lone node.
    fn start(&self, flags: &[&str], node: &Node) -> Command {
        let serve = node.command_from_file(&format!("listeners=PLAINTEXT://{}", node.address()));
        let mut command = self.script("server-start");
        command.args(flags).args(serve.get_args().skip(1)).args(["--override", &format!("node.id={}", node.id)]);
        command
    }

    fn stop(&self, flags: &[&str]) -> bool {
        let done = self.script("server-stop").args(flags).output().unwrap();
        assert_eq!(done.stdout.as_slice(), if done.status.success() { &b""[..] } else { b"No kafka server to stop\n" });
        done.status.success()
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        _ = self.script("server-stop").env("SIGNAL", "KILL").output();
    }
}

fn listens(node: &Node) -> bool {
    TcpStream::connect(node.address().to_string()).is_ok()
}

#[test]
fn every_link_runs_its_tool_and_no_other_file_is_replaced() {
    let installation = Installation::new();
    assert!(installation.link().status.success(), "linking again is harmless");
    let names = Vec::from_iter(fs::read_dir(installation.path("bin")).unwrap().map(|it| it.unwrap().file_name()));
    assert!(names.contains(&"kafka-storage.sh".into()) && !names.contains(&"kafka-dev.sh".into()));
    for name in &names {
        let tool = name.to_str().unwrap().strip_prefix("kafka-").unwrap().strip_suffix(".sh").unwrap();
        let help = installation.script(tool).arg("--help").output().unwrap().stdout;
        assert!(String::from_utf8(help).unwrap().contains(&format!("logboom {tool}")), "{tool}");
    }

    let script = installation.path("bin/kafka-storage.sh");
    fs::remove_file(&script).unwrap();
    fs::write(&script, "Kafka's own").unwrap();
    let refusal = installation.link();
    assert!(
        !refusal.status.success() && String::from_utf8(refusal.stderr).unwrap().contains("kafka-storage.sh exists")
    );
    assert_eq!(fs::read_to_string(script).unwrap(), "Kafka's own");
}

#[tokio::test]
async fn stop_ends_only_what_it_is_asked_about() {
    let mut nodes = [1, 2, 1, 1].map(Node::new);
    let (ours, theirs) = (Installation::new(), Installation::new());
    assert!(ours.start(&["-daemon"], &nodes[0]).status().unwrap().success());
    nodes[1].start_as(&mut ours.start(&[], &nodes[1]));
    assert!(theirs.start(&["-daemon"], &nodes[2]).env("LOG_DIR", ours.path("logs")).status().unwrap().success());
    nodes[3].start();
    for node in &nodes {
        node.connect().await;
    }

    assert!(!ours.stop(&["--node-id=3"]) && !ours.stop(&["--process-role=broker"]));
    assert!(ours.stop(&["--node-id=2", "--process-role=broker"]));
    assert!(nodes[1].process().exit().await.success());
    assert_eq!(nodes.each_ref().map(listens), [true, false, true, true]);

    // Found on the PATH, it still knows its installation.
    let mut on_path = Command::new("kafka-server-stop.sh");
    on_path.env("PATH", ours.path("bin")).arg("--process-role=controller,broker");
    assert!(on_path.status().unwrap().success());
    assert!(!ours.stop(&[]));
    assert!(fs::read_to_string(ours.path("logs/server.log")).unwrap().contains("stopped"));
    assert_eq!(nodes.each_ref().map(listens), [false, false, true, true]);
    assert!(theirs.stop(&[]));
    assert_eq!(nodes.each_ref().map(listens), [false, false, false, true]);
}

#[test]
fn a_daemon_can_be_stopped_at_once_and_shows_why_it_did_not_start() {
    let node = Node::new(1);
    let installation = Installation::new();
    assert!(installation.start(&["-daemon"], &node).status().unwrap().success());
    assert!(installation.stop(&[]));

    let refusal = installation.start(&["-daemon"], &node).args(["--override", "num.partitons=1"]).output().unwrap();
    let message = String::from_utf8(refusal.stderr).unwrap();
    assert!(!refusal.status.success() && message.ends_with("did you mean num.partitions?\n"), "{message}");
    assert_eq!(message.lines().count(), 1);
}
