//! What each replica holds, for checks that compare brokers. Looking changes nothing.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use logboom_raft::{BrokerEpoch, NodeId, PartitionEpoch};
use logboom_storage::{LeaderEpoch, Log, Offset, PartitionId};
use parking_lot::Mutex;

use super::Replicas;
use super::leader::Leader;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReplicaView {
    /// The epoch in which it leads or follows.
    pub leader_epoch: Option<LeaderEpoch>,
    pub leads: bool,
    pub durable: bool,
    pub start: Offset,
    pub high_watermark: Offset,
    pub stored: Offset,
    pub appended: Lineage,
    /// What a leader has asked of the controller, and has yet to see settled.
    pub proposal: Option<OpenProposal>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenProposal {
    pub based_on: PartitionEpoch,
    /// Empty unless it is to enlarge the ISR.
    pub joining: Vec<(NodeId, BrokerEpoch)>,
}

/// Which leader wrote each record of a log. One leader writes an offset once, so this identifies the records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lineage {
    /// Each epoch that has records, and its first offset. Those that retention has passed may be missing.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub end: Offset,
}

impl ReplicaView {
    pub(super) fn of(
        log: &Log,
        leader_epoch: Option<LeaderEpoch>,
        leader: Option<&Leader>,
        durable: bool,
    ) -> ReplicaView {
        let (mut epochs, mut last) = (Vec::new(), log.end().epoch);
        while let Some(epoch) = last {
            let before = log.epoch_end(LeaderEpoch(epoch.0 - 1));
            epochs.push((epoch, before.offset));
            last = before.epoch;
        }
        epochs.reverse();
        let (start, high_watermark, stored) = (log.start(), log.committed(), log.stored());
        let appended = Lineage { epochs, end: log.end().offset };
        let (leads, proposal) = (leader.is_some(), leader.and_then(Leader::open_proposal));
        ReplicaView { leader_epoch, leads, durable, start, high_watermark, stored, appended, proposal }
    }
}

/// The replicas that were acted on since the last look. Until the first, nothing is recorded.
#[derive(Clone, Default)]
pub struct Touched(Arc<OnceLock<Mutex<BTreeSet<PartitionId>>>>);

impl Touched {
    pub(super) fn note(&self, id: PartitionId) {
        if let Some(touched) = self.0.get() {
            touched.lock().insert(id);
        }
    }
}

impl Replicas {
    /// The replicas that may have changed since the last call, or all of them at the first. `None` is one that has
    /// been deleted or closed meanwhile.
    pub fn changed_views(&self) -> Vec<(PartitionId, Option<ReplicaView>)> {
        let all = || Mutex::new(self.by_id.read().keys().copied().collect());
        let touched = std::mem::take(&mut *self.agenda.touched.0.get_or_init(all).lock());
        touched.into_iter().map(|id| (id, self.get(id).and_then(|replica| replica.view()))).collect()
    }
}
