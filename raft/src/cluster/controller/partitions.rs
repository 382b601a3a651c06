//! Changes of leader and ISR. Each one, whatever its cause, ends in [`Decision::conclude`].

use logboom_storage::{LeaderEpoch, PartitionId, TopicId};

use super::Decision;
use crate::NodeId;
use crate::cluster::{Partition, Proposal, ProposedChange, Reason, Record, Topic};

impl Decision<'_> {
    /// A proposal that is based on the current epoch always advances it, even if nothing else changes. So the
    /// leader has one sign that its proposal is settled, and no delayed copy can take effect afterwards.
    pub(super) fn alter_partition(&mut self, leader: NodeId, proposal: Proposal) {
        let image = &*self.image;
        let Some(topic) = image.topic(proposal.partition.topic) else { return };
        let Some(old) = topic.partition(proposal.partition.index) else { return };
        if old.epoch != proposal.based_on || old.leader != Some(leader) {
            return;
        }
        let mut new = old.clone();
        new.epoch.0 += 1;
        let can_lead = |id: NodeId| id != leader && old.isr.contains(&id) && image.is_active(id);
        let reason = match proposal.change {
            ProposedChange::Expand(followers) => {
                for (id, epoch) in followers {
                    // A later run of the follower may have none of what the earlier one acknowledged (KIP-903).
                    let same_run = image.is_active(id) && image.brokers[&id].epoch == epoch;
                    if same_run && old.replicas.contains(&id) {
                        new.join_isr(id);
                    }
                }
                Reason::CaughtUp
            }
            ProposedChange::Shrink(followers) => {
                followers.into_iter().for_each(|id| new.leave_isr(id));
                Reason::FellBehind
            }
            ProposedChange::HandOver { to, reason } => {
                if can_lead(to) {
                    new.leader = Some(to);
                }
                Reason::HandedOver(reason)
            }
            ProposedChange::Resign { disk_failing } => {
                if let Some(successor) = old.replicas.iter().copied().find(|&id| can_lead(id)) {
                    new.leader = Some(successor);
                    if disk_failing || old.isr.len() > image.min_isr(topic, old.replicas.len()) {
                        new.leave_isr(leader);
                    }
                } else if disk_failing && let Some(&successor) = old.elr.iter().find(|&&id| image.is_active(id)) {
                    new.leave_isr(leader);
                    new.join_isr(successor);
                }
                Reason::Resigned
            }
        };
        self.conclude(&topic.clone(), proposal.partition.index, new, reason);
    }

    /// Ends the outage of `leader_epoch` with whichever replica is up, though it may lack committed records.
    pub(super) fn elect_unclean(&mut self, id: PartitionId, leader_epoch: LeaderEpoch) {
        let image = &*self.image;
        let (Some(topic), Some(old)) = (image.topic(id.topic), image.partition(id)) else { return };
        if old.leader.is_none() && old.leader_epoch == leader_epoch {
            let mut new = old.clone();
            new.settle(image.min_isr(topic, old.replicas.len()), true, |id| image.is_active(id));
            self.conclude(&topic.clone(), id.index, new, Reason::Forced);
        }
    }

    /// Offers every partition to `change`, which gives a reason for each that it wants settled again.
    pub(super) fn change_all(&mut self, mut change: impl FnMut(PartitionId, &mut Partition) -> Option<Reason>) {
        let topics: Vec<TopicId> = self.image.stored_topics().map(|topic| topic.id).collect();
        topics.into_iter().for_each(|topic| self.change_topic(topic, &mut change));
    }

    pub(super) fn change_topic(
        &mut self,
        id: TopicId,
        mut change: impl FnMut(PartitionId, &mut Partition) -> Option<Reason>,
    ) {
        let topic = self.image.topics[&id].clone();
        for (&index, old) in &topic.partitions {
            let mut new = (**old).clone();
            if let Some(reason) = change(PartitionId { topic: id, index }, &mut new) {
                self.conclude(&topic, index, new, reason);
            }
        }
    }

    /// Elects a leader if need be and, if anything differs from what `topic` holds, advances the epochs and records it.
    fn conclude(&mut self, topic: &Topic, index: i32, mut new: Partition, reason: Reason) {
        let (image, old) = (&*self.image, &*topic.partitions[&index]);
        let min_isr = image.min_isr(topic, new.replicas.len());
        new.settle(min_isr, image.allows_unclean_election(topic), |id| image.is_active(id));
        if new == *old {
            return;
        }
        new.epoch.0 = old.epoch.0 + 1;
        if new.leader != old.leader {
            new.leader_epoch.0 = old.leader_epoch.0 + 1;
        }
        self.record(Record::PartitionChanged { id: PartitionId { topic: topic.id, index }, state: new, reason });
    }
}
