//! Puts a node together, keeps it in step with Raft, and takes it apart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use logboom_storage::codec;
use logboom_storage::disk::Disk;
use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::{ServerState, Vote};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, timeout};

use super::forming::{self, Admitted, list};
use super::inbox::Phase;
use super::liveness::Liveness;
use super::network::Network;
use super::node::{Leader, Life, Node};
use super::peers::Peers;
use super::types::{Raft, Runtime, Types};
use super::wire::Process;
use super::{Host, Inbox, QuorumConfig, Seeds, StartError, controller, heartbeats, pipeline, reads, repair, roster};
use crate::{NodeId, Version};

const HANDOVER_PATIENCE: Duration = Duration::from_millis(600);
const SHUTDOWN_PATIENCE: Duration = Duration::from_millis(400);

pub async fn start(
    config: QuorumConfig,
    host: Arc<dyn Host>,
    disk: Arc<dyn Disk>,
    inbox: Inbox,
) -> Result<Arc<Node>, StartError> {
    let raft_config = config.tuning.raft_config().map_err(|error| StartError::Config(error.to_string()))?;
    let started = host.now();
    let mut random = generator(&(config.seed, config.node, started));
    let process = Process { node: config.node, endpoint: config.endpoint(), started, nonce: random.random() };
    let Admitted { cluster, store } =
        forming::find_cluster(&config, &process, &host, &disk, &inbox, &mut random).await?;

    let (me, founders, first_term) = (store.identity().member, store.identity().founders.clone(), store.term());
    let opens_first_election = first_term.is_none() && founders.iter().flat_map(BTreeMap::keys).min() == Some(&me);
    let (log, machine, disk_workers) = store.start(&disk, &config.tuning);
    let (replica, reader) = (machine.replica(), log.reader());
    let peers = Arc::new(Peers::new(host, cluster, me));
    let network = Network { peers: peers.clone(), log: reader.clone(), tuning: config.tuning.clone() };
    let raft = Raft::new(me, Arc::new(raft_config), network, log, machine);
    let raft = Runtime::scope(random.random(), raft).await.map_err(StartError::disk)?;
    peers.metrics.set(raft.metrics()).ok();

    let (submissions, submitted) = mpsc::channel(controller::MAX_WAITING);
    let (readers, waiting_readers) = mpsc::channel(reads::MAX_READERS);
    let node = Arc::new(Node {
        me,
        process,
        founders,
        first_term: first_term.unwrap_or(0),
        started: Instant::now(),
        runtime: Handle::current(),
        life: watch::Sender::new(Life::Running),
        raft,
        replica,
        disk_workers,
        peers,
        leader: watch::Sender::default(),
        membership: watch::Sender::default(),
        download: Mutex::default(),
        liveness: watch::Sender::new(Liveness::new(&config.tuning, Instant::now())),
        broker_epoch: Mutex::default(),
        served: watch::Sender::new(Version(0)),
        submissions,
        readers,
        writes_queued: Notify::new(),
        config,
    });
    node.spawn(follow_raft(node.clone()));
    inbox.enter(Phase::Running(Arc::downgrade(&node)));
    if opens_first_election {
        node.raft.trigger().elect(false).await.map_err(StartError::disk)?;
    }

    node.spawn(controller::run(node.clone(), submitted, StdRng::from_rng(&mut random)));
    node.spawn(pipeline::run(node.clone()));
    node.spawn(reads::run_barriers(node.clone(), waiting_readers));
    node.spawn(heartbeats::run(node.clone()));
    node.spawn(roster::seat_successors(node.clone()));
    node.spawn(roster::stay_listed(node.clone()));
    node.spawn(take_snapshots(node.clone()));
    node.spawn(repair::scrub(node.clone(), reader.clone()));
    node.spawn(repair::purge_after_repairs(node.clone(), reader));
    Ok(node)
}

/// Mixes in who and when, so that even a repeated seed never gives two stores one id.
fn generator(inputs: &impl serde::Serialize) -> StdRng {
    let mut seed = [0; 32];
    seed.iter_mut().zip(codec::encode(inputs)).for_each(|(slot, byte)| *slot = byte);
    StdRng::from_seed(seed)
}

/// Turns openraft's stream of metrics into the few changes that other tasks wait for.
async fn follow_raft(node: Arc<Node>) {
    let mut metrics = node.raft.server_metrics();
    loop {
        let latest = metrics.borrow_and_update().clone();
        follow_membership(&node, &latest);
        follow_leader(&node, &latest);
        if latest.state == ServerState::Shutdown || metrics.changed().await.is_err() {
            break;
        }
    }
    let stopped = node.raft.metrics().borrow_watched().running_state.clone();
    let cause = stopped.err().map_or("its task panicked".into(), |fatal| fatal.to_string());
    node.end(Life::Failed(format!("the metadata log in {:?} has stopped: {cause}", node.config.dir)));
}

fn follow_leader(node: &Node, metrics: &RaftServerMetrics<Types>) {
    // The vote is the one on disk, which trails the one that `current_leader` comes from.
    let Vote { leader_id, committed } = metrics.vote;
    let member = metrics.current_leader.filter(|&leader| committed && leader == leader_id.voted_for);
    let leader = member.map(|member| Leader { member, term: leader_id.term });
    if *node.leader.borrow() != leader {
        node.leader.send_replace(leader);
        // At a restart the leader is only remembered, and may be long gone.
        let is_news = metrics.last_leader_contact.is_some() || metrics.state.is_leader();
        if let Some(Leader { member, term }) = leader.filter(|_| is_news) {
            tracing::info!("node {} is the active controller in term {term}", member.node);
        }
    }
}

fn follow_membership(node: &Node, metrics: &RaftServerMetrics<Types>) {
    let (old, new) = (node.membership.borrow().clone(), metrics.membership_config.membership());
    if *old == *new {
        return;
    }
    node.peers.moved.lock().retain(|member, _| old.get_node(member) == new.get_node(member));
    node.membership.send_replace(Arc::new(new.clone()));
    if old.nodes().next().is_none() {
        warn_about_voters(&node.config.seeds, &new.voter_ids().map(|voter| voter.node).collect());
    }
}

fn warn_about_voters(seeds: &Seeds, voters: &BTreeSet<NodeId>) {
    if voters.len() == 2 {
        tracing::warn!("a quorum of two voters survives no failure, as it needs both; a third would allow one");
    }
    if let Seeds::Voters(listed) = seeds
        && !listed.keys().eq(voters)
    {
        let (listed, voters) = (list(listed.keys()), list(voters));
        tracing::warn!(
            "the peer list names nodes {listed}, but the voters are those that formed the cluster: {voters}"
        );
    }
}

async fn take_snapshots(node: Arc<Node>) {
    loop {
        node.replica.snapshot_due.notified().await;
        node.raft.trigger().snapshot().await.ok();
    }
}

pub async fn stop(node: Arc<Node>) {
    timeout(HANDOVER_PATIENCE, hand_over(&node)).await.ok();
    node.end(Life::Stopped);
    let shutdown = async {
        node.raft.shutdown().await.ok();
        node.disk_workers.finished().await;
    };
    timeout(SHUTDOWN_PATIENCE, shutdown).await.ok();
}

async fn hand_over(node: &Node) -> Option<()> {
    let replication = node.raft.metrics().borrow_watched().replication.clone().filter(|_| node.is_running())?;
    let membership = node.membership.borrow().clone();
    let others = membership.voter_ids().filter(|&voter| voter != node.me);
    let alive = others.filter(|&voter| node.liveness.borrow().is_alive(voter, Instant::now()));
    let successor = alive.max_by_key(|voter| replication.get(voter).copied())?;

    node.raft.trigger().transfer_leader(successor).await.ok()?;
    // Stay until the successor has won, as it may need this node's vote.
    let mut leaders = node.leader.subscribe();
    leaders.wait_for(|leader| leader.is_some_and(|leader| leader.member != node.me)).await.ok().map(drop)
}
