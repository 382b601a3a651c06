//! OffsetForLeaderEpoch: where an epoch ends, by which a consumer learns whether what it read was truncated.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use logboom_raft::cluster::Topic;
use logboom_storage::{LeaderEpoch, Offset};

use super::Context;
use super::partition::{Source, TopicKey, epoch};
use crate::broker::Broker;

pub async fn handle(context: &Context, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let image = context.broker.image();
    let topics = request.topics.into_iter().map(|asked| {
        let topic = TopicKey::Name(asked.topic.clone()).find(&image);
        let partitions = asked.partitions.iter().map(|partition| {
            let reply = EpochEndOffset::default().with_partition(partition.partition);
            match find(&context.broker, topic, partition) {
                Ok(Some((epoch, end))) => reply.with_leader_epoch(epoch.0).with_end_offset(end.0),
                Ok(None) => reply,
                Err(error) => reply.with_error_code(error.code()),
            }
        });
        OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(asked.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

fn find(
    broker: &Broker,
    topic: Result<&Topic, ResponseError>,
    asked: &OffsetForLeaderPartition,
) -> Result<Option<(LeaderEpoch, Offset)>, ResponseError> {
    let (current, wanted) = (epoch(asked.current_leader_epoch), epoch(asked.leader_epoch));
    match Source::find(broker, topic, asked.partition)? {
        Source::Log(replica) => replica.serve(current, |leader, log| leader.epoch_end(log, wanted?)),
        // A view holds only what Raft committed, so it is never truncated.
        Source::View(slot) => Ok(wanted.map(|wanted| (wanted, broker.groups.view_end(slot)))),
    }
}
