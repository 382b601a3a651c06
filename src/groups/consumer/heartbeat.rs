//! The one request by which a member joins, reports, learns of its partitions and leaves.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use logboom_raft::coordination::{ConsumerProfile, Fact, Holding, PartitionSet};
use tracing::info;

use super::request::{JOIN, PAUSE};
use super::{Group, Heartbeat, Member, pattern};
use crate::groups::{Context, Identity, Refusal};

/// The shortest interval that a member is asked to keep.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// Haste costs a group at most 2,000 heartbeats a second.
const MIN_INTERVAL_PER_MEMBER: Duration = Duration::from_micros(500);
/// Each is matched against every topic whenever one comes, grows or goes.
const MAX_PATTERNS: usize = 100;
/// One event may write every member's id three times, and must fit in a Raft entry.
const MAX_ID_BYTES: usize = 1 << 20;

/// What a heartbeat's reply tells.
#[derive(Debug, PartialEq, Eq)]
pub struct Standing {
    pub epoch: i32,
    /// Until the next heartbeat.
    pub interval: Duration,
    /// Left out if the member knows it.
    pub assignment: Option<PartitionSet>,
}

impl Group {
    /// A refusal changes nothing. The reply to any other waits for [`Group::receipt`].
    pub fn heartbeat(&mut self, context: &Context, request: &Heartbeat) -> Result<Standing, Refusal> {
        match request.epoch {
            ..JOIN => return self.depart(context, request),
            JOIN => self.check_joiner(context, request.from, false)?,
            _ => check_epoch(self.member(request.from)?.1, request)?,
        }
        let known = |pattern| self.members.values().any(|member| &*member.profile.subscription.pattern == pattern);
        if let Some(pattern) = request.pattern.filter(|&pattern| !known(pattern)) {
            let in_use: BTreeSet<_> =
                self.members.values().map(|member| &member.profile.subscription.pattern).collect();
            if in_use.len() >= MAX_PATTERNS {
                let why = format!("A group's members may use {MAX_PATTERNS} different patterns. Use several groups.");
                return Err(Refusal::new(ResponseError::InvalidRegularExpression, why));
            }
            pattern::compile(pattern).map_err(|why| {
                let why = format!("The subscription's pattern is not a valid regular expression: {why}.");
                Refusal::new(ResponseError::InvalidRegularExpression, why)
            })?;
        }
        if request.subscribes() && self.journal.is_full() {
            return Err(ResponseError::CoordinatorNotAvailable.into());
        }

        let id = self.enter(context, request.from);
        let Member { profile, holding: before, .. } = self.members[&id].clone();
        self.advance(context, &id, request.amend(&profile), request.epoch, request.owned.as_ref());
        self.renew_session(context, &id);

        let member = &self.members[&id];
        let Holding { epoch, assigned, .. } = &*member.holding;
        let is_news = !Arc::ptr_eq(&before, &member.holding) && !before.assigned.partitions().eq(assigned.partitions());
        let assignment = (is_news || request.is_full()).then(|| assigned.partitions().collect());
        Ok(Standing { epoch: *epoch, interval: self.interval(context, member), assignment })
    }

    /// A classic member never says that it is away for a while, so whoever has its instance id may take its place.
    pub(super) fn check_joiner(&self, context: &Context, from: Identity, is_classic: bool) -> Result<(), Refusal> {
        let max_size = context.config.consumer.max_size;
        let others = self.members.keys().filter(|id| ***id != *from.member_id);
        if others.map(|id| id.len()).sum::<usize>() + from.member_id.len() > MAX_ID_BYTES {
            let why = format!("A group's member ids may have {MAX_ID_BYTES} bytes in all. Use several groups.");
            return Err(Refusal::new(ResponseError::GroupMaxSizeReached, why));
        }
        match from.instance_id.and_then(|instance| self.static_member(instance)) {
            Some((id, former)) if **id == *from.member_id || former.holding.epoch == PAUSE => Ok(()),
            Some((_, former)) if is_classic || former.is_classic() => Ok(()),
            Some((id, _)) => Err(Refusal::new(
                ResponseError::UnreleasedInstanceId,
                format!("Member {id} has this instance id. Stop it, or give each consumer its own group.instance.id."),
            )),
            None if self.members.len() < max_size || self.members.contains_key(from.member_id) => Ok(()),
            None => Err(Refusal::new(
                ResponseError::GroupMaxSizeReached,
                format!("The group has the {max_size} members that group.consumer.max.size allows."),
            )),
        }
    }

    /// Makes a member of whoever passed the checks, unless it is one, and returns its id.
    pub(super) fn enter(&mut self, context: &Context, from: Identity) -> Arc<str> {
        if let Ok((id, _)) = self.member(from) {
            return id.clone();
        }
        if self.members.is_empty() {
            // An empty group may be deleted at any time, perhaps by a record that is still on its way.
            self.record_epochs();
        }
        let id = Arc::from(from.member_id);
        if let Some((former_id, _)) = from.instance_id.and_then(|instance| self.static_member(instance)) {
            self.replace(context, &former_id.clone(), &id);
        } else if !self.members.contains_key(&id) {
            self.insert(context, &id, Arc::default(), Holding::default());
        }
        id
    }

    pub(super) fn record_epochs(&mut self) {
        self.journal.record(Fact::Epoch(Some(self.epoch)));
        self.journal.record(Fact::TargetEpoch(Some(self.target_epoch)));
    }

    /// Gives a restarted static member the place of its former self. Nobody else notices.
    fn replace(&mut self, context: &Context, former_id: &str, id: &Arc<str>) {
        info!(name: "static members replaced", group = ?self.id, member = ?id, ?former_id, "a static member restarted");
        if self.remove(id).is_some() {
            self.review(context, true);
        }
        let former = self.remove(former_id).expect("the instance id led to a member");
        self.insert(context, id, former.profile, Holding { epoch: JOIN, ..Holding::clone(&former.holding) });
        self.set_target(id, former.target);
        self.member_mut(id).topics = former.topics;
    }

    /// Takes in what a member says of itself, and moves the group and then the member as far as each can go.
    pub(super) fn advance(
        &mut self,
        context: &Context,
        id: &Arc<str>,
        profile: ConsumerProfile,
        known_epoch: i32,
        owned: Option<&PartitionSet>,
    ) {
        let changed = self.amend(context, id, profile);
        self.review(context, changed);
        self.assign_if_due(context);
        let member = &self.members[id];
        if (changed || !member.has_reached(self.target_epoch))
            && let Some(next) = member.next_holding(self.target_epoch, &self.held, owned)
        {
            self.set_holding(context.now, id, Holding { previous_epoch: known_epoch, ..next });
        }
    }

    /// Says whether the targets must be chosen anew.
    fn amend(&mut self, context: &Context, id: &Arc<str>, mut profile: ConsumerProfile) -> bool {
        let old = self.members[id].profile.clone();
        if *old == profile {
            return false;
        }
        let resubscribed = old.subscription != profile.subscription;
        if resubscribed {
            let alike = self.members.values().find(|member| member.profile.subscription == profile.subscription);
            let topics = alike.map_or_else(|| context.catalog.look_up(&profile.subscription), |it| it.topics.clone());
            profile.subscription = alike.map_or(profile.subscription, |it| it.profile.subscription.clone());
            self.member_mut(id).topics = topics;
        }
        let assignor = self.assignor(&context.config.consumer);
        self.set_profile(id, Arc::new(profile));
        resubscribed || assignor != self.assignor(&context.config.consumer)
    }

    fn depart(&mut self, context: &Context, request: &Heartbeat) -> Result<Standing, Refusal> {
        let (id, member) = self.member(request.from)?;
        let id = id.clone();
        if request.epoch == PAUSE {
            // Its successor starts from epoch 0, and may commit in any of these.
            let assigned = member.holding.assigned.partitions().map(|partition| (partition, JOIN)).collect();
            let holding = Holding { epoch: PAUSE, previous_epoch: PAUSE, assigned, ..Holding::default() };
            self.set_holding(context.now, &id, holding);
            self.renew_session(context, &id);
        } else {
            self.remove(&id);
            self.review(context, true);
        }
        Ok(Standing { epoch: request.epoch, interval: Duration::ZERO, assignment: None })
    }

    /// A partition moves only as fast as its old and new holders heartbeat, and changes come in bursts. So members
    /// are asked back soon after a change, and ever later as the group stays quiet, up to the configured interval.
    fn interval(&self, context: &Context, member: &Member) -> Duration {
        let configured = context.timers.heartbeat_interval;
        let longest = if member.has_reached(self.epoch.number) { configured } else { configured / 10 };
        let shortest = MIN_INTERVAL.max(MIN_INTERVAL_PER_MEMBER * self.members.len() as u32);
        let quiet = self.changed_at.map_or(Duration::MAX, |changed| context.now - changed);
        (quiet / 4).min(longest).max(shortest).min(configured)
    }
}

/// The previous epoch is good if the reply that ended it was lost, and the member reads nothing that it should not.
fn check_epoch(member: &Member, request: &Heartbeat) -> Result<(), Refusal> {
    let (holding, epoch) = (&member.holding, request.epoch);
    let is_assigned = |owned: &PartitionSet| owned.partitions().all(|partition| holding.assigned.contains(partition));
    if epoch == holding.epoch || (epoch == holding.previous_epoch && request.owned.as_ref().is_some_and(is_assigned)) {
        return Ok(());
    }
    let why =
        format!("The member is at epoch {}, not {epoch}. It must drop its partitions and join again.", holding.epoch);
    Err(Refusal::new(ResponseError::FencedMemberEpoch, why))
}
