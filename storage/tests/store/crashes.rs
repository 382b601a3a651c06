//! Seeded runs of every kind of change, cut short by crashes and compared with the model.
//!
//! `STORAGE_SEEDS=5000 cargo test -p logboom-storage crashes` runs more of them.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use logboom_storage::disk::{Disk, SimDisk};
use logboom_storage::*;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::time::timeout;

use crate::full::Guarded;
use crate::model::Model;
use crate::rig::*;

const PARTITIONS: i32 = 3;

#[derive(Clone, Copy, Debug)]
enum Step {
    Append,
    Truncate,
    Reset,
    Trim,
    Configure,
    Delete,
    SetAside,
    Checkpoint,
    Question,
    Pause,
    LongPause,
}

use Step::*;

const WEIGHTS: [(Step, usize); 11] = [
    (Append, 45),
    (Truncate, 5),
    (Reset, 1),
    (Trim, 6),
    (Configure, 2),
    (Delete, 1),
    (SetAside, 1),
    (Checkpoint, 1),
    (Question, 8),
    (Pause, 29),
    (LongPause, 1),
];

const FILL: [Step; 10] = [Append, Append, Pause, Append, Append, Append, Pause, Append, Append, LongPause];
const CHANGES: [Step; 8] = [Append, Truncate, Reset, Trim, Configure, Delete, SetAside, Checkpoint];

struct Run {
    disk: SimDisk,
    /// The store is opened on this, if there is one, and else on the bare disk.
    guarded: Option<Arc<dyn Disk>>,
    rng: SmallRng,
    models: Vec<Model>,
    /// Logs whose removal is not known to be durable.
    removed: Vec<Model>,
    topics: u128,
}

impl Run {
    fn new(seed: u64) -> Run {
        let (disk, rng) = (SimDisk::new(seed), SmallRng::seed_from_u64(seed));
        let mut run = Run { disk, guarded: None, rng, models: Vec::new(), removed: Vec::new(), topics: 0 };
        run.models = (0..PARTITIONS).map(|index| run.new_model(index)).collect();
        run
    }

    fn new_model(&mut self, index: i32) -> Model {
        self.topics += 1;
        Model::new(partition(self.topics, index), self.config())
    }

    fn config(&mut self) -> LogConfig {
        LogConfig {
            durable: self.rng.random_ratio(2, 3),
            segment_bytes: self.rng.random_range(500..10_000),
            index_interval_bytes: self.rng.random_range(0..500),
            retention_ms: None,
            retention_bytes: Some(self.rng.random_range(0..10_000))
                .filter(|bytes| bytes % 2 == 0)
                .map(|bytes| bytes / 2000 * 2000),
            ..LogConfig::default()
        }
    }

    async fn open(&mut self) -> Rig {
        let options = StoreOptions {
            seed: 7,
            journal_bytes: self.rng.random_range(8..300) << 10,
            cache_bytes: self.rng.random_range(0..5000),
            pending_bytes: 30_000,
            bulk_bytes: 3000,
            max_open_files: 4,
        };
        Rig::open_with(self.guarded.clone().unwrap_or_else(|| Arc::new(self.disk.clone())), path(""), options).await
    }

    /// Opens the store and checks every log. Leaves one log in the rig for each model.
    async fn recover(&mut self, power_cut: bool) -> Rig {
        let mut rig = self.open().await;
        let mut found = std::mem::take(&mut rig.logs);
        for index in 0..PARTITIONS as usize {
            let mut take = |model: &Model| found.extract_if(.., |log| log.id() == model.id).next();
            let mut log = take(&self.models[index]);
            if log.is_none() {
                assert!(self.models[index].may_be_empty(), "a log with stored records is gone");
                self.models[index] = self.new_model(index as i32);
                // The crash may have come before its predecessor was removed.
                for model in self.removed.extract_if(.., |model| model.id.index == index as i32) {
                    if let Some(predecessor) = take(&model) {
                        (self.models[index], log) = (model, Some(predecessor));
                    }
                }
            }
            let model = &mut self.models[index];
            let mut log = log.unwrap_or_else(|| rig.store.create(model.id, "t", LogConfig::default()));
            model.recover(&log, rig.losses.iter().find(|loss| loss.partition == model.id), power_cut).await;
            model.question(&mut log, &mut self.rng).await;
            log.configure(model.config.clone());
            rig.logs.push(log);
        }
        assert!(found.is_empty(), "a removed log came back");
        self.removed.clear();
        rig
    }

    async fn step(&mut self, rig: &mut Rig, index: usize, step: Step) {
        let (config, Run { models, rng, .. }) = (self.config(), &mut *self);
        let (model, log) = (&mut models[index], &mut rig.logs[index]);
        match step {
            Append => model.append(log, rng),
            Truncate => model.truncate(log, rng),
            Reset => model.reset(log),
            Trim => model.commit_and_trim(log, rng),
            Configure => {
                log.configure(config.clone());
                model.config = config;
            }
            Delete | SetAside => {
                let successor = self.new_model(index as i32);
                let new = rig.store.create(successor.id, "t", successor.config.clone());
                let old = std::mem::replace(&mut rig.logs[index], new);
                if matches!(step, SetAside) {
                    old.set_aside()
                } else {
                    old.delete()
                }
                self.removed.push(std::mem::replace(&mut self.models[index], successor));
            }
            Checkpoint => {
                rig.checkpoint().await;
                models.iter_mut().for_each(Model::settle);
                self.removed.clear();
            }
            Question => model.question(log, rng).await,
            LongPause => sleep_ms(600).await,
            Pause => sleep_ms(rng.random_range(0..15)).await,
        }
    }

    /// Takes steps until the disk freezes, which may be in the middle of anything.
    async fn work(&mut self, rig: &mut Rig, steps: Vec<(usize, Step)>) {
        for (index, step) in steps {
            if self.disk.is_frozen() || timeout(Duration::from_secs(10), self.step(rig, index, step)).await.is_err() {
                break;
            }
            self.observe(rig);
        }
        self.observe(rig);
    }

    fn observe(&mut self, rig: &Rig) {
        self.models.iter_mut().zip(&rig.logs).for_each(|(model, log)| model.observe(log));
    }
}

async fn crash_at_random(seed: u64, honest_disk: bool) {
    let mut run = Run::new(seed);
    let mut rig = run.recover(false).await;
    if !honest_disk {
        run.disk.ignore_syncs();
    }
    for _ in 0..5 {
        run.disk.freeze_after(run.rng.random_range(0..800));
        let step = |rng: &mut SmallRng| WEIGHTS.choose_weighted(rng, |(_, weight)| *weight).unwrap().0;
        let steps = (0..120).map(|_| (run.rng.random_range(0..PARTITIONS as usize), step(&mut run.rng))).collect();
        run.work(&mut rig, steps).await;
        if run.rng.random_ratio(1, 4) && timeout(Duration::from_secs(10), rig.store.close()).await.is_ok() {
            run.models.iter_mut().for_each(Model::settle);
            run.removed.clear();
        }
        run.disk.kill();
        let power_cut = run.rng.random();
        // Recovery can crash too, and the power can fail after it has read what a kill left in the page cache.
        for _ in 0..run.rng.random_range(0..3) {
            if power_cut && run.rng.random() {
                run.disk.power_cut();
            }
            run.disk.freeze_after(run.rng.random_range(0..200));
            drop(timeout(Duration::from_secs(10), run.open()).await);
            run.disk.kill();
        }
        if power_cut {
            run.disk.power_cut();
        }
        rig = run.recover(power_cut).await;
    }
}

async fn passes(run: impl Future<Output = ()>) -> bool {
    AssertUnwindSafe(run).catch_unwind().await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn random_crashes_lose_nothing_that_was_stored() {
    for seed in 0..std::env::var("STORAGE_SEEDS").map_or(100, |count| count.parse().unwrap()) {
        assert!(passes(crash_at_random(seed, true)).await, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_model_catches_a_disk_that_ignores_syncs() {
    assert!(!passes(crash_at_random(0, false)).await);
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_at_any_point_of_any_change_loses_nothing() {
    for change in CHANGES {
        for durable in [true, false] {
            for operations in 0.. {
                let mut run = Run::new(1);
                run.disk = SimDisk::new(operations);
                run.models[0].config = LogConfig { durable, retention_bytes: Some(500), ..small_segments() };
                let mut rig = run.recover(false).await;
                run.work(&mut rig, FILL.map(|step| (0, step)).into()).await;
                run.disk.freeze_after(operations);
                run.work(&mut rig, [change, Append, Append, Append, LongPause].map(|step| (0, step)).into()).await;
                let complete = !run.disk.is_frozen();
                run.disk.power_cut();
                assert!(passes(run.recover(true).map(drop)).await, "{change:?}, after {operations} operations");
                if complete {
                    break;
                }
            }
        }
    }
}

/// Makes each kind of change with `fault` beginning at each of its operations. If there is a `relief`, it comes later.
async fn run_short_at_any_point(fault: fn(&SimDisk), relief: Option<fn(&SimDisk)>) {
    for (change, durable) in CHANGES.into_iter().flat_map(|change| [(change, true), (change, false)]) {
        for operations in 0.. {
            let mut run = Run::new(1);
            run.guarded = Some(Guarded::claim(&run.disk).await.disk);
            run.models[0].config = LogConfig { durable, retention_bytes: Some(500), ..small_segments() };
            let mut rig = run.recover(false).await;
            run.work(&mut rig, FILL.map(|step| (0, step)).into()).await;
            let (disk, fault_at) = (run.disk.clone(), run.disk.operations() + operations);
            disk.cause_after(operations, fault);
            let relieve = async {
                sleep_ms(2000).await;
                relief.inspect(|relief| relief(&disk));
            };
            let steps = [change, Append, Append, Append, LongPause, Checkpoint].map(|step| (0, step));
            let work = async {
                run.work(&mut rig, steps.into()).await;
                disk.operations()
            };
            let (done_at, ()) = tokio::join!(work, relieve);
            // The fault may have been due only after the work.
            disk.cause_after(0, relief.unwrap_or(fault));
            let closed = timeout(Duration::from_secs(10), rig.store.close());
            assert!(matches!(closed.await, Ok(Ok(()))), "{change:?}, after {operations} operations");
            run.models.iter_mut().for_each(Model::settle);
            run.removed.clear();
            disk.power_cut();
            run.guarded = Some(Guarded::new(&disk).disk);
            assert!(passes(run.recover(true).map(drop)).await, "{change:?}, after {operations} operations");
            disk.kill();
            if done_at <= fault_at {
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_change_is_finished_on_a_disk_that_fills_at_any_point_and_stays_full() {
    run_short_at_any_point(|disk| disk.set_full(true), None).await;
}

#[tokio::test(start_paused = true)]
async fn every_change_waits_for_file_descriptors_that_run_out_at_any_point() {
    run_short_at_any_point(|disk| disk.set_out_of_descriptors(true), Some(|disk| disk.set_out_of_descriptors(false)))
        .await;
}
