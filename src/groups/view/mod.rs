//! `__consumer_offsets`: each slot's changes, shown as a compacted partition in Kafka's record format.
//!
//! Nothing is stored for it. A change's number is its offset, and a read encodes only what it returns.

mod facts;

use bytes::BufMut;
use logboom_raft::Slot;
use logboom_raft::coordination::{Change, Changes, CommittedOffset, Generation, Value};
use logboom_storage::{Batch, BatchBuilder, LeaderEpoch, Offset, Timestamp};

use super::Groups;

/// The versions of Kafka's key and value schemas that the most tools can read.
const OFFSET_KEY_VERSION: i16 = 1;
const GROUP_KEY_VERSION: i16 = 2;
const VALUE_VERSION: i16 = 3;

/// A batch counts its offsets in 32 bits, and compaction can leave wider gaps than that.
const MAX_BATCH_SPAN: i64 = i32::MAX as i64;

impl Groups {
    /// The view starts at offset 0 and ends here.
    pub fn view_end(&self, slot: Slot) -> Offset {
        self.0.quorum.coordination(|state| state.slot(slot).changes().end())
    }

    /// About `max_bytes` of records. A reader that is not at the end always moves forward.
    pub fn view_read(&self, slot: Slot, from: Offset, max_bytes: usize) -> Vec<Batch> {
        read(self.stored(slot).changes(), from, max_bytes).into_iter().collect()
    }

    /// The first record stamped at or after `time`.
    pub fn view_find_time(&self, slot: Slot, time: Timestamp) -> Option<(Offset, Timestamp)> {
        times(self.stored(slot).changes()).find(|(_, at)| *at >= time)
    }

    /// The first record with the latest timestamp.
    pub fn view_find_max_time(&self, slot: Slot) -> Option<(Offset, Timestamp)> {
        times(self.stored(slot).changes()).min_by_key(|(_, at)| std::cmp::Reverse(*at))
    }
}

fn times(changes: &Changes) -> impl Iterator<Item = (Offset, Timestamp)> {
    changes.since(Offset(0)).map(|(number, change)| (number, change.at))
}

fn read(changes: &Changes, from: Offset, max_bytes: usize) -> Option<Batch> {
    if from >= changes.end() {
        return None;
    }
    let mut standing = changes.since(from).peekable();
    // If only dropped tombstones were left, an empty batch carries the reader to the end.
    let base = standing.peek().map_or(changes.end() + -1, |(number, _)| *number);
    let mut end = changes.end().min(base + MAX_BATCH_SPAN);
    let mut batch = BatchBuilder::new(base, LeaderEpoch(0));
    for (number, change) in standing {
        let (key, value) = encode(change);
        let size = batch.size() + key.len() + value.as_ref().map_or(0, Vec::len);
        if number >= end || (number > base && size > max_bytes) {
            end = end.min(number);
            break;
        }
        batch.push(number, change.at, Some(&key), value.as_deref());
    }
    Some(batch.finish(end))
}

/// A change's key and value. A tombstone has no value.
fn encode(change: &Change) -> (Vec<u8>, Option<Vec<u8>>) {
    let mut key = Vec::new();
    let value = match &change.value {
        Value::Offset { topic, partition, committed } => {
            key.put_i16(OFFSET_KEY_VERSION);
            put_string(&mut key, Some(&change.group));
            put_string(&mut key, Some(topic));
            key.put_i32(partition.index);
            committed.as_ref().map(|committed| encode_offset(committed, change.at))
        }
        Value::Generation(generation) => {
            key.put_i16(GROUP_KEY_VERSION);
            put_string(&mut key, Some(&change.group));
            generation.as_ref().map(|generation| encode_generation(generation, change.at))
        }
        Value::Consumer(fact) => {
            let (kind, member, value) = facts::encode(fact);
            key.put_i16(kind);
            put_string(&mut key, Some(&change.group));
            member.into_iter().for_each(|member| put_string(&mut key, Some(member)));
            value
        }
    };
    (key, value)
}

fn encode_offset(committed: &CommittedOffset, at: Timestamp) -> Vec<u8> {
    let mut value = Vec::new();
    value.put_i16(VALUE_VERSION);
    value.put_i64(committed.offset.0);
    value.put_i32(committed.leader_epoch.map_or(-1, |epoch| epoch.0));
    put_string(&mut value, Some(&committed.metadata));
    value.put_i64(at.0);
    value
}

fn encode_generation(generation: &Generation, at: Timestamp) -> Vec<u8> {
    let mut value = Vec::new();
    value.put_i16(VALUE_VERSION);
    put_string(&mut value, Some(&generation.protocol_type));
    value.put_i32(generation.number);
    put_string(&mut value, generation.protocol.as_deref());
    put_string(&mut value, generation.leader.as_deref());
    value.put_i64(at.0);
    value.put_i32(generation.members.len() as i32);
    for member in &generation.members {
        let profile = &member.profile;
        put_string(&mut value, Some(&member.id));
        put_string(&mut value, profile.instance_id.as_deref());
        put_string(&mut value, Some(&profile.client_id));
        put_string(&mut value, Some(&profile.client_host));
        value.put_i32(profile.rebalance_timeout.as_millis() as i32);
        value.put_i32(profile.session_timeout.as_millis() as i32);
        for bytes in [&member.subscription, &member.assignment] {
            value.put_i32(bytes.len() as i32);
            value.put_slice(bytes);
        }
    }
    value
}

/// No string longer than [`super::MAX_STRING_BYTES`] was ever stored.
fn put_string(buffer: &mut Vec<u8>, text: Option<&str>) {
    buffer.put_i16(text.map_or(-1, |text| text.len() as i16));
    buffer.put_slice(text.unwrap_or_default().as_bytes());
}
