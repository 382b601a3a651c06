//! Framing, ordering, and requests that make no sense.

use bytes::Buf;
use kafka_protocol::ResponseError::UnsupportedVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse, CreateTopicsRequest};
use kafka_protocol::protocol::Decodable;
use logboom_client::NewTopic;
use logboom_client::env::Random;

use crate::harness::*;

#[tokio::test]
async fn a_senseless_request_costs_only_its_own_connection() {
    let cluster = Cluster::lone().await;
    let bystander = cluster.topic(|topic| topic).await;
    let metadata = unframed(1, 9, &metadata_request(&["cut-short"]));
    let cases = [
        ("a negative size", vec![0xff; 8]),
        ("a size beyond the limit", i32::MAX.to_be_bytes().to_vec()),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("an empty frame", frame(&[])),
        ("half a header", frame(&[0, 3, 0])),
        ("an unknown API", frame(&bare_header(9999, 0))),
        ("an API that only ZooKeeper clusters had", frame(&bare_header(4, 0))),
        ("a version from the future", frame(&bare_header(ApiKey::Metadata as i16, 999))),
        ("a version that was removed", frame(&bare_header(ApiKey::Fetch as i16, 3))),
        ("Produce v2, which is advertised and not served", frame(&bare_header(ApiKey::Produce as i16, 2))),
        ("a body cut short", frame(&metadata[..metadata.len() - 8])),
        ("an array longer than the frame", frame(&[bare_header(3, 1), i32::MAX.to_be_bytes().to_vec()].concat())),
    ];
    for (case, bytes) in cases {
        let mut socket = Socket::open(bystander.connection.address()).await;
        socket.write(&bytes).await;
        assert_eq!(socket.read().await, None, "{case} got an answer");
        bystander.write(batch(&[case])).await;
    }
}

#[tokio::test]
async fn a_request_above_the_configured_limit_is_cut_off() {
    let cluster = Cluster::start(1, &["socket.request.max.bytes=100000"]).await;
    let partition = cluster.topic(|topic| topic).await;
    let offender = partition.reconnect().await;
    assert!(offender.connection.send(&offender.produce_request(bulky(100_000))).await.is_err());
    assert_eq!(partition.write(bulky(99_000)).await, 0);
}

#[tokio::test]
async fn damaged_requests_never_bring_the_node_down() {
    let cluster = Cluster::start(1, &["auto.create.topics.enable=false"]).await;
    let partition = cluster.topic(|topic| topic).await;
    partition.write(batch(&["a", "b"])).await;
    let new_topic = (&NewTopic::new("fuzzed").partition_on(&[1]).config("retention.ms", "1000")).into();
    let originals = [
        unframed(1, 8, &partition.produce_request(batch(&["c", "d"]))),
        unframed(1, 13, &partition.produce_request(Codec::Lz4.compress(&batch(&["e"])))),
        unframed(1, 11, &partition.fetch_request(0)),
        unframed(1, 18, &partition.fetch_request(1)),
        unframed(1, 5, &partition.list_offsets_request(0)),
        unframed(1, 4, &partition.epoch_request(0)),
        unframed(1, 12, &metadata_request(&[&partition.name.topic])),
        unframed(1, 4, &CreateTopicsRequest::default().with_topics(vec![new_topic]).with_validate_only(true)),
    ];
    let random = Random::seeded(1);
    for original in originals {
        // Past the key, so that no damage turns a request into one that deletes.
        for at in 2..original.len() {
            let mut damaged = original.clone();
            damaged[at] = [0x00, 0x7f, 0x80, 0xff][random.next::<u8>() as usize % 4];
            let mut socket = Socket::open(partition.connection.address()).await;
            socket.write(&frame(&damaged)).await;
            socket.finish().await;
            while socket.read().await.is_some() {}
        }
    }
    let offset = partition.write(batch(&["after"])).await;
    assert_eq!(values_in(&partition.fetch(offset).await), ["after"]);
}

#[tokio::test]
async fn requests_may_arrive_a_byte_at_a_time_without_a_client_id_or_a_greeting() {
    let cluster = Cluster::lone().await;
    let mut socket = Socket::open(cluster.connect().await.address()).await;
    let requests = [unframed(1, 0, &metadata_request(&[])), unframed(2, 12, &metadata_request(&[]))];
    for byte in requests.iter().flat_map(|request| frame(request)) {
        socket.write(&[byte]).await;
    }
    assert_eq!(socket.read().await.unwrap().get_i32(), 1);
    assert_eq!(socket.read().await.unwrap().get_i32(), 2);
}

#[tokio::test]
async fn api_versions_from_the_future_is_answered_in_the_oldest_layout() {
    let cluster = Cluster::lone().await;
    let mut socket = Socket::open(cluster.connect().await.address()).await;
    let no_tagged_fields = vec![0];
    socket.write(&frame(&[bare_header(ApiKey::ApiVersions as i16, 99), no_tagged_fields].concat())).await;
    let mut reply = socket.read().await.unwrap();
    assert_eq!(reply.get_i32(), 7);
    let refusal = ApiVersionsResponse::decode(&mut reply, 0).unwrap();
    assert_eq!(error(refusal.error_code), Some(UnsupportedVersion));
    assert!(refusal.api_keys.iter().any(|api| api.api_key == ApiKey::ApiVersions as i16 && api.max_version == 5));
    assert!(reply.is_empty());

    socket.write(&frame(&unframed(8, 0, &ApiVersionsRequest::default()))).await;
    assert_eq!(socket.read().await.unwrap().get_i32(), 8);
}

#[tokio::test]
async fn a_quick_reply_waits_behind_a_parked_one() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let mut socket = Socket::open(partition.connection.address()).await;
    let parked = unframed(1, 12, &partition.fetch_request(0).with_max_wait_ms(200));
    let quick = unframed(2, 0, &ApiVersionsRequest::default());
    socket.write(&[frame(&parked), frame(&quick)].concat()).await;
    assert_eq!(socket.read().await.unwrap().get_i32(), 1);
    assert_eq!(socket.read().await.unwrap().get_i32(), 2);
}

#[tokio::test]
async fn nonsense_on_the_peer_port_costs_only_its_own_connection() {
    let cluster = Cluster::start(3, &[]).await;
    let partition = cluster.topic(|topic| topic).await;
    for node in &cluster.nodes {
        for bytes in [vec![0xff; 256], vec![0; 256], frame(&unframed(1, 0, &ApiVersionsRequest::default()))] {
            let mut socket = Socket::open(&node.peer_port.address()).await;
            socket.write(&bytes).await;
            socket.finish().await;
            while socket.read().await.is_some() {}
        }
    }
    assert_eq!(cluster.write(&partition.name, &["still here"]).await, 0);
}

#[tokio::test]
async fn a_client_that_closes_its_side_still_gets_its_reply() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let mut socket = Socket::open(partition.connection.address()).await;
    socket.write(&frame(&unframed(7, 12, &partition.fetch_request(0).with_min_bytes(1).with_max_wait_ms(50)))).await;
    socket.finish().await;
    assert_eq!(socket.read().await.unwrap().get_i32(), 7);
    assert_eq!(socket.read().await, None);
}

#[tokio::test]
async fn a_connection_past_the_limit_is_closed_until_another_ends() {
    let cluster = Cluster::start(1, &["max.connections=3"]).await;
    let admitted = async || {
        let mut socket = Socket::open(&cluster.addresses()[0]).await;
        socket.write(&frame(&unframed(1, 0, &metadata_request(&[])))).await;
        socket.read().await.map(|_| socket)
    };
    let mut open = Vec::new();
    for _ in 0..3 {
        open.push(eventually("a client is admitted", admitted).await);
    }
    assert!(admitted().await.is_none());
    open.pop();
    eventually("its place is free again", admitted).await;
}
