//! Consumers that read from a follower in their own rack.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_response::PartitionData;
use logboom_client::text;
use rustix::process::Signal;

use crate::fetch::FOREVER_MS;
use crate::harness::*;
use crate::replication::led_by_one;

/// Nodes 1 to 3 in racks `r1` to `r3`, and a partition that node 1 leads, which has "a" in it.
async fn three_racks() -> (Cluster, Partition) {
    let selector = "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let mut cluster = Cluster::plan(1..=3, &[selector]);
    cluster.nodes.iter_mut().for_each(|node| node.settings.push(format!("broker.rack=r{}", node.id)));
    cluster.start_all().await;
    let partition = cluster.topic(led_by_one).await;
    partition.write(batch(&["a"])).await;
    (cluster, partition)
}

fn from_rack(partition: &Partition, rack: &str, offset: i64) -> FetchRequest {
    partition.fetch_request(offset).with_rack_id(text(rack)).with_max_wait_ms(FOREVER_MS)
}

async fn fetch(partition: &Partition, rack: &str, offset: i64) -> PartitionData {
    patiently("the fetch is answered", partition.send_fetch(&from_rack(partition, rack, offset))).await
}

/// Follows the leader's advice, as a consumer in rack `r2` does, until node 2 has served "a".
async fn settle_on_two(cluster: &mut Cluster, leader: &Partition) -> Partition {
    let follower = leader.through(cluster.node(2).connect().await);
    eventually("node 2 serves its rack", async || {
        let advice = Some(fetch(leader, "r2", 0).await).filter(|advice| advice.preferred_read_replica == 2)?;
        assert_eq!((values_in(&advice).len(), advice.high_watermark), (0, 1));
        let fetched = fetch(&follower, "r2", 0).await;
        (fetched.error_code == 0).then(|| assert_eq!(values_in(&fetched), ["a"]))
    })
    .await;
    follower
}

#[tokio::test]
async fn a_consumer_is_sent_to_the_follower_in_its_rack_and_woken_there() {
    let (mut cluster, leader) = three_racks().await;
    let follower = settle_on_two(&mut cluster, &leader).await;
    for rack in ["r1", "unknown", ""] {
        let fetched = fetch(&leader, rack, 0).await;
        assert_eq!((fetched.preferred_read_replica.0, values_in(&fetched).len()), (-1, 1), "{rack}");
    }
    let poll = follower.connection.send(&from_rack(&follower, "r2", 1));
    leader.write(batch(&["b"])).await;
    let woken = patiently("the poll is woken", poll).await.unwrap().responses.remove(0).partitions.remove(0);
    assert_eq!((values_in(&woken), woken.high_watermark, woken.preferred_read_replica.0), (vec!["b".into()], 2, -1));
}

#[tokio::test]
async fn a_follower_leaves_it_to_the_leader_to_call_an_offset_out_of_range() {
    let (mut cluster, leader) = three_racks().await;
    let follower = settle_on_two(&mut cluster, &leader).await;
    for offset in [2, -1] {
        assert_eq!(error(fetch(&follower, "r2", offset).await.error_code), Some(NotLeaderOrFollower));
        assert_eq!(error(fetch(&leader, "r2", offset).await.error_code), Some(OffsetOutOfRange));
    }
    let mut ahead = from_rack(&follower, "r2", 0);
    ahead.topics[0].partitions[0].current_leader_epoch = leader.leader_epoch + 1;
    assert_eq!(error(follower.send_fetch(&ahead).await.error_code), Some(UnknownLeaderEpoch));
    let old = follower.connection.send_at(10, &follower.fetch_request(0)).await.unwrap();
    assert_eq!(error(old.responses[0].partitions[0].error_code), Some(NotLeaderOrFollower));
}

#[tokio::test]
async fn the_leader_serves_a_rack_whose_follower_is_gone() {
    let (mut cluster, leader) = three_racks().await;
    settle_on_two(&mut cluster, &leader).await;
    cluster.node(2).kill().await;
    cluster.is_in_sync(&leader.name, 2).await;
    let leader = cluster.partition(&leader.name.topic, 0).await;
    assert_eq!(values_in(&fetch(&leader, "r2", 0).await), ["a"]);
}

#[tokio::test]
async fn a_follower_that_is_cut_off_turns_an_idle_session_away() {
    let (mut cluster, leader) = three_racks().await;
    let follower = settle_on_two(&mut cluster, &leader).await;
    let opening = from_rack(&follower, "r2", 1).with_max_wait_ms(0).with_session_epoch(0);
    let session = follower.connection.send(&opening).await.unwrap().session_id;
    [1, 3].into_iter().for_each(|id| cluster.node(id).process().signal(Signal::STOP));
    let (idle, mut epoch) = (opening.with_session_id(session).with_topics(Vec::new()), 0);
    let refused = eventually("the follower says so", async || {
        epoch += 1;
        follower.connection.send(&idle.clone().with_session_epoch(epoch)).await.unwrap().responses.pop()
    });
    assert_eq!(error(refused.await.partitions[0].error_code), Some(NotLeaderOrFollower));
}
