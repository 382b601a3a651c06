//! A bare socket, for bytes that no client would send.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::{Encodable, Request};
use logboom_client::Address;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::patiently;

pub struct Socket(TcpStream);

impl Socket {
    pub async fn open(address: &Address) -> Socket {
        let stream = TcpStream::connect((address.host.as_str(), address.port)).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Socket(stream)
    }

    /// The broker may hang up halfway, which the next read shows.
    pub async fn write(&mut self, bytes: &[u8]) {
        let _ = self.0.write_all(bytes).await;
    }

    /// The next frame without its size, or `None` once the broker has closed the connection.
    pub async fn read(&mut self) -> Option<Bytes> {
        patiently("the broker answers or hangs up", async {
            let mut frame = vec![0; self.0.read_u32().await.ok()? as usize];
            self.0.read_exact(&mut frame).await.ok()?;
            Some(frame.into())
        })
        .await
    }

    /// Says that nothing more will be written.
    pub async fn finish(&mut self) {
        let _ = self.0.shutdown().await;
    }
}

/// Puts a size in front.
pub fn frame(contents: &[u8]) -> Vec<u8> {
    [&(contents.len() as u32).to_be_bytes(), contents].concat()
}

/// A header with a null client id, and a body. [`frame`] makes it ready to send.
pub fn unframed<R: Request>(correlation_id: i32, version: i16, request: &R) -> BytesMut {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(None);
    let mut bytes = BytesMut::new();
    header.encode(&mut bytes, R::header_version(version)).unwrap();
    request.encode(&mut bytes, version).unwrap();
    bytes
}

/// A header in the oldest layout, for any key and version.
pub fn bare_header(key: i16, version: i16) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.put_i16(key);
    bytes.put_i16(version);
    bytes.put_i32(7);
    bytes.put_i16(-1);
    bytes
}
