//! What a client knows of its cluster.
//!
//! Any broker may answer a Metadata request, and some are behind. A partition's leader epoch never falls, so an answer
//! with a lower one than is already known is old news and is ignored (KIP-320).

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse};
use tokio::time::Instant;
use uuid::Uuid;

use crate::{Address, Error, text};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: String,
    pub index: i32,
}

impl TopicPartition {
    pub fn new(topic: impl Into<String>, index: i32) -> TopicPartition {
        TopicPartition { topic: topic.into(), index }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// Groups what is said of partitions by topic, as requests do. A topic's entries must be next to each other.
pub(crate) fn by_topic<'a, T>(entries: impl IntoIterator<Item = (&'a TopicPartition, T)>) -> Vec<(&'a str, Vec<T>)> {
    let mut topics: Vec<(&str, Vec<T>)> = Vec::new();
    for (partition, entry) in entries {
        match topics.last_mut() {
            Some((topic, entries)) if *topic == partition.topic => entries.push(entry),
            _ => topics.push((&partition.topic, vec![entry])),
        }
    }
    topics
}

/// Which topics to ask about.
#[derive(Clone, Copy, Debug)]
pub enum Topics<'a> {
    All,
    Existing(&'a [String]),
    /// The broker creates those that are missing, if it is set to.
    Creating(&'a [String]),
}

impl Topics<'_> {
    pub(crate) fn request(self) -> MetadataRequest {
        let named = |name: &String| MetadataRequestTopic::default().with_name(Some(text(name)));
        let topics = match self {
            Topics::All => None,
            Topics::Existing(names) | Topics::Creating(names) => Some(names.iter().map(named).collect()),
        };
        MetadataRequest::default()
            .with_topics(topics)
            .with_allow_auto_topic_creation(matches!(self, Topics::Creating(_)))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pub cluster_id: Option<String>,
    pub brokers: BTreeMap<i32, Address>,
    pub topics: BTreeMap<String, Arc<Topic>>,
    /// Why a topic that was asked for is not among `topics`.
    pub refusals: BTreeMap<String, ResponseError>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: Uuid,
    pub internal: bool,
    /// By index.
    pub partitions: Vec<Partition>,
    pub fetched: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub leader: Option<i32>,
    /// -1 if the broker does not say.
    pub leader_epoch: i32,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

impl Metadata {
    pub fn topic(&self, name: &str) -> Result<&Topic, Error> {
        let refusal = || self.refusals.get(name).copied().unwrap_or(ResponseError::UnknownTopicOrPartition).into();
        self.topics.get(name).map(Arc::as_ref).ok_or_else(refusal)
    }

    pub fn partition(&self, partition: &TopicPartition) -> Result<(&Topic, &Partition), Error> {
        let topic = self.topic(&partition.topic)?;
        let state = usize::try_from(partition.index).ok().and_then(|index| topic.partitions.get(index));
        Ok((topic, state.ok_or(ResponseError::UnknownTopicOrPartition)?))
    }

    /// Takes in the reply to a request for `asked`.
    pub(crate) fn learn(&mut self, asked: Topics<'_>, reply: MetadataResponse, now: Instant) -> Result<(), Error> {
        Error::check(reply.error_code, None)?;
        let brokers = reply.brokers.iter().map(|broker| Ok((broker.node_id.0, advertised(&broker.host, broker.port)?)));
        self.brokers = brokers.collect::<Result<_, Error>>()?;
        self.cluster_id = reply.cluster_id.map(|id| id.to_string());
        let mut unlisted = if let Topics::All = asked { std::mem::take(&mut self.topics) } else { BTreeMap::new() };
        for topic in reply.topics {
            let Some(name) = topic.name.as_ref().map(|name| name.to_string()) else { continue };
            let before = self.topics.remove(&name).or_else(|| unlisted.remove(&name));
            if let Some(refusal) = ResponseError::try_from_code(topic.error_code) {
                self.refusals.insert(name, refusal);
            } else {
                self.refusals.remove(&name);
                self.topics.insert(name, Arc::new(Topic::merged(before.as_deref(), topic, now)));
            }
        }
        Ok(())
    }
}

impl Topic {
    fn merged(before: Option<&Topic>, mut told: MetadataResponseTopic, now: Instant) -> Topic {
        told.partitions.sort_by_key(|partition| partition.partition_index);
        let mut partitions: Vec<_> = told.partitions.iter().map(Partition::from).collect();
        // Epochs start over in a new topic of the same name.
        let known = before.filter(|before| before.id == told.topic_id).map_or(&[][..], |before| &before.partitions);
        for (index, known) in known.iter().enumerate() {
            match partitions.get_mut(index) {
                Some(told) if (0..known.leader_epoch).contains(&told.leader_epoch) => told.clone_from(known),
                Some(_) => {}
                None => partitions.push(known.clone()),
            }
        }
        Topic { id: told.topic_id, internal: told.is_internal, partitions, fetched: now }
    }
}

impl From<&MetadataResponsePartition> for Partition {
    fn from(told: &MetadataResponsePartition) -> Partition {
        let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
        Partition {
            leader: crate::known(told.leader_id.0),
            leader_epoch: told.leader_epoch,
            replicas: ids(&told.replica_nodes),
            in_sync: ids(&told.isr_nodes),
        }
    }
}

/// A broker's address as a reply gives it.
pub(crate) fn advertised(host: &str, port: i32) -> Result<Address, Error> {
    let port = port.try_into().map_err(|_| Error::Protocol(format!("a broker is said to listen on port {port}")))?;
    Ok(Address::new(host, port))
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// A reply about topic `t`, with a leader and an epoch for each partition.
    fn reply(id: u128, partitions: &[(i32, i32)]) -> MetadataResponse {
        let partitions = partitions.iter().enumerate().map(|(index, &(leader, epoch))| {
            let partition = MetadataResponsePartition::default().with_partition_index(index as i32);
            partition.with_leader_id(leader.into()).with_leader_epoch(epoch)
        });
        let topic = MetadataResponseTopic::default().with_name(Some(text("t"))).with_topic_id(Uuid::from_u128(id));
        MetadataResponse::default().with_topics(vec![topic.with_partitions(partitions.rev().collect())])
    }

    pub fn metadata(id: u128, partitions: &[(i32, i32)]) -> Metadata {
        let mut metadata = Metadata::default();
        metadata.learn(Topics::All, reply(id, partitions), Instant::now()).unwrap();
        metadata
    }

    fn leaders_after(replies: impl IntoIterator<Item = MetadataResponse>) -> Result<Vec<Option<i32>>, Error> {
        let mut metadata = Metadata::default();
        for reply in replies {
            metadata.learn(Topics::All, reply, Instant::now())?;
        }
        Ok(metadata.topic("t")?.partitions.iter().map(|partition| partition.leader).collect())
    }

    #[test]
    fn a_broker_that_is_behind_takes_nothing_back() {
        let replies = [reply(1, &[(1, 5), (1, 5), (1, 5)]), reply(1, &[(2, 4), (2, 6)])];
        assert_eq!(leaders_after(replies), Ok(vec![Some(1), Some(2), Some(1)]));
    }

    #[test]
    fn a_new_topic_of_the_same_name_starts_afresh() {
        assert_eq!(leaders_after([reply(1, &[(1, 5), (1, 5)]), reply(2, &[(-1, 0)])]), Ok(vec![None]));
    }

    #[test]
    fn a_topic_missing_from_the_full_list_is_gone() {
        let unknown = Err(ResponseError::UnknownTopicOrPartition.into());
        assert_eq!(leaders_after([reply(1, &[(1, 5)]), MetadataResponse::default()]), unknown);
    }
}
