//! What is fixed before a run begins: the cluster's shape, its settings and the network's speed.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use logboom::{Config, Properties};
use logboom_client::Address;
use logboom_raft::cluster::Topic;
use logboom_raft::{Image, NodeId};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};

pub const DATA_DIR: &str = "/data";
const CLIENT_PORT: u16 = 9092;
const PEER_PORT: u16 = 9093;

/// `None` unless the file holds the records of a topic that exists.
pub fn topic_of_segment<'a>(image: &'a Image, file: &Path) -> Option<&'a Topic> {
    let (name, _) = file.parent()?.file_name()?.to_str()?.rsplit_once('-')?;
    let topic: &Topic = image.topic_named(name)?;
    (file.extension()? == "log").then_some(topic)
}

/// A machine. Each node has one, numbered as the node is, and all the clients share another.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host(pub i32);

impl Host {
    pub const CLIENTS: Host = Host(0);

    pub fn named(name: &str) -> Option<Host> {
        name.strip_prefix("node")?.parse().ok().map(Host)
    }

    /// Where clients reach its node.
    pub fn address(self) -> Address {
        Address::new(format!("{self:?}"), CLIENT_PORT)
    }
}

impl From<NodeId> for Host {
    fn from(node: NodeId) -> Host {
        Host(node.0)
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Host::CLIENTS { f.write_str("clients") } else { write!(f, "node{}", self.0) }
    }
}

/// Nodes are numbered from 1: the voters that are not brokers, the other voters, and the brokers that do not vote.
#[derive(Clone, Debug)]
pub struct Setup {
    pub seed: u64,
    pub voters: i32,
    /// How many of the voters are not brokers.
    pub only_voting: i32,
    pub extra_brokers: i32,
    pub max_latency: Duration,
    /// How much a connection takes, each way, before its writer must wait.
    pub socket_bytes: usize,
    /// A node whose files the others can make good. It scrubs them all the time.
    pub bad_disk: Option<Host>,
    /// Has the last word on each node's settings.
    pub adjust: fn(&mut Config),
}

impl Setup {
    /// Three nodes that all vote and hold partitions, on a fast network. The seed chooses their sizes.
    pub fn new(seed: u64) -> Setup {
        let (max_latency, socket_bytes) = (Duration::from_millis(2), 1 << 20);
        Setup {
            seed,
            voters: 3,
            only_voting: 0,
            extra_brokers: 0,
            max_latency,
            socket_bytes,
            bad_disk: None,
            adjust: |_| {},
        }
    }

    /// The seed chooses everything.
    pub fn random(seed: u64) -> Setup {
        let rng = &mut StdRng::seed_from_u64(seed);
        let voters = *[1, 1, 3, 3, 3, 3, 3, 5].choose(rng).unwrap();
        let only_voting = if rng.random_ratio(1, 5) { rng.random_range(1..=voters) } else { 0 };
        let brokers = *[1, 2, 3, 3, 3, 3, 3, 3, 4, 5].choose(rng).unwrap();
        let setup = Setup {
            voters,
            only_voting,
            extra_brokers: (brokers - (voters - only_voting)).max(0),
            max_latency: Duration::from_millis(*[1, 3, 10, 40].choose(rng).unwrap()),
            socket_bytes: *[16 << 10, 1 << 20].choose(rng).unwrap(),
            ..Setup::new(seed)
        };
        let is_expendable = |&node: &Host| setup.brokers().len() >= 3 && (voters >= 3 || !setup.votes(node));
        Setup {
            bad_disk: setup.nodes().into_iter().filter(is_expendable).choose(rng).filter(|_| rng.random()),
            ..setup
        }
    }

    pub fn nodes(&self) -> Vec<Host> {
        (1..=self.voters + self.extra_brokers).map(Host).collect()
    }

    pub fn brokers(&self) -> Vec<Host> {
        self.nodes().split_off(self.only_voting as usize)
    }

    pub fn votes(&self, node: Host) -> bool {
        node.0 <= self.voters
    }

    pub fn bootstrap(&self) -> Vec<Address> {
        self.brokers().into_iter().map(Host::address).collect()
    }

    /// Sizes are tiny in most runs, so that a few seconds see segments roll, checkpoints, snapshots and purges.
    pub fn config(&self, node: Host) -> Config {
        let voters: Vec<String> = (1..=self.voters).map(|id| format!("{id}@{:?}:{PEER_PORT}", Host(id))).collect();
        let (clients, peers) =
            (format!("PLAINTEXT://{}", node.address()), format!("CONTROLLER://{node:?}:{PEER_PORT}"));
        let (roles, listeners) = match (self.brokers().contains(&node), self.votes(node)) {
            (true, true) => ("broker,controller", format!("{clients},{peers}")),
            // Its peers share the clients' port.
            (true, false) => ("broker", clients),
            (false, _) => ("controller", peers),
        };
        let scrubs = self.bad_disk == Some(node);
        let properties = [
            ("node.id", &*node.0.to_string()),
            ("process.roles", roles),
            ("listeners", &listeners),
            ("controller.quorum.voters", &voters.join(",")),
            ("log.dirs", DATA_DIR),
            ("leader.imbalance.check.interval.seconds", "2"),
            ("log.retention.check.interval.ms", "300"),
            ("log.scrub.interval.ms", if scrubs { "1500" } else { "86400000" }),
            ("log.scrub.bytes.per.second", "1000000000"),
            // A broker whose clock has jumped back would refuse every record.
            ("log.message.timestamp.after.max.ms", &i64::MAX.to_string()),
            ("log.cleaner.backoff.ms", "300"),
            // The smaller takes several passes over a log.
            ("log.cleaner.dedupe.buffer.size", if self.seed.is_multiple_of(2) { "1024" } else { "65536" }),
            ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "300"),
            ("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector"),
            ("group.initial.rebalance.delay.ms", "0"),
            ("group.consumer.min.session.timeout.ms", "6000"),
            ("group.consumer.session.timeout.ms", "6000"),
            ("group.consumer.min.heartbeat.interval.ms", "500"),
            ("group.consumer.heartbeat.interval.ms", "500"),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
        let mut config = Config::new(Properties::from_iter(properties)).unwrap();
        config.secret = Some(b"the simulated cluster's secret".to_vec());

        // Each node has sizes of its own, and keeps them when it restarts.
        let rng = &mut StdRng::seed_from_u64(!self.seed.wrapping_mul(16).wrapping_add(node.0 as u64));
        let mut size = |choices: &[u64]| *choices.choose(rng).unwrap();
        config.segment_bytes_override = Some(size(&[1 << 10, 16 << 10, 1 << 20]));
        config.store.journal_bytes = size(&[64 << 10, 256 << 10, 1 << 20]);
        config.store.cache_bytes = size(&[0, 8 << 10, 32 << 20]) as usize;
        config.store.pending_bytes = size(&[8 << 10, 64 << 20]) as usize;
        config.store.bulk_bytes = size(&[512, 8 << 10]) as usize;
        config.store.max_open_files = size(&[2, 512]) as usize;
        config.quorum.snapshot_bytes = size(&[2 << 10, 16 << 10, 64 << 20]);
        config.quorum.chunk_bytes = size(&[256, 256 << 10]) as usize;
        config.quorum.kept_entries = size(&[0, 10, 5000]);
        config.quorum.segment_bytes = size(&[1 << 10, 16 << 10, 16 << 20]);
        config.quorum.cache_bytes = size(&[512, 2 << 20]) as usize;
        if scrubs {
            config.quorum.scrub_interval = Duration::from_millis(size(&[100, 1000]));
        }
        (self.adjust)(&mut config);
        config
    }
}
