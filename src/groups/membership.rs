//! The members' requests: each is checked, and handed to its group.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use parking_lot::MappedMutexGuard;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::classic::{Group, Reply, Synced};
use super::owned::OwnedSlot;
use super::{Groups, Identity, Join, Joined, MAX_RECORD_BYTES, MAX_STRING_BYTES, SyncRequest};

/// How much of a client or instance id a member id repeats.
const MAX_MEMBER_ID_PREFIX: usize = 1024;

impl Groups {
    /// A member id that no other client can guess. Tools show it, so it begins with a name that people know.
    pub fn new_member_id(&self, name: &str) -> Arc<str> {
        let uuid = uuid::Builder::from_random_bytes(self.0.env.random.next()).into_uuid();
        format!("{}-{uuid}", &name[..name.floor_char_boundary(MAX_MEMBER_ID_PREFIX)]).into()
    }

    /// Waits until the rebalance has gathered its members.
    pub async fn join(&self, group: &str, join: Join) -> Result<Joined, ResponseError> {
        let config = &self.0.config;
        if !(config.min_session_timeout..=config.max_session_timeout).contains(&join.profile.session_timeout) {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        if is_oversized(&join) {
            return Err(ResponseError::InvalidRequest);
        }
        self.park(group, |group, now, reply| group.join(now, config, join, reply)).await
    }

    /// Waits until the leader's assignment is stored.
    pub async fn sync(&self, group: &str, request: SyncRequest<'_>) -> Result<Synced, ResponseError> {
        self.park(group, |group, now, reply| group.sync(now, request, reply)).await
    }

    pub fn heartbeat(&self, group: &str, from: Identity, generation: i32) -> Result<(), ResponseError> {
        let mut owned = self.owner_of_named(group)?;
        let (_, group) = owned.touch(group).ok_or(ResponseError::UnknownMemberId)?;
        group.heartbeat(Instant::now(), from, generation)
    }

    /// Answers for each of `leavers`.
    pub fn leave(&self, group: &str, leavers: &[Identity]) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        Ok(self.owner_of_named(group)?.update(self, group, |group, now| group.leave(now, leavers)))
    }

    async fn park<T>(&self, id: &str, event: impl FnOnce(&mut Group, Instant, Reply<T>)) -> Result<T, ResponseError> {
        let (reply, answer) = oneshot::channel();
        self.owner_of_named(id)?.update(self, id, |group, now| event(group, now, reply));
        // A reply is dropped unanswered only along with its slot.
        answer.await.unwrap_or(Err(ResponseError::NotCoordinator))
    }

    /// The empty group id may hold offsets, for old clients' sake, but not members.
    fn owner_of_named(&self, group: &str) -> Result<MappedMutexGuard<'_, OwnedSlot>, ResponseError> {
        if group.is_empty() { Err(ResponseError::InvalidGroupId) } else { self.owner_of(group) }
    }
}

/// Whether something in a join could not be stored, or passed on to the other members.
fn is_oversized(join: &Join) -> bool {
    let names = join.protocols.iter().map(|protocol| &protocol.name);
    let mut texts = names.chain([&join.protocol_type]).chain(&join.profile.instance_id);
    texts.any(|text| text.len() > MAX_STRING_BYTES)
        || join.protocols.iter().any(|protocol| protocol.metadata.len() > MAX_RECORD_BYTES)
}
