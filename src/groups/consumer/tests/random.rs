//! Clients of both protocols come, go, crash and lose replies, while topics change, writes fail and coordinators fail
//! over. No two ever read one partition, and once the trouble stops every partition is read.

use kafka_protocol::protocol::Decodable;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;

const SEEDS: u64 = 300;
const STEPS: usize = 1000;
const SUBSCRIPTIONS: [&str; 4] = ["t", "tu", "tuv", "v"];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Consumer,
    Eager,
    Cooperative,
}

enum Answer {
    Standing(Standing),
    Joined(Joined),
    Synced(Synced),
}

struct Client {
    name: String,
    kind: Kind,
    topics: &'static str,
    epoch: i32,
    assigned: PartitionSet,
    /// What is assigned, and what it has yet to give up.
    reading: PartitionSet,
    /// A consumer's next heartbeat says everything, and a classic member joins again.
    has_news: bool,
    /// With the time of the request.
    awaited: Option<(Later<Answer>, Instant)>,
    /// It stops reading when its session may have ended.
    lease: Instant,
}

impl Client {
    fn step(&mut self, world: &mut World, random: &mut StdRng, calm: bool) {
        if let Some((mut reply, sent)) = self.awaited.take() {
            match (&mut reply).now_or_never() {
                None if calm || random.random_bool(0.98) => self.awaited = Some((reply, sent)),
                Some(Ok(answer)) if calm || random.random_bool(0.9) => self.hear(world, answer, sent),
                Some(Err(error)) => self.suffer(error),
                _ => self.has_news = true,
            }
            return;
        }
        let gives_up = self.reading != self.assigned && (calm || random.random());
        if gives_up {
            self.reading = self.assigned.clone();
        }
        if self.kind == Kind::Consumer {
            let request = match std::mem::take(&mut self.has_news) {
                true => full(&self.name, self.epoch, self.topics, self.reading.clone()),
                false => Heartbeat { owned: gives_up.then(|| self.reading.clone()), ..bare(&self.name, self.epoch) },
            };
            let reply = world.send(&request);
            self.expect(world, reply, Answer::Standing);
        } else if std::mem::take(&mut self.has_news) || gives_up {
            if self.kind == Kind::Eager {
                self.assigned = PartitionSet::default();
            }
            self.reading = self.assigned.clone();
            let reply = world.send_join(classic_join(&self.name, Admission::Direct, self.topics, &self.reading));
            self.expect(world, reply, Answer::Joined);
        } else {
            match world.event(|group, context| group.heartbeat(context, identity(&self.name), self.epoch)) {
                Ok(()) => self.lease = world.now + SESSION,
                Err(error) => self.suffer(error),
            }
        }
    }

    fn expect<T: 'static>(&mut self, world: &World, reply: Later<T>, kind: fn(T) -> Answer) {
        self.awaited = Some((Box::pin(reply.map(move |reply| reply.map(kind))), world.now));
    }

    fn hear(&mut self, world: &mut World, answer: Answer, sent: Instant) {
        self.lease = sent + SESSION;
        let assignment = match answer {
            Answer::Standing(standing) => {
                self.epoch = standing.epoch;
                standing.assignment
            }
            Answer::Joined(joined) => {
                self.epoch = joined.generation;
                let reply = world.send_sync(&self.name, self.epoch, &lead(&joined, &world.catalog));
                return self.expect(world, reply, Answer::Synced);
            }
            Answer::Synced(synced) => embedded::read_assignment(&synced.assignment, &world.catalog),
        };
        if let Some(assignment) = assignment {
            self.reading = self.reading.partitions().chain(assignment.partitions()).collect();
            self.assigned = assignment;
        }
    }

    fn suffer(&mut self, error: ResponseError) {
        self.has_news = true;
        if !(error.is_retriable() || error == ResponseError::RebalanceInProgress) {
            self.drop_everything();
        }
    }

    fn drop_everything(&mut self) {
        (self.epoch, self.assigned, self.reading, self.awaited) = Default::default();
        self.has_news = true;
    }

    fn leave(self, world: &mut World) {
        let from = identity(&self.name);
        match (self.kind, from.instance_id) {
            (Kind::Consumer, instance) => drop(world.send(&bare(&self.name, if instance.is_some() { -2 } else { -1 }))),
            (_, None) => drop(world.event(|group, context| group.leave(context, &[from]))),
            (_, Some(_)) => {}
        }
    }
}

/// A classic leader's assignment: by turns, but a partition that another member still reads goes to nobody.
fn lead(joined: &Joined, catalog: &Catalog) -> Vec<(Arc<str>, Bytes)> {
    let told = Vec::from_iter(
        joined
            .members
            .iter()
            .map(|member| ConsumerProtocolSubscription::decode(&mut member.subscription.slice(2..), 1).unwrap()),
    );
    let mut shares = vec![Vec::new(); told.len()];
    for (name, partition) in all_partitions(catalog) {
        let subscribers = Vec::from_iter((0..told.len()).filter(|&each| told[each].topics.contains(&text(name))));
        let Some(&chosen) = subscribers.iter().cycle().nth(partition.index as usize) else { continue };
        let reads = |member: usize| {
            told[member]
                .owned_partitions
                .iter()
                .any(|it| *it.topic == *name && it.partitions.contains(&partition.index))
        };
        if !(0..told.len()).any(|other| other != chosen && reads(other)) {
            shares[chosen].push(partition);
        }
    }
    let encode = |share: Vec<PartitionId>| versioned(&classic_assignment(&share.into_iter().collect()));
    joined.members.iter().map(|member| member.id.clone()).zip(shares.into_iter().map(encode)).collect()
}

fn all_partitions(catalog: &Catalog) -> Vec<(&'static str, PartitionId)> {
    let of = |name: &'static str| (0..).map_while(move |index| Some((name, catalog.partition(name, index)?)));
    ["t", "u", "v"].into_iter().flat_map(of).collect()
}

struct Run {
    world: World,
    random: StdRng,
    clients: [Option<Client>; 5],
    kinds: &'static [Kind],
}

impl Run {
    fn step(&mut self, number: usize) {
        let Run { world, random, clients, kinds } = self;
        let seat = random.random_range(0..clients.len());
        let topics = *SUBSCRIPTIONS.choose(random).unwrap();
        match (random.random_range(0..200), &mut clients[seat]) {
            (0, _) => world.fail_over(),
            (1, _) => world.end_write(random.random(), Err(ResponseError::CoordinatorNotAvailable)),
            (2..40, _) => world.end_write(true, Ok(())),
            (40..55, _) => world.wait(Duration::from_millis(random.random_range(0..4000))),
            (55, _) => {
                let name = *["t", "u", "v"].choose(random).unwrap();
                let size = all_partitions(&world.catalog).iter().filter(|(topic, _)| *topic == name).count();
                world.set_topic(name.parse().unwrap(), Some(size as i32 + 2));
                let classic = clients.iter_mut().flatten().filter(|client| client.kind != Kind::Consumer);
                classic.for_each(|client| client.has_news = true);
            }
            (56, client) => *client = None,
            (57..60, client) => client.take().into_iter().for_each(|client| client.leave(world)),
            (60, Some(client)) => (client.topics, client.has_news) = (topics, true),
            (60..70, client @ None) => {
                let name = if seat < 2 { format!("{number}@{seat}") } else { number.to_string() };
                let (kind, lease) = (*kinds.choose(random).unwrap(), world.now);
                let (epoch, assigned, reading, awaited) = Default::default();
                *client = Some(Client { name, kind, topics, epoch, assigned, reading, has_news: true, awaited, lease });
            }
            (_, Some(client)) => client.step(world, random, false),
            (_, None) => {}
        }
    }

    /// Returns who reads what.
    fn check(&mut self) -> BTreeMap<PartitionId, String> {
        let mut readers = BTreeMap::new();
        for client in self.clients.iter_mut().flatten() {
            if client.lease <= self.world.now && !client.reading.is_empty() {
                client.drop_everything();
            }
            for partition in client.reading.partitions() {
                let other = readers.insert(partition, client.name.clone());
                assert_eq!(other, None, "{} reads {partition} too", client.name);
            }
            if client.kind == Kind::Consumer && !client.reading.is_empty() {
                assert_eq!(self.world.commit(&client.name, client.epoch, &client.reading), Ok(()), "{}", client.name);
            }
        }
        readers
    }

    fn calm_down(&mut self) {
        for _ in 0..3 * SESSION.as_secs() {
            for client in self.clients.iter_mut().flatten() {
                client.step(&mut self.world, &mut self.random, true);
            }
            self.world.store();
            self.world.wait(Duration::from_secs(1));
            self.check();
        }
    }
}

/// Says which seed panicked.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}", self.0);
        }
    }
}

#[test]
fn a_partition_never_has_two_readers_and_in_the_end_has_one() {
    let mut changes_of_protocol = 0;
    for seed in 0..SEEDS {
        let _seed = Seed(seed);
        let kinds = &[Kind::Consumer, Kind::Cooperative, Kind::Eager][..=seed as usize % 3];
        let mut run =
            Run { world: World::new(), random: StdRng::seed_from_u64(seed), clients: Default::default(), kinds };
        run.world.config.consumer_timers.assignment_interval = Duration::from_secs(seed % 2);
        run.world.config.consumer.assignors.rotate_left(usize::from(seed % 5 == 0));
        for step in 0..STEPS {
            let is_classic = |world: &World| (!world.group.is_empty()).then(|| world.state().starts_with("classic"));
            let before = is_classic(&run.world);
            run.step(step);
            run.check();
            changes_of_protocol += u64::from(before.zip(is_classic(&run.world)).is_some_and(|(old, new)| old != new));
        }
        run.calm_down();
        let (readers, state) = (run.check(), run.world.state());
        assert!(state.ends_with("Stable") || state.ends_with("Empty"), "{state}");
        for (topic, partition) in all_partitions(&run.world.catalog) {
            let mut subscribers = run.clients.iter().flatten().filter(|client| client.topics.contains(topic));
            match readers.get(&partition) {
                Some(reader) => assert!(subscribers.any(|client| client.name == *reader), "{reader} in {partition}"),
                None => assert!(subscribers.next().is_none(), "nobody reads {partition}"),
            }
        }
        run.world.fail_over();
        assert!(run.world.writes.is_empty() && run.world.state() == state);
    }
    assert!(changes_of_protocol > SEEDS / 2, "{changes_of_protocol}");
}
