//! Which records exist, and at which offsets.

use rustc_hash::FxHashMap;

use super::describe::through;
use super::index::Index;
use super::log::{Log, acknowledged, from_offset, lacks};
use super::{Invariant, Violation, compaction};
use crate::chaos::history::{Call, FinalRead, Isolation, Outcome, Record};

pub fn nothing_lost(index: &Index, invariant: &mut Invariant) {
    for log in index.logs.values() {
        if let Some(last) = log.complete_read(Isolation::ReadCommitted) {
            for (call, sent) in log.sends().filter(|(_, sent)| index.counts(sent.transaction)) {
                for record in acknowledged(call, sent) {
                    invariant.demand(!lacks(last, record), || lost(record, "acknowledged", call, last));
                }
            }
        }
        for (call, poll) in log.polls() {
            let Some(last) = log.complete_read(poll.isolation) else { continue };
            for &record in &poll.records {
                invariant.demand(!lacks(last, record), || lost(record, "read", call, last));
            }
        }
    }
}

pub fn lost(Record { offset, value }: Record, how: &str, call: &Call, last: &FinalRead) -> Violation {
    let (partition, instead) = (&last.partition, describe_at(last, offset));
    let summary = format!("{partition}: {value} was {how} at offset {offset}, where the final read has {instead}");
    Violation::new(summary).with(call).with(last)
}

fn describe_at(read: &FinalRead, offset: i64) -> String {
    let found = from_offset(read, offset).first().filter(|record| record.offset == offset);
    found.map_or("nothing".to_owned(), |record| record.value.to_string())
}

pub fn nothing_invented(index: &Index, invariant: &mut Invariant) {
    for (partition, log) in &index.logs {
        for &record @ Record { offset, value } in &log.known {
            let sending = index.sending(value);
            // A send that knows its topic only by name may reach any incarnation of it.
            let meant = sending.map(|sending| &sending.sent.partition);
            invariant.demand(
                meant.is_some_and(|it| (&it.topic, it.index) == (&partition.topic, partition.index)),
                || {
                    Violation::new(format!("{partition}: offset {offset} has {value}, which was never sent there"))
                        .with_all(sending.map(|sending| sending.call))
                        .with_all(log.witness(record))
                },
            );
        }
    }
}

pub fn offsets_agree(index: &Index, invariant: &mut Invariant) {
    for (partition, log) in &index.logs {
        for rivals in log.lineage().chunk_by(|a, b| a.offset == b.offset) {
            let (a, b) = (rivals[0], rivals[rivals.len() - 1]);
            invariant.demand(a == b, || {
                let summary = format!("{partition}: offset {} has both {} and {}", a.offset, a.value, b.value);
                Violation::new(summary).with_all(log.witness(a)).with_all(log.witness(b))
            });
        }
    }
}

pub fn no_duplicates(index: &Index, invariant: &mut Invariant) {
    for (partition, log) in &index.logs {
        let mut by_value = log.lineage().to_vec();
        by_value.sort_by_key(|record| record.value);
        for copies in by_value.chunk_by(|a, b| a.value == b.value) {
            let (a, b) = (copies[0], copies[copies.len() - 1]);
            let Some(sending) = index.sending(a.value).filter(|sending| sending.sent.idempotent) else { continue };
            invariant.demand(a == b, || {
                let summary = format!("{partition}: {} is at both offset {} and {}", a.value, a.offset, b.offset);
                Violation::new(summary).with(sending.call).with_all(log.witness(a)).with_all(log.witness(b))
            });
        }
    }
}

pub fn failed_stays_out(index: &Index, invariant: &mut Invariant) {
    let delivered: FxHashMap<_, _> = index.committed_reads().map(|(value, _, _, witness)| (value, witness)).collect();
    for (partition, log) in &index.logs {
        let failed = || log.sends().filter(|(call, _)| call.result == Outcome::Failed);
        let mut found: FxHashMap<_, _> = failed().flat_map(|(_, sent)| &sent.values).map(|&it| (it, None)).collect();
        for record in &log.known {
            found.entry(record.value).and_modify(|witness| *witness = log.witness(*record));
        }
        for (call, value) in failed().flat_map(|(call, sent)| sent.values.iter().map(move |value| (call, value))) {
            invariant.demand(found[value].is_none(), || {
                Violation::new(format!("{partition}: {value} was refused, and yet read"))
                    .with(call)
                    .with_all(found[value])
            });
        }
        for (call, sent) in log.sends() {
            let Some(abort) = index.fate(sent.transaction).and_then(|fate| fate.aborted()) else { continue };
            for value in &sent.values {
                invariant.demand(!delivered.contains_key(value), || {
                    let summary = format!("{partition}: {value} was aborted, and yet read under read_committed");
                    Violation::new(summary).with(call).with(abort).with(delivered[value])
                });
            }
        }
    }
}

pub fn replicas_agree(index: &Index, invariant: &mut Invariant) {
    for (partition, log) in &index.logs {
        for &read in &log.finals {
            let Some(model) = log.final_read(read.isolation).filter(|&model| !std::ptr::eq(model, read)) else {
                continue;
            };
            let difference = difference(index, log, model, read);
            invariant.demand(difference.is_none(), || {
                let offset = difference.unwrap_or_default();
                let [a, b] = [model, read].map(|read| format!("{} {}", describe_at(read, offset), through(read)));
                Violation::new(format!("{partition}: offset {offset} reads as {a}, and as {b}")).with(model).with(read)
            });
        }
    }
}

/// The first offset at which two final reads differ. Each replica removes old records at its own pace.
fn difference(index: &Index, log: &Log, a: &FinalRead, b: &FinalRead) -> Option<i64> {
    let [a, b] = [a, b].map(|read| from_offset(read, a.log_start.max(b.log_start)));
    let replayed = log.topic.compacted.then(|| [a, b].map(|records| compaction::replay(index, records)));
    let [a, b] = replayed.as_ref().map_or([a, b], |[a, b]| [a, b]);
    if let Some((a, b)) = a.iter().zip(b).find(|(a, b)| a != b) {
        return Some(a.offset.min(b.offset));
    }
    // A send that its client gave up on may arrive between one read and the next.
    let is_late = |record: &&Record| index.sending(record.value).is_some_and(|it| it.call.result == Outcome::Unknown);
    let beyond = a.iter().skip(b.len()).chain(b.iter().skip(a.len()));
    beyond.into_iter().find(|record| !is_late(record)).map(|record| record.offset)
}

#[cfg(test)]
mod tests {
    use crate::chaos::check::example::*;

    fn one_acknowledged() -> Example {
        Example::default().send("p", 1, At(0))
    }

    #[test]
    fn an_acknowledged_record_stays_and_an_unknown_one_may_or_may_not() {
        one_acknowledged().send("p", 2, At(1)).ends(&[(0, 1)]).breaks("nothing-lost");
        one_acknowledged().send("p", 2, Unknown).ends(&[(0, 1)]).is_legal();
        one_acknowledged().send("p", 2, Unknown).ends(&[(0, 1), (7, 2)]).is_legal();
    }

    #[test]
    fn a_deletion_excuses_a_loss_only_if_it_began_before_the_read() {
        one_acknowledged().delete_topic().ends(&[]).is_legal();
        one_acknowledged().ends(&[]).delete_topic().breaks("nothing-lost");
    }

    #[test]
    fn a_write_with_acks_one_may_be_lost_until_it_is_read() {
        let hasty = one_acknowledged().send("q", 2, At(1)).edit_send(|sent| sent.acks = Acks::Leader);
        hasty.send("p", 3, At(1)).ends(&[(0, 1), (1, 3)]).is_legal();
        hasty.poll("c", &[(0, 1), (1, 2)]).ends(&[(0, 1)]).breaks("nothing-lost");
    }

    #[test]
    fn a_topic_that_may_lose_records_must_still_not_invent_or_repeat_them() {
        let cut = one_acknowledged().topic(|it| it.may_lose = true).poll("c", &[(0, 1)]).send("p", 2, At(0));
        cut.ends(&[(0, 2)]).is_legal();
        cut.ends(&[(0, 2), (1, 9)]).breaks("nothing-invented");
        cut.ends(&[(0, 2), (1, 2)]).breaks("no-duplicates");
        cut.ends(&[(0, 2)]).replica(1, &[(0, 1)]).breaks("replicas-agree");
    }

    #[test]
    fn a_record_must_have_been_sent_to_its_partition() {
        one_acknowledged().ends(&[(0, 1), (1, 9)]).breaks("nothing-invented");
        let elsewhere = one_acknowledged().on("t-1").send("p", 2, Unknown).ends(&[]).on("t-0");
        elsewhere.ends(&[(0, 1), (1, 2)]).breaks("nothing-invented");
        elsewhere.ends(&[(0, 1)]).is_legal();
    }

    #[test]
    fn an_offset_has_one_value_even_after_retention_took_it() {
        let read_as = |value| {
            let example = one_acknowledged().topic(|it| it.retention_bytes = Some(0)).send("q", 2, Unknown);
            example.poll("c", &[(0, value)]).ends(&[]).edit_final(|read| read.log_start = 1)
        };
        read_as(1).is_legal();
        read_as(2).breaks("offsets-agree");
    }

    #[test]
    fn only_idempotence_rules_out_duplicates() {
        one_acknowledged().ends(&[(0, 1), (1, 1)]).breaks("no-duplicates");
        one_acknowledged().edit_send(|sent| sent.idempotent = false).ends(&[(0, 1), (1, 1)]).is_legal();
    }

    #[test]
    fn a_refused_record_is_never_read() {
        one_acknowledged().send("p", 2, Failed).ends(&[(0, 1), (1, 2)]).breaks("failed-stays-out");
        one_acknowledged().send("p", 2, Failed).ends(&[(0, 1)]).is_legal();
    }

    #[test]
    fn an_aborted_record_is_read_only_under_read_uncommitted() {
        let aborted = Example::default().send_in(7, 1, 0).end_transaction(7, false, Outcome::Ok).poll("c", &[(0, 1)]);
        aborted.ends(&[(0, 1)]).ends_committed(&[]).is_legal();
        aborted.ends(&[(0, 1)]).ends_committed(&[(0, 1)]).breaks("failed-stays-out");
    }

    #[test]
    fn replicas_may_differ_only_in_what_expired_or_came_late() {
        let ended = one_acknowledged().send("p", 2, At(1)).send("q", 3, Unknown).ends(&[(0, 1), (1, 2)]);
        ended.replica(1, &[(0, 1), (1, 2), (2, 3)]).is_legal();
        ended.replica(1, &[(0, 1)]).breaks("replicas-agree");
        ended.replica(1, &[(1, 2)]).breaks("replicas-agree");
        let expiring = ended.topic(|it| it.retention_bytes = Some(0));
        expiring.replica(1, &[(1, 2)]).edit_final(|read| read.log_start = 1).is_legal();
    }

    #[test]
    fn a_loss_is_explained_by_the_two_events_that_prove_it() {
        let verdict = one_acknowledged().send("p", 2, At(1)).ends(&[(0, 1)]).verdict();
        let expected = "\
nothing-lost: t-0: 2 was acknowledged at offset 1, where the final read has nothing
     2.000000 to 2.500000 s    p sends [2] to t-0 (acks=all, idempotent): ok at offset 1
     3.000000 s                final read of t-0 by a client from offset 0: 1 at offset 0
";
        assert!(verdict.to_string().ends_with(expected), "{verdict}");
    }
}
