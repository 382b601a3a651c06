//! The records of `__consumer_offsets`, as the JSON that Kafka's formatters make of them.
//!
//! A key opens with its type and a value with its version. A field is printed only in the versions that have it.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Buf;
use logboom_client::consumer::Record;
use logboom_storage::Base64Uuid;
use serde::Serialize;
use uuid::Uuid;

const OFFSET_KEYS: [i16; 2] = [0, 1];
const GROUP_KEY: i16 = 2;
/// From this version on, lengths are varints and each structure ends with tagged fields.
const FIRST_FLEXIBLE: i16 = 4;
const TOPIC_ID_TAG: usize = 0;

#[derive(Serialize)]
struct Entry<K, V> {
    key: Key<K>,
    value: Option<Value<V>>,
}

#[derive(Serialize)]
struct Key<K> {
    r#type: i16,
    data: K,
}

#[derive(Serialize)]
struct Value<V> {
    version: i16,
    data: V,
}

#[derive(Serialize)]
struct OffsetKey {
    group: String,
    topic: String,
    partition: i32,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OffsetValue {
    offset: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    leader_epoch: Option<i32>,
    metadata: String,
    commit_timestamp: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    expire_timestamp: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic_id: Option<String>,
}

#[derive(Serialize)]
struct GroupKey {
    group: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct GroupValue {
    protocol_type: String,
    generation: i32,
    protocol: Option<String>,
    leader: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    current_state_timestamp: Option<i64>,
    members: Vec<Member>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Member {
    member_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    group_instance_id: Option<Option<String>>,
    client_id: String,
    client_host: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    rebalance_timeout: Option<i32>,
    session_timeout: i32,
    subscription: String,
    assignment: String,
}

/// Prints nothing for a record of another type.
pub fn write_offset(record: &Record, out: &mut Vec<u8>) -> Result<()> {
    let key =
        |key: &mut Reader<'_>| Ok(OffsetKey { group: key.string()?, topic: key.string()?, partition: key.i32()? });
    write(record, &OFFSET_KEYS, key, out, |value| {
        let version = value.version;
        Ok(OffsetValue {
            offset: value.i64()?,
            leader_epoch: (version >= 3).then(|| value.i32()).transpose()?,
            metadata: value.string()?,
            commit_timestamp: value.i64()?,
            expire_timestamp: (version == 1).then(|| value.i64()).transpose()?,
            topic_id: value.tagged_fields()?.into_iter().find_map(|(tag, bytes)| {
                let id = Uuid::from_slice(bytes).ok().filter(|id| tag == TOPIC_ID_TAG && !id.is_nil());
                id.map(|id| Base64Uuid(id).to_string())
            }),
        })
    })
}

/// Prints nothing for a record of another type.
pub fn write_group(record: &Record, out: &mut Vec<u8>) -> Result<()> {
    let key = |key: &mut Reader<'_>| Ok(GroupKey { group: key.string()? });
    write(record, &[GROUP_KEY], key, out, |value| {
        Ok(GroupValue {
            protocol_type: value.string()?,
            generation: value.i32()?,
            protocol: value.nullable_string()?,
            leader: value.nullable_string()?,
            current_state_timestamp: (value.version >= 2).then(|| value.i64()).transpose()?,
            members: (0..value.long_length()?).map(|_| member(value)).collect::<Result<_>>()?,
        })
    })
}

fn member(value: &mut Reader<'_>) -> Result<Member> {
    let member = Member {
        member_id: value.string()?,
        group_instance_id: (value.version >= 3).then(|| value.nullable_string()).transpose()?,
        client_id: value.string()?,
        client_host: value.string()?,
        rebalance_timeout: (value.version >= 1).then(|| value.i32()).transpose()?,
        session_timeout: value.i32()?,
        subscription: value.base64()?,
        assignment: value.base64()?,
    };
    value.tagged_fields().map(|_| member)
}

fn write<K: Serialize, V: Serialize>(
    record: &Record,
    types: &[i16],
    read_key: impl Fn(&mut Reader<'_>) -> Result<K>,
    out: &mut Vec<u8>,
    read_value: impl Fn(&mut Reader<'_>) -> Result<V>,
) -> Result<()> {
    let Some(key) = &record.key else { return Ok(()) };
    let mut key = Reader::new(key)?;
    if !types.contains(&key.version) {
        return Ok(());
    }
    let value = record.value.as_ref().map(|value| {
        let mut value = Reader::new(value)?;
        ensure!((0..=FIRST_FLEXIBLE).contains(&value.version), "its value has the unknown version {}", value.version);
        Ok(Value { version: value.version, data: read_value(&mut value)? })
    });
    let entry = Entry { key: Key { r#type: key.version, data: read_key(&mut key)? }, value: value.transpose()? };
    Ok(serde_json::to_writer(out, &entry)?)
}

struct Reader<'a> {
    version: i16,
    rest: &'a [u8],
}

const MALFORMED: &str = "it is not laid out like a record of __consumer_offsets";

impl<'a> Reader<'a> {
    fn new(mut rest: &'a [u8]) -> Result<Reader<'a>> {
        Ok(Reader { version: rest.try_get_i16().context(MALFORMED)?, rest })
    }

    fn i32(&mut self) -> Result<i32> {
        self.rest.try_get_i32().context(MALFORMED)
    }

    fn i64(&mut self) -> Result<i64> {
        self.rest.try_get_i64().context(MALFORMED)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).context(MALFORMED)
    }

    fn varint(&mut self) -> Result<usize> {
        let length = self.rest.iter().take(5).position(|&byte| byte < 0x80).context(MALFORMED)? + 1;
        Ok(self.take(length)?.iter().rev().fold(0, |number, &byte| number << 7 | usize::from(byte & 0x7f)))
    }

    /// Of an array or of bytes.
    fn long_length(&mut self) -> Result<usize> {
        let length = if self.is_flexible() { self.varint()?.checked_sub(1) } else { self.i32()?.try_into().ok() };
        length.context(MALFORMED)
    }

    fn nullable_string(&mut self) -> Result<Option<String>> {
        let length = match self.is_flexible() {
            true => self.varint()?.checked_sub(1),
            false => self.rest.try_get_i16().context(MALFORMED)?.try_into().ok(),
        };
        length.map(|length| Ok(String::from_utf8_lossy(self.take(length)?).into_owned())).transpose()
    }

    fn string(&mut self) -> Result<String> {
        self.nullable_string()?.context(MALFORMED)
    }

    fn base64(&mut self) -> Result<String> {
        let length = self.long_length()?;
        Ok(STANDARD.encode(self.take(length)?))
    }

    fn tagged_fields(&mut self) -> Result<Vec<(usize, &'a [u8])>> {
        let count = if self.is_flexible() { self.varint()? } else { 0 };
        let fields = (0..count).map(|_| {
            let (tag, length) = (self.varint()?, self.varint()?);
            Ok((tag, self.take(length)?))
        });
        fields.collect()
    }

    fn is_flexible(&self) -> bool {
        self.version >= FIRST_FLEXIBLE
    }
}
