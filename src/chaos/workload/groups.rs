//! The roles that join groups, and that commit and fetch offsets. No offset is committed twice.

use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use kafka_protocol::ResponseError::{
    FencedMemberEpoch, IllegalGeneration, MemberIdRequired, RebalanceInProgress, StaleMemberEpoch, UnknownMemberId,
};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{JoinGroupRequest, SyncGroupRequest};
use logboom_client::{Client, Error, Member, text};

use super::actor::Actor;
use crate::chaos::history::{Commit, Op};

/// The least that a coordinator allows by default.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(6);
/// A member that has not joined again by then is expelled.
pub const REBALANCE_TIMEOUT_MS: i32 = 1000;
/// The longest that a zombie's group stays in one generation.
const GENERATION: Duration = Duration::from_millis(400);

impl Actor {
    pub async fn keep_committing(&self, group: &str, joins: bool) -> Result<(), Error> {
        let mut member = Member::outside(group);
        let mut must_join = joins;
        while self.rested().await {
            if must_join {
                must_join = !self.join(&mut member).await?;
                continue;
            }
            match self.commit(&member).await {
                Ok(()) => self.succeeded(),
                Err(error) if joins && is_fenced(&error) => must_join = true,
                Err(error) => self.back_off(error).await?,
            }
        }
        Ok(())
    }

    pub async fn haunt(&self, group: &str) -> Result<(), Error> {
        let mut members = self.twins(group).await?.map(|actor| (actor, Member::outside(group)));
        while self.goes_on() {
            let before = members.clone();
            // Sometimes one of them misses the rebalance, and is expelled.
            let absent = self.below(6) as usize;
            let present = members.iter_mut().enumerate().filter(|(index, _)| *index != absent);
            try_join_all(present.map(|(_, (actor, member))| actor.join(member))).await?;
            for (actor, member) in before.iter().chain(&members).filter(|(_, member)| member.generation >= 0) {
                if actor.try_commit(member).await? {
                    self.succeeded();
                }
            }
            self.rest_up_to(GENERATION).await;
        }
        Ok(())
    }

    /// Two clients to be members of one group.
    pub async fn twins(&self, group: &str) -> Result<[Actor; 2], Error> {
        // A group without offsets may be forgotten, and would then count its generations from the start again.
        while !self.try_commit(&Member::outside(group)).await? {}
        Ok(["a", "b"].map(|letter| {
            // With routes of its own, a member can still believe in a coordinator that the other has seen replaced.
            let hasty = Client::with_env(self.hasty.config().clone(), self.hasty.env().clone());
            Actor { name: format!("{}{letter}", self.name).into(), hasty, ..self.clone() }
        }))
    }

    /// Makes one attempt to commit, and says whether it worked.
    pub async fn try_commit(&self, member: &Member) -> Result<bool, Error> {
        match self.commit(member).await {
            Ok(()) => Ok(true),
            Err(error) if is_fenced(&error) => Ok(false),
            Err(error) => self.back_off(error).await.map(|()| false),
        }
    }

    async fn commit(&self, member: &Member) -> Result<(), Error> {
        let offset = self.notebook.lock().next_serial() as i64;
        let call = self.begin(Op::Commit(Commit {
            group: member.group.as_str().into(),
            partition: self.partition.clone(),
            offset,
            generation: Some(member.generation).filter(|&generation| generation >= 0),
            transaction: None,
        }));
        let result = self.hasty.commit_offset(member, &self.target, offset).await;
        match &result {
            Ok(()) => self.end_ok(call, None),
            Err(error) => self.end_with_error(call, error, is_fenced(error)),
        }
        result
    }

    pub async fn fetch_offset(&self, client: &Client, group: &str) -> Result<(), Error> {
        let start = self.now();
        let offset = client.committed_offset(group, &self.target).await?;
        self.saw(start, Op::FetchOffset { group: group.into(), partition: self.partition.clone(), offset });
        Ok(())
    }

    /// Makes one attempt to join and sync, and says whether it worked.
    async fn join(&self, member: &mut Member) -> Result<bool, Error> {
        let start = self.now();
        let owns = match self.join_and_sync(member).await {
            Ok(owns) => owns,
            Err(error) if is_fenced(&error) => return Ok(false),
            Err(error) => {
                self.hasty.doubt_routes();
                return self.back_off(error).await.map(|()| false);
            }
        };
        let partitions = owns.then(|| self.partition.clone()).into_iter().collect();
        self.saw(start, Op::Join { group: member.group.as_str().into(), generation: member.generation, partitions });
        Ok(true)
    }

    /// Says whether the member was given the partition, which goes to another member in each generation.
    async fn join_and_sync(&self, member: &mut Member) -> Result<bool, Error> {
        let coordinator = self.hasty.coordinator(&member.group).await?;
        let mut join = JoinGroupRequest::default()
            .with_group_id(text(&member.group))
            .with_member_id(text(&member.id))
            .with_session_timeout_ms(SESSION_TIMEOUT.as_millis() as i32)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_protocol_type(text("workload"))
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("rotate"))]);
        let mut joined = self.hasty.ask(&coordinator, &join).await?;
        if joined.error_code == UnknownMemberId.code() {
            join.member_id = text("");
            joined = self.hasty.ask(&coordinator, &join).await?;
        }
        if joined.error_code == MemberIdRequired.code() {
            (member.id, member.generation) = (joined.member_id.to_string(), -1);
            join.member_id = joined.member_id;
            joined = self.hasty.ask(&coordinator, &join).await?;
        }
        Error::check(joined.error_code, None)?;
        (member.id, member.generation) = (joined.member_id.to_string(), joined.generation_id);

        // Only the leader is told of the members.
        let owner = joined.members.get(joined.generation_id as usize % joined.members.len().max(1)).map(|owner| {
            let assignment = SyncGroupRequestAssignment::default().with_member_id(owner.member_id.clone());
            assignment.with_assignment(Bytes::from_static(b"yours"))
        });
        let sync = SyncGroupRequest::default()
            .with_group_id(join.group_id)
            .with_member_id(joined.member_id)
            .with_protocol_type(Some(join.protocol_type))
            .with_protocol_name(joined.protocol_name)
            .with_generation_id(joined.generation_id)
            .with_assignments(owner.into_iter().collect());
        let synced = self.hasty.ask(&coordinator, &sync).await?;
        Error::check(synced.error_code, None).map(|()| !synced.assignment.is_empty())
    }
}

/// The coordinator does not count the caller as a member now, and has done nothing.
pub fn is_fenced(error: &Error) -> bool {
    matches!(
        error.code(),
        Some(UnknownMemberId | IllegalGeneration | RebalanceInProgress | FencedMemberEpoch | StaleMemberEpoch)
    )
}
