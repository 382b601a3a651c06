//! A node's metadata is damaged, old or out of reach, and its partitions come to no harm.

use std::fs;
use std::path::Path;

use logboom_client::{NewTopic, TopicPartition};
use rustix::process::Signal;

use crate::harness::*;

const IDENTITY: &str = "meta.properties";
const STORE: &str = "__cluster_metadata-0";
const STORE_HEAD: &str = "__cluster_metadata-0/quorum-state";

/// Node 3 is stopped. It alone has the partition, so no peer can make up for a loss.
async fn with_sole_replica() -> (Cluster, TopicPartition) {
    let mut cluster = Cluster::start(3, &[]).await;
    let partition = cluster.topic(|topic| topic.partition_on(&[3])).await.name;
    cluster.write(&partition, &["precious"]).await;
    cluster.node(3).stop().await;
    (cluster, partition)
}

fn flip_bit(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let near_end = bytes.len() - 3;
    bytes[near_end] ^= 1;
    fs::write(path, bytes).unwrap();
}

fn replace_text(path: &Path, from: &str, to: &str) {
    fs::write(path, fs::read_to_string(path).unwrap().replace(from, to)).unwrap();
}

async fn assert_serves_after_each(damages: &[fn(&Path)]) {
    let (mut cluster, partition) = with_sole_replica().await;
    for damage in damages {
        damage(&cluster.node(3).data_dir());
        cluster.node(3).start();
        assert_eq!(cluster.read(&partition).await, ["precious"]);
        let identity = fs::read_to_string(cluster.node(3).data_dir().join(IDENTITY)).unwrap();
        assert!(identity.contains("node.id=3\n"), "{identity}");
        cluster.node(3).stop().await;
    }
}

#[tokio::test]
async fn a_damaged_or_missing_identity_is_rebuilt() {
    assert_serves_after_each(&[
        |dir| replace_text(&dir.join(IDENTITY), "node.id=3", "node.id=2"),
        |dir| replace_text(&dir.join(IDENTITY), "format=1", "format=3"),
        |dir| fs::write(dir.join(IDENTITY), "").unwrap(),
        |dir| fs::remove_file(dir.join(IDENTITY)).unwrap(),
        |dir| [IDENTITY, STORE_HEAD].iter().for_each(|name| flip_bit(&dir.join(name))),
        |dir| fs::remove_file(dir.join(IDENTITY)).and(fs::remove_dir_all(dir.join(STORE))).unwrap(),
    ])
    .await;
}

#[tokio::test]
async fn a_damaged_or_missing_metadata_store_does_not_make_partitions_look_orphaned() {
    assert_serves_after_each(&[
        |dir| flip_bit(&dir.join(STORE).join("00000000000000000000.log")),
        |dir| fs::remove_dir_all(dir.join(STORE)).unwrap(),
    ])
    .await;
}

#[tokio::test]
async fn a_damaged_metadata_snapshot_does_not_make_partitions_look_orphaned() {
    let (mut cluster, partition) = with_sole_replica().await;
    cluster.node(3).start();
    cluster.has_brokers(3).await;
    // A repair leaves the topic in a snapshot, and nowhere else in the store.
    let node = cluster.node(3);
    flip_bit(&node.data_dir().join(STORE).join("00000000000000000000.log"));
    node.process().logs(&["rewrote", "metadata store"]).await;
    node.stop().await;
    flip_bit(&node.data_dir().join(STORE).join("snapshot"));
    node.start();
    node.process().logs(&["damaged", "cannot read snapshot"]).await;
    assert_eq!(cluster.read(&partition).await, ["precious"]);
}

#[tokio::test]
async fn a_lone_node_rewrites_its_identity_and_its_store_while_it_runs() {
    let mut cluster = Cluster::start(1, &[]).await;
    let partition = cluster.topic(|topic| topic).await.name;
    cluster.write(&partition, &["precious"]).await;
    let node = cluster.node(1);
    fs::remove_file(node.data_dir().join(IDENTITY)).unwrap();
    flip_bit(&node.data_dir().join(STORE_HEAD));
    node.process().logs(&["rewrote", IDENTITY]).await;
    node.process().logs(&["rewrote", "metadata store"]).await;
    node.kill().await;
    node.start();
    assert_eq!(cluster.read(&partition).await, ["precious"]);
}

#[tokio::test]
async fn a_directory_with_a_damaged_identity_is_neither_given_to_another_node_nor_made_a_new_cluster() {
    let mut cluster = Cluster::start(1, &[]).await;
    cluster.topic(|topic| topic).await.write(batch(&["precious"])).await;
    let node = cluster.node(1);
    node.stop().await;
    replace_text(&node.data_dir().join(IDENTITY), "node.id=1", "node.id=3");
    node.id = 3;
    assert!(Process::spawn(&mut node.command()).refusal().await.contains("belongs to node 1"));

    node.id = 1;
    fs::remove_dir_all(node.data_dir().join(STORE)).unwrap();
    let before = files_under(&node.data_dir());
    assert!(Process::spawn(&mut node.command()).refusal().await.contains("no peer to rebuild it from"));
    assert!(files_under(&node.data_dir()) == before);
}

#[tokio::test]
async fn another_clusters_directory_is_refused_even_with_a_damaged_identity() {
    let ((mut ours, _), (mut theirs, _)) = tokio::join!(with_sole_replica(), with_sole_replica());
    let dir = ours.node(3).data_dir();
    fs::remove_dir_all(&dir).unwrap();
    fs::rename(theirs.node(3).data_dir(), &dir).unwrap();
    flip_bit(&dir.join(IDENTITY));
    assert!(Process::spawn(&mut ours.node(3).command()).refusal().await.contains("belongs to cluster"));
}

#[tokio::test]
async fn replaying_the_removal_of_a_partition_that_has_since_come_back_deletes_nothing() {
    let (mut cluster, partition) = with_sole_replica().await;
    cluster.node(3).start();
    cluster.has_brokers(3).await;
    cluster.client().delete_topic(&partition.topic).await.unwrap();
    cluster.topic(|topic| topic.partition_on(&[3])).await.write(batch(&["back again"])).await;
    // First from its own log, and then from the controller's.
    for loses_store in [false, true] {
        cluster.node(3).kill().await;
        if loses_store {
            fs::remove_dir_all(cluster.node(3).data_dir().join(STORE)).unwrap();
        }
        cluster.node(3).start();
        assert_eq!(cluster.read(&partition).await, ["back again"]);
    }
}

/// Has the node's store go back to what it was before a topic was made and written to.
async fn write_and_restore_old_store(cluster: &mut Cluster, id: i32) -> TopicPartition {
    let store = cluster.node(id).data_dir().join(STORE);
    cluster.node(id).stop().await;
    let backup = files_under(&store);
    cluster.node(id).start();
    cluster.has_brokers(cluster.nodes.len()).await;
    let partition = cluster.topic(|topic| topic.partition_on(&[id])).await.name;
    cluster.write(&partition, &["precious"]).await;
    cluster.node(id).stop().await;
    fs::remove_dir_all(&store).and(fs::create_dir(&store)).unwrap();
    backup.iter().for_each(|(name, bytes)| fs::write(store.join(name), bytes).unwrap());
    cluster.node(id).start();
    partition
}

#[tokio::test]
async fn a_node_with_old_metadata_catches_up_before_it_judges_its_partitions() {
    let mut cluster = Cluster::start(3, &[]).await;
    let partition = write_and_restore_old_store(&mut cluster, 3).await;
    assert_eq!(cluster.read(&partition).await, ["precious"]);
}

#[tokio::test]
async fn a_partition_that_no_metadata_knows_is_set_aside_and_not_deleted() {
    let mut cluster = Cluster::start(1, &[]).await;
    write_and_restore_old_store(&mut cluster, 1).await;
    let dir = cluster.node(1).data_dir();
    let is_kept = |(name, bytes): (String, bytes::Bytes)| {
        name.contains("-stray/") && bytes.windows(8).any(|window| window == b"precious")
    };
    eventually("the log is set aside", async || files_under(&dir).into_iter().any(is_kept).then_some(())).await;
}

#[tokio::test]
async fn a_restarted_node_gives_clients_no_metadata_until_it_has_caught_up() {
    let (mut cluster, _) = with_sole_replica().await;
    cluster.create(NewTopic::new("missed").partition_on(&[1])).await;
    [1, 2].into_iter().for_each(|id| cluster.node(id).process().signal(Signal::STOP));
    cluster.node(3).start();
    cluster.node(3).process().logs(&["waiting for a controller"]).await;
    let address = cluster.node(3).address();
    let asked = async { metadata(&connect(&address).await, &["missed"]).await };
    let wake_the_quorum = async {
        cluster.node(3).process().logs(&["waiting to register"]).await;
        [1, 2].into_iter().for_each(|id| cluster.node(id).process().signal(Signal::CONT));
    };
    let (answer, ()) = tokio::join!(patiently("node 3 answers", asked), wake_the_quorum);
    assert_eq!(answer.topics[0].error_code, 0);
}

#[tokio::test]
async fn an_intact_isr_serves_while_most_voters_are_gone_and_all_recovers_when_they_return() {
    let mut cluster = Cluster::start(5, &[]).await;
    let partition = cluster.topic(|topic| topic.partition_on(&[1, 2])).await;
    for signal in [Signal::STOP, Signal::KILL] {
        (3..=5).for_each(|id| cluster.node(id).process().signal(signal));
        // This lasts longer than any failure detector takes.
        let end = partition.end_offset().await;
        partition.send_fetch(&partition.fetch_request(end).with_max_wait_ms(4000)).await;
        assert_eq!(partition.write(batch(&["without a quorum"])).await, end);
        assert_eq!(partition.fetch(end).await.high_watermark, end + 1);

        for node in &mut cluster.nodes[2..] {
            match signal {
                Signal::STOP => node.process().signal(Signal::CONT),
                _ => node.start(),
            }
        }
        cluster.quorum().await;
        cluster.has_brokers(5).await;
        // Its leader and follower were never fenced.
        let state = cluster.partition_becomes(&partition.name, "is described", |_| true).await;
        assert_eq!((state.leader_epoch, state.isr_nodes.len()), (partition.leader_epoch, 2));
    }
    cluster.create(NewTopic::new("afterwards").partition_on(&[3, 4, 5])).await.write(batch(&["a"])).await;
}
