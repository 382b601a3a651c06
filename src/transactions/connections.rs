//! A guard against late requests in the older protocol, where nothing in a request says which transaction it is for.
//!
//! A client that gives up on a request closes the connection, and repeats the request on a new one. So a request that
//! arrives on an older connection than the last one did is refused. A client that does use several connections
//! proves it by trying again, and for its sake the refusal ranks the connection as the newest.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Numbers a broker's client connections in the order that they were opened.
#[derive(Default)]
pub struct Ranks(AtomicU64);

#[derive(Clone)]
pub struct ConnectionRank(Arc<AtomicU64>);

impl Ranks {
    pub fn new_connection(&self) -> ConnectionRank {
        ConnectionRank(Arc::new(self.next().into()))
    }

    /// Whether to serve a request on `connection`. `latest` is the rank of the one that its producer last used.
    pub(super) fn admit(&self, connection: &ConnectionRank, latest: &mut u64) -> bool {
        let rank = connection.0.load(Relaxed);
        if rank < *latest {
            connection.0.store(self.next(), Relaxed);
            return false;
        }
        *latest = rank;
        true
    }

    fn next(&self) -> u64 {
        self.0.fetch_add(1, Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_abandoned_connection_is_refused_and_a_live_one_only_once() {
        let (ranks, mut latest) = (Ranks::default(), 0);
        let [first, second, third] = [(); 3].map(|()| ranks.new_connection());
        let admitted = [&third, &first, &second, &third, &second].map(|on| ranks.admit(on, &mut latest));
        assert_eq!(admitted, [true, false, false, true, true]);
    }
}
