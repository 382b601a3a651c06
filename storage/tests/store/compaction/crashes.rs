//! Passes that are cut short: by the power, a full disk, a truncation or a deletion.
//!
//! `STORAGE_SEEDS=5000 cargo test -p logboom-storage crashes` runs more of the seeded ones.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use logboom_storage::Outcome::{Abort, Commit};
use logboom_storage::disk::Disk;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::time::timeout;

use super::history::By::{Anyone, Producer, Transaction};
use super::history::Write;
use super::*;

const PATIENCE: Duration = Duration::from_secs(30);
const CLEANED: &str = "c=1 b # a=4 d=1";

/// A log that one pass would merge from five segments.
async fn dirty(disk: SimDisk) -> Scene {
    let rig = Rig::open(&disk).await;
    let mut scene = Scene { log: rig.create(1, compacted(eager())), disk, rig, history: History::new() };
    scene.spell(Anyone, "a=1 b=1 a=2 b=2 a=3 c=1 b");
    scene.spell(Transaction(7), "c=aborted a=aborted");
    scene.end(7, Abort);
    scene.spell(Anyone, "a=4 d=1");
    settle(&mut scene.log, later(10)).await;
    scene.log.configure(LogConfig { segment_bytes: 500, ..compacted(eager()) });
    scene
}

impl Scene {
    async fn restart(&mut self) {
        self.rig = Rig::open(&self.disk).await;
        self.log = self.rig.logs.remove(0);
        self.log.configure(compacted(eager()));
        self.log.set_committed(self.log.end().offset);
    }

    async fn assert_tidy(&self) {
        sleep_ms(1000).await;
        assert_eq!(names(&self.disk, "t-0", ".draft").await, [""; 0]);
        assert!(self.rig.store.suspects().take().now_or_never().is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_at_any_point_of_a_pass_leaves_each_segment_old_or_new() {
    for operations in 0.. {
        let mut scene = dirty(SimDisk::new(operations)).await;
        scene.disk.freeze_after(operations);
        let done = timeout(PATIENCE, pass(&mut scene.log, later(10), ALONE, MEMORY_BYTES)).await;
        sleep_ms(100).await;
        let is_complete = done.is_ok() && !scene.disk.is_frozen();
        // Recovery may be cut short too, after it has acted on what a kill left in the page cache.
        scene.disk.kill();
        scene.disk.freeze_after(operations * 7 % 90);
        drop(timeout(PATIENCE, Rig::open(&scene.disk)).await);
        scene.disk.power_cut();
        scene.restart().await;
        assert!(scene.rig.lost().iter().all(|&(kind, _)| kind == LossKind::Torn), "after {operations} operations");
        assert_eq!(scene.log.end().offset, Offset(12));
        scene.history.check(&scene.log).await;
        scene.assert_tidy().await;
        assert_eq!(scene.clean(10).await, CLEANED, "after {operations} operations");
        if is_complete {
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_a_trim_or_a_deletion_at_any_point_of_a_pass_leaves_nothing_behind() {
    for (change, millis) in
        ["cut", "trim", "delete"].into_iter().flat_map(|it| (0..400).step_by(7).map(move |ms| (it, ms)))
    {
        let mut scene = dirty(SimDisk::new(millis)).await;
        scene.history.spell(&mut scene.log, Anyone, "a=unreplicated");
        scene.history.batches.pop();
        scene.disk.set_latency(Duration::from_millis(2));
        let cleaning = scene.log.begin_cleaning(later(10), ALONE, MEMORY_BYTES, 0).unwrap();
        let cleaning = tokio::spawn(cleaning.run(|_| Duration::ZERO));
        sleep_ms(millis).await;
        match change {
            "cut" => scene.log.truncate(Offset(12)),
            "trim" => scene.log.trim(Offset(4)),
            _ => {
                let successor = scene.rig.create(2, compacted(eager()));
                std::mem::replace(&mut scene.log, successor).delete();
                scene.history = History::new();
                scene.spell(Anyone, "new=1 new=2");
            }
        }
        match cleaning.await.unwrap() {
            Ok(cleaned) => scene.log.finish_cleaning(cleaned, later(10)),
            Err(error) => assert!(matches!(error, ReadError::Changed), "{change} after {millis} ms: {error}"),
        }
        scene.log.truncate(Offset(12));
        let expected = if change == "delete" { "new=2" } else { CLEANED };
        assert_eq!(scene.clean(10).await, expected, "{change} after {millis} ms");
        assert_eq!(names(&scene.disk, "t-0", ".draft").await, [""; 0]);
        scene.disk.power_cut();
        scene.restart().await;
        assert_eq!(scene.clean(10).await, expected, "{change} after {millis} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pass_that_finds_no_room_gives_its_space_back_and_succeeds_later() {
    let mut scene = Scene::new(LogConfig { segment_bytes: 8 << 20, ..compacted(eager()) }).await;
    let value = vec![b'v'; 500_000];
    for key in [b"a", b"a", b"b", b"c", b"d", b"e", b"f", b"g", b"h"] {
        scene.history.write(&mut scene.log, Anyone, &[(key, Some(&value))]);
    }
    settle(&mut scene.log, later(10)).await;
    let used = scene.disk.used_bytes();
    scene.disk.set_capacity(Some(used + 1_700_000));
    let error = pass(&mut scene.log, later(10), ALONE, MEMORY_BYTES).await.unwrap_err();
    assert!(error.to_string().contains("no room"), "{error}");
    scene.assert_tidy().await;
    assert!(scene.rig.events.borrow().is_none());
    scene.disk.set_capacity(None);
    scene.clean(10).await;
    assert!(scene.log.size_bytes() < 9 * 500_000);
}

#[tokio::test(start_paused = true)]
async fn a_failed_sync_of_a_draft_stops_the_store() {
    let mut scene = dirty(SimDisk::new(0)).await;
    let cleaning = scene.log.begin_cleaning(later(10), ALONE, MEMORY_BYTES, 0).unwrap();
    sleep_ms(700).await;
    scene.disk.fail_next_sync();
    assert!(cleaning.run(|_| Duration::ZERO).await.is_err());
    timeout(PATIENCE, scene.rig.events.wait_for(Option::is_some)).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_compacted_log_is_rebuilt_from_its_segments_alone() {
    let mut scene = dirty(SimDisk::new(0)).await;
    scene.clean(10).await;
    scene.rig.store.close().await.unwrap();
    scene.disk.delete(&path("checkpoint"));
    scene.restart().await;
    assert!(scene.log.marks().rewritten >= Offset(9) && scene.log.producer(7).is_some());
    assert_eq!(scene.clean(10).await, CLEANED);
}

/// A leader and a follower on one disk.
struct Run {
    rng: SmallRng,
    history: History,
    committed: Offset,
    logs: Vec<Log>,
}

impl Run {
    fn write(&mut self) {
        let Run { rng, history, logs, .. } = self;
        history.epoch.0 += i32::from(rng.random_ratio(1, 12));
        history.codec = *[Compression::None, Compression::Lz4].choose(rng).unwrap();
        let value = history.batches.len().to_string();
        let keys: Vec<[u8; 1]> = (0..rng.random_range(1..5)).map(|_| [b'a' + rng.random_range(0..8)]).collect();
        let write = |key| (key, rng.random_ratio(3, 4).then_some(value.as_bytes()));
        let writes: Vec<Write> = keys.iter().map(|key| &key[..]).map(write).collect();
        match rng.random_range(0..10) {
            0..=2 => _ = history.write(&mut logs[0], Anyone, &writes),
            3 => _ = history.write(&mut logs[0], Producer(1), &writes),
            4..=6 => _ = history.write(&mut logs[0], Transaction(rng.random_range(2..4)), &writes),
            _ => history.end(&mut logs[0], rng.random_range(2..4), *[Abort, Commit].choose(rng).unwrap()),
        }
    }

    async fn step(&mut self) {
        self.history.now.0 += self.rng.random_range(0..RETENTION_MS / 5);
        let (now, index) = (self.history.now, self.rng.random_range(0..2));
        let [leader, follower] = &mut self.logs[..] else { unreachable!() };
        match self.rng.random_range(0..100) {
            0..45 => self.write(),
            45..55 => {
                self.committed = leader.stored().max(self.committed);
                leader.set_committed(self.committed);
            }
            // It is sent only what cannot be cut.
            55..72 if leader.stored() == leader.end().offset => {
                if !copy(leader, follower, self.rng.random_range(0..800), now).await {
                    follower.reset(LogOrigin::default());
                }
            }
            72 => follower.reset(LogOrigin::default()),
            73..76 => self.logs[index].roll_if_overdue(now),
            76..88 => {
                // Ignoring the other replica stands for an answer that a wipe has overtaken.
                let elsewhere = if self.rng.random_ratio(1, 3) { ALONE } else { self.logs[1 - index].marks().cleaned };
                let memory_bytes = *[100, MEMORY_BYTES].choose(&mut self.rng).unwrap();
                match pass(&mut self.logs[index], now, elsewhere, memory_bytes).await {
                    Ok(_) => self.history.check(&self.logs[index]).await,
                    Err(error) => panic!("{error}"),
                }
            }
            _ => sleep_ms(self.rng.random_range(0..600)).await,
        }
    }

    async fn recover(&mut self, disk: &SimDisk) -> Rig {
        let options = StoreOptions { journal_bytes: 200 << 10, cache_bytes: 2000, ..StoreOptions::default() };
        let mut rig = Rig::open_with(Arc::new(disk.clone()) as Arc<dyn Disk>, path(""), options).await;
        assert!(rig.lost().iter().all(|&(kind, _)| kind == LossKind::Torn));
        self.logs.clear();
        for index in 0..2 {
            let config = LogConfig { segment_bytes: self.rng.random_range(200..1500), ..compacted(eager()) };
            let found = rig.logs.extract_if(.., |log| log.id().index == index).next();
            let mut log = found.unwrap_or_else(|| rig.store.create(partition(1, index), "t", config.clone()));
            log.configure(config);
            self.logs.push(log);
        }
        let end = self.logs[0].end().offset;
        assert!(end >= self.committed);
        self.history.batches.retain(|batch| batch.end_offset() <= end);
        self.history.epoch.0 += 1;
        self.logs[0].set_committed(self.committed);
        for log in &self.logs {
            self.history.check(log).await;
        }
        rig
    }
}

/// Returns how far the follower has purged.
async fn crash_at_random(seed: u64) -> Offset {
    let (disk, rng) = (SimDisk::new(seed), SmallRng::seed_from_u64(seed));
    let mut run = Run { rng, history: History::new(), committed: Offset(0), logs: Vec::new() };
    for _ in 0..4 {
        let _rig = run.recover(&disk).await;
        disk.freeze_after(run.rng.random_range(0..4000));
        for _ in 0..150 {
            if disk.is_frozen() || timeout(PATIENCE, run.step()).await.is_err() {
                break;
            }
        }
        disk.power_cut();
    }
    let _rig = run.recover(&disk).await;
    let [leader, follower] = &mut run.logs[..] else { unreachable!() };
    leader.set_committed(leader.end().offset);
    while follower.end() != leader.end() || follower.committed() != leader.committed() {
        if !copy(leader, follower, 500, run.history.now).await {
            follower.reset(LogOrigin::default());
        }
    }
    run.history.check(leader).await;
    run.history.check(follower).await;
    let state = |it: ProducerState| (it.id, it.last_sequence, it.last_marker, it.transaction_start);
    assert_eq!(follower.producers().map(state).collect::<Vec<_>>(), leader.producers().map(state).collect::<Vec<_>>());
    follower.marks().purged
}

#[tokio::test(start_paused = true)]
async fn random_passes_copies_and_power_cuts_leave_every_replica_with_each_keys_last_value() {
    let mut purged = 0;
    for seed in 0..std::env::var("STORAGE_SEEDS").map_or(40, |count| count.parse().unwrap()) {
        purged +=
            AssertUnwindSafe(crash_at_random(seed)).catch_unwind().await.unwrap_or_else(|_| panic!("seed {seed}")).0;
    }
    assert!(purged > 0);
}
