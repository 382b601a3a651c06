//! Forming a cluster: from flags, from Kafka's file, and with `logboom dev`.

use std::collections::BTreeSet;
use std::time::Instant;

use kafka_protocol::messages::DescribeClusterRequest;
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use logboom::chaos::workload::{prompt, write};
use logboom_client::env::Env;
use logboom_client::{Address, Client, Connection, NewTopic, Position, TopicPartition};
use rustix::process::{Signal, kill_process_group};
use tempfile::TempDir;

use crate::harness::*;

fn members(replicas: &[ReplicaState]) -> BTreeSet<i32> {
    replicas.iter().map(|replica| replica.replica_id.0).collect()
}

/// Has Metadata create a topic, writes to it with `acks=all`, and returns the record's offset.
async fn first_write(bootstrap: Vec<Address>) -> i64 {
    let client = Client::new(prompt(bootstrap));
    patiently("the first write is acknowledged", write(&client, &TopicPartition::new("first", 0), &["hello"]))
        .await
        .unwrap()
}

/// The brokers that Metadata lists to this connection.
async fn advertised(connection: &Connection) -> Vec<Address> {
    let brokers = metadata(connection, &[]).await.brokers;
    brokers.iter().map(|broker| Address::new(broker.host.as_str(), broker.port as u16)).collect()
}

#[tokio::test]
async fn three_nodes_take_a_write_from_nothing() {
    let mut cluster = Cluster::plan(1..=3, &[]);
    let began = Instant::now();
    cluster.nodes.iter_mut().for_each(Node::start);
    assert_eq!(first_write(cluster.addresses()).await, 0);
    println!("from nothing to the first acks=all write: {} ms", began.elapsed().as_millis());
    assert_eq!(cluster.client().describe_topic("first").await.unwrap().partitions[0].replica_nodes.len(), 3);
}

#[tokio::test]
async fn nodes_start_in_any_order_and_say_whom_they_wait_for() {
    let mut cluster = Cluster::plan([0, 4, 7], &[]);
    let [first_address, last_address] = [0, 4].map(|id| cluster.node(id).peer_port.address().to_string());
    cluster.node(7).start();
    cluster.node(7).process().logs(&["wait", &first_address]).await;
    // The client port is open already, and the answer comes when the cluster is there.
    let early = tokio::spawn({
        let address = cluster.node(7).address();
        async move { Connection::open(&Env::real(), &address).await.map(|_| ()) }
    });
    cluster.node(0).start();
    cluster.node(0).process().logs(&["wait", &last_address]).await;
    cluster.node(4).start();
    patiently("the early client is answered", early).await.unwrap().unwrap();
    cluster.has_brokers(3).await;
    assert_eq!(cluster.topic(|topic| topic.partition_on(&[0, 4, 7])).await.write(batch(&["led by node 0"])).await, 0);
}

#[tokio::test]
async fn every_node_describes_the_same_cluster() {
    let mut cluster = Cluster::start(5, &[]).await;
    let id = metadata(&cluster.connect().await, &[]).await.cluster_id.unwrap();
    assert_eq!(id.len(), 22);
    for node in &cluster.nodes {
        let connection = node.connect().await;
        let described = connection.send(&DescribeClusterRequest::default()).await.unwrap();
        assert_eq!((&described.cluster_id, described.brokers.len()), (&id, 5));
        assert!((1..=5).contains(&described.controller_id.0));
        assert_eq!(BTreeSet::from_iter(advertised(&connection).await), BTreeSet::from_iter(cluster.addresses()));
        let quorum = connection.send(&describe_quorum()).await.unwrap().topics.remove(0).partitions.remove(0);
        assert_eq!((quorum.error_code, members(&quorum.current_voters)), (0, (1..=5).collect()));
        assert!(quorum.high_watermark > 0);
    }

    // Five voters survive two failures.
    cluster.node(4).kill().await;
    cluster.node(5).kill().await;
    let connection = cluster.connect().await;
    eventually("the dead are no longer listed", async || (advertised(&connection).await.len() == 3).then_some(()))
        .await;
    let all = connection.send(&DescribeClusterRequest::default().with_include_fenced_brokers(true)).await.unwrap();
    let fenced: BTreeSet<_> = all.brokers.iter().filter(|broker| broker.is_fenced).map(|it| it.broker_id.0).collect();
    assert_eq!(fenced, [4, 5].into());
    assert!((1..=3).contains(&metadata(&connection, &[]).await.controller_id.0));
    cluster.topic(|topic| topic).await;
}

#[tokio::test]
async fn two_voters_work_and_warn_that_they_survive_no_failure() {
    let mut cluster = Cluster::start(2, &[]).await;
    cluster.node(1).process().logs(&["warn", "two voters"]).await;
    assert_eq!(first_write(cluster.addresses()).await, 0);
    assert_eq!(cluster.client().describe_topic("first").await.unwrap().partitions[0].replica_nodes.len(), 2);
}

#[tokio::test]
async fn a_node_outside_the_peer_list_joins_without_a_vote() {
    let mut cluster = Cluster::start(3, &[]).await;
    let mut newcomer = Node::new(4);
    newcomer.peers = cluster.nodes[0].peers.clone();
    newcomer.start();
    cluster.nodes.push(newcomer);
    cluster.has_brokers(4).await;
    let quorum = cluster.quorum().await;
    assert_eq!((members(&quorum.current_voters), members(&quorum.observers)), ([1, 2, 3].into(), [4].into()));
    assert_eq!(cluster.topic(|topic| topic.partition_on(&[4, 1])).await.write(batch(&["a"])).await, 0);
}

#[tokio::test]
async fn a_wiped_voter_gets_back_its_data_and_its_vote() {
    let mut cluster = Cluster::start(3, &[]).await;
    let cluster_id = metadata(&cluster.connect().await, &[]).await.cluster_id;
    let partition = cluster.topic(|topic| topic.partition_on(&[1, 2, 3])).await.name;
    cluster.write(&partition, &["before"]).await;
    // Node 1 is the one that founded the cluster, and must not found another.
    let store_of_node_1 = async |cluster: &Cluster| {
        let voters = cluster.quorum().await.current_voters;
        Vec::from_iter(voters.iter().filter(|voter| voter.replica_id.0 == 1).map(|voter| voter.replica_directory_id))
    };
    let old_store = store_of_node_1(&cluster).await;
    cluster.node(1).kill().await;
    std::fs::remove_dir_all(cluster.node(1).data_dir()).unwrap();
    cluster.node(1).start();
    assert_eq!(metadata(&cluster.connect().await, &[]).await.cluster_id, cluster_id);
    cluster.is_in_sync(&partition, 3).await;
    let replaced = async || Some(store_of_node_1(&cluster).await).filter(|new| new.len() == 1 && *new != old_store);
    eventually("the new node 1 has replaced the old as a voter", replaced).await;

    cluster.node(2).kill().await;
    cluster.create(NewTopic::new("needs-a-majority")).await;
    cluster.write(&partition, &["after"]).await;
    cluster.nodes.retain(|node| node.id != 2);
    assert_eq!(cluster.stop_and_read_replicas(&partition).await, ["before", "after"]);
}

#[tokio::test]
async fn a_file_shaped_like_the_one_kafka_ships_starts_a_lone_node() {
    let mut node = Node::new(1);
    let (port, peer_port) = (node.client_port.number, node.peer_port.number);
    let file = format!(
        "# Kafka's file also holds settings that mean nothing here.\n\
         process.roles=broker,controller\nnode.id=1\ncontroller.quorum.bootstrap.servers=localhost:{peer_port}\n\
         listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://:{peer_port}\ninter.broker.listener.name=PLAINTEXT\n\
         advertised.listeners=PLAINTEXT://localhost:{port},CONTROLLER://localhost:{peer_port}\n\
         controller.listener.names=CONTROLLER\n\
         listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL\n\
         num.network.threads=3\nnum.io.threads=8\nsocket.send.buffer.bytes=102400\nnum.partitions=1\n\
         offsets.topic.replication.factor=1\ntransaction.state.log.min.isr=1\nlog.retention.hours = 168\n"
    );
    node.settings.push("num.partitions=2".to_owned());
    node.start_from_file(&file);
    assert_eq!(advertised(&node.connect().await).await, [Address::new("localhost", port)]);
    assert_eq!(first_write(vec![node.address()]).await, 0);
    let topic = metadata(&node.connect().await, &["first"]).await.topics.remove(0);
    assert_eq!(topic.partitions.len(), 2, "an override wins over the file");
}

#[tokio::test]
async fn kafkas_files_start_voters_a_controller_and_a_broker() {
    let mut cluster = Cluster::plan(1..=3, &[]);
    let voters = cluster.nodes[0].peers.clone().unwrap();
    let seed = cluster.node(2).peer_port.address();
    cluster.nodes.push(Node::new(4));
    for node in &mut cluster.nodes {
        let (clients, peers) =
            (format!("PLAINTEXT://{}", node.address()), format!("CONTROLLER://{}", node.peer_port.address()));
        let (roles, listeners, quorum) = match node.id {
            1 => ("controller", peers, format!("voters={voters}")),
            4 => ("broker", clients, format!("bootstrap.servers={seed}")),
            _ => ("broker,controller", format!("{clients},{peers}"), format!("voters={voters}")),
        };
        node.start_from_file(&format!(
            "node.id={}\nprocess.roles={roles}\nlisteners={listeners}\ncontroller.quorum.{quorum}\n\
             controller.listener.names=CONTROLLER\n",
            node.id
        ));
    }
    let _controller = cluster.nodes.remove(0);
    cluster.has_brokers(3).await;
    assert_eq!(members(&cluster.quorum().await.current_voters), [1, 2, 3].into());
    let topic = cluster.topic(|topic| topic.partitions(3)).await.name.topic;
    for state in cluster.client().describe_topic(&topic).await.unwrap().partitions {
        assert_eq!(BTreeSet::from_iter(ids(&state.replica_nodes)), [2, 3, 4].into());
        assert_eq!(cluster.write(&TopicPartition::new(&topic, state.partition_index), &["a"]).await, 0);
    }
}

#[tokio::test]
async fn each_listener_advertises_its_own_addresses() {
    let mut node = Node::new(1);
    let (inside, outside) = (node.address(), Port::claim());
    // Some machines have no IPv6, not even on loopback.
    let host = if std::net::UdpSocket::bind("[::1]:0").is_ok() { "::1" } else { "127.0.0.1" };
    let bound = Address::new(host, outside.number);
    node.start_from_file(&format!(
        "node.id=1\nlisteners=INSIDE://{inside},OUTSIDE://{bound}\ninter.broker.listener.name=INSIDE\n\
         advertised.listeners=INSIDE://{inside},OUTSIDE://[2001:db8::1]:443\n\
         listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT\n"
    ));
    assert_eq!(advertised(&connect(&inside).await).await, [inside]);
    assert_eq!(advertised(&connect(&bound).await).await, [Address::new("2001:db8::1", 443)]);
}

#[tokio::test]
async fn only_nodes_that_know_the_secret_get_in() {
    let mut cluster = Cluster::plan(1..=3, &[]);
    let file = cluster.node(1).home.path().join("secret");
    std::fs::write(&file, "a secret that the three share\n").unwrap();
    cluster.node(1).settings.push(format!("cluster.secret.file={}", file.display()));
    cluster.node(1).start();
    for node in &mut cluster.nodes[1..] {
        node.start_as(node.command().env("LOGBOOM_CLUSTER_SECRET", "a secret that the three share"));
    }
    cluster.has_brokers(3).await;

    for secret in [Some("a guess that is not the secret"), None] {
        let mut stranger = Node::new(4);
        stranger.peers = cluster.node(1).peers.clone();
        stranger.start_as(stranger.command().envs(secret.map(|secret| ("LOGBOOM_CLUSTER_SECRET", secret))));
        stranger.process().logs(&["secret"]).await;
        assert!(cluster.quorum().await.observers.is_empty());
    }
}

#[tokio::test]
async fn dev_runs_a_cluster_prints_its_addresses_and_keeps_its_data() {
    let (ports, home) = (Port::claim_run(3), TempDir::new().unwrap());
    for (run, ctrl_c) in [(0, false), (1, true)] {
        let (mut dev, addresses) = start_dev(&ports, home.path()).await;
        assert_eq!(addresses, Vec::from_iter(ports.iter().map(Port::address)));
        for address in &addresses {
            assert!(dev.stdout().matches(&address.to_string()).count() >= 2, "{address} has no line of its own");
            assert_eq!(advertised(&Connection::open(&Env::real(), address).await.unwrap()).await.len(), 3);
        }
        assert_eq!(first_write(addresses.clone()).await, run);
        let client = Client::new(prompt(addresses.clone()));
        assert_eq!(client.list_offset(&TopicPartition::new("first", 0), Position::Latest).await, Ok(run + 1));

        // A terminal sends Ctrl-C to the whole group.
        match ctrl_c {
            true => kill_process_group(dev.pid(), Signal::INT).unwrap(),
            false => dev.signal(Signal::TERM),
        }
        assert!(dev.exit().await.success());
        for address in &addresses {
            assert!(Connection::open(&Env::real(), address).await.is_err(), "{address} outlived `logboom dev`");
        }
    }
}
