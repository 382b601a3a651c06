//! Counts what a run reached, so that a soak can show that it was not a quiet one.
//!
//! Nothing is counted because it was planned. A count comes from a node's views, from a fault as it is caused, or from
//! a tracing event that bears the counter's name.
//!
//! A run has a thread to itself, and so have its counts.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;
use std::sync::Arc;

use logboom::chaos::check::steps::Step;
use logboom_raft::{BrokerEpoch, Image, Member, NodeId};
use logboom_storage::{Offset, PartitionId};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::fault::{Damage, Fault};

/// The names of the tracing events that are counted.
const EVENTS: &[&str] = &[
    "truncations",
    "segment rolls",
    "checkpoints",
    "Raft snapshots taken",
    "Raft snapshots installed",
    "Raft log purges",
    "repairs in place",
    "Raft store repairs",
    "writes refused by a full disk",
    "full disks with room again",
    "compactions",
    "segment swaps",
    "repairs by splicing",
    "transactions timed out",
    "markers sent again",
    "consumer group assignments",
    "consumer group members expelled",
    "group upgrades",
    "group downgrades",
];

const CONTROLLER_ELECTIONS: &str = "controller elections";
const ELECTIONS: &str = "partition leader elections";
const ELR_ELECTIONS: &str = "partition leader elections from the ELR";
const ISR_CHANGES: &str = "ISR changes";
const DAMAGE_REPAIRS: &str = "repairs by catching up after damage";
const WIPE_REPAIRS: &str = "repairs by catching up after a wipe or a lost journal";
const RAFT_REPAIRS: &str = "Raft stores rebuilt from peers";
const FROM_VIEWS: &[&str] =
    &[CONTROLLER_ELECTIONS, ELECTIONS, ELR_ELECTIONS, ISR_CHANGES, DAMAGE_REPAIRS, WIPE_REPAIRS, RAFT_REPAIRS];

type IsOfKind = fn(&Fault) -> bool;

const FAULTS: &[(&str, IsOfKind)] = &[
    ("faults: kill", |fault| matches!(fault, Fault::Kill(_))),
    ("faults: stop", |fault| matches!(fault, Fault::Stop(_))),
    ("faults: power cut", |fault| matches!(fault, Fault::PowerCut(_))),
    ("faults: pause", |fault| matches!(fault, Fault::Pause(_))),
    ("faults: clock jump", |fault| matches!(fault, Fault::Clock(..))),
    ("faults: split", |fault| matches!(fault, Fault::Split(..))),
    ("faults: one-way cut", |fault| matches!(fault, Fault::OneWay(..))),
    ("faults: delay", |fault| matches!(fault, Fault::Delay(..))),
    ("faults: reset", |fault| matches!(fault, Fault::Reset(..))),
    ("faults: slow disk", |fault| matches!(fault, Fault::SlowDisk(..))),
    ("faults: stalled disk", |fault| matches!(fault, Fault::StalledDisk(_))),
    ("faults: full disk", |fault| matches!(fault, Fault::FullDisk(..))),
    ("faults: failed sync", |fault| matches!(fault, Fault::FailSync(_))),
    ("faults: wipe", |fault| matches!(fault, Fault::Wipe(_))),
    ("faults: flipped bit", |fault| matches!(fault, Fault::Damage(.., Damage::FlipBit(_)))),
    ("faults: shortened file", |fault| matches!(fault, Fault::Damage(.., Damage::ShortenTo(_)))),
    ("faults: deleted file", |fault| matches!(fault, Fault::Damage(.., Damage::Delete))),
];

thread_local! {
    static COUNTERS: RefCell<Counters> = RefCell::default();
}

#[derive(Clone, Debug)]
pub struct Counters(BTreeMap<&'static str, u64>);

impl Default for Counters {
    fn default() -> Counters {
        let faults = FAULTS.iter().map(|(name, _)| name);
        Counters(EVENTS.iter().chain(FROM_VIEWS).chain(faults).map(|&name| (name, 0)).collect())
    }
}

impl Counters {
    /// What was never reached.
    pub fn zeros(&self) -> Vec<&'static str> {
        self.0.iter().filter(|&(_, &count)| count == 0).map(|(&name, _)| name).collect()
    }
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Counters) {
        other.0.into_iter().for_each(|(name, count)| *self.0.entry(name).or_default() += count);
    }
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(name, count)| writeln!(f, "{count:>12} {name}"))
    }
}

/// Call it as the fault is caused.
pub fn count_fault(fault: &Fault) {
    count(FAULTS.iter().find(|(_, is_of_kind)| is_of_kind(fault)).map_or("faults: other", |(name, _)| name));
}

fn count(name: &'static str) {
    COUNTERS.with_borrow_mut(|counters| *counters.0.entry(name).or_default() += 1);
}

/// This thread's counts since the last call.
pub fn take() -> Counters {
    COUNTERS.take()
}

/// Counts events from now on, on each thread that has no subscriber of its own.
pub fn listen() {
    // Only the first call in a process takes effect, and that is enough.
    _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer()));
}

pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    let is_counted = filter_fn(|event| event.is_event() && EVENTS.contains(&event.name()));
    CountEvents.with_filter(is_counted.with_max_level_hint(LevelFilter::DEBUG))
}

struct CountEvents;

impl<S: Subscriber> Layer<S> for CountEvents {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        count(event.metadata().name());
    }
}

/// Counts what shows in the nodes' views.
#[derive(Default)]
pub struct Onlooker {
    term: Option<u64>,
    image: Arc<Image>,
    members: BTreeMap<NodeId, Member>,
    /// How far each durable replica had stored, and in which run of its broker.
    stored: BTreeMap<(NodeId, PartitionId), (BrokerEpoch, Offset)>,
    /// The replicas that came back with less than that, and what to count once they are in the ISR again.
    repairing: BTreeMap<(NodeId, PartitionId), &'static str>,
}

impl Onlooker {
    pub fn look(&mut self, member: Member, step: &Step) {
        if let Some(leader) = step.leader.filter(|leader| Some(leader.term) > self.term) {
            self.term = Some(leader.term);
            count(CONTROLLER_ELECTIONS);
        }
        // A node serves only once it has caught up.
        if self.members.insert(member.node, member).is_some_and(|before| before != member) {
            count(RAFT_REPAIRS);
        }
        if let Some(image) = step.image.as_ref().filter(|image| image.version > self.image.version) {
            let older = std::mem::replace(&mut self.image, image.clone());
            self.count_changes(&older, image);
        }
        let Some(run) = step.broker_epoch else { return };
        for (id, view) in step.replicas.iter().filter_map(|(id, view)| Some((*id, view.as_ref()?))) {
            let before = self.stored.insert((member.node, id), (run, view.stored));
            if view.durable && before.is_some_and(|(then, stored)| then != run && view.stored < stored) {
                self.repairing.entry((member.node, id)).or_insert(DAMAGE_REPAIRS);
            }
        }
    }

    fn count_changes(&mut self, older: &Image, image: &Image) {
        for broker in image.brokers.values() {
            if older.brokers.get(&broker.id).is_some_and(|before| before.directory != broker.directory) {
                let held = self.stored.iter().filter(|&(&(node, _), &(_, end))| node == broker.id && end > Offset(0));
                self.repairing.extend(held.map(|(&replica, _)| (replica, WIPE_REPAIRS)));
            }
        }
        for (topic, index) in image.changes_since(older).changed {
            let id = PartitionId { topic: topic.id, index };
            let (Some(was), Some(now)) = (older.partition(id), image.partition(id)) else { continue };
            if let Some(leader) = now.leader.filter(|_| now.leader != was.leader) {
                count(ELECTIONS);
                if was.elr.contains(&leader) {
                    count(ELR_ELECTIONS);
                }
            }
            if now.isr != was.isr {
                count(ISR_CHANGES);
            }
            let joiners = now.isr.iter().filter(|&&node| !was.isr.contains(&node) && now.leader != Some(node));
            joiners.filter_map(|&node| self.repairing.remove(&(node, id))).for_each(count);
        }
    }
}
