//! `kafka-server-stop.sh`

use std::io::Write;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::installation::{Installation, Roles, RunningNode};
use crate::cli::common::{Reported, Stdout};

/// Well above the time that a node allows its handover.
const MAX_WAIT: Timespec = Timespec { tv_sec: 60, tv_nsec: 0 };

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
    let mut processes = Vec::new();
    for node in nodes {
        let id = node.about.node_id;
        processes.extend(send(node, signal).with_context(|| format!("cannot stop node {id}"))?.map(|it| (id, it)));
    }
    for (id, process) in processes {
        let ended = poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&MAX_WAIT))? > 0;
        ensure!(ended, "node {id} has not stopped; run this with SIGNAL=KILL");
    }
    Ok(())
}

/// Returns the process, unless it had ended already.
fn send(node: &RunningNode, signal: Signal) -> Result<Option<OwnedFd>> {
    let Some(pid) = node.pid()? else { return Ok(None) };
    let process = pidfd_open(pid, PidfdFlags::empty());
    // A pidfd stays with one process. If the lock is still held after it was opened, that process is the node.
    if node.pid()? != Some(pid) {
        return Ok(None);
    }
    match process.and_then(|process| pidfd_send_signal(&process, signal).map(|()| process)) {
        Err(Errno::SRCH) => Ok(None),
        sent => sent.map(Some).with_context(|| format!("cannot signal process {pid}")),
    }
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
