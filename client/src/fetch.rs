//! Reading one partition from its leader.

use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use crate::error::only;
use crate::records::{self, Record};
use crate::{Client, Error, TopicPartition, text};

/// Kafka's default for `max.partition.fetch.bytes`.
const MAX_FETCH_BYTES: i32 = 1 << 20;

impl Client {
    /// The next records from `offset` on. There are none if none arrive within `max_wait`, or within the time that
    /// the request timeout leaves the broker.
    pub async fn fetch(
        &self,
        partition: &TopicPartition,
        offset: i64,
        max_wait: Duration,
    ) -> Result<Vec<Record>, Error> {
        self.retrying(|| async {
            let leader = self.leader(partition).await?;
            let wanted = FetchPartition::default()
                .with_partition(partition.index)
                .with_current_leader_epoch(leader.epoch)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(MAX_FETCH_BYTES);
            let topic = FetchTopic::default()
                .with_topic(text(&partition.topic))
                .with_topic_id(leader.topic_id)
                .with_partitions(vec![wanted]);
            let request = FetchRequest::default()
                .with_max_wait_ms(max_wait.as_millis().min(self.broker_timeout_ms() as u128) as i32)
                .with_min_bytes(1)
                .with_topics(vec![topic]);
            let reply = self.ask(&leader.connection, &request).await?;
            Error::check(reply.error_code, None)?;
            let read = only(only(reply.responses)?.partitions)?;
            Error::check(read.error_code, None)?;
            let mut records = records::decode(read.records.unwrap_or_default())?;
            // The first batch comes whole, even if `offset` lies inside it.
            records.retain(|record| record.offset >= offset);
            Ok(records)
        })
        .await
    }
}
