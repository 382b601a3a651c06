use std::ops::Range;

use logboom_raft::coordination::Subscription;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use uuid::Uuid;

use super::*;
use crate::groups::consumer::Catalog;

/// Topics are numbered, and a subscription is a range of them.
struct Group {
    catalog: Catalog,
    subscriptions: BTreeMap<(usize, usize), Arc<Topics>>,
    members: Vec<(Arc<Topics>, PartitionSet)>,
}

impl Group {
    fn new(sizes: impl IntoIterator<Item = i32>) -> Group {
        let mut catalog = Catalog::default();
        for (number, size) in (0..).zip(sizes) {
            catalog.set(&number.to_string().into(), Some((TopicId(Uuid::from_u128(number)), size)));
        }
        Group { catalog, subscriptions: BTreeMap::new(), members: Vec::new() }
    }

    fn add(&mut self, topics: Range<usize>) {
        let topics = self.subscriptions.entry((topics.start, topics.end)).or_insert_with(|| {
            let names = topics.map(|number| number.to_string().into()).collect();
            self.catalog.look_up(&Subscription { names, ..Subscription::default() })
        });
        self.members.push((topics.clone(), PartitionSet::default()));
    }

    /// Checks that each subscribed partition goes to one subscriber, and returns how many were taken from a member.
    fn assign(&mut self, assignor: Assignor) -> usize {
        let members = self.members.iter().map(|(topics, target)| Subscriber { instance_id: None, topics, target });
        let targets = assignor.assign(&Vec::from_iter(members));
        let mut taken = 0;
        for ((topics, old), new) in self.members.iter_mut().zip(targets) {
            assert!(new.partitions().all(|partition| topics.name(partition.topic).is_some()));
            taken += old.partitions().filter(|&partition| !new.contains(partition)).count();
            *old = new;
        }
        let in_use = self.subscriptions.values().filter(|topics| Arc::strong_count(topics) > 1);
        let sizes: BTreeMap<_, _> = in_use.flat_map(|topics| topics.sizes()).collect();
        let expected =
            sizes.into_iter().flat_map(|(topic, size)| (0..size).map(move |index| PartitionId { topic, index }));
        let mut assigned = Vec::from_iter(self.members.iter().flat_map(|(_, target)| target.partitions()));
        assigned.sort();
        assert!(assigned.into_iter().eq(expected));
        taken
    }

    fn loads(&self) -> Vec<usize> {
        self.members.iter().map(|(_, target)| target.partitions().count()).collect()
    }

    fn spread(&self) -> usize {
        self.loads().iter().max().unwrap() - self.loads().iter().min().unwrap()
    }
}

#[test]
fn uniform_leaves_no_partition_that_could_go_to_a_member_with_two_fewer() {
    for seed in 0..200 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut group = Group::new((0..6).map(|_| random.random_range(1..30)));
        for _ in 0..20 {
            if !group.members.is_empty() && random.random_bool(0.3) {
                group.members.remove(random.random_range(0..group.members.len()));
            }
            let first = random.random_range(0..6);
            group.add(first..random.random_range(first..=6));
            let assignor = if random.random_bool(0.1) { Assignor::Range } else { Assignor::Uniform };
            group.assign(assignor);
            assert_eq!(group.assign(assignor), 0, "seed {seed}");
            let loaded = || group.members.iter().zip(group.loads());
            for ((_, target), high) in loaded().filter(|_| assignor == Assignor::Uniform) {
                for ((topics, _), _) in loaded().filter(|&(_, low)| low + 2 <= high) {
                    assert!(target.partitions().all(|partition| topics.name(partition.topic).is_none()), "seed {seed}");
                }
            }
        }
    }
}

#[test]
fn uniform_moves_only_what_a_newcomer_needs_and_nothing_when_a_member_leaves() {
    let mut group = Group::new([7, 50, 1, 42]);
    for size in 1..=30 {
        group.add(0..4);
        assert_eq!(group.assign(Assignor::Uniform), if size == 1 { 0 } else { 100 / size });
        assert!(group.spread() <= 1);
    }
    while group.members.len() > 1 {
        group.members.remove(group.members.len() / 2);
        assert_eq!(group.assign(Assignor::Uniform), 0);
        assert!(group.spread() <= 1);
    }
}

/// Visiting every member for every topic or partition would take minutes.
#[test]
fn thousands_of_members_share_a_hundred_thousand_partitions() {
    let mut alike = Group::new(vec![1; 100_000]);
    alike.add(0..100_000);
    alike.assign(Assignor::Range);
    (1..5000).for_each(|_| alike.add(0..100_000));
    assert_eq!((alike.assign(Assignor::Uniform), alike.spread()), (100_000 - 20, 0));

    let mut differing = Group::new([100; 1000]);
    for _ in 0..2 {
        (0..1000).for_each(|member| differing.add(member / 2..member / 2 + 501));
        differing.assign(Assignor::Uniform);
        assert!(differing.spread() <= 4, "{}", differing.spread());
    }
}

#[test]
fn range_cuts_topics_of_one_size_alike_and_puts_static_members_first() {
    let mut group = Group::new([5, 5, 1]);
    group.add(0..3);
    let (topics, target) = &group.members[0];
    let members = [None, Some("b"), Some("a")].map(|instance_id| Subscriber { instance_id, topics, target });
    let indexes = |target: &PartitionSet| Vec::from_iter(target.topics().map(|(_, indexes, _)| indexes));
    assert_eq!(
        Vec::from_iter(Assignor::Range.assign(&members).iter().map(indexes)),
        [vec![vec![4], vec![4]], vec![vec![2, 3], vec![2, 3]], vec![vec![0, 1], vec![0, 1], vec![0]]]
    );
}
