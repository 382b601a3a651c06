//! Request and response headers, and the limit on what decoding a request may cost.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes, VersionRange};

use crate::wire::{Chunks, SIZE_BYTES};

/// A few bytes on the wire can decode to a hundred in memory, so a request's size is no bound on its cost. This is
/// room for a Fetch of 100,000 partitions.
const MAX_FIELDS: usize = 1 << 20;

pub struct Incoming {
    pub key: i16,
    pub version: i16,
    pub client_id: StrBytes,
    pub frame_bytes: usize,
    correlation_id: i32,
    body: Metered,
}

/// What a reply needs to know of its request.
#[derive(Clone, Copy)]
pub struct ReplyTo {
    correlation_id: i32,
    pub version: i16,
}

impl Incoming {
    /// The inner error is an ApiVersions newer than ours. It alone is answered, in the oldest layout, so that its
    /// client can step down.
    pub fn parse(frame: Bytes, served: &[(i16, VersionRange)]) -> Result<Result<Incoming, ReplyTo>> {
        let mut start = frame.get(..8).context("a request ends within its header")?;
        let (key, version, correlation_id) = (start.get_i16(), start.get_i16(), start.get_i32());
        let versions = served.iter().find(|(served, _)| *served == key).map(|(_, versions)| versions);
        let (api, versions) =
            ApiKey::try_from(key).ok().zip(versions).with_context(|| format!("API key {key} is not served"))?;
        if !(versions.min..=versions.max).contains(&version) {
            if key == ApiVersionsRequest::KEY {
                return Ok(Err(ReplyTo { correlation_id, version: 0 }));
            }
            bail!("{api:?} is served at versions {} to {}, not {version}", versions.min, versions.max);
        }
        let frame_bytes = frame.len();
        let mut body = Metered { bytes: frame, fields_left: MAX_FIELDS };
        let header = RequestHeader::decode(&mut body, api.request_header_version(version))
            .context("a request's header is malformed")?;
        Ok(Ok(Incoming {
            key,
            version,
            client_id: header.client_id.unwrap_or_default(),
            frame_bytes,
            correlation_id,
            body,
        }))
    }

    pub fn decode<R: Request>(mut self) -> Result<(R, ReplyTo)> {
        let Incoming { key, version, correlation_id, .. } = self;
        let request = R::decode(&mut self.body, version).with_context(|| {
            format!("API key {key} version {version} is malformed, or has over {MAX_FIELDS} fields")
        })?;
        Ok((request, ReplyTo { correlation_id, version }))
    }
}

impl ReplyTo {
    pub fn encode<R: Encodable + HeaderVersion>(self, response: &R) -> Result<Chunks> {
        let size = response.compute_size(self.version)?;
        let mut frame = self.begin::<R>(size, size)?;
        response.encode(frame.tail(), self.version)?;
        Ok(frame)
    }

    /// A frame's size and header, for a body of `body_bytes`, with `room` to spare.
    pub fn begin<R: HeaderVersion>(self, body_bytes: usize, room: usize) -> Result<Chunks> {
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        let header_version = R::header_version(self.version);
        let header_bytes = header.compute_size(header_version)?;
        let mut frame = Chunks::with_capacity(SIZE_BYTES + header_bytes + room);
        frame.tail().put_i32((header_bytes + body_bytes).try_into()?);
        header.encode(frame.tail(), header_version)?;
        Ok(frame)
    }
}

/// Bytes that seem to run out after so many fields. The decoder checks each number, and each array's count before
/// it reserves room for it, against [`Buf::remaining`].
struct Metered {
    bytes: Bytes,
    fields_left: usize,
}

impl Buf for Metered {
    fn remaining(&self) -> usize {
        self.bytes.len().min(self.fields_left)
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.bytes.advance(count);
    }
}

impl ByteBuf for Metered {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.peek_bytes(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.get_bytes(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.bytes.try_get_bytes(size)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::MetadataRequest;
    use kafka_protocol::protocol::Message;

    use super::*;

    #[test]
    fn a_well_formed_request_with_too_many_fields_is_refused() {
        for (topics, fits) in [(100_000, true), (MAX_FIELDS, false)] {
            let mut frame = vec![0, 3, 0, 1, 0, 0, 0, 7, 0, 0];
            frame.put_i32(topics as i32);
            frame.put_bytes(0, 2 * topics);
            let incoming = Incoming::parse(frame.into(), &[(3, MetadataRequest::VERSIONS)]).unwrap().ok().unwrap();
            assert_eq!(incoming.decode::<MetadataRequest>().is_ok(), fits);
        }
    }
}
