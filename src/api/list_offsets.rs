//! ListOffsets: where a partition starts and ends, and where a time falls in it.

use std::sync::Arc;

use futures::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::*;
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use logboom_raft::Slot;
use logboom_raft::cluster::Topic;
use logboom_storage::{Found, LeaderEpoch, Offset, Timestamp};

use super::Context;
use super::partition::{Isolation, Source, TopicKey, confirm_leadership, epoch, read_failure};
use super::repeats::Repeats;
use crate::broker::Broker;
use crate::replication::Replica;

const FIRST_WITH_EPOCHS: i16 = 4;
const FIRST_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;

#[derive(Clone, Copy)]
enum Query {
    Earliest,
    Latest,
    AtOrAfter(Timestamp),
    LargestTimestamp,
    /// There is no tiered storage, so nothing is ever found.
    Tiered,
}

impl Query {
    /// Negative timestamps are commands, each from the version that brought it.
    fn parse(timestamp: i64, version: i16) -> Result<Query, ResponseError> {
        match (timestamp, version) {
            (0.., _) => Ok(Query::AtOrAfter(Timestamp(timestamp))),
            (-1, _) => Ok(Query::Latest),
            (-2, _) | (-4, 8..) => Ok(Query::Earliest),
            (-3, 7..) => Ok(Query::LargestTimestamp),
            (-5, 9..) | (-6, 11..) => Ok(Query::Tiered),
            _ => Err(ResponseError::UnsupportedVersion),
        }
    }
}

pub async fn handle(context: &Context, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let image = &context.broker.image();
    let asked = request.topics.iter().flat_map(|t| t.partitions.iter().map(|p| (&t.name, p.partition_index)));
    let repeats = &Repeats::among(asked);
    let isolation = Isolation::new(request.isolation_level);
    let topics = request.topics.iter().map(|asked| async move {
        let topic = TopicKey::Name(asked.name.clone()).find(image);
        let partitions = asked.partitions.iter().map(|partition| async move {
            let outcome = match repeats.check(&(&asked.name, partition.partition_index)) {
                Ok(()) => find(context, topic, partition, isolation).await,
                Err(repeated) => Err(repeated.code),
            };
            reply(context.version, partition.partition_index, outcome)
        });
        ListOffsetsTopicResponse::default().with_name(asked.name.clone()).with_partitions(join_all(partitions).await)
    });
    ListOffsetsResponse::default().with_topics(join_all(topics).await)
}

fn reply(version: i16, index: i32, outcome: Result<Option<Found>, ResponseError>) -> ListOffsetsPartitionResponse {
    let reply = ListOffsetsPartitionResponse::default().with_partition_index(index);
    match outcome {
        Ok(None) => reply,
        Ok(Some(Found { offset, timestamp, epoch })) => {
            let epoch = if version >= FIRST_WITH_EPOCHS { epoch.0 } else { -1 };
            reply.with_offset(offset.0).with_timestamp(timestamp.0).with_leader_epoch(epoch)
        }
        Err(ResponseError::OffsetNotAvailable) if version < FIRST_WITH_OFFSET_NOT_AVAILABLE => {
            reply.with_error_code(ResponseError::LeaderNotAvailable.code())
        }
        Err(error) => reply.with_error_code(error.code()),
    }
}

async fn find(
    context: &Context,
    topic: Result<&Topic, ResponseError>,
    asked: &ListOffsetsPartition,
    isolation: Isolation,
) -> Result<Option<Found>, ResponseError> {
    let query = Query::parse(asked.timestamp, context.version)?;
    match Source::find(&context.broker, topic, asked.partition_index)? {
        Source::Log(replica) => {
            find_in_log(&context.broker, &replica, epoch(asked.current_leader_epoch), query, isolation).await
        }
        Source::View(slot) => Ok(find_in_view(&context.broker, slot, query)),
    }
}

async fn find_in_log(
    broker: &Broker,
    replica: &Arc<Replica>,
    expected: Option<LeaderEpoch>,
    query: Query,
    isolation: Isolation,
) -> Result<Option<Found>, ResponseError> {
    let at = |offset, epoch| Found { offset, timestamp: Timestamp::NONE, epoch };
    let earliest = replica.serve(expected, |leader, log| {
        let first = (log.visible_start() < log.end().offset).then(|| log.epoch_before(log.visible_start() + 1));
        at(log.visible_start(), first.flatten().unwrap_or(leader.epoch()))
    })?;
    let was_sure = replica.serve(expected, |leader, log| leader.latest_offset(log).is_some())?;
    let found = match query {
        Query::Earliest => return Ok(Some(earliest)),
        Query::Tiered => return Ok(None),
        Query::Latest => None,
        Query::AtOrAfter(time) => {
            replica.serve(expected, |_, log| log.find_time(time, log.committed()))?.await.map_err(read_failure)?
        }
        Query::LargestTimestamp => {
            replica.serve(expected, |_, log| log.find_max_time(log.committed()))?.await.map_err(read_failure)?
        }
    };
    // As in Kafka, a match that this consumer may not read yet is no match.
    let end = replica.serve(expected, |_, log| isolation.end_of(log))?;
    if found.is_some_and(|found| found.offset < end) {
        return Ok(found);
    }

    // What is left says where the log ends, or that it has no such record. Neither may come from stale knowledge.
    confirm_leadership(broker, replica).await?;
    let latest = replica
        .serve(expected, |leader, log| leader.latest_offset(log).map(|_| at(isolation.end_of(log), leader.epoch())))?;
    match query {
        Query::Latest if latest.is_some() => Ok(latest),
        _ if was_sure && latest.is_some() => Ok(None),
        _ => Err(ResponseError::OffsetNotAvailable),
    }
}

fn find_in_view(broker: &Broker, slot: Slot, query: Query) -> Option<Found> {
    let (offset, timestamp) = match query {
        Query::Earliest => (Offset(0), Timestamp::NONE),
        Query::Latest => (broker.groups.view_end(slot), Timestamp::NONE),
        Query::AtOrAfter(time) => broker.groups.view_find_time(slot, time)?,
        Query::LargestTimestamp => broker.groups.view_find_max_time(slot)?,
        Query::Tiered => return None,
    };
    Some(Found { offset, timestamp, epoch: LeaderEpoch(0) })
}
