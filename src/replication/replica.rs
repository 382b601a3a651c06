//! One partition on this broker: its log and its role, behind a short lock. It has no task or timer of its own.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use logboom_raft::NodeId;
use logboom_raft::cluster::{Partition, Proposal};
use logboom_storage::{LeaderEpoch, Log, Offset, Timestamp};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tracing::{debug, error};

use super::follower::Follower;
use super::inspect::{ReplicaView, Touched};
use super::leader::{Conditions, Leader};
use super::link::Links;
use crate::config::TopicSettings;

/// A leader that gets a partition back this soon after resigning it concludes that the fault was not its own.
const RESIGN_BACKOFF: Duration = Duration::from_secs(30);

/// Where replicas leave work for the upkeep tasks. Each has at most one entry in either queue at a time.
#[derive(Clone)]
pub struct Agenda {
    pub proposals: mpsc::UnboundedSender<Proposal>,
    pub ticking: mpsc::UnboundedSender<Arc<Replica>>,
    pub touched: Touched,
}

pub struct Replica {
    agenda: Agenda,
    /// `None` once the log is deleted or the node has stopped.
    state: Mutex<Option<State>>,
}

struct State {
    log: Log,
    settings: Arc<TopicSettings>,
    epoch: Option<LeaderEpoch>,
    role: Role,
    ticking: bool,
    resigned: Option<Instant>,
}

enum Role {
    Leader(Box<Leader>),
    /// Also when the partition has no leader.
    Follower(Follower),
}

impl Replica {
    pub(super) fn new(log: Log, settings: Arc<TopicSettings>, agenda: Agenda) -> Arc<Replica> {
        let role = Role::Follower(Follower::default());
        let state = State { log, settings, epoch: None, role, ticking: false, resigned: None };
        Arc::new(Replica { agenda, state: Mutex::new(Some(state)) })
    }

    /// Takes the role that the metadata gives broker `id`.
    pub(super) fn assume(
        self: &Arc<Self>,
        id: NodeId,
        partition: &Arc<Partition>,
        min_isr: usize,
        settings: &Arc<TopicSettings>,
        links: &Links,
    ) {
        self.with(|State { log, settings: current, epoch, role, .. }| {
            log.configure(settings.log.clone());
            *current = settings.clone();
            if let Some(best) = partition.best_remnant() {
                error!(
                    "{log} is offline, as every replica that was in sync has lost data. Any offsets from {} on are gone; \
                     broker {} has the rest. To go on without them, set unclean.leader.election.enable=true on the topic",
                    best.end.offset, best.broker
                );
            }
            if epoch.replace(partition.leader_epoch) != Some(partition.leader_epoch) {
                debug!("{log}: {partition}");
                *role = if partition.leader == Some(id) {
                    log.commit_deleted();
                    Role::Leader(Box::new(Leader::new(id, log, partition.clone(), min_isr, links)))
                } else {
                    Role::Follower(Follower::default())
                };
            } else {
                match role {
                    Role::Leader(leader) => leader.update(log, partition.clone(), min_isr),
                    // It may have left the ISR.
                    Role::Follower(follower) => follower.watchers().tell(),
                }
            }
        });
    }

    /// Runs `act` under the lock, and then passes on whatever the leader has come to need.
    fn with<T>(self: &Arc<Self>, act: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.state.lock();
        let state = state.as_mut()?;
        let result = act(state);
        self.agenda.touched.note(state.log.id());
        if let Role::Leader(leader) = &mut state.role {
            if let Some(proposal) = leader.take_proposal() {
                _ = self.agenda.proposals.send(proposal);
            }
            if !state.ticking && leader.needs_ticks(&state.log) {
                state.ticking = true;
                _ = self.agenda.ticking.send(self.clone());
            }
        }
        Some(result)
    }

    /// Runs `act` for a client, if this is a serving leader and, where the client names one, of that epoch.
    pub fn serve<T>(
        self: &Arc<Self>,
        expected: Option<LeaderEpoch>,
        act: impl FnOnce(&mut Leader, &mut Log) -> T,
    ) -> Result<T, ResponseError> {
        self.in_epoch(expected, |role, log| match role {
            Role::Leader(leader) if !leader.is_cut_off() => Some(act(leader, log)),
            _ => None,
        })
    }

    /// Likewise for a consumer, if this is a follower whose log matches its leader's.
    pub fn serve_as_follower<T>(
        self: &Arc<Self>,
        expected: Option<LeaderEpoch>,
        act: impl FnOnce(&mut Follower, &Log) -> T,
    ) -> Result<T, ResponseError> {
        self.in_epoch(expected, |role, log| match role {
            Role::Follower(follower) => follower.admit_consumer(log).then(|| act(follower, log)),
            Role::Leader(_) => None,
        })
    }

    fn in_epoch<T>(
        self: &Arc<Self>,
        expected: Option<LeaderEpoch>,
        act: impl FnOnce(&mut Role, &mut Log) -> Option<T>,
    ) -> Result<T, ResponseError> {
        let served = self.with(|state| match expected.or(state.epoch).cmp(&state.epoch) {
            Ordering::Less => Err(ResponseError::FencedLeaderEpoch),
            Ordering::Greater => Err(ResponseError::UnknownLeaderEpoch),
            Ordering::Equal => act(&mut state.role, &mut state.log).ok_or(ResponseError::NotLeaderOrFollower),
        });
        served.unwrap_or(Err(ResponseError::NotLeaderOrFollower))
    }

    pub(super) fn lead<T>(self: &Arc<Self>, act: impl FnOnce(&mut Leader, &mut Log) -> T) -> Option<T> {
        self.with(|state| match &mut state.role {
            Role::Leader(leader) => Some(act(leader, &mut state.log)),
            Role::Follower(_) => None,
        })?
    }

    /// Runs `act` if this follows the leader of `epoch`. Returns false if it has not heard of that epoch yet.
    pub(super) fn follow(self: &Arc<Self>, epoch: LeaderEpoch, act: impl FnOnce(&mut Follower, &mut Log)) -> bool {
        let known = self.with(|state| {
            if let (true, Role::Follower(follower)) = (state.epoch == Some(epoch), &mut state.role) {
                act(follower, &mut state.log);
            }
            state.epoch >= Some(epoch)
        });
        known.unwrap_or(true)
    }

    /// Looks at the log, whatever the role.
    pub fn log<T>(&self, look: impl FnOnce(&Log) -> T) -> Option<T> {
        Some(look(&self.state.lock().as_ref()?.log))
    }

    /// For changes that any role allows, as they leave the log's offsets alone.
    pub fn maintain<T>(&self, act: impl FnOnce(&mut Log) -> T) -> Option<T> {
        Some(act(&mut self.state.lock().as_mut()?.log))
    }

    /// Says whether the log now starts at `start` or later. Only committed records go.
    pub fn trim(self: &Arc<Self>, start: Offset) -> bool {
        self.with(|state| {
            state.log.trim(start);
            state.log.start() >= start
        }) == Some(true)
    }

    pub(super) fn delete_before(self: &Arc<Self>, offset: Offset) {
        self.with(|state| state.log.delete_before(offset));
    }

    /// If this replica leads, it leaves that to one with a sounder log. Says whether it offered to.
    pub fn resign(self: &Arc<Self>) -> bool {
        self.lead(|leader, log| leader.resign(log)) == Some(true)
    }

    pub fn settings(&self) -> Option<Arc<TopicSettings>> {
        Some(self.state.lock().as_ref()?.settings.clone())
    }

    pub(super) fn view(&self) -> Option<ReplicaView> {
        let state = self.state.lock();
        let State { log, settings, epoch, role, .. } = state.as_ref()?;
        let leader = if let Role::Leader(leader) = role { Some(&**leader) } else { None };
        Some(ReplicaView::of(log, *epoch, leader, settings.log.durable))
    }

    /// The disk has stored more of the log.
    pub(super) fn stored(self: &Arc<Self>) {
        self.with(|state| match &mut state.role {
            Role::Leader(leader) => leader.advance(&mut state.log),
            Role::Follower(follower) => follower.report_stored(&state.log),
        });
    }

    /// The replica goes back on the agenda if it needs another.
    pub(super) fn tick(self: &Arc<Self>, conditions: Conditions, now: Instant) {
        self.with(|state| {
            state.ticking = false;
            let may_resign = state.resigned.is_none_or(|resigned| now >= resigned + RESIGN_BACKOFF);
            if let Role::Leader(leader) = &mut state.role
                && leader.tick(&mut state.log, conditions, may_resign)
            {
                state.resigned = Some(now);
            }
        });
    }

    pub(super) fn enforce_retention(self: &Arc<Self>, now: Timestamp, producer_expiry_ms: i64) {
        self.with(|state| state.log.enforce_retention(now, producer_expiry_ms));
    }

    /// Ends the role, failing all that waits on it.
    pub(super) fn close(&self) -> Option<Log> {
        self.state.lock().take().map(|state| state.log)
    }
}
