//! Under KIP-848.

use kafka_protocol::messages::ConsumerGroupHeartbeatResponse;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};

use super::*;
use crate::consumer::GroupProtocol;

type Reply = Result<ConsumerGroupHeartbeatResponse, Error>;

fn config() -> ConsumerConfig {
    ConsumerConfig { group_protocol: GroupProtocol::Consumer, ..ConsumerConfig::default() }
}

fn stay(epoch: i32) -> Reply {
    Ok(ConsumerGroupHeartbeatResponse::default().with_member_epoch(epoch).with_heartbeat_interval_ms(5000))
}

fn assign_of(topic: u128, epoch: i32, indexes: &[i32]) -> Reply {
    let topic = TopicPartitions::default().with_topic_id(Uuid::from_u128(topic)).with_partitions(indexes.to_vec());
    Ok(stay(epoch)?.with_assignment(Some(Assignment::default().with_topic_partitions(vec![topic]))))
}

fn assign(epoch: i32, indexes: &[i32]) -> Reply {
    assign_of(1, epoch, indexes)
}

fn claims(request: &ConsumerGroupHeartbeatRequest) -> Option<Vec<i32>> {
    Some(request.topic_partitions.as_ref()?.iter().flat_map(|topic| topic.partitions.clone()).collect())
}

impl Scene {
    /// In epoch 1, with partitions 0 and 1, and nothing to say.
    fn member(config: ConsumerConfig) -> Scene {
        let mut scene = Scene::new(config);
        assert_eq!(scene.poll(), []);
        let join = scene.beat(0, assign(1, &[0, 1]));
        assert_eq!((join.member_epoch, claims(&join), join.rebalance_timeout_ms), (0, Some(vec![]), 300_000));
        assert_eq!(scene.poll(), [Assigned(t(&[0, 1]))]);
        scene.beat(0, assign(1, &[0, 1]));
        assert!(scene.call_after(0).is_none());
        scene
    }

    fn beat(&mut self, seconds: u64, reply: Reply) -> ConsumerGroupHeartbeatRequest {
        let Some(Call::ConsumerHeartbeat(request)) = self.call_after(seconds) else { panic!("no heartbeat is due") };
        _ = self.membership.on_consumer_heartbeat(reply, &metadata(1, &[(1, 0); 3]), self.now);
        request
    }
}

#[test]
fn a_partition_is_claimed_until_the_caller_has_let_go_of_it() {
    let mut scene = Scene::member(config());
    assert_eq!(claims(&scene.beat(5, assign(1, &[1]))), None);
    assert_eq!(scene.membership.on_poll(scene.now), Ok(Some(Revoked(t(&[0])))));
    assert_eq!(claims(&scene.beat(0, stay(1))), Some(vec![0, 1]));
    assert_eq!(scene.membership.committer().unwrap().generation, 1);
    assert_eq!(scene.poll(), [Revoked(t(&[0])), Assigned(t(&[]))]);
    assert_eq!(claims(&scene.beat(0, assign(2, &[1, 2]))), Some(vec![1]));
    assert_eq!(scene.poll(), [Assigned(t(&[2]))]);
    assert_eq!(scene.membership.committer().unwrap().generation, 2);
}

#[test]
fn what_is_taken_back_while_the_listener_hears_of_it_is_claimed_and_then_revoked() {
    let mut scene = Scene::member(config());
    scene.beat(5, assign(2, &[0, 1, 2]));
    assert_eq!(scene.membership.on_poll(scene.now), Ok(Some(Assigned(t(&[2])))));
    scene.beat(0, assign(2, &[0, 1]));
    assert_eq!(claims(&scene.beat(0, stay(2))), Some(vec![0, 1, 2]));
    assert_eq!(scene.poll(), [Assigned(t(&[2])), Revoked(t(&[2])), Assigned(t(&[]))]);
    assert_eq!(claims(&scene.beat(0, stay(3))), Some(vec![0, 1]));
}

#[test]
fn a_partition_that_the_caller_could_take_on_at_any_moment_is_claimed() {
    let mut scene = Scene::member(config());
    scene.beat(5, assign(2, &[0, 1, 2]));
    assert_eq!(claims(&scene.beat(0, assign(2, &[0, 1]))), Some(vec![0, 1, 2]));
    assert_eq!(claims(&scene.beat(0, stay(3))), Some(vec![0, 1]));
    assert_eq!(scene.poll(), [Assigned(t(&[]))]);
}

#[test]
fn after_a_lost_reply_or_a_stale_commit_it_says_everything_at_once() {
    let mut scene = Scene::member(config());
    scene.beat(5, Err(ResponseError::NotCoordinator.into()));
    assert_eq!(claims(&scene.beat(0, stay(2))), Some(vec![0, 1]));
    scene.membership.on_commit_refused(ResponseError::StaleMemberEpoch);
    assert_eq!(claims(&scene.beat(0, stay(3))), Some(vec![0, 1]));
    assert_eq!((scene.poll(), scene.membership.committer().unwrap().generation), (vec![], 3));
}

#[test]
fn a_fenced_member_loses_its_partitions_before_it_joins_again_under_the_same_id() {
    for error in [ResponseError::FencedMemberEpoch, ResponseError::UnknownMemberId, ResponseError::GroupIdNotFound] {
        let mut scene = Scene::member(config());
        let id = scene.beat(5, Err(error.into())).member_id;
        assert_eq!(scene.membership.committer(), Err(ConsumerError::NotAMember.into()));
        assert!(scene.call_after(5).is_none());
        assert_eq!(scene.poll(), [Lost(t(&[0, 1]))]);
        let join = scene.beat(0, assign(4, &[0, 1]));
        assert_eq!((claims(&join), join.member_epoch, join.member_id), (Some(vec![]), 0, id));
        assert_eq!(scene.poll(), [Assigned(t(&[0, 1]))]);
    }
}

#[test]
fn a_caller_that_stays_away_leaves_and_a_static_member_only_for_a_while() {
    for (group_instance_id, epoch) in [(None, -1), (Some("one".into()), -2)] {
        let mut scene = Scene::member(ConsumerConfig { group_instance_id, ..config() });
        let Some(Call::Leave(Farewell::Consumer(request))) = scene.call_after(300) else { panic!("it stays") };
        assert_eq!(request.member_epoch, epoch);
        assert!(scene.call_after(5).is_none());
        assert_eq!(scene.poll(), [Lost(t(&[0, 1]))]);
    }
}

#[test]
fn a_topic_is_taken_on_once_metadata_names_it() {
    let mut scene = Scene::new(config());
    scene.poll();
    scene.beat(0, assign_of(2, 1, &[0]));
    assert!(scene.membership.lacks_names());
    assert_eq!(scene.poll(), [Assigned(t(&[]))]);
    scene.membership.on_metadata(&metadata(2, &[(1, 0)]));
    assert!(!scene.membership.lacks_names());
    assert_eq!(scene.poll(), [Assigned(t(&[0]))]);
}

#[test]
fn a_pattern_and_a_list_of_topics_each_undo_the_other() {
    let mut scene = Scene::member(config());
    let subscription = |request: ConsumerGroupHeartbeatRequest| {
        (request.subscribed_topic_names.unwrap().len(), request.subscribed_topic_regex.unwrap().to_string())
    };
    scene.membership.subscribe_matching("t.*".to_owned());
    assert_eq!(subscription(scene.beat(0, stay(2))), (0, "t.*".to_owned()));
    assert_eq!(scene.poll(), []);
    scene.membership.subscribe(["u".to_owned()].into());
    assert_eq!(scene.poll(), [Revoked(t(&[0, 1])), Assigned(t(&[]))]);
    assert_eq!(subscription(scene.beat(0, stay(2))), (1, String::new()));
}
