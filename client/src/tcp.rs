//! The real network.

use std::io;
use std::net::SocketAddr;

use futures::future::BoxFuture;
use tokio::net::{TcpListener, TcpStream};

use crate::Address;
use crate::env::{Listener, Network, Stream};

pub(crate) struct Tcp;

impl Network for Tcp {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move { without_delay(TcpStream::connect((address.host.as_str(), address.port)).await?) })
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

/// Writers coalesce their own frames, so Nagle's algorithm would only add latency.
fn without_delay(stream: TcpStream) -> io::Result<Box<dyn Stream>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
