//! Offsets inside transactions, and the stored forms of both.

use logboom_storage::{Outcome, Timestamp, codec};
use uuid::Uuid;

use super::*;
use crate::cluster::Record;

const PARTITION: PartitionId = PartitionId { topic: TopicId(Uuid::from_u128(7)), index: 0 };
const GROUP: &str = "g";

/// Producer `n` has the transactional id `"n"`.
fn event(producer: i64, event: TransactionEvent) -> CoordinationRecord {
    CoordinationRecord::Transaction { id: producer.to_string().into(), at: Timestamp(5), event }
}

fn init(id: i64) -> CoordinationRecord {
    event(id, TransactionEvent::Initialized { producer: Producer { id, epoch: 0 }, previous: None, timeout_ms: 9 })
}

fn begin(producer: i64) -> CoordinationRecord {
    event(producer, TransactionEvent::Added(vec![PARTITION]))
}

fn end(producer: i64, outcome: Outcome) -> CoordinationRecord {
    event(producer, TransactionEvent::Ended { cause: EndCause::Requested(outcome), successor: None })
}

fn offsets(offset: i64) -> Vec<(PartitionId, CommittedOffset)> {
    vec![(
        PARTITION,
        CommittedOffset { offset: Offset(offset), leader_epoch: None, metadata: "".into(), expires: None },
    )]
}

/// In the producer's first transaction.
fn pending(producer_id: i64, offset: i64) -> CoordinationRecord {
    let within =
        InTransaction { id: producer_id.to_string().into(), producer_id, serial: Serial { epoch: 0, number: 1 } };
    CoordinationRecord::OffsetsPending { group: GROUP.into(), within, offsets: offsets(offset) }
}

/// Replays these while producers 1 and 2 are each in a transaction, with a snapshot after every one.
fn replay(records: &[CoordinationRecord]) -> Coordination {
    let (mut state, mut image) = (Coordination::default(), Image::default());
    image.replay(&Record::TopicCreated { id: PARTITION.topic, name: "t".into() });
    for record in [init(1), begin(1), init(2), begin(2)].iter().chain(records) {
        let key = if let CoordinationRecord::Transaction { id, .. } = record { id } else { GROUP };
        state.replay(Slot::of(key), record, &image);
        let mut restored = Coordination::default();
        state.snapshot().for_each(|part| restored.restore(codec::decode(&codec::encode(&part)).unwrap()));
        assert_eq!(restored, state);
    }
    state
}

/// The group's offset afterwards, and whether it is stable.
fn offset_after(records: &[CoordinationRecord]) -> (Option<i64>, bool) {
    let state = replay(records);
    let stored = state.slot(Slot::of(GROUP)).group(GROUP).and_then(|group| group.offset(PARTITION));
    (stored.map(|stored| stored.committed.offset.0), !state.pending().contains(&GROUP.into(), PARTITION))
}

#[test]
fn the_record_of_the_decision_applies_or_clears_the_offsets() {
    assert_eq!(offset_after(&[pending(1, 10), end(2, Outcome::Commit)]), (None, false));
    assert_eq!(offset_after(&[pending(1, 10), pending(1, 11), end(1, Outcome::Commit)]), (Some(11), true));
    assert_eq!(offset_after(&[pending(1, 10), end(1, Outcome::Abort)]), (None, true));
}

#[test]
fn offsets_that_land_after_their_transaction_are_dropped() {
    assert_eq!(offset_after(&[end(1, Outcome::Abort), pending(1, 10)]), (None, true));
    assert_eq!(
        offset_after(&[end(1, Outcome::Abort), begin(1), pending(1, 10), end(1, Outcome::Commit)]),
        (None, true)
    );
}

#[test]
fn the_commit_that_was_made_last_stands_whichever_ends_last() {
    let plain = CoordinationRecord::OffsetsCommitted { group: GROUP.into(), at: Timestamp(5), offsets: offsets(20) };
    assert_eq!(offset_after(&[pending(1, 10), plain.clone()]), (Some(20), false));
    assert_eq!(offset_after(&[pending(1, 10), plain, end(1, Outcome::Commit)]), (Some(20), true));
    for (first, second) in [(1, 2), (2, 1)] {
        let records = [pending(1, 10), pending(2, 20), end(first, Outcome::Commit), end(second, Outcome::Commit)];
        assert_eq!(offset_after(&records), (Some(20), true));
    }
}

#[test]
fn a_deleted_group_takes_its_pending_offsets_along() {
    let delete = CoordinationRecord::GroupDeleted { group: GROUP.into(), at: Timestamp(5) };
    assert_eq!(offset_after(&[pending(1, 10), delete, end(1, Outcome::Commit)]), (None, true));
}

#[test]
fn stored_forms_do_not_change() {
    let fenced = TransactionEvent::Ended { cause: EndCause::Fenced, successor: Some(Producer { id: 2, epoch: 1 }) };
    let records = [pending(1, 10), event(2, fenced)];
    let state = replay(&records);
    let parts = state.snapshot().filter(|part| !matches!(part, CoordinationSnapshotRecord::Progress { .. }));
    let others = [init(1), begin(1), event(1, TransactionEvent::Marked), event(1, TransactionEvent::Expired)];
    let forms: String = records
        .iter()
        .chain(&others)
        .map(super::tests::hex)
        .chain(parts.map(|part| super::tests::hex(&part)))
        .collect();
    assert_eq!(forms, include_str!("transactions.hex"), "{forms}");
}
