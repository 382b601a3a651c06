//! Telling the user what became of a record.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use logboom_storage::{Batch, Record};
use parking_lot::Mutex;

use super::{ProduceError, ProducerRecord};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordMetadata {
    pub partition: i32,
    /// `None` with `acks=0`, and in the rare case that a broker knows a retried batch but not its place.
    pub offset: Option<i64>,
    /// The record's own, or the leader's if the topic uses LogAppendTime.
    pub timestamp: i64,
}

/// Sees records on their way out, and what became of them. Neither call may block.
pub trait Interceptor: Send + Sync {
    /// Runs within `send`, after any serializers and before the partitioner.
    fn on_send(&self, _record: &mut ProducerRecord<'_>) {}

    /// Runs on the sender's task, before the records' deliveries end. Every record that `send` accepted comes by once.
    fn on_acknowledgement(&self, _acknowledgement: &Acknowledgement) {}
}

/// Where a broker put a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Written {
    pub base_offset: Option<i64>,
    pub log_append_time: Option<i64>,
}

impl Written {
    fn metadata(self, partition: i32, position: i64, timestamp: i64) -> RecordMetadata {
        let offset = self.base_offset.map(|base| base.saturating_add(position));
        RecordMetadata { partition, offset, timestamp: self.log_append_time.unwrap_or(timestamp) }
    }
}

/// What became of one batch.
pub struct Acknowledgement {
    pub(super) topic: Arc<str>,
    pub(super) partition: i32,
    pub(super) batch: Batch,
    pub(super) result: Result<Written, ProduceError>,
    pub(super) fate: Arc<Fate>,
    /// Where the batch begins in the one that it was split from.
    pub(super) first: i32,
}

impl Acknowledgement {
    pub fn topic(&self) -> &str {
        &self.topic
    }

    pub fn error(&self) -> Option<&ProduceError> {
        self.result.as_ref().err()
    }

    /// Visits each record as it was sent, so that its own `offset` is only its position in the batch.
    pub fn for_each_record(&self, mut visit: impl FnMut(Record<'_>, Result<RecordMetadata, &ProduceError>)) {
        let visited = self.batch.for_each_record(|record| {
            let metadata = |written: &Written| written.metadata(self.partition, record.offset.0, record.timestamp.0);
            visit(record, self.result.as_ref().map(metadata));
        });
        visited.expect("the producer built this batch");
    }

    /// Ends the deliveries.
    pub(super) fn announce(self) {
        let waiters = {
            let mut fate = self.fate.0.lock();
            fate.parts.push((self.first..self.first + self.batch.record_count(), self.result));
            std::mem::take(&mut fate.waiters)
        };
        waiters.into_iter().for_each(Waker::wake);
    }
}

/// Shared by the deliveries of one batch.
#[derive(Default)]
pub(super) struct Fate(Mutex<Announced>);

#[derive(Default)]
struct Announced {
    /// By position in the batch. There are several only if it was split.
    parts: Vec<(Range<i32>, Result<Written, ProduceError>)>,
    waiters: Vec<Waker>,
}

/// Ends when its record is acknowledged or has failed. Dropping it changes nothing about the record.
pub struct Delivery {
    pub(super) fate: Arc<Fate>,
    pub(super) partition: i32,
    pub(super) position: i32,
    pub(super) timestamp: i64,
}

impl Future for Delivery {
    type Output = Result<RecordMetadata, ProduceError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut fate = self.fate.0.lock();
        if let Some((part, result)) = fate.parts.iter().find(|(part, _)| part.contains(&self.position)) {
            let position = (self.position - part.start).into();
            return Poll::Ready(
                result.clone().map(|written| written.metadata(self.partition, position, self.timestamp)),
            );
        }
        if !fate.waiters.last().is_some_and(|last| last.will_wake(context.waker())) {
            fate.waiters.push(context.waker().clone());
        }
        Poll::Pending
    }
}
