//! ConsumerGroupHeartbeat: by which a member joins, learns of its partitions, reports what it reads, and leaves.

use std::time::Duration;

use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use logboom_raft::coordination::PartitionSet;
use logboom_storage::{Base64Uuid, PartitionId, TopicId};
use uuid::Uuid;

use super::failure::Failure;
use super::{Context, text};
use crate::groups::{Heartbeat, Identity};

pub async fn handle(context: &Context, mut request: ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
    // From version 1 a member makes up its own id, so that a repeated join adds no second member (KIP-1082).
    if context.version == 0 && request.member_epoch == 0 && request.member_id.is_empty() {
        request.member_id = text(Base64Uuid(Uuid::from_u128(context.broker.env.random.next())));
    }
    let standing = context.broker.groups.consumer_heartbeat(&request.group_id, &read(context, &request)).await;
    match standing.map_err(Failure::from) {
        Ok(standing) => ConsumerGroupHeartbeatResponse::default()
            .with_member_id(Some(request.member_id))
            .with_member_epoch(standing.epoch)
            .with_heartbeat_interval_ms(standing.interval.as_millis() as i32)
            .with_assignment(standing.assignment.as_ref().map(assignment)),
        Err(Failure { code, message }) => {
            ConsumerGroupHeartbeatResponse::default().with_error_code(code.code()).with_error_message(message)
        }
    }
}

fn read<'a>(context: &Context, request: &'a ConsumerGroupHeartbeatRequest) -> Heartbeat<'a> {
    let (names, timeout) = (request.subscribed_topic_names.as_ref(), request.rebalance_timeout_ms);
    // A join must list no topic, not even one without partitions. With no list it is refused.
    let listed = request.topic_partitions.as_ref().filter(|topics| request.member_epoch != 0 || topics.is_empty());
    let owned = listed.map(|topics| {
        let topics = topics.iter().map(|each| (TopicId(each.topic_id), &each.partitions));
        topics.flat_map(|(topic, indexes)| indexes.iter().map(move |&index| PartitionId { topic, index })).collect()
    });
    Heartbeat {
        from: Identity { member_id: &request.member_id, instance_id: request.instance_id.as_deref() },
        epoch: request.member_epoch,
        client_id: context.client_id.as_str().into(),
        client_host: context.client_host(),
        rack: request.rack_id.as_deref(),
        rebalance_timeout: (timeout != -1).then(|| Duration::from_millis(timeout.try_into().unwrap_or(0))),
        names: names.map(|names| names.iter().map(|name| name.as_str().into()).collect()),
        pattern: request.subscribed_topic_regex.as_deref(),
        assignor: request.server_assignor.as_deref(),
        owned,
    }
}

fn assignment(partitions: &PartitionSet) -> Assignment {
    let topics = (partitions.topics())
        .map(|(topic, indexes, _)| TopicPartitions::default().with_topic_id(topic.0).with_partitions(indexes));
    Assignment::default().with_topic_partitions(topics.collect())
}
