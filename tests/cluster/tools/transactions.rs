//! `logboom transactions`

use kafka_protocol::messages::{ApiKey, ListTransactionsResponse};
use kafka_protocol::protocol::Encodable;
use logboom_client::producer::TransactionalProducer;
use logboom_client::{Address, ClientConfig, Config, Isolation, NewTopic, Position, ProducerConfig, ProducerRecord};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::harness::{eventually, frame};

/// Writes a record to `orders` in a transaction, and leaves that open.
async fn leave_open(cluster: &Cluster, id: &str) -> TransactionalProducer {
    let mut config = ProducerConfig { client: ClientConfig::new(cluster.addresses()), ..ProducerConfig::default() };
    config.set("transactional.id", id).unwrap();
    config.set("transaction.timeout.ms", "600000").unwrap();
    let mut producer = TransactionalProducer::new(config).unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.send(ProducerRecord::to("orders").value("open")).await.unwrap().await.unwrap();
    producer
}

/// Where `read_committed` consumers of `orders` stop.
async fn stable_offset(cluster: &Cluster) -> i64 {
    let wanted = [(TopicPartition::new("orders", 0), Position::Latest)];
    cluster.client().list_offsets(&wanted, Isolation::ReadCommitted).await.unwrap()[&wanted[0].0].unwrap().offset
}

#[tokio::test]
async fn a_transaction_is_found_at_any_coordinator_and_terminated() {
    let cluster = Cluster::start(3, &[]).await;
    cluster.create(NewTopic::new("orders").partition_on(&[1, 2])).await;
    let mut producers = Vec::new();
    for id in ["a", "b", "c"] {
        producers.push(leave_open(&cluster, id).await);
    }
    let listed = json(&cluster, "transactions list --transactional-id-pattern [ab]").await["transactions"].clone();
    assert_eq!(
        [&listed[0]["state"], &listed[1]["transactional_id"], &listed[2]],
        [&json!("Ongoing"), &json!("b"), &json!(null)]
    );
    let described = json(&cluster, "transactions describe --transactional-id b").await;
    assert_eq!(
        [&described["coordinator"], &described["partitions"]],
        [&listed[1]["coordinator"], &json!(["orders-0"])]
    );

    let of_orders = "transactions describe-producers --topic orders --partition 0 --broker-id";
    let at_follower = json(&cluster, &format!("{of_orders} 2")).await;
    let b =
        at_follower["producers"].as_array().unwrap().iter().find(|it| it["producer_id"] == described["producer_id"]);
    assert_eq!(b.unwrap()["transaction_start_offset"], 1);
    assert!(spawn(&cluster, &format!("{of_orders} 3")).refusal().await.contains("Broker 3 has no replica"));
    let hanging = json(&cluster, "transactions find-hanging --broker-id 2 --max-transaction-timeout 0").await;
    assert_eq!(hanging["transactions"], json!([]));

    assert_eq!(text(&cluster, "transactions forceTerminateTransaction --transactionalId a").await, "");
    assert_eq!(stable_offset(&cluster).await, 1);
}

async fn read_frame(stream: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut bytes).await.map(|_| bytes)
}

/// Passes requests on to the node, but lists no transactions. Logboom itself ends any that really hang.
async fn forgetful_relay(mut client: TcpStream, node: Address) -> std::io::Result<()> {
    let mut node = TcpStream::connect(node.to_string()).await?;
    loop {
        let request = read_frame(&mut client).await?;
        node.write_all(&frame(&request)).await?;
        let mut reply = read_frame(&mut node).await?;
        if request.starts_with(&(ApiKey::ListTransactions as i16).to_be_bytes()) {
            // The header: a correlation id, and no tags.
            reply.truncate(5);
            ListTransactionsResponse::default().encode(&mut reply, 0).unwrap();
        }
        client.write_all(&frame(&reply)).await?;
    }
}

#[tokio::test]
async fn a_transaction_that_no_coordinator_lists_is_found_and_aborted() {
    let (mut cluster, relay) = (Cluster::plan([1], &[]), Port::claim());
    let listener = tokio::net::TcpListener::bind(relay.address().to_string()).await.unwrap();
    let node = &mut cluster.nodes[0];
    node.start_as(node.command().args(["--advertise", &relay.address().to_string()]));
    let address = node.address();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(forgetful_relay(client, address.clone()));
        }
    });
    cluster.has_brokers(1).await;
    cluster.write(&cluster.create(NewTopic::new("orders")).await.name, &["a", "b", "c"]).await;
    let _producer = leave_open(&cluster, "forgotten").await;
    assert_eq!(stable_offset(&cluster).await, 3);

    let find = "transactions find-hanging --topic orders";
    assert_eq!(json(&cluster, find).await["transactions"], json!([]), "it has not been idle for 15 minutes");
    let find = format!("{find} --max-transaction-timeout 0");
    assert_eq!(json(&cluster, &find).await["transactions"][0]["transaction_start_offset"], 3);

    let abort = "transactions abort --topic orders --partition 0 --start-offset";
    assert!(spawn(&cluster, &format!("{abort} 2")).refusal().await.contains("no open transaction starts"));
    assert_eq!(text(&cluster, &format!("{abort} 3")).await, "");
    eventually("readers get past it", async || (stable_offset(&cluster).await == 5).then_some(())).await;
    assert_eq!(json(&cluster, &find).await["transactions"], json!([]));
}
