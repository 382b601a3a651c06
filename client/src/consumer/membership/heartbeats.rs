//! A membership under KIP-848, where one request joins, stays and leaves.
//!
//! A reply may bring a new [`Target`], which the caller works towards in its polls: first it gives up, then it takes
//! on. The coordinator hands a partition to another member as soon as a heartbeat leaves it out. So heartbeats list
//! every partition that the caller has, or could take on before the reply comes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use tokio::time::Instant;
use uuid::Uuid;

use super::{Membership, Partitions, Phase};
use crate::client::millis;
use crate::consumer::Rebalance;
use crate::{Error, Metadata, TopicPartition, text};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// A static member's partitions then wait for it until its session ends.
const LEAVING_FOR_A_WHILE: i32 = -2;

type ById = BTreeMap<Uuid, BTreeSet<i32>>;

#[derive(Default)]
pub(super) struct Target {
    assigned: ById,
    /// Of the topics that are assigned or still held, as far as metadata has told.
    ids: BTreeMap<String, Uuid>,
    /// What the caller was last granted of it.
    share: Option<Partitions>,
}

impl Membership {
    /// Takes the place of any topics that were subscribed to by name.
    pub fn subscribe_matching(&mut self, pattern: String) {
        (self.topics, self.pattern, self.has_news) = (Some(BTreeSet::new()), Some(pattern), true);
        self.follow_target();
    }

    /// Whether a topic is assigned that metadata has not named yet.
    pub fn lacks_names(&self) -> bool {
        self.target.as_ref().is_some_and(|target| {
            let named: BTreeSet<_> = target.ids.values().collect();
            target.assigned.keys().any(|id| !named.contains(id))
        })
    }

    /// Whether a heartbeat is due ahead of its time.
    pub(super) fn must_report(&self) -> bool {
        self.has_news && !self.config.is_classic() && matches!(self.phase, Phase::Stable)
    }

    /// Says only who it is from, unless something has changed or the last one may have been lost.
    pub(super) fn consumer_heartbeat(&mut self) -> ConsumerGroupHeartbeatRequest {
        let is_joining = matches!(self.phase, Phase::Joining);
        let request = self.bare_heartbeat(if is_joining { JOINING } else { self.member.generation });
        if !std::mem::take(&mut self.has_news) && !is_joining {
            return request;
        }
        let claimed = self.claimed().into_iter().map(|(id, indexes)| {
            TopicPartitions::default().with_topic_id(id).with_partitions(indexes.into_iter().collect())
        });
        request
            .with_rack_id(self.config.rack.as_deref().map(text))
            .with_rebalance_timeout_ms(millis(self.config.max_poll_interval))
            .with_subscribed_topic_names(Some(self.topics().map(|topic| text(topic)).collect()))
            // Left out, it would stay what it was, even for the former self of a static member.
            .with_subscribed_topic_regex(Some(text(self.pattern.as_deref().unwrap_or_default())))
            .with_server_assignor(self.config.remote_assignor.as_deref().map(text))
            .with_topic_partitions(Some(claimed.collect()))
    }

    pub(super) fn last_heartbeat(&self) -> ConsumerGroupHeartbeatRequest {
        self.bare_heartbeat(if self.member.instance_id.is_some() { LEAVING_FOR_A_WHILE } else { LEAVING })
    }

    fn bare_heartbeat(&self, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(&self.member.group))
            .with_member_id(text(&self.member.id))
            .with_instance_id(self.member.instance_id.as_deref().map(text))
            .with_member_epoch(epoch)
    }

    /// Returns the error if the heartbeat is worth repeating after a pause.
    pub fn on_consumer_heartbeat(
        &mut self,
        reply: Result<ConsumerGroupHeartbeatResponse, Error>,
        metadata: &Metadata,
        now: Instant,
    ) -> Result<(), Error> {
        let checked =
            reply.and_then(|reply| Error::check(reply.error_code, reply.error_message.as_ref()).map(|()| reply));
        let reply = match checked {
            Ok(reply) => reply,
            Err(error) => {
                // If the lost reply had a new epoch, only the list of partitions gets the old one accepted.
                self.has_news = true;
                return self.on_error(error);
            }
        };
        (self.phase, self.member.generation) = (Phase::Stable, reply.member_epoch);
        self.heartbeat_at = now + Duration::from_millis(reply.heartbeat_interval_ms.max(1) as u64);
        if let Some(assignment) = reply.assignment {
            let topics = assignment.topic_partitions.into_iter();
            let assigned: ById = topics.map(|topic| (topic.topic_id, topic.partitions.into_iter().collect())).collect();
            let target = self.target.get_or_insert_default();
            self.has_news |= target.assigned != assigned;
            target.assigned = assigned;
        }
        self.learn_names(metadata);
        Ok(())
    }

    pub(super) fn learn_names(&mut self, metadata: &Metadata) {
        let held: BTreeSet<String> = self.held().map(|partition| partition.topic.clone()).collect();
        let Some(Target { assigned, ids, .. }) = &mut self.target else { return };
        ids.retain(|name, id| assigned.contains_key(id) || held.contains(name));
        let named = metadata.topics.iter().filter(|(_, topic)| assigned.contains_key(&topic.id));
        ids.extend(named.map(|(name, topic)| (name.clone(), topic.id)));
        self.follow_target();
    }

    /// Grants the caller as much of the target as has a name and is still wanted.
    pub(super) fn follow_target(&mut self) {
        let Some(target) = &mut self.target else { return };
        let has_pattern = self.pattern.as_ref().is_some_and(|pattern| !pattern.is_empty());
        let is_wanted = |name| has_pattern || self.topics.as_ref().is_some_and(|topics| topics.contains(name));
        let mut share = Partitions::new();
        for (name, id) in target.ids.iter().filter(|&(name, _)| is_wanted(name)) {
            share.extend(target.assigned.get(id).into_iter().flatten().map(|&index| TopicPartition::new(name, index)));
        }
        if target.share.as_ref() != Some(&share) {
            (self.granted, target.share) = (Some(share.clone()), Some(share));
        }
    }

    /// What the caller owns, or is in the act of taking on.
    fn held(&self) -> impl Iterator<Item = &TopicPartition> {
        let arriving = if let Some(Rebalance::Assigned(added)) = &self.duty { &added[..] } else { &[] };
        self.owned.iter().chain(arriving)
    }

    fn claimed(&self) -> ById {
        let Some(Target { assigned, ids, .. }) = &self.target else { return ById::new() };
        let mut claimed = assigned.clone();
        for partition in self.held() {
            if let Some(&id) = ids.get(&partition.topic) {
                claimed.entry(id).or_default().insert(partition.index);
            }
        }
        claimed
    }
}
