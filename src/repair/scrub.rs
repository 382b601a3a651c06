//! Reads every segment now and then, so that rot is found while the other copies are still good.

use std::sync::Arc;
use std::time::Duration;

use logboom_storage::{Finding, Offset, ReadError};
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::broker::Broker;
use crate::replication::Replica;

/// Leaves a starting node's disk to its catching up.
const FIRST_DELAY: Duration = Duration::from_secs(60);
/// What opening a segment's files counts for, so that very many small logs are paced too.
const SEEK_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct ScrubPace {
    /// From the start of one pass to the start of the next.
    pub interval: Duration,
    pub bytes_per_second: u64,
}

pub async fn run(broker: Arc<Broker>) {
    let pace = broker.config.scrub;
    sleep(pace.interval.min(FIRST_DELAY)).await;
    loop {
        let began = Instant::now();
        if let Ok(true) = broker.replicas.store.scrub_checkpoint().await {
            warn!(name: "repairs in place", "wrote the checkpoint anew");
        }
        let mut replicas = broker.replicas.all();
        // A node that is restarted more often than a pass takes still gets to every log.
        let first = broker.env.random.next::<u32>() as usize % replicas.len().max(1);
        replicas.rotate_left(first);
        for replica in replicas {
            scrub(&broker, &replica, pace).await;
            tokio::task::consume_budget().await;
        }
        sleep(pace.interval.saturating_sub(began.elapsed())).await;
    }
}

async fn scrub(broker: &Broker, replica: &Arc<Replica>, pace: ScrubPace) {
    let rest = |bytes: u64| sleep(Duration::from_secs_f64((bytes + SEEK_BYTES) as f64 / pace.bytes_per_second as f64));
    // A log may well grow faster than it is scrubbed.
    let Some((id, end)) = replica.log(|log| (log.id(), log.end().offset)) else { return };
    let mut next = Offset(0);
    while next < end
        && let Some(Ok(Some(inspection))) = replica.log(|log| log.inspect(next))
    {
        let segment = inspection.offsets();
        if let Ok(Finding::Holes(_)) | Err(ReadError::Io(_)) = inspection.run(rest).await {
            broker.replicas.store.suspects().add(id, segment.start);
        }
        next = segment.end;
    }
}
