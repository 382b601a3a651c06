//! The real network.

use std::io;
use std::net::SocketAddr;

use futures::future::{BoxFuture, select_ok};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};

use crate::Address;
use crate::env::{Listener, Network, SocketBuffers, Stream};

pub(crate) struct Tcp;

impl Network for Tcp {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        self.connect_with(address, SocketBuffers::default())
    }

    fn connect_with<'a>(
        &'a self,
        address: &'a Address,
        buffers: SocketBuffers,
    ) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            // All of a name's addresses are tried at once, since any may be silent.
            let resolved = lookup_host((address.host.as_str(), address.port)).await?;
            let dials: Vec<_> = resolved.map(|resolved| Box::pin(dial(resolved, buffers))).collect();
            if dials.is_empty() {
                return Err(io::Error::other("its name resolves to no address"));
            }
            without_delay(select_ok(dials).await?.0)
        })
    }

    fn listen<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            // `::` takes both families, where the host has IPv6 at all.
            let listener = match address.host.as_str() {
                "" => match TcpListener::bind(("::", address.port)).await {
                    Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                        TcpListener::bind(("0.0.0.0", address.port)).await?
                    }
                    bound => bound?,
                },
                host => TcpListener::bind((host, address.port)).await?,
            };
            Ok(Box::new(listener) as Box<dyn Listener>)
        })
    }
}

impl Listener for TcpListener {
    fn accept(&self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(async move {
            let (stream, from) = TcpListener::accept(self).await?;
            Ok((without_delay(stream)?, SocketAddr::new(from.ip().to_canonical(), from.port())))
        })
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }
}

impl Stream for TcpStream {
    fn move_to_this_runtime(self: Box<Self>) -> io::Result<Box<dyn Stream>> {
        Ok(Box::new(TcpStream::from_std(self.into_std()?)?))
    }
}

/// Buffers are sized first, because the handshake settles how large a window can be.
async fn dial(address: SocketAddr, buffers: SocketBuffers) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    buffers.send.map(|size| socket.set_send_buffer_size(size)).transpose()?;
    buffers.receive.map(|size| socket.set_recv_buffer_size(size)).transpose()?;
    socket.connect(address).await
}

/// Writers coalesce their own frames, so Nagle's algorithm would only add latency.
fn without_delay(stream: TcpStream) -> io::Result<Box<dyn Stream>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
