//! Everything that can go wrong.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::network::Link;
use crate::setup::Host;

/// A fault is caused, and is in force until it is ended. Any may overlap. A node runs unless one keeps it down.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// `kill -9`. The page cache survives, and the port refuses connections.
    Kill(Host),
    /// SIGTERM.
    Stop(Host),
    /// Unsynced writes are lost or torn, and the machine goes silent.
    PowerCut(Host),
    /// SIGSTOP. No task runs, while the clocks go on and the kernel takes connections and data.
    Pause(Host),
    /// The wall clock is this many milliseconds ahead, or behind. It jumps back at the end.
    Clock(Host, i64),

    /// Nothing gets from one side to the other. Machines on neither side reach both.
    Split(Vec<Host>, Vec<Host>),
    /// Nothing gets from the first side to the second.
    OneWay(Vec<Host>, Vec<Host>),
    /// Packets from the first machine to the second take this much longer.
    Delay(Host, Host, Duration),
    /// The connections between two machines are reset, once.
    Reset(Host, Host),

    /// Each disk operation takes up to this much longer.
    SlowDisk(Host, Duration),
    /// Disk operations hang.
    StalledDisk(Host),
    /// No file can grow.
    FullDisk(Host),
    /// The next sync of a file fails, and no later one writes those changes. The node may exit, and is started again.
    FailSync(Host),
    /// The node is killed, and returns with an empty disk.
    Wipe(Host),
    /// One file is damaged, once, whether or not the node is running. It may exit, and is started again.
    Damage(Host, PathBuf, Damage),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    /// Counted from the file's start.
    FlipBit(u64),
    ShortenTo(u64),
    Delete,
}

impl Fault {
    pub fn keeps_down(&self, node: Host) -> bool {
        matches!(*self, Fault::Kill(host) | Fault::Stop(host) | Fault::PowerCut(host) | Fault::Wipe(host) if host == node)
    }

    /// Adds what it does to the links between `hosts`.
    pub fn spoil(&self, links: &mut BTreeMap<(Host, Host), Link>, hosts: &[Host]) {
        let mut cut = |from: &[Host], to: &[Host]| {
            for direction in from.iter().flat_map(|&from| to.iter().map(move |&to| (from, to))) {
                links.entry(direction).or_default().cut = true;
            }
        };
        match self {
            Fault::PowerCut(host) => cut(hosts, &[*host]),
            Fault::OneWay(from, to) => cut(from, to),
            Fault::Split(a, b) => {
                cut(a, b);
                cut(b, a);
            }
            &Fault::Delay(from, to, delay) => links.entry((from, to)).or_default().delay += delay,
            _ => {}
        }
    }
}
