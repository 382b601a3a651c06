//! Takes a peer's connection to the thread that serves its lane.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use logboom_client::env::Stream;
use logboom_raft::Inbox;
use tokio::runtime::Handle;
use tracing::{debug, warn};

use crate::broker::Ready;
use crate::peer::control::{self, Service};
use crate::peer::handshake::{self, Handshake, Purpose};
use crate::{cleaner, handovers, log_starts, repair, replication, transactions};

pub struct PeerServer {
    pub handshake: Handshake,
    pub inbox: Inbox,
    pub broker: Ready,
    pub control: Handle,
    pub data: Handle,
}

impl PeerServer {
    /// `stream` has sent the preamble and this `version`.
    pub async fn serve(self: Arc<Self>, mut stream: Box<dyn Stream>, from: SocketAddr, version: u8) {
        let accepted = tokio::time::timeout(handshake::TIMEOUT, self.handshake.accept(&mut stream, from, version));
        let purpose = match accepted.await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(purpose) => purpose,
            Err(error) => return report(from, &error),
        };
        let runtime = if purpose == Purpose::Control { self.control.clone() } else { self.data.clone() };
        runtime.spawn(async move {
            let error = match (stream.move_to_this_runtime(), purpose) {
                (Err(error), _) => error,
                (Ok(stream), Purpose::Control) => control::serve(stream, |to, request| self.answer(to, request)).await,
                (Ok(stream), Purpose::Replication(expected)) => match self.broker.wait().await {
                    Some(broker) if broker.identity() == expected => {
                        replication::follow(stream, &broker.replicas, broker.images()).await
                    }
                    _ => io::Error::other("it is meant for another broker, or another run of this one"),
                },
            };
            report(from, &error);
        });
    }

    fn answer(&self, service: Service, request: Bytes) -> BoxFuture<'static, Bytes> {
        match service {
            Service::Quorum => self.inbox.handle(request),
            Service::Copies => Box::pin(repair::copies::answer(self.broker.clone(), request)),
            Service::HandOver => Box::pin(handovers::answer(self.broker.clone(), request)),
            Service::Transactions => Box::pin(transactions::answer(self.broker.clone(), request)),
            Service::Cleaned => Box::pin(cleaner::peers::answer(self.broker.clone(), request)),
            Service::LogStarts => Box::pin(log_starts::answer(self.broker.clone(), request)),
        }
    }
}

fn report(from: SocketAddr, error: &io::Error) {
    match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidData => warn!("refused the peer at {from}: {error}"),
        _ => debug!("the peer connection from {from} ended: {error}"),
    }
}
