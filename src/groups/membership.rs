//! The members' requests: each is checked, and handed to its group.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::classic::{Reply, Synced, answer};
use super::consumer::{Receipt, Standing};
use super::group::Group;
use super::{
    Context, Groups, Heartbeat, Identity, Join, Joined, MAX_RECORD_BYTES, MAX_STRING_BYTES, QUORUM_TIMEOUT, Refusal,
    SyncRequest,
};

/// How much of a client or instance id a member id repeats.
const MAX_MEMBER_ID_PREFIX: usize = 1024;

impl Groups {
    /// A member id that no other client can guess. Tools show it, so it begins with a name that people know.
    pub fn new_member_id(&self, name: &str) -> Arc<str> {
        let uuid = uuid::Builder::from_random_bytes(self.0.env.random.next()).into_uuid();
        format!("{}-{uuid}", &name[..name.floor_char_boundary(MAX_MEMBER_ID_PREFIX)]).into()
    }

    /// Answers once all that the answer tells is stored. One that tells nothing new needs no quorum.
    pub async fn consumer_heartbeat(&self, group: &str, request: &Heartbeat<'_>) -> Result<Standing, Refusal> {
        self.check_consumer_protocol()?;
        request.check(group, &self.0.config.consumer)?;
        let (standing, receipt) = self.owner_of(group)?.update(self, group, |group, context| {
            group.consumer_heartbeat(context, request).map(|standing| (standing, group.receipt(request.from.member_id)))
        })?;
        until_stored(receipt).await?;
        Ok(standing)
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
        let member_id = join.member_id.clone();
        self.park(group, &member_id, |group, context, reply| group.join(context, join, reply)).await
    }

    /// Waits until the assignment is stored.
    pub async fn sync(&self, group: &str, request: SyncRequest<'_>) -> Result<Synced, ResponseError> {
        self.park(group, request.from.member_id, |group, context, reply| group.sync(context, request, reply)).await
    }

    pub fn heartbeat(&self, id: &str, from: Identity, generation: i32) -> Result<(), ResponseError> {
        let mut owned = self.owner_of_named(id)?;
        if let (_, Group::Classic(group)) = owned.touch(id).ok_or(ResponseError::UnknownMemberId)? {
            return group.heartbeat(Instant::now(), from, generation);
        }
        owned.update(self, id, |group, context| group.heartbeat(context, from, generation))
    }

    /// Answers for each of `leavers`.
    pub async fn leave(
        &self,
        group: &str,
        leavers: &[Identity<'_>],
    ) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        let event =
            |group: &mut Group, context: &Context, reply| answer(Some(reply), Ok(group.leave(context, leavers)));
        // No member has the empty id, so the reply waits for every change.
        self.park(group, "", event).await
    }

    async fn park<T>(
        &self,
        id: &str,
        member_id: &str,
        event: impl FnOnce(&mut Group, &Context, Reply<T>),
    ) -> Result<T, ResponseError> {
        let (reply, answer) = oneshot::channel();
        let receipt = self.owner_of_named(id)?.update(self, id, |group, context| {
            event(group, context, reply);
            group.receipt(member_id)
        });
        // A reply is dropped unanswered only along with its slot.
        let answer = answer.await.unwrap_or(Err(ResponseError::NotCoordinator))?;
        until_stored(receipt).await.map(|()| answer)
    }
}

async fn until_stored(receipt: Option<Receipt>) -> Result<(), ResponseError> {
    let Some(receipt) = receipt else { return Ok(()) };
    timeout(QUORUM_TIMEOUT, receipt.wait()).await.unwrap_or(Err(ResponseError::CoordinatorNotAvailable))
}

/// Whether something in a join could not be stored, or passed on to the other members.
fn is_oversized(join: &Join) -> bool {
    let names = join.protocols.iter().map(|protocol| &protocol.name);
    let mut texts = names.chain([&join.protocol_type, &join.member_id]).chain(&join.profile.instance_id);
    texts.any(|text| text.len() > MAX_STRING_BYTES)
        || join.protocols.iter().map(|protocol| protocol.metadata.len()).sum::<usize>() > MAX_RECORD_BYTES
}
