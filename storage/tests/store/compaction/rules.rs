//! What one log keeps, and when it is cleaned.

use logboom_storage::Outcome::{Abort, Commit};

use super::history::By::{Anyone, Producer, Transaction};
use super::history::{Write, records};
use super::*;

#[tokio::test(start_paused = true)]
async fn each_key_keeps_its_last_value_and_a_tombstone_stays_for_its_time() {
    let mut scene = Scene::new(compacted(eager())).await;
    scene.spell(Anyone, "a=1 b=1 c=1 a=2 b d=1 a=3");
    assert_eq!(scene.clean(10).await, "c=1 b d=1 a=3");
    assert_eq!(scene.clean(10 + RETENTION_MS - 1).await, "c=1 b d=1 a=3");
    assert_eq!(scene.clean(10 + RETENTION_MS).await, "c=1 d=1 a=3");
}

#[tokio::test(start_paused = true)]
async fn the_last_record_stays_until_another_follows_it() {
    let mut scene = Scene::new(compacted(eager())).await;
    scene.spell(Anyone, "a=1 b=1 a b");
    scene.clean(10).await;
    assert_eq!(scene.clean(5000).await, "b");
    scene.spell(Anyone, "c=1");
    assert_eq!(scene.clean(5000).await, "c=1");
}

#[tokio::test(start_paused = true)]
async fn a_batch_keeps_its_codec_and_offsets_and_one_that_stays_whole_keeps_its_bytes() {
    for codec in [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd] {
        let mut scene = Scene::new(compacted(eager())).await;
        scene.history.codec = codec;
        for keys in [["a", "b", "c"], ["x", "y", "z"], ["a", "c", "d"]] {
            scene.history.write(&mut scene.log, Anyone, &keys.map(|key| (key.as_bytes(), Some(&b"1"[..]))));
        }
        assert_eq!(scene.clean(10).await, "b=1 x=1 y=1 z=1 a=1 c=1 d=1");
        let batches = read_all(&scene.log).await;
        assert_eq!((batches[0].offsets(), batches[0].compression()), (Offset(0)..Offset(3), codec));
        assert_eq!(batches[0].max_timestamp(), later(-1));
        assert_eq!(batches[1..], scene.history.batches[1..]);
        let found = scene.log.find_time(NOW, Offset(9)).await.unwrap();
        assert_eq!(found.map(|found| found.offset), Some(Offset(3)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_unreplicated_open_or_aborted_supersedes_nothing() {
    let mut scene = Scene::new(compacted(eager())).await;
    scene.spell(Anyone, "a=1 b=1 c=0 c=1");
    scene.spell(Transaction(7), "a=aborted");
    scene.end(7, Abort);
    scene.spell(Transaction(8), "b=open");
    assert_eq!(scene.clean(10).await, "a=1 b=1 c=1 # b=open");
    scene.end(8, Commit);
    settle(&mut scene.log, later(10)).await;

    let committed = scene.log.committed();
    scene.spell(Anyone, "c=unreplicated c=too x=1 x=2");
    sleep_ms(700).await;
    assert!(pass(&mut scene.log, later(10), ALONE, MEMORY_BYTES).await.unwrap());
    scene.log.truncate(committed);
    assert_eq!(spelled(&scene.log).await, "a=1 c=1 # b=open #");
}

#[tokio::test(start_paused = true)]
async fn a_marker_and_a_record_with_its_key_leave_each_other_alone() {
    let mut scene = Scene::new(compacted(eager())).await;
    scene.spell(Transaction(7), "\0\0\0\x01=before");
    scene.end(7, Commit);
    assert_eq!(scene.clean(10).await, "\0\0\0\x01=before #");
    scene.spell(Anyone, "\0\0\0\x01=after");
    assert_eq!(scene.clean(10).await, "# \0\0\0\x01=after");
}

#[tokio::test(start_paused = true)]
async fn transactions_that_span_segments_keep_their_outcomes_wherever_a_pass_stops() {
    let mut scene = Scene::new(compacted(eager())).await;
    for key in ["a", "b", "c", "d"] {
        scene.spell(Transaction(7), &format!("{key}=kept"));
        scene.spell(Transaction(8), &format!("{key}=aborted"));
    }
    scene.end(7, Commit);
    scene.end(8, Abort);
    scene.spell(Transaction(8), "e=kept");
    scene.end(8, Commit);
    scene.spell(Anyone, "f=1");
    settle(&mut scene.log, later(10)).await;
    let mut passes = 0;
    while pass(&mut scene.log, later(10 + passes * RETENTION_MS), ALONE, 2).await.unwrap() {
        scene.history.check(&scene.log).await;
        passes += 1;
        scene.log.enforce_retention(later(10), 0);
    }
    assert!(passes > 5);
    assert_eq!(scene.clean(100_000).await, "a=kept b=kept c=kept d=kept e=kept f=1");
    assert_eq!(scene.log.aborted().overlapping(Offset(0)..Offset(99)).count(), 0);
}

#[tokio::test(start_paused = true)]
async fn more_keys_than_fit_in_memory_take_more_passes() {
    let mut scene = Scene::new(LogConfig { segment_bytes: 20_000, ..compacted(eager()) }).await;
    let keys: Vec<_> = (0..400).map(|key| key.to_string()).collect();
    let writes: Vec<Write> = keys.iter().map(|key| (key.as_bytes(), Some(&b"1"[..]))).collect();
    for batch in [writes.clone(), writes].concat().chunks(250) {
        scene.history.write(&mut scene.log, Anyone, batch);
    }
    settle(&mut scene.log, later(10)).await;
    let mut passes = 0;
    while pass(&mut scene.log, later(10), ALONE, 2500).await.unwrap() {
        passes += 1;
    }
    // Each has room for 102 keys.
    assert_eq!(passes, 8);
    assert!(records(&read_all(&scene.log).await).iter().map(|record| record.offset).eq(400..800));
}

#[tokio::test(start_paused = true)]
async fn long_dead_runs_leave_one_filler_for_each_epoch_and_the_producers_headers() {
    let mut scene = Scene::new(LogConfig { segment_bytes: 100_000, ..compacted(eager()) }).await;
    for batch in 0..24 {
        scene.history.epoch = LeaderEpoch(1 + batch / 7);
        let by = if batch == 10 { Producer(7) } else { Anyone };
        scene.history.write(&mut scene.log, by, &[(&b"k"[..], Some(&b"1"[..])); 1000]);
    }
    assert_eq!(clean(&mut scene.log, later(10)).await, "k=1");
    let ends: Vec<_> = read_all(&scene.log).await.iter().map(|batch| batch.end_offset().0 / 1000).collect();
    assert_eq!(ends, [7, 10, 11, 14, 21, 23, 24]);
}

#[tokio::test(start_paused = true)]
async fn a_pass_waits_for_the_dirty_ratio_and_the_least_lag_but_not_beyond_the_greatest() {
    let config = CompactionConfig { min_dirty_ratio: 0.5, min_lag_ms: 100, max_lag_ms: 5000, ..eager() };
    let mut scene = Scene::new(compacted(config)).await;
    scene.spell(Anyone, "a=1 a=2 b=1 c=1 d=1 e=1 b=2");
    assert_eq!(scene.clean(99).await, "a=1 a=2 b=1 c=1 d=1 e=1 b=2");
    assert_eq!(scene.clean(100).await, "a=2 b=1 c=1 d=1 e=1 b=2");
    scene.spell(Anyone, "c=2 d=2 e=2");
    assert_eq!(scene.clean(5000).await, "a=2 b=1 c=1 d=1 e=1 b=2 c=2 d=2 e=2");
    // The last record is in a segment that no append will end.
    assert_eq!(scene.clean(5001).await, "a=2 b=2 c=2 d=2 e=2");
}

#[tokio::test(start_paused = true)]
async fn even_a_small_pass_is_paced() {
    let mut scene = Scene::new(compacted(eager())).await;
    scene.spell(Anyone, "a=1 b=1 a=2");
    settle(&mut scene.log, later(10)).await;
    let (cleaning, mut paced) = (scene.log.begin_cleaning(later(10), ALONE, MEMORY_BYTES, 0).unwrap(), 0);
    let pace = |bytes| {
        paced += bytes;
        Duration::ZERO
    };
    let cleaned = cleaning.run(pace).await.unwrap();
    assert!(paced >= cleaned.bytes_before, "{paced} bytes");
}

#[tokio::test(start_paused = true)]
async fn small_segments_are_merged_and_one_that_would_not_change_is_not_written() {
    let mut scene = Scene::new(compacted(eager())).await;
    scene.spell(Anyone, "x=1 y=1 z=1 a=1 a=2 a=3 a=4 a=5 a=6 a=7 a=8 a=9");
    scene.clean(10).await;
    scene.spell(Anyone, "a=0");
    assert_eq!(scene.clean(10).await, "x=1 y=1 z=1 a=0");
    assert_eq!(scene.segments().await, 3);

    scene.spell(Anyone, "b=1 c=1 d=1");
    settle(&mut scene.log, later(10)).await;
    let cleaning = scene.log.begin_cleaning(later(10), ALONE, MEMORY_BYTES, 0).unwrap();
    sleep_ms(700).await;
    let written = scene.disk.written_bytes();
    cleaning.run(|_| Duration::ZERO).await.unwrap();
    assert_eq!(scene.disk.written_bytes(), written);
}

#[tokio::test(start_paused = true)]
async fn retention_still_deletes_old_records_from_a_compacted_log() {
    let mut scene = Scene::new(LogConfig { retention_ms: Some(5000), segment_ms: 100, ..compacted(eager()) }).await;
    scene.spell(Anyone, "old=1");
    scene.history.now = later(3000);
    scene.spell(Anyone, "new=1 new=2");
    assert_eq!(scene.clean(3010).await, "old=1 new=2");
    scene.log.enforce_retention(later(5001), i64::MAX);
    assert_eq!(scene.clean(5001).await, "new=2");
}

#[tokio::test(start_paused = true)]
async fn records_from_before_a_topic_needed_keys_stay() {
    let mut scene = Scene::new(compacted(eager())).await;
    scene.history.batches = scene.rig.write(&mut scene.log, [NOW.0; 2]).await;
    scene.spell(Anyone, "a=1 a=2");
    scene.clean(10).await;
    assert_eq!(records(&read_all(&scene.log).await).iter().map(|it| it.offset).collect::<Vec<_>>(), [0, 1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_log_that_spans_more_offsets_than_a_segment_may_is_cleaned() {
    let mut scene = Scene::new(LogConfig { segment_bytes: 1 << 20, ..compacted(eager()) }).await;
    for value in ["1", "2", "3", "4", "5"] {
        let base = scene.log.end().offset;
        scene.log.append_as_follower(BatchBuilder::new(base, EPOCH).finish(base + (1 << 30)), NOW);
        scene.spell(Anyone, &format!("a={value}"));
    }
    assert_eq!(clean(&mut scene.log, later(10)).await, "a=5");
    assert_eq!(records(&read_all(&scene.log).await)[0].offset, (5 << 30) + 4);
}

#[tokio::test(start_paused = true)]
async fn a_read_during_a_swap_returns_one_version_or_the_other_or_says_that_it_changed() {
    let mut scene = Scene::new(compacted(eager())).await;
    scene.spell(Anyone, "a=1 a=2 b=1 a=3 b=2 c=1 c=2 a=4 d=1");
    settle(&mut scene.log, later(10)).await;
    scene.disk.set_latency(Duration::from_millis(2));
    let cleaning = scene.log.begin_cleaning(later(10), ALONE, MEMORY_BYTES, 0).unwrap();
    let (cleaning, written) = (tokio::spawn(cleaning.run(|_| Duration::ZERO)), records(&scene.history.batches));
    let mut changed = 0;
    for from in (0..9).cycle().take_while(|_| !cleaning.is_finished()) {
        match finish(scene.log.read(Offset(from), Offset(9), 1000, true)).await {
            Ok(batches) => {
                assert_eq!(batches[0].base_offset(), Offset(from));
                assert!(records(&batches).iter().all(|record| written.contains(record)));
            }
            Err(ReadError::Changed) => changed += 1,
            Err(error) => panic!("{error}"),
        }
    }
    assert!(changed > 0 && cleaning.await.unwrap().is_ok());
}
