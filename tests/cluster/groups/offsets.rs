use ResponseError::*;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use logboom_client::{NewTopic, TopicPartition};
use uuid::Uuid;

use super::*;

/// A partition's index, offset, leader epoch, metadata and error.
type Fetched = (i32, i64, i32, String, Option<ResponseError>);

fn never_committed(index: i32) -> Fetched {
    (index, -1, -1, String::new(), None)
}

impl Member {
    /// Fetches these partitions of one topic, or all that the group has committed.
    pub(super) async fn fetch(
        &self,
        topic: &Partition,
        indexes: Option<&[i32]>,
    ) -> Result<Vec<Fetched>, ResponseError> {
        // The older and the newer reply have the same fields in different types.
        macro_rules! read {
            ($reply:expr) => {{
                let reply = $reply;
                let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions).map(|each| {
                    let metadata = each.metadata.as_ref().expect("metadata is never null").to_string();
                    (
                        each.partition_index,
                        each.committed_offset,
                        each.committed_leader_epoch,
                        metadata,
                        error(each.error_code),
                    )
                });
                error(reply.error_code).map_or_else(|| Ok(partitions.collect()), Err)
            }};
        }
        let (request, name) = (OffsetFetchRequest::default(), text(&topic.name.topic));
        if self.version < 8 {
            let asked = OffsetFetchRequestTopic::default().with_name(name);
            let topics = indexes.map(|indexes| vec![asked.with_partition_indexes(indexes.into())]);
            return read!(self.send(&request.with_group_id(self.group.clone()).with_topics(topics)).await);
        }
        let asked = OffsetFetchRequestTopics::default().with_name(name).with_topic_id(topic.topic_id);
        let topics = indexes.map(|indexes| vec![asked.with_partition_indexes(indexes.into())]);
        let group = OffsetFetchRequestGroup::default().with_group_id(self.group.clone()).with_topics(topics);
        read!(self.send(&request.with_groups(vec![group])).await.groups.remove(0))
    }
}

#[tokio::test]
async fn what_any_version_commits_every_version_fetches() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic.partitions(2)).await;
    at_every_version::<OffsetCommitRequest>(async |commit_version| {
        let tool = Member { version: commit_version, ..Member::of(&cluster, commit_version).await };
        assert_eq!(tool.fetch(&partition, Some(&[0])).await, Ok(vec![never_committed(0)]));
        let mut request = tool.commit_request(&partition, 42);
        let committed = &mut request.topics[0].partitions[0];
        (committed.committed_leader_epoch, committed.committed_metadata) = (7, Some(text("nöte")));
        assert_eq!(tool.send(&request).await.topics[0].partitions[0].error_code, 0);

        at_every_version::<OffsetFetchRequest>(async |version| {
            let reader = Member { version, ..tool.clone() };
            let stored = (0, 42, if commit_version >= 6 && version >= 5 { 7 } else { -1 }, "nöte".to_owned(), None);
            let expected = vec![stored.clone(), never_committed(1), never_committed(9)];
            assert_eq!(reader.fetch(&partition, Some(&[0, 1, 9])).await, Ok(expected));
            assert_eq!(reader.fetch(&partition, Some(&[])).await, Ok(vec![]));
            if version >= 2 {
                assert_eq!(reader.fetch(&partition, None).await, Ok(vec![stored]));
            }
        })
        .await;
    })
    .await;
}

#[tokio::test]
async fn one_fetch_reads_several_groups_and_topics_the_nameless_group_among_them() {
    let cluster = Cluster::lone().await;
    let (first, second) =
        (cluster.topic(|topic| topic).await, cluster.create(NewTopic::new(&(test_name() + "2"))).await);
    let named = Member { version: 9, ..Member::of(&cluster, "").await };
    let nameless = Member { group: text(""), ..named.clone() };
    for (member, partition, offset) in [(&named, &first, 1), (&named, &second, 2), (&nameless, &first, 3)] {
        assert_eq!(member.commit(partition, offset).await, None);
    }
    let all_of =
        |member: &Member| OffsetFetchRequestGroup::default().with_group_id(member.group.clone()).with_topics(None);
    let reply = named.send(&OffsetFetchRequest::default().with_groups(vec![all_of(&named), all_of(&nameless)])).await;
    let mut found = Vec::new();
    for group in &reply.groups {
        found.extend(
            group.topics.iter().map(|topic| (topic.partitions[0].committed_offset, &group.group_id, &**topic.name)),
        );
    }
    found.sort();
    let (first, second) = (&*first.name.topic, &*second.name.topic);
    assert_eq!(found, [(1, &named.group, first), (2, &named.group, second), (3, &nameless.group, first)]);
    assert_eq!(nameless.describe().await.group_state.as_str(), "Empty");
    assert_eq!(nameless.delete().await, None);
}

#[tokio::test]
async fn a_bad_partition_costs_only_its_own_commit() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic.partitions(3)).await;
    let missing =
        Partition { name: TopicPartition::new("missing", 0), topic_id: Uuid::from_u128(99), ..partition.clone() };
    at_every_version::<OffsetCommitRequest>(async |version| {
        let tool = Member { version, ..Member::of(&cluster, version).await };
        let mut request = tool.commit_request(&partition, 5);
        let good = request.topics[0].partitions.remove(0);
        let longest = "m".repeat(4096);
        request.topics[0].partitions = vec![
            good.clone().with_committed_metadata(Some(text(&longest))),
            good.clone().with_partition_index(1).with_committed_metadata(Some(text(&format!("{longest}m")))),
            good.clone().with_partition_index(2).with_committed_metadata(None),
            good.with_partition_index(3),
        ];
        request.topics.extend(tool.commit_request(&missing, 5).topics);

        let reply = tool.send(&request).await;
        let errors = |topic: &Partition| {
            let is_it = |name: &str, id| name == topic.name.topic || id == topic.topic_id;
            let topic = reply.topics.iter().find(|each| is_it(&each.name, each.topic_id)).unwrap();
            let mut partitions = topic.partitions.clone();
            partitions.sort_by_key(|each| each.partition_index);
            partitions.iter().map(|each| error(each.error_code)).collect::<Vec<_>>()
        };
        assert_eq!(errors(&partition), [None, Some(OffsetMetadataTooLarge), None, Some(UnknownTopicOrPartition)]);
        assert_eq!(errors(&missing), [Some(if version < 10 { UnknownTopicOrPartition } else { UnknownTopicId })]);

        let expected = vec![(0, 5, -1, longest, None), never_committed(1), (2, 5, -1, String::new(), None)];
        assert_eq!(tool.fetch(&partition, Some(&[0, 1, 2])).await, Ok(expected));
        let unknown = (0, -1, -1, String::new(), (version >= 10).then_some(UnknownTopicId));
        assert_eq!(tool.fetch(&missing, Some(&[0])).await, Ok(vec![unknown]));
    })
    .await;
}

#[tokio::test]
async fn who_may_commit_follows_the_groups_state() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    at_every_version::<OffsetCommitRequest>(async |version| {
        let tool = Member { version, ..Member::of(&cluster, version).await };
        let stranger = Member { id: text("stranger"), generation: 1, ..tool.clone() };
        assert_eq!(
            stranger.commit(&partition, 0).await,
            Some(if version < 9 { IllegalGeneration } else { GroupIdNotFound })
        );
        assert_eq!(tool.commit(&partition, 1).await, None);
        assert_eq!(stranger.commit(&partition, 0).await, Some(UnknownMemberId));

        let mut member = tool.peer().await;
        member.join().await;
        assert_eq!(member.commit(&partition, 0).await, Some(RebalanceInProgress));
        member.settle().await;
        assert_eq!(tool.commit(&partition, 0).await, Some(UnknownMemberId));
        assert_eq!(Member { generation: 0, ..member.clone() }.commit(&partition, 0).await, Some(IllegalGeneration));

        let mut newcomer = tool.peer().await;
        tokio::join!(newcomer.settle(), async {
            eventually("a rebalance begins", async || member.heartbeat().await).await;
            assert_eq!(member.commit(&partition, 2).await, None);
            member.settle().await
        });
        assert_eq!(tool.committed(&cluster, &partition).await, Some(2));

        assert_eq!((member.leave().await, newcomer.leave().await), (None, None));
        assert_eq!(tool.commit(&partition, 1).await, None);
        assert_eq!(tool.committed(&cluster, &partition).await, Some(1));
    })
    .await;
}

#[tokio::test]
async fn a_topic_made_again_has_none_of_the_old_ones_offsets() {
    let cluster = Cluster::lone().await;
    let old = cluster.topic(|topic| topic).await;
    let tool = Member::of(&cluster, "").await;
    assert_eq!(tool.commit(&old, 9).await, None);
    cluster.client().delete_topic(&old.name.topic).await.unwrap();
    let new = cluster.topic(|topic| topic).await;

    assert_eq!(tool.commit(&old, 10).await, Some(UnknownTopicId));
    assert_eq!(tool.fetch(&new, Some(&[0])).await, Ok(vec![never_committed(0)]));
    assert_eq!(Member { version: 7, ..tool }.fetch(&new, None).await, Ok(vec![]));
}

#[tokio::test]
async fn commits_and_fetches_have_a_size_limit() {
    let cluster = Cluster::start(1, &[]).await;
    let partition = cluster.topic(|topic| topic).await;
    let tool = Member::of(&cluster, "").await;
    let mut request = tool.commit_request(&partition, 1);
    let heavy = request.topics[0].partitions[0].clone().with_committed_metadata(Some(text(&"m".repeat(4096))));
    for (count, expected) in [(1000, None), (1024, Some(InvalidCommitOffsetSize))] {
        request.topics[0].partitions = vec![heavy.clone(); count];
        assert_eq!(error(tool.send(&request).await.topics[0].partitions[0].error_code), expected);
    }
    assert_eq!(tool.fetch(&partition, Some(&[0; 30_000])).await, Err(InvalidRequest));
}

#[tokio::test]
async fn a_fetch_that_names_a_large_group_over_and_over_does_not_tie_the_node_up() {
    const PARTITIONS: i32 = 10_000;
    let cluster = Cluster::start(1, &[]).await;
    let partition = cluster.topic(|topic| topic.partitions(PARTITIONS)).await;
    let tool = Member::of(&cluster, "").await;
    let mut commit = tool.commit_request(&partition, 1);
    let partitions = &mut commit.topics[0].partitions;
    *partitions = (0..PARTITIONS).map(|index| partitions[0].clone().with_partition_index(index)).collect();
    partitions[0].committed_metadata = Some(text(&"m".repeat(4096)));
    assert_eq!(error(tool.send(&commit).await.topics[0].partitions[0].error_code), None);

    // The first entry uses up the reply's room, so the others should cost next to nothing.
    let whole = OffsetFetchRequestGroup::default().with_group_id(tool.group.clone()).with_topics(None);
    let heavy = OffsetFetchRequestTopics::default().with_topic_id(partition.topic_id);
    let mut groups = vec![whole; 100_000];
    groups[0].topics = Some(vec![heavy.with_partition_indexes(vec![0; 30_000])]);
    let reply = tool.send(&OffsetFetchRequest::default().with_groups(groups)).await;
    assert_eq!(reply.groups.iter().filter(|group| error(group.error_code) == Some(InvalidRequest)).count(), 100_000);
}
