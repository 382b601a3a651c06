use super::Assignor::{CooperativeSticky, Range, RoundRobin, Sticky};
use super::*;
use crate::env::Random;

/// A group in which topics and members have one-letter names.
#[derive(Default)]
struct Group {
    topics: PartitionCounts,
    wants: BTreeMap<char, String>,
    last: BTreeMap<char, (i32, Share)>,
    generation: i32,
}

impl Group {
    fn new(topics: &[(char, i32)], wants: &[(char, &str)]) -> Group {
        Group {
            topics: topics.iter().map(|&(topic, count)| (topic.to_string(), count)).collect(),
            wants: wants.iter().map(|&(member, topics)| (member, topics.to_owned())).collect(),
            ..Group::default()
        }
    }

    /// Runs one round, and returns how many partitions were taken from members that are still there.
    fn rebalance(&mut self, assignor: Assignor) -> usize {
        let candidates = self.wants.iter().map(|(member, topics)| {
            let last = self.last.get(member);
            let owned = last.filter(|_| assignor == CooperativeSticky).map(|last| last.1.clone());
            let subscription = Subscription {
                topics: topics.chars().map(String::from).collect(),
                user_data: assignor.user_data(last),
                owned: owned.unwrap_or_default(),
                generation: None,
            };
            Candidate { id: member.to_string(), instance_id: None, subscription }
        });
        let shares = assignor.assign(candidates.collect(), &self.topics);
        self.generation += 1;
        let after = shares.into_iter().map(|(id, share)| (id.parse().unwrap(), (self.generation, share))).collect();
        let before = std::mem::replace(&mut self.last, after);
        let taken =
            |(member, (_, had)): (&char, &(i32, Share))| Some(had.difference(&self.last.get(member)?.1).count());
        before.iter().filter_map(taken).sum()
    }

    fn shares(&self) -> String {
        let share = |share: &Share| share.iter().map(|it| format!("{}{}", it.topic, it.index)).collect::<String>();
        self.last.values().map(|last| share(&last.1)).collect::<Vec<_>>().join(" | ")
    }

    fn assert_complete_and_balanced(&self) {
        let mut given: Vec<_> = self.last.values().flat_map(|last| last.1.iter().cloned()).collect();
        given.sort();
        let wanted = self.topics.iter().filter(|(topic, _)| self.wants.values().any(|wants| wants.contains(*topic)));
        let all = wanted.flat_map(|(topic, &count)| (0..count).map(move |index| TopicPartition::new(topic, index)));
        assert_eq!(given, all.collect::<Vec<_>>());
        for (member, (_, share)) in &self.last {
            for partition in share {
                assert!(self.wants[member].contains(&partition.topic));
                let mut rivals = self.wants.iter().filter(|(_, wants)| wants.contains(&partition.topic));
                assert!(rivals.all(|(rival, _)| self.last[rival].1.len() + 1 >= share.len()), "{}", self.shares());
            }
        }
    }
}

#[test]
fn range_and_round_robin_deal_as_java_does() {
    for (assignor, wants, expected) in [
        (Range, [('A', "xy"), ('B', "xy"), ('C', "y")], "x0x1y0y1 | x2y2 | y3"),
        (RoundRobin, [('A', "xy"), ('B', "xy"), ('C', "xy")], "x0y0y3 | x1y1 | x2y2"),
        (RoundRobin, [('A', "x"), ('B', "xy"), ('C', "y")], "x0x2 | x1y0y2 | y1y3"),
    ] {
        let mut group = Group::new(&[('x', 3), ('y', 4), ('z', 1)], &wants);
        group.rebalance(assignor);
        assert_eq!(group.shares(), expected);
    }
}

#[test]
fn static_members_come_first_in_the_order_of_their_instance_ids() {
    let subscription = Subscription { topics: ["x".to_owned()].into(), ..Subscription::default() };
    let members = [("a", None), ("b", Some("two")), ("c", Some("one"))].map(|(id, instance)| Candidate {
        id: id.to_owned(),
        instance_id: instance.map(str::to_owned),
        subscription: subscription.clone(),
    });
    let shares = Range.assign(members.into(), &[("x".to_owned(), 3)].into());
    assert_eq!(shares.values().flatten().map(|partition| partition.index).collect::<Vec<_>>(), [2, 1, 0]);
}

#[test]
fn sticky_moves_only_what_it_must() {
    let mut group = Group::new(&[('x', 6), ('y', 6)], &[('A', "xy"), ('B', "xy"), ('C', "xy")]);
    group.rebalance(Sticky);
    group.wants.insert('D', "xy".to_owned());
    assert_eq!(group.rebalance(Sticky), 3);
    group.wants.remove(&'A');
    assert_eq!(group.rebalance(Sticky), 0);
    group.assert_complete_and_balanced();
}

#[test]
fn cooperative_hands_a_partition_on_only_once_it_is_free() {
    let mut group = Group::new(&[('x', 4)], &[('A', "x")]);
    group.rebalance(CooperativeSticky);
    group.wants.insert('B', "x".to_owned());
    group.rebalance(CooperativeSticky);
    assert_eq!(group.shares(), "x2x3 | ");
    group.rebalance(CooperativeSticky);
    assert_eq!(group.shares(), "x2x3 | x0x1");
}

#[test]
fn of_two_claims_the_later_wins_and_equal_ones_both_lose() {
    for (generations, expected) in [([1, 2], "x1 | x0"), ([2, 2], " | x1")] {
        let mut group = Group::new(&[('x', 2)], &[('A', "x"), ('B', "x")]);
        group.last =
            ['A', 'B'].into_iter().zip(generations.map(|it| (it, [TopicPartition::new("x", 0)].into()))).collect();
        group.rebalance(CooperativeSticky);
        assert_eq!(group.shares(), expected);
    }
}

#[test]
fn sticky_groups_settle_whatever_their_members_want() {
    for (seed, assignor) in (0..200).zip([Sticky, CooperativeSticky].into_iter().cycle()) {
        let random = Random::seeded(seed);
        let below = |limit: u8| random.next::<u8>() % limit;
        let mut group = Group::new(&['w', 'x', 'y', 'z'].map(|topic| (topic, below(12).into())), &[]);
        for _ in 0..12 {
            let member = char::from(b'A' + below(6));
            match below(4) {
                0 => group.wants.remove(&member),
                _ => group.wants.insert(member, "wxyz".chars().filter(|_| below(3) > 0).collect()),
            };
            let settles = (0..5).any(|_| {
                let mut before = group.last.clone();
                before.retain(|member, _| group.wants.contains_key(member));
                let taken = group.rebalance(assignor);
                let stolen = |(member, now): (&char, &(i32, Share))| {
                    before.iter().any(|(other, had)| other != member && !had.1.is_disjoint(&now.1))
                };
                assert!(assignor == Sticky || !group.last.iter().any(stolen), "seed {seed}");
                taken == 0
            });
            assert!(settles, "seed {seed}");
            group.assert_complete_and_balanced();
        }
    }
}

#[test]
fn user_data_is_laid_out_as_in_java() {
    let last = (7, [TopicPartition::new("t", 2)].into());
    assert_eq!(Sticky.user_data(Some(&last)).unwrap(), &b"\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x02\0\0\0\x07"[..]);
    assert_eq!(CooperativeSticky.user_data(Some(&last)).unwrap(), &b"\0\0\0\x07"[..]);
}

#[test]
fn goes_by_javas_class_names_too() {
    assert_eq!("org.apache.kafka.clients.consumer.CooperativeStickyAssignor".parse(), Ok(CooperativeSticky));
    assert_eq!("roundrobin".parse(), Ok(RoundRobin));
    assert!("com.example.Mine".parse::<Assignor>().unwrap_err().contains("range, roundrobin, sticky"));
}
