//! Which batch a record joins, and when that batch goes.

use super::*;

const VALUE: &str = "thirty-two bytes of value, quite";

#[test]
fn a_batch_lingers_unless_it_is_full_or_hurried() {
    let mut bench = Bench::new(1, &[("batch.size", "200"), ("acks", "1")]);
    bench.send("a");
    bench.now += 4 * MS;
    bench.send("b");
    assert_eq!((bench.drain(1).len(), bench.survey().wake_at), (0, Some(bench.now + MS)));
    bench.now += MS;
    assert_eq!(values(&bench.drain(1)[0]), ["a", "b"]);

    (0..4).for_each(|_| _ = bench.send(VALUE));
    assert_eq!(bench.drain(1).iter().map(|full| full.batch.record_count()).collect::<Vec<_>>(), [3]);
    bench.accumulator.hurry();
    assert_eq!(bench.drain(1).len(), 1);
}

#[test]
fn a_request_takes_lingering_batches_along_up_to_its_size() {
    let mut bench = Bench::new(4, &[("max.request.size", "310")]);
    for partition in [2, 0, 3, 1] {
        bench.append(ProducerRecord::to("t").partition(partition).value(VALUE)).unwrap();
        bench.now += MS;
    }
    bench.now += MS;
    let request = bench.accumulator.drain(1, bench.now);
    assert_eq!(request.iter().map(|attempt| attempt.partition).collect::<Vec<_>>(), [2, 0, 3]);
}

#[test]
fn a_record_that_can_never_be_sent_is_refused_at_once() {
    let mut bench = Bench::new(1, &[("max.request.size", "1000"), ("buffer.memory", "500")]);
    for (size, blamed) in [(1000, "max.request.size"), (500, "buffer.memory")] {
        let refusal = bench.append(ProducerRecord::to("t").value(&vec![0; size])).err();
        assert!(matches!(refusal, Some(ProduceError::TooLarge { setting, .. }) if setting == blamed));
    }
    let long = "t".repeat(250);
    for record in
        [ProducerRecord::to("t").partition(-1), ProducerRecord::to("t").timestamp(-1), ProducerRecord::to(&long)]
    {
        assert!(matches!(bench.append(record), Err(ProduceError::Invalid(_))));
    }
}

#[test]
fn full_memory_ends_lingering_and_holds_records_back_until_an_acknowledgement() {
    let mut bench = Bench::new(1, &[("buffer.memory", "200")]);
    let record = || ProducerRecord::to("t").value(VALUE);
    assert_eq!((0..9).take_while(|_| bench.append(record()).is_ok()).count(), 1);
    let sent = bench.drain(1);
    assert_eq!(bench.append(record()).err(), Some(ProduceError::BufferFull));
    bench.accept(&sent[0], 0);
    assert!(bench.append(record()).is_ok());
}

#[test]
fn records_without_a_key_stick_for_a_batch_and_avoid_partitions_without_a_leader() {
    let mut bench = Bench::new(4, &[("batch.size", "200"), ("partitioner.adaptive.partitioning.enable", "false")]);
    bench.leaders(&[Some(1), None, Some(1), Some(1)]);
    let partitions: Vec<_> = (0..900).map(|_| bench.send(VALUE).partition).collect();
    assert!(partitions.chunks(3).all(|batch| batch == [batch[0]; 3]));
    let counts = [0, 1, 2, 3].map(|index| partitions.iter().filter(|&&partition| partition == index).count());
    assert!(counts[1] == 0 && [0, 2, 3].iter().all(|&index| (240..360).contains(&counts[index])), "{counts:?}");
}

#[test]
fn a_trickle_of_records_moves_on_too() {
    let mut bench = Bench::new(8, &[("batch.size", "1000"), ("linger.ms", "0")]);
    let mut partitions = Vec::new();
    for _ in 0..100 {
        partitions.push(bench.send(VALUE).partition);
        let sent = bench.drain(1);
        bench.accept(&sent[0], 0);
    }
    partitions.dedup();
    assert!((5..=11).contains(&partitions.len()), "{partitions:?}");
}

#[test]
fn a_named_partition_beats_the_key_and_keys_can_be_ignored() {
    let mut bench = Bench::new(10, &[]);
    let keyed = || ProducerRecord::to("t").key("foobar");
    assert_eq!(bench.append(keyed()).unwrap().partition, 6);
    assert_eq!(bench.append(keyed().partition(3)).unwrap().partition, 3);
    assert!(matches!(bench.append(keyed().partition(10)), Err(ProduceError::NoPartition { count: 10, .. })));
    assert!(bench.survey().doubts_metadata);

    let mut bench = Bench::new(10, &[("partitioner.ignore.keys", "true")]);
    let partitions = ["a", "b", "c", "d"].map(|key| bench.append(ProducerRecord::to("t").key(key)).unwrap().partition);
    assert_eq!(partitions, [partitions[0]; 4]);
}

#[test]
fn round_robin_passes_over_partitions_without_a_leader() {
    let (dealer, topic) = (RoundRobin::default(), topic(&[Some(1), None, Some(2)], Instant::now()));
    let dealt = ["t", "t", "other", "t"].map(|name| dealer.partition(&ProducerRecord::to(name).key("k"), &topic));
    assert_eq!(dealt, [0, 2, 0, 0].map(Some));
}

#[test]
fn batches_grow_when_they_compress_well_and_shrink_when_they_are_refused() {
    let mut bench = Bench::new(1, &[("batch.size", "1000"), ("acks", "1")]);
    let mut next_batch = |answer: fn(&mut Bench, &Attempt)| {
        let mut sent =
            std::iter::repeat_with(|| (bench.send(VALUE), bench.drain(1).pop())).find_map(|it| it.1).unwrap();
        sent.sent_size /= 4;
        answer(&mut bench, &sent);
        while let Some(half) = bench.drain(1).pop() {
            bench.accept(&half, 0);
        }
        sent.batch.size()
    };
    let sizes: Vec<_> = (0..20).map(|_| next_batch(|bench, sent| bench.accept(sent, 0))).collect();
    assert!(sizes[0] <= 1000 && (3800..=4020).contains(&sizes[19]), "{sizes:?}");
    next_batch(|bench, sent| bench.refuse(sent, Code::MessageTooLarge));
    assert!(next_batch(|bench, sent| bench.accept(sent, 0)) <= 2010);
}

#[test]
fn a_flush_waits_only_for_what_came_before_it() {
    let mut bench = Bench::new(1, &[]);
    bench.send("before");
    let mark = bench.accumulator.hurry();
    let sent = bench.drain(1);
    bench.send("after");
    bench.accept(&sent[0], 0);
    assert!(!bench.accumulator.has_reported_all_before(mark));
    bench.survey();
    assert!(bench.accumulator.has_reported_all_before(mark));
}
