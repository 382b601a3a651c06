//! The roles that write.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use futures::stream::FuturesOrdered;
use futures::{StreamExt, TryStreamExt};
use kafka_protocol::ResponseError::{
    InvalidRecord, InvalidTimestamp, MessageTooLarge, NotEnoughReplicas, OutOfOrderSequenceNumber,
};
use kafka_protocol::messages::InitProducerIdRequest;
use logboom_client::producer::Delivery;
use logboom_client::{Acks, Error, ProduceError, Producer, text};
use tokio::time::{Instant, sleep_until};

use super::actor::{Actor, Begun};
use super::calls::{leader_of, produce, producer_config};
use super::records::{self, Record, Sequence};
use crate::chaos::history::{self, Op, Produce};

/// How many batches a producer has unacknowledged.
pub const MAX_IN_FLIGHT: usize = 5;
const MAX_RECORDS_PER_BATCH: u64 = 4;
/// A plain producer spoils one batch in this many.
const SPOILED_ONE_IN: u64 = 20;
/// Far beyond `message.timestamp.after.max.ms`, whatever the clocks have been through.
const FAR_FUTURE_MS: i64 = 100 * 365 * 24 * 3600 * 1000;

/// Most writes to a compacted topic go to this many keys. The rest have a key of their own, and so stay.
const HOT_KEYS: u64 = 8;

/// Hands out times to send, so that all producers together keep to a rate.
pub struct Pace {
    records_per_second: u32,
    next: Instant,
}

impl Pace {
    /// Timers fire late, and this much is made up for. A pause in writes is not.
    const SLACK: Duration = Duration::from_millis(20);
    /// Beyond this, batches grow instead.
    const BATCHES_PER_SECOND: u64 = 200;

    pub fn new(records_per_second: u32) -> Pace {
        Pace { records_per_second: records_per_second.max(1), next: Instant::now() }
    }

    /// Makes sure that every producer soon gets several turns.
    pub fn hurry(&mut self) {
        self.records_per_second = self.records_per_second.max(Pace::BATCHES_PER_SECOND as u32);
        self.next = Instant::now();
    }

    fn max_batch(&self) -> u64 {
        MAX_RECORDS_PER_BATCH.max(2 * u64::from(self.records_per_second) / Pace::BATCHES_PER_SECOND)
    }

    fn book(&mut self, records: u64) -> Instant {
        let turn = self.next + self.next.elapsed().saturating_sub(Pace::SLACK);
        self.next = turn + Duration::from_secs(records) / self.records_per_second;
        turn
    }
}

struct Sender<'a> {
    actor: &'a Actor,
    producer: Producer,
    acks: Acks,
    idempotent: bool,
}

impl Actor {
    pub async fn produce(&self, acks: Acks, idempotent: bool, max_value_bytes: u32) -> Result<(), ProduceError> {
        let sender = Sender::new(self, acks, idempotent)?;
        let mut in_flight = FuturesOrdered::new();
        loop {
            // Answers are heard while it waits, so that each call's time is its own.
            let mut turn = pin!(self.wait_for_turn());
            let count = loop {
                tokio::select! {
                    biased;
                    Some(heard) = in_flight.next() => heard?,
                    count = &mut turn, if in_flight.len() < MAX_IN_FLIGHT => break count,
                }
            };
            if !self.goes_on() {
                return in_flight.try_collect().await;
            }
            let mut batch: Vec<_> = (0..count).map(|_| self.new_record(max_value_bytes)).collect();
            if !idempotent && self.below(SPOILED_ONE_IN) == 0 {
                batch.iter_mut().for_each(|record| record.timestamp += FAR_FUTURE_MS);
            }
            let (call, deliveries) = sender.send(batch).await?;
            in_flight.push_back(sender.hear(call, deliveries));
        }
    }

    pub async fn overwrite(&self) -> Result<(), ProduceError> {
        let sender = Sender::new(self, Acks::All, true)?;
        while self.rested().await {
            let mut sent = Vec::new();
            for _ in 0..=self.below(MAX_RECORDS_PER_BATCH) {
                let mut record = self.new_record(100);
                record.value.take_if(|_| self.below(4) == 0);
                let (call, deliveries) = sender.send(vec![record]).await?;
                sent.push(sender.hear(call, deliveries));
            }
            try_join_all(sent).await?;
        }
        Ok(())
    }

    pub async fn write_once(&self) -> Result<(), ProduceError> {
        let sender = Sender::new(self, Acks::All, true)?;
        let (call, deliveries) = sender.send(vec![self.new_record(8)]).await?;
        sender.hear(call, deliveries).await
    }

    /// Writes two batches as a new producer, whose second reaches the leader ahead of its first.
    pub async fn write_overtaken(&self) -> Result<(), Error> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let init = || async {
            let reply = self.hasty.ask_any(&request).await?;
            Error::check(reply.error_code, None)?;
            Ok(Sequence { producer_id: reply.producer_id.0, producer_epoch: reply.producer_epoch, first: 0 })
        };
        let sequence = self.client.retrying(init).await?;
        let begin = |sequence| {
            let batch = vec![self.new_record(8)];
            let call = self.begin_produce(&batch, Acks::All, true);
            records::encode(batch, sequence).map(|batch| (call, batch))
        };
        let (first, second) = (begin(sequence)?, begin(sequence.after(1))?);
        match self.deliver(&second.1).await {
            Err(error) if error.code() != Some(OutOfOrderSequenceNumber) => return Err(error),
            _ => {}
        }
        for (call, batch) in [first, second] {
            self.end_ok(call, Some(self.deliver(&batch).await?));
        }
        Ok(())
    }

    async fn deliver(&self, batch: &Bytes) -> Result<i64, Error> {
        let Actor { client, target, .. } = self;
        let attempt =
            || async { produce(client, &leader_of(client, target, None).await?, target, batch.clone()).await };
        client.retrying(attempt).await
    }

    /// Returns the size of the batch to send.
    async fn wait_for_turn(&self) -> u64 {
        let booked = self.notebook.lock().pace.as_mut().map(|pace| {
            let count = 1 + self.below(pace.max_batch());
            (count, pace.book(count))
        });
        match booked {
            Some((_, turn)) => sleep_until(turn).await,
            // Lets the last batch go, so that several are in flight.
            None if self.below(3) == 0 => tokio::task::yield_now().await,
            None => self.rest_up_to(self.rest * 3 / 2).await,
        }
        booked.map_or_else(|| 1 + self.below(MAX_RECORDS_PER_BATCH), |(count, _)| count)
    }

    pub fn new_record(&self, max_value_bytes: u32) -> Record {
        let env = self.client.env();
        let value = vec![env.random.next(); self.below(max_value_bytes.into()) as usize];
        let mut record = records::record(env.clock.unix_millis(), value);
        let mut notebook = self.notebook.lock();
        let serial = notebook.next_serial();
        if notebook.history.topic(&self.partition.topic).is_some_and(|topic| topic.compacted) {
            let key = if self.below(5) == 0 { HOT_KEYS + serial } else { self.below(HOT_KEYS) };
            record.key = Some(Bytes::copy_from_slice(&(key as u32).to_be_bytes()));
        }
        record.headers.insert(text("serial"), Some(serial.to_string().into()));
        record.headers.insert(text("producer"), Some(Bytes::copy_from_slice(self.name.as_bytes())));
        record
    }

    pub fn begin_produce(&self, batch: &[Record], acks: Acks, idempotent: bool) -> Begun {
        let acks = match acks {
            Acks::All => history::Acks::All,
            Acks::Leader => history::Acks::Leader,
            Acks::None => history::Acks::None,
        };
        self.begin(Op::Produce(Produce { acks, idempotent, ..self.sending(batch) }))
    }

    /// A batch with a key has one record.
    pub fn sending(&self, batch: &[Record]) -> Produce {
        let values = batch.iter().map(|record| records::digest(record).value).collect();
        let key = batch[0].key.as_ref().and_then(|key| key.first_chunk().copied()).map(u32::from_be_bytes);
        Produce { key, tombstone: batch[0].value.is_none(), ..Produce::new(self.partition.clone(), values) }
    }
}

impl Sender<'_> {
    fn new(actor: &Actor, acks: Acks, idempotent: bool) -> Result<Sender<'_>, Error> {
        let mut config = producer_config(&actor.client);
        if !idempotent {
            (config.acks, config.idempotence, config.retries) = (acks, Some(false), 0);
        }
        Ok(Sender { actor, producer: Producer::with_env(config, actor.client.env().clone())?, acks, idempotent })
    }

    async fn send(&self, batch: Vec<Record>) -> Result<(Begun, Vec<Delivery>), ProduceError> {
        let call = self.actor.begin_produce(&batch, self.acks, self.idempotent);
        let (target, mut deliveries) = (&self.actor.target, Vec::new());
        for record in &batch {
            deliveries.push(self.producer.send(records::to_send(record, target)).await?);
        }
        Ok((call, deliveries))
    }

    /// The producer may have put the records in several batches, so each run that shares a fate becomes a call.
    async fn hear(&self, call: Begun, deliveries: Vec<Delivery>) -> Result<(), ProduceError> {
        let fates: Vec<_> = join_all(deliveries).await.into_iter().map(|fate| fate.map(|it| it.offset)).collect();
        let mut rest = Some(call);
        for run in fates.chunk_by(|a, b| a.clone().map(|offset| offset.map(|offset| offset + 1)) == *b) {
            let Some(call) = rest else { break };
            rest = self.actor.split(&call, run.len());
            match &run[0] {
                Ok(None) if self.acks != Acks::None => self.actor.end_with_error(call, &"no offset was given", false),
                Ok(offset) => self.actor.end_ok(call, *offset),
                Err(error) => self.actor.end_with_error(call, error, self.was_refused(error)),
            }
        }
        if fates.iter().all(Result::is_ok) {
            self.actor.succeeded();
        }
        fates.into_iter().filter_map(Result::err).find(|error| !self.survives(error)).map_or(Ok(()), Err)
    }

    /// These come before any append, and say nothing of earlier attempts, which only an idempotent producer makes.
    fn was_refused(&self, error: &ProduceError) -> bool {
        let ProduceError::Failed(error) = error else { return false };
        !self.idempotent
            && matches!(error.code(), Some(NotEnoughReplicas | InvalidTimestamp | InvalidRecord | MessageTooLarge))
    }

    fn survives(&self, error: &ProduceError) -> bool {
        let ProduceError::Failed(error) = error else { return false };
        !self.idempotent && (error.is_retriable() || error.code() == Some(InvalidTimestamp))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_pace_spaces_records_out_and_does_not_make_up_for_a_pause() {
        let (mut pace, began) = (Pace::new(1000), Instant::now());
        assert_eq!([3, 2, 1].map(|records| (pace.book(records) - began).as_millis()), [0, 3, 5]);
        tokio::time::advance(Duration::from_secs(5)).await;
        assert_eq!(pace.book(1), Instant::now() - Pace::SLACK);
    }
}
