//! Turmoil's network behind the [`Env`] seams, with the faults that a program sees through TCP.
//!
//! TCP never delivers a stream with a hole in it. So a bad link either *holds* what is sent over it, to deliver it
//! late, or *breaks* its connections. Turmoil holds only in both directions at once, so both faults are applied here,
//! at the reading end.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, mem};

use futures::future::BoxFuture;
use logboom_client::Address;
use logboom_client::env::{Clock, Env, Listener, Network, Random, Stream};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::{TcpListener, TcpStream};

/// A machine. Each node has one, numbered as the node is, and all the clients share another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host(pub i32);

impl Host {
    pub const CLIENTS: Host = Host(0);
    pub const NODES: [Host; 3] = [Host(1), Host(2), Host(3)];

    pub fn name(self) -> String {
        if self == Host::CLIENTS { "clients".to_owned() } else { format!("node{}", self.0) }
    }

    /// Every other machine.
    pub fn others(self) -> impl Iterator<Item = Host> {
        Host::NODES.into_iter().chain([Host::CLIENTS]).filter(move |&host| host != self)
    }

    fn at(address: SocketAddr) -> Host {
        Host::NODES.into_iter().find(|host| turmoil::lookup(host.name()) == address.ip()).unwrap_or(Host::CLIENTS)
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())
    }
}

/// The state of every link. Clones share it.
#[derive(Clone, Default)]
pub struct Links(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// By sender and receiver.
    directions: BTreeMap<(Host, Host), Direction>,
    /// Whoever is waiting to read or connect, by socket.
    waiting: BTreeMap<u64, Waker>,
    last_id: u64,
    traffic: DefaultHasher,
    /// Whether a process is being killed right now.
    killing: bool,
    /// The sockets of killed processes, by host and age.
    orphans: BTreeMap<(Host, u64), Box<dyn Send>>,
}

impl State {
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

#[derive(Default)]
struct Direction {
    /// Faults overlap, so they are counted.
    holds: u32,
    /// Connections made before the latest break are broken.
    breaks: u32,
}

impl Links {
    pub fn hold(&self, from: Host, to: Host) {
        self.change(from, to, |direction| direction.holds += 1);
    }

    pub fn release(&self, from: Host, to: Host) {
        self.change(from, to, |direction| direction.holds -= 1);
    }

    /// Resets the receiver's end of every connection. What was on its way there is lost.
    pub fn break_connections(&self, from: Host, to: Host) {
        self.change(from, to, |direction| direction.breaks += 1);
    }

    /// Runs `kill`, and keeps open the sockets that it drops. Tokio drops a runtime's tasks in an order that depends
    /// on how many tasks other threads have spawned, and closing sockets in that order would spoil the seed.
    pub fn killing(&self, kill: impl FnOnce()) {
        self.0.lock().killing = true;
        kill();
        self.0.lock().killing = false;
    }

    /// Closes those sockets, oldest first. Call it on their host.
    pub fn close_orphans(&self, host: Host) {
        self.0.lock().orphans.retain(|&(owner, _), _| owner != host);
    }

    /// A digest of every byte sent so far, with its sender, its receiver and its time.
    pub fn fingerprint(&self) -> u64 {
        self.0.lock().traffic.finish()
    }

    /// The world as a process on this host sees it.
    pub fn env(&self, host: Host, clock_skew_ms: i64, seed: u64) -> Env {
        let network = Arc::new(Interface { links: self.clone(), host });
        Env { network, clock: Arc::new(SkewedClock(clock_skew_ms)), random: Random::seeded(seed) }
    }

    fn change(&self, from: Host, to: Host, change: impl FnOnce(&mut Direction)) {
        let mut state = self.0.lock();
        change(state.directions.entry((from, to)).or_default());
        mem::take(&mut state.waiting).into_values().for_each(Waker::wake);
    }
}

struct SkewedClock(i64);

impl Clock for SkewedClock {
    fn unix_millis(&self) -> i64 {
        turmoil::since_epoch().expect("only simulated hosts ask").as_millis() as i64 + self.0
    }
}

#[derive(Clone)]
struct Interface {
    links: Links,
    host: Host,
}

impl Network for Interface {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let address = SocketAddr::new(turmoil::lookup(address.host.as_str()), address.port);
            let remote = Host::at(address);
            // Even a refusal needs both directions.
            for gate in [Gate::new(&self.links, self.host, remote), Gate::new(&self.links, remote, self.host)] {
                poll_fn(|context| gate.poll_open(context)).await?;
            }
            Ok(self.socket(TcpStream::connect(address).await?, remote))
        })
    }

    fn listen<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port)).await?;
            Ok(Box::new(Port { listener: self.own(listener), interface: self.clone() }) as Box<dyn Listener>)
        })
    }
}

impl Interface {
    fn socket(&self, stream: TcpStream, remote: Host) -> Box<dyn Stream> {
        Box::new(Socket { stream: self.own(stream), inbound: Gate::new(&self.links, remote, self.host) })
    }

    fn own<T: Send>(&self, socket: T) -> Owned<T> {
        Owned { socket: Some(socket), key: (self.host, self.links.0.lock().next_id()), links: self.links.clone() }
    }
}

/// A socket that becomes an orphan if its process is killed.
struct Owned<T: Send + 'static> {
    socket: Option<T>,
    key: (Host, u64),
    links: Links,
}

impl<T: Send> Owned<T> {
    fn get(&self) -> &T {
        self.socket.as_ref().expect("taken only on drop")
    }

    fn pinned(&mut self) -> Pin<&mut T>
    where
        T: Unpin,
    {
        Pin::new(self.socket.as_mut().expect("taken only on drop"))
    }
}

impl<T: Send> Drop for Owned<T> {
    fn drop(&mut self) {
        let mut state = self.links.0.lock();
        if state.killing {
            state.orphans.insert(self.key, Box::new(self.socket.take()));
        }
    }
}

struct Port {
    listener: Owned<TcpListener>,
    interface: Interface,
}

impl Listener for Port {
    fn accept(&self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(async move {
            let (stream, from) = self.listener.get().accept().await?;
            Ok((self.interface.socket(stream, Host::at(from)), from))
        })
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        self.listener.get().local_addr()
    }
}

/// One socket's view of one direction of a link.
struct Gate {
    links: Links,
    id: u64,
    direction: (Host, Host),
    breaks: u32,
}

impl Gate {
    fn new(links: &Links, from: Host, to: Host) -> Gate {
        let mut state = links.0.lock();
        let breaks = state.directions.entry((from, to)).or_default().breaks;
        Gate { links: links.clone(), id: state.next_id(), direction: (from, to), breaks }
    }

    /// Whatever it answers, the caller is woken when any link changes.
    fn poll_open(&self, context: &Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.links.0.lock();
        state.waiting.insert(self.id, context.waker().clone());
        match state.directions[&self.direction] {
            Direction { breaks, .. } if breaks != self.breaks => {
                Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()))
            }
            Direction { holds: 0, .. } => Poll::Ready(Ok(())),
            _ => Poll::Pending,
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.links.0.lock().waiting.remove(&self.id);
    }
}

struct Socket {
    stream: Owned<TcpStream>,
    inbound: Gate,
}

impl Stream for Socket {
    fn move_to_this_runtime(self: Box<Self>) -> io::Result<Box<dyn Stream>> {
        Ok(self)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.inbound.poll_open(context))?;
        self.stream.pinned().poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(self.stream.pinned().poll_write(context, bytes))?;
        (self.inbound.direction, turmoil::elapsed(), &bytes[..written]).hash(&mut self.inbound.links.0.lock().traffic);
        Poll::Ready(Ok(written))
    }

    /// Turmoil would make each part a packet of its own.
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_write(context, &parts.iter().map(|part| &**part).collect::<Vec<_>>().concat())
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.pinned().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.pinned().poll_shutdown(context)
    }
}
