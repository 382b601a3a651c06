//! Ends the transactions whose marker was lost.
//!
//! After an unclean election a leader may hold a transaction's batches without its marker. The coordinator has long
//! moved on, and the last stable offset would stand still for ever (KAFKA-20716). So every new leader holds the
//! transactions that are open in its log against the replicated state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use logboom_raft::coordination::{Coordination, Transaction};
use logboom_raft::{Image, Slot};
use logboom_storage::{LeaderEpoch, PartitionId};
use tokio::time::sleep;
use tracing::debug;

use super::partition::{self, Open};
use super::rules::{self, Fate};
use crate::broker::Broker;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

struct Suspect {
    partition: PartitionId,
    leader_epoch: LeaderEpoch,
    open: Open,
}

pub(super) async fn watch(broker: Arc<Broker>) {
    let (mut images, mut older) = (broker.images(), Arc::<Image>::default());
    loop {
        let image = images.borrow_and_update().clone();
        let suspects = suspects(&broker, &older, &image);
        if !suspects.is_empty() {
            tokio::spawn(settle(broker.clone(), suspects));
        }
        older = image;
        if images.changed().await.is_err() {
            return;
        }
    }
}

/// The open transactions of the partitions that this broker has come to lead.
fn suspects(broker: &Broker, older: &Image, image: &Image) -> Vec<Suspect> {
    let mut suspects = Vec::new();
    for (topic, index) in image.changes_since(older).changed {
        let partition = PartitionId { topic: topic.id, index };
        let Some(state) = topic.partition(index).filter(|state| state.leader == Some(broker.id)) else { continue };
        let leader_epoch = state.leader_epoch;
        if older.partition(partition).is_none_or(|before| before.leader_epoch != leader_epoch) {
            let open = broker.replicas.get(partition).and_then(|replica| replica.log(partition::open_transactions));
            suspects.extend(open.into_iter().flatten().map(|open| Suspect { partition, leader_epoch, open }));
        }
    }
    suspects
}

async fn settle(broker: Arc<Broker>, mut suspects: Vec<Suspect>) {
    // Read after the logs were, the state knows of every transaction that is in them.
    while broker.quorum.read_barrier().await.is_err() {
        sleep(RETRY_PAUSE).await;
    }
    let state = broker.quorum.coordination(Coordination::clone);
    let by_producer = by_producer(&state);
    loop {
        let image = broker.image();
        suspects.retain(|&Suspect { partition, leader_epoch, open }| {
            let fate = rules::fate(by_producer.get(&open.writer.id).copied(), open.writer, partition);
            // The next leader will look for itself.
            let leads = image.partition(partition).is_some_and(|state| state.leader_epoch == leader_epoch);
            let Some(replica) = broker.replicas.get(partition).filter(|_| leads && fate != Fate::Ongoing) else {
                return false;
            };
            let marker = if let Fate::Decided(marker) = fate { Some(marker) } else { None };
            let now = broker.now();
            let ended = replica.serve(Some(leader_epoch), |leader, log| partition::end(leader, log, open, marker, now));
            if matches!(ended, Ok(Ok(true))) {
                debug!(name: "transactions ended by a new leader", "{partition}: ended {open:?}, which is {fate:?}");
            }
            !matches!(ended, Ok(Ok(_)))
        });
        if suspects.is_empty() {
            return;
        }
        sleep(RETRY_PAUSE).await;
    }
}

fn by_producer(state: &Coordination) -> BTreeMap<i64, &Transaction> {
    let mut by_producer = BTreeMap::new();
    for (_, known) in Slot::all().flat_map(|slot| state.transactions(slot).iter()) {
        by_producer.insert(known.producer.id, &**known);
        by_producer.extend(known.last.as_ref().map(|last| (last.writer.id, &**known)));
    }
    by_producer
}
