//! What the clients share: the history, its clock, and how each of them is getting on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use logboom_client::TopicPartition;
use tokio::time::Instant;

use super::Role;
use super::producers::{MAX_IN_FLIGHT, Pace};
use crate::chaos::history::{Call, Demand, Fact, History, Micros, Name, Op, Outcome, Partition};

pub struct Notebook {
    pub history: History,
    /// What to read at the end, each in its latest incarnation.
    pub partitions: BTreeMap<TopicPartition, Partition>,
    /// The offsets to fetch at the end.
    pub committed: BTreeSet<(&'static str, TopicPartition)>,
    /// How many records each group of consumers has polled from each partition.
    pub consumed: BTreeMap<(&'static str, TopicPartition), usize>,
    /// The partitions that are written in transactions.
    pub transactional: BTreeSet<TopicPartition>,
    /// The partitions whose records a client deletes.
    pub pruned: BTreeSet<TopicPartition>,
    pub pace: Option<Pace>,
    /// No member leaves its group any more.
    pub settling: bool,
    pub stopping: bool,
    pulses: BTreeMap<Name, Pulse>,
    began: Instant,
    latest: Micros,
    clients: u32,
    serial: u64,
}

/// How one client is getting on.
struct Pulse {
    role: Role,
    successes: usize,
    latest: Instant,
    longest_pause: Duration,
}

/// How many successes each client has to reach.
pub type Goals = Vec<(Name, usize)>;

impl Notebook {
    pub fn new() -> Notebook {
        Notebook {
            history: History::default(),
            partitions: BTreeMap::new(),
            committed: BTreeSet::new(),
            consumed: BTreeMap::new(),
            transactional: BTreeSet::new(),
            pruned: BTreeSet::new(),
            pace: None,
            settling: false,
            stopping: false,
            pulses: BTreeMap::new(),
            began: Instant::now(),
            latest: 0,
            clients: 0,
            serial: 0,
        }
    }

    /// Never the same twice, so that the history keeps the order of what happens within one tick of a simulated clock.
    pub fn now(&mut self) -> Micros {
        self.latest = (self.began.elapsed().as_micros() as Micros).max(self.latest + 1);
        self.latest
    }

    pub fn next_client(&mut self) -> u32 {
        self.clients += 1;
        self.clients
    }

    /// Makes a record or a committed offset unique.
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Adds a call that has just ended, and returns its place in the history.
    pub fn note(&mut self, client: &Name, start: Micros, result: Outcome, op: Op) -> usize {
        let end = self.now();
        self.history.calls.push(Call { client: client.clone(), start, end, result, error: None, op });
        self.history.calls.len() - 1
    }

    pub fn fact(&mut self, about: Demand, holds: bool, detail: String) {
        let at = self.now();
        self.history.facts.push(Fact { at, about, holds, detail });
    }

    /// Takes the history. A client that is still running may write on, but to no effect.
    pub fn close(&mut self) -> History {
        self.stopping = true;
        std::mem::take(&mut self.history)
    }

    pub fn enrol(&mut self, client: &Name, partition: &Partition, role: &Role) {
        let own = TopicPartition::from(partition);
        if let Role::Commit { group, .. } | Role::Zombie { group, .. } | Role::Transact { group, .. } = *role {
            self.committed.insert((group, own.clone()));
        }
        if let Role::Consume { group, .. } | Role::Copy { group, .. } = *role {
            self.consumed.entry((group, own.clone())).or_default();
        }
        match role {
            Role::Transact { also, .. } => self.transactional.extend(also.iter().chain([&own]).cloned()),
            Role::Copy { to, .. } => drop(self.transactional.insert(to.clone())),
            Role::Prune => drop(self.pruned.insert(own.clone())),
            _ => {}
        }
        for written in &self.transactional {
            self.partitions.entry(written.clone()).or_insert_with(|| written.into());
        }
        self.partitions.entry(own).or_insert_with(|| partition.clone());
        if !role.is_aimed() {
            let (latest, longest_pause) = (Instant::now(), Duration::ZERO);
            self.pulses.insert(client.clone(), Pulse { role: role.clone(), successes: 0, latest, longest_pause });
        }
    }

    /// Nothing more is expected of this client.
    pub fn dismiss(&mut self, client: &Name) {
        self.pulses.remove(client);
    }

    pub fn succeeded(&mut self, client: &Name) {
        if let Some(pulse) = self.pulses.get_mut(client) {
            pulse.successes += 1;
            pulse.longest_pause = pulse.longest_pause.max(pulse.latest.elapsed());
            pulse.latest = Instant::now();
        }
    }

    /// One more success than each client can have under way.
    pub fn goals(&self) -> Goals {
        let under_way = |role: &Role| match role {
            Role::Produce { .. } | Role::ProducePlain { .. } => MAX_IN_FLIGHT,
            _ => 1,
        };
        self.pulses.iter().map(|(name, pulse)| (name.clone(), pulse.successes + under_way(&pulse.role) + 1)).collect()
    }

    pub fn short_of<'a>(&'a self, goals: &'a Goals) -> impl Iterator<Item = &'a Name> {
        let short = |(name, goal): &&(Name, usize)| self.pulses.get(name).is_some_and(|pulse| pulse.successes < *goal);
        goals.iter().filter(short).map(|(name, _)| name)
    }

    pub fn take_longest_pause(&mut self, kind: impl Fn(&Role) -> bool) -> Duration {
        let pulses = self.pulses.values_mut().filter(|pulse| kind(&pulse.role));
        pulses.map(|pulse| std::mem::take(&mut pulse.longest_pause)).max().unwrap_or_default()
    }
}
