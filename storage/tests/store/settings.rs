//! The settings that shape a log's files.

use std::collections::BTreeSet;
use std::time::Duration;

use logboom_storage::disk::SimDisk;
use logboom_storage::*;

use crate::rig::*;

/// The base offsets of the segments of a partition whose records have these timestamps.
async fn bases(index: i32, config: LogConfig, timestamps: std::ops::Range<i64>) -> Vec<i64> {
    let disk = SimDisk::new(0);
    let rig = Rig::open(&disk).await;
    rig.write(&mut rig.store.create(partition(1, index), "t", config), timestamps).await;
    sleep_ms(1000).await;
    names(&disk, &format!("t-{index}"), ".log").await.iter().map(|name| name[..20].parse().unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_full_index_ends_a_segment() {
    // The first batch gets no entry, and a time entry takes 12 bytes.
    let config = LogConfig { index_interval_bytes: 0, segment_index_bytes: 40, ..LogConfig::default() };
    assert_eq!(bases(0, config, 0..10).await, [0, 4, 8]);
}

#[tokio::test(start_paused = true)]
async fn jitter_parts_partitions_but_not_replicas() {
    let config = LogConfig { segment_ms: 20, segment_jitter_ms: 10, ..LogConfig::default() };
    let mut seen = BTreeSet::new();
    for index in [0, 1, 2, 0] {
        let bases = bases(index, config.clone(), 0..80).await;
        assert!(bases.windows(2).all(|pair| (11..=21).contains(&(pair[1] - pair[0]))), "{bases:?}");
        seen.insert(bases);
    }
    assert_eq!(seen.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn deleted_files_stay_for_the_delay_unless_the_room_is_needed() {
    let disk = SimDisk::new(0);
    let rig = Rig::open(&disk).await;
    let mut log = rig.create(1, LogConfig { delete_delay: Duration::from_secs(200), ..small_segments() });
    rig.write(&mut log, 0..16).await;
    log.set_committed(Offset(16));
    let waiting = async || names(&disk, "t-0", ".log.deleted").await.len();
    for (before, then_ms, left) in [(5, 100_000, 1), (10, 99_000, 2), (10, 5_000, 1), (15, 5_000, 2)] {
        log.delete_before(Offset(before));
        sleep_ms(then_ms).await;
        assert_eq!(waiting().await, left, "before {before}, after {then_ms} ms");
    }
    rig.store.empty_trash();
    sleep_ms(1000).await;
    assert_eq!(waiting().await, 0);
}
