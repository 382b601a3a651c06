//! DeleteRecords.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use logboom_client::text;

use super::elections::{UNCLEAN, elect, only_a_lagging_replica_is_left};
use super::files;
use crate::harness::*;
use crate::replication::brokers_and_a_controller;
use crate::versions::at_each_version;

fn request(topic: &str, index: i32, offset: i64) -> DeleteRecordsRequest {
    let partition = DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset);
    let topic = DeleteRecordsTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
    DeleteRecordsRequest::default().with_timeout_ms(PATIENCE.as_millis() as i32).with_topics(vec![topic])
}

pub async fn delete(partition: &Partition, offset: i64) -> Result<i64, ResponseError> {
    let request = request(&partition.name.topic, partition.name.index, offset);
    let reply = partition.connection.send(&request).await.unwrap().topics.remove(0).partitions.remove(0);
    error(reply.error_code).map_or(Ok(reply.low_watermark), Err)
}

#[tokio::test]
async fn the_start_moves_into_a_batch_and_never_back() {
    let cluster = Cluster::lone().await;
    let (partition, then) = (cluster.topic(|topic| topic).await, now());
    partition.write(stamped(&[then, then + 1, then + 2, then + 3])).await;
    at_each_version(&partition.connection, &request(&partition.name.topic, 0, 2), |_, reply| {
        let deleted = &reply.topics[0].partitions[0];
        assert_eq!((deleted.error_code, deleted.low_watermark), (0, 2));
    })
    .await;
    assert_eq!(delete(&partition, 1).await, Ok(2));
    assert_eq!((partition.start_offset().await, partition.list_offset(then).await.offset), (2, 2));
    assert_eq!(error(partition.fetch(1).await.error_code), Some(OffsetOutOfRange));
    let fetched = partition.fetch(2).await;
    assert_eq!((fetched.log_start_offset, records_in(&fetched).len()), (2, 4), "the batch stays whole");

    assert_eq!(delete(&partition, -1).await, Ok(4));
    let written = partition.produce(batch(&["next"])).await;
    assert_eq!((written.base_offset, written.log_start_offset), (4, 4));
    assert_eq!(values_in(&partition.fetch(4).await), ["next"]);
}

#[tokio::test]
async fn a_bad_deletion_gets_kafkas_code() {
    let cluster = Cluster::lone().await;
    let mut partition = cluster.topic(|topic| topic).await;
    partition.write(batch(&["a"])).await;
    for offset in [2, -2] {
        assert_eq!(delete(&partition, offset).await, Err(OffsetOutOfRange));
    }
    partition.name.index = 9;
    assert_eq!(delete(&partition, 0).await, Err(UnknownTopicOrPartition));
    for (policy, expected) in [("compact", Err(PolicyViolation)), ("compact,delete", Ok(0))] {
        let topic = logboom_client::NewTopic::new(&format!("{}-{}", test_name(), policy.len()));
        assert_eq!(delete(&cluster.create(topic.config("cleanup.policy", policy)).await, 0).await, expected);
    }
}

#[tokio::test]
async fn a_deletion_holds_on_a_replica_that_was_down_and_frees_its_disk() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let partition = cluster.topic(|topic| topic.partition_on(&[1, 3, 2]).config("segment.bytes", "1048576")).await;
    for _ in 0..2 {
        partition.write(bulky(700_000)).await;
    }
    partition.write(batch(&["gone", "kept"])).await;
    assert_eq!(delete(&partition.through(cluster.node(2).connect().await), 3).await, Err(NotLeaderOrFollower));
    cluster.node(3).kill().await;
    assert_eq!(delete(&partition, 3).await, Ok(3));

    cluster.node(3).start();
    cluster.is_in_sync(&partition.name, 3).await;
    cluster.node(1).kill().await;
    cluster.partition_becomes(&partition.name, "is led by 3", |state| state.leader_id.0 == 3).await;
    let partition = cluster.partition(&partition.name.topic, 0).await;
    assert_eq!(partition.start_offset().await, 3);
    assert_eq!(error(partition.fetch(2).await.error_code), Some(OffsetOutOfRange));
    for node in &cluster.nodes[1..] {
        let is_freed = || !files(node, &partition, "").iter().any(|name| name.starts_with(&"0".repeat(20)));
        eventually("the first segment is gone", async || is_freed().then_some(())).await;
    }

    cluster.node(1).start();
    cluster.kill_all().await;
    cluster.start_all().await;
    assert_eq!(cluster.partition(&partition.name.topic, 0).await.start_offset().await, 3);
}

#[tokio::test]
async fn an_unclean_leader_does_not_reuse_deleted_offsets() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let before = only_a_lagging_replica_is_left(&mut cluster, Some(3)).await;
    assert_eq!(elect(&cluster.node(3).connect().await, UNCLEAN, &before.name).await, None);
    let partition = cluster.partition(&before.name.topic, 0).await;
    assert_eq!((partition.start_offset().await, partition.write(batch(&["new"])).await), (3, 3));

    cluster.node(1).start();
    cluster.is_in_sync(&partition.name, 2).await;
    cluster.node(3).stop().await;
    assert_eq!(values_in(&cluster.partition(&before.name.topic, 0).await.fetch(3).await), ["new"]);
}
