//! Requests that name a thing twice, or a topic with no partitions. The other stories send neither.

use serde_json::json;

use super::{TIMEOUT_MS, Topic};
use crate::dice::Dice;
use crate::pair::Pair;

pub fn story(pair: &mut Pair, _: &Dice) {
    let [Topic { name, id, .. }, other] = ["a", "b"].map(|short| Topic::create(pair, short, 1, &[]));
    let group = pair.name("group");
    let new = json!({"Name": pair.name("new"), "NumPartitions": 1, "ReplicationFactor": 1});
    pair.ask("CreateTopics", json!({"Topics": [new, new]}));
    let grown = json!({"Name": name, "Count": 2, "Assignments": null});
    pair.ask("CreatePartitions", json!({"Topics": [grown, grown], "TimeoutMs": TIMEOUT_MS}));
    let named = json!({"Name": name});
    pair.ask("Metadata", json!({"Topics": [named, named]}));
    pair.ask("DescribeTopicPartitions", json!({"Topics": [named, named]}));
    pair.ask("DeleteTopics", json!({"TopicNames": [name, name], "Topics": [named, named], "TimeoutMs": TIMEOUT_MS}));

    let config = json!({"Name": "retention.ms", "Value": "900000000"});
    let resource = |configs| json!({"ResourceType": 2, "ResourceName": name, "Configs": configs});
    pair.ask("AlterConfigs", json!({"Resources": [resource(json!([config, config]))]}));
    pair.ask("IncrementalAlterConfigs", json!({"Resources": [resource(json!([config, config]))]}));
    pair.ask("IncrementalAlterConfigs", json!({"Resources": [resource(json!([config])), resource(json!([config]))]}));

    let first = json!({"PartitionIndex": 0});
    let by_name = json!([{"Name": name, "Partitions": [first, first]}, {"Name": other.name}]);
    let by_either =
        json!([{"Name": name, "TopicId": id, "Partitions": [first, first]}, {"Name": other.name, "TopicId": other.id}]);
    pair.ask("ListOffsets", json!({"ReplicaId": -1, "Topics": by_name}));
    pair.ask("DeleteRecords", json!({"Topics": by_name, "TimeoutMs": TIMEOUT_MS}));
    pair.ask("OffsetCommit", json!({"GroupId": group, "Topics": by_either}));
    pair.ask("OffsetDelete", json!({"GroupId": group, "Topics": by_name}));
    pair.ask("DescribeGroups", json!({"Groups": [group, group]}));
    pair.ask("DeleteGroups", json!({"GroupsNames": [group, group]}));

    let wanted = json!({"Partition": 0, "PartitionMaxBytes": 1000});
    pair.ask("Fetch", json!({"Topics": [{"Topic": name, "TopicId": id, "Partitions": [wanted, wanted]}]}));
    let data = json!({"Index": 0, "Records": [{"Records": [{"Timestamp": pair.past(0), "Value": "twice"}]}]});
    let data = json!([{"Name": name, "TopicId": id, "PartitionData": [data, data]}]);
    pair.ask_at("Produce", 3.., json!({"Acks": -1, "TimeoutMs": TIMEOUT_MS, "TopicData": data}));
    pair.ask_at(
        "DeleteTopics",
        6..,
        json!({"Topics": [named, {"Name": null, "TopicId": id}], "TimeoutMs": TIMEOUT_MS}),
    );
}
