//! Where a setting's value comes from, and what a topic's settings come to.

use logboom_raft::Image;
use logboom_raft::cluster::{ConfigScope, Configs, MIN_ISR, UNCLEAN_ELECTION};
use logboom_storage::{BatchRules, Compression, LogConfig};

use super::{Config, Setting, items};

/// Numbered as DescribeConfigs numbers them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Topic = 1,
    Broker = 2,
    Cluster = 3,
    File = 4,
    Default = 5,
}

pub struct Value<'a> {
    /// The name that it was set under.
    pub name: &'static str,
    pub text: &'a str,
    pub source: Source,
}

impl Setting {
    /// Each value that applies, strongest first.
    pub fn values<'a>(
        &self,
        config: &'a Config,
        image: &'a Image,
        topic: Option<&'a Configs>,
    ) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let file = if self.is_agreed() { image.configs(ConfigScope::ControllerDefaults) } else { Some(&config.file) };
        let layers = [
            (Source::Topic, self.topic, topic),
            (Source::Broker, self.broker, image.configs(ConfigScope::Broker(config.node))),
            (Source::Cluster, self.broker, image.configs(ConfigScope::Cluster)),
            (Source::File, self.broker, file),
        ];
        let set = layers
            .into_iter()
            .filter_map(|(source, name, configs)| Some(Value { name: name?, text: configs?.get(name?)?, source }));
        let default = self.broker.or(self.topic).zip(self.default);
        set.chain(default.map(|(name, text)| Value { name, text, source: Source::Default }))
    }

    /// Whether elections depend on it, so that it must be the same on every broker.
    pub fn is_agreed(&self) -> bool {
        matches!(self.broker, Some(MIN_ISR | UNCLEAN_ELECTION))
    }
}

pub struct TopicSettings {
    pub log: LogConfig,
    pub batches: BatchRules,
}

impl TopicSettings {
    pub fn resolve(config: &Config, image: &Image, topic: &Configs) -> TopicSettings {
        let text = |name: &str| {
            let value = Setting::of_topic(name).and_then(|setting| setting.values(config, image, Some(topic)).next());
            value.expect("the setting is in the table, with a default").text
        };
        let number = |name: &str| text(name).parse::<i64>().expect("the value was checked when it was set");
        let policy = |policy: &str| items(text("cleanup.policy")).any(|item| item == policy);
        let limit = |name: &str| Some(number(name)).filter(|&limit| limit >= 0 && policy("delete"));
        // Asking for a sync now and then gets one for every write.
        let asks_for_syncs = number("flush.messages") < i64::MAX || number("flush.ms") < i64::MAX;
        TopicSettings {
            log: LogConfig {
                durable: text("flush.before.ack") == "true" || asks_for_syncs,
                segment_bytes: config.segment_bytes_override.unwrap_or(number("segment.bytes") as u64),
                segment_ms: number("segment.ms"),
                index_interval_bytes: number("index.interval.bytes") as u64,
                retention_ms: limit("retention.ms"),
                retention_bytes: limit("retention.bytes").map(|bytes| bytes as u64),
            },
            batches: BatchRules {
                max_bytes: number("max.message.bytes") as usize,
                log_append_time: text("message.timestamp.type") == "LogAppendTime",
                max_before_ms: number("message.timestamp.before.max.ms"),
                max_after_ms: number("message.timestamp.after.max.ms"),
                require_keys: policy("compact"),
                compression: match text("compression.type") {
                    "uncompressed" => Some(Compression::None),
                    "gzip" => Some(Compression::Gzip),
                    "snappy" => Some(Compression::Snappy),
                    "lz4" => Some(Compression::Lz4),
                    "zstd" => Some(Compression::Zstd),
                    _ => None,
                },
            },
        }
    }
}
