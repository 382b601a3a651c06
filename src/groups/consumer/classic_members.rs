//! Members that speak the classic protocol inside a consumer group.
//!
//! Each has rebalances of its own. Its heartbeat is told to join when it has a step to take, the join takes the step,
//! and the sync brings the result. Its generation is its member epoch, and it never leads.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use logboom_raft::coordination::ClassicTerms;

use super::{Group, Member, PROTOCOL_TYPE, embedded};
use crate::groups::classic::{MAX_PROTOCOLS, Synced};
use crate::groups::{Admission, Context, Identity, Join, Joined, SyncRequest};

impl Group {
    pub fn classic_join(&mut self, context: &Context, join: Join) -> Result<Joined, ResponseError> {
        let instance_id = join.profile.instance_id.clone();
        let from = Identity { member_id: &join.member_id, instance_id: instance_id.as_deref() };
        self.check_joiner(context, from, true).map_err(|refusal| refusal.error)?;
        // This keeps it possible to make the group a classic one.
        let is_compatible = join.protocols.len() <= MAX_PROTOCOLS
            && join.protocols.iter().any(|protocol| self.all_classic_members_offer(&protocol.name));
        if &*join.protocol_type != PROTOCOL_TYPE || !is_compatible {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        match join.admission {
            Admission::Invite => return Err(ResponseError::MemberIdRequired),
            Admission::Known if instance_id.is_some() => _ = self.member(from)?,
            _ if self.journal.is_full() => return Err(ResponseError::CoordinatorNotAvailable),
            Admission::Known | Admission::Direct => {}
        }
        let protocol = join.protocols[0].name.clone();
        let (profile, owned) = embedded::read_member(join.profile, join.protocols, &context.catalog)
            .ok_or(ResponseError::InconsistentGroupProtocol)?;

        let id = self.enter(context, from);
        self.advance(context, &id, profile, self.members[&id].holding.epoch, Some(&owned));
        let member = self.member_mut(&id);
        member.rebalance_deadline = Some(context.now + member.profile.rebalance_timeout);
        let (generation, protocol_type) = (member.holding.epoch, PROTOCOL_TYPE.into());
        self.renew_session(context, &id);
        Ok(Joined { generation, protocol_type, protocol, leader: "".into(), members: Vec::new(), former_leader: None })
    }

    pub fn classic_sync(&mut self, context: &Context, request: SyncRequest) -> Result<Synced, ResponseError> {
        let (member, terms) = self.classic_member(request.from, request.generation)?;
        let protocol = terms.protocols[0].name.clone();
        if request.protocol_type.is_some_and(|name| name != PROTOCOL_TYPE)
            || request.protocol.is_some_and(|name| name != &*protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        // A member that is behind because it must give partitions up learns of them from this very reply.
        if member.holding.epoch != self.target_epoch && member.holding.revoking.is_empty() {
            return self.call_to_join(context, request.from.member_id);
        }
        let assignment = embedded::write_assignment(member, terms);
        self.member_mut(request.from.member_id).rebalance_deadline = None;
        self.renew_session(context, request.from.member_id);
        Ok(Synced { protocol_type: PROTOCOL_TYPE.into(), protocol: Some(protocol), assignment })
    }

    pub fn classic_heartbeat(
        &mut self,
        context: &Context,
        from: Identity,
        generation: i32,
    ) -> Result<(), ResponseError> {
        self.classic_member(from, generation)?;
        self.review(context, false);
        self.assign_if_due(context);
        let member = &self.members[from.member_id];
        // Each join may stop all of the member's reading, so it waits until all that it lacks is free.
        let can_take_all = || member.missing().all(|partition| !self.held.contains(&partition));
        let holding = &member.holding;
        if holding.epoch != self.target_epoch || !holding.revoking.is_empty() || (holding.waiting && can_take_all()) {
            return self.call_to_join(context, from.member_id);
        }
        self.renew_session(context, from.member_id);
        Ok(())
    }

    /// Removes each of `leavers`, of either protocol. An operator names a static member by its instance id alone.
    pub fn leave(&mut self, context: &Context, leavers: &[Identity]) -> Vec<Result<(), ResponseError>> {
        let mut dismiss = |leaver: Identity| {
            let found = match leaver {
                Identity { member_id: "", instance_id: Some(instance) } => {
                    self.static_member(instance).ok_or(ResponseError::UnknownMemberId)
                }
                _ => self.member(leaver),
            };
            let id = found?.0.clone();
            self.remove(&id);
            Ok(())
        };
        let results: Vec<_> = leavers.iter().map(|&leaver| dismiss(leaver)).collect();
        self.review(context, results.iter().any(Result::is_ok));
        results
    }

    fn call_to_join<T>(&mut self, context: &Context, id: &str) -> Result<T, ResponseError> {
        let member = self.member_mut(id);
        member.rebalance_deadline.get_or_insert(context.now + member.profile.rebalance_timeout);
        self.renew_session(context, id);
        Err(ResponseError::RebalanceInProgress)
    }

    fn classic_member(&self, from: Identity, generation: i32) -> Result<(&Member, &ClassicTerms), ResponseError> {
        let (_, member) = self.member(from)?;
        let terms = member.profile.classic.as_ref().ok_or(ResponseError::UnknownMemberId)?;
        member.check_epoch(generation).map(|()| (member, terms))
    }

    pub(super) fn all_classic_members_offer(&self, protocol: &Arc<str>) -> bool {
        let mut terms = self.members.values().filter_map(|member| member.profile.classic.as_ref());
        terms.all(|terms| terms.protocols.iter().any(|offered| offered.name == *protocol))
    }
}
