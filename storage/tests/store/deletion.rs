//! Records that are deleted on request.

use logboom_storage::disk::SimDisk;
use logboom_storage::*;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn deleted_segments_go_only_once_this_log_has_committed_them() {
    let disk = SimDisk::new(0);
    let rig = Rig::open(&disk).await;
    let mut log = rig.create(1, small_segments());
    rig.write(&mut log, 0..12).await;
    log.delete_before(Offset(11));
    for (committed, start) in [(4, 0), (7, 5), (12, 10)] {
        log.set_committed(Offset(committed));
        assert_eq!((log.start(), log.visible_start()), (Offset(start), Offset(11)));
    }
    sleep_ms(1000).await;
    assert_eq!(names(&disk, "t-0", ".log").await, ["00000000000000000010.log"]);
}

#[tokio::test(start_paused = true)]
async fn a_search_by_time_never_finds_a_deleted_record() {
    let times = [[5, 90, 10], [70, 20, 30], [25, 60, 15], [1, 2, 3]];
    for cache_bytes in [0, 1 << 20] {
        let options = StoreOptions { cache_bytes, ..StoreOptions::default() };
        let rig = Rig::open_with(std::sync::Arc::new(SimDisk::new(0)), path(""), options).await;
        let mut log = rig.create(1, LogConfig { segment_bytes: 300, ..buffered() });
        times.iter().for_each(|times| _ = append(&mut log, batch(times, 10, None), EPOCH));
        rig.stored(&log).await;
        log.set_committed(Offset(12));
        for start in 0..=12 {
            log.delete_before(Offset(start));
            let left = || (0..).zip(times.concat()).skip(start as usize);
            let offset = |found: Result<Option<Found>, ReadError>| found.unwrap().map(|found| found.offset.0);
            let newest = left().max_by_key(|&(_, time)| time).map(|(offset, _)| offset);
            assert_eq!(offset(log.find_max_time(Offset(12)).await), newest, "from {start}");
            for wanted in [0, 28, 65] {
                let first = left().find(|&(_, time)| time >= wanted).map(|(offset, _)| offset);
                assert_eq!(offset(log.find_time(Timestamp(wanted), Offset(12)).await), first, "{wanted} from {start}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_with_too_short_a_log_skips_the_deleted_offsets() {
    let rig = Rig::open(&SimDisk::new(0)).await;
    let mut log = rig.create(1, LogConfig::default());
    rig.write(&mut log, 0..3).await;
    log.delete_before(Offset(8));
    log.commit_deleted();
    assert_eq!((log.start(), log.committed()), (Offset(8), Offset(8)));
    assert_eq!(rig.write(&mut log, [0]).await[0].base_offset(), Offset(8));
}
