//! Every batch of one producer, and what the sender should do about them.
//!
//! Records, answers and the time go in. Batches to send, acknowledgements and a [`Survey`] of other needs come out.

mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use logboom_storage::Batch;
use tokio::time::Instant;
use uuid::Uuid;

use super::delivery::Written;
use super::queue::{BatchId, Common, Turn};
use super::sequence::{Origin, Sequence};
use super::topic::TopicQueues;
use super::{Acknowledgement, Delivery, ProduceError, ProducerConfig, ProducerRecord};
use crate::env::Random;
use crate::{Error, Metadata, Topic};

const MAX_TOPIC_NAME_BYTES: usize = 249;

pub(super) struct Accumulator {
    common: Common,
    topics: BTreeMap<Arc<str>, TopicQueues>,
    /// Whether something suggests that the metadata is out of date.
    doubts_metadata: bool,
    /// The serial of the oldest batch of which the user has not heard.
    unreported: u64,
    closed: bool,
}

pub(super) struct Appended {
    pub delivery: Delivery,
    /// Whether the record began a batch.
    pub opened: bool,
    /// Whether it found or made one full.
    pub filled: bool,
}

/// A batch on its way to a broker.
pub(super) struct Attempt {
    pub topic: Arc<str>,
    pub topic_id: Uuid,
    pub partition: i32,
    pub id: BatchId,
    pub batch: Batch,
    pub number: Option<Sequence>,
    /// After compression.
    pub sent_size: usize,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Survey {
    /// The brokers that a batch is ready for.
    pub ready: BTreeSet<i32>,
    /// The brokers that any batch is meant for, to which it pays to connect now.
    pub needed: BTreeSet<i32>,
    /// When time alone next changes something.
    pub wake_at: Option<Instant>,
    pub doubts_metadata: bool,
    /// A topic that has never been asked about, and so is no reason to back off.
    pub has_new_topic: bool,
    pub needs_producer_id: bool,
    /// Whether a partition waits for the transaction's coordinator to hear of it.
    pub needs_enlisting: bool,
    /// Closed, and empty.
    pub is_finished: bool,
}

impl Survey {
    pub fn wake_by(&mut self, at: Instant) {
        self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
    }
}

/// The callers' side. They pass a clock, which is read only when a batch opens or a topic is new.
impl Accumulator {
    pub fn new(config: Arc<ProducerConfig>, random: Random) -> Accumulator {
        let common = Common {
            config,
            random,
            origin: Origin::default(),
            transaction: None,
            bytes: 0,
            next_serial: 0,
            hurried: 0,
            settled: Vec::new(),
        };
        Accumulator { common, topics: BTreeMap::new(), doubts_metadata: false, unreported: 0, closed: false }
    }

    /// Without `has_turn` the record may not take memory, because others have waited longer.
    #[inline]
    pub fn append(
        &mut self,
        record: &ProducerRecord<'_>,
        has_turn: bool,
        now: impl FnOnce() -> Instant,
    ) -> Result<Appended, ProduceError> {
        if record.partition.is_some_and(i32::is_negative) || record.timestamp.is_some_and(i64::is_negative) {
            return Err(ProduceError::Invalid("a record's partition and timestamp cannot be negative"));
        }
        if self.common.is_doomed() {
            return Err(ProduceError::Aborted);
        }
        if let Some(topic) = self.topics.get_mut(&*record.topic).filter(|_| !self.closed)
            && let Ok(metadata) = &topic.metadata
        {
            let appended = topic.append(record, metadata.partitions.len(), has_turn, now, &mut self.common);
            self.doubts_metadata |= matches!(appended, Err(ProduceError::NoPartition { .. }));
            return appended;
        }
        Err(self.ask_about(&record.topic, now()))
    }

    pub fn metadata(&mut self, name: &str, now: impl FnOnce() -> Instant) -> Result<Arc<Topic>, ProduceError> {
        let known = self.topics.get(name).and_then(|topic| topic.metadata.clone().ok());
        known.ok_or_else(|| self.ask_about(name, now()))
    }

    /// Has the sender look a topic up, and says why it cannot be used meanwhile.
    fn ask_about(&mut self, name: &str, now: Instant) -> ProduceError {
        if self.closed {
            return ProduceError::Closed;
        } else if name.len() > MAX_TOPIC_NAME_BYTES {
            return ProduceError::Invalid("a topic's name cannot be longer than 249 characters");
        }
        let entry = self.topics.entry(name.into());
        let topic = entry.or_insert_with_key(|name| TopicQueues::new(name.clone(), now, &self.common.config));
        topic.last_used = now;
        self.doubts_metadata = true;
        match topic.metadata.clone().err().flatten() {
            Some(refusal) if !refusal.is_retriable() => refusal.into(),
            cause => ProduceError::NoTopic { topic: name.to_owned(), cause },
        }
    }

    /// Ends the lingering of every batch so far, and returns a mark that lies after them.
    pub fn hurry(&mut self) -> u64 {
        self.common.hurried = self.common.next_serial;
        self.common.hurried
    }

    pub fn has_reported_all_before(&self, mark: u64) -> bool {
        self.unreported >= mark
    }

    pub fn close(&mut self) {
        self.closed = true;
        self.hurry();
    }

    pub fn fail_all(&mut self, error: &ProduceError) {
        for queue in self.topics.values_mut().flat_map(|topic| &mut topic.queues) {
            queue.fail_all(error, &mut self.common);
        }
    }
}

/// The sender's side.
impl Accumulator {
    /// The batches that have succeeded, failed or expired. The user must hear of them before the next survey.
    pub fn take_settled(&mut self, now: Instant) -> Vec<Acknowledgement> {
        for queue in self.topics.values_mut().flat_map(|topic| &mut topic.queues) {
            queue.expire(now, &mut self.common);
        }
        if self.common.is_doomed() {
            for queue in self.topics.values_mut().flat_map(|topic| &mut topic.queues) {
                queue.fail_unsent(&ProduceError::Aborted, &mut self.common);
            }
        }
        std::mem::take(&mut self.common.settled)
    }

    pub fn survey(&mut self, now: Instant) -> Survey {
        let (mut survey, mut oldest) = (Survey::default(), self.common.next_serial);
        let config = &self.common.config;
        for topic in self.topics.values() {
            survey.has_new_topic |= matches!(topic.metadata, Err(None));
            for (index, queue) in topic.queues.iter().enumerate() {
                let Some((serial, opened)) = queue.oldest() else { continue };
                oldest = oldest.min(serial);
                survey.wake_by(opened + config.delivery_limit());
                survey.needs_enlisting |= queue.awaits_enlisting(&self.common);
                let Some(leader) = topic.leader(index) else {
                    self.doubts_metadata = true;
                    continue;
                };
                survey.needed.insert(leader);
                match queue.turn(leader, now, &self.common) {
                    Turn::Now => _ = survey.ready.insert(leader),
                    Turn::Lingering(at) | Turn::BackingOff(at) => survey.wake_by(at),
                    Turn::NotYet => {}
                }
            }
        }
        if self.common.settled.is_empty() {
            self.unreported = oldest;
        }
        let is_idle = self.unreported == self.common.next_serial;
        survey.doubts_metadata = self.doubts_metadata;
        survey.needs_producer_id =
            config.is_idempotent() && self.common.origin.0.is_none() && !is_idle && self.common.transaction.is_none();
        survey.is_finished = self.closed && is_idle;
        survey
    }

    /// The batches of one request: at most one for each partition, and the oldest first if not all fit.
    pub fn drain(&mut self, broker: i32, now: Instant) -> Vec<Attempt> {
        let mut candidates = Vec::new();
        for topic in self.topics.values() {
            for (index, queue) in topic.queues.iter().enumerate() {
                let Some((serial, _)) = queue.oldest().filter(|_| topic.leader(index) == Some(broker)) else {
                    continue;
                };
                match queue.turn(broker, now, &self.common) {
                    Turn::Now => candidates.push((false, serial, topic.name.clone(), index)),
                    // It rides along, unless it is the very batch that records are streaming into.
                    Turn::Lingering(_) if !topic.sticks_to(index) => {
                        candidates.push((true, serial, topic.name.clone(), index));
                    }
                    _ => {}
                }
            }
        }
        candidates.sort_unstable();
        let (mut attempts, mut size) = (Vec::new(), 0);
        for (_, _, name, index) in candidates {
            let topic = self.topics.get_mut(&name).expect("it was just listed");
            size += topic.queues[index].next_size();
            if size > self.common.config.max_request_size && !attempts.is_empty() {
                break;
            }
            let topic_id = topic.metadata.as_ref().expect("it has a leader").id;
            let (id, batch, number) = topic.queues[index].take(broker, &self.common);
            let sent_size = batch.size();
            attempts.push(Attempt { topic: name, topic_id, partition: index as i32, id, batch, number, sent_size });
        }
        attempts
    }

    pub fn answer(&mut self, attempt: &Attempt, result: Result<Written, Error>, now: Instant) {
        let Some(topic) = self.topics.get_mut(&attempt.topic) else { return };
        let error = result.as_ref().err();
        self.doubts_metadata |= error.is_some_and(Error::is_retriable);
        let too_large = matches!(error.and_then(Error::code), Some(Code::MessageTooLarge | Code::RecordListTooLarge));
        topic.adjust_batch_limit(attempt.batch.size(), attempt.sent_size, too_large, &self.common.config);
        if let Some(queue) = topic.queues.get_mut(attempt.partition as usize) {
            queue.answer(attempt.id, result, now, &mut self.common);
        }
    }

    /// Notes why the batches for a broker, or with `None` for all, cannot be sent.
    pub fn obstruct(&mut self, broker: Option<i32>, error: &Error) {
        self.doubts_metadata |= broker.is_some();
        for topic in self.topics.values_mut() {
            for index in 0..topic.queues.len() {
                if broker.is_none() || topic.leader(index) == broker {
                    topic.queues[index].trouble = Some(error.clone());
                }
            }
        }
    }

    pub fn doubt_metadata(&mut self) {
        self.doubts_metadata = true;
    }

    pub fn identify(&mut self, origin: Sequence) {
        self.common.origin = Origin(Some(origin));
    }

    /// The topics to ask about. Those that have been idle for `metadata.max.idle.ms` are forgotten.
    pub fn begin_refresh(&mut self, now: Instant) -> Vec<String> {
        let before = self.topics.len();
        self.topics.retain(|_, topic| {
            now <= topic.last_used + self.common.config.metadata_max_idle
                || topic.queues.iter().any(|queue| !queue.may_be_forgotten(&self.common))
        });
        if self.topics.len() < before && self.common.transaction.is_none() {
            // Their sequences start from 0 if they return, which in the same epoch would look like repeats.
            self.common.origin.advance();
        }
        self.doubts_metadata = false;
        self.topics.keys().map(|name| name.to_string()).collect()
    }

    pub fn end_refresh(&mut self, asked: &[String], answer: &Result<Arc<Metadata>, Error>) {
        for name in asked {
            let Some(topic) = self.topics.get_mut(name.as_str()) else { continue };
            match answer.as_ref().map(|metadata| metadata.topic(name).map(|_| &metadata.topics[name])) {
                Ok(Ok(told)) if told.partitions.is_empty() => {
                    topic.metadata = Err(Some(Code::LeaderNotAvailable.into()))
                }
                Ok(Ok(told)) => topic.learn(told.clone()),
                Ok(Err(refusal)) => topic.metadata = Err(Some(refusal)),
                // What was known is still the best guess.
                Err(_) if topic.metadata.is_ok() => self.doubts_metadata = true,
                Err(error) => topic.metadata = Err(Some(error.clone())),
            }
            let cause = topic.metadata.clone().err().flatten().unwrap_or(Code::LeaderNotAvailable.into());
            for index in 0..topic.queues.len() {
                if topic.leader(index).is_none() {
                    topic.queues[index].trouble = Some(cause.clone());
                }
            }
        }
    }
}
