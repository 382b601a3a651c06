//! One member: how it moves towards its target, and which of its commits still count.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use logboom_raft::coordination::{ConsumerProfile, Holding, PartitionMap, PartitionSet};
use logboom_storage::PartitionId;
use rustc_hash::FxHashSet;
use tokio::time::Instant;

use super::journal::Revision;
use super::topics::Topics;
use crate::groups::{Committer, Context, Via};

/// The first version of OffsetCommit that knows of member epochs.
const FIRST_COMMIT_VERSION: i16 = 9;

#[derive(Clone)]
pub struct Member {
    pub profile: Arc<ConsumerProfile>,
    pub target: Arc<PartitionSet>,
    pub holding: Arc<Holding>,
    /// What its subscription comes to. Members that subscribe alike share one.
    pub(super) topics: Arc<Topics>,
    /// Its last change that it may be told of.
    pub(super) revision: Revision,
    session_deadline: Instant,
    /// Heartbeats alone do not keep a member that fails to give partitions up or, if classic, to join and sync.
    pub(super) rebalance_deadline: Option<Instant>,
}

impl Member {
    pub(super) fn new(profile: Arc<ConsumerProfile>, context: &Context) -> Member {
        let (target, holding, topics, revision, rebalance_deadline) = Default::default();
        let session_deadline = context.now;
        let mut member = Member { profile, target, holding, topics, revision, session_deadline, rebalance_deadline };
        member.renew_session(context);
        member
    }

    pub fn is_classic(&self) -> bool {
        self.profile.classic.is_some()
    }

    pub(super) fn is_instance(&self, instance: &str) -> bool {
        self.profile.instance_id.as_deref() == Some(instance)
    }

    pub(super) fn has_reached(&self, target_epoch: i32) -> bool {
        self.holding.epoch == target_epoch && self.holding.revoking.is_empty() && !self.holding.waiting
    }

    /// Its next step, unless it must stay. `owned` is what it says that it reads, if it says.
    ///
    /// It first gives up what it should not have, and only then takes the target's epoch and whatever is free.
    pub(super) fn next_holding(
        &self,
        target_epoch: i32,
        held: &FxHashSet<PartitionId>,
        owned: Option<&PartitionSet>,
    ) -> Option<Holding> {
        let holding = &*self.holding;
        let may_read = |partitions: &PartitionMap<i32>| {
            partitions.partitions().any(|partition| owned.is_none_or(|owned| owned.contains(partition)))
        };
        if may_read(&holding.revoking) {
            return None;
        }
        let kept = holding.assigned.iter().filter(|&(partition, _)| self.wants(partition));
        let revoking = holding.assigned.iter().filter(|&(partition, _)| !self.wants(partition)).collect();
        if may_read(&revoking) {
            return Some(Holding { assigned: kept.collect(), revoking, waiting: false, ..*holding });
        }
        let (gained, withheld): (Vec<_>, Vec<_>) =
            self.missing().partition(|partition| !held.contains(partition) || holding.revoking.contains(*partition));
        let next = Holding {
            epoch: target_epoch,
            assigned: kept.chain(gained.into_iter().map(|partition| (partition, target_epoch))).collect(),
            revoking: PartitionMap::default(),
            waiting: !withheld.is_empty(),
            ..*holding
        };
        (next != *holding).then_some(next)
    }

    /// The partitions that it should have, and has not.
    pub(super) fn missing(&self) -> impl Iterator<Item = PartitionId> {
        self.target
            .partitions()
            .filter(|&partition| self.wants(partition) && !self.holding.assigned.contains(partition))
    }

    /// A target may be older than the subscription.
    fn wants(&self, partition: PartitionId) -> bool {
        self.target.contains(partition) && self.topics.name(partition.topic).is_some()
    }

    pub(super) fn hold(&mut self, holding: Arc<Holding>, now: Instant) {
        self.rebalance_deadline = (!holding.revoking.is_empty()).then(|| now + self.profile.rebalance_timeout);
        self.holding = holding;
    }

    /// A member may commit while a reply that raises its epoch is on its way. An older epoch is therefore good for
    /// the partitions that the member has held ever since, in which nobody else can have committed (KIP-1251).
    pub(super) fn admit_commit(
        &self,
        by: Committer,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ResponseError> {
        if matches!(by.via, Via::OffsetCommit { version: ..FIRST_COMMIT_VERSION }) && !self.is_classic() {
            return Err(ResponseError::UnsupportedVersion);
        }
        let held_then = |each| self.held_since(each).is_some_and(|since| since <= by.epoch);
        if by.epoch < self.holding.epoch && partitions.all(held_then) {
            return Ok(());
        }
        self.check_epoch(by.epoch)
    }

    pub(super) fn check_epoch(&self, epoch: i32) -> Result<(), ResponseError> {
        if epoch == self.holding.epoch { Ok(()) } else { Err(self.stale()) }
    }

    pub(super) fn stale(&self) -> ResponseError {
        if self.is_classic() { ResponseError::IllegalGeneration } else { ResponseError::StaleMemberEpoch }
    }

    /// The epoch in which it was given a partition that it still holds.
    pub(super) fn held_since(&self, partition: PartitionId) -> Option<i32> {
        self.holding.assigned.get(partition).or_else(|| self.holding.revoking.get(partition))
    }

    pub(super) fn renew_session(&mut self, context: &Context) {
        let own = self.profile.classic.as_ref().map(|terms| terms.session_timeout);
        self.session_deadline = context.now + own.unwrap_or(context.timers.session_timeout);
    }

    /// When the member is removed unless it acts.
    pub(super) fn deadline(&self) -> Instant {
        self.rebalance_deadline.map_or(self.session_deadline, |deadline| deadline.min(self.session_deadline))
    }
}
