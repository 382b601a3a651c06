//! One partition: what its leaders have committed, and whether the replicas that may lead it hold that.

use std::collections::BTreeMap;

use logboom_raft::cluster::Partition;
use logboom_raft::{BrokerEpoch, Image, NodeId, PartitionEpoch};
use logboom_storage::{LeaderEpoch, LogEnd, Offset};

use super::demand;
use crate::chaos::Violation;
use crate::{Lineage, ReplicaView};

/// What the newest image says, and which run of each broker the views are of.
pub struct Assignment<'a> {
    pub image: &'a Image,
    pub state: &'a Partition,
    pub runs: &'a BTreeMap<NodeId, BrokerEpoch>,
    pub allows_unclean: bool,
}

#[derive(Default)]
pub struct PartitionChecker {
    /// `None` for one that closed in the middle of a step, so that nobody knows what it held by then.
    replicas: BTreeMap<NodeId, Option<Seen>>,
    /// The replica that changed in this step, and what it had appended before.
    changed: Option<(NodeId, Lineage)>,
    leaders: BTreeMap<LeaderEpoch, (NodeId, BrokerEpoch)>,
    committed: Lineage,
    committed_in: LeaderEpoch,
    /// Where records may be lost by design, a deposed leader may go on committing some that its successor lacks.
    believed_from: LeaderEpoch,
    was_buffered: bool,
    /// A proposed member that has restarted since, and what the proposal was based on.
    restarted: Option<(NodeId, PartitionEpoch)>,
}

#[derive(Default)]
struct Seen {
    view: ReplicaView,
    /// How far the disk has the log, by the disk's own account.
    synced: Offset,
}

/// A broker that has no replica yet.
static EMPTY: Seen = Seen {
    view: ReplicaView {
        leader_epoch: None,
        leads: false,
        durable: true,
        start: Offset(0),
        high_watermark: Offset(0),
        stored: Offset(0),
        appended: Lineage { epochs: Vec::new(), end: Offset(0) },
        expansion: None,
    },
    synced: Offset(0),
};

impl PartitionChecker {
    /// The broker has started again.
    pub fn forget(&mut self, node: NodeId) {
        self.replicas.remove(&node);
    }

    /// Returns whether the view is news.
    pub fn note_view(&mut self, node: NodeId, view: Option<ReplicaView>) -> bool {
        let Some(view) = view else {
            self.replicas.insert(node, None);
            return false;
        };
        // Recovery syncs all that it keeps.
        let seen = self.replicas.entry(node).or_default();
        let seen = seen.get_or_insert_with(|| Seen { synced: view.stored, ..Seen::default() });
        if seen.view == view {
            return false;
        }
        if seen.view.leader_epoch.is_some() {
            seen.synced = seen.synced.min(seen.view.appended.agrees_until(&view.appended)).max(view.start);
        }
        self.was_buffered |= !view.durable;
        self.changed = Some((node, std::mem::replace(&mut seen.view, view).appended));
        true
    }

    /// A batch does not name its partition. So another's may be taken for this one's, which can only hide a fault.
    pub fn note_synced(&mut self, node: NodeId, batches: &[LogEnd]) {
        if let Some(Some(Seen { view, synced })) = self.replicas.get_mut(&node) {
            let fits = |end: &&LogEnd| end.offset > *synced && view.appended.epoch_at(end.offset + -1) == end.epoch;
            *synced = batches.iter().filter(fits).map(|end| end.offset).max().unwrap_or(*synced);
        }
    }

    pub fn judge(&mut self, assignment: &Assignment) -> Result<(), Violation> {
        self.check_admission(assignment)?;
        self.excuse_losses(assignment);
        let mut has_moved = false;
        if let Some((node, before)) = self.changed.take() {
            self.check_leader(node, assignment.runs[&node])?;
            self.check_truncation(node, &before)?;
            has_moved = !assignment.allows_unclean && self.note_commit(node)?;
        }
        self.electable(assignment).try_for_each(|(node, seen)| self.check_complete(node, seen, has_moved))
    }

    /// The members of the ISR and the ELR, and those that the controller would add if a proposal reached it now.
    /// Brokers that have not been seen since they last registered are left out.
    fn electable<'a>(&'a self, assignment: &'a Assignment) -> impl Iterator<Item = (NodeId, &'a Seen)> {
        let Assignment { image, state, runs, .. } = assignment;
        let is_seen = |&node: &&NodeId| runs.get(node) == image.brokers.get(node).map(|broker| &broker.epoch);
        let joining = self.proposed(state).filter(|(node, run)| runs.get(node) == Some(run)).map(|(node, _)| node);
        let members = state.isr.iter().chain(&state.elr).chain(joining).filter(is_seen);
        members.filter_map(|&node| Some((node, self.replicas.get(&node).map_or(Some(&EMPTY), Option::as_ref)?)))
    }

    /// The followers that a leader has asked for, in a proposal that can still take effect.
    fn proposed<'a>(&'a self, state: &'a Partition) -> impl Iterator<Item = &'a (NodeId, BrokerEpoch)> {
        let expansions = self.replicas.values().flatten().filter_map(|seen| seen.view.expansion.as_ref());
        expansions.filter(|expansion| expansion.based_on == state.epoch).flat_map(|open| &open.joining)
    }

    fn check_admission(&mut self, &Assignment { state, runs, .. }: &Assignment) -> Result<(), Violation> {
        let restarted = self.proposed(state).find(|(node, run)| runs.get(node) > Some(run));
        let restarted = restarted.map(|&(node, _)| (node, state.epoch));
        let Some((node, based_on)) = std::mem::replace(&mut self.restarted, restarted) else { return Ok(()) };
        let is_admitted = state.epoch.0 == based_on.0 + 1 && state.isr.contains(&node) && state.leader != Some(node);
        demand(!is_admitted, || {
            format!("late admission: broker {node} joined the ISR on what an earlier run had stored")
        })
    }

    fn view(&self, node: NodeId) -> &ReplicaView {
        &self.replicas[&node].as_ref().unwrap_or(&EMPTY).view
    }

    /// An unclean election may lose anything. A buffered topic carries on from the longest log if no replica is
    /// complete, and that takes an election.
    fn excuse_losses(&mut self, assignment: &Assignment) {
        let epoch = assignment.state.leader_epoch;
        if assignment.allows_unclean {
            (self.committed, self.believed_from) = (Lineage::default(), epoch);
        } else if self.was_buffered && epoch > self.committed_in {
            self.believed_from = epoch;
            let held = self.electable(assignment).map(|(_, seen)| seen.view.appended.agrees_until(&self.committed));
            if let Some(end) = held.max().filter(|&end| end < self.committed.end) {
                self.committed.truncate(end);
                self.committed_in = epoch;
            }
        }
    }

    fn check_leader(&mut self, node: NodeId, run: BrokerEpoch) -> Result<(), Violation> {
        let &ReplicaView { leads: true, leader_epoch: Some(epoch), .. } = self.view(node) else { return Ok(()) };
        let (first, first_run) = *self.leaders.entry(epoch).or_insert((node, run));
        demand((first, first_run) == (node, run), || {
            format!("two leaders: run {first_run} of broker {first} and run {run} of broker {node} led epoch {epoch}")
        })
    }

    /// A replica that still follows a deposed leader may cut what a later one has committed without it.
    fn check_truncation(&self, node: NodeId, before: &Lineage) -> Result<(), Violation> {
        let (view, committed) = (self.view(node), &self.committed);
        let cut_from = before.agrees_until(&view.appended).max(view.start).max(committed.known_from());
        let had = before.agrees_until(committed);
        demand(cut_from >= had || view.leader_epoch < Some(self.committed_in), || {
            let now = &view.appended;
            format!("committed data cut: broker {node} went from {before} to {now}, though {committed} is committed")
        })
    }

    /// Returns whether more is committed than was known.
    fn note_commit(&mut self, node: NodeId) -> Result<bool, Violation> {
        let Some(Seen { view, .. }) = &self.replicas[&node] else { return Ok(false) };
        let Some(epoch) = view.leader_epoch.filter(|&epoch| view.leads && epoch >= self.believed_from) else {
            return Ok(false);
        };
        let (ReplicaView { high_watermark, appended, .. }, committed) = (view, &mut self.committed);
        demand(appended.agrees_until(committed) >= committed.end.min(*high_watermark), || {
            format!("forked commit: broker {node} commits {appended} up to {high_watermark}, in place of {committed}")
        })?;
        let has_moved = *high_watermark > committed.end;
        if has_moved {
            committed.extend(appended, *high_watermark);
            self.committed_in = self.committed_in.max(epoch);
        }
        Ok(has_moved)
    }

    fn check_complete(&self, node: NodeId, Seen { view, synced }: &Seen, has_moved: bool) -> Result<(), Violation> {
        let (ReplicaView { appended, stored, .. }, committed) = (view, &self.committed);
        demand(appended.agrees_until(committed).min(*stored) >= committed.end, || {
            let rule = if has_moved { "early commit" } else { "incomplete replica" };
            format!("{rule}: {committed} is committed, but broker {node} has {appended}, stored up to {stored}")
        })?;
        demand(self.was_buffered || *synced >= committed.end, || {
            format!("unsynced commit: {committed} is committed, but broker {node} has synced only up to {synced}")
        })
    }
}
