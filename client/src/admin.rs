//! Creating, growing and deleting topics.
//!
//! If a reply is lost, the next attempt may find its work done, and report that the topic exists or is unknown.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest};
use uuid::Uuid;

use crate::error::only;
use crate::{Client, Error, text};

/// A topic to create. Whatever is left unsaid takes the cluster's default.
#[derive(Clone, Debug)]
pub struct NewTopic(pub CreatableTopic);

impl NewTopic {
    pub fn new(name: &str) -> NewTopic {
        NewTopic(CreatableTopic::default().with_name(text(name)).with_num_partitions(-1).with_replication_factor(-1))
    }

    pub fn partitions(self, count: i32) -> NewTopic {
        NewTopic(self.0.with_num_partitions(count))
    }

    pub fn replicas(self, count: i16) -> NewTopic {
        NewTopic(self.0.with_replication_factor(count))
    }

    /// Adds a partition on these brokers, the preferred leader first. Use it in place of the two counts.
    pub fn partition_on(mut self, brokers: &[i32]) -> NewTopic {
        let assignment = CreatableReplicaAssignment::default()
            .with_partition_index(self.0.assignments.len() as i32)
            .with_broker_ids(brokers.iter().map(|&id| id.into()).collect());
        self.0.assignments.push(assignment);
        self
    }

    pub fn config(mut self, name: &str, value: &str) -> NewTopic {
        self.0.configs.push(CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value))));
        self
    }
}

impl Client {
    /// Returns the new topic's id.
    pub async fn create_topic(&self, topic: NewTopic) -> Result<Uuid, Error> {
        let request =
            CreateTopicsRequest::default().with_topics(vec![topic.0]).with_timeout_ms(self.broker_timeout_ms());
        self.retrying(|| async {
            let created = only(self.ask_any(&request).await?.topics)?;
            Error::check(created.error_code, created.error_message.as_ref()).map(|()| created.topic_id)
        })
        .await
    }

    /// Adds partitions until the topic has `count` of them.
    pub async fn grow_topic(&self, topic: &str, count: i32) -> Result<(), Error> {
        let topic = CreatePartitionsTopic::default().with_name(text(topic)).with_count(count).with_assignments(None);
        let request =
            CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(self.broker_timeout_ms());
        self.change_existing(|| async {
            let grown = only(self.ask_any(&request).await?.results)?;
            Error::check(grown.error_code, grown.error_message.as_ref())
        })
        .await
    }

    pub async fn delete_topic(&self, topic: &str) -> Result<(), Error> {
        let request = DeleteTopicsRequest::default()
            .with_topics(vec![DeleteTopicState::default().with_name(Some(text(topic)))])
            .with_timeout_ms(self.broker_timeout_ms());
        self.change_existing(|| async {
            let deleted = only(self.ask_any(&request).await?.responses)?;
            Error::check(deleted.error_code, deleted.error_message.as_ref())
        })
        .await
    }

    /// A broker that knows no such topic may be behind, but the controller is not, so here that answer is final.
    async fn change_existing<F>(&self, attempt: impl Fn() -> F) -> Result<(), Error>
    where
        F: Future<Output = Result<(), Error>>,
    {
        self.retrying(|| async {
            match attempt().await {
                Err(error) if error.code() == Some(ResponseError::UnknownTopicOrPartition) => Ok(Err(error)),
                other => other.map(Ok),
            }
        })
        .await?
    }
}
