//! TCP in memory, with the faults that a program can see through it.
//!
//! A stream never has a hole in it. So a link that is cut *holds* its packets, and each connection resends them at a
//! time of its own once it is mended. A machine that loses power says nothing: its peers learn of that from the reset
//! that answers their next packet. This file is the kernels and the wires; `seam` is what a process sees of them.

mod seam;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustc_hash::FxHasher;

use crate::setup::{Host, Setup};

/// Linux's shortest wait before it sends a packet again.
const MAX_RESEND_MS: u64 = 200;

/// Clones share one network.
#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

/// What is wrong with one direction of a link.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Link {
    pub cut: bool,
    pub delay: Duration,
}

struct State {
    now: Duration,
    rng: SmallRng,
    max_latency: Duration,
    window: usize,
    /// By sender and receiver. Sound links are left out.
    links: BTreeMap<(Host, Host), Link>,
    ports: BTreeMap<(Host, u16), Port>,
    /// A connection's two ends are neighbours: see [`peer`].
    sockets: Vec<Socket>,
    /// When to look at a socket's incoming packets.
    arrivals: BinaryHeap<Reverse<(Duration, SocketId)>>,
    traffic: FxHasher,
}

type SocketId = usize;

fn peer(socket: SocketId) -> SocketId {
    socket ^ 1
}

#[derive(Default)]
struct Port {
    backlog: VecDeque<SocketId>,
    acceptor: Option<Waker>,
}

#[derive(Default)]
struct Socket {
    host: Host,
    phase: Phase,
    /// On their way here, each with its time of arrival. None overtakes another.
    incoming: VecDeque<(Duration, Packet)>,
    received: VecDeque<Bytes>,
    /// The bytes in both of those.
    unread: usize,
    was_accepted: bool,
    peer_has_finished: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// The far end of a connection, before the first packet gets there.
    #[default]
    Unborn,
    Connecting,
    Open,
    Reset,
    Closed,
}

enum Packet {
    Connect { port: u16 },
    Accept,
    Data(Bytes),
    Finish,
    Reset,
}

impl Network {
    pub fn new(setup: &Setup, seed: u64) -> Network {
        Network(Arc::new(Mutex::new(State {
            now: Duration::ZERO,
            rng: SmallRng::seed_from_u64(seed),
            max_latency: setup.max_latency,
            window: setup.socket_bytes,
            links: BTreeMap::new(),
            ports: BTreeMap::new(),
            sockets: Vec::new(),
            arrivals: BinaryHeap::new(),
            traffic: FxHasher::default(),
        })))
    }

    pub fn due(&self) -> Option<Duration> {
        self.0.lock().arrivals.peek().map(|&Reverse((at, _))| at)
    }

    /// Delivers what has arrived by `now`.
    pub fn step(&self, now: Duration) {
        let state = &mut *self.0.lock();
        state.now = now;
        while let Some(&Reverse((at, socket))) = state.arrivals.peek()
            && at <= now
        {
            state.arrivals.pop();
            while !state.link_to(socket).cut
                && let Some((_, packet)) = state.sockets[socket].incoming.pop_front_if(|(at, _)| *at <= now)
            {
                state.receive(socket, packet);
            }
        }
    }

    /// Replaces the set of bad links.
    pub fn set_links(&self, links: BTreeMap<(Host, Host), Link>) {
        let state = &mut *self.0.lock();
        let is_held = |&socket: &SocketId| !state.sockets[socket].incoming.is_empty() && state.link_to(socket).cut;
        let held: Vec<SocketId> = (0..state.sockets.len()).filter(is_held).collect();
        state.links = links;
        for socket in held {
            let resent = state.now + state.skewed(Duration::from_millis(MAX_RESEND_MS));
            state.sockets[socket].incoming.iter_mut().for_each(|(at, _)| *at = resent.max(*at));
            state.arrivals.push(Reverse((resent, socket)));
        }
    }

    /// Resets both ends of every connection between two machines. What was on its way is lost.
    pub fn reset(&self, a: Host, b: Host) {
        let state = &mut *self.0.lock();
        for socket in 0..state.sockets.len() {
            if [(a, b), (b, a)].contains(&state.direction_to(socket)) {
                state.sockets[socket].incoming.clear();
                state.receive(socket, Packet::Reset);
            }
        }
    }

    /// Closes the sockets of a process that has ended. They cannot be left to close as its tasks are dropped, since
    /// tokio drops those in an order that depends on what other threads have spawned.
    pub fn close_all(&self, host: Host) {
        let state = &mut *self.0.lock();
        state.ports.retain(|&(owner, _), _| owner != host);
        for socket in 0..state.sockets.len() {
            if state.sockets[socket].host == host && state.sockets[socket].phase != Phase::Unborn {
                state.close(socket);
            }
        }
    }

    /// Loses all that a machine has sent and that has not arrived, its last words included.
    pub fn silence(&self, host: Host) {
        let state = &mut *self.0.lock();
        for socket in 0..state.sockets.len() {
            if state.sockets[socket].host == host {
                state.sockets[peer(socket)].incoming.clear();
            }
        }
    }

    /// A digest of every byte sent so far, with its socket and its time.
    pub fn fingerprint(&self) -> u64 {
        self.0.lock().traffic.finish()
    }
}

impl State {
    fn direction_to(&self, socket: SocketId) -> (Host, Host) {
        (self.sockets[peer(socket)].host, self.sockets[socket].host)
    }

    fn link_to(&self, socket: SocketId) -> Link {
        self.links.get(&self.direction_to(socket)).copied().unwrap_or_default()
    }

    /// Whole milliseconds from one to `max`, and mostly few.
    fn skewed(&mut self, max: Duration) -> Duration {
        let share = self.rng.random::<f64>().powi(3);
        Duration::from_millis(1 + (share * max.as_millis() as f64) as u64)
    }

    fn send(&mut self, from: SocketId, packet: Packet) {
        let to = peer(from);
        if let Packet::Data(bytes) = &packet {
            (from, self.now, bytes).hash(&mut self.traffic);
            self.sockets[to].unread += bytes.len();
        }
        let at = self.now + self.skewed(self.max_latency) + self.link_to(to).delay;
        let incoming = &mut self.sockets[to].incoming;
        let at = incoming.back().map_or(at, |&(ahead, _)| at.max(ahead));
        incoming.push_back((at, packet));
        self.arrivals.push(Reverse((at, to)));
    }

    fn receive(&mut self, id: SocketId, packet: Packet) {
        let socket = &mut self.sockets[id];
        match (socket.phase, packet) {
            (Phase::Unborn, Packet::Connect { port }) if let Some(port) = self.ports.get_mut(&(socket.host, port)) => {
                socket.phase = Phase::Open;
                port.backlog.push_back(id);
                wake(&mut port.acceptor);
                self.send(id, Packet::Accept);
            }
            (Phase::Connecting, Packet::Accept) => (socket.phase, socket.was_accepted) = (Phase::Open, true),
            (Phase::Open, Packet::Data(bytes)) => socket.received.push_back(bytes),
            (Phase::Open, Packet::Finish) => socket.peer_has_finished = true,
            (Phase::Connecting | Phase::Open, Packet::Reset) => {
                socket.phase = Phase::Reset;
                wake(&mut socket.writer);
            }
            (_, Packet::Reset) => {}
            _ => self.send(id, Packet::Reset),
        }
        wake(&mut self.sockets[id].reader);
    }

    fn close(&mut self, id: SocketId) {
        let socket = &mut self.sockets[id];
        let (was, has_unread) = (socket.phase, !socket.received.is_empty());
        let (host, incoming) = (socket.host, std::mem::take(&mut socket.incoming));
        *socket = Socket { host, phase: Phase::Closed, incoming, ..Socket::default() };
        // A writer that was waiting for room probes, and is reset.
        wake(&mut self.sockets[peer(id)].writer);
        match was {
            Phase::Open if !has_unread => self.send(id, Packet::Finish),
            Phase::Open | Phase::Connecting => self.send(id, Packet::Reset),
            Phase::Unborn | Phase::Reset | Phase::Closed => {}
        }
    }
}

fn wake(waker: &mut Option<Waker>) {
    waker.take().into_iter().for_each(Waker::wake);
}
