//! Leaders, producers and topics that have been overtaken by events.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::InitProducerIdRequest;
use logboom_client::admin::{Admin, ConfigChange, Resource};
use rustix::process::Signal;

use crate::harness::*;
use crate::replication::{brokers_and_a_controller, led_by_one};
use logboom::chaos::workload::records::Sequence;

pub async fn set(cluster: &Cluster, partition: &Partition, name: &str, value: &str) {
    let change = (name.to_owned(), ConfigChange::Set(value.into()));
    let changes = [(Resource::Topic(partition.name.topic.clone()), vec![change])].into();
    Admin::from(cluster.client()).alter_configs(&changes).await.into_values().for_each(Result::unwrap);
}

#[tokio::test]
async fn a_deposed_leader_reports_no_old_end_and_calls_no_offset_out_of_range() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let old = cluster.topic(led_by_one).await;
    old.write(batch(&["a"])).await;
    let [lister, fetcher] = [old.reconnect().await, old.reconnect().await];
    cluster.node(1).process().signal(Signal::STOP);
    cluster.write(&old.name, &["b", "c"]).await;

    // These wait in its sockets, and so race the news that it was deposed.
    let listed = lister.connection.send(&lister.list_offsets_request(-1));
    let fetched = fetcher.connection.send(&fetcher.fetch_request(3));
    let written = old.connection.send(&old.produce_request(batch(&["stale"])));
    tokio::task::yield_now().await;
    cluster.node(1).process().signal(Signal::CONT);
    let (listed, fetched, written) = futures::future::try_join3(listed, fetched, written).await.unwrap();
    let (listed, written) = (&listed.topics[0].partitions[0], &written.responses[0].partition_responses[0]);
    let codes = [listed.error_code, fetched.responses[0].partitions[0].error_code, written.error_code];
    assert_eq!((codes.map(error), listed.offset, written.base_offset), ([Some(NotLeaderOrFollower); 3], -1, -1));
    cluster.is_in_sync(&old.name, 3).await;
    assert_eq!(cluster.stop_and_read_replicas(&old.name).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn the_end_of_an_idle_partition_does_not_go_back_when_its_leader_restarts() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let partition = cluster.topic(led_by_one).await;
    partition.write(batch(&["a", "b", "c"])).await;
    // No replica has yet saved that these are committed.
    cluster.kill_all().await;
    cluster.nodes.iter_mut().for_each(Node::start);
    let first_answer = eventually("a leader tells where the log ends", async || {
        for node in &cluster.nodes {
            let partition = partition.through(node.connect().await);
            assert_ne!(error(partition.fetch(3).await.error_code), Some(OffsetOutOfRange));
            let listed = partition.list_offset(-1).await;
            match error(listed.error_code) {
                None => return Some(listed.offset),
                Some(code) => assert!(code.is_retriable(), "{code}"),
            }
        }
        None
    });
    assert_eq!(first_answer.await, 3);
}

#[tokio::test]
async fn an_unclean_election_waits_to_be_asked_for_and_shows_readers_where_the_logs_part() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let old = cluster.topic(led_by_one).await;
    old.write(batch(&["kept"])).await;
    cluster.node(3).kill().await;
    old.write(batch(&["lost"])).await;
    cluster.node(2).kill().await;
    cluster.node(1).kill().await;
    cluster.node(3).start();
    cluster.partition_becomes(&old.name, "has no leader", |state| state.leader_id.0 == -1).await;

    set(&cluster, &old, "unclean.leader.election.enable", "true").await;
    let (alone, write) = (old.through(cluster.node(3).connect().await), old.produce_request(batch(&["x", "y"])));
    let write = write.with_acks(1);
    eventually("node 3 leads", async || (alone.send_produce(&write).await.error_code == 0).then_some(())).await;
    cluster.node(1).start();
    cluster.node(2).start();
    cluster.is_in_sync(&old.name, 3).await;
    let parting = cluster.partition(&old.name.topic, 0).await.end_of_epoch(old.leader_epoch).await;
    assert_eq!((parting.leader_epoch, parting.end_offset), (old.leader_epoch, 1));
    assert_eq!(cluster.stop_and_read_replicas(&old.name).await, ["kept", "x", "y"]);
}

#[tokio::test]
async fn pushes_and_positions_from_a_deleted_topic_do_not_pass_for_its_namesakes() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let old = cluster.topic(led_by_one).await;
    old.write(batch(&["old"])).await;
    let mut by_name = old.fetch_request(1).with_session_epoch(0);
    by_name.topics[0].partitions[0].current_leader_epoch = old.leader_epoch;
    let session = old.connection.send_at(12, &by_name).await.unwrap().session_id;
    cluster.node(3).process().signal(Signal::STOP);
    old.send_produce(&old.produce_request(batch(&["waits in a socket"])).with_acks(1)).await;

    cluster.client().delete_topic(&old.name.topic).await.unwrap();
    let new = cluster.topic(led_by_one).await;
    new.write(batch(&["x", "y", "z"])).await;
    cluster.node(3).process().signal(Signal::CONT);

    let next = by_name.with_session_id(session).with_session_epoch(1).with_topics(Vec::new());
    let fetched = old.connection.send_at(12, &next).await.unwrap();
    assert_eq!(error(fetched.responses[0].partitions[0].error_code), Some(FencedLeaderEpoch));
    assert_eq!(new.end_of_epoch(old.leader_epoch).await.end_offset, 0, "a consumer that validates starts again");
    cluster.is_in_sync(&new.name, 3).await;
    assert_eq!(cluster.stop_and_read_replicas(&new.name).await, ["x", "y", "z"]);
}

#[tokio::test]
async fn a_forgotten_producer_goes_on_at_its_next_sequence_number() {
    let settings = ["producer.id.expiration.ms=200", "log.retention.check.interval.ms=50"];
    let cluster = Cluster::start(1, &settings).await;
    let partition = cluster.topic(|topic| topic).await;
    let idle = init_producer_id(&cluster.client()).await.unwrap();
    let witness = init_producer_id(&cluster.client()).await.unwrap();
    partition.write(sequenced(idle, &["a", "b"])).await;
    // Once a later producer's retry is no longer recognized, this one has been forgotten too.
    let retry = sequenced(witness, &["witness"]);
    eventually("both are forgotten", async || (partition.write(retry.clone()).await > 2).then_some(())).await;

    assert_eq!(partition.write(sequenced(idle.after(2), &["c"])).await, 4);
}

#[tokio::test]
async fn a_producer_at_the_last_epoch_gets_a_new_id_however_often_it_asks() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let first = init_producer_id(&cluster.client()).await.unwrap();
    let worn = Sequence { producer_epoch: i16::MAX - 1, ..first };
    partition.write(sequenced(worn, &["a"])).await;
    let bump = InitProducerIdRequest::default().with_transactional_id(None);
    let bump = bump.with_producer_id(worn.producer_id.into()).with_producer_epoch(worn.producer_epoch);
    for offset in 1..=2 {
        let given = partition.connection.send(&bump).await.unwrap();
        assert_eq!((error(given.error_code), given.producer_epoch), (None, 0));
        let fresh = Sequence { producer_id: given.producer_id.0, ..first };
        assert_eq!(partition.write(sequenced(fresh, &["b"])).await, offset);
    }
}

#[tokio::test]
async fn a_follower_copies_what_its_leader_accepted_under_looser_rules() {
    let (mut cluster, _controller) = brokers_and_a_controller(&[]).await;
    let partition = cluster.topic(led_by_one).await;
    cluster.node(3).stop().await;
    partition.write(bulky(5000)).await;
    set(&cluster, &partition, "max.message.bytes", "1000").await;
    assert_eq!(error(partition.produce(bulky(5000)).await.error_code), Some(MessageTooLarge));

    cluster.node(1).kill().await;
    cluster.node(1).start();
    cluster.node(3).start();
    cluster.is_in_sync(&partition.name, 3).await;
    assert_eq!(cluster.stop_and_read_replicas(&partition.name).await.len(), 1);
}
