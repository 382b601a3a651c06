//! The tools that trim logs, move leaders, and show or change disks, groups and features.

use logboom_client::{NewTopic, Position};
use tempfile::NamedTempFile;

use super::*;

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

#[tokio::test]
async fn delete_records_reads_a_file_from_windows_and_goes_on_past_a_refusal() {
    let cluster = cluster_with_orders().await;
    let cuts = file(
        "\u{feff}\r\n{\"partitions\": [\r\n\r\n{\"topic\": \"orders\", \"partition\": 0, \"offset\": 2},\r\n\
         {\"topic\": \"missing\", \"partition\": 0, \"offset\": 2}\r\n]}\r\n\r\n",
    );
    let line = format!("delete-records --offset-json-file {}", cuts.path().display());
    let printed = text(&cluster, &line).await;
    assert!(printed.contains("partition: missing-0\terror: ") && printed.ends_with("orders-0\tlow_watermark: 2\n"));
    assert_eq!(cluster.client().list_offset(&TopicPartition::new("orders", 0), Position::Earliest).await, Ok(2));
    assert_eq!(failed_json(&cluster, &line).await["partitions"][1]["low_watermark"], 2);
}

#[tokio::test]
async fn a_bad_list_of_partitions_is_refused_before_anything_is_done() {
    let bad = file("{\"partitions\": [\n{\"topic\": \"a\", \"partition\": 0, \"offset\": 1},\n{\"topic\": \"b\"}]}");
    let path = bad.path().display();
    for flags in ["delete-records --offset-json-file", "leader-election --election-type unclean --path-to-json-file"] {
        let said = refusal(&format!("{flags} {path}")).await;
        assert!(said.contains(&format!("{path}: missing field `partition` at line 3")), "{said}");
        assert!(said.contains(r#"write it as {"partitions": [{"topic": "orders""#), "{said}");
        assert!(refusal(&format!("{flags} {path}.gone")).await.contains("cannot read"));
    }
}

#[tokio::test]
async fn leader_election_hands_a_partition_back_once_its_first_replica_is_in_sync() {
    let mut cluster = Cluster::start(3, &["auto.leader.rebalance.enable=false"]).await;
    let orders = cluster.create(NewTopic::new("orders").partition_on(&[3, 1, 2])).await.name;
    cluster.node(3).stop().await;
    cluster.partition_becomes(&orders, "has moved", |state| state.leader_id.0 == 1).await;
    let list = file(r#"{"version": 1, "partitions": [{"topic": "orders", "partition": 0, "replicas": [3, 1, 2]}]}"#);
    let listed = format!("leader-election --election-type preferred --path-to-json-file {}", list.path().display());
    let refused = failed_json(&cluster, &listed).await;
    assert!(refused["partitions"][0]["error"].as_str().unwrap().contains("PreferredLeaderNotAvailable"), "{refused}");

    cluster.node(3).start();
    cluster.is_in_sync(&orders, 3).await;
    let printed = text(&cluster, "leader-election --election-type PREFERRED --all-topic-partitions").await;
    assert_eq!(printed, "Successfully completed leader election (PREFERRED) for partitions orders-0\n");
    cluster.partition_becomes(&orders, "is back", |state| state.leader_id.0 == 3).await;
    assert_eq!(text(&cluster, &listed).await, "Valid replica already elected for partitions orders-0\n");
}

#[tokio::test]
async fn log_dirs_takes_broker_list_for_ids() {
    let cluster = cluster_with_orders().await;
    cluster.create(NewTopic::new("other")).await;
    let printed = json(&cluster, "log-dirs --describe --broker-list 1 --topic-list orders,").await;
    let dir = &printed["brokers"][0]["logDirs"][0];
    assert_eq!(dir["logDir"], cluster.nodes[0].data_dir().to_str().unwrap());
    let size = crate::harness::batch(&["a", "b", "c"]).len();
    assert_eq!(dir["partitions"], json!([{"partition": "orders-0", "size": size, "offsetLag": 0, "isFuture": false}]));
    let said = spawn(&cluster, "log-dirs --describe --broker-list 1,7").refusal().await;
    assert!(said.contains("no live broker has the id 7; there are 1"), "{said}");
    assert!(refusal("log-dirs --describe --broker-list a:1").await.contains("not a broker's id"));
}

#[tokio::test]
async fn a_feature_changes_unless_the_run_is_dry_or_the_cluster_refuses() {
    let cluster = Cluster::start(1, &[]).await;
    let level = async || {
        let described = json(&cluster, "features describe").await;
        described["features"].as_array().unwrap().iter().find(|it| it["feature"] == "group.version").unwrap()["finalized"]
            .clone()
    };
    for (line, printed, expected) in [
        ("disable --feature group.version --dry-run", "group.version can be disabled.\n", 1),
        ("disable --feature group.version", "group.version was disabled.\n", 0),
        ("upgrade --feature group.version=1", "group.version was upgraded to 1.\n", 1),
    ] {
        assert_eq!(text(&cluster, &format!("features {line}")).await, printed);
        assert_eq!(level().await, expected, "{line}");
    }
    let refused = failed_json(&cluster, "features upgrade --feature group.version=0").await;
    assert!(refused["features"][0]["error"].is_string() && level().await == 1, "{refused}");
    assert!(refusal("features upgrade --feature a=1 --feature a=2").await.contains("named twice"));
    assert!(refusal("features upgrade --release-version 4").await.contains("such as 4.0"));
}

#[tokio::test]
async fn a_group_is_listed_configured_and_rid_of_its_offsets() {
    let cluster = cluster_with_orders().await;
    let billing = json!([{"group": "billing", "type": "Classic", "protocol": ""}]);
    assert_eq!(json(&cluster, "groups --list --consumer").await["groups"], billing);
    assert_eq!(json(&cluster, "groups --list --group-type consumer").await["groups"], json!([]));

    text(&cluster, "configs --alter --group future --add-config consumer.session.timeout.ms=50000").await;
    let entities = &json(&cluster, "configs --describe --entity-type groups").await["entities"];
    assert_eq!(entities[0], json!({"type": "group", "name": "billing", "configs": []}));
    assert_eq!([&entities[1]["name"], &entities[1]["configs"][0]["value"]], ["future", "50000"]);

    let delete = "consumer-groups --delete-offsets --group billing --topic orders";
    // Kafka's tool takes the first of these flags, and deletes all the same.
    assert!(refusal(&format!("{delete} --dry-run")).await.contains("cannot be used with"));
    assert!(refusal(&format!("{delete} --group other")).await.contains("exactly one --group"));
    let offsets = &failed_json(&cluster, &format!("{delete} --topic missing")).await["offsets"];
    assert_eq!(offsets[1], json!({"topic": "orders", "partition": 0, "error": null}));
    assert_eq!(cluster.client().committed_offset("billing", &TopicPartition::new("orders", 0)).await, Ok(None));
}

#[tokio::test]
async fn a_log_level_changes_at_one_broker() {
    let cluster = Cluster::start(3, &[]).await;
    let printed = text(&cluster, "configs --alter --broker-logger 2 --add-config root=ERROR").await;
    assert_eq!(printed, "Completed updating config for broker-logger 2.\n");
    let entities = json(&cluster, "configs --describe --entity-type broker-loggers").await["entities"].clone();
    assert_eq!([0, 1, 2].map(|n| entities[n]["configs"][0]["value"] == "ERROR"), [false, true, false], "{entities}");
}

#[tokio::test]
async fn a_pattern_is_judged_without_a_cluster() {
    let unused = Port::claim();
    for (pattern, verdict) in [(r"\Qorders.\E.*", "valid."), ("orders(", "invalid: ")] {
        let process =
            Process::spawn(&mut tool(unused.address(), &format!("consumer-groups --validate-regex {pattern}")));
        let printed = output(process).await;
        assert!(printed.starts_with(&format!("The regular expression `{pattern}` is {verdict}")), "{printed}");
    }
}
