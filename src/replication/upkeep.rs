//! The few tasks that serve all partitions: they bring the disk's news, the passing of time and the controller.

use std::sync::Arc;
use std::time::Duration;

use logboom_raft::cluster::{HandoverReason, Proposal, Request};
use logboom_raft::{NodeId, Quorum};
use logboom_storage::{Events, StoreError};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::{Instant, sleep};
use tracing::info;

use super::Replicas;
use super::leader::{Conditions, TICK};
use super::replica::{Agenda, Replica};

/// With work pending and none done for this long, a disk is taken to be failing.
const MAX_DISK_STALL: Duration = Duration::from_secs(5);
/// How often a broker whose disk is full looks for partitions to give away and segments to delete.
const FULL_DISK_POLL: Duration = Duration::from_millis(500);
const HANDOVER_POLL: Duration = Duration::from_millis(5);

pub struct Upkeep {
    proposals: UnboundedReceiver<Proposal>,
    ticking: UnboundedReceiver<Arc<Replica>>,
}

impl Upkeep {
    pub fn new() -> (Upkeep, Agenda) {
        let (propose, proposals) = mpsc::unbounded_channel();
        let (tick, ticking) = mpsc::unbounded_channel();
        (Upkeep { proposals, ticking }, Agenda { proposals: propose, ticking: tick, touched: Default::default() })
    }

    pub fn spawn(self, replicas: &Arc<Replicas>, quorum: &Quorum) {
        tokio::spawn(tick(replicas.clone(), quorum.clone(), self.ticking));
        tokio::spawn(propose(replicas.config.node, quorum.clone(), self.proposals));
        tokio::spawn(enforce_retention(replicas.clone(), quorum.clone()));
        tokio::spawn(relieve_full_disk(replicas.clone(), quorum.clone()));
        if let Some(interval) = replicas.config.leader_rebalance_interval {
            tokio::spawn(return_to_preferred_leaders(replicas.clone(), interval));
        }
    }
}

/// Tells each replica what the disk has stored. Ends only if the disk fails.
pub async fn follow_disk(replicas: Arc<Replicas>, mut events: Events) -> StoreError {
    let mut stored = Vec::new();
    loop {
        if let Err(error) = events.next(&mut stored).await {
            return error;
        }
        stored.drain(..).filter_map(|id| replicas.get(id)).for_each(|replica| replica.stored());
    }
}

async fn tick(replicas: Arc<Replicas>, quorum: Quorum, mut ticking: UnboundedReceiver<Arc<Replica>>) {
    let mut due = Vec::new();
    while ticking.recv_many(&mut due, usize::MAX).await > 0 {
        sleep(TICK).await;
        due.extend(std::iter::from_fn(|| ticking.try_recv().ok()));
        let disk_stalled = replicas.store.stalled_for() > MAX_DISK_STALL;
        let conditions = Conditions {
            has_controller: quorum.has_controller(),
            disk_stalled,
            max_lag: replicas.config.replica_lag_time_max,
        };
        let now = Instant::now();
        due.drain(..).for_each(|replica| replica.tick(conditions, now));
    }
}

async fn propose(leader: NodeId, quorum: Quorum, mut queue: UnboundedReceiver<Proposal>) {
    let mut proposals = Vec::new();
    while queue.recv_many(&mut proposals, usize::MAX).await > 0 {
        let request = Request::AlterPartitions { leader, proposals: std::mem::take(&mut proposals) };
        while let Err(unavailable) = quorum.submit(request.clone()).await {
            info!("ISR changes are waiting: {unavailable}");
            sleep(TICK).await;
        }
    }
}

async fn enforce_retention(replicas: Arc<Replicas>, quorum: Quorum) {
    loop {
        sleep(replicas.config.retention_check_interval).await;
        delete_expired(&replicas, &quorum).await;
    }
}

async fn delete_expired(replicas: &Replicas, quorum: &Quorum) {
    let producer_expiry_ms = replicas.config.current(&quorum.images().borrow(), "producer.id.expiration.ms");
    for replica in replicas.all() {
        replica.enforce_retention(replicas.now(), producer_expiry_ms);
        tokio::task::consume_budget().await;
    }
}

async fn relieve_full_disk(replicas: Arc<Replicas>, quorum: Quorum) {
    let mut fullness = replicas.space.fullness();
    while fullness.wait_for(|&full| full).await.is_ok() {
        for replica in replicas.all() {
            replica.lead(|leader, log| leader.hand_over(log, HandoverReason::DiskFull));
        }
        delete_expired(&replicas, &quorum).await;
        replicas.store.empty_trash();
        sleep(FULL_DISK_POLL).await;
    }
}

async fn return_to_preferred_leaders(replicas: Arc<Replicas>, interval: Duration) {
    loop {
        sleep(interval).await;
        for replica in replicas.all() {
            replica.lead(|leader, log| leader.hand_over(log, HandoverReason::Preferred));
        }
    }
}

/// Gives away every partition that another replica could lead, for as long as there is a controller to ask.
pub async fn hand_over_all(replicas: &Replicas, quorum: &Quorum) {
    let mut leading = replicas.all();
    loop {
        let image = quorum.images().borrow().clone();
        leading.retain(|replica| {
            let waits = replica.lead(|leader, log| {
                leader.hand_over(log, HandoverReason::Stopping);
                let isr = image.partition(log.id()).map_or(&[][..], |partition| &partition.isr);
                isr.iter().any(|&id| id != replicas.config.node && image.is_active(id))
            });
            waits == Some(true)
        });
        if leading.is_empty() || !quorum.has_controller() {
            return;
        }
        sleep(HANDOVER_POLL).await;
    }
}
