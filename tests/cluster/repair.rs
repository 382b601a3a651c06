//! Damaged files, and what the nodes do about them on their own.

use std::path::PathBuf;

use kafka_protocol::ResponseError::KafkaStorageError;
use logboom_client::TopicPartition;

use crate::harness::*;

const VALUES: [&str; 3] = ["first", "second", "third"];
const BUSY_SCRUB: &str = "log.scrub.interval.ms=50";

/// A stopped cluster whose nodes all hold a batch for each of `VALUES`.
async fn written(size: i32, settings: &[&str]) -> (Cluster, TopicPartition) {
    let mut cluster = Cluster::start(size, settings).await;
    let partition = cluster.topic(|topic| topic.partition_on(&Vec::from_iter(1..=size))).await.name;
    for value in VALUES {
        cluster.write(&partition, &[value]).await;
    }
    for node in &mut cluster.nodes {
        node.stop().await;
    }
    (cluster, partition)
}

fn segment(node: &Node, partition: &TopicPartition) -> PathBuf {
    node.data_dir().join(partition.to_string()).join("00000000000000000000.log")
}

fn rot(node: &Node, partition: &TopicPartition, value: &str) {
    let mut bytes = std::fs::read(segment(node, partition)).unwrap();
    let at = bytes.windows(value.len()).position(|window| window == value.as_bytes()).unwrap();
    bytes[at] ^= 1;
    std::fs::write(segment(node, partition), bytes).unwrap();
}

#[tokio::test]
async fn replicas_that_have_rotted_in_different_places_mend_one_another() {
    let (mut cluster, partition) = written(3, &[BUSY_SCRUB]).await;
    cluster.nodes.iter().zip(VALUES).for_each(|(node, value)| rot(node, &partition, value));
    cluster.start_all().await;
    for (offset, node) in cluster.nodes.iter_mut().enumerate() {
        node.process().logs(&[&format!("offsets {offset} to {offset} of {partition} are repaired")]).await;
    }
    assert_eq!(cluster.stop_and_read_replicas(&partition).await, VALUES);
}

#[tokio::test]
async fn a_reader_that_meets_rot_before_the_scrub_does_only_waits() {
    let (mut cluster, partition) = written(3, &[]).await;
    cluster.nodes.iter().zip(VALUES).for_each(|(node, value)| rot(node, &partition, value));
    cluster.start_all().await;
    assert_eq!(cluster.read(&partition).await, VALUES);
}

#[tokio::test]
async fn a_missing_or_emptied_segment_is_rebuilt_from_the_others() {
    let (mut cluster, partition) = written(3, &[]).await;
    std::fs::remove_file(segment(cluster.node(1), &partition)).unwrap();
    // Node 3 is the last that led.
    std::fs::write(segment(cluster.node(3), &partition), "").unwrap();
    cluster.start_all().await;
    assert_eq!(cluster.write(&partition, &["fourth"]).await, 3);
    cluster.node(3).process().logs(&["offsets 0 to 2", "are repaired"]).await;
    cluster.is_in_sync(&partition, 3).await;
    assert_eq!(cluster.stop_and_read_replicas(&partition).await, ["first", "second", "third", "fourth"]);
}

#[tokio::test]
async fn a_node_whose_checkpoint_has_rotted_or_whose_directory_was_wiped_catches_up() {
    let (mut cluster, partition) = written(3, &[]).await;
    std::fs::write(cluster.node(1).data_dir().join("checkpoint"), "rot").unwrap();
    std::fs::remove_dir_all(cluster.node(2).data_dir()).unwrap();
    cluster.start_all().await;
    cluster.is_in_sync(&partition, 3).await;
    assert_eq!(cluster.stop_and_read_replicas(&partition).await, VALUES);
}

#[tokio::test]
async fn with_no_good_copy_left_the_node_names_the_offsets_and_serves_the_rest() {
    let (mut cluster, name) = written(2, &[]).await;
    cluster.nodes.iter().for_each(|node| rot(node, &name, "second"));
    cluster.start_all().await;
    let partition = cluster.partition(&name.topic, 0).await;
    assert_eq!(values_in(&partition.fetch(2).await), ["third"]);
    let refused = partition.fetch(1).await;
    assert_eq!((error(refused.error_code), refused.records.unwrap().len()), (Some(KafkaStorageError), 0));
    assert_eq!(values_in(&partition.fetch(0).await), ["first"]);
    for node in &mut cluster.nodes {
        node.process().logs(&[&format!("offsets 1 to 1 of {name} are gone"), "seek to offset 2"]).await;
    }
}

#[tokio::test]
async fn of_two_replicas_that_both_lack_a_batch_the_one_that_lacks_least_leads() {
    let (mut cluster, name) = written(2, &[]).await;
    rot(cluster.node(1), &name, "first");
    // Node 2 is the last that led.
    std::fs::write(segment(cluster.node(2), &name), "").unwrap();
    cluster.start_all().await;
    cluster.node(2).process().logs(&["offsets 0 to 2", "broker 1 has lost fewer"]).await;
    eventually("the records that are left are served", async || {
        let fetched = cluster.partition(&name.topic, 0).await.fetch(1).await;
        (fetched.error_code == 0 && values_in(&fetched) == ["second", "third"]).then_some(())
    })
    .await;
}

#[tokio::test]
async fn when_every_replica_has_lost_its_files_the_partition_waits_and_says_why() {
    let (mut cluster, partition) = written(1, &[]).await;
    std::fs::remove_dir_all(cluster.node(1).data_dir().join(partition.to_string())).unwrap();
    cluster.start_all().await;
    let process = cluster.node(1).process();
    process.logs(&["has lost offsets 0 to 2"]).await;
    process.logs(&[&format!("{partition} is offline"), "unclean.leader.election.enable=true"]).await;
}
