//! The consumer protocol (KIP-848).

use std::collections::BTreeMap;

use ResponseError::*;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use logboom_client::admin::{ConfigChange, Resource};
use logboom_client::{Admin, NewTopic};
use uuid::Uuid;

use super::*;

/// A member that reads at once what it is given, and reports all of it in its next heartbeat.
pub(super) struct Consumer {
    /// Its generation is the member epoch.
    pub member: Member,
    pub names: Vec<TopicName>,
    pub pattern: Option<StrBytes>,
    pub owned: BTreeMap<Uuid, Vec<i32>>,
}

impl Consumer {
    pub async fn of(group: &Member, id: &str, topic: &Partition) -> Consumer {
        let member = Member { id: text(id), instance: None, generation: 0, ..group.peer().await };
        Consumer { member, names: vec![text(&topic.name.topic)], pattern: None, owned: BTreeMap::new() }
    }

    fn named(mut self, instance: &str) -> Consumer {
        self.member.instance = Some(text(instance));
        self
    }

    fn request(&self) -> ConsumerGroupHeartbeatRequest {
        let owned = (self.owned.iter())
            .map(|(id, indexes)| TopicPartitions::default().with_topic_id(*id).with_partitions(indexes.clone()));
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.member.group.clone())
            .with_member_id(self.member.id.clone())
            .with_member_epoch(self.member.generation)
            .with_instance_id(self.member.instance.clone())
            .with_rebalance_timeout_ms(120_000)
            .with_subscribed_topic_names(Some(self.names.clone()))
            .with_subscribed_topic_regex(self.pattern.clone())
            .with_topic_partitions(Some(owned.collect()))
    }

    /// Returns the interval that it was told to keep.
    pub async fn beat(&mut self) -> Result<i32, ResponseError> {
        let reply = self.member.send(&self.request()).await;
        error(reply.error_code).map_or(Ok(()), Err)?;
        (self.member.id, self.member.generation) = (reply.member_id.unwrap(), reply.member_epoch);
        let topics = reply.assignment.into_iter().flat_map(|assignment| assignment.topic_partitions);
        self.owned = topics.map(|topic| (topic.topic_id, topic.partitions)).collect();
        self.owned.values_mut().for_each(|indexes| indexes.sort());
        Ok(reply.heartbeat_interval_ms)
    }

    pub async fn beat_until_it_has(&mut self, count: usize) {
        eventually(&format!("a member has {count} partitions"), async || {
            self.beat().await.unwrap();
            (self.owned.values().map(Vec::len).sum::<usize>() == count).then_some(())
        })
        .await;
    }

    pub async fn depart(&mut self, epoch: i32) {
        self.member.generation = epoch;
        assert_eq!((self.beat().await, self.member.generation), (Ok(0), epoch));
    }

    /// One of its partitions of `topic`.
    async fn partition(&self, cluster: &Cluster, topic: &Partition) -> Partition {
        cluster.partition(&topic.name.topic, self.owned[&topic.topic_id][0]).await
    }
}

impl Member {
    pub(super) async fn describe_consumers(&self) -> consumer_group_describe_response::DescribedGroup {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![self.group.clone()]);
        self.send(&request).await.groups.remove(0)
    }

    /// The group's type and state.
    async fn listed(&self) -> String {
        let groups = self.send(&ListGroupsRequest::default()).await.groups;
        let group = groups.into_iter().find(|group| group.group_id == self.group).unwrap();
        assert_eq!(&*group.protocol_type, "consumer");
        format!("{} {}", group.group_type, group.group_state)
    }

    async fn fetch_as_member(&self) -> Option<ResponseError> {
        let group = OffsetFetchRequestGroup::default().with_group_id(self.group.clone()).with_topics(None);
        let group = group.with_member_id(Some(self.id.clone())).with_member_epoch(self.generation);
        error(self.send(&OffsetFetchRequest::default().with_groups(vec![group])).await.groups[0].error_code)
    }
}

/// Takes two members that subscribe to a topic of two partitions to one each.
async fn share(first: &mut Consumer, second: &mut Consumer) {
    first.beat_until_it_has(2).await;
    second.beat().await.unwrap();
    first.beat_until_it_has(1).await;
    second.beat().await.unwrap();
    assert!(second.owned.is_empty(), "the first has not yet said that it gave a partition up");
    let members = second.member.describe_consumers().await.members;
    let held = members.iter().flat_map(|member| &member.assignment.topic_partitions);
    assert_eq!(held.map(|topic| topic.partitions.len()).collect::<Vec<_>>(), [2]);
    first.beat().await.unwrap();
    second.beat_until_it_has(1).await;
    assert_ne!(first.owned, second.owned);
}

#[tokio::test]
async fn members_share_a_topic_and_are_described_at_every_version() {
    let cluster = Cluster::lone().await;
    let topic = cluster.topic(|topic| topic.partitions(2)).await;
    at_every_version::<ConsumerGroupHeartbeatRequest>(async |version| {
        let admin = Member::of(&cluster, version).await;
        let tool = Member { version, ..admin.clone() };
        let unknown = tool.describe_consumers().await;
        assert_eq!(error(unknown.error_code), Some(GroupIdNotFound));
        assert_eq!(unknown.error_message, Some(text(&format!("Group {} not found.", *tool.group))));
        let mut first = Consumer::of(&tool, if version == 0 { "" } else { "first" }, &topic).await;
        let mut second = Consumer::of(&tool, "second", &topic).await.named("two");
        share(&mut first, &mut second).await;

        let group = tool.describe_consumers().await;
        let summary = (&*group.group_state, group.group_epoch, group.assignment_epoch, &*group.assignor_name);
        assert_eq!((summary, group.members.len()), (("Stable", 3, 3, "uniform"), 2));
        let member = group.members.into_iter().find(|member| member.member_id == second.member.id).unwrap();
        assert_eq!((member.instance_id, member.rack_id, member.member_epoch), (Some(text("two")), None, 3));
        assert_eq!((&*member.client_host, member.member_type), ("/127.0.0.1", if version == 0 { -1 } else { 1 }));
        assert_eq!((&member.subscribed_topic_names, member.subscribed_topic_regex), (&second.names, Some(text(""))));
        assert_eq!(member.assignment, member.target_assignment);
        let assigned = &member.assignment.topic_partitions[0];
        assert_eq!((&assigned.topic_name, &assigned.partitions), (&second.names[0], &second.owned[&topic.topic_id]));

        let as_classic = admin.describe().await;
        assert_eq!((error(as_classic.error_code), &*as_classic.group_state), (Some(GroupIdNotFound), "Dead"));
        assert_eq!((admin.listed().await, admin.delete().await), ("consumer Stable".into(), Some(NonEmptyGroup)));
        first.depart(-1).await;
        assert_eq!(admin.listed().await, "consumer Assigning");
        second.beat_until_it_has(2).await;
        second.depart(-1).await;
        assert_eq!((admin.listed().await, admin.delete().await), ("consumer Empty".into(), None));
        assert_eq!(error(tool.describe_consumers().await.error_code), Some(GroupIdNotFound));
    })
    .await;
}

#[tokio::test]
async fn a_bad_heartbeat_is_refused_and_leaves_no_group_behind() {
    let cluster = Cluster::lone().await;
    let topic = cluster.topic(|topic| topic).await;
    let mut consumer = Consumer::of(&Member::of(&cluster, "").await, "id", &topic).await;
    let (join, blank) = (|| consumer.request(), || Some(text("")));
    let refusals = [
        (join().with_group_id(text("")), InvalidRequest),
        (join().with_member_id(text("")), InvalidRequest),
        (join().with_instance_id(blank()), InvalidRequest),
        (join().with_rack_id(blank()), InvalidRequest),
        (join().with_rack_id(Some(text(" "))), InvalidRequest),
        (join().with_rebalance_timeout_ms(-1), InvalidRequest),
        (join().with_subscribed_topic_names(None), InvalidRequest),
        (join().with_topic_partitions(None), InvalidRequest),
        (join().with_topic_partitions(Some(vec![TopicPartitions::default()])), InvalidRequest),
        (join().with_member_epoch(-2), InvalidRequest),
        (join().with_member_epoch(-3), InvalidRequest),
        (join().with_member_epoch(-1), GroupIdNotFound),
        (join().with_member_epoch(1), GroupIdNotFound),
        (join().with_server_assignor(Some(text("sticky"))), UnsupportedAssignor),
        (join().with_subscribed_topic_regex(Some(text("a(?=b)"))), InvalidRegularExpression),
        (join().with_subscribed_topic_regex(Some(text("a{1001}"))), InvalidRegularExpression),
    ];
    let mut answers = Vec::new();
    for (request, _) in &refusals {
        let reply = consumer.member.send(request).await;
        answers.push((error(reply.error_code), reply.error_message.is_some()));
    }
    assert_eq!(answers, refusals.map(|(_, error)| (Some(error), true)));
    assert_eq!(consumer.member.describe().await.group_state.as_str(), "Dead");
    consumer.beat_until_it_has(1).await;
    consumer.member.generation += 1;
    assert_eq!(consumer.beat().await, Err(FencedMemberEpoch));
}

#[tokio::test]
async fn what_is_too_large_to_store_or_compile_is_refused() {
    let cluster = Cluster::start(1, &[]).await;
    let topic = cluster.topic(|topic| topic).await;
    let consumer = Consumer::of(&Member::of(&cluster, "").await, "id", &topic).await;
    let (join, long) = (|| consumer.request(), "x".repeat(30_000));
    let names = (0..200).map(|number| text(&format!("{number}{long}"))).collect();
    for (request, expected) in [
        (join().with_member_id(text(&long.repeat(2))), InvalidRequest),
        (join().with_subscribed_topic_names(Some(names)), InvalidRequest),
        (join().with_subscribed_topic_regex(Some(text(&long.repeat(2)))), InvalidRegularExpression),
        (join().with_subscribed_topic_regex(Some(text("((a{1000}){1000}){1000}"))), InvalidRegularExpression),
    ] {
        assert_eq!(error(consumer.member.send(&request).await.error_code), Some(expected));
    }
    // A group has room for 100 patterns, and for 34 such ids.
    for number in 0..=100 {
        let request = join()
            .with_member_id(text(&number.to_string()))
            .with_subscribed_topic_regex(Some(text(&format!("p{number}"))));
        let refusal = (number == 100).then_some(InvalidRegularExpression);
        assert_eq!(error(consumer.member.send(&request).await.error_code), refusal);
    }
    for number in 0..=34 {
        let request = join().with_member_id(text(&format!("{number}{long}")));
        let refusal = (number == 34).then_some(GroupMaxSizeReached);
        assert_eq!(error(consumer.member.send(&request).await.error_code), refusal);
    }
}

#[tokio::test]
async fn commits_and_fetches_are_checked_against_the_member_epoch() {
    let cluster = Cluster::lone().await;
    let topic = cluster.topic(|topic| topic.partitions(2)).await;
    let tool = Member::of(&cluster, "").await;
    let (mut first, mut second) = (Consumer::of(&tool, "a", &topic).await, Consumer::of(&tool, "b", &topic).await);
    share(&mut first, &mut second).await;
    let (kept, lost) = (first.partition(&cluster, &topic).await, second.partition(&cluster, &topic).await);
    let at = |generation| Member { generation, ..first.member.clone() };

    assert_eq!(second.member.commit(&lost, 200).await, None);
    assert_eq!([at(2).commit(&kept, 1).await, at(3).commit(&kept, 2).await], [None; 2]);
    let stale = [at(2).commit(&lost, 100).await, at(1).commit(&kept, 0).await, at(4).commit(&kept, 0).await];
    assert_eq!(stale, [Some(StaleMemberEpoch); 3]);
    assert_eq!(Member { version: 8, ..at(3) }.commit(&kept, 0).await, Some(UnsupportedVersion));
    assert_eq!([tool.commit(&kept, 0).await, tool.fetch_as_member().await], [Some(UnknownMemberId); 2]);
    assert_eq!([at(3).fetch_as_member().await, at(2).fetch_as_member().await], [None, Some(StaleMemberEpoch)]);
    assert_eq!([tool.committed(&cluster, &kept).await, tool.committed(&cluster, &lost).await], [Some(2), Some(200)]);

    first.depart(-1).await;
    second.depart(-1).await;
    assert_eq!(tool.commit(&kept, 0).await, None);
}

#[tokio::test]
async fn a_static_member_hands_its_place_to_one_successor() {
    let cluster = Cluster::lone().await;
    let topic = cluster.topic(|topic| topic.partitions(2)).await;
    let tool = Member::of(&cluster, "").await;
    let mut old = Consumer::of(&tool, "old", &topic).await.named("one");
    share(&mut old, &mut Consumer::of(&tool, "other", &topic).await).await;
    let (mut new, owned) = (Consumer::of(&tool, "new", &topic).await.named("one"), old.owned.clone());
    assert_eq!(new.beat().await, Err(UnreleasedInstanceId));
    old.depart(-2).await;
    new.beat().await.unwrap();
    assert_eq!((new.member.generation, &new.owned), (3, &owned));
    old.member.generation = 3;
    assert_eq!((old.beat().await, old.member.commit(&topic, 1).await), (Err(FencedInstanceId), Some(UnknownMemberId)));

    // An operator removes it by its instance id.
    assert_eq!(Member { instance: Some(text("one")), ..tool }.leave().await, None);
    assert_eq!(new.beat().await, Err(UnknownMemberId));
}

#[tokio::test]
async fn a_pattern_follows_topics_that_are_created_grown_and_deleted() {
    let cluster = Cluster::lone().await;
    let (name, client) = (test_name(), cluster.client());
    let topic = cluster.create(NewTopic::new(&format!("{name}.1"))).await;
    cluster.create(NewTopic::new(&format!("{name}.1.not"))).await;
    let mut consumer = Consumer::of(&Member::of(&cluster, "").await, "id", &topic).await;
    (consumer.names, consumer.pattern) = (Vec::new(), Some(text(&format!(r"\Q{name}.\E\d"))));
    consumer.beat_until_it_has(1).await;
    let second = cluster.create(NewTopic::new(&format!("{name}.2")).partitions(2)).await;
    consumer.beat_until_it_has(3).await;
    client.grow_topic(&topic.name.topic, 3).await.unwrap();
    consumer.beat_until_it_has(5).await;
    assert_eq!(consumer.member.commit(&second, 7).await, None);

    client.delete_topic(&second.name.topic).await.unwrap();
    let again = cluster.create(NewTopic::new(&second.name.topic)).await;
    consumer.beat_until_it_has(4).await;
    assert_eq!(consumer.owned, BTreeMap::from([(topic.topic_id, vec![0, 1, 2]), (again.topic_id, vec![0])]));
    assert_eq!(consumer.member.committed(&cluster, &again).await, None);
}

#[tokio::test]
async fn a_classic_member_stays_in_its_group_through_an_upgrade_and_a_downgrade() {
    let cluster = Cluster::lone().await;
    let topic = cluster.topic(|topic| topic.partitions(2)).await;
    let name = [&(topic.name.topic.len() as i16).to_be_bytes(), topic.name.topic.as_bytes()].concat();
    let listing = |indexes: &[i32]| {
        let indexes = [indexes.len() as i32].into_iter().chain(indexes.iter().copied()).flat_map(i32::to_be_bytes);
        bytes::Bytes::from([b"\0\0\0\0\0\x01", &name[..], &Vec::from_iter(indexes), b"\xff\xff\xff\xff"].concat())
    };
    // If it leads, it takes both partitions.
    let rejoin = async |member: &mut Member| {
        let mut request = member.join_request();
        request.protocols[0].metadata = [b"\0\0\0\0\0\x01", &name[..], b"\xff\xff\xff\xff"].concat().into();
        let joined = member.send(&request).await;
        (member.id, member.generation) = (joined.member_id.clone(), joined.generation_id);
        let mut sync = member.sync_request(&joined);
        sync.assignments.iter_mut().for_each(|each| each.assignment = listing(&[0, 1]));
        member.send(&sync).await.assignment
    };
    let mut classic = Member { version: 3, ..Member::of(&cluster, "").await };
    let tool = Member::of(&cluster, "").await;
    assert_eq!(rejoin(&mut classic).await, listing(&[0, 1]));
    assert_eq!(error(tool.describe_consumers().await.error_code), Some(GroupIdNotFound));

    let mut consumer = Consumer::of(&tool, "new", &topic).await;
    consumer.beat().await.unwrap();
    assert_eq!(eventually("it is told to rejoin", async || classic.heartbeat().await).await, RebalanceInProgress);
    assert_eq!(classic.commit(&topic, 5).await, None);
    let kept = rejoin(&mut classic).await;
    consumer.beat_until_it_has(1).await;
    assert_eq!(kept, listing(&[1 - consumer.owned[&topic.topic_id][0]]));
    assert_eq!((classic.heartbeat().await, tool.listed().await), (None, "consumer Stable".into()));
    assert_eq!(tool.describe_consumers().await.members.iter().map(|member| member.member_type).min(), Some(0));

    consumer.depart(-1).await;
    assert_eq!(tool.listed().await, "classic PreparingRebalance");
    assert_eq!((classic.heartbeat().await, classic.commit(&topic, 6).await), (Some(RebalanceInProgress), None));
    assert_eq!((rejoin(&mut classic).await, classic.generation), (listing(&[0, 1]), 3));
}

#[tokio::test]
async fn a_zombie_is_fenced_by_the_next_coordinator_and_the_others_carry_on() {
    let mut cluster = Cluster::start(3, &[]).await;
    let topic = cluster.topic(|topic| topic.partitions(2)).await;
    let tool = Member::of(&cluster, "").await;
    let (mut zombie, mut live) = (Consumer::of(&tool, "a", &topic).await, Consumer::of(&tool, "b", &topic).await);
    share(&mut zombie, &mut live).await;
    let (contested, before) = (zombie.partition(&cluster, &topic).await, tool.describe_consumers().await);

    let first = tool.coordinator_id(&cluster);
    cluster.node(first).kill().await;
    live.member.find_coordinator_again(&cluster).await;
    live.beat().await.unwrap();
    assert_eq!(live.member.describe_consumers().await, before);

    // The group's own timers take effect at each member's next heartbeat. The zombie sends one more.
    for node in cluster.nodes.iter_mut().filter(|node| node.id != first) {
        node.kill().await;
    }
    let lenient = ["group.consumer.min.session.timeout.ms=1", "group.consumer.min.heartbeat.interval.ms=1"];
    cluster.nodes.iter_mut().for_each(|node| node.settings = lenient.map(String::from).into());
    cluster.start_all().await;
    let timers = [("consumer.session.timeout.ms", "5000"), ("consumer.heartbeat.interval.ms", "40")];
    let changes = timers.map(|(name, value)| (name.to_owned(), ConfigChange::Set(value.into())));
    let changes = BTreeMap::from([(Resource::Group(tool.group.to_string()), changes.into())]);
    assert!(Admin::from(cluster.client()).alter_configs(&changes).await.values().all(Result::is_ok));
    eventually("the zombie keeps the group's interval", async || {
        zombie.member.find_coordinator_again(&cluster).await;
        (zombie.beat().await == Ok(40)).then_some(())
    })
    .await;
    eventually("the other member takes over", async || {
        live.member.find_coordinator_again(&cluster).await;
        (live.beat().await.is_ok() && live.owned[&topic.topic_id].len() == 2).then_some(())
    })
    .await;

    let second = live.member.coordinator_id(&cluster);
    cluster.node(second).kill().await;
    live.member.find_coordinator_again(&cluster).await;
    zombie.member.connection = live.member.connection.clone();
    assert_eq!(live.member.commit(&contested, 200).await, None);
    assert_eq!(zombie.member.commit(&contested, 100).await, Some(UnknownMemberId));
    assert_eq!(zombie.beat().await, Err(UnknownMemberId));
    assert_eq!(live.member.committed(&cluster, &contested).await, Some(200));
}

#[tokio::test]
async fn the_settings_and_the_feature_level_can_keep_members_out() {
    let settings = [
        NO_DELAY,
        "group.consumer.max.size=1",
        "group.consumer.assignors=range",
        "group.consumer.migration.policy=disabled",
    ];
    let cluster = Cluster::start(1, &settings).await;
    let topic = cluster.topic(|topic| topic).await;
    let mut classic = Member::of(&cluster, "").await;
    classic.settle().await;
    let mut consumer = Consumer::of(&classic, "a", &topic).await;
    let refused = consumer.member.send(&consumer.request()).await;
    assert_eq!(error(refused.error_code), Some(GroupIdNotFound));
    assert!(refused.error_message.unwrap().contains("group.consumer.migration.policy"));
    classic.leave().await;
    consumer.beat_until_it_has(1).await;
    assert_eq!(classic.describe_consumers().await.assignor_name.as_str(), "range");
    assert_eq!(Consumer::of(&classic, "b", &topic).await.beat().await, Err(GroupMaxSizeReached));

    let update = update_features_request::FeatureUpdateKey::default().with_feature(text("group.version"));
    let lower = UpdateFeaturesRequest::default().with_feature_updates(vec![update.with_upgrade_type(2)]);
    assert_eq!(classic.send(&lower.with_timeout_ms(60_000)).await.error_code, 0);
    assert_eq!(eventually("the protocol is off", async || consumer.beat().await.err()).await, UnsupportedVersion);
    assert_eq!(error(classic.describe_consumers().await.error_code), Some(UnsupportedVersion));
}
