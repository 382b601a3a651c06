//! Record batches as JSON, so that the ids and times in them are treated as those in any other field are.

use std::io::Read;

use anyhow::{Result, bail, ensure};
use bytes::{Buf, BufMut, Bytes};
use serde_json::{Value, json};

use crate::harness::{Codec, field, patched};
use crate::json::items;
use crate::schema::{bytes_of, get_varint, put_varint, take, text_of};

pub const TRANSACTIONAL: i64 = 0x10;
pub const CONTROL: i64 = 0x20;

/// Only `Records` is needed. A header field that is given is written as it is, however wrong. `Codec` is a place in
/// [`Codec::ALL`], and `Damage` names harm that is done to the finished bytes.
pub fn encode(batch: &Value) -> Vec<u8> {
    let records = items(&batch["Records"]);
    let times = || records.iter().filter_map(|record| record["Timestamp"].as_i64());
    let given = |name: &str, usual: i64| batch[name].as_i64().unwrap_or(usual);
    let base_time = times().next().unwrap_or(-1);

    let mut out = Vec::new();
    out.put_i64(given("BaseOffset", 0));
    out.put_i32(0);
    out.put_int(given("LeaderEpoch", -1), 4);
    out.put_int(given("Magic", 2), 1);
    out.put_bytes(0, field::LAST_OFFSET_DELTA - field::CRC);
    out.put_int(given("LastOffsetDelta", records.len() as i64 - 1), 4);
    out.put_i64(base_time);
    out.put_i64(given("MaxTimestamp", times().max().unwrap_or(-1)));
    out.put_i64(given("ProducerId", -1));
    out.put_int(given("ProducerEpoch", -1), 2);
    out.put_int(given("BaseSequence", -1), 4);
    out.put_int(given("Count", records.len() as i64), 4);
    for (index, (record, time)) in records.iter().zip(times()).enumerate() {
        let mut bytes = vec![0];
        put_signed(time - base_time, &mut bytes);
        put_signed(record["OffsetDelta"].as_i64().unwrap_or(index as i64), &mut bytes);
        put_text(&record["Key"], &mut bytes);
        put_text(&record["Value"], &mut bytes);
        put_signed(items(&record["Headers"]).len() as i64, &mut bytes);
        items(&record["Headers"]).iter().flat_map(items).for_each(|part| put_text(part, &mut bytes));
        put_signed(bytes.len() as i64, &mut out);
        out.extend(bytes);
    }

    let codec = batch["Codec"].as_u64().map(|place| Codec::ALL[place as usize]);
    let out = codec.map_or(out.clone().into(), |codec| codec.compress(&out));
    let attributes = given("Attributes", 0) as i16 | codec.map_or(0, Codec::number);
    let mut out = patched(&out, field::ATTRIBUTES, &attributes.to_be_bytes()).to_vec();
    match batch["Damage"].as_str() {
        None => {}
        Some("checksum") => out[field::CRC] ^= 1,
        Some("cut") => out.truncate(out.len() - 1),
        Some("cut header") => out.truncate(field::ATTRIBUTES),
        Some("trailing byte") => out.push(0),
        Some("garbage") => out = patched(&out, field::RECORDS, &[0x7f; 4]).to_vec(),
        Some(other) => panic!("no damage is called {other}"),
    }
    out
}

/// A batch that a size limit cut short is left out, as every client leaves it out.
pub fn decode(mut bytes: Bytes) -> Result<Value> {
    let mut batches = Vec::new();
    while let Some(mut length) = bytes.get(field::LENGTH..field::LEADER_EPOCH) {
        let size = field::LEADER_EPOCH + length.get_u32() as usize;
        let Ok(batch) = take(&mut bytes, size) else { break };
        batches.push(decode_batch(batch)?);
    }
    Ok(batches.into())
}

fn decode_batch(mut bytes: Bytes) -> Result<Value> {
    ensure!(bytes.len() >= field::RECORDS, "a batch is shorter than its header");
    let checksum = crc32c::crc32c(&bytes[field::ATTRIBUTES..]);
    let (base_offset, _, leader_epoch, magic) = (bytes.get_i64(), bytes.get_i32(), bytes.get_i32(), bytes.get_i8());
    ensure!(bytes.get_u32() == checksum, "a batch's checksum is wrong");
    let (attributes, last_offset_delta) = (i64::from(bytes.get_i16()), bytes.get_i32());
    let base_time = bytes.get_i64();
    let mut batch = json!({
        "BaseOffset": base_offset, "LeaderEpoch": leader_epoch, "Magic": magic, "Attributes": attributes,
        "LastOffsetDelta": last_offset_delta, "MaxTimestamp": bytes.get_i64(), "ProducerId": bytes.get_i64(),
        "ProducerEpoch": bytes.get_i16(), "BaseSequence": bytes.get_i32(),
    });
    let count = bytes.get_i32();
    let mut bytes = inflate(attributes & 7, bytes)?;
    let mut record = || {
        let (_length, _attributes) = (get_signed(&mut bytes)?, bytes.try_get_i8()?);
        let (time, delta) = (base_time + get_signed(&mut bytes)?, get_signed(&mut bytes)?);
        let (key, value) = (get_text(&mut bytes)?, get_text(&mut bytes)?);
        let headers: Value = (0..2 * get_signed(&mut bytes)?).map(|_| get_text(&mut bytes)).collect::<Result<_>>()?;
        let mut record = json!({"Timestamp": time, "OffsetDelta": delta, "Key": key, "Headers": headers});
        match value.as_str().map(bytes_of).as_deref() {
            Some(&[0, 0, a, b, c, d]) if attributes & CONTROL != 0 => {
                record["CoordinatorEpoch"] = i32::from_be_bytes([a, b, c, d]).into();
            }
            _ => record["Value"] = value,
        }
        Ok(record)
    };
    batch["Records"] = (0..count).map(|_| record()).collect::<Result<_>>()?;
    Ok(batch)
}

fn inflate(codec: i64, mut packed: Bytes) -> Result<Bytes> {
    const SNAPPY_HEADER_BYTES: usize = 16;
    let snappy = |block: &[u8]| snap::raw::Decoder::new().decompress_vec(block);
    let mut plain = Vec::new();
    match codec {
        0 => return Ok(packed),
        1 => drop(flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut plain)?),
        2 if packed.starts_with(b"\x82SNAPPY") => {
            take(&mut packed, SNAPPY_HEADER_BYTES)?;
            while let Ok(length) = packed.try_get_u32() {
                plain.extend(snappy(&take(&mut packed, length as usize)?)?);
            }
        }
        2 => plain = snappy(&packed)?,
        3 => drop(lz4_flex::frame::FrameDecoder::new(&packed[..]).read_to_end(&mut plain)?),
        4 => plain = zstd::decode_all(&packed[..])?,
        _ => bail!("no codec has the number {codec}"),
    }
    Ok(plain.into())
}

fn put_signed(number: i64, out: &mut Vec<u8>) {
    put_varint(((number << 1) ^ (number >> 63)) as u64, out);
}

fn get_signed(bytes: &mut Bytes) -> Result<i64> {
    get_varint(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn put_text(text: &Value, out: &mut Vec<u8>) {
    let bytes = text.as_str().map(bytes_of);
    put_signed(bytes.as_ref().map_or(-1, |bytes| bytes.len() as i64), out);
    out.extend(bytes.unwrap_or_default());
}

fn get_text(bytes: &mut Bytes) -> Result<Value> {
    let Ok(length) = usize::try_from(get_signed(bytes)?) else { return Ok(Value::Null) };
    Ok(text_of(&take(bytes, length)?).into())
}
