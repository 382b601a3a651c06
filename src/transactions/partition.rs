//! What a partition's leader checks and writes for a transaction. Each of these runs under the partition's lock.

use kafka_protocol::ResponseError;
use logboom_raft::coordination::{Producer, Serial};
use logboom_storage::{Log, Marker, MarkerSource, Offset, Outcome, SequenceError, Timestamp};

use crate::replication::{AppendError, Leader, Wait};

/// A transaction that has batches in a log, and no marker.
#[derive(Clone, Copy, Debug)]
pub struct Open {
    pub writer: Producer,
    start: Offset,
}

pub(super) fn open_transactions(log: &Log) -> Vec<Open> {
    let open = log.producers().filter_map(|producer| {
        Some(Open { writer: Producer { id: producer.id, epoch: producer.epoch }, start: producer.transaction_start? })
    });
    open.collect()
}

/// Whether the log holds the transaction's marker, or a later one.
pub(super) fn has_ended(log: &Log, producer_id: i64, serial: Serial) -> bool {
    log.producer(producer_id).and_then(|known| known.last_marker).is_some_and(|(_, last)| Serial::of(last) >= serial)
}

/// The last word on a batch that was admitted to transaction `serial`.
pub fn check(log: &Log, producer_id: i64, serial: Serial) -> Result<(), ResponseError> {
    let Some(known) = log.producer(producer_id) else { return Ok(()) };
    if known.epoch > serial.epoch {
        Err(ResponseError::InvalidProducerEpoch)
    } else if has_ended(log, producer_id, serial) {
        Err(ResponseError::TransactionAbortable)
    } else if known.epoch < serial.epoch && known.transaction_start.is_some() {
        // An orphan, which is about to be ended. Until then the batch would become part of it.
        Err(ResponseError::ConcurrentTransactions)
    } else {
        Ok(())
    }
}

/// Appends the marker unless it is there, or has been overtaken. There is a wait unless it is committed.
pub(super) fn mark(
    leader: &mut Leader,
    log: &mut Log,
    marker: Marker,
    now: Timestamp,
) -> Result<Option<Wait>, AppendError> {
    match leader.append_marker(log, marker, MarkerSource::Coordinator, now) {
        Err(AppendError::Sequence(SequenceError::StaleEpoch { .. } | SequenceError::StaleMarker { .. })) => Ok(None),
        appended => appended,
    }
}

/// Ends a transaction if it is still open, and says whether it was. With no `marker` known for it, it is aborted.
pub(super) fn end(
    leader: &mut Leader,
    log: &mut Log,
    Open { writer, start }: Open,
    marker: Option<Marker>,
    now: Timestamp,
) -> Result<bool, AppendError> {
    if log.producer(writer.id).and_then(|known| known.transaction_start) != Some(start) {
        return Ok(false);
    }
    let abort =
        Marker { producer_id: writer.id, producer_epoch: writer.epoch, outcome: Outcome::Abort, coordinator_epoch: 0 };
    match marker {
        Some(marker) => mark(leader, log, marker, now)?,
        // An operator's abort takes no number from the producer's later transactions.
        None => leader.append_marker(log, abort, MarkerSource::Operator, now)?,
    };
    Ok(true)
}
