//! The simulated network as a process sees it, behind the traits of [`logboom_client::env`].

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, BufMut, BytesMut};
use futures::future::BoxFuture;
use logboom_client::Address;
use logboom_client::env::{self, Listener, Stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Network, Packet, Phase, Port, Socket, SocketId, peer, wake};
use crate::setup::Host;

impl Network {
    pub fn interface(&self, host: Host) -> Arc<dyn env::Network> {
        Arc::new(Interface { network: self.clone(), host })
    }
}

struct Interface {
    network: Network,
    host: Host,
}

impl env::Network for Interface {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let remote = Host::named(&address.host).ok_or_else(|| io::Error::other("no such host"))?;
            let connection = {
                let mut state = self.network.0.lock();
                let id = state.sockets.len();
                state.sockets.push(Socket { host: self.host, phase: Phase::Connecting, ..Socket::default() });
                state.sockets.push(Socket { host: remote, ..Socket::default() });
                state.send(id, Packet::Connect { port: address.port });
                Connection { network: self.network.clone(), id }
            };
            poll_fn(|context| connection.poll_connected(context)).await?;
            Ok(Box::new(connection) as Box<dyn Stream>)
        })
    }

    fn listen<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let (key, ports) = ((self.host, address.port), &mut self.network.0.lock().ports);
            if ports.contains_key(&key) {
                return Err(ErrorKind::AddrInUse.into());
            }
            ports.insert(key, Port::default());
            Ok(Box::new(OpenPort { network: self.network.clone(), key }) as Box<dyn Listener>)
        })
    }
}

fn socket_address(host: Host, port: u16) -> SocketAddr {
    SocketAddr::from(([192, 0, 2, host.0 as u8], port))
}

struct OpenPort {
    network: Network,
    key: (Host, u16),
}

impl Listener for OpenPort {
    fn accept(&self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(poll_fn(|context| {
            let mut state = self.network.0.lock();
            let port = state.ports.get_mut(&self.key).expect("open while its process runs");
            let Some(id) = port.backlog.pop_front() else {
                port.acceptor = Some(context.waker().clone());
                return Poll::Pending;
            };
            let from = socket_address(state.sockets[peer(id)].host, id as u16);
            Poll::Ready(Ok((Box::new(Connection { network: self.network.clone(), id }) as Box<dyn Stream>, from)))
        }))
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        Ok(socket_address(self.key.0, self.key.1))
    }
}

impl Drop for OpenPort {
    fn drop(&mut self) {
        let mut state = self.network.0.lock();
        state.ports.remove(&self.key).unwrap_or_default().backlog.into_iter().for_each(|socket| state.close(socket));
    }
}

struct Connection {
    network: Network,
    id: SocketId,
}

impl Connection {
    fn poll_connected(&self, context: &Context<'_>) -> Poll<io::Result<()>> {
        let socket = &mut self.network.0.lock().sockets[self.id];
        match socket.phase {
            Phase::Connecting => wait(&mut socket.reader, context),
            Phase::Open => Poll::Ready(Ok(())),
            _ if socket.was_accepted => Poll::Ready(Err(ErrorKind::ConnectionReset.into())),
            _ => Poll::Ready(Err(ErrorKind::ConnectionRefused.into())),
        }
    }
}

fn wait<T>(waker: &mut Option<std::task::Waker>, context: &Context<'_>) -> Poll<T> {
    *waker = Some(context.waker().clone());
    Poll::Pending
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.network.0.lock().close(self.id);
    }
}

impl Stream for Connection {
    fn move_to_this_runtime(self: Box<Self>) -> io::Result<Box<dyn Stream>> {
        Ok(self)
    }
}

impl AsyncRead for Connection {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut state = self.network.0.lock();
        let socket = &mut state.sockets[self.id];
        if socket.received.is_empty() && !socket.peer_has_finished {
            return match socket.phase {
                Phase::Open => wait(&mut socket.reader, context),
                _ => Poll::Ready(Err(ErrorKind::ConnectionReset.into())),
            };
        }
        while let Some(bytes) = socket.received.front_mut()
            && let length @ 1.. = bytes.len().min(buffer.remaining())
        {
            buffer.put_slice(&bytes[..length]);
            bytes.advance(length);
            socket.unread -= length;
            socket.received.pop_front_if(|bytes| bytes.is_empty());
        }
        wake(&mut state.sockets[peer(self.id)].writer);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.network.0.lock();
        let room = state.window.saturating_sub(state.sockets[peer(self.id)].unread);
        if state.sockets[self.id].phase != Phase::Open {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        } else if room == 0 {
            return wait(&mut state.sockets[self.id].writer, context);
        }
        let length = room.min(parts.iter().map(|part| part.len()).sum());
        let mut bytes = BytesMut::with_capacity(length);
        parts.iter().for_each(|part| bytes.put_slice(&part[..part.len().min(length - bytes.len())]));
        if length > 0 {
            state.send(self.id, Packet::Data(bytes.freeze()));
        }
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.network.0.lock().send(self.id, Packet::Finish);
        Poll::Ready(Ok(()))
    }
}
