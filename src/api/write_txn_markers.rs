//! WriteTxnMarkers: an operator ends a stuck transaction in one partition. Coordinators do not use it.

use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::*;
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use logboom_raft::cluster::Topic;
use logboom_storage::{Marker, MarkerSource, Outcome};
use tokio::time::Instant;

use super::Context;
use super::failure::{Failure, error_code};
use super::partition::{Source, TopicKey};
use crate::broker::Broker;

/// The request names no timeout.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// From this version of the transaction protocol on, every marker raises its producer's epoch (KIP-890).
const FIRST_THAT_RAISES_EPOCHS: i8 = 2;

pub async fn handle(context: &Context, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let image = &context.broker.image();
    let markers = request.markers.iter().map(|marker| async move {
        let topics = marker.topics.iter().map(|asked| async move {
            let topic = TopicKey::Name(asked.name.clone()).find(image);
            let partitions = asked.partition_indexes.iter().map(|&index| async move {
                let code = error_code(&write(&context.broker, topic, index, marker).await);
                WritableTxnMarkerPartitionResult::default().with_partition_index(index).with_error_code(code)
            });
            let partitions = join_all(partitions).await;
            WritableTxnMarkerTopicResult::default().with_name(asked.name.clone()).with_partitions(partitions)
        });
        WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(join_all(topics).await)
    });
    WriteTxnMarkersResponse::default().with_markers(join_all(markers).await)
}

async fn write(
    broker: &Broker,
    topic: Result<&Topic, ResponseError>,
    index: i32,
    asked: &WritableTxnMarker,
) -> Result<(), ResponseError> {
    let Source::Log(replica) = Source::find(broker, topic, index)? else {
        return Err(ResponseError::InvalidTopicException);
    };
    let (producer_id, producer_epoch) = (asked.producer_id.0, asked.producer_epoch);
    if producer_id < 0 || producer_epoch < 0 {
        return Err(ResponseError::InvalidRequest);
    }
    let outcome = if asked.transaction_result { Outcome::Commit } else { Outcome::Abort };
    let marker = Marker { producer_id, producer_epoch, outcome, coordinator_epoch: asked.coordinator_epoch };
    let now = broker.now();
    let committed = replica.serve(None, |leader, log| {
        let is_in_use = log.producer(producer_id).is_some_and(|producer| {
            producer.epoch == producer_epoch && producer_epoch < i16::MAX && producer.transaction_start.is_some()
        });
        if is_in_use && asked.transaction_version >= FIRST_THAT_RAISES_EPOCHS {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        leader.append_marker(log, marker, MarkerSource::Operator, now).map_err(|error| Failure::from(error).code)
    })??;
    match committed {
        Some(wait) => wait.until(Instant::now() + MAX_WAIT).await,
        None => Ok(()),
    }
}
