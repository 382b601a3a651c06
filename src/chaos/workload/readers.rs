//! The roles that read records and end offsets.

use std::collections::BTreeMap;
use std::time::Duration;

use logboom_client::consumer::{Assignor, OffsetReset, Rebalance};
use logboom_client::{Client, Consumer, ConsumerConfig, Error, Isolation, Position};
use uuid::Uuid;

use super::actor::Actor;
use super::calls::{Fetch, LONG_POLL};
use super::groups::SESSION_TIMEOUT;
use super::records;
use crate::chaos::history::{self, Op, Poll};

/// Rereading is slow and in small pieces, or a long run's history would hold little else.
const REREAD_REST: Duration = Duration::from_millis(500);
const REREAD_BYTES: i32 = 16 << 10;

impl Actor {
    pub async fn tail(&self) -> Result<(), Error> {
        let mut next = self.client.list_offset(&self.target, Position::Earliest).await?;
        while self.rested().await {
            next = self.read(Fetch::from(next)).await?;
            self.succeeded();
        }
        Ok(())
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
            next = self.read(Fetch { max_bytes: REREAD_BYTES, ..Fetch::from(next) }).await?;
            self.succeeded();
            self.rest_up_to(REREAD_REST).await;
        }
        Ok(())
    }

    /// Reads whatever one incarnation of the topic holds at its start.
    pub async fn peek(&self, topic_id: Uuid) -> Result<(), Error> {
        self.read(Fetch { topic_id: Some(topic_id), max_wait: Duration::ZERO, ..Fetch::from(0) }).await.map(drop)
    }

    /// Returns the offset to read next.
    async fn read(&self, fetch: Fetch) -> Result<i64, Error> {
        let start = self.now();
        let records: Vec<_> =
            fetch.ask(&self.client, &self.target).await?.records.iter().map(records::digest).collect();
        let Some(last) = records.last().map(|last| last.offset) else { return Ok(fetch.offset) };
        self.saw(start, Op::Poll(Poll { from: Some(fetch.offset), ..Poll::new(self.partition.clone(), records) }));
        Ok(last + 1)
    }

    pub async fn consume(&self, group: &'static str, assignor: Assignor) -> Result<(), Error> {
        let mut consumer = self.subscribe(group, assignor)?;
        let consumed = || self.notebook.lock().consumed.get(&(group, self.target.clone())).copied();
        let mut group_had = consumed();
        while self.rested().await {
            let mut polled = BTreeMap::<_, Vec<_>>::new();
            for record in consumer.poll(LONG_POLL).await? {
                polled.entry(record.partition.clone()).or_default().push(records::digest_consumed(&record));
            }
            for (partition, records) in polled {
                *self.notebook.lock().consumed.entry((group, (*partition).clone())).or_default() += records.len();
                let poll = Poll { group: Some(group.into()), ..Poll::new((&*partition).into(), records) };
                // Timed from now, since a rebalance within the poll came before these records.
                self.saw(self.now(), Op::Poll(poll));
            }
            // Whichever member has the partition, the group must get on with it.
            let group_has = consumed();
            if std::mem::replace(&mut group_had, group_has) < group_has {
                self.succeeded();
            }
        }
        Ok(())
    }

    fn subscribe(&self, group: &str, assignor: Assignor) -> Result<Consumer, Error> {
        let config = ConsumerConfig {
            client: self.client.config().clone(),
            group_id: Some(group.to_owned()),
            assignors: vec![assignor],
            session_timeout: SESSION_TIMEOUT,
            max_poll_interval: SESSION_TIMEOUT,
            heartbeat_interval: LONG_POLL,
            auto_commit_interval: LONG_POLL,
            auto_offset_reset: Some(OffsetReset::Earliest),
            ..ConsumerConfig::default()
        };
        let (mut consumer, actor) = (Consumer::with_env(config, self.client.env().clone())?, self.clone());
        consumer.set_listener(move |_: &Consumer, change: &Rebalance| {
            if let Rebalance::Assigned(partitions) = change {
                for partition in partitions {
                    actor.saw(actor.now(), Op::Seek { partition: partition.into(), offset: None });
                }
            }
            Ok(())
        });
        consumer.subscribe([&self.target.topic])?;
        Ok(consumer)
    }

    /// Asks at either isolation level.
    pub async fn list_end(&self, client: &Client) -> Result<(), Error> {
        let isolation = if self.below(4) == 0 { Isolation::ReadCommitted } else { Isolation::ReadUncommitted };
        self.end_offset(client, isolation).await.map(drop)
    }

    pub async fn end_offset(&self, client: &Client, isolation: Isolation) -> Result<i64, Error> {
        let start = self.now();
        let found = client.list_offsets(&[(self.target.clone(), Position::Latest)], isolation).await?;
        let offset = found.into_values().flatten().next().map_or(-1, |found| found.offset);
        let isolation = match isolation {
            Isolation::ReadUncommitted => history::Isolation::ReadUncommitted,
            Isolation::ReadCommitted => history::Isolation::ReadCommitted,
        };
        self.saw(start, Op::EndOffset { partition: self.partition.clone(), isolation, offset });
        Ok(offset)
    }
}
