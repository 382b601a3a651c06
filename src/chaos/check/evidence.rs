//! Whether there is enough to judge by, and whether the cluster came back.

use super::index::Index;
use super::log::{Log, acknowledged};
use super::{Event, Invariant, Violation};
use crate::chaos::history::{Fact, Isolation};

/// Every other invariant holds of an empty history, so this one must not.
pub fn enough(index: &Index, invariant: &mut Invariant) {
    let has_promises = |log: &Log| {
        log.sends().any(|(call, sent)| acknowledged(call, sent).next().is_some())
            || log.polls().any(|(_, poll)| !poll.records.is_empty())
    };
    invariant.demand(index.logs.values().any(has_promises), || {
        Violation::new("no write was acknowledged at acks=all, and no record was polled")
    });
    for &(value, call) in &index.reused {
        invariant.demand(false, || {
            let first = index.sending(value).map(|sending| sending.call);
            Violation::new(format!("value {value} was sent twice, but each must be unique")).with_all(first).with(call)
        });
    }
    let used = index.logs.values().filter(|log| log.sends().next().is_some() || log.polls().next().is_some());
    for log in used.filter(|log| log.deletion.is_none()) {
        let partition = log.partition;
        let unread = [Isolation::ReadUncommitted, Isolation::ReadCommitted].into_iter();
        let unread = unread.filter(|&isolation| log.final_read(isolation).is_none()).map(|it| it.to_string());
        let unread = Vec::from_iter(unread).join(" or ");
        invariant.demand(unread.is_empty(), || Violation::new(format!("{partition} has no final read under {unread}")));
        for &node in log.finals.iter().flat_map(|read| &read.replicas) {
            let read = log.finals.iter().any(|read| read.replica == Some(node));
            invariant.demand(read, || Violation::new(format!("{partition} has no final read on node {node}")));
        }
    }
}

pub fn recovery(index: &Index, invariant: &mut Invariant) {
    for Fact { at, about, holds, detail } in &index.history.facts {
        invariant.demand(*holds, || {
            Violation::new(format!("it is not true that {about}"))
                .with(Event::at(*at, detail.replace(char::is_control, " ")))
        });
    }
}

#[cfg(test)]
mod tests {
    use crate::chaos::check::example::*;

    #[test]
    fn an_empty_history_does_not_pass() {
        Example::default().breaks("enough-evidence");
        Example::default().send("p", 1, Unknown).ends(&[]).breaks("enough-evidence");
        Example::default().send("p", 1, At(0)).ends(&[(0, 1)]).is_legal();
    }

    #[test]
    fn every_partition_and_promised_replica_needs_a_final_read() {
        let sent = Example::default().send("p", 1, At(0));
        sent.breaks("enough-evidence");
        let promised = sent.ends(&[(0, 1)]).edit_final(|read| read.replicas = vec![2]);
        promised.breaks("enough-evidence");
        promised.replica(2, &[(0, 1)]).is_legal();
    }

    #[test]
    fn a_value_that_is_sent_twice_is_the_history_s_fault() {
        Example::default().send("p", 1, At(0)).send("p", 1, Unknown).ends(&[(0, 1)]).breaks("enough-evidence");
    }

    #[test]
    fn a_demand_that_was_not_met_fails_the_run() {
        let with_fact = |holds| {
            let mut example = Example::default().send("p", 1, At(0)).ends(&[(0, 1)]);
            example.history.facts.push(Fact { at: 9, about: Demand::InSync, holds, detail: "t-0".to_owned() });
            example
        };
        with_fact(true).is_legal();
        with_fact(false).breaks("recovery");
    }

    #[test]
    fn a_write_that_may_be_lost_is_no_evidence_until_it_is_polled() {
        let hasty = Example::default().send("p", 1, At(0)).edit_send(|sent| sent.acks = Acks::Leader);
        hasty.poll("c", &[]).ends(&[(0, 1)]).breaks("enough-evidence");
        hasty.poll("c", &[(0, 1)]).ends(&[(0, 1)]).is_legal();
    }
}
