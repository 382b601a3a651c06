//! Where partitions start, who leads them, and what they take on disk.

use std::collections::BTreeMap;

use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::describe_log_dirs_response::DescribeLogDirsResult;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{DeleteRecordsRequest, DescribeLogDirsRequest, ElectLeadersRequest};

use super::{Admin, Each, indexes, known};
use crate::metadata::by_topic;
use crate::{Error, TopicPartition, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Election {
    /// Hands a partition to its first replica, if that one is in sync.
    Preferred = 0,
    /// Hands a partition that has no leader to any live replica. What that replica lacks is lost.
    Unclean = 1,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogDir {
    pub path: String,
    /// Why the directory is out of service.
    pub error: Option<Error>,
    /// Of the volume that it is on.
    pub total_bytes: Option<i64>,
    pub usable_bytes: Option<i64>,
    pub replicas: BTreeMap<TopicPartition, StoredReplica>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredReplica {
    pub bytes: i64,
    /// How far it is behind the high watermark.
    pub offset_lag: i64,
    /// Whether it is a copy that is being made from another directory of the same broker.
    pub is_future: bool,
}

impl Admin {
    /// Deletes the records before each offset, or before the high watermark for -1. Gives where each log now starts.
    pub async fn delete_records(&self, before: &BTreeMap<TopicPartition, i64>) -> Each<TopicPartition, i64> {
        self.each_at_its_leader(before.keys().cloned().collect(), |leader, partitions| async move {
            let cuts = partitions.iter().map(|partition| {
                let cut = DeleteRecordsPartition::default().with_partition_index(partition.index);
                (partition, cut.with_offset(before[partition]))
            });
            let topics = by_topic(cuts)
                .into_iter()
                .map(|(topic, cuts)| DeleteRecordsTopic::default().with_name(text(topic)).with_partitions(cuts));
            let request = DeleteRecordsRequest::default()
                .with_topics(topics.collect())
                .with_timeout_ms(self.client.broker_timeout_ms());
            let mut starts = Each::new();
            for topic in self.client.ask(&self.client.broker(leader).await?, &request).await?.topics {
                for told in topic.partitions {
                    let start = Error::check(told.error_code, None).map(|()| told.low_watermark);
                    starts.insert(TopicPartition::new(topic.name.as_str(), told.partition_index), start);
                }
            }
            Ok(starts)
        })
        .await
    }

    /// A partition that has such a leader already fails with `ElectionNotNeeded`.
    pub async fn elect_leaders(&self, election: Election, partitions: &[TopicPartition]) -> Each<TopicPartition, ()> {
        self.each(partitions.to_vec(), |partitions| async move {
            let topics = indexes(&partitions)
                .map(|(topic, indexes)| TopicPartitions::default().with_topic(topic).with_partitions(indexes));
            self.try_elect(election, Some(topics.collect())).await
        })
        .await
    }

    /// Gives a result for each partition that needed the election.
    pub async fn elect_all_leaders(&self, election: Election) -> Result<Each<TopicPartition, ()>, Error> {
        self.client.retrying(|| self.try_elect(election, None)).await
    }

    async fn try_elect(
        &self,
        election: Election,
        topics: Option<Vec<TopicPartitions>>,
    ) -> Result<Each<TopicPartition, ()>, Error> {
        let request = ElectLeadersRequest::default()
            .with_election_type(election as i8)
            .with_topic_partitions(topics)
            .with_timeout_ms(self.client.broker_timeout_ms());
        let reply = self.client.ask_any(&request).await?;
        Error::check(reply.error_code, None)?;
        let mut results = Each::new();
        for topic in reply.replica_election_results {
            for told in topic.partition_result {
                let elected = Error::check(told.error_code, told.error_message.as_ref());
                results.insert(TopicPartition::new(topic.topic.as_str(), told.partition_id), elected);
            }
        }
        Ok(results)
    }

    pub async fn describe_log_dirs(&self, brokers: &[i32]) -> Each<i32, Vec<LogDir>> {
        self.each_alone(brokers.to_vec(), |id| async move {
            let request = DescribeLogDirsRequest::default().with_topics(None);
            let reply = self.client.ask(&self.broker_or_any(Some(id)).await?, &request).await?;
            Error::check(reply.error_code, None)?;
            Ok(reply.results.into_iter().map(LogDir::from).collect())
        })
        .await
    }
}

impl From<DescribeLogDirsResult> for LogDir {
    fn from(told: DescribeLogDirsResult) -> LogDir {
        let replicas = told.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| {
                let replica =
                    StoredReplica { bytes: it.partition_size, offset_lag: it.offset_lag, is_future: it.is_future_key };
                (TopicPartition::new(topic.name.as_str(), it.partition_index), replica)
            })
        });
        LogDir {
            path: told.log_dir.to_string(),
            error: Error::check(told.error_code, None).err(),
            total_bytes: known(told.total_bytes),
            usable_bytes: known(told.usable_bytes),
            replicas: replicas.collect(),
        }
    }
}
