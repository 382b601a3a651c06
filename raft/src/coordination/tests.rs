use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use logboom_storage::{LeaderEpoch, PartitionId, Timestamp, codec};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use uuid::Uuid;

use super::changes::{MAX_TOMBSTONES, TOMBSTONE_RETENTION_MS};
use super::*;
use crate::cluster::Record;

const SLOT: Slot = Slot(7);
const DAY: i64 = TOMBSTONE_RETENTION_MS as i64;

fn partition(topic: u128, index: i32) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::from_u128(topic)), index }
}

fn commit(group: &str, at: i64, offsets: &[(PartitionId, i64)]) -> CoordinationRecord {
    let committed = |offset| CommittedOffset { offset, leader_epoch: None, metadata: "".into(), expires: None };
    let offsets = offsets.iter().map(|&(partition, offset)| (partition, committed(Offset(offset)))).collect();
    CoordinationRecord::OffsetsCommitted { group: group.into(), at: Timestamp(at), offsets }
}

fn generation(group: &str, at: i64, number: i32, members: &[&str]) -> CoordinationRecord {
    let member = |&id: &&str| GenerationMember {
        id: id.into(),
        profile: MemberProfile {
            instance_id: Some("i".into()),
            client_id: "c".into(),
            client_host: "h".into(),
            session_timeout: Duration::from_secs(45),
            rebalance_timeout: Duration::from_millis(1500),
        },
        subscription: Bytes::from("s"),
        assignment: Bytes::from("a"),
    };
    let generation = Generation {
        number,
        protocol_type: "t".into(),
        protocol: members.first().map(|_| "p".into()),
        leader: members.first().map(|&id| id.into()),
        members: members.iter().map(member).collect(),
    };
    CoordinationRecord::GenerationStored { group: group.into(), at: Timestamp(at), generation: Arc::new(generation) }
}

fn expire(group: &str, at: i64, partitions: &[PartitionId], seen: Offset) -> CoordinationRecord {
    CoordinationRecord::OffsetsExpired { group: group.into(), at: Timestamp(at), partitions: partitions.into(), seen }
}

fn delete(group: &str, at: i64) -> CoordinationRecord {
    CoordinationRecord::GroupDeleted { group: group.into(), at: Timestamp(at) }
}

/// One slot of a cluster that has topics `t1` and `t2`.
struct Fixture {
    state: Coordination,
    image: Image,
}

impl Fixture {
    fn new(records: impl IntoIterator<Item = CoordinationRecord>) -> Fixture {
        let mut image = Image::default();
        for topic in [1, 2] {
            image.replay(&Record::TopicCreated { id: partition(topic, 0).topic, name: format!("t{topic}") });
        }
        let mut fixture = Fixture { state: Coordination::default(), image };
        records.into_iter().for_each(|record| fixture.replay(record));
        fixture
    }

    fn replay(&mut self, record: CoordinationRecord) {
        self.state.replay(SLOT, &record, &self.image);
    }

    fn delete_topic(&mut self, topic: u128) {
        let id = partition(topic, 0).topic;
        self.image.replay(&Record::TopicDeleted { id });
        self.state.forget_topic(id);
    }

    fn slot(&self) -> &SlotState {
        self.state.slot(SLOT)
    }

    fn changes(&self) -> Vec<String> {
        let line = |(number, Change { group, value, .. }): (Offset, &Change)| match value {
            Value::Generation(Some(generation)) => format!("{number} {group} generation {}", generation.number),
            Value::Generation(None) => format!("{number} {group} gone"),
            Value::Offset { topic, partition, committed } => {
                let offset = committed.as_ref().map_or("gone".into(), |committed| committed.offset.to_string());
                format!("{number} {group} {topic}-{} {offset}", partition.index)
            }
            Value::Consumer(fact) => {
                format!("{number} {group} {:?}{}", fact.subject(), if fact.is_tombstone() { " gone" } else { "" })
            }
        };
        self.slot().changes().since(Offset(0)).map(line).collect()
    }
}

#[test]
fn every_key_keeps_only_its_last_change() {
    let (a, b) = (partition(1, 0), partition(2, 3));
    let fixture = Fixture::new([
        generation("g", 0, 1, &["m"]),
        commit("g", 0, &[(a, 10), (b, 20)]),
        commit("h", 0, &[(a, 5)]),
        commit("g", 9, &[(a, 4)]),
        generation("g", 0, 2, &[]),
    ]);
    assert_eq!(fixture.changes(), ["2 g t2-3 20", "3 h t1-0 5", "4 g t1-0 4", "5 g generation 2"]);
    let stored = fixture.slot().group("g").unwrap().offset(a).unwrap();
    assert_eq!((stored.committed.offset, stored.at), (Offset(4), Timestamp(9)));
    assert!(fixture.slot().group("h").unwrap().generation().is_none());
}

#[test]
fn a_deleted_topic_takes_its_offsets_along_and_a_late_commit_does_not_bring_them_back() {
    let (a, b) = (partition(1, 0), partition(2, 0));
    let mut fixture = Fixture::new([commit("g", 0, &[(a, 1), (b, 2)]), commit("h", 0, &[(a, 3)])]);
    fixture.delete_topic(1);
    fixture.replay(commit("h", 0, &[(a, 4)]));
    assert_eq!(fixture.changes(), ["1 g t2-0 2", "3 g t1-0 gone", "4 h t1-0 gone"]);
    assert!(fixture.slot().group("h").is_none());
}

#[test]
fn expiry_spares_an_offset_committed_after_it_was_decided() {
    let (a, b) = (partition(1, 0), partition(1, 1));
    let mut fixture = Fixture::new([generation("g", 0, 2, &[]), commit("g", 0, &[(a, 1), (b, 2)])]);
    let seen = fixture.slot().changes().end();
    fixture.replay(commit("g", 0, &[(b, 3)]));
    fixture.replay(expire("g", 0, &[a, b], seen));
    assert_eq!(fixture.changes(), ["0 g generation 2", "3 g t1-1 3", "4 g t1-0 gone"]);

    fixture.replay(expire("g", 0, &[b], fixture.slot().changes().end()));
    assert_eq!(fixture.changes(), ["4 g t1-0 gone", "5 g t1-1 gone", "6 g gone"]);
}

#[test]
fn expiry_spares_a_group_that_was_used_after_it_was_decided_and_never_removes_members() {
    let a = partition(1, 0);
    let mut fixture = Fixture::new([commit("g", 0, &[(a, 1)]), generation("g", 0, 1, &["m"])]);
    fixture.replay(expire("g", 0, &[a], Offset(1)));
    assert_eq!(fixture.changes(), ["0 g t1-0 1", "1 g generation 1"]);
    fixture.replay(expire("g", 0, &[a], Offset(2)));
    assert_eq!(fixture.changes(), ["1 g generation 1", "2 g t1-0 gone"]);
}

#[test]
fn a_tombstone_stays_a_day_even_in_a_slot_that_was_idle() {
    let (a, b) = (partition(1, 0), partition(2, 0));
    let mut fixture = Fixture::new([commit("g", DAY, &[(a, 1)])]);
    fixture.delete_topic(1);
    fixture.replay(commit("g", 9 * DAY, &[(b, 1)]));
    fixture.replay(commit("g", 10 * DAY - 1, &[(b, 2)]));
    assert_eq!(fixture.changes(), ["1 g t1-0 gone", "3 g t2-0 2"]);
    fixture.replay(commit("g", 10 * DAY, &[(b, 3)]));
    assert_eq!(fixture.changes(), ["4 g t2-0 3"]);
}

#[test]
fn the_number_of_tombstones_is_bounded() {
    let offsets: Vec<_> = (0..=MAX_TOMBSTONES as i32).map(|index| (partition(1, index), 0)).collect();
    let fixture = Fixture::new([commit("g", 0, &offsets), delete("g", 0)]);
    let changes = fixture.changes();
    assert_eq!(changes.len(), MAX_TOMBSTONES);
    assert!(changes.last().unwrap().ends_with(" g gone"));
}

/// A consumer group's epoch, and whether each of these members is in it.
fn consumers(group: &str, at: i64, afresh: bool, members: &[(&str, bool)]) -> CoordinationRecord {
    let members = members.iter().map(|&(id, is_in)| Fact::Member(id.into(), is_in.then(Arc::default)));
    let facts = members.chain([Fact::Epoch(Some(GroupEpoch { number: 2, topics_hash: 3 }))]).collect();
    CoordinationRecord::ConsumerGroupChanged { group: group.into(), at: Timestamp(at), afresh, facts }
}

#[test]
fn a_group_is_stored_under_one_protocol_at_a_time_and_keeps_its_offsets() {
    let mut fixture = Fixture::new([commit("g", 0, &[(partition(1, 0), 5)]), generation("g", 0, 1, &["m"])]);
    let standing = |fixture: &Fixture| Vec::from_iter(fixture.changes().into_iter().filter(|it| !it.ends_with("gone")));
    fixture.replay(consumers("g", 0, true, &[("m", true)]));
    fixture.replay(consumers("g", 0, false, &[("n", true)]));
    assert_eq!(standing(&fixture), ["0 g t1-0 5", "3 g Member(\"m\")", "5 g Member(\"n\")", "6 g Epoch"]);
    fixture.replay(consumers("g", 0, true, &[("o", true)]));
    assert_eq!(standing(&fixture), ["0 g t1-0 5", "10 g Member(\"o\")", "11 g Epoch"]);
    fixture.replay(generation("g", 0, 2, &["o"]));
    assert_eq!(standing(&fixture), ["0 g t1-0 5", "14 g generation 2"]);
}

#[test]
fn expiry_removes_a_consumer_group_only_if_it_has_been_empty_since_the_decision() {
    let mut fixture = Fixture::new([consumers("g", 0, true, &[("m", true)]), expire("g", 0, &[], Offset(2))]);
    fixture.replay(consumers("g", 0, false, &[("m", false)]));
    fixture.replay(expire("g", 0, &[], Offset(2)));
    assert!(fixture.slot().group("g").is_some_and(StoredGroup::is_consumer_group));
    fixture.replay(expire("g", 0, &[], Offset(4)));
    assert!(fixture.slot().group("g").is_none());
}

#[test]
fn a_snapshot_at_any_point_restores_the_same_state() {
    for seed in 0..10 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut fixture = Fixture::new([]);
        for step in 0..100 {
            let (group, at) = (["g", "h", "k"][random.random_range(0..3)], step * DAY / 20);
            let target = partition(random.random_range(1..3), random.random_range(0..3));
            match random.random_range(0..10) {
                _ if step == 70 => fixture.delete_topic(2),
                0 => fixture.replay(delete(group, at)),
                1 => fixture.replay(generation(group, at, step as i32, &["m"][..random.random_range(0..2)])),
                4 => fixture.replay(consumers(group, at, random.random(), &[("m", random.random())])),
                2 | 3 => fixture.replay(expire(group, at, &[target], Offset(random.random_range(0..150)))),
                _ => fixture.replay(commit(group, at, &[(target, step)])),
            }
            let mut restored = Coordination::default();
            for record in fixture.state.snapshot() {
                restored.restore(codec::decode(&codec::encode(&record)).unwrap());
            }
            assert_eq!(restored, fixture.state, "seed {seed}, step {step}");
        }
    }
}

pub(super) fn hex(value: &impl Serialize) -> String {
    codec::encode(value).iter().map(|byte| format!("{byte:02x}")).collect::<String>() + "\n"
}

#[test]
fn stored_forms_do_not_change() {
    let (a, b) = (partition(1, 2), partition(1, 3));
    let committed = CommittedOffset {
        offset: Offset(300),
        leader_epoch: Some(LeaderEpoch(4)),
        metadata: "note".into(),
        expires: Some(Timestamp(9)),
    };
    let records = [
        CoordinationRecord::OffsetsCommitted { group: "g".into(), at: Timestamp(5), offsets: vec![(a, committed)] },
        generation("g", 6, 1, &["m"]),
        commit("h", 7, &[(b, 1)]),
        expire("g", 8, &[b], Offset(3)),
        delete("h", DAY),
    ];
    let snapshot: Vec<_> = Fixture::new(records.clone()).state.snapshot().skip(SLOT.0.into()).take(5).collect();
    let stored: String = records.iter().map(hex).chain(snapshot.iter().map(hex)).collect();
    assert_eq!(stored, include_str!("records.hex"), "{stored}");
}

#[test]
fn the_stored_forms_of_consumer_groups_do_not_change() {
    let protocols = vec![Protocol { name: "p".into(), metadata: Bytes::from("s") }];
    let profile = ConsumerProfile {
        instance_id: Some("i".into()),
        rack: Some("r".into()),
        client_id: "c".into(),
        client_host: "h".into(),
        rebalance_timeout: Duration::from_secs(1),
        subscription: Arc::new(Subscription { names: ["t".into()].into(), pattern: "x".into() }),
        assignor: Some("a".into()),
        classic: Some(ClassicTerms { session_timeout: Duration::from_secs(2), protocols }),
    };
    let (a, b) = (partition(1, 2), partition(1, 3));
    let (assigned, revoking) = ([(a, 4)].into_iter().collect(), [(b, 1)].into_iter().collect());
    let holding = Holding { epoch: 5, previous_epoch: 4, assigned, revoking, waiting: true };
    let facts = vec![
        Fact::Epoch(Some(GroupEpoch { number: 6, topics_hash: 7 })),
        Fact::TargetEpoch(Some(6)),
        Fact::Member("m".into(), Some(Arc::new(profile))),
        Fact::Target("m".into(), Some(Arc::new([b, a].into_iter().collect()))),
        Fact::Holding("m".into(), Some(Arc::new(holding))),
    ];
    let records = [
        CoordinationRecord::ConsumerGroupChanged { group: "g".into(), at: Timestamp(5), afresh: true, facts },
        CoordinationRecord::OffsetsDeleted { group: "g".into(), at: Timestamp(6), partitions: vec![a] },
    ];
    let stored = records.iter().map(hex).collect::<String>() + &hex(&Value::Consumer(Fact::TargetEpoch(None)));
    assert_eq!(stored, include_str!("consumer.hex"), "{stored}");
}
