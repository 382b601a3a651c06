//! How the leader of a group shares out the partitions.

mod sticky;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use bytes::Bytes;

use super::protocol::Subscription;
use crate::TopicPartition;

/// Each can share a group with Java's assignor of the same name, whichever side leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    /// Cuts each topic into runs, so that partitions of the same number go to the same member.
    Range,
    /// Deals out all partitions in turn.
    RoundRobin,
    /// Evens out the load, and moves as few partitions as it can.
    Sticky,
    /// Like `Sticky`, and members go on reading what does not move (KIP-429).
    CooperativeSticky,
}

/// A member, as the leader sees it.
#[derive(Clone, Debug, Default)]
pub(super) struct Candidate {
    pub id: String,
    pub instance_id: Option<String>,
    pub subscription: Subscription,
}

/// How many partitions each topic has.
pub(super) type PartitionCounts = BTreeMap<String, i32>;
type Share = BTreeSet<TopicPartition>;

impl Assignor {
    const ALL: [Assignor; 4] = [Assignor::Range, Assignor::RoundRobin, Assignor::Sticky, Assignor::CooperativeSticky];

    /// As groups know it.
    pub fn name(self) -> &'static str {
        match self {
            Assignor::Range => "range",
            Assignor::RoundRobin => "roundrobin",
            Assignor::Sticky => "sticky",
            Assignor::CooperativeSticky => "cooperative-sticky",
        }
    }

    /// What a member adds to its subscription, given what it was last assigned and in which generation.
    pub(super) fn user_data(self, last: Option<&(i32, Share)>) -> Option<Bytes> {
        match self {
            Assignor::Range | Assignor::RoundRobin => None,
            Assignor::Sticky => last.map(|(generation, share)| sticky::encode_memory(*generation, share)),
            Assignor::CooperativeSticky => Some(last.map_or(-1, |last| last.0).to_be_bytes().to_vec().into()),
        }
    }

    /// Each member's id and share.
    pub(super) fn assign(self, mut members: Vec<Candidate>, topics: &PartitionCounts) -> BTreeMap<String, Share> {
        // Static members come first, in an order that outlasts their restarts.
        members.sort_by_cached_key(|it| (it.instance_id.is_none(), it.instance_id.clone(), it.id.clone()));
        let subscriptions: Vec<_> = members.iter().map(|member| &member.subscription).collect();
        let shares = match self {
            Assignor::Range => range(&subscriptions, topics),
            Assignor::RoundRobin => round_robin(&subscriptions, topics),
            Assignor::Sticky => sticky::eager(&subscriptions, topics),
            Assignor::CooperativeSticky => sticky::cooperative(&subscriptions, topics),
        };
        members.into_iter().map(|member| member.id).zip(shares).collect()
    }
}

/// Takes the name that groups use, or that of Java's class.
impl FromStr for Assignor {
    type Err = String;

    fn from_str(text: &str) -> Result<Assignor, String> {
        let class = text.strip_prefix("org.apache.kafka.clients.consumer.").unwrap_or(text);
        let named = |assignor: &Assignor| assignor.name() == text || format!("{assignor:?}Assignor") == class;
        Assignor::ALL.into_iter().find(named).ok_or_else(|| {
            let names = Assignor::ALL.map(Assignor::name).join(", ");
            format!("{text:?} is not an assignor; use {names}, or the name of Java's class for one")
        })
    }
}

/// The positions among `members` of those that want the topic.
fn subscribers(members: &[&Subscription], topic: &str) -> Vec<usize> {
    (0..members.len()).filter(|&member| members[member].topics.contains(topic)).collect()
}

fn range(members: &[&Subscription], topics: &PartitionCounts) -> Vec<Share> {
    let mut shares = vec![Share::new(); members.len()];
    for (topic, &count) in topics {
        let subscribers = subscribers(members, topic);
        let mut partitions = (0..count).map(|index| TopicPartition::new(topic, index));
        for (served, &member) in subscribers.iter().enumerate() {
            let run = partitions.len().div_ceil(subscribers.len() - served);
            shares[member].extend(partitions.by_ref().take(run));
        }
    }
    shares
}

fn round_robin(members: &[&Subscription], topics: &PartitionCounts) -> Vec<Share> {
    let mut shares = vec![Share::new(); members.len()];
    let mut turn = 0;
    for (topic, &count) in topics {
        let subscribers = subscribers(members, topic);
        let from_turn = subscribers.iter().cycle().skip(subscribers.partition_point(|&member| member < turn));
        for (index, &member) in (0..count).zip(from_turn) {
            shares[member].insert(TopicPartition::new(topic, index));
            turn = member + 1;
        }
    }
    shares
}
