//! Markers, open transactions, the last stable offset and the aborted index.

use std::collections::BTreeMap;

use logboom_storage::MarkerSource::{Coordinator, Operator};
use logboom_storage::Outcome::{Abort, Commit};
use logboom_storage::disk::SimDisk;
use logboom_storage::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::rig::*;

fn data(id: i64, epoch: i16, sequence: i32) -> ValidBatch {
    let mut builder = BatchBuilder::new(Offset(0), LeaderEpoch(0));
    builder.set_producer(id, epoch, sequence);
    builder.set_transactional();
    builder.push(Offset(0), NOW, None, Some(b"value"));
    builder.finish(Offset(1)).validate(&BatchRules::default(), NOW).unwrap()
}

fn marker(producer_id: i64, producer_epoch: i16, outcome: Outcome, coordinator_epoch: i32) -> Marker {
    Marker { producer_id, producer_epoch, outcome, coordinator_epoch }
}

fn end(log: &mut Log, marker: Marker) -> Batch {
    match log.append_marker(marker, Coordinator, EPOCH, NOW) {
        Ok(Appended::New(batch)) => batch,
        other => panic!("the marker was not appended: {other:?}"),
    }
}

fn commit_all(log: &mut Log) {
    log.set_committed(log.end().offset);
}

fn aborted(log: &Log) -> Vec<Transaction> {
    log.aborted().overlapping(Offset(0)..log.end().offset).collect()
}

async fn new_log() -> (Rig, Log) {
    let rig = Rig::open(&SimDisk::new(0)).await;
    let log = rig.create(1, LogConfig::default());
    (rig, log)
}

#[tokio::test(start_paused = true)]
async fn a_marker_has_kafkas_bytes() {
    let (_rig, mut log) = new_log().await;
    let batch = end(&mut log, marker(9, 2, Commit, 5));
    assert_eq!(batch.body()[..], [32, 0, 0, 0, 8, 0, 0, 0, 1, 12, 0, 0, 0, 0, 0, 5, 0]);
    assert!(batch.is_control() && batch.is_transactional() && batch.crc() == batch.actual_crc());
    assert_eq!((batch.base_sequence(), batch.marker()), (-1, Some(marker(9, 2, Commit, 5))));
}

#[tokio::test(start_paused = true)]
async fn the_stable_offset_passes_a_transaction_only_once_its_marker_is_committed() {
    let (_rig, mut log) = new_log().await;
    append(&mut log, batch(&[0], 1, None), EPOCH);
    append(&mut log, data(1, 0, 0), EPOCH);
    append(&mut log, data(2, 0, 0), EPOCH);
    end(&mut log, marker(1, 0, Commit, 0));
    end(&mut log, marker(2, 0, Abort, 0));
    for (committed, stable) in [(0, 0), (1, 1), (3, 1), (4, 2), (5, 5)] {
        log.set_committed(Offset(committed));
        assert_eq!(log.last_stable(), Offset(stable));
    }
    assert!(log.can_truncate(Offset(5)) && !log.can_truncate(Offset(4)));
}

#[tokio::test(start_paused = true)]
async fn a_late_marker_leaves_the_next_transaction_open() {
    let (_rig, mut log) = new_log().await;
    let (first, second) = (marker(1, 0, Commit, 1), marker(1, 0, Commit, 2));
    append(&mut log, data(1, 0, 0), EPOCH);
    end(&mut log, first);
    append(&mut log, data(1, 0, 1), EPOCH);
    let repeat = Appended::Duplicate { base: Offset(1), end: Offset(2), timestamp: NOW };
    assert_eq!(log.append_marker(first, Coordinator, EPOCH, NOW), Ok(repeat));
    assert_eq!(log.producer(1).unwrap().transaction_start, Some(Offset(2)));

    end(&mut log, second);
    append(&mut log, data(1, 0, 2), EPOCH);
    let stale = SequenceError::StaleMarker { producer: 1, current: 2, found: 1 };
    assert_eq!(log.append_marker(first, Coordinator, EPOCH, NOW), Err(stale));
    assert_eq!(log.producer(1).unwrap().transaction_start, Some(Offset(4)));

    assert!(matches!(log.append_marker(second, Operator, EPOCH, NOW), Ok(Appended::New(_))));
    assert_eq!(log.producer(1).unwrap().transaction_start, None);
}

#[tokio::test(start_paused = true)]
async fn an_operators_marker_does_not_fence_the_coordinator() {
    let (_rig, mut log) = new_log().await;
    for (sequence, number) in [(0, 0), (2, 1)] {
        append(&mut log, data(1, 0, sequence), EPOCH);
        log.append_marker(marker(1, 0, Abort, 57), Operator, EPOCH, NOW).unwrap();
        append(&mut log, data(1, 0, sequence + 1), EPOCH);
        end(&mut log, marker(1, 0, Abort, number));
    }
}

#[tokio::test(start_paused = true)]
async fn a_marker_that_raises_the_epoch_fences_the_old_one_and_restarts_sequences() {
    let (_rig, mut log) = new_log().await;
    append(&mut log, data(1, i16::MAX - 1, 0), EPOCH);
    end(&mut log, marker(1, i16::MAX, Abort, 0));
    let stale = Err(SequenceError::StaleEpoch { producer: 1, current: i16::MAX, found: i16::MAX - 1 });
    assert_eq!(log.append_as_leader(data(1, i16::MAX - 1, 1), EPOCH, NOW), stale);
    assert_eq!(log.append_marker(marker(1, i16::MAX - 1, Commit, 7), Coordinator, EPOCH, NOW), stale);
    let gap = Err(SequenceError::OutOfOrder { producer: 1, expected: 0, found: 1 });
    assert_eq!(log.append_as_leader(data(1, i16::MAX, 1), EPOCH, NOW), gap);
    assert_eq!(log.producer(1).map(|it| (it.epoch, it.last_sequence)), Some((i16::MAX, None)));
    append(&mut log, data(1, i16::MAX, 0), EPOCH);
}

#[tokio::test(start_paused = true)]
async fn a_plain_batch_is_refused_inside_a_transaction() {
    let (_rig, mut log) = new_log().await;
    let plain = batch(&[0], 1, Some((1, 0, 1)));
    append(&mut log, data(1, 0, 0), EPOCH);
    assert_eq!(log.append_as_leader(plain.clone(), EPOCH, NOW), Err(SequenceError::InTransaction { producer: 1 }));
    end(&mut log, marker(1, 0, Commit, 0));
    append(&mut log, plain, EPOCH);
}

#[tokio::test(start_paused = true)]
async fn an_open_transaction_outlives_expiry_its_records_and_a_move_to_a_fresh_replica() {
    let (rig, mut log) = new_log().await;
    for sequence in 0..30 {
        append(&mut log, data(1, 3, sequence), EPOCH);
    }
    commit_all(&mut log);
    log.trim(Offset(5));
    log.enforce_retention(NOW, 0);
    assert_eq!((log.start(), log.last_stable()), (Offset(5), Offset(5)));

    let mut fresh = rig.store.create(partition(2, 0), "u", LogConfig::default());
    fresh.reset(log.origin());
    assert_eq!(fresh.producer(1).map(|it| (it.epoch, it.transaction_start)), Some((3, Some(Offset(0)))));
    end(&mut log, marker(1, 3, Abort, 0));
    read_all(&log).await.into_iter().for_each(|batch| fresh.append_as_follower(batch, NOW));
    for log in [&mut log, &mut fresh] {
        commit_all(log);
        assert_eq!(aborted(log), [Transaction { producer_id: 1, first: Offset(0), marker: Offset(30) }]);
        assert_eq!((log.last_stable(), log.producer(1).unwrap().last_sequence), (Offset(31), Some(29)));
        log.enforce_retention(NOW, 0);
        assert_eq!(log.producer(1), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_is_not_told_of_an_abort_whose_marker_compaction_took() {
    let (_rig, mut log) = new_log().await;
    let first = append(&mut log, data(1, 0, 0), EPOCH);
    let ending = end(&mut log, marker(1, 0, Abort, 0));
    let next = append(&mut log, data(1, 0, 1), EPOCH);
    let (index, filler) = (log.aborted(), BatchBuilder::new(Offset(0), EPOCH).finish(Offset(2)));
    assert_eq!([index.among(&[first]).len(), index.among(&[ending, next.clone()]).len()], [1, 1]);
    assert_eq!(index.among(&[filler, next]), []);
}

/// Compares the log with what follows from reading `batches` from offset 0.
fn check_against_replay(log: &Log, batches: &[Batch]) {
    let (mut producers, mut aborts, mut stable) = (BTreeMap::new(), Vec::new(), log.committed());
    for batch in batches {
        let (producer_id, offset) = (batch.producer_id().unwrap(), batch.base_offset());
        let (epoch, open, last_marker) = producers.entry(producer_id).or_insert((0, None, None));
        *epoch = batch.producer_epoch();
        let Some(marker) = batch.marker() else {
            open.get_or_insert(offset);
            continue;
        };
        *last_marker = Some((offset, marker));
        let Some(first) = open.take() else { continue };
        if offset >= log.committed() {
            stable = stable.min(first);
        }
        if marker.outcome == Abort && offset >= log.start() {
            aborts.push(Transaction { producer_id, first, marker: offset });
        }
    }
    let stable = producers.values().filter_map(|(_, open, _)| *open).fold(stable, Offset::min);
    assert_eq!((log.last_stable(), aborted(log)), (stable.max(log.start()), aborts));
    let known = log.producers().map(|it| (it.id, (it.epoch, it.transaction_start, it.last_marker)));
    assert_eq!(known.collect::<BTreeMap<_, _>>(), producers);
}

#[tokio::test(start_paused = true)]
async fn transactions_are_as_a_full_replay_finds_them_after_cuts_trims_and_crashes() {
    for seed in 0..20 {
        let (disk, mut rng) = (SimDisk::new(seed), SmallRng::seed_from_u64(seed));
        let mut rig = Rig::open(&disk).await;
        let mut log = rig.create(1, small_segments());
        let mut batches: Vec<Batch> = Vec::new();
        // The partition's, which a restarted log may understate.
        let mut committed = Offset(0);
        for step in 0..300 {
            let (id, log_end) = (rng.random_range(0..4), log.end().offset);
            let (epoch, sequence) = log.producer(id).map_or((0, None), |it| (it.epoch, it.last_sequence));
            match rng.random_range(0..40) {
                0..20 => batches.push(append(&mut log, data(id, epoch, sequence.map_or(0, |last| last + 1)), EPOCH)),
                20..28 => {
                    // A coordinator goes on only once its last marker is committed.
                    let last = log.producer(id).and_then(|it| it.last_marker);
                    committed = committed.max(last.map_or(Offset(0), |(offset, _)| offset + 1));
                    let outcome = if rng.random() { Abort } else { Commit };
                    batches.push(end(&mut log, marker(id, epoch + rng.random_range(0..2), outcome, step)));
                }
                28..33 => log.set_committed(committed),
                33..36 => {
                    log.truncate(committed.max(log_end + -rng.random_range(1..=5)));
                    batches.truncate(log.end().offset.0 as usize);
                    committed = committed.max(log_end + -5);
                }
                36 => log.trim(log.committed() + -rng.random_range(0..10)),
                37 => rig.checkpoint().await,
                _ if batches.is_empty() => {}
                _ => {
                    rig.stored(&log).await;
                    sleep_ms(100).await;
                    disk.power_cut();
                    drop((log, rig));
                    rig = Rig::open(&disk).await;
                    log = rig.logs.remove(0);
                }
            }
            assert!(log.can_truncate(committed), "seed {seed}, step {step}");
            check_against_replay(&log, &batches);
        }
    }
}
