//! The cluster as one client can reach it, for the requests that describe it.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use logboom_raft::cluster::Partition;
use logboom_raft::{Image, NodeId};
use logboom_storage::PartitionId;

use super::Context;

/// With no ACLs everyone may do all that applies to a resource. These are Kafka's bit for each operation.
pub const ALL_TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
pub const ALL_CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

pub struct Topology<'a> {
    context: &'a Context,
    image: &'a Image,
    has_controller: bool,
}

impl<'a> Topology<'a> {
    pub fn new(context: &'a Context, image: &'a Image) -> Topology<'a> {
        Topology { context, image, has_controller: context.broker.quorum.has_controller() }
    }

    /// Clients send admin requests to the broker named here, and any broker forwards them. This one is surely up.
    pub fn controller(&self) -> BrokerId {
        let candidates = [self.context.broker.id].into_iter().chain(self.image.brokers.keys().copied());
        candidates.filter_map(|id| self.reach(id).ok()).next().unwrap_or(BrokerId(-1))
    }

    pub fn leader(&self, id: PartitionId, partition: &Partition) -> Result<BrokerId, ResponseError> {
        let broker = &self.context.broker;
        // A leader that is cut off stops naming itself, so that its clients ask someone else.
        let is_cut_off = || broker.replicas.get(id).is_some_and(|replica| replica.serve(None, |_, _| ()).is_err());
        match partition.leader {
            Some(leader) if leader != broker.id || self.has_controller || !is_cut_off() => self.reach(leader),
            _ => Err(ResponseError::LeaderNotAvailable),
        }
    }

    pub fn offline_replicas(&self, partition: &Partition) -> Vec<BrokerId> {
        partition.replicas.iter().filter(|&&id| self.reach(id).is_err()).map(|id| BrokerId(id.0)).collect()
    }

    fn reach(&self, id: NodeId) -> Result<BrokerId, ResponseError> {
        let broker =
            self.image.brokers.get(&id).filter(|broker| !broker.fenced).ok_or(ResponseError::LeaderNotAvailable)?;
        broker.endpoint(&self.context.listener).map(|_| BrokerId(id.0)).ok_or(ResponseError::ListenerNotFound)
    }
}

pub fn broker_ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| BrokerId(node.0)).collect()
}
