//! Writing to one partition, once and in order.
//!
//! Each batch carries a sequence number. When the oldest batch in flight fails, it and all behind it are sent again,
//! unchanged, and the broker answers those that it already has with their first offsets.

use std::collections::VecDeque;

use bytes::Bytes;
use futures::future::BoxFuture;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};

use crate::client::Retries;
use crate::error::only;
use crate::records::{self, Record, Sequence};
use crate::{Client, Error, Leader, TopicPartition, text};

/// Who must hold a batch before the broker acknowledges it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader = 1,
    All = -1,
}

/// An idempotent producer. Call [`Producer::send`] while it has room, and [`Producer::acknowledged`] to make more.
pub struct Producer {
    client: Client,
    partition: TopicPartition,
    acks: Acks,
    next: Sequence,
    unacknowledged: VecDeque<Bytes>,
    attempt: Option<Attempt>,
}

/// Every unacknowledged batch, sent down one connection.
struct Attempt {
    leader: Leader,
    replies: VecDeque<BoxFuture<'static, Result<i64, Error>>>,
}

impl Client {
    /// The first sequence of a new idempotent producer.
    pub async fn init_producer_id(&self) -> Result<Sequence, Error> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        self.retrying(|| async {
            let reply = self.ask_any(&request).await?;
            Error::check(reply.error_code, None)?;
            Ok(Sequence { producer_id: reply.producer_id.0, producer_epoch: reply.producer_epoch, first: 0 })
        })
        .await
    }
}

impl Producer {
    /// A broker recognizes only a producer's last five batches.
    pub const MAX_IN_FLIGHT: usize = 5;

    pub async fn new(client: Client, partition: TopicPartition, acks: Acks) -> Result<Producer, Error> {
        let next = client.init_producer_id().await?;
        Ok(Producer { client, partition, acks, next, unacknowledged: VecDeque::new(), attempt: None })
    }

    /// Sends one batch. Panics if it is empty, or if [`Producer::MAX_IN_FLIGHT`] batches are unacknowledged.
    pub fn send(&mut self, records: Vec<Record>) -> Result<(), Error> {
        assert!(!records.is_empty(), "a batch needs a record");
        assert!(self.unacknowledged.len() < Producer::MAX_IN_FLIGHT, "await an acknowledgement before sending more");
        let count = records.len();
        let batch = records::encode(records, self.next)?;
        self.next = self.next.after(count);
        if let Some(mut attempt) = self.attempt.take() {
            attempt.replies.push_back(self.transmit(&attempt.leader, &batch));
            self.attempt = Some(attempt);
        }
        self.unacknowledged.push_back(batch);
        Ok(())
    }

    /// Waits for the oldest unacknowledged batch, and returns its base offset. Panics if there is none.
    ///
    /// After an error the batch is still the oldest, and its fate is unknown; another call goes on trying.
    pub async fn acknowledged(&mut self) -> Result<i64, Error> {
        let mut retries = Retries::new(&self.client);
        loop {
            match self.try_oldest().await {
                Ok(base_offset) => return Ok(base_offset),
                Err(error) => retries.after(error).await?,
            }
        }
    }

    async fn try_oldest(&mut self) -> Result<i64, Error> {
        // Taken, so that a failure or a cancellation abandons the attempt.
        let mut attempt = match self.attempt.take() {
            Some(attempt) => attempt,
            None => {
                let leader = self.client.leader(&self.partition).await?;
                let replies = self.unacknowledged.iter().map(|batch| self.transmit(&leader, batch)).collect();
                Attempt { leader, replies }
            }
        };
        let base_offset = attempt.replies.pop_front().expect("send a batch before awaiting it").await?;
        self.unacknowledged.pop_front();
        self.attempt = Some(attempt);
        Ok(base_offset)
    }

    fn transmit(&self, leader: &Leader, batch: &Bytes) -> BoxFuture<'static, Result<i64, Error>> {
        let partition =
            PartitionProduceData::default().with_index(self.partition.index).with_records(Some(batch.clone()));
        let topic = TopicProduceData::default()
            .with_name(text(&self.partition.topic))
            .with_topic_id(leader.topic_id)
            .with_partition_data(vec![partition]);
        let request = ProduceRequest::default()
            .with_acks(self.acks as i16)
            .with_timeout_ms(self.client.broker_timeout_ms())
            .with_topic_data(vec![topic]);
        let reply = self.client.ask(&leader.connection, &request);
        Box::pin(async move {
            let written = only(only(reply.await?.responses)?.partition_responses)?;
            Error::check(written.error_code, written.error_message.as_ref()).map(|()| written.base_offset)
        })
    }
}
