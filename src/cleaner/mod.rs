//! Compacts this broker's replicas, leaders and followers alike.
//!
//! What a pass does is in the storage crate. This decides which log is next, learns from the [`peers`] how far it is
//! safe to purge, and keeps passes behind live traffic.

pub mod peers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use logboom_storage::{Cleaned, Offset, PartitionId, ReadError};
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use crate::broker::Broker;
use crate::replication::Replica;

/// A log whose pass failed is left alone for this many backoffs, since a pass may read much before it fails again.
const BACKOFFS_AFTER_FAILURE: u32 = 20;
/// Shorter than any sensible backoff, so that a change of that setting is soon noticed.
const MAX_SLEEP: Duration = Duration::from_secs(1);
/// A rate that was set too low by mistake holds up a pass no longer than this once it is corrected.
const MAX_REST: Duration = Duration::from_secs(60);
/// For each thread, as in Kafka.
const MAX_MEMORY_BYTES: usize = i32::MAX as usize;

/// The `log.cleaner.*` settings, which may change between two rounds.
#[derive(Clone, Copy)]
struct Settings {
    backoff: Duration,
    threads: usize,
    /// These two are each thread's share.
    memory_bytes: usize,
    bytes_per_second: f64,
}

impl Settings {
    fn of(broker: &Broker) -> Settings {
        let (config, image) = (&broker.config, broker.image());
        let threads = config.current(&image, "log.cleaner.threads");
        Settings {
            backoff: Duration::from_millis(config.current(&image, "log.cleaner.backoff.ms")),
            threads,
            memory_bytes: (config.current::<usize>(&image, "log.cleaner.dedupe.buffer.size") / threads)
                .min(MAX_MEMORY_BYTES),
            bytes_per_second: config.current::<f64>(&image, "log.cleaner.io.max.bytes.per.second") / threads as f64,
        }
    }
}

struct Job {
    id: PartitionId,
    replica: Arc<Replica>,
    /// How far every other replica has cleaned.
    elsewhere: Offset,
    urgency: f64,
}

pub async fn run(broker: Arc<Broker>) {
    if !broker.config.current::<bool>(&broker.image(), "log.cleaner.enable") {
        return;
    }
    let mut failed: BTreeMap<PartitionId, Instant> = BTreeMap::new();
    let mut rolled = Instant::now();
    loop {
        let settings = Settings::of(&broker);
        failed.retain(|_, at| at.elapsed() < settings.backoff.saturating_mul(BACKOFFS_AFTER_FAILURE));
        // Records with old timestamps are overdue as they arrive, and a roll in every round would leave no rest.
        let may_roll = rolled.elapsed() >= settings.backoff;
        if may_roll {
            rolled = Instant::now();
        }
        let mut jobs = due(&broker, may_roll).await;
        jobs.retain(|job| !failed.contains_key(&job.id));

        let passes: Vec<_> = jobs.into_iter().map(|job| clean(&broker, job, settings)).collect();
        let (mut passes, mut has_cleaned) = (stream::iter(passes).buffer_unordered(settings.threads), false);
        while let Some((id, outcome)) = passes.next().await {
            match outcome {
                Ok(()) => has_cleaned = true,
                Err(ReadError::Changed) => {}
                Err(cause) => {
                    warn!("cannot compact {id} for now: {cause}");
                    failed.insert(id, Instant::now());
                }
            }
        }
        if !has_cleaned {
            back_off(&broker).await;
        }
    }
}

async fn back_off(broker: &Broker) {
    let began = Instant::now();
    loop {
        let left = Settings::of(broker).backoff.saturating_sub(began.elapsed());
        sleep(left.clamp(Duration::from_millis(1), MAX_SLEEP)).await;
        if left <= MAX_SLEEP {
            return;
        }
    }
}

/// The logs that are due for a pass, the most urgent first.
async fn due(broker: &Broker, may_roll: bool) -> Vec<Job> {
    let (mut compacted, mut purging) = (Vec::new(), BTreeMap::new());
    for replica in broker.replicas.all() {
        if replica.settings().is_some_and(|settings| settings.log.compaction.is_some()) {
            let id = replica.maintain(|log| {
                if may_roll {
                    log.roll_if_overdue(broker.now());
                }
                purging.extend(log.wanted_horizon(broker.now()).map(|horizon| (log.id(), horizon)));
                log.id()
            });
            compacted.extend(id.map(|id| (id, replica)));
        }
        tokio::task::consume_budget().await;
    }
    let cleaned = peers::cleaned_elsewhere(broker, purging).await;
    let job = |(id, replica): (PartitionId, Arc<Replica>)| {
        let elsewhere = cleaned.get(&id).copied().unwrap_or_default();
        let urgency = replica.log(|log| log.cleaning_urgency(broker.now(), elsewhere))??;
        Some(Job { id, replica, elsewhere, urgency })
    };
    let mut jobs: Vec<Job> = compacted.into_iter().filter_map(job).collect();
    jobs.sort_by(|a, b| b.urgency.total_cmp(&a.urgency));
    jobs
}

async fn clean(broker: &Broker, job: Job, settings: Settings) -> (PartitionId, Result<(), ReadError>) {
    let (began, secret) = (Instant::now(), broker.env.random.next());
    let pass =
        job.replica.maintain(|log| log.begin_cleaning(broker.now(), job.elsewhere, settings.memory_bytes, secret));
    let Some(pass) = pass.flatten() else { return (job.id, Err(ReadError::Changed)) };
    let finish = |cleaned: Cleaned| {
        job.replica.maintain(|log| {
            let (end, before, after, time) = (cleaned.end, cleaned.bytes_before, cleaned.bytes_after, began.elapsed());
            debug!(name: "compactions", "{log}: cleaned up to offset {end}, from {before} bytes to {after}, in {time:?}");
            log.finish_cleaning(cleaned, broker.now());
        });
    };
    (job.id, pass.run(pace(broker)).await.map(finish))
}

/// Keeps to the configured rate. And while the broker stores records, a pass rests for as long as it has worked.
fn pace(broker: &Broker) -> impl FnMut(u64) -> Duration {
    let store = &broker.replicas.store;
    let (mut resumed, mut stored) = (Instant::now(), store.stored_bytes());
    move |bytes| {
        let is_busy = std::mem::replace(&mut stored, store.stored_bytes()) != stored || !store.has_room();
        let allowed = Duration::from_secs_f64(bytes as f64 / Settings::of(broker).bytes_per_second).min(MAX_REST);
        let worked = resumed.elapsed();
        let rest = allowed.saturating_sub(worked).max(if is_busy { worked } else { Duration::ZERO });
        resumed = Instant::now() + rest;
        rest
    }
}
