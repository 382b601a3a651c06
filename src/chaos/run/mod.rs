//! One run of `logboom chaos`: load, faults, healing, and a verdict.
//!
//! The run only causes and records. What its clients saw, and whether the cluster came back and kept running, go into
//! a [`History`], and [`check`] alone judges that.

mod stage;
mod story;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use logboom_client::admin::{ConfigChange, Resource};
use logboom_client::env::Env;
use logboom_client::{Acks, Admin, Client, ClientConfig, Isolation, NewTopic, Position, TopicPartition};
use logboom_raft::NodeId;
use logboom_raft::cluster::MIN_ISR;
use parking_lot::Mutex;
use stage::Stage;
use story::Story;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::history::{Demand, Fact, Micros, Topic};
use super::local::{Cluster, View, Watcher};
use super::report::Report;
use super::scenario::{Fault, Scenario, Verb};
use super::workload::{CONSUMER_GROUPS, Role, Workload, mixed_topics};
use super::{History, check};

/// The load's topic.
pub const TOPIC: &str = "logboom-chaos";
pub const PARTITIONS: i32 = 3;
/// How long a healed cluster has for each thing that is demanded of it. It bounds hanging, and measures no speed.
pub const MAX_RECOVERY: Duration = Duration::from_secs(60);

/// The run has failed already, and only looks for more to tell.
const MAX_WAIT_AFTER_FAILURE: Duration = Duration::from_secs(5);
const REPLICAS: i32 = 3;
/// Whatever the nodes are set to, the load's topics take their records and keep them as they were sent.
const TOPIC_SETTINGS: [(&str, &str); 9] = [
    ("cleanup.policy", "delete"),
    ("compression.type", "producer"),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    ("max.message.bytes", "1048588"),
    ("message.timestamp.type", "CreateTime"),
    ("message.timestamp.before.max.ms", "9223372036854775807"),
    ("message.timestamp.after.max.ms", "3600000"),
    // The least that is allowed, so that faults meet segments that roll.
    ("segment.bytes", "1048576"),
];
/// Its records are deleted soon after they are written.
const PRUNED: &str = "logboom-chaos-pruned";
/// By default a scrub takes a day to find what no reader comes across.
const HASTY_SCRUB: [&str; 2] = ["log.scrub.interval.ms=5000", "log.scrub.bytes.per.second=268435456"];
/// The nodes have no racks, so only a client that asks a follower of its own accord is served by one.
const FOLLOWERS_SERVE: &str = "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";
/// For the load's own groups. A member whose leaving got lost would otherwise keep its partitions for 45 s.
const GROUP_TIMERS: [(&str, &str); 2] = [("session.timeout.ms", "6000"), ("heartbeat.interval.ms", "500")];
const MAX_VALUE_BYTES: u32 = 200;
/// A client that does not produce rests for up to the time of this many records, so that all load follows the rate.
const REST_IN_RECORDS: u64 = 60;
const MAX_REST: Duration = Duration::from_millis(500);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);

pub struct Run {
    pub scenario: Scenario,
    /// Then nobody asked for any one step, so a step is dropped if it is late or could cost someone's data.
    pub is_drawn: bool,
    pub duration: Duration,
    /// With 0 there are no clients and no topic.
    pub records_per_second: u32,
    /// Keeps the healed cluster up until the run is interrupted.
    pub stays: bool,
    /// Ends the faults early.
    pub interrupted: watch::Receiver<bool>,
    /// Takes each line of the narration.
    pub say: fn(&str),
    /// Whether the narration has told of a violation, which stands even if the run then ends without a verdict.
    pub has_told_violation: Cell<bool>,
}

impl Run {
    /// Starts the cluster, and makes the load's topic.
    pub async fn prepare(&self, cluster: &mut Cluster) -> Result<()> {
        cluster.spares_other_topics = true;
        cluster.settings.insert(0, FOLLOWERS_SERVE.to_owned());
        cluster.settings.splice(..0, GROUP_TIMERS.map(|(name, ms)| format!("group.consumer.min.{name}={ms}")));
        if self.scenario.0.iter().any(|step| matches!(step.fault, Fault::Each(Verb::Rot, _))) {
            cluster.settings.splice(..0, HASTY_SCRUB.map(str::to_owned));
        }
        timeout(MAX_RECOVERY, cluster.start()).await.context("the cluster did not form")??;
        if self.has_load() {
            let client = Client::new(ClientConfig::new(cluster.addresses.clone()));
            let plain = [NewTopic::new(TOPIC).partitions(PARTITIONS), NewTopic::new(PRUNED).partitions(1)];
            for topic in plain.into_iter().chain(mixed_topics()) {
                let topic = topic.replicas(cluster.size().min(REPLICAS) as i16);
                let unset = |(name, _): &(&str, &str)| topic.configs.iter().all(|(own, _)| own != name);
                let settings = Vec::from_iter(TOPIC_SETTINGS.into_iter().filter(unset));
                let topic = settings.into_iter().fold(topic, |topic, (name, value)| topic.config(name, value));
                client.create_topic(topic).await.context("cannot make a topic")?;
            }
            let timers = GROUP_TIMERS.map(|(name, ms)| (format!("consumer.{name}"), ConfigChange::Set(ms.to_owned())));
            let changes = CONSUMER_GROUPS.map(|group| (Resource::Group(group.to_owned()), timers.to_vec()));
            let mut altered = Admin::from(client).alter_configs(&changes.into()).await.into_values();
            altered.try_for_each(|altered| altered).context("cannot set the timers of the load's groups")?;
            cluster.own_topics.push(TOPIC.to_owned());
        }
        Ok(())
    }

    /// Leaves the cluster stopped. An error is a failure of this machine, and says nothing about the cluster.
    pub async fn carry_out(&self, cluster: &mut Cluster) -> Result<(History, Report)> {
        let watcher = Watcher::start(&cluster.addresses);
        let since = Instant::now();
        watcher.until(MAX_RECOVERY, View::is_whole).await;

        let rest = MAX_REST.min(Duration::from_secs(REST_IN_RECORDS) / self.records_per_second.max(1));
        let mut workload = Workload::new(Env::real(), cluster.addresses.clone(), rest);
        let story = Mutex::new(Story::begin(self.say, self.has_load()));
        if self.has_load() {
            workload.limit_rate(self.records_per_second);
            workload.add_mix(TOPIC, PARTITIONS, MAX_VALUE_BYTES);
            workload.add_transactions_and_compaction();
            workload.declare(Topic::new(PRUNED));
            let produce = Role::Produce { acks: Acks::All, max_value_bytes: MAX_VALUE_BYTES };
            for role in [produce, Role::Tail(Isolation::ReadUncommitted), Role::Prune] {
                workload.add(&TopicPartition::new(PRUNED, 0), role);
            }
        }
        let mut stage = Stage { run: self, cluster, watcher: &watcher, workload: &workload, story: &story };
        let watching = async {
            loop {
                story.lock().see(watcher.view(since));
                sleep(SAMPLE_INTERVAL).await;
            }
        };
        let mut watching = pin!(watching);
        let has_recovered = tokio::select! {
            played = stage.play() => played?,
            () = &mut watching => unreachable!("it has no end"),
        };
        let patience = if has_recovered { MAX_RECOVERY } else { MAX_WAIT_AFTER_FAILURE };
        let mut history = tokio::select! {
            history = workload.settle(patience) => history,
            () = &mut watching => unreachable!("it has no end"),
        };
        story.lock().end_time_line();
        _ = timeout(MAX_WAIT_AFTER_FAILURE, ask_for_min_isr(cluster, &story)).await;

        if self.stays && !*self.interrupted.borrow() {
            story.lock().tell("the faults are over; the cluster stays up until Ctrl-C");
            self.interruption().await;
        }
        cluster.stop().await;
        let (at, crashes) = (story.lock().now().as_micros() as Micros, cluster.take_crashes());
        history.facts.push(Fact { at, about: Demand::NoCrash, holds: crashes.is_empty(), detail: crashes.join("; ") });
        for (partition, node) in history.replicas_to_read() {
            let dir = cluster.data_dir(node).join(partition.to_string());
            let files = files_in(&dir).with_context(|| format!("cannot read {}", dir.display()))?;
            history.add_replica(&partition, node, files);
        }
        let mut verdict = check(&history);
        if !self.has_load() {
            verdict.invariants.retain(|invariant| invariant.name != "enough-evidence");
        }
        let told = story.lock().end(&history);
        let report = Report { nodes: cluster.ids().map(NodeId).collect(), verdict, ..told };
        Ok((history, report))
    }

    pub async fn interruption(&self) {
        _ = self.interrupted.clone().wait_for(|&interrupted| interrupted).await;
    }

    fn has_load(&self) -> bool {
        self.records_per_second > 0
    }
}

/// Returns once any topic holds a record. Before the load begins, that is someone else's.
pub async fn first_record(cluster: &Cluster) {
    let admin = Admin::new(ClientConfig::new(cluster.addresses.clone()));
    loop {
        let topics = admin.list_topics().await.unwrap_or_default();
        let each = topics.iter().filter(|(_, topic)| !topic.internal).flat_map(|(name, topic)| {
            topic.partitions.iter().map(move |described| TopicPartition::new(name, described.partition))
        });
        let ends = admin.list_offsets(&Vec::from_iter(each), Position::Latest).await;
        if ends.into_values().flatten().flatten().any(|end| end.offset > 0) {
            return;
        }
        sleep(4 * SAMPLE_INTERVAL).await;
    }
}

/// The report marks where a partition had too few replicas in sync.
async fn ask_for_min_isr(cluster: &Cluster, story: &Mutex<Story>) {
    let admin = Admin::new(ClientConfig::new(cluster.addresses.clone()));
    let topics = story.lock().topics();
    for topic in topics {
        let configs = admin.describe_configs(&[Resource::Topic(topic.clone())]).await;
        let found = configs.into_values().flatten().flatten().find(|config| config.name == MIN_ISR);
        if let Some(min_isr) = found.and_then(|config| config.value?.parse().ok()) {
            story.lock().learn_min_isr(&topic, min_isr);
        }
    }
}

/// A replica that has never held a record has no directory.
fn files_in(dir: &Path) -> std::io::Result<BTreeMap<String, Bytes>> {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry?;
        Ok((entry.file_name().to_string_lossy().into_owned(), fs::read(entry.path())?.into()))
    };
    if dir.exists() { fs::read_dir(dir)?.map(read).collect() } else { Ok(BTreeMap::new()) }
}
