//! What classic consumers put in their JoinGroup and SyncGroup requests. A classic group never looks inside.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::{Decodable, Encodable, Message};
use logboom_client::text;
use logboom_raft::coordination::{ClassicTerms, ConsumerProfile, MemberProfile, PartitionSet, Protocol, Subscription};

use super::{Catalog, Member};

/// A classic member's profile, and the partitions that it goes on reading through a rebalance.
pub fn read_member(
    profile: MemberProfile,
    protocols: Vec<Protocol>,
    catalog: &Catalog,
) -> Option<(ConsumerProfile, PartitionSet)> {
    let told: ConsumerProtocolSubscription = decode(&protocols.first()?.metadata)?;
    let names = told.topics.iter().map(|name| name.as_str().into()).collect();
    let MemberProfile { instance_id, client_id, client_host, session_timeout, rebalance_timeout } = profile;
    let profile = ConsumerProfile {
        instance_id,
        rack: told.rack_id.as_deref().filter(|rack| !rack.is_empty()).map(Arc::from),
        client_id,
        client_host,
        rebalance_timeout,
        subscription: Arc::new(Subscription { names, pattern: Arc::default() }),
        assignor: None,
        classic: Some(ClassicTerms { session_timeout, protocols }),
    };
    let owned = told.owned_partitions.iter().map(|each| (each.topic.as_str(), &each.partitions));
    Some((profile, existing(owned, catalog)))
}

/// `None` also if the leader added data of its own, as Kafka Streams does. Our assignors could not supply that.
pub fn read_assignment(bytes: &Bytes, catalog: &Catalog) -> Option<PartitionSet> {
    let told: ConsumerProtocolAssignment = if bytes.is_empty() { Default::default() } else { decode(bytes)? };
    let assigned = told.assigned_partitions.iter().map(|each| (each.topic.as_str(), &each.partitions));
    told.user_data.as_ref().is_none_or(Bytes::is_empty).then(|| existing(assigned, catalog))
}

/// A member's assignment, in the version of its subscription.
pub fn write_assignment(member: &Member, terms: &ClassicTerms) -> Bytes {
    let version = version::<ConsumerProtocolAssignment>(&mut terms.protocols[0].metadata.clone()).unwrap_or_default();
    let topics = member.holding.assigned.topics().filter_map(|(topic, indexes, _)| {
        Some(TopicPartition::default().with_topic(text(member.topics.name(topic)?)).with_partitions(indexes))
    });
    let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
    let mut bytes = BytesMut::new();
    bytes.put_i16(version);
    assignment.encode(&mut bytes, version).expect("the member's subscription was read in this version");
    bytes.freeze()
}

fn existing<'a>(topics: impl Iterator<Item = (&'a str, &'a Vec<i32>)>, catalog: &Catalog) -> PartitionSet {
    topics.flat_map(|(name, indexes)| indexes.iter().filter_map(move |&index| catalog.partition(name, index))).collect()
}

fn decode<M: Message + Decodable>(bytes: &Bytes) -> Option<M> {
    let mut bytes = bytes.clone();
    let version = version::<M>(&mut bytes)?;
    M::decode(&mut bytes, version).ok()
}

/// A version that is newer than ours only adds fields at the end.
fn version<M: Message>(bytes: &mut Bytes) -> Option<i16> {
    bytes.try_get_i16().ok().filter(|&version| version >= 0).map(|version| version.min(M::VERSIONS.max))
}
