//! The accumulator and its queues, with the test in the place of the sender and the brokers.

use std::collections::VecDeque;

use futures::FutureExt;
use kafka_protocol::ResponseError as Code;
use logboom_storage::Compression;
use uuid::Uuid;

use super::accumulator::{Attempt, Survey};
use super::delivery::Written;
use super::sequence::Sequence;
use super::*;
use crate::env::Random;
use crate::{Address, Config, Error, Metadata, Partition, Topic};

mod batching;
mod ordering;
mod transactions;

const MS: Duration = Duration::from_millis(1);

struct Bench {
    accumulator: Accumulator,
    now: Instant,
}

fn config(settings: &[(&str, &str)]) -> Result<ProducerConfig, ConfigError> {
    let mut config = ProducerConfig::default();
    config.set("bootstrap.servers", "broker:9092")?;
    settings.iter().try_for_each(|(name, value)| config.set(name, value))?;
    config.checked()
}

fn topic(leaders: &[Option<i32>], now: Instant) -> Topic {
    let partition = |&leader| Partition { leader, leader_epoch: 0, replicas: Vec::new(), in_sync: Vec::new() };
    Topic { id: Uuid::nil(), internal: false, partitions: leaders.iter().map(partition).collect(), fetched: now }
}

pub(super) fn lost() -> Error {
    Error::Disconnected { address: Address::new("broker", 9092), cause: "it was reset".to_owned() }
}

impl Bench {
    /// Producer 7, which knows topic `t` to have this many partitions, all on broker 1.
    fn new(partitions: usize, settings: &[(&str, &str)]) -> Bench {
        let accumulator = Accumulator::new(Arc::new(config(settings).unwrap()), Random::seeded(1));
        let mut bench = Bench { accumulator, now: Instant::now() };
        bench.accumulator.identify(Sequence { producer_id: 7, epoch: 0, first: 0 });
        assert!(matches!(bench.append(ProducerRecord::to("t")), Err(ProduceError::NoTopic { .. })));
        bench.leaders(&vec![Some(1); partitions]);
        bench
    }

    fn leaders(&mut self, leaders: &[Option<i32>]) {
        let topics = [("t".to_owned(), Arc::new(topic(leaders, self.now)))].into();
        let asked = self.accumulator.begin_refresh(self.now);
        self.accumulator.end_refresh(&asked, &Ok(Arc::new(Metadata { topics, ..Metadata::default() })));
    }

    fn append(&mut self, record: ProducerRecord<'_>) -> Result<Delivery, ProduceError> {
        self.accumulator.append(&record, true, || self.now).map(|appended| appended.delivery)
    }

    fn send(&mut self, value: &str) -> Delivery {
        self.append(ProducerRecord::to("t").value(value)).unwrap()
    }

    /// Ends the deliveries that are settled, as the sender would, and looks ahead.
    fn survey(&mut self) -> Survey {
        self.accumulator.take_settled(self.now).into_iter().for_each(Acknowledgement::announce);
        self.accumulator.survey(self.now)
    }

    /// Every batch that may go to this broker now.
    fn drain(&mut self, broker: i32) -> Vec<Attempt> {
        let mut attempts = Vec::new();
        while self.survey().ready.contains(&broker) {
            attempts.extend(self.accumulator.drain(broker, self.now));
        }
        attempts
    }

    fn accept(&mut self, attempt: &Attempt, offset: i64) {
        self.accumulator.answer(attempt, Ok(Written { base_offset: Some(offset), log_append_time: None }), self.now);
    }

    fn refuse(&mut self, attempt: &Attempt, error: impl Into<Error>) {
        self.accumulator.answer(attempt, Err(error.into()), self.now);
    }

    fn outcome(&mut self, delivery: &mut Delivery) -> Option<Result<Option<i64>, ProduceError>> {
        self.survey();
        delivery.now_or_never().map(|result| result.map(|metadata| metadata.offset))
    }
}

fn values(attempt: &Attempt) -> Vec<String> {
    attempt.batch.open().unwrap().iter().map(|record| String::from_utf8_lossy(record.value.unwrap()).into()).collect()
}

#[test]
fn the_defaults_are_javas() {
    let config = config(&[]).unwrap();
    assert!(config.is_idempotent());
    assert_eq!((config.acks, config.max_in_flight, config.compression), (Acks::All, 5, Compression::None));
    assert_eq!((config.batch_size, config.buffer_memory, config.max_request_size), (16_384, 33_554_432, 1_048_576));
    assert_eq!((config.linger, config.max_block, config.delivery_limit()), (5 * MS, 60_000 * MS, 120_000 * MS));
}

#[test]
fn idempotence_gives_way_to_other_settings_unless_it_was_asked_for() {
    for other in [("acks", "1"), ("acks", "0"), ("retries", "0")] {
        assert!(!config(&[other]).unwrap().is_idempotent());
        assert!(matches!(config(&[other, ("enable.idempotence", "true")]), Err(ConfigError::Conflict(_))));
    }
    let six = ("max.in.flight.requests.per.connection", "6");
    assert!(config(&[six]).is_err() && config(&[six, ("enable.idempotence", "false")]).is_ok());
}

#[test]
fn a_transactional_id_goes_with_idempotence_and_a_transactional_producer() {
    let id = ("transactional.id", "id");
    assert!(matches!(config(&[id, ("acks", "1")]), Err(ConfigError::Conflict(_))));
    assert!(matches!(Producer::new(config(&[id]).unwrap()), Err(ConfigError::Conflict(_))));
    assert!(matches!(TransactionalProducer::new(config(&[]).unwrap()), Err(ConfigError::Conflict(_))));
}

#[test]
fn the_delivery_timeout_must_leave_time_for_one_attempt() {
    assert_eq!(config(&[("linger.ms", "200000")]).unwrap().delivery_limit(), 230_000 * MS);
    assert!(matches!(config(&[("delivery.timeout.ms", "30004")]), Err(ConfigError::Conflict(_))));
}

#[test]
fn what_cannot_be_honoured_is_refused() {
    for name in
        ["transaction.two.phase.commit.enable", "partitioner.class", "interceptor.classes", "compression.type", "acks"]
    {
        assert!(matches!(config(&[(name, "com.example.Mine")]), Err(ConfigError::Invalid { .. })), "{name}");
    }
}
