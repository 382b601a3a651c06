//! One topic's queues: which of them a record joins, and how large their batches grow.

use std::sync::Arc;

use logboom_storage::Batch;
use tokio::time::Instant;

use super::accumulator::Appended;
use super::partitioner::draw;
use super::queue::{Common, Queue};
use super::{Delivery, ProduceError, ProducerConfig, ProducerRecord, partition_for_key};
use crate::{Error, Topic};

/// The most that a batch allocates before it has the records to fill it.
const MAX_RESERVED_BYTES: usize = 1 << 20;
/// However well records compress, a batch takes no more than this many times `batch.size` of them.
const MAX_EXPANSION: f32 = 16.0;

pub(super) struct TopicQueues {
    pub name: Arc<str>,
    /// `Err(None)` until the first answer.
    pub metadata: Result<Arc<Topic>, Option<Error>>,
    /// By partition. None is ever removed, since it may hold batches for a topic that was deleted.
    pub queues: Vec<Queue>,
    pub last_used: Instant,
    /// Where records without a key go, and how many bytes have gone there since it was drawn.
    sticky: Option<(usize, usize)>,
    /// How many bytes of records compress to one, of late.
    expansion: f32,
    /// Half of the smallest batch that was refused for its size.
    ceiling: usize,
    /// The size at which a batch is full, before compression.
    batch_limit: usize,
}

impl TopicQueues {
    pub fn new(name: Arc<str>, now: Instant, config: &ProducerConfig) -> TopicQueues {
        let ceiling = config.max_request_size;
        TopicQueues {
            name,
            metadata: Err(None),
            queues: Vec::new(),
            last_used: now,
            sticky: None,
            expansion: 1.0,
            ceiling,
            batch_limit: config.batch_size.min(ceiling),
        }
    }

    pub fn learn(&mut self, metadata: Arc<Topic>) {
        let new = self.queues.len()..metadata.partitions.len();
        self.queues.extend(new.map(|index| Queue::new(self.name.clone(), index as i32)));
        self.sticky.take_if(|(index, _)| metadata.partitions.get(*index).is_none_or(|state| state.leader.is_none()));
        self.metadata = Ok(metadata);
    }

    pub fn leader(&self, index: usize) -> Option<i32> {
        self.metadata.as_ref().ok()?.partitions.get(index)?.leader
    }

    pub fn sticks_to(&self, index: usize) -> bool {
        self.sticky.is_some_and(|(sticky, _)| sticky == index)
    }

    /// `partitions` is how many the topic has now.
    #[inline]
    pub fn append(
        &mut self,
        record: &ProducerRecord<'_>,
        partitions: usize,
        has_turn: bool,
        now: impl FnOnce() -> Instant,
        common: &mut Common,
    ) -> Result<Appended, ProduceError> {
        let content = record.content();
        let size = content.max_size();
        check_room(Batch::HEADER_BYTES + size, has_turn, common)?;

        let mut filled = false;
        let index = match (record.partition, record.key.as_deref().filter(|_| !common.config.ignore_keys)) {
            (Some(partition), _) if partition as usize >= partitions => {
                return Err(ProduceError::NoPartition { topic: self.name.to_string(), partition, count: partitions });
            }
            (Some(partition), _) => partition as usize,
            (None, Some(key)) => partition_for_key(key, partitions) as usize,
            (None, None) => {
                filled = self.leave_sticky_partition(size);
                self.sticky.unwrap_or_else(|| (self.draw_partition(partitions, common), 0)).0
            }
        };
        let opened = !self.fits(index, size);
        let queue = &mut self.queues[index];
        if opened {
            filled |= queue.filling_size().is_some();
            self.last_used = now();
            queue.open(self.batch_limit.min(MAX_RESERVED_BYTES).max(size), self.last_used, common);
        }
        let (timestamp, bytes_before) = (record.timestamp.unwrap_or_default(), common.bytes);
        let (fate, position) = queue.push(timestamp, content, common);
        if queue.filling_size() >= Some(self.batch_limit) {
            queue.seal();
            filled = true;
        }
        if record.partition.is_none() && (record.key.is_none() || common.config.ignore_keys) {
            let header = if opened { Batch::HEADER_BYTES } else { 0 };
            self.sticky.get_or_insert((index, 0)).1 += header + common.bytes - bytes_before;
        }
        Ok(Appended { delivery: Delivery { fate, partition: index as i32, position, timestamp }, opened, filled })
    }

    /// Learns from how a batch fared. The estimate of compression falls at once and rises slowly, since a batch that
    /// turns out too large costs more than one that could have been larger.
    pub fn adjust_batch_limit(&mut self, size: usize, sent_size: usize, too_large: bool, config: &ProducerConfig) {
        let seen = (size as f32 / sent_size as f32).clamp(1.0, MAX_EXPANSION);
        self.expansion = seen.min(0.75 * self.expansion + 0.25 * seen);
        if too_large {
            self.ceiling = self.ceiling.min(size / 2);
        }
        self.batch_limit = ((config.batch_size as f64 * f64::from(self.expansion)) as usize).min(self.ceiling);
    }

    fn fits(&self, index: usize, size: usize) -> bool {
        self.queues[index].filling_size().is_some_and(|filled| filled + size <= self.batch_limit)
    }

    /// Records move on after a batch's worth of bytes, however many batches carried them, so that all partitions get
    /// the same (KIP-794). They stay for up to twice as long to fill a batch. Returns whether one was sealed.
    fn leave_sticky_partition(&mut self, size: usize) -> bool {
        let Some((index, bytes)) = self.sticky else { return false };
        if bytes + size <= self.batch_limit || self.fits(index, size) && bytes < 2 * self.batch_limit {
            return false;
        }
        self.sticky = None;
        let is_full = self.queues[index].filling_size().is_some() && !self.fits(index, size);
        if is_full {
            self.queues[index].seal();
        }
        is_full
    }

    fn draw_partition(&self, partitions: usize, common: &Common) -> usize {
        let backlog = |index: usize| if common.config.adaptive_partitioning { self.queues[index].backlog() } else { 0 };
        let led = (0..partitions).filter(|&index| self.leader(index).is_some());
        let chance = common.random.next();
        draw(led.map(|index| (index, backlog(index))), chance).unwrap_or(chance as usize % partitions)
    }
}

/// `size` is that of a batch with only this record.
#[inline]
fn check_room(size: usize, has_turn: bool, common: &mut Common) -> Result<(), ProduceError> {
    let ProducerConfig { max_request_size, buffer_memory, .. } = *common.config;
    for (setting, limit) in [("max.request.size", max_request_size), ("buffer.memory", buffer_memory)] {
        if size > limit {
            return Err(ProduceError::TooLarge { size, setting, limit });
        }
    }
    if !has_turn || common.bytes + size > buffer_memory {
        // Lingering would only keep the memory from whoever waits for it.
        common.hurried = common.next_serial;
        return Err(ProduceError::BufferFull);
    }
    Ok(())
}
