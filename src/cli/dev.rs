//! `logboom dev`

use std::io::{ErrorKind, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::messages::MetadataRequest;
use logboom_client::env::Env;
use logboom_client::{Address, Connection};
use tokio::process::Command;
use tokio::task::JoinSet;

use super::common::advise;

const HOST: &str = "127.0.0.1";
/// Peer ports are looked for from this far above the first client port.
const PEER_PORT_DISTANCE: u16 = 1000;
const POLL: Duration = Duration::from_millis(10);

/// Run a local cluster, one process for each node, and print its addresses.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  logboom dev --nodes 5 --port 19092")]
pub struct Dev {
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=100))]
    nodes: u16,
    /// The first node's client port. The others follow it
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..=65_000))]
    port: u16,
    /// Holds each node's data and log, and is kept for the next run
    #[arg(long, value_name = "DIR", default_value = "logboom-dev")]
    data_dir: PathBuf,
}

impl Dev {
    pub fn run(self) -> Result<()> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.supervise())
    }

    async fn supervise(self) -> Result<()> {
        let mut stop = pin!(super::stop_signal()?);
        let addresses: Vec<Address> = (0..self.nodes).map(|index| Address::new(HOST, self.port + index)).collect();
        for address in &addresses {
            TcpListener::bind((HOST, address.port))
                .with_context(|| format!("cannot listen on {address}; pass another --port"))?;
        }
        let peers = self.peers()?;

        // A node stops when its input closes, which also happens if this process is killed.
        let (mut inputs, mut lines, mut exits) = (Vec::new(), Vec::new(), JoinSet::new());
        for (id, address) in (1..).zip(&addresses) {
            let log = self.log(id);
            let mut child = Command::new(std::env::current_exe()?)
                .args(["serve", "--stop-with-stdin", "--node-id", &id.to_string(), "--peers", &peers])
                // KAFKA_* variables may tune the nodes, but not move them.
                .args(["--override", "process.roles=broker,controller", "--advertise", &address.to_string()])
                .args(["--listen", &address.to_string(), "--data-dir"])
                .arg(self.data_dir.join(id.to_string()))
                .stdin(Stdio::piped())
                .stderr(std::fs::File::options().create(true).append(true).open(&log)?)
                .spawn()?;
            lines.push(format!("node {id}  {address}  pid {}  log {}", child.id().unwrap_or_default(), log.display()));
            inputs.push(child.stdin.take());
            exits.spawn(async move { (id, child.wait().await) });
        }

        let result = async {
            tokio::select! {
                () = all_ready(&addresses) => {}
                Some(exit) = exits.join_next() => bail!(self.describe_exit(exit?)),
                () = &mut stop => return Ok(()),
            }
            let bootstrap: Vec<String> = addresses.iter().map(Address::to_string).collect();
            _ = writeln!(std::io::stdout(), "{}\nbootstrap.servers={}", lines.join("\n"), bootstrap.join(","));
            // The rest carry on without a node that ends: killing one is a fair thing to try.
            loop {
                tokio::select! {
                    biased;
                    () = &mut stop => return Ok(()),
                    exit = exits.join_next() => advise(self.describe_exit(exit.context("every node has ended")??)),
                }
            }
        };
        let result = result.await;
        drop(inputs);
        exits.join_all().await;
        result
    }

    /// The peer list: chosen from free ports on the first run, and the same ever after.
    fn peers(&self) -> Result<String> {
        let (dir, file) = (self.data_dir.display(), self.data_dir.join("peers"));
        match std::fs::read_to_string(&file) {
            Ok(peers) => {
                let nodes = peers.split(',').count();
                ensure!(
                    nodes == usize::from(self.nodes),
                    "{dir} holds a cluster of {nodes}; pass --nodes {nodes}, or another --data-dir"
                );
                Ok(peers)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let candidates = (self.port.saturating_add(PEER_PORT_DISTANCE)..=u16::MAX).chain(1024..self.port);
                let free = candidates.filter(|&port| TcpListener::bind((HOST, port)).is_ok());
                let peers: Vec<String> =
                    (1..=self.nodes).zip(free).map(|(id, port)| format!("{id}@{HOST}:{port}")).collect();
                let write =
                    || std::fs::create_dir_all(&self.data_dir).and_then(|()| std::fs::write(&file, peers.join(",")));
                write().with_context(|| format!("cannot write to {dir}"))?;
                Ok(peers.join(","))
            }
            Err(error) => Err(error).with_context(|| format!("cannot read {}", file.display())),
        }
    }

    fn log(&self, node: u16) -> PathBuf {
        self.data_dir.join(format!("{node}.log"))
    }

    fn describe_exit(&self, (node, status): (u16, std::io::Result<ExitStatus>)) -> String {
        match status {
            Ok(status) if status.code() == Some(1) => format!("node {node} ended: {}", last_line(&self.log(node))),
            Ok(status) => format!("node {node} ended with {status}"),
            Err(error) => format!("node {node} was lost sight of: {error}"),
        }
    }
}

fn last_line(log: &Path) -> String {
    std::fs::read_to_string(log).unwrap_or_default().lines().last().unwrap_or_default().to_owned()
}

/// Ends when each node lists them all.
async fn all_ready(addresses: &[Address]) {
    let env = Env::real();
    for address in addresses {
        let ask = async || Connection::open(&env, address).await?.send(&MetadataRequest::default()).await;
        while !ask().await.is_ok_and(|metadata| metadata.brokers.len() == addresses.len()) {
            tokio::time::sleep(POLL).await;
        }
    }
}
