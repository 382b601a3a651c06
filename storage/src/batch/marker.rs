//! Markers: the control batches that end a transaction in each of its partitions.

use serde::{Deserialize, Serialize};

use super::{ATTRIBUTES, Batch, BatchBuilder, CONTROL, TRANSACTIONAL};
use crate::{LeaderEpoch, Offset, Timestamp};

/// Opens both the key and the value of a control record.
const VERSION: [u8; 2] = [0, 0];

/// Numbered as in a control record's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Abort = 0,
    Commit = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub outcome: Outcome,
    /// Kafka counts its coordinators here. Logboom counts the producer's transactions, which also tells a late marker
    /// from the next one when the producer keeps its epoch.
    pub coordinator_epoch: i32,
}

impl Marker {
    pub(crate) fn to_batch(self, offset: Offset, epoch: LeaderEpoch, now: Timestamp) -> Batch {
        let key = [VERSION, (self.outcome as i16).to_be_bytes()].concat();
        let value = [&VERSION[..], &self.coordinator_epoch.to_be_bytes()].concat();
        let mut builder = BatchBuilder::new(offset, epoch);
        builder.set_producer(self.producer_id, self.producer_epoch, -1);
        builder.push(offset, now, Some(&key), Some(&value));
        let mut batch = builder.finish(offset + 1);
        batch.set(ATTRIBUTES, (TRANSACTIONAL | CONTROL).to_be_bytes());
        batch.seal();
        batch
    }
}

impl Batch {
    /// `None` for a batch of data, and for a control batch that is of another kind or was emptied by compaction.
    pub fn marker(&self) -> Option<Marker> {
        let producer_id = self.producer_id().filter(|_| self.is_control())?;
        let records = self.open().ok()?;
        let record = records.iter().next()?;
        let outcome = match record.key?.get(VERSION.len()..)?.first_chunk()? {
            [0, 0] => Outcome::Abort,
            [0, 1] => Outcome::Commit,
            _ => return None,
        };
        let coordinator_epoch = i32::from_be_bytes(*record.value?.get(VERSION.len()..)?.first_chunk()?);
        Some(Marker { producer_id, producer_epoch: self.producer_epoch(), outcome, coordinator_epoch })
    }
}
