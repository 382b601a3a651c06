//! What the members of a group tell each other. The coordinator passes these bytes on without reading them.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, consumer_protocol_assignment,
    consumer_protocol_subscription,
};
use kafka_protocol::protocol::{Decodable, Encodable, Message};

use crate::metadata::by_topic;
use crate::{Error, TopicPartition, text};

/// What a member wants and has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscription {
    pub topics: BTreeSet<String>,
    /// For the assignor.
    pub user_data: Option<Bytes>,
    /// What it goes on reading through the rebalance. Since version 1.
    pub owned: BTreeSet<TopicPartition>,
    /// The last that it took part in. Since version 2.
    pub generation: Option<i32>,
}

/// What the leader gave a member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    pub partitions: BTreeSet<TopicPartition>,
}

impl Subscription {
    pub fn decode(bytes: Bytes) -> Result<Subscription, Error> {
        let told: ConsumerProtocolSubscription = decode(bytes)?;
        Ok(Subscription {
            topics: told.topics.iter().map(|topic| topic.to_string()).collect(),
            user_data: told.user_data,
            owned: told.owned_partitions.iter().flat_map(|owned| spread(&owned.topic, &owned.partitions)).collect(),
            generation: crate::known(told.generation_id),
        })
    }

    pub fn encode(&self) -> Result<Bytes, Error> {
        let owned = gather(&self.owned).into_iter().map(|(topic, indexes)| {
            consumer_protocol_subscription::TopicPartition::default().with_topic(text(topic)).with_partitions(indexes)
        });
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(self.topics.iter().map(|topic| text(topic)).collect())
            .with_user_data(self.user_data.clone())
            .with_owned_partitions(owned.collect())
            .with_generation_id(self.generation.unwrap_or(-1));
        encode(&subscription)
    }
}

impl Assignment {
    /// A member that the leader left out gets no bytes at all.
    pub fn decode(bytes: Bytes) -> Result<Assignment, Error> {
        if bytes.is_empty() {
            return Ok(Assignment::default());
        }
        let told: ConsumerProtocolAssignment = decode(bytes)?;
        let partitions = told.assigned_partitions.iter().flat_map(|given| spread(&given.topic, &given.partitions));
        Ok(Assignment { partitions: partitions.collect() })
    }

    pub fn encode(&self) -> Result<Bytes, Error> {
        let topics = gather(&self.partitions).into_iter().map(|(topic, indexes)| {
            consumer_protocol_assignment::TopicPartition::default().with_topic(text(topic)).with_partitions(indexes)
        });
        encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect()))
    }
}

pub(super) fn gather(partitions: &BTreeSet<TopicPartition>) -> Vec<(&str, Vec<i32>)> {
    by_topic(partitions.iter().map(|partition| (partition, partition.index)))
}

fn spread(topic: &str, indexes: &[i32]) -> impl Iterator<Item = TopicPartition> {
    indexes.iter().map(move |&index| TopicPartition::new(topic, index))
}

/// Versions only add fields at the end, so a later one reads as the latest that is known.
fn decode<M: Message + Decodable>(mut bytes: Bytes) -> Result<M, Error> {
    let version = bytes.try_get_i16().map_err(Error::protocol)?;
    M::decode(&mut bytes, version.min(M::VERSIONS.max)).map_err(Error::protocol)
}

fn encode<M: Message + Encodable>(message: &M) -> Result<Bytes, Error> {
    let mut bytes = BytesMut::new();
    bytes.put_i16(M::VERSIONS.max);
    message.encode(&mut bytes, M::VERSIONS.max).map_err(Error::protocol)?;
    Ok(bytes.freeze())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOPICS: &[u8] = b"\0\0\0\x01\0\x01t\xff\xff\xff\xff";
    const OWNED: &[u8] = b"\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x02";
    const GENERATION: &[u8] = b"\0\0\0\x07";
    const NO_RACK: &[u8] = b"\xff\xff";

    fn read(parts: &[&[u8]]) -> Result<Subscription, Error> {
        Subscription::decode(parts.concat().into())
    }

    #[test]
    fn reads_subscriptions_of_every_version_and_of_later_ones() {
        let mut expected = Subscription { topics: ["t".to_owned()].into(), ..Subscription::default() };
        assert_eq!(read(&[b"\0\0", TOPICS]).as_ref(), Ok(&expected));
        expected.owned.insert(TopicPartition::new("t", 2));
        assert_eq!(read(&[b"\0\x01", TOPICS, OWNED]).as_ref(), Ok(&expected));
        expected.generation = Some(7);
        assert_eq!(read(&[b"\0\x02", TOPICS, OWNED, GENERATION]).as_ref(), Ok(&expected));
        assert_eq!(read(&[b"\0\x09", TOPICS, OWNED, GENERATION, NO_RACK, b"more"]).as_ref(), Ok(&expected));
        assert_eq!(expected.encode().unwrap(), [b"\0\x03", TOPICS, OWNED, GENERATION, NO_RACK].concat());
    }

    #[test]
    fn a_subscription_that_is_cut_short_is_an_error() {
        let whole = [b"\0\x03", TOPICS, OWNED, GENERATION, NO_RACK].concat();
        assert!((0..whole.len()).all(|kept| read(&[&whole[..kept]]).is_err()));
    }
}
