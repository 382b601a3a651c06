use ResponseError::*;

use super::*;

#[tokio::test]
async fn the_coordinator_is_found_at_every_version() {
    let cluster = Cluster::lone().await;
    let member = Member::of(&cluster, "").await;
    at_every_version::<FindCoordinatorRequest>(async |version| {
        let (member, request) = (Member { version, ..member.clone() }, FindCoordinatorRequest::default());
        let (code, host, port) = if version < 4 {
            let found = member.send(&request.with_key(text("a"))).await;
            (found.error_code, found.host, found.port)
        } else {
            let mut found = member.send(&request.with_coordinator_keys(vec![text("a"), text("")])).await.coordinators;
            assert_eq!(found.iter().map(|each| each.key.as_str()).collect::<Vec<_>>(), ["a", ""]);
            let found = found.remove(0);
            (found.error_code, found.host, found.port)
        };
        assert_eq!((code, format!("{host}:{port}")), (0, member.connection.address().to_string()));
    })
    .await;
}

#[tokio::test]
async fn share_groups_are_refused_for_good() {
    let cluster = Cluster::start(1, &[]).await;
    for (key_type, word) in [(2, "share groups"), (9, "unknown")] {
        let request = FindCoordinatorRequest::default().with_key_type(key_type).with_coordinator_keys(vec![text("a")]);
        let found = cluster.connect().await.send(&request).await.unwrap().coordinators.remove(0);
        assert_eq!((error(found.error_code), found.node_id.0), (Some(InvalidRequest), -1));
        assert!(found.error_message.unwrap().contains(word));
    }
}

#[tokio::test]
async fn members_come_and_go_at_every_version() {
    let cluster = Cluster::lone().await;
    at_every_version::<JoinGroupRequest>(async |version| {
        let mut first = Member { version, ..Member::of(&cluster, version).await };
        let joined = first.settle().await;
        assert_eq!((joined.generation_id, &joined.leader, joined.protocol_name), (1, &first.id, Some(text("range"))));
        assert_eq!(joined.protocol_type, (version >= 7).then(|| text("consumer")));
        assert_eq!(joined.members[0].metadata, SUBSCRIPTION);
        assert_eq!(first.heartbeat().await, None);

        let mut second = first.peer().await;
        let (led, followed) = tokio::join!(first.follow_rebalance(), second.settle());
        assert_eq!((led.generation_id, led.members.len()), (2, 2));
        assert_eq!((followed.generation_id, followed.members.len(), &followed.leader), (2, 0, &first.id));
        assert_eq!(Member { generation: 1, ..first.clone() }.heartbeat().await, Some(IllegalGeneration));

        assert_eq!(first.leave().await, None);
        assert_eq!(first.leave().await, Some(UnknownMemberId));
        assert_eq!(first.heartbeat().await, Some(UnknownMemberId));
        assert_eq!(second.follow_rebalance().await.leader, second.id);
    })
    .await;
}

#[tokio::test]
async fn a_bad_join_is_refused_and_leaves_the_group_alone() {
    let cluster = Cluster::lone().await;
    at_every_version::<JoinGroupRequest>(async |version| {
        let mut member = Member { version, ..Member::of(&cluster, version).await };
        let good = member.join_request();
        assert_eq!(
            error(member.send(&good.clone().with_protocols(vec![])).await.error_code),
            Some(InconsistentGroupProtocol)
        );
        member.settle().await;
        let sticky = JoinGroupRequestProtocol::default().with_name(text("sticky"));
        for (request, expected) in [
            (good.clone().with_group_id(text("")), InvalidGroupId),
            (good.clone().with_session_timeout_ms(5_999), InvalidSessionTimeout),
            (good.clone().with_session_timeout_ms(1_800_001), InvalidSessionTimeout),
            (good.clone().with_session_timeout_ms(-1), InvalidSessionTimeout),
            (good.clone().with_member_id(text("stranger")), UnknownMemberId),
            (good.clone().with_protocol_type(text("connect")), InconsistentGroupProtocol),
            (good.clone().with_protocols(vec![sticky]), InconsistentGroupProtocol),
        ] {
            let refused = member.send(&request).await;
            assert_eq!((error(refused.error_code), refused.generation_id), (Some(expected), -1));
            assert_eq!(
                (refused.member_id, refused.protocol_name),
                (request.member_id, (version < 7).then(StrBytes::new))
            );
        }
        assert_eq!(member.heartbeat().await, None);
    })
    .await;
}

#[tokio::test]
async fn a_sync_must_match_the_generation_and_its_protocol() {
    let cluster = Cluster::lone().await;
    let mut member = Member::of(&cluster, "").await;
    let joined = member.join().await;
    let good = member.sync_request(&joined);
    for (request, expected) in [
        (good.clone().with_group_id(text("")), InvalidGroupId),
        (good.clone().with_group_id(text("no such group")), UnknownMemberId),
        (good.clone().with_generation_id(2), IllegalGeneration),
        (good.clone().with_protocol_name(None), InconsistentGroupProtocol),
        (good.clone().with_protocol_name(Some(text("sticky"))), InconsistentGroupProtocol),
        (good.clone().with_protocol_type(Some(text("connect"))), InconsistentGroupProtocol),
    ] {
        assert_eq!(error(member.send(&request).await.error_code), Some(expected));
    }
    // A member that the leader leaves out gets an empty assignment.
    let synced = member.send(&good.with_assignments(vec![])).await;
    assert_eq!((synced.error_code, synced.assignment.len(), synced.protocol_name), (0, 0, Some(text("range"))));
}

#[tokio::test]
async fn a_static_leader_restarts_without_a_rebalance_and_its_former_self_is_fenced() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let check = async |version| {
        let mut former = Member { version, instance: Some(text("one")), ..Member::of(&cluster, version).await };
        assert_eq!(former.settle().await.members[0].group_instance_id, former.instance);

        let mut restarted = former.peer().await;
        let joined = restarted.join().await;
        let leader = if version < 9 { &former.id } else { &restarted.id };
        assert_eq!((joined.generation_id, &joined.leader, joined.skip_assignment), (1, leader, version >= 9));
        assert_eq!(joined.members.len(), usize::from(version >= 9));
        assert_eq!(restarted.send(&restarted.sync_request(&joined)).await.assignment, former.id.as_bytes());

        assert_eq!(former.heartbeat().await, Some(FencedInstanceId));
        assert_eq!(Member { version: 7, ..former.clone() }.commit(&partition, 1).await, Some(FencedInstanceId));
        assert_eq!(error(former.send(&former.join_request()).await.error_code), Some(FencedInstanceId));
        assert_eq!(former.leave().await, Some(FencedInstanceId));

        // An operator removes it by its instance id.
        assert_eq!(former.peer().await.leave().await, None);
        assert_eq!(restarted.heartbeat().await, Some(UnknownMemberId));
    };
    futures::future::join_all((5..=9).map(check)).await;
}

#[tokio::test]
async fn a_member_that_outslept_its_session_cannot_commit_over_its_successor() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let mut successor = Member::of(&cluster, "").await;
    successor.settle().await;
    let mut zombie = Member { session_timeout_ms: 6_000, ..successor.peer().await };
    tokio::join!(successor.follow_rebalance(), zombie.settle());

    assert_eq!(successor.follow_rebalance().await.members.len(), 1);
    assert_eq!(successor.commit(&partition, 200).await, None);
    assert_eq!(zombie.commit(&partition, 100).await, Some(UnknownMemberId));
    assert_eq!(successor.committed(&cluster, &partition).await, Some(200));
}

#[tokio::test]
async fn what_could_not_be_stored_or_listed_is_refused() {
    let cluster = Cluster::start(1, &[NO_DELAY, "group.max.size=1"]).await;
    let mut member = Member::of(&cluster, "").await;
    let long = "x".repeat(32_768);
    let request = member.join_request();
    assert_eq!(error(member.send(&request.clone().with_group_id(text(&long))).await.error_code), Some(InvalidGroupId));
    let named = request.clone().with_group_instance_id(Some(text(&long)));
    assert_eq!(error(member.send(&named).await.error_code), Some(InvalidRequest));

    let joined = member.join().await;
    let mut sync = member.sync_request(&joined);
    sync.assignments[0].assignment = vec![0; 4 << 20].into();
    assert_eq!(error(member.send(&sync).await.error_code), Some(UnknownServerError));
    member.follow_rebalance().await;
    assert_eq!(error(member.send(&request).await.error_code), Some(GroupMaxSizeReached));
}
