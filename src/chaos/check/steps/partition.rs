//! One partition: what its leaders have committed, and whether the replicas that may lead it hold that.

use std::collections::BTreeMap;
use std::sync::Arc;

use logboom_raft::cluster::Partition;
use logboom_raft::{BrokerEpoch, Image, NodeId};
use logboom_storage::{LeaderEpoch, LogEnd, Offset};

use super::demand;
use crate::chaos::Violation;
use crate::{Lineage, ReplicaView};

/// What the newest image says, and which run of each broker the views are of.
pub struct Assignment<'a> {
    pub image: &'a Image,
    pub state: &'a Arc<Partition>,
    pub runs: &'a BTreeMap<NodeId, BrokerEpoch>,
    pub allows_unclean: bool,
    /// `None` if retention may move the log's start.
    pub kept_from: Option<Offset>,
}

impl Assignment<'_> {
    /// Whether the broker has been seen since it last registered.
    fn is_seen(&self, node: NodeId) -> bool {
        self.runs.get(&node) == self.image.brokers.get(&node).map(|broker| &broker.epoch)
    }
}

#[derive(Default)]
pub struct PartitionChecker {
    /// `None` for one that closed in the middle of a step, so that nobody knows what it held by then.
    replicas: BTreeMap<NodeId, Option<Seen>>,
    /// The replica that changed in this step, and what it was before.
    changed: Option<(NodeId, ReplicaView)>,
    leaders: BTreeMap<LeaderEpoch, (NodeId, BrokerEpoch)>,
    committed: Lineage,
    committed_in: LeaderEpoch,
    /// Where records may be lost by design, a deposed leader may go on committing some that its successor lacks.
    believed_from: LeaderEpoch,
    was_buffered: bool,
    /// As last judged, if its leader was in sight.
    asked: Option<Asked>,
}

/// A state of the partition, and what its leader has proposed on it.
struct Asked {
    state: Arc<Partition>,
    is_open: bool,
    /// Without those that have restarted since.
    joining: Vec<NodeId>,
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
        proposal: None,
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
        self.changed = Some((node, std::mem::replace(&mut seen.view, view)));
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
        self.check_proposal(assignment)?;
        self.excuse_losses(assignment);
        let mut has_moved = false;
        if let Some((node, before)) = self.changed.take() {
            self.check_leader(node, assignment.runs[&node])?;
            self.check_truncation(node, &before.appended)?;
            self.check_append(node, &before, assignment)?;
            has_moved = !assignment.allows_unclean && self.note_commit(node)?;
        }
        self.electable(assignment).try_for_each(|(node, seen)| {
            let start = seen.view.start;
            demand(assignment.kept_from.is_none_or(|kept| start <= kept), || {
                format!("lost start: broker {node} has nothing before offset {start}, which nobody deleted")
            })?;
            self.check_complete(node, seen, has_moved)
        })
    }

    /// The members of the ISR and the ELR, and those that the controller would add if a proposal reached it now.
    /// Brokers that have not been seen since they last registered are left out.
    fn electable<'a>(&'a self, assignment: &'a Assignment) -> impl Iterator<Item = (NodeId, &'a Seen)> {
        let Assignment { state, runs, .. } = assignment;
        let joining = self.proposed(state).filter(|(node, run)| runs.get(node) == Some(run)).map(|(node, _)| node);
        let members = state.isr.iter().chain(&state.elr).chain(joining).filter(|&&node| assignment.is_seen(node));
        members.filter_map(|&node| Some((node, self.replicas.get(&node).map_or(Some(&EMPTY), Option::as_ref)?)))
    }

    /// The followers that a leader has asked for, in a proposal that can still take effect.
    fn proposed<'a>(&'a self, state: &'a Partition) -> impl Iterator<Item = &'a (NodeId, BrokerEpoch)> {
        let proposals = self.replicas.values().flatten().filter_map(|seen| seen.view.proposal.as_ref());
        proposals.filter(|open| open.based_on == state.epoch).flat_map(|open| &open.joining)
    }

    /// The replica that the controller has chosen to lead, unless it is out of sight.
    fn leader(&self, assignment: &Assignment) -> Option<&ReplicaView> {
        let leader = assignment.state.leader.filter(|&leader| assignment.is_seen(leader))?;
        Some(&self.replicas.get(&leader)?.as_ref()?.view)
    }

    /// Within a leader epoch, only a proposal enlarges the ISR, or moves the partition's epoch and nothing else.
    fn check_proposal(&mut self, assignment: &Assignment) -> Result<(), Violation> {
        let &Assignment { state, runs, .. } = assignment;
        let asked = self.leader(assignment).map(|leader| {
            let is_open = leader.proposal.as_ref().is_some_and(|open| open.based_on == state.epoch);
            let joining = self.proposed(state).filter(|(node, run)| runs.get(node) <= Some(run));
            Asked { state: state.clone(), is_open, joining: joining.map(|&(node, _)| node).collect() }
        });
        let is_previous = |Asked { state: was, .. }: &Asked| {
            (was.epoch.0 + 1, was.leader_epoch) == (state.epoch.0, state.leader_epoch)
        };
        let Some(Asked { state: was, is_open, joining }) =
            std::mem::replace(&mut self.asked, asked).filter(is_previous)
        else {
            return Ok(());
        };
        for node in state.isr.iter().filter(|node| !was.isr.contains(node)) {
            demand(joining.contains(node), || {
                format!("late admission: broker {node} joined the ISR, with no open proposal for this run of it")
            })?;
        }
        demand(is_open || **state != Partition { epoch: state.epoch, ..(*was).clone() }, || {
            format!("stale proposal: one was settled at partition epoch {}, where the leader made none", was.epoch.0)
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
        // An empty log need not be at offset 0.
        let had = if before.epochs.is_empty() { cut_from } else { before.agrees_until(committed) };
        demand(cut_from >= had || view.leader_epoch < Some(self.committed_in), || {
            let now = &view.appended;
            format!("committed data cut: broker {node} went from {before} to {now}, though {committed} is committed")
        })
    }

    /// A follower that changed epochs in this step may have appended before it did.
    fn check_append(&self, node: NodeId, before: &ReplicaView, assignment: &Assignment) -> Result<(), Violation> {
        let (view, epoch) = (self.view(node), Some(assignment.state.leader_epoch));
        let (Some(leader), now) = (self.leader(assignment), &view.appended) else { return Ok(()) };
        let has_grown = before.appended.agrees_until(now).max(view.start) < now.end;
        let is_old = before.leader_epoch == epoch && now.epoch_at(now.end + -1) < epoch;
        demand(!(has_grown && is_old) || leader.appended.agrees_until(now) == now.end, || {
            format!("stale append: broker {node} went on to {now}, while its leader has {}", leader.appended)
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
