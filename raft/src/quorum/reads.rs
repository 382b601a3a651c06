//! Two ways to wait for state to be new enough: here (the read barrier), and on every broker (served versions).

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use openraft::ReadPolicy;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::node::Node;
use super::wire::{Message, Refusal};
use super::{PATIENCE, Unavailable};
use crate::{NodeId, Version};

/// Further readers wait for room.
pub const MAX_READERS: usize = 65_536;
pub const SERVED_PATIENCE: Duration = Duration::from_secs(1);

/// Dropped if the barrier fails.
pub type Reader = oneshot::Sender<()>;

pub async fn barrier(node: &Node) -> Result<(), Unavailable> {
    let (reader, passed) = oneshot::channel();
    node.readers.send(reader).await.map_err(|_| Unavailable)?;
    passed.await.map_err(|_| Unavailable)
}

/// Serves all waiting readers with one question to the leader. A reader that arrives meanwhile waits for the next
/// question, because the answer to this one may predate its call.
pub async fn run_barriers(node: Arc<Node>, mut queue: mpsc::Receiver<Reader>) {
    let mut readers = Vec::new();
    while queue.recv_many(&mut readers, MAX_READERS).await > 0 {
        let caught_up = timeout(PATIENCE, async {
            let index: u64 = node.ask_leader(Message::ReadIndex).await;
            node.replica.applied.subscribe().wait_for(|applied| applied.is_some_and(|id| id.index >= index)).await.ok();
        });
        let passed = caught_up.await.is_ok();
        for reader in readers.drain(..).filter(|_| passed) {
            reader.send(()).ok();
        }
    }
}

/// The leader's side: the last committed index, once a quorum has confirmed that it still leads.
pub async fn read_index(node: &Node) -> Result<u64, Refusal> {
    let (read_log_id, _) = node.raft.get_read_log_id(ReadPolicy::ReadIndex).await.map_err(|_| Refusal::NotLeader)?;
    Ok(read_log_id.index())
}

pub async fn served_everywhere(node: Arc<Node>, version: Version) {
    let image = node.replica.image();
    let unfenced = image.brokers.iter().filter(|(_, broker)| !broker.fenced);
    join_all(unfenced.map(|(&id, broker)| served_by(&node, id, &broker.peer_address, version))).await;
}

/// A broker that is fenced or out of reach is not worth waiting for.
async fn served_by(node: &Arc<Node>, broker: NodeId, address: &str, version: Version) {
    let mut images = node.replica.images.subscribe();
    tokio::select! {
        biased;
        _ = node.ask_node::<()>(broker, address, Message::AwaitServed(version)) => {}
        _ = images.wait_for(|image| image.brokers.get(&broker).is_none_or(|broker| broker.fenced)) => {}
    }
}

/// The asked broker's side.
pub async fn served_here(node: &Node, version: Version) -> Result<(), Refusal> {
    let mut served = node.served.subscribe();
    timeout(SERVED_PATIENCE, served.wait_for(|&served| served >= version)).await.map(drop).map_err(|_| Refusal::Busy)
}
