//! Which topics there are, and where their partitions live.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::describe_topic_partitions_response::DescribeTopicPartitionsResponsePartition;
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, ListPartitionReassignmentsRequest};
use serde::Serialize;
use uuid::Uuid;

use super::{Admin, Each, ids, known, owned};
use crate::{Error, Topic, TopicPartition, Topics, text};

/// The most that a broker puts in one reply by default.
const PARTITIONS_IN_A_PAGE: i32 = 2000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicDescription {
    pub id: Uuid,
    pub internal: bool,
    pub partitions: Vec<PartitionDescription>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PartitionDescription {
    pub partition: i32,
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    /// Replicas that are out of sync, but hold all that was committed (KIP-966). `None` if the broker did not say.
    pub elr: Option<Vec<i32>>,
    pub last_known_elr: Option<Vec<i32>>,
}

/// A move of replicas that is under way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Reassignment {
    pub adding: Vec<i32>,
    pub removing: Vec<i32>,
}

impl Admin {
    /// Every topic, in one request. Only [`Admin::describe_topics`] tells of eligible leaders.
    pub async fn list_topics(&self) -> Result<BTreeMap<String, TopicDescription>, Error> {
        let metadata = self.client.retrying(|| self.client.refresh(Topics::All)).await?;
        Ok(metadata.topics.iter().map(|(name, topic)| (name.clone(), topic.as_ref().into())).collect())
    }

    pub async fn describe_topics(&self, topics: &[impl AsRef<str>]) -> Each<String, TopicDescription> {
        self.each(owned(topics), |names| async move {
            match self.describe_in_pages(&names).await {
                // Kafka before 3.8.
                Err(Error::Unsupported { .. }) => {
                    let metadata = self.client.refresh(Topics::Existing(&names)).await?;
                    Ok(names.iter().map(|name| (name.clone(), metadata.topic(name).map(Into::into))).collect())
                }
                described => described,
            }
        })
        .await
    }

    async fn describe_in_pages(&self, names: &[String]) -> Result<Each<String, TopicDescription>, Error> {
        let broker = self.client.any().await?;
        let mut request = DescribeTopicPartitionsRequest::default()
            .with_topics(names.iter().map(|name| TopicRequest::default().with_name(text(name))).collect())
            .with_response_partition_limit(PARTITIONS_IN_A_PAGE);
        let mut topics = Each::new();
        loop {
            let page = self.client.ask(&broker, &request).await?;
            for told in page.topics {
                let empty = TopicDescription { id: told.topic_id, internal: told.is_internal, partitions: Vec::new() };
                let topic = topics.entry(told.name.unwrap_or_default().to_string()).or_insert(Ok(empty));
                match (Error::check(told.error_code, None), topic) {
                    (Ok(()), Ok(topic)) => {
                        topic.partitions.extend(told.partitions.iter().map(PartitionDescription::from))
                    }
                    (Err(error), topic) => *topic = Err(error),
                    (Ok(()), Err(_)) => {}
                }
            }
            let Some(next) = page.next_cursor else { return Ok(topics) };
            let next = Cursor::default().with_topic_name(next.topic_name).with_partition_index(next.partition_index);
            if request.cursor.replace(next) == request.cursor {
                return Err(Error::protocol("a page of partitions ended where it began"));
            }
        }
    }

    pub async fn list_reassignments(&self) -> Result<BTreeMap<TopicPartition, Reassignment>, Error> {
        let request = ListPartitionReassignmentsRequest::default()
            .with_topics(None)
            .with_timeout_ms(self.client.broker_timeout_ms());
        let ask = || async {
            let reply = self.client.ask_any(&request).await?;
            Error::check(reply.error_code, reply.error_message.as_ref()).map(|()| reply.topics)
        };
        let mut moves = BTreeMap::new();
        for topic in self.client.retrying(ask).await? {
            for told in topic.partitions {
                let moving =
                    Reassignment { adding: ids(&told.adding_replicas), removing: ids(&told.removing_replicas) };
                moves.insert(TopicPartition::new(topic.name.as_str(), told.partition_index), moving);
            }
        }
        Ok(moves)
    }
}

impl From<&Topic> for TopicDescription {
    fn from(topic: &Topic) -> TopicDescription {
        let partitions = (0..).zip(&topic.partitions).map(|(partition, state)| PartitionDescription {
            partition,
            leader: state.leader,
            replicas: state.replicas.clone(),
            isr: state.in_sync.clone(),
            elr: None,
            last_known_elr: None,
        });
        TopicDescription { id: topic.id, internal: topic.internal, partitions: partitions.collect() }
    }
}

impl From<&DescribeTopicPartitionsResponsePartition> for PartitionDescription {
    fn from(told: &DescribeTopicPartitionsResponsePartition) -> PartitionDescription {
        PartitionDescription {
            partition: told.partition_index,
            leader: known(told.leader_id.0),
            replicas: ids(&told.replica_nodes),
            isr: ids(&told.isr_nodes),
            elr: told.eligible_leader_replicas.as_deref().map(ids),
            last_known_elr: told.last_known_elr.as_deref().map(ids),
        }
    }
}
