use logboom_raft::cluster::{Broker, ConfigScope, Partition, Reason, Record, UNCLEAN_ELECTION};
use logboom_raft::{PartitionEpoch, Version};
use logboom_storage::{LeaderEpoch, Offset, TopicId};
use uuid::Uuid;

use super::*;
use crate::{Lineage, OpenProposal};

const ID: PartitionId = PartitionId { topic: TopicId(Uuid::nil()), index: 0 };

/// One partition on brokers 1, 2 and 3. A log is written as the epoch of each record: `"001"`.
struct Rig {
    checker: StepChecker,
    image: Image,
    durable: bool,
}

impl Rig {
    /// Broker 1 leads epoch 0, and has committed two records.
    fn new(durable: bool) -> Rig {
        let mut rig = Rig { checker: StepChecker::default(), image: Image::default(), durable };
        (1..=3).for_each(|node| rig.register(node));
        rig.replay(Record::TopicCreated { id: ID.topic, name: "orders".into() }).unwrap();
        rig.elect(1, 0, &[1, 2, 3], &[]).unwrap();
        rig.follow(2, 0, "00").unwrap();
        rig.follow(3, 0, "00").unwrap();
        rig.lead(1, 0, "00", 2).unwrap();
        rig
    }

    fn replay(&mut self, record: Record) -> Result<(), Violation> {
        self.image.replay(&record);
        self.image.version.0 += 1;
        self.checker.check(NodeId(1), Step { image: Some(Arc::new(self.image.clone())), ..Step::default() })
    }

    fn register(&mut self, node: i32) {
        let (id, nil) = (NodeId(node), Uuid::nil());
        let epoch = BrokerEpoch(self.image.brokers.get(&id).map_or(1, |known| known.epoch.0 + 1));
        let (peer_address, endpoints, rack, fenced, stopping) = Default::default();
        let broker =
            Broker { id, epoch, incarnation: nil, directory: nil, peer_address, endpoints, rack, fenced, stopping };
        self.replay(Record::BrokerRegistered(broker)).unwrap();
    }

    fn elect(&mut self, leader: i32, epoch: i32, isr: &[i32], elr: &[i32]) -> Result<(), Violation> {
        let ids = |nodes: &[i32]| nodes.iter().copied().map(NodeId).collect();
        let state = Partition {
            replicas: ids(&[1, 2, 3]),
            leader: Some(NodeId(leader)),
            leader_epoch: LeaderEpoch(epoch),
            epoch: PartitionEpoch(self.image.partition(ID).map_or(0, |before| before.epoch.0 + 1)),
            isr: ids(isr),
            elr: ids(elr),
            last_known: Vec::new(),
        };
        self.replay(Record::PartitionChanged { id: ID, state, reason: Reason::Created })
    }

    fn view(&self, epoch: i32, log: &str) -> ReplicaView {
        let mut epochs: Vec<_> =
            log.bytes().zip(0..).map(|(digit, at)| (LeaderEpoch((digit - b'0').into()), Offset(at))).collect();
        epochs.dedup_by_key(|(epoch, _)| *epoch);
        let end = Offset(log.len() as i64);
        let (leader_epoch, durable) = (Some(LeaderEpoch(epoch)), self.durable);
        ReplicaView { leader_epoch, durable, stored: end, appended: Lineage { epochs, end }, ..ReplicaView::default() }
    }

    fn show(&mut self, node: i32, view: ReplicaView, is_synced: bool) -> Result<(), Violation> {
        let end = LogEnd { epoch: view.appended.epoch_at(view.stored + -1), offset: view.stored };
        let step = Step {
            broker_epoch: Some(self.image.brokers[&NodeId(node)].epoch),
            replicas: vec![(ID, Some(view))],
            synced: is_synced.then_some(end).into_iter().collect(),
            ..Step::default()
        };
        self.checker.check(NodeId(node), step)
    }

    fn follow(&mut self, node: i32, epoch: i32, log: &str) -> Result<(), Violation> {
        self.show(node, self.view(epoch, log), self.durable)
    }

    fn lead(&mut self, node: i32, epoch: i32, log: &str, high_watermark: i64) -> Result<(), Violation> {
        let view = ReplicaView { leads: true, high_watermark: Offset(high_watermark), ..self.view(epoch, log) };
        self.show(node, view, self.durable)
    }
}

#[track_caller]
fn breaks(rule: &str, outcome: Result<(), Violation>) {
    let summary = outcome.unwrap_err().summary;
    assert!(summary.starts_with(rule), "{summary}");
}

#[test]
fn a_term_has_one_controller() {
    let mut checker = StepChecker::default();
    let mut hear = |seen_by, node, term| {
        let leader = Leader { member: Member { node: NodeId(node), store: Uuid::nil() }, term };
        checker.check(NodeId(seen_by), Step { leader: Some(leader), ..Step::default() })
    };
    hear(1, 1, 5).unwrap();
    hear(2, 2, 6).unwrap();
    hear(3, 1, 5).unwrap();
    breaks("two controllers", hear(3, 3, 6));
}

#[test]
fn a_store_never_goes_back_a_term() {
    let mut checker = StepChecker::default();
    let mut show = |store, term| {
        let member = Member { node: NodeId(1), store: Uuid::from_u128(store) };
        checker.check(NodeId(1), Step { term: Some((member, term)), ..Step::default() })
    };
    show(1, 5).unwrap();
    show(1, 5).unwrap();
    show(2, 0).unwrap();
    breaks("forgotten vote", show(1, 4));
}

#[test]
fn equal_indexes_have_equal_states() {
    let mut checker = StepChecker::default();
    let mut replay =
        |node, applied, hash| checker.check(NodeId(node), Step { replayed: Some((applied, hash)), ..Step::default() });
    replay(1, 10, 111).unwrap();
    replay(1, 11, 222).unwrap();
    replay(2, 10, 111).unwrap();
    breaks("states differ", replay(2, 11, 333));
}

#[test]
fn equal_versions_have_equal_images() {
    let mut checker = StepChecker::default();
    let mut show = |node, version, controller| {
        let mut image = Image::default();
        image.replay(&Record::ControllerRegistered { node: NodeId(controller) });
        image.version = Version(version);
        checker.check(NodeId(node), Step { image: Some(Arc::new(image)), ..Step::default() })
    };
    show(1, 2, 7).unwrap();
    show(2, 1, 8).unwrap();
    show(2, 2, 7).unwrap();
    breaks("states differ", show(3, 1, 9));
}

#[test]
fn an_epoch_is_led_by_one_run_of_one_broker() {
    breaks("two leaders", Rig::new(true).lead(2, 0, "00", 2));
    let restart = |epoch| {
        let mut rig = Rig::new(true);
        rig.register(1);
        rig.lead(1, epoch, "00", 2)
    };
    restart(1).unwrap();
    breaks("two leaders", restart(0));
}

#[test]
fn the_high_watermark_waits_for_the_isr_and_the_elr() {
    let commit = |isr: &[i32], elr: &[i32]| {
        let mut rig = Rig::new(true);
        rig.elect(1, 1, isr, elr)?;
        rig.follow(2, 0, "000")?;
        rig.show(3, ReplicaView { stored: Offset(2), ..rig.view(0, "000") }, true)?;
        rig.lead(1, 0, "000", 3)
    };
    commit(&[1, 2], &[]).unwrap();
    breaks("early commit", commit(&[1, 2, 3], &[]));
    breaks("early commit", commit(&[1, 2], &[3]));
}

#[test]
fn the_high_watermark_waits_for_a_proposed_member_while_the_proposal_can_take_effect() {
    let commit = |based_on, run| {
        let mut rig = Rig::new(true);
        rig.elect(1, 0, &[1, 2], &[])?;
        rig.follow(2, 0, "000")?;
        let joining = vec![(NodeId(3), BrokerEpoch(run))];
        let proposal = Some(OpenProposal { based_on: PartitionEpoch(based_on), joining });
        rig.show(1, ReplicaView { leads: true, high_watermark: Offset(3), proposal, ..rig.view(0, "000") }, true)
    };
    commit(0, 1).unwrap();
    commit(1, 0).unwrap();
    breaks("early commit", commit(1, 1));
}

#[test]
fn a_proposal_admits_only_the_run_that_it_names() {
    let settle = |restarts, isr: &[i32]| {
        let mut rig = Rig::new(true);
        rig.elect(1, 0, &[1, 2], &[])?;
        let proposal = Some(OpenProposal { based_on: PartitionEpoch(1), joining: vec![(NodeId(3), BrokerEpoch(1))] });
        rig.show(1, ReplicaView { leads: true, proposal, ..rig.view(0, "00") }, true)?;
        if restarts {
            rig.register(3);
            rig.follow(3, 0, "00")?;
        }
        rig.elect(1, 0, isr, &[])
    };
    settle(false, &[1, 2, 3]).unwrap();
    settle(true, &[1, 2]).unwrap();
    breaks("late admission", settle(true, &[1, 2, 3]));
}

#[test]
fn a_proposal_is_settled_once() {
    let repeat = |isr: &[i32]| {
        let mut rig = Rig::new(true);
        rig.elect(1, 0, &[1, 2], &[]).unwrap();
        let proposal = Some(OpenProposal { based_on: PartitionEpoch(1), joining: vec![(NodeId(3), BrokerEpoch(1))] });
        rig.show(1, ReplicaView { leads: true, proposal, ..rig.view(0, "00") }, true).unwrap();
        rig.elect(1, 0, &[1, 2], &[]).unwrap();
        rig.elect(1, 0, isr, &[])
    };
    repeat(&[1]).unwrap();
    breaks("stale proposal", repeat(&[1, 2]));
    breaks("late admission", repeat(&[1, 2, 3]));
}

#[test]
fn a_follower_takes_old_records_only_from_its_leader() {
    let append = |leaders_log| {
        let mut rig = Rig::new(true);
        rig.follow(2, 0, leaders_log)?;
        rig.elect(2, 1, &[2, 3], &[])?;
        rig.follow(3, 1, "00")?;
        rig.follow(3, 1, "000")
    };
    append("000").unwrap();
    breaks("stale append", append("00"));
}

#[test]
fn a_durable_commit_needs_the_disks_word() {
    let commit = |durable, is_synced| {
        let mut rig = Rig::new(durable);
        rig.follow(2, 0, "000")?;
        rig.show(3, rig.view(0, "000"), is_synced)?;
        rig.lead(1, 0, "000", 3)
    };
    commit(true, true).unwrap();
    commit(false, false).unwrap();
    breaks("unsynced commit", commit(true, false));
}

#[test]
fn a_sync_of_replaced_records_does_not_count() {
    let mut rig = Rig::new(true);
    rig.follow(3, 0, "000").unwrap();
    rig.elect(2, 1, &[2, 3], &[]).unwrap();
    rig.show(3, rig.view(1, "001"), false).unwrap();
    breaks("unsynced commit", rig.lead(2, 1, "001", 3));
}

#[test]
fn only_a_complete_replica_joins_the_isr() {
    let join = |log| {
        let mut rig = Rig::new(true);
        rig.elect(1, 1, &[1, 2], &[])?;
        rig.follow(2, 1, "001")?;
        rig.lead(1, 1, "001", 3)?;
        rig.follow(3, 1, log)?;
        rig.elect(1, 2, &[1, 2, 3], &[])
    };
    join("001").unwrap();
    breaks("incomplete replica", join("00"));
    breaks("incomplete replica", join("0000"));
}

#[test]
fn a_log_starts_no_later_than_was_asked_for() {
    let trim = |before| {
        let mut rig = Rig::new(true);
        rig.replay(Record::RecordsDeleted { id: ID, before: Offset(before) })?;
        rig.show(2, ReplicaView { start: Offset(2), ..rig.view(0, "00") }, true)
    };
    trim(2).unwrap();
    breaks("lost start", trim(1));
}

#[test]
fn a_replica_that_lost_data_must_leave_when_it_registers() {
    let wipe = |isr: &[i32]| {
        let mut rig = Rig::new(true);
        rig.register(3);
        rig.elect(1, 1, isr, &[])?;
        rig.follow(3, 1, "")
    };
    wipe(&[1, 2]).unwrap();
    breaks("incomplete replica", wipe(&[1, 2, 3]));
}

#[test]
fn a_deposed_leader_commits_nothing_else() {
    let commit = |high_watermark| {
        let mut rig = Rig::new(true);
        rig.elect(2, 1, &[2, 3], &[])?;
        rig.follow(3, 1, "001")?;
        rig.lead(2, 1, "001", 3)?;
        rig.lead(1, 0, "000", high_watermark)
    };
    commit(2).unwrap();
    breaks("forked commit", commit(3));
}

#[test]
fn a_truncation_spares_what_is_committed() {
    let cut = |change: fn(&Rig) -> ReplicaView| {
        let mut rig = Rig::new(true);
        rig.follow(3, 0, "0000")?;
        rig.elect(2, 1, &[1, 2], &[])?;
        rig.show(3, change(&rig), true)
    };
    cut(|rig| rig.view(1, "00")).unwrap();
    cut(|rig| rig.view(1, "0011")).unwrap();
    // Retention has passed it.
    cut(|rig| ReplicaView { start: Offset(3), ..rig.view(1, "001") }).unwrap();
    breaks("committed data cut", cut(|rig| rig.view(1, "0")));
    breaks("committed data cut", cut(|rig| rig.view(1, "0111")));
}

#[test]
fn only_a_buffered_topic_carries_on_from_the_longest_log() {
    let blackout = |durable, isr: &[i32]| {
        let mut rig = Rig::new(durable);
        rig.register(1);
        rig.elect(1, 1, isr, &[])?;
        rig.lead(1, 1, "0", 1)?;
        rig.follow(2, 1, "01")?;
        rig.lead(1, 1, "01", 2)
    };
    blackout(false, &[1]).unwrap();
    breaks("incomplete replica", blackout(true, &[1]));
    breaks("incomplete replica", blackout(false, &[1, 3]));
}

#[test]
fn an_unclean_election_may_lose_anything() {
    let mut rig = Rig::new(true);
    let configs = [(UNCLEAN_ELECTION.to_owned(), "true".to_owned())].into();
    rig.replay(Record::ConfigsSet { scope: ConfigScope::Topic(ID.topic), configs }).unwrap();
    rig.register(3);
    rig.elect(3, 1, &[3], &[]).unwrap();
    rig.lead(3, 1, "1", 1).unwrap();
    rig.follow(1, 1, "1").unwrap();
    breaks("two leaders", rig.lead(2, 1, "1", 1));
}
