//! Who owns a partition in a group, and so may commit its offset.

use std::collections::BTreeMap;

use super::index::Index;
use super::log::Log;
use super::{Invariant, Violation};
use crate::chaos::history::{Call, Commit, Name, Op};

/// The calls that gave someone the partition, with their group and generation.
fn grants<'h>(log: &Log<'h>) -> impl Iterator<Item = (&'h Call, &'h Name, i32)> {
    log.calls.iter().filter(|call| call.is_ok()).filter_map(|&call| match &call.op {
        Op::Join { group, generation, .. } => Some((call, group, *generation)),
        _ => None,
    })
}

pub fn one_owner(index: &Index, invariant: &mut Invariant) {
    for (partition, log) in &index.logs {
        let mut owners = BTreeMap::new();
        for (call, group, generation) in grants(log) {
            let first = *owners.entry((group, generation)).or_insert(call);
            invariant.demand(first.client == call.client, || {
                let summary = format!("{partition} had two owners in generation {generation} of {group:?}");
                Violation::new(summary).with(first).with(call)
            });
        }
    }
}

/// A commit under an old generation is not wrong in itself: KIP-848 takes it while the member keeps the partition.
pub fn zombies(index: &Index, invariant: &mut Invariant) {
    for (partition, log) in &index.logs {
        let mut grants: Vec<_> = grants(log).collect();
        grants.sort_by_key(|(call, ..)| call.end);
        let mut grants = grants.into_iter().peekable();
        // For each group, the last grants to the last two owners, so that one of them is not to the committer.
        let mut owners = BTreeMap::<&Name, Vec<(&Call, i32)>>::new();
        for &call in &log.calls {
            let Op::Commit(Commit { group, generation: Some(stale), .. }) = &call.op else { continue };
            while let Some((grant, group, generation)) = grants.next_if(|(grant, ..)| grant.end < call.start) {
                let last = owners.entry(group).or_default();
                last.push((grant, generation));
                last.sort_by_key(|&(_, generation)| std::cmp::Reverse(generation));
                last.dedup_by_key(|(grant, _)| &grant.client);
                last.truncate(2);
            }
            let is_heir = |(grant, generation): &&(&Call, i32)| generation > stale && grant.client != call.client;
            let Some(&(grant, generation)) = owners.get(group).and_then(|last| last.iter().find(is_heir)) else {
                continue;
            };
            invariant.demand(!call.is_ok(), || {
                let summary = format!(
                    "{partition}: {group:?} took a commit from generation {stale}, after {generation} gave it to another"
                );
                Violation::new(summary).with(grant).with(call)
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::chaos::check::example::*;

    #[test]
    fn a_partition_changes_hands_only_between_generations() {
        Example::base().join("a", 1).join("a", 1).join("b", 2).is_legal();
        Example::base().join("a", 1).join("b", 1).breaks("one-owner");
    }

    #[test]
    fn a_member_that_lost_its_partition_cannot_commit() {
        let commits = |example: Example| example.commit("a", 5).edit_commit(|commit| commit.generation = Some(1));
        let first = Example::base().join("a", 1);
        commits(first.join("b", 2)).breaks("zombie-members");
        commits(first.join("b", 2).join("a", 3).join("a", 4)).breaks("zombie-members");
        commits(first.join("b", 2)).result(Outcome::Failed).is_legal();
        commits(first.join("b", 2).lasting()).is_legal();
        commits(first.join("a", 2)).is_legal();
    }
}
