//! Ports that no other test will take, even while their node is down.

use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use logboom_client::Address;
use tokio::net::TcpSocket;

/// Below the ports that operating systems hand to outgoing connections.
const RANGE: Range<u32> = 21_000..32_000;

/// A claim on a TCP port. Holding the UDP port of the same number is the lock, across processes too.
pub struct Port {
    pub number: u16,
    _lock: UdpSocket,
}

impl Port {
    pub fn claim() -> Port {
        Port::claim_run(1).remove(0)
    }

    /// Claims `count` consecutive ports.
    pub fn claim_run(count: u32) -> Vec<Port> {
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let run = RANGE.into_iter().find_map(|_| {
            let turn = std::process::id().wrapping_mul(101).wrapping_add(TRIED.fetch_add(count, Ordering::Relaxed));
            let first = RANGE.start + turn % RANGE.len() as u32;
            (first..first + count).map(|number| Port::try_claim(number as u16)).collect()
        });
        run.expect("no free port on loopback")
    }

    fn try_claim(number: u16) -> Option<Port> {
        let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        // Never listening, the probe blocks no node, even if a child that is just being spawned holds a copy of it.
        let probe = TcpSocket::new_v4().ok()?;
        probe.set_reuseaddr(true).ok()?;
        probe.bind((Ipv4Addr::LOCALHOST, number).into()).ok()?;
        Some(Port { number, _lock: lock })
    }

    pub fn address(&self) -> Address {
        Address::new(Ipv4Addr::LOCALHOST.to_string(), self.number)
    }
}
