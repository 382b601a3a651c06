//! The story of a chaos run, as one HTML file that needs no script and no other file.
//!
//! A [`Report`] is plain data, on the clock of the run's history, which starts at 0. `measure` turns its writes into
//! pauses and latencies, `timeline` draws any stretch of it, and `page` puts the verdict above and the proof below.
//! The page's size has a bound however long the run was, and `maud` escapes all text that goes into it.

mod charts;
mod lanes;
mod measure;
mod page;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use logboom_raft::NodeId;

use super::history::{self, Acks, Op, Produce};
use super::{History, Verdict};

#[derive(Debug, Default)]
pub struct Report {
    /// Repeats the run.
    pub command: String,
    /// The scenario file's text, if there was one.
    pub scenario: Option<String>,
    /// What the verdict does not say, such as that the run was interrupted.
    pub remarks: Vec<String>,
    pub duration: Duration,
    pub nodes: Vec<NodeId>,
    /// In the order in which they began.
    pub faults: Vec<Fault>,
    pub controller: Changes<Option<NodeId>>,
    pub partitions: Vec<Partition>,
    pub verdict: Verdict,
    /// A step of a written scenario was skipped, so that finding no violation is no pass.
    pub is_incomplete: bool,
}

/// Each value holds from its time until the next one's. Before the first, nothing is known.
pub type Changes<T> = Vec<(Duration, T)>;

#[derive(Debug)]
pub struct Fault {
    pub label: String,
    /// The lanes that it is drawn in.
    pub nodes: Vec<NodeId>,
    pub during: Range<Duration>,
}

#[derive(Debug)]
pub struct Partition {
    pub name: String,
    pub replicas: usize,
    pub min_isr: usize,
    pub states: Changes<PartitionState>,
    /// In any order.
    pub writes: Vec<Write>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PartitionState {
    pub leader: Option<NodeId>,
    pub isr: Vec<NodeId>,
}

#[derive(Debug)]
pub struct Write {
    /// From the first attempt to the last answer, or to when the client gave up.
    pub during: Range<Duration>,
    pub records: usize,
    pub acknowledged: bool,
}

impl Write {
    /// The history's sends with `acks=all`.
    pub fn by_partition(history: &History) -> BTreeMap<history::Partition, Vec<Write>> {
        let mut writes: BTreeMap<_, Vec<Write>> = BTreeMap::new();
        for call in &history.calls {
            if let Op::Produce(Produce { partition, values, acks: Acks::All, .. }) = &call.op {
                let during = Duration::from_micros(call.start)..Duration::from_micros(call.end);
                let write = Write { during, records: values.len(), acknowledged: call.is_ok() };
                writes.entry(partition.clone()).or_default().push(write);
            }
        }
        writes
    }
}

impl Report {
    pub fn render(&self) -> String {
        page::page(self).into_string()
    }

    /// For each fault, the longest that writes to any one partition waited with none acknowledged.
    pub fn pauses(&self) -> Vec<Duration> {
        measure::pause_per_fault(self)
    }

    /// Where the earliest proof begins. Its end says less, being often the final read.
    fn first_violation(&self) -> Option<Duration> {
        let violations = self.verdict.broken().flat_map(|invariant| &invariant.violations);
        violations.flat_map(|violation| &violation.proof).map(|event| Duration::from_micros(event.start)).min()
    }
}
