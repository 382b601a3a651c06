//! Puts calls and final reads into words.

use super::Event;
use crate::chaos::history::{Call, Commit, FinalRead, Isolation, Op, Outcome, Poll, Produce, Record, Transaction};

impl From<&Call> for Event {
    fn from(call: &Call) -> Event {
        let (asked, told) = words(&call.op);
        let result = match (call.result, told) {
            (Outcome::Ok, Some(told)) => told,
            (Outcome::Ok, None) => "ok".to_owned(),
            (Outcome::Failed, _) => "failed".to_owned(),
            (Outcome::Unknown, _) => "unknown".to_owned(),
        };
        let error = call.error.as_ref().map(|error| format!(" {error:?}")).unwrap_or_default();
        let what = format!("{} {asked}: {result}{error}", call.client.escape_debug());
        Event { start: call.start, end: call.end, what }
    }
}

impl From<&FinalRead> for Event {
    fn from(read: &FinalRead) -> Event {
        let FinalRead { partition, log_start, .. } = read;
        let (through, level) = (through(read), level(read.isolation));
        let what =
            format!("final read of {partition} {through}{level} from offset {log_start}: {}", span(&read.records));
        Event::at(read.at, what)
    }
}

pub fn through(read: &FinalRead) -> String {
    read.replica.map_or("by a client".to_owned(), |node| format!("on node {node}"))
}

/// What a call asked for, and what it was told if that is more than ok.
fn words(op: &Op) -> (String, Option<String>) {
    match op {
        Op::Produce(Produce { partition, values, offset, acks, idempotent, transaction, .. }) => {
            let values = match values.as_slice() {
                [first, .., last] if values.len() > 4 => format!("[{first}, ..., {last}]"),
                values => format!("{values:?}"),
            };
            let idempotent = if *idempotent { ", idempotent" } else { "" };
            let asked = format!("sends {values} to {partition} (acks={acks}{idempotent}){}", within(*transaction));
            (asked, offset.map(|offset| format!("ok at offset {offset}")))
        }
        Op::Poll(Poll { partition, records, from, isolation, transaction, .. }) => {
            let from = from.map(|from| format!(" from offset {from}")).unwrap_or_default();
            (format!("polls {partition}{from}{}{}", level(*isolation), within(*transaction)), Some(span(records)))
        }
        Op::Seek { partition, offset: Some(offset) } => (format!("seeks to offset {offset} of {partition}"), None),
        Op::Seek { partition, offset: None } => (format!("starts anew on {partition}"), None),
        Op::EndOffset { partition, isolation, offset } => {
            (format!("asks for the end of {partition}{}", level(*isolation)), Some(offset.to_string()))
        }
        Op::Commit(Commit { group, partition, offset, generation, transaction }) => {
            let generation = generation.map(|number| format!(" in generation {number}")).unwrap_or_default();
            (format!("commits {offset} of {partition} for {group:?}{generation}{}", within(*transaction)), None)
        }
        Op::FetchOffset { group, partition, offset } => {
            (format!("fetches the offset of {partition} for {group:?}"), Some(committed(*offset)))
        }
        Op::Join { group, generation, partitions } => {
            let partitions = Vec::from_iter(partitions.iter().map(ToString::to_string)).join(", ");
            (format!("joins {group:?}"), Some(format!("generation {generation}, owning [{partitions}]")))
        }
        Op::InitTransactions { id } => (format!("takes the transactional id {id:?}"), None),
        Op::EndTransaction { transaction, commit: true } => (format!("commits transaction {transaction}"), None),
        Op::EndTransaction { transaction, commit: false } => (format!("aborts transaction {transaction}"), None),
        Op::DeleteRecords { partition, before } => (format!("deletes {partition} before offset {before}"), None),
        Op::DeleteTopic { topic, incarnation } => (format!("deletes incarnation {incarnation} of {topic:?}"), None),
    }
}

pub fn committed(offset: Option<i64>) -> String {
    offset.map_or("none".to_owned(), |offset| offset.to_string())
}

fn span(records: &[Record]) -> String {
    match records {
        [] => "no records".to_owned(),
        [Record { offset, value }] => format!("{value} at offset {offset}"),
        [first, .., last] => format!("{} records at offsets {} to {}", records.len(), first.offset, last.offset),
    }
}

fn level(isolation: Isolation) -> &'static str {
    if isolation == Isolation::ReadCommitted { " under read_committed" } else { "" }
}

fn within(transaction: Option<Transaction>) -> String {
    transaction.map(|transaction| format!(" in transaction {transaction}")).unwrap_or_default()
}
