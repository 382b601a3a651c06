//! Questions about the cluster itself, and frames that are not quite right.

use serde_json::{Value, json};

use super::TIMEOUT_MS;
use crate::dice::Dice;
use crate::pair::Pair;
use crate::side::Request;

pub fn story(pair: &mut Pair, dice: &Dice) {
    let cluster = pair.ask("DescribeCluster", json!({}))["ClusterId"].clone();
    for _ in 0..8 {
        greet(pair, dice, &cluster);
        let endpoints = dice.mostly(1, json!([0, 2, 3]));
        let (operations, fenced) = (dice.one_in(2), dice.one_in(2));
        pair.ask(
            "DescribeCluster",
            json!({"EndpointType": endpoints, "IncludeClusterAuthorizedOperations": operations, "IncludeFencedBrokers": fenced}),
        );
        let log = || {
            let partitions = dice.some(2, || json!({"PartitionIndex": dice.mostly(0, json!([1]))}));
            json!({"TopicName": dice.mostly("__cluster_metadata", json!(["other"])), "Partitions": partitions})
        };
        pair.ask("DescribeQuorum", json!({"Topics": dice.some(2, log)}));
        let key = || dice.mostly(pair.name("key"), json!(["", "\u{e9} \n"]));
        let kind = dice.mostly(dice.below(2), json!([-1, 3]));
        let find = json!({"Key": key(), "CoordinatorKeys": dice.some(3, key), "KeyType": kind});
        pair.ask("FindCoordinator", find);
        update_features(pair, dice);
        misframe(pair, dice);
    }
    let filter = json!({"ResourceTypeFilter": 1, "PatternTypeFilter": 1, "Operation": 1, "PermissionType": 1});
    let acl = json!({
        "ResourceType": 2, "ResourceName": "a", "Principal": "User:a", "Host": "*", "Operation": 3, "PermissionType": 3,
    });
    for _ in 0..3 {
        pair.ask("DescribeAcls", filter.clone());
        pair.ask("CreateAcls", json!({"Creations": [acl]}));
        pair.ask("DeleteAcls", json!({"Filters": [filter]}));
    }
}

fn greet(pair: &mut Pair, dice: &Dice, cluster: &Value) {
    let word = || dice.mostly("a-1.0", json!(["", "a b", "-a", "a."]));
    let mut greeting = json!({"ClientSoftwareName": word(), "ClientSoftwareVersion": word()});
    if dice.one_in(2) {
        greeting["ClusterId"] = dice.any(json!([cluster, cluster, "other", null]));
        greeting["NodeId"] = dice.any(json!([1, 1, 2, -1]));
    }
    pair.ask("ApiVersions", greeting);
}

/// Only ever as a trial or without effect, since a feature that changed would change every later story.
fn update_features(pair: &mut Pair, dice: &Dice) {
    let update = || {
        let (feature, level) = dice.pick(&[("transaction.version", 2), ("group.version", 1), ("metadata.version", 33)]);
        json!({
            "Feature": dice.mostly(feature, json!(["no.such.feature", ""])),
            "MaxVersionLevel": dice.mostly(level, json!([-1, 99])),
            "UpgradeType": dice.mostly(1, json!([0, 2, 3])),
        })
    };
    pair.ask("UpdateFeatures", json!({"FeatureUpdates": dice.some(2, update), "ValidateOnly": dice.one_in(2)}));
}

fn misframe(pair: &mut Pair, dice: &Dice) {
    let api = dice.pick(&["ApiVersions", "Fetch", "ListOffsets", "DescribeGroups", "DescribeConfigs", "DeleteTopics"]);
    let (first, last) = pair.versions(api).unwrap().into_inner();
    let body = if api == "DeleteTopics" { json!({"TimeoutMs": TIMEOUT_MS}) } else { json!({}) };
    pair.exchange(match dice.below(4) {
        0 => Request::new(api, last + 1, body),
        1 => Request::new(api, first - 1, body),
        2 => Request { excess: -1, ..Request::new(api, last, body) },
        _ => Request { excess: 3, ..Request::new(api, last, body) },
    });
}
