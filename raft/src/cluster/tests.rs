mod operators;
mod returns;

use std::collections::{BTreeMap, BTreeSet};

use logboom_storage::{LeaderEpoch, LogEnd, Loss, LossKind, Offset, PartitionId, TopicId, codec};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use uuid::Uuid;

use super::*;
use crate::{BrokerEpoch, NodeId, Slot};

const ORDERS: PartitionId = PartitionId { topic: TopicId(Uuid::from_u128(7)), index: 0 };

struct Cluster {
    image: Image,
    random: StdRng,
    log: Vec<Record>,
}

impl Cluster {
    fn of(racks: &[Option<&str>]) -> Cluster {
        let mut cluster = Cluster { image: Image::default(), random: StdRng::seed_from_u64(1), log: Vec::new() };
        for (id, rack) in (1..).zip(racks) {
            let registration = Registration { rack: rack.map(String::from), ..cluster.registration(id) };
            cluster.ask(Request::Register(registration)).unwrap();
        }
        cluster
    }

    /// Brokers 1, 2 and 3 hold `ORDERS`, and 1 leads.
    fn with_orders() -> Cluster {
        let mut cluster = Cluster::of(&[None; 3]);
        cluster.create(7, "orders", Placement::Explicit(vec![vec![NodeId(1), NodeId(2), NodeId(3)]])).unwrap();
        cluster
    }

    fn ask(&mut self, request: Request) -> Reply {
        decide(&mut self.image, request, &mut self.random, &mut self.log)
    }

    fn create(&mut self, id: u128, name: &str, placement: Placement) -> Reply {
        let id = TopicId(Uuid::from_u128(id));
        self.ask(Request::CreateTopic { id, name: name.into(), placement, configs: Configs::new() })
    }

    fn spread(&mut self, partitions: i32, replication_factor: i16) -> Vec<Vec<i32>> {
        self.create(9, "spread", Placement::Spread { partitions, replication_factor }).unwrap();
        let partitions = self.image.topic_named("spread").unwrap().partitions.values();
        partitions.map(|partition| partition.replicas.iter().map(|id| id.0).collect()).collect()
    }

    fn registration(&mut self, id: i32) -> Registration {
        let known = self.image.brokers.get(&NodeId(id));
        Registration {
            broker: NodeId(id),
            incarnation: Uuid::from_u128(self.random.random()),
            previous: known.map(|known| known.epoch),
            directory: known.map_or(Uuid::nil(), |known| known.directory),
            peer_address: String::new(),
            endpoints: Vec::new(),
            rack: None,
            losses: Vec::new(),
            torn: false,
        }
    }

    fn restart(&mut self, id: i32, loss: Option<(LossKind, i64)>) {
        let end = |offset| LogEnd { epoch: Some(LeaderEpoch(0)), offset: Offset(offset) };
        let losses = loss.map(|(kind, offset)| Loss { partition: ORDERS, kind, end: end(offset) });
        let registration = Registration { losses: Vec::from_iter(losses), ..self.registration(id) };
        self.ask(Request::Register(registration)).unwrap();
    }

    fn epoch(&self, id: i32) -> BrokerEpoch {
        self.image.brokers[&NodeId(id)].epoch
    }

    fn fence(&mut self, id: i32) {
        self.ask(Request::Fence { broker: NodeId(id), epoch: self.epoch(id), reason: FenceReason::Silent }).unwrap();
    }

    fn unfence(&mut self, id: i32) {
        self.ask(Request::Unfence { broker: NodeId(id), epoch: self.epoch(id) }).unwrap();
    }

    fn proposal(&self, change: ProposedChange) -> Request {
        let state = self.image.partition(ORDERS).unwrap();
        let proposals = vec![Proposal { partition: ORDERS, based_on: state.epoch, change }];
        Request::AlterPartitions { leader: state.leader.unwrap(), proposals }
    }

    fn configure(&mut self, name: &str, value: &str) {
        let (scope, configs) = (ConfigScope::Topic(ORDERS.topic), Configs::from([(name.into(), value.into())]));
        self.ask(Request::SetConfigs { scope, expected: Configs::new(), configs }).unwrap();
    }

    fn orders(&self) -> String {
        self.image.partition(ORDERS).unwrap().to_string()
    }
}

#[test]
fn a_fenced_leader_gives_way_to_the_first_of_its_isr() {
    let mut cluster = Cluster::with_orders();
    cluster.fence(1);
    assert_eq!(cluster.orders(), "leader 2 at epoch 1, ISR [2, 3]");
}

#[test]
fn only_a_replica_that_left_below_min_isr_may_lead_later() {
    let mut cluster = Cluster::with_orders();
    [3, 2, 1].into_iter().for_each(|id| cluster.fence(id));
    cluster.unfence(3);
    assert_eq!(cluster.orders(), "no leader at epoch 1, ISR [], ELR [2, 1]");
    cluster.unfence(2);
    assert_eq!(cluster.orders(), "leader 2 at epoch 2, ISR [2], ELR [1]");
}

#[test]
fn a_replica_with_a_torn_journal_leads_only_once_it_is_compared_with_another() {
    let mut cluster = Cluster::with_orders();
    cluster.restart(3, None);
    [1, 2].into_iter().for_each(|id| cluster.fence(id));
    cluster.restart(3, Some((LossKind::Torn, 5)));
    assert_eq!(cluster.orders(), "no leader at epoch 3, ISR [], ELR [2]");

    let mut cluster = Cluster::with_orders();
    [(1, 5), (2, 6), (3, 4)].into_iter().for_each(|(id, end)| cluster.restart(id, Some((LossKind::Torn, end))));
    assert_eq!(cluster.orders(), "leader 2 at epoch 3, ISR [2]");
}

#[test]
fn a_replica_with_a_torn_journal_gives_way_to_a_longer_log_whatever_else_that_has_lost() {
    let mut cluster = Cluster::with_orders();
    cluster.fence(3);
    cluster.restart(2, Some((LossKind::Damaged, 100)));
    cluster.restart(1, Some((LossKind::Torn, 90)));
    assert_eq!(cluster.orders(), "leader 2 at epoch 1, ISR [2]");

    let mut cluster = Cluster::with_orders();
    cluster.configure("min.insync.replicas", "1");
    [(3, 100), (2, 90), (1, 90)].into_iter().for_each(|(id, end)| cluster.restart(id, Some((LossKind::Torn, end))));
    assert_eq!(cluster.orders(), "leader 3 at epoch 1, ISR [3]");
}

#[test]
fn a_partition_made_below_min_isr_outlives_the_disk_of_its_only_member() {
    let mut cluster = Cluster::of(&[None; 3]);
    [2, 3].into_iter().for_each(|id| cluster.fence(id));
    cluster.create(7, "orders", Placement::Explicit(vec![vec![NodeId(1), NodeId(2), NodeId(3)]])).unwrap();
    cluster.restart(1, Some((LossKind::Damaged, 0)));
    cluster.unfence(2);
    assert_eq!(cluster.orders(), "leader 2 at epoch 2, ISR [2], ELR [3]");
}

#[test]
fn a_leader_whose_disk_fails_it_gives_way_to_the_elr_if_it_is_alone_in_the_isr() {
    let mut cluster = Cluster::with_orders();
    cluster.ask(cluster.proposal(ProposedChange::Shrink(vec![NodeId(2), NodeId(3)]))).unwrap();
    cluster.ask(cluster.proposal(ProposedChange::Resign { disk_failing: true })).unwrap();
    assert_eq!(cluster.orders(), "leader 2 at epoch 1, ISR [2], ELR [3, 1]");
}

#[test]
fn the_last_replica_standing_does_not_lead_with_a_shorter_log() {
    let mut cluster = Cluster::with_orders();
    [3, 2].into_iter().for_each(|id| cluster.fence(id));
    cluster.restart(1, Some((LossKind::Unsynced, 5)));
    assert_eq!(cluster.orders(), "no leader at epoch 1, ISR [], ELR [2]");
}

#[test]
fn a_durable_leader_keeps_leading_after_a_restart_but_in_a_new_epoch() {
    let mut cluster = Cluster::with_orders();
    cluster.restart(1, None);
    assert_eq!(cluster.orders(), "leader 1 at epoch 1, ISR [1, 2, 3]");
}

#[test]
fn when_all_buffered_replicas_lose_power_the_longest_log_leads() {
    let mut cluster = Cluster::with_orders();
    for (id, end) in [(2, 90), (1, 70), (3, 80)] {
        cluster.restart(id, Some((LossKind::Unsynced, end)));
    }
    assert_eq!(cluster.orders(), "leader 2 at epoch 2, ISR [2]");
}

#[test]
fn with_only_damaged_replicas_a_partition_waits_for_the_operator() {
    let mut cluster = Cluster::with_orders();
    [3, 2].into_iter().for_each(|id| cluster.fence(id));
    cluster.unfence(3);
    for id in [2, 1] {
        let wiped = Registration { directory: Uuid::max(), ..cluster.registration(id) };
        cluster.ask(Request::Register(wiped)).unwrap();
    }
    assert_eq!(cluster.orders(), "no leader at epoch 1, ISR []");
    cluster.configure(UNCLEAN_ELECTION, "true");
    assert_eq!(cluster.orders(), "leader 3 at epoch 2, ISR [3]");
}

#[test]
fn lowering_min_isr_ends_the_elr() {
    let mut cluster = Cluster::with_orders();
    [3, 2].into_iter().for_each(|id| cluster.fence(id));
    assert_eq!(cluster.orders(), "leader 1 at epoch 0, ISR [1], ELR [2]");
    cluster.configure(MIN_ISR, "1");
    assert_eq!(cluster.orders(), "leader 1 at epoch 0, ISR [1]");
}

#[test]
fn a_late_proposal_admits_neither_a_restarted_follower_nor_one_that_was_declined() {
    let mut cluster = Cluster::with_orders();
    cluster.fence(3);
    let expand = cluster.proposal(ProposedChange::Expand(vec![(NodeId(3), cluster.epoch(3))]));
    cluster.ask(expand.clone()).unwrap();
    cluster.unfence(3);
    cluster.ask(expand).unwrap();
    assert_eq!(cluster.orders(), "leader 1 at epoch 0, ISR [1, 2]");

    let expand = cluster.proposal(ProposedChange::Expand(vec![(NodeId(3), cluster.epoch(3))]));
    cluster.restart(3, None);
    cluster.ask(expand).unwrap();
    assert_eq!(cluster.orders(), "leader 1 at epoch 0, ISR [1, 2]");

    cluster.ask(cluster.proposal(ProposedChange::Expand(vec![(NodeId(3), cluster.epoch(3))]))).unwrap();
    assert_eq!(cluster.orders(), "leader 1 at epoch 0, ISR [1, 2, 3]");
}

#[test]
fn a_leader_that_resigns_leaves_the_isr_if_it_can_be_spared() {
    let mut cluster = Cluster::with_orders();
    cluster.ask(cluster.proposal(ProposedChange::Resign { disk_failing: false })).unwrap();
    assert_eq!(cluster.orders(), "leader 2 at epoch 1, ISR [2, 3]");
    cluster.ask(cluster.proposal(ProposedChange::Resign { disk_failing: false })).unwrap();
    assert_eq!(cluster.orders(), "leader 3 at epoch 2, ISR [2, 3]");
    cluster.ask(cluster.proposal(ProposedChange::Resign { disk_failing: true })).unwrap();
    assert_eq!(cluster.orders(), "leader 2 at epoch 3, ISR [2], ELR [3]");
}

#[test]
fn damage_that_the_others_have_moved_on_from_does_not_hold_up_a_later_recovery() {
    let mut cluster = Cluster::with_orders();
    cluster.restart(3, Some((LossKind::Damaged, 5)));
    cluster.fence(3);
    [1, 2].into_iter().for_each(|id| cluster.restart(id, Some((LossKind::Unsynced, 90))));
    assert_eq!(cluster.orders(), "leader 1 at epoch 2, ISR [1]");
}

#[test]
fn a_registration_takes_effect_once_and_never_after_a_later_one() {
    let mut cluster = Cluster::with_orders();
    let (late, current) = (cluster.registration(1), cluster.registration(1));
    for _ in 0..2 {
        assert_eq!(cluster.ask(Request::Register(current.clone())), Ok(Outcome::Registered(BrokerEpoch(2))));
    }
    assert_eq!(cluster.ask(Request::Register(late)), Err(Refusal::Stale));
}

#[test]
fn a_repeated_creation_does_not_bring_a_deleted_topic_back() {
    let mut cluster = Cluster::with_orders();
    cluster.ask(Request::DeleteTopic(ORDERS.topic)).unwrap();
    cluster.create(7, "orders", Placement::Spread { partitions: 1, replication_factor: 1 }).unwrap();
    assert_eq!(cluster.image.topic_named("orders"), None);
}

#[test]
fn leaders_are_even_and_a_dead_brokers_load_falls_to_all_the_others() {
    let assignment = Cluster::of(&[None; 5]).spread(20, 3);
    for broker in 1..=5 {
        let successors: Vec<i32> = assignment.iter().filter(|r| r[0] == broker).map(|r| r[1]).collect();
        assert_eq!((successors.len(), BTreeSet::from_iter(successors).len()), (4, 4));
        assert_eq!(assignment.iter().filter(|replicas| replicas.contains(&broker)).count(), 12);
    }
}

#[test]
fn replicas_cover_the_racks_even_when_racks_are_uneven() {
    let racks = ["a", "a", "a", "b", "b", "c"];
    for replicas in Cluster::of(&racks.map(Some)).spread(30, 3) {
        assert_eq!(replicas.iter().map(|&id| racks[id as usize - 1]).collect::<BTreeSet<_>>().len(), 3);
    }
}

#[test]
fn a_broker_that_is_down_gets_replicas_only_when_needed_and_never_first() {
    for (copies, expected) in [(2, 0), (3, 6)] {
        let mut cluster = Cluster::of(&[None; 3]);
        cluster.fence(2);
        let assignment = cluster.spread(6, copies);
        assert_eq!(assignment.iter().filter(|replicas| replicas.contains(&2)).count(), expected);
        assert!(assignment.iter().all(|replicas| replicas[0] != 2));
    }
}

#[test]
fn slots_stay_even_and_move_only_from_the_broker_that_left() {
    let mut cluster = Cluster::of(&[None; 3]);
    let before = cluster.image.clone();
    cluster.fence(2);
    let mut counts = BTreeMap::new();
    for slot in Slot::all() {
        let (old, new) = (before.slot(slot).unwrap(), cluster.image.slot(slot).unwrap());
        assert_eq!(old != new, old.broker == NodeId(2));
        *counts.entry(new.broker.0).or_insert(0) += 1;
    }
    assert_eq!(counts, BTreeMap::from([(1, 25), (3, 25)]));
}

#[test]
fn snapshots_and_deltas_agree_with_replay_on_random_histories() {
    for seed in 0..10 {
        let mut cluster = Cluster::of(&[None; 4]);
        let mut random = StdRng::seed_from_u64(seed);
        for step in 0..150 {
            let older = cluster.image.clone();
            let (broker, topic) = (random.random_range(1..=4), random.random_range(step / 2..=step));
            let id = TopicId(Uuid::from_u128(topic));
            match random.random_range(0..12) {
                0 => cluster.fence(broker),
                1 => cluster.unfence(broker),
                2 => cluster.restart(broker, None),
                3 => _ = cluster.ask(Request::DeleteTopic(id)),
                4 => _ = cluster.ask(Request::CreatePartitions { topic: id, count: 70, assignment: None }),
                5 => _ = (cluster.ask(Request::ShowOffsetsTopic), cluster.ask(Request::AllocateProducerIds)),
                _ => {
                    let placement = Placement::Spread { partitions: 2, replication_factor: 3 };
                    _ = cluster.create(step, &format!("t{step}"), placement);
                }
            }

            let image = &cluster.image;
            let delta = image.changes_since(&older);
            let all = image.stored_topics().flat_map(|topic| topic.partitions.keys().map(move |&at| (topic, at)));
            let differs = |&(topic, index): &(&Topic, i32)| {
                older.partition(PartitionId { topic: topic.id, index }) != topic.partition(index)
            };
            assert_eq!(delta.changed, all.filter(differs).collect::<Vec<_>>());
            assert_eq!(delta.deleted, older.topics().filter(|t| image.topic(t.id).is_none()).collect::<Vec<_>>());
        }
        for records in [cluster.log.clone(), cluster.image.records().collect()] {
            let mut replayed = Image::default();
            records.iter().for_each(|record| replayed.replay(record));
            assert_eq!(replayed, cluster.image);
        }
    }
}

#[test]
fn stored_records_keep_their_bytes() {
    let mut cluster = Cluster::with_orders();
    let endpoints = vec![Endpoint { listener: "L".into(), host: "h".into(), port: 9092 }];
    let broker = Broker { incarnation: Uuid::nil(), endpoints, ..cluster.image.brokers[&NodeId(1)].clone() };
    cluster.restart(3, Some((LossKind::Unsynced, 5)));
    let state = cluster.image.partition(ORDERS).unwrap().clone();
    let (id, node) = (ORDERS.topic, NodeId(1));
    let records = [
        Record::BrokerRegistered(broker),
        Record::BrokerFenced { broker: node, reason: FenceReason::Stopped },
        Record::BrokerUnfenced { broker: node },
        Record::BrokerStopping { broker: node },
        Record::ControllerRegistered { node },
        Record::TopicCreated { id, name: "t".into() },
        Record::TopicDeleted { id },
        Record::PartitionChanged { id: ORDERS, state, reason: Reason::Reconfigured },
        Record::ConfigsSet { scope: ConfigScope::ControllerDefaults, configs: [("k".into(), "v".into())].into() },
        Record::SlotAssigned { slot: Slot(49), owner: SlotOwner { broker: node, epoch: crate::SlotEpoch(2) } },
        Record::ProducerIdsAllocated { next: 1000 },
        Record::OffsetsTopicShown,
        Record::TopicNameFreed { name: "t".into(), next_epoch: LeaderEpoch(3) },
        Record::FeaturesSet(Features { epoch: 1, chosen: [(Feature::Transaction, 1)].into() }),
        Record::RecordsDeleted { id: ORDERS, before: Offset(5) },
        Record::ConfigsSet { scope: ConfigScope::Group("g".into()), configs: Configs::new() },
    ];
    let hex = |record: &Record| codec::encode(record).iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    assert_eq!(records.iter().map(hex).collect::<Vec<_>>(), include_str!("records.hex").lines().collect::<Vec<_>>());
}
