//! The seams through which a client or a node meets the network, the wall clock and chance.
//!
//! Monotonic time needs no trait: [`tokio::time`] is already under a simulator's control.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use rand::distr::{Distribution, StandardUniform};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Address;
use crate::tcp::Tcp;

/// Everything outside the process that is not a disk.
#[derive(Clone)]
pub struct Env {
    pub network: Arc<dyn Network>,
    pub clock: Arc<dyn Clock>,
    pub random: Random,
}

impl Env {
    /// TCP, the system clock, and a generator seeded by the operating system.
    pub fn real() -> Env {
        Env { network: Arc::new(Tcp), clock: Arc::new(SystemClock), random: Random::from(StdRng::from_os_rng()) }
    }
}

pub trait Network: Send + Sync {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Stream>>>;

    /// For networks whose sockets have buffers to size.
    fn connect_with<'a>(
        &'a self,
        address: &'a Address,
        _: SocketBuffers,
    ) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        self.connect(address)
    }

    /// An empty host means every interface.
    fn listen<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Listener>>>;
}

/// In bytes. `None` leaves the size to the operating system.
#[derive(Clone, Copy, Debug, Default)]
pub struct SocketBuffers {
    pub send: Option<u32>,
    pub receive: Option<u32>,
}

pub trait Listener: Send + Sync {
    /// The next connection, and where it comes from.
    fn accept(&self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>>;

    fn local_address(&self) -> io::Result<SocketAddr>;
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {
    /// Has the calling runtime watch the stream, in place of the one that accepted it.
    fn move_to_this_runtime(self: Box<Self>) -> io::Result<Box<dyn Stream>>;
}

/// The wall clock. It may jump, so it stamps records and never measures a timeout.
pub trait Clock: Send + Sync {
    fn unix_millis(&self) -> i64;
}

struct SystemClock;

impl Clock for SystemClock {
    fn unix_millis(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }
}

/// A shared generator, fit for nonces when its seed is secret.
#[derive(Clone)]
pub struct Random(Arc<Mutex<StdRng>>);

impl Random {
    pub fn seeded(seed: u64) -> Random {
        Random::from(StdRng::seed_from_u64(seed))
    }

    pub fn next<T>(&self) -> T
    where
        StandardUniform: Distribution<T>,
    {
        self.0.lock().random()
    }
}

impl From<StdRng> for Random {
    fn from(generator: StdRng) -> Random {
        Random(Arc::new(Mutex::new(generator)))
    }
}
