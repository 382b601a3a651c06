//! The order of writes, of reads, and of end offsets.

use std::collections::BTreeMap;

use super::index::{Index, Sending};
use super::log::{Log, acknowledged, from_offset};
use super::{Invariant, Violation};
use crate::chaos::history::{Acks, Call, Isolation, Name, Op, Record};

pub fn writes(index: &Index, invariant: &mut Invariant) {
    for (partition, log) in &index.logs {
        // Of the records at lower offsets, the one that was sent last: by anyone, and by each idempotent producer.
        let mut newest: Option<(Record, Sending)> = None;
        let mut newest_of = BTreeMap::<&Name, (Record, Sending)>::new();
        for &record in log.lineage() {
            let Some(this) = index.sending(record.value) else { continue };
            // A duplicate may land anywhere, so only the copy that was acknowledged is held to an order.
            if this.offset() == Some(record.offset) {
                let turn = |sending: &Sending| (sending.call.start, sending.place);
                let own = this.sent.idempotent.then(|| newest_of.insert(&this.call.client, (record, this))).flatten();
                let own = own.filter(|(_, other)| turn(other) > turn(&this));
                let any = newest.filter(|(_, other)| this.sent.acks == Acks::All && this.call.end < other.call.start);
                invariant.refute(own.or(any).map(|(ahead, other)| {
                    let Record { offset, value } = record;
                    let summary = format!(
                        "{partition}: {value} is at offset {offset}, behind {} at {}, which was sent later",
                        ahead.value, ahead.offset
                    );
                    Violation::new(summary).with(this.call).with(other.call)
                }));
            }
            newest = newest.into_iter().chain([(record, this)]).max_by_key(|(_, sending)| sending.call.start);
        }
    }
}

pub fn reads(index: &Index, invariant: &mut Invariant) {
    for log in index.logs.values().filter(|log| !log.topic.may_lose) {
        // Where each client goes on reading, and the call that took it there.
        let mut positions = BTreeMap::<&Name, Option<(i64, &Call)>>::new();
        for &call in log.calls.iter().filter(|call| call.is_ok()) {
            let position = positions.entry(&call.client).or_default();
            match &call.op {
                Op::Seek { offset, .. } => *position = offset.map(|offset| (offset, call)),
                Op::Join { .. } => *position = None,
                Op::Poll(poll) => {
                    *position = poll.from.map(|from| (from, call)).or(*position);
                    for record in &poll.records {
                        let step = position.replace((record.offset + 1, call)).and_then(|(expected, before)| {
                            Some(misstep(index, log, poll.isolation, expected, record.offset)?.with(before).with(call))
                        });
                        invariant.refute(step);
                    }
                }
                _ => {}
            }
        }
        groups_skip_nothing(index, log, invariant);
    }
    // Even a log that may have been cut back is in order.
    for log in index.logs.values() {
        for &read in &log.finals {
            let wrong = read.records.windows(2).find(|pair| pair[0].offset >= pair[1].offset);
            invariant.refute(wrong.and_then(|pair| {
                Some(misstep(index, log, read.isolation, pair[0].offset + 1, pair[1].offset)?.with(read))
            }));
        }
    }
}

/// A group may read a record again, but between them its members must read every one.
fn groups_skip_nothing(index: &Index, log: &Log, invariant: &mut Invariant) {
    let polls = log.polls().filter_map(|(call, poll)| {
        Some((poll.group.as_ref()?, poll.records.first()?.offset, poll.records.last()?.offset, call, poll.isolation))
    });
    let mut polls: Vec<_> = polls.collect();
    polls.sort_by_key(|&(group, first, ..)| (group, first));
    let mut reached = BTreeMap::<&Name, (i64, &Call)>::new();
    for (group, first, last, call, isolation) in polls {
        let (expected, before) = reached.entry(group).or_insert((first, call));
        let skip = misstep(index, log, isolation, *expected, first.max(*expected));
        invariant.refute(skip.map(|violation| violation.with(*before).with(call)));
        if last >= *expected {
            (*expected, *before) = (last + 1, call);
        }
    }
}

/// What is wrong with getting the record at `offset`, for a reader that has come as far as `expected`.
fn misstep(index: &Index, log: &Log, isolation: Isolation, expected: i64, offset: i64) -> Option<Violation> {
    let partition = log.partition;
    if offset <= expected {
        let summary = || format!("{partition}: a reader had reached offset {expected}, and was given {offset}");
        return (offset < expected).then(|| Violation::new(summary()));
    }
    // Whatever retention has taken from any replica may have been gone from the leader then.
    let start = log.finals.iter().map(|read| read.log_start).fold(expected, i64::max);
    let last = log.final_read(isolation)?;
    let mut passed = from_offset(last, start).iter().take_while(|record| record.offset < offset);
    // The replica that was read may have compacted further than the one that gave the final read.
    let skipped = passed.find(|record| !log.topic.compacted || index.live[partition].binary_search(record).is_ok())?;
    let summary = format!("{partition}: a reader skipped offset {}, and was given {offset}", skipped.offset);
    Some(Violation::new(summary).with(last))
}

pub fn ends(index: &Index, invariant: &mut Invariant) {
    for (partition, log) in index.logs.iter().filter(|(_, log)| !log.topic.may_lose) {
        for level in [Isolation::ReadUncommitted, Isolation::ReadCommitted] {
            let mut reached: Vec<_> =
                log.calls.iter().filter_map(|&call| Some((call, proven_end(log, call, level)?))).collect();
            reached.sort_by_key(|(call, _)| call.end);
            let (mut reached, mut highest) = (reached.into_iter().peekable(), None::<(&Call, i64)>);
            for &call in log.calls.iter().filter(|call| call.is_ok()) {
                let Op::EndOffset { isolation, offset, .. } = call.op else { continue };
                if isolation != level {
                    continue;
                }
                while let Some(earlier) = reached.next_if(|(earlier, _)| earlier.end < call.start) {
                    highest = highest.filter(|(_, end)| *end >= earlier.1).or(Some(earlier));
                }
                invariant.refute(highest.filter(|(_, end)| *end > offset).map(|(earlier, end)| {
                    let summary = format!("{partition} had reached offset {end}, and was then said to end at {offset}");
                    Violation::new(summary).with(earlier).with(call)
                }));
            }
        }
    }
}

/// How far a call shows the log to have come, as seen at this isolation level.
fn proven_end(log: &Log, call: &Call, level: Isolation) -> Option<i64> {
    let sees_all = log.alike(level, Isolation::ReadUncommitted);
    match &call.op {
        _ if !call.is_ok() => None,
        Op::EndOffset { isolation, offset, .. } if log.alike(level, *isolation) => Some(*offset),
        Op::Produce(sent) if sees_all => acknowledged(call, sent).last().map(|record| record.offset + 1),
        Op::Poll(poll) if sees_all => poll.records.last().map(|record| record.offset + 1),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use crate::chaos::check::example::*;

    const LOG: &[(i64, Value)] = &[(0, 1), (1, 2), (5, 3)];

    fn written() -> Example {
        Example::default().send("p", 1, At(0)).send("p", 2, At(1)).send("p", 3, At(5))
    }

    #[test]
    fn overlapping_sends_are_ordered_only_within_an_idempotent_producer() {
        let swapped = |second| Example::default().send("p", 1, At(1)).lasting().send(second, 2, At(0));
        swapped("q").ends(&[(0, 2), (1, 1)]).is_legal();
        swapped("p").ends(&[(0, 2), (1, 1)]).breaks("write-order");
        swapped("p").edit_send(|sent| sent.idempotent = false).ends(&[(0, 2), (1, 1)]).is_legal();
    }

    #[test]
    fn a_later_send_never_lands_before_an_acknowledged_one() {
        Example::default().send("p", 1, At(1)).send("q", 2, Unknown).ends(&[(0, 2), (1, 1)]).breaks("write-order");
        Example::default().send("q", 2, Unknown).send("p", 1, At(0)).ends(&[(0, 1), (1, 2)]).is_legal();
    }

    #[test]
    fn a_consumer_may_cross_a_gap_but_not_a_record() {
        written().poll("c", &LOG[..2]).poll("c", &LOG[2..]).ends(LOG).is_legal();
        written().poll("c", &LOG[..1]).poll("c", &LOG[2..]).ends(LOG).breaks("read-order");
        written().poll("c", &[LOG[0], LOG[2]]).ends(LOG).breaks("read-order");
        written().poll("c", &LOG[1..]).edit_poll(|poll| poll.from = Some(0)).ends(LOG).breaks("read-order");
    }

    #[test]
    fn a_consumer_of_a_compacted_topic_may_cross_only_what_was_overwritten() {
        let keyed = |example: Example, key| example.edit_send(|sent| sent.key = Some(key));
        let first = keyed(Example::default().topic(|it| it.compacted = true).send("p", 1, At(0)), 7);
        let all = keyed(keyed(first.send("p", 2, At(1)), 8).send("p", 3, At(5)), 7);
        let read = |records| all.poll("c", records).edit_poll(|poll| poll.from = Some(0)).ends(LOG);
        read(&LOG[1..]).is_legal();
        read(&LOG[2..]).breaks("read-order");
    }

    #[test]
    fn a_consumer_goes_back_only_after_a_seek_or_a_rebalance() {
        let read = written().poll("c", LOG);
        read.poll("c", LOG).ends(LOG).breaks("read-order");
        read.call("c", Op::Seek { partition: read.partition.clone(), offset: Some(0) })
            .poll("c", LOG)
            .ends(LOG)
            .is_legal();
        read.join("c", 2).poll("c", LOG).ends(LOG).is_legal();
    }

    #[test]
    fn a_group_skips_nothing_between_its_members() {
        let in_group = |poll: &mut Poll| poll.group = Some("g".into());
        let first = written().poll("c", &LOG[..1]).edit_poll(in_group);
        first.poll("d", LOG).edit_poll(in_group).ends(LOG).is_legal();
        first.poll("d", &LOG[2..]).edit_poll(in_group).ends(LOG).breaks("read-order");
    }

    #[test]
    fn an_end_offset_covers_what_ended_before_it_was_asked_for() {
        let end = |example: Example, offset| {
            let (partition, isolation) = (example.partition.clone(), Isolation::ReadUncommitted);
            example.call("e", Op::EndOffset { partition, isolation, offset })
        };
        end(written(), 6).ends(LOG).is_legal();
        end(written(), 5).ends(LOG).breaks("fresh-end-offset");
        end(written().lasting(), 5).ends(LOG).is_legal();
        end(written().lasting().poll("c", LOG), 5).ends(LOG).breaks("fresh-end-offset");
        end(end(written(), 7), 6).ends(LOG).breaks("fresh-end-offset");
    }

    #[test]
    fn an_open_transaction_holds_back_only_the_stable_end() {
        let end = |isolation| {
            let open = Example::default().send_in(7, 1, 0);
            let asked = open.call("e", Op::EndOffset { partition: open.partition.clone(), isolation, offset: 0 });
            asked.ends(&[(0, 1)]).ends_committed(&[])
        };
        end(Isolation::ReadCommitted).is_legal();
        end(Isolation::ReadUncommitted).breaks("fresh-end-offset");
    }

    #[test]
    fn a_final_read_rises_even_if_the_log_may_have_been_cut_back() {
        let lossy = Example::default().topic(|it| it.may_lose = true).send("p", 1, Unknown).send("p", 2, At(5));
        lossy.ends(&[(0, 1), (5, 2)]).is_legal();
        lossy.ends(&[(6, 1), (5, 2)]).breaks("read-order");
    }
}
