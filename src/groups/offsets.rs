//! Committing and reading offsets.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use logboom_raft::Image;
use logboom_raft::coordination::{CommittedOffset, CoordinationRecord, SlotState};
use logboom_storage::PartitionId;
use tokio::time::{Instant, timeout};

use super::{Groups, Identity, MAX_RECORD_BYTES, MAX_STRING_BYTES, QUORUM_TIMEOUT};

impl Groups {
    /// The longest metadata string that a committed offset may carry.
    pub fn max_offset_metadata_bytes(&self) -> usize {
        self.0.config.offset_metadata_max_bytes.min(MAX_STRING_BYTES)
    }

    /// Commits all of `offsets` or none, and returns once a quorum has them on disk.
    pub async fn commit(
        &self,
        group: &str,
        from: Identity<'_>,
        generation: i32,
        offsets: Vec<(PartitionId, CommittedOffset)>,
    ) -> Result<(), ResponseError> {
        check_size(&offsets)?;
        let (now, at) = (Instant::now(), self.wall_clock());
        let written = {
            let mut owned = self.owner_of(group)?;
            let slot = owned.slot;
            let group = match owned.touch(group) {
                Some((id, active)) => active.admit_commit(now, from, generation).map(|()| id.clone())?,
                None if generation < 0 => Arc::from(group),
                None if self.stored(slot).group(group).is_some() => return Err(ResponseError::UnknownMemberId),
                None => return Err(ResponseError::GroupIdNotFound),
            };
            self.write(&owned, CoordinationRecord::OffsetsCommitted { group, at, offsets })
        };
        written.await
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
    /// The state of the slot that holds `group`.
    pub fn slot_of(&self, group: &str) -> Result<SlotState, ResponseError> {
        let slot = self.groups.owner_of(group)?.slot;
        Ok(self.groups.stored(slot))
    }
}
