//! What an earlier leader, link or run leaves behind, and why none of it counts.

use logboom_raft::Image;

use super::*;
use crate::config::{Config, Properties, TopicSettings};
use crate::replication::message::Action;
use crate::replication::replica::Replica;
use crate::replication::upkeep::Upkeep;

impl Trio {
    /// A new run of the follower, with its log as it was, takes the place of the old one.
    fn restart_follower(&mut self, follower: usize) {
        let node = &mut self.nodes[follower];
        (node.follower, node.answers) = Default::default();
        (node.link, node.catch_ups) = Link::new(BrokerEpoch(node.link.follower_epoch.0 + 1));
        self.leader.set_links(&self.nodes[self.leading].log, &Trio::links(&self.nodes));
    }

    fn frames_for(&self, follower: usize) -> Vec<Bytes> {
        self.nodes[follower].link.outbox(Lane::Live).take_frames()
    }
}

#[tokio::test(start_paused = true)]
async fn a_restarted_follower_keeps_what_lies_above_its_high_watermark() {
    let mut trio = Trio::in_sync().await;
    let wait = trio.write();
    trio.exchange(&[B, C]).await;
    assert_eq!((outcome(wait).await, trio.nodes[B].log.committed()), (Ok(()), Offset(0)));
    trio.restart_follower(B);
    trio.elect(B);
    trio.set_isr(&[B, C]);
    trio.exchange(&[C]).await;
    assert_eq!((trio.epochs(B), trio.epochs(C), trio.high_watermark()), (vec![7], vec![7], 1));
}

#[tokio::test(start_paused = true)]
async fn leaders_that_each_wrote_alone_end_with_one_log() {
    for idle_leaders in [&[][..], &[A], &[B, B], &[C, A]] {
        let mut trio = Trio::in_sync().await;
        trio.write();
        for leader in [B, A] {
            idle_leaders.iter().for_each(|&idle| trio.elect(idle));
            trio.elect(leader);
            trio.write();
        }
        let leaders = trio.epochs(A);
        assert!(leaders.len() == 2 && trio.epochs(B)[0] != leaders[0], "the logs have forked");
        trio.exchange(&[B, C]).await;
        assert_eq!((trio.epochs(B), trio.epochs(C), trio.high_watermark()), (leaders.clone(), leaders, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deposed_leaders_push_is_ignored_even_before_its_successor_has_spoken() {
    let mut trio = Trio::in_sync().await;
    trio.write();
    let stale = trio.frames_for(C).remove(0);
    trio.elect(B);
    trio.write();
    let current = trio.frames_for(C);

    let Node { log, answers, .. } = trio.nodes.remove(C);
    let config = Config::new(Properties::default()).unwrap();
    let settings = Arc::new(TopicSettings::resolve(&config, &Image::default(), &Default::default()));
    let replica = Replica::new(log, settings.clone(), Upkeep::new().1);
    replica.assume(id(C), &Arc::new(trio.state), 2, &settings, &Links::new());
    for frame in [vec![stale.clone()], current, vec![stale]].concat() {
        let (push, batches) = channel::decode_batches::<Push>(frame).unwrap();
        replica.follow(push.session.leader_epoch, |follower, log| follower.receive(log, push, batches, &answers, NOW));
    }
    assert_eq!(replica.close().unwrap().end(), LogEnd { epoch: Some(LeaderEpoch(8)), offset: Offset(1) });
}

#[tokio::test(start_paused = true)]
async fn what_an_earlier_run_of_a_follower_reported_commits_nothing() {
    let mut trio = Trio::in_sync().await;
    trio.write();
    trio.push_to(B).await;
    let old_run = (std::mem::take(&mut trio.nodes[B].follower), trio.nodes[B].answers.clone());
    trio.restart_follower(B);
    let new_run = std::mem::take(&mut trio.nodes[B].answers);
    (trio.nodes[B].follower, trio.nodes[B].answers) = old_run;
    assert!(trio.hear_from(B).await);
    trio.exchange(&[C]).await;
    assert_eq!(trio.high_watermark(), 0);

    (trio.nodes[B].follower, trio.nodes[B].answers) = (Follower::default(), new_run);
    trio.exchange(&[B]).await;
    assert_eq!(trio.high_watermark(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_forked_tail_is_neither_counted_nor_taken_for_committed() {
    let mut trio = Trio::new([&[1, 3, 3, 3], &[1, 2, 2, 2], &[1, 3, 3, 3]], &[A, C]).await;
    trio.exchange(&[C]).await;
    trio.restart_follower(B);
    assert_eq!(trio.high_watermark(), 4);
    while trio.epochs(B) != trio.epochs(A) {
        assert!(trio.nodes[B].log.committed() <= Offset(1) && trio.proposal().is_none());
        trio.push_to(B).await;
        assert!(trio.hear_from(B).await);
    }
    assert_eq!(trio.proposal(), Some(ProposedChange::Expand(vec![(id(B), BrokerEpoch(2))])));
}

#[tokio::test(start_paused = true)]
async fn a_follower_refuses_batches_from_an_epoch_after_their_senders() {
    let mut trio = Trio::in_sync().await;
    // As if the sender had read them from its log after it was deposed and had copied its successor's.
    let mut later = BatchBuilder::new(Offset(0), LeaderEpoch(8));
    later.push(Offset(0), NOW, None, None);
    let session = Session { leader_epoch: LeaderEpoch(7), number: 9 };
    let action = Action::Append { high_watermark: Offset(1), round: 0, marks: Default::default() };
    let push = Push { partition: PARTITION, session, after: LogEnd::default(), action };
    trio.nodes[B].link.push(Lane::Live, &push, &[later.finish(Offset(1))]);
    trio.push_to(B).await;
    assert_eq!(trio.nodes[B].log.end(), LogEnd::default());
}

#[tokio::test(start_paused = true)]
async fn a_record_that_only_followers_stored_is_not_committed_and_gives_way_after_a_restart() {
    let mut trio = Trio::in_sync().await;
    trio.nodes[A].disk.stall(Duration::from_secs(60));
    let wait = trio.write();
    trio.exchange(&[B, C]).await;
    assert_eq!((trio.nodes[B].log.stored(), trio.high_watermark()), (Offset(1), 0));

    // A loses power, and the record with it. It leads again, in the new epoch that a restart brings.
    trio.nodes[A].log.truncate(Offset(0));
    trio.elect(A);
    trio.write();
    tokio::time::sleep(Duration::from_secs(60)).await;
    trio.exchange(&[B, C]).await;
    assert_eq!([A, B, C].map(|node| trio.epochs(node)), [[8]; 3]);
    assert_eq!(outcome(wait).await, Err(ResponseError::NotLeaderOrFollower));
}

#[tokio::test(start_paused = true)]
async fn a_follower_at_a_new_leaders_high_watermark_stays_out_until_it_has_the_whole_log() {
    let mut trio = Trio::new([&[1, 1, 1], &[1, 1, 1], &[1]], &[A, B]).await;
    trio.nodes[A].log.set_committed(Offset(1));
    for _ in 0..2 {
        trio.push_to(C).await;
        trio.hear_from(C).await;
    }
    assert_eq!((trio.leader.follower(id(C)).unwrap().stored, trio.proposal()), (Some(Offset(1)), None));
    trio.exchange(&[C]).await;
    assert_eq!((trio.epochs(C).len(), trio.proposal().is_some()), (3, true));
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_was_in_sync_must_answer_anew_after_a_restart_or_an_election() {
    for event in [|trio: &mut Trio| trio.restart_follower(C), |trio: &mut Trio| trio.elect(A)] {
        let mut trio = Trio::in_sync().await;
        event(&mut trio);
        trio.set_isr(&[A, B]);
        trio.exchange(&[B]).await;
        assert_eq!(trio.proposal(), None);
        trio.exchange(&[C]).await;
        assert!(matches!(trio.proposal(), Some(ProposedChange::Expand(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_not_acknowledged_before_its_original_is_committed() {
    let mut trio = Trio::in_sync().await;
    let mut send = || {
        let mut builder = BatchBuilder::new(Offset(0), LeaderEpoch(0));
        builder.set_producer(9, 0, 0);
        builder.push(Offset(0), NOW, None, None);
        let batch = builder.finish(Offset(1)).validate(&BatchRules::default(), NOW).unwrap();
        let accepted = trio.leader.append(&mut trio.nodes[A].log, batch, Acks::All, NOW).unwrap();
        assert_eq!(accepted.base, Offset(0));
        accepted.safe.expect("it waits")
    };
    let [_original, hasty, patient] = [send(), send(), send()];
    trio.exchange(&[B]).await;
    assert_eq!(outcome(hasty).await, Err(ResponseError::RequestTimedOut));
    trio.exchange(&[C]).await;
    assert_eq!((outcome(patient).await, trio.epochs(C).len()), (Ok(()), 1));
}

#[tokio::test(start_paused = true)]
async fn a_long_catch_up_takes_its_own_lane_and_holds_up_no_write() {
    let mut trio = Trio::new([&[]; 3], &[A, B]).await;
    (0..12).for_each(|_| _ = trio.try_write(&vec![0; 1_000_000], Acks::Leader).unwrap());
    trio.exchange(&[B]).await;
    trio.restart_follower(C);
    while trio.nodes[C].catch_ups.is_empty() {
        trio.push_to(C).await;
        assert!(trio.hear_from(C).await);
    }
    let wait = trio.write();
    trio.exchange(&[B]).await;
    assert_eq!((outcome(wait).await, trio.frames_for(C).len()), (Ok(()), 0));
    trio.exchange(&[C]).await;
    assert_eq!(trio.epochs(C).len(), 13);
}
