//! OffsetDelete: removes a group's offsets in topics that its members do not read.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};
use logboom_storage::PartitionId;

use super::Context;

pub async fn handle(context: &Context, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let image = context.broker.image();
    let find = |name: &str, index| {
        let topic = image.topic_named(name)?;
        topic.partition(index).map(|_| (&*topic.name, PartitionId { topic: topic.id, index }))
    };
    let known = (request.topics.iter())
        .flat_map(|topic| topic.partitions.iter().filter_map(|partition| find(&topic.name, partition.partition_index)))
        .collect();
    let in_use = match context.broker.groups.delete_offsets(&request.group_id, known).await {
        Ok(in_use) => in_use,
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            let error = match find(&topic.name, partition.partition_index) {
                None => ResponseError::UnknownTopicOrPartition.code(),
                Some((name, _)) if in_use.contains(name) => ResponseError::GroupSubscribedToTopic.code(),
                Some(_) => 0,
            };
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(error)
        });
        OffsetDeleteResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
