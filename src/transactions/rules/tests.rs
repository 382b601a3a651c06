use std::sync::Arc;

use ResponseError::*;
use logboom_raft::coordination::SlotTransactions;
use logboom_storage::Outcome::{Abort, Commit};
use logboom_storage::TopicId;
use uuid::Uuid;

use super::Protocol::{Kip890, Older};
use super::*;

const TIMEOUT_MS: i32 = 1000;
const A: PartitionId = PartitionId { topic: TopicId(Uuid::from_u128(7)), index: 0 };
const B: PartitionId = PartitionId { index: 1, ..A };

/// One transactional id, whose every write lands at once.
#[derive(Default)]
struct Id {
    state: SlotTransactions,
    now: Timestamp,
    last_id: i64,
}

impl Id {
    /// With producer 1 at this epoch.
    fn at(epoch: i16) -> (Id, Producer) {
        let (mut id, producer) = (Id { last_id: 1, ..Id::default() }, Producer { id: 1, epoch });
        id.replay(TransactionEvent::Initialized { producer, previous: None, timeout_ms: TIMEOUT_MS });
        (id, producer)
    }

    fn known(&self) -> Option<&Transaction> {
        self.state.get("id").map(Arc::as_ref)
    }

    fn replay(&mut self, event: TransactionEvent) {
        self.state.replay(&"id".into(), self.now, &event);
    }

    /// A request that would be held gets `ConcurrentTransactions`.
    fn ask(&mut self, request: Request) -> Result<Producer, ResponseError> {
        let mut spare_id = None;
        loop {
            match decide(self.known(), &request, self.now, spare_id.take()) {
                Ok(event) => {
                    event.into_iter().for_each(|event| self.replay(event));
                    return Ok(self.known().unwrap().producer);
                }
                Err(Halt::Refused(error)) => return Err(error),
                Err(Halt::MarkersInFlight) => return Err(ConcurrentTransactions),
                Err(Halt::NeedsProducerId) => (self.last_id, spare_id) = (self.last_id + 1, Some(self.last_id + 1)),
                Err(Halt::After(event)) => self.replay(event),
            }
        }
    }

    fn init(&mut self, holds: Option<Producer>) -> Result<Producer, ResponseError> {
        self.ask(Request::Init { holds, timeout_ms: TIMEOUT_MS })
    }

    fn add(&mut self, from: Producer, partition: PartitionId) -> Result<(), ResponseError> {
        self.ask(Request::Add { from, partitions: vec![partition] }).map(drop)
    }

    fn end(&mut self, from: Producer, outcome: Outcome, protocol: Protocol) -> Result<Producer, ResponseError> {
        self.ask(Request::End { from, outcome, protocol })
    }

    fn time_out(&mut self) {
        self.now.0 += i64::from(TIMEOUT_MS) + 1;
        self.ask(Request::TimeOut).unwrap();
    }

    /// Finishes the markers that are on their way, and returns their epoch, number and outcome.
    fn mark(&mut self) -> (i16, i32, Outcome) {
        let marker = self.known().unwrap().being_marked().unwrap().marker;
        self.replay(TransactionEvent::Marked);
        (marker.producer_epoch, marker.coordinator_epoch, marker.outcome)
    }

    fn state(&self) -> &'static str {
        state(self.known().unwrap())
    }
}

fn producer(id: i64, epoch: i16) -> Producer {
    Producer { id, epoch }
}

#[test]
fn the_older_protocol_keeps_its_epoch_and_numbers_its_markers() {
    let (mut id, from) = Id::at(4);
    assert_eq!((id.state(), id.end(from, Abort, Older)), ("Empty", Err(InvalidTxnState)));
    for (number, outcome, other) in [(1, Commit, Abort), (2, Abort, Commit)] {
        id.add(from, A).unwrap();
        assert_eq!(id.end(from, outcome, Older), Ok(from));
        assert_eq!((id.end(from, outcome, Older), id.end(from, other, Older)), (Ok(from), Err(InvalidTxnState)));
        assert_eq!(id.add(from, A), Err(ConcurrentTransactions));
        assert_eq!(id.mark(), (4, number, outcome));
    }
    assert_eq!(id.state(), "CompleteAbort");
}

#[test]
fn under_kip_890_a_repeated_end_gets_the_recorded_result_and_a_late_one_ends_nothing() {
    let (mut id, first) = Id::at(4);
    id.add(first, A).unwrap();
    let second = id.end(first, Commit, Kip890).unwrap();
    assert_eq!((second, id.state()), (producer(1, 5), "PrepareCommit"));
    assert_eq!((id.end(first, Commit, Kip890), id.end(first, Abort, Kip890)), (Ok(second), Err(InvalidTxnState)));
    assert_eq!(id.mark(), (5, 0, Commit));
    assert_eq!((id.add(first, A), id.end(second, Commit, Kip890)), (Err(ProducerFenced), Err(InvalidTxnState)));

    id.add(second, A).unwrap();
    assert_eq!([Commit, Abort].map(|outcome| id.end(first, outcome, Kip890)), [Err(ProducerFenced); 2]);
    assert_eq!((id.init(Some(first)), id.state()), (Err(ProducerFenced), "Ongoing"));
}

#[test]
fn under_kip_890_an_abort_of_nothing_shuts_out_the_writes_that_are_late() {
    let (mut id, first) = Id::at(0);
    assert_eq!([(); 2].map(|()| id.end(first, Abort, Kip890)), [Ok(producer(1, 1)); 2]);
    assert_eq!((id.state(), id.add(first, A)), ("CompleteAbort", Err(ProducerFenced)));
}

#[test]
fn a_new_producer_aborts_what_the_last_left_and_gives_it_no_way_back() {
    let (mut id, zombie) = Id::at(0);
    id.add(zombie, A).unwrap();
    assert_eq!(id.init(None), Err(ConcurrentTransactions));
    assert_eq!((id.end(zombie, Abort, Kip890), id.init(Some(zombie))), (Err(ProducerFenced), Err(ProducerFenced)));
    assert_eq!(id.mark(), (1, 0, Abort));
    assert_eq!(id.init(None), Ok(producer(1, 2)));
    assert_eq!(verify(id.known(), zombie, A), Err(ProducerFenced));
}

#[test]
fn a_bump_of_the_epoch_is_safe_to_retry() {
    let (mut id, first) = Id::at(0);
    id.add(first, A).unwrap();
    assert_eq!((id.init(Some(first)), id.mark()), (Err(ConcurrentTransactions), (1, 0, Abort)));
    assert_eq!([(); 2].map(|()| id.init(Some(first))), [Ok(producer(1, 1)); 2]);
    assert_eq!([(); 2].map(|()| id.init(Some(producer(1, 1)))), [Ok(producer(1, 2)); 2]);
    assert_eq!((id.init(Some(first)), id.init(Some(producer(9, 2)))), (Err(ProducerFenced), Err(ProducerFenced)));

    let mut expired = Id::default();
    assert_eq!([(); 2].map(|()| expired.init(Some(producer(9, 3)))), [Ok(producer(1, 0)); 2]);
}

#[test]
fn a_timeout_aborts_and_bumps_and_its_producer_can_recover() {
    let (mut id, first) = Id::at(0);
    id.time_out();
    id.add(first, A).unwrap();
    assert_eq!((id.ask(Request::TimeOut), id.state()), (Ok(first), "Ongoing"));
    id.time_out();
    assert_eq!(id.mark(), (1, 0, Abort));
    assert_eq!(
        (id.end(first, Commit, Older), id.end(first, Commit, Kip890)),
        (Err(ProducerFenced), Err(ProducerFenced))
    );
    assert_eq!((id.end(first, Abort, Kip890), id.init(Some(first))), (Ok(producer(1, 1)), Ok(producer(1, 1))));
}

#[test]
fn an_exhausted_epoch_gives_way_to_a_new_producer_id_however_the_transaction_ends() {
    for (outcome, times_out) in [(Commit, false), (Abort, false), (Abort, true)] {
        let (mut id, last) = Id::at(LAST_EPOCH);
        id.add(last, A).unwrap();
        if times_out {
            id.time_out();
        }
        assert_eq!([(); 2].map(|()| id.end(last, outcome, Kip890)), [Ok(producer(2, 0)); 2]);
        assert_eq!(id.known().unwrap().being_marked().unwrap().marker.producer_id, 1);
        assert_eq!(id.mark(), (i16::MAX, 0, outcome));
        assert_eq!((id.add(last, A), id.add(producer(2, 0), A)), (Err(ProducerFenced), Ok(())));
    }
    let (mut id, last) = Id::at(LAST_EPOCH);
    assert_eq!([(); 2].map(|()| id.init(Some(last))), [Ok(producer(2, 0)); 2]);
}

#[test]
fn an_epoch_that_has_used_every_number_begins_no_more_transactions() {
    let (id, from) = Id::at(0);
    let known = Transaction { begun: i32::MAX, ..id.known().unwrap().clone() };
    let add = Request::Add { from, partitions: vec![A] };
    assert_eq!(decide(Some(&known), &add, id.now, None), Err(Halt::Refused(InvalidProducerEpoch)));
}

#[test]
fn an_id_expires_only_between_transactions() {
    let (mut id, from) = Id::at(0);
    let expired_at = |id: &Id| [99, 100].map(|now| is_expired(id.known().unwrap(), Timestamp(now), 100));
    id.add(from, A).unwrap();
    assert_eq!(expired_at(&id), [false, false]);
    id.end(from, Commit, Older).unwrap();
    assert_eq!(expired_at(&id), [false, false]);
    id.mark();
    assert_eq!(expired_at(&id), [false, true]);
}

#[test]
fn an_orphan_is_committed_only_if_it_is_certainly_the_transaction_that_was() {
    let outcome = |id: &Id, writer, partition| match fate(id.known(), writer, partition) {
        Fate::Ongoing => None,
        Fate::Decided(marker) => Some(marker.outcome),
        Fate::Forgotten => Some(Abort),
    };
    let (mut id, first) = Id::at(0);
    id.add(first, A).unwrap();
    assert_eq!(outcome(&id, first, A), None);
    let second = id.end(first, Commit, Kip890).unwrap();
    id.mark();
    id.add(second, A).unwrap();
    assert_eq!((outcome(&id, first, A), outcome(&id, second, A)), (Some(Commit), None));

    id.end(second, Abort, Older).unwrap();
    id.mark();
    id.add(second, B).unwrap();
    id.end(second, Commit, Older).unwrap();
    assert_eq!((outcome(&id, second, A), outcome(&id, second, B)), (Some(Abort), Some(Commit)));
    assert_eq!(fate(None, first, A), Fate::Forgotten);
}
