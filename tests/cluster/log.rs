//! What is on disk: segments, retention and recovery.

use kafka_protocol::ResponseError::OffsetOutOfRange;
use logboom::chaos::workload::records;
use logboom_client::NewTopic;

use crate::harness::*;

const EAGER_RETENTION: &str = "log.retention.check.interval.ms=50";
/// Three records this long fill the smallest segment that a topic may have.
const THIRD_OF_A_SEGMENT: usize = 340_000;

fn small_segments(topic: NewTopic) -> NewTopic {
    topic.config("segment.bytes", "1048576")
}

/// The base offsets of the segments that a node holds.
fn segments(node: &Node, partition: &Partition) -> Vec<i64> {
    node.replica(&partition.name).keys().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect()
}

async fn starts_at(partition: &Partition, offset: i64) {
    eventually(&format!("the log starts at {offset}"), async || {
        (partition.start_offset().await == offset).then_some(())
    })
    .await;
}

#[tokio::test]
async fn segments_roll_by_size_into_kafkas_files_and_are_searched_after_a_restart() {
    let mut cluster = Cluster::start(1, &[]).await;
    let partition = cluster.topic(small_segments).await;
    let t = now() - 1000;
    for offset in 0..7 {
        let record = records::record(t + 10 * offset, vec![b'x'; THIRD_OF_A_SEGMENT]);
        partition.write(records::encode(vec![record], records::Sequence::NONE).unwrap()).await;
    }
    let node = cluster.node(1);
    node.stop().await;
    assert_eq!(segments(node, &partition), [0, 3, 6]);
    let files = node.replica(&partition.name);
    for name in ["00000000000000000003.log", "00000000000000000003.index", "00000000000000000003.timeindex"] {
        assert!(files.contains_key(name), "{name} is not among {:?}", files.keys());
    }
    assert!(files["partition.metadata"].starts_with(b"version: 0\ntopic_id: "));
    assert_eq!(records::decode(files["00000000000000000003.log"].clone()).unwrap().len(), 3);

    node.start();
    let partition = cluster.partition(&partition.name.topic, 0).await;
    for offset in 0..7 {
        assert_eq!(records_in(&partition.fetch(offset).await)[0].offset, offset);
        assert_eq!(partition.list_offset(t + 10 * offset - 5).await.offset, offset);
    }
}

#[tokio::test]
async fn segments_roll_by_time() {
    let mut cluster = Cluster::start(1, &[]).await;
    let partition = cluster.topic(|topic| topic.config("segment.ms", "60000")).await;
    let t = now() - 600_000;
    for timestamp in [t, t + 1000, t + 120_000, t + 121_000] {
        partition.write(stamped(&[timestamp])).await;
    }
    cluster.node(1).stop().await;
    assert_eq!(segments(cluster.node(1), &partition), [0, 2]);
}

#[tokio::test]
async fn retention_by_size_drops_whole_segments_on_every_replica_for_good() {
    let mut cluster = Cluster::start(3, &[EAGER_RETENTION]).await;
    let partition = cluster.topic(|topic| small_segments(topic).config("retention.bytes", "1100000")).await;
    for _ in 0..10 {
        partition.write(bulky(THIRD_OF_A_SEGMENT)).await;
    }
    starts_at(&partition, 6).await;
    assert_eq!(error(partition.fetch(5).await.error_code), Some(OffsetOutOfRange));
    assert_eq!(partition.fetch(6).await.log_start_offset, 6);
    for node in &cluster.nodes {
        eventually("the old segments are gone", async || (segments(node, &partition) == [6, 9]).then_some(())).await;
    }
    cluster.kill_all().await;
    cluster.start_all().await;
    let partition = cluster.partition(&partition.name.topic, 0).await;
    assert_eq!((partition.start_offset().await, partition.end_offset().await), (6, 10));
}

#[tokio::test]
async fn retention_by_time_can_empty_a_log_without_losing_its_place_or_its_producers() {
    let mut cluster = Cluster::start(1, &[EAGER_RETENTION]).await;
    let partition = cluster.topic(|topic| topic.config("retention.ms", "3600000")).await;
    let kept = cluster.create(NewTopic::new("kept")).await;
    let producer = init_producer_id(&cluster.client()).await.unwrap();
    let old = records::encode(vec![records::record(now() - 7_200_000, "old"); 2], producer).unwrap();
    kept.write(old.clone()).await;
    partition.write(old.clone()).await;
    starts_at(&partition, 2).await;
    assert_eq!(kept.start_offset().await, 0);

    cluster.kill_all().await;
    cluster.start_all().await;
    let partition = cluster.partition(&partition.name.topic, 0).await;
    assert_eq!(partition.write(old).await, 0, "a retry is still recognized");
    assert_eq!(partition.write(sequenced(producer.after(2), &["new"])).await, 2);
}

#[tokio::test]
async fn a_killed_process_loses_nothing_whether_durable_or_buffered() {
    let mut cluster = Cluster::start(1, &["log.flush.before.ack=false"]).await;
    let buffered = cluster.create(NewTopic::new("buffered")).await.name;
    let durable = cluster.create(NewTopic::new("durable").config("flush.before.ack", "true")).await.name;
    let mut written = Vec::new();
    for value in ["a", "b", "c"] {
        written.push(value);
        for partition in [&buffered, &durable] {
            cluster.write(partition, &[value]).await;
        }
        cluster.kill_all().await;
        cluster.start_all().await;
        for partition in [&buffered, &durable] {
            assert_eq!(cluster.read(partition).await, written, "{partition}");
        }
    }
}

#[tokio::test]
async fn a_torn_tail_is_cut_off_and_missing_indexes_are_rebuilt() {
    let mut cluster = Cluster::start(1, &[]).await;
    let partition = cluster.topic(small_segments).await;
    for _ in 0..5 {
        partition.write(bulky(THIRD_OF_A_SEGMENT)).await;
    }
    let node = cluster.node(1);
    node.stop().await;
    let dir = node.data_dir().join(partition.name.to_string());
    for (name, bytes) in node.replica(&partition.name) {
        if name.ends_with("index") {
            std::fs::remove_file(dir.join(name)).unwrap();
        } else if name == "00000000000000000003.log" {
            std::fs::write(dir.join(name), [&bytes[..], &batch(&["torn"])[..40]].concat()).unwrap();
        }
    }
    node.start();
    let partition = cluster.partition(&partition.name.topic, 0).await;
    assert_eq!(partition.write(batch(&["whole"])).await, 5);
    for offset in 0..6 {
        assert_eq!(records_in(&partition.fetch(offset).await)[0].offset, offset);
    }
    assert_eq!(cluster.stop_and_read_replicas(&partition.name).await.len(), 6);
}
