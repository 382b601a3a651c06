//! What the coordinator's replies do to a membership. Each method returns the error if the call is worth repeating
//! after a pause, at a coordinator that has been looked up afresh.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use tokio::time::Instant;

use super::{Membership, PROTOCOL_TYPE, Phase, partition_count, wanted_by};
use crate::consumer::Assignor;
use crate::consumer::assignor::Candidate;
use crate::consumer::protocol::{Assignment, Subscription};
use crate::{Error, Metadata, text};

impl Membership {
    pub fn on_join(&mut self, reply: Result<JoinGroupResponse, Error>) -> Result<(), Error> {
        match reply {
            // So that a join that is repeated does not leave a second member behind (KIP-394).
            Ok(reply) if reply.error_code == ResponseError::MemberIdRequired.code() => {
                self.member.id = reply.member_id.to_string();
                Ok(())
            }
            reply => reply.and_then(|reply| self.enter_round(reply)).or_else(|error| self.on_error(error)),
        }
    }

    fn enter_round(&mut self, reply: JoinGroupResponse) -> Result<(), Error> {
        Error::check(reply.error_code, None)?;
        (self.member.id, self.member.generation) = (reply.member_id.to_string(), reply.generation_id);
        let assignor = reply.protocol_name.unwrap_or_default().parse().map_err(Error::Protocol)?;
        self.phase = if reply.leader == reply.member_id {
            let members = reply.members.into_iter().map(|member| {
                let instance_id = member.group_instance_id.map(|id| id.to_string());
                Ok(Candidate {
                    id: member.member_id.to_string(),
                    instance_id,
                    subscription: Subscription::decode(member.metadata)?,
                })
            });
            Phase::Assigning { assignor, members: members.collect::<Result<_, Error>>()?, skip: reply.skip_assignment }
        } else {
            Phase::Syncing(self.sync_request(assignor))
        };
        Ok(())
    }

    /// The leader's step.
    pub fn assign(&mut self, metadata: Result<&Metadata, Error>) -> Result<(), Error> {
        metadata.and_then(|metadata| self.share_out(metadata)).or_else(|error| self.on_error(error))
    }

    fn share_out(&mut self, metadata: &Metadata) -> Result<(), Error> {
        let Phase::Assigning { assignor, members, skip } = &mut self.phase else { return Ok(()) };
        let (assignor, members, skip) = (*assignor, std::mem::take(members), *skip);
        self.shared_out =
            wanted_by(&members).into_iter().map(|it| (it.clone(), partition_count(metadata, it))).collect();
        // A static leader that has come back only watches: the assignment stands (KIP-814).
        let members = if skip { Vec::new() } else { members };
        let assignments = assignor.assign(members, &self.shared_out).into_iter().map(|(id, partitions)| {
            let assignment = Assignment { partitions }.encode()?;
            Ok(SyncGroupRequestAssignment::default().with_member_id(text(&id)).with_assignment(assignment))
        });
        self.phase =
            Phase::Syncing(self.sync_request(assignor).with_assignments(assignments.collect::<Result<_, Error>>()?));
        Ok(())
    }

    fn sync_request(&self, assignor: Assignor) -> SyncGroupRequest {
        SyncGroupRequest::default()
            .with_group_id(text(&self.member.group))
            .with_generation_id(self.member.generation)
            .with_member_id(text(&self.member.id))
            .with_group_instance_id(self.member.instance_id.as_deref().map(text))
            .with_protocol_type(Some(PROTOCOL_TYPE.into()))
            .with_protocol_name(Some(assignor.name().into()))
    }

    pub fn on_sync(&mut self, reply: Result<SyncGroupResponse, Error>, now: Instant) -> Result<(), Error> {
        let assignment = reply.and_then(|reply| {
            Error::check(reply.error_code, None)?;
            Assignment::decode(reply.assignment)
        });
        let partitions = match assignment {
            Ok(assignment) => assignment.partitions,
            Err(error) => return self.on_error(error),
        };
        // A static member that comes back with another subscription is first handed its old share.
        let is_wanted = |topic| self.topics.as_ref().is_some_and(|topics| topics.contains(topic));
        if partitions.iter().all(|partition| is_wanted(&partition.topic)) {
            self.remembered = Some((self.member.generation, partitions.clone()));
            self.granted = Some(partitions);
        } else {
            self.has_news = true;
        }
        self.phase = Phase::Stable;
        self.heartbeat_at = now + self.config.heartbeat_interval;
        Ok(())
    }

    pub fn on_heartbeat(&mut self, outcome: Result<(), Error>, now: Instant) -> Result<(), Error> {
        outcome.or_else(|error| self.on_error(error))?;
        self.heartbeat_at = now + self.config.heartbeat_interval;
        Ok(())
    }

    /// A refused commit may be the first news that the group has moved on.
    pub fn on_commit_refused(&mut self, code: ResponseError) {
        use ResponseError::{
            FencedInstanceId, IllegalGeneration, RebalanceInProgress, StaleMemberEpoch, UnknownMemberId,
        };
        let is_news = matches!(
            code,
            FencedInstanceId | IllegalGeneration | RebalanceInProgress | StaleMemberEpoch | UnknownMemberId
        );
        if is_news && matches!(self.phase, Phase::Stable) {
            let _ = self.on_error(code.into());
        }
    }

    pub(super) fn on_error(&mut self, error: Error) -> Result<(), Error> {
        if self.is_mid_round() {
            self.phase = Phase::Joining;
        }
        match error.code() {
            Some(ResponseError::RebalanceInProgress | ResponseError::StaleMemberEpoch) => self.has_news = true,
            Some(ResponseError::IllegalGeneration | ResponseError::FencedMemberEpoch) => self.drop_out(),
            // The group was deleted after the member's session had ended.
            Some(ResponseError::GroupIdNotFound) if matches!(self.phase, Phase::Stable) => self.drop_out(),
            Some(ResponseError::UnknownMemberId) => {
                if self.config.is_classic() {
                    self.member.id.clear();
                }
                self.drop_out();
            }
            Some(ResponseError::FencedInstanceId) => {
                self.phase = Phase::Fenced;
                self.drop_out();
            }
            _ if error.is_retriable() => return Err(error),
            _ => self.fail(error),
        }
        Ok(())
    }
}
