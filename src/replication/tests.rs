//! The rules on real logs, with every frame delivered by hand.

mod consumers;
mod failovers;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use logboom_raft::cluster::{HandoverReason, Partition, ProposedChange};
use logboom_raft::{BrokerEpoch, NodeId, PartitionEpoch};
use logboom_storage::disk::SimDisk;
use logboom_storage::*;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;
use uuid::Uuid;

use super::follower::Follower;
use super::leader::{Acks, AppendError, Conditions, Leader};
use super::link::{Lane, Link, Links, gather};
use super::message::{Answer, Push, Session};
use super::waiters::Wait;
use crate::peer::channel::{self, Outbox};

const PARTITION: PartitionId = PartitionId { topic: TopicId(Uuid::max()), index: 0 };
const NOW: Timestamp = Timestamp(0);
const HEALTHY: Conditions = Conditions { has_controller: true, disk_stalled: false, max_lag: Duration::from_secs(30) };
const A: usize = 0;
const B: usize = 1;
const C: usize = 2;

struct Node {
    disk: Arc<SimDisk>,
    log: Log,
    follower: Follower,
    answers: Arc<Outbox>,
    link: Arc<Link>,
    catch_ups: UnboundedReceiver<(PartitionId, Session)>,
}

/// Three replicas with a min ISR of 2.
struct Trio {
    nodes: Vec<Node>,
    leading: usize,
    leader: Leader,
    state: Partition,
}

fn id(node: usize) -> NodeId {
    NodeId(node as i32)
}

fn batch(value: &[u8]) -> ValidBatch {
    let mut builder = BatchBuilder::new(Offset(0), LeaderEpoch(0));
    builder.push(Offset(0), NOW, None, Some(value));
    builder.finish(Offset(1)).validate(&BatchRules::default(), NOW).unwrap()
}

async fn let_disks_work() {
    tokio::time::sleep(Duration::from_secs(1)).await;
}

async fn outcome(wait: Wait) -> Result<(), ResponseError> {
    wait.until(Instant::now()).await
}

impl Trio {
    /// Each log is given as the epoch of each of its records. A leads, in an epoch above all of those.
    async fn new(logs: [&[i32]; 3], isr: &[usize]) -> Trio {
        let mut nodes = Vec::new();
        for epochs in logs {
            let disk = Arc::new(SimDisk::new(1));
            let Opened { store, mut events, .. } =
                Store::open(disk.clone(), "/d".into(), StoreOptions::default()).await.unwrap();
            tokio::spawn(async move { while events.next(&mut Vec::new()).await.is_ok() {} });
            let mut log = store.create(PARTITION, "t", LogConfig::default());
            for &epoch in epochs {
                log.append_as_leader(batch(b"old"), LeaderEpoch(epoch), NOW).unwrap();
            }
            let (link, catch_ups) = Link::new(BrokerEpoch(1));
            nodes.push(Node { disk, log, follower: Follower::default(), answers: Arc::default(), link, catch_ups });
        }
        let_disks_work().await;
        let state = Partition {
            replicas: [A, B, C].map(id).into(),
            leader: Some(id(A)),
            leader_epoch: LeaderEpoch(7),
            epoch: PartitionEpoch(0),
            isr: isr.iter().copied().map(id).collect(),
            elr: Vec::new(),
            last_known: Vec::new(),
        };
        let leader = Trio::lead(&mut nodes, A, &state);
        Trio { nodes, leading: A, leader, state }
    }

    async fn in_sync() -> Trio {
        let mut trio = Trio::new([&[]; 3], &[A, B, C]).await;
        trio.exchange(&[B, C]).await;
        trio
    }

    fn links(nodes: &[Node]) -> Links {
        nodes.iter().enumerate().map(|(at, node)| (id(at), node.link.clone())).collect()
    }

    fn lead(nodes: &mut [Node], leading: usize, state: &Partition) -> Leader {
        let links = Trio::links(nodes);
        Leader::new(id(leading), &mut nodes[leading].log, Arc::new(state.clone()), 2, &links)
    }

    fn elect(&mut self, leading: usize) {
        (self.leading, self.state.leader) = (leading, Some(id(leading)));
        self.state.leader_epoch.0 += 1;
        for node in &mut self.nodes {
            (node.follower, node.answers) = Default::default();
            (node.link, node.catch_ups) = Link::new(BrokerEpoch(1));
        }
        self.leader = Trio::lead(&mut self.nodes, leading, &self.state);
    }

    fn set_isr(&mut self, isr: &[usize]) {
        self.state.isr = isr.iter().copied().map(id).collect();
        self.state.epoch.0 += 1;
        self.leader.update(&mut self.nodes[self.leading].log, Arc::new(self.state.clone()), 2);
    }

    fn try_write(&mut self, value: &[u8], acks: Acks) -> Result<Option<Wait>, AppendError> {
        Ok(self.leader.append(&mut self.nodes[self.leading].log, batch(value), acks, NOW)?.safe)
    }

    fn write(&mut self) -> Wait {
        self.try_write(b"new", Acks::All).unwrap().unwrap()
    }

    fn deliver(&mut self, to: usize, frame: Bytes) {
        let (push, batches) = channel::decode_batches::<Push>(frame).unwrap();
        let Node { log, follower, answers, .. } = &mut self.nodes[to];
        follower.receive(log, push, batches, answers, NOW);
    }

    async fn push_to(&mut self, to: usize) {
        while let Ok((_, session)) = self.nodes[to].catch_ups.try_recv() {
            let (log, progress) = (&self.nodes[self.leading].log, self.leader.follower(id(to)).unwrap());
            let batches = gather(|gathered| progress.catch_up_read(log, session, gathered)).await.unwrap();
            progress.catch_up_with(log, session, &batches);
        }
        for lane in [Lane::CatchUp, Lane::Live] {
            for frame in self.nodes[to].link.outbox(lane).take_frames() {
                let (_, batches) = channel::decode_batches::<Push>(frame.clone()).unwrap();
                self.nodes[to].link.credit(lane, batches.iter().map(Batch::size).sum());
                self.deliver(to, frame);
            }
        }
    }

    /// Returns whether the follower had anything to say.
    async fn hear_from(&mut self, from: usize) -> bool {
        let_disks_work().await;
        let node = &mut self.nodes[from];
        node.follower.report_stored(&node.log);
        let frames = node.answers.take_frames();
        for frame in &frames {
            let (Answer::Report { session, report, .. }, _) = channel::decode(frame.clone()).unwrap() else { continue };
            self.leader.receive(&mut self.nodes[self.leading].log, id(from), session, report);
        }
        !frames.is_empty()
    }

    /// Passes frames between the leader and these followers until there are none.
    async fn exchange(&mut self, followers: &[usize]) {
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for &follower in followers {
                self.push_to(follower).await;
                moved |= self.hear_from(follower).await;
            }
        }
        let_disks_work().await;
        self.leader.advance(&mut self.nodes[self.leading].log);
    }

    fn tick(&mut self, ticks: u32, conditions: Conditions, may_resign: bool) {
        for _ in 0..ticks {
            self.leader.tick(&mut self.nodes[self.leading].log, conditions, may_resign);
        }
    }

    fn proposal(&mut self) -> Option<ProposedChange> {
        self.leader.take_proposal().map(|proposal| proposal.change)
    }

    fn high_watermark(&self) -> i64 {
        self.nodes[self.leading].log.committed().0
    }

    fn epochs(&self, node: usize) -> Vec<i32> {
        let log = &self.nodes[node].log;
        (log.start().0..log.end().offset.0).map(|offset| log.epoch_before(Offset(offset + 1)).unwrap().0).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_is_committed_only_when_the_whole_isr_has_stored_it() {
    let mut trio = Trio::in_sync().await;
    let wait = trio.write();
    trio.exchange(&[B]).await;
    assert_eq!(trio.high_watermark(), 0);
    trio.exchange(&[C]).await;
    assert_eq!((trio.high_watermark(), outcome(wait).await), (1, Ok(())));
}

#[tokio::test(start_paused = true)]
async fn a_committed_record_survives_a_leader_that_never_heard_it_was_committed() {
    let mut trio = Trio::in_sync().await;
    trio.write();
    trio.exchange(&[B, C]).await;
    trio.elect(B);
    assert_eq!(trio.leader.latest_offset(&trio.nodes[B].log), None);
    trio.exchange(&[A, C]).await;
    assert_eq!(trio.leader.latest_offset(&trio.nodes[B].log), Some(Offset(1)));
    assert_eq!([A, B, C].map(|node| trio.epochs(node)), [[7]; 3]);
}

#[tokio::test(start_paused = true)]
async fn forked_logs_are_compared_epoch_by_epoch_until_they_agree() {
    let leaders = [1, 1, 3, 3, 5, 5];
    for fork in [&[1, 1, 1, 2, 2, 4][..], &[0, 0], &[1, 1, 3, 3, 5, 5, 5, 6], &[2], &[1, 1, 3], &[]] {
        let mut trio = Trio::new([&leaders, fork, &leaders], &[A, B, C]).await;
        trio.exchange(&[C]).await;
        assert_eq!(trio.high_watermark(), 0, "an unverified log must not count");
        trio.exchange(&[B]).await;
        assert_eq!((trio.epochs(B), trio.high_watermark()), (leaders.to_vec(), 6), "{fork:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn lost_late_and_repeated_frames_leave_no_gap_and_no_copy() {
    let mut trio = Trio::in_sync().await;
    let waits = [trio.write(), trio.write(), trio.write()];
    let frames = trio.nodes[B].link.outbox(Lane::Live).take_frames();
    for at in [0, 2, 1] {
        trio.deliver(B, frames[at].clone());
    }
    assert_eq!(trio.epochs(B).len(), 1);
    trio.exchange(&[B, C]).await;
    frames.into_iter().for_each(|frame| trio.deliver(B, frame));
    assert_eq!(trio.epochs(B).len(), 3);
    for wait in waits {
        assert_eq!(outcome(wait).await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deposed_leaders_write_is_not_acknowledged_when_another_takes_its_offset() {
    let mut trio = Trio::in_sync().await;
    let replaced = trio.write();
    trio.elect(B);
    trio.write();
    trio.exchange(&[A, C]).await;
    assert_eq!((trio.epochs(A), trio.high_watermark()), (vec![8], 1));
    assert_eq!(outcome(replaced).await, Err(ResponseError::NotLeaderOrFollower));
}

#[tokio::test(start_paused = true)]
async fn a_silent_follower_is_waited_for_until_the_controller_has_dropped_it() {
    let mut trio = Trio::in_sync().await;
    trio.tick(100, HEALTHY, true);
    assert_eq!(trio.proposal(), None, "an idle follower owes nothing");
    let wait = trio.write();
    trio.exchange(&[B]).await;
    trio.tick(21, HEALTHY, true);
    assert_eq!((trio.proposal(), trio.high_watermark()), (Some(ProposedChange::Shrink(vec![id(C)])), 0));
    trio.set_isr(&[A, B]);
    assert_eq!(outcome(wait).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_proposed_follower_is_waited_for_until_the_proposal_is_settled() {
    let mut trio = Trio::new([&[1], &[1], &[]], &[A, B]).await;
    assert_eq!(trio.proposal(), None);
    trio.exchange(&[C]).await;
    assert_eq!(trio.epochs(C), [1], "it reached the epoch's start, and not just the high watermark");
    assert_eq!(trio.proposal(), Some(ProposedChange::Expand(vec![(id(C), BrokerEpoch(1))])));
    trio.write();
    trio.exchange(&[B]).await;
    assert_eq!(trio.high_watermark(), 1);
    trio.tick(10, HEALTHY, true);
    assert_eq!(trio.high_watermark(), 1);
    trio.set_isr(&[A, B]);
    assert_eq!(trio.high_watermark(), 2);
}

#[tokio::test(start_paused = true)]
async fn below_min_isr_nothing_is_committed() {
    let mut trio = Trio::in_sync().await;
    let wait = trio.write();
    trio.set_isr(&[A]);
    assert_eq!(outcome(wait).await, Err(ResponseError::NotEnoughReplicasAfterAppend));
    assert!(matches!(trio.try_write(b"x", Acks::All), Err(AppendError::NotEnoughReplicas { isr: 1, min_isr: 2 })));
    let wait = trio.try_write(b"x", Acks::Leader).unwrap().unwrap();
    trio.exchange(&[B]).await;
    assert_eq!((outcome(wait).await, trio.high_watermark()), (Ok(()), 0));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_would_lose_its_quorum_or_its_disk_first_offers_to_resign() {
    for (may_resign, expected) in
        [(true, ProposedChange::Resign { disk_failing: false }), (false, ProposedChange::Shrink(vec![id(B), id(C)]))]
    {
        let mut trio = Trio::in_sync().await;
        trio.write();
        trio.tick(21, HEALTHY, may_resign);
        assert_eq!(trio.proposal(), Some(expected));
    }
    let mut trio = Trio::in_sync().await;
    trio.tick(1, Conditions { disk_stalled: true, ..HEALTHY }, false);
    assert_eq!(trio.proposal(), Some(ProposedChange::Resign { disk_failing: true }));
}

#[tokio::test(start_paused = true)]
async fn without_a_controller_only_an_intact_isr_serves() {
    let alone = Conditions { has_controller: false, ..HEALTHY };
    let mut trio = Trio::in_sync().await;
    let wait = trio.write();
    trio.exchange(&[B, C]).await;
    trio.tick(21, alone, true);
    assert_eq!((outcome(wait).await, trio.leader.is_cut_off()), (Ok(()), false));
    let wait = trio.write();
    trio.tick(9, alone, true);
    assert!(!trio.leader.is_cut_off());
    trio.tick(1, alone, true);
    assert_eq!((outcome(wait).await, trio.leader.is_cut_off()), (Err(ResponseError::NotLeaderOrFollower), true));
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_stops_reading_costs_one_window_and_then_catches_up() {
    let mut trio = Trio::in_sync().await;
    let (value, count) = (vec![0; 1_000_000], 45);
    (0..count).for_each(|_| _ = trio.try_write(&value, Acks::Leader).unwrap());
    let queued = trio.nodes[C].link.outbox(Lane::Live).take_frames();
    assert_eq!(queued.len(), Lane::Live.window().div_ceil(value.len()));
    queued.into_iter().for_each(|frame| trio.deliver(C, frame));
    trio.exchange(&[B, C]).await;
    assert_eq!(trio.high_watermark(), count);
}

#[tokio::test(start_paused = true)]
async fn a_handover_stops_appends_and_waits_until_a_successor_has_them_all() {
    let mut trio = Trio::in_sync().await;
    trio.try_write(b"x", Acks::Leader).unwrap();
    trio.leader.hand_over(&mut trio.nodes[A].log, HandoverReason::Stopping);
    assert!(matches!(trio.try_write(b"y", Acks::Leader), Err(AppendError::NotLeader)));
    assert_eq!(trio.proposal(), None);
    trio.exchange(&[B, C]).await;
    assert_eq!(trio.proposal(), Some(ProposedChange::HandOver { to: id(B), reason: HandoverReason::Stopping }));
}

#[tokio::test(start_paused = true)]
async fn full_followers_are_sent_nothing_and_dropped_at_the_next_tick_with_no_resignation() {
    let mut trio = Trio::in_sync().await;
    [B, C].into_iter().for_each(|follower| trio.nodes[follower].link.set_full(true));
    trio.write();
    assert!(trio.nodes[B].link.outbox(Lane::Live).take_frames().is_empty());
    trio.tick(1, HEALTHY, true);
    assert_eq!(trio.proposal(), Some(ProposedChange::Shrink(vec![id(B), id(C)])));
    trio.set_isr(&[A]);
    trio.tick(1, HEALTHY, true);
    assert_eq!(trio.proposal(), None);
}

#[tokio::test(start_paused = true)]
async fn a_full_leader_hands_over_only_to_a_follower_with_room() {
    let to_c = ProposedChange::HandOver { to: id(C), reason: HandoverReason::DiskFull };
    for (full, expected) in [(&[B][..], Some(to_c)), (&[B, C], None)] {
        let mut trio = Trio::in_sync().await;
        full.iter().for_each(|&follower| trio.nodes[follower].link.set_full(true));
        trio.leader.hand_over(&mut trio.nodes[A].log, HandoverReason::DiskFull);
        assert_eq!(trio.proposal(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn leadership_is_confirmed_only_by_the_whole_isr() {
    for (answering, expected) in [(&[B][..], Err(ResponseError::RequestTimedOut)), (&[B, C], Ok(()))] {
        let mut trio = Trio::in_sync().await;
        let wait = trio.leader.confirm(&mut trio.nodes[A].log);
        trio.exchange(answering).await;
        assert_eq!(outcome(wait).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_truncation_never_falls_inside_a_batch() {
    let mut trio = Trio::new([&[1, 1, 3, 3, 5, 5], &[1, 1, 1], &[]], &[A, B, C]).await;
    let mut pair = BatchBuilder::new(Offset(3), LeaderEpoch(2));
    [3, 4].into_iter().for_each(|offset| pair.push(Offset(offset), NOW, None, None));
    trio.nodes[B].log.append_as_follower(pair.finish(Offset(5)), NOW);
    trio.nodes[B].log.append_as_leader(batch(b"old"), LeaderEpoch(4), NOW).unwrap();
    trio.push_to(B).await;
    trio.hear_from(B).await;
    trio.push_to(B).await;
    assert_eq!(trio.epochs(B), [1, 1, 1, 2, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_follower_dropped_for_its_silence_is_not_proposed_again_until_it_answers() {
    let mut trio = Trio::in_sync().await;
    trio.leader.confirm(&mut trio.nodes[A].log);
    trio.exchange(&[B]).await;
    trio.tick(21, HEALTHY, true);
    assert_eq!(trio.proposal(), Some(ProposedChange::Shrink(vec![id(C)])));
    trio.set_isr(&[A, B]);
    assert_eq!(trio.proposal(), None);
    trio.exchange(&[C]).await;
    assert_eq!(trio.proposal(), Some(ProposedChange::Expand(vec![(id(C), BrokerEpoch(1))])));
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_trickles_is_dropped_after_the_lag_limit() {
    let mut trio = Trio::in_sync().await;
    (0..40).for_each(|_| _ = trio.write());
    trio.exchange(&[B]).await;
    for (step, frame) in trio.nodes[C].link.outbox(Lane::Live).take_frames().into_iter().take(31).enumerate() {
        assert_eq!(trio.proposal(), None, "after {step} s");
        trio.deliver(C, frame);
        trio.hear_from(C).await;
        trio.tick(10, HEALTHY, true);
    }
    assert_eq!(trio.proposal(), Some(ProposedChange::Shrink(vec![id(C)])));
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_is_always_a_step_behind_is_waited_for_briefly_so_that_it_can_rejoin() {
    let mut trio = Trio::new([&[]; 3], &[A, B]).await;
    trio.push_to(C).await;
    for step in 0..2 {
        trio.write();
        trio.exchange(&[B]).await;
        assert_eq!((trio.high_watermark(), trio.proposal().is_some()), (1, false), "step {step}");
        trio.hear_from(C).await;
        trio.push_to(C).await;
    }
    trio.tick(6, HEALTHY, true);
    assert!(matches!(trio.proposal(), Some(ProposedChange::Expand(_))));
}

#[tokio::test(start_paused = true)]
async fn a_follower_outside_the_isr_that_stalls_is_soon_left_behind() {
    let mut trio = Trio::new([&[]; 3], &[A, B]).await;
    trio.push_to(C).await;
    trio.write();
    trio.exchange(&[B]).await;
    trio.hear_from(C).await;
    trio.write();
    trio.exchange(&[B]).await;
    trio.tick(6, HEALTHY, true);
    assert_eq!((trio.high_watermark(), trio.proposal()), (2, None));
}
