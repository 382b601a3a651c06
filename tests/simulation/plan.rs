//! Everything that a seed decides before the run begins: sizes, speeds and faults.

use std::ops::RangeInclusive;
use std::time::Duration;

use logboom::{Config, Properties};
use logboom_client::Address;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::network::Host;

pub const DATA_DIR: &str = "/data";
const CLIENT_PORT: u16 = 9092;
const PEER_PORT: u16 = 9093;

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub max_latency: Duration,
    /// The longest that a client rests between steps.
    pub rest: Duration,
    pub max_value_bytes: u32,
    /// Of the topic that has fewer than three.
    pub few_replicas: i16,
    /// A fault that comes while the cluster is still forming.
    pub early_fault: Option<Episode>,
    /// Timed from when the clients have got going. They may overlap.
    pub episodes: Vec<Episode>,
    /// Whether, from then on, the disks only pretend to sync.
    pub ignore_syncs: bool,
}

#[derive(Clone, Debug)]
pub struct Episode {
    pub at: Duration,
    pub lasts: Duration,
    pub fault: Fault,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// `kill -9`. The page cache survives, and the port refuses connections.
    Kill(Host),
    /// SIGTERM.
    Stop(Host),
    /// Unsynced writes are lost or torn, and the machine goes silent.
    PowerCut(Host),
    /// A power cut of all three at once. They return one by one.
    Blackout,
    /// No traffic to or from the other nodes. Clients still reach it, unless they are cut off too.
    Isolate { node: Host, from_clients: bool },
    /// No traffic between two machines.
    Sever(Host, Host),
    /// No traffic from the first machine to the second.
    OneWay(Host, Host),
    /// As `OneWay`, but what was held is then lost with its connections.
    Drop(Host, Host),
    /// Disk operations hang.
    StallDisk(Host),
    /// The next sync of a file fails, and no later one writes those changes. The node may exit, and is started again.
    FailSync(Host),
}

impl Plan {
    pub fn new(seed: u64) -> Plan {
        let rng = &mut StdRng::seed_from_u64(seed);
        // Some seeds spare two of the nodes' power, so that buffered data has a promise to keep.
        let unpowered = if rng.random_ratio(1, 3) { vec![node(rng)] } else { Host::NODES.to_vec() };
        let mut at = Duration::ZERO;
        let episodes = (0..rng.random_range(4..=8)).map(|_| {
            // Close on the last fault, in its recovery, or well after.
            at += any_of(rng, &[0..=30, 30..=600, 600..=2500]);
            // Too short to be noticed, about as long as the failure detectors take, or longer.
            let lasts = any_of(rng, &[1..=200, 700..=2500, 2500..=4000]);
            Episode { at, lasts, fault: fault(rng, &unpowered) }
        });
        let episodes = episodes.collect();
        Plan {
            seed,
            max_latency: any_of(rng, &[1..=1, 2..=10, 10..=40]),
            rest: any_of(rng, &[10..=30, 30..=100, 100..=200]),
            max_value_bytes: *[20, 300, 3000].choose(rng).unwrap(),
            few_replicas: rng.random_range(1..=2),
            early_fault: rng.random_ratio(1, 4).then(|| Episode {
                at: millis(rng, 0..=400),
                lasts: millis(rng, 1..=500),
                fault: fault(rng, &unpowered),
            }),
            episodes,
            ignore_syncs: false,
        }
    }

    /// Buffered data may be lost when more than one of its replicas loses power or fails to sync.
    pub fn spares_buffered_data(&self) -> bool {
        let loses_power = |&&node: &&Host| {
            self.early_fault.iter().chain(&self.episodes).any(|episode| match episode.fault {
                Fault::PowerCut(cut) | Fault::FailSync(cut) => cut == node,
                fault => matches!(fault, Fault::Blackout),
            })
        };
        Host::NODES.iter().filter(loses_power).count() <= 1
    }

    /// Sizes are tiny in most runs, so that a few seconds see segments roll, checkpoints, snapshots and purges.
    pub fn config(&self, node: Host) -> Config {
        let peers = Host::NODES.map(|peer| format!("{}@{}:{PEER_PORT}", peer.0, peer.name()));
        let properties = [
            ("node.id", node.0.to_string()),
            ("process.roles", "broker,controller".into()),
            ("listeners", format!("PLAINTEXT://{},CONTROLLER://{}:{PEER_PORT}", address(node), node.name())),
            ("controller.listener.names", "CONTROLLER".into()),
            ("controller.quorum.voters", peers.join(",")),
            ("log.dirs", DATA_DIR.into()),
            ("leader.imbalance.check.interval.seconds", "2".into()),
            ("log.retention.check.interval.ms", "300".into()),
            ("group.initial.rebalance.delay.ms", "0".into()),
        ];
        let properties: Properties = properties.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        let mut config = Config::new(properties).unwrap();
        config.secret = Some(b"the simulated cluster's secret".to_vec());

        // Each node has sizes of its own, and keeps them when it restarts.
        let rng = &mut StdRng::seed_from_u64(!self.seed.wrapping_mul(4).wrapping_add(node.0 as u64));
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
        config
    }
}

pub fn address(node: Host) -> Address {
    Address::new(node.name(), CLIENT_PORT)
}

fn fault(rng: &mut StdRng, unpowered: &[Host]) -> Fault {
    let mut pair = [node(rng), Host::CLIENTS];
    pair[1] = *pair[0].others().collect::<Vec<_>>().choose(rng).unwrap();
    pair.shuffle(rng);
    match rng.random_range(0..17) {
        0..=2 => Fault::Kill(node(rng)),
        3..=4 => Fault::Stop(node(rng)),
        5..=6 if unpowered.len() > 1 => Fault::Blackout,
        5..=8 => Fault::PowerCut(*unpowered.choose(rng).unwrap()),
        9..=10 => Fault::Isolate { node: node(rng), from_clients: rng.random() },
        11 => Fault::Sever(pair[0], pair[1]),
        12 => Fault::OneWay(pair[0], pair[1]),
        13..=14 => Fault::Drop(pair[0], pair[1]),
        15 => Fault::StallDisk(node(rng)),
        _ => Fault::FailSync(*unpowered.choose(rng).unwrap()),
    }
}

fn node(rng: &mut StdRng) -> Host {
    *Host::NODES.choose(rng).unwrap()
}

fn millis(rng: &mut StdRng, range: RangeInclusive<u64>) -> Duration {
    Duration::from_millis(rng.random_range(range))
}

fn any_of(rng: &mut StdRng, ranges: &[RangeInclusive<u64>]) -> Duration {
    let range = ranges.choose(rng).unwrap().clone();
    millis(rng, range)
}
