//! What a log knows of itself and its producers after a restart, and reads that outlive their files.

use std::time::Duration;

use logboom_storage::disk::{self, SimDisk};
use logboom_storage::*;

use crate::rig::*;

const EXPIRY_MS: i64 = 1000;

/// Whether producer 9's batch of `records` records, all stamped 0, was a retry, and where it is.
fn send(log: &mut Log, sequence: i32, records: usize, now: Timestamp) -> (bool, i64) {
    match log.append_as_leader(batch(&vec![0; records], 100, Some((9, 0, sequence))), EPOCH, now).unwrap() {
        Appended::New(batch) => (false, batch.base_offset().0),
        Appended::Duplicate { base, .. } => (true, base.0),
    }
}

#[tokio::test(start_paused = true)]
async fn old_timestamps_do_not_age_a_producer_after_a_crash() {
    for config in [buffered(), LogConfig::default()] {
        let disk = SimDisk::new(0);
        let rig = Rig::open(&disk).await;
        let mut log = rig.create(1, config);
        rig.write(&mut log, [0]).await;
        let after = |expiries| Timestamp(NOW.0 + expiries * EXPIRY_MS);
        send(&mut log, 0, 1, after(2));
        rig.stored(&log).await;
        disk.kill();

        let log = &mut Rig::open(&disk).await.logs[0];
        log.enforce_retention(after(2), EXPIRY_MS);
        assert_eq!(send(log, 0, 1, after(2)), (true, 1));
        log.enforce_retention(after(3), EXPIRY_MS);
        assert_eq!(send(log, 0, 1, after(3)), (false, 2), "it does expire in its own time");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_across_the_sequence_wrap_is_followed_and_retried_like_any_other() {
    let disk = SimDisk::new(0);
    let rig = Rig::open(&disk).await;
    let mut log = rig.create(1, LogConfig::default());
    // A producer that was forgotten may start anywhere.
    send(&mut log, 0, 1, Timestamp(0));
    log.enforce_retention(NOW, EXPIRY_MS);
    assert_eq!(send(&mut log, i32::MAX - 1, 5, NOW), (false, 1));
    rig.stored(&log).await;
    disk.power_cut();

    let log = &mut Rig::open(&disk).await.logs[0];
    assert_eq!([send(log, 3, 1, NOW), send(log, i32::MAX - 1, 5, NOW)], [(false, 6), (true, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_cut_below_the_checkpoint_takes_its_epochs_and_producers_along() {
    let disk = SimDisk::new(0);
    let rig = Rig::open(&disk).await;
    let mut log = rig.create(1, small_segments());
    (0..7).for_each(|sequence| _ = send(&mut log, sequence, 1, NOW));
    append(&mut log, batch(&[0], 100, None), LeaderEpoch(5));
    rig.checkpoint().await;
    log.truncate(Offset(3));
    sleep_ms(100).await;
    disk.power_cut();

    let log = &mut Rig::open(&disk).await.logs[0];
    assert_eq!(log.epoch_end(LeaderEpoch(5)), LogEnd { epoch: Some(EPOCH), offset: Offset(3) });
    assert_eq!([send(log, 2, 1, NOW), send(log, 3, 1, NOW)], [(true, 2), (false, 3)]);
}

#[tokio::test(start_paused = true)]
async fn an_outdated_checkpoint_does_not_pass_for_the_whole_truth() {
    for (closed, later_runs) in [(true, 1), (true, 2), (false, 1), (false, 2)] {
        let disk = SimDisk::new(0);
        let rig = Rig::open(&disk).await;
        let mut batches = rig.write(&mut rig.create(1, small_segments()), 0..3).await;
        if closed {
            rig.store.close().await.unwrap()
        } else {
            rig.checkpoint().await
        }
        let outdated = disk::read_file(&disk, &path("checkpoint")).await.unwrap().unwrap();
        for _ in 0..later_runs {
            disk.kill();
            let mut rig = Rig::open(&disk).await;
            let mut log = rig.logs.remove(0);
            batches.extend(rig.write(&mut log, 3..9).await);
            rig.store.close().await.unwrap();
        }
        disk::replace_file(&disk, &path("checkpoint"), &outdated).await.unwrap();

        let rig = Rig::open(&disk).await;
        let whole = read_all(&rig.logs[0]).await == batches;
        assert!(whole || !rig.lost().is_empty(), "closed: {closed}, {later_runs} runs ago");
    }
}

#[tokio::test(start_paused = true)]
async fn a_clean_stop_vouches_for_nothing_that_was_written_after_it() {
    for operations in 0.. {
        let disk = SimDisk::new(operations);
        let rig = Rig::open(&disk).await;
        let mut stored = rig.write(&mut rig.create(1, buffered()), 0..3).await;
        rig.store.close().await.unwrap();

        disk.freeze_after(operations);
        let next_run = async {
            let mut rig = Rig::open(&disk).await;
            let mut log = rig.logs.remove(0);
            log.configure(buffered());
            stored.extend(rig.write(&mut log, [3]).await);
        };
        let has_written = tokio::time::timeout(Duration::from_secs(10), next_run).await.is_ok();
        disk.power_cut();

        let rig = Rig::open(&disk).await;
        assert!(read_all(&rig.logs[0]).await.starts_with(&stored[..3]), "after {operations} operations");
        if has_written {
            return assert!(matches!(rig.lost()[..], [(LossKind::Unsynced, _)]));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_a_deletion_overtakes_returns_its_own_records_or_nothing() {
    for deletes_topic in [false, true] {
        let rig = Rig::open(&SimDisk::new(0)).await;
        let mut log = rig.create(1, LogConfig { retention_ms: Some(1), ..small_segments() });
        let batches = rig.write(&mut log, 0..7).await;
        sleep_ms(1000).await;
        let read = log.read(Offset(0), Offset(3), 9999, true);
        assert!(matches!(read, Read::Disk(_)));
        if deletes_topic {
            log.delete();
            rig.write(&mut rig.create(2, small_segments()), 10..17).await;
        } else {
            log.set_committed(Offset(7));
            log.enforce_retention(NOW, i64::MAX);
        }
        sleep_ms(1000).await;
        match finish(read).await {
            Ok(read) => assert_eq!(read, batches[..3]),
            Err(error) => assert!(matches!(error, ReadError::Changed), "{error}"),
        }
    }
}
