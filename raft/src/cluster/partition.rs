//! Who may lead a partition.
//!
//! **Every member of the ISR and of the ELR holds every committed record.** It is true of the ISR because the high
//! watermark waits for all of it. It is true of the ELR, the eligible leader replicas of KIP-966, because they left
//! an ISR that was then below its minimum, and below the minimum the high watermark stands still.

use std::cmp::Reverse;
use std::fmt;

use logboom_storage::{LeaderEpoch, LogEnd, LossKind};
use serde::{Deserialize, Serialize};

use crate::{NodeId, PartitionEpoch};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// The first is the preferred leader.
    pub replicas: Vec<NodeId>,
    /// Always a member of the ISR.
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    pub epoch: PartitionEpoch,
    /// Never holds a fenced broker, so it may be empty.
    pub isr: Vec<NodeId>,
    pub elr: Vec<NodeId>,
    /// Replicas that were eligible until they lost data, and have not caught up since.
    pub last_known: Vec<LastKnown>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastKnown {
    pub broker: NodeId,
    pub loss: LossKind,
    pub end: LogEnd,
}

impl Partition {
    pub(super) fn new(replicas: Vec<NodeId>, min_isr: usize, is_active: impl Fn(NodeId) -> bool) -> Partition {
        let (isr, down): (Vec<NodeId>, _) = replicas.iter().partition(|&&replica| is_active(replica));
        // Until something is committed, an empty log is a complete one.
        let elr = if isr.len() < min_isr { down } else { Vec::new() };
        Partition {
            replicas,
            leader: isr.first().copied(),
            leader_epoch: LeaderEpoch(0),
            epoch: PartitionEpoch(0),
            isr,
            elr,
            last_known: Vec::new(),
        }
    }

    /// The replica stays eligible unless [`Partition::settle`] finds that the rest can commit without it.
    pub(super) fn leave_isr(&mut self, broker: NodeId) {
        if self.isr.contains(&broker) {
            self.isr.retain(|&member| member != broker);
            self.elr.push(broker);
        }
    }

    pub(super) fn join_isr(&mut self, broker: NodeId) {
        self.forget(broker);
        self.isr.push(broker);
    }

    pub(super) fn lose_data(&mut self, broker: NodeId, mut loss: LossKind, end: LogEnd) {
        match self.last_known.iter().find(|known| known.broker == broker) {
            Some(earlier) => loss = loss.max(earlier.loss),
            None if !self.isr.contains(&broker) && !self.elr.contains(&broker) => return,
            _ => {}
        }
        self.forget(broker);
        self.last_known.push(LastKnown { broker, loss, end });
    }

    fn forget(&mut self, broker: NodeId) {
        self.isr.retain(|&member| member != broker);
        self.elr.retain(|&member| member != broker);
        self.last_known.retain(|known| known.broker != broker);
    }

    /// Restores the invariants after any change: elects a leader if one is needed, and ends the ELR if the high
    /// watermark is free to move.
    pub(super) fn settle(&mut self, min_isr: usize, allow_unclean: bool, is_active: impl Fn(NodeId) -> bool) {
        if !self.leader.is_some_and(|leader| self.isr.contains(&leader)) {
            self.leader = self.elect(allow_unclean, is_active);
        }
        if self.isr.len() >= min_isr {
            self.elr.clear();
            // The others commit without it, so what it lost is no reason to wait, if they too should stop uncleanly.
            self.last_known.retain(|known| known.loss != LossKind::Damaged);
            // For the same reason it is no longer nearly complete, though it may still outdo another that is.
            self.last_known.iter_mut().for_each(|known| known.loss = LossKind::Unsynced);
        }
    }

    fn elect(&mut self, allow_unclean: bool, is_active: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        let first_of = |set: &[NodeId]| self.replicas.iter().copied().find(|&id| set.contains(&id) && is_active(id));
        if !self.isr.is_empty() {
            return first_of(&self.isr);
        }
        if let Some(leader) = first_of(&self.elr).or_else(|| first_of(&self.complete_though_torn())) {
            self.join_isr(leader);
            return Some(leader);
        }

        // No replica that is surely complete is up. If all of them only lost writes that a buffered topic never
        // promised to keep, the longest log carries on. Anything worse waits for a replica or for the operator.
        let only_unsynced = self.elr.is_empty() && self.last_known.iter().all(|k| k.loss == LossKind::Unsynced);
        let longest = self.last_known.iter().map(|known| known.end).max();
        let best: Vec<NodeId> = self.last_known.iter().filter(|k| Some(k.end) == longest).map(|k| k.broker).collect();
        let leader = if allow_unclean {
            // A replica that merely fell behind may well hold more than a damaged one.
            let intact = |id: &NodeId| self.last_known.iter().all(|known| known.broker != *id);
            let behind: Vec<NodeId> = self.replicas.iter().copied().filter(intact).collect();
            let best_has_records = longest.is_some_and(|end| end.epoch.is_some());
            first_of(&best).filter(|_| best_has_records).or(first_of(&behind)).or(first_of(&self.replicas))?
        } else {
            first_of(&best).filter(|_| only_unsynced)?
        };
        self.isr = vec![leader];
        self.elr.clear();
        self.last_known.clear();
        Some(leader)
    }

    /// A bad last frame costs a record only if it rotted after it was acknowledged. That will not have befallen two
    /// replicas at once, so with two torn ones the longest known log is complete. One must do if none is to be awaited.
    fn complete_though_torn(&self) -> Vec<NodeId> {
        let torn = self.last_known.iter().filter(|known| known.loss == LossKind::Torn).count();
        let rank = |known: &LastKnown| (known.end, Reverse(known.loss));
        let best = self.last_known.iter().map(rank).max().filter(|_| torn > usize::from(!self.elr.is_empty()));
        self.last_known.iter().filter(|known| Some(rank(known)) == best).map(|known| known.broker).collect()
    }

    /// If no replica can be complete, the longest log that is left. Only an unclean election will do then.
    pub fn best_remnant(&self) -> Option<&LastKnown> {
        let is_damaged = |known: &LastKnown| known.loss == LossKind::Damaged;
        let is_stranded = self.isr.is_empty() && self.elr.is_empty() && self.complete_though_torn().is_empty();
        self.last_known
            .iter()
            .max_by_key(|known| known.end)
            .filter(|_| is_stranded && self.last_known.iter().any(is_damaged))
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids = |nodes: &[NodeId]| nodes.iter().map(|node| node.0).collect::<Vec<i32>>();
        match self.leader {
            Some(leader) => write!(f, "leader {leader}")?,
            None => write!(f, "no leader")?,
        }
        write!(f, " at epoch {}, ISR {:?}", self.leader_epoch, ids(&self.isr))?;
        if !self.elr.is_empty() {
            write!(f, ", ELR {:?}", ids(&self.elr))?;
        }
        Ok(())
    }
}
