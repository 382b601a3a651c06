//! A leader's two connections to one follower, shared by all the partitions between them. Bulk catch-up has its own,
//! so that it never queues ahead of a write that a producer is waiting for.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use futures::FutureExt;
use logboom_raft::{BrokerEpoch, NodeId};
use logboom_storage::{Batch, PartitionId, Read, ReadError};
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;
use tracing::{debug, info};

use super::Replicas;
use super::message::{Answer, Push, Session};
use super::throttle::{self, Sending};
use crate::peer::channel::{self, Outbox, Payload};
use crate::peer::handshake::{Handshake, Purpose, Replication};

const MAX_ANSWER_BYTES: usize = 1024;
const REDIAL: Duration = Duration::from_millis(100);
/// A read that fails has the segment repaired.
const RETRY_READ: Duration = Duration::from_millis(250);

pub type Links = BTreeMap<NodeId, Arc<Link>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Live,
    CatchUp,
}

impl Lane {
    /// The bytes of batches that may be on their way. This bounds what a slow follower costs either side in memory.
    pub fn window(self) -> usize {
        match self {
            Lane::Live => 32 << 20,
            Lane::CatchUp => 16 << 20,
        }
    }
}

/// Only queues and counters, so that the rules can use it under a partition's lock. It lasts as long as its
/// connections do.
pub struct Link {
    pub follower_epoch: BrokerEpoch,
    lanes: [LaneState; 2],
    full: AtomicBool,
    throttled: AtomicBool,
    /// Holds one live request for each partition at most.
    catch_up: mpsc::UnboundedSender<(PartitionId, Session)>,
}

#[derive(Default)]
struct LaneState {
    outbox: Outbox,
    in_flight: AtomicUsize,
    credited: Notify,
}

impl Link {
    pub fn new(follower_epoch: BrokerEpoch) -> (Arc<Link>, mpsc::UnboundedReceiver<(PartitionId, Session)>) {
        let (catch_up, requests) = mpsc::unbounded_channel();
        (
            Arc::new(Link {
                follower_epoch,
                lanes: Default::default(),
                full: false.into(),
                throttled: false.into(),
                catch_up,
            }),
            requests,
        )
    }

    pub fn has_credit(&self, lane: Lane) -> bool {
        !self.is_full() && self.lanes[lane as usize].in_flight.load(Ordering::Relaxed) < lane.window()
    }

    pub fn is_full(&self) -> bool {
        self.full.load(Ordering::Relaxed)
    }

    pub fn is_throttled(&self) -> bool {
        self.throttled.load(Ordering::Relaxed)
    }

    pub fn set_full(&self, full: bool) {
        self.full.store(full, Ordering::Relaxed);
        self.lanes[Lane::CatchUp as usize].credited.notify_one();
    }

    pub fn credit(&self, lane: Lane, bytes: usize) {
        self.lanes[lane as usize].in_flight.fetch_sub(bytes, Ordering::Relaxed);
        self.lanes[lane as usize].credited.notify_one();
    }

    pub fn push(&self, lane: Lane, push: &Push, batches: &[Batch]) {
        self.lanes[lane as usize].in_flight.fetch_add(batches.size(), Ordering::Relaxed);
        self.outbox(lane).send(push, batches);
    }

    pub fn outbox(&self, lane: Lane) -> &Outbox {
        &self.lanes[lane as usize].outbox
    }

    pub fn ask_for_catch_up(&self, partition: PartitionId, session: Session) {
        _ = self.catch_up.send((partition, session));
    }
}

/// Keeps a link to one run of one broker, until it is dropped.
pub async fn maintain(replicas: Arc<Replicas>, handshake: Handshake, address: String, to: Replication) {
    let follower = to.follower;
    loop {
        let dial = || handshake.dial(&address, Purpose::Replication(to));
        match futures::future::try_join(dial(), dial()).await {
            Err(error) => debug!("cannot reach broker {follower} at {address}: {error}"),
            Ok((live, bulk)) => {
                let (link, requests) = Link::new(to.follower_epoch);
                let run = |stream, lane| {
                    let (replicas, link) = (&*replicas, &*link);
                    let receive = move |frame| receive(replicas, follower, link, lane, frame);
                    channel::run(stream, link.outbox(lane), MAX_ANSWER_BYTES, receive)
                };
                let _linked = replicas.link(follower, link.clone());
                tokio::select! {
                    biased;
                    error = run(live, Lane::Live) => info!("lost the link to broker {follower}: {error}"),
                    error = run(bulk, Lane::CatchUp) => info!("lost the link to broker {follower}: {error}"),
                    () = catch_up(&replicas, follower, &link, requests) => {}
                }
            }
        }
        sleep(REDIAL).await;
    }
}

fn receive(replicas: &Replicas, from: NodeId, link: &Link, lane: Lane, frame: bytes::Bytes) -> io::Result<()> {
    match channel::decode(frame)?.0 {
        Answer::Credit(bytes) => link.credit(lane, bytes),
        Answer::Throttled(_) if lane == Lane::Live => {}
        Answer::Throttled(throttled) => link.throttled.store(throttled, Ordering::Relaxed),
        // Both lanes say the same.
        Answer::Full(_) if lane == Lane::CatchUp => {}
        Answer::Full(full) => {
            link.set_full(full);
            for replica in replicas.all() {
                replica.lead(|leader, log| leader.follower(from).map(|follower| follower.start_over(log)));
            }
        }
        Answer::Report { partition, session, report } => {
            if let Some(replica) = replicas.get(partition) {
                replica.lead(|leader, log| leader.receive(log, from, session, report));
            }
        }
    }
    Ok(())
}

/// Reads for each partition in turn, outside its lock, as fast as the follower gives credit.
async fn catch_up(
    replicas: &Replicas,
    follower: NodeId,
    link: &Arc<Link>,
    mut requests: mpsc::UnboundedReceiver<(PartitionId, Session)>,
) {
    while let Some((partition, session)) = requests.recv().await {
        while !link.has_credit(Lane::CatchUp) {
            link.lanes[Lane::CatchUp as usize].credited.notified().await;
        }
        let Some(replica) = replicas.get(partition) else { continue };
        let throttle = Sending::of(replicas, &replica, partition.index, follower, link);
        if throttle.must_wait() {
            let link = link.clone();
            tokio::spawn(sleep(throttle::POLL).map(move |()| link.ask_for_catch_up(partition, session)));
            continue;
        }
        let next = |gathered: &[Batch]| {
            replica.lead(|leader, log| leader.follower(follower)?.catch_up_read(log, session, gathered)).flatten()
        };
        let gathered = gather(next).await;
        throttle.count(gathered.as_ref().map_or(0, |batches| batches.size()));
        let deliver = move |batches: Vec<Batch>| {
            replica.lead(|leader, log| leader.follower(follower).map(|to| to.catch_up_with(log, session, &batches)));
        };
        match gathered {
            Ok(batches) => deliver(batches),
            Err(ReadError::Changed) => deliver(Vec::new()),
            Err(cause) => {
                debug!("broker {follower} cannot catch up on {partition}: {cause}");
                tokio::spawn(sleep(RETRY_READ).map(move |()| deliver(Vec::new())));
            }
        }
    }
}

/// Reads on until `next` has no more, since one read stops where its segment ends or the cache begins.
pub(super) async fn gather(mut next: impl FnMut(&[Batch]) -> Option<Read>) -> Result<Vec<Batch>, ReadError> {
    let mut gathered = Vec::new();
    loop {
        let read = match next(&gathered) {
            None => break,
            Some(Read::Ready(batches)) => Ok(batches),
            Some(Read::Disk(read)) => read.await,
        };
        match read {
            Ok(batches) if !batches.is_empty() => gathered.extend(batches),
            Err(cause) if gathered.is_empty() => return Err(cause),
            _ => break,
        }
    }
    Ok(gathered)
}
