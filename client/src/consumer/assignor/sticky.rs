//! The sticky assignors.
//!
//! Members keep what they had. What nobody had goes to whoever has least. Then partitions move, one at a time, until
//! no member could pass one to a member that has at least two fewer.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut, Bytes};

use super::{PartitionCounts, Share, subscribers};
use crate::TopicPartition;
use crate::consumer::protocol::{Subscription, gather};

/// What a member says it had, and in which generation.
type Claim = (i32, Share);

/// These members have let go of everything, and remember their shares in their user data.
pub(super) fn eager(members: &[&Subscription], topics: &PartitionCounts) -> Vec<Share> {
    let claim = |member: &&Subscription| member.user_data.as_deref().and_then(decode_memory).unwrap_or_default();
    let claims: Vec<_> = members.iter().map(claim).collect();
    share_out(members, topics, &owners(&claims))
}

/// These members are still reading. A partition that moves goes to nobody at first: its owner lets go and joins again,
/// and the next round hands it on.
pub(super) fn cooperative(members: &[&Subscription], topics: &PartitionCounts) -> Vec<Share> {
    let claim = |member: &&Subscription| {
        let generation = member.generation.or_else(|| member.user_data.as_deref()?.try_get_i32().ok());
        (generation.unwrap_or(-1), member.owned.clone())
    };
    let claims: Vec<_> = members.iter().map(claim).collect();
    let owners = owners(&claims);
    let mut shares = share_out(members, topics, &owners);
    for (member, share) in shares.iter_mut().enumerate() {
        share.retain(|partition| owners.get(partition).is_none_or(|&owner| owner == Some(member)));
    }
    shares
}

/// For each claimed partition, the member with the latest claim. It is `None` if two are equally late.
type Owners<'a> = BTreeMap<&'a TopicPartition, Option<usize>>;

fn owners(claims: &[Claim]) -> Owners<'_> {
    let mut latest = BTreeMap::new();
    for (member, (generation, share)) in claims.iter().enumerate() {
        for partition in share {
            let known = latest.entry(partition).or_insert((i64::MIN, None));
            match i64::from(*generation).cmp(&known.0) {
                Ordering::Greater => *known = ((*generation).into(), Some(member)),
                Ordering::Equal => known.1 = None,
                Ordering::Less => {}
            }
        }
    }
    latest.into_iter().map(|(partition, (_, owner))| (partition, owner)).collect()
}

fn share_out(members: &[&Subscription], topics: &PartitionCounts, owners: &Owners<'_>) -> Vec<Share> {
    let mut hands = vec![Hand::default(); members.len()];
    let mut unowned = Vec::new();
    for (topic, &count) in topics {
        let (subscribers, mut indexes) = (subscribers(members, topic), Vec::new());
        for index in 0..count {
            match owners.get(&TopicPartition::new(topic, index)) {
                Some(&Some(owner)) if members[owner].topics.contains(topic) => hands[owner].add(topic, index, true),
                _ => indexes.push(index),
            }
        }
        unowned.push((subscribers, topic, indexes));
    }
    // Topics with the fewest takers go first, while those still have room.
    unowned.sort_by_key(|(subscribers, ..)| subscribers.len());
    for (subscribers, topic, indexes) in unowned {
        let mut by_load: BTreeSet<_> = subscribers.into_iter().map(|member| (hands[member].load, member)).collect();
        for index in indexes {
            let Some((load, member)) = by_load.pop_first() else { break };
            hands[member].add(topic, index, false);
            by_load.insert((load + 1, member));
        }
    }
    // Each move lowers the sum of the squares of the loads, so this ends.
    while let Some((giver, taker, topic)) = next_move(members, &hands) {
        let index = hands[giver].remove(topic);
        let returns = owners.get(&TopicPartition::new(topic, index)) == Some(&Some(taker));
        hands[taker].add(topic, index, returns);
    }
    hands.into_iter().map(Hand::into_share).collect()
}

/// From the busiest member that can shed load, to the idlest that can take it.
fn next_move<'a>(members: &[&Subscription], hands: &[Hand<'a>]) -> Option<(usize, usize, &'a str)> {
    let mut by_load: Vec<_> = (0..hands.len()).collect();
    by_load.sort_by_key(|&member| hands[member].load);
    by_load.iter().rev().find_map(|&giver| {
        by_load.iter().take_while(|&&taker| hands[taker].load + 1 < hands[giver].load).find_map(|&taker| {
            let wanted = hands[giver].topics.iter().filter(|(topic, _)| members[taker].topics.contains(**topic));
            // What the giver never had is free to move. After that, spread each topic.
            let (topic, _) = wanted.min_by_key(|(topic, held)| {
                let taker_has = hands[taker].topics.get(*topic).map_or(0, BTreeSet::len);
                (held.first().map(|&(kept, _)| kept), taker_has, Reverse(held.len()))
            })?;
            Some((giver, taker, *topic))
        })
    })
}

/// One member's share in the making.
#[derive(Clone, Default)]
struct Hand<'a> {
    /// Each partition's index, after whether the member had it before. No topic's set is empty.
    topics: BTreeMap<&'a str, BTreeSet<(bool, i32)>>,
    load: usize,
}

impl<'a> Hand<'a> {
    fn add(&mut self, topic: &'a str, index: i32, kept: bool) {
        self.topics.entry(topic).or_default().insert((kept, index));
        self.load += 1;
    }

    fn remove(&mut self, topic: &'a str) -> i32 {
        let held = self.topics.entry(topic).or_default();
        let (_, index) = held.pop_first().expect("a move names a topic that the giver has");
        if held.is_empty() {
            self.topics.remove(topic);
        }
        self.load -= 1;
        index
    }

    fn into_share(self) -> Share {
        let topics = self.topics.into_iter();
        topics
            .flat_map(|(topic, held)| held.into_iter().map(move |(_, index)| TopicPartition::new(topic, index)))
            .collect()
    }
}

/// An array of topics, each with an array of indexes, and then the generation. There is no version number.
pub(super) fn encode_memory(generation: i32, share: &Share) -> Bytes {
    let (topics, mut bytes) = (gather(share), Vec::new());
    bytes.put_i32(topics.len() as i32);
    for (topic, indexes) in topics {
        bytes.put_i16(topic.len() as i16);
        bytes.put_slice(topic.as_bytes());
        bytes.put_i32(indexes.len() as i32);
        indexes.into_iter().for_each(|index| bytes.put_i32(index));
    }
    bytes.put_i32(generation);
    bytes.into()
}

/// Members older than Kafka 2.3 leave the generation out.
fn decode_memory(mut bytes: &[u8]) -> Option<Claim> {
    let mut share = Share::new();
    for _ in 0..bytes.try_get_i32().ok()? {
        let length = bytes.try_get_u16().ok()?;
        let topic = str::from_utf8(bytes.split_off(..usize::from(length))?).ok()?;
        for _ in 0..bytes.try_get_i32().ok()? {
            share.insert(TopicPartition::new(topic, bytes.try_get_i32().ok()?));
        }
    }
    Some((bytes.try_get_i32().unwrap_or(-1), share))
}
