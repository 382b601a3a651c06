//! Single requests to one partition, with nothing retried and nothing hidden.

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::offset_for_leader_epoch_response::EpochEndOffset;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest, ProduceRequest};
use logboom_client::{Client, Connection, Position, TopicPartition, text};
use uuid::Uuid;

use super::{PATIENCE, connect};

/// Requests name the topic both ways, so that they can be sent at any version.
#[derive(Clone)]
pub struct Partition {
    pub name: TopicPartition,
    pub topic_id: Uuid,
    pub leader_epoch: i32,
    pub connection: Connection,
}

impl Partition {
    pub(super) async fn reach(client: &Client, name: TopicPartition) -> Partition {
        client.list_offset(&name, Position::Latest).await.unwrap();
        let leader = client.retrying(|| client.leader(&name)).await.unwrap();
        Partition { name, topic_id: leader.topic_id, leader_epoch: leader.epoch, connection: leader.connection }
    }

    /// The same partition, through another connection.
    pub fn through(&self, connection: Connection) -> Partition {
        Partition { connection, ..self.clone() }
    }

    /// The same partition, through a second connection to the same broker.
    pub async fn reconnect(&self) -> Partition {
        self.through(connect(self.connection.address()).await)
    }

    /// With `acks=all`.
    pub fn produce_request(&self, batch: Bytes) -> ProduceRequest {
        let data = PartitionProduceData::default().with_index(self.name.index).with_records(Some(batch));
        let topic = TopicProduceData::default().with_name(text(&self.name.topic)).with_topic_id(self.topic_id);
        ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(PATIENCE.as_millis() as i32)
            .with_topic_data(vec![topic.with_partition_data(vec![data])])
    }

    pub async fn send_produce(&self, request: &ProduceRequest) -> PartitionProduceResponse {
        self.connection.send(request).await.unwrap().responses.remove(0).partition_responses.remove(0)
    }

    pub async fn produce(&self, batch: Bytes) -> PartitionProduceResponse {
        self.send_produce(&self.produce_request(batch)).await
    }

    /// Writes a batch that must be accepted, and returns its base offset.
    pub async fn write(&self, batch: Bytes) -> i64 {
        let written = self.produce(batch).await;
        assert_eq!(written.error_code, 0, "{written:?}");
        written.base_offset
    }

    /// Does not wait for records.
    pub fn fetch_request(&self, offset: i64) -> FetchRequest {
        let wanted = FetchPartition::default()
            .with_partition(self.name.index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(i32::MAX);
        let topic = FetchTopic::default().with_topic(text(&self.name.topic)).with_topic_id(self.topic_id);
        FetchRequest::default().with_min_bytes(1).with_topics(vec![topic.with_partitions(vec![wanted])])
    }

    pub async fn send_fetch(&self, request: &FetchRequest) -> PartitionData {
        self.connection.send(request).await.unwrap().responses.remove(0).partitions.remove(0)
    }

    pub async fn fetch(&self, offset: i64) -> PartitionData {
        self.send_fetch(&self.fetch_request(offset)).await
    }

    pub fn list_offsets_request(&self, timestamp: i64) -> ListOffsetsRequest {
        let wanted = ListOffsetsPartition::default().with_partition_index(self.name.index).with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default().with_name(text(&self.name.topic)).with_partitions(vec![wanted]);
        ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_timeout_ms(PATIENCE.as_millis() as i32)
            .with_topics(vec![topic])
    }

    pub async fn list_offset(&self, timestamp: i64) -> ListOffsetsPartitionResponse {
        self.connection.send(&self.list_offsets_request(timestamp)).await.unwrap().topics.remove(0).partitions.remove(0)
    }

    pub async fn start_offset(&self) -> i64 {
        self.list_offset(Position::Earliest.timestamp()).await.offset
    }

    pub async fn end_offset(&self) -> i64 {
        self.list_offset(Position::Latest.timestamp()).await.offset
    }

    pub fn epoch_request(&self, epoch: i32) -> OffsetForLeaderEpochRequest {
        let wanted = OffsetForLeaderPartition::default().with_partition(self.name.index).with_leader_epoch(epoch);
        let topic = OffsetForLeaderTopic::default().with_topic(text(&self.name.topic)).with_partitions(vec![wanted]);
        OffsetForLeaderEpochRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
    }

    pub async fn end_of_epoch(&self, epoch: i32) -> EpochEndOffset {
        self.connection.send(&self.epoch_request(epoch)).await.unwrap().topics.remove(0).partitions.remove(0)
    }
}
