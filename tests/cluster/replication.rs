//! The ISR, the high watermark, catching up, and who leads.

use kafka_protocol::ResponseError::*;
use logboom::chaos::workload::records;
use logboom_client::NewTopic;
use rustix::process::Signal;

use crate::harness::*;

/// Three brokers, and a controller that is none of them, so that any of them can fail without an election.
pub async fn brokers_and_a_controller(settings: &[&str]) -> (Cluster, Node) {
    let mut cluster = Cluster::plan(1..=3, settings);
    let mut controller = Node::new(9);
    let voters = controller.as_peer();
    controller.start_from_file(&format!(
        "node.id=9\nprocess.roles=controller\ncontroller.quorum.voters={voters}\ncontroller.listener.names=CONTROLLER\n\
         listeners=CONTROLLER://{}\n{}",
        controller.peer_port.address(),
        settings.join("\n"),
    ));
    cluster.nodes.iter_mut().for_each(|node| node.peers = Some(voters.clone()));
    cluster.start_all().await;
    (cluster, controller)
}

pub fn led_by_one(topic: NewTopic) -> NewTopic {
    topic.partition_on(&[1, 2, 3])
}

#[tokio::test]
async fn a_follower_sends_clients_to_the_leader() {
    let cluster = Cluster::start(3, &[]).await;
    let partition = cluster.topic(|topic| topic.partition_on(&[1, 2])).await;
    // Node 3 has no replica at all.
    for node in &cluster.nodes[1..] {
        let elsewhere = partition.through(node.connect().await);
        let reply = elsewhere.connection.send(&elsewhere.produce_request(batch(&["a"]))).await.unwrap();
        let refused = &reply.responses[0].partition_responses[0];
        assert_eq!((error(refused.error_code), refused.base_offset), (Some(NotLeaderOrFollower), -1));
        assert_eq!(
            (refused.current_leader.leader_id.0, refused.current_leader.leader_epoch),
            (1, partition.leader_epoch)
        );
        assert_eq!(reply.node_endpoints[0].port, i32::from(partition.connection.address().port));
        assert_eq!(error(elsewhere.list_offset(-1).await.error_code), Some(NotLeaderOrFollower));
        // From version 11 on, a follower is allowed to serve.
        let fetched = elsewhere.connection.send_at(10, &elsewhere.fetch_request(0)).await.unwrap();
        assert_eq!(error(fetched.responses[0].partitions[0].error_code), Some(NotLeaderOrFollower));
    }
}

#[tokio::test]
async fn a_silent_follower_leaves_the_isr_and_returns_when_it_has_caught_up() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let partition = cluster.topic(led_by_one).await;
    partition.write(batch(&["with three"])).await;
    cluster.node(3).process().signal(Signal::STOP);
    partition.write(batch(&["with two"])).await;
    let state = metadata(&partition.connection, &[&partition.name.topic]).await.topics.remove(0).partitions.remove(0);
    assert!(!ids(&state.isr_nodes).contains(&3), "the write was acknowledged while node 3 was still in the ISR");
    // More than the socket can hold for it.
    for _ in 0..20 {
        partition.write(bulky(900_000)).await;
    }
    cluster.node(3).process().signal(Signal::CONT);
    cluster.is_in_sync(&partition.name, 3).await;
    assert_eq!(cluster.stop_and_read_replicas(&partition.name).await.len(), 22);
}

#[tokio::test]
async fn below_min_isr_nothing_is_acknowledged_to_all_or_shown_to_readers() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let partition = cluster.topic(led_by_one).await;
    partition.write(batch(&["safe"])).await;
    cluster.node(2).kill().await;
    cluster.node(3).kill().await;
    cluster.is_in_sync(&partition.name, 1).await;

    let refused = partition.produce(batch(&["refused"])).await;
    assert_eq!((error(refused.error_code), refused.base_offset), (Some(NotEnoughReplicas), -1));
    let alone = partition.send_produce(&partition.produce_request(batch(&["alone"])).with_acks(1)).await;
    assert_eq!((error(alone.error_code), alone.base_offset), (None, 1));
    assert_eq!(values_in(&partition.fetch(0).await), ["safe"]);
    assert!(records_in(&partition.fetch(2).await).is_empty(), "the log's end is not out of range");
    assert_eq!(partition.end_offset().await, 1);

    cluster.node(2).start();
    cluster.write(&partition.name, &["safe again"]).await;
    assert_eq!(cluster.read(&partition.name).await, ["safe", "alone", "safe again"]);
}

#[tokio::test]
async fn a_write_that_loses_its_replicas_midway_is_not_acknowledged() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let partition = cluster.topic(led_by_one).await;
    cluster.node(2).process().signal(Signal::STOP);
    cluster.node(3).process().signal(Signal::STOP);
    let hasty = partition.send_produce(&partition.produce_request(batch(&["a"])).with_timeout_ms(50)).await;
    let patient = patiently("the write fails", partition.produce(batch(&["b"]))).await;
    for failed in [hasty, patient] {
        assert!(error(failed.error_code).is_some_and(|code| code.is_retriable()), "{failed:?}");
        assert_eq!(failed.base_offset, -1);
    }
}

#[tokio::test]
async fn min_isr_is_capped_at_the_number_of_replicas() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic.config("min.insync.replicas", "2")).await;
    assert_eq!(partition.write(batch(&["a"])).await, 0);
}

#[tokio::test]
async fn a_deposed_leader_cuts_off_what_it_alone_had() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let partition = cluster.topic(led_by_one).await;
    partition.write(batch(&["shared"])).await;
    // A clean stop leaves a replica eligible, if the ISR is too small without it.
    cluster.node(3).stop().await;
    cluster.node(2).stop().await;
    for _ in 0..3 {
        let alone = partition.send_produce(&partition.produce_request(batch(&["alone"])).with_acks(1)).await;
        assert_eq!(error(alone.error_code), None);
    }
    cluster.node(1).stop().await;

    cluster.node(2).start();
    cluster.node(3).start();
    assert_eq!(cluster.write(&partition.name, &["instead"]).await, 1);
    cluster.node(1).start();
    cluster.is_in_sync(&partition.name, 3).await;
    assert_eq!(cluster.stop_and_read_replicas(&partition.name).await, ["shared", "instead"]);
}

#[tokio::test]
async fn a_replica_that_missed_writes_never_leads() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let partition = cluster.topic(led_by_one).await;
    cluster.node(3).kill().await;
    partition.write(batch(&["missed by 3"])).await;
    cluster.node(1).kill().await;
    cluster.node(2).kill().await;
    cluster.node(3).start();
    let connection = cluster.node(3).connect().await;
    let leaderless = async || {
        let state = metadata(&connection, &[&partition.name.topic]).await.topics.remove(0).partitions.remove(0);
        assert_ne!(state.leader_id.0, 3);
        (state.leader_id.0 == -1).then_some(state)
    };
    let state = eventually("the partition has no leader", leaderless).await;
    assert_eq!((error(state.error_code), ids(&state.offline_replicas)), (Some(LeaderNotAvailable), vec![1, 2]));

    cluster.node(2).start();
    assert_eq!(cluster.read(&partition.name).await, ["missed by 3"]);
}

#[tokio::test]
async fn a_new_leader_recognizes_a_retry() {
    let mut cluster = Cluster::start(3, &[]).await;
    let partition = cluster.topic(led_by_one).await;
    let first = init_producer_id(&cluster.client()).await.unwrap();
    for number in 0..5 {
        partition.write(sequenced(first.after(number), &["once"])).await;
    }
    cluster.node(1).kill().await;
    let successor = cluster.partition(&partition.name.topic, 0).await;
    assert!(successor.leader_epoch > partition.leader_epoch);
    for number in 0..6 {
        assert_eq!(successor.write(sequenced(first.after(number), &["once"])).await, number as i64);
    }
    assert_eq!(successor.end_offset().await, 6);
}

#[tokio::test]
async fn leadership_returns_to_the_preferred_replica() {
    let mut cluster = Cluster::start(3, &["leader.imbalance.check.interval.seconds=1"]).await;
    let partition = cluster.topic(led_by_one).await.name;
    cluster.node(1).kill().await;
    cluster.write(&partition, &["while away"]).await;
    cluster.node(1).start();
    let successors_epoch = cluster.partition(&partition.topic, 0).await.leader_epoch;
    cluster
        .partition_becomes(&partition, "is led by 1", |it| it.leader_id.0 == 1 && it.leader_epoch >= successors_epoch)
        .await;
    assert_eq!(cluster.read(&partition).await, ["while away"]);
}

#[tokio::test]
async fn a_follower_that_retention_overtook_starts_afresh() {
    let mut cluster = Cluster::start(3, &["log.retention.check.interval.ms=50"]).await;
    let partition = cluster.topic(|topic| led_by_one(topic).config("retention.ms", "3600000")).await;
    cluster.node(2).stop().await;
    let producer = init_producer_id(&cluster.client()).await.unwrap();
    let old = records::encode(vec![records::record(1, "old"); 3], producer).unwrap();
    partition.write(old.clone()).await;
    eventually("the log is empty", async || (partition.start_offset().await == 3).then_some(())).await;
    partition.write(batch(&["new"])).await;

    cluster.node(2).start();
    cluster.is_in_sync(&partition.name, 3).await;
    cluster.node(1).stop().await;
    let successor = cluster.partition(&partition.name.topic, 0).await;
    assert_eq!(successor.connection.address(), &cluster.node(2).address());
    assert_eq!((successor.start_offset().await, values_in(&successor.fetch(3).await)), (3, vec!["new".to_owned()]));
    assert_eq!(successor.write(old).await, 0, "it was told of the producers whose records it never saw");
}

#[tokio::test]
async fn an_intact_isr_serves_without_a_controller() {
    let (cluster, mut controller) = brokers_and_a_controller(&[]).await;
    let partition = cluster.topic(led_by_one).await;
    controller.kill().await;
    // This lasts longer than any failure detector takes.
    partition.send_fetch(&partition.fetch_request(0).with_max_wait_ms(3000)).await;
    assert_eq!(partition.write(batch(&["a"])).await, 0);
    assert_eq!(cluster.read(&partition.name).await, ["a"]);
}

#[tokio::test]
async fn a_replica_emptied_of_all_but_its_identity_does_not_erase_the_others() {
    let mut cluster = Cluster::start(3, &[]).await;
    let partition = cluster.topic(led_by_one).await.name;
    cluster.write(&partition, &["a", "b"]).await;
    cluster.kill_all().await;
    let dir = cluster.node(1).data_dir();
    for name in files_under(&dir).keys().filter(|name| !name.contains("meta.prop") && !name.contains("__cluster")) {
        std::fs::remove_file(dir.join(name)).unwrap();
    }
    let _ = std::fs::remove_dir(dir.join(partition.to_string()));
    cluster.start_all().await;
    assert_eq!(cluster.write(&partition, &["c"]).await, 2);
    cluster.is_in_sync(&partition, 3).await;
    assert_eq!(cluster.stop_and_read_replicas(&partition).await, ["a", "b", "c"]);
}
