//! The places where a read or recovery has met damage, until someone comes to inspect them.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Offset, PartitionId};

#[derive(Default)]
pub struct Suspects {
    /// Each is a segment's base, so that there are no more of them than segments.
    segments: Mutex<BTreeSet<(PartitionId, Offset)>>,
    added: Notify,
}

impl Suspects {
    pub fn add(&self, partition: PartitionId, segment: Offset) {
        self.segments.lock().insert((partition, segment));
        self.added.notify_one();
    }

    /// Waits until there are any. Cancelling it loses nothing.
    pub async fn take(&self) -> BTreeSet<(PartitionId, Offset)> {
        while self.segments.lock().is_empty() {
            self.added.notified().await;
        }
        std::mem::take(&mut *self.segments.lock())
    }
}
