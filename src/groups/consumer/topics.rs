//! The cluster's topics, and those that a subscription comes to.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use logboom_raft::Image;
use logboom_raft::cluster::OFFSETS_TOPIC_ID;
use logboom_raft::coordination::Subscription;
use logboom_storage::{PartitionId, TopicId};
use tracing::warn;

use super::pattern;

/// Each topic's id and size. Unlike the image, it does not change with every leader and ISR. A copy is free.
#[derive(Clone, Default)]
pub struct Catalog {
    topics: OrdMap<Arc<str>, (TopicId, i32)>,
    version: u64,
}

impl Catalog {
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Moves from the topics of `older` to those of `image`.
    pub fn follow(&mut self, older: &Image, image: &Image) {
        let mut delta = image.changes_since(older);
        delta.deleted.iter().for_each(|topic| self.set(&topic.name, None));
        delta.changed.dedup_by_key(|(topic, _)| topic.id);
        for topic in delta.changed.into_iter().map(|(topic, _)| topic).chain(image.topic(OFFSETS_TOPIC_ID)) {
            self.set(&topic.name, Some((topic.id, topic.partitions.len() as i32)));
        }
    }

    pub(super) fn set(&mut self, name: &Arc<str>, topic: Option<(TopicId, i32)>) {
        if self.topics.get(name) != topic.as_ref() {
            self.version += 1;
            match topic {
                Some(topic) => self.topics.insert(name.clone(), topic),
                None => self.topics.remove(name),
            };
        }
    }

    pub(super) fn partition(&self, topic: &str, index: i32) -> Option<PartitionId> {
        let &(topic, size) = self.topics.get(topic)?;
        (0..size).contains(&index).then_some(PartitionId { topic, index })
    }

    pub(super) fn look_up(&self, subscription: &Subscription) -> Arc<Topics> {
        let pattern = Some(&subscription.pattern).filter(|pattern| !pattern.is_empty()).and_then(|pattern| {
            pattern::compile(pattern).inspect_err(|why| warn!(?pattern, why, "a stored pattern matches nothing")).ok()
        });
        let matched = (pattern.iter())
            .flat_map(|pattern| self.topics.iter().filter(move |(name, _)| pattern.is_match(name.as_bytes())));
        let named = subscription.names.iter().filter_map(|name| self.topics.get_key_value(name));
        let by_id: BTreeMap<_, _> =
            named.chain(matched).map(|(name, &(id, size))| (id, (name.clone(), size))).collect();
        let hash = by_id.iter().fold(0, |hash, (id, (_, size))| {
            crc32c::crc32c_append(crc32c::crc32c_append(hash, id.0.as_bytes()), &size.to_be_bytes())
        });
        Arc::new(Topics { by_id, hash })
    }
}

/// The topics that exist of those that a member subscribes to.
#[derive(Default)]
pub struct Topics {
    by_id: BTreeMap<TopicId, (Arc<str>, i32)>,
    hash: u32,
}

impl Topics {
    /// Each with its number of partitions.
    pub fn sizes(&self) -> impl Iterator<Item = (TopicId, i32)> {
        self.by_id.iter().map(|(id, (_, size))| (*id, *size))
    }

    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.by_id.values().map(|(name, _)| name)
    }

    pub fn name(&self, topic: TopicId) -> Option<&str> {
        self.by_id.get(&topic).map(|(name, _)| &**name)
    }

    pub fn hash(&self) -> u32 {
        self.hash
    }
}
