//! A node: its ports and its data directory, which outlive each of its runs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bytes::Bytes;
use logboom_client::{Address, Connection, TopicPartition};
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Port, Process, connect, logboom};

pub struct Node {
    /// Every run so far, kept for its log. First, so that they end before their ports and files are given up.
    runs: Vec<Process>,
    pub id: i32,
    /// The value of `--peers`. A lone node has none.
    pub peers: Option<String>,
    /// Passed with `--override`.
    pub settings: Vec<String>,
    pub client_port: Port,
    pub peer_port: Port,
    pub home: TempDir,
}

impl Node {
    /// A lone node that has not been started.
    pub fn new(id: i32) -> Node {
        let (client_port, peer_port, home) = (Port::claim(), Port::claim(), TempDir::new().unwrap());
        Node { runs: Vec::new(), id, peers: None, settings: Vec::new(), client_port, peer_port, home }
    }

    pub fn address(&self) -> Address {
        self.client_port.address()
    }

    /// The node's entry in a peer list.
    pub fn as_peer(&self) -> String {
        format!("{}@{}", self.id, self.peer_port.address())
    }

    /// Does not exist until the node makes it.
    pub fn data_dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// The files of the node's replica of a partition.
    pub fn replica(&self, partition: &TopicPartition) -> BTreeMap<String, Bytes> {
        files_under(&self.data_dir().join(partition.to_string()))
    }

    pub fn command(&self) -> Command {
        let mut command = logboom();
        command.args(["serve", "--node-id", &self.id.to_string(), "--listen", &self.address().to_string()]);
        command.arg("--data-dir").arg(self.data_dir());
        if let Some(peers) = &self.peers {
            command.args(["--peers", peers]);
            if !peers.split(',').any(|peer| peer == self.as_peer()) {
                command.args(["--peer-listen", &self.peer_port.address().to_string()]);
            }
        }
        self.with_overrides(command)
    }

    /// Writes a `server.properties` with these lines and the node's `log.dirs`.
    pub fn command_from_file(&self, properties: &str) -> Command {
        let file = self.home.path().join("server.properties");
        fs::write(&file, format!("log.dirs={}\n{properties}", self.data_dir().display())).unwrap();
        let mut command = logboom();
        command.arg("serve").arg(file);
        self.with_overrides(command)
    }

    fn with_overrides(&self, mut command: Command) -> Command {
        command.args(self.settings.iter().flat_map(|setting| ["--override", setting]));
        command
    }

    /// Returns at once; [`Node::connect`] waits until the node answers.
    pub fn start(&mut self) {
        self.start_as(&mut self.command());
    }

    pub fn start_from_file(&mut self, properties: &str) {
        self.start_as(&mut self.command_from_file(properties));
    }

    pub fn start_as(&mut self, command: &mut Command) {
        self.runs.push(Process::spawn(command));
    }

    /// The latest run.
    pub fn process(&mut self) -> &mut Process {
        self.runs.last_mut().expect("the node was never started")
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.process().signal(Signal::KILL);
        self.process().exit().await;
    }

    /// SIGTERM, which must end in success.
    pub async fn stop(&mut self) {
        self.process().signal(Signal::TERM);
        assert!(self.process().exit().await.success(), "node {} did not stop cleanly", self.id);
    }

    pub async fn connect(&self) -> Connection {
        connect(&self.address()).await
    }
}

/// The contents of every file below a directory, by relative path. What vanishes while being read is left out.
pub fn files_under(dir: &Path) -> BTreeMap<String, Bytes> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        files.extend(files_under(&entry.path()).into_iter().map(|(inner, bytes)| (format!("{name}/{inner}"), bytes)));
        files.extend(fs::read(entry.path()).map(|bytes| (name, bytes.into())));
    }
    files
}
