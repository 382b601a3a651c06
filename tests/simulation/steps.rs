//! Shows the step checker what each step changed in its node and made durable on its disk.

use std::collections::BTreeMap;

use anyhow::ensure;
use bytes::Bytes;
use logboom::Inspector;
use logboom::chaos::Violation;
use logboom::chaos::check::steps::{Step, StepChecker};
use logboom_raft::{NodeId, QuorumView};
use logboom_storage::disk::SimDisk;
use logboom_storage::{Batch, LogEnd, Offset, PartitionId};

use crate::counters::Onlooker;
use crate::news::Event;
use crate::setup::topic_of_segment;

/// Where a batch's header has its format, and the only format there is.
const MAGIC: (usize, u8) = (16, 2);

#[derive(Default)]
pub struct Steps {
    pub only_counts: bool,
    checker: StepChecker,
    onlooker: Onlooker,
    last_seen: BTreeMap<NodeId, QuorumView>,
    log_ends: BTreeMap<(NodeId, PartitionId), Offset>,
}

impl Steps {
    /// Call it as a node starts to serve, for what it found on its disk.
    pub fn after_start(&mut self, node: &Inspector, disk: &SimDisk) -> anyhow::Result<()> {
        let (QuorumView { me, first_term, .. }, image) =
            (node.quorum().view(), node.quorum().images().borrow().clone());
        self.log_ends.retain(|&(node, _), _| node != me.node);
        self.check(me.node, Step { term: Some((me, first_term)), ..Step::default() })?;
        // What retention is about to remove needs no sync.
        let mut unsynced = disk.abandoned_files();
        unsynced.retain(|file| {
            topic_of_segment(&image, file).is_some_and(|it| !it.configs.contains_key("retention.bytes"))
        });
        ensure!(unsynced.is_empty(), "unsynced recovery: {me} serves {unsynced:?}, which a power cut could change");
        Ok(())
    }

    /// Call it after every step of a node that serves, from the one in which it starts to the one in which it exits.
    pub fn after_step(&mut self, node: &Inspector, disk: &SimDisk) -> Result<Vec<Event>, Violation> {
        let quorum = node.quorum();
        let now = quorum.view();
        let before = self.last_seen.insert(now.me.node, now);
        let step = Step {
            leader: now.leader.filter(|_| before.is_none_or(|before| before.leader != now.leader)),
            term: Some((now.me, now.term.max(now.first_term))),
            replayed: before
                .is_none_or(|before| before.applied != now.applied)
                .then(|| (now.applied, quorum.state_hash())),
            image: before.is_none_or(|before| before.version != now.version).then(|| quorum.images().borrow().clone()),
            broker_epoch: node.broker_epoch(),
            replicas: node.changed_replicas(),
            synced: disk.take_synced_writes().into_iter().flat_map(batches_in).collect(),
        };
        self.onlooker.look(now.me, &step);
        let mut events = Vec::from_iter(before.filter(|before| before.term < now.term).map(|_| Event::Voted));
        for (id, view) in step.replicas.iter().filter_map(|(id, view)| Some((*id, view.as_ref()?))) {
            let joining = view.proposal.iter().flat_map(|open| &open.joining);
            events.extend(joining.map(|&(follower, _)| Event::Proposes(follower.into())));
            if self.log_ends.insert((now.me.node, id), view.appended.end) > Some(view.appended.end) {
                events.push(Event::Truncates);
            }
        }
        self.check(now.me.node, step).map(|()| events)
    }

    fn check(&mut self, node: NodeId, step: Step) -> Result<(), Violation> {
        if self.only_counts { Ok(()) } else { self.checker.check(node, step) }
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
