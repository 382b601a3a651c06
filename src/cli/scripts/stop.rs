//! `kafka-server-stop.sh`

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use super::installation::{Installation, Roles, RunningNode};
use crate::cli::common::{Reported, Stdout};

/// Well above the time that a node allows its handover.
const MAX_WAIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);

/// Stop the nodes that this installation's server-start began, and wait for them to end.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  logboom server-stop --node-id=2\n\nSIGNAL=KILL or SIGNAL=INT sends that in place of TERM."
)]
pub struct ServerStop {
    /// Only this node. It wins over --process-role
    #[arg(long, value_name = "ID")]
    node_id: Option<i32>,
    /// Only the nodes with just these roles
    #[arg(long, value_name = "ROLES", value_delimiter = ',', value_parser = ["broker", "controller"])]
    process_role: Vec<String>,
}

impl ServerStop {
    pub fn run(self) -> Result<()> {
        let signal = signal()?;
        let mut nodes = Installation::of_this_script()?.running_nodes()?;
        let has = |role: &str| self.process_role.iter().any(|given| given == role);
        let roles = Roles { broker: has("broker"), controller: has("controller") };
        nodes.retain(|node| match self.node_id {
            Some(id) => node.about.node_id == id,
            None => self.process_role.is_empty() || node.about.roles == roles,
        });
        if nodes.is_empty() {
            writeln!(Stdout, "No kafka server to stop")?;
            return Err(Reported.into());
        }
        // Brokers hand their partitions over through the controllers, so those go last.
        let (controllers, brokers) = nodes.into_iter().partition(|node| node.about.roles.controller);
        [brokers, controllers].into_iter().try_for_each(|nodes: Vec<RunningNode>| stop(&nodes, signal))
    }
}

fn stop(nodes: &[RunningNode], signal: Signal) -> Result<()> {
    for node in nodes {
        send(node, signal).with_context(|| format!("cannot stop node {}", node.about.node_id))?;
    }
    let deadline = Instant::now() + MAX_WAIT;
    for node in nodes {
        while node.pid()?.is_some() {
            ensure!(
                Instant::now() < deadline,
                "node {} has not stopped; run this with SIGNAL=KILL",
                node.about.node_id
            );
            std::thread::sleep(POLL);
        }
    }
    Ok(())
}

fn send(node: &RunningNode, signal: Signal) -> Result<()> {
    let Some(pid) = node.pid()? else { return Ok(()) };
    // A pidfd stays with one process. If the lock is still held after it is opened, that process is the node.
    let sent = match pidfd_open(pid, PidfdFlags::empty()) {
        _ if node.pid()? != Some(pid) => Ok(()),
        Ok(process) => pidfd_send_signal(process, signal),
        // Old kernels and some sandboxes have none.
        Err(_) => kill_process(pid, signal),
    };
    Ok(sent.or_else(|error| if error == Errno::SRCH { Ok(()) } else { Err(error) })?)
}

fn signal() -> Result<Signal> {
    let name = std::env::var("SIGNAL").unwrap_or_default().to_ascii_uppercase();
    match name.trim_start_matches("SIG") {
        "" | "TERM" | "15" => Ok(Signal::TERM),
        "INT" | "2" => Ok(Signal::INT),
        "KILL" | "9" => Ok(Signal::KILL),
        _ => bail!("SIGNAL is {name:?}; use TERM, INT or KILL"),
    }
}
