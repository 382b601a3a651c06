//! What consumers may see of markers, and of a follower.

use super::*;

const ABORT: Marker = Marker { producer_id: 9, producer_epoch: 0, outcome: Outcome::Abort, coordinator_epoch: 0 };

impl Trio {
    fn open_transaction(&mut self) {
        let mut builder = BatchBuilder::new(Offset(0), LeaderEpoch(0));
        builder.set_producer(ABORT.producer_id, 0, 0);
        builder.set_transactional();
        builder.push(Offset(0), NOW, None, None);
        let batch = builder.finish(Offset(1)).validate(&BatchRules::default(), NOW).unwrap();
        self.leader.append(&mut self.nodes[self.leading].log, batch, Acks::All, NOW).unwrap();
    }

    fn mark(&mut self, marker: Marker) -> Option<Wait> {
        self.leader.append_marker(&mut self.nodes[self.leading].log, marker, MarkerSource::Coordinator, NOW).unwrap()
    }

    fn last_stable(&self) -> i64 {
        self.nodes[self.leading].log.last_stable().0
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_marker_writes_nothing_and_waits_for_the_first() {
    let mut trio = Trio::in_sync().await;
    trio.open_transaction();
    trio.exchange(&[B, C]).await;
    let [first, repeat] = [trio.mark(ABORT).unwrap(), trio.mark(ABORT).unwrap()];
    trio.exchange(&[B]).await;
    assert_eq!((outcome(first).await, trio.last_stable()), (Err(ResponseError::RequestTimedOut), 0));
    trio.exchange(&[C]).await;
    assert_eq!((outcome(repeat).await, trio.last_stable()), (Ok(()), 2));

    trio.elect(B);
    let on_new_leader = trio.mark(ABORT).unwrap();
    trio.exchange(&[A, C]).await;
    assert_eq!((outcome(on_new_leader).await, trio.last_stable()), (Ok(()), 2));
    assert!(trio.mark(ABORT).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_loses_a_committed_marker_to_an_unclean_election_opens_its_transaction_again() {
    let mut trio = Trio::in_sync().await;
    trio.open_transaction();
    trio.exchange(&[B, C]).await;
    trio.mark(Marker { outcome: Outcome::Commit, ..ABORT });
    trio.exchange(&[B]).await;
    trio.tick(21, HEALTHY, false);
    trio.set_isr(&[A, B]);
    assert_eq!(trio.last_stable(), 2);

    trio.state.isr = vec![id(C), id(A)];
    trio.elect(C);
    trio.mark(ABORT);
    trio.exchange(&[A, B]).await;
    let aborted = Transaction { producer_id: ABORT.producer_id, first: Offset(0), marker: Offset(1) };
    for node in &trio.nodes {
        assert_eq!(Vec::from_iter(node.log.aborted().overlapping(Offset(0)..Offset(2))), [aborted]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_follower_with_consumers_hears_of_the_high_watermark_without_a_tick() {
    let mut trio = Trio::in_sync().await;
    let Node { follower, log, .. } = &mut trio.nodes[B];
    assert!(follower.admit_consumer(log));
    trio.write();
    trio.exchange(&[B, C]).await;
    trio.exchange(&[B, C]).await;
    assert_eq!([B, C].map(|node| trio.nodes[node].log.committed().0), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn consumers_are_sent_only_to_a_follower_that_has_their_offset() {
    let mut trio = Trio::new([&[1, 1], &[1, 1], &[1, 1]], &[A, B]).await;
    let Node { follower, log, .. } = &mut trio.nodes[B];
    assert!(!follower.admit_consumer(log), "its log has yet to be compared");
    trio.exchange(&[B, C]).await;
    trio.exchange(&[B, C]).await;
    trio.nodes[B].log.trim(Offset(1));
    trio.exchange(&[B]).await;
    let holders = |offset| Vec::from_iter(trio.leader.followers_holding(Offset(offset)));
    assert_eq!([0, 1, 2, 3].map(holders), [vec![], vec![id(B)], vec![id(B)], vec![]]);
}
