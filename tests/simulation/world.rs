//! Three machines, their disks and the links between them, stepped a millisecond at a time on one thread.
//!
//! A scenario runs on the clients' host. Only the loop outside can end a process, so the scenario leaves it orders,
//! which it carries out between two steps.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use futures::future::join_all;
use logboom::chaos::workload::poll;
use logboom::{Node, Platform};
use logboom_client::TopicPartition;
use logboom_client::env::{Env, Random};
use logboom_storage::disk::{Disk, SimDisk, if_found, read_file};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::network::{Host, Links};
use crate::plan::{DATA_DIR, Episode, Fault, Plan};
use crate::trace::Trace;

const STEP: Duration = Duration::from_millis(1);
/// The wall clock starts here, in 2026.
const EPOCH: Duration = Duration::from_secs(1_770_000_000);
const MAX_CLOCK_SKEW_MS: u16 = 5000;
/// Packets per socket. Turmoil never wakes a blocked writer whose peer has gone, so no writer may block.
const SOCKET_CAPACITY: usize = 1 << 20;

pub struct World {
    pub plan: Plan,
    pub trace: Trace,
    pub links: Links,
    random: Random,
    machines: BTreeMap<Host, Machine>,
}

struct Machine {
    disk: SimDisk,
    /// Whether the node's process is running, or is about to.
    running: Cell<bool>,
    /// How many faults are keeping the process from being started again.
    kept_down: Cell<u32>,
    /// How many more times the process may exit with an error, because of syncs that were made to fail.
    excuses: Cell<u32>,
    order: Cell<Option<Order>>,
    sigterm: RefCell<Rc<Notify>>,
    /// The disk times a stall by its own host's clock, so only that host can begin one.
    stall: (Cell<Duration>, Notify),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Order {
    Start,
    Kill,
    CutPower,
}

impl World {
    pub fn new(plan: Plan, trace: Trace) -> Rc<World> {
        let random = Random::seeded(plan.seed);
        let machine = || Machine {
            disk: SimDisk::new(random.next()),
            running: Cell::new(true),
            kept_down: Cell::new(0),
            excuses: Cell::new(0),
            order: Cell::new(None),
            sigterm: RefCell::default(),
            stall: Default::default(),
        };
        let machines = Host::NODES.map(|node| (node, machine())).into();
        Rc::new(World { plan, trace, links: Links::default(), random, machines })
    }

    /// Starts the nodes, and runs until the scenario ends or a node fails.
    pub fn run(self: &Rc<World>, scenario: impl Future<Output = turmoil::Result> + 'static) -> turmoil::Result {
        let mut sim = turmoil::Builder::new()
            .rng_seed(self.plan.seed)
            .epoch(UNIX_EPOCH + EPOCH)
            .tick_duration(STEP)
            .simulation_duration(Duration::MAX)
            .max_message_latency(self.plan.max_latency)
            .tcp_capacity(SOCKET_CAPACITY)
            .enable_random_order()
            .build();
        for node in Host::NODES {
            sim.host(node.name(), move || self.clone().boot(node));
        }
        sim.client(Host::CLIENTS.name(), scenario);
        while !sim.step()? {
            self.trace.set_time(sim.elapsed());
            for (node, machine) in &self.machines {
                let Some(order) = machine.order.take() else { continue };
                machine.running.set(order == Order::Start);
                machine.sigterm.take();
                self.links.killing(|| sim.bounce(node.name()));
                if order == Order::CutPower { machine.disk.power_cut() } else { machine.disk.kill() }
            }
        }
        Ok(())
    }

    /// A machine stays up without its process, as it must to refuse connections.
    async fn boot(self: Rc<World>, host: Host) -> turmoil::Result {
        let machine = &self.machines[&host];
        self.links.close_orphans(host);
        if machine.running.get() {
            let stalls = async {
                loop {
                    machine.stall.1.notified().await;
                    machine.disk.stall(machine.stall.0.take());
                }
            };
            let ended = tokio::select! {
                biased;
                ended = self.process(host) => ended.map_err(|error| format!("{host:?} failed: {error:#}")),
                never = stalls => never,
            };
            if ended.is_err() {
                machine.excuses.set(machine.excuses.get().checked_sub(1).ok_or_else(|| ended.clone().unwrap_err())?);
            }
            self.trace.note(ended.clone().err().unwrap_or(format!("{host:?} has exited")));
            machine.give(if ended.is_err() && machine.kept_down.get() == 0 { Order::Start } else { Order::Kill });
        }
        std::future::pending().await
    }

    async fn process(&self, host: Host) -> anyhow::Result<()> {
        let machine = &self.machines[&host];
        let disk: Arc<dyn Disk> = Arc::new(machine.disk.clone());
        let platform = Platform { env: self.env(host), disk, control: tokio::runtime::Handle::current() };
        let sigterm = machine.sigterm.borrow().clone();
        let mut sigterm = pin!(sigterm.notified());
        let node = tokio::select! {
            biased;
            () = &mut sigterm => return Ok(()),
            node = Node::start(self.plan.config(host), platform) => node?,
        };
        self.trace.note(format!("{host:?} serves"));
        node.run_until(sigterm).await
    }

    pub fn env(&self, host: Host) -> Env {
        self.links.env(host, (self.random.next::<u16>() % MAX_CLOCK_SKEW_MS).into(), self.random.next())
    }

    /// Waits for the episode's time, causes its fault, and ends it again.
    pub async fn suffer(&self, &Episode { at, lasts, fault }: &Episode) {
        sleep(at).await;
        self.trace.note(format!("{fault:?} for {lasts:?}"));
        match fault {
            Fault::Kill(node) => self.keep_down(node, async { self.machines[&node].give(Order::Kill) }, lasts).await,
            Fault::Stop(node) => self.keep_down(node, self.stop(node), lasts).await,
            Fault::PowerCut(node) => self.cut_power(node, lasts).await,
            Fault::Blackout => {
                join_all(Host::NODES.map(|node| self.cut_power(node, lasts.mul_f64(self.random.next())))).await;
            }
            Fault::Isolate { node, from_clients } => {
                self.hold(
                    both_ways(node, node.others().filter(|&other| from_clients || other != Host::CLIENTS)),
                    lasts,
                )
                .await;
            }
            Fault::Sever(a, b) => self.hold(both_ways(a, [b]), lasts).await,
            Fault::OneWay(from, to) => self.hold(vec![(from, to)], lasts).await,
            Fault::Drop(from, to) => {
                self.hold(vec![(from, to)], lasts).await;
                self.links.break_connections(from, to);
            }
            Fault::StallDisk(node) => {
                let (duration, wanted) = &self.machines[&node].stall;
                // Long enough, at times, for the node to give up on the disk.
                duration.set(2 * lasts);
                wanted.notify_one();
                sleep(2 * lasts).await;
            }
            Fault::FailSync(node) => {
                self.machines[&node].excuses.update(|excuses| excuses + 1);
                self.machines[&node].disk.fail_next_sync();
                sleep(lasts).await;
            }
        }
        self.trace.note(format!("{fault:?} is over"));
    }

    /// Sends SIGTERM, and waits until the process has gone.
    pub async fn stop(&self, node: Host) {
        let machine = &self.machines[&node];
        poll(async || {
            machine.sigterm.borrow().notify_one();
            (!machine.running.get()).then_some(())
        })
        .await;
    }

    pub fn ignore_syncs(&self) {
        self.machines.values().for_each(|machine| machine.disk.ignore_syncs());
    }

    /// The files of a stopped node's replica.
    pub async fn replica(&self, node: Host, partition: &TopicPartition) -> BTreeMap<String, Bytes> {
        let (disk, dir) = (&self.machines[&node].disk, Path::new(DATA_DIR).join(partition.to_string()));
        let names = if_found(disk.list(&dir).await).unwrap().unwrap_or_default();
        let read = async |name: String| {
            let contents = read_file(disk, &dir.join(&name)).await.unwrap().unwrap();
            (name, contents.into())
        };
        join_all(names.into_iter().map(read)).await.into_iter().collect()
    }

    async fn cut_power(&self, node: Host, lasts: Duration) {
        let silence = async {
            self.hold(both_ways(node, node.others()), lasts).await;
            node.others().for_each(|other| self.links.break_connections(node, other));
        };
        tokio::join!(biased; self.keep_down(node, async { self.machines[&node].give(Order::CutPower) }, lasts), silence);
    }

    async fn keep_down(&self, node: Host, bring_down: impl Future<Output = ()>, lasts: Duration) {
        let machine = &self.machines[&node];
        machine.kept_down.update(|faults| faults + 1);
        bring_down.await;
        sleep(lasts.max(2 * STEP)).await;
        machine.kept_down.update(|faults| faults - 1);
        if machine.kept_down.get() == 0 {
            machine.give(Order::Start);
        }
    }

    async fn hold(&self, directions: Vec<(Host, Host)>, lasts: Duration) {
        directions.iter().for_each(|&(from, to)| self.links.hold(from, to));
        sleep(lasts).await;
        directions.iter().for_each(|&(from, to)| self.links.release(from, to));
    }
}

impl Machine {
    /// Of two orders in one step, the harsher is carried out.
    fn give(&self, order: Order) {
        self.order.set(self.order.get().max(Some(order)));
    }
}

fn both_ways(host: Host, others: impl IntoIterator<Item = Host>) -> Vec<(Host, Host)> {
    others.into_iter().flat_map(|other| [(host, other), (other, host)]).collect()
}
