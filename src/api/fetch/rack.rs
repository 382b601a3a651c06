//! Reading from a follower in the consumer's rack (KIP-392).
//!
//! The leader names the follower, and the consumer goes back to the leader after any error. So a follower serves only
//! what it is sure of, and refuses the rest. Above all it calls no offset out of range: the leader may have it.

use kafka_protocol::messages::FetchRequest;
use logboom_raft::cluster::Partition;
use logboom_raft::{Image, NodeId};
use logboom_storage::Offset;

use crate::api::Context;
use crate::replication::Leader;

pub const FIRST_WITH_RACKS: i16 = 11;

/// What one request may do on this broker.
pub struct Racks<'a> {
    context: &'a Context,
    /// The consumer's rack, if this broker should send it there.
    elsewhere: Option<&'a str>,
    /// A follower serves its own rack whatever its settings, so that leaders can be given theirs one at a time.
    is_welcome: bool,
}

impl<'a> Racks<'a> {
    pub fn new(context: &'a Context, request: &'a FetchRequest) -> Racks<'a> {
        let (config, rack) = (&context.broker.config, request.rack_id.as_str());
        let is_near = config.rack.as_deref() == Some(rack);
        Racks {
            context,
            elsewhere: (config.rack_aware_reads && !is_near && !rack.is_empty()).then_some(rack),
            is_welcome: context.version >= FIRST_WITH_RACKS && (config.rack_aware_reads || is_near),
        }
    }

    /// A follower that has lost the controller would not hear that it has fallen out of the ISR.
    pub fn is_in_doubt(&self) -> bool {
        (self.is_welcome || self.elsewhere.is_some()) && !self.context.broker.quorum.has_controller()
    }

    pub fn may_read_follower(&self, partition: &Partition) -> bool {
        let id = self.context.broker.id;
        self.is_welcome && partition.leader != Some(id) && partition.isr.contains(&id) && !self.is_in_doubt()
    }

    /// The follower that the consumer should read from `offset` instead.
    pub fn preferred(&self, image: &Image, leader: &Leader, offset: Offset) -> Option<NodeId> {
        let rack = self.elsewhere.filter(|_| !self.is_in_doubt())?;
        leader.followers_holding(offset).find(|&id| {
            let broker = image.brokers.get(&id).filter(|_| image.is_active(id));
            broker.is_some_and(|it| it.rack.as_deref() == Some(rack) && it.endpoint(&self.context.listener).is_some())
        })
    }
}
