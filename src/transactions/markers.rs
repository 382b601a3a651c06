//! Gets a decided transaction's marker onto each of its partitions.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use logboom_raft::coordination::Ending;
use logboom_storage::{Marker, PartitionId};
use tokio::time::{Instant, timeout};
use tracing::debug;

use super::calls::{self, Call, Reply};
use super::{PATIENCE, partition};
use crate::broker::Broker;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Returns when every partition has committed the marker or is gone, or when this is no longer `wanted`.
pub(super) async fn deliver(broker: &Arc<Broker>, ending: Ending, wanted: impl Fn() -> bool) {
    let Ending { marker, mut unmarked, .. } = ending;
    // The quorum's image is at least as new as the decision, so a partition that it lacks was deleted.
    let mut images = broker.quorum.images();
    let mut pause = FIRST_PAUSE;
    loop {
        let image = images.borrow_and_update().clone();
        unmarked.retain(|&id| image.partition(id).is_some());
        let by_leader = image.by_leader(unmarked.iter().copied().collect());
        let send = |(leader, partitions)| calls::call(broker, leader, Call::Mark { marker, partitions });
        for reply in join_all(by_leader.into_iter().map(send)).await {
            if let Some(Reply::Marked(marked)) = reply {
                marked.iter().for_each(|id| _ = unmarked.remove(id));
            }
        }
        if unmarked.is_empty() || !wanted() {
            return;
        }
        debug!(name: "markers sent again", "{} partition(s) still lack {marker:?}", unmarked.len());
        pause = match timeout(pause, images.changed()).await {
            Ok(Ok(())) => FIRST_PAUSE,
            _ => LONGEST_PAUSE.min(pause * 2),
        };
    }
}

/// The leader's side. Returns the partitions that have committed the marker.
pub(super) async fn write(broker: &Broker, marker: Marker, partitions: Vec<PartitionId>) -> Vec<PartitionId> {
    let (now, deadline) = (broker.now(), Instant::now() + PATIENCE);
    let append = |id| {
        let appended = broker.replicas.get(id)?.serve(None, |leader, log| partition::mark(leader, log, marker, now));
        Some((id, appended.ok()?.ok()?))
    };
    let mut marked = Vec::new();
    for (id, committing) in partitions.into_iter().filter_map(append).collect::<Vec<_>>() {
        if let Some(committing) = committing
            && committing.until(deadline).await.is_err()
        {
            continue;
        }
        marked.push(id);
    }
    marked
}
