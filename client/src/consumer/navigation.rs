//! Moving about in partitions, and looking offsets up.

use std::collections::BTreeMap;
use std::pin::pin;

use tokio::time::timeout;

use super::error::misuse;
use super::fetched::Cursor;
use super::positions::Positions;
use super::{Consumer, ConsumerError, OffsetReset, Offsets};
use crate::{Committed, Error, ListedOffset, Position, TopicPartition, Topics};

impl Consumer {
    /// Has the next poll go on from this offset. Given a [`Committed`] with an epoch, it first checks for truncation.
    pub fn seek(&self, partition: &TopicPartition, to: impl Into<Committed>) -> Result<(), Error> {
        let Committed { offset, leader_epoch: epoch, .. } = to.into();
        if offset < 0 {
            return Err(misuse(format!("cannot seek to offset {offset}; use seek_to_beginning or seek_to_end")));
        }
        self.shared.change(|state| state.positions.seek(partition, Cursor { offset, epoch }))
    }

    /// No partitions at all stands for all that are assigned, here and in [`Consumer::seek_to_end`].
    pub fn seek_to_beginning(&self, partitions: &[TopicPartition]) -> Result<(), Error> {
        self.reset(partitions, OffsetReset::Earliest)
    }

    pub fn seek_to_end(&self, partitions: &[TopicPartition]) -> Result<(), Error> {
        self.reset(partitions, OffsetReset::Latest)
    }

    /// Takes every partition back to what the group has committed, as after a transaction that failed. Offsets that
    /// are pending in a transaction are waited for, so this is also right after a commit whose outcome is unknown.
    pub fn seek_to_committed(&self) {
        self.shared.change(|state| state.positions.forget_places());
    }

    /// Polls return nothing from these until they are resumed or revoked.
    pub fn pause(&self, partitions: &[TopicPartition]) -> Result<(), Error> {
        self.for_each(partitions, |positions, partition| positions.set_paused(partition, true))
    }

    pub fn resume(&self, partitions: &[TopicPartition]) -> Result<(), Error> {
        self.for_each(partitions, |positions, partition| positions.set_paused(partition, false))
    }

    pub fn paused(&self) -> Vec<TopicPartition> {
        self.shared.state.lock().positions.paused().cloned().collect()
    }

    /// The offset of the next record that a poll will return.
    pub async fn position(&self, partition: &TopicPartition) -> Result<i64, Error> {
        self.shared.change(|state| state.positions.start());
        let found = async {
            loop {
                let woken = pin!(self.shared.wake_caller.notified());
                let position = self.shared.state.lock().positions.position(partition);
                match position.inspect_err(|_| self.shared.wake_fetch_task.notify_one())? {
                    Some(offset) => return Ok(offset),
                    None => woken.await,
                }
            }
        };
        let patience = self.shared.config.client.default_api_timeout;
        timeout(patience, found).await.map_err(|_| ConsumerError::GaveUp("a partition's position", patience))?
    }

    /// What the group has committed. Partitions for which it has not are left out.
    pub async fn committed(&self, partitions: &[TopicPartition]) -> Result<Offsets, Error> {
        self.client().committed_offsets(self.shared.group()?, Some(partitions)).await
    }

    pub async fn beginning_offsets(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        self.ends(partitions, Position::Earliest).await
    }

    /// The high watermarks, or under `read_committed` the last stable offsets.
    pub async fn end_offsets(&self, partitions: &[TopicPartition]) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        self.ends(partitions, Position::Latest).await
    }

    /// For each partition, the first record stamped at or after the time, if there is one.
    pub async fn offsets_for_times(
        &self,
        times: &[(TopicPartition, i64)],
    ) -> Result<BTreeMap<TopicPartition, Option<ListedOffset>>, Error> {
        if let Some((_, time)) = times.iter().find(|(_, time)| *time < 0) {
            return Err(misuse(format!("{time} is not a time; give milliseconds since 1970")));
        }
        let wanted: Vec<_> = times.iter().map(|(partition, time)| (partition.clone(), Position::Time(*time))).collect();
        self.client().list_offsets(&wanted, self.shared.config.isolation).await
    }

    /// A topic's partitions. There are none if it does not exist.
    pub async fn partitions_for(&self, topic: &str) -> Result<Vec<TopicPartition>, Error> {
        let (client, names) = (self.client(), [topic.to_owned()]);
        let metadata = client.retrying(|| client.refresh(Topics::Existing(&names))).await?;
        let count = match metadata.topic(topic) {
            Ok(found) => found.partitions.len() as i32,
            Err(error) if error.is_retriable() => 0,
            Err(error) => return Err(error),
        };
        Ok((0..count).map(|index| TopicPartition::new(topic, index)).collect())
    }

    async fn ends(&self, partitions: &[TopicPartition], end: Position) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        let wanted: Vec<_> = partitions.iter().map(|partition| (partition.clone(), end)).collect();
        let found = self.client().list_offsets(&wanted, self.shared.config.isolation).await?;
        Ok(found.into_iter().filter_map(|(partition, found)| Some((partition, found?.offset))).collect())
    }

    fn reset(&self, partitions: &[TopicPartition], to: OffsetReset) -> Result<(), Error> {
        let partitions = if partitions.is_empty() { &self.assignment() } else { partitions };
        self.for_each(partitions, |positions, partition| positions.reset(partition, to))
    }

    fn for_each(
        &self,
        partitions: &[TopicPartition],
        change: impl Fn(&mut Positions, &TopicPartition) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.shared.change(|state| partitions.iter().try_for_each(|partition| change(&mut state.positions, partition)))
    }
}
