//! Committing and reading offsets.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use logboom_raft::Image;
use logboom_raft::coordination::{CommittedOffset, CoordinationRecord, SlotState};
use logboom_storage::PartitionId;
use tokio::time::{Instant, timeout};

use super::group::Group;
use super::owned::OwnedSlot;
use super::{Committer, Groups, MAX_RECORD_BYTES, MAX_STRING_BYTES, QUORUM_TIMEOUT};

impl Groups {
    /// The longest metadata string that a committed offset may carry.
    pub fn max_offset_metadata_bytes(&self) -> usize {
        self.0.config.offset_metadata_max_bytes.min(MAX_STRING_BYTES)
    }

    /// Commits all of `offsets` or none, and returns once a quorum has them on disk.
    pub async fn commit(
        &self,
        group: &str,
        by: Committer<'_>,
        offsets: Vec<(PartitionId, CommittedOffset)>,
    ) -> Result<(), ResponseError> {
        check_size(&offsets)?;
        let at = self.wall_clock();
        let written = {
            let mut owned = self.owner_of(group)?;
            let group = self.admit_commit(&mut owned, group, by, &offsets)?;
            self.write(&owned, CoordinationRecord::OffsetsCommitted { group, at, offsets })
        };
        written.await
    }

    /// Returns the group's id if the commit may go ahead. It must then be queued before the slot is unlocked.
    pub(super) fn admit_commit(
        &self,
        owned: &mut OwnedSlot,
        group: &str,
        by: Committer,
        offsets: &[(PartitionId, CommittedOffset)],
    ) -> Result<Arc<str>, ResponseError> {
        let (slot, partitions) = (owned.slot, offsets.iter().map(|(partition, _)| *partition));
        match owned.touch(group) {
            Some((id, active)) => active.admit_commit(Instant::now(), by, partitions).map(|()| id.clone()),
            None if by.epoch < 0 => Ok(group.into()),
            None if self.stored(slot).group(group).is_some() => Err(ResponseError::UnknownMemberId),
            None => Err(ResponseError::GroupIdNotFound),
        }
    }

    /// Waits until this node has replayed every commit that was acknowledged before the call, by any owner.
    ///
    /// Without it, an owner that was deposed unawares would give an old offset, and the consumer would read again
    /// what another has handled.
    pub async fn catch_up(&self) -> Result<CaughtUp<'_>, ResponseError> {
        match timeout(QUORUM_TIMEOUT, self.0.quorum.read_barrier()).await {
            Ok(Ok(())) => Ok(CaughtUp { groups: self, image: self.0.quorum.images().borrow().clone() }),
            Ok(Err(_)) | Err(_) => Err(ResponseError::CoordinatorNotAvailable),
        }
    }
}

pub(super) fn check_size(offsets: &[(PartitionId, CommittedOffset)]) -> Result<(), ResponseError> {
    let metadata_bytes: usize = offsets.iter().map(|(_, committed)| committed.metadata.len()).sum();
    let fits = size_of_val(offsets) + metadata_bytes <= MAX_RECORD_BYTES;
    fits.then_some(()).ok_or(ResponseError::InvalidCommitOffsetSize)
}

/// The only way to read offsets.
pub struct CaughtUp<'a> {
    groups: &'a Groups,
    /// For finding topics. An older image might lack one, and its offsets would seem never to have been committed.
    pub image: Arc<Image>,
}

impl CaughtUp<'_> {
    /// A reader that says which member of a consumer group it is must be that member, at its epoch.
    pub fn admit(&self, group: &str, member_id: Option<&str>, epoch: i32) -> Result<(), ResponseError> {
        if member_id.is_none() && epoch < 0 {
            return Ok(());
        }
        let verdict = self.groups.inspect(&*self.groups.owner_of(group)?, group, |group| match group {
            Group::Classic(_) => Ok(()),
            Group::Consumer(group) => group.admit_fetch(member_id.unwrap_or_default(), epoch),
        });
        verdict.unwrap_or(Ok(()))
    }

    /// The state of the slot that holds `group`.
    pub fn slot_of(&self, group: &str) -> Result<SlotState, ResponseError> {
        let slot = self.groups.owner_of(group)?.slot;
        Ok(self.groups.stored(slot))
    }
}
