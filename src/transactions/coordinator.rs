//! Drives the rules for the slots that this broker owns.
//!
//! The owner decides on a copy of a slot's state to which it applies each event as it queues it, so that requests do
//! not wait for each other's writes. Every answer waits for a write, an empty one if need be. A slot's writes land in
//! order, and only while it is this broker's, so an answer never rests on what is uncommitted or out of date.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use kafka_protocol::ResponseError;
use logboom_raft::coordination::{CoordinationRecord, SlotTransactions, Transaction, TransactionEvent};
use logboom_raft::{Slot, SlotEpoch, WriteError};
use parking_lot::{MappedMutexGuard, MutexGuard};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{debug, info};

use super::rules::{self, Halt, Request};
use super::{ConnectionRank, PATIENCE, markers};
use crate::broker::Broker;
use crate::wire::MAX_STRING_BYTES;

/// A queued write. After an error it may still land.
type Written = Shared<BoxFuture<'static, Result<(), ResponseError>>>;

pub(super) struct OwnedSlot {
    slot: Slot,
    epoch: SlotEpoch,
    state: SlotTransactions,
    /// The ids that are marked in `state` alone. The sweep writes that down, unless their next event has said it.
    marked: BTreeSet<Arc<str>>,
    /// For each id with held requests. Dropping it wakes them, when its markers are done or the slot is lost.
    held: BTreeMap<Arc<str>, watch::Sender<()>>,
    /// The rank of the connection that each id's producer last used, in the older protocol.
    connections: BTreeMap<Arc<str>, u64>,
}

enum Step {
    Answer(Written, Result<Arc<Transaction>, ResponseError>),
    Hold(watch::Receiver<()>),
    FetchProducerId,
    Again,
}

/// Returns the id's state as the request left it, once that is committed.
///
/// A request in the older protocol names the `connection` that it came on.
pub async fn ask(
    broker: &Arc<Broker>,
    id: &str,
    request: Request,
    connection: Option<&ConnectionRank>,
) -> Result<Arc<Transaction>, ResponseError> {
    let (slot, id, deadline) = (slot_of(id)?, Arc::from(id), Instant::now() + PATIENCE);
    let mut spare_id = None;
    loop {
        let step = owned(broker, slot)?.step(broker, &id, &request, connection, spare_id.take())?;
        match step {
            Step::Answer(written, answer) => return landed(written, deadline).await.and(answer),
            // Kafka refuses at once, and the client sleeps for far longer than the markers take.
            Step::Hold(mut progress) => {
                _ = timeout_at(deadline, progress.changed()).await.map_err(|_| ResponseError::ConcurrentTransactions)?
            }
            Step::FetchProducerId => {
                spare_id = Some(broker.next_producer_id().await.ok_or(ResponseError::CoordinatorLoadInProgress)?)
            }
            Step::Again => {}
        }
    }
}

/// The transactional ids of a slot that this broker owns.
pub async fn read(broker: &Arc<Broker>, slot: Slot) -> Result<SlotTransactions, ResponseError> {
    let (written, state) = {
        let owned = owned(broker, slot)?;
        (owned.write(broker, None)?, owned.state.clone())
    };
    landed(written, Instant::now() + PATIENCE).await.map(|()| state)
}

pub fn slot_of(id: &str) -> Result<Slot, ResponseError> {
    (1..=MAX_STRING_BYTES).contains(&id.len()).then(|| Slot::of(id)).ok_or(ResponseError::InvalidRequest)
}

async fn landed(written: Written, deadline: Instant) -> Result<(), ResponseError> {
    timeout_at(deadline, written).await.unwrap_or(Err(ResponseError::CoordinatorNotAvailable))
}

/// Locks a slot that this broker owns, after taking it up or dropping it as the metadata says.
fn owned(broker: &Arc<Broker>, slot: Slot) -> Result<MappedMutexGuard<'_, OwnedSlot>, ResponseError> {
    let mut held = broker.transactions.slots[usize::from(slot.0)].lock();
    let epoch = broker.image().slot(slot).filter(|owner| owner.broker == broker.id).map(|owner| owner.epoch);
    if held.as_ref().map(|owned| owned.epoch) != epoch {
        *held = epoch.map(|epoch| OwnedSlot::load(broker, slot, epoch));
    }
    MutexGuard::try_map(held, Option::as_mut).map_err(|_| ResponseError::NotCoordinator)
}

impl OwnedSlot {
    fn load(broker: &Arc<Broker>, slot: Slot, epoch: SlotEpoch) -> OwnedSlot {
        let state = broker.quorum.coordination(|state| state.transactions(slot).clone());
        let (marked, held, connections) = Default::default();
        let owned = OwnedSlot { slot, epoch, state, marked, held, connections };
        owned.state.iter().for_each(|(id, _)| owned.send_markers(broker, id, None));
        owned
    }

    fn step(
        &mut self,
        broker: &Arc<Broker>,
        id: &Arc<str>,
        request: &Request,
        connection: Option<&ConnectionRank>,
        spare_id: Option<i64>,
    ) -> Result<Step, ResponseError> {
        let known = self.state.get(id).map(Arc::as_ref);
        if let (Request::Add { from, .. } | Request::End { from, .. }, Some(connection)) = (request, connection)
            && known.is_some_and(|known| known.producer == *from)
            && !broker.transactions.ranks.admit(connection, self.connections.entry(id.clone()).or_default())
        {
            debug!(name: "requests on superseded connections", "refused a request of {id:?} that may be late");
            return Err(ResponseError::ConcurrentTransactions);
        }
        Ok(match rules::decide(known, request, broker.now(), spare_id) {
            Ok(event) => {
                let written = match event {
                    Some(event) => self.record(broker, id, event)?,
                    None => self.write(broker, None)?,
                };
                Step::Answer(written, self.state.get(id).cloned().ok_or(ResponseError::InvalidProducerIdMapping))
            }
            Err(Halt::Refused(error)) => Step::Answer(self.write(broker, None)?, Err(error)),
            Err(Halt::MarkersInFlight) => Step::Hold(self.held.entry(id.clone()).or_default().subscribe()),
            Err(Halt::NeedsProducerId) => Step::FetchProducerId,
            Err(Halt::After(event)) => self.record(broker, id, event).map(|_| Step::Again)?,
        })
    }

    /// Queues an event, applies it here, and does what follows from it.
    fn record(
        &mut self,
        broker: &Arc<Broker>,
        id: &Arc<str>,
        event: TransactionEvent,
    ) -> Result<Written, ResponseError> {
        let at = broker.now();
        let record = CoordinationRecord::Transaction { id: id.clone(), at, event: event.clone() };
        let written = self.write(broker, Some(record))?;
        self.state.replay(id, at, &event);
        self.marked.remove(id);
        match event {
            TransactionEvent::Ended { .. } => self.send_markers(broker, id, Some(written.clone())),
            TransactionEvent::Initialized { .. } | TransactionEvent::Expired => _ = self.connections.remove(id),
            TransactionEvent::Added(_) | TransactionEvent::Marked => {}
        }
        Ok(written)
    }

    /// Fails if the write was not even queued.
    fn write(&self, broker: &Broker, record: Option<CoordinationRecord>) -> Result<Written, ResponseError> {
        let written = broker.quorum.write(self.slot, self.epoch, record.into_iter().collect()).map(|outcome| {
            outcome.map_err(|error| match error {
                WriteError::NotOwner => ResponseError::NotCoordinator,
                WriteError::Overloaded => ResponseError::CoordinatorNotAvailable,
            })
        });
        let written = written.boxed().shared();
        written.clone().now_or_never().transpose().map(|_| written)
    }

    /// Sends the markers that are due, if any, once the `decision` has landed. This outlives the request.
    fn send_markers(&self, broker: &Arc<Broker>, id: &Arc<str>, decision: Option<Written>) {
        let Some(ending) = self.state.get(id).and_then(|known| known.being_marked()).cloned() else { return };
        let (broker, id, slot, epoch) = (broker.clone(), id.clone(), self.slot, self.epoch);
        tokio::spawn(async move {
            if let Some(decision) = decision
                && decision.await.is_err()
            {
                return;
            }
            let still_owned = || owned(&broker, slot).ok().filter(|owned| owned.epoch == epoch);
            markers::deliver(&broker, ending, || still_owned().is_some()).await;
            if let Some(mut owned) = still_owned() {
                owned.state.replay(&id, broker.now(), &TransactionEvent::Marked);
                owned.held.remove(&id);
                owned.marked.insert(id);
            }
        });
    }

    fn sweep(&mut self, broker: &Arc<Broker>) -> Result<(), ResponseError> {
        let now = broker.now();
        for (id, known) in self.state.clone().iter() {
            if rules::is_overdue(known, now) {
                info!(name: "transactions timed out", "aborting the transaction of {id:?} after {} ms", known.timeout_ms);
                let (broker, id) = (broker.clone(), id.clone());
                tokio::spawn(async move { ask(&broker, &id, Request::TimeOut, None).await });
            } else if rules::is_expired(known, now, broker.config.transactions.id_expiration_ms) {
                debug!(name: "transactional ids expired", "forgetting {id:?}, which is out of use");
                self.record(broker, id, TransactionEvent::Expired).map(drop)?;
            } else if self.marked.contains(id) {
                self.record(broker, id, TransactionEvent::Marked).map(drop)?;
            }
        }
        Ok(())
    }
}

/// Takes up each slot as soon as it is given, so that its markers do not wait for a request.
pub(super) async fn follow_ownership(broker: Arc<Broker>) {
    let mut images = broker.images();
    loop {
        Slot::all().for_each(|slot| _ = owned(&broker, slot));
        if images.changed().await.is_err() {
            return;
        }
    }
}

/// Aborts overdue transactions, and forgets unused ids. What fails is left for the next round.
pub(super) async fn sweep(broker: Arc<Broker>) {
    loop {
        sleep(broker.config.transactions.check_interval).await;
        Slot::all().for_each(|slot| _ = owned(&broker, slot).and_then(|mut owned| owned.sweep(&broker)));
    }
}
