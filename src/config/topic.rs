//! What a topic's settings come to.

use std::collections::BTreeSet;
use std::time::Duration;

use logboom_raft::cluster::Configs;
use logboom_raft::{Image, NodeId};
use logboom_storage::{BatchRules, CompactionConfig, Compression, LogConfig};

use super::{Config, Setting, items};

pub struct TopicSettings {
    pub log: LogConfig,
    pub batches: BatchRules,
    /// Compaction is the only way by which records may go.
    pub keeps_every_key: bool,
    pub throttled_leaders: ReplicaList,
    pub throttled_followers: ReplicaList,
}

pub enum ReplicaList {
    All,
    Only(BTreeSet<(i32, NodeId)>),
}

impl ReplicaList {
    /// `*`, or a list of `partition:broker`.
    pub(super) fn parse(list: &str) -> Option<ReplicaList> {
        let number = |text: &str| text.parse().ok().filter(|&number: &i32| number >= 0);
        let replica = |item: &str| item.split_once(':').and_then(|(at, on)| number(at).zip(number(on).map(NodeId)));
        if list == "*" {
            Some(ReplicaList::All)
        } else {
            items(list).map(replica).collect::<Option<_>>().map(ReplicaList::Only)
        }
    }

    pub fn contains(&self, index: i32, broker: NodeId) -> bool {
        match self {
            ReplicaList::All => true,
            ReplicaList::Only(replicas) => replicas.contains(&(index, broker)),
        }
    }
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
        let replicas = |name: &str| ReplicaList::parse(text(name)).expect("the value was checked when it was set");
        // Asking for a sync now and then gets one for every write.
        let asks_for_syncs = number("flush.messages") < i64::MAX || number("flush.ms") < i64::MAX;
        TopicSettings {
            keeps_every_key: policy("compact") && !policy("delete"),
            throttled_leaders: replicas("leader.replication.throttled.replicas"),
            throttled_followers: replicas("follower.replication.throttled.replicas"),
            log: LogConfig {
                durable: text("flush.before.ack") == "true" || asks_for_syncs,
                segment_bytes: config.segment_bytes_override.unwrap_or(number("segment.bytes") as u64),
                segment_ms: number("segment.ms"),
                segment_jitter_ms: number("segment.jitter.ms"),
                segment_index_bytes: number("segment.index.bytes") as u64,
                preallocate: text("preallocate") == "true",
                delete_delay: Duration::from_millis(number("file.delete.delay.ms") as u64),
                index_interval_bytes: number("index.interval.bytes") as u64,
                retention_ms: limit("retention.ms"),
                retention_bytes: limit("retention.bytes").map(|bytes| bytes as u64),
                compaction: policy("compact").then(|| CompactionConfig {
                    min_dirty_ratio: text("min.cleanable.dirty.ratio").parse().expect("the value was checked"),
                    min_lag_ms: number("min.compaction.lag.ms"),
                    max_lag_ms: number("max.compaction.lag.ms"),
                    delete_retention_ms: number("delete.retention.ms"),
                }),
            },
            batches: BatchRules {
                max_bytes: number("max.message.bytes") as usize,
                max_inflated_record_bytes: number("max.decompressed.message.bytes") as usize,
                log_append_time: text("message.timestamp.type") == "LogAppendTime",
                max_before_ms: number("message.timestamp.before.max.ms"),
                max_after_ms: number("message.timestamp.after.max.ms"),
                require_keys: policy("compact"),
                compression_level: match text("compression.type") {
                    codec @ ("gzip" | "lz4" | "zstd") => Some(number(&format!("compression.{codec}.level")) as i32),
                    _ => None,
                },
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
