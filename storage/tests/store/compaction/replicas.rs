//! Logs that copy from one another, each compacted in its own time.

use std::future::ready;

use logboom_storage::Outcome::{Abort, Commit};

use super::history::By::{Anyone, Producer, Transaction};
use super::*;

#[tokio::test(start_paused = true)]
async fn a_new_replica_learns_epochs_and_producers_whose_records_are_gone() {
    let mut scene = Scene::new(compacted(eager())).await;
    let retried = scene.history.write(&mut scene.log, Producer(7), &[(b"a", Some(b"1")), (b"b", Some(b"1"))]);
    scene.history.epoch = LeaderEpoch(2);
    scene.spell(Transaction(8), "a=aborted");
    scene.end(8, Abort);
    scene.history.epoch = LeaderEpoch(4);
    scene.spell(Anyone, "a=2 b=2");
    scene.clean(10).await;
    assert_eq!(scene.clean(5000).await, "# a=2 b=2");

    let mut replica = scene.replica(1);
    catch_up(&scene.log, &mut replica, NOW).await;
    scene.history.check(&replica).await;
    for epoch in (0..5).map(LeaderEpoch) {
        assert_eq!(replica.epoch_end(epoch), scene.log.epoch_end(epoch));
    }
    assert_eq!(replica.producer(8), scene.log.producer(8));
    let answer = replica.append_as_leader(retried, LeaderEpoch(5), NOW);
    assert!(matches!(answer, Ok(Appended::Duplicate { base: Offset(0), end: Offset(2), .. })), "{answer:?}");
}

#[tokio::test(start_paused = true)]
async fn a_producer_that_expired_and_left_no_batch_may_continue_on_a_new_replica() {
    let mut scene = Scene::new(compacted(eager())).await;
    scene.spell(Producer(7), "a=1");
    scene.spell(Anyone, "a=2");
    scene.log.enforce_retention(later(10), 0);
    scene.clean(10).await;
    let mut replica = scene.replica(1);
    catch_up(&scene.log, &mut replica, NOW).await;
    assert_eq!(replica.producer(7), None);
    scene.history.spell(&mut replica, Producer(7), "a=3");
    assert_eq!(replica.producer(7).unwrap().last_sequence, Some(1));
}

/// A replica that holds `k` and an open transaction, while the leader has deleted the one and ended the other.
async fn with_absent_replica() -> (Scene, Log) {
    let mut scene = Scene::new(compacted(eager())).await;
    scene.spell(Anyone, "k=1");
    scene.spell(Transaction(7), "t=1");
    let mut absent = scene.replica(1);
    catch_up(&scene.log, &mut absent, NOW).await;
    scene.spell(Anyone, "x=1 k");
    scene.end(7, Commit);
    scene.spell(Anyone, "x=2");
    scene.log.enforce_retention(later(10), 0);
    assert_eq!(scene.clean(10).await, "t=1 k # x=2");
    (scene, absent)
}

#[tokio::test(start_paused = true)]
async fn tombstones_and_markers_wait_until_every_replica_has_cleaned_past_them() {
    let (mut scene, mut absent) = with_absent_replica().await;
    assert!(!pass(&mut scene.log, later(5000), absent.marks().cleaned, MEMORY_BYTES).await.unwrap());
    catch_up(&scene.log, &mut absent, NOW).await;
    assert!(!pass(&mut scene.log, later(5000), absent.marks().cleaned, MEMORY_BYTES).await.unwrap());
    assert_eq!(clean(&mut absent, later(5000)).await, "t=1 k # x=2");
    assert!(pass(&mut scene.log, later(5000), absent.marks().cleaned, MEMORY_BYTES).await.unwrap());
    assert_eq!(spelled(&scene.log).await, "t=1 x=2");
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_tombstones_wait_for_is_due_however_little_of_it_is_dirty() {
    let (mut scene, mut idle) = with_absent_replica().await;
    idle.configure(compacted(CompactionConfig { min_dirty_ratio: 1.0, max_lag_ms: i64::MAX, ..eager() }));
    catch_up(&scene.log, &mut idle, NOW).await;
    assert_eq!(clean(&mut idle, later(5000)).await, "k=1 t=1 k # x=2");
    idle.note_awaited(scene.log.wanted_horizon(later(5000)).unwrap());
    assert_eq!(clean(&mut idle, later(5000)).await, "t=1 k # x=2");
    assert!(pass(&mut scene.log, later(5000), idle.marks().cleaned, MEMORY_BYTES).await.unwrap());
    assert_eq!(spelled(&scene.log).await, "t=1 x=2");
}

#[tokio::test(start_paused = true)]
async fn a_deleted_key_stays_deleted_on_a_replica_whose_copy_spans_an_unclean_election() {
    // The tombstone is from before the first leader's last epoch, or from after it.
    for tombstone_epoch in [2, 4] {
        let mut scene = Scene::new(compacted(eager())).await;
        let (mut elected, mut copying) = (scene.replica(1), scene.replica(2));
        scene.spell(Anyone, "k=1 a=1");
        catch_up(&scene.log, &mut elected, NOW).await;
        scene.history.epoch = LeaderEpoch(3);
        scene.spell(Anyone, "w=lost x=lost y=lost z=lost");
        scene.clean(10).await;
        assert!(copy(&scene.log, &mut copying, 1, NOW).await);
        assert_eq!((copying.end().offset, copying.marks().cleaned), (Offset(1), Offset(6)));

        for (epoch, words) in [(tombstone_epoch, "k b=1 c=1"), (4, "d=1")] {
            scene.history.epoch = LeaderEpoch(epoch);
            scene.history.spell(&mut elected, Anyone, words);
        }
        clean(&mut elected, later(10)).await;
        catch_up(&elected, &mut copying, NOW).await;
        clean(&mut copying, later(10)).await;
        assert_eq!(clean(&mut copying, later(5000)).await, "a=1 b=1 c=1 d=1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_copies_fillers_rolls_by_the_time_of_the_records() {
    for words in ["a=1 a=2 b=1", "b=1 a=1 a=2"] {
        let mut scene = Scene::new(compacted(eager())).await;
        scene.spell(Anyone, words);
        scene.history.now = later(3000);
        scene.spell(Anyone, "c=1");
        scene.clean(3010).await;
        let mut replica = scene.replica(1);
        replica.configure(LogConfig { segment_bytes: 1000, segment_ms: 100, ..compacted(eager()) });
        catch_up(&scene.log, &mut replica, later(9000)).await;
        sleep_ms(700).await;
        assert_eq!(names(&scene.disk, "t-1", ".log").await, [0, 3].map(|base| format!("{base:020}.log")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_has_missed_a_purged_tombstone_takes_nothing_until_it_starts_again() {
    let (mut scene, mut absent) = with_absent_replica().await;
    assert_eq!(scene.clean(5000).await, "t=1 x=2");
    assert!(!copy(&scene.log, &mut absent, 1000, NOW).await);
    absent.reset(LogOrigin::default());
    catch_up(&scene.log, &mut absent, NOW).await;
    scene.history.check(&absent).await;
}

#[tokio::test(start_paused = true)]
async fn a_replica_whose_end_lies_in_a_removed_run_catches_up() {
    let mut scene = Scene::new(compacted(eager())).await;
    scene.spell(Anyone, "a=1 a=2");
    let mut replica = scene.replica(1);
    catch_up(&scene.log, &mut replica, NOW).await;
    scene.spell(Anyone, "a=3 a=4 a=5");
    scene.clean(10).await;
    catch_up(&scene.log, &mut replica, NOW).await;
    assert_eq!(spelled(&replica).await, "a=1 a=2 a=5");
    assert_eq!(clean(&mut replica, later(10)).await, "a=5");
}

#[tokio::test(start_paused = true)]
async fn a_cut_into_what_is_compacted_empties_the_log() {
    let mut scene = Scene::new(compacted(eager())).await;
    scene.spell(Anyone, "a=1 b=1 a=2");
    scene.clean(10).await;
    scene.log.truncate(Offset(2));
    assert_eq!((scene.log.end(), scene.log.marks()), Default::default());
}

async fn holes(log: &Log) -> Vec<Hole> {
    match log.inspect(Offset(0)).unwrap().unwrap().run(|_| ready(())).await.unwrap() {
        Finding::Holes(holes) => holes,
        _ => Vec::new(),
    }
}

#[tokio::test(start_paused = true)]
async fn a_splice_fills_what_it_can_from_a_log_that_is_compacted_differently() {
    let mut scene = Scene::new(LogConfig { segment_bytes: 1000, ..compacted(eager()) }).await;
    scene.spell(Anyone, "a=1 a=2 a=3 b=1 c=1 d=1 a=4");
    let mut peer = scene.replica(1);
    catch_up(&scene.log, &mut peer, NOW).await;
    assert_eq!(clean(&mut peer, later(10)).await, "b=1 c=1 d=1 a=4");
    settle(&mut scene.log, later(10)).await;
    scene.rig.checkpoint().await;
    let (file, batch_bytes) = (path("t-0/00000000000000000000.log"), scene.history.batches[0].size() as u64);
    for batch in [1, 4] {
        scene.disk.flip_bit(&file, 8 * ((batch + 1) * batch_bytes - 2));
    }
    let failed = pass(&mut scene.log, later(10), ALONE, MEMORY_BYTES).await;
    assert!(matches!(failed, Err(ReadError::Damaged { .. })) && !scene.rig.store.suspects().take().await.is_empty());

    let copies = read_all(&peer).await;
    for (available, left) in [(Offset(3), vec![Offset(4)..Offset(5)]), (Offset(7), vec![])] {
        let found = holes(&scene.log).await;
        assert!(!found[0].has_twin_in(peer.marks()));
        let splice = scene.log.begin_splice(&found).unwrap();
        let fetch = |offsets: std::ops::Range<Offset>| {
            assert!(scene.log.admit(peer.marks(), offsets.clone(), NOW));
            let wanted = copies.iter().filter(|it| (offsets.start + 1..=available).contains(&it.end_offset()));
            ready(found[0].fitting(wanted.cloned().collect(), offsets))
        };
        assert_eq!(splice.run(fetch).await.unwrap().len(), 1);
        assert_eq!(holes(&scene.log).await.iter().map(Hole::offsets).collect::<Vec<_>>(), left);
        assert_eq!(finish(scene.log.read(Offset(5), Offset(7), 1000, true)).await.unwrap().len(), 2);
    }
    assert_eq!(spelled(&scene.log).await, "a=1 a=3 b=1 c=1 d=1 a=4");
    assert_eq!(scene.clean(10).await, "b=1 c=1 d=1 a=4");
}
