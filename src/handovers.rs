//! Asks leaders to give partitions to their preferred replicas, for an operator who does not want to wait.

use bytes::Bytes;
use futures::future::join_all;
use logboom_raft::Image;
use logboom_storage::{PartitionId, codec};

use crate::broker::{Broker, Ready};
use crate::peer::control::Service;

/// The leaders only begin. Whether they succeed shows in the metadata.
pub async fn ask(broker: &Broker, image: &Image, partitions: Vec<PartitionId>) {
    let mut by_leader = image.by_leader(partitions);
    broker.replicas.hand_back(by_leader.remove(&broker.id).unwrap_or_default());
    let calls = by_leader.iter().map(|(leader, partitions)| {
        broker.caller.call(&image.brokers[leader].peer_address, Service::HandOver, codec::encode(partitions).into())
    });
    join_all(calls).await;
}

pub async fn answer(broker: Ready, request: Bytes) -> Bytes {
    if let (Some(broker), Ok(partitions)) = (broker.wait().await, codec::decode(&request)) {
        broker.replicas.hand_back(partitions);
    }
    Bytes::new()
}
