//! A compacted topic may drop any value but a key's last.

use std::collections::{BTreeMap, BTreeSet};

use super::index::{Index, Sending};
use super::log::{acknowledged, from_offset, holds};
use super::{Invariant, Violation};
use crate::chaos::history::{Isolation, Outcome, Record};

/// The last record of each key.
fn latest<'h>(records: impl Iterator<Item = (Record, Sending<'h>)>) -> BTreeMap<Option<u32>, (Record, Sending<'h>)> {
    records.map(|(record, sending)| (sending.sent.key, (record, sending))).collect()
}

fn with_sendings<'h>(index: &Index<'h>, records: &[Record]) -> impl Iterator<Item = (Record, Sending<'h>)> {
    records.iter().filter_map(|&record| Some((record, index.sending(record.value)?)))
}

/// What is left of a log once it is fully compacted.
pub fn replay(index: &Index, records: &[Record]) -> Vec<Record> {
    let counting = with_sendings(index, records).filter(|(_, sending)| index.counts(sending.sent.transaction));
    let live = latest(counting).into_values().filter(|(_, sending)| !sending.sent.tombstone);
    let mut live: Vec<_> = live.map(|(record, _)| record).collect();
    live.sort();
    live
}

/// That records keep their offsets and order is checked as `offsets-agree`, `no-duplicates` and `read-order`.
pub fn keeps_latest(index: &Index, invariant: &mut Invariant) {
    for (partition, log) in index.logs.iter().filter(|(_, log)| log.topic.compacted && !log.topic.may_lose) {
        let Some(last) = log.undeleted_read(Isolation::ReadCommitted) else { continue };
        let replayed = latest(with_sendings(index, from_offset(last, last.log_start)));
        // A tombstone that nobody saw may have been written, and have gone again with its key.
        let unsure = log.sends().filter(|(call, sent)| {
            sent.tombstone && call.result != Outcome::Failed && acknowledged(call, sent).next().is_none()
        });
        let perhaps_deleted: BTreeSet<_> = unsure.map(|(_, sent)| sent.key).collect();
        let committed = with_sendings(index, &log.known).filter(|(_, sending)| index.counts(sending.sent.transaction));
        for (key, (record, sending)) in latest(committed) {
            let may_be_gone =
                sending.sent.tombstone || record.offset < last.log_start || perhaps_deleted.contains(&key);
            let found = replayed.get(&key);
            invariant.demand(holds(last, record) || (found.is_none() && may_be_gone), || {
                let kind = if sending.sent.tombstone { "the tombstone" } else { "the value" };
                let instead = found.map_or("nothing".to_owned(), |(found, _)| found.value.to_string());
                let Record { offset, value } = record;
                let summary =
                    format!("{partition}: a key ended with {kind} {value} at {offset}, but replays as {instead}");
                Violation::new(summary).with_all(found.map(|(_, older)| older.call)).with(sending.call).with(last)
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::chaos::check::example::*;

    fn keyed(example: Example, key: u32) -> Example {
        example.edit_send(|sent| sent.key = Some(key))
    }

    /// Key 1 is written twice, and key 2 once.
    fn written() -> Example {
        let first = keyed(Example::default().topic(|it| it.compacted = true).send("p", 1, At(0)), 1);
        keyed(keyed(first.send("p", 2, At(1)), 2).send("p", 3, At(2)), 1)
    }

    #[test]
    fn only_an_overwritten_value_goes() {
        written().ends(&[(1, 2), (2, 3)]).is_legal();
        written().ends(&[(2, 3)]).breaks("compaction");
        written().ends(&[(2, 3)]).delete_topic().breaks("compaction");
        written().delete_topic().ends(&[(2, 3)]).is_legal();
        written().ends(&[(0, 1), (1, 2)]).breaks("compaction");
    }

    #[test]
    fn an_aborted_write_overwrites_nothing() {
        let aborted = keyed(written().send_in(7, 4, 3), 2).end_transaction(7, false, Outcome::Ok);
        aborted.ends(&[(1, 2), (2, 3), (3, 4)]).ends_committed(&[(1, 2), (2, 3)]).is_legal();
        aborted.ends(&[(2, 3), (3, 4)]).ends_committed(&[(2, 3)]).breaks("compaction");
    }

    #[test]
    fn a_tombstone_does_not_go_before_its_key() {
        let deleted = |answer| keyed(written().send("p", 4, answer), 2).edit_send(|sent| sent.tombstone = true);
        deleted(At(3)).ends(&[(2, 3)]).is_legal();
        deleted(Unknown).ends(&[(2, 3)]).is_legal();
        deleted(At(3)).ends(&[(1, 2), (2, 3)]).breaks("compaction");
        deleted(At(3)).ends(&[(2, 3)]).replica(1, &[(0, 1), (1, 2), (2, 3), (3, 4)]).is_legal();
        deleted(At(3)).ends(&[(2, 3)]).replica(1, &[(1, 2), (2, 3)]).breaks("replicas-agree");
    }
}
