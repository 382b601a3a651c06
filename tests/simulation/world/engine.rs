//! Makes time pass. It leaps to the next millisecond in which anything is due, delivers the packets, and steps each
//! process that has work, in random order.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use logboom_client::env::Random;
use logboom_storage::disk::SimDisk;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use super::World;
use crate::counters::{self, Counters};
use crate::fault::Fault;
use crate::machine::{Machine, Running, WallClock};
use crate::network::Network;
use crate::news::{Event, News};
use crate::process::{Process, note_panics, take_panic};
use crate::setup::{DATA_DIR, Host, Setup};
use crate::trace::Trace;

/// In real time. Only a task that never returns to its runtime can take this long.
const HUNG: Duration = Duration::from_secs(300);
const MAX_CLOCK_SKEW_MS: u16 = 5000;
/// How long a process that has exited with an error stays down.
const RESTART_DELAY: Duration = Duration::from_millis(100);

/// A run that passed.
#[derive(Debug)]
pub struct Passed {
    /// A digest of all network traffic.
    pub fingerprint: u64,
    pub counters: Counters,
}

impl World {
    /// Starts the nodes and runs the scenario. Panics, with the run's story, if the scenario or a node fails.
    #[track_caller]
    pub fn run(setup: Setup, scenario: impl AsyncFnOnce(Rc<World>) -> Result<()> + Send + 'static) -> Passed {
        let seed = setup.seed;
        World::try_run(setup, scenario).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"))
    }

    /// An error says what went wrong, and then tells the run's story.
    pub fn try_run(
        setup: Setup,
        scenario: impl AsyncFnOnce(Rc<World>) -> Result<()> + Send + 'static,
    ) -> Result<Passed, String> {
        note_panics();
        let (trace, (sender, outcome)) = (Trace::default(), mpsc::channel());
        // A thread of its own names the seed in a panic's message, and leaves nothing behind for the next seed.
        let thread = thread::Builder::new().name(format!("seed {}", setup.seed));
        let world_trace = trace.clone();
        let simulate = move || {
            counters::listen();
            let _logs = world_trace.show_logs();
            let world = Rc::new(World::new(setup, world_trace));
            let result = world.clone().drive(scenario).map_err(|error| format!("{error:#}"));
            _ = sender
                .send(result.map(|()| Passed { fingerprint: world.network.fingerprint(), counters: counters::take() }));
        };
        thread.spawn(simulate).expect("a thread can be started");
        let outcome = outcome.recv_timeout(HUNG).unwrap_or_else(|error| match error {
            RecvTimeoutError::Timeout => Err("simulated time has stopped".to_owned()),
            RecvTimeoutError::Disconnected => Err("a panic, shown above".to_owned()),
        });
        outcome.map_err(|failure| format!("{failure}\n{}", trace.text()))
    }

    fn new(setup: Setup, trace: Trace) -> World {
        let Setup { voters, max_latency, .. } = setup;
        trace.note(format!("{voters} voter(s), the brokers {:?}, latency up to {max_latency:?}", setup.brokers()));
        let random = Random::seeded(setup.seed);
        let clock = || {
            let skew_ms = (random.next::<u16>() % MAX_CLOCK_SKEW_MS).into();
            Arc::new(WallClock { time: trace.clone(), skew_ms, jump_ms: 0.into() })
        };
        let machine = || {
            let disk = SimDisk::new(random.next());
            RefCell::new(Machine {
                disk,
                clock: clock(),
                running: None,
                starts_at: Duration::ZERO,
                excuses: 0,
                has_lost_writes: false,
            })
        };
        World {
            machines: setup.nodes().into_iter().map(|node| (node, machine())).collect(),
            clients_clock: clock(),
            network: Network::new(&setup, random.next()),
            faults: RefCell::default(),
            steps: RefCell::default(),
            news: RefCell::new(News::new(trace.clone())),
            setup,
            trace,
            random,
        }
    }

    fn drive(self: Rc<World>, scenario: impl AsyncFnOnce(Rc<World>) -> Result<()> + 'static) -> Result<()> {
        let (sender, outcome) = mpsc::channel();
        let world = self.clone();
        let main = async move { _ = sender.send(scenario(world).await) };
        let mut clients = Process::spawn(Duration::ZERO, self.random.next(), main);
        // First, so that a scenario's opening faults come before any node starts.
        clients.step(Duration::ZERO);

        let (mut rng, mut due) = (SmallRng::seed_from_u64(self.random.next()), Vec::new());
        loop {
            if let Some(panic) = take_panic() {
                bail!("a task {panic}");
            } else if let Ok(outcome) = outcome.try_recv() {
                return outcome;
            }
            due.clear();
            due.push((Host::CLIENTS, clients.due()));
            due.extend(self.machines.keys().map(|&node| (node, self.due(node))));
            let next = due.iter().filter_map(|&(_, at)| at).chain(self.network.due()).min();
            let now = next.context("stuck: nothing will ever happen again")?.max(self.trace.now());
            if self.network.due().is_some_and(|at| at <= now) {
                self.trace.begin_step(now, Host::CLIENTS);
                self.network.step(now);
                continue;
            }
            self.network.step(now);
            due.retain(|&(_, at)| at.is_some_and(|at| at <= now));
            due.shuffle(&mut rng);
            for &(host, _) in &due {
                self.trace.begin_step(now, host);
                if host == Host::CLIENTS { _ = clients.step(now) } else { self.step(host, now)? }
            }
        }
    }

    /// When the node is to be started, or its process has work. `None` if a fault prevents that.
    fn due(&self, node: Host) -> Option<Duration> {
        let (machine, faults) = (self.machines[&node].borrow(), self.faults.borrow());
        match &machine.running {
            Some(_) if faults.contains(&Fault::Pause(node)) => None,
            Some(running) => running.process.due(),
            None if faults.iter().any(|fault| fault.keeps_down(node)) => None,
            None => Some(machine.starts_at),
        }
    }

    fn step(&self, node: Host, now: Duration) -> Result<()> {
        // The scenario may have struck earlier in this millisecond.
        if self.due(node).is_none_or(|at| at > now) {
            return Ok(());
        }
        if !self.is_running(node) {
            let running = Running::start(now, self.setup.config(node), self.env(node), self.disk(node));
            self.machines[&node].borrow_mut().running = Some(running);
            self.news.borrow().announce(node, Event::Started);
        }
        let mut machine = self.machines[&node].borrow_mut();
        let Machine { running, disk, .. } = &mut *machine;
        let Running { process, life } = running.as_mut().expect("just started");
        let served_before = life.inspector.borrow().is_some();
        if process.step(now)
            && let Some(inspector) = &*life.inspector.borrow()
        {
            if !served_before {
                self.trace.note(format!("    {node:?} serves"));
                self.news.borrow().announce(node, Event::Serves);
                self.steps.borrow_mut().after_start(inspector, disk)?;
            }
            process.enter(|| self.news.borrow_mut().look_at(inspector));
            for event in self.steps.borrow_mut().after_step(inspector, disk)? {
                self.news.borrow().announce(node, event);
            }
        }

        let Some(exit) = life.exit.take() else { return Ok(()) };
        let is_new = machine.disk.contents(&Path::new(DATA_DIR).join("meta.properties")).is_none();
        match exit {
            Ok(()) => self.trace.note(format!("    {node:?} has stopped")),
            // A node cannot claim a new directory on a full disk, and says so.
            Err(_) if self.faults.borrow().contains(&Fault::FullDisk(node)) && is_new => {
                self.trace.note(format!("    {node:?} has no room to begin"));
                machine.starts_at = now + RESTART_DELAY;
            }
            Err(error) if machine.excuses == 0 || !format!("{error:#}").contains(DATA_DIR) => {
                return Err(error.context(format!("{node:?} failed")));
            }
            Err(error) => {
                self.trace.note(format!("    {node:?} has exited: {error:#}"));
                (machine.excuses, machine.starts_at) = (machine.excuses - 1, now + RESTART_DELAY);
            }
        }
        drop(machine);
        self.end_process(node);
        Ok(())
    }

    pub(super) fn end_process(&self, node: Host) {
        let mut machine = self.machines[&node].borrow_mut();
        self.network.close_all(node);
        machine.disk.kill();
        machine.running = None;
    }
}
