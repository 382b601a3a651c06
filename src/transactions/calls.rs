//! What brokers ask of each other on behalf of a transaction.

use std::sync::Arc;

use bytes::Bytes;
use logboom_raft::NodeId;
use logboom_raft::coordination::{Producer, Serial};
use logboom_storage::{Marker, PartitionId, codec};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::rules::Request;
use super::{PATIENCE, coordinator, markers};
use crate::broker::{Broker, Ready};
use crate::peer::control::Service;

#[derive(Serialize, Deserialize)]
pub enum Call {
    /// From a partition's leader or a group's coordinator, to the transaction's coordinator.
    Add { id: String, from: Producer, partitions: Vec<PartitionId> },
    /// From the transaction's coordinator, to a leader.
    Mark { marker: Marker, partitions: Vec<PartitionId> },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The transaction that the partitions are now in, or Kafka's error code.
    Added(Result<Serial, i16>),
    /// The partitions that have committed the marker.
    Marked(Vec<PartitionId>),
}

/// `None` if broker `to` did not answer. It may have acted all the same.
pub async fn call(broker: &Arc<Broker>, to: NodeId, call: Call) -> Option<Reply> {
    if to == broker.id {
        return Some(serve(broker, call).await);
    }
    let (image, mut images) = (broker.image(), broker.images());
    let address = &image.brokers.get(&to)?.peer_address;
    let reply = broker.transactions.caller.call(address, Service::Transactions, codec::encode(&call).into());
    tokio::select! {
        biased;
        reply = timeout(2 * PATIENCE, reply) => codec::decode(&reply.ok()?.ok()?).ok()?,
        _ = images.wait_for(|image| image.brokers.get(&to).is_none_or(|callee| callee.fenced)) => None,
    }
}

pub async fn answer(broker: Ready, call: Bytes) -> Bytes {
    let reply = match broker.wait().await.zip(codec::decode(&call).ok()) {
        Some((broker, call)) => Some(serve(&broker, call).await),
        None => None,
    };
    codec::encode(&reply).into()
}

async fn serve(broker: &Arc<Broker>, call: Call) -> Reply {
    match call {
        Call::Add { id, from, partitions } => {
            let added = coordinator::ask(broker, &id, Request::Add { from, partitions }, None).await;
            Reply::Added(added.map(|known| known.serial()).map_err(|error| error.code()))
        }
        Call::Mark { marker, partitions } => Reply::Marked(markers::write(broker, marker, partitions).await),
    }
}
