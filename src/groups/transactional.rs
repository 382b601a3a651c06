//! Offsets that are committed inside a transaction. They are pending until the entry that ends it.

use kafka_protocol::ResponseError;
use logboom_raft::coordination::{CommittedOffset, CoordinationRecord, InTransaction};
use logboom_storage::PartitionId;

use super::offsets::check_size;
use super::{Committer, Groups};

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
        by: Committer<'_>,
        offsets: Vec<(PartitionId, CommittedOffset)>,
    ) -> Result<(), ResponseError> {
        check_size(&offsets)?;
        let written = {
            let mut owned = self.owner_of(group)?;
            let group = self.admit_commit(&mut owned, group, by, &offsets)?;
            self.write(&owned, CoordinationRecord::OffsetsPending { group, within, offsets })
        };
        written.await
    }
}
