//! A running log's rules, and what its work costs.

use std::sync::Arc;
use std::time::Duration;

use logboom_storage::disk::{self, Disk, SimDisk};
use logboom_storage::*;

use crate::rig::*;

/// Produces one record, and returns its offset and whether it was new.
fn produce(log: &mut Log, id: i64, epoch: i16, sequence: i32) -> Result<(i64, bool), SequenceError> {
    log.append_as_leader(batch(&[0], 100, Some((id, epoch, sequence))), EPOCH, NOW).map(|appended| match appended {
        Appended::New(batch) => (batch.base_offset().0, true),
        Appended::Duplicate { base, .. } => (base.0, false),
    })
}

#[tokio::test(start_paused = true)]
async fn a_producer_starts_at_zero_goes_in_order_and_may_retry_its_last_five() {
    let log = &mut Rig::open(&SimDisk::new(0)).await.create(1, LogConfig::default());
    assert_eq!(produce(log, 9, 0, 1), Err(SequenceError::OutOfOrder { producer: 9, expected: 0, found: 1 }));
    (0..7).for_each(|sequence| assert_eq!(produce(log, 9, 0, sequence), Ok((sequence.into(), true))));
    (2..7).for_each(|sequence| assert_eq!(produce(log, 9, 0, sequence), Ok((sequence.into(), false))));
    assert!(produce(log, 9, 0, 1).is_err() && produce(log, 9, 0, 8).is_err() && produce(log, 9, 1, 7).is_err());
    assert_eq!(produce(log, 9, 1, 0), Ok((7, true)));
    assert_eq!(produce(log, 9, 0, 7), Err(SequenceError::StaleEpoch { producer: 9, current: 1, found: 0 }));

    log.truncate(Offset(3));
    assert_eq!([produce(log, 9, 0, 2), produce(log, 9, 0, 3)], [Ok((2, false)), Ok((3, true))]);
}

#[tokio::test(start_paused = true)]
async fn an_expired_producer_may_go_on_anywhere_and_sequences_wrap() {
    let log = &mut Rig::open(&SimDisk::new(0)).await.create(1, LogConfig::default());
    produce(log, 9, 0, 0).unwrap();
    log.enforce_retention(Timestamp(NOW.0 + 999), 1000);
    assert!(produce(log, 9, 0, i32::MAX).is_err());
    log.enforce_retention(Timestamp(NOW.0 + 1000), 1000);
    assert_eq!([produce(log, 9, 0, i32::MAX), produce(log, 9, 0, 0)], [Ok((1, true)), Ok((2, true))]);
    assert!(produce(log, 10, 0, 1).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_starts_mid_log_knows_the_epoch_and_producers_before_it() {
    let rig = Rig::open(&SimDisk::new(0)).await;
    let mut leader = rig.create(1, LogConfig { retention_bytes: Some(1), ..small_segments() });
    produce(&mut leader, 9, 0, 0).unwrap();
    let batches = rig.write(&mut leader, 1..7).await;
    leader.set_committed(Offset(7));
    leader.enforce_retention(NOW, i64::MAX);

    let mut follower = rig.store.create(partition(1, 1), "t", LogConfig::default());
    follower.reset(codec::decode(&codec::encode(&leader.origin())).unwrap());
    assert_eq!(follower.end(), LogEnd { epoch: Some(EPOCH), offset: Offset(5) });
    batches[4..].iter().for_each(|batch| follower.append_as_follower(batch.clone(), NOW));
    rig.stored(&follower).await;
    assert_eq!(read_all(&follower).await, read_all(&leader).await);
    assert_eq!(produce(&mut follower, 9, 0, 0), Ok((0, false)));
}

#[tokio::test(start_paused = true)]
async fn a_reset_does_not_count_as_stored_by_the_records_that_it_replaces() {
    let rig = Rig::open(&SimDisk::new(0)).await;
    let [mut leader, mut forked] = [0, 1].map(|index| rig.store.create(partition(1, index), "t", small_segments()));
    rig.write(&mut leader, 0..5).await;
    leader.set_committed(Offset(5));
    leader.trim(Offset(5));
    (0..5).for_each(|number| drop(append(&mut forked, batch(&[number], 100, None), LeaderEpoch(EPOCH.0 + 1))));
    rig.stored(&forked).await;
    forked.reset(leader.origin());
    assert_eq!(forked.stored(), Offset(0));
    rig.stored(&forked).await;
    assert_eq!(forked.stored(), Offset(5));
}

#[tokio::test(start_paused = true)]
async fn an_epoch_without_records_answers_with_the_one_before_it() {
    let mut log = Rig::open(&SimDisk::new(0)).await.create(1, LogConfig::default());
    assert_eq!(log.epoch_end(LeaderEpoch(3)), LogEnd::default());
    for epoch in [2, 2, 5] {
        append(&mut log, batch(&[0], 0, None), LeaderEpoch(epoch));
    }
    let ends = [1, 2, 4, 9].map(|epoch| log.epoch_end(LeaderEpoch(epoch)));
    let ends = ends.map(|end| (end.epoch.map(|epoch| epoch.0), end.offset.0));
    assert_eq!(ends, [(None, 0), (Some(2), 2), (Some(2), 2), (Some(5), 3)]);
}

#[tokio::test(start_paused = true)]
async fn retention_takes_only_committed_segments_and_they_stay_gone() {
    let disk = SimDisk::new(0);
    let rig = Rig::open(&disk).await;
    let mut log = rig.create(1, LogConfig { retention_ms: Some(100), ..small_segments() });
    rig.write(&mut log, 0..12).await;
    for (committed, now, start) in [(4, 999, 0), (12, 104, 0), (12, 105, 5), (11, 999, 10), (12, 999, 12)] {
        log.set_committed(Offset(committed));
        log.enforce_retention(Timestamp(now), i64::MAX);
        assert_eq!((log.start(), log.size_bytes()), (Offset(start), (12 - start) as u64 * BATCH_BYTES));
    }
    sleep_ms(500).await;
    assert_eq!(disk.list(&path("t-0")).await.unwrap().len(), 5);
    assert_eq!(names(&disk, "t-0", ".log").await, ["00000000000000000012.log"]);
    disk.power_cut();
    let rig = Rig::open(&disk).await;
    assert_eq!((rig.logs[0].start(), rig.logs[0].end()), (Offset(12), log.end()));
}

#[tokio::test(start_paused = true)]
async fn segments_roll_by_the_time_of_their_records() {
    let disk = SimDisk::new(0);
    let rig = Rig::open(&disk).await;
    rig.write(&mut rig.create(1, LogConfig { segment_ms: 10, ..LogConfig::default() }), [0, 10, 11, 5, 22]).await;
    sleep_ms(1000).await;
    assert_eq!(names(&disk, "t-0", ".log").await, [0, 2, 4].map(|base| format!("{base:020}.log")));
}

#[tokio::test(start_paused = true)]
async fn a_read_that_a_truncation_overtakes_returns_nothing() {
    let rig = Rig::open(&SimDisk::new(0)).await;
    let mut log = rig.create(1, buffered());
    rig.write(&mut log, 0..3).await;
    let read = log.read(Offset(0), Offset(3), 9999, true);
    log.truncate(Offset(1));
    assert_eq!(log.stored(), Offset(1));
    rig.write(&mut log, 7..9).await;
    assert!(matches!(finish(read).await, Err(ReadError::Changed)));
}

#[tokio::test(start_paused = true)]
async fn a_cut_inside_a_batch_can_be_followed_by_a_cut_before_it() {
    let rig = Rig::open(&SimDisk::new(0)).await;
    let mut log = rig.create(1, buffered());
    let mut batches = rig.write(&mut log, 0..1).await;
    append(&mut log, batch(&[1, 2, 3], 9, None), EPOCH);
    rig.stored(&log).await;
    log.truncate(Offset(3));
    log.truncate(Offset(1));
    batches.extend(rig.write(&mut log, 4..5).await);
    assert_eq!(read_all(&log).await, batches);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_log_leaves_nothing_and_one_set_aside_keeps_its_files() {
    let disk = SimDisk::new(0);
    for foreign in ["lost+found", "__cluster_metadata-0"] {
        disk.create_dir_all(&path(foreign)).await.unwrap();
    }
    let rig = Rig::open(&disk).await;
    for (id, remove) in [(1, Log::delete as fn(Log)), (2, Log::set_aside)] {
        let mut log = rig.create(id, LogConfig::default());
        rig.write(&mut log, 0..2).await;
        sleep_ms(600).await;
        remove(log);
    }
    let _empty = rig.create(3, LogConfig::default());
    rig.store.close().await.unwrap();
    assert!(Rig::open(&disk).await.logs.is_empty());
    let all = disk.list(&path("")).await.unwrap();
    let (stray, rest) = all.split_last().unwrap();
    assert_eq!(
        rest,
        ["__cluster_metadata-0", "checkpoint", "checkpoint.latest", "journal.0", "journal.1", "lost+found"]
    );
    assert!(stray.starts_with("t-0.") && stray.ends_with("-stray"));
    let kept = disk::read_file(&disk, &path(stray).join("00000000000000000000.log")).await.unwrap().unwrap();
    assert_eq!(kept.len() as u64, 2 * BATCH_BYTES);
}

#[tokio::test(start_paused = true)]
async fn a_commit_costs_what_the_manual_says() {
    // For twelve logs: the configuration, the size of a record, then the operations and the syncs among them.
    for (config, size, cost) in [(LogConfig::default(), 100, (2, 1)), (buffered(), 100, (12, 0))] {
        let disk = SimDisk::new(0);
        let rig = Rig::open(&disk).await;
        let mut logs: Vec<_> =
            (0..12).map(|index| rig.store.create(partition(1, index), "t", config.clone())).collect();
        let mut before = (0, 0);
        for _ in 0..2 {
            before = (disk.operations(), disk.syncs());
            for log in &mut logs {
                (0..4).for_each(|_| drop(append(log, batch(&[0], size, None), EPOCH)));
            }
            rig.stored(&logs[11]).await;
        }
        assert_eq!((disk.operations() - before.0, disk.syncs() - before.1), cost);
    }
}

#[tokio::test(start_paused = true)]
async fn cutting_or_deleting_many_logs_does_not_hold_up_another() {
    const MANY: i32 = 200;
    let disk = SimDisk::new(0);
    let rig = Rig::open(&disk).await;
    let create = |id, index| rig.store.create(partition(id, index), "t", LogConfig::default());
    let mut bystander = create(1, MANY);
    let mut logs: Vec<_> = (0..MANY).map(|index| create(1, index)).collect();
    for log in &mut logs {
        rig.write(log, 0..2).await;
    }
    let mut syncs_before_a_write = async || {
        let before = disk.syncs();
        rig.write(&mut bystander, [0]).await;
        disk.syncs() - before
    };
    logs.iter_mut().for_each(|log| log.truncate(Offset(1)));
    assert!(syncs_before_a_write().await < MANY as u64);
    rig.checkpoint().await;
    logs.into_iter().for_each(Log::delete);
    let mut successor = create(2, MANY - 1);
    let appended = append(&mut successor, batch(&[7], 100, None), EPOCH);
    assert!(syncs_before_a_write().await < MANY as u64);

    rig.store.close().await.unwrap();
    let rig = Rig::open(&disk).await;
    assert_eq!(rig.logs.iter().map(Log::id).collect::<Vec<_>>(), [partition(1, MANY), successor.id()]);
    assert_eq!(read_all(&rig.logs[1]).await, [appended]);
}

#[tokio::test(start_paused = true)]
async fn a_producer_that_woke_an_idle_buffered_log_is_not_taken_for_idle_after_a_crash() {
    const EXPIRY_MS: i64 = 1000;
    let disk = SimDisk::new(0);
    let rig = Rig::open(&disk).await;
    let mut log = rig.create(1, buffered());
    rig.write(&mut log, [0]).await;
    let later = Timestamp(NOW.0 + 2 * EXPIRY_MS);
    let send = |log: &mut Log| log.append_as_leader(batch(&[later.0], 100, Some((9, 0, 0))), EPOCH, later).unwrap();
    send(&mut log);
    rig.stored(&log).await;
    disk.kill();

    let log = &mut Rig::open(&disk).await.logs[0];
    log.enforce_retention(later, EXPIRY_MS);
    assert!(matches!(send(log), Appended::Duplicate { base: Offset(1), .. }));
}

#[tokio::test(start_paused = true)]
async fn bulk_data_is_written_once_and_an_idle_store_does_nothing() {
    let disk = SimDisk::new(0);
    let rig = Rig::open_with(Arc::new(disk.clone()), path(""), StoreOptions::default()).await;
    let mut log = rig.create(1, LogConfig::default());
    append(&mut log, batch(&[0], 1_000_000, None), EPOCH);
    sleep_ms(1000).await;
    assert!(matches!(log.read(Offset(0), Offset(1), 1, true), Read::Ready(_)));
    sleep_ms(70_000).await;
    assert!(matches!(log.read(Offset(0), Offset(1), 1, true), Read::Disk(_)));
    assert!(disk.written_bytes() < 1_050_000);
    let operations = disk.operations();
    sleep_ms(1_000_000).await;
    assert_eq!(disk.operations(), operations);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_disk_is_reported_and_holds_producers_back() {
    let disk = SimDisk::new(0);
    let options = StoreOptions { pending_bytes: 1000, ..StoreOptions::default() };
    let rig = Rig::open_with(Arc::new(disk.clone()), path(""), options).await;
    let mut log = rig.create(1, LogConfig::default());
    disk.stall(Duration::from_secs(10));
    let appended = append(&mut log, batch(&[0], 1000, None), EPOCH);
    sleep_ms(6000).await;
    assert!(!rig.store.has_room() && rig.store.stalled_for() >= Duration::from_secs(5));
    assert_eq!((log.stored(), read_all(&log).await), (Offset(0), vec![appended]));
    rig.store.room().await;
    sleep_ms(100).await;
    assert_eq!((log.stored(), rig.store.stalled_for()), (Offset(1), Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_writer_gets_its_turn_while_others_keep_the_budget_full() {
    let options = StoreOptions { pending_bytes: 1, ..StoreOptions::default() };
    let rig = Rig::open_with(Arc::new(SimDisk::new(0)), path(""), options).await;
    let mut log = rig.create(1, LogConfig::default());
    let mut flood = || drop(append(&mut log, batch(&[0], 100, None), EPOCH));
    flood();
    let mut turn = std::pin::pin!(rig.store.room());
    for _ in 0..1000 {
        flood();
        if futures::FutureExt::now_or_never(turn.as_mut()).is_some() {
            return assert!(!rig.store.has_room());
        }
        sleep_ms(1).await;
    }
    panic!("it was starved");
}
