//! Transactions show only once committed, as a whole, and from one producer at a time. They may interleave.

use std::collections::{BTreeMap, BTreeSet};

use super::index::Index;
use super::log::{Witness, acknowledged, lacks};
use super::records::lost;
use super::{Invariant, Violation};
use crate::chaos::history::{Call, Isolation, Name, Op, Outcome, Partition, Record, Transaction, Value};

/// For each transaction, those whose values it read, and a poll that did.
type Sources<'h> = BTreeMap<Transaction, BTreeMap<Transaction, &'h Call>>;

pub fn no_early_reads(index: &Index, invariant: &mut Invariant) {
    let mut sources = Sources::new();
    for (value, writer, sending, witness) in index.committed_reads() {
        let fate = &index.transactions[&writer];
        // Reading what was aborted is another invariant's matter.
        let in_time = fate.commit.is_some_and(|commit| commit.start <= witness.end()) || fate.aborted().is_some();
        invariant.demand(in_time, || {
            let summary = format!("{value} was read under read_committed before transaction {writer} began to commit");
            Violation::new(summary).with(sending.call).with(witness).with_all(fate.commit)
        });
        if let Witness::Call(call @ Call { op: Op::Poll(poll), .. }) = witness
            && let Some(reader) = poll.transaction.filter(|&reader| reader != writer)
        {
            sources.entry(reader).or_default().insert(writer, call);
        }
    }
    if !sources.is_empty() {
        invariant.refute(cycle(sources).map(|(members, polls)| {
            Violation::new(format!("transactions {members:?} each read what the next one wrote")).with_all(polls)
        }));
    }
}

/// Walks from readers to writers, and drops each transaction that turns out to lead nowhere.
fn cycle(mut sources: Sources<'_>) -> Option<(Vec<Transaction>, Vec<&Call>)> {
    let mut path: Vec<(Transaction, &Call)> = Vec::new();
    let mut on_path = BTreeSet::new();
    let mut reader = *sources.keys().next()?;
    loop {
        match sources.get_mut(&reader).and_then(BTreeMap::pop_first) {
            Some((writer, poll)) => {
                path.push((reader, poll));
                on_path.insert(reader);
                if on_path.contains(&writer) {
                    return Some(path.into_iter().skip_while(|(member, _)| *member != writer).unzip());
                }
                reader = writer;
            }
            None => {
                sources.remove(&reader);
                reader = path.pop().map(|(reader, _)| reader).or_else(|| sources.keys().next().copied())?;
                on_path.remove(&reader);
            }
        }
    }
}

/// That the offsets of a transaction that shows have taken effect too is checked as `linear-commits`.
pub fn all_or_nothing(index: &Index, invariant: &mut Invariant) {
    for log in index.logs.values() {
        let Some(last) = log.complete_read(Isolation::ReadCommitted) else { continue };
        for (call, sent) in log.sends() {
            let Some(shown) = index.fate(sent.transaction).and_then(|fate| fate.shown) else { continue };
            for record in acknowledged(call, sent) {
                let how = "part of a transaction that took effect, and was";
                invariant.demand(!lacks(last, record), || lost(record, how, call, last).with(shown));
            }
        }
    }
}

pub fn zombies(index: &Index, invariant: &mut Invariant) {
    let relevant =
        |call: &&Call| matches!(call.op, Op::InitTransactions { .. } | Op::EndTransaction { commit: true, .. });
    let mut calls: Vec<_> = index.history.calls.iter().filter(relevant).collect();
    calls.sort_by_key(|call| call.start);
    let mut takers = BTreeMap::<&Name, Vec<&Call>>::new();
    let mut holding = BTreeMap::new();
    for call in calls {
        match &call.op {
            Op::InitTransactions { id } if call.is_ok() => {
                takers.entry(id).or_default().push(call);
                holding.insert(&call.client, (id, call));
            }
            // It is not known under which epoch the client goes on.
            Op::InitTransactions { .. } if call.result == Outcome::Unknown => drop(holding.remove(&call.client)),
            Op::EndTransaction { transaction, .. } => {
                let Some(&(id, own)) = holding.get(&call.client) else { continue };
                // A repeat may be told of a commit that was decided in time.
                let first = index.transactions[transaction].commit.is_none_or(|first| first.start >= call.start);
                let later = &takers[id][takers[id].partition_point(|taker| taker.start <= own.end)..];
                let Some(&heir) = later.iter().find(|taker| first && taker.end < call.start) else { continue };
                invariant.demand(!call.is_ok(), || {
                    let summary = format!("transaction {transaction} was committed after another producer took {id:?}");
                    Violation::new(summary).with(own).with(heir).with(call)
                });
            }
            _ => {}
        }
    }
}

/// From the first input that was copied to the last, each has one copy in each output topic.
pub fn exactly_once(index: &Index, invariant: &mut Invariant) {
    let mut copies = BTreeMap::<(&Partition, &Name), BTreeMap<Value, Vec<&Call>>>::new();
    for (output, log) in index.logs.iter().filter(|(_, log)| log.transactional) {
        for copy in log.known.iter().filter_map(|record| index.sending(record.value)) {
            if let Some(value) = copy.sent.copy_of.filter(|_| index.counts(copy.sent.transaction))
                && let Some(input) = index.sending(value)
            {
                copies
                    .entry((&input.sent.partition, &output.topic))
                    .or_default()
                    .entry(value)
                    .or_default()
                    .push(copy.call);
            }
        }
    }
    for ((input, output), copies) in copies {
        let Some(last) = index.logs[input].final_read(Isolation::ReadCommitted) else { continue };
        let is_copied = |record: &Record| copies.contains_key(&record.value);
        let (Some(from), Some(to)) =
            (last.records.iter().position(is_copied), last.records.iter().rposition(is_copied))
        else {
            continue;
        };
        for Record { offset, value } in &last.records[from..=to] {
            let made = copies.get(value).map_or(&[][..], Vec::as_slice);
            invariant.demand(made.len() == 1, || {
                let summary =
                    format!("{input}: {value} at offset {offset} was copied to {output} {} times", made.len());
                Violation::new(summary).with_all(made.iter().copied().take(2)).with(last)
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::chaos::check::example::*;

    const BOTH: &[(i64, Value)] = &[(0, 1), (1, 2)];

    fn read_committed(example: Example, client: &str, record: (i64, Value), within: Option<Transaction>) -> Example {
        example
            .poll(client, &[record])
            .edit_poll(|it| (it.isolation, it.transaction) = (Isolation::ReadCommitted, within))
    }

    #[test]
    fn a_value_shows_only_once_its_commit_has_begun() {
        let sent = Example::default().send_in(7, 1, 0);
        let end = |example: Example| example.ends(&BOTH[..1]).ends_committed(&BOTH[..1]);
        end(read_committed(sent.end_transaction(7, true, Outcome::Unknown), "c", (0, 1), None)).is_legal();
        end(read_committed(sent, "c", (0, 1), None).end_transaction(7, true, Outcome::Ok)).breaks("no-early-reads");
    }

    #[test]
    fn transactions_may_interleave_but_not_read_each_other() {
        let sent = Example::default().send_in(7, 1, 0).send_in(8, 2, 1);
        let committed = sent.end_transaction(7, true, Outcome::Ok).end_transaction(8, true, Outcome::Ok);
        let one_way = read_committed(committed, "c", (0, 1), Some(8));
        one_way.ends(BOTH).ends_committed(BOTH).is_legal();
        read_committed(one_way, "d", (1, 2), Some(7)).ends(BOTH).ends_committed(BOTH).breaks("no-early-reads");
    }

    #[test]
    fn an_unknown_commit_takes_effect_as_a_whole_or_not_at_all() {
        let sent = Example::default().send_in(7, 1, 0).send_in(7, 2, 1).commit("p", 5);
        let unsure =
            sent.edit_commit(|it| it.transaction = Some(7)).end_transaction(7, true, Outcome::Unknown).ends(BOTH);
        unsure.ends_committed(BOTH).fetch(Some(5)).is_legal();
        unsure.ends_committed(&[]).fetch(None).is_legal();
        unsure.ends_committed(&BOTH[..1]).breaks_all(&["nothing-lost", "all-or-nothing"]);
        unsure.ends_committed(&[]).fetch(Some(5)).breaks_all(&["nothing-lost", "all-or-nothing"]);
        unsure.ends_committed(BOTH).fetch(None).breaks("linear-commits");
    }

    #[test]
    fn a_producer_cannot_commit_after_another_took_its_id() {
        let init = |example: Example, client| example.call(client, Op::InitTransactions { id: "id".into() });
        let replaced = init(init(Example::base(), "p"), "q");
        replaced.end_transaction(7, true, Outcome::Ok).breaks("zombie-producers");
        replaced.end_transaction(7, true, Outcome::Failed).is_legal();
        replaced.lasting().end_transaction(7, true, Outcome::Ok).is_legal();
        init(replaced, "p").end_transaction(7, true, Outcome::Ok).is_legal();
    }

    #[test]
    fn a_copy_loop_neither_repeats_nor_drops_an_input() {
        let copying = |inputs: &[Value]| {
            let source = Example::default().send("s", 1, At(0)).send("s", 2, At(1)).send("s", 3, At(2));
            let mut example = source.ends(&[(0, 1), (1, 2), (2, 3)]).on("out-0");
            let outputs = Vec::from_iter((0..).zip(10..).take(inputs.len()));
            for (&(offset, value), &input) in outputs.iter().zip(inputs) {
                example = example.send_in(7, value, offset).edit_send(|sent| sent.copy_of = Some(input));
            }
            example.end_transaction(7, true, Outcome::Ok).ends(&outputs).ends_committed(&outputs)
        };
        copying(&[1, 2]).is_legal();
        copying(&[1, 2, 2]).breaks("exactly-once");
        copying(&[1, 3]).breaks("exactly-once");
    }
}
