//! A group under either protocol, and the rules for when it changes from one to the other.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use logboom_raft::coordination::{CoordinationRecord, Generation, StoredGroup};
use logboom_storage::{PartitionId, Timestamp};
use tokio::time::Instant;
use tracing::{info, warn};

use super::classic::{Reply, Synced, answer};
use super::consumer::{Heartbeat, Receipt, Standing, Unstored};
use super::{
    Committer, Context, Identity, Join, Joined, MAX_RECORD_BYTES, Refusal, SyncRequest, Via, classic, consumer,
};

pub enum Group {
    Classic(classic::Group),
    Consumer(consumer::Group),
}

impl Group {
    /// The group as it was last stored. One that never had members is an empty classic one.
    pub fn restore(id: &Arc<str>, stored: Option<StoredGroup>, context: &Context) -> Group {
        if let Some(stored) = stored.filter(|stored| stored.is_consumer_group()) {
            return Group::Consumer(consumer::Group::restore(id.clone(), stored.facts(), context));
        }
        let none = Generation::default();
        let generation = stored.and_then(StoredGroup::generation).map_or(&none, |(generation, _)| generation);
        Group::Classic(classic::Group::restore(id.clone(), generation, context.now))
    }

    /// A join makes a classic group a consumer group, unless it is refused.
    pub fn consumer_heartbeat(&mut self, context: &Context, request: &Heartbeat) -> Result<Standing, Refusal> {
        let old = match self {
            Group::Consumer(group) => return group.heartbeat(context, request),
            Group::Classic(old) if request.is_join() => old,
            Group::Classic(old) => {
                let why = format!("There is no consumer group {}.", old.id());
                return Err(Refusal::new(ResponseError::GroupIdNotFound, why));
            }
        };
        let is_live = old.state() != classic::State::Empty;
        let mut group =
            if is_live { consumer::Group::upgrade(old, context)? } else { consumer::Group::new(old.id().clone()) };
        let standing = group.heartbeat(context, request)?;
        if is_live {
            info!(name: "group upgrades", group = ?old.id(), "a classic group became a consumer group");
        }
        old.dissolve();
        *self = Group::Consumer(group);
        Ok(standing)
    }

    /// A classic join begins a new classic group where a consumer group has ended.
    pub fn join(&mut self, context: &Context, join: Join, reply: Reply<Joined>) {
        if self.is_idle()
            && let Group::Consumer(group) = self
        {
            *self = Group::restore(&group.id().clone(), None, context);
        }
        match self {
            Group::Classic(group) => group.join(context.now, context.config, join, reply),
            Group::Consumer(group) => answer(Some(reply), group.classic_join(context, join)),
        }
    }

    pub fn sync(&mut self, context: &Context, request: SyncRequest, reply: Reply<Synced>) {
        match self {
            Group::Classic(group) => group.sync(context.now, request, reply),
            Group::Consumer(group) => answer(Some(reply), group.classic_sync(context, request)),
        }
    }

    pub fn heartbeat(&mut self, context: &Context, from: Identity, generation: i32) -> Result<(), ResponseError> {
        match self {
            Group::Classic(group) => group.heartbeat(context.now, from, generation),
            Group::Consumer(group) => group.classic_heartbeat(context, from, generation),
        }
    }

    pub fn leave(&mut self, context: &Context, leavers: &[Identity]) -> Vec<Result<(), ResponseError>> {
        match self {
            Group::Classic(group) => group.leave(context.now, leavers),
            Group::Consumer(group) => group.leave(context, leavers),
        }
    }

    /// Comes after every event.
    pub fn downgrade_if_due(&mut self, context: &Context) {
        if let Group::Consumer(group) = self
            && let Some(generation) = group.downgrade(context)
        {
            info!(name: "group downgrades", group = ?group.id(), "a consumer group became a classic group");
            *self = Group::Classic(classic::Group::take_over(group.id().clone(), &generation, context.now));
        }
    }

    /// The one check of who may commit offsets.
    pub fn admit_commit(
        &mut self,
        now: Instant,
        by: Committer,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ResponseError> {
        let is_transactional = by.via == Via::Transaction;
        match self {
            // A producer may know no more of its consumer than the group's id. Its own epoch fences it.
            _ if is_transactional && by.is_anonymous() => Ok(()),
            Group::Consumer(group) => group.admit_commit(by, partitions),
            Group::Classic(group) => match group.admit_commit(now, by.from, by.epoch) {
                Err(ResponseError::RebalanceInProgress) if is_transactional => Ok(()),
                verdict => verdict,
            },
        }
    }

    /// The names of the topics that the members read, if that can be told.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<Bytes>> {
        match self {
            Group::Classic(group) => group.subscribed_topics(),
            Group::Consumer(group) => Some(
                group.subscribed_topics().into_iter().map(|name| Bytes::copy_from_slice(name.as_bytes())).collect(),
            ),
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Group::Classic(group) => group.state() == classic::State::Empty,
            Group::Consumer(group) => group.is_empty(),
        }
    }

    /// Whether the stored state says all there is to know, so that this value can be dropped.
    pub fn is_idle(&self) -> bool {
        match self {
            Group::Classic(group) => group.is_idle(),
            Group::Consumer(group) => group.is_empty() && group.is_stored(),
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        match self {
            Group::Classic(group) => group.next_deadline(),
            Group::Consumer(group) => group.next_deadline(),
        }
    }

    pub fn expire(&mut self, context: &Context) {
        match self {
            Group::Classic(group) => group.expire(context.now),
            Group::Consumer(group) => group.expire(context),
        }
    }

    /// What a reply to this member must wait for. A classic group holds its replies back itself.
    pub fn receipt(&self, member_id: &str) -> Option<Receipt> {
        if let Group::Consumer(group) = self { group.receipt(member_id) } else { None }
    }

    /// The record to write, if any. Its outcome goes to [`Group::stored`], unless a later one is taken first.
    pub fn take_unstored(&mut self, now: Instant, at: Timestamp) -> Option<CoordinationRecord> {
        match self {
            Group::Consumer(group) => {
                let Unstored { afresh, facts } = group.take_unstored()?;
                Some(CoordinationRecord::ConsumerGroupChanged { group: group.id().clone(), at, afresh, facts })
            }
            Group::Classic(group) => {
                let generation = Arc::new(group.take_unstored()?);
                let (id, bytes) = (group.id().clone(), classic::weight(&generation));
                if bytes > MAX_RECORD_BYTES {
                    warn!(group = ?id, bytes, limit = MAX_RECORD_BYTES, "subscriptions and assignments are too large");
                    group.stored(now, Err(ResponseError::UnknownServerError));
                    return None;
                }
                Some(CoordinationRecord::GenerationStored { group: id, at, generation })
            }
        }
    }

    pub fn stored(&mut self, now: Instant, outcome: Result<(), ResponseError>) {
        match self {
            Group::Classic(group) => group.stored(now, outcome),
            Group::Consumer(group) => group.stored(now, outcome),
        }
    }
}
