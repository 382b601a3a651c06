//! Tells what happens as it happens, a line at a time, and keeps it for the report.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use logboom_client::TopicPartition;
use logboom_raft::NodeId;
use tokio::time::Instant;

use super::TOPIC;
use crate::chaos::History;
use crate::chaos::local::{Placement, View};
use crate::chaos::report::{self, PartitionState, Report, Write};
use crate::chaos::scenario::Target;

/// Of someone else's topics, the story follows only the first few partitions.
const MAX_PARTITIONS: usize = 12;

pub struct Story {
    began: Instant,
    say: fn(&str),
    has_load: bool,
    report: Report,
    partitions: BTreeMap<TopicPartition, report::Partition>,
    /// The faults that still hold, by their place in the report, and whether each is a cut.
    lasting: Vec<(usize, bool)>,
    latest: Option<View>,
    is_ailing: bool,
}

impl Story {
    pub fn begin(say: fn(&str), has_load: bool) -> Story {
        let (report, partitions) = Default::default();
        Story {
            began: Instant::now(),
            say,
            has_load,
            report,
            partitions,
            lasting: Vec::new(),
            latest: None,
            is_ailing: false,
        }
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// Something that the run does.
    pub fn tell(&self, text: &str) {
        (self.say)(&format!("{:>7.1} s  {text}", self.now().as_secs_f64()));
    }

    /// Something that follows from it.
    pub fn note(&self, text: &str) {
        self.tell(&format!("  {text}"));
    }

    /// Something that whoever reads the verdict must know.
    pub fn remark(&mut self, text: String) {
        self.tell(&text);
        self.report.remarks.push(format!("At {:.1} s: {text}.", self.now().as_secs_f64()));
    }

    pub fn fault_begins(&mut self, label: String, nodes: &[i32], is_cut: bool) {
        let (now, nodes) = (self.now(), nodes.iter().copied().map(NodeId).collect());
        self.lasting.push((self.report.faults.len(), is_cut));
        self.report.faults.push(report::Fault { label, nodes, during: now..Duration::MAX });
    }

    /// Takes back the fault that has just begun.
    pub fn fault_missed(&mut self) {
        self.lasting.pop();
        self.report.faults.pop();
    }

    /// A step that someone asked for was skipped.
    pub fn falls_short(&mut self) {
        self.report.is_incomplete = true;
    }

    /// Those of the partitions that it follows.
    pub fn topics(&self) -> BTreeSet<String> {
        self.partitions.keys().map(|name| name.topic.clone()).collect()
    }

    pub fn learn_min_isr(&mut self, topic: &str, min_isr: usize) {
        for (_, partition) in self.partitions.iter_mut().filter(|(name, _)| name.topic == topic) {
            partition.min_isr = min_isr.min(partition.replicas);
        }
    }

    /// Ends the cuts if they are healed, and each other fault whose nodes all run.
    pub fn faults_end(&mut self, is_healed: bool, runs: impl Fn(i32) -> bool) {
        let now = self.now();
        self.lasting.retain(|&(place, is_cut)| {
            let fault = &mut self.report.faults[place];
            fault.during.end = now;
            if is_cut { !is_healed } else { !fault.nodes.iter().all(|node| runs(node.0)) }
        });
    }

    pub fn see(&mut self, mut view: View) {
        for (name, placement) in view.partitions.iter().filter(|(name, _)| !self.has_load || name.topic == TOPIC) {
            if self.partitions.len() < MAX_PARTITIONS {
                self.partitions.entry(name.clone()).or_insert_with(|| followed(name, placement));
            }
        }
        view.partitions.retain(|name, _| self.partitions.contains_key(name));

        let now = self.now();
        record(&mut self.report.controller, now, view.controller.map(NodeId));
        for (name, partition) in &mut self.partitions {
            let told = view.partitions.get(name);
            let leader = told.and_then(|told| told.leader).map(NodeId);
            let isr = told.into_iter().flat_map(|told| &told.isr).copied().map(NodeId).collect();
            record(&mut partition.states, now, PartitionState { leader, isr });
        }
        let mut news = news(self.latest.as_ref(), &view);
        // While a fault lasts, the cluster may look whole only because it has yet to notice.
        if !view.is_whole() {
            self.is_ailing = true;
        } else if self.lasting.is_empty() && std::mem::take(&mut self.is_ailing) {
            news.push("the cluster is whole".to_owned());
        }
        if !news.is_empty() {
            self.note(&news.join("; "));
        }
        self.latest = Some(view);
    }

    /// All of a report but its heading and verdict.
    pub fn end(&mut self, history: &History) -> Report {
        let writes = Write::by_partition(history).into_iter().map(|(name, writes)| (name.to_string(), writes));
        let mut writes: BTreeMap<_, _> = writes.collect();
        let with_writes = |partition: report::Partition| report::Partition {
            writes: writes.remove(&partition.name).unwrap_or_default(),
            ..partition
        };
        let partitions = std::mem::take(&mut self.partitions).into_values().map(with_writes).collect();
        Report { partitions, ..std::mem::take(&mut self.report) }
    }

    pub fn end_time_line(&mut self) {
        self.report.duration = self.now();
    }
}

fn followed(name: &TopicPartition, placement: &Placement) -> report::Partition {
    let replicas = placement.replicas.len();
    let (states, writes) = Default::default();
    report::Partition { name: name.to_string(), replicas, min_isr: 1, states, writes }
}

fn record<T: PartialEq>(changes: &mut report::Changes<T>, now: Duration, value: T) {
    if changes.last().is_none_or(|(_, last)| *last != value) {
        changes.push((now, value));
    }
}

/// What has changed, in a few words each.
fn news(before: Option<&View>, now: &View) -> Vec<String> {
    let mut news = Vec::new();
    if before.is_none_or(|before| before.controller != now.controller) {
        news.push(now.controller.map_or("no controller".to_owned(), |node| format!("node {node} is the controller")));
    }
    let mut taken = BTreeMap::<_, Vec<_>>::new();
    for (name, placement) in &now.partitions {
        if before.and_then(|before| before.partitions.get(name)).is_none_or(|was| was.leader != placement.leader) {
            taken.entry(placement.leader).or_default().push(name);
        }
    }
    news.extend(taken.into_iter().map(|(leader, names)| match leader {
        Some(node) => format!("node {node} leads {}", listed(&names)),
        None => format!("no one leads {}", listed(&names)),
    }));
    let behind = &out_of_sync(now) - &before.map(out_of_sync).unwrap_or_default();
    if !behind.is_empty() {
        news.push(format!("{} out of sync", Target::nodes(behind)));
    }
    news
}

/// The load's partitions go by their numbers.
fn listed(names: &[&TopicPartition]) -> String {
    let each = |name: fn(&TopicPartition) -> String| names.iter().copied().map(name).collect::<Vec<_>>().join(", ");
    match names {
        [only] if only.topic == TOPIC => format!("partition {}", only.index),
        [first, ..] if first.topic == TOPIC => format!("partitions {}", each(|name| name.index.to_string())),
        _ => each(TopicPartition::to_string),
    }
}

fn out_of_sync(view: &View) -> BTreeSet<i32> {
    let behind = |placement: &Placement| -> Vec<i32> {
        placement.replicas.iter().copied().filter(|node| !placement.isr.contains(node)).collect()
    };
    view.partitions.values().flat_map(behind).collect()
}
