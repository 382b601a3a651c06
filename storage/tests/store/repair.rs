//! Finding the holes in a log, and filling them.

use std::future::ready;
use std::ops::Range;

use logboom_storage::disk::{Disk, SimDisk, read_file};
use logboom_storage::*;

use crate::damage::{closed_store, segment_file};
use crate::rig::*;

async fn inspect(log: &Log, offset: i64) -> Finding {
    log.inspect(Offset(offset)).unwrap().unwrap().run(|_| ready(())).await.unwrap()
}

async fn holes(log: &Log, offset: i64) -> Vec<Hole> {
    match inspect(log, offset).await {
        Finding::Holes(holes) => holes,
        _ => Vec::new(),
    }
}

/// Fills the holes in one segment from a whole log's batches, and returns where they were.
async fn mend(log: &Log, offset: i64, batches: &[Batch]) -> Vec<Range<i64>> {
    let mut mended = Vec::new();
    for mut hole in holes(log, offset).await {
        let Range { start: Offset(start), end: Offset(end) } = hole.offsets();
        assert!(hole.fill(batches[start as usize..].to_vec()).await.unwrap() && hole.offsets().is_empty());
        mended.push(start..end);
    }
    inspect(log, offset).await;
    assert!(matches!(inspect(log, offset).await, Finding::Sound));
    mended
}

async fn suspects(rig: &Rig) -> Vec<i64> {
    rig.store.suspects().take().await.into_iter().map(|(_, segment)| segment.0).collect()
}

async fn files(disk: &SimDisk, extensions: &[&str]) -> Vec<Option<Vec<u8>>> {
    let mut contents = Vec::new();
    for (base, extension) in [0, 5, 10].into_iter().flat_map(|base| extensions.iter().map(move |e| (base, e))) {
        contents.push(read_file(disk, &segment_file(base, extension)).await.unwrap());
    }
    contents
}

async fn reopen(disk: &SimDisk) -> Rig {
    let mut rig = Rig::open(disk).await;
    rig.logs[0].configure(small_segments());
    rig
}

#[tokio::test(start_paused = true)]
async fn any_flipped_bit_leaves_a_hole_of_one_batch_that_can_be_filled() {
    let (disk, batches) = closed_store().await;
    let (rig, sound) = (reopen(&disk).await, files(&disk, &["log"]).await);
    for bit in 2 * BATCH_BYTES * 8..3 * BATCH_BYTES * 8 {
        disk.flip_bit(&segment_file(5, "log"), bit);
        let mended = mend(&rig.logs[0], 5, &batches).await;
        // Past a bad header, a seek finds its way only from the next index entry on.
        assert!(matches!(mended[..], [Range { start: 7, end: 8 | 9 }]), "bit {bit}: {mended:?}");
    }
    disk.power_cut();
    assert_eq!(files(&disk, &["log"]).await, sound);
}

#[tokio::test(start_paused = true)]
async fn a_read_that_meets_damage_makes_a_suspect_and_the_records_past_the_hole_are_still_served() {
    let (disk, batches) = closed_store().await;
    let rig = reopen(&disk).await;
    for bit in BATCH_BYTES * 8..2 * BATCH_BYTES * 8 {
        disk.flip_bit(&segment_file(5, "log"), bit);
        assert!(finish(rig.logs[0].read(Offset(6), Offset(8), 9999, true)).await.is_err(), "bit {bit}");
        assert_eq!(suspects(&rig).await, [5]);
        let past = holes(&rig.logs[0], 5).await[0].offsets().end;
        assert_eq!(finish(rig.logs[0].read(past, Offset(10), 9999, true)).await.unwrap(), batches[past.0 as usize..10]);
        disk.flip_bit(&segment_file(5, "log"), bit);
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_or_missing_segment_leaves_a_hole_and_costs_no_other_segment() {
    for (base, kept, hole) in [(0, None, 0..5), (5, Some(2 * BATCH_BYTES + 9), 7..10), (10, None, 10..15)] {
        let (disk, mut batches) = closed_store().await;
        match kept {
            Some(size) => disk.open(&segment_file(base, "log")).await.unwrap().set_size(size).await.unwrap(),
            None => disk.remove(&segment_file(base, "log")).await.unwrap(),
        }
        let mut rig = Rig::open(&disk).await;
        assert_eq!((rig.logs[0].end().offset, rig.lost(), suspects(&rig).await), (Offset(15), vec![], vec![base]));
        let mut log = rig.logs.remove(0);
        batches.extend(rig.write(&mut log, 15..16).await);
        assert_eq!(mend(&log, base, &batches).await, [hole]);
        disk.power_cut();
        assert_eq!(read_all(&Rig::open(&disk).await.logs[0]).await, batches);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_sector_costs_only_the_batch_on_it_and_does_not_stop_a_start() {
    let (disk, batches) = closed_store().await;
    disk.spoil(&segment_file(5, "log"), 2 * BATCH_BYTES + 100);
    let rig = reopen(&disk).await;
    assert_eq!(finish(rig.logs[0].read(Offset(5), Offset(10), 9999, true)).await.unwrap(), batches[5..7]);
    assert_eq!(mend(&rig.logs[0], 5, &batches).await.first(), Some(&(7..8)));
    for file in ["journal.0", "checkpoint"] {
        disk.kill();
        disk.spoil(&path(file), 0);
        let rig = Rig::open(&disk).await;
        assert_eq!((&read_all(&rig.logs[0]).await, rig.lost()), (&batches, vec![(LossKind::Damaged, 15)]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_segment_that_is_removed_while_it_is_written_is_missed_at_its_next_sync() {
    for value_bytes in [100, 300_000] {
        let disk = SimDisk::new(0);
        let rig = Rig::open(&disk).await;
        let mut log = rig.create(1, LogConfig::default());
        let mut batches = rig.write(&mut log, 0..2).await;
        rig.checkpoint().await;
        disk.delete(&segment_file(0, "log"));
        batches.push(append(&mut log, batch(&[2], value_bytes, None), EPOCH));
        rig.stored(&log).await;
        rig.checkpoint().await;
        let missed = tokio::time::timeout(std::time::Duration::from_secs(1), suspects(&rig)).await;
        assert_eq!((missed.unwrap(), mend(&log, 0, &batches).await.first()), (vec![0], Some(&(0..3))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_directory_that_is_removed_under_a_running_store_is_rebuilt() {
    let (disk, batches) = closed_store().await;
    let all = ["log", "index", "timeindex"];
    let (rig, sound) = (reopen(&disk).await, files(&disk, &all).await);
    disk.remove_dir(&path("t-0")).await.unwrap();
    for base in [0, 5, 10] {
        assert_eq!(mend(&rig.logs[0], base, &batches).await.first(), Some(&(base..base + 5)));
    }
    disk.power_cut();
    assert_eq!((files(&disk, &all).await, Rig::open(&disk).await.lost()), (sound, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_rotten_index_or_topic_id_is_written_anew() {
    let (disk, _) = closed_store().await;
    let rig = reopen(&disk).await;
    for file in [segment_file(5, "index"), segment_file(5, "timeindex"), path("t-0/partition.metadata")] {
        let sound = read_file(&disk, &file).await.unwrap().unwrap();
        // The id's last character has bits to spare.
        for bit in 0..(sound.len() as u64 - 1) * 8 {
            disk.flip_bit(&file, bit);
            assert!(matches!(inspect(&rig.logs[0], 5).await, Finding::Reindexed), "{file:?}, bit {bit}");
            assert_eq!(read_file(&disk, &file).await.unwrap().unwrap(), sound);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_hole_takes_no_batch_from_another_epoch_or_offset_and_none_after_a_cut() {
    let (disk, batches) = closed_store().await;
    let mut rig = reopen(&disk).await;
    let mut fork = rig.store.create(partition(2, 0), "fork", LogConfig::default());
    let forked: Vec<_> = (0..8).map(|time| append(&mut fork, batch(&[time], 100, None), LeaderEpoch(2))).collect();
    disk.flip_bit(&segment_file(5, "log"), (2 * BATCH_BYTES + 100) * 8);
    let mut hole = holes(&rig.logs[0], 5).await.remove(0);
    assert_eq!(hole.to_string(), "offsets 7 to 7 of t-0");
    assert!(!hole.fill(forked[7..].to_vec()).await.unwrap() && !hole.fill(batches[8..].to_vec()).await.unwrap());
    rig.logs[0].truncate(Offset(6));
    assert!(matches!(hole.fill(batches[7..].to_vec()).await, Err(ReadError::Changed)));
}

#[tokio::test(start_paused = true)]
async fn a_log_can_be_cut_beyond_damage_and_the_old_tail_never_returns() {
    for byte in 0..BATCH_BYTES {
        let (disk, mut batches) = closed_store().await;
        let mut rig = reopen(&disk).await;
        disk.flip_bit(&segment_file(5, "log"), (2 * BATCH_BYTES + byte) * 8);
        let mut log = rig.logs.remove(0);
        log.truncate(Offset(8));
        batches.truncate(8);
        rig.write(&mut log, 50..51).await;
        log.truncate(Offset(8));
        batches.extend(rig.write(&mut log, 100..102).await);
        disk.power_cut();

        let rig = reopen(&disk).await;
        assert_eq!(mend(&rig.logs[0], 5, &batches).await.first(), Some(&(7..8)));
        assert_eq!((read_all(&rig.logs[0]).await, rig.lost()), (batches, vec![]));
        let mut bytes = 0;
        for name in names(&disk, "t-0", ".log").await {
            bytes += disk.open(&path("t-0").join(name)).await.unwrap().size().await.unwrap();
        }
        assert_eq!(bytes, 10 * BATCH_BYTES);
    }
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_in_a_repair_leaves_what_can_be_repaired_again() {
    for operations in 0..80 {
        let (disk, batches) = closed_store().await;
        for extension in ["log", "index"] {
            disk.remove(&segment_file(5, extension)).await.unwrap();
        }
        let rig = reopen(&disk).await;
        disk.freeze_after(operations);
        drop(tokio::time::timeout(std::time::Duration::from_secs(1), mend(&rig.logs[0], 5, &batches)).await);
        disk.power_cut();

        let rig = reopen(&disk).await;
        mend(&rig.logs[0], 5, &batches).await;
        assert_eq!((read_all(&rig.logs[0]).await, rig.lost()), (batches, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_that_is_being_written_is_found_sound() {
    let disk = SimDisk::new(0);
    let rig = Rig::open(&disk).await;
    let mut log = rig.create(1, small_segments());
    let mut inspected = 0;
    for time in 0..40 {
        rig.write(&mut log, [time % 7]).await;
        sleep_ms(130).await;
        if let Some(inspection) = log.inspect(Offset((time - 4).max(0))).unwrap() {
            assert!(matches!(inspection.run(|_| ready(())).await, Ok(Finding::Sound)));
            inspected += 1;
        }
    }
    assert!(inspected > 20);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_rots_under_a_running_store_is_written_anew() {
    let (disk, _) = closed_store().await;
    let rig = Rig::open(&disk).await;
    assert!(!rig.store.scrub_checkpoint().await.unwrap());
    disk.flip_bit(&path("checkpoint"), 100);
    assert!(rig.store.scrub_checkpoint().await.unwrap());
    disk.power_cut();
    assert_eq!(Rig::open(&disk).await.lost(), []);
}
