//! Every setting that Logboom takes, declared once. Validation, DescribeConfigs and `docs/settings.md` come from here.

use logboom_raft::cluster::{MIN_ISR, UNCLEAN_ELECTION};

use super::Kind::{self, Between, Bool, Id, Int, List, ListOf, Long, OneOf, Rate, Ratio, Text};
use super::{Config, Setting};

const NEVER: &str = "9223372036854775807";
const WEEK_MS: &str = "604800000";
const CODECS: &[&str] = &["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"];
pub const RACK_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
const CLOCKS: &[&str] = &["CreateTime", "LogAppendTime"];

const TIERS: &str = "tiered storage";

type Name = &'static str;

const fn both(topic: Name, broker: Name, kind: Kind, default: &'static str, about: &'static str) -> Setting {
    Setting { topic: Some(topic), ..node(broker, kind, Some(default), about).dynamic() }
}

const fn topic(name: Name, kind: Kind, default: &'static str, about: &'static str) -> Setting {
    Setting { broker: None, ..both(name, name, kind, default, about) }
}

const fn group(group: Name, broker: Name, kind: Kind, default: &'static str, about: &'static str) -> Setting {
    Setting { group: Some(group), ..node(broker, kind, Some(default), about) }
}

const fn node(name: Name, kind: Kind, default: Option<&'static str>, about: &'static str) -> Setting {
    Setting { topic: None, group: None, broker: Some(name), dynamic: false, kind, default, about, only_with: None }
}

impl Setting {
    const fn only_with(self, feature: &'static str) -> Setting {
        Setting { only_with: Some(feature), ..self }
    }

    const fn dynamic(self) -> Setting {
        Setting { dynamic: true, ..self }
    }
}

#[rustfmt::skip]
pub const SETTINGS: &[Setting] = &[
    both("cleanup.policy", "log.cleanup.policy", ListOf(&["compact", "delete"]), "delete",
        "With `delete`, old segments go by the retention limits. With `compact`, every record needs a key, and \
         [compaction](compaction.md) removes those that a later one with the same key has superseded."),
    both("compression.gzip.level", "compression.gzip.level", Between(-1, 9), "-1",
        "The level at which the leader recompresses to gzip. -1 is the codec's default, and 0 is refused."),
    both("compression.lz4.level", "compression.lz4.level", Between(1, 17), "9",
        "The level at which the leader recompresses to LZ4. As in Kafka, 9 stands for the fast compressor."),
    both("compression.type", "compression.type", OneOf(CODECS), "producer",
        "The codec that batches are stored in. `producer` keeps each as it came; the rest make the leader recompress \
         those that differ."),
    both("compression.zstd.level", "compression.zstd.level", Between(-131072, 22), "3",
        "The level at which the leader recompresses to Zstandard."),
    both("delete.retention.ms", "log.cleaner.delete.retention.ms", Long(0), "86400000",
        "The least time for which compaction leaves a tombstone or a transaction's marker, once it has met it."),
    topic("errors.deadletterqueue.group.enable", Bool, "false",
        "Whether share groups may put the records that they give up on here.").only_with("share groups"),
    both("file.delete.delay.ms", "log.segment.delete.delay.ms", Long(0), "0",
        "How long the files of a segment that retention has deleted stay on disk. A full disk, a restart or a \
         truncation ends the wait. Kafka's default is 60000."),
    both("flush.before.ack", "log.flush.before.ack", Bool, "true",
        "Whether an `acks=all` write is on the disk of every in-sync replica before it is acknowledged. With `false` \
         it is only in their page caches, as in Kafka, which has no such setting."),
    both("flush.messages", "log.flush.interval.messages", Long(1), NEVER,
        "Any value but the default turns `flush.before.ack` on."),
    both("flush.ms", "log.flush.interval.ms", Long(0), NEVER,
        "Any value but the default turns `flush.before.ack` on."),
    topic("follower.replication.throttled.replicas", List, "",
        "The replicas that catch up no faster than their broker's `follower.replication.throttled.rate`, as `*` or a \
         list of `partition:broker`."),
    both("index.interval.bytes", "log.index.interval.bytes", Int(0), "4096",
        "The bytes of log between two index entries. Fewer make a seek scan less, and the index larger."),
    topic("leader.replication.throttled.replicas", List, "",
        "The replicas that, as leaders, let others catch up no faster than their broker's \
         `leader.replication.throttled.rate`, as `*` or a list of `partition:broker`."),
    both("local.retention.bytes", "log.local.retention.bytes", Long(-2), "-2",
        "How much of a tiered partition stays on the broker.").only_with(TIERS),
    both("local.retention.ms", "log.local.retention.ms", Long(-2), "-2",
        "How long a tiered segment stays on the broker.").only_with(TIERS),
    both("max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms", Long(1), NEVER,
        "The longest that a record waits to be compacted."),
    both("max.decompressed.message.bytes", "max.decompressed.message.bytes", Int(1), "2147483639",
        "The largest that one record of a compressed batch may inflate to when it is produced. A whole batch may never \
         inflate to 256 MiB."),
    both("max.message.bytes", "message.max.bytes", Int(0), "1048588",
        "The largest batch that a producer may write, after compression."),
    both("message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", Long(0), "3600000",
        "How far ahead of the broker's clock a record's own timestamp may be."),
    both("message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", Long(0), NEVER,
        "How far behind the broker's clock a record's own timestamp may be."),
    both("message.timestamp.type", "log.message.timestamp.type", OneOf(CLOCKS), "CreateTime",
        "Whether records keep the producer's timestamp or get the leader's."),
    both("min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio", Ratio, "0.5",
        "The share of a log that must be new before it is compacted again."),
    both("min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms", Long(0), "0",
        "How long a new record is safe from compaction."),
    Setting { topic: Some(MIN_ISR), dynamic: true, ..node(MIN_ISR, Int(1), None,
        "With fewer replicas in sync than this, `acks=all` writes are refused. Unset, it is 2 for a partition with \
         three or more replicas, and 1 otherwise. Of the nodes' own values, the active controller's counts.") },
    both("preallocate", "log.preallocate", Bool, "false",
        "Whether a new segment takes `segment.bytes` of the disk at once, as long as a fifth of the disk stays free. \
         The file's length is still that of its records."),
    both("remote.copy.lag.bytes", "log.remote.copy.lag.bytes", Long(-1), "-1",
        "How much newer data a segment waits for before it is uploaded.").only_with(TIERS),
    both("remote.copy.lag.ms", "log.remote.copy.lag.ms", Long(-1), "0",
        "How long a segment waits before it is uploaded.").only_with(TIERS),
    topic("remote.log.copy.disable", Bool, "false",
        "Whether a tiered topic stops uploading.").only_with(TIERS),
    topic("remote.log.delete.on.disable", Bool, "false",
        "Whether uploaded segments go when tiering is turned off.").only_with(TIERS),
    topic("remote.storage.enable", Bool, "false",
        "Whether old segments move to remote storage. There is no tiered storage, so `true` is refused."),
    both("retention.bytes", "log.retention.bytes", Long(i64::MIN), "-1",
        "A partition's oldest segment is deleted if this much would still be left. Below 0 there is no limit."),
    both("retention.ms", "log.retention.ms", Long(-1), WEEK_MS,
        "A segment is deleted once its newest record is this old. -1 keeps it for ever."),
    both("segment.bytes", "log.segment.bytes", Int(1 << 20), "1073741824",
        "The size at which a new segment is begun. Retention deletes whole segments, so smaller ones follow it closer."),
    both("segment.index.bytes", "log.index.size.max.bytes", Int(4), "10485760",
        "The size of an index at which a new segment is begun."),
    both("segment.jitter.ms", "log.roll.jitter.ms", Long(0), "0",
        "The most that chance takes off `segment.ms`, so that partitions do not all begin a segment at once."),
    both("segment.ms", "log.roll.ms", Long(1), WEEK_MS,
        "The age at which a new segment is begun, though the last is not full."),
    both(UNCLEAN_ELECTION, UNCLEAN_ELECTION, Bool, "false",
        "Whether a replica that may lack acknowledged records can lead when no safe one is left. That trades those \
         records for availability. Of the nodes' own values, the active controller's counts."),

    group("consumer.assignment.interval.ms", "group.consumer.assignment.interval.ms", Int(0), "1000",
        "The least time between two assignments of a group, under the consumer protocol.").dynamic(),
    group("consumer.heartbeat.interval.ms", "group.consumer.heartbeat.interval.ms", Int(1), "5000",
        "How often a member of a quiet group is told to heartbeat, under the consumer protocol."),
    group("consumer.session.timeout.ms", "group.consumer.session.timeout.ms", Int(1), "45000",
        "How long a member may be silent before it is removed, under the consumer protocol."),

    node("advertised.listeners", List, None,
        "What others are told to dial, as `NAME://host:port`. A listener that is left out advertises the address that \
         it listens on, with this machine's name for an empty host."),
    node("auto.create.topics.enable", Bool, Some("true"),
        "Whether a client that asks about a missing topic may thereby create it."),
    node("auto.leader.rebalance.enable", Bool, Some("true"),
        "Whether a partition goes back to its first replica once that is in sync again."),
    node("broker.id", Int(0), None,
        "The older name of `node.id`."),
    node("broker.rack", Text, None,
        "The rack or zone that this broker fails with. A new partition's replicas are spread over racks."),
    node("cluster.id", Id, None,
        "The id that a new cluster gets, and that of the only cluster this node will join. Unset, a new cluster draws \
         one. It is usually given as `CLUSTER_ID`."),
    node("cluster.secret.file", Text, None,
        "A file that holds the secret which nodes off loopback prove to each other. `LOGBOOM_CLUSTER_SECRET` wins over \
         it."),
    node("connections.max.idle.ms", Long(-1), Some("600000"),
        "A client's connection is closed after one to two times this long without traffic. -1 leaves it open."),
    node("controller.listener.names", List, Some("CONTROLLER"),
        "The listener that takes other nodes, and no clients. It carries replication as well as the quorum."),
    node("controller.quorum.bootstrap.servers", List, Some(""),
        "Peer ports of a cluster to join, as `host:port`, if there is no list of voters. A node that finds only itself \
         here founds a cluster."),
    node("controller.quorum.voters", List, Some(""),
        "The nodes that form the cluster and vote, as `id@host:port`. A node that is not listed joins without a vote."),
    node("default.replication.factor", Between(1, i16::MAX as i32), None,
        "The replicas of a topic that names no number. Unset, it is 3, or the number of brokers if that is less."),
    node("delete.topic.enable", Bool, Some("true"),
        "Whether this broker takes requests to delete topics."),
    node("fetch.max.bytes", Int(1024), Some("57671680"),
        "The most that one fetch returns, whatever the consumer asks for. Its first batch is returned even if larger."),
    node("follower.replication.throttled.rate", Long(0), Some(NEVER),
        "The bytes a second that this broker takes in for all its throttled replicas that are out of sync.").dynamic(),
    node("group.consumer.assignors", ListOf(&["uniform", "range"]), Some("uniform,range"),
        "The assignors that members may ask for, under the consumer protocol. The first is the default."),
    node("group.consumer.max.assignment.interval.ms", Int(0), Some("15000"),
        "The longest `consumer.assignment.interval.ms` that a group may be given."),
    node("group.consumer.max.heartbeat.interval.ms", Int(1), Some("15000"),
        "The longest `consumer.heartbeat.interval.ms` that a group may be given."),
    node("group.consumer.max.session.timeout.ms", Int(1), Some("60000"),
        "The longest `consumer.session.timeout.ms` that a group may be given."),
    node("group.consumer.max.size", Int(1), Some("2147483647"),
        "The most members that a group may have, under the consumer protocol."),
    node("group.consumer.migration.policy", OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]),
        Some("bidirectional"),
        "Which way a group may change protocols while it has members. An upgrade is from classic to consumer."),
    node("group.consumer.min.assignment.interval.ms", Int(0), Some("0"),
        "The shortest `consumer.assignment.interval.ms` that a group may be given."),
    node("group.consumer.min.heartbeat.interval.ms", Int(1), Some("5000"),
        "The shortest `consumer.heartbeat.interval.ms` that a group may be given."),
    node("group.consumer.min.session.timeout.ms", Int(1), Some("45000"),
        "The shortest `consumer.session.timeout.ms` that a group may be given."),
    node("group.initial.rebalance.delay.ms", Int(0), Some("3000"),
        "How long an empty group waits for more members before it assigns partitions."),
    node("group.max.session.timeout.ms", Int(1), Some("1800000"),
        "The longest session that a group's member may ask for."),
    node("group.max.size", Int(1), Some("2147483647"),
        "The most members that a classic group may have."),
    node("group.min.session.timeout.ms", Int(1), Some("6000"),
        "The shortest session that a group's member may ask for."),
    node("inter.broker.listener.name", Text, None,
        "The listener that also takes other nodes, on a broker with no controller listener. Unset, it is `PLAINTEXT`, \
         or the only one."),
    node("leader.imbalance.check.interval.seconds", Long(1), Some("300"),
        "How often leaders are moved back, with `auto.leader.rebalance.enable`."),
    node("leader.replication.throttled.rate", Long(0), Some(NEVER),
        "The bytes a second that this broker's throttled leaders send to followers that are out of sync.").dynamic(),
    node("listener.security.protocol.map", List, Some(""),
        "Each listener's protocol, as `NAME:PLAINTEXT`. A listener in use with any other protocol stops the node."),
    node("listeners", List, Some(Config::DEFAULT_LISTENERS),
        "The ports to open, as `NAME://host:port`. An empty host is every interface."),
    node("log.cleaner.backoff.ms", Long(0), Some("15000"),
        "How long the cleaner sleeps when no log is due for compaction.").dynamic(),
    node("log.cleaner.dedupe.buffer.size", Long(1024), Some("134217728"),
        "The cleaner's memory for keys, shared by its threads. A key takes 25 bytes. A log with more new keys than fit \
         takes several passes.").dynamic(),
    node("log.cleaner.enable", Bool, Some("true"),
        "Whether this broker compacts. If it does not, tombstones stay on every replica of its partitions."),
    node("log.cleaner.io.max.bytes.per.second", Rate, Some("1.7976931348623157E308"),
        "How fast the cleaner may read.").dynamic(),
    node("log.cleaner.threads", Int(1), Some("1"),
        "How many logs are compacted at once.").dynamic(),
    node("log.dir", Text, Some("logboom-data"),
        "The data directory, unless `log.dirs` names one."),
    node("log.dirs", List, None,
        "The data directory. A list of several is refused."),
    node("log.retention.check.interval.ms", Long(1), Some("300000"),
        "How often segments are held against the retention limits."),
    node("log.retention.hours", Int(-1), Some("168"),
        "`log.retention.ms` in hours. The finest unit that is given wins."),
    node("log.retention.minutes", Int(-1), None,
        "`log.retention.ms` in minutes."),
    node("log.roll.hours", Int(1), Some("168"),
        "`log.roll.ms` in hours."),
    node("log.roll.jitter.hours", Int(0), Some("0"),
        "`log.roll.jitter.ms` in hours."),
    node("log.scrub.bytes.per.second", Long(1), Some("16777216"),
        "How fast the scrub reads, as it looks for damage in the segments. Kafka has no such setting."),
    node("log.scrub.interval.ms", Long(1), Some("86400000"),
        "How often the scrub reads every segment. The first pass begins a minute after the node starts, at the latest."),
    node("max.connections", Int(1), Some("2147483647"),
        "The most client connections at once, and never more than half of the process's file descriptors, so that \
         clients cannot leave the logs without any. Further ones are closed.").dynamic(),
    node("max.incremental.fetch.session.cache.slots", Int(0), Some("1000"),
        "The most fetch sessions that this broker keeps. A consumer without one names every partition in each fetch."),
    node("node.id", Int(0), None,
        "This node's id, which its data directory remembers. A node without peers may leave it out, and is then 1."),
    node("num.partitions", Int(1), Some("1"),
        "The partitions of a topic that names no number."),
    node("offset.metadata.max.bytes", Int(0), Some("4096"),
        "The longest note that a consumer may commit with an offset."),
    node("offsets.retention.check.interval.ms", Long(1), Some("600000"),
        "How often expired offsets are looked for."),
    node("offsets.retention.minutes", Int(1), None,
        "How long an empty group's offsets are kept. Unset, they stay for 7 days, and then for as long as they point \
         into the log, up to 90 days."),
    node("process.roles", ListOf(&["broker", "controller"]), Some("broker,controller"),
        "A broker holds partitions and serves clients. A controller may vote in the metadata quorum."),
    node("producer.id.expiration.ms", Int(1), Some("86400000"),
        "How long a partition remembers an idempotent producer that has stopped writing to it.").dynamic(),
    node("replica.lag.time.max.ms", Long(1), Some("30000"),
        "How long a follower may be behind and still count as in sync. One that falls silent is dropped sooner."),
    node("replica.selector.class", OneOf(&[RACK_SELECTOR]), None,
        "Which replica consumers read. Unset, it is the leader. With `RackAwareReplicaSelector`, one that sets \
         `client.rack` is sent to an in-sync replica with that `broker.rack`, if there is one."),
    node("socket.request.max.bytes", Int(1), Some("104857600"),
        "The largest request. A connection that sends a larger one is closed."),
    node("transaction.abort.timed.out.transaction.cleanup.interval.ms", Int(1), Some("10000"),
        "How often a coordinator looks for overdue transactions, and for transactional ids that have expired."),
    node("transaction.max.timeout.ms", Int(1), Some("900000"),
        "The longest `transaction.timeout.ms` that a producer may ask for."),
    node("transactional.id.expiration.ms", Int(1), Some(WEEK_MS),
        "How long a transactional id is remembered after its last transaction."),
];
