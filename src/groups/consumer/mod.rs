//! One group under the consumer protocol (KIP-848), as a state machine with no clock or log of its own.
//!
//! Nobody waits for the whole group. Three epochs chase each other:
//!
//! ```text
//!   group epoch   rises when a member comes or goes, or a subscription or a subscribed topic changes
//!   target epoch  catches up when the assignor has given each member a target
//!   member epoch  catches up, in the member's own heartbeats, once it has given up what its target lacks
//! ```
//!
//! A member gets a partition of its target only when no other holds it, so a partition has one holder at most. Each
//! change goes into the [`journal`], and a reply waits for its member's [`Receipt`], so the next coordinator knows
//! all that any member was told.
//!
//! Read [`heartbeat`], then [`member`]. [`classic_members`] and [`migration`] serve a group that is changing protocols.

mod assignor;
mod classic_members;
mod embedded;
mod heartbeat;
mod journal;
mod member;
mod migration;
mod pattern;
mod request;
#[cfg(test)]
mod tests;
mod topics;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use derive_more::Display;
use kafka_protocol::ResponseError;
use logboom_raft::coordination::{ConsumerProfile, Fact, GroupEpoch, Holding, PartitionSet};
use logboom_storage::PartitionId;
use rustc_hash::FxHashSet;
use tokio::time::Instant;
use tracing::info;

pub use self::assignor::Assignor;
use self::assignor::Subscriber;
pub use self::heartbeat::Standing;
use self::journal::Journal;
pub use self::journal::{Receipt, Unstored};
pub use self::member::Member;
pub use self::pattern::compile as compile_pattern;
pub use self::request::Heartbeat;
pub use self::topics::Catalog;
use super::{Committer, Context, Identity};

/// Member epoch 0 asks to join, so no target may have it.
const FIRST_EPOCH: i32 = 1;

/// The protocol type of classic members that are consumers.
pub const PROTOCOL_TYPE: &str = "consumer";

#[derive(Clone, Debug)]
pub struct ConsumerConfig {
    pub max_size: usize,
    /// Those that members may ask for. There is at least one, and the first is the default.
    pub assignors: Vec<Assignor>,
    /// Whether a classic group that has members may become a consumer group.
    pub may_upgrade: bool,
    pub may_downgrade: bool,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum State {
    Empty,
    /// The targets are out of date.
    Assigning,
    /// Some member has not reached its target.
    Reconciling,
    Stable,
}

pub struct Description {
    pub state: State,
    pub epoch: i32,
    pub target_epoch: i32,
    pub assignor: Assignor,
    pub members: BTreeMap<Arc<str>, Member>,
}

pub struct Group {
    id: Arc<str>,
    epoch: GroupEpoch,
    target_epoch: i32,
    members: BTreeMap<Arc<str>, Member>,
    /// All that the members hold.
    held: FxHashSet<PartitionId>,
    journal: Journal,
    /// The catalog in which the members' topics were looked up.
    catalog_version: Option<u64>,
    assigned_at: Option<Instant>,
    /// When an epoch or a holding last changed.
    changed_at: Option<Instant>,
    /// At or before every member's deadline.
    alarm: Option<Instant>,
}

impl Group {
    /// Once it has a member, it replaces whatever was stored under its id, apart from offsets.
    pub fn new(id: Arc<str>) -> Group {
        Group {
            id,
            epoch: GroupEpoch { number: FIRST_EPOCH, topics_hash: 0 },
            target_epoch: FIRST_EPOCH,
            members: BTreeMap::new(),
            held: FxHashSet::default(),
            journal: Journal::new(true),
            catalog_version: None,
            assigned_at: None,
            changed_at: None,
            alarm: None,
        }
    }

    /// Carries on from the stored facts. Every session and rebalance timeout starts afresh.
    pub fn restore<'a>(id: Arc<str>, facts: impl Iterator<Item = &'a Fact>, context: &Context) -> Group {
        let mut group = Group { journal: Journal::new(false), ..Group::new(id) };
        for fact in facts {
            match fact.clone() {
                Fact::Epoch(Some(epoch)) => group.epoch = epoch,
                Fact::TargetEpoch(Some(epoch)) => group.target_epoch = epoch,
                Fact::Member(id, Some(profile)) => _ = group.members.insert(id, Member::new(profile, context)),
                Fact::Target(id, Some(target)) => group.member_mut(&id).target = target,
                Fact::Holding(id, Some(holding)) => {
                    group.held.extend(holding.partitions());
                    group.member_mut(&id).hold(holding, context.now);
                }
                tombstone => panic!("group {:?} was restored from a tombstone: {tombstone:?}", group.id),
            }
        }
        group.reset_alarm();
        group.review(context, false);
        group
    }

    pub fn id(&self) -> &Arc<str> {
        &self.id
    }

    pub fn state(&self) -> State {
        match () {
            () if self.members.is_empty() => State::Empty,
            () if self.target_epoch != self.epoch.number => State::Assigning,
            () if self.members.values().all(|member| member.has_reached(self.target_epoch)) => State::Stable,
            () => State::Reconciling,
        }
    }

    pub fn describe(&self, config: &ConsumerConfig) -> Description {
        let (epoch, target_epoch, members) = (self.epoch.number, self.target_epoch, self.members.clone());
        Description { state: self.state(), epoch, target_epoch, assignor: self.assignor(config), members }
    }

    /// By name or by pattern.
    pub fn subscribed_topics(&self) -> BTreeSet<&Arc<str>> {
        let named = self.members.values().flat_map(|member| &member.profile.subscription.names);
        named.chain(self.members.values().flat_map(|member| member.topics.names())).collect()
    }

    pub fn admit_commit(
        &self,
        by: Committer,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ResponseError> {
        if by.epoch < 0 && self.members.is_empty() {
            return Ok(());
        }
        let member = self.members.get(by.from.member_id).ok_or(ResponseError::UnknownMemberId)?;
        let (epoch, mut partitions) = (by.epoch, Vec::from_iter(partitions));
        member.admit_commit(by, partitions.iter().copied())?;
        // A member can give a partition up and keep its epoch, so the epoch alone does not fence a late commit.
        partitions.retain(|&each| epoch < self.target_epoch && member.held_since(each).is_none());
        let is_taken = |&each: &PartitionId| self.members.values().any(|heir| heir.held_since(each) > Some(epoch));
        if partitions.iter().any(is_taken) { Err(member.stale()) } else { Ok(()) }
    }

    pub fn admit_fetch(&self, member_id: &str, epoch: i32) -> Result<(), ResponseError> {
        self.members.get(member_id).ok_or(ResponseError::UnknownMemberId)?.check_epoch(epoch)
    }

    /// When [`Group::expire`] may next have something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.alarm.into_iter().chain(self.journal.retry_time()).min()
    }

    /// Acts on every deadline that has come.
    pub fn expire(&mut self, context: &Context) {
        let overdue = self.members.iter().filter(|(_, member)| member.deadline() <= context.now);
        let overdue: Vec<_> = overdue.map(|(id, _)| id.clone()).collect();
        for id in &overdue {
            let (group, member) = (&self.id, id);
            info!(name: "consumer group members expelled", ?group, ?member, "removing a member that timed out");
            self.remove(id);
        }
        self.review(context, !overdue.is_empty());
        self.reset_alarm();
        self.journal.expire(context.now);
    }

    /// What a reply to this member must wait for, if anything. For one that has gone, that is every change so far.
    pub fn receipt(&self, member_id: &str) -> Option<Receipt> {
        self.journal.receipt(self.members.get(member_id).map(|member| member.revision))
    }

    /// Ends an event, and gives the facts to store, if any. Their outcome goes to [`Group::stored`].
    pub fn take_unstored(&mut self) -> Option<Unstored> {
        self.journal.take_unstored()
    }

    pub fn stored(&mut self, now: Instant, outcome: Result<(), ResponseError>) {
        self.journal.stored(now, outcome.is_ok());
    }

    /// Whether every change is stored.
    pub fn is_stored(&self) -> bool {
        self.journal.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Raises the epoch if the group was `changed`, or if its topics have been.
    fn review(&mut self, context: &Context, changed: bool) {
        if !self.look_up_topics(context) && !changed {
            return;
        }
        let topics_hash = self.topics_hash();
        if changed || topics_hash != self.epoch.topics_hash {
            self.epoch = GroupEpoch { number: self.epoch.number.checked_add(1).unwrap_or(FIRST_EPOCH), topics_hash };
            self.journal.record(Fact::Epoch(Some(self.epoch)));
            self.changed_at = Some(context.now);
            // With nobody left there is nothing to assign, and no heartbeat to do it.
            if self.members.is_empty() {
                self.target_epoch = self.epoch.number;
                self.journal.record(Fact::TargetEpoch(Some(self.target_epoch)));
            }
        }
    }

    /// Looks each subscription up again if the catalog has changed, and says whether it has.
    fn look_up_topics(&mut self, context: &Context) -> bool {
        let version = Some(context.catalog.version());
        if std::mem::replace(&mut self.catalog_version, version) == version {
            return false;
        }
        let mut found = BTreeMap::new();
        for member in self.members.values_mut() {
            let topics = found.entry(member.profile.subscription.clone());
            member.topics = topics.or_insert_with_key(|subscription| context.catalog.look_up(subscription)).clone();
        }
        true
    }

    fn topics_hash(&self) -> i64 {
        self.members.values().map(|member| i64::from(member.topics.hash())).sum()
    }

    /// Brings the targets up to date. The interval lets members that come together share one assignment.
    fn assign_if_due(&mut self, context: &Context) {
        let too_soon = self.assigned_at.is_some_and(|last| context.now < last + context.timers.assignment_interval);
        if self.target_epoch == self.epoch.number || too_soon {
            return;
        }
        let subscribers = self.members.values().map(|member| Subscriber {
            instance_id: member.profile.instance_id.as_deref(),
            topics: &member.topics,
            target: &member.target,
        });
        let assignor = self.assignor(&context.config.consumer);
        let targets = assignor.assign(&subscribers.collect::<Vec<_>>());
        for ((id, member), target) in self.members.iter_mut().zip(targets) {
            if *member.target != target {
                member.target = Arc::new(target);
                self.journal.record(Fact::Target(id.clone(), Some(member.target.clone())));
            }
        }
        self.target_epoch = self.epoch.number;
        self.journal.record(Fact::TargetEpoch(Some(self.target_epoch)));
        (self.assigned_at, self.changed_at) = (Some(context.now), Some(context.now));
        let (group, epoch, members) = (&self.id, self.target_epoch, self.members.len());
        info!(name: "consumer group assignments", ?group, epoch, members, %assignor, "assigned partitions");
    }

    /// The one that most members ask for. The configured order breaks a tie.
    fn assignor(&self, config: &ConsumerConfig) -> Assignor {
        let votes = |assignor: &Assignor| {
            let name = assignor.to_string();
            self.members.values().filter(|member| member.profile.assignor.as_deref() == Some(&name)).count()
        };
        config.assignors.iter().copied().min_by_key(|assignor| Reverse(votes(assignor))).expect("one is configured")
    }

    fn set_profile(&mut self, id: &Arc<str>, profile: Arc<ConsumerProfile>) {
        let revision = self.journal.record(Fact::Member(id.clone(), Some(profile.clone())));
        let member = self.member_mut(id);
        (member.profile, member.revision) = (profile, revision);
    }

    fn set_holding(&mut self, now: Instant, id: &Arc<str>, holding: Holding) {
        let holding = Arc::new(holding);
        let member = self.members.get_mut(id).expect("only a member holds partitions");
        member.holding.partitions().for_each(|partition| _ = self.held.remove(&partition));
        for partition in holding.partitions() {
            assert!(self.held.insert(partition), "group {:?} gave {partition} to a second member, {id:?}", self.id);
        }
        member.revision = self.journal.record(Fact::Holding(id.clone(), Some(holding.clone())));
        member.hold(holding, now);
        self.changed_at = Some(now);
    }

    /// The caller sees to its topics and its target.
    fn insert(&mut self, context: &Context, id: &Arc<str>, profile: Arc<ConsumerProfile>, holding: Holding) {
        self.members.insert(id.clone(), Member::new(profile.clone(), context));
        self.set_profile(id, profile);
        self.set_holding(context.now, id, holding);
    }

    fn set_target(&mut self, id: &Arc<str>, target: Arc<PartitionSet>) {
        self.journal.record(Fact::Target(id.clone(), Some(target.clone())));
        self.member_mut(id).target = target;
    }

    /// What the member held is free at once. The caller raises the epoch.
    fn remove(&mut self, id: &str) -> Option<Member> {
        let (id, member) = self.members.remove_entry(id)?;
        member.holding.partitions().for_each(|partition| _ = self.held.remove(&partition));
        for tombstone in [Fact::Holding(id.clone(), None), Fact::Target(id.clone(), None), Fact::Member(id, None)] {
            self.journal.record(tombstone);
        }
        Some(member)
    }

    /// Ends every request that a member was let in to make.
    fn renew_session(&mut self, context: &Context, id: &str) {
        let member = self.member_mut(id);
        member.renew_session(context);
        let deadline = member.deadline();
        self.alarm = Some(self.alarm.map_or(deadline, |alarm| alarm.min(deadline)));
    }

    fn reset_alarm(&mut self) {
        self.alarm = self.members.values().map(Member::deadline).min();
    }

    /// The member that a request is from, with its id.
    fn member(&self, from: Identity) -> Result<(&Arc<str>, &Member), ResponseError> {
        let found = self.members.get_key_value(from.member_id);
        if let Some(instance) = from.instance_id
            && !found.is_some_and(|(_, member)| member.is_instance(instance))
        {
            let successor = self.static_member(instance);
            return Err(successor.map_or(ResponseError::UnknownMemberId, |_| ResponseError::FencedInstanceId));
        }
        found.ok_or(ResponseError::UnknownMemberId)
    }

    fn static_member(&self, instance: &str) -> Option<(&Arc<str>, &Member)> {
        self.members.iter().find(|(_, member)| member.is_instance(instance))
    }

    fn member_mut(&mut self, id: &str) -> &mut Member {
        self.members.get_mut(id).unwrap_or_else(|| panic!("group {:?} has no member {id:?}", self.id))
    }
}
