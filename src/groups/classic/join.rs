//! The first half of a rebalance: who is let in, when the waiting ends, and who leads with which protocol.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use logboom_raft::coordination::{GenerationMember, MemberProfile};
use tokio::time::Instant;
use tracing::info;

use super::{Group, Identity, Member, Protocol, Reply, State, Store, answer};
use crate::groups::GroupConfig;

/// The most member ids that one group has handed out and not yet seen again.
pub(super) const MAX_INVITED: usize = 10_000;

/// The most assignment strategies that one member may offer. Stock clients offer up to four.
pub const MAX_PROTOCOLS: usize = 100;

/// A rebalance timeout may be zero, and a rebalance that nobody joins must not be extended in a busy loop.
const MIN_EXTENSION: Duration = Duration::from_secs(1);

/// A JoinGroup request.
pub struct Join {
    pub member_id: Arc<str>,
    pub admission: Admission,
    pub profile: MemberProfile,
    pub protocol_type: Arc<str>,
    pub protocols: Vec<Protocol>,
}

/// Where a joiner's member id comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// The client sent it.
    Known,
    /// It is new, and the client must come back with it. Otherwise each retry would add a member (KIP-394).
    Invite,
    /// It is new, and the client is static, or too old to be invited.
    Direct,
}

#[derive(Debug)]
pub struct Joined {
    pub generation: i32,
    pub protocol_type: Arc<str>,
    pub protocol: Arc<str>,
    pub leader: Arc<str>,
    /// Only the leader is told.
    pub members: Vec<GenerationMember>,
    /// The leader's former id, if it is a static member back in a stable group. It must not assign again (KIP-814).
    pub former_leader: Option<Arc<str>>,
}

impl Group {
    pub fn join(&mut self, now: Instant, config: &GroupConfig, join: Join, reply: Reply<Joined>) {
        match self.admit(now, config, &join) {
            Ok(()) => self.enter(now, config, join, reply),
            Err(error) => answer(Some(reply), Err(error)),
        }
        self.advance(now);
    }

    fn admit(&mut self, now: Instant, config: &GroupConfig, join: &Join) -> Result<(), ResponseError> {
        let from = Identity { member_id: &join.member_id, instance_id: join.profile.instance_id.as_deref() };
        let is_invited = from.instance_id.is_none() && self.invited.contains_key(from.member_id);
        if join.admission == Admission::Known && !is_invited {
            self.member(from)?;
        }
        if !self.has_room_for(from, config.max_size) {
            self.invited.remove(from.member_id);
            self.remove(from.member_id);
            return Err(ResponseError::GroupMaxSizeReached);
        }
        if !self.is_compatible(join) {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        match join.admission {
            Admission::Known | Admission::Direct => Ok(()),
            // Clients answer this error with a pause and another try.
            Admission::Invite if self.invited.len() >= MAX_INVITED => Err(ResponseError::CoordinatorLoadInProgress),
            Admission::Invite => {
                self.invited.insert(join.member_id.clone(), now + join.profile.session_timeout);
                Err(ResponseError::MemberIdRequired)
            }
        }
    }

    /// In a rebalance the places go to those who join first, which is how a group shrinks to a lowered limit.
    fn has_room_for(&self, joiner: Identity, max_size: usize) -> bool {
        if self.members.len() < max_size {
            return true;
        }
        let preparing = matches!(self.state, State::Preparing { .. });
        let placed = || self.members.iter().filter(|(_, member)| !preparing || member.has_joined());
        let is_joiner = |id: &str, member: &Member| {
            id == joiner.member_id || joiner.instance_id.is_some_and(|instance| member.is_instance(instance))
        };
        placed().count() < max_size || placed().any(|(id, member)| is_joiner(id, member))
    }

    /// Keeps it true that the members have a protocol in common.
    fn is_compatible(&self, join: &Join) -> bool {
        let same_type = if self.members.is_empty() {
            !join.protocol_type.is_empty()
        } else {
            join.protocol_type == self.protocol_type
        };
        same_type
            && join.protocols.len() <= MAX_PROTOCOLS
            && join.protocols.iter().any(|protocol| self.all_offer(&protocol.name))
    }

    fn all_offer(&self, protocol: &str) -> bool {
        self.members.values().all(|member| member.metadata_for(protocol).is_some())
    }

    /// Parks an admitted join, and starts a rebalance if it calls for one.
    fn enter(&mut self, now: Instant, config: &GroupConfig, join: Join, reply: Reply<Joined>) {
        let Join { member_id: id, profile, protocol_type, protocols, .. } = join;
        if self.members.contains_key(&id) {
            return self.rejoin(now, &id, profile, protocols, reply);
        }
        let former_id = profile.instance_id.as_deref().and_then(|instance| self.static_member(instance));
        let member = Member { joining: Some(reply), ..Member::new(profile, protocols, now) };
        if let Some(former_id) = former_id {
            return self.replace(now, former_id, id, member);
        }
        self.invited.remove(&id);
        self.protocol_type = protocol_type;
        // A newcomer leads only if nobody is here to follow a leader that has left.
        let leader = self.leader.take().filter(|leader| self.members.contains_key(leader));
        self.leader = leader.or_else(|| self.members.keys().next().cloned()).or_else(|| Some(id.clone()));
        self.members.insert(id, member);
        self.rebalance_for_newcomer(now, config.initial_rebalance_delay);
    }

    fn rejoin(
        &mut self,
        now: Instant,
        id: &str,
        profile: MemberProfile,
        protocols: Vec<Protocol>,
        reply: Reply<Joined>,
    ) {
        let member = self.members.get_mut(id).expect("only a member rejoins");
        let changed = member.protocols != protocols;
        member.protocols = protocols;
        member.profile = MemberProfile { instance_id: member.profile.instance_id.take(), ..profile };
        member.renew_session(now);
        answer(member.joining.replace(reply), Err(ResponseError::RebalanceInProgress));
        match self.state {
            State::Preparing { .. } => {}
            _ if changed => self.rebalance(now, "a member changed its subscription"),
            // This is how a leader reports what only it watches, such as new partitions.
            State::Stable if self.leader.as_deref() == Some(id) => self.rebalance(now, "the leader asked for it"),
            // The member missed its answer.
            _ => self.answer_join(now, id),
        }
    }

    /// Gives a restarted static member the place of its former self, which is fenced in case it still runs.
    fn replace(&mut self, now: Instant, former_id: Arc<str>, id: Arc<str>, member: Member) {
        let mut former = self.members.remove(&former_id).expect("the instance id led to a member");
        former.refuse_parked(ResponseError::FencedInstanceId);
        if self.leader.as_ref() == Some(&former_id) {
            self.leader = Some(id.clone());
        }
        self.members.insert(id, Member { assignment: former.assignment, former_id: Some(former_id), ..member });
        if self.state == State::Stable && self.vote_on_protocol() == self.protocol {
            // The join is answered once the new id is stored.
            self.store = Store::Needed;
        } else {
            // While a rebalance completes, the leader is assigning to the former id.
            self.rebalance(now, "a static member restarted");
        }
    }

    /// Consumers that start together should rebalance once, not once each (KIP-134).
    fn rebalance_for_newcomer(&mut self, now: Instant, delay: Duration) {
        let limit = match self.state {
            State::Empty => Some(now + self.rebalance_timeout().max(delay)),
            State::Preparing { gathering_until, .. } => gathering_until,
            State::Completing | State::Stable => None,
        };
        self.rebalance(now, "a member joined");
        if let Some(limit) = limit {
            self.state = State::Preparing { deadline: limit.min(now + delay), gathering_until: Some(limit) };
        }
    }

    /// Calls on every member to join again, unless that call is already out.
    pub(super) fn rebalance(&mut self, now: Instant, reason: &str) {
        if matches!(self.state, State::Preparing { .. }) {
            return;
        }
        info!(group = ?self.id, generation = self.generation, "rebalancing because {reason}");
        self.state = State::Preparing { deadline: now + self.rebalance_timeout(), gathering_until: None };
        self.store = Store::NotNeeded;
        for member in self.members.values_mut() {
            member.sync_deadline = None;
            answer(member.syncing.take(), Err(ResponseError::RebalanceInProgress));
        }
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.profile.rebalance_timeout).max().unwrap_or_default()
    }

    /// Ends the joining if there is nobody, or no time, left to wait for.
    pub(super) fn advance(&mut self, now: Instant) {
        let State::Preparing { deadline, gathering_until } = self.state else { return };
        let all_joined = self.invited.is_empty() && self.members.values().all(Member::has_joined);
        if now < deadline && !(all_joined && (gathering_until.is_none() || self.members.is_empty())) {
            return;
        }
        // A static member may be restarting. It keeps its place, and has until the sync deadline to return.
        for id in self.member_ids(|member| !member.has_joined() && member.profile.instance_id.is_none()) {
            info!(group = ?self.id, member = ?id, "removing a member that did not join the rebalance in time");
            self.remove(&id);
        }
        let joined = self.member_ids(Member::has_joined);
        if joined.is_empty() && !self.members.is_empty() {
            // Nobody is here to lead. Wait for a static member to return, or for the last to time out.
            let deadline = now + self.rebalance_timeout().max(MIN_EXTENSION);
            self.state = State::Preparing { deadline, gathering_until: None };
            return;
        }

        // Only the numbers from 1 up name a generation.
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.leader = self.leader.take().filter(|leader| joined.contains(leader)).or(joined.into_iter().next());
        self.protocol = self.vote_on_protocol();
        if self.members.is_empty() {
            info!(group = ?self.id, generation = self.generation, "group is empty");
            (self.state, self.store) = (State::Empty, Store::Needed);
        } else {
            self.state = State::Completing;
            let sync_deadline = Some(now + self.rebalance_timeout());
            self.members.values_mut().for_each(|member| member.sync_deadline = sync_deadline);
            self.answer_joins(now);
        }
    }

    /// Each member votes for its favourite among the protocols that all offer. The leader's order breaks a tie.
    fn vote_on_protocol(&self) -> Option<Arc<str>> {
        let leader = self.members.get(self.leader.as_ref()?)?;
        let names = leader.protocols.iter().map(|protocol| &protocol.name);
        let mut votes: Vec<_> = names.filter(|name| self.all_offer(name)).map(|name| (name, 0)).collect();
        for member in self.members.values() {
            let candidate = |protocol: &Protocol| votes.iter().position(|(name, _)| **name == protocol.name);
            let favourite = member.protocols.iter().find_map(candidate)?;
            votes[favourite].1 += 1;
        }
        votes.into_iter().rev().max_by_key(|(_, count)| *count).map(|(name, _)| name.clone())
    }

    pub(super) fn answer_joins(&mut self, now: Instant) {
        for id in self.member_ids(Member::has_joined) {
            self.answer_join(now, &id);
        }
    }

    fn answer_join(&mut self, now: Instant, id: &str) {
        let leads = self.leader.as_deref() == Some(id);
        let members = if leads { self.generation().members } else { Vec::new() };
        let member = self.members.get_mut(id).expect("only a member is answered");
        let joined = Joined {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            leader: self.leader.clone().unwrap_or_default(),
            members,
            former_leader: member.former_id.take().filter(|_| leads && self.state == State::Stable),
        };
        answer(member.joining.take(), Ok(joined));
        member.renew_session(now);
    }
}
