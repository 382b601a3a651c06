//! A disk that runs out of space, and a process that runs out of file descriptors.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Duration;

use logboom_storage::disk::{Disk, SimDisk, Space, create_dir_durably, replace_file};
use logboom_storage::*;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::rig::*;

const CAPACITY: u64 = 16 << 20;
const MARGIN: u64 = CAPACITY / 16;
const ANCHOR: &str = "meta.properties";

pub struct Guarded {
    pub disk: Arc<dyn Disk>,
    pub space: Arc<Space>,
    keeper: JoinHandle<io::Error>,
}

impl Guarded {
    pub fn new(disk: &SimDisk) -> Guarded {
        let (disk, space, keeper) = Space::guard(Arc::new(disk.clone()), path(ANCHOR));
        Guarded { disk, space, keeper: tokio::spawn(keeper.run()) }
    }

    /// Claims an empty disk, and waits for its reserve.
    pub async fn claim(disk: &SimDisk) -> Guarded {
        disk.set_capacity(Some(CAPACITY));
        create_dir_durably(disk, &path("")).await.unwrap();
        let guarded = Guarded::new(disk);
        replace_file(&*guarded.disk, &path(ANCHOR), b"ours").await.unwrap();
        sleep_ms(1100).await;
        guarded
    }

    async fn open(&self) -> Rig {
        Rig::open_with(self.disk.clone(), path(""), StoreOptions::default()).await
    }

    async fn becomes_full(&self, full: bool) -> bool {
        timeout(Duration::from_secs(5), self.space.fullness().wait_for(|&now| now == full)).await.is_ok()
    }

    /// Writes as a broker does, until it is told to stop.
    async fn fill(&self, rig: &Rig, log: &mut Log) {
        while !self.space.is_full(rig.store.pending_bytes()) {
            append(log, batch(&[0], 50_000, None), EPOCH);
            rig.stored(log).await;
        }
    }
}

async fn reserve_bytes(disk: &SimDisk) -> u64 {
    disk.open(&path("reserve")).await.unwrap().size().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn our_own_data_stops_at_the_floor_and_deleting_it_makes_room_every_time() {
    let disk = SimDisk::new(0);
    let guarded = Guarded::claim(&disk).await;
    let rig = guarded.open().await;
    for topic in 0..4 {
        let mut log = rig.create(topic, LogConfig::default());
        guarded.fill(&rig, &mut log).await;
        assert!(!guarded.becomes_full(false).await);
        assert!(log.size_bytes() > CAPACITY / 2, "only {} bytes fitted", log.size_bytes());
        assert_eq!(reserve_bytes(&disk).await, MARGIN);
        if topic % 2 == 0 {
            log.set_committed(log.end().offset);
            log.configure(LogConfig { retention_ms: Some(0), ..LogConfig::default() });
            log.enforce_retention(NOW, i64::MAX);
            assert!(guarded.becomes_full(false).await);
        }
        log.delete();
        assert!(guarded.becomes_full(false).await);
    }
}

#[tokio::test(start_paused = true)]
async fn more_than_fits_is_not_let_into_the_queue() {
    let guarded = Guarded::claim(&SimDisk::new(0)).await;
    assert!(!guarded.space.is_full(CAPACITY as usize / 4));
    assert!(guarded.space.is_full(CAPACITY as usize / 2));
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_stays_full_until_twice_the_floor_is_free() {
    let disk = SimDisk::new(0);
    let guarded = Guarded::claim(&disk).await;
    let other = disk.create("/other".as_ref()).await.unwrap();
    let free = CAPACITY - disk.used_bytes();
    other.write_at(0, &[IoSlice::new(&vec![0; free as usize])]).await.unwrap();
    assert!(guarded.becomes_full(true).await);
    other.set_size(free - 2 * MARGIN + 1).await.unwrap();
    assert!(!guarded.becomes_full(false).await);
    other.set_size(free - 2 * MARGIN).await.unwrap();
    assert!(guarded.becomes_full(false).await);
}

#[tokio::test(start_paused = true)]
async fn the_reserve_outlasts_a_program_that_keeps_taking_what_is_free() {
    let disk = SimDisk::new(0);
    let guarded = Guarded::claim(&disk).await;
    for _ in 0..10 {
        disk.set_full(true);
        timeout(Duration::from_millis(50), replace_file(&*guarded.disk, &path("vote"), b"1")).await.unwrap().unwrap();
    }
    assert!(guarded.space.is_full(0));
    disk.set_full(false);
    assert!(guarded.becomes_full(false).await);
    assert_eq!(reserve_bytes(&disk).await, MARGIN);
}

#[tokio::test(start_paused = true)]
async fn the_reserve_survives_a_power_cut() {
    for seed in 0..10 {
        let disk = SimDisk::new(seed);
        Guarded::claim(&disk).await;
        disk.power_cut();
        assert_eq!(reserve_bytes(&disk).await, MARGIN);
    }
}

#[tokio::test(start_paused = true)]
async fn with_the_reserve_gone_a_write_waits_for_room() {
    let disk = SimDisk::new(0);
    let guarded = Guarded::claim(&disk).await;
    let rig = guarded.open().await;
    let mut log = rig.create(1, LogConfig::default());
    disk.set_full(true);
    let batches: Vec<Batch> = (0..4).map(|at| append(&mut log, batch(&[at], 500_000, None), EPOCH)).collect();
    sleep_ms(60_000).await;
    assert_eq!((log.stored(), guarded.space.is_full(0)), (Offset(0), true));
    disk.set_full(false);
    rig.stored(&log).await;
    disk.power_cut();
    assert_eq!(read_all(&Rig::open(&disk).await.logs[0]).await, batches);
}

#[tokio::test(start_paused = true)]
async fn a_store_recovers_reads_and_deletes_on_a_disk_that_was_full_at_its_start() {
    let disk = SimDisk::new(0);
    let rig = Guarded::claim(&disk).await.open().await;
    let batches = rig.write(&mut rig.create(1, small_segments()), 0..12).await;
    disk.power_cut();
    disk.set_full(true);

    let guarded = Guarded::new(&disk);
    let mut rig = guarded.open().await;
    assert!(guarded.space.is_full(0));
    assert_eq!((read_all(&rig.logs[0]).await, rig.lost()), (batches, vec![]));
    rig.logs.remove(0).delete();
    sleep_ms(1000).await;
    assert!(disk.files().iter().all(|(path, _)| path.extension().is_none_or(|extension| extension != "log")));
}

#[tokio::test(start_paused = true)]
async fn a_directory_that_vanishes_is_noticed_even_if_a_write_makes_it_again() {
    let disk = SimDisk::new(0);
    let guarded = Guarded::claim(&disk).await;
    disk.delete(&path(""));
    disk.create_dir_all(&path("t-0")).await.unwrap();
    let error = timeout(Duration::from_secs(2), guarded.keeper).await.unwrap().unwrap();
    assert!(error.to_string().contains("\"/data/meta.properties\" has vanished"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_short_write_or_a_failed_sync_is_not_waited_out() {
    for (fail, action) in
        [(SimDisk::fail_next_write as fn(&SimDisk), "cannot write"), (SimDisk::fail_next_sync, "cannot sync")]
    {
        let disk = SimDisk::new(0);
        let mut rig = Guarded::claim(&disk).await.open().await;
        let mut log = rig.create(1, LogConfig::default());
        let stored = rig.write(&mut log, 0..2).await;
        fail(&disk);
        append(&mut log, batch(&[2], 50_000, None), EPOCH);
        let failure = rig.events.wait_for(Option::is_some).await.unwrap().clone().unwrap();
        assert!(failure.to_string().contains(action), "{failure}");
        assert_eq!(log.stored(), Offset(2));

        disk.kill();
        let rig = Rig::open(&disk).await;
        assert!(read_all(&rig.logs[0]).await.starts_with(&stored) && rig.lost().is_empty());
    }
}
