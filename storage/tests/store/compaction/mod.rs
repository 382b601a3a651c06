//! Compaction: its rules, its replicas, and its crashes.

mod crashes;
mod history;
mod replicas;
mod rules;

use std::time::Duration;

use logboom_storage::disk::SimDisk;
use logboom_storage::*;

use crate::rig::*;
use history::{By, History, spelled};

const MEMORY_BYTES: usize = 1 << 20;
const RETENTION_MS: i64 = 1000;
/// What a log with no other replica is told of them.
const ALONE: Offset = Offset(i64::MAX);

fn eager() -> CompactionConfig {
    CompactionConfig { min_dirty_ratio: 0.0, min_lag_ms: 0, max_lag_ms: 1, delete_retention_ms: RETENTION_MS }
}

/// Three small batches fill a segment.
fn compacted(compaction: CompactionConfig) -> LogConfig {
    LogConfig { segment_bytes: 240, retention_ms: None, compaction: Some(compaction), ..small_segments() }
}

fn later(millis: i64) -> Timestamp {
    Timestamp(NOW.0 + millis)
}

/// Commits everything, and lets the store write it and make any roll that is due.
async fn settle(log: &mut Log, now: Timestamp) {
    log.set_committed(log.end().offset);
    sleep_ms(700).await;
    log.roll_if_overdue(now);
    sleep_ms(700).await;
}

/// Says whether a pass was due.
async fn pass(log: &mut Log, now: Timestamp, elsewhere: Offset, memory_bytes: usize) -> Result<bool, ReadError> {
    let Some(cleaning) = log.begin_cleaning(now, elsewhere, memory_bytes, now.0 as u128) else { return Ok(false) };
    log.finish_cleaning(cleaning.run(|_| Duration::ZERO).await?, now);
    Ok(true)
}

/// Settles a log with no other replica, and cleans it until nothing is due.
async fn clean(log: &mut Log, now: Timestamp) -> String {
    settle(log, now).await;
    while pass(log, now, ALONE, MEMORY_BYTES).await.unwrap() {}
    spelled(log).await
}

/// Appends some of what follows the follower's end, as replication does. Says whether the follower took it.
async fn copy(leader: &Log, follower: &mut Log, max_bytes: usize, now: Timestamp) -> bool {
    let from = follower.end().offset;
    let batches = finish(leader.read(from, leader.end().offset, max_bytes, true)).await.unwrap();
    if batches.last().is_some_and(|last| !follower.admit(leader.marks(), from..last.end_offset(), now)) {
        return false;
    }
    batches.into_iter().for_each(|batch| follower.append_as_follower(batch, now));
    follower.set_committed(leader.committed().max(follower.committed()));
    true
}

async fn catch_up(leader: &Log, follower: &mut Log, now: Timestamp) {
    while follower.end() != leader.end() {
        assert!(copy(leader, follower, 200, now).await);
    }
}

struct Scene {
    disk: SimDisk,
    rig: Rig,
    log: Log,
    history: History,
}

impl Scene {
    async fn new(config: LogConfig) -> Scene {
        let disk = SimDisk::new(0);
        let rig = Rig::open(&disk).await;
        Scene { log: rig.create(1, config), disk, rig, history: History::new() }
    }

    fn spell(&mut self, by: By, words: &str) {
        self.history.spell(&mut self.log, by, words);
    }

    fn end(&mut self, producer: i64, outcome: Outcome) {
        self.history.end(&mut self.log, producer, outcome);
    }

    async fn clean(&mut self, after_ms: i64) -> String {
        let left = clean(&mut self.log, later(after_ms)).await;
        self.history.check(&self.log).await;
        left
    }

    /// An empty log for another replica, in the same store.
    fn replica(&self, index: i32) -> Log {
        self.rig.store.create(partition(1, index), "t", compacted(eager()))
    }

    async fn segments(&self) -> usize {
        sleep_ms(100).await;
        names(&self.disk, "t-0", ".log").await.len()
    }
}
