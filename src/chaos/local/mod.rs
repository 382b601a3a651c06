//! A cluster of real processes on this machine, which takes faults. `logboom dev` and `logboom chaos` both run one.
//!
//! Each node is this binary's hidden `local-node` subcommand: `serve` on a network that its parent can cut. Only a
//! pipe from that parent carries cuts, and every other fault is a signal or a change to files. So `serve` itself has
//! nothing that could take a fault command.
//!
//! No node outlives its parent, however the parent ends.

mod aim;
mod cuts;
mod faults;
mod peers;
mod process;
mod rot;
mod watch;

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::RangeInclusive;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cuts::{Cuts, Party};
pub use faults::{Aimed, Strike};
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use logboom_client::Address;
pub use process::obey_parent;
use process::{Process, describe_exit};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rot::Rot;
use rustix::process::Signal;
use tokio::process::Command;
use tokio::time::{Instant, timeout_at};
pub use watch::{Placement, View, Watcher};

/// Each needs a host of its own in one block of 256.
pub const MAX_NODES: i32 = 100;
/// Far longer than a node waits for a handover that never comes.
const MAX_WAIT_FOR_STOP: Duration = Duration::from_secs(60);

/// Whether a setting says who or where a node is. Those are for the cluster alone to give, or faults would miss.
pub fn is_layout(setting: &str) -> bool {
    let setting = setting.trim().to_ascii_lowercase();
    let names = ["log.dirs", "log.dir", "node.id", "broker.id", "listeners", "advertised.listeners", "process.roles"];
    names.contains(&setting.as_str()) || setting.starts_with("controller.quorum.")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum State {
    #[display("running")]
    Running,
    #[display("frozen")]
    Frozen,
    #[display("down")]
    Down,
}

/// Nodes are numbered from 1. Node 2 has the directory `2` and the log `2.log`.
pub struct Cluster {
    dir: PathBuf,
    binary: PathBuf,
    pub addresses: Vec<Address>,
    peers: String,
    /// For every node, as `key=value`. None may be [of the layout](is_layout).
    pub settings: Vec<String>,
    /// The load's. "The leader" is that of the first.
    pub own_topics: Vec<String>,
    /// Keeps rot to `own_topics`.
    pub spares_other_topics: bool,
    processes: BTreeMap<i32, Process>,
    cuts: Cuts,
    rots: Vec<Rot>,
    /// Those that [`Cluster::crash`] has yet to tell of.
    crashes: VecDeque<String>,
    random: StdRng,
}

impl Cluster {
    /// Checks that the ports are free, and starts nothing. `seed` decides what a fault leaves open.
    pub fn plan(dir: &Path, nodes: i32, first_port: u16, seed: u64) -> Result<Cluster> {
        let address = |index| Address::new(Ipv4Addr::LOCALHOST.to_string(), first_port + index as u16);
        let addresses: Vec<Address> = (0..nodes).map(address).collect();
        for address in &addresses {
            TcpListener::bind(address.to_string())
                .with_context(|| format!("cannot listen on {address}; pass another --port"))?;
        }
        Ok(Cluster {
            dir: dir.to_owned(),
            binary: std::env::current_exe()?,
            addresses,
            peers: peers::read_or_make(dir, nodes, first_port)?,
            settings: Vec::new(),
            own_topics: Vec::new(),
            spares_other_topics: false,
            processes: BTreeMap::new(),
            cuts: Cuts::new(),
            rots: Vec::new(),
            crashes: VecDeque::new(),
            random: StdRng::seed_from_u64(seed),
        })
    }

    /// Starts every node, and waits until each lists them all.
    pub async fn start(&mut self) -> Result<()> {
        self.heal().await?;
        let watcher = Watcher::start(&self.addresses);
        tokio::select! {
            _ = watcher.until(Duration::MAX, |view| view.is_formed) => Ok(()),
            crash = self.crash() => bail!(crash),
        }
    }

    /// Stops every node cleanly.
    pub async fn stop(&mut self) {
        self.cuts.clear();
        self.cut(Cuts::new()).await;
        self.end(&Vec::from_iter(self.ids()), Signal::TERM).await;
    }

    /// Kills every node.
    pub async fn kill(&mut self) {
        self.end(&Vec::from_iter(self.ids()), Signal::KILL).await;
    }

    /// Waits until a node ends in a way that no fault asked for, and tells how. It is safe to cancel.
    pub async fn crash(&mut self) -> String {
        if let Some(crash) = self.crashes.pop_front() {
            return crash;
        }
        let exits = self.processes.iter_mut().map(async |(&node, process)| (node, process.exit().await));
        let Some((node, status)) = FuturesUnordered::from_iter(exits).next().await else {
            return std::future::pending().await;
        };
        self.processes.remove(&node);
        format!("node {node} {}", describe_exit(status, &self.log(node)))
    }

    /// Those that stopping the nodes has brought to light.
    pub fn take_crashes(&mut self) -> Vec<String> {
        self.crashes.drain(..).collect()
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn size(&self) -> i32 {
        self.addresses.len() as i32
    }

    pub fn ids(&self) -> RangeInclusive<i32> {
        1..=self.size()
    }

    pub fn state(&self, node: i32) -> State {
        self.processes.get(&node).map_or(State::Down, |up| if up.is_frozen { State::Frozen } else { State::Running })
    }

    pub fn pid(&self, node: i32) -> Option<i32> {
        Some(self.processes.get(&node)?.pid()?.as_raw_pid())
    }

    /// Whom nothing reaches `node` from, and whom it cannot reach.
    pub fn cut_off(&self, node: i32) -> [Option<String>; 2] {
        let me = Party::Node(node);
        let from = self.cuts.iter().filter(|(_, to)| *to == me).map(|(from, _)| from).collect();
        let to = self.cuts.iter().filter(|(from, _)| *from == me).map(|(_, to)| to).collect();
        [from, to].map(|parties: Vec<_>| (!parties.is_empty()).then(|| aim::as_target(parties).to_string()))
    }

    pub fn address(&self, node: i32) -> &Address {
        &self.addresses[node as usize - 1]
    }

    pub fn bootstrap_servers(&self) -> String {
        self.addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(",")
    }

    pub fn data_dir(&self, node: i32) -> PathBuf {
        self.dir.join(node.to_string())
    }

    pub fn log(&self, node: i32) -> PathBuf {
        self.dir.join(format!("{node}.log"))
    }

    /// Those that are down.
    async fn start_nodes(&mut self, nodes: &[i32]) -> Result<()> {
        let down: Vec<i32> = nodes.iter().copied().filter(|&node| self.state(node) == State::Down).collect();
        for &node in &down {
            let address = self.address(node).to_string();
            let mut command = Command::new(&self.binary);
            command.args(["local-node", "--node-id", &node.to_string(), "--peers", &self.peers]);
            command.args(["--listen", &address, "--advertise", &address, "--data-dir"]).arg(self.data_dir(node));
            command.args(self.settings.iter().flat_map(|setting| ["--override", setting]));
            for (variable, _) in std::env::vars_os() {
                if variable.to_string_lossy().strip_prefix("KAFKA_").is_some_and(|it| is_layout(&it.replace('_', ".")))
                {
                    command.env_remove(variable);
                }
            }
            let process = Process::spawn(&mut command, &self.log(node));
            self.processes.insert(node, process.with_context(|| format!("cannot start node {node}"))?);
        }
        self.tell_cuts(|node, _| down.contains(&node)).await;
        Ok(())
    }

    /// Signals them all before it waits for any.
    async fn end(&mut self, nodes: &[i32], signal: Signal) {
        if signal != Signal::KILL {
            self.thaw(nodes).await;
        }
        nodes.iter().filter_map(|node| self.processes.get(node)).for_each(|process| process.signal(signal));
        let deadline = Instant::now() + MAX_WAIT_FOR_STOP;
        for node in nodes {
            let Some(process) = self.processes.get_mut(node) else { continue };
            match timeout_at(deadline, process.exit()).await {
                Ok(status) if status.success() || status.signal() == Some(signal.as_raw()) => {}
                Ok(status) => {
                    self.crashes.push_back(format!("node {node} {}", describe_exit(status, &self.log(*node))))
                }
                Err(_) => {
                    process.signal(Signal::KILL);
                    process.exit().await;
                    self.crashes.push_back(format!("node {node} did not stop within {MAX_WAIT_FOR_STOP:?}"));
                }
            }
            self.processes.remove(node);
        }
    }

    fn freeze(&mut self, nodes: &[i32]) {
        for (_, process) in self.processes.iter_mut().filter(|(node, _)| nodes.contains(node)) {
            process.signal(Signal::STOP);
            process.is_frozen = true;
        }
    }

    async fn thaw(&mut self, nodes: &[i32]) {
        self.tell_cuts(|node, process| process.is_frozen && nodes.contains(&node)).await;
    }

    /// Adds to the cuts that there are. A node that is frozen or down learns of them when it runs again.
    async fn cut(&mut self, more: Cuts) {
        self.cuts.extend(more);
        self.tell_cuts(|_, process| !process.is_frozen).await;
    }

    async fn tell_cuts(&mut self, whom: impl Fn(i32, &Process) -> bool) {
        let told = self.processes.iter_mut().filter(|(node, process)| whom(**node, process));
        let cuts = &self.cuts;
        join_all(told.map(async |(&node, process)| {
            let own = cuts.iter().copied().filter(|&(from, to)| [from, to].contains(&Party::Node(node)));
            process.run_with(&own.collect()).await
        }))
        .await;
    }
}
