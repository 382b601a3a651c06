//! One group under Kafka's classic protocol, as a state machine with no clock or log of its own.
//!
//! ```text
//!           a join             all have joined,             the leader's assignment
//!                              or time is up                is stored
//!   Empty ---------> Preparing ---------------> Completing -----------------------> Stable
//!     ^               |   ^                         |                                 |
//!     +---------------+   +-------------------------+---------------------------------+
//!      nobody is left        a member comes, goes or changes its subscription
//! ```
//!
//! Requests and the time go in. Out come answers, some of them later through a [`Reply`], the next deadline, and
//! generations to store. No member hears of an assignment until it is stored, so whoever coordinates the group next
//! knows who holds which partition.

mod generation;
mod join;
mod member;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use derive_more::Display;
use kafka_protocol::ResponseError;
use logboom_raft::coordination::Generation;
pub use logboom_raft::coordination::Protocol;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::info;

pub use self::generation::weight;
pub use self::join::{Admission, Join, Joined, MAX_PROTOCOLS};
use self::member::Member;
use super::{Identity, STORE_RETRY};

/// Where a parked request is answered.
pub type Reply<T> = oneshot::Sender<Result<T, ResponseError>>;

pub fn answer<T>(reply: Option<Reply<T>>, result: Result<T, ResponseError>) {
    if let Some(reply) = reply {
        // A client that has hung up will ask again, or its session will end.
        let _ = reply.send(result);
    }
}

/// A SyncGroup request.
pub struct SyncRequest<'a> {
    pub from: Identity<'a>,
    pub generation: i32,
    pub protocol_type: Option<&'a str>,
    pub protocol: Option<&'a str>,
    /// By member id. Only the leader sends any.
    pub assignments: Vec<(&'a str, &'a [u8])>,
}

#[derive(Debug)]
pub struct Synced {
    pub protocol_type: Arc<str>,
    pub protocol: Option<Arc<str>>,
    pub assignment: Bytes,
}

/// A group's state, displayed by Kafka's name for it.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum State {
    #[display("Empty")]
    Empty,
    #[display("PreparingRebalance")]
    Preparing {
        /// When the rebalance goes ahead without those who have not joined.
        deadline: Instant,
        /// A group that was empty cannot know whom to wait for. Each newcomer puts the deadline off, up to this limit.
        gathering_until: Option<Instant>,
    },
    #[display("CompletingRebalance")]
    Completing,
    #[display("Stable")]
    Stable,
}

/// How the generation in memory stands to the stored one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Store {
    NotNeeded,
    Needed,
    Underway,
    RetryAt(Instant),
}

pub struct Group {
    id: Arc<str>,
    state: State,
    generation: i32,
    protocol_type: Arc<str>,
    protocol: Option<Arc<str>>,
    leader: Option<Arc<str>>,
    members: BTreeMap<Arc<str>, Member>,
    /// Member ids that were handed out and have not come back yet, and when each lapses (KIP-394).
    invited: BTreeMap<Arc<str>, Instant>,
    store: Store,
}

impl Group {
    /// Carries on from a stored generation. Every session starts afresh.
    pub fn restore(id: Arc<str>, stored: &Generation, now: Instant) -> Group {
        let protocol = stored.protocol.clone().unwrap_or_default();
        let members = stored.members.iter().map(|member| (member.id.clone(), Member::restore(member, &protocol, now)));
        Group {
            id,
            state: if stored.members.is_empty() { State::Empty } else { State::Stable },
            generation: stored.number,
            protocol_type: stored.protocol_type.clone(),
            protocol: stored.protocol.clone(),
            leader: stored.leader.clone(),
            members: members.collect(),
            invited: BTreeMap::new(),
            store: Store::NotNeeded,
        }
    }

    /// Carries on from a consumer group. Only a rebalance gives it a leader, who watches the topics from then on.
    pub fn take_over(id: Arc<str>, generation: &Generation, now: Instant) -> Group {
        let mut group = Group::restore(id, generation, now);
        group.rebalance(now, "only classic members are left");
        group
    }

    /// Sends whoever waits to join again, which they will do in the consumer group that takes over.
    pub fn dissolve(&mut self) {
        self.members.values_mut().for_each(|member| member.refuse_parked(ResponseError::RebalanceInProgress));
    }

    pub fn id(&self) -> &Arc<str> {
        &self.id
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn protocol_type(&self) -> &Arc<str> {
        &self.protocol_type
    }

    /// The group as it stands. Subscriptions and assignments are settled only while it is stable.
    pub fn generation(&self) -> Generation {
        Generation {
            number: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: self.members.iter().map(|(id, member)| member.describe(id, self.protocol.as_deref())).collect(),
        }
    }

    pub fn protocols_of(&self, member_id: &str) -> &[Protocol] {
        &self.members[member_id].protocols
    }

    pub fn subscribed_topics(&self) -> Option<BTreeSet<Bytes>> {
        generation::subscribed_topics(&self.generation())
    }

    /// Whether the stored generation says all there is to know, so that this value can be dropped.
    pub fn is_idle(&self) -> bool {
        self.state == State::Empty && self.invited.is_empty() && self.store == Store::NotNeeded
    }

    pub fn sync(&mut self, now: Instant, request: SyncRequest, reply: Reply<Synced>) {
        if let Err(error) = self.check_sync(&request) {
            return answer(Some(reply), Err(error));
        }
        let member = self.members.get_mut(request.from.member_id).expect("the check found the member");
        member.sync_deadline = None;
        answer(member.syncing.replace(reply), Err(ResponseError::RebalanceInProgress));

        if self.state == State::Stable {
            self.hand_out_assignments(now);
        } else if self.leader.as_deref() == Some(request.from.member_id) {
            self.members.values_mut().for_each(|member| member.assignment = Bytes::new());
            for (id, assignment) in request.assignments {
                if let Some(member) = self.members.get_mut(id) {
                    member.assignment = Bytes::copy_from_slice(assignment);
                }
            }
            self.store = Store::Needed;
        }
    }

    fn check_sync(&mut self, request: &SyncRequest) -> Result<(), ResponseError> {
        self.current_member(request.from, request.generation)?;
        if request.protocol_type.is_some_and(|name| name != &*self.protocol_type)
            || request.protocol.is_some_and(|name| Some(name) != self.protocol.as_deref())
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        self.check_not_preparing()
    }

    fn hand_out_assignments(&mut self, now: Instant) {
        for member in self.members.values_mut().filter(|member| member.syncing.is_some()) {
            let (protocol_type, protocol) = (self.protocol_type.clone(), self.protocol.clone());
            let synced = Synced { protocol_type, protocol, assignment: member.assignment.clone() };
            answer(member.syncing.take(), Ok(synced));
            member.renew_session(now);
        }
    }

    /// Never brings the next deadline forward, and never needs a store.
    pub fn heartbeat(&mut self, now: Instant, from: Identity, generation: i32) -> Result<(), ResponseError> {
        self.current_member(from, generation)?.renew_session(now);
        self.check_not_preparing()
    }

    /// Whether this client may commit offsets. A member's commit counts as a heartbeat.
    pub fn admit_commit(&mut self, now: Instant, from: Identity, generation: i32) -> Result<(), ResponseError> {
        // Tools, and consumers that choose their own partitions, name no generation.
        if generation < 0 && self.state == State::Empty {
            return Ok(());
        }
        self.current_member(from, generation)?.renew_session(now);
        // Members commit as they give partitions up, but between two assignments they hold none.
        if self.state == State::Completing { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    /// Removes each of `leavers`, and rebalances once. An operator names a static member by its instance id alone.
    pub fn leave(&mut self, now: Instant, leavers: &[Identity]) -> Vec<Result<(), ResponseError>> {
        let size = self.members.len();
        let results = leavers.iter().map(|&leaver| self.dismiss(leaver)).collect();
        if self.members.len() < size {
            self.rebalance(now, "a member left");
        }
        self.advance(now);
        results
    }

    fn dismiss(&mut self, leaver: Identity) -> Result<(), ResponseError> {
        match leaver {
            Identity { member_id: "", instance_id: Some(instance) } => {
                self.remove(&self.static_member(instance).ok_or(ResponseError::UnknownMemberId)?);
            }
            _ if self.invited.remove(leaver.member_id).is_some() => {}
            _ => {
                self.member(leaver)?;
                self.remove(leaver.member_id);
            }
        }
        Ok(())
    }

    /// When [`Group::expire`] may next have something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        let own = match (self.state, self.store) {
            (State::Preparing { deadline, .. }, _) | (_, Store::RetryAt(deadline)) => Some(deadline),
            _ => None,
        };
        self.members.values().map(Member::deadline).chain(self.invited.values().copied()).chain(own).min()
    }

    /// Acts on every deadline that has come.
    pub fn expire(&mut self, now: Instant) {
        self.invited.retain(|_, lapses| *lapses > now);
        // A member cannot send heartbeats behind a parked request, so it is alive while its connection is.
        self.members.values_mut().filter(|member| member.is_waiting()).for_each(|member| member.renew_session(now));
        for id in self.member_ids(|member| member.deadline() <= now) {
            info!(group = ?self.id, member = ?id, "removing a member that did not answer in time");
            self.remove(&id);
            self.rebalance(now, "a member timed out");
        }
        if matches!(self.store, Store::RetryAt(retry) if retry <= now) {
            self.store = Store::Needed;
        }
        self.advance(now);
    }

    /// The generation to store, if any. Its outcome goes to [`Group::stored`], unless a later one is taken first.
    pub fn take_unstored(&mut self) -> Option<Generation> {
        (self.store == Store::Needed).then(|| {
            self.store = Store::Underway;
            self.generation()
        })
    }

    pub fn stored(&mut self, now: Instant, outcome: Result<(), ResponseError>) {
        if self.store != Store::Underway {
            return;
        }
        self.store = Store::NotNeeded;
        match (self.state, outcome) {
            (State::Completing, Ok(())) => {
                info!(group = ?self.id, generation = self.generation, members = self.members.len(), "group is stable");
                self.state = State::Stable;
                self.hand_out_assignments(now);
            }
            (State::Completing, Err(error)) => {
                self.members.values_mut().for_each(|member| answer(member.syncing.take(), Err(error)));
                self.rebalance(now, "the assignment could not be stored");
            }
            (State::Stable, Ok(())) => self.answer_joins(now),
            // The static member asks again, and so replaces the id that it never learned.
            (State::Stable, Err(error)) => {
                self.members.values_mut().for_each(|member| answer(member.joining.take(), Err(error)));
            }
            (State::Empty, Err(_)) => self.store = Store::RetryAt(now + STORE_RETRY),
            (State::Empty, Ok(())) | (State::Preparing { .. }, _) => {}
        }
    }

    fn check_not_preparing(&self) -> Result<(), ResponseError> {
        if matches!(self.state, State::Preparing { .. }) { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    fn current_member(&mut self, from: Identity, generation: i32) -> Result<&mut Member, ResponseError> {
        let is_current = generation == self.generation;
        let member = self.member(from)?;
        if is_current { Ok(member) } else { Err(ResponseError::IllegalGeneration) }
    }

    fn member(&mut self, from: Identity) -> Result<&mut Member, ResponseError> {
        if let Some(instance) = from.instance_id
            && !self.members.get(from.member_id).is_some_and(|member| member.is_instance(instance))
        {
            let successor = self.static_member(instance);
            return Err(successor.map_or(ResponseError::UnknownMemberId, |_| ResponseError::FencedInstanceId));
        }
        self.members.get_mut(from.member_id).ok_or(ResponseError::UnknownMemberId)
    }

    fn static_member(&self, instance: &str) -> Option<Arc<str>> {
        self.member_ids(|member| member.is_instance(instance)).pop()
    }

    fn member_ids(&self, wanted: impl Fn(&Member) -> bool) -> Vec<Arc<str>> {
        self.members.iter().filter(|(_, member)| wanted(member)).map(|(id, _)| id.clone()).collect()
    }

    fn remove(&mut self, id: &str) {
        if let Some(mut member) = self.members.remove(id) {
            member.refuse_parked(ResponseError::UnknownMemberId);
        }
    }
}
