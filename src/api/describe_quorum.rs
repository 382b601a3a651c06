//! DescribeQuorum: who leads the metadata quorum, and how far each member has got.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::*;
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use logboom_client::Address;
use logboom_raft::MemberStatus;
use uuid::Uuid;

use super::{Context, text};

const METADATA_TOPIC: &str = "__cluster_metadata";
/// And with directory ids.
const FIRST_WITH_NODES: i16 = 2;

pub async fn handle(context: &Context, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let response = DescribeQuorumResponse::default().with_error_message(None);
    let topic = |name, partitions| TopicData::default().with_topic_name(name).with_partitions(partitions);
    let partition = PartitionData::default().with_error_message(None);
    let is_ours = matches!(&request.topics[..], [only] if only.topic_name.as_str() == METADATA_TOPIC
        && matches!(&only.partitions[..], [only] if only.partition_index == 0));
    if !is_ours {
        let unknown = partition.with_error_code(ResponseError::UnknownTopicOrPartition.code());
        let topics = request.topics.into_iter().map(|asked| {
            let partitions = asked.partitions.iter().map(|p| unknown.clone().with_partition_index(p.partition_index));
            topic(asked.topic_name, partitions.collect())
        });
        return response.with_topics(topics.collect());
    }

    let status = match context.broker.quorum.describe().await {
        Ok(status) => status,
        Err(why) => {
            return response.with_error_code(ResponseError::RequestTimedOut.code()).with_error_message(Some(text(why)));
        }
    };
    let has_nodes = context.version >= FIRST_WITH_NODES;
    let replica = |member| replica(member, has_nodes);
    let partition = partition
        .with_leader_id(status.leader.0.into())
        .with_leader_epoch(status.term as i32)
        .with_high_watermark(status.high_watermark as i64)
        .with_current_voters(status.voters.iter().map(replica).collect())
        .with_observers(status.observers.iter().map(replica).collect());
    let nodes = status.voters.iter().filter(|_| has_nodes).map(node);
    response.with_topics(vec![topic(text(METADATA_TOPIC), vec![partition])]).with_nodes(nodes.collect())
}

fn replica(member: &MemberStatus, with_store: bool) -> ReplicaState {
    ReplicaState::default()
        .with_replica_id(member.node.0.into())
        .with_replica_directory_id(if with_store { member.store } else { Uuid::nil() })
        .with_log_end_offset(member.log_end.map_or(-1, |end| end as i64))
        .with_last_fetch_timestamp(member.last_heard.map_or(-1, |time| time.0))
        .with_last_caught_up_timestamp(member.last_caught_up.map_or(-1, |time| time.0))
}

fn node(member: &MemberStatus) -> Node {
    let listener =
        |at: Address| Listener::default().with_name(text("CONTROLLER")).with_host(text(at.host)).with_port(at.port);
    Node::default()
        .with_node_id(member.node.0.into())
        .with_listeners(member.address.parse().map(listener).into_iter().collect())
}
