//! The nodes of one simulation, driven from outside it one millisecond at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use logboom_raft::cluster::{Outcome, Placement, Registration, Reply, Request};
use logboom_raft::coordination::{CommittedOffset, Coordination, CoordinationRecord};
use logboom_raft::{
    Image, Inbox, NodeId, Quorum, QuorumConfig, QuorumStatus, Seeds, Slot, StartError, Tuning, Unavailable, WriteError,
};
use logboom_storage::disk::{Disk, SimDisk};
use logboom_storage::{Offset, PartitionId, Timestamp, TopicId};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::runtime::Handle;
use tracing::Instrument;
use uuid::Uuid;

use crate::network::{Port, Wires};

pub const DIR: &str = "/data/__cluster_metadata-0";
pub const TOPIC: TopicId = TopicId(Uuid::from_u128(7));

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn address(host: i32) -> String {
    format!("host{host}:9093")
}

pub fn voters(ids: impl IntoIterator<Item = i32>) -> Seeds {
    Seeds::Voters(ids.into_iter().map(|id| (NodeId(id), address(id))).collect())
}

/// Sizes at which a few hundred writes roll segments, take snapshots and purge.
pub fn tiny() -> Tuning {
    let (snapshot_bytes, segment_bytes) = (8_000, 2_000);
    Tuning { snapshot_bytes, segment_bytes, chunk_bytes: 300, kept_entries: 5, cache_bytes: 1_000, ..Tuning::default() }
}

/// A machine. Its number is its node id and its address, unless a test edits `config`.
pub struct Machine {
    pub config: QuorumConfig,
    pub disk: SimDisk,
    process: Arc<Mutex<Process>>,
    is_known_to_sim: bool,
}

#[derive(Default)]
struct Process {
    config: Option<QuorumConfig>,
    runtime: Option<Handle>,
    started: Option<Result<Quorum, StartError>>,
    is_registered: bool,
}

pub struct Cluster {
    sim: turmoil::Sim<'static>,
    pub random: StdRng,
    pub wires: Arc<Mutex<Wires>>,
    pub machines: BTreeMap<i32, Machine>,
    seed: u64,
}

impl Cluster {
    /// Machines 1 to `count`, each listing all as voters, and none started.
    pub fn new(seed: u64, count: i32, tuning: Tuning) -> Cluster {
        let filter = tracing_subscriber::EnvFilter::try_from_default_env().unwrap_or_else(|_| "off".into());
        tracing_subscriber::fmt().with_env_filter(filter).without_time().with_test_writer().try_init().ok();
        let mut builder = turmoil::Builder::new();
        let sim = builder.rng_seed(seed).enable_random_order().simulation_duration(Duration::MAX).build();
        let (random, wires) = (StdRng::seed_from_u64(seed), Arc::default());
        let mut cluster = Cluster { sim, random, wires, machines: BTreeMap::new(), seed };
        for host in 1..=count {
            cluster.add(host, voters(1..=count)).config.tuning = tuning.clone();
        }
        cluster
    }

    /// A formed cluster with every broker registered, and one topic.
    pub fn running(seed: u64, count: i32, tuning: Tuning) -> Cluster {
        let mut cluster = Cluster::new(seed, count, tuning);
        (1..=count).for_each(|host| cluster.start(host));
        cluster.settle();
        assert_eq!(cluster.submit(1, create_topic(TOPIC)), Ok(Ok(Outcome::Done)));
        cluster.settle();
        cluster
    }

    pub fn add(&mut self, host: i32, seeds: Seeds) -> &mut Machine {
        let config = QuorumConfig {
            node: NodeId(host),
            address: Some(address(host)),
            seeds,
            may_vote: true,
            cluster_id: None,
            has_data: false,
            chosen_cluster_id: None,
            dir: DIR.into(),
            defaults: BTreeMap::new(),
            seed: self.random.random(),
            tuning: self.machines.values().next().map(|first| first.config.tuning.clone()).unwrap_or_default(),
        };
        let disk = SimDisk::new(self.random.random());
        self.machines.entry(host).or_insert(Machine { config, disk, process: Arc::default(), is_known_to_sim: false })
    }

    pub fn config(&mut self, host: i32) -> &mut QuorumConfig {
        &mut self.machines.get_mut(&host).unwrap().config
    }

    pub fn disk(&self, host: i32) -> SimDisk {
        self.machines[&host].disk.clone()
    }

    pub fn start(&mut self, host: i32) {
        let machine = self.machines.get_mut(&host).unwrap();
        *machine.process.lock() = Process { config: Some(machine.config.clone()), ..Process::default() };
        if std::mem::replace(&mut machine.is_known_to_sim, true) {
            return self.sim.bounce(format!("host{host}"));
        }
        let (process, disk, wires) = (machine.process.clone(), machine.disk.clone(), self.wires.clone());
        self.sim.host(format!("host{host}"), move || {
            run_node(process.clone(), disk.clone(), wires.clone()).instrument(tracing::info_span!("", host)).map(Ok)
        });
    }

    pub fn kill(&mut self, host: i32) {
        self.machines[&host].disk.kill();
        self.sim.crash(format!("host{host}"));
        *self.machines[&host].process.lock() = Process::default();
    }

    pub fn power_cut(&mut self, host: i32) {
        self.kill(host);
        self.disk(host).power_cut();
    }

    pub fn wipe(&mut self, host: i32) {
        self.kill(host);
        self.disk(host).wipe();
    }

    pub fn stop(&mut self, host: i32) {
        let quorum = self.quorum(host);
        self.wait(quorum.stop());
        self.kill(host);
    }

    /// Loses what `from` sends to `to`.
    pub fn cut(&self, from: i32, to: i32) {
        self.wires.lock().cut.insert((address(from), address(to)));
    }

    pub fn isolate(&self, host: i32) {
        for other in self.others(host) {
            self.cut(host, other);
            self.cut(other, host);
        }
    }

    pub fn heal(&self) {
        self.wires.lock().cut.clear();
    }

    pub fn others(&self, host: i32) -> Vec<i32> {
        self.machines.keys().copied().filter(|&other| other != host).collect()
    }

    /// The machines whose process was started and not killed.
    pub fn up(&self) -> Vec<i32> {
        self.machines.iter().filter(|(_, it)| it.process.lock().config.is_some()).map(|(&host, _)| host).collect()
    }

    pub fn step(&mut self) {
        self.sim.step().unwrap();
        self.wires.lock().now = Timestamp(self.sim.elapsed().as_millis() as i64);
    }

    pub fn run_for(&mut self, span: Duration) {
        (0..span.as_millis()).for_each(|_| self.step());
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, is_done: impl FnMut(&Cluster) -> bool) -> Duration {
        self.run_up_to(Duration::from_secs(30), what, is_done)
    }

    #[track_caller]
    pub fn run_up_to(&mut self, limit: Duration, what: &str, mut is_done: impl FnMut(&Cluster) -> bool) -> Duration {
        let began = self.sim.elapsed();
        while !is_done(self) {
            assert!(self.sim.elapsed() - began < limit, "seed {}: gave up on: {what}", self.seed);
            self.step();
        }
        self.sim.elapsed() - began
    }

    #[track_caller]
    pub fn wait<T>(&mut self, future: impl Future<Output = T>) -> T {
        let (mut future, mut output) = (pin!(future), None);
        self.run_until("a call returns", |_| {
            output = future.as_mut().now_or_never();
            output.is_some()
        });
        output.unwrap()
    }

    /// Runs until every node that is up is a registered, unfenced broker, and all hold the same state.
    #[track_caller]
    pub fn settle(&mut self) {
        self.run_until("the nodes agree", |cluster| {
            let up = cluster.up();
            let is_live = |&host: &i32| cluster.is_registered(host) && !cluster.is_fenced(host, cluster.id(host));
            up.iter().all(is_live) && up.windows(2).all(|pair| cluster.state(pair[0]) == cluster.state(pair[1]))
        });
    }

    pub fn started(&self, host: i32) -> Option<Result<Quorum, StartError>> {
        self.machines[&host].process.lock().started.clone()
    }

    /// Starts a node that must refuse to run, and must leave its disk alone.
    #[track_caller]
    pub fn start_error(&mut self, host: i32) -> StartError {
        let before = self.files(host);
        self.start(host);
        self.run_until("start returns", |cluster| cluster.started(host).is_some());
        let error = self.started(host).unwrap().err().expect("the node started");
        self.kill(host);
        assert!(before == self.files(host), "the store changed");
        error
    }

    pub fn is_registered(&self, host: i32) -> bool {
        self.machines[&host].process.lock().is_registered
    }

    #[track_caller]
    pub fn quorum(&self, host: i32) -> Quorum {
        self.started(host).expect("the node is still starting").unwrap()
    }

    /// Calls `act` by the machine's own clock.
    pub fn on<T>(&self, host: i32, act: impl FnOnce() -> T) -> T {
        let runtime = self.machines[&host].process.lock().runtime.clone().unwrap();
        let _entered = runtime.enter();
        act()
    }

    pub fn has_controller(&self, host: i32) -> bool {
        self.started(host).and_then(Result::ok).is_some_and(|quorum| self.on(host, || quorum.has_controller()))
    }

    pub fn image(&self, host: i32) -> Arc<Image> {
        self.quorum(host).images().borrow().clone()
    }

    pub fn state(&self, host: i32) -> (Arc<Image>, Coordination) {
        (self.image(host), self.quorum(host).coordination(Coordination::clone))
    }

    fn id(&self, host: i32) -> i32 {
        self.machines[&host].config.node.0
    }

    pub fn is_fenced(&self, seen_from: i32, broker: i32) -> bool {
        self.image(seen_from).brokers[&NodeId(broker)].fenced
    }

    #[track_caller]
    pub fn submit(&mut self, host: i32, request: Request) -> Result<Reply, Unavailable> {
        let quorum = self.quorum(host);
        self.wait(quorum.submit(request))
    }

    #[track_caller]
    pub fn describe(&mut self, host: i32) -> QuorumStatus {
        let quorum = self.quorum(host);
        self.wait(quorum.describe()).unwrap()
    }

    #[track_caller]
    pub fn leader(&mut self) -> i32 {
        self.describe(self.up()[0]).leader.0
    }

    /// The voters' stores, once no voter is being replaced and no other life of one is listed.
    #[track_caller]
    pub fn voter_stores(&mut self) -> Vec<Uuid> {
        for _ in 0..100 {
            let QuorumStatus { voters, observers, .. } = self.describe(self.up()[0]);
            let nodes: BTreeSet<_> = voters.iter().chain(&observers).map(|member| member.node).collect();
            if nodes.len() == voters.len() + observers.len() {
                return voters.iter().map(|voter| voter.store).collect();
            }
            self.run_for(ms(50));
        }
        panic!("seed {}: a voter was not replaced", self.seed);
    }

    /// A group that `host` coordinates, as it sees things.
    pub fn group_of(&self, host: i32) -> Option<String> {
        let image = self.image(host);
        let is_mine = |group: &String| image.slot(Slot::of(group)).is_some_and(|owner| owner.broker == NodeId(host));
        (0..200).map(|number| format!("group{number}")).find(is_mine)
    }

    pub fn write(
        &self,
        host: i32,
        group: &str,
        record: CoordinationRecord,
    ) -> impl Future<Output = Result<(), WriteError>> + use<> {
        let slot = Slot::of(group);
        self.quorum(host).write(slot, self.image(host).slot(slot).unwrap().epoch, vec![record])
    }

    pub fn commit(&self, host: i32, group: &str, offset: i64) -> impl Future<Output = Result<(), WriteError>> + use<> {
        self.write(host, group, offset_commit(group, offset, ""))
    }

    /// Commits one offset after another, each in an entry of its own.
    pub fn commit_many(&mut self, host: i32, count: i64) -> String {
        let group = self.group_of(host).unwrap();
        for offset in 1..=count {
            let commit = self.commit(host, &group, offset);
            assert_eq!(self.wait(commit), Ok(()));
        }
        group
    }

    pub fn committed(&self, host: i32, group: &str) -> Option<i64> {
        self.quorum(host).coordination(|state| {
            let stored = state.slot(Slot::of(group)).group(group)?.offset(PartitionId { topic: TOPIC, index: 0 })?;
            Some(stored.committed.offset.0)
        })
    }

    /// Works on a machine's disk from outside.
    pub fn with_disk<T>(&self, host: i32, work: impl AsyncFnOnce(&dyn Disk) -> T) -> T {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(work(&self.disk(host)))
    }

    pub fn files(&self, host: i32) -> BTreeMap<PathBuf, Vec<u8>> {
        self.with_disk(host, async |disk| {
            let mut files = BTreeMap::new();
            for name in disk.list(Path::new(DIR)).await.unwrap_or_default() {
                let path = Path::new(DIR).join(name);
                let bytes = logboom_storage::disk::read_file(disk, &path).await.unwrap().unwrap();
                files.insert(path, bytes);
            }
            files
        })
    }
}

pub fn create_topic(id: TopicId) -> Request {
    let placement = Placement::Spread { partitions: 2, replication_factor: 1 };
    Request::CreateTopic { id, name: format!("topic{}", id.0.as_u128()), placement, configs: BTreeMap::new() }
}

pub fn offset_commit(group: &str, offset: i64, metadata: &str) -> CoordinationRecord {
    let committed =
        CommittedOffset { offset: Offset(offset), leader_epoch: None, metadata: metadata.into(), expires: None };
    let offsets = vec![(PartitionId { topic: TOPIC, index: 0 }, committed)];
    CoordinationRecord::OffsetsCommitted { group: group.into(), at: Timestamp(1), offsets }
}

/// Starts the quorum, then does the least that a broker does: registers, heartbeats and serves each image.
async fn run_node(process: Arc<Mutex<Process>>, disk: SimDisk, wires: Arc<Mutex<Wires>>) {
    let config = process.lock().config.clone().unwrap();
    process.lock().runtime = Some(Handle::current());
    let (broker, peer_address) = (config.node, config.address.clone().unwrap_or_default());
    let incarnation = Uuid::from_u64_pair(wires.lock().now.0 as u64, config.seed);
    let (port, inbox) = (Port { wires, address: peer_address.clone() }, Inbox::default());
    port.listen(inbox.clone());
    let started = Quorum::start(config, Arc::new(port), Arc::new(disk), inbox).await;
    process.lock().started = Some(started.clone());
    let Ok(quorum) = started else { return std::future::pending().await };

    let mut images = quorum.images();
    let epoch = loop {
        let previous = images.borrow().brokers.get(&broker).map(|known| known.epoch);
        let (peer_address, directory) = (peer_address.clone(), Uuid::nil());
        let (endpoints, rack, losses, torn) = Default::default();
        let registration =
            Registration { broker, incarnation, previous, directory, peer_address, endpoints, rack, losses, torn };
        match quorum.submit(Request::Register(registration)).await {
            Ok(Ok(Outcome::Registered(epoch))) => break epoch,
            _ => tokio::time::sleep(ms(1)).await,
        }
    };
    quorum.heartbeat_as(Some(epoch));
    process.lock().is_registered = true;
    loop {
        quorum.set_served(images.borrow_and_update().version);
        images.changed().await.unwrap();
    }
}
