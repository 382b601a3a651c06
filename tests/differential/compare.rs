//! Finds where two replies differ. All that is not held to be equal is named in this file, or in `ids.rs`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use serde_json::{Value, json};

use crate::ids::Ids;
use crate::json::{items, rewrite};

/// Every topic, group and transactional id of a story starts with this.
pub const STORY: &str = "story-";
/// Stands for an item of a list that only the other side has.
pub const ABSENT: &str = "(absent)";

/// Lists whose order means something. Kafka fills most others from hash tables.
const ORDERED: [(&str, &str); 7] = [
    ("Fetch", "Records"),
    ("Fetch", "Headers"),
    ("Fetch", "AbortedTransactions"),
    ("Produce", "RecordErrors"),
    ("DescribeConfigs", "Synonyms"),
    ("DescribeTopicPartitions", "Topics"),
    ("DescribeTopicPartitions", "Partitions"),
];

/// The fields that tell which items of two lists belong together.
#[rustfmt::skip]
const KEYS: [&str; 18] = [
    "Name", "Topic", "TopicName", "TopicId", "Index", "Partition", "PartitionIndex", "PartitionId", "GroupId", "MemberId",

    "TransactionalId", "ProducerId", "ResourceType", "ResourceName", "Key", "ApiKey", "Feature", "ClientId",
];

/// Numbers that follow from a node's past or its machine. What counts is whether there is one, or -1.
const GAUGES: [(&str, &str); 10] = [
    ("ApiVersions", "FinalizedFeaturesEpoch"),
    ("DescribeQuorum", "LeaderEpoch"),
    ("DescribeQuorum", "HighWatermark"),
    ("DescribeQuorum", "LogEndOffset"),
    ("DescribeQuorum", "LastFetchTimestamp"),
    ("DescribeQuorum", "LastCaughtUpTimestamp"),
    ("DescribeLogDirs", "TotalBytes"),
    ("DescribeLogDirs", "UsableBytes"),
    ("DescribeProducers", "CoordinatorEpoch"),
    ("Fetch", "CoordinatorEpoch"),
];

/// What tells an item of a list from the others, if anything does.
pub fn key(item: &Value) -> String {
    let parts: Vec<&Value> = match item {
        // Where there is a name, a topic's id is a thing to compare.
        _ if item["Name"].is_string() => vec![&item["Name"]],
        _ if item["GroupId"].is_string() => vec![&item["GroupId"]],
        Value::Object(members) => KEYS.iter().filter_map(|key| members.get(*key)).collect(),
        plain => vec![plain],
    };
    let word = |part: &&Value| part.as_str().filter(|text| !text.is_empty()).map_or(part.to_string(), str::to_owned);
    parts.iter().map(word).collect::<Vec<_>>().join(" ")
}

/// Takes out of a reply what two equal brokers would not agree on. `own` starts the names of the running story, and
/// `during` is the time that it has taken.
pub fn normalize(api: &str, reply: &mut Value, own: &str, during: RangeInclusive<i64>) {
    let is_foreign = |name: &str| name.starts_with(STORY) && !name.starts_with(own);
    if let ("Fetch", Some(Value::Array(topics))) = (api, reply.get_mut("Responses")) {
        merge_by_key(topics);
    }
    rewrite("", reply, &mut |field, value| match value {
        Value::Array(list) => list.retain(|item| !KEYS.iter().filter_map(|key| item[key].as_str()).any(is_foreign)),
        Value::Object(members) => {
            // The wording of an error is free, and so is leaving it to the client. A success has none.
            let succeeded = members.get("ErrorCode").is_some_and(|code| code == 0);
            let is_blank = |message: &Value| message.is_null() || message == "" || message == "NONE";
            members.retain(|name, value| !name.ends_with("ErrorMessage") || (succeeded && !is_blank(value)));
            if succeeded && members.get("Records").is_some_and(|batches| items(batches).is_empty()) {
                members.remove("AbortedTransactions");
            }
            // Kafka may list aborted transactions that begin after the records that it returns.
            if let Some(last) = members.get("Records").and_then(|batches| items(batches).last()).cloned()
                && let Some(Value::Array(aborted)) = members.get_mut("AbortedTransactions")
            {
                aborted.retain(|transaction| transaction["FirstOffset"].as_i64() <= last["BaseOffset"].as_i64());
            }
            // How many partitions an internal topic has is placement.
            if ["Name", "Topic"]
                .iter()
                .any(|key| members.get(*key).and_then(Value::as_str).is_some_and(|name| name.starts_with("__")))
            {
                members.retain(|name, _| !matches!(&**name, "Partitions" | "PartitionResult"));
            }
        }
        Value::String(text) if field == "Documentation" && !text.is_empty() => *value = json!("(text)"),
        Value::Number(number) => match number.as_i64().unwrap_or_default() {
            0.. if GAUGES.contains(&(api, field)) => *value = json!("(a number)"),
            time if field.contains("Time") && during.contains(&time) => *value = json!("(now)"),
            _ => {}
        },
        _ => {}
    });
}

/// A Fetch reply names a topic once for each run of its partitions, so the runs follow from an order that is free.
fn merge_by_key(topics: &mut Vec<Value>) {
    topics.sort_by_key(key);
    topics.dedup_by(|later, first| {
        let is_same = key(later) == key(first);
        if is_same {
            first["Partitions"] = [items(&first["Partitions"]), items(&later["Partitions"])].concat().into();
        }
        is_same
    });
}

/// One place where the replies differ. Each array has Kafka's first.
#[derive(Clone, Debug)]
pub struct Difference {
    /// Such as `Topics[orders].Partitions[0].ErrorCode`. It is empty if only one side replied.
    pub path: String,
    pub values: [Value; 2],
    /// The structures that hold the values.
    pub holders: [Value; 2],
}

/// Also pairs the ids that are new in both replies.
pub fn differences(api: &str, replies: [&Value; 2], ids: &mut Ids) -> Vec<Difference> {
    let mut walk = Walk { api, ids, found: Vec::new() };
    walk.compare(String::new(), "", replies, replies);
    walk.found
}

struct Walk<'a> {
    api: &'a str,
    ids: &'a mut Ids,
    found: Vec<Difference>,
}

impl Walk<'_> {
    fn compare(&mut self, path: String, field: &str, values: [&Value; 2], holders: [&Value; 2]) {
        let absent = &json!(ABSENT);
        match values {
            [Value::Object(left), Value::Object(right)] => {
                // What else differs after another outcome is no news.
                let has_one_outcome = left.get("ErrorCode") == right.get("ErrorCode");
                let names = left.keys().chain(right.keys()).filter(|name| has_one_outcome || *name == "ErrorCode");
                for name in names.collect::<BTreeSet<_>>() {
                    let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                    self.compare(path, name, [left, right].map(|side| side.get(name).unwrap_or(absent)), values);
                }
            }
            [Value::Array(_), Value::Array(_)] => {
                let [left, right] = [0, 1].map(|side| self.keyed(side, field, items(values[side])));
                for key in left.keys().chain(right.keys()).collect::<BTreeSet<_>>() {
                    let pair = [&left, &right].map(|side| side.get(key).copied().unwrap_or(absent));
                    self.compare(format!("{path}[{}]", key.0), field, pair, holders);
                }
            }
            _ => {
                self.ids.learn(field, values);
                let values = [0, 1].map(|side| self.ids.named(side, field, values[side]));
                if values[0] != values[1] {
                    let holders = [0, 1].map(|side| self.ids.named(side, "", holders[side]));
                    self.found.push(Difference { path, values, holders });
                }
            }
        }
    }

    /// A list's items by key, and by a count among those that share one.
    fn keyed<'v>(&self, side: usize, field: &str, list: &'v [Value]) -> BTreeMap<(String, usize), &'v Value> {
        if ORDERED.contains(&(self.api, field)) {
            // Batches that are in order go by their offsets, so that one that is missing does not displace the rest.
            let offset = |item: &Value| item["BaseOffset"].as_u64().map(|offset| offset as usize);
            let is_sorted = list.is_sorted_by(|one, next| offset(one) < offset(next));
            let key = |place, item| offset(item).filter(|_| is_sorted).unwrap_or(place).to_string();
            return list.iter().enumerate().map(|(place, item)| ((key(place, item), 0), item)).collect();
        }
        let mut named: Vec<_> = list.iter().map(|item| (self.ids.named(side, field, item), item)).collect();
        if named.len() > 1 {
            named.sort_by_cached_key(|(named, _)| named.to_string());
        }
        let mut keyed = BTreeMap::new();
        for (named, item) in named {
            let key = key(&named);
            let repeat = (0..).find(|&repeat| !keyed.contains_key(&(key.clone(), repeat))).unwrap();
            keyed.insert((key, repeat), item);
        }
        keyed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(api: &str, mut replies: [Value; 2], ids: &mut Ids) -> Vec<String> {
        replies.iter_mut().for_each(|reply| normalize(api, reply, "story-1-", 1000..=2000));
        differences(api, replies.each_ref(), ids).into_iter().map(|difference| difference.path).collect()
    }

    #[test]
    fn an_id_must_show_wherever_its_partner_does() {
        let ids = &mut Ids::default();
        let mut compare = |pair: [i64; 2]| paths("EndTxn", pair.map(|id| json!({"ProducerId": id})), ids).len();
        assert_eq!([[1, 50], [2, 1], [1, 50], [2, 1]].map(&mut compare), [0; 4]);
        assert_eq!([[1, 1], [1, 51], [3, 50], [3, -1]].map(&mut compare), [1; 4]);
        assert_eq!(ids.resolved(1, &json!({"Filters": ["producer#1"]})), json!({"Filters": [50]}));
    }

    #[test]
    fn order_counts_only_where_it_means_something() {
        let lists = |field: &str| [json!({field: [{"Key": 1}, {"Key": 2}]}), json!({field: [{"Key": 2}, {"Key": 1}]})];
        assert!(paths("Fetch", lists("Responses"), &mut Ids::default()).is_empty());
        assert_eq!(paths("Fetch", lists("Records"), &mut Ids::default()), ["Records[0].Key", "Records[1].Key"]);
    }

    #[test]
    fn a_repeated_item_is_a_difference_and_another_storys_is_not() {
        let [own, foreign] = ["story-1-a", "story-2-a"].map(|name| json!({"Name": name}));
        let replies = [json!({"Topics": [own, foreign]}), json!({"Topics": [own, own]})];
        assert_eq!(paths("Metadata", replies, &mut Ids::default()), ["Topics[story-1-a]"]);
    }

    #[test]
    fn only_an_errors_wording_and_the_present_time_are_free() {
        let reply = |code, message, time| json!({"ErrorCode": code, "ErrorMessage": message, "Timestamp": time});
        let compare = |left, right| paths("Produce", [left, right], &mut Ids::default());
        assert!(compare(reply(3, "one", 1001), reply(3, "other", 1999)).is_empty());
        assert_eq!(compare(reply(0, "", 10), reply(0, "why", 11)), ["ErrorMessage", "Timestamp"]);
        assert_eq!(compare(reply(3, "", 1001), reply(4, "", -1)), ["ErrorCode"]);
        assert_eq!(compare(reply(3, "", 1001), reply(3, "", -1)), ["Timestamp"]);
    }
}
