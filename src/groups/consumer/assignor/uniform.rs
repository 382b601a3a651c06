//! The uniform assignor: loads as even as the subscriptions allow, with few partitions moved.
//!
//! Each member keeps what it still subscribes to, and the other partitions go to the least loaded. Partitions then
//! move from the most loaded to the least, until none could go to a member with two fewer. If all members subscribe
//! alike, loads then differ by one at most, and no other such assignment moves fewer partitions.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use logboom_storage::{PartitionId, TopicId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Pool, Subscriber};

/// Evening out one pool can unsettle another. A long chain of overlapping subscriptions might go on for many rounds,
/// for ever less gain; the next assignment carries on where this one stops.
const MAX_ROUNDS: usize = 100;

/// A pool, and what each of its members has of it.
struct Shares {
    pool: Pool,
    /// By seat, which is a position in the pool's members. What a member got last is at the end, and goes first.
    shares: Vec<Vec<PartitionId>>,
}

pub fn assign(members: &[Subscriber], mut pools: Vec<Pool>) -> Vec<Vec<PartitionId>> {
    // Those with the least choice choose first.
    pools.sort_by_key(|pool| pool.members.len());
    let mut pools: Vec<_> =
        pools.into_iter().map(|pool| Shares { shares: vec![Vec::new(); pool.members.len()], pool }).collect();
    let mut loads = vec![0; members.len()];
    let kept = keep(members, &mut pools, &mut loads);
    pools.iter_mut().for_each(|pool| pool.deal(&kept, &mut loads));
    for _ in 0..MAX_ROUNDS {
        if pools.iter_mut().rev().map(|pool| pool.even_out(&mut loads)).sum::<usize>() == 0 {
            break;
        }
    }
    let mut targets = vec![Vec::new(); members.len()];
    for Shares { pool, shares } in pools {
        pool.members.into_iter().zip(shares).for_each(|(member, share)| targets[member].extend(share));
    }
    targets
}

/// Leaves each member what it may keep, and returns all those partitions.
fn keep(members: &[Subscriber], pools: &mut [Shares], loads: &mut [usize]) -> FxHashSet<PartitionId> {
    let pool_of: FxHashMap<TopicId, usize> = (pools.iter().enumerate())
        .flat_map(|(number, each)| each.pool.topics.iter().map(move |(topic, _)| (*topic, number)))
        .collect();
    let mut kept = FxHashSet::default();
    for (position, member) in members.iter().enumerate() {
        for partition in member.target.partitions() {
            if let Some(&number) = pool_of.get(&partition.topic)
                && let Ok(seat) = pools[number].pool.members.binary_search(&position)
            {
                pools[number].shares[seat].push(partition);
                loads[position] += 1;
                kept.insert(partition);
            }
        }
    }
    kept
}

impl Shares {
    /// Gives each partition that nobody kept to the member with the fewest.
    fn deal(&mut self, kept: &FxHashSet<PartitionId>, loads: &mut [usize]) {
        let mut lightest: BinaryHeap<_> = self.seats(loads).map(Reverse).collect();
        let all =
            self.pool.topics.iter().flat_map(|&(topic, size)| (0..size).map(move |index| PartitionId { topic, index }));
        for partition in all.filter(|partition| !kept.contains(partition)) {
            let Reverse((load, seat)) = &mut *lightest.peek_mut().expect("a pool has members");
            *load += 1;
            loads[self.pool.members[*seat]] += 1;
            self.shares[*seat].push(partition);
        }
    }

    /// Returns how many partitions it moved.
    ///
    /// The highest load only falls and the lowest only rises, so a member that has given never takes, nor the
    /// reverse, and each heap may keep its old load.
    fn even_out(&mut self, loads: &mut [usize]) -> usize {
        let mut heaviest: BinaryHeap<_> =
            self.seats(loads).filter(|&(_, seat)| !self.shares[seat].is_empty()).collect();
        let mut lightest: BinaryHeap<_> = self.seats(loads).map(Reverse).collect();
        let mut moved = 0;
        while let Some((high, giver)) = heaviest.pop()
            && let Some(Reverse((low, taker))) = lightest.pop()
            && high >= low + 2
        {
            let partition = self.shares[giver].pop().expect("only a member with a share is a giver");
            self.shares[taker].push(partition);
            (loads[self.pool.members[giver]], loads[self.pool.members[taker]]) = (high - 1, low + 1);
            heaviest.extend((!self.shares[giver].is_empty()).then_some((high - 1, giver)));
            lightest.push(Reverse((low + 1, taker)));
            moved += 1;
        }
        moved
    }

    /// Each member's load in all pools, and its seat in this one.
    fn seats(&self, loads: &[usize]) -> impl Iterator<Item = (usize, usize)> {
        self.pool.members.iter().enumerate().map(move |(seat, &member)| (loads[member], seat))
    }
}
