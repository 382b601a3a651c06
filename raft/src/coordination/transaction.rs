//! What is stored of each transactional id, and what each event does to it.
//!
//! ```text
//!            Initialized          Added            Ended               Marked
//! (nothing) ------------> empty -------> ongoing -------> being marked -------> complete
//!                                           ^                                      |
//!                                           '---------------- Added ---------------'
//! ```
//!
//! These forms are stored: add variants at the end, and change none.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::OrdMap;
use logboom_storage::{Marker, Outcome, PartitionId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::cluster::OFFSETS_TOPIC_ID;

/// Who may write under a transactional id. A new epoch fences whoever holds an older one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

/// Orders the transactions and markers of one producer id. A partition that holds a marker whose serial is at least
/// a transaction's has seen that transaction end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Serial {
    pub epoch: i16,
    /// Counts an epoch's transactions from 1. Only the older protocol has more than one.
    pub number: i32,
}

impl Serial {
    pub fn of(marker: Marker) -> Serial {
        Serial { epoch: marker.producer_epoch, number: marker.coordinator_epoch }
    }
}

/// Names one transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InTransaction {
    pub id: Arc<str>,
    pub producer_id: i64,
    pub serial: Serial,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransactionEvent {
    Initialized {
        producer: Producer,
        /// What the client said that it held.
        previous: Option<Producer>,
        timeout_ms: i32,
    },
    /// Begins a transaction if none is ongoing. A group is named by its partition of `__consumer_offsets`.
    Added(Vec<PartitionId>),
    /// The decision. With a `successor`, the markers carry the next epoch.
    Ended {
        cause: EndCause,
        successor: Option<Producer>,
    },
    /// Every partition has committed its marker. Any later event says so too, so a busy id does without this one.
    Marked,
    Expired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EndCause {
    Requested(Outcome),
    TimedOut,
    /// Another producer took the transactional id.
    Fenced,
}

impl EndCause {
    pub fn outcome(self) -> Outcome {
        match self {
            EndCause::Requested(outcome) => outcome,
            EndCause::TimedOut | EndCause::Fenced => Outcome::Abort,
        }
    }
}

/// A transactional id, with its present transaction and its last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    pub producer: Producer,
    /// What the same client held before. It may not have heard of the change, until it begins a transaction.
    pub previous: Option<Producer>,
    pub timeout_ms: i32,
    /// How many transactions this epoch has begun.
    pub begun: i32,
    /// When the latest transaction began.
    pub started: Option<Timestamp>,
    pub updated: Timestamp,
    /// The partitions of the ongoing transaction. While there is one, the last has all of its markers.
    pub ongoing: Option<BTreeSet<PartitionId>>,
    pub last: Option<Ending>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    /// Who wrote the transaction's batches.
    pub writer: Producer,
    pub cause: EndCause,
    pub marker: Marker,
    /// The partitions that may still lack the marker.
    pub unmarked: BTreeSet<PartitionId>,
}

impl Transaction {
    /// That of the latest transaction in this epoch.
    pub fn serial(&self) -> Serial {
        Serial { epoch: self.producer.epoch, number: self.begun }
    }

    /// The last transaction's end, while its markers are on their way.
    pub fn being_marked(&self) -> Option<&Ending> {
        self.last.as_ref().filter(|last| !last.unmarked.is_empty())
    }

    fn add(&mut self, at: Timestamp, partitions: &[PartitionId]) {
        if self.ongoing.is_none() {
            (self.begun, self.started, self.previous) = (self.begun.saturating_add(1), Some(at), None);
            self.finish_marking();
        }
        self.ongoing.get_or_insert_default().extend(partitions);
    }

    fn end(&mut self, at: Timestamp, cause: EndCause, successor: Option<Producer>) {
        let (writer, mut serial) = (self.producer, self.serial());
        if let Some(successor) = successor {
            serial = Serial { epoch: writer.epoch.saturating_add(1), number: 0 };
            (self.producer, self.begun) = (successor, 0);
            self.previous = (cause != EndCause::Fenced).then_some(writer);
        }
        if self.ongoing.is_none() {
            self.started = Some(at);
        }
        // Groups need no marker: this very event settles their offsets.
        let unmarked = self.ongoing.take().into_iter().flatten().filter(|id| id.topic != OFFSETS_TOPIC_ID).collect();
        let Serial { epoch: producer_epoch, number: coordinator_epoch } = serial;
        let marker = Marker { producer_id: writer.id, producer_epoch, outcome: cause.outcome(), coordinator_epoch };
        self.last = Some(Ending { writer, cause, marker, unmarked });
    }

    fn finish_marking(&mut self) {
        self.last.iter_mut().for_each(|last| last.unmarked.clear());
    }
}

/// The transactional ids of one slot. A clone shares its data with the original.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlotTransactions(pub(super) OrdMap<Arc<str>, Arc<Transaction>>);

impl SlotTransactions {
    pub fn get(&self, id: &str) -> Option<&Arc<Transaction>> {
        self.0.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<Transaction>)> {
        self.0.iter()
    }

    pub(super) fn is_ongoing(&self, InTransaction { id, producer_id, serial }: &InTransaction) -> bool {
        let ongoing = self.get(id).filter(|known| known.ongoing.is_some());
        ongoing.is_some_and(|known| known.producer.id == *producer_id && known.serial() == *serial)
    }

    pub fn replay(&mut self, id: &Arc<str>, at: Timestamp, event: &TransactionEvent) {
        match *event {
            TransactionEvent::Initialized { producer, previous, timeout_ms } => {
                let (started, ongoing, last) = (None, None, None);
                let fresh =
                    Transaction { producer, previous, timeout_ms, begun: 0, started, updated: at, ongoing, last };
                self.0.insert(id.clone(), Arc::new(fresh));
            }
            TransactionEvent::Added(ref partitions) => self.update(id, at, |known| known.add(at, partitions)),
            TransactionEvent::Ended { cause, successor } => {
                self.update(id, at, |known| known.end(at, cause, successor))
            }
            TransactionEvent::Marked => self.update(id, at, Transaction::finish_marking),
            TransactionEvent::Expired => _ = self.0.remove(id),
        }
    }

    fn update(&mut self, id: &str, at: Timestamp, change: impl FnOnce(&mut Transaction)) {
        if let Some(known) = self.0.get_mut(id).map(Arc::make_mut) {
            change(known);
            known.updated = at;
        }
    }
}
