//! Feature levels.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::InvalidUpdateVersion;
use kafka_protocol::messages::UpdateFeaturesRequest;
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use logboom_client::{Connection, text};

use crate::harness::*;
use crate::versions::{at_each_version, greeting};

const UPGRADE: i8 = 1;
const DOWNGRADE: i8 = 2;

fn update(levels: &[(&str, i16, i8)]) -> UpdateFeaturesRequest {
    let updates = levels.iter().map(|&(name, level, kind)| {
        FeatureUpdateKey::default().with_feature(text(name)).with_max_version_level(level).with_upgrade_type(kind)
    });
    UpdateFeaturesRequest::default().with_feature_updates(updates.collect())
}

async fn finalized(connection: &Connection) -> (i64, BTreeMap<String, i16>) {
    let reply = connection.send(&greeting()).await.unwrap();
    let levels = reply.finalized_features.iter().map(|it| (it.name.to_string(), it.max_version_level));
    (reply.finalized_features_epoch, levels.collect())
}

#[tokio::test]
async fn an_update_that_cannot_be_made_in_full_changes_nothing() {
    let cluster = Cluster::lone().await;
    let connection = cluster.connect().await;
    for levels in [
        &[("transaction.version", 1, UPGRADE)][..],
        &[("transaction.version", 3, UPGRADE)],
        &[("transaction.version", -1, DOWNGRADE)],
        &[("transaction.version", 2, 9)],
        &[("metadata.version", 32, DOWNGRADE)],
        &[("group.version", 0, DOWNGRADE), ("no.such.version", 1, UPGRADE)],
    ] {
        let reply = connection.send(&update(levels)).await.unwrap();
        assert_eq!(error(reply.error_code), Some(InvalidUpdateVersion), "{levels:?}");
    }
    let rehearsal = update(&[("group.version", 0, DOWNGRADE)]).with_validate_only(true);
    assert_eq!(connection.send(&rehearsal).await.unwrap().error_code, 0);
    at_each_version(&connection, &update(&[("group.version", 1, UPGRADE)]), |version, reply| {
        assert_eq!((reply.error_code, reply.results.len()), (0, usize::from(version < 2)));
    })
    .await;
    let (_, levels) = finalized(&connection).await;
    assert_eq!(["transaction.version", "group.version", "metadata.version"].map(|name| levels[name]), [2, 1, 33]);
}

#[tokio::test]
async fn a_new_level_shows_on_every_broker_and_survives_a_restart() {
    let mut cluster = Cluster::start(3, &[]).await;
    let connection = cluster.connect().await;
    let (first_epoch, _) = finalized(&connection).await;
    let lower = update(&[("transaction.version", 1, DOWNGRADE), ("group.version", 0, DOWNGRADE)]);
    assert_eq!(connection.send(&lower).await.unwrap().error_code, 0);
    cluster.kill_all().await;
    cluster.start_all().await;
    for node in &cluster.nodes {
        let (epoch, levels) = finalized(&node.connect().await).await;
        assert_eq!((epoch > first_epoch, levels["transaction.version"], levels.get("group.version")), (true, 1, None));
    }
    let connection = cluster.connect().await;
    assert_eq!(connection.send(&update(&[("group.version", 1, UPGRADE)])).await.unwrap().error_code, 0);
    assert_eq!(finalized(&connection).await.1["group.version"], 1);
}
