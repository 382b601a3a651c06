//! Creating, growing and deleting topics.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_partitions_request::{CreatePartitionsAssignment, CreatePartitionsTopic};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest};
use uuid::Uuid;

use super::{Admin, Each, owned, single};
use crate::{Client, Error, text};

/// A topic to create. Whatever is left unsaid takes the cluster's default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replicas: Option<i16>,
    /// The brokers of each partition, the preferred leader first. It stands in place of the two counts.
    pub assignment: Vec<Vec<i32>>,
    pub configs: Vec<(String, String)>,
}

impl NewTopic {
    pub fn new(name: &str) -> NewTopic {
        NewTopic { name: name.to_owned(), ..NewTopic::default() }
    }

    pub fn partitions(self, count: i32) -> NewTopic {
        NewTopic { partitions: Some(count), ..self }
    }

    pub fn replicas(self, count: i16) -> NewTopic {
        NewTopic { replicas: Some(count), ..self }
    }

    /// Adds a partition to the assignment.
    pub fn partition_on(mut self, brokers: &[i32]) -> NewTopic {
        self.assignment.push(brokers.to_vec());
        self
    }

    pub fn config(mut self, name: &str, value: &str) -> NewTopic {
        self.configs.push((name.to_owned(), value.to_owned()));
        self
    }
}

impl From<&NewTopic> for CreatableTopic {
    fn from(topic: &NewTopic) -> CreatableTopic {
        let assignments = (0..).zip(&topic.assignment).map(|(index, brokers)| {
            CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(broker_ids(brokers))
        });
        let config = |(name, value): &(String, String)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        CreatableTopic::default()
            .with_name(text(&topic.name))
            .with_num_partitions(topic.partitions.unwrap_or(-1))
            .with_replication_factor(topic.replicas.unwrap_or(-1))
            .with_assignments(assignments.collect())
            .with_configs(topic.configs.iter().map(config).collect())
    }
}

/// More partitions for a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewPartitions {
    /// How many the topic is to have, old and new.
    pub total: i32,
    /// The brokers of each new one. Otherwise the cluster places them.
    pub assignment: Option<Vec<Vec<i32>>>,
}

impl Admin {
    /// Gives each new topic's id.
    pub async fn create_topics(&self, topics: &[NewTopic]) -> Each<String, Uuid> {
        let topics = &BTreeMap::from_iter(topics.iter().map(|topic| (topic.name.clone(), topic)));
        self.each(topics.keys().cloned(), |names| async move {
            let request = CreateTopicsRequest::default()
                .with_topics(names.iter().map(|name| topics[name].into()).collect())
                .with_timeout_ms(self.client.broker_timeout_ms());
            let results = self.client.ask_any(&request).await?.topics.into_iter().map(|told| {
                let created = Error::check(told.error_code, told.error_message.as_ref());
                (told.name.to_string(), created.map(|()| told.topic_id))
            });
            Ok(results.collect())
        })
        .await
    }

    pub async fn create_partitions(&self, topics: &BTreeMap<String, NewPartitions>) -> Each<String, ()> {
        self.each(topics.keys().cloned(), |names| async move {
            let topics = names.iter().map(|name| {
                let NewPartitions { total, assignment } = &topics[name];
                let on =
                    |brokers: &Vec<i32>| CreatePartitionsAssignment::default().with_broker_ids(broker_ids(brokers));
                CreatePartitionsTopic::default()
                    .with_name(text(name))
                    .with_count(*total)
                    .with_assignments(assignment.as_ref().map(|partitions| partitions.iter().map(on).collect()))
            });
            let request = CreatePartitionsRequest::default()
                .with_topics(topics.collect())
                .with_timeout_ms(self.client.broker_timeout_ms());
            let results = self.client.ask_any(&request).await?.results.into_iter();
            Ok(results
                .map(|told| (told.name.to_string(), Error::check(told.error_code, told.error_message.as_ref())))
                .collect())
        })
        .await
    }

    pub async fn delete_topics(&self, topics: &[impl AsRef<str>]) -> Each<String, ()> {
        self.each(owned(topics), |names| async move {
            let request = DeleteTopicsRequest::default()
                .with_topics(names.iter().map(|name| DeleteTopicState::default().with_name(Some(text(name)))).collect())
                .with_timeout_ms(self.client.broker_timeout_ms());
            let results = self.client.ask_any(&request).await?.responses.into_iter().map(|told| {
                (told.name.unwrap_or_default().to_string(), Error::check(told.error_code, told.error_message.as_ref()))
            });
            Ok(results.collect())
        })
        .await
    }
}

/// Shorthands for a single topic.
impl Client {
    pub async fn create_topic(&self, topic: NewTopic) -> Result<Uuid, Error> {
        single(Admin::from(self.clone()).create_topics(&[topic]).await)
    }

    pub async fn grow_topic(&self, topic: &str, total: i32) -> Result<(), Error> {
        let topics = BTreeMap::from([(topic.to_owned(), NewPartitions { total, assignment: None })]);
        single(Admin::from(self.clone()).create_partitions(&topics).await)
    }

    pub async fn delete_topic(&self, topic: &str) -> Result<(), Error> {
        single(Admin::from(self.clone()).delete_topics(&[topic]).await)
    }
}

fn broker_ids(brokers: &[i32]) -> Vec<BrokerId> {
    brokers.iter().copied().map(BrokerId).collect()
}
