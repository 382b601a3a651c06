//! The control lane: calls and replies, matched by number. It runs on the control thread, so that a busy broker
//! never looks like a dead one.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use logboom_client::env::Stream;
use logboom_raft::{CallError, Host};
use logboom_storage::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::channel::{self, Outbox};
use super::handshake::{Handshake, Purpose};

const MAX_MESSAGE_BYTES: usize = 64 << 20;
const MAX_FRAME_BYTES: usize = MAX_MESSAGE_BYTES + 1024;

/// How often the calls that nobody waits for any more are forgotten.
const CALLS_PER_SWEEP: u64 = 256;

/// Who on the other node answers a call.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Service {
    Quorum,
    /// Where some logs start, which decides whether a group's offsets still point into them.
    LogStarts,
    /// Batches to mend a damaged segment with.
    Copies,
    /// Gives partitions to their preferred replicas.
    HandOver,
    /// Adding partitions to a transaction, and writing its markers.
    Transactions,
    /// How far some logs are cleaned, which decides whether their tombstones may go.
    Cleaned,
}

/// The calling side. It keeps a connection for each address, and dials again on the call after one breaks.
#[derive(Clone)]
pub struct Caller {
    handshake: Handshake,
    runtime: Handle,
    connections: Arc<Mutex<BTreeMap<String, Connection>>>,
}

#[derive(Default)]
struct Connection {
    outbox: Arc<Outbox>,
    next_call: u64,
    waiting: BTreeMap<u64, oneshot::Sender<Result<Bytes, CallError>>>,
}

impl Caller {
    pub fn new(handshake: Handshake, runtime: Handle) -> Caller {
        Caller { handshake, runtime, connections: Arc::default() }
    }

    /// The request is queued by the time this returns, so calls arrive in the order they were made.
    pub fn call(
        &self,
        address: &str,
        service: Service,
        request: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, CallError>> {
        // The peer would close the connection, and fail every other call with it.
        if request.len() > MAX_MESSAGE_BYTES {
            let why = format!("a request of {} bytes is over the limit of {MAX_MESSAGE_BYTES}", request.len());
            return Box::pin(std::future::ready(Err(CallError::Rejected(why))));
        }
        let (sender, reply) = oneshot::channel();
        let mut connections = self.connections.lock();
        let is_new = !connections.contains_key(address);
        let connection = connections.entry(address.to_owned()).or_default();
        connection.next_call += 1;
        if connection.next_call.is_multiple_of(CALLS_PER_SWEEP) {
            connection.waiting.retain(|_, waiting| !waiting.is_closed());
        }
        connection.waiting.insert(connection.next_call, sender);
        connection.outbox.send(&(connection.next_call, service), &request);
        let outbox = connection.outbox.clone();
        drop(connections);
        if is_new {
            self.runtime.spawn(self.clone().connect(address.to_owned(), outbox));
        }
        Box::pin(async { reply.await.unwrap_or_else(|_| Err(CallError::Unreachable("this node is stopping".into()))) })
    }

    async fn connect(self, address: String, outbox: Arc<Outbox>) {
        let receive = |frame| {
            let (call, reply) = channel::decode::<u64>(frame)?;
            let waiting = self.connections.lock().get_mut(&address).and_then(|open| open.waiting.remove(&call));
            waiting.map(|waiting| waiting.send(Ok(reply)));
            Ok(())
        };
        let error = match self.handshake.dial(&address, Purpose::Control).await {
            Ok(stream) => {
                CallError::Unreachable(channel::run(stream, &outbox, MAX_FRAME_BYTES, receive).await.to_string())
            }
            Err(error) => error,
        };
        let broken = self.connections.lock().remove(&address).unwrap_or_default();
        for waiting in broken.waiting.into_values() {
            _ = waiting.send(Err(error.clone()));
        }
    }
}

impl Host for Caller {
    fn call(&self, address: &str, request: Bytes) -> BoxFuture<'static, Result<Bytes, CallError>> {
        Caller::call(self, address, Service::Quorum, request)
    }

    fn now(&self) -> Timestamp {
        Timestamp(self.handshake.env.clock.unix_millis())
    }
}

/// The answering side of one connection. Calls start in order and finish in any; those still open end with it.
pub async fn serve(stream: Box<dyn Stream>, answer: impl Fn(Service, Bytes) -> BoxFuture<'static, Bytes>) -> io::Error {
    let outbox = Arc::new(Outbox::default());
    let mut open = JoinSet::new();
    let receive = |frame| {
        let ((call, service), request) = channel::decode::<(u64, Service)>(frame)?;
        let (reply, outbox) = (answer(service, request), outbox.clone());
        while open.try_join_next().is_some() {}
        open.spawn(async move { outbox.send(&call, &reply.await) });
        Ok(())
    };
    channel::run(stream, &outbox, MAX_FRAME_BYTES, receive).await
}
