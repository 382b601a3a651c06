//! Sequences of requests, mostly valid, each about one part of the protocol.
//!
//! A story gives every field that any version has, and uses Kafka's replies to make its next request. It leaves out only
//! what Kafka itself would answer in more than one way, and says so where it does.

mod classic;
mod cluster;
mod configs;
mod consumer;
mod offsets;
mod produce;
mod read;
mod records;
mod repeats;
mod topics;
mod transactions;

pub use consumer::{EAGER, STRAGGLER};
use serde_json::{Value, json};

use crate::dice::Dice;
use crate::ids::MADE_UP_TOPIC;
use crate::pair::Pair;

type Story = fn(&mut Pair, &Dice);

pub const STORIES: [(&str, Story); 13] = [
    ("cluster", cluster::story),
    ("topics", topics::story),
    ("configs", configs::story),
    ("records", records::story),
    ("compaction", records::compaction),
    ("offsets", offsets::story),
    ("repeats", repeats::story),
    ("classic", classic::story),
    ("consumer", consumer::story),
    ("migration", consumer::migration),
    ("regex", consumer::regex),
    ("transactions-v1", transactions::older),
    ("transactions-v2", transactions::newer),
];

/// Longer than any story, so that nothing times out.
const TIMEOUT_MS: i64 = 120_000;

#[derive(Clone)]
pub struct Topic {
    name: String,
    id: Value,
    /// Where each partition ends, near enough to aim reads at.
    ends: Vec<i64>,
    /// Whether a broker's clock stamps any of its records.
    has_broker_times: bool,
}

impl Topic {
    fn create(pair: &mut Pair, short: &str, partitions: usize, configs: &[(&str, &str)]) -> Topic {
        let name = pair.name(short);
        let has_broker_times = configs.iter().any(|(_, value)| *value == "LogAppendTime");
        let configs: Value = configs.iter().map(|(name, value)| json!({"Name": name, "Value": value})).collect();
        let topic = json!({"Name": name, "NumPartitions": partitions, "ReplicationFactor": 1, "Configs": configs});
        let id = pair.ask_at("CreateTopics", 7.., json!({"Topics": [topic]}))["Topics"][0]["TopicId"].clone();
        Topic { name, id, ends: vec![0; partitions], has_broker_times }
    }

    fn delete(&self, pair: &mut Pair) {
        let by_id = json!([{"TopicId": self.id}]);
        pair.ask("DeleteTopics", json!({"TopicNames": [self.name], "Topics": by_id, "TimeoutMs": TIMEOUT_MS}));
    }

    /// Deletes the topic, and creates another of the same name.
    fn replace(&mut self, pair: &mut Pair) {
        self.delete(pair);
        *self = Topic::create(pair, self.name.rsplit('-').next().unwrap(), self.ends.len(), &[]);
    }

    /// One of these, or seldom one that does not exist.
    fn among(topics: &[Topic], dice: &Dice) -> Topic {
        let topic = dice.pick(topics);
        match dice.one_in(15) {
            true => Topic { name: format!("{}-missing", topics[0].name), id: MADE_UP_TOPIC.into(), ..topic },
            false => topic,
        }
    }

    /// Seldom one that does not exist.
    fn partition(&self, dice: &Dice) -> Value {
        dice.mostly(dice.below(self.ends.len()), json!([-1, self.ends.len()]))
    }

    /// An offset in the partition, or seldom just outside it.
    fn offset(&self, partition: &Value, dice: &Dice) -> Value {
        let end = partition.as_u64().and_then(|index| self.ends.get(index as usize)).copied().unwrap_or(0);
        dice.mostly(dice.within(0..=end), json!([-1, -2, end + 1, end + 1000]))
    }
}

/// The list of topics and their partitions that so many requests have. `fields` names a topic's name, its id if it has
/// one, and its partitions.
fn topic_list(
    topics: &[Topic],
    dice: &Dice,
    fields: &[&str],
    mut partition: impl FnMut(&Topic, Value) -> Value,
) -> Value {
    dice.some(3, || {
        let topic = Topic::among(topics, dice);
        let partitions = dice.several(3, || partition(&topic, topic.partition(dice)));
        match *fields {
            [name, list] => json!({name: topic.name, list: partitions}),
            [name, id, list] => json!({name: topic.name, id: topic.id, list: partitions}),
            _ => unreachable!(),
        }
    })
}
