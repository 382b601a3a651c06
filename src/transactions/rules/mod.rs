//! What the coordinator does about each request. No I/O and no clock: a request and the id's state go in, and at
//! most one event comes out.

#[cfg(test)]
mod tests;

use kafka_protocol::ResponseError;
use logboom_raft::coordination::{EndCause, Ending, Producer, Serial, Transaction, TransactionEvent};
use logboom_storage::{Marker, Outcome, PartitionId, Timestamp};

/// The greatest epoch that a client is given. The one above it is kept for the markers that fence that client.
const LAST_EPOCH: i16 = i16::MAX - 1;

/// Each request's version says which protocol it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Clients add partitions themselves, and keep their epoch from one transaction to the next.
    Older,
    /// A write adds its partition, and every end bumps the epoch.
    Kip890,
}

impl Protocol {
    pub fn of(version: i16, first_with_kip_890: i16) -> Protocol {
        if version < first_with_kip_890 { Protocol::Older } else { Protocol::Kip890 }
    }
}

#[derive(Clone, Debug)]
pub enum Request {
    /// A client that `holds` an epoch wants the next. Any other is a new producer, and fences the last.
    Init {
        holds: Option<Producer>,
        timeout_ms: i32,
    },
    Add {
        from: Producer,
        partitions: Vec<PartitionId>,
    },
    End {
        from: Producer,
        outcome: Outcome,
        protocol: Protocol,
    },
    /// The coordinator's own: abort the transaction if it is overdue.
    TimeOut,
}

/// Why a request is not granted. All but a refusal are followed by deciding again.
#[derive(Debug, PartialEq)]
pub enum Halt {
    Refused(ResponseError),
    MarkersInFlight,
    NeedsProducerId,
    /// This event must come first.
    After(TransactionEvent),
}

impl From<ResponseError> for Halt {
    fn from(error: ResponseError) -> Halt {
        Halt::Refused(error)
    }
}

/// A granted request has no event if it repeats one that was granted before.
pub type Verdict = Result<Option<TransactionEvent>, Halt>;

/// `spare_id` is an unused producer id, which is fetched only after [`Halt::NeedsProducerId`].
pub fn decide(known: Option<&Transaction>, request: &Request, now: Timestamp, spare_id: Option<i64>) -> Verdict {
    match (request, known) {
        (&Request::Init { holds, timeout_ms }, _) => {
            let producer = known.map_or_else(|| fresh(spare_id), |known| init(known, holds, spare_id))?;
            Ok(Some(TransactionEvent::Initialized { producer, previous: holds, timeout_ms }))
        }
        (_, None) => Err(ResponseError::InvalidProducerIdMapping.into()),
        (Request::Add { from, partitions }, Some(known)) => add(known, *from, partitions),
        (&Request::End { from, outcome, protocol: Protocol::Older }, Some(known)) => end_in_epoch(known, from, outcome),
        (&Request::End { from, outcome, .. }, Some(known)) => end_with_epoch(known, from, outcome, spare_id),
        (Request::TimeOut, Some(known)) => {
            is_overdue(known, now).then(|| end_and_bump(known, EndCause::TimedOut, spare_id)).transpose()
        }
    }
}

fn init(known: &Transaction, holds: Option<Producer>, spare_id: Option<i64>) -> Result<Producer, Halt> {
    let is_retry = holds.is_some() && holds == known.previous;
    if holds.is_some_and(|held| held != known.producer) && !is_retry {
        return Err(ResponseError::ProducerFenced.into());
    }
    if known.ongoing.is_some() {
        let cause = if holds.is_some() { EndCause::Requested(Outcome::Abort) } else { EndCause::Fenced };
        return Err(Halt::After(end_and_bump(known, cause, spare_id)?));
    }
    await_markers(known)?;
    if is_retry { Ok(known.producer) } else { successor(known.producer, spare_id) }
}

fn add(known: &Transaction, from: Producer, partitions: &[PartitionId]) -> Verdict {
    check_current(known, from)?;
    await_markers(known)?;
    let Some(ongoing) = &known.ongoing else {
        // With no number left for another transaction, the client must take a new epoch.
        known.begun.checked_add(1).ok_or(ResponseError::InvalidProducerEpoch)?;
        return Ok(Some(TransactionEvent::Added(partitions.to_vec())));
    };
    let new: Vec<_> = partitions.iter().copied().filter(|partition| !ongoing.contains(partition)).collect();
    Ok((!new.is_empty()).then_some(TransactionEvent::Added(new)))
}

/// In the older protocol a request that finds no ongoing transaction can only be a repeat.
fn end_in_epoch(known: &Transaction, from: Producer, outcome: Outcome) -> Verdict {
    check_current(known, from)?;
    if known.ongoing.is_none() {
        return repeat(known, outcome);
    }
    Ok(Some(TransactionEvent::Ended { cause: EndCause::Requested(outcome), successor: None }))
}

/// Under KIP-890 the epoch says which transaction a request is for.
fn end_with_epoch(known: &Transaction, from: Producer, outcome: Outcome, spare_id: Option<i64>) -> Verdict {
    if known.previous == Some(from) && known.last.as_ref().is_some_and(|last| last.writer == from) {
        return repeat(known, outcome);
    }
    check_current(known, from)?;
    // A client may abort without knowing whether any of its writes arrived. The bump shuts out those that are late.
    if known.ongoing.is_none() && outcome == Outcome::Commit {
        return Err(ResponseError::InvalidTxnState.into());
    }
    await_markers(known)?;
    end_and_bump(known, EndCause::Requested(outcome), spare_id).map(Some)
}

fn repeat(known: &Transaction, outcome: Outcome) -> Verdict {
    match known.last.as_ref().map(|last| last.cause) {
        Some(cause) if cause.outcome() == outcome => Ok(None),
        // Kafka Streams survives this error, and not the other (KAFKA-20785).
        Some(EndCause::TimedOut) => Err(ResponseError::ProducerFenced.into()),
        _ => Err(ResponseError::InvalidTxnState.into()),
    }
}

fn end_and_bump(known: &Transaction, cause: EndCause, spare_id: Option<i64>) -> Result<TransactionEvent, Halt> {
    Ok(TransactionEvent::Ended { cause, successor: Some(successor(known.producer, spare_id)?) })
}

fn successor(Producer { id, epoch }: Producer, spare_id: Option<i64>) -> Result<Producer, Halt> {
    if epoch < LAST_EPOCH { Ok(Producer { id, epoch: epoch + 1 }) } else { fresh(spare_id) }
}

fn fresh(spare_id: Option<i64>) -> Result<Producer, Halt> {
    spare_id.map(|id| Producer { id, epoch: 0 }).ok_or(Halt::NeedsProducerId)
}

fn await_markers(known: &Transaction) -> Result<(), Halt> {
    known.being_marked().map_or(Ok(()), |_| Err(Halt::MarkersInFlight))
}

fn check_current(known: &Transaction, from: Producer) -> Result<(), ResponseError> {
    if from == known.producer {
        Ok(())
    } else if from.id == known.producer.id || known.last.as_ref().is_some_and(|last| last.writer == from) {
        Err(ResponseError::ProducerFenced)
    } else {
        Err(ResponseError::InvalidProducerIdMapping)
    }
}

/// The ongoing transaction, if it is `from`'s and includes `partition`.
pub fn verify(known: Option<&Transaction>, from: Producer, partition: PartitionId) -> Result<Serial, ResponseError> {
    let known = known.ok_or(ResponseError::InvalidProducerIdMapping)?;
    check_current(known, from)?;
    let is_added = known.ongoing.as_ref().is_some_and(|partitions| partitions.contains(&partition));
    is_added.then(|| known.serial()).ok_or(ResponseError::TransactionAbortable)
}

pub fn is_overdue(known: &Transaction, now: Timestamp) -> bool {
    let age = known.started.map(|started| now.0.saturating_sub(started.0));
    known.ongoing.is_some() && age > Some(known.timeout_ms.into())
}

pub fn is_expired(known: &Transaction, now: Timestamp, expiration_ms: i64) -> bool {
    known.ongoing.is_none() && known.being_marked().is_none() && now.0.saturating_sub(known.updated.0) >= expiration_ms
}

/// What is to become of a transaction that a new leader finds open in its log.
#[derive(Debug, PartialEq)]
pub enum Fate {
    Ongoing,
    Decided(Marker),
    /// It ended, and nobody remembers how.
    Forgotten,
}

/// `known` is the transactional id that has or had `writer`'s producer id.
pub fn fate(known: Option<&Transaction>, writer: Producer, partition: PartitionId) -> Fate {
    if verify(known, writer, partition).is_ok() {
        return Fate::Ongoing;
    }
    // In the older protocol an epoch has many transactions, and the one in the log need not be the last.
    let is_alone_in_epoch = |last: &Ending| last.marker.coordinator_epoch <= 1;
    let last = known.and_then(|known| known.last.as_ref()).filter(|last| last.writer == writer);
    let last = last.filter(|last| last.unmarked.contains(&partition) || is_alone_in_epoch(last));
    last.map_or(Fate::Forgotten, |last| Fate::Decided(last.marker))
}

/// Kafka's names for the states of a transactional id. The last two are never seen from outside.
pub const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

pub fn state(known: &Transaction) -> &'static str {
    match known.last.as_ref().map(|last| (last.unmarked.is_empty(), last.marker.outcome)) {
        _ if known.ongoing.is_some() => "Ongoing",
        None => "Empty",
        Some((false, Outcome::Commit)) => "PrepareCommit",
        Some((false, Outcome::Abort)) => "PrepareAbort",
        Some((true, Outcome::Commit)) => "CompleteCommit",
        Some((true, Outcome::Abort)) => "CompleteAbort",
    }
}
