//! A network that can be cut with no privileges, from inside each node.
//!
//! Each node dials from, and takes peers on, a loopback address of its own, so both ends of a connection know who is
//! at the other. A cut acts as dropped packets do. Dials hang, and the receiving end leaves unread whatever reaches it:
//! bytes, a close or a reset. So all of that arrives late, once the cut is healed, as TCP would deliver it.
//!
//! Clients run no such code. For them the node also holds back what it writes.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures::future::BoxFuture;
use logboom_client::Address;
use logboom_client::env::{Env, Listener, Network, Stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpSocket;

/// The last byte of a host in this block is its party's number.
const BLOCK: [u8; 3] = [127, 0, 9];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Party {
    Node(i32),
    Clients,
    /// Whoever causes the faults. It is never cut off, so that it can see what they do.
    Watcher,
}

impl Party {
    pub fn host(self) -> Ipv4Addr {
        let [a, b, c] = BLOCK;
        match self {
            Party::Node(node) => Ipv4Addr::new(a, b, c, node as u8),
            Party::Watcher => Ipv4Addr::new(a, b, c, 254),
            Party::Clients => Ipv4Addr::LOCALHOST,
        }
    }

    fn at(host: IpAddr) -> Party {
        match host {
            IpAddr::V4(host) if host == Party::Watcher.host() => Party::Watcher,
            IpAddr::V4(host) if host.octets().starts_with(&BLOCK) => Party::Node(host.octets()[3].into()),
            _ => Party::Clients,
        }
    }
}

/// Nothing gets from the first of each pair to the second.
pub type Cuts = BTreeSet<(Party, Party)>;

/// One party's network.
#[derive(Clone)]
pub struct Wires {
    me: Party,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    cuts: Cuts,
    /// The tasks that a cut holds up.
    held: Vec<Waker>,
}

impl Wires {
    pub fn of(me: Party) -> Wires {
        Wires { me, state: Arc::default() }
    }

    pub fn env(&self) -> Env {
        Env { network: Arc::new(self.clone()), ..Env::real() }
    }

    /// Replaces all earlier cuts.
    pub fn cut(&self, cuts: Cuts) {
        let earlier = std::mem::replace(&mut *self.state.lock(), State { cuts, held: Vec::new() });
        earlier.held.into_iter().for_each(Waker::wake);
    }

    /// Ready unless one of `ways` is cut.
    fn poll_open(&self, context: &Context, ways: &[(Party, Party)]) -> Poll<()> {
        let mut state = self.state.lock();
        if !ways.iter().any(|way| state.cuts.contains(way)) {
            return Poll::Ready(());
        }
        if !state.held.iter().any(|held| held.will_wake(context.waker())) {
            state.held.push(context.waker().clone());
        }
        Poll::Pending
    }

    fn wrap(&self, stream: Box<dyn Stream>, other: Party) -> Box<dyn Stream> {
        Box::new(Wire { stream, other, wires: self.clone() })
    }
}

impl Network for Wires {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let host = address.host.parse().map_err(io::Error::other)?;
            let other = Party::at(host);
            poll_fn(|context| self.poll_open(context, &[(self.me, other), (other, self.me)])).await;
            let socket = TcpSocket::new_v4()?;
            socket.bind((self.me.host(), 0).into())?;
            socket.set_nodelay(true)?;
            Ok(self.wrap(Box::new(socket.connect(SocketAddr::new(host, address.port)).await?), other))
        })
    }

    fn listen<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let listener = Env::real().network.listen(address).await?;
            Ok(Box::new(Socket { listener, wires: self.clone() }) as Box<dyn Listener>)
        })
    }
}

struct Socket {
    listener: Box<dyn Listener>,
    wires: Wires,
}

impl Listener for Socket {
    fn accept(&self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(async move {
            let (stream, from) = self.listener.accept().await?;
            Ok((self.wires.wrap(stream, Party::at(from.ip())), from))
        })
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        self.listener.local_address()
    }
}

struct Wire {
    stream: Box<dyn Stream>,
    other: Party,
    wires: Wires,
}

impl Wire {
    fn poll_hears(&self, context: &Context) -> Poll<()> {
        self.wires.poll_open(context, &[(self.other, self.wires.me)])
    }

    fn poll_send<T>(
        &mut self,
        context: &mut Context,
        send: impl FnOnce(Pin<&mut dyn Stream>, &mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if self.other == Party::Clients {
            ready!(self.wires.poll_open(context, &[(self.wires.me, self.other)]));
        }
        let sent = ready!(send(Pin::new(&mut *self.stream), context));
        // An error is news of a reset from the other end. The next attempt gets one again.
        if sent.is_err() {
            ready!(self.poll_hears(context));
        }
        Poll::Ready(sent)
    }
}

impl AsyncRead for Wire {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        ready!(self.poll_hears(context));
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_send(context, |stream, context| stream.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        all: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(context, |stream, context| stream.poll_write_vectored(context, all))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll_send(context, |stream, context| stream.poll_shutdown(context))
    }
}

impl Stream for Wire {
    fn move_to_this_runtime(self: Box<Self>) -> io::Result<Box<dyn Stream>> {
        Ok(self.wires.wrap(self.stream.move_to_this_runtime()?, self.other))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const ONE: Party = Party::Node(1);
    const TWO: Party = Party::Node(2);

    async fn hangs<T>(work: impl Future<Output = T>) -> bool {
        tokio::time::timeout(Duration::from_millis(50), work).await.is_err()
    }

    /// Node 2's address, and the dialer's and node 2's ends of a connection to it.
    async fn connected(dialer: &dyn Network, two: &Wires) -> (Address, [Box<dyn Stream>; 2]) {
        let listener = two.listen(&Address::new(TWO.host().to_string(), 0)).await.unwrap();
        let address: Address = listener.local_address().unwrap().to_string().parse().unwrap();
        let dialled = dialer.connect(&address).await.unwrap();
        (address, [dialled, listener.accept().await.unwrap().0])
    }

    #[tokio::test]
    async fn a_cut_lets_no_bytes_close_or_refusal_through_until_it_is_healed() {
        let (one, two) = (Wires::of(ONE), Wires::of(TWO));
        let (closed_port, [mut first, mut second]) = connected(&one, &two).await;
        let cut = |cuts: Cuts| [&one, &two].iter().for_each(|wires| wires.cut(cuts.clone()));
        cut(Cuts::from([(ONE, TWO)]));

        second.write_u8(2).await.unwrap();
        assert_eq!(first.read_u8().await.unwrap(), 2);
        first.write_u8(1).await.unwrap();
        drop(first);
        let writing = async { while second.write_u8(2).await.is_ok() {} };
        assert!(hangs(writing).await && hangs(second.read_u8()).await && hangs(one.connect(&closed_port)).await);

        let healing = async { cut(Cuts::new()) };
        assert_eq!(tokio::join!(second.read_u8(), healing).0.unwrap(), 1);
        assert!(second.read_u8().await.is_err() && one.connect(&closed_port).await.is_err());
    }

    #[tokio::test]
    async fn a_node_holds_what_it_writes_to_clients_but_not_to_the_watcher() {
        let two = Wires::of(TWO);
        two.cut(Cuts::from([(TWO, Party::Clients)]));
        let (_, [_client, mut to_client]) = connected(&*Env::real().network, &two).await;
        let (_, [_watcher, mut to_watcher]) = connected(&Wires::of(Party::Watcher), &two).await;
        assert!(hangs(to_client.write_u8(2)).await);
        to_watcher.write_u8(2).await.unwrap();
    }
}
