//! The differences from Kafka that Logboom means to have. docs/compatibility.md lists these same rows.
//!
//! A row covers as little as it can: one field, and the values that each side has there. Behaviour that is merely
//! unbuilt gets no row.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::compare::{ABSENT, Difference};
use crate::report::Step;
use crate::side::Request;
use crate::stories::{EAGER, STRAGGLER};

pub struct Deliberate {
    /// With none, it is about all.
    pub apis: &'static [&'static str],
    pub kafka: &'static str,
    pub logboom: &'static str,
    pub why: &'static str,
    applies: fn(&Case) -> bool,
}

pub const DELIBERATE: &[Deliberate] = &[
    Deliberate {
        apis: &["Metadata"],
        kafka: "says that a topic which it auto-creates is unknown",
        logboom: "describes the new topic, or says that its name collides with another's",
        why: "The client is spared a retry.",
        applies: |case| {
            case.request.body["AllowAutoTopicCreation"] != false
                && case.codes(|kafka, logboom| kafka == 3 && matches!(logboom, 0 | 17))
        },
    },
    Deliberate {
        apis: &["Metadata", "DescribeLogDirs", "ListConfigResources", "ElectLeaders"],
        kafka: "has the topic `__transaction_state`",
        logboom: "has no such topic",
        why: "Transactions live in the metadata quorum. DescribeTransactions and ListTransactions show them.",
        applies: |case| case.within("__transaction_state") && case.logboom() == ABSENT,
    },
    Deliberate {
        apis: &["CreateTopics", "DescribeConfigs"],
        kafka: "has no `flush.before.ack`",
        logboom: "lists it among a topic's configs",
        why: "It chooses between durable and buffered writes.",
        applies: |case| case.within("flush.before.ack") && case.kafka() == ABSENT,
    },
    Deliberate {
        apis: &["InitProducerId"],
        kafka: "starts to abort the open transaction, and answers `CONCURRENT_TRANSACTIONS`",
        logboom: "answers once it has aborted it",
        why: "The client is spared its retries.",
        applies: |case| case.holds("ErrorCode", 51, 0),
    },
    Deliberate {
        apis: &["ConsumerGroupHeartbeat"],
        kafka: "always names the configured heartbeat interval",
        logboom: "names a shorter one while the group changes",
        why: "The group settles sooner.",
        applies: |case| {
            case.within("HeartbeatIntervalMs") && (Some(1)..case.kafka().as_i64()).contains(&case.logboom().as_i64())
        },
    },
    Deliberate {
        apis: &["ConsumerGroupHeartbeat"],
        kafka: "resolves a pattern later, at another epoch",
        logboom: "resolves it in the heartbeat that brings it",
        why: "The member gets its partitions at once.",
        applies: |case| {
            case.story == "regex"
                && (case.within("MemberEpoch") || case.request.client == EAGER && case.kafka() == ABSENT)
        },
    },
    Deliberate {
        apis: &["Metadata"],
        kafka: "ignores the names in a request that also has topic ids",
        logboom: "answers for both",
        why: "Nothing that was asked goes unanswered.",
        applies: |case| {
            case.asks("TopicId")
                && case.difference.path.ends_with(']')
                && case.kafka() == ABSENT
                && !case.within(".Partitions")
        },
    },
    Deliberate {
        apis: &["Metadata", "DescribeTopicPartitions"],
        kafka: "starts a topic that is created again at leader epoch 0",
        logboom: "goes on from the deleted topic's epochs",
        why: "Clients ignore metadata whose epoch is older than one they have seen.",
        applies: |case| {
            case.follows("DeleteTopics")
                && case.within("LeaderEpoch")
                && case.kafka() == 0
                && case.logboom().as_i64() > Some(0)
        },
    },
    Deliberate {
        apis: &[],
        kafka: "merges, drops or repeats an item that a request names twice, or a topic with no partitions, each API in its own way",
        logboom: "may answer such an item once, or for each mention; a Produce appends each batch",
        why: "No client sends these, and a batch is not dropped unanswered.",
        applies: |case| {
            case.story == "repeats" && (case.difference.values.contains(&ABSENT.into()) || case.asks("\"Name\":null"))
        },
    },
    Deliberate {
        apis: &["Produce"],
        kafka: "gives a retried batch's own timestamp as its append time",
        logboom: "gives -1, as it did the first time",
        why: "The topic does not use append times.",
        applies: |case| case.within("LogAppendTimeMs") && case.kafka().is_i64() && case.logboom() == -1,
    },
    Deliberate {
        apis: &["Produce"],
        kafka: "takes any first sequence number from a producer that a partition does not know",
        logboom: "demands 0, unless it may have forgotten that producer",
        why: "A second batch that overtook the first would shut the first out for good.",
        applies: |case| {
            case.holds("ErrorCode", 0, 45)
                && (case.request.version < 8 || case.logboom.contains("where 0 was expected"))
        },
    },
    Deliberate {
        apis: &["Fetch", "DescribeProducers"],
        kafka: "writes the coordinator epoch that a WriteTxnMarkers names",
        logboom: "writes that of the producer's last marker, or -1",
        why: "An operator's abort must not fence the coordinator.",
        applies: |case| case.within("CoordinatorEpoch") && case.logboom() == -1 && case.follows("WriteTxnMarkers"),
    },
    Deliberate {
        apis: &["CreateTopics", "DescribeConfigs"],
        kafka: "has `file.delete.delay.ms=60000`",
        logboom: "has 0",
        why: "No reader needs the wait, and the space is free sooner.",
        applies: |case| case.within("[file.delete.delay.ms]") && case.holds("Value", "60000", "0"),
    },
    Deliberate {
        apis: &["CreateTopics", "DescribeConfigs"],
        kafka: "stores a default `min.insync.replicas` as a config of the cluster",
        logboom: "works the default out from each topic's replicas",
        why: "It is 2 with three replicas or more.",
        applies: |case| {
            case.within("[min.insync.replicas]") && (case.within("Synonyms") || case.holds("ConfigSource", 3, 5))
        },
    },
    Deliberate {
        apis: &["DescribeConfigs"],
        kafka: "has no default in milliseconds for the settings of retention, rolling and flushing",
        logboom: "gives the default that applies",
        why: "A tool can show it without knowing the other units.",
        applies: |case| {
            case.within_any(&["retention.ms]", "[segment.ms]", "[segment.jitter.ms]", "[flush.ms]"])
                && (case.kafka() == ABSENT && case.logboom()["Source"] == 5
                    || case.holds("Name", "log.retention.hours", "log.retention.ms")
                    || case.holds("Value", Value::Null, "604800000"))
        },
    },
    Deliberate {
        apis: &["CreateTopics", "DescribeConfigs"],
        kafka: "sometimes repeats a value as it was spelled",
        logboom: "gives it without spaces, signs and repeats",
        why: "Tools compare these values as text.",
        applies: |case| case.is_respelled(),
    },
    Deliberate {
        apis: &["AlterConfigs", "IncrementalAlterConfigs"],
        kafka: "refuses a choice such as `CreateTime` in the wrong case, and a broker's list with an item twice",
        logboom: "takes both",
        why: "Each can mean only one thing.",
        applies: |case| {
            (case.asks("createtime") || case.asks("compact,compact"))
                && case.codes(|kafka, logboom| matches!((kafka, logboom), (40 | 42, 0)))
        },
    },
    Deliberate {
        apis: &["DescribeConfigs"],
        kafka: "has `consumer.assignor.offload.enable` for a group",
        logboom: "has no such config",
        why: "An assignment is worked out where its group lives.",
        applies: |case| case.within("[consumer.assignor.offload.enable]") && case.logboom() == ABSENT,
    },
    Deliberate {
        apis: &["ApiVersions"],
        kafka: "supports older levels of `metadata.version` and `eligible.leader.replicas.version`",
        logboom: "supports only the newest",
        why: "There is no older Logboom to go back to.",
        applies: |case| {
            case.within_any(&["SupportedFeatures[metadata.version]", "SupportedFeatures[eligible."])
                && (case.within("MinVersion") || case.kafka() == ABSENT)
        },
    },
    Deliberate {
        apis: &["DescribeQuorum"],
        kafka: "gives no directory id for the voters in `controller.quorum.voters`",
        logboom: "gives each voter's",
        why: "A wiped voter is told apart from its old self.",
        applies: |case| case.within("ReplicaDirectoryId") && case.logboom() == "store#?",
    },
    Deliberate {
        apis: &["InitProducerId"],
        kafka: "aborts the open transaction for a request with the epoch before it",
        logboom: "answers that the producer is fenced",
        why: "A late request must not end a later transaction.",
        applies: |case| case.codes(|kafka, logboom| kafka == 51 && matches!(logboom, 47 | 90)),
    },
    Deliberate {
        apis: &["Produce"],
        kafka: "answers `UNKNOWN_SERVER_ERROR` to some batches that it cannot unpack, and for an unknown codec to the whole request",
        logboom: "answers `INVALID_RECORD` or `CORRUPT_MESSAGE` for that batch",
        why: "The fault is the batch's.",
        applies: |case| {
            case.codes(|kafka, logboom| kafka == -1 && (matches!(logboom, 2 | 87) || case.asks("\"Attributes\":7")))
        },
    },
    Deliberate {
        apis: &["Produce"],
        kafka: "drops any bytes that follow a partition's batch",
        logboom: "refuses the batch",
        why: "What is acknowledged was all written.",
        applies: |case| {
            case.asks("trailing byte") && (case.codes(|_, logboom| logboom == 87) || case.within("LogStartOffset"))
        },
    },
    Deliberate {
        apis: &["Produce"],
        kafka: "fails the whole request if a batch is transactional and there is no transactional id",
        logboom: "fails that partition",
        why: "The other batches are sound.",
        applies: |case| {
            case.request.body["TransactionalId"].is_null()
                && case.asks("\"Attributes\":16")
                && case.codes(|kafka, _| kafka == 53)
        },
    },
    Deliberate {
        apis: &["Fetch"],
        kafka: "returns the batches of one segment",
        logboom: "reads on into the next",
        why: "A consumer needs fewer requests.",
        applies: |case| {
            case.story == "compaction" && case.kafka() == ABSENT && case.logboom()["Records"][0]["Key"] == "roll"
        },
    },
    Deliberate {
        apis: &["Fetch"],
        kafka: "marks a cleaned batch with the time at which its tombstones may go",
        logboom: "leaves the batch as it is",
        why: "That time is kept in the checkpoint, so a cleaning rewrites less.",
        applies: |case| {
            case.story == "compaction"
                && case.within("Attributes")
                && case.kafka().as_i64() == case.logboom().as_i64().map(|bits| bits | 0x40)
        },
    },
    Deliberate {
        apis: &["Fetch"],
        kafka: "answers `UNKNOWN_TOPIC_OR_PARTITION` for a topic that was deleted during a session",
        logboom: "answers `UNKNOWN_TOPIC_ID`, as outside a session",
        why: "The session knows the topic by its id. Clients refresh their metadata after either.",
        applies: |case| {
            case.request.body["SessionId"].is_string() && case.codes(|kafka, logboom| (kafka, logboom) == (3, 100))
        },
    },
    Deliberate {
        apis: &["DescribeLogDirs"],
        kafka: "counts deleted records until its next retention check",
        logboom: "may already have freed them",
        why: "DeleteRecords removes whole segments at once.",
        applies: |case| {
            case.follows("DeleteRecords")
                && case.within("PartitionSize")
                && case.logboom().as_i64() < case.kafka().as_i64()
        },
    },
    Deliberate {
        apis: &["DescribeGroups"],
        kafka: "keeps a group that never had members, and has no offsets left, until its next expiry check",
        logboom: "forgets it at once, in this and every other API",
        why: "There is nothing to keep.",
        applies: |case| case.asks("-hollow") && case.holds("GroupState", "Empty", "Dead"),
    },
    Deliberate {
        apis: &["JoinGroup"],
        kafka: "blanks the member id in some refusals",
        logboom: "always repeats the request's",
        why: "Clients read it only with `MEMBER_ID_REQUIRED`.",
        applies: |case| {
            case.difference.path == "MemberId" && case.kafka() == "" && *case.logboom() == case.request.body["MemberId"]
        },
    },
    Deliberate {
        apis: &["OffsetCommit"],
        kafka: "looks at the member before the size of the metadata",
        logboom: "answers `OFFSET_METADATA_TOO_LARGE` first",
        why: "Both are true, and no retry cures this one.",
        applies: |case| case.codes(|kafka, logboom| kafka != 0 && logboom == 12),
    },
    Deliberate {
        apis: &["Heartbeat"],
        kafka: "turns a consumer group into a classic one at the group's epoch, which fences members that lag",
        logboom: "does so at the epoch that its members share",
        why: "They rebalance without losing their partitions.",
        applies: |case| case.request.client == STRAGGLER && case.codes(|kafka, _| kafka == 22),
    },
    Deliberate {
        apis: &["AlterConfigs"],
        kafka: "refuses to remove the cluster's `min.insync.replicas`",
        logboom: "removes it",
        why: "Without one, the default applies.",
        applies: |case| {
            case.asks("\"ResourceName\":\"\",\"ResourceType\":4")
                && !case.asks("min.insync")
                && case.holds("ErrorCode", 40, 0)
        },
    },
    Deliberate {
        apis: &["DescribeConfigs"],
        kafka: "fails every resource if one is of an unknown type",
        logboom: "fails only that one",
        why: "The others can be answered.",
        applies: |case| {
            (case.asks("\"ResourceType\":0") || case.asks("\"ResourceType\":3}")) && case.codes(|kafka, _| kafka == 42)
        },
    },
    Deliberate {
        apis: &["ConsumerGroupHeartbeat"],
        kafka: "refuses a static member that repeats its own join, with `UNRELEASED_INSTANCE_ID`",
        logboom: "lets it in",
        why: "The first reply may have been lost, and that error is fatal.",
        applies: |case| case.request.body["MemberEpoch"] == 0 && case.holds("ErrorCode", 111, 0),
    },
    Deliberate {
        apis: &["Fetch"],
        kafka: "checks `LastFetchedEpoch`, which its followers send",
        logboom: "ignores it",
        why: "Replication has its own protocol, and consumers ask OffsetForLeaderEpoch.",
        applies: |case| case.asks("\"LastFetchedEpoch\":1") && case.holds("ErrorCode", 1, 0),
    },
    Deliberate {
        apis: &["Fetch"],
        kafka: "returns a producer's last batch even if cleaning has emptied it",
        logboom: "sends no empty batch while there is another",
        why: "kafka-go misreads two in a row.",
        applies: |case| {
            case.kafka()["Records"].as_array().is_some_and(Vec::is_empty)
                && case.kafka()["BaseOffset"].is_i64()
                && case.logboom() == ABSENT
        },
    },
    Deliberate {
        apis: &["ListOffsets"],
        kafka: "may find the largest timestamp among deleted records",
        logboom: "looks only from the log's start",
        why: "The offset can be read.",
        applies: |case| {
            let [kafka, logboom] = case.difference.holders.each_ref().map(|found| found["Timestamp"].as_i64());
            case.follows("DeleteRecords") && case.asks("\"Timestamp\":-3") && kafka >= logboom && kafka > Some(0)
        },
    },
    Deliberate {
        apis: &["Produce"],
        kafka: "refuses a transaction's first batch if it saw a lower sequence number since the last marker",
        logboom: "takes it if it is the producer's next",
        why: "A late retry must not block its producer.",
        applies: |case| {
            case.story.starts_with("transactions") && case.asks("\"IsNext\":true") && case.holds("ErrorCode", 45, 0)
        },
    },
    Deliberate {
        apis: &["TxnOffsetCommit"],
        kafka: "does not check the transactional id once the producer has offsets pending",
        logboom: "always checks it",
        why: "The offsets are kept with their transaction.",
        applies: |case| {
            case.request.body["TransactionalId"].as_str().is_some_and(|id| id.is_empty() || id.ends_with("-missing"))
                && case.codes(|_, logboom| matches!(logboom, 42 | 49))
        },
    },
    Deliberate {
        apis: &["DescribeLogDirs"],
        kafka: "lists `__consumer_offsets`",
        logboom: "does not",
        why: "It is a view of the quorum's state, and has no files.",
        applies: |case| case.within("__consumer_offsets") && case.logboom() == ABSENT,
    },
    Deliberate {
        apis: &["AlterConfigs", "IncrementalAlterConfigs"],
        kafka: "takes `unclean.leader.election.enable` for a single broker",
        logboom: "takes it only for all brokers, or for a topic",
        why: "Only the active controller's value would count.",
        applies: |case| {
            case.codes(|_, logboom| logboom == 40) && case.logboom.contains("must be the same on every broker")
        },
    },
    Deliberate {
        apis: &["ConsumerGroupHeartbeat"],
        kafka: "keeps the assignment of a classic group that it upgrades in mid-rebalance, unless a subscription is new",
        logboom: "assigns afresh, at the next epoch",
        why: "A half-made assignment could leave partitions unread.",
        applies: |case| {
            case.story == "migration"
                && case.asks("\"SubscribedTopicNames\":[]")
                && case.request.body["MemberEpoch"] == 0
                && case.within("MemberEpoch")
                && case.kafka().as_i64().map(|epoch| epoch + 1) == case.logboom().as_i64()
        },
    },
    Deliberate {
        apis: &["Produce"],
        kafka: "may accept a batch whose records are not numbered in order",
        logboom: "refuses it with `INVALID_RECORD`",
        why: "A batch is stored as it came, and readers trust its numbers.",
        applies: |case| {
            case.asks("\"OffsetDelta\"") && (case.codes(|_, logboom| logboom == 87) || case.within("RecordErrors"))
        },
    },
    Deliberate {
        apis: &["Produce"],
        kafka: "lists every record that lacks a key or has a bad timestamp, and no malformed one",
        logboom: "names the first record that is wrong in any way",
        why: "The check ends there, so a bad batch costs little and its reply stays small.",
        applies: |case| {
            case.within("RecordErrors")
                && (case.kafka() == ABSENT && case.logboom.contains("malformed")
                    || case.logboom() == ABSENT && !case.within("RecordErrors[0]"))
        },
    },
    Deliberate {
        apis: &["ConsumerGroupDescribe"],
        kafka: "deletes an empty consumer group when it refuses a JoinGroup to it",
        logboom: "keeps it",
        why: "A refused request changes nothing.",
        applies: |case| case.asks("-vacant") && case.follows("JoinGroup") && case.holds("ErrorCode", 69, 0),
    },
    Deliberate {
        apis: &["AlterConfigs", "IncrementalAlterConfigs"],
        kafka: "takes any negative `log.retention.ms` for no limit",
        logboom: "takes only -1, as both do for a topic's `retention.ms`",
        why: "A mistyped limit would keep records for ever.",
        applies: |case| case.holds("ErrorCode", 0, 42) && case.logboom.contains("-2\\\" for log.retention.ms"),
    },
    Deliberate {
        apis: &["Fetch"],
        kafka: "sends a topic that forces zstd to versions before 10",
        logboom: "answers `UNSUPPORTED_COMPRESSION_TYPE`",
        why: "Such a client cannot read it, and is told why.",
        applies: |case| case.request.version < 10 && case.codes(|_, logboom| logboom == 76),
    },
    Deliberate {
        apis: &["CreateTopics", "JoinGroup"],
        kafka: "checks the replicas before the partitions, the group id before the session timeout, and the protocols before the member id",
        logboom: "may name the other fault of a request that has both",
        why: "Both are true.",
        applies: |case| case.codes(|kafka, logboom| matches!((kafka, logboom), (38, 37) | (24, 26) | (23, 25))),
    },
    Deliberate {
        apis: &["Produce"],
        kafka: "fails the whole request if a batch has an unknown format",
        logboom: "fails that partition",
        why: "The other batches are sound.",
        applies: |case| case.asks("\"Magic\":3") && case.codes(|kafka, _| kafka == 2),
    },
    Deliberate {
        apis: &["DescribeTopicPartitions"],
        kafka: "answers `UNKNOWN_SERVER_ERROR` for the empty name",
        logboom: "answers `INVALID_TOPIC_EXCEPTION`",
        why: "The fault is the name's.",
        applies: |case| case.asks("\"Name\":\"\"") && case.codes(|kafka, _| kafka == -1),
    },
    Deliberate {
        apis: &["OffsetCommit"],
        kafka: "takes a commit at a member's own epoch in a partition that another was given at a later one",
        logboom: "refuses it as stale",
        why: "A late commit must not overwrite its successor's.",
        applies: |case| {
            case.request.body["GenerationIdOrMemberEpoch"].as_i64() > Some(0) && case.holds("ErrorCode", 0, 113)
        },
    },
];

/// Parts of a path that belong to APIs which Logboom does not serve. Those are outside the test, and no difference.
const UNBUILT: [&str; 7] = [
    "ApiKeys[",
    "[share.",
    "[streams.",
    "[kraft.version]",
    "[errors.deadletterqueue.copy.",
    "[errors.deadletterqueue.topic.",
    "ConfigResources[16 ",
];

/// A difference, and the request that it came from.
pub struct Case<'a> {
    pub story: &'static str,
    pub request: &'a Request,
    /// All of Logboom's reply as text, with its error messages.
    pub logboom: &'a str,
    /// The story so far, which ends with this request.
    pub steps: &'a [Step],
    pub difference: &'a Difference,
}

impl Deliberate {
    pub fn covers(&self, case: &Case) -> bool {
        (self.apis.is_empty() || self.apis.contains(&case.request.api)) && (self.applies)(case)
    }
}

impl Case<'_> {
    fn kafka(&self) -> &Value {
        &self.difference.values[0]
    }

    fn logboom(&self) -> &Value {
        &self.difference.values[1]
    }

    fn within(&self, part: &str) -> bool {
        self.difference.path.contains(part)
    }

    fn within_any(&self, parts: &[&str]) -> bool {
        parts.iter().any(|part| self.within(part))
    }

    fn follows(&self, api: &str) -> bool {
        self.steps.iter().any(|step| step.request.api == api)
    }

    fn asks(&self, text: &str) -> bool {
        self.request.body.to_string().contains(text)
    }

    pub fn is_unbuilt(&self) -> bool {
        self.within_any(&UNBUILT) && self.logboom() == ABSENT
    }

    /// Whether the values are one config value in two spellings.
    fn is_respelled(&self) -> bool {
        let plain = |value: &Value| {
            let item =
                |item: &str| item.trim().parse::<f64>().map_or(item.trim().to_lowercase(), |number| number.to_string());
            value.as_str().map(|text| text.split(',').map(item).collect::<BTreeSet<_>>())
        };
        self.difference.path.ends_with(".Value") && plain(self.kafka()) == plain(self.logboom())
    }

    /// Whether the difference is one of error codes, which pass this test.
    fn codes(&self, test: impl Fn(i64, i64) -> bool) -> bool {
        let codes = self.kafka().as_i64().zip(self.logboom().as_i64());
        self.difference.path.ends_with("ErrorCode") && codes.is_some_and(|(kafka, logboom)| test(kafka, logboom))
    }

    /// Whether the structure that differs has these values in a field.
    fn holds(&self, field: &str, kafka: impl Into<Value>, logboom: impl Into<Value>) -> bool {
        self.difference.holders.each_ref().map(|holder| &holder[field]) == [&kafka.into(), &logboom.into()]
    }

    /// Whether one side may have made a change that the other did not.
    pub fn splits_the_state(&self) -> bool {
        let reads = ["Describe", "List", "Fetch", "Metadata", "Find", "ApiVersions", "OffsetForLeaderEpoch", "Elect"];
        let Difference { path, values, .. } = self.difference;
        let is_count =
            ["BaseOffset", "MemberEpoch", "GenerationId", "ProducerEpoch"].iter().any(|it| path.ends_with(it));
        let is_outcome = path.is_empty()
            || (is_count && self.story != "regex")
            || (path.ends_with("ErrorCode") && values.contains(&0.into()));
        let is_trial = self.request.body["ValidateOnly"] == true || self.request.body["validateOnly"] == true;
        is_outcome && !is_trial && !reads.iter().any(|read| self.request.api.contains(read))
    }
}
