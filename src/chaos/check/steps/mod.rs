//! Safety after every step, judged from inside the nodes. A history shows a loss once a client has met it; this shows
//! the step that made it possible, even if no fault goes on to expose it.
//!
//! | Rule | Demands |
//! |---|---|
//! | `two controllers` | One Raft leader in each term. |
//! | `forgotten vote` | The term of a node's saved vote never goes back, even at a restart. |
//! | `states differ` | Nodes that have replayed as many entries hold the same state. |
//! | `two leaders` | One run of one broker leads each leader epoch. |
//! | `early commit` | The high watermark passes only what every electable replica has stored. |
//! | `unsynced commit` | On a durable topic, their disks have really synced it. |
//! | `incomplete replica` | Every member of the ISR and the ELR, and each proposed one, holds every committed record. |
//! | `late admission` | A follower joins the ISR only on a proposal made at that partition epoch, and since it started. |
//! | `stale proposal` | The controller settles only a proposal that is open. |
//! | `stale append` | A follower takes no record of an earlier epoch that its leader lacks. |
//! | `forked commit` | No leader commits other records than those committed at the same offsets. |
//! | `lost start` | Without a retention setting, an electable replica starts no later than DeleteRecords allows. |
//! | `committed data cut` | No truncation removes a committed record. |
//!
//! A node is seen only once it has registered, and is judged as last seen until it registers again. So what it loses
//! while it is down counts against it only if the controller then keeps it electable.

mod lineage;
mod partition;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use logboom_raft::{BrokerEpoch, Image, Leader, Member, NodeId, Version};
use logboom_storage::{LogEnd, PartitionId};
use partition::{Assignment, PartitionChecker};

use super::Violation;
use crate::ReplicaView;

/// What one node did in one step. Whatever has not changed may be left out.
#[derive(Default)]
pub struct Step {
    pub leader: Option<Leader>,
    /// The term of the vote on its disk.
    pub term: Option<(Member, u64)>,
    /// How many entries it has replayed, and the hash of the result.
    pub replayed: Option<(u64, u64)>,
    pub image: Option<Arc<Image>>,
    /// Needed with `replicas`. The first step of a new epoch lists them all.
    pub broker_epoch: Option<BrokerEpoch>,
    pub replicas: Vec<(PartitionId, Option<ReplicaView>)>,
    /// The end of each batch that its disk made durable, in whichever file.
    pub synced: Vec<LogEnd>,
}

/// The work for a step follows what changed in it.
#[derive(Default)]
pub struct StepChecker {
    controllers: BTreeMap<u64, Member>,
    terms: BTreeMap<Member, u64>,
    hashes: BTreeMap<u64, (NodeId, u64)>,
    images: BTreeMap<Version, (NodeId, Arc<Image>)>,
    /// The newest that any node has shown.
    image: Arc<Image>,
    /// The run of each broker that was last seen.
    runs: BTreeMap<NodeId, BrokerEpoch>,
    partitions: BTreeMap<PartitionId, PartitionChecker>,
}

impl StepChecker {
    /// Steps come in the order in which they happened.
    pub fn check(&mut self, node: NodeId, step: Step) -> Result<(), Violation> {
        step.leader.map_or(Ok(()), |leader| self.note_controller(leader))?;
        step.term.map_or(Ok(()), |(member, term)| self.note_term(member, term))?;
        step.replayed.map_or(Ok(()), |(applied, hash)| self.note_state(node, applied, hash))?;
        let mut changed = step.image.map_or(Ok(Vec::new()), |image| self.note_image(node, image))?;
        if step.broker_epoch.is_some_and(|epoch| self.runs.insert(node, epoch) != Some(epoch)) {
            self.partitions.values_mut().for_each(|partition| partition.forget(node));
            changed.extend(self.partitions.keys());
        }
        for (id, view) in step.replicas {
            if let Some(partition) = self.partitions.get_mut(&id)
                && partition.note_view(node, view)
            {
                changed.push(id);
            }
        }
        if !step.synced.is_empty() {
            self.partitions.values_mut().for_each(|partition| partition.note_synced(node, &step.synced));
        }
        changed.into_iter().try_for_each(|id| self.judge(id))
    }

    fn note_controller(&mut self, Leader { member, term }: Leader) -> Result<(), Violation> {
        let first = *self.controllers.entry(term).or_insert(member);
        demand(first == member, || format!("two controllers: {first} and {member} both lead term {term}"))
    }

    fn note_term(&mut self, member: Member, term: u64) -> Result<(), Violation> {
        let before = self.terms.insert(member, term).unwrap_or(0);
        demand(term >= before, || {
            format!("forgotten vote: {member} voted in term {before}, and is back in term {term}")
        })
    }

    fn note_state(&mut self, node: NodeId, applied: u64, hash: u64) -> Result<(), Violation> {
        let (other, first) = *self.hashes.entry(applied).or_insert((node, hash));
        demand(first == hash, || format!("states differ: on nodes {other} and {node}, after {applied} Raft entries"))
    }

    /// Returns the partitions that it changes.
    fn note_image(&mut self, node: NodeId, image: Arc<Image>) -> Result<Vec<PartitionId>, Violation> {
        let version = image.version;
        if let Some((other, first)) = self.images.get(&version) {
            demand(*first == image, || format!("states differ: on nodes {other} and {node}, in image {version}"))?;
        }
        self.images.insert(version, (node, image.clone()));
        if version <= self.image.version {
            return Ok(Vec::new());
        }
        let older = std::mem::replace(&mut self.image, image);
        let delta = self.image.changes_since(&older);
        self.partitions.retain(|id, _| delta.deleted.iter().all(|topic| topic.id != id.topic));
        let changed = delta.changed.iter().map(|&(topic, index)| PartitionId { topic: topic.id, index });
        Ok(changed.inspect(|&id| _ = self.partitions.entry(id).or_default()).collect())
    }

    fn judge(&mut self, id: PartitionId) -> Result<(), Violation> {
        let (image, runs) = (&*self.image, &self.runs);
        let (Some(topic), Some(partition)) = (image.topic(id.topic), self.partitions.get_mut(&id)) else {
            return Ok(());
        };
        let state = &topic.partitions[&id.index];
        let trims = topic.configs.keys().any(|name| name.starts_with("retention."));
        let kept_from = (!trims).then(|| topic.deleted_before(id.index));
        let assignment =
            Assignment { image, state, runs, allows_unclean: image.allows_unclean_election(topic), kept_from };
        partition.judge(&assignment).map_err(|Violation { summary, .. }| {
            Violation::new(format!("{summary}; {}-{} has {state}", topic.name, id.index))
        })
    }
}

fn demand(holds: bool, explain: impl FnOnce() -> String) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation::new(explain())) }
}
