use ResponseError::*;

use super::*;

#[tokio::test]
async fn a_group_is_described_in_each_state_at_every_version() {
    let cluster = Cluster::lone().await;
    at_every_version::<DescribeGroupsRequest>(async |version| {
        let mut member = Member { instance: Some(text("one")), ..Member::of(&cluster, version).await };
        let tool = Member { version, ..member.peer().await };
        let summary = async || {
            let group = tool.describe().await;
            assert_eq!((group.error_code, &group.group_id), (0, &tool.group));
            format!("{} {} {} {}", group.group_state, group.protocol_type, group.protocol_data, group.members.len())
        };
        let unknown = tool.describe().await;
        assert_eq!(
            (&*unknown.group_state, error(unknown.error_code)),
            ("Dead", (version >= 6).then_some(GroupIdNotFound))
        );
        assert_eq!(unknown.error_message, (version >= 6).then(|| text(&format!("Group {} not found.", *tool.group))));

        member.join().await;
        assert_eq!(summary().await, "CompletingRebalance consumer  1");
        assert!(tool.describe().await.members[0].member_metadata.is_empty());
        member.settle().await;
        assert_eq!(summary().await, "Stable consumer range 1");
        let described = tool.describe().await.members.remove(0);
        assert_eq!((&described.member_id, &*described.client_host), (&member.id, "/127.0.0.1"));
        assert_eq!((&*described.member_metadata, &*described.member_assignment), (SUBSCRIPTION, member.id.as_bytes()));
        assert_eq!(described.group_instance_id, member.instance.clone().filter(|_| version >= 4));

        let mut second = Member { instance: None, ..member.peer().await };
        tokio::join!(second.join(), async {
            eventually("a rebalance begins", async || member.heartbeat().await).await;
            assert_eq!(summary().await, "PreparingRebalance consumer  2");
            assert_eq!(member.leave().await, None);
        });
        assert_eq!(second.leave().await, None);
        assert_eq!(summary().await, "Empty consumer  0");

        if version >= 3 {
            let request = DescribeGroupsRequest::default().with_groups(vec![tool.group.clone()]);
            let group = tool.send(&request.with_include_authorized_operations(true)).await.groups.remove(0);
            assert_eq!(group.authorized_operations, 0b1101_0100_1000);
        }
    })
    .await;
}

#[tokio::test]
async fn groups_are_listed_at_every_version_and_by_state_and_type() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let (tool, mut member) = (Member::of(&cluster, "a").await, Member::of(&cluster, "b").await);
    assert_eq!(tool.commit(&partition, 0).await, None);
    member.settle().await;
    let list = async |version, states: &[&str], types: &[&str]| {
        let filter = |names: &[&str]| names.iter().map(|name| text(name)).collect();
        let request = ListGroupsRequest::default().with_states_filter(filter(states)).with_types_filter(filter(types));
        let listed = Member { version, ..tool.clone() }.send(&request).await;
        assert_eq!(listed.error_code, 0);
        let lines = listed.groups.iter().filter_map(|group| {
            let suffix = group.group_id.strip_prefix(&format!("{}-", test_name()))?;
            Some(format!("{suffix}:{}:{}:{}", group.protocol_type, group.group_state, group.group_type))
        });
        let mut lines: Vec<_> = lines.collect();
        lines.sort();
        lines
    };
    for version in 0..4 {
        assert_eq!(list(version, &[], &[]).await, ["a:::", "b:consumer::"]);
    }
    assert_eq!(list(4, &[], &[]).await, ["a::Empty:", "b:consumer:Stable:"]);
    assert_eq!(list(4, &["stable", "no such state"], &[]).await, ["b:consumer:Stable:"]);
    assert_eq!(list(5, &["Empty"], &["Classic"]).await, ["a::Empty:classic"]);
    assert!(list(5, &[], &["consumer"]).await.is_empty());
}

#[tokio::test]
async fn only_an_empty_group_is_deleted_and_its_offsets_go_with_it() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    at_every_version::<DeleteGroupsRequest>(async |version| {
        let mut member = Member { version, ..Member::of(&cluster, version).await };
        assert_eq!(member.delete().await, Some(GroupIdNotFound));
        member.settle().await;
        assert_eq!(member.commit(&partition, 3).await, None);
        assert_eq!(member.delete().await, Some(NonEmptyGroup));

        assert_eq!(member.leave().await, None);
        assert_eq!(member.delete().await, None);
        assert_eq!(member.describe().await.group_state.as_str(), "Dead");
        assert_eq!(member.committed(&cluster, &partition).await, None);
        assert_eq!(member.delete().await, Some(GroupIdNotFound));
        assert_eq!(member.peer().await.settle().await.generation_id, 1);
    })
    .await;
}
