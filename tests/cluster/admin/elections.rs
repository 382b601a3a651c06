//! ElectLeaders.

use std::cell::Cell;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::ElectLeadersRequest;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use logboom_client::{Connection, TopicPartition, text};

use super::delete_records::delete;
use crate::harness::*;
use crate::replication::{brokers_and_a_controller, led_by_one};
use crate::versions::at_each_version;

const PREFERRED: i8 = 0;
pub const UNCLEAN: i8 = 1;

fn request(kind: i8, partition: &TopicPartition) -> ElectLeadersRequest {
    let topic = TopicPartitions::default().with_topic(text(&partition.topic)).with_partitions(vec![partition.index]);
    ElectLeadersRequest::default().with_election_type(kind).with_topic_partitions(Some(vec![topic]))
}

pub async fn elect(connection: &Connection, kind: i8, partition: &TopicPartition) -> Option<ResponseError> {
    let reply = connection.send(&request(kind, partition)).await.unwrap();
    error(reply.replica_election_results[0].partition_result[0].error_code)
}

/// Node 3 has offset 0. Node 1 has 0 to 3, and is down.
pub async fn only_a_lagging_replica_is_left(cluster: &mut Cluster, delete_before: Option<i64>) -> Partition {
    let partition = cluster.topic(|topic| topic.partition_on(&[1, 3])).await;
    partition.write(batch(&["shared"])).await;
    cluster.node(3).stop().await;
    partition.write(batch(&["lost", "lost", "lost"])).await;
    if let Some(offset) = delete_before {
        assert_eq!(delete(&partition, offset).await, Ok(offset));
    }
    cluster.node(1).stop().await;
    let bystander = cluster.node(2).connect().await;
    assert_eq!(elect(&bystander, UNCLEAN, &partition.name).await, Some(EligibleLeadersNotAvailable));
    cluster.node(3).start();
    let returned = cluster.node(3).connect().await;
    assert_eq!(metadata(&returned, &[&partition.name.topic]).await.topics[0].partitions[0].leader_id.0, -1);
    partition
}

#[tokio::test]
async fn a_needless_election_gets_kafkas_code() {
    let cluster = Cluster::lone().await;
    let Partition { name, connection, .. } = cluster.topic(|topic| topic).await;
    at_each_version(&connection, &request(PREFERRED, &name), |_, reply| {
        assert_eq!(error(reply.replica_election_results[0].partition_result[0].error_code), Some(ElectionNotNeeded));
    })
    .await;
    assert_eq!(elect(&connection, UNCLEAN, &name).await, Some(ElectionNotNeeded));
    assert_eq!(elect(&connection, 7, &name).await, Some(InvalidRequest));
    for unknown in [TopicPartition::new(&name.topic, 5), TopicPartition::new("never-made", 0)] {
        assert_eq!(elect(&connection, PREFERRED, &unknown).await, Some(UnknownTopicOrPartition));
    }
    let all = connection.send(&ElectLeadersRequest::default().with_topic_partitions(None)).await.unwrap();
    assert!(all.replica_election_results.iter().all(|topic| topic.partition_result.is_empty()));
}

#[tokio::test]
async fn a_preferred_election_loses_no_write_that_only_the_leader_acknowledged() {
    let (mut cluster, _controller) = brokers_and_a_controller(&["auto.leader.rebalance.enable=false"]).await;
    let name = cluster.topic(led_by_one).await.name;
    cluster.node(1).stop().await;
    let (bystander, partition) = (cluster.node(3).connect().await, cluster.partition(&name.topic, 0).await);
    assert_eq!(elect(&bystander, PREFERRED, &name).await, Some(PreferredLeaderNotAvailable));
    cluster.node(1).start();
    cluster.is_in_sync(&name, 3).await;

    let acknowledged = Cell::new(0);
    let write = async {
        loop {
            let request = partition.produce_request(batch(&[&acknowledged.get().to_string()])).with_acks(1);
            match error(partition.send_produce(&request).await.error_code) {
                None => acknowledged.set(acknowledged.get() + 1),
                refusal => return assert_eq!(refusal, Some(NotLeaderOrFollower)),
            }
        }
    };
    let hold = async {
        eventually("writes are under way", async || (acknowledged.get() > 20).then_some(())).await;
        assert_eq!(elect(&bystander, PREFERRED, &name).await, None);
    };
    patiently("the old leader refuses writes", futures::future::join(write, hold)).await;
    assert_eq!(metadata(&bystander, &[&name.topic]).await.topics[0].partitions[0].leader_id.0, 1);
    assert_eq!(cluster.read(&name).await, Vec::from_iter((0..acknowledged.get()).map(|count: i32| count.to_string())));
}

#[tokio::test]
async fn an_unclean_election_waits_for_the_operator_and_consumers_can_tell_what_it_lost() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let before = only_a_lagging_replica_is_left(&mut cluster, None).await;
    let connection = cluster.node(2).connect().await;
    assert_eq!(elect(&connection, PREFERRED, &before.name).await, Some(PreferredLeaderNotAvailable));
    let all = ElectLeadersRequest::default().with_election_type(UNCLEAN).with_topic_partitions(None);
    let results = connection.send(&all).await.unwrap().replica_election_results;
    assert_eq!(Vec::from_iter(results.iter().flat_map(|it| &it.partition_result).map(|it| it.error_code)), [0]);

    let partition = cluster.partition(&before.name.topic, 0).await;
    partition.write(batch(&["new"; 5])).await;
    assert_eq!(partition.end_of_epoch(before.leader_epoch).await.end_offset, 1);
    cluster.node(3).process().logs(&["may have lost records"]).await;
}
