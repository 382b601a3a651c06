//! The batches of a transaction.

use super::*;
use crate::TopicPartition;
use crate::producer::transaction::{Identity, Protocol};

fn identity(epoch: i16, protocol: Protocol) -> Identity {
    Identity { producer_id: 9, epoch, protocol }
}

/// Each record gets a batch of its own.
fn open(protocol: Protocol) -> Bench {
    let mut bench = Bench::new(1, &[("transactional.id", "id"), ("batch.size", "0")]);
    bench.accumulator.begin_transaction(identity(0, protocol));
    bench
}

fn enlist(bench: &mut Bench, epoch: i16, outcome: Result<(), Error>) {
    assert!(bench.survey().needs_enlisting);
    let partitions = bench.accumulator.unenlisted();
    assert_eq!(partitions, [TopicPartition::new("t", 0)]);
    bench.accumulator.on_enlisted(identity(epoch, Protocol::Older), &partitions, outcome);
}

/// Has the one batch that may go accepted, and returns its epoch and sequence number.
fn deliver(bench: &mut Bench) -> (i16, i32) {
    let [attempt] = &bench.drain(1)[..] else { panic!("not one batch is ready") };
    assert!(attempt.batch.is_transactional());
    bench.accept(attempt, 0);
    attempt.number.map(|number| (number.epoch, number.first)).unwrap()
}

#[test]
fn under_the_older_protocol_each_transaction_enlists_the_partition_and_the_sequence_goes_on() {
    let mut bench = open(Protocol::Older);
    for sequence in 0..2 {
        bench.send("a");
        enlist(&mut bench, 0, Err(Code::ConcurrentTransactions.into()));
        assert!(bench.drain(1).is_empty());
        enlist(&mut bench, 0, Ok(()));
        assert_eq!(deliver(&mut bench), (0, sequence));
        assert!(!bench.accumulator.end_transaction().has_loose_ends);
        // However long the topic lies idle.
        bench.now += Duration::from_secs(3600);
        bench.leaders(&[Some(1)]);
        bench.accumulator.begin_transaction(identity(0, Protocol::Older));
    }
}

#[test]
fn under_kip_890_nothing_is_enlisted_and_each_epoch_starts_from_zero() {
    let mut bench = open(Protocol::Kip890);
    for epoch in 0..2 {
        bench.send("a");
        assert!(!bench.survey().needs_enlisting);
        assert_eq!(deliver(&mut bench), (epoch, 0));
        bench.accumulator.begin_transaction(identity(epoch + 1, Protocol::Kip890));
    }
}

#[test]
fn a_refused_batch_is_not_renumbered_and_nothing_follows_it() {
    for code in [Code::InvalidProducerEpoch, Code::OutOfOrderSequenceNumber, Code::TransactionAbortable] {
        let mut bench = open(Protocol::Kip890);
        let [mut first, mut second] = ["a", "b"].map(|value| bench.send(value));
        let attempts = bench.drain(1);
        bench.refuse(&attempts[0], code);
        let failure = ProduceError::Failed(code.into());
        assert_eq!(bench.outcome(&mut first), Some(Err(failure.clone())));
        assert_eq!(bench.outcome(&mut second), Some(Err(ProduceError::Aborted)));
        assert_eq!(bench.append(ProducerRecord::to("t")).err(), Some(ProduceError::Aborted));
        let remains = bench.accumulator.end_transaction();
        assert_eq!((remains.failure, remains.has_loose_ends), (Some(failure), true));
    }
}

#[test]
fn the_answer_to_an_aborted_transactions_enlisting_does_not_count_for_the_next() {
    let mut bench = open(Protocol::Older);
    let mut unsent = bench.send("a");
    bench.accumulator.scope().fail(ProduceError::Aborted);
    assert_eq!(bench.outcome(&mut unsent), Some(Err(ProduceError::Aborted)));
    assert!(bench.accumulator.end_transaction().has_loose_ends);
    bench.accumulator.begin_transaction(identity(1, Protocol::Older));
    bench.send("b");
    enlist(&mut bench, 0, Ok(()));
    assert!(bench.drain(1).is_empty());
}
