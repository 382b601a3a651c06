//! Keeps the store sound while the node runs.
//!
//! The store repairs itself whenever it meets damage, by a fresh snapshot and a purge. These tasks have it look for
//! damage before that matters, and bring Raft's idea of the log into line afterwards.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::time::sleep;

use super::node::{Life, Node};
use super::store::Reader;

const SNAPSHOT_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub async fn scrub(node: Arc<Node>, log: Reader) {
    let tuning = &node.config.tuning;
    loop {
        sleep(tuning.scrub_interval).await;
        if let Err(error) = log.scrub(tuning.chunk_bytes).await {
            return node.end(Life::Failed(format!("the metadata log in {:?} has stopped: {error}", node.config.dir)));
        }
    }
}

/// Has Raft purge what repairs have, so that it sends a snapshot to members that need those entries.
pub async fn purge_after_repairs(node: Arc<Node>, log: Reader) {
    let mut repairs = log.repaired.subscribe();
    loop {
        let purged = *repairs.borrow_and_update();
        // Raft purges only behind a snapshot that it asked for, and ignores a trigger while it is taking an older one.
        while node.raft.metrics().borrow_watched().snapshot < purged {
            node.raft.trigger().snapshot().await.ok();
            sleep(SNAPSHOT_POLL_INTERVAL).await;
        }
        if let Some(purged) = purged {
            node.raft.trigger().purge_log(purged.index).await.ok();
        }
        repairs.changed().await.ok();
    }
}
