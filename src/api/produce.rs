//! Produce: validate outside the partition's lock, append under it, and answer once the batch is as safe as asked.
//!
//! Transactional batches are set aside after validation, so that one question to the coordinator covers them all.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::*;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use logboom_raft::cluster::{OFFSETS_TOPIC, Topic};
use logboom_raft::coordination::{Producer, Serial};
use logboom_storage::{Batch, BatchError, Compression, PartitionId, SequenceError, ValidBatch};
use tokio::time::Instant;

use super::codec::ReplyTo;
use super::failure::Failure;
use super::partition::{Redirect, Source, TopicKey};
use super::{Context, text};
use crate::replication::{Acks, AppendError, Replica, Wait};
use crate::transactions::rules::Protocol;
use crate::transactions::{self, admission};
use crate::wire::Chunks;

const FIRST_WITH_STORAGE_ERRORS: i16 = 4;
const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_WITH_REDIRECTS: i16 = 10;
const FIRST_WITH_ABORTABLE: i16 = 11;
const FIRST_WITH_KIP_890: i16 = 12;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// A batch in the cache keeps its whole request in memory. One that is a smaller part of it than this is copied out.
const MAX_PINNED_FACTOR: usize = 8;
/// A small request can hold much to decompress. After this long, other connections go first.
const MAX_TURN: Duration = Duration::from_millis(2);

/// Of a partition in the response: its topic's position, and its own.
type Place = (usize, usize);

/// A batch that has passed every check which needs no lock.
struct Checked {
    replica: Arc<Replica>,
    partition: PartitionId,
    batch: ValidBatch,
    acks: Acks,
}

/// Appends before it returns, so that a connection's batches reach the log in the order they were sent.
pub async fn start(
    context: Context,
    request: ProduceRequest,
    frame_bytes: usize,
    to: ReplyTo,
) -> impl Future<Output = Result<Chunks>> {
    let mut turn_began = Instant::now();
    let deadline = turn_began + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let acks = match request.acks {
        0 => Ok(Acks::None),
        1 => Ok(Acks::Leader),
        -1 => Ok(Acks::All),
        _ => Err(ResponseError::InvalidRequiredAcks),
    };
    let image = context.broker.image();
    let mut response = ProduceResponse::default();
    let mut outcomes: Vec<(Place, Result<Wait, Failure>)> = Vec::new();
    let mut transactional: Vec<(Place, Checked)> = Vec::new();
    for (at, data) in request.topic_data.into_iter().enumerate() {
        let topic = TopicKey::new(context.version >= FIRST_WITH_TOPIC_IDS, &data.name, data.topic_id).find(&image);
        let mut replies = Vec::with_capacity(data.partition_data.len());
        for partition in data.partition_data {
            let mut reply = PartitionProduceResponse::default().with_index(partition.index);
            let mut records = partition.records.unwrap_or_default();
            if records.len() < frame_bytes / MAX_PINNED_FACTOR {
                records = Bytes::copy_from_slice(&records);
            }
            let place = (at, replies.len());
            match check(&context, topic, records, acks, &mut reply) {
                Ok(checked) if checked.batch.is_transactional() => transactional.push((place, checked)),
                checked => {
                    let outcome = checked.and_then(|checked| append(&context, checked, None, &mut reply));
                    outcomes.extend(outcome.transpose().map(|outcome| (place, outcome)));
                }
            }
            replies.push(reply);
            if turn_began.elapsed() > MAX_TURN {
                tokio::task::yield_now().await;
                turn_began = Instant::now();
            }
        }
        let topic = TopicProduceResponse::default().with_name(data.name).with_topic_id(data.topic_id);
        response.responses.push(topic.with_partition_responses(replies));
    }
    if !transactional.is_empty() {
        let id = request.transactional_id.as_ref().map(|id| id.as_str());
        // Boxed, so that other requests do not carry its state around.
        let admitted = Box::pin(admit(&context, id, &transactional)).await;
        for ((place, checked), serial) in transactional.into_iter().zip(admitted) {
            let reply = &mut response.responses[place.0].partition_responses[place.1];
            let serial = serial.map_err(|error| refuse_in_transaction(&context, error));
            let outcome = serial.and_then(|serial| append(&context, checked, Some(serial), reply));
            outcomes.extend(outcome.transpose().map(|outcome| (place, outcome)));
        }
    }

    async move {
        for (place, outcome) in outcomes {
            let failure = match outcome {
                Ok(wait) => wait.until(deadline).await.err().map(Failure::from),
                Err(failure) => Some(failure),
            };
            match failure {
                // With no reply to carry the error, only a closed connection makes the client look again.
                Some(failure) if acks == Ok(Acks::None) => bail!("a write with acks=0 failed: {}", failure.code),
                Some(failure) => fail(&context, &mut response, place, failure),
                None => {}
            }
        }
        if acks == Ok(Acks::None) { Ok(Chunks::default()) } else { to.encode(&response) }
    }
}

fn check(
    context: &Context,
    topic: Result<&Topic, ResponseError>,
    mut records: Bytes,
    acks: Result<Acks, ResponseError>,
    reply: &mut PartitionProduceResponse,
) -> Result<Checked, Failure> {
    if topic.is_ok_and(Topic::is_internal) {
        return Err(Failure::new(ResponseError::InvalidTopicException, format!("{OFFSETS_TOPIC} is read-only.")));
    }
    let Source::Log(replica) = Source::find(&context.broker, topic, reply.index)? else {
        unreachable!("only the internal topic is a view");
    };
    let settings = replica.settings().ok_or(ResponseError::NotLeaderOrFollower)?;

    let first = Batch::split_whole(&mut records).map_err(|error| refuse(error, reply))?;
    let Some(batch) = first.filter(|_| records.is_empty()) else {
        return Err(Failure::new(ResponseError::InvalidRecord, "A partition's records must be exactly one batch."));
    };
    if batch.compression() == Compression::Zstd && context.version < FIRST_WITH_ZSTD {
        return Err(Failure::new(ResponseError::UnsupportedCompressionType, "zstd needs Produce version 7 or later."));
    }
    let (acks, now) = (acks?, context.broker.now());
    let batch = batch.validate(&settings.batches, now).map_err(|error| {
        if matches!(error, BatchError::Invalid { .. } | BatchError::Timestamp { .. }) {
            reply.log_start_offset = replica.serve(None, |_, log| log.visible_start().0).unwrap_or(-1);
        }
        refuse(error, reply)
    })?;
    if batch.is_transactional() {
        batch
            .producer_id()
            .ok_or_else(|| Failure::new(ResponseError::InvalidRecord, "A transactional batch needs a producer id."))?;
        // Only its leader may add a partition to a transaction.
        replica.serve(None, |_, _| ())?;
    }
    if context.broker.replicas.is_full() {
        // A broker that has given the partition away says that instead.
        replica.serve(None, |_, _| ())?;
        return Err(refuse_for_space(context));
    }
    Ok(Checked { replica, partition: PartitionId { topic: topic?.id, index: reply.index }, batch, acks })
}

/// The transaction that each batch is in.
async fn admit(
    context: &Context,
    id: Option<&str>,
    batches: &[(Place, Checked)],
) -> Vec<Result<Serial, ResponseError>> {
    let producer = |batch: &Batch| Producer { id: batch.producer_id().unwrap_or(-1), epoch: batch.producer_epoch() };
    let from = producer(&batches[0].1.batch);
    let Some(id) = id else { return vec![Err(ResponseError::TransactionalIdAuthorizationFailed); batches.len()] };
    if batches.iter().any(|(_, checked)| producer(&checked.batch) != from) {
        return vec![Err(ResponseError::InvalidProducerIdMapping); batches.len()];
    }
    let partitions: Vec<_> = batches.iter().map(|(_, checked)| checked.partition).collect();
    admission::admit(&context.broker, id, from, &partitions, protocol(context)).await
}

fn protocol(context: &Context) -> Protocol {
    Protocol::of(context.version, FIRST_WITH_KIP_890)
}

/// Fills in `reply` as it will be if the wait, where there is one, ends well.
fn append(
    context: &Context,
    Checked { replica, batch, acks, .. }: Checked,
    transaction: Option<Serial>,
    reply: &mut PartitionProduceResponse,
) -> Result<Option<Wait>, Failure> {
    let (now, has_append_time) = (context.broker.now(), batch.log_append_time().is_some());
    let accepted = replica.serve(None, |leader, log| {
        reply.log_start_offset = log.visible_start().0;
        if let Some((producer_id, serial)) = batch.producer_id().zip(transaction) {
            transactions::partition::check(log.producer(producer_id), serial, protocol(context), batch.base_sequence())
                .map_err(|error| refuse_in_transaction(context, error))?;
        }
        leader.append(log, batch, acks, now).map_err(Failure::from)
    })??;
    reply.base_offset = accepted.base.0;
    if has_append_time {
        reply.log_append_time_ms = accepted.timestamp.0;
    }
    Ok(accepted.safe)
}

/// Every client retries NOT_ENOUGH_REPLICAS, and knows that nothing was written.
fn refuse_in_transaction(context: &Context, error: ResponseError) -> Failure {
    let retry = ResponseError::NotEnoughReplicas;
    match admission::for_writer(error, context.version >= FIRST_WITH_ABORTABLE, retry) {
        code if code == retry => Failure::new(code, format!("The transaction could not be checked: {error}.")),
        code if error == ResponseError::TransactionAbortable => {
            Failure::new(code, "The partition is not in an ongoing transaction.")
        }
        code => code.into(),
    }
}

/// Either code makes a client look for the leader and try again.
fn refuse_for_space(context: &Context) -> Failure {
    tracing::debug!(name: "writes refused by a full disk", "refused a write, as the disk is full");
    let knows_code = context.version >= FIRST_WITH_STORAGE_ERRORS;
    let code = if knows_code { ResponseError::KafkaStorageError } else { ResponseError::NotLeaderOrFollower };
    Failure::new(code, format!("Broker {} is out of disk space or of file descriptors.", context.broker.id))
}

/// Names the record to blame, if there is one.
fn refuse(error: BatchError, reply: &mut PartitionProduceResponse) -> Failure {
    let (code, record) = match error {
        BatchError::Corrupt(_) => (ResponseError::CorruptMessage, None),
        BatchError::OldFormat { .. } => (ResponseError::InvalidRecord, None),
        BatchError::TooLarge { .. } => (ResponseError::MessageTooLarge, None),
        BatchError::Invalid { record, .. } => (ResponseError::InvalidRecord, record),
        BatchError::Timestamp { record, .. } => (ResponseError::InvalidTimestamp, Some(record)),
    };
    let failure = Failure::new(code, error);
    let blame = BatchIndexAndErrorMessage::default().with_batch_index_error_message(failure.message.clone());
    reply.record_errors.extend(record.map(|record| blame.with_batch_index(record)));
    failure
}

impl From<AppendError> for Failure {
    fn from(error: AppendError) -> Failure {
        match error {
            AppendError::NotLeader => ResponseError::NotLeaderOrFollower.into(),
            AppendError::NotEnoughReplicas { isr, min_isr } => Failure::new(
                ResponseError::NotEnoughReplicas,
                format!("Only {isr} replica(s) are in sync, and min.insync.replicas is {min_isr}."),
            ),
            AppendError::Sequence(error @ SequenceError::OutOfOrder { .. }) => {
                Failure::new(ResponseError::OutOfOrderSequenceNumber, error)
            }
            AppendError::Sequence(error @ SequenceError::StaleEpoch { .. }) => {
                Failure::new(ResponseError::InvalidProducerEpoch, error)
            }
            AppendError::Sequence(error @ SequenceError::InTransaction { .. }) => {
                Failure::new(ResponseError::InvalidTxnState, error)
            }
            AppendError::Sequence(error @ SequenceError::StaleMarker { .. }) => {
                Failure::new(ResponseError::TransactionCoordinatorFenced, error)
            }
        }
    }
}

fn fail(context: &Context, response: &mut ProduceResponse, (topic, partition): Place, failure: Failure) {
    let topic = &mut response.responses[topic];
    let key = TopicKey::new(context.version >= FIRST_WITH_TOPIC_IDS, &topic.name, topic.topic_id);
    let reply = &mut topic.partition_responses[partition];
    (reply.error_code, reply.error_message) = (failure.code.code(), failure.message);
    (reply.base_offset, reply.log_append_time_ms) = (-1, -1);

    let image = context.broker.image();
    let redirect = Redirect::after(failure.code, context, &image, &key, reply.index);
    if let Some(Redirect { epoch, broker, endpoint }) = redirect.filter(|_| context.version >= FIRST_WITH_REDIRECTS) {
        reply.current_leader =
            LeaderIdAndEpoch::default().with_leader_id(broker.id.0.into()).with_leader_epoch(epoch.0);
        if response.node_endpoints.iter().all(|node| node.node_id != broker.id.0) {
            let node =
                NodeEndpoint::default().with_node_id(broker.id.0.into()).with_rack(broker.rack.as_ref().map(text));
            response.node_endpoints.push(node.with_host(text(&endpoint.host)).with_port(endpoint.port.into()));
        }
    }
}
