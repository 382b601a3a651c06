use std::time::Duration;

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};

use super::*;
use crate::consumer::Rebalance::{Assigned, Lost, Revoked};
use crate::consumer::protocol::Assignment;
use crate::metadata::tests::metadata;

mod heartbeats;

/// A member that subscribes to `t`, with the test as its coordinator, caller and clock.
struct Scene {
    membership: Membership,
    now: Instant,
}

fn t(indexes: &[i32]) -> Vec<TopicPartition> {
    indexes.iter().map(|&index| TopicPartition::new("t", index)).collect()
}

fn joined(generation: i32) -> JoinGroupResponse {
    let reply = JoinGroupResponse::default().with_generation_id(generation).with_protocol_name(Some("range".into()));
    reply.with_member_id("me".into()).with_leader("another".into())
}

impl Scene {
    fn new(config: ConsumerConfig) -> Scene {
        let now = Instant::now();
        let mut membership =
            Membership::new(Arc::new(ConsumerConfig { group_id: Some("g".into()), ..config }), &Random::seeded(0), now);
        membership.subscribe(["t".to_owned()].into());
        Scene { membership, now }
    }

    /// A member that owns partitions 0 and 1.
    fn stable(config: ConsumerConfig) -> Scene {
        let mut scene = Scene::new(config);
        assert_eq!(scene.poll(), []);
        scene.round(1, &[0, 1]);
        assert_eq!(scene.poll(), [Assigned(t(&[0, 1]))]);
        scene
    }

    /// Returns what the listener would hear.
    fn poll(&mut self) -> Vec<Rebalance> {
        let mut changes = Vec::new();
        while let Some(change) = self.membership.on_poll(self.now).unwrap() {
            self.membership.carried_out(&change);
            changes.push(change);
        }
        changes
    }

    fn call_after(&mut self, seconds: u64) -> Option<Call> {
        self.now += Duration::from_secs(seconds);
        self.membership.next_call(self.now)
    }

    fn join(&mut self, reply: JoinGroupResponse) -> JoinGroupRequest {
        let Some(Call::Join(request)) = self.call_after(0) else { panic!("it does not join") };
        self.membership.on_join(Ok(reply)).unwrap();
        request
    }

    fn sync(&mut self, share: &[i32]) -> SyncGroupRequest {
        let Some(Call::Sync(request)) = self.call_after(0) else { panic!("it does not sync") };
        let assignment = Assignment { partitions: t(share).into_iter().collect() }.encode().unwrap();
        self.membership.on_sync(Ok(SyncGroupResponse::default().with_assignment(assignment)), self.now).unwrap();
        request
    }

    /// Returns the subscription that it joined with.
    fn round(&mut self, generation: i32, share: &[i32]) -> Subscription {
        let request = self.join(joined(generation));
        self.sync(share);
        Subscription::decode(request.protocols[0].metadata.clone()).unwrap()
    }

    fn heartbeat(&mut self, outcome: Result<(), ResponseError>) {
        assert!(matches!(self.call_after(3), Some(Call::Heartbeat(_))));
        self.membership.on_heartbeat(outcome.map_err(Error::from), self.now).unwrap();
    }
}

fn cooperative() -> ConsumerConfig {
    ConsumerConfig { assignors: vec![Assignor::CooperativeSticky], ..ConsumerConfig::default() }
}

fn with_instance_id() -> ConsumerConfig {
    ConsumerConfig { group_instance_id: Some("one".into()), ..ConsumerConfig::default() }
}

#[test]
fn joins_at_the_first_poll_under_the_id_that_it_is_given() {
    let mut scene = Scene::new(ConsumerConfig::default());
    assert!(scene.call_after(60).is_none());
    scene.poll();
    assert_eq!(&*scene.join(joined(-1).with_error_code(ResponseError::MemberIdRequired.code())).member_id, "");
    assert_eq!(&*scene.join(joined(1)).member_id, "me");
}

#[test]
fn an_eager_member_lets_go_of_everything_before_it_joins_again() {
    let mut scene = Scene::stable(ConsumerConfig::default());
    scene.heartbeat(Err(ResponseError::RebalanceInProgress));
    // The caller is still at work, and may commit.
    scene.heartbeat(Err(ResponseError::RebalanceInProgress));
    assert_eq!(scene.membership.committer().unwrap().generation, 1);
    assert_eq!(scene.poll(), [Revoked(t(&[0, 1]))]);
    assert!(scene.membership.has_let_go());
    assert!(scene.round(2, &[1]).owned.is_empty());
    assert_eq!(scene.poll(), [Assigned(t(&[1]))]);
    assert!(scene.call_after(0).is_none());
}

#[test]
fn a_cooperative_member_lets_go_of_what_moves_and_starts_a_second_round() {
    let mut scene = Scene::stable(cooperative());
    scene.heartbeat(Err(ResponseError::RebalanceInProgress));
    assert_eq!(scene.poll(), []);
    assert_eq!(scene.round(2, &[1]).owned.len(), 2);
    assert_eq!(scene.poll(), [Revoked(t(&[0])), Assigned(t(&[]))]);
    assert_eq!(Vec::from_iter(scene.round(3, &[1, 2]).owned), t(&[1]));
    assert_eq!(scene.poll(), [Assigned(t(&[2]))]);
    assert!(scene.call_after(0).is_none());
}

#[test]
fn an_expelled_member_loses_its_partitions_and_commits_nothing() {
    for (error, id) in [(ResponseError::UnknownMemberId, ""), (ResponseError::IllegalGeneration, "me")] {
        let mut scene = Scene::stable(cooperative());
        scene.heartbeat(Err(error));
        assert_eq!(scene.membership.committer(), Err(ConsumerError::NotAMember.into()));
        assert_eq!(scene.poll(), [Lost(t(&[0, 1]))]);
        assert_eq!(&*scene.join(joined(5)).member_id, id);
    }
}

#[test]
fn what_is_lost_while_the_listener_hears_of_it_is_not_kept() {
    let mut scene = Scene::new(ConsumerConfig::default());
    scene.poll();
    scene.round(1, &[0]);
    assert_eq!(scene.membership.on_poll(scene.now), Ok(Some(Assigned(t(&[0])))));
    scene.heartbeat(Err(ResponseError::UnknownMemberId));
    assert_eq!(scene.poll(), [Assigned(t(&[0])), Lost(t(&[0]))]);
}

#[test]
fn a_caller_that_stays_away_is_taken_out_and_only_a_dynamic_member_says_so() {
    for (config, says_so) in [(ConsumerConfig::default(), true), (with_instance_id(), false)] {
        let mut scene = Scene::stable(config);
        (0..99).for_each(|_| scene.heartbeat(Ok(())));
        assert_eq!(scene.call_after(3).map(|call| matches!(call, Call::Leave(_))), says_so.then_some(true));
        assert!(scene.call_after(3).is_none());
        assert_eq!(scene.poll(), [Lost(t(&[0, 1]))]);
        assert_eq!(&*scene.join(joined(3)).member_id, "");
    }
}

#[test]
fn a_fenced_member_never_comes_back() {
    let mut scene = Scene::stable(with_instance_id());
    scene.heartbeat(Err(ResponseError::FencedInstanceId));
    scene.membership.carried_out(&Lost(t(&[0, 1])));
    for _ in 0..2 {
        assert!(scene.membership.on_poll(scene.now).is_err());
        assert!(scene.call_after(3).is_none());
    }
}

#[test]
fn a_sync_that_is_cut_off_starts_the_round_over() {
    let mut scene = Scene::new(ConsumerConfig::default());
    scene.poll();
    scene.join(joined(1));
    assert!(scene.membership.on_sync(Err(ResponseError::NotCoordinator.into()), scene.now).is_err());
    assert_eq!(&*scene.join(joined(2)).member_id, "me");
}

#[test]
fn a_refusal_to_join_is_reported_once_and_then_it_tries_again() {
    let mut scene = Scene::new(ConsumerConfig::default());
    scene.poll();
    scene.join(joined(-1).with_error_code(ResponseError::InconsistentGroupProtocol.code()));
    assert!(scene.membership.on_poll(scene.now).unwrap_err().to_string().contains(r#"the group "g""#));
    scene.poll();
    scene.round(1, &[]);
}

#[test]
fn the_leader_assigns_unless_told_not_to_and_then_watches_the_partition_count() {
    for skip in [false, true] {
        let mut scene = Scene::new(ConsumerConfig::default());
        scene.poll();
        let subscription = Subscription { topics: ["t".to_owned()].into(), ..Subscription::default() };
        let me = JoinGroupResponseMember::default().with_member_id("me".into());
        let members = vec![me.with_metadata(subscription.encode().unwrap())];
        scene.join(joined(1).with_leader("me".into()).with_members(members).with_skip_assignment(skip));
        assert!(matches!(scene.call_after(0), Some(Call::Survey(topics)) if topics == ["t"]));
        scene.membership.assign(Ok(&metadata(1, &[(1, 0)]))).unwrap();
        assert_eq!(scene.sync(&[0]).assignments.is_empty(), skip);
        scene.membership.on_metadata(&metadata(1, &[(2, 1)]));
        assert_eq!(scene.poll(), [Assigned(t(&[0]))]);
        scene.membership.on_metadata(&metadata(1, &[(2, 1), (2, 0)]));
        assert_eq!(scene.poll(), [Revoked(t(&[0]))]);
    }
}

#[test]
fn a_change_of_subscription_during_a_round_brings_another() {
    let mut scene = Scene::new(ConsumerConfig::default());
    scene.poll();
    scene.join(joined(1));
    scene.membership.subscribe(["u".to_owned()].into());
    scene.sync(&[0]);
    assert_eq!(scene.poll(), []);
    assert_eq!(scene.round(2, &[]).topics, ["u".to_owned()].into());
}
