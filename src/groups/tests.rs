//! The coordinator on a real quorum of one, with a simulated disk and clock: what takes days, or a stalled disk.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use logboom_client::env::{Clock, Random};
use logboom_raft::cluster::{Outcome, Placement, Registration, Request};
use logboom_raft::coordination::{CommittedOffset, MemberProfile};
use logboom_raft::{CallError, Host, Inbox, QuorumConfig, Seeds, Tuning};
use logboom_storage::disk::SimDisk;
use logboom_storage::{Offset, PartitionId, TopicId};
use tokio::time::sleep;
use uuid::Uuid;

use super::*;

const NODE: NodeId = NodeId(1);
const TOPIC: TopicId = TopicId(Uuid::from_u128(7));
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const TOOL: Identity = Identity { member_id: "", instance_id: None };
const MEMBER: Identity = Identity { member_id: "member", instance_id: None };

/// No limits and no delays, but Kafka's timers for the consumer protocol's members.
pub fn lenient_config() -> GroupConfig {
    let assignors = vec![Assignor::Uniform, Assignor::Range];
    GroupConfig {
        min_session_timeout: Duration::ZERO,
        max_session_timeout: Duration::MAX,
        initial_rebalance_delay: Duration::ZERO,
        max_size: usize::MAX,
        offset_metadata_max_bytes: 0,
        offsets_retention: None,
        retention_check_interval: CHECK_INTERVAL,
        consumer: ConsumerConfig { max_size: usize::MAX, assignors, may_upgrade: true, may_downgrade: true },
        consumer_timers: ConsumerTimers {
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: Duration::from_secs(5),
            assignment_interval: Duration::ZERO,
        },
    }
}

pub fn committer(from: Identity, epoch: i32) -> Committer {
    Committer { from, epoch, via: Via::OffsetCommit { version: 9 } }
}

fn partition(index: i32) -> PartitionId {
    PartitionId { topic: TOPIC, index }
}

#[derive(Default)]
struct World {
    day: Mutex<i64>,
    log_starts: Mutex<BTreeMap<PartitionId, Offset>>,
}

impl Clock for World {
    fn unix_millis(&self) -> i64 {
        *self.day.lock() * 24 * 60 * 60 * 1000
    }
}

impl Host for World {
    fn call(&self, _: &str, _: Bytes) -> BoxFuture<'static, Result<Bytes, CallError>> {
        async { Err(CallError::Refused) }.boxed()
    }

    fn now(&self) -> Timestamp {
        Timestamp(self.unix_millis())
    }
}

impl LogStarts for Arc<World> {
    fn log_starts(&self, partitions: Vec<PartitionId>) -> BoxFuture<'_, BTreeMap<PartitionId, Offset>> {
        let mut starts = self.log_starts.lock().clone();
        starts.retain(|partition, _| partitions.contains(partition));
        async { starts }.boxed()
    }
}

struct Node {
    world: Arc<World>,
    disk: SimDisk,
    groups: Groups,
}

impl Node {
    async fn start(offsets_retention: Option<Duration>) -> Node {
        let (world, disk) = (Arc::new(World::default()), SimDisk::new(1));
        let config = QuorumConfig {
            node: NODE,
            address: None,
            seeds: Seeds::Alone,
            may_vote: true,
            cluster_id: None,
            has_data: false,
            chosen_cluster_id: None,
            dir: "/metadata".into(),
            defaults: BTreeMap::new(),
            seed: 1,
            tuning: Tuning::default(),
        };
        let quorum = Quorum::start(config, world.clone(), Arc::new(disk.clone()), Inbox::default()).await.unwrap();
        let config = GroupConfig { offsets_retention, ..lenient_config() };
        let env = Env { clock: world.clone(), random: Random::seeded(1), ..Env::real() };
        let groups = Groups::new(NODE, quorum.clone(), env, config);
        let node = Node { world: world.clone(), disk, groups: groups.clone() };
        tokio::spawn(async move { groups.run(world).await });

        node.register().await;
        assert_eq!(node.groups.list().err(), Some(ResponseError::CoordinatorLoadInProgress));
        node.apply();
        let placement = Placement::Spread { partitions: 3, replication_factor: 1 };
        let create = Request::CreateTopic { id: TOPIC, name: "t".into(), placement, configs: BTreeMap::new() };
        assert_eq!(quorum.submit(create).await, Ok(Ok(Outcome::Done)));
        node
    }

    /// Gives every slot a new epoch.
    async fn register(&self) {
        let quorum = &self.groups.0.quorum;
        let previous = quorum.images().borrow().brokers.get(&NODE).map(|known| known.epoch);
        let (incarnation, directory) = (Uuid::from_u128(self.groups.0.env.random.next()), Uuid::nil());
        let (peer_address, endpoints, rack, losses, torn) = Default::default();
        let me = Registration {
            broker: NODE,
            incarnation,
            previous,
            directory,
            peer_address,
            endpoints,
            rack,
            losses,
            torn,
        };
        let Ok(Ok(Outcome::Registered(epoch))) = quorum.submit(Request::Register(me)).await else { panic!("refused") };
        quorum.heartbeat_as(Some(epoch));
    }

    fn apply(&self) {
        let image = self.groups.0.quorum.images().borrow().clone();
        self.groups.apply(&image);
    }

    async fn join(&self, member_id: &str) -> Result<Joined, ResponseError> {
        let (session_timeout, rebalance_timeout) = (Duration::from_secs(30), Duration::from_secs(60));
        let (instance_id, client_id, client_host) = Default::default();
        let profile = MemberProfile { instance_id, client_id, client_host, session_timeout, rebalance_timeout };
        let protocols = vec![Protocol { name: "range".into(), metadata: Bytes::new() }];
        let (member_id, protocol_type) = (member_id.into(), "connect".into());
        self.groups.join("g", Join { member_id, admission: Admission::Direct, profile, protocol_type, protocols }).await
    }

    async fn sync(&self) -> Result<(), ResponseError> {
        let request =
            SyncRequest { from: MEMBER, generation: 1, protocol_type: None, protocol: None, assignments: vec![] };
        self.groups.sync("g", request).await.map(drop)
    }

    async fn settle(&self) {
        self.join(MEMBER.member_id).await.unwrap();
        self.sync().await.unwrap();
    }

    /// A heartbeat of the consumer protocol from a member that reads nothing. Returns its epoch.
    async fn subscribe(&self, epoch: i32, pattern: &str) -> Result<i32, ResponseError> {
        let (client_id, client_host, rack, names, assignor) = Default::default();
        let (from, pattern, owned, rebalance_timeout) =
            (MEMBER, Some(pattern), Some(Default::default()), Some(CHECK_INTERVAL));
        let request =
            Heartbeat { from, epoch, client_id, client_host, rack, rebalance_timeout, names, pattern, assignor, owned };
        self.groups
            .consumer_heartbeat("g", &request)
            .await
            .map(|standing| standing.epoch)
            .map_err(|refusal| refusal.error)
    }

    /// Commits offset 10 in each partition.
    async fn commit(&self, from: Identity<'_>, generation: i32) -> Result<(), ResponseError> {
        let committed = CommittedOffset { offset: Offset(10), leader_epoch: None, metadata: "".into(), expires: None };
        let offsets = (0..3).map(|index| (partition(index), committed.clone())).collect();
        self.groups.commit("g", committer(from, generation), offsets).await
    }

    /// The partitions in which the group still has an offset after a check on that day.
    async fn kept_on(&self, day: i64) -> Vec<i32> {
        *self.world.day.lock() = day;
        sleep(2 * CHECK_INTERVAL).await;
        let slot = self.groups.catch_up().await.unwrap().slot_of("g").unwrap();
        slot.group("g").into_iter().flat_map(|group| group.offsets()).map(|offset| offset.partition.index).collect()
    }

    fn state(&self) -> Result<State, ResponseError> {
        self.groups.describe_classic("g").map(|(state, _)| state).map_err(|refusal| refusal.error)
    }
}

#[tokio::test(start_paused = true)]
async fn an_offset_outlives_its_week_unless_the_log_is_known_to_have_passed_it() {
    let node = Node::start(None).await;
    node.commit(TOOL, -1).await.unwrap();
    // The leader of partition 2 cannot be reached.
    *node.world.log_starts.lock() = [(partition(0), Offset(11)), (partition(1), Offset(10))].into();
    assert_eq!(node.kept_on(6).await, [0, 1, 2]);
    assert_eq!(node.kept_on(7).await, [1, 2]);
    assert_eq!(node.kept_on(89).await, [1, 2]);
    assert!(node.kept_on(90).await.is_empty());
    assert_eq!(node.state(), Err(ResponseError::GroupIdNotFound));
}

#[tokio::test(start_paused = true)]
async fn retention_counts_from_when_the_group_became_empty() {
    let node = Node::start(Some(Duration::from_secs(2 * 24 * 60 * 60))).await;
    node.settle().await;
    node.commit(MEMBER, 1).await.unwrap();
    assert_eq!(node.kept_on(400).await, [0, 1, 2]);
    node.register().await;
    node.apply();
    assert_eq!(node.kept_on(500).await, [0, 1, 2]);

    assert_eq!(node.groups.leave("g", &[MEMBER]).await, Ok(vec![Ok(())]));
    assert_eq!(node.kept_on(501).await, [0, 1, 2]);
    assert!(node.kept_on(502).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_consumer_group_keeps_the_offsets_of_what_it_subscribes_to_however_long_it_is_idle() {
    let node = Node::start(Some(Duration::from_secs(2 * 24 * 60 * 60))).await;
    node.apply();
    assert_eq!(node.subscribe(0, "t.*").await, Ok(2));
    node.commit(MEMBER, 2).await.unwrap();
    assert_eq!(node.kept_on(400).await, [0, 1, 2]);
    node.register().await;
    node.apply();
    assert_eq!(node.kept_on(500).await, [0, 1, 2]);

    assert_eq!(node.subscribe(2, "other").await, Ok(3));
    assert_eq!(node.kept_on(501).await, [0, 1, 2]);
    assert!(node.kept_on(502).await.is_empty());
    assert_eq!(node.subscribe(-1, "").await, Ok(-1));
    sleep(2 * CHECK_INTERVAL).await;
    assert!(node.groups.list().unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn while_the_disk_stalls_a_consumer_learns_of_no_new_epoch_but_keeps_its_old_one() {
    let node = Node::start(None).await;
    node.apply();
    assert_eq!(node.subscribe(0, "none").await, Ok(2));
    node.disk.stall(3 * QUORUM_TIMEOUT);
    assert_eq!(node.subscribe(2, "none").await, Ok(2));
    for _ in 0..2 {
        assert_eq!(node.subscribe(2, "t").await, Err(ResponseError::CoordinatorNotAvailable));
    }
    sleep(2 * QUORUM_TIMEOUT).await;
    assert_eq!(node.subscribe(2, "t").await, Ok(3));
}

#[tokio::test(start_paused = true)]
async fn a_new_epoch_shuts_out_the_old_ones_writes_and_starts_from_the_stored_generation() {
    let node = Node::start(None).await;
    node.settle().await;
    let (parked, ()) = tokio::join!(biased; node.join("newcomer"), async {
        node.register().await;
        assert_eq!(node.commit(MEMBER, 1).await, Err(ResponseError::NotCoordinator));
        node.apply();
    });
    assert_eq!(parked.err(), Some(ResponseError::NotCoordinator));
    assert_eq!(node.groups.heartbeat("g", MEMBER, 1), Ok(()));
    assert!(node.kept_on(0).await.is_empty());

    node.commit(MEMBER, 1).await.unwrap();
    sleep(Duration::from_secs(29)).await;
    assert_eq!(node.state(), Ok(State::Stable));
    sleep(Duration::from_secs(2)).await;
    assert_eq!(node.state(), Ok(State::Empty));
    assert!(node.groups.owner_of("g").unwrap().active("g").is_none());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_acknowledged_while_the_disk_stalls() {
    let node = Node::start(None).await;
    node.join(MEMBER.member_id).await.unwrap();
    node.disk.stall(3 * QUORUM_TIMEOUT);
    assert_eq!(node.sync().await, Err(ResponseError::CoordinatorNotAvailable));
    assert_eq!(node.commit(MEMBER, 1).await, Err(ResponseError::CoordinatorNotAvailable));
}

#[tokio::test(start_paused = true)]
async fn a_generation_is_stored_even_if_the_leader_hangs_up() {
    let node = Node::start(None).await;
    node.join(MEMBER.member_id).await.unwrap();
    assert_eq!(node.sync().now_or_never(), None);
    sleep(CHECK_INTERVAL).await;
    assert_eq!(node.state(), Ok(State::Stable));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_resigned_takes_no_slot_again() {
    let node = Node::start(None).await;
    node.groups.resign();
    node.apply();
    assert_eq!(node.state(), Err(ResponseError::NotCoordinator));
}

#[tokio::test(start_paused = true)]
async fn a_reader_of_the_view_gets_past_changes_that_are_all_gone() {
    let node = Node::start(None).await;
    node.commit(TOOL, -1).await.unwrap();
    node.groups.delete("g").await.unwrap();
    let slot = Slot::of("g");
    let read = |from| {
        let batches = node.groups.view_read(slot, Offset(from), usize::MAX);
        batches.iter().map(|batch| (batch.record_count(), batch.end_offset().0)).collect::<Vec<_>>()
    };
    assert_eq!((read(0), read(7)), (vec![(4, 7)], vec![]));

    // Records that change nothing still move the slot's time on.
    for day in 1..=2 {
        *node.world.day.lock() = day;
        node.groups.commit("g", committer(TOOL, -1), Vec::new()).await.unwrap();
    }
    assert_eq!(read(0), [(0, 7)]);
}
