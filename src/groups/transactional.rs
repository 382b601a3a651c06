//! Offsets that are committed inside a transaction. They are pending until the entry that ends it.

use kafka_protocol::ResponseError;
use logboom_raft::coordination::{CommittedOffset, CoordinationRecord, InTransaction};
use logboom_storage::PartitionId;
use tokio::time::Instant;

use super::offsets::check_size;
use super::{Groups, Identity};

impl Groups {
    pub fn check_coordinates(&self, group: &str) -> Result<(), ResponseError> {
        self.owner_of(group).map(drop)
    }

    /// Like any commit, it lands before the generation that would fence it. So whoever takes a partition over finds
    /// its offset pending, and waits (KIP-447).
    pub async fn commit_within(
        &self,
        within: InTransaction,
        group: &str,
        from: Identity<'_>,
        generation: i32,
        offsets: Vec<(PartitionId, CommittedOffset)>,
    ) -> Result<(), ResponseError> {
        check_size(&offsets)?;
        let written = {
            let mut owned = self.owner_of(group)?;
            let slot = owned.slot;
            match owned.touch(group).map(|(_, active)| active.admit_commit(Instant::now(), from, generation)) {
                _ if generation < 0 && from.member_id.is_empty() && from.instance_id.is_none() => {}
                Some(Err(ResponseError::RebalanceInProgress)) => {}
                Some(admitted) => admitted?,
                None if generation < 0 => {}
                None if self.stored(slot).group(group).is_some() => return Err(ResponseError::UnknownMemberId),
                None => return Err(ResponseError::GroupIdNotFound),
            }
            self.write(&owned, CoordinationRecord::OffsetsPending { group: group.into(), within, offsets })
        };
        written.await
    }
}
