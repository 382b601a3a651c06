//! Choosing each member's target. Every partition of a subscribed topic goes to one of its subscribers.

#[cfg(test)]
mod tests;
mod uniform;

use std::collections::BTreeMap;
use std::sync::Arc;

use derive_more::Display;
use logboom_raft::coordination::PartitionSet;
use logboom_storage::{PartitionId, TopicId};
use rustc_hash::FxHashMap;

use super::topics::Topics;

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum Assignor {
    #[display("uniform")]
    Uniform,
    #[display("range")]
    Range,
}

pub struct Subscriber<'a> {
    pub instance_id: Option<&'a str>,
    pub topics: &'a Arc<Topics>,
    /// Its last one.
    pub target: &'a PartitionSet,
}

impl Assignor {
    pub fn named(name: &str) -> Option<Assignor> {
        [Assignor::Uniform, Assignor::Range].into_iter().find(|assignor| assignor.to_string() == name)
    }

    /// `members` are in the order of their ids, and the targets come in the same.
    pub(super) fn assign(self, members: &[Subscriber]) -> Vec<PartitionSet> {
        let targets = match self {
            Assignor::Uniform => uniform::assign(members, pools(members)),
            Assignor::Range => range(members, pools(members)),
        };
        targets.into_iter().map(PartitionSet::from_iter).collect()
    }
}

/// Topics that have the same subscribers. If all members subscribe alike there is one pool, however many the topics.
struct Pool {
    /// Positions in the list of members, rising.
    members: Vec<usize>,
    /// Each with its number of partitions.
    topics: Vec<(TopicId, i32)>,
}

/// Visits each distinct subscription once, not each member's.
fn pools(members: &[Subscriber]) -> Vec<Pool> {
    let mut alike: FxHashMap<*const Topics, Vec<usize>> = FxHashMap::default();
    // By topic, the first member of each subscription that has it.
    let mut firsts: BTreeMap<(TopicId, i32), Vec<usize>> = BTreeMap::new();
    for (position, member) in members.iter().enumerate() {
        let positions = alike.entry(Arc::as_ptr(member.topics)).or_default();
        if positions.is_empty() {
            member.topics.sizes().for_each(|topic| firsts.entry(topic).or_default().push(position));
        }
        positions.push(position);
    }
    let mut pools: BTreeMap<Vec<usize>, Vec<(TopicId, i32)>> = BTreeMap::new();
    for (topic, firsts) in firsts {
        pools.entry(firsts).or_default().push(topic);
    }
    let pools = pools.into_iter().map(|(firsts, topics)| {
        let all = firsts.into_iter().flat_map(|first| &alike[&Arc::as_ptr(members[first].topics)]);
        let mut members: Vec<usize> = all.copied().collect();
        members.sort_unstable();
        Pool { members, topics }
    });
    pools.collect()
}

/// Cuts each topic into one run of partitions for each subscriber. Topics of one size with the same subscribers are
/// cut alike, so that a member can join them by key.
fn range(members: &[Subscriber], pools: Vec<Pool>) -> Vec<Vec<PartitionId>> {
    let mut targets = vec![Vec::new(); members.len()];
    for mut pool in pools {
        // A static member's id changes when it restarts, but its place in this order does not.
        pool.members.sort_by_key(|&member| (members[member].instance_id.is_none(), members[member].instance_id));
        for (topic, size) in pool.topics {
            let mut partitions = (0..size).map(|index| PartitionId { topic, index });
            let (each, extra) = (size as usize / pool.members.len(), size as usize % pool.members.len());
            for (place, &member) in pool.members.iter().enumerate().take(size as usize) {
                targets[member].extend(partitions.by_ref().take(each + usize::from(place < extra)));
            }
        }
    }
    targets
}
