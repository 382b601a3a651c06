//! One connection to one broker.
//!
//! Requests go out in the order of the calls that made them, without waiting for earlier replies, and the broker
//! answers in that order. One task moves the bytes; callers encode and decode. Nothing here times out or retries.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request, StrBytes, VersionRange};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use crate::env::{Env, SocketBuffers, Stream};
use crate::{Address, ClientConfig, Error, text};

/// How many requests may wait to be written, and how many more may wait for their replies.
const MAX_WAITING: usize = 4096;
/// Well above the 55 MiB that a broker puts in a Fetch reply by default.
const MAX_REPLY_BYTES: u32 = 256 << 20;
const CLIENT_NAME: &str = "logboom";

/// Clones share one socket, which closes when the last clone and the last awaited reply are dropped.
#[derive(Clone)]
pub struct Connection {
    link: Arc<Link>,
    versions: Arc<BTreeMap<i16, VersionRange>>,
    features: Arc<BTreeMap<String, i16>>,
}

struct Link {
    address: Address,
    client_id: StrBytes,
    outbox: mpsc::Sender<Outgoing>,
    next_correlation_id: AtomicI32,
    task: AbortHandle,
    /// Why the task ended, unless it was told to.
    failure: Arc<OnceLock<String>>,
}

enum Outgoing {
    Request(Bytes, Option<Awaited>),
    /// Is told once everything before it has been written.
    Mark(oneshot::Sender<()>),
}

struct Awaited {
    correlation_id: i32,
    reply: oneshot::Sender<Bytes>,
}

impl Connection {
    /// [`Connection::open_with`] the default settings.
    pub async fn open(env: &Env, address: &Address) -> Result<Connection, Error> {
        Connection::open_with(env, address, &ClientConfig::default()).await
    }

    /// Connects, and asks the broker which versions it serves.
    pub async fn open_with(env: &Env, address: &Address, config: &ClientConfig) -> Result<Connection, Error> {
        let buffers = SocketBuffers { send: config.send_buffer_bytes, receive: config.receive_buffer_bytes };
        match env.network.connect_with(address, buffers).await {
            Ok(stream) => Connection::over(stream, address, &config.client_id).await,
            Err(cause) => Err(Error::Disconnected { address: address.clone(), cause: cause.to_string() }),
        }
    }

    async fn over(stream: Box<dyn Stream>, address: &Address, client_id: &str) -> Result<Connection, Error> {
        let (outbox, outgoing) = mpsc::channel(MAX_WAITING);
        let failure = Arc::new(OnceLock::new());
        let task = tokio::spawn(carry(stream, outgoing, failure.clone())).abort_handle();
        let link = Link {
            address: address.clone(),
            client_id: text(client_id),
            outbox,
            next_correlation_id: AtomicI32::new(0),
            task,
            failure,
        };
        let mut connection = Connection { link: Arc::new(link), versions: Arc::default(), features: Arc::default() };

        let hello = ApiVersionsRequest::default()
            .with_client_software_name(CLIENT_NAME.into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let mut reply = connection.send_at(ApiVersionsRequest::VERSIONS.max, &hello).await?;
        if reply.error_code == ResponseError::UnsupportedVersion.code() {
            // The refusal lists the versions of ApiVersions that the broker does serve.
            connection.learn_versions(&reply);
            reply = connection.send(&hello).await?;
        }
        Error::check(reply.error_code, None)?;
        connection.learn_versions(&reply);
        Ok(connection)
    }

    fn learn_versions(&mut self, reply: &ApiVersionsResponse) {
        let ranges =
            reply.api_keys.iter().map(|api| (api.api_key, VersionRange { min: api.min_version, max: api.max_version }));
        self.versions = Arc::new(ranges.collect());
        let levels = reply.finalized_features.iter().map(|it| (it.name.to_string(), it.max_version_level));
        self.features = Arc::new(levels.collect());
    }

    /// The level at which the cluster had finalized a feature when this connection opened, or 0.
    pub fn finalized_level(&self, feature: &str) -> i16 {
        self.features.get(feature).copied().unwrap_or(0)
    }

    pub fn address(&self) -> &Address {
        &self.link.address
    }

    /// The versions of a request that both sides know.
    pub fn versions<R: Request>(&self) -> Result<VersionRange, Error> {
        let shared = self.versions.get(&R::KEY).map(|served| served.intersect(&R::VERSIONS));
        shared.filter(|shared| !shared.is_empty()).ok_or_else(|| Error::Unsupported {
            address: self.address().clone(),
            api: ApiKey::try_from(R::KEY).expect("every request type has a key"),
        })
    }

    /// The same socket, on which `R` is sent at no later version than `max`.
    pub fn up_to<R: Request>(mut self, max: i16) -> Connection {
        Arc::make_mut(&mut self.versions).entry(R::KEY).and_modify(|served| served.max = served.max.min(max));
        self
    }

    /// Sends at the newest shared version. The request is on its way when this returns, awaited or not.
    pub fn send<R: Request>(&self, request: &R) -> impl Future<Output = Result<R::Response, Error>> + Send + use<R> {
        let sent = self.versions::<R>().map(|versions| self.send_at(versions.max, request));
        async move { sent?.await }
    }

    /// Like [`Connection::send`], at a version that need not be one that the broker serves.
    pub fn send_at<R: Request>(
        &self,
        version: i16,
        request: &R,
    ) -> impl Future<Output = Result<R::Response, Error>> + Send + use<R> {
        let (reply, replied) = oneshot::channel();
        let queued = self.link.queue(version, request, Some(reply));
        let link = self.link.clone();
        async move {
            queued?;
            decode::<R>(version, replied.await.map_err(|_| link.disconnected())?)
        }
    }

    /// For the one request that gets no reply: Produce with `acks=0`. It is on its way when this returns, and the future
    /// ends once the socket has taken all of it.
    pub fn send_unanswered<R: Request>(&self, request: &R) -> impl Future<Output = Result<(), Error>> + Send + use<R> {
        let (mark, reached) = oneshot::channel();
        let queued = self.versions::<R>().and_then(|versions| self.link.queue(versions.max, request, None));
        let queued = queued.and_then(|()| self.link.push(Outgoing::Mark(mark)));
        let link = self.link.clone();
        async move {
            queued?;
            reached.await.map_err(|_| link.disconnected())
        }
    }

    /// Closes the socket for every clone, and fails the requests that await a reply.
    pub fn close(&self) {
        self.link.failure.get_or_init(|| "the client closed it".to_owned());
        self.link.task.abort();
    }

    pub fn is_closed(&self) -> bool {
        self.link.failure.get().is_some() || self.link.outbox.is_closed()
    }
}

impl Link {
    fn queue<R: Request>(&self, version: i16, request: &R, reply: Option<oneshot::Sender<Bytes>>) -> Result<(), Error> {
        let correlation_id = self.next_correlation_id.fetch_add(1, Ordering::Relaxed);
        let frame = encode(correlation_id, &self.client_id, version, request)?;
        let awaited = reply.map(|reply| Awaited { correlation_id, reply });
        self.push(Outgoing::Request(frame, awaited))
    }

    fn push(&self, outgoing: Outgoing) -> Result<(), Error> {
        self.outbox.try_send(outgoing).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => Error::Busy(self.address.clone()),
            mpsc::error::TrySendError::Closed(_) => self.disconnected(),
        })
    }

    fn disconnected(&self) -> Error {
        let cause = self.failure.get().map_or("its runtime stopped", String::as_str).to_owned();
        Error::Disconnected { address: self.address.clone(), cause }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn encode<R: Request>(correlation_id: i32, client_id: &StrBytes, version: i16, request: &R) -> Result<Bytes, Error> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id.clone()));
    let header_version = R::header_version(version);
    let size = header.compute_size(header_version).map_err(Error::protocol)?
        + request.compute_size(version).map_err(Error::protocol)?;
    let mut frame = BytesMut::with_capacity(size_of::<i32>() + size);
    frame.put_i32(size.try_into().map_err(|_| Error::Protocol(format!("no frame holds a request of {size} bytes")))?);
    header.encode(&mut frame, header_version).map_err(Error::protocol)?;
    request.encode(&mut frame, version).map_err(Error::protocol)?;
    Ok(frame.freeze())
}

fn decode<R: Request>(mut version: i16, mut frame: Bytes) -> Result<R::Response, Error> {
    ResponseHeader::decode(&mut frame, R::Response::header_version(version)).map_err(Error::protocol)?;
    // A broker that does not know this version of ApiVersions says so in the one layout that everyone knows.
    if R::KEY == ApiVersionsRequest::KEY && frame.starts_with(&ResponseError::UnsupportedVersion.code().to_be_bytes()) {
        version = 0;
    }
    let response = R::Response::decode(&mut frame, version).map_err(Error::protocol)?;
    match frame.len() {
        0 => Ok(response),
        extra => Err(Error::Protocol(format!("{extra} bytes follow the reply to API {} v{version}", R::KEY))),
    }
}

/// Moves requests and replies until the socket fails.
async fn carry(stream: Box<dyn Stream>, mut outgoing: mpsc::Receiver<Outgoing>, failure: Arc<OnceLock<String>>) {
    let (reader, writer) = tokio::io::split(stream);
    // Both queues outlive the recording of the failure, so that whoever they wake can read its cause.
    let (written, mut awaited) = mpsc::channel(MAX_WAITING);
    let ended = tokio::select! {
        biased;
        ended = read_replies(reader, &mut awaited) => ended,
        ended = write_requests(writer, &mut outgoing, &written) => ended,
    };
    if let Err(error) = ended {
        failure.get_or_init(|| match error.kind() {
            io::ErrorKind::UnexpectedEof => "the broker closed it".to_owned(),
            _ => error.to_string(),
        });
    }
}

async fn write_requests(
    writer: impl AsyncWrite + Unpin,
    outgoing: &mut mpsc::Receiver<Outgoing>,
    written: &mpsc::Sender<Awaited>,
) -> io::Result<()> {
    let mut writer = BufWriter::new(writer);
    while let Some(next) = outgoing.recv().await {
        let (frame, awaited) = match next {
            Outgoing::Request(frame, awaited) => (frame, awaited),
            Outgoing::Mark(mark) => {
                writer.flush().await?;
                let _ = mark.send(());
                continue;
            }
        };
        if let Some(awaited) = awaited {
            written.send(awaited).await.expect("the receiver outlives the writer");
        }
        writer.write_all(&frame).await?;
        if outgoing.is_empty() || written.capacity() == 0 {
            writer.flush().await?;
        }
    }
    Ok(())
}

async fn read_replies(reader: impl AsyncRead + Unpin, awaited: &mut mpsc::Receiver<Awaited>) -> io::Result<()> {
    let mut reader = BufReader::new(reader);
    loop {
        let size = reader.read_u32().await?;
        if size > MAX_REPLY_BYTES {
            return Err(io::Error::other(format!("it announced a reply of {size} bytes; is this a plaintext broker?")));
        }
        // Read into memory that is not cleared first: a Fetch reply runs to megabytes.
        let mut frame = Vec::with_capacity(size as usize).limit(size as usize);
        while frame.has_remaining_mut() {
            if reader.read_buf(&mut frame).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let frame = frame.into_inner();
        match awaited.try_recv() {
            Ok(Awaited { correlation_id, reply }) if frame.starts_with(&correlation_id.to_be_bytes()) => {
                // The caller may have stopped waiting.
                let _ = reply.send(frame.into());
            }
            _ => return Err(io::Error::other("it sent a reply out of turn")),
        }
    }
}

#[cfg(test)]
mod tests;
