//! Topic settings that shape batches and files.

use std::os::unix::fs::MetadataExt;

use kafka_protocol::ResponseError::InvalidRecord;
use logboom_client::NewTopic;

use super::delete_records::delete;
use super::{files, set};
use crate::configs::TOPIC;
use crate::harness::*;

#[tokio::test]
async fn a_higher_level_packs_tighter() {
    let cluster = Cluster::lone().await;
    let words = Vec::from_iter((0..20_000_u64).map(|count| format!("word {}", count * count % 977 % (count % 89 + 1))));
    let value = words.join(" ");
    for (codec, levels) in [("gzip", ["1", "9"]), ("lz4", ["9", "17"]), ("zstd", ["-5", "15"])] {
        let topic = NewTopic::new(&format!("{}-{codec}", test_name())).config("compression.type", codec);
        let (partition, mut sizes) = (cluster.create(topic).await, Vec::new());
        for level in levels {
            let (topic, key) = ((TOPIC, &*partition.name.topic), format!("compression.{codec}.level"));
            set(&partition.connection, topic, &key, level).await;
            let mut stored = bytes_in(&partition.fetch(partition.write(batch(&[&value])).await).await);
            sizes.push(stored.len());
            let records = logboom_storage::Batch::split(&mut stored).unwrap().open().unwrap();
            assert_eq!(records.iter().next().unwrap().value, Some(value.as_bytes()));
        }
        assert!(sizes[1] < sizes[0] && sizes[0] < value.len(), "{codec}: {sizes:?}");
    }
}

#[tokio::test]
async fn a_record_that_inflates_past_the_limit_is_refused_and_the_connection_stays() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic.config("max.decompressed.message.bytes", "1000")).await;
    // Its other fields take 7 bytes.
    let (fits, too_long) = ("x".repeat(993), "x".repeat(994));
    for codec in Codec::ALL {
        for bad in [batch(&[&fits, &too_long]), bulky(500_000)] {
            assert_eq!(error(partition.produce(codec.compress(&bad)).await.error_code), Some(InvalidRecord));
        }
        partition.write(codec.compress(&batch(&[&fits, &fits]))).await;
    }
    assert_eq!(partition.write(bulky(2000)).await, 10, "the limit is only for what is compressed");
}

#[tokio::test]
async fn a_full_index_and_jitter_each_end_a_segment_early() {
    let cluster = Cluster::start(1, &[]).await;
    let indexed = NewTopic::new("indexed").config("index.interval.bytes", "0").config("segment.index.bytes", "24");
    let jittered = NewTopic::new("jittered").config("segment.ms", "1000").config("segment.jitter.ms", "1000");
    for topic in [indexed, jittered] {
        let (partition, then) = (cluster.create(topic).await, now());
        for step in 0..=10 {
            partition.write(stamped(&[then + 100 * step])).await;
        }
        eventually("a second segment begins", async || files(&cluster.nodes[0], &partition, ".log").get(1).cloned())
            .await;
    }
}

#[tokio::test]
async fn a_deleted_segment_stays_for_its_delay() {
    let cluster = Cluster::start(1, &[]).await;
    let partition = cluster.topic(|topic| topic.config("file.delete.delay.ms", "3000")).await;
    partition.write(batch(&["a"])).await;
    assert_eq!(delete(&partition, 1).await, Ok(1));
    let waiting = || files(&cluster.nodes[0], &partition, ".log.deleted");
    eventually("the segment is marked", async || waiting().pop()).await;
    eventually("the segment is removed", async || waiting().is_empty().then_some(())).await;
}

#[tokio::test]
async fn a_preallocated_segment_holds_its_space_until_the_next_begins() {
    let mut cluster = Cluster::start(1, &[]).await;
    let shape = |topic: NewTopic| topic.config("preallocate", "true").config("segment.bytes", "2000000");
    let (partition, then) = (cluster.topic(|topic| shape(topic).config("segment.ms", "10")).await, now());
    for timestamp in [then, then + 100] {
        partition.write(stamped(&[timestamp])).await;
    }
    let node = cluster.node(1);
    node.stop().await;
    let disk = rustix::fs::statvfs(node.data_dir()).unwrap();
    let has_room = disk.f_bavail > disk.f_blocks / 5;
    let is_reserved = |name: &String| {
        let file = node.data_dir().join(partition.name.to_string()).join(name).metadata().unwrap();
        assert!(file.len() < 100, "the length is that of the records");
        file.blocks() * 512 >= 2_000_000
    };
    assert_eq!(Vec::from_iter(files(node, &partition, ".log").iter().map(is_reserved)), [false, has_room]);
}
