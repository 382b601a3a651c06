//! `logboom dev`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use logboom::chaos::local::{Cluster, State};

use super::chaos::{Remote, node_count, port};
use super::common::{Stdout, advise, block_on};

pub const DATA_DIR: &str = "logboom-dev";

/// Run a local cluster, one process for each node, and print its addresses.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  logboom dev --nodes 5 --port 19092\n\n`logboom chaos` can then break it by hand.")]
pub struct Dev {
    #[arg(long, default_value_t = 3, value_parser = node_count())]
    nodes: i32,
    /// The first node's client port. The others follow it
    #[arg(long, default_value_t = 9092, value_parser = port())]
    port: u16,
    /// Holds each node's data and log, and is kept for the next run
    #[arg(long, value_name = "DIR", default_value = DATA_DIR)]
    data_dir: PathBuf,
}

impl Dev {
    pub fn run(self) -> Result<()> {
        block_on(async {
            let stop = super::stop_signal()?;
            let mut cluster = Cluster::plan(&self.data_dir, self.nodes, self.port, rand::random())?;
            let remote = Remote::open(&self.data_dir)?;
            let result = tokio::select! {
                biased;
                () = stop => Ok(()),
                result = supervise(&mut cluster, &remote) => result,
            };
            cluster.stop().await;
            result
        })
    }
}

async fn supervise(cluster: &mut Cluster, remote: &Remote) -> Result<()> {
    cluster.start().await?;
    for node in cluster.ids() {
        let (address, pid, log) = (cluster.address(node), cluster.pid(node).unwrap_or_default(), cluster.log(node));
        _ = writeln!(Stdout, "node {node}  {address}  pid {pid}  log {}", log.display());
    }
    _ = writeln!(Stdout, "bootstrap.servers={}", cluster.bootstrap_servers());
    loop {
        tokio::select! {
            // The rest carry on without a node that ends: killing one is a fair thing to try.
            crash = cluster.crash() => {
                advise(crash);
                ensure!(cluster.ids().any(|node| cluster.state(node) != State::Down), "every node has ended");
            }
            caller = remote.accept() => caller?.serve(cluster).await,
        }
    }
}
