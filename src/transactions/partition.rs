//! What a partition's leader checks and writes for a transaction. Each of these runs under the partition's lock.

use kafka_protocol::ResponseError;
use logboom_raft::coordination::{Producer, Serial};
use logboom_storage::{Log, Marker, MarkerSource, Offset, Outcome, ProducerState, SequenceError, Timestamp};

use super::rules::Protocol;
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
pub(super) fn has_ended(known: Option<ProducerState>, serial: Serial) -> bool {
    known.and_then(|known| known.last_marker).is_some_and(|(_, last)| Serial::of(last) >= serial)
}

/// The last word on a batch that was admitted to transaction `serial`. `known` is its producer in the log.
pub fn check(
    known: Option<ProducerState>,
    serial: Serial,
    protocol: Protocol,
    sequence: i32,
) -> Result<(), ResponseError> {
    Err(match known {
        // Each transaction starts at 0, even where the log would let a producer that it may have forgotten go on.
        None if protocol == Protocol::Kip890 && sequence != 0 => ResponseError::OutOfOrderSequenceNumber,
        Some(known) if known.epoch > serial.epoch => ResponseError::InvalidProducerEpoch,
        _ if has_ended(known, serial) => ResponseError::TransactionAbortable,
        // An orphan, which is about to be ended. Until then the batch would become part of it.
        Some(known) if known.epoch < serial.epoch && known.transaction_start.is_some() => {
            ResponseError::ConcurrentTransactions
        }
        _ => return Ok(()),
    })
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
    let (producer_id, producer_epoch) = (writer.id, writer.epoch);
    let abort = Marker { producer_id, producer_epoch, outcome: Outcome::Abort, coordinator_epoch: i32::MAX };
    match marker {
        Some(marker) => mark(leader, log, marker, now)?,
        // It passes for later than any marker, and as an operator's it is then given the last one's number.
        None => leader.append_marker(log, abort, MarkerSource::Operator, now)?,
    };
    Ok(true)
}

#[cfg(test)]
mod tests {
    use ResponseError::*;

    use super::*;

    const SECOND: Serial = Serial { epoch: 4, number: 2 };

    /// A producer whose last marker has this epoch and number.
    fn marked(epoch: i16, number: i32) -> ProducerState {
        let marker =
            Marker { producer_id: 1, producer_epoch: epoch, outcome: Outcome::Abort, coordinator_epoch: number };
        ProducerState {
            id: 1,
            epoch,
            last_sequence: None,
            last_timestamp: Timestamp(0),
            last_batch: None,
            last_marker: Some((Offset(9), marker)),
            transaction_start: None,
        }
    }

    #[test]
    fn a_marker_between_admission_and_append_refuses_the_batch() {
        let after = |epoch, number| check(Some(marked(epoch, number)), SECOND, Protocol::Older, 0);
        assert_eq!([after(3, 7), after(4, 0), after(4, 1)], [Ok(()); 3]);
        assert_eq!([after(4, 2), after(4, 3)], [Err(TransactionAbortable); 2]);
        assert_eq!(after(5, 0), Err(InvalidProducerEpoch));
    }

    #[test]
    fn a_batch_waits_for_the_orphan_of_an_earlier_epoch_to_end() {
        let open = |epoch| Some(ProducerState { transaction_start: Some(Offset(10)), ..marked(epoch, 0) });
        let checks = [3, 4].map(|epoch| check(open(epoch), SECOND, Protocol::Kip890, 0));
        assert_eq!(checks, [Err(ConcurrentTransactions), Ok(())]);
    }

    #[test]
    fn under_kip_890_a_transactions_first_batch_is_not_overtaken() {
        let checks = [Protocol::Older, Protocol::Kip890].map(|protocol| check(None, SECOND, protocol, 5));
        assert_eq!(checks, [Ok(()), Err(OutOfOrderSequenceNumber)]);
    }
}
