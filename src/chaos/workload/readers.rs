//! The roles that read records and end offsets.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use logboom_client::consumer::{Assignor, GroupProtocol, OffsetReset, Rebalance, Record};
use logboom_client::{Client, Consumer, ConsumerConfig, Error, Isolation, Position, TopicPartition};
use uuid::Uuid;

use super::actor::Actor;
use super::calls::{Fetch, LONG_POLL};
use super::groups::SESSION_TIMEOUT;
use super::records;
use crate::chaos::history::{Op, Poll};

/// Rereading is slow and in small pieces, or a long run's history would hold little else.
const REREAD_REST: Duration = Duration::from_millis(500);
const REREAD_BYTES: i32 = 16 << 10;
/// A consumer that migrates leaves after one poll in this many.
const MIGRATES_ONE_IN: u64 = 25;

impl Actor {
    pub async fn tail(&self, isolation: Isolation) -> Result<(), Error> {
        let mut next = self.client.list_offset(&self.target, Position::Earliest).await?;
        while self.rested().await {
            next = self.read(&self.client, Fetch { isolation, ..Fetch::from(next) }).await?;
            self.succeeded();
        }
        Ok(())
    }

    /// Makes one attempt.
    pub async fn read_on(&self, next: &AtomicI64) -> Result<(), Error> {
        self.read(&self.hasty, Fetch::from(next.load(Relaxed))).await.map(|end| next.store(end, Relaxed))
    }

    /// Reads on from the start until it reaches the end, with a jump now and then so that a long log is sampled.
    pub async fn reread(&self) -> Result<(), Error> {
        let mut next = 0;
        while self.goes_on() {
            let start = self.client.list_offset(&self.target, Position::Earliest).await?;
            let end = self.client.list_offset(&self.target, Position::Latest).await?;
            if !(start..end).contains(&next) {
                next = start;
            } else if self.below(4) == 0 {
                next = start + self.below(end.abs_diff(start)) as i64;
            }
            let isolation = self.any_isolation();
            next = self.read(&self.client, Fetch { max_bytes: REREAD_BYTES, isolation, ..Fetch::from(next) }).await?;
            self.succeeded();
            self.rest_up_to(REREAD_REST).await;
        }
        Ok(())
    }

    /// Reads whatever one incarnation of the topic holds at its start.
    pub async fn peek(&self, topic_id: Uuid) -> Result<(), Error> {
        self.read(&self.client, Fetch { topic_id: Some(topic_id), max_wait: Duration::ZERO, ..Fetch::from(0) })
            .await
            .map(drop)
    }

    /// Returns the offset to read next.
    async fn read(&self, client: &Client, fetch: Fetch) -> Result<i64, Error> {
        let start = self.now();
        let fetched = fetch.ask(client, &self.target).await?;
        if !fetched.records.is_empty() {
            let poll = Poll::new(self.partition.clone(), fetched.records.iter().map(records::digest).collect());
            self.saw(start, Op::Poll(Poll { from: Some(fetch.offset), isolation: fetch.isolation.into(), ..poll }));
        }
        Ok(fetched.next)
    }

    pub async fn consume(&self, group: &'static str, assignor: Assignor, migrates: bool) -> Result<(), Error> {
        let mut group_had = self.consumed(group);
        while self.goes_on() {
            let group_protocol = if migrates { self.any_protocol() } else { GroupProtocol::Classic };
            let config = ConsumerConfig { assignors: vec![assignor], group_protocol, ..self.consumer_config(group) };
            let mut consumer = self.subscribe(config)?;
            while !(migrates && self.below(MIGRATES_ONE_IN) == 0) || self.notebook.lock().settling {
                if !self.rested().await {
                    return Ok(());
                }
                let polled = consumer.poll(LONG_POLL).await?;
                self.saw_polled(&polled, Isolation::ReadUncommitted, Some(group));
                self.count_consumed(group, &polled);
                self.succeed_with(group, &mut group_had);
            }
            // Its last commit fails if it has been expelled.
            _ = consumer.close().await;
        }
        Ok(())
    }

    pub fn any_protocol(&self) -> GroupProtocol {
        if self.below(2) == 0 { GroupProtocol::Classic } else { GroupProtocol::Consumer }
    }

    pub fn consumer_config(&self, group: &str) -> ConsumerConfig {
        ConsumerConfig {
            client: self.client.config().clone(),
            group_id: Some(group.to_owned()),
            session_timeout: SESSION_TIMEOUT,
            max_poll_interval: SESSION_TIMEOUT,
            heartbeat_interval: LONG_POLL,
            auto_commit_interval: LONG_POLL,
            auto_offset_reset: Some(OffsetReset::Earliest),
            ..ConsumerConfig::default()
        }
    }

    pub fn subscribe(&self, config: ConsumerConfig) -> Result<Consumer, Error> {
        let (mut consumer, actor) = (Consumer::with_env(config, self.client.env().clone())?, self.clone());
        consumer.set_listener(move |_: &Consumer, change: &Rebalance| {
            if let Rebalance::Assigned(partitions) = change {
                actor.saw_seeks(partitions);
            }
            Ok(())
        });
        consumer.subscribe([&self.target.topic])?;
        Ok(consumer)
    }

    pub fn saw_seeks(&self, partitions: &[TopicPartition]) {
        for partition in partitions {
            self.saw(self.now(), Op::Seek { partition: partition.into(), offset: None });
        }
    }

    pub fn saw_polled(&self, polled: &[Record], isolation: Isolation, group: Option<&str>) {
        let mut by_partition = BTreeMap::<_, Vec<_>>::new();
        for record in polled {
            by_partition.entry(&*record.partition).or_default().push(records::digest_consumed(record));
        }
        for (partition, records) in by_partition {
            let poll = Poll::new(partition.into(), records);
            // Timed from now, since a rebalance within the poll came before these records.
            self.saw(self.now(), Op::Poll(Poll { group: group.map(Into::into), isolation: isolation.into(), ..poll }));
        }
    }

    pub fn count_consumed(&self, group: &'static str, records: &[Record]) {
        for run in records.chunk_by(|a, b| a.partition == b.partition) {
            *self.notebook.lock().consumed.entry((group, (*run[0].partition).clone())).or_default() += run.len();
        }
    }

    /// How many of this partition's records the group has dealt with.
    pub fn consumed(&self, group: &'static str) -> usize {
        self.notebook.lock().consumed[&(group, self.target.clone())]
    }

    /// Whichever member has the partition, the group must get on with it.
    pub fn succeed_with(&self, group: &'static str, group_had: &mut usize) {
        let group_has = self.consumed(group);
        if std::mem::replace(group_had, group_has) < group_has {
            self.succeeded();
        }
    }

    pub async fn list_end(&self, client: &Client) -> Result<(), Error> {
        self.end_offset(client, self.any_isolation()).await.map(drop)
    }

    fn any_isolation(&self) -> Isolation {
        if self.below(2) == 0 { Isolation::ReadCommitted } else { Isolation::ReadUncommitted }
    }

    pub async fn end_offset(&self, client: &Client, isolation: Isolation) -> Result<i64, Error> {
        let start = self.now();
        let found = client.list_offsets(&[(self.target.clone(), Position::Latest)], isolation).await?;
        let offset = found.into_values().flatten().next().map_or(-1, |found| found.offset);
        self.saw(start, Op::EndOffset { partition: self.partition.clone(), isolation: isolation.into(), offset });
        Ok(offset)
    }
}
