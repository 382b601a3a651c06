//! Writing: acks, codecs, timestamps, idempotence and bad batches.

use bytes::Bytes;
use futures::future::join_all;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::records::TimestampType;
use logboom::chaos::workload::records::{self, Record, Sequence};
use logboom_client::{NewTopic, text};

use crate::harness::*;

#[tokio::test]
async fn records_come_back_as_they_were_sent() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let headers = [(text("trace"), Some("abc".into())), (text("null"), None), (text("empty"), Some(Bytes::new()))];
    let sent = vec![
        Record { key: Some("key".into()), headers: headers.into(), ..records::record(now(), "value") },
        Record { key: Some("tombstone".into()), value: None, ..records::record(now() - 5000, "") },
        Record { key: Some(Bytes::new()), ..records::record(now(), "") },
        records::record(now(), (0..=255).collect::<Vec<u8>>()),
    ];
    partition.write(records::encode(sent.clone(), Sequence::NONE).unwrap()).await;
    let contents = |records: Vec<Record>| records.into_iter().map(|it| (it.key, it.value, it.headers, it.timestamp));
    assert_eq!(Vec::from_iter(contents(records_in(&partition.fetch(0).await))), Vec::from_iter(contents(sent)));
}

#[tokio::test]
async fn pipelined_writes_keep_their_order_whatever_their_acks() {
    let cluster = Cluster::start(3, &[]).await;
    let partition = cluster.topic(|topic| topic).await;
    let values: Vec<_> = (0..300).map(|number| number.to_string()).collect();
    let mut replies = Vec::new();
    for ((offset, value), acks) in (0..).zip(&values).zip([0, 1, -1].into_iter().cycle()) {
        let request = partition.produce_request(batch(&[value])).with_acks(acks);
        match acks {
            0 => partition.connection.send_unanswered(&request).await.unwrap(),
            _ => replies.push((offset, partition.connection.send(&request))),
        }
    }
    for (offset, reply) in replies {
        assert_eq!(reply.await.unwrap().responses[0].partition_responses[0].base_offset, offset);
    }
    assert_eq!(cluster.read(&partition.name).await, values);
}

#[tokio::test]
async fn a_failed_write_without_acks_closes_the_connection() {
    let cluster = Cluster::lone().await;
    let mut partition = cluster.topic(|topic| topic).await;
    partition.name.index = 99;
    partition.connection.send_unanswered(&partition.produce_request(batch(&["lost"])).with_acks(0)).await.unwrap();
    eventually("the broker hangs up", async || partition.connection.is_closed().then_some(())).await;
}

#[tokio::test]
async fn acks_must_be_zero_one_or_all() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let written = partition.send_produce(&partition.produce_request(batch(&["a"])).with_acks(2)).await;
    assert_eq!((error(written.error_code), partition.end_offset().await), (Some(InvalidRequiredAcks), 0));
}

#[tokio::test]
async fn every_codec_is_stored_as_it_came_and_can_be_searched() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let start = now() - 1000;
    for (codec, at) in Codec::ALL.into_iter().zip((start..).step_by(10)) {
        let sent = codec.compress(&stamped(&[at, at + 1, at + 2]));
        let base = partition.write(sent.clone()).await;
        assert_eq!(bytes_in(&partition.fetch(base).await)[field::MAGIC..], sent[field::MAGIC..], "{codec:?}");
        assert_eq!(partition.list_offset(at + 1).await.offset, base + 1, "{codec:?}");
    }
}

#[tokio::test]
async fn a_topic_can_force_a_codec() {
    let cluster = Cluster::lone().await;
    let plain = cluster.topic(|topic| topic.config("compression.type", "uncompressed")).await;
    for codec in Codec::ALL {
        let base = plain.write(codec.compress(&batch(&["a", "b"]))).await;
        assert_eq!(values_in(&plain.fetch(base).await), ["a", "b"], "{codec:?}");
    }
    for (name, codec) in
        [("gzip", Codec::Gzip), ("snappy", Codec::FramedSnappy), ("lz4", Codec::Lz4), ("zstd", Codec::Zstd)]
    {
        let packed =
            cluster.create(NewTopic::new(&format!("{}-{name}", test_name())).config("compression.type", name)).await;
        packed.write(batch(&["c", "d"])).await;
        let stored = bytes_in(&packed.fetch(0).await);
        assert_eq!(stored[field::ATTRIBUTES..][..2], codec.number().to_be_bytes());
        let base = plain.write(stored).await;
        assert_eq!(values_in(&plain.fetch(base).await), ["c", "d"], "{name}");
    }
}

#[tokio::test]
async fn zstd_needs_version_seven() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let request = partition.produce_request(Codec::Zstd.compress(&batch(&["a"])));
    for (version, expected) in [(6, Some(UnsupportedCompressionType)), (7, None)] {
        let reply = partition.connection.send_at(version, &request).await.unwrap();
        assert_eq!(error(reply.responses[0].partition_responses[0].error_code), expected);
    }
}

#[tokio::test]
async fn the_broker_can_stamp_the_time_of_the_append() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic.config("message.timestamp.type", "LogAppendTime")).await;
    let before = now();
    let appended = partition.produce(stamped(&[1, 2])).await.log_append_time_ms;
    assert!((before..=now()).contains(&appended));
    let fetched = partition.fetch(0).await;
    assert_eq!(records_in(&fetched)[0].timestamp_type, TimestampType::LogAppend);
    assert_eq!(bytes_in(&fetched)[field::MAX_TIMESTAMP..][..8], appended.to_be_bytes());
    let found = partition.list_offset(before).await;
    assert_eq!((found.offset, found.timestamp), (0, appended));
}

#[tokio::test]
async fn header_fields_that_clients_get_wrong_are_put_right() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let latest = now();
    let careless = patched(&stamped(&[latest - 9, latest, latest - 5]), field::MAX_TIMESTAMP, &(-1_i64).to_be_bytes());
    partition.write(patched(&careless, field::LEADER_EPOCH, &77_i32.to_be_bytes())).await;
    let fetched = partition.fetch(0).await;
    assert_eq!(records_in(&fetched)[0].partition_leader_epoch, partition.leader_epoch);
    assert_eq!(bytes_in(&fetched)[field::MAX_TIMESTAMP..][..8], latest.to_be_bytes());
}

#[tokio::test]
async fn a_bad_batch_costs_only_its_own_partitions_reply() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic.partitions(2)).await;
    cluster.partition(&partition.name.topic, 1).await;
    let good = batch(&["a", "b"]);
    let int = |at, value: i32| patched(&good, at, &value.to_be_bytes());
    let attributes = |bits: i16| patched(&good, field::ATTRIBUTES, &bits.to_be_bytes());
    let mut flipped = good.to_vec();
    flipped[field::RECORDS + 6] ^= 1;
    let cases = [
        ("a wrong checksum", Some(flipped.into()), CorruptMessage),
        ("more records than it says", Some(int(field::RECORD_COUNT, 1)), InvalidRecord),
        ("fewer records than it says", Some(int(field::RECORD_COUNT, 3)), InvalidRecord),
        ("a wrong last offset", Some(int(field::LAST_OFFSET_DELTA, 5)), InvalidRecord),
        ("a base offset", Some(patched(&good, field::BASE_OFFSET, &5_i64.to_be_bytes())), InvalidRecord),
        ("a control batch", Some(attributes(0x20)), InvalidRecord),
        ("the old format", Some(patched(&good, field::MAGIC, &[1])), InvalidRecord),
        ("two batches", Some([&good[..], &good].concat().into()), InvalidRecord),
        ("a batch cut short", Some(good.slice(..good.len() - 1)), InvalidRecord),
        ("no batch", Some(Bytes::new()), InvalidRecord),
        ("a time two hours ahead", Some(stamped(&[now() + 7_200_000])), InvalidTimestamp),
        ("too many bytes", Some(bulky(1_100_000)), MessageTooLarge),
    ];
    for (round, (case, records, expected)) in (0..).zip(cases) {
        let mut request = partition.produce_request(batch(&[case]));
        let bad = PartitionProduceData::default().with_index(1).with_records(records);
        request.topic_data[0].partition_data.insert(0, bad);
        let mut replies = partition.connection.send(&request).await.unwrap().responses.remove(0).partition_responses;
        replies.sort_by_key(|reply| reply.index);
        let outcomes: Vec<_> = replies.iter().map(|reply| (error(reply.error_code), reply.base_offset)).collect();
        assert_eq!(outcomes, [(None, round), (Some(expected), -1)], "{case}");
    }
    assert_eq!(cluster.partition(&partition.name.topic, 1).await.end_offset().await, 0);
}

#[tokio::test]
async fn a_batch_that_cannot_be_opened_is_refused() {
    let cluster = Cluster::start(1, &[]).await;
    let partition = cluster.topic(|topic| topic).await;
    let plain = batch(&["not compressed at all"]);
    let with_codec = |batch: &[u8], codec: i16| patched(batch, field::ATTRIBUTES, &codec.to_be_bytes());
    let claims_four_gigabytes = [&plain[..field::RECORDS], &[0xff, 0xff, 0xff, 0xff, 0x0f, 0x00]].concat();
    for bad in (1..=7).map(|codec| with_codec(&plain, codec)).chain([with_codec(&claims_four_gigabytes, 2)]) {
        let refused = partition.produce(bad).await;
        assert!(refused.error_code > 0 && refused.error_message.is_some(), "{refused:?}");
    }
    let mut null = partition.produce_request(Bytes::new());
    null.topic_data[0].partition_data[0].records = None;
    assert!(partition.send_produce(&null).await.error_code > 0);
    assert_eq!(partition.write(plain).await, 0);
}

#[tokio::test]
async fn a_compacted_topic_names_the_record_that_lacks_a_key() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic.config("cleanup.policy", "compact")).await;
    let keyed = Record { key: Some("key".into()), ..records::record(now(), "a") };
    let refused =
        partition.produce(records::encode(vec![keyed, records::record(now(), "b")], Sequence::NONE).unwrap()).await;
    assert_eq!(error(refused.error_code), Some(InvalidRecord));
    assert_eq!(refused.record_errors.iter().map(|culprit| culprit.batch_index).collect::<Vec<_>>(), [1]);
}

#[tokio::test]
async fn the_last_five_batches_can_be_sent_again_and_a_gap_is_refused() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let first = init_producer_id(&cluster.client()).await.unwrap();
    let numbered = |number: usize| sequenced(first.after(2 * number), &["a", "b"]);
    for number in (0..6).chain(1..6) {
        assert_eq!(partition.write(numbered(number)).await, 2 * number as i64);
    }
    for number in [0, 7] {
        assert_eq!(error(partition.produce(numbered(number)).await.error_code), Some(OutOfOrderSequenceNumber));
    }
    assert_eq!(partition.end_offset().await, 12);
}

#[tokio::test]
async fn a_newer_producer_epoch_starts_at_zero_and_fences_the_older() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let old = init_producer_id(&cluster.client()).await.unwrap();
    let new = Sequence { producer_epoch: old.producer_epoch + 1, ..old };
    let steps = [
        (old, None),
        (new.after(1), Some(OutOfOrderSequenceNumber)),
        (new, None),
        (old.after(1), Some(InvalidProducerEpoch)),
    ];
    for (sequence, expected) in steps {
        assert_eq!(error(partition.produce(sequenced(sequence, &["a"])).await.error_code), expected, "{sequence:?}");
    }
}

#[tokio::test]
async fn a_second_batch_cannot_overtake_the_first_on_a_new_partition() {
    let cluster = Cluster::start(1, &[]).await;
    let partition = cluster.topic(|topic| topic).await;
    let first = init_producer_id(&cluster.client()).await.unwrap();
    let second = sequenced(first.after(1), &["second"]);
    assert_eq!(error(partition.produce(second.clone()).await.error_code), Some(OutOfOrderSequenceNumber));
    assert_eq!(partition.write(sequenced(first, &["first"])).await, 0);
    assert_eq!(partition.write(second).await, 1);
}

#[tokio::test]
async fn no_producer_id_is_given_out_twice() {
    let mut cluster = Cluster::start(3, &[]).await;
    let mut seen = std::collections::BTreeSet::new();
    for _ in 0..2 {
        let client = cluster.client();
        for sequence in join_all((0..30).map(|_| init_producer_id(&client))).await {
            assert!(seen.insert(sequence.unwrap().producer_id));
        }
        cluster.kill_all().await;
        cluster.start_all().await;
    }
}
