//! Record batches through kafka-protocol's codec, which shares no code with Logboom's, so that each checks the other.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, InitProducerIdRequest};
pub use kafka_protocol::records::Record;
use kafka_protocol::records::{
    Compression, NO_PARTITION_LEADER_EPOCH, NO_PRODUCER_EPOCH, NO_PRODUCER_ID, NO_SEQUENCE, RecordBatchDecoder,
    RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use logboom_client::{Client, Error, TopicPartition, text};

/// A batch opens with its base offset and the length of the rest.
const LENGTH_FIELD: std::ops::Range<usize> = 8..12;

/// What lets a broker tell a repeated batch from a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer_id: i64,
    pub producer_epoch: i16,
    /// The number of the batch's first record.
    pub first: i32,
}

impl Sequence {
    /// For a producer that is not idempotent.
    pub const NONE: Sequence =
        Sequence { producer_id: NO_PRODUCER_ID, producer_epoch: NO_PRODUCER_EPOCH, first: NO_SEQUENCE };

    /// The sequence of the next batch. Numbers wrap to zero.
    pub fn after(self, records: usize) -> Sequence {
        Sequence { first: self.first.wrapping_add(records as i32) & i32::MAX, ..self }
    }
}

/// A record without a key or headers, whose remaining fields [`encode`] fills in.
pub fn record(timestamp: i64, value: impl Into<Bytes>) -> Record {
    Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: NO_PARTITION_LEADER_EPOCH,
        producer_id: NO_PRODUCER_ID,
        producer_epoch: NO_PRODUCER_EPOCH,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: NO_SEQUENCE,
        timestamp,
        key: None,
        value: Some(value.into()),
        headers: Default::default(),
    }
}

/// What a consumer returned, as far as a history compares it.
pub fn consumed(read: &logboom_client::consumer::Record) -> Record {
    let name = |key| logboom_client::text(&String::from_utf8_lossy(key));
    let headers = read.headers.iter().map(|header| (name(&header.key), header.value.clone())).collect();
    Record {
        offset: read.offset,
        key: read.key.clone(),
        value: read.value.clone(),
        headers,
        ..record(read.timestamp, "")
    }
}

/// Makes one uncompressed batch.
pub fn encode(mut records: Vec<Record>, sequence: Sequence) -> Result<Bytes, Error> {
    for (delta, record) in (0..).zip(&mut records) {
        record.offset = delta.into();
        record.producer_id = sequence.producer_id;
        record.producer_epoch = sequence.producer_epoch;
        record.sequence = sequence.first.wrapping_add(delta);
    }
    let mut batch = BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut batch, &records, &options).map_err(unreadable)?;
    Ok(batch.freeze())
}

/// Splits what a Fetch returned into batches. A broker may cut the last one short, and that one is left out.
pub fn batches(mut bytes: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let length = u32::from_be_bytes(*bytes.get(LENGTH_FIELD)?.first_chunk()?);
        let size = LENGTH_FIELD.end + length as usize;
        (size <= bytes.len()).then(|| bytes.split_to(size))
    })
}

/// Checks and opens uncompressed batches.
pub fn decode(bytes: Bytes) -> Result<Vec<Record>, Error> {
    let mut records = Vec::new();
    for mut batch in batches(bytes) {
        records.extend(RecordBatchDecoder::decode(&mut batch).map_err(unreadable)?.records);
    }
    Ok(records)
}

fn unreadable(cause: anyhow::Error) -> Error {
    Error::Protocol(format!("{cause:#}"))
}

/// The first sequence of a new idempotent producer.
pub async fn init_producer_id(client: &Client) -> Result<Sequence, Error> {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let attempt = || async {
        let reply = client.ask_any(&request).await?;
        Error::check(reply.error_code, None)?;
        Ok(Sequence { producer_id: reply.producer_id.0, producer_epoch: reply.producer_epoch, first: 0 })
    };
    client.retrying(attempt).await
}

/// The next records from `offset` on, or none if none arrive within `max_wait`.
pub async fn fetch(
    client: &Client,
    partition: &TopicPartition,
    offset: i64,
    max_wait: Duration,
) -> Result<Vec<Record>, Error> {
    let attempt = || async {
        let leader = client.leader(partition).await?;
        let wanted = FetchPartition::default()
            .with_partition(partition.index)
            .with_current_leader_epoch(leader.epoch)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default().with_topic(text(&partition.topic)).with_topic_id(leader.topic_id);
        let request = FetchRequest::default()
            .with_max_wait_ms(max_wait.as_millis() as i32)
            .with_min_bytes(1)
            .with_topics(vec![topic.with_partitions(vec![wanted])]);
        let reply = client.ask(&leader.connection, &request).await?;
        Error::check(reply.error_code, None)?;
        let read = &reply.responses[0].partitions[0];
        Error::check(read.error_code, None)?;
        let mut records = decode(read.records.clone().unwrap_or_default())?;
        // The first batch comes whole, even if `offset` lies inside it.
        records.retain(|record| record.offset >= offset);
        Ok(records)
    };
    client.retrying(attempt).await
}
