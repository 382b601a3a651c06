//! One partition's batches, from their first record to their acknowledgement.
//!
//! With idempotence, these rules write each batch at most once, and in order:
//!
//! 1. A batch is numbered when it is first sent, and is retried under that number, so that the broker can recognize it.
//! 2. Up to five are in flight, all to one broker, whose replies keep their order. After a failure nothing is sent
//!    until all have come back. Then they go again one at a time, oldest first.
//! 3. A sequence error behind another numbered batch only echoes that one's failure. For the oldest it means a hole,
//!    and the batch gets a new number in a new epoch.
//! 4. But if an earlier attempt at that batch may have succeeded, or may yet, it fails. Java would risk the duplicate.
//! 5. In a transaction only the coordinator gives out epochs. So a hole fails its batch, and no new batch is sent.

use std::collections::VecDeque;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use logboom_storage::{Batch, BatchBuilder, Content, LeaderEpoch, Offset, Timestamp};
use tokio::time::Instant;

use super::delivery::{Fate, Written};
use super::sequence::{Numbering, Origin, Sequence};
use super::transaction::Scope;
use super::{Acknowledgement, ProduceError, ProducerConfig};
use crate::env::Random;
use crate::{Error, TopicPartition};

/// What the queues of one producer share.
pub(super) struct Common {
    pub config: Arc<ProducerConfig>,
    pub random: Random,
    pub origin: Origin,
    /// The open transaction, or else the last.
    pub transaction: Option<Scope>,
    /// How much of `buffer.memory` is taken.
    pub bytes: usize,
    /// Batches are counted as they open.
    pub next_serial: u64,
    /// The batches before this one linger no more.
    pub hurried: u64,
    /// Batches that have left their queues, and of which the user has yet to hear.
    pub settled: Vec<Acknowledgement>,
}

impl Common {
    /// Whether the transaction can no longer commit.
    #[inline]
    pub fn is_doomed(&self) -> bool {
        self.transaction.as_ref().is_some_and(|scope| scope.failure.is_some())
    }

    fn new_builder(&self, capacity: usize) -> BatchBuilder {
        let mut builder = BatchBuilder::new(Offset(0), LeaderEpoch(-1));
        builder.reserve(capacity);
        if self.transaction.is_some() {
            builder.set_transactional();
        }
        builder
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BatchId {
    serial: u64,
    /// Tells apart the pieces of a batch that was split.
    first: i32,
}

/// What stays the same throughout a batch's life.
#[derive(Clone)]
struct Label {
    id: BatchId,
    opened: Instant,
    fate: Arc<Fate>,
}

struct Filling {
    label: Label,
    builder: BatchBuilder,
}

/// A batch that takes no more records. It is kept uncompressed and unnumbered, and is encoded for each attempt.
struct Sealed {
    label: Label,
    batch: Batch,
    stage: Stage,
    number: Option<Sequence>,
    failures: u32,
    /// Whether an attempt ended without showing that the batch was not written.
    in_doubt: bool,
    /// Whether its number follows that of a batch that no attempt can write, so that none can write this one.
    behind_hole: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    New,
    Sent,
    Returned,
    Resent,
}

/// When a queue has something to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Now,
    /// By then, or earlier if a request is going to the same broker anyway.
    Lingering(Instant),
    BackingOff(Instant),
    /// It is empty, or waits for a reply, a producer id or the transaction's coordinator.
    NotYet,
}

pub(super) struct Queue {
    topic: Arc<str>,
    partition: i32,
    /// Oldest first.
    sealed: VecDeque<Sealed>,
    filling: Option<Filling>,
    numbering: Numbering,
    in_flight: usize,
    /// Where the last batch went.
    broker: Option<i32>,
    retry_at: Option<Instant>,
    /// What to blame if a batch expires.
    pub trouble: Option<Error>,
    /// Whether the coordinator has been told that the open transaction writes here.
    pub is_enlisted: bool,
}

impl Queue {
    pub fn new(topic: Arc<str>, partition: i32) -> Queue {
        Queue {
            topic,
            partition,
            sealed: VecDeque::new(),
            filling: None,
            numbering: Numbering::default(),
            in_flight: 0,
            broker: None,
            retry_at: None,
            trouble: None,
            is_enlisted: false,
        }
    }

    pub fn name(&self) -> TopicPartition {
        TopicPartition::new(&*self.topic, self.partition)
    }

    pub fn begin_transaction(&mut self, is_new_epoch: bool) {
        self.is_enlisted = false;
        if is_new_epoch {
            self.numbering = Numbering::default();
        }
    }

    pub fn awaits_enlisting(&self, common: &Common) -> bool {
        common.transaction.as_ref().is_some_and(Scope::enlists) && !self.is_enlisted && self.oldest().is_some()
    }

    /// A transactional producer cannot start a sequence over when it likes, so it must remember where it stands.
    pub fn may_be_forgotten(&self, common: &Common) -> bool {
        self.oldest().is_none() && !(common.transaction.is_some() && self.numbering.is_confirmed())
    }

    /// The number of batches that wait to be sent.
    pub fn backlog(&self) -> usize {
        self.sealed.len() - self.in_flight + usize::from(self.filling.is_some())
    }

    /// The serial of the oldest batch, and when it opened.
    pub fn oldest(&self) -> Option<(u64, Instant)> {
        let label = self.sealed.front().map(|sealed| &sealed.label).or(self.filling.as_ref().map(|it| &it.label))?;
        Some((label.id.serial, label.opened))
    }

    /// The size of the batch that takes records, if there is one.
    #[inline]
    pub fn filling_size(&self) -> Option<usize> {
        self.filling.as_ref().map(|filling| filling.builder.size())
    }

    pub fn open(&mut self, capacity: usize, now: Instant, common: &mut Common) {
        self.seal();
        let label = Label { id: BatchId { serial: common.next_serial, first: 0 }, opened: now, fate: Arc::default() };
        self.filling = Some(Filling { label, builder: common.new_builder(capacity) });
        common.transaction.iter_mut().for_each(|scope| scope.has_batches = true);
        common.next_serial += 1;
        common.bytes += Batch::HEADER_BYTES;
    }

    /// Adds a record to the open batch. Returns that batch's fate, and the record's position in it.
    #[inline]
    pub fn push<'a>(
        &mut self,
        timestamp: i64,
        content: Content<'a, impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone>,
        common: &mut Common,
    ) -> (Arc<Fate>, i32) {
        let Filling { label, builder } = self.filling.as_mut().expect("a batch was opened for the record");
        let (position, size) = (builder.record_count(), builder.size());
        builder.push_content(Offset(position.into()), Timestamp(timestamp), content);
        common.bytes += builder.size() - size;
        (label.fate.clone(), position)
    }

    pub fn seal(&mut self) {
        if let Some(Filling { label, builder }) = self.filling.take() {
            let batch = finish(builder);
            self.sealed.push_back(Sealed {
                label,
                batch,
                stage: Stage::New,
                number: None,
                failures: 0,
                in_doubt: false,
                behind_hole: false,
            });
        }
    }

    pub fn turn(&self, leader: i32, now: Instant, common: &Common) -> Turn {
        let next = self.sealed.get(self.in_flight);
        let idempotent = common.config.is_idempotent();
        let may_number =
            self.numbering.is_ready(&common.origin) && !common.is_doomed() && !self.awaits_enlisting(common);
        let lacks_number = next.is_none_or(|next| next.number.is_none()) && !may_number;
        let may_follow = || {
            self.broker == Some(leader)
                && self.in_flight < common.config.max_in_flight
                && (!idempotent || self.numbering.is_confirmed())
                && self.sealed.iter().take(self.in_flight).all(|ahead| ahead.stage == Stage::Sent)
                && next.is_none_or(|next| next.stage == Stage::New)
        };
        if idempotent && lacks_number || self.in_flight > 0 && !may_follow() {
            return Turn::NotYet;
        }
        match (next, &self.filling) {
            // A new leader has not failed us yet, so there is no need to wait for it.
            (Some(next), _) => match self.retry_at {
                Some(at) if now < at && next.stage == Stage::Returned && self.broker == Some(leader) => {
                    Turn::BackingOff(at)
                }
                _ => Turn::Now,
            },
            (None, Some(Filling { label, .. })) => match label.opened + common.config.linger {
                until if now < until && label.id.serial >= common.hurried => Turn::Lingering(until),
                _ => Turn::Now,
            },
            (None, None) => Turn::NotYet,
        }
    }

    /// The size of what [`Queue::take`] would return.
    pub fn next_size(&self) -> usize {
        self.sealed.get(self.in_flight).map(|next| next.batch.size()).or(self.filling_size()).unwrap_or(0)
    }

    /// Puts the next batch in flight. It must be the queue's turn.
    pub fn take(&mut self, leader: i32, common: &Common) -> (BatchId, Batch, Option<Sequence>) {
        if self.sealed.len() == self.in_flight {
            self.seal();
        }
        let next = &mut self.sealed[self.in_flight];
        next.stage = if next.stage == Stage::New { Stage::Sent } else { Stage::Resent };
        if common.config.is_idempotent() && next.number.is_none() {
            next.number = self.numbering.take(next.batch.record_count(), &common.origin);
        }
        self.in_flight += 1;
        self.broker = Some(leader);
        (next.label.id, next.batch.clone(), next.number)
    }

    /// Takes in how an attempt ended. The batch may have expired meanwhile.
    pub fn answer(&mut self, id: BatchId, result: Result<Written, Error>, now: Instant, common: &mut Common) {
        let Some(index) = self.sealed.iter().position(|sealed| sealed.label.id == id) else { return };
        self.in_flight -= 1;
        self.sealed[index].stage = Stage::Returned;
        let error = match result {
            Ok(written) => return self.settle(index, Ok(written), common),
            Err(error) => error,
        };
        let follows_numbered = self.sealed.range(..index).any(|earlier| earlier.number.is_some());
        let sealed = &mut self.sealed[index];
        match (error.code(), sealed.number) {
            (Some(Code::DuplicateSequenceNumber), _) => self.settle(index, Ok(Written::default()), common),
            (Some(Code::MessageTooLarge | Code::RecordListTooLarge), _) if sealed.batch.record_count() > 1 => {
                self.split(index, common);
            }
            (
                Some(Code::OutOfOrderSequenceNumber | Code::UnknownProducerId | Code::InvalidProducerEpoch),
                Some(hole),
            ) => match (follows_numbered, sealed.in_doubt && !sealed.behind_hole) {
                (true, _) => {}
                (false, _) if common.transaction.is_some() => self.settle(index, Err(error.into()), common),
                (false, true) => self.settle(index, Err(ProduceError::InDoubt), common),
                (false, false) => {
                    (sealed.number, sealed.in_doubt, sealed.behind_hole) = (None, false, false);
                    self.numbering.abandon(hole, &mut common.origin);
                    self.retry(index, error, now, common);
                }
            },
            _ if error.is_retriable() => {
                sealed.in_doubt |= may_have_written(&error);
                self.retry(index, error, now, common);
            }
            (code, _) => {
                if matches!(code, Some(Code::MessageTooLarge | Code::InvalidRecord | Code::InvalidTimestamp)) {
                    self.sealed.range_mut(index..).for_each(|later| later.behind_hole = later.number.is_some());
                }
                self.settle(index, Err(error.into()), common);
            }
        }
    }

    /// Fails the batches that are older than `delivery.timeout.ms`, even those in flight.
    pub fn expire(&mut self, now: Instant, common: &mut Common) {
        let after = common.config.delivery_limit();
        while self.oldest().is_some_and(|(_, opened)| now >= opened + after) {
            self.fail_oldest(ProduceError::Expired { after, cause: self.trouble.clone() }, common);
        }
    }

    pub fn fail_all(&mut self, error: &ProduceError, common: &mut Common) {
        while self.oldest().is_some() {
            self.fail_oldest(error.clone(), common);
        }
    }

    pub fn fail_unsent(&mut self, error: &ProduceError, common: &mut Common) {
        self.seal();
        let sent = self.sealed.iter().take_while(|sealed| sealed.stage != Stage::New).count();
        while self.sealed.len() > sent {
            self.settle(sent, Err(error.clone()), common);
        }
    }

    fn fail_oldest(&mut self, error: ProduceError, common: &mut Common) {
        if self.sealed.is_empty() {
            self.seal();
        }
        self.in_flight -= usize::from(matches!(self.sealed[0].stage, Stage::Sent | Stage::Resent));
        self.settle(0, Err(error), common);
    }

    fn retry(&mut self, index: usize, error: Error, now: Instant, common: &mut Common) {
        let failures = &mut self.sealed[index].failures;
        *failures += 1;
        if *failures > common.config.retries {
            return self.settle(index, Err(error.into()), common);
        }
        tracing::debug!(topic = ?self.topic, self.partition, %error, "a batch will be sent again");
        self.retry_at = Some(now + common.config.client.backoff_for(&error).after(*failures, common.random.next()));
        self.trouble = Some(error);
    }

    /// The halves share the batch's numbers, so those of the batches behind it still hold.
    fn split(&mut self, index: usize, common: &mut Common) {
        let whole = self.sealed.remove(index).expect("it was just found");
        let middle = whole.batch.record_count() / 2;
        let mut records = whole.batch.open().expect("the producer built this batch");
        for (place, skipped, half) in [(index, 0, records.split_to(middle as usize)), (index + 1, middle, records)] {
            let mut builder = common.new_builder(half.bytes().len());
            for (position, record) in (0..).zip(half.iter()) {
                let content = Content::new(record.key, record.value, record.headers.iter());
                builder.push_content(Offset(position), record.timestamp, content);
            }
            common.bytes += builder.size();
            let mut label = whole.label.clone();
            label.id.first += skipped;
            let number = whole.number.map(|number| number.after(skipped));
            self.sealed.insert(place, Sealed { label, batch: finish(builder), number, ..whole });
        }
        common.bytes -= whole.batch.size();
    }

    fn settle(&mut self, index: usize, result: Result<Written, ProduceError>, common: &mut Common) {
        let Sealed { label, batch, number, .. } = self.sealed.remove(index).expect("it was just found");
        match (&result, number) {
            (Ok(_), Some(number)) => self.numbering.confirm(number),
            (Err(_), Some(number)) => self.numbering.abandon(number, &mut common.origin),
            (_, None) => {}
        }
        match (&result, &mut common.transaction) {
            (Ok(_), _) => self.trouble = None,
            (Err(error), Some(scope)) => {
                scope.fail(error.clone());
                scope.has_loose_ends = true;
            }
            (Err(_), None) => {}
        }
        common.bytes -= batch.size();
        let (topic, partition) = (self.topic.clone(), self.partition);
        common.settled.push(Acknowledgement {
            topic,
            partition,
            batch,
            result,
            fate: label.fate,
            first: label.id.first,
        });
    }
}

/// Even NOT_LEADER_OR_FOLLOWER may come after the append, from a leader that lost its place while it waited for replicas.
fn may_have_written(error: &Error) -> bool {
    !matches!(error.code(), Some(Code::NotEnoughReplicas | Code::UnknownTopicOrPartition | Code::UnknownTopicId))
}

fn finish(builder: BatchBuilder) -> Batch {
    let end = Offset(builder.record_count().into());
    builder.finish(end)
}
