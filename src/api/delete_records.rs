//! DeleteRecords. The leader checks each offset against its high watermark, and the quorum commits it. So it holds on
//! every replica, even one that is down now and leads later.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use logboom_raft::Image;
use logboom_raft::cluster::{Deletion, Request};
use logboom_storage::Offset;

use super::failure::error_code;
use super::partition::Source;
use super::{Context, admin};
use crate::broker::Broker;

const HIGH_WATERMARK: i64 = -1;

pub async fn handle(context: &Context, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let (broker, image) = (&context.broker, context.broker.image());
    let plans: Vec<Vec<_>> = (request.topics.iter())
        .map(|topic| topic.partitions.iter().map(|asked| plan(broker, &image, &topic.name, asked)).collect())
        .collect();
    let is_new = |deletion: &Deletion| !is_made(&image, deletion);
    let deletions: Vec<Deletion> = plans.iter().flatten().flatten().copied().filter(is_new).collect();
    let mut if_not_made = ResponseError::NotLeaderOrFollower;
    if !deletions.is_empty() {
        match admin::submit(broker, Request::DeleteRecords(deletions), admin::deadline(request.timeout_ms)).await {
            Ok(_) => broker.wait_until_shown().await,
            Err(failure) => if_not_made = failure.code,
        }
    }

    let image = broker.image();
    let low_watermark = |deletion: Deletion| {
        let replica = broker.replicas.get(deletion.partition).filter(|_| is_made(&image, &deletion));
        replica.and_then(|replica| replica.log(|log| log.visible_start())).ok_or(if_not_made)
    };
    let topics = request.topics.into_iter().zip(plans).map(|(topic, plans)| {
        let partitions = topic.partitions.iter().zip(plans).map(|(asked, plan)| {
            let outcome = plan.and_then(low_watermark);
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_low_watermark(outcome.map_or(-1, |start| start.0))
                .with_error_code(error_code(&outcome))
        });
        DeleteRecordsTopicResult::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

fn plan(broker: &Broker, image: &Image, name: &str, asked: &DeleteRecordsPartition) -> Result<Deletion, ResponseError> {
    let topic = image.topic_named(name).ok_or(ResponseError::UnknownTopicOrPartition)?;
    if topic.is_internal() && topic.partition(asked.partition_index).is_some() {
        return Err(ResponseError::InvalidTopicException);
    }
    let Source::Log(replica) = Source::find(broker, Ok(topic), asked.partition_index)? else {
        return Err(ResponseError::InvalidTopicException);
    };
    let keeps_every_key = replica.settings().is_some_and(|settings| settings.keeps_every_key);
    replica.serve(None, |leader, log| {
        let before = match (asked.offset, leader.latest_offset(log)) {
            _ if keeps_every_key => return Err(ResponseError::PolicyViolation),
            (offset, _) if (0..=log.committed().0).contains(&offset) => Offset(offset),
            (HIGH_WATERMARK, Some(latest)) => latest,
            // An earlier leader may have committed more than this one knows yet.
            (HIGH_WATERMARK.., None) => return Err(ResponseError::NotLeaderOrFollower),
            _ => return Err(ResponseError::OffsetOutOfRange),
        };
        Ok(Deletion { partition: log.id(), leader_epoch: leader.epoch(), before })
    })?
}

fn is_made(image: &Image, Deletion { partition, before, .. }: &Deletion) -> bool {
    image.topic(partition.topic).is_some_and(|topic| topic.deleted_before(partition.index) >= *before)
}
