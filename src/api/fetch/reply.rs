//! Writes a Fetch response by hand, since the generated encoder would copy every record.

use std::collections::BTreeMap;

use anyhow::Result;
use bytes::{Buf, BufMut, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{LeaderIdAndEpoch, NodeEndpoint};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use kafka_protocol::protocol::Encodable;

use super::rack::FIRST_WITH_RACKS;
use super::session::News;
use crate::api::codec::ReplyTo;
use crate::api::partition::{Isolation, Redirect, TopicKey};
use crate::api::{Context, text};
use crate::wire::Chunks;

const FIRST_WITH_LOG_START: i16 = 5;
const FIRST_WITH_SESSIONS: i16 = 7;
const FIRST_FLEXIBLE: i16 = 12;
const FIRST_WITH_REDIRECTS: i16 = 16;

const NODE_ENDPOINTS_TAG: u8 = 0;
const CURRENT_LEADER_TAG: u8 = 1;

/// `session` is the id to give the client, or why its own was refused.
pub fn write(
    context: &Context,
    to: ReplyTo,
    session: Result<i32, ResponseError>,
    request: &FetchRequest,
    news: &[News],
) -> Result<Chunks> {
    let (version, image) = (to.version, context.broker.image());
    let layout = Layout { flexible: version >= FIRST_FLEXIBLE };
    let lists_aborted = Isolation::new(request.isolation_level) == Isolation::ReadCommitted;
    let mut endpoints = BTreeMap::new();
    let mut body = Chunks::with_capacity(512);
    let out = body.tail();
    out.put_i32(0); // throttle_time_ms
    if version >= FIRST_WITH_SESSIONS {
        out.put_i16(session.err().map_or(0, |error| error.code()));
        out.put_i32(session.unwrap_or(0));
    }
    let topics = || news.chunk_by(|a, b| a.topic == b.topic);
    layout.length(out, Some(topics().count()));
    for partitions in topics() {
        layout.topic(body.tail(), &partitions[0].topic);
        layout.length(body.tail(), Some(partitions.len()));
        for News { topic, index, found } in partitions {
            let [start, last_stable, high_watermark] =
                found.bounds.map_or([-1; 3], |b| [b.start.0, b.last_stable.0, b.high_watermark.0]);
            let out = body.tail();
            out.put_i32(*index);
            out.put_i16(found.bounds.err().map_or(0, |error| error.code()));
            out.put_i64(high_watermark);
            out.put_i64(last_stable);
            if version >= FIRST_WITH_LOG_START {
                out.put_i64(start);
            }
            // Kafka's list is empty for a partition that does not exist, and null after any other error.
            let is_unknown =
                |error| matches!(error, ResponseError::UnknownTopicOrPartition | ResponseError::UnknownTopicId);
            let has_list = found.bounds.map_or_else(is_unknown, |_| lists_aborted);
            layout.length(out, has_list.then_some(found.aborted.len()));
            for aborted in &found.aborted {
                out.put_i64(aborted.producer_id);
                out.put_i64(aborted.first.0);
                layout.tags(out, 0, &[]);
            }
            if version >= FIRST_WITH_RACKS {
                out.put_i32(found.preferred.map_or(-1, |follower| follower.0));
            }
            layout.length(out, Some(found.bytes));
            found.batches.iter().for_each(|batch| body.put_batch(batch));

            let mut leader = BytesMut::new();
            let error = found.bounds.err().filter(|_| version >= FIRST_WITH_REDIRECTS);
            if let Some(Redirect { epoch, broker, endpoint }) =
                error.and_then(|e| Redirect::after(e, context, &image, topic, *index))
            {
                let id = broker.id.0.into();
                LeaderIdAndEpoch::default()
                    .with_leader_id(id)
                    .with_leader_epoch(epoch.0)
                    .encode(&mut leader, version)?;
                let node = NodeEndpoint::default().with_node_id(id).with_rack(broker.rack.as_ref().map(text));
                endpoints.insert(id, node.with_host(text(&endpoint.host)).with_port(endpoint.port.into()));
            }
            layout.tags(body.tail(), CURRENT_LEADER_TAG, &leader);
        }
        layout.tags(body.tail(), 0, &[]);
    }
    let mut nodes = BytesMut::new();
    if !endpoints.is_empty() {
        layout.length(&mut nodes, Some(endpoints.len()));
        endpoints.values().try_for_each(|node| node.encode(&mut nodes, version))?;
    }
    layout.tags(body.tail(), NODE_ENDPOINTS_TAG, &nodes);

    let mut frame = to.begin::<FetchResponse>(body.remaining(), 0)?;
    frame.append(body);
    Ok(frame)
}

/// Flexible versions write lengths as varints, and end each structure with tagged fields (KIP-482).
#[derive(Clone, Copy)]
struct Layout {
    flexible: bool,
}

impl Layout {
    /// Of an array or of bytes. `None` is null.
    fn length(self, out: &mut BytesMut, length: Option<usize>) {
        if self.flexible {
            varint(out, length.map_or(0, |length| length + 1));
        } else {
            out.put_i32(length.map_or(-1, |length| length as i32));
        }
    }

    fn topic(self, out: &mut BytesMut, topic: &TopicKey) {
        match topic {
            TopicKey::Id(id) => out.put_slice(id.as_bytes()),
            TopicKey::Name(name) => {
                if self.flexible {
                    varint(out, name.len() + 1)
                } else {
                    out.put_i16(name.len() as i16)
                }
                out.put_slice(name.as_bytes());
            }
        }
    }

    /// One tagged field, or none if it is empty.
    fn tags(self, out: &mut BytesMut, tag: u8, field: &[u8]) {
        if self.flexible && field.is_empty() {
            out.put_u8(0);
        } else if self.flexible {
            out.put_slice(&[1, tag]);
            varint(out, field.len());
            out.put_slice(field);
        }
    }
}

fn varint(out: &mut BytesMut, mut number: usize) {
    while number >= 0x80 {
        out.put_u8(number as u8 | 0x80);
        number >>= 7;
    }
    out.put_u8(number as u8);
}
