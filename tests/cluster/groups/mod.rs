//! Consumer groups, driven request by request.

mod admin;
mod consumer;
mod failover;
mod membership;
mod offset_delete;
mod offsets;
mod retention;
mod view;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use logboom_client::text;

use crate::harness::{Cluster, Partition, connect, error, eventually, patiently, test_name};

/// For tests on clusters of their own, which need not wait for more members.
const NO_DELAY: &str = "group.initial.rebalance.delay.ms=0";

/// A consumer's subscription to one topic, named `t`.
const SUBSCRIPTION: &[u8] = b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff";

/// A client on a connection of its own to its group's coordinator. Until it joins, it speaks as tools do.
#[derive(Clone)]
struct Member {
    connection: logboom_client::Connection,
    /// Each request goes at the served version that is nearest to this.
    version: i16,
    group: GroupId,
    id: StrBytes,
    instance: Option<StrBytes>,
    generation: i32,
    session_timeout_ms: i32,
}

impl Member {
    /// The group is named after the test.
    async fn of(cluster: &Cluster, suffix: impl std::fmt::Display) -> Member {
        let group: GroupId = text(&format!("{}-{suffix}", test_name()));
        let connection = coordinator(cluster, &group).await;
        let (id, session_timeout_ms) = (StrBytes::new(), 120_000);
        Member { connection, version: i16::MAX, group, id, instance: None, generation: -1, session_timeout_ms }
    }

    /// Another client of the same group.
    async fn peer(&self) -> Member {
        Member {
            connection: connect(self.connection.address()).await,
            id: StrBytes::new(),
            generation: -1,
            ..self.clone()
        }
    }

    fn version_of<R: Request>(&self) -> i16 {
        self.version.clamp(R::VERSIONS.min, R::VERSIONS.max)
    }

    async fn send<R: Request>(&self, request: &R) -> R::Response {
        patiently("the coordinator answers", self.connection.send_at(self.version_of::<R>(), request)).await.unwrap()
    }

    fn join_request(&self) -> JoinGroupRequest {
        let protocol = JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(SUBSCRIPTION.into());
        JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_session_timeout_ms(self.session_timeout_ms)
            .with_rebalance_timeout_ms(120_000)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol])
    }

    /// Joins, fetching a member id first where the version calls for it.
    async fn join(&mut self) -> JoinGroupResponse {
        if self.id.is_empty() && self.instance.is_none() && self.version >= 4 {
            let invitation = self.send(&self.join_request()).await;
            assert_eq!(error(invitation.error_code), Some(ResponseError::MemberIdRequired));
            self.id = invitation.member_id;
        }
        let joined = self.send(&self.join_request()).await;
        assert_eq!(error(joined.error_code), None);
        (self.id, self.generation) = (joined.member_id.clone(), joined.generation_id);
        joined
    }

    /// Assigns each member that the join listed its own id.
    fn sync_request(&self, joined: &JoinGroupResponse) -> SyncGroupRequest {
        let assignments = joined.members.iter().map(|member| {
            let id = member.member_id.clone();
            SyncGroupRequestAssignment::default().with_member_id(id.clone()).with_assignment(id.into_bytes())
        });
        SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_protocol_type(Some(text("consumer")))
            .with_protocol_name(Some(text("range")))
            .with_assignments(assignments.collect())
    }

    /// Joins and syncs.
    async fn settle(&mut self) -> JoinGroupResponse {
        let joined = self.join().await;
        let synced = self.send(&self.sync_request(&joined)).await;
        assert_eq!((error(synced.error_code), &*synced.assignment), (None, self.id.as_bytes()));
        joined
    }

    /// Takes part in the next rebalance, once a heartbeat tells of it.
    async fn follow_rebalance(&mut self) -> JoinGroupResponse {
        let told = eventually("a rebalance begins", async || self.heartbeat().await).await;
        assert_eq!(told, ResponseError::RebalanceInProgress);
        self.settle().await
    }

    async fn heartbeat(&self) -> Option<ResponseError> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone());
        error(self.send(&request).await.error_code)
    }

    async fn leave(&self) -> Option<ResponseError> {
        let request = LeaveGroupRequest::default().with_group_id(self.group.clone());
        if self.version < 3 {
            return error(self.send(&request.with_member_id(self.id.clone())).await.error_code);
        }
        let leaver =
            MemberIdentity::default().with_member_id(self.id.clone()).with_group_instance_id(self.instance.clone());
        let left = self.send(&request.with_members(vec![leaver])).await;
        error(left.error_code).or_else(|| error(left.members[0].error_code))
    }

    fn commit_request(&self, partition: &Partition, offset: i64) -> OffsetCommitRequest {
        let committed = OffsetCommitRequestPartition::default()
            .with_partition_index(partition.name.index)
            .with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default().with_name(text(&partition.name.topic));
        OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_topics(vec![topic.with_topic_id(partition.topic_id).with_partitions(vec![committed])])
    }

    async fn commit(&self, partition: &Partition, offset: i64) -> Option<ResponseError> {
        error(self.send(&self.commit_request(partition, offset)).await.topics[0].partitions[0].error_code)
    }

    async fn committed(&self, cluster: &Cluster, partition: &Partition) -> Option<i64> {
        cluster.client().committed_offset(&self.group, &partition.name).await.unwrap()
    }

    async fn describe(&self) -> DescribedGroup {
        self.send(&DescribeGroupsRequest::default().with_groups(vec![self.group.clone()])).await.groups.remove(0)
    }

    async fn delete(&self) -> Option<ResponseError> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![self.group.clone()]);
        error(self.send(&request).await.results[0].error_code)
    }
}

/// A new connection to the broker that coordinates `group`, once it does.
pub async fn coordinator(cluster: &Cluster, group: &GroupId) -> logboom_client::Connection {
    eventually("the group has a coordinator", async || {
        let connection = cluster.client().coordinator(group).await.ok()?;
        let probe = DescribeGroupsRequest::default().with_groups(vec![group.clone()]);
        (connection.send_at(0, &probe).await.ok()?.groups[0].error_code == 0).then_some(connection)
    })
    .await
}

/// Runs a check at every version of a request, all at once.
async fn at_every_version<R: Request>(check: impl AsyncFn(i16)) {
    futures::future::join_all((R::VERSIONS.min..=R::VERSIONS.max).map(|version| check(version))).await;
}
