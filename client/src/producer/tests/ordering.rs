//! Retries and sequence numbers: stories for each rule, then all of them against a broker that misbehaves at random.

use std::collections::BTreeMap;

use super::*;

/// Each attempt as `values epoch:sequence`.
fn story(attempts: &[Attempt]) -> Vec<String> {
    let tell = |attempt: &Attempt| {
        let Sequence { epoch, first, .. } = attempt.number.unwrap();
        format!("{} {epoch}:{first}", values(attempt).concat())
    };
    attempts.iter().map(tell).collect()
}

impl Bench {
    /// A producer with one record in each batch, whose first batch has been written.
    fn under_way(settings: &[(&str, &str)]) -> Bench {
        let mut bench = Bench::new(1, &[&[("batch.size", "0")], settings].concat());
        bench.send("first");
        let sent = bench.drain(1);
        bench.accept(&sent[0], 0);
        bench
    }

    /// Waits out any back-off, and expects exactly this batch to go.
    fn expect(&mut self, told: &str) -> Attempt {
        self.now += 1000 * MS;
        let mut sent = self.drain(1);
        assert_eq!(story(&sent), [told]);
        sent.remove(0)
    }
}

#[test]
fn five_fly_once_the_first_has_landed() {
    let mut bench = Bench::new(1, &[("batch.size", "0")]);
    "abcdefg".split("").filter(|value| !value.is_empty()).for_each(|value| _ = bench.send(value));
    let first = bench.expect("a 0:0");
    bench.accept(&first, 0);
    assert_eq!(story(&bench.drain(1)), ["b 0:1", "c 0:2", "d 0:3", "e 0:4", "f 0:5"]);
}

#[test]
fn after_a_failure_all_come_back_and_go_again_one_by_one() {
    let mut bench = Bench::under_way(&[]);
    _ = ["a", "b"].map(|value| bench.send(value));
    let sent = bench.drain(1);
    bench.refuse(&sent[0], Code::NotEnoughReplicas);
    _ = ["c", "d"].map(|value| bench.send(value));
    assert!(bench.drain(1).is_empty());
    bench.refuse(&sent[1], Code::OutOfOrderSequenceNumber);
    assert!(bench.drain(1).is_empty(), "it backs off");
    for told in ["a 0:1", "b 0:2"] {
        let again = bench.expect(told);
        bench.accept(&again, 0);
    }
    assert_eq!(story(&bench.drain(1)), ["c 0:3", "d 0:4"]);
}

#[test]
fn a_new_leader_gets_nothing_while_the_old_has_a_batch_and_then_needs_no_back_off() {
    let mut bench = Bench::under_way(&[]);
    bench.send("a");
    let sent = bench.drain(1);
    bench.leaders(&[Some(2)]);
    bench.send("b");
    assert!(bench.drain(2).is_empty());
    bench.refuse(&sent[0], Code::NotLeaderOrFollower);
    assert_eq!(story(&bench.drain(2)), ["a 0:1"]);
}

#[test]
fn the_batches_behind_a_refused_one_start_a_new_epoch() {
    let mut bench = Bench::under_way(&[]);
    let [mut a, _, _] = ["a", "b", "c"].map(|value| bench.send(value));
    let sent = bench.drain(1);
    bench.refuse(&sent[0], Code::InvalidRecord);
    sent[1..].iter().for_each(|later| bench.refuse(later, Code::OutOfOrderSequenceNumber));
    assert_eq!(bench.outcome(&mut a), Some(Err(ProduceError::Failed(Code::InvalidRecord.into()))));
    let b = bench.expect("b 1:0");
    bench.accept(&b, 1);
    bench.expect("c 1:1");
}

#[test]
fn a_batch_that_may_have_been_written_is_never_renumbered() {
    let mut bench = Bench::under_way(&[]);
    let mut a = bench.send("a");
    for error in [lost(), Code::OutOfOrderSequenceNumber.into()] {
        let sent = bench.expect("a 0:1");
        bench.refuse(&sent, error);
    }
    assert_eq!(bench.outcome(&mut a), Some(Err(ProduceError::InDoubt)));
    bench.send("b");
    bench.expect("b 1:0");
}

#[test]
fn the_halves_of_a_batch_that_was_too_large_keep_its_numbers() {
    let mut bench = Bench::new(1, &[]);
    let mut deliveries = ["a", "b", "c"].map(|value| bench.send(value));
    for (told, offset) in [("abc 0:0", None), ("a 0:0", Some(40)), ("bc 0:1", Some(50))] {
        let sent = bench.expect(told);
        match offset {
            Some(offset) => bench.accept(&sent, offset),
            None => bench.refuse(&sent, Code::MessageTooLarge),
        }
    }
    assert_eq!(deliveries.each_mut().map(|it| bench.outcome(it)), [40, 50, 51].map(|offset| Some(Ok(Some(offset)))));
}

#[test]
fn retries_run_out() {
    let mut bench = Bench::under_way(&[("retries", "2")]);
    let mut a = bench.send("a");
    for _ in 0..3 {
        let sent = bench.expect("a 0:1");
        bench.refuse(&sent, lost());
    }
    assert_eq!(bench.outcome(&mut a), Some(Err(lost().into())));
}

#[test]
fn a_batch_expires_in_flight_or_waiting_and_names_the_last_problem() {
    let mut bench = Bench::under_way(&[]);
    let mut flying = bench.send("a");
    let sent = bench.drain(1);
    let mut waiting = bench.send("b");
    bench.accumulator.obstruct(Some(1), &lost());
    bench.now += 119_999 * MS;
    assert_eq!(bench.outcome(&mut flying), None);
    bench.now += MS;
    let expired = Some(Err(ProduceError::Expired { after: 120_000 * MS, cause: Some(lost()) }));
    assert_eq!([bench.outcome(&mut flying), bench.outcome(&mut waiting)], [expired.clone(), expired]);
    bench.accept(&sent[0], 1);
    bench.send("c");
    bench.expect("c 1:0");
}

#[test]
fn numbers_wrap_and_a_spent_epoch_needs_a_new_id() {
    let mut bench = Bench::new(1, &[("batch.size", "0")]);
    bench.accumulator.identify(Sequence { producer_id: 7, epoch: i16::MAX - 1, first: i32::MAX });
    _ = ["a", "b"].map(|value| bench.send(value));
    let a = bench.expect("a 32766:2147483647");
    bench.accept(&a, 0);
    let b = bench.expect("b 32766:0");
    bench.refuse(&b, Code::UnknownProducerId);
    bench.now += 1000 * MS;
    assert!(bench.drain(1).is_empty() && bench.survey().needs_producer_id);
    bench.accumulator.identify(Sequence { producer_id: 8, epoch: 0, first: 0 });
    bench.expect("b 0:0");
}

#[test]
fn a_topic_that_was_forgotten_returns_in_a_new_epoch() {
    let mut bench = Bench::under_way(&[]);
    bench.now += 300_001 * MS;
    assert!(bench.accumulator.begin_refresh(bench.now).is_empty());
    assert!(bench.append(ProducerRecord::to("t")).is_err() && bench.survey().has_new_topic);
    bench.leaders(&[Some(1)]);
    bench.send("a");
    bench.expect("a 1:0");
}

/// One partition, with Kafka's rules for sequence numbers.
#[derive(Default)]
struct Broker {
    log: Vec<String>,
    /// The last five batches: their numbers, sizes and offsets.
    recent: VecDeque<(Sequence, i32, i64)>,
}

impl Broker {
    const MAX_RECORDS: usize = 3;

    fn write(&mut self, number: Sequence, values: &[String]) -> Result<i64, Error> {
        let count = values.len() as i32;
        if values.len() > Broker::MAX_RECORDS {
            return Err(Code::MessageTooLarge.into());
        } else if values.iter().any(|value| value.ends_with("77")) {
            return Err(Code::InvalidRecord.into());
        }
        match self.recent.back() {
            None => {}
            Some((last, ..)) if number.epoch < last.epoch => return Err(Code::InvalidProducerEpoch.into()),
            Some((last, ..)) if number.epoch > last.epoch && number.first == 0 => self.recent.clear(),
            Some((last, size, _)) if number == last.after(*size) => {}
            Some(_) => {
                let repeated = self.recent.iter().find(|(known, size, _)| (*known, *size) == (number, count));
                return repeated.map(|&(.., offset)| offset).ok_or(Code::OutOfOrderSequenceNumber.into());
            }
        }
        let offset = self.log.len() as i64;
        self.log.extend_from_slice(values);
        self.recent.push_back((number, count, offset));
        self.recent.drain(..self.recent.len().saturating_sub(5));
        Ok(offset)
    }
}

#[test]
fn whatever_goes_wrong_records_are_written_at_most_once_and_in_order() {
    let mut failures = BTreeMap::<_, usize>::new();
    for seed in 0..300 {
        let random = Random::seeded(seed);
        let below = |bound: u32| random.next::<u32>() % bound;
        let stalls = seed % 2 == 0;
        let mut bench = Bench::new(1, &[("batch.size", "130"), ("linger.ms", "0")]);
        let (mut broker, mut wire, mut strays) = (Broker::default(), VecDeque::new(), Vec::new());
        let mut deliveries = Vec::new();
        while deliveries.len() < 300 || bench.survey().wake_at.is_some() {
            for _ in 0..below(4).min(300_u32.saturating_sub(deliveries.len() as u32)) {
                deliveries.push(bench.send(&deliveries.len().to_string()));
            }
            bench.now += if stalls && below(50) == 0 { 119_000 * MS } else { 30 * MS };
            wire.extend(bench.drain(1));
            // A request that the client gave up on may still arrive, at any time.
            if !strays.is_empty() && below(4) == 0 {
                let stray: Attempt = strays.remove(below(strays.len() as u32) as usize);
                _ = broker.write(stray.number.unwrap(), &values(&stray));
            }
            if below(20) == 0 {
                wire.iter().for_each(|attempt| bench.refuse(attempt, lost()));
                strays.extend(wire.drain(..));
            }
            let Some(attempt) = wire.pop_front_if(|_| below(3) > 0) else { continue };
            match below(12) {
                0 => bench.refuse(&attempt, Code::NotEnoughReplicas),
                luck => match broker.write(attempt.number.unwrap(), &values(&attempt)) {
                    Ok(_) if luck == 1 => bench.refuse(&attempt, Code::RequestTimedOut),
                    Ok(offset) => bench.accept(&attempt, offset),
                    Err(error) => bench.refuse(&attempt, error),
                },
            }
        }
        let log: Vec<usize> = broker.log.iter().map(|value| value.parse().unwrap()).collect();
        assert!(log.is_sorted_by(|a, b| a < b), "seed {seed}: {log:?}");
        for (number, delivery) in deliveries.iter_mut().enumerate() {
            match bench.outcome(delivery).unwrap() {
                Ok(offset) => assert_eq!(log[offset.unwrap() as usize], number, "seed {seed}"),
                Err(ProduceError::Failed(error)) if error.code() == Some(Code::InvalidRecord) => {}
                Err(error) => *failures.entry((stalls, error == ProduceError::InDoubt)).or_default() += 1,
            }
        }
    }
    // Records expire or are left in doubt, but only when the broker stalls.
    assert_eq!(failures.into_keys().collect::<Vec<_>>(), [(true, false), (true, true)]);
}
