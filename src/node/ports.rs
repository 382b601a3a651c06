//! Opens a node's ports, and sends each connection to what serves it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use logboom_client::Address;
use logboom_client::env::{self, Env, Stream};
use tokio::io::AsyncReadExt;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SemaphorePermit};
use tracing::{debug, warn};

use super::peers::PeerServer;
use crate::api;
use crate::broker::Ready;
use crate::config::{Config, Listener};
use crate::peer::handshake::{self, PREAMBLE};

/// Accepting fails when descriptors run out, which trying again at once would not help.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

pub struct Port {
    pub name: Arc<str>,
    pub advertised: Address,
    socket: Box<dyn env::Listener>,
    runtime: Handle,
}

#[derive(Clone, Copy)]
pub struct Takes {
    pub clients: bool,
    pub peers: bool,
}

/// Shared by all of a node's ports.
pub struct Admission {
    config: Arc<Config>,
    /// One for each client that there is a file descriptor for.
    places: Semaphore,
}

impl Admission {
    pub fn new(config: Arc<Config>) -> Admission {
        Admission { places: Semaphore::new(config.max_connections), config }
    }

    fn admit(&self, broker: &Ready) -> Option<SemaphorePermit<'_>> {
        let image = broker.0.borrow().as_ref().map(|broker| broker.image()).unwrap_or_default();
        let place = self.places.try_acquire().ok()?;
        let taken = self.config.max_connections - self.places.available_permits();
        (taken <= self.config.current::<usize>(&image, "max.connections")).then_some(place)
    }
}

impl Port {
    /// The port is watched by `runtime`.
    pub async fn open(env: &Env, listener: &Listener, runtime: &Handle) -> Result<Port> {
        let (network, bind) = (env.network.clone(), listener.bind.clone());
        let socket = runtime.spawn(async move { network.listen(&bind).await }).await?;
        let socket = socket
            .map_err(|error| match error.kind() {
                std::io::ErrorKind::AddrInUse => {
                    anyhow!("the port is already in use; stop what holds it, or choose another")
                }
                _ => error.into(),
            })
            .with_context(|| format!("cannot listen on {} for {}", listener.bind, listener.name))?;
        let mut advertised = listener.advertised.clone();
        if advertised.port == 0 {
            advertised.port = socket.local_address()?.port();
        }
        Ok(Port { name: listener.name.as_str().into(), advertised, socket, runtime: runtime.clone() })
    }

    pub fn serve(self, takes: Takes, admission: Arc<Admission>, peers: Arc<PeerServer>) {
        self.runtime.spawn(async move {
            loop {
                match self.socket.accept().await {
                    Ok((stream, from)) => {
                        _ = tokio::spawn(route(
                            stream,
                            from,
                            self.name.clone(),
                            takes,
                            admission.clone(),
                            peers.clone(),
                        ))
                    }
                    Err(error) => {
                        warn!("cannot accept a connection on {}: {error}", self.name);
                        tokio::time::sleep(ACCEPT_BACKOFF).await;
                    }
                }
            }
        });
    }
}

async fn route(
    mut stream: Box<dyn Stream>,
    from: SocketAddr,
    listener: Arc<str>,
    takes: Takes,
    admission: Arc<Admission>,
    peers: Arc<PeerServer>,
) {
    let mut start = [0; 4];
    // Peers need no place, but must show at once what they are.
    let place = admission.admit(&peers.broker).filter(|_| takes.clients);
    let patience = if place.is_some() { admission.config.max_idle } else { handshake::TIMEOUT };
    let read = tokio::time::timeout(patience, stream.read_exact(&mut start)).await;
    if let Err(error) = read.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        return debug!("{from} left without a request: {error}");
    }
    match (start.starts_with(&PREAMBLE), takes) {
        (true, Takes { peers: true, .. }) => peers.serve(stream, from, start[3]).await,
        (true, _) => {
            warn!("the peer at {from} dialled {listener}, which is for clients; its peer list needs the peer port")
        }
        (false, Takes { clients: true, .. }) if place.is_none() => {
            warn!("closed the connection from {from}, as max.connections or half the file descriptors are in use")
        }
        (false, Takes { clients: true, .. }) => {
            if let Some(broker) = peers.broker.wait().await {
                api::serve(stream, &start, api::Context::new(broker, listener, from)).await;
            }
        }
        (false, _) => warn!("{from} is not a peer, but dialled the peer port; clients need a broker's listener"),
    }
}
