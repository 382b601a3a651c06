//! Heartbeats, as answers to long polls.
//!
//! Each voter keeps one call parked at each node, itself included, and the node answers it at its next heartbeat. When
//! a process dies its connections break, the parked call fails, and the redial is refused. So a crash is noticed in a
//! round trip, with no more traffic than plain heartbeats would need.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use openraft::errors::Fatal;
use openraft::raft::TransferLeaderRequest;
use tokio::time::{Instant, sleep, timeout_at};

use super::liveness::{Heartbeat, Moment};
use super::node::Node;
use super::peers::within_call_timeout;
use super::types::{Member, Types};
use super::wire::{Message, Refusal};
use crate::NodeId;

/// A dying process may still accept one connection, so the first redials come quickly.
const FIRST_REDIAL_PAUSE: Duration = Duration::from_millis(5);
/// Time for one voter to win an election before the next tries.
const CAMPAIGN_STAGGER: Duration = Duration::from_millis(30);

/// Answers a poll. Parked ones are all answered at the same instants, to share a wake-up.
pub async fn answer(node: &Node, park: bool) -> Result<Heartbeat, Refusal> {
    if park {
        let interval = node.config.tuning.heartbeat_interval;
        let beats_so_far = node.started.elapsed().as_nanos() / interval.as_nanos();
        let next_beat = node.started + Duration::from_nanos_u128((beats_so_far + 1) * interval.as_nanos());
        if timeout_at(next_beat, node.ended()).await.is_ok() {
            return Err(Refusal::Stopped);
        }
    }
    let broker_epoch = *node.broker_epoch.lock();
    Ok(Heartbeat { member: node.me, broker_epoch, applied_end: node.replica.applied_end() })
}

/// While this node is a voter, watches every node.
pub async fn run(node: Arc<Node>) {
    let mut memberships = node.membership.subscribe();
    loop {
        let membership = memberships.borrow_and_update().clone();
        let mut watched = BTreeMap::new();
        if membership.voter_ids().any(|voter| voter == node.me) {
            // A node that is both a voter and a learner has lost the voter's store, and lives on as the learner.
            let members = membership.voter_ids().chain(membership.non_write_voter_ids());
            watched.extend(members.map(|member| (member.node, member)));
        }
        let watching = join_all(watched.into_values().map(|member| watch(&node, member)));
        tokio::select! {
            biased;
            _ = memberships.changed() => {}
            _ = async { watching.await; std::future::pending::<()>().await } => {}
        }
    }
}

async fn watch(node: &Arc<Node>, watched: Member) {
    let mut pause = Duration::ZERO;
    let mut park = false;
    loop {
        let asked = moment(node);
        let poll = node.ask_node(watched.node, &node.address_of(watched), Message::Poll { park });
        let answer: Result<Heartbeat, _> = within_call_timeout(0, poll).await;
        // Another node at the address is as good as nobody.
        let heartbeat = answer.as_ref().ok().filter(|heartbeat| heartbeat.member.node == watched.node).copied();
        let gone = answer.map_or_else(|error| error.is_gone(), |_| heartbeat.is_none());
        record(node, watched.node, asked, heartbeat, gone);

        let leader = node.leader.borrow().map(|leader| leader.member).filter(|leader| leader.node == watched.node);
        if let Some(leader) = leader.filter(|&leader| gone || heartbeat.is_some_and(|beat| beat.member != leader)) {
            replace_leader(node, leader).await.ok();
        }

        park = heartbeat.is_some();
        if park {
            pause = Duration::ZERO;
        } else {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            pause = (pause * 2).clamp(FIRST_REDIAL_PAUSE, node.config.tuning.heartbeat_interval);
        }
    }
}

fn moment(node: &Node) -> Moment {
    Moment { at: Instant::now(), applied_end: node.replica.applied_end() }
}

fn record(node: &Node, watched: NodeId, asked: Moment, heartbeat: Option<Heartbeat>, gone: bool) {
    let (now, image) = (moment(node), node.replica.image());
    let voters = node.membership.borrow().voter_ids().map(|voter| voter.node).collect();
    node.liveness.send_modify(|liveness| {
        liveness.advance(now, &image, &voters);
        match heartbeat {
            Some(heartbeat) => liveness.heard(heartbeat, asked),
            None if gone => liveness.gone(watched, asked),
            None => {}
        }
    });
}

/// Campaigns without waiting out the lease of a leader whose process is gone.
///
/// Each voter drops the lease on its own evidence, and a campaign begins with a pre-vote, which a voter that holds a
/// lease refuses. So a leader is replaced only if a majority finds it gone, and one bad link deposes nobody. Voters
/// take turns by id, and one whose log is behind fails its pre-vote and leaves the turn to the next.
async fn replace_leader(node: &Node, leader: Member) -> Result<(), Fatal<Types>> {
    let current_vote = || node.raft.with_raft_state(|state| *state.vote_ref());
    let vote = current_vote().await?;
    if !vote.committed || vote.leader_id.voted_for != leader {
        return Ok(());
    }
    // Notice of a transfer to some other member makes openraft drop the lease, and do nothing more.
    node.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, leader, None)).await?.ok();

    sleep(FIRST_REDIAL_PAUSE + CAMPAIGN_STAGGER * node.peers.turn(Some(leader))).await;
    if current_vote().await? == vote {
        node.raft.trigger().elect(true).await?;
    }
    Ok(())
}
