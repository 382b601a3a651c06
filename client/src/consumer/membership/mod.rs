//! One consumer's part in a group, under either protocol. The classic one goes through every phase:
//!
//! ```text
//! Outside ──▶ Joining ──▶ Assigning (the leader) ──▶ Syncing ──▶ Stable
//!    ▲           ▲─────────────── a rebalance ───────────────────┤
//!    └──────────────── expelled, or silent for too long ─────────┘
//! ```
//!
//! Two parties drive it. The group task sends each [`Call`] and brings back the reply, so heartbeats go on while the
//! caller works. The caller carries out each [`Rebalance`], inside `poll`, so what it owns never changes under it. A
//! join begins only once the caller has let go of what it must: everything, unless all its assignors are cooperative.
//!
//! KIP-848's has no rounds. It goes from Joining straight to Stable and stays there; see `heartbeats`.

mod heartbeats;
mod replies;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest,
};
use tokio::time::Instant;
use uuid::Uuid;

use self::heartbeats::Target;
use super::assignor::{Candidate, PartitionCounts};
use super::protocol::Subscription;
use super::{Assignor, ConsumerConfig, ConsumerError, Rebalance};
use crate::client::millis;
use crate::env::Random;
use crate::{Error, Member, Metadata, TopicPartition, text};

const PROTOCOL_TYPE: &str = "consumer";
const NO_GENERATION: i32 = -1;

type Partitions = BTreeSet<TopicPartition>;

pub(super) struct Membership {
    config: Arc<ConsumerConfig>,
    member: Member,
    phase: Phase,
    /// What to subscribe to. `None` while the consumer does not subscribe, or its pattern has not been matched yet.
    topics: Option<BTreeSet<String>>,
    /// For the coordinator to match. Once there has been one, an empty one stands for none.
    pattern: Option<String>,
    /// What the caller reads.
    owned: Partitions,
    /// What the group last gave, until the caller has taken it up.
    granted: Option<Partitions>,
    /// What the last round gave, and its generation, for the sticky assignors.
    remembered: Option<(i32, Partitions)>,
    /// For the leader: the topics as they were when it shared them out.
    shared_out: PartitionCounts,
    /// Under KIP-848: what the coordinator last assigned.
    target: Option<Target>,
    /// What the caller has been asked to do, and has not finished.
    duty: Option<Rebalance>,
    /// The coordinator must hear of a change: in a new round, or under KIP-848 in a heartbeat that says everything.
    has_news: bool,
    /// What is owned was lost, and the caller has not been told.
    expelled: bool,
    /// A member id to take leave of.
    leaving: Option<String>,
    failure: Option<Error>,
    heartbeat_at: Instant,
    poll_by: Instant,
}

enum Phase {
    Outside,
    Joining,
    Assigning {
        assignor: Assignor,
        members: Vec<Candidate>,
        skip: bool,
    },
    Syncing(SyncGroupRequest),
    Stable,
    /// Another consumer has taken over this one's `group.instance.id`. There is no way back.
    Fenced,
}

/// What the group task is to do next.
#[derive(Debug)]
pub(super) enum Call {
    Join(JoinGroupRequest),
    /// Fetch the metadata of these topics, and pass it to [`Membership::assign`].
    Survey(Vec<String>),
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    ConsumerHeartbeat(ConsumerGroupHeartbeatRequest),
    Leave(Farewell),
}

#[derive(Debug)]
pub(super) enum Farewell {
    Classic(LeaveGroupRequest),
    Consumer(ConsumerGroupHeartbeatRequest),
}

impl Membership {
    pub fn new(config: Arc<ConsumerConfig>, random: &Random, now: Instant) -> Membership {
        // Under KIP-848 a member names itself, so that a join that is repeated leaves no second member behind (KIP-1082).
        let id = if config.is_classic() { String::new() } else { Uuid::from_u128(random.next()).to_string() };
        let outside = Member::outside(config.group_id.clone().unwrap_or_default());
        Membership {
            member: Member { id, instance_id: config.group_instance_id.clone(), ..outside },
            config,
            phase: Phase::Outside,
            topics: None,
            pattern: None,
            owned: Partitions::new(),
            granted: None,
            remembered: None,
            shared_out: PartitionCounts::new(),
            target: None,
            duty: None,
            has_news: false,
            expelled: false,
            leaving: None,
            failure: None,
            heartbeat_at: now,
            poll_by: now,
        }
    }

    pub fn owned(&self) -> &Partitions {
        &self.owned
    }

    pub fn subscribe(&mut self, topics: BTreeSet<String>) {
        self.has_news |= self.topics.as_ref() != Some(&topics);
        self.topics = Some(topics);
        self.pattern.iter_mut().for_each(String::clear);
        self.follow_target();
    }

    pub fn topics(&self) -> impl Iterator<Item = &String> {
        self.topics.iter().flatten()
    }

    /// The topics that the leader must watch, on behalf of the whole group.
    pub fn watched(&self) -> impl Iterator<Item = &String> {
        self.shared_out.keys()
    }

    pub fn on_metadata(&mut self, metadata: &Metadata) {
        self.has_news |= self.shared_out.iter().any(|(topic, &count)| partition_count(metadata, topic) != count);
        self.learn_names(metadata);
    }

    /// The caller polls. Returns what it must do first, again and again until it calls [`Membership::carried_out`].
    pub fn on_poll(&mut self, now: Instant) -> Result<Option<Rebalance>, Error> {
        self.poll_by = now + self.config.max_poll_interval;
        if self.duty.is_none() {
            self.duty = self.next_duty()?;
        }
        Ok(self.duty.clone())
    }

    fn next_duty(&mut self) -> Result<Option<Rebalance>, Error> {
        if self.expelled {
            return Ok(self.parting());
        }
        let fenced = matches!(self.phase, Phase::Fenced).then(|| ResponseError::FencedInstanceId.into());
        if let Some(cause) = self.failure.take().or(fenced) {
            return Err(ConsumerError::Excluded { group: self.member.group.clone(), cause: Box::new(cause) }.into());
        }
        if let Some(granted) = &self.granted {
            let taken: Vec<_> = self.owned.difference(granted).cloned().collect();
            let added = || granted.difference(&self.owned).cloned().collect();
            return Ok(Some(if taken.is_empty() { Rebalance::Assigned(added()) } else { Rebalance::Revoked(taken) }));
        }
        let wants_round = self.has_news && self.config.is_classic();
        let due = matches!((&self.phase, wants_round), (Phase::Outside, _) | (Phase::Stable, true));
        if let Some(topics) = self.topics.as_ref().filter(|_| due) {
            let must_go = |partition: &&TopicPartition| !self.is_cooperative() || !topics.contains(&partition.topic);
            let going: Vec<_> = self.owned.iter().filter(must_go).cloned().collect();
            if !going.is_empty() {
                return Ok(Some(Rebalance::Revoked(going)));
            }
            self.phase = Phase::Joining;
        }
        Ok(None)
    }

    /// How the caller gives up all that it owns.
    pub fn parting(&self) -> Option<Rebalance> {
        let change = if self.expelled { Rebalance::Lost } else { Rebalance::Revoked };
        (!self.owned.is_empty()).then(|| change(self.owned.iter().cloned().collect()))
    }

    pub fn carried_out(&mut self, change: &Rebalance) {
        self.duty = None;
        match change {
            Rebalance::Assigned(added) => {
                self.owned.extend(added.iter().cloned());
                // While its listener ran, the member may have been expelled or given something else.
                self.expelled = self.granted.is_none();
                self.granted.take_if(|granted| *granted == self.owned);
            }
            Rebalance::Revoked(gone) | Rebalance::Lost(gone) => {
                self.owned = &self.owned - &gone.iter().cloned().collect();
                // Only now may the group hand them on.
                self.has_news = true;
            }
        }
        self.expelled &= !self.owned.is_empty();
    }

    /// Leaves for good, or until the next subscription.
    pub fn unsubscribe(&mut self) {
        (self.topics, self.pattern, self.duty) = (None, None, None);
        self.leave();
    }

    /// In whose name a subscriber commits now.
    pub fn committer(&self) -> Result<Member, Error> {
        match self.phase {
            Phase::Fenced => Err(ResponseError::FencedInstanceId.into()),
            _ if self.expelled || self.member.generation == NO_GENERATION => Err(ConsumerError::NotAMember.into()),
            _ => Ok(self.member.clone()),
        }
    }

    /// Whether the member has let go of everything for a round. Commits from before must then go ahead of its join, and
    /// new ones are refused: in the next generation they could overwrite those of a partition's next owner.
    pub fn has_let_go(&self) -> bool {
        !self.is_cooperative() && (matches!(self.phase, Phase::Joining) || self.is_mid_round())
    }

    /// Whether a request is due.
    pub fn has_call(&self, now: Instant) -> bool {
        let is_joining = matches!(self.phase, Phase::Joining) || self.is_mid_round();
        is_joining || self.must_report() || self.leaving.is_some() || self.next_wake().is_some_and(|at| at <= now)
    }

    /// Between JoinGroup and SyncGroup, when the coordinator refuses commits.
    pub fn is_mid_round(&self) -> bool {
        matches!(self.phase, Phase::Assigning { .. } | Phase::Syncing(_))
    }

    pub fn next_wake(&self) -> Option<Instant> {
        matches!(self.phase, Phase::Stable).then(|| self.heartbeat_at.min(self.poll_by))
    }

    pub fn next_call(&mut self, now: Instant) -> Option<Call> {
        if matches!(self.phase, Phase::Stable) && now >= self.poll_by {
            let (group, limit) = (&self.member.group, self.config.max_poll_interval);
            tracing::warn!("leaving the group {group:?}: no poll came within max.poll.interval.ms ({limit:?})");
            self.leave();
        }
        if let Some(farewell) = self.farewell() {
            return Some(Call::Leave(farewell));
        }
        if !self.config.is_classic() {
            return self.has_call(now).then(|| Call::ConsumerHeartbeat(self.consumer_heartbeat()));
        }
        match &self.phase {
            Phase::Joining => self.join_request().map_err(|error| self.fail(error)).ok().map(Call::Join),
            Phase::Assigning { members, .. } => Some(Call::Survey(wanted_by(members).into_iter().cloned().collect())),
            Phase::Syncing(request) => Some(Call::Sync(request.clone())),
            Phase::Stable if now >= self.heartbeat_at => Some(Call::Heartbeat(
                HeartbeatRequest::default()
                    .with_group_id(text(&self.member.group))
                    .with_generation_id(self.member.generation)
                    .with_member_id(text(&self.member.id))
                    .with_group_instance_id(self.member.instance_id.as_deref().map(text)),
            )),
            Phase::Stable | Phase::Outside | Phase::Fenced => None,
        }
    }

    /// The one that is due, if one is. It is sent once: if it fails, the session runs out instead.
    pub fn farewell(&mut self) -> Option<Farewell> {
        let id = self.leaving.take()?;
        if !self.config.is_classic() {
            return Some(Farewell::Consumer(self.last_heartbeat()));
        }
        let request = LeaveGroupRequest::default().with_group_id(text(&self.member.group));
        Some(Farewell::Classic(request.with_members(vec![MemberIdentity::default().with_member_id(text(&id))])))
    }

    fn join_request(&mut self) -> Result<JoinGroupRequest, Error> {
        // From here on, a change of subscription needs a round of its own.
        self.has_news = false;
        self.shared_out.clear();
        let protocols = self.config.assignors.iter().map(|assignor| {
            let subscription = Subscription {
                topics: self.topics().cloned().collect(),
                user_data: assignor.user_data(self.remembered.as_ref()),
                owned: self.owned.clone(),
                generation: Some(self.member.generation).filter(|&generation| generation != NO_GENERATION),
            };
            Ok(JoinGroupRequestProtocol::default()
                .with_name(assignor.name().into())
                .with_metadata(subscription.encode()?))
        });
        Ok(JoinGroupRequest::default()
            .with_group_id(text(&self.member.group))
            .with_session_timeout_ms(millis(self.config.session_timeout))
            .with_rebalance_timeout_ms(millis(self.config.max_poll_interval))
            .with_member_id(text(&self.member.id))
            .with_group_instance_id(self.member.instance_id.as_deref().map(text))
            .with_protocol_type(PROTOCOL_TYPE.into())
            .with_protocols(protocols.collect::<Result<_, Error>>()?))
    }

    fn is_cooperative(&self) -> bool {
        !self.config.is_classic()
            || self.config.assignors.iter().all(|&assignor| assignor == Assignor::CooperativeSticky)
    }

    /// A classic static member says nothing, so that its partitions wait for it until its session ends.
    fn leave(&mut self) {
        if self.config.is_classic() {
            let id = std::mem::take(&mut self.member.id);
            if self.member.instance_id.is_none() && !id.is_empty() {
                self.leaving = Some(id);
            }
        } else if matches!(self.phase, Phase::Joining | Phase::Stable) {
            self.leaving = Some(self.member.id.clone());
        }
        self.drop_out();
    }

    fn drop_out(&mut self) {
        if !matches!(self.phase, Phase::Fenced) {
            self.phase = Phase::Outside;
        }
        self.member.generation = NO_GENERATION;
        self.expelled = !self.owned.is_empty();
        (self.granted, self.target) = (None, None);
        self.shared_out.clear();
    }

    /// The next poll returns the error, and the one after it tries to join again.
    fn fail(&mut self, error: Error) {
        self.failure = Some(error);
        self.leave();
    }
}

fn wanted_by(members: &[Candidate]) -> BTreeSet<&String> {
    members.iter().flat_map(|member| &member.subscription.topics).collect()
}

fn partition_count(metadata: &Metadata, topic: &str) -> i32 {
    metadata.topic(topic).map_or(0, |topic| topic.partitions.len() as i32)
}
