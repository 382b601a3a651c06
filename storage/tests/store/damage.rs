//! Failed writes, flipped bits and missing files.

use std::io::IoSlice;

use logboom_storage::disk::{Disk, SimDisk};
use logboom_storage::*;

use crate::rig::*;

pub fn segment_file(base: i64, extension: &str) -> std::path::PathBuf {
    path(&format!("t-0/{base:020}.{extension}"))
}

/// A closed store with one log of 15 batches, in segments at 0, 5 and 10.
pub async fn closed_store() -> (SimDisk, Vec<Batch>) {
    let disk = SimDisk::new(0);
    let rig = Rig::open(&disk).await;
    let batches = rig.write(&mut rig.create(1, small_segments()), 0..15).await;
    rig.store.close().await.unwrap();
    (disk, batches)
}

#[tokio::test(start_paused = true)]
async fn a_failed_sync_stops_the_store_and_what_it_left_in_the_page_cache_is_not_trusted() {
    let disk = SimDisk::new(0);
    let mut rig = Rig::open(&disk).await;
    let mut log = rig.create(1, LogConfig::default());
    let stored = rig.write(&mut log, 0..2).await;
    disk.fail_next_sync();
    append(&mut log, batch(&[2], 100, None), EPOCH);
    let failure = rig.events.wait_for(Option::is_some).await.unwrap().clone().unwrap();
    assert!(failure.to_string().contains("cannot sync \"/data/journal."), "{failure}");
    append(&mut log, batch(&[3], 100, None), EPOCH);
    assert!(rig.store.close().await.is_err());
    assert_eq!(log.stored(), Offset(2));

    disk.kill();
    assert_eq!(read_all(&Rig::open(&disk).await.logs[0]).await, stored);
}

#[tokio::test(start_paused = true)]
async fn a_buffered_log_reports_a_loss_until_it_is_forgotten_even_if_its_files_vanish() {
    let disk = SimDisk::new(0);
    let rig = Rig::open(&disk).await;
    rig.write(&mut rig.create(1, buffered()), 0..3).await;
    disk.kill();
    disk.remove_dir(&path("t-0")).await.unwrap();
    for forget in [false, false, true] {
        let rig = Rig::open(&disk).await;
        assert_eq!(rig.lost(), [(LossKind::Unsynced, 0)]);
        if forget {
            rig.store.forget_losses().await.unwrap();
        }
        disk.power_cut();
    }
    assert_eq!(Rig::open(&disk).await.lost(), []);
}

#[tokio::test(start_paused = true)]
async fn a_buffered_log_that_was_closed_or_made_durable_has_lost_nothing() {
    for close in [true, false] {
        let disk = SimDisk::new(0);
        let rig = Rig::open(&disk).await;
        let mut log = rig.create(1, buffered());
        let stored = rig.write(&mut log, 0..3).await;
        if close {
            rig.store.close().await.unwrap()
        } else {
            log.configure(LogConfig::default())
        }
        sleep_ms(100).await;
        disk.power_cut();
        let rig = Rig::open(&disk).await;
        assert_eq!((read_all(&rig.logs[0]).await, rig.lost()), (stored, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_whose_directory_is_gone_or_empty_is_reported_as_lost() {
    for emptied in [false, true] {
        let (disk, _) = closed_store().await;
        disk.remove_dir(&path("t-0")).await.unwrap();
        if emptied {
            disk.create_dir_all(&path("t-0")).await.unwrap();
        }
        assert_eq!(Rig::open(&disk).await.lost(), [(LossKind::Damaged, 0)]);
    }
}

#[tokio::test(start_paused = true)]
async fn damage_that_no_checkpoint_describes_cuts_the_log_back_and_keeps_the_later_files() {
    let (disk, batches) = closed_store().await;
    disk.remove(&path("checkpoint")).await.unwrap();
    disk.open(&segment_file(5, "log")).await.unwrap().set_size(2 * BATCH_BYTES + 9).await.unwrap();
    let rig = Rig::open(&disk).await;
    assert_eq!((read_all(&rig.logs[0]).await, rig.lost()), (batches[..7].to_vec(), vec![(LossKind::Damaged, 7)]));
    assert_eq!(names(&disk, "t-0", ".log.damaged").await, ["00000000000000000010.log.damaged"]);
    let rest = disk.open(&segment_file(5, &format!("log.{}.damaged", 2 * BATCH_BYTES))).await.unwrap();
    assert_eq!(rest.read_at(0, 100).await.unwrap(), batches[7].header()[..9]);
}

#[tokio::test(start_paused = true)]
async fn a_first_segment_that_goes_with_the_checkpoint_does_not_pass_for_retention() {
    let (disk, _) = closed_store().await;
    disk.delete(&path("checkpoint"));
    ["log", "index", "timeindex"].iter().for_each(|kind| disk.delete(&segment_file(0, kind)));
    let rig = Rig::open(&disk).await;
    assert_eq!((rig.logs[0].start(), rig.lost()), (Offset(0), vec![(LossKind::Damaged, 0)]));
}

#[tokio::test(start_paused = true)]
async fn a_trimmed_log_keeps_its_start_without_the_checkpoint() {
    let (disk, batches) = closed_store().await;
    for start in [5, 10] {
        let mut rig = Rig::open(&disk).await;
        rig.logs[0].set_committed(Offset(15));
        rig.logs[0].trim(Offset(start));
        rig.store.close().await.unwrap();
    }
    assert_eq!(names(&disk, "t-0", ".first").await, ["00000000000000000010.first"]);
    disk.delete(&path("checkpoint"));
    let rig = Rig::open(&disk).await;
    assert_eq!((rig.logs[0].start(), read_all(&rig.logs[0]).await), (Offset(10), batches[10..].to_vec()));
}

#[tokio::test(start_paused = true)]
async fn a_topic_id_that_rots_into_another_does_not_orphan_its_log() {
    let (disk, batches) = closed_store().await;
    disk.flip_bit(&path("t-0/partition.metadata"), 25 * 8 + 1);
    let rig = Rig::open(&disk).await;
    assert_eq!((rig.logs[0].id(), read_all(&rig.logs[0]).await, rig.lost()), (partition(1, 0), batches, vec![]));
}

#[tokio::test(start_paused = true)]
async fn no_flipped_bit_in_a_batch_is_ever_read() {
    let (disk, batches) = closed_store().await;
    let rig = Rig::open(&disk).await;
    for bit in 2 * BATCH_BYTES * 8..3 * BATCH_BYTES * 8 {
        disk.flip_bit(&segment_file(5, "log"), bit);
        assert_eq!(finish(rig.logs[0].read(Offset(5), Offset(15), 9999, true)).await.unwrap(), batches[5..7]);
        let read = finish(rig.logs[0].read(Offset(7), Offset(15), 9999, true)).await;
        assert!(matches!(read, Err(ReadError::Damaged { offset: Offset(7), .. })), "bit {bit}: {read:?}");
        disk.flip_bit(&segment_file(5, "log"), bit);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_index_changes_no_answer() {
    async fn check(log: &Log, batches: &[Batch]) {
        for offset in 5..10 {
            let read = finish(log.read(Offset(offset), Offset(15), 1, true)).await.unwrap();
            assert_eq!(read, batches[offset as usize..][..1]);
            assert_eq!(log.find_time(Timestamp(offset), Offset(15)).await.unwrap().unwrap().offset, Offset(offset));
            assert_eq!(log.find_max_time(Offset(offset + 1)).await.unwrap().unwrap().offset, Offset(offset));
        }
    }
    for (extension, bytes) in [("index", 4 * 8), ("timeindex", 4 * 12)] {
        let ((disk, batches), index) = (closed_store().await, segment_file(5, extension));
        let rig = Rig::open(&disk).await;
        for bit in 0..bytes * 8 {
            disk.flip_bit(&index, bit);
            check(&rig.logs[0], &batches).await;
            disk.flip_bit(&index, bit);
        }
        disk.open(&index).await.unwrap().write_at(0, &[IoSlice::new(&vec![0; bytes as usize])]).await.unwrap();
        check(&rig.logs[0], &batches).await;

        disk.kill();
        disk.remove(&index).await.unwrap();
        let rig = Rig::open(&disk).await;
        check(&rig.logs[0], &batches).await;
        assert_eq!((read_all(&rig.logs[0]).await, rig.lost()), (batches, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn no_flipped_bit_in_the_journal_costs_a_record_unreported() {
    for (frame, kind) in [(1, LossKind::Damaged), (2, LossKind::Torn)] {
        for byte in 0..60 {
            let disk = SimDisk::new(0);
            let rig = Rig::open(&disk).await;
            let batches = rig.write(&mut rig.create(1, LogConfig::default()), 0..3).await;
            disk.power_cut();
            disk.flip_bit(&path("journal.1"), (frame * 4096 + byte) * 8);
            // Until the cluster has heard of it.
            for _ in 0..2 {
                let rig = Rig::open(&disk).await;
                assert_eq!(read_all(&rig.logs[0]).await, batches[..frame as usize]);
                assert_eq!(rig.lost(), [(kind, frame as i64)]);
                disk.power_cut();
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_rotten_last_frame_does_not_cost_the_records_that_reached_their_segment() {
    let disk = SimDisk::new(0);
    let rig = Rig::open(&disk).await;
    let batches = rig.write(&mut rig.create(1, LogConfig::default()), 0..3).await;
    sleep_ms(1000).await;
    disk.kill();
    disk.flip_bit(&path("journal.1"), (2 * 4096 + 50) * 8);
    let rig = Rig::open(&disk).await;
    assert_eq!((read_all(&rig.logs[0]).await, rig.lost()), (batches, vec![(LossKind::Torn, 3)]));
}

#[tokio::test(start_paused = true)]
async fn no_shortening_of_the_journal_costs_a_record_unreported() {
    for size in (0..6 * 4096).step_by(512) {
        let disk = SimDisk::new(0);
        let rig = Rig::open(&disk).await;
        rig.write(&mut rig.create(1, LogConfig::default()), 0..6).await;
        disk.power_cut();
        disk.shorten(&path("journal.1"), size);
        let opened = Store::open(std::sync::Arc::new(disk), path(""), StoreOptions::default()).await.unwrap();
        // Cut to less than a block, it has lost the log itself, and the store takes a new id.
        assert!(!opened.losses.is_empty() || opened.torn || size < 4096, "cut to {size} bytes");
    }
}

#[tokio::test(start_paused = true)]
async fn an_emptied_journal_is_damage() {
    let disk = SimDisk::new(0);
    let rig = Rig::open(&disk).await;
    let mut log = rig.create(1, LogConfig::default());
    rig.write(&mut log, 0..1).await;
    rig.checkpoint().await;
    rig.write(&mut log, 1..3).await;
    disk.power_cut();
    disk.open(&path("journal.0")).await.unwrap().set_size(0).await.unwrap();
    assert_eq!(Rig::open(&disk).await.lost(), [(LossKind::Damaged, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_changed_epoch_in_bulk_data_is_damage() {
    let disk = SimDisk::new(0);
    let rig = Rig::open(&disk).await;
    let mut log = rig.create(1, LogConfig::default());
    append(&mut log, batch(&[0], 300_000, None), EPOCH);
    rig.stored(&log).await;
    disk.power_cut();
    disk.flip_bit(&segment_file(0, "log"), 15 * 8 + 1);
    assert_eq!(Rig::open(&disk).await.lost(), [(LossKind::Damaged, 0)]);
}

#[tokio::test(start_paused = true)]
async fn without_a_good_checkpoint_the_logs_are_rebuilt_from_their_files() {
    let (disk, batches) = closed_store().await;
    disk.flip_bit(&path("checkpoint"), 100);
    let rig = Rig::open(&disk).await;
    assert_eq!((rig.logs[0].id(), rig.logs[0].topic()), (partition(1, 0), "t"));
    assert_eq!((read_all(&rig.logs[0]).await, rig.lost()), (batches, vec![(LossKind::Damaged, 15)]));
}

#[tokio::test(start_paused = true)]
async fn a_cut_that_a_kill_left_unsynced_is_not_undone_by_a_later_power_cut() {
    for (end, operations) in [5, 7].into_iter().flat_map(|end| (0..20).map(move |operations| (end, operations))) {
        let (disk, _) = closed_store().await;
        let mut rig = Rig::open(&disk).await;
        sleep_ms(100).await;
        disk.freeze_after(operations);
        rig.logs[0].truncate(Offset(end));
        sleep_ms(100).await;
        disk.kill();

        let mut rig = Rig::open(&disk).await;
        let mut log = rig.logs.remove(0);
        log.configure(buffered());
        rig.write(&mut log, [99]).await;
        let expected = read_all(&log).await;
        disk.power_cut();
        assert!(expected.starts_with(&read_all(&Rig::open(&disk).await.logs[0]).await));
    }
}

#[tokio::test(start_paused = true)]
async fn recovery_does_not_act_on_a_cut_that_a_power_cut_can_still_take_back() {
    for (before_kill, in_recovery) in (0..16).flat_map(|first| (0..8).map(move |second| (first, 40 + 5 * second))) {
        let (disk, batches) = closed_store().await;
        let mut rig = Rig::open(&disk).await;
        sleep_ms(100).await;
        disk.freeze_after(before_kill);
        rig.logs[0].truncate(Offset(5));
        sleep_ms(100).await;
        disk.kill();
        disk.freeze_after(in_recovery);
        drop(tokio::time::timeout(std::time::Duration::from_secs(1), Rig::open(&disk)).await);
        disk.power_cut();

        let rig = Rig::open(&disk).await;
        let found = read_all(&rig.logs[0]).await;
        assert!((found == batches || found == batches[..5]) && rig.lost().is_empty());
    }
}
