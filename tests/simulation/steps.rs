//! Shows the step checker what each step changed in its node and made durable on its disk.

use std::collections::BTreeMap;

use bytes::Bytes;
use logboom::Inspector;
use logboom::chaos::Violation;
use logboom::chaos::check::steps::{Step, StepChecker};
use logboom_raft::{NodeId, QuorumView};
use logboom_storage::disk::SimDisk;
use logboom_storage::{Batch, LogEnd};

use crate::counters::Onlooker;

/// Where a batch's header has its format, and the only format there is.
const MAGIC: (usize, u8) = (16, 2);

#[derive(Default)]
pub struct Steps {
    pub only_counts: bool,
    checker: StepChecker,
    onlooker: Onlooker,
    last_seen: BTreeMap<NodeId, QuorumView>,
}

impl Steps {
    /// Call it after every step of a node that serves, from the one in which it starts to the one in which it exits.
    /// Returns the followers that the node is asking to have in an ISR.
    pub fn after_step(&mut self, node: &Inspector, disk: &SimDisk) -> Result<Vec<NodeId>, Violation> {
        let quorum = node.quorum();
        let now = quorum.view();
        let before = self.last_seen.insert(now.me.node, now);
        let step = Step {
            leader: now.leader.filter(|_| before.is_none_or(|before| before.leader != now.leader)),
            replayed: before
                .is_none_or(|before| before.applied != now.applied)
                .then(|| (now.applied, quorum.state_hash())),
            image: before.is_none_or(|before| before.version != now.version).then(|| quorum.images().borrow().clone()),
            broker_epoch: node.broker_epoch(),
            replicas: node.changed_replicas(),
            synced: disk.take_synced_writes().into_iter().flat_map(batches_in).collect(),
        };
        self.onlooker.look(now.me, &step);
        let expansions = step.replicas.iter().filter_map(|(_, view)| view.as_ref()?.expansion.as_ref());
        let joining = expansions.flat_map(|expansion| &expansion.joining).map(|&(follower, _)| follower).collect();
        if !self.only_counts {
            self.checker.check(now.me.node, step)?;
        }
        Ok(joining)
    }
}

/// Finds the intact batches in a write, whatever else the file's format puts around them.
fn batches_in(write: Vec<u8>) -> Vec<LogEnd> {
    let (mut rest, mut ends) = (Bytes::from(write), Vec::new());
    while let Some(candidate) = rest.get(MAGIC.0..).and_then(|tail| memchr::memchr(MAGIC.1, tail)) {
        rest = rest.slice(candidate..);
        match Batch::split(&mut rest) {
            Ok(batch) => ends.push(LogEnd { epoch: Some(batch.leader_epoch()), offset: batch.end_offset() }),
            Err(_) => rest = rest.slice(1..),
        }
    }
    ends
}
