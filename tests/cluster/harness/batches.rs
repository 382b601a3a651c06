//! Record batches: plain, compressed and tampered with.

use std::io::Write;

use bytes::Bytes;
use kafka_protocol::messages::InitProducerIdRequest;
use kafka_protocol::messages::fetch_response::PartitionData;
use logboom::chaos::workload::records::{self, Record, Sequence};
use logboom_client::env::Env;
use logboom_client::{Client, Error};

/// Where each field of a batch's header starts.
pub mod field {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const RECORD_COUNT: usize = 57;
    pub const RECORDS: usize = 61;
}

pub fn now() -> i64 {
    Env::real().clock.unix_millis()
}

/// One batch of these values, stamped now, from a producer that is not idempotent.
pub fn batch(values: &[&str]) -> Bytes {
    sequenced(Sequence::NONE, values)
}

pub fn sequenced(sequence: Sequence, values: &[&str]) -> Bytes {
    records::encode(values.iter().map(|&value| records::record(now(), value.to_owned())).collect(), sequence).unwrap()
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

/// One batch with a record for each timestamp.
pub fn stamped(timestamps: &[i64]) -> Bytes {
    records::encode(timestamps.iter().map(|&at| records::record(at, "stamped")).collect(), Sequence::NONE).unwrap()
}

/// One batch of one record with a value this long.
pub fn bulky(bytes: usize) -> Bytes {
    batch(&[&"x".repeat(bytes)])
}

/// Overwrites part of a batch, and makes its length and checksum right again.
pub fn patched(batch: &[u8], at: usize, with: &[u8]) -> Bytes {
    let mut batch = batch.to_vec();
    batch[at..][..with.len()].copy_from_slice(with);
    let length = (batch.len() - field::LEADER_EPOCH) as u32;
    batch[field::LENGTH..][..4].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c::crc32c(&batch[field::ATTRIBUTES..]);
    batch[field::CRC..][..4].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

#[derive(Clone, Copy, Debug)]
pub enum Codec {
    Gzip,
    /// One raw block, as librdkafka writes it.
    RawSnappy,
    /// Blocks behind a header, as Java writes them.
    FramedSnappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Codec; 5] = [Codec::Gzip, Codec::RawSnappy, Codec::FramedSnappy, Codec::Lz4, Codec::Zstd];

    /// The codec's number in a batch's attributes.
    pub fn number(self) -> i16 {
        match self {
            Codec::Gzip => 1,
            Codec::RawSnappy | Codec::FramedSnappy => 2,
            Codec::Lz4 => 3,
            Codec::Zstd => 4,
        }
    }

    pub fn compress(self, batch: &[u8]) -> Bytes {
        let (header, records) = batch.split_at(field::RECORDS);
        let snappy = |block| snap::raw::Encoder::new().compress_vec(block).unwrap();
        let packed = match self {
            Codec::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(records).unwrap();
                encoder.finish().unwrap()
            }
            Codec::RawSnappy => snappy(records),
            Codec::FramedSnappy => {
                let blocks = records.chunks(records.len().div_ceil(2)).flat_map(|block| super::frame(&snappy(block)));
                b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".iter().copied().chain(blocks).collect()
            }
            Codec::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(records).unwrap();
                encoder.finish().unwrap()
            }
            Codec::Zstd => zstd::encode_all(records, 1).unwrap(),
        };
        patched(&[header, &packed].concat(), field::ATTRIBUTES, &self.number().to_be_bytes())
    }
}

/// The bytes of a Fetch that must have succeeded.
pub fn bytes_in(fetched: &PartitionData) -> Bytes {
    assert_eq!(super::error(fetched.error_code), None);
    fetched.records.clone().expect("records are never null")
}

pub fn records_in(fetched: &PartitionData) -> Vec<Record> {
    records::decode(bytes_in(fetched)).unwrap()
}

pub fn values_in(fetched: &PartitionData) -> Vec<String> {
    values_of(records_in(fetched))
}

pub fn values_of(records: Vec<Record>) -> Vec<String> {
    records.into_iter().map(|record| String::from_utf8(record.value.unwrap().into()).unwrap()).collect()
}
