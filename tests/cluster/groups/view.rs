use bytes::{BufMut, Bytes};
use logboom::chaos::workload::records::Record;
use logboom_raft::Slot;

use super::*;
use crate::harness::{PATIENCE, records_in};

async fn view_of(cluster: &Cluster, member: &Member) -> Partition {
    cluster.partition("__consumer_offsets", Slot::of(&member.group).0.into()).await
}

/// A string in Kafka's non-flexible encoding.
fn string(text: &str) -> Vec<u8> {
    [&(text.len() as i16).to_be_bytes(), text.as_bytes()].concat()
}

fn offset_key(member: &Member, partition: &Partition) -> Option<Bytes> {
    let index = partition.name.index.to_be_bytes().into();
    Some([vec![0, 1], string(&member.group), string(&partition.name.topic), index].concat().into())
}

fn group_key(member: &Member) -> Option<Bytes> {
    Some([vec![0, 2], string(&member.group)].concat().into())
}

/// The last record with this key.
async fn latest(view: &Partition, key: &Option<Bytes>) -> Record {
    records_in(&view.fetch(0).await).into_iter().rfind(|record| record.key == *key).unwrap()
}

/// Splits a value around the timestamp at `at`, which must be about the record's own.
fn around_timestamp(record: &Record, at: usize) -> (&[u8], &[u8]) {
    let (before, rest) = record.value.as_ref().unwrap().split_at(at);
    let (timestamp, after) = rest.split_first_chunk().unwrap();
    assert!(i64::from_be_bytes(*timestamp).abs_diff(record.timestamp) < PATIENCE.as_millis() as u64);
    (before, after)
}

#[tokio::test]
async fn a_generation_is_shown_in_kafkas_format() {
    let cluster = Cluster::lone().await;
    let mut member =
        Member { instance: Some(text("one")), session_timeout_ms: 45_000, ..Member::of(&cluster, "").await };
    member.settle().await;
    let client_id = member.describe().await.members.remove(0).client_id;

    let head = [vec![0, 3], string("consumer"), vec![0, 0, 0, 1], string("range"), string(&member.id)].concat();
    let mut members = vec![0, 0, 0, 1];
    members.extend([&member.id, "one", &client_id, "/127.0.0.1"].into_iter().flat_map(string));
    members.extend([120_000, 45_000].into_iter().flat_map(i32::to_be_bytes));
    for bytes in [SUBSCRIPTION, member.id.as_bytes()] {
        members.put_i32(bytes.len() as i32);
        members.put_slice(bytes);
    }
    let record = latest(&view_of(&cluster, &member).await, &group_key(&member)).await;
    assert_eq!(around_timestamp(&record, head.len()), (&*head, &*members));
}

#[tokio::test]
async fn a_deleted_group_leaves_tombstones() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let tool = Member::of(&cluster, "").await;
    assert_eq!((tool.commit(&partition, 1).await, tool.delete().await), (None, None));
    let view = view_of(&cluster, &tool).await;
    assert_eq!(latest(&view, &offset_key(&tool, &partition)).await.value, None);
    assert_eq!(latest(&view, &group_key(&tool)).await.value, None);
}

#[tokio::test]
async fn the_view_is_compacted_searchable_and_wakes_its_readers() {
    let cluster = Cluster::start(1, &[]).await;
    let (first, second) = (cluster.topic(|topic| topic.partitions(2)).await, cluster.partition(&test_name(), 1).await);
    let tool = Member::of(&cluster, "").await;
    for (partition, offset) in [(&first, 1), (&second, 2), (&first, 3), (&first, 4)] {
        assert_eq!(tool.commit(partition, offset).await, None);
    }
    let view = view_of(&cluster, &tool).await;
    assert_eq!((view.start_offset().await, view.end_offset().await), (0, 4));
    let records = records_in(&view.fetch(0).await);
    let keys: Vec<_> = records.iter().map(|record| (record.offset, record.key.clone())).collect();
    assert_eq!(keys, [(1, offset_key(&tool, &second)), (3, offset_key(&tool, &first))]);
    let value = b"\0\x03\0\0\0\0\0\0\0\x04\xff\xff\xff\xff\0\0";
    assert_eq!(around_timestamp(&records[1], value.len()), (&value[..], &[][..]));

    // A limit that no record fits still lets one through each time.
    for (from, expected) in [(0, 1), (2, 3)] {
        let records = records_in(&view.send_fetch(&view.fetch_request(from).with_max_bytes(1)).await);
        assert_eq!(records.iter().map(|record| record.offset).collect::<Vec<_>>(), [expected]);
    }
    assert_eq!(view.list_offset(0).await.offset, 1);
    assert_eq!(view.list_offset(records[1].timestamp + 1).await.offset, -1);
    assert_eq!(view.list_offset(-3).await.timestamp, records[1].timestamp);

    let waiting = view.fetch_request(4).with_max_wait_ms(PATIENCE.as_millis() as i32);
    let (woken, _) = tokio::join!(view.send_fetch(&waiting), tool.commit(&second, 5));
    assert_eq!(records_in(&woken)[0].offset, 4);
}

#[tokio::test]
async fn the_views_offsets_survive_a_failover() {
    let mut cluster = Cluster::start(3, &[]).await;
    let partition = cluster.topic(|topic| topic).await;
    let tool = Member::of(&cluster, "").await;
    assert_eq!((tool.commit(&partition, 1).await, tool.commit(&partition, 2).await), (None, None));
    let before = records_in(&view_of(&cluster, &tool).await.fetch(0).await);
    assert_eq!(before[0].offset, 1);
    let coordinator = tool.coordinator_id(&cluster);
    cluster.node(coordinator).kill().await;
    assert_eq!(records_in(&view_of(&cluster, &tool).await.fetch(0).await), before);
}
