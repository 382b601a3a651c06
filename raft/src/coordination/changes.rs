//! A slot's numbered changes: a log that is compacted as it is written.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use logboom_storage::{Offset, PartitionId, Timestamp};
use serde::{Deserialize, Serialize};

use super::{CommittedOffset, Fact, Generation};

/// How long a reader of the changes has to learn of a deletion. It is Kafka's default `delete.retention.ms`.
pub(super) const TOMBSTONE_RETENTION_MS: u64 = 24 * 60 * 60 * 1000;

/// Beyond this many in one slot, the oldest tombstones go early.
pub(super) const MAX_TOMBSTONES: usize = 20_000;

/// The latest word on a group's generation, on one of its offsets, or on one fact of the consumer protocol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub group: Arc<str>,
    pub at: Timestamp,
    pub value: Value,
}

/// `None` is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    Generation(Option<Arc<Generation>>),
    /// The topic's name is kept because the tombstone outlives the topic.
    Offset {
        topic: Arc<str>,
        partition: PartitionId,
        committed: Option<CommittedOffset>,
    },
    Consumer(Fact),
}

impl Value {
    fn is_tombstone(&self) -> bool {
        match self {
            Value::Generation(generation) => generation.is_none(),
            Value::Offset { committed, .. } => committed.is_none(),
            Value::Consumer(fact) => fact.is_tombstone(),
        }
    }
}

/// What a snapshot needs besides the changes themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    end: Offset,
    /// When tombstones were last swept, and where the changes ended then.
    swept_at: Timestamp,
    swept_end: Offset,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes {
    by_number: OrdMap<Offset, Change>,
    tombstones: OrdSet<Offset>,
    pub(super) progress: Progress,
}

impl Changes {
    /// The number that the next change will get.
    pub fn end(&self) -> Offset {
        self.progress.end
    }

    /// The changes that still stand, from number `from` on.
    pub fn since(&self, from: Offset) -> impl Iterator<Item = (Offset, &Change)> {
        self.by_number.range(from..).map(|(number, change)| (*number, change))
    }

    pub(super) fn get(&self, number: Offset) -> &Change {
        &self.by_number[&number]
    }

    pub(super) fn latest_time(&self) -> Timestamp {
        self.by_number.get_max().map(|(_, change)| change.at).unwrap_or_default()
    }

    pub(super) fn take_number(&mut self) -> Offset {
        let number = self.progress.end;
        self.progress.end = number + 1;
        number
    }

    pub(super) fn insert(&mut self, number: Offset, change: Change) {
        if change.value.is_tombstone() {
            self.tombstones.insert(number);
        }
        self.by_number.insert(number, change);
        if self.tombstones.len() > MAX_TOMBSTONES {
            self.drop_oldest_tombstone();
        }
    }

    pub(super) fn remove(&mut self, number: Offset) {
        self.by_number.remove(&number);
    }

    /// Once in each retention period, drops the tombstones that were already there the time before.
    ///
    /// A tombstone's own time cannot decide this: a topic's deletion brings no time with it.
    pub(super) fn sweep(&mut self, now: Timestamp) {
        let Progress { end, swept_at, swept_end } = self.progress;
        if now.0.abs_diff(swept_at.0) < TOMBSTONE_RETENTION_MS {
            return;
        }
        while self.tombstones.get_min().is_some_and(|&oldest| oldest < swept_end) {
            self.drop_oldest_tombstone();
        }
        self.progress = Progress { end, swept_at: now, swept_end: end };
    }

    fn drop_oldest_tombstone(&mut self) {
        if let Some(oldest) = self.tombstones.remove_min() {
            self.remove(oldest);
        }
    }
}
