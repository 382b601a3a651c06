//! Causing faults and ending them.
//!
//! A fault may have an effect at once, such as a kill. Whatever lasts is worked out afresh from the faults in force,
//! so they can overlap in any way.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::World;
use crate::counters;
use crate::fault::{Damage, Fault};
use crate::setup::Host;

impl World {
    pub fn cause(&self, fault: Fault) {
        self.trace.note(format!("{fault:?}"));
        counters::count_fault(&fault);
        if let Fault::PowerCut(node) | Fault::FailSync(node) = fault {
            self.machines[&node].borrow_mut().has_lost_writes = true;
        }
        match fault {
            Fault::Kill(node) => self.end_process(node),
            Fault::Stop(node) => self.machines[&node].borrow().running.iter().for_each(|node| node.life.terminate()),
            Fault::PowerCut(node) => {
                self.end_process(node);
                self.network.silence(node);
                self.disk(node).power_cut();
            }
            Fault::Wipe(node) => {
                self.end_process(node);
                self.disk(node).wipe();
            }
            Fault::Reset(a, b) => self.network.reset(a, b),
            Fault::FailSync(node) => {
                self.excuse(node);
                self.disk(node).fail_next_sync();
            }
            Fault::Damage(node, ref path, damage) => {
                self.excuse(node);
                match damage {
                    Damage::FlipBit(bit) => self.disk(node).flip_bit(path, bit),
                    Damage::ShortenTo(size) => self.disk(node).shorten(path, size),
                    Damage::Delete => self.disk(node).delete(path),
                }
            }
            _ => {}
        }
        self.faults.borrow_mut().push(fault);
        self.apply_faults();
    }

    /// Does nothing if it is not in force.
    pub fn end(&self, fault: &Fault) {
        let Some(index) = self.faults.borrow().iter().position(|other| other == fault) else { return };
        self.trace.note(format!("{fault:?} is over"));
        self.faults.borrow_mut().remove(index);
        self.apply_faults();
    }

    pub async fn suffer(&self, fault: Fault, lasts: Duration) {
        self.cause(fault.clone());
        sleep(lasts).await;
        self.end(&fault);
    }

    /// Ends every fault, and waits until every node serves and every ISR is full.
    pub async fn heal(&self) -> Result<()> {
        let faults = self.faults.borrow().clone();
        faults.iter().for_each(|fault| self.end(fault));
        let nodes = self.setup.nodes();
        self.until("see every node serve", || nodes.iter().try_for_each(|&node| self.node(node).map(drop))).await?;
        let is_whole = || {
            let image = self.image();
            let mut partitions = image.topics().flat_map(|topic| topic.partitions.values());
            partitions.all(|partition| partition.isr.len() == partition.replicas.len()).then_some(())
        };
        self.until("see every ISR full", is_whole).await
    }

    /// Sends SIGTERM, and waits until those processes have gone. They stay down until their `Stop` is ended.
    pub async fn stop(&self, nodes: &[Host]) -> Result<()> {
        nodes.iter().for_each(|&node| self.cause(Fault::Stop(node)));
        self.until("see them stop", || nodes.iter().all(|&node| !self.is_running(node)).then_some(())).await
    }

    /// The split that cuts a node off from the other nodes. Clients still reach it.
    pub fn isolation(&self, node: Host) -> Fault {
        Fault::Split(vec![node], self.setup.nodes().into_iter().filter(|&other| other != node).collect())
    }

    /// Lets the node's process exit once more with an error that names its files. It is then started again.
    pub fn excuse(&self, node: Host) {
        self.machines[&node].borrow_mut().excuses += 1;
    }

    pub fn brokers_that_lost_writes(&self) -> usize {
        self.setup.brokers().iter().filter(|node| self.machines[node].borrow().has_lost_writes).count()
    }

    /// Lets a run go on past a step that breaks a safety rule, to show what clients then see.
    pub fn stop_checking_steps(&self) {
        self.steps.borrow_mut().only_counts = true;
    }

    fn apply_faults(&self) {
        let (faults, hosts) = (self.faults.borrow().clone(), [vec![Host::CLIENTS], self.setup.nodes()].concat());
        let mut links = BTreeMap::new();
        faults.iter().for_each(|fault| fault.spoil(&mut links, &hosts));
        self.network.set_links(links);
        for host in hosts {
            let (mut jump_ms, mut latency) = (0, Duration::ZERO);
            for fault in &faults {
                match *fault {
                    Fault::Clock(on, by) if on == host => jump_ms = by,
                    Fault::SlowDisk(on, by) if on == host => latency = by,
                    _ => {}
                }
            }
            self.clock(host).jump_ms.store(jump_ms, Relaxed);
            if host != Host::CLIENTS {
                let disk = self.disk(host);
                disk.set_latency(latency);
                disk.set_stalled(faults.contains(&Fault::StalledDisk(host)));
                disk.set_full(faults.contains(&Fault::FullDisk(host)));
            }
        }
    }
}
