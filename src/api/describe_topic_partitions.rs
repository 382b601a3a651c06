//! DescribeTopicPartitions: Metadata's topics a page at a time, with the eligible leader replicas.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::*;
use kafka_protocol::messages::{BrokerId, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};
use logboom_raft::cluster::{self, Partition};
use logboom_storage::PartitionId;

use super::topology::{ALL_TOPIC_OPERATIONS, Topology, broker_ids};
use super::{Context, text};

const MAX_PAGE_PARTITIONS: i32 = 2000;

pub async fn handle(context: &Context, request: DescribeTopicPartitionsRequest) -> DescribeTopicPartitionsResponse {
    let image = context.broker.image();
    let topology = Topology::new(context, &image);
    let names: BTreeSet<&str> = match &request.topics[..] {
        [] => image.topics().map(|topic| &*topic.name).collect(),
        asked => asked.iter().map(|topic| topic.name.as_str()).collect(),
    };
    let (first_name, first_index) = request.cursor.as_ref().map_or(("", 0), |at| (&at.topic_name, at.partition_index));
    let names_other_topic = request.cursor.is_some() && !request.topics.is_empty() && !names.contains(first_name);
    let named = |name: &str| DescribeTopicPartitionsResponseTopic::default().with_name(Some(text(name)));
    let mut response = DescribeTopicPartitionsResponse::default();
    if first_index < 0 || names_other_topic {
        let refuse = |name: &str| named(name).with_error_code(ResponseError::InvalidRequest.code());
        return response.with_topics(request.topics.iter().map(|topic| refuse(&topic.name)).collect());
    }

    let mut room = request.response_partition_limit.clamp(1, MAX_PAGE_PARTITIONS) as usize;
    for &name in names.range(first_name..) {
        let next = |index| Some(Cursor::default().with_topic_name(text(name)).with_partition_index(index));
        if room == 0 {
            return response.with_next_cursor(next(0));
        }
        let reply = named(name).with_topic_authorized_operations(ALL_TOPIC_OPERATIONS);
        let Some(topic) = image.topic_named(name) else {
            let valid = cluster::check_topic_name(name).is_ok();
            let error =
                if valid { ResponseError::UnknownTopicOrPartition } else { ResponseError::InvalidTopicException };
            response.topics.push(reply.with_error_code(error.code()));
            continue;
        };
        let mut rest = topic.partitions.range(if name == first_name { first_index } else { 0 }..);
        let page = rest.by_ref().take(room);
        let page: Vec<_> =
            page.map(|(&index, state)| describe(&topology, PartitionId { topic: topic.id, index }, state)).collect();
        room -= page.len();
        response
            .topics
            .push(reply.with_topic_id(topic.id.0).with_is_internal(topic.is_internal()).with_partitions(page));
        if let Some((&index, _)) = rest.next() {
            return response.with_next_cursor(next(index));
        }
    }
    response
}

fn describe(topology: &Topology, id: PartitionId, partition: &Partition) -> DescribeTopicPartitionsResponsePartition {
    DescribeTopicPartitionsResponsePartition::default()
        .with_partition_index(id.index)
        .with_leader_id(topology.leader(id, partition).unwrap_or(BrokerId(-1)))
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(broker_ids(&partition.replicas))
        .with_isr_nodes(broker_ids(&partition.isr))
        .with_eligible_leader_replicas(Some(broker_ids(&partition.elr)))
        .with_last_known_elr(Some(partition.last_known.iter().map(|known| BrokerId(known.broker.0)).collect()))
        .with_offline_replicas(topology.offline_replicas(partition))
}
