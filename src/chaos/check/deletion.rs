//! Records go only when they may, and then they stay gone.

use super::describe::through;
use super::index::Index;
use super::log::{Log, acknowledged};
use super::{Event, Invariant, Violation};
use crate::chaos::history::{Call, FinalRead, Op, Outcome, Partition, Record};

/// The DeleteRecords calls that may have taken effect, and the offset that each made the first.
fn trims<'h>(log: &Log<'h>) -> impl Iterator<Item = (&'h Call, i64)> {
    log.calls.iter().filter(|call| call.result != Outcome::Failed).filter_map(|&call| match call.op {
        Op::DeleteRecords { before, .. } => Some((call, before)),
        _ => None,
    })
}

/// That nothing is missing after the log's start is checked as `nothing-lost`.
pub fn retention(index: &Index, invariant: &mut Invariant) {
    for (partition, log) in index.logs.iter().filter(|(_, log)| !log.topic.may_lose && !log.topic.compacted) {
        for &read in log.finals.iter().filter(|read| read.log_start > 0) {
            let asked = trims(log).any(|(_, before)| before >= read.log_start);
            let reasons = [Some(asked), is_full(log, read), has_aged(index, log, read)];
            let is_allowed = reasons.contains(&Some(true));
            if !is_allowed && reasons.contains(&None) {
                continue;
            }
            invariant.demand(is_allowed, || {
                let (start, through) = (read.log_start, through(read));
                let left = read.bytes.map(|bytes| format!(" with {bytes} bytes left")).unwrap_or_default();
                Violation::new(format!("{partition}, read {through}, starts at {start}{left}, which nothing allows"))
                    .with(read)
            });
        }
    }
}

/// Retention by size leaves at least the size that was set. `None` if the history cannot tell.
fn is_full(log: &Log, read: &FinalRead) -> Option<bool> {
    let Some(limit) = log.topic.retention_bytes else { return Some(false) };
    // A leader also counts records that are not committed yet, which may since have been cut off.
    let all_stayed =
        || log.sends().all(|(call, sent)| call.result == Outcome::Failed || acknowledged(call, sent).next().is_some());
    read.bytes.map(|bytes| bytes >= limit).filter(|&is_full| is_full || all_stayed())
}

/// `None` if nobody saw any of the records that are gone.
fn has_aged(index: &Index, log: &Log, read: &FinalRead) -> Option<bool> {
    let Some(limit_ms) = log.topic.retention_ms else { return Some(false) };
    let gone = log.known.iter().take_while(|record| record.offset < read.log_start);
    let newest = gone.filter_map(|record| index.sending(record.value)).map(|sending| sending.call.start).max()?;
    // Timestamps are rounded down to milliseconds.
    Some(read.at.saturating_sub(newest) / 1000 + 1 >= limit_ms)
}

pub fn stays_gone(index: &Index, invariant: &mut Invariant) {
    for log in index.logs.values() {
        trimmed_records(log, invariant);
        if log.partition.incarnation > 0 {
            earlier_incarnations(index, log, invariant);
        }
    }
}

fn trimmed_records(log: &Log, invariant: &mut Invariant) {
    let mut trims: Vec<_> = trims(log).filter(|(call, _)| call.is_ok()).collect();
    trims.sort_by_key(|(call, _)| call.end);
    // Keeps only those that went further than all before them.
    trims.dedup_by(|later, earlier| later.1 <= earlier.1);
    let mut demand = |start, first: Option<&Record>, event: &dyn Fn() -> Event| {
        let done = &trims[..trims.partition_point(|(call, _)| call.end < start)];
        let (Some(&(trim, before)), Some(first)) = (done.last(), first) else { return };
        invariant.demand(first.offset >= before, || {
            let summary = format!("{}: offset {} was read after it was deleted", log.partition, first.offset);
            Violation::new(summary).with(trim).with(event())
        });
    };
    // A consumer may hand out what it fetched earlier, and a replica's files may hold more than it serves.
    for (call, poll) in log.polls().filter(|(_, poll)| poll.from.is_some()) {
        demand(call.start, poll.records.first(), &|| call.into());
    }
    for &read in log.finals.iter().filter(|read| read.replica.is_none()) {
        demand(read.at, read.records.first(), &|| read.into());
    }
}

/// A call that was still open when the topic was deleted may land in the next one. One that had ended may not.
fn earlier_incarnations<'h>(index: &Index<'h>, log: &Log<'h>, invariant: &mut Invariant) {
    let partition = log.partition;
    let deleted_after = |call: &Call, meant: &Partition| {
        let deletion = index.logs.get(meant)?.deletion?;
        (meant.incarnation < partition.incarnation && call.is_ok() && call.end < deletion.start).then_some(deletion)
    };
    for &record in &log.known {
        let Some(sending) = index.sending(record.value) else { continue };
        invariant.refute(deleted_after(sending.call, &sending.sent.partition).map(|deletion| {
            let summary = format!("{partition} has {}, a record of the deleted topic", record.value);
            Violation::new(summary).with(sending.call).with(deletion).with_all(log.witness(record))
        }));
    }
    for &call in log.calls.iter().filter(|call| call.is_ok()) {
        let Op::FetchOffset { group, offset, .. } = &call.op else { continue };
        let commits = offset.map_or(&[][..], |offset| index.commits(group, partition, offset));
        let possible = commits.iter().filter(|(commit, _)| commit.result != Outcome::Failed);
        let deleted = possible.map(|&(call, commit)| Some([call, deleted_after(call, &commit.partition)?]));
        let proof = deleted.collect::<Option<Vec<_>>>().and_then(|mut all| all.pop());
        invariant.refute(proof.map(|proof| {
            Violation::new(format!("{partition}: {group:?} has an offset of the deleted topic"))
                .with_all(proof)
                .with(call)
        }));
    }
}

#[cfg(test)]
mod tests {
    use crate::chaos::check::example::*;

    /// The two sends begin at 1 s and 2 s.
    fn written() -> Example {
        Example::default().send("p", 1, At(0)).send("p", 2, At(1))
    }

    fn first_is_gone(example: Example) -> Example {
        example.ends(&[(1, 2)]).edit_final(|read| (read.log_start, read.bytes) = (1, Some(100)))
    }

    fn trim(example: Example) -> Example {
        example.call("a", Op::DeleteRecords { partition: example.partition.clone(), before: 1 })
    }

    #[test]
    fn a_prefix_goes_only_as_far_as_the_policy_allows() {
        first_is_gone(written()).breaks("retention");
        first_is_gone(written().topic(|it| it.retention_bytes = Some(100))).is_legal();
        first_is_gone(written().topic(|it| it.retention_bytes = Some(101))).breaks("retention");
        first_is_gone(written().topic(|it| it.retention_ms = Some(2000))).is_legal();
        first_is_gone(written().topic(|it| it.retention_ms = Some(2100))).breaks("retention");
        first_is_gone(trim(written()).result(Outcome::Unknown)).is_legal();
        first_is_gone(trim(written()).result(Outcome::Failed)).breaks("retention");
    }

    #[test]
    fn retention_excuses_no_hole() {
        written().topic(|it| it.retention_bytes = Some(0)).ends(&[(0, 1)]).breaks("nothing-lost");
    }

    #[test]
    fn deleted_records_are_not_fetched() {
        let polled = trim(written()).poll("c", &[(0, 1), (1, 2)]);
        first_is_gone(polled.clone()).is_legal();
        first_is_gone(polled.edit_poll(|poll| poll.from = Some(0))).breaks("deleted-stays-gone");
        trim(written()).ends(&[(0, 1), (1, 2)]).breaks("deleted-stays-gone");
    }

    #[test]
    fn a_new_topic_shows_only_what_was_still_under_way_to_the_old_one() {
        let old = written().send("p", 3, Unknown).commit("c", 7).commit("c", 8).result(Outcome::Unknown);
        let new = old.delete_topic().on("t#1-0");
        new.fetch(None).fetch(Some(8)).ends(&[(0, 3)]).is_legal();
        new.ends(&[(0, 1)]).breaks("deleted-stays-gone");
        new.fetch(Some(7)).ends(&[]).breaks("deleted-stays-gone");
    }

    #[test]
    fn retention_counts_only_what_it_could_judge() {
        let counted = |example: Example| {
            example.is_legal();
            example.verdict().invariants.iter().find(|invariant| invariant.name == "retention").unwrap().checked
        };
        let sized = |limit| written().topic(|it| it.retention_bytes = Some(limit));
        assert_eq!(counted(first_is_gone(sized(100))), 1);
        assert_eq!(counted(first_is_gone(sized(100)).edit_final(|read| read.bytes = None)), 0);
        assert_eq!(counted(first_is_gone(sized(101).send("p", 3, Unknown))), 0);
        let unseen = Example::default().topic(|it| it.retention_ms = Some(9000)).send("p", 2, At(1));
        assert_eq!(counted(first_is_gone(unseen)), 0);
    }
}
