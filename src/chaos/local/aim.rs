//! Turns a fault's roles, such as "the leader", into the nodes that have them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use logboom_client::TopicPartition;
use rand::Rng;
use rand::seq::IteratorRandom;

use super::cuts::Party;
use super::watch::{Placement, View};
use crate::chaos::scenario::{Fault, Pick, Target, Which};

pub struct Aim<'a> {
    pub nodes: i32,
    pub running: BTreeSet<i32>,
    pub view: &'a View,
    /// What "partition 2" is a partition of. Without one, it is the first topic.
    pub topic: Option<&'a str>,
}

impl Aim<'_> {
    /// The parties in each of the fault's targets. No party is in two.
    pub fn sides(&self, fault: &Fault, random: &mut impl Rng) -> Result<Vec<BTreeSet<Party>>> {
        let targets = (0..).zip(fault.targets());
        let mut picks: Vec<_> =
            targets.flat_map(|(side, target)| target.0.iter().map(move |pick| (side, pick))).collect();
        // The freer the choice, the later it is made.
        picks.sort_by_key(|(_, pick)| match pick {
            Pick::Follower(_) => 1,
            Pick::Any | Pick::Minority => 2,
            Pick::All | Pick::Rest => 3,
            _ => 0,
        });

        let mut sides = vec![BTreeSet::new(); fault.targets().len()];
        for (side, pick) in picks {
            let is_free = |&node: &i32| !sides.iter().any(|side| side.contains(&Party::Node(node)));
            let free: Vec<i32> = (1..=self.nodes).filter(is_free).collect();
            let nodes = match pick {
                Pick::Node(node) => vec![*node],
                Pick::Controller => vec![self.view.controller.context("there is no controller now")?],
                Pick::Leader(which) => {
                    let (name, placement) = self.partition(which)?;
                    vec![placement.leader.with_context(|| format!("{name} has no leader now"))?]
                }
                Pick::Follower(which) => {
                    let (_, Placement { leader, replicas, .. }) = self.partition(which)?;
                    let follows = |node: &i32| replicas.contains(node) && Some(*node) != *leader;
                    self.choose(free.into_iter().filter(follows).collect(), 1, random)
                }
                Pick::Any => self.choose(free, 1, random),
                Pick::Minority => {
                    let largest = (self.nodes as usize - 1) / 2;
                    self.choose(free, largest.saturating_sub(sides[side].len()), random)
                }
                Pick::All | Pick::Rest => free,
                Pick::Clients => {
                    sides[side].insert(Party::Clients);
                    continue;
                }
            };
            ensure!(!nodes.is_empty() || !sides[side].is_empty(), "no node is left to be {pick}");
            sides[side].extend(nodes.into_iter().map(Party::Node));
        }
        if let [first, second] = &sides[..] {
            ensure!(first.is_disjoint(second), "{} is on both sides", as_target(first.intersection(second)));
        }
        Ok(sides)
    }

    /// Of those that run, if enough do.
    fn choose(&self, candidates: Vec<i32>, count: usize, random: &mut impl Rng) -> Vec<i32> {
        let running: Vec<i32> = candidates.iter().copied().filter(|node| self.running.contains(node)).collect();
        if running.len() >= count { running } else { candidates }.into_iter().choose_multiple(random, count)
    }

    fn partition(&self, which: &Which) -> Result<(&TopicPartition, &Placement)> {
        let partitions = &self.view.partitions;
        let (first, _) = partitions.first_key_value().context("no node tells of any topic")?;
        let find = |topic: &str, index| partitions.get_key_value(&TopicPartition::new(topic, index));
        let found = match which {
            Which::Index(index) => find(self.topic.unwrap_or(&first.topic), *index),
            Which::Named(name) => {
                let indexed = name.rsplit_once('-').and_then(|(topic, index)| find(topic, index.parse().ok()?));
                indexed.or_else(|| find(name, 0))
            }
        };
        found.with_context(|| format!("there is no {which}; name a partition such as {first}"))
    }
}

pub fn as_target<'a>(parties: impl IntoIterator<Item = &'a Party>) -> Target {
    let pick = |party: &Party| if let Party::Node(node) = *party { Pick::Node(node) } else { Pick::Clients };
    Target(parties.into_iter().map(pick).collect())
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    /// Of five nodes, node 1 controls and node 4 is down.
    fn aimed(fault: &str) -> String {
        let placed = |leader, replicas: [i32; 3]| Placement { leader, replicas: replicas.into(), isr: replicas.into() };
        let partitions = [
            (TopicPartition::new("a-1", 0), placed(Some(2), [2, 3, 4])),
            (TopicPartition::new("b", 0), placed(None, [1, 2, 3])),
            (TopicPartition::new("b", 1), placed(Some(1), [1, 4, 5])),
        ];
        let view = View { controller: Some(1), partitions: partitions.into(), ..View::default() };
        let aim = Aim { nodes: 5, running: [1, 2, 3, 5].into(), view: &view, topic: None };
        let fault: Fault = fault.parse().unwrap();
        match aim.sides(&fault, &mut StdRng::seed_from_u64(0)) {
            Ok(sides) => fault.worded(|side| as_target(&sides[side]).to_string()),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn roles_become_nodes_or_a_reason_why_not() {
        for (fault, expected) in [
            ("kill the leader and a follower", "kill nodes 2 and 3"),
            ("kill the leader of a-1 and a follower of b-1", "kill nodes 2 and 5"),
            ("cut from the rest to the controller", "cut from nodes 2, 3, 4 and 5 to node 1"),
            ("cut a minority with the controller from 2 and 3", "cut nodes 1 and 5 from nodes 2 and 3"),
            ("cut the clients from all nodes", "cut the clients from nodes 1, 2, 3, 4 and 5"),
            ("kill the leader of b", "b-0 has no leader now"),
            ("kill the leader of c", "there is no c; name a partition such as a-1-0"),
            ("cut the controller from the leader of b-1", "node 1 is on both sides"),
            ("cut 1 2 3 4 5", "no node is left to be the rest"),
        ] {
            assert_eq!(aimed(fault), expected);
        }
    }
}
