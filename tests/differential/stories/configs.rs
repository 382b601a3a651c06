//! The configs of topics, brokers and groups. Kafka's own descriptions supply the names and the types.

use serde_json::{Value, json};

use super::Topic;
use crate::dice::Dice;
use crate::json::items;
use crate::pair::Pair;
use crate::side::Request;

const TOPIC: i64 = 2;
const BROKER: i64 = 4;
const GROUP: i64 = 32;
const DELETE: i64 = 1;
const MIN_ISR: &str = "min.insync.replicas";

/// Some that can change while a broker runs, and some that cannot.
const BROKER_CONFIGS: [&str; 9] = [
    "compression.type",
    "log.cleanup.policy",
    "log.message.timestamp.type",
    "log.retention.ms",
    "log.segment.bytes",
    "message.max.bytes",
    "unclean.leader.election.enable",
    "auto.create.topics.enable",
    "offset.metadata.max.bytes",
];

struct Resource {
    kind: i64,
    names: Value,
    odd_names: Value,
    /// As Kafka describes them.
    configs: Vec<Value>,
}

pub fn story(pair: &mut Pair, dice: &Dice) {
    let topic = Topic::create(pair, "a", 1, &[("retention.ms", "900000000")]);
    let resources = [
        (TOPIC, json!([topic.name]), json!([pair.name("missing"), "", "a b"]), Value::Null),
        (BROKER, json!(["1", ""]), json!(["2", "one"]), json!(BROKER_CONFIGS)),
        (GROUP, json!([pair.name("group")]), json!([""]), Value::Null),
    ];
    let [topic, broker, group] = resources.map(|(kind, names, odd_names, keys)| {
        let resource = json!({"ResourceType": kind, "ResourceName": names[0], "ConfigurationKeys": keys});
        let reply = pair.ask_at("DescribeConfigs", 3.., json!({"Resources": [resource], "IncludeSynonyms": true}));
        let mut configs = items(&reply["Results"][0]["Configs"]).to_vec();
        let is_served = |name: &str| kind != GROUP || (name.starts_with("consumer.") && name.ends_with(".ms"));
        configs.retain(|config| config["Name"].as_str().is_some_and(is_served));
        configs.sort_by_key(|config| config["Name"].to_string());
        Resource { kind, names, odd_names, configs }
    });

    for _ in 0..70 {
        let resource = dice.pick(&[&topic, &topic, &topic, &broker, &group]);
        if resource.configs.is_empty() {
            break;
        }
        match dice.below(10) {
            0..4 => alter(pair, dice, resource, "IncrementalAlterConfigs"),
            4..6 => alter(pair, dice, resource, "AlterConfigs"),
            6..9 => describe(pair, dice, resource),
            _ => {
                let kinds = dice.some(3, || dice.mostly(dice.pick(&[TOPIC, BROKER, GROUP]), json!([0, 3])));
                pair.ask("ListConfigResources", json!({"ResourceTypes": kinds}));
            }
        }
    }

    let deletions = BROKER_CONFIGS[..7].iter().map(|name| json!({"Name": name, "ConfigOperation": DELETE}));
    let deletions: Value = deletions.collect();
    let resources = ["1", ""].map(|name| json!({"ResourceType": BROKER, "ResourceName": name, "Configs": deletions}));
    pair.tidy(&Request::new("IncrementalAlterConfigs", 1, json!({"Resources": resources})));
    // Apart from the others, since Kafka refuses it.
    let min_isr = json!({"ResourceType": BROKER, "Configs": [{"Name": MIN_ISR, "ConfigOperation": DELETE}]});
    pair.tidy(&Request::new("IncrementalAlterConfigs", 1, json!({"Resources": [min_isr]})));
}

impl Resource {
    fn address(&self, dice: &Dice) -> Value {
        let name = dice.mostly(dice.any(self.names.clone()), self.odd_names.clone());
        json!({"ResourceType": if dice.one_in(30) { dice.pick(&[0, 3]) } else { self.kind }, "ResourceName": name})
    }
}

fn value_for(config: &Value, dice: &Dice) -> Value {
    let name = config["Name"].as_str().unwrap();
    let usual = match config["ConfigType"].as_i64() {
        _ if name.ends_with("compression.type") => json!(["gzip", "zstd", "uncompressed", "producer", "none"]),
        _ if name.ends_with("timestamp.type") => {
            json!(["CreateTime", "LogAppendTime", "CreateTime", "LogAppendTime", "createtime"])
        }
        _ if name.ends_with("cleanup.policy") => json!(["compact", "delete", "delete,compact", "compact,compact", ""]),
        _ if name.ends_with("replicas") && name.contains("throttled") => json!(["*", "0:1", "0:1,1:1", "0", ""]),
        Some(1) => json!(["true", "false", "TRUE", "1"]),
        Some(6) => json!(["0", "0.25", "1", "1.5", "-0.1", "1e-1"]),
        // Without the small values of a broker's, which would get in the way of its own records.
        _ if !name.starts_with("message.max") => {
            json!(["-2", "-1", "0", "1", "9", "10000", "50000", "2000000", "2147483648", "+3000000", " 4000000 "])
        }
        _ => json!(["-1", "2000000", "2147483648"]),
    };
    dice.mostly(dice.any(usual), json!([null, "", "word", "1.0", "9223372036854775808"]))
}

fn alter(pair: &mut Pair, dice: &Dice, resource: &Resource, api: &'static str) {
    let change = || {
        let config = dice.pick(&resource.configs);
        // A broker keeps what it does not know, which would outlive the story.
        let unknown = if resource.kind == BROKER { config["Name"].clone() } else { "no.such.config".into() };
        let mut change =
            json!({"Name": dice.mostly(config["Name"].clone(), json!([unknown])), "Value": value_for(&config, dice)});
        if api == "IncrementalAlterConfigs" {
            // An operation that does not exist would make Kafka's controller resign.
            let operations: &[i64] = if config["ConfigType"] == 7 { &[0, 1, 2, 3] } else { &[0, 0, 0, 1] };
            change["ConfigOperation"] =
                dice.mostly(dice.pick(operations), if resource.kind == BROKER { json!([0]) } else { json!([2, 3]) });
        }
        change
    };
    // Kafka never answers an AlterConfigs that names a resource twice.
    let resources = dice.some(if api == "AlterConfigs" { 1 } else { 2 }, || {
        let mut address = resource.address(dice);
        let exists =
            address["ResourceType"] == resource.kind && items(&resource.names).contains(&address["ResourceName"]);
        address["Configs"] = if exists { dice.some(3, change) } else { json!([]) };
        if api == "AlterConfigs"
            && address["ResourceType"] == BROKER
            && address["ResourceName"] == ""
            && !dice.one_in(6)
        {
            address["Configs"].as_array_mut().unwrap().push(json!({"Name": MIN_ISR, "Value": "1"}));
        }
        address
    });
    pair.ask(api, json!({"Resources": resources, "ValidateOnly": dice.one_in(4)}));
}

fn describe(pair: &mut Pair, dice: &Dice, resource: &Resource) {
    let resources = dice.some(2, || {
        let mut address = resource.address(dice);
        let key = || dice.mostly(dice.pick(&resource.configs)["Name"].clone(), json!(["no.such.config"]));
        address["ConfigurationKeys"] = match resource.kind {
            BROKER => json!(BROKER_CONFIGS),
            _ if dice.one_in(3) => dice.some(3, key),
            _ => Value::Null,
        };
        address
    });
    let (synonyms, documentation) = (dice.one_in(2), dice.one_in(4));
    let request = json!({"Resources": resources, "IncludeSynonyms": synonyms, "IncludeDocumentation": documentation});
    pair.ask("DescribeConfigs", request);
}
