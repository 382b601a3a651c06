//! Every advertised API works at every advertised version, and those are Kafka's.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::MemberIdRequired;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use logboom_client::{Connection, Member, NewTopic, text};

use crate::harness::*;

/// What Apache Kafka 4.4.0 advertises for the APIs that Logboom serves. Each is tested at every version.
const SERVED: &[(ApiKey, RangeInclusive<i16>)] = &[
    (ApiKey::Produce, 0..=13),
    (ApiKey::Fetch, 4..=18),
    (ApiKey::ListOffsets, 1..=11),
    (ApiKey::Metadata, 0..=13),
    (ApiKey::OffsetCommit, 2..=10),
    (ApiKey::OffsetFetch, 1..=10),
    (ApiKey::FindCoordinator, 0..=6),
    (ApiKey::JoinGroup, 0..=9),
    (ApiKey::Heartbeat, 0..=4),
    (ApiKey::LeaveGroup, 0..=5),
    (ApiKey::SyncGroup, 0..=5),
    (ApiKey::DescribeGroups, 0..=6),
    (ApiKey::ListGroups, 0..=5),
    (ApiKey::ApiVersions, 0..=5),
    (ApiKey::CreateTopics, 2..=7),
    (ApiKey::DeleteTopics, 1..=6),
    (ApiKey::DeleteRecords, 0..=2),
    (ApiKey::InitProducerId, 0..=5),
    (ApiKey::OffsetForLeaderEpoch, 2..=4),
    (ApiKey::WriteTxnMarkers, 1..=2),
    (ApiKey::AddPartitionsToTxn, 0..=5),
    (ApiKey::AddOffsetsToTxn, 0..=4),
    (ApiKey::EndTxn, 0..=5),
    (ApiKey::TxnOffsetCommit, 0..=6),
    (ApiKey::DescribeConfigs, 1..=4),
    (ApiKey::AlterConfigs, 0..=2),
    (ApiKey::DescribeLogDirs, 1..=5),
    (ApiKey::CreatePartitions, 0..=3),
    (ApiKey::DeleteGroups, 0..=3),
    (ApiKey::ElectLeaders, 0..=2),
    (ApiKey::IncrementalAlterConfigs, 0..=1),
    (ApiKey::ListPartitionReassignments, 0..=0),
    (ApiKey::OffsetDelete, 0..=0),
    (ApiKey::DescribeQuorum, 0..=2),
    (ApiKey::UpdateFeatures, 0..=2),
    (ApiKey::DescribeCluster, 0..=2),
    (ApiKey::DescribeProducers, 0..=0),
    (ApiKey::ConsumerGroupHeartbeat, 0..=1),
    (ApiKey::ConsumerGroupDescribe, 0..=1),
    (ApiKey::DescribeTransactions, 0..=0),
    (ApiKey::ListTransactions, 0..=2),
    (ApiKey::ListConfigResources, 0..=1),
    (ApiKey::DescribeTopicPartitions, 0..=0),
];

pub fn versions<R: Request>(connection: &Connection) -> RangeInclusive<i16> {
    let versions = connection.versions::<R>().unwrap();
    versions.min..=versions.max
}

/// Sends one request at each of its versions.
pub async fn at_each_version<R: Request>(
    connection: &Connection,
    request: &R,
    mut check: impl FnMut(i16, R::Response),
) {
    for version in versions::<R>(connection) {
        let reply = connection.send_at(version, request).await;
        check(version, reply.unwrap_or_else(|error| panic!("API {} v{version}: {error}", R::KEY)));
    }
}

pub fn greeting() -> ApiVersionsRequest {
    ApiVersionsRequest::default().with_client_software_name(text("test")).with_client_software_version(text("1"))
}

#[tokio::test]
async fn the_ranges_are_kafkas() {
    let cluster = Cluster::lone().await;
    at_each_version(&cluster.connect().await, &greeting(), |version, reply| {
        assert_eq!(reply.error_code, 0);
        for (key, range) in SERVED.iter().cloned() {
            let advertised = reply.api_keys.iter().find(|api| api.api_key == key as i16);
            assert_eq!(advertised.map(|api| api.min_version..=api.max_version), Some(range), "{key:?} in v{version}");
        }
        if version >= 3 {
            assert!(reply.finalized_features_epoch >= 0);
            assert!(reply.finalized_features.iter().any(|feature| &*feature.name == "metadata.version"));
        }
        // Older clients cannot parse a minimum of zero.
        assert!(version >= 4 || reply.supported_features.iter().all(|feature| feature.min_version > 0));
    })
    .await;
}

#[tokio::test]
async fn what_is_not_built_is_not_advertised() {
    let cluster = Cluster::start(1, &[]).await;
    let reply = cluster.connect().await.send(&greeting()).await.unwrap();
    assert_eq!(reply.api_keys.len(), SERVED.len(), "{:?}", reply.api_keys);
    let unbuilt = ["kraft.version", "share.version", "streams.version"];
    assert!(!reply.finalized_features.iter().any(|feature| unbuilt.contains(&&*feature.name)));
}

#[tokio::test]
async fn records() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let connection = &partition.connection;
    let mut end = 0;
    at_each_version(connection, &partition.produce_request(batch(&["a"])), |version, reply| {
        let topic = &reply.responses[0];
        assert!(if version < 13 { *topic.name == *partition.name.topic } else { topic.topic_id == partition.topic_id });
        let written = &topic.partition_responses[0];
        assert_eq!((written.error_code, written.base_offset, written.log_append_time_ms), (0, end, -1));
        assert_eq!(written.log_start_offset, if version < 5 { -1 } else { 0 });
        end += 1;
    })
    .await;
    at_each_version(connection, &partition.fetch_request(0), |version, reply| {
        let topic = &reply.responses[0];
        assert!(if version < 13 {
            *topic.topic == *partition.name.topic
        } else {
            topic.topic_id == partition.topic_id
        });
        let read = &topic.partitions[0];
        assert_eq!((records_in(read).len() as i64, read.high_watermark, read.last_stable_offset), (end, end, end));
        assert_eq!((read.log_start_offset, read.preferred_read_replica.0), (if version < 5 { -1 } else { 0 }, -1));
    })
    .await;
    at_each_version(connection, &partition.list_offsets_request(-1), |version, reply| {
        let found = &reply.topics[0].partitions[0];
        assert_eq!((found.error_code, found.offset, found.timestamp), (0, end, -1));
        assert_eq!(found.leader_epoch, if version < 4 { -1 } else { partition.leader_epoch });
    })
    .await;
    at_each_version(connection, &partition.epoch_request(partition.leader_epoch), |_, reply| {
        let found = &reply.topics[0].partitions[0];
        assert_eq!((found.error_code, found.leader_epoch, found.end_offset), (0, partition.leader_epoch, end));
    })
    .await;
    let mut last_id = init_producer_id(&cluster.client()).await.unwrap().producer_id;
    at_each_version(connection, &InitProducerIdRequest::default().with_transactional_id(None), |_, reply| {
        assert_eq!((reply.error_code, reply.producer_epoch), (0, 0));
        assert!(reply.producer_id.0 > last_id);
        last_id = reply.producer_id.0;
    })
    .await;
}

#[tokio::test]
async fn descriptions() {
    let cluster = Cluster::lone().await;
    let Partition { name, topic_id, connection, .. } = cluster.topic(|topic| topic).await;
    let port = i32::from(connection.address().port);
    at_each_version(&connection, &metadata_request(&[&name.topic]), |version, reply| {
        assert_eq!((reply.brokers[0].node_id.0, reply.brokers[0].port), (1, port));
        assert_eq!((reply.controller_id.0 == 1, reply.cluster_id.is_some()), (version >= 1, version >= 2));
        let topic = &reply.topics[0];
        assert_eq!((topic.error_code, topic.topic_id == topic_id), (0, version >= 10));
        let partition = &topic.partitions[0];
        assert_eq!(
            (partition.leader_id.0, ids(&partition.replica_nodes), ids(&partition.isr_nodes)),
            (1, vec![1], vec![1])
        );
        assert_eq!(partition.leader_epoch >= 0, version >= 7);
    })
    .await;
    at_each_version(&connection, &DescribeClusterRequest::default(), |_, reply| {
        assert_eq!((reply.error_code, reply.controller_id.0, reply.brokers[0].port), (0, 1, port));
    })
    .await;
    at_each_version(&connection, &describe_quorum(), |_, reply| {
        let quorum = &reply.topics[0].partitions[0];
        assert_eq!(
            (reply.error_code, quorum.error_code, quorum.leader_id.0, quorum.current_voters.len()),
            (0, 0, 1, 1)
        );
    })
    .await;
    at_each_version(&connection, &crate::topics::describe_partitions(&[&name.topic]), |_, reply| {
        assert_eq!((reply.topics[0].topic_id, reply.topics[0].partitions[0].leader_id.0), (topic_id, 1));
    })
    .await;
    at_each_version(&connection, &ListPartitionReassignmentsRequest::default(), |_, reply| {
        assert_eq!((reply.error_code, reply.topics), (0, vec![]));
    })
    .await;
}

#[tokio::test]
async fn topics() {
    let cluster = Cluster::lone().await;
    let connection = cluster.connect().await;
    let timeout = PATIENCE.as_millis() as i32;
    let name = |version: i16| format!("{}-{version}", test_name());
    for version in versions::<CreateTopicsRequest>(&connection) {
        let topic = NewTopic::new(&name(version - 1)).partitions(2).replicas(1).config("retention.ms", "123456789");
        let request = CreateTopicsRequest::default().with_topics(vec![(&topic).into()]).with_timeout_ms(timeout);
        let created = connection.send_at(version, &request).await.unwrap().topics.remove(0);
        assert_eq!((created.error_code, created.topic_id.is_nil()), (0, version < 7));
        if version >= 5 {
            assert_eq!((created.num_partitions, created.replication_factor), (2, 1));
            let retention =
                created.configs.unwrap().into_iter().find(|config| &*config.name == "retention.ms").unwrap();
            assert_eq!((retention.value, retention.config_source), (Some(text("123456789")), 1));
        }
    }
    for version in versions::<CreatePartitionsRequest>(&connection) {
        let request = crate::topics::grow(&name(1), 3 + i32::from(version), None);
        assert_eq!(connection.send_at(version, &request).await.unwrap().results[0].error_code, 0);
    }
    for version in versions::<DeleteTopicsRequest>(&connection) {
        let mut request = DeleteTopicsRequest::default().with_timeout_ms(timeout);
        match version {
            ..6 => request.topic_names.push(text(&name(version))),
            _ => request
                .topics
                .push(delete_topics_request::DeleteTopicState::default().with_name(Some(text(&name(version))))),
        }
        let deleted = connection.send_at(version, &request).await.unwrap().responses.remove(0);
        assert_eq!((deleted.error_code, deleted.name), (0, Some(text(&name(version)))));
    }
}

#[tokio::test]
async fn configs() {
    use crate::configs::{Operation, alter, describe, replace};
    let cluster = Cluster::lone().await;
    let Partition { name, connection, .. } = cluster.topic(|topic| topic.config("retention.ms", "1000000")).await;
    at_each_version(&connection, &describe(crate::configs::TOPIC, &name.topic), |version, mut reply| {
        let retention =
            reply.results.remove(0).configs.into_iter().find(|config| &*config.name == "retention.ms").unwrap();
        let long = if version >= 3 { 5 } else { 0 };
        assert_eq!((retention.value, retention.config_source, retention.config_type), (Some(text("1000000")), 1, long));
    })
    .await;
    let replacement = replace(&name.topic, "retention.ms", "2000000");
    at_each_version(&connection, &replacement, |_, reply| assert_eq!(reply.responses[0].error_code, 0)).await;
    let change = alter(&name.topic, "retention.ms", Operation::Set, "3000000");
    at_each_version(&connection, &change, |_, reply| assert_eq!(reply.responses[0].error_code, 0)).await;
}

#[tokio::test]
async fn committed_offsets() {
    use offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
    use offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics};
    let cluster = Cluster::lone().await;
    let Partition { name, topic_id, connection, .. } = cluster.topic(|topic| topic).await;
    let (client, group) = (cluster.client(), test_name());
    client.commit_offset(&Member::outside(&group), &name, 0).await.unwrap();

    for version in versions::<FindCoordinatorRequest>(&connection) {
        let request = match version {
            ..4 => FindCoordinatorRequest::default().with_key(text(&group)),
            _ => FindCoordinatorRequest::default().with_coordinator_keys(vec![text(&group)]),
        };
        let reply = connection.send_at(version, &request).await.unwrap();
        let found =
            reply.coordinators.first().map_or((reply.error_code, reply.node_id.0), |it| (it.error_code, it.node_id.0));
        assert_eq!(found, (0, 1));
    }
    for version in versions::<OffsetCommitRequest>(&connection) {
        let commit = OffsetCommitRequestPartition::default().with_committed_offset(version.into());
        let topic = OffsetCommitRequestTopic::default().with_name(text(&name.topic)).with_topic_id(topic_id);
        let request = OffsetCommitRequest::default()
            .with_group_id(text(&group))
            .with_topics(vec![topic.with_partitions(vec![commit])]);
        assert_eq!(connection.send_at(version, &request).await.unwrap().topics[0].partitions[0].error_code, 0);
        assert_eq!(client.committed_offset(&group, &name).await, Ok(Some(version.into())));
    }
    for version in versions::<OffsetFetchRequest>(&connection) {
        let committed = if version < 8 {
            let topic = OffsetFetchRequestTopic::default().with_name(text(&name.topic)).with_partition_indexes(vec![0]);
            let request = OffsetFetchRequest::default().with_group_id(text(&group)).with_topics(Some(vec![topic]));
            connection.send_at(version, &request).await.unwrap().topics[0].partitions[0].committed_offset
        } else {
            let topic = OffsetFetchRequestTopics::default().with_name(text(&name.topic)).with_topic_id(topic_id);
            let topics = Some(vec![topic.with_partition_indexes(vec![0])]);
            let wanted = OffsetFetchRequestGroup::default().with_group_id(text(&group)).with_topics(topics);
            let reply = connection.send_at(version, &OffsetFetchRequest::default().with_groups(vec![wanted])).await;
            reply.unwrap().groups[0].topics[0].partitions[0].committed_offset
        };
        assert_eq!(committed, 10, "v{version}");
    }
}

/// Each round takes a group through its life, with every request at the round's version or its own newest.
#[tokio::test]
async fn membership() {
    async fn send<R: Request>(connection: &Connection, round: i16, request: R) -> R::Response {
        connection.send_at(round.min(*versions::<R>(connection).end()), &request).await.unwrap()
    }
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let connection = &partition.connection;
    let round = async |round: i16| {
        let group: GroupId = text(&format!("{}-{round}", test_name()));
        cluster.client().committed_offset(&group, &partition.name).await.unwrap();
        let connection = &connect(connection.address()).await;
        let mut join = JoinGroupRequest::default()
            .with_group_id(group.clone())
            .with_session_timeout_ms(60_000)
            .with_rebalance_timeout_ms(60_000)
            .with_protocol_type(text("test"))
            .with_protocols(vec![join_group_request::JoinGroupRequestProtocol::default().with_name(text("only"))]);
        if round >= 4 {
            let first = send(connection, round, join.clone()).await;
            assert_eq!(error(first.error_code), Some(MemberIdRequired));
            join.member_id = first.member_id;
        }
        let JoinGroupResponse { error_code, member_id, leader, generation_id, .. } =
            send(connection, round, join).await;
        assert_eq!((error_code, &leader), (0, &member_id));

        let share = sync_group_request::SyncGroupRequestAssignment::default()
            .with_member_id(leader)
            .with_assignment("all".into());
        let sync = SyncGroupRequest::default()
            .with_group_id(group.clone())
            .with_member_id(member_id.clone())
            .with_protocol_type(Some(text("test")))
            .with_protocol_name(Some(text("only")));
        let synced =
            send(connection, round, sync.with_generation_id(generation_id).with_assignments(vec![share])).await;
        assert_eq!((synced.error_code, synced.assignment), (0, "all".into()));

        let beat = HeartbeatRequest::default().with_group_id(group.clone()).with_member_id(member_id.clone());
        assert_eq!(send(connection, round, beat.with_generation_id(generation_id)).await.error_code, 0);
        let described =
            send(connection, round, DescribeGroupsRequest::default().with_groups(vec![group.clone()])).await;
        assert_eq!((&*described.groups[0].group_state, described.groups[0].members.len()), ("Stable", 1));
        let listed = send(connection, round, ListGroupsRequest::default()).await;
        assert!(listed.groups.iter().any(|listed| listed.group_id == group));

        let mut leave = LeaveGroupRequest::default().with_group_id(group.clone());
        match round {
            ..3 => leave.member_id = member_id,
            _ => leave.members.push(leave_group_request::MemberIdentity::default().with_member_id(member_id)),
        }
        assert_eq!(send(connection, round, leave).await.error_code, 0);
        let deleted = send(connection, round, DeleteGroupsRequest::default().with_groups_names(vec![group])).await;
        assert_eq!(deleted.results[0].error_code, 0);
    };
    // Together, since a new group waits a while for more members.
    futures::future::join_all(versions::<JoinGroupRequest>(connection).map(round)).await;
}
