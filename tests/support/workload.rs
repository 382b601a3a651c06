//! Clients that keep a cluster busy, and write down all that it tells them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::{JoinGroupRequest, SyncGroupRequest};
use logboom_client::consumer::{Assignor, OffsetReset};
use logboom_client::env::Env;
use logboom_client::producer::Delivery;
use logboom_client::{
    Acks, Address, Client, Consumer, ConsumerConfig, Error, Header, Member, Position, ProduceError, Producer,
    ProducerRecord, TopicPartition, text,
};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::history::{History, Moment};
use super::records::{self, Record, fetch};
use super::register::Register;
use super::{Violation, poll, producer_config, prompt};

/// What one client does with its partition, over and over.
#[derive(Clone, Debug)]
pub enum Role {
    /// Sends batches of values up to this long, several at a time. Only `Acks::All` is idempotent, so only it retries.
    Produce { acks: Acks, max_value_bytes: u32 },
    /// Reads each record as it arrives.
    Tail,
    /// Reads as a member of a group, which subscribes to the partition's whole topic and commits automatically.
    Consume { group: &'static str, assignor: Assignor },
    /// Asks for the end offset.
    ListEnd,
    /// Commits an offset for a group that it has joined, or from outside it. A group has one committer.
    Commit { group: &'static str, joins: bool },
    /// Fetches a group's committed offset.
    FetchOffset { group: &'static str },
}

pub struct Workload {
    env: Env,
    bootstrap: Vec<Address>,
    /// The longest that a client rests between steps.
    rest: Duration,
    seen: Arc<Mutex<Seen>>,
    clients: JoinSet<()>,
}

#[derive(Default)]
struct Seen {
    now: Moment,
    partitions: BTreeMap<TopicPartition, History>,
    groups: BTreeMap<&'static str, (TopicPartition, Register)>,
    /// How far each consumer group has read each partition.
    consumed: BTreeMap<(&'static str, TopicPartition), i64>,
    pulses: Vec<Pulse>,
    violations: Vec<Violation>,
    stopping: bool,
}

/// How one client is getting on.
struct Pulse {
    role: Role,
    successes: usize,
    latest: Instant,
    longest_pause: Duration,
    ended: bool,
}

impl Seen {
    fn tick(&mut self) -> Moment {
        self.now += 1;
        self.now
    }
}

impl Workload {
    pub fn new(env: Env, bootstrap: Vec<Address>, rest: Duration) -> Workload {
        Workload { env, bootstrap, rest, seen: Arc::default(), clients: JoinSet::new() }
    }

    /// Starts one more client.
    pub fn add(&mut self, partition: &TopicPartition, role: Role) {
        let mut seen = self.seen.lock();
        seen.partitions.entry(partition.clone()).or_default();
        let mut config = prompt(self.bootstrap.clone());
        if let Role::Commit { group, .. } | Role::FetchOffset { group } = role {
            seen.groups.entry(group).or_insert_with(|| (partition.clone(), Register::default()));
            // Each attempt must be a call of its own in the history.
            config.default_api_timeout = Duration::ZERO;
        }
        let actor = Actor {
            number: seen.pulses.len(),
            client: Client::with_env(config, self.env.clone()),
            partition: partition.clone(),
            env: self.env.clone(),
            rest: self.rest,
            seen: self.seen.clone(),
        };
        let (latest, longest_pause) = (Instant::now(), Duration::ZERO);
        seen.pulses.push(Pulse { role: role.clone(), successes: 0, latest, longest_pause, ended: false });
        self.clients.spawn(actor.run(role));
    }

    /// Waits until every client has succeeded at something that it began after this call.
    pub async fn progress(&self) {
        let before: Vec<_> = self.seen.lock().pulses.iter().map(|pulse| pulse.successes).collect();
        let moved = |(pulse, before): (&Pulse, &usize)| pulse.ended || pulse.successes > before + MAX_BURST as usize;
        poll(async || self.seen.lock().pulses.iter().zip(&before).all(moved).then_some(())).await;
    }

    /// The longest that any client of a kind has gone without success since this was last asked.
    pub fn take_longest_pause(&self, kind: impl Fn(&Role) -> bool) -> Duration {
        let mut seen = self.seen.lock();
        let pulses = seen.pulses.iter_mut().filter(|pulse| kind(&pulse.role));
        pulses.map(|pulse| std::mem::take(&mut pulse.longest_pause)).max().unwrap_or_default()
    }

    /// Stops the clients, once every batch that they sent is acknowledged. Fails if one had to give up before.
    pub async fn stop(&mut self) -> Result<(), Violation> {
        self.seen.lock().stopping = true;
        std::mem::take(&mut self.clients).join_all().await;
        self.seen.lock().violations.first().cloned().map_or(Ok(()), Err)
    }

    /// Stops, reads everything once more, and checks all that was seen against it. Returns each partition's log.
    pub async fn check(mut self) -> Result<BTreeMap<TopicPartition, Vec<Record>>, Violation> {
        let stopped = self.stop().await;
        let Seen { now, partitions, groups, .. } = std::mem::take(&mut *self.seen.lock());
        let client = Client::with_env(prompt(self.bootstrap), self.env);
        let mut logs = BTreeMap::new();
        for (partition, history) in partitions {
            let log = read_all(&client, &partition).await?;
            history.check(&partition.to_string(), &log)?;
            logs.insert(partition, log);
        }
        for (group, (partition, mut register)) in groups {
            register.fetched(client.committed_offset(group, &partition).await?, now + 1, now + 2);
            register.check(group)?;
        }
        // Last, since giving up tends to be a symptom of the above.
        stopped.map(|()| logs)
    }
}

/// A partition from offset 0 to its high watermark.
pub async fn read_all(client: &Client, partition: &TopicPartition) -> Result<Vec<Record>, Error> {
    let end = client.list_offset(partition, Position::Latest).await?;
    let mut log: Vec<Record> = Vec::new();
    while let next = log.last().map_or(0, |last| last.offset + 1)
        && next < end
    {
        log.extend(fetch(client, partition, next, LONG_POLL).await?);
    }
    Ok(log)
}

impl From<Error> for Violation {
    fn from(error: Error) -> Violation {
        Violation::Fatal(error.to_string())
    }
}

impl From<ProduceError> for Violation {
    fn from(error: ProduceError) -> Violation {
        Violation::Fatal(error.to_string())
    }
}

const LONG_POLL: Duration = Duration::from_millis(500);
/// How many batches a writer has unacknowledged.
const MAX_BURST: u32 = 5;
const MAX_RECORDS_PER_BATCH: u32 = 4;
/// The least that a coordinator allows by default.
const SESSION_TIMEOUT_MS: i32 = 6000;

struct Actor {
    number: usize,
    client: Client,
    partition: TopicPartition,
    env: Env,
    rest: Duration,
    seen: Arc<Mutex<Seen>>,
}

impl Actor {
    async fn run(self, role: Role) {
        let result = match role {
            Role::Produce { acks, max_value_bytes } => self.produce(acks, max_value_bytes).await,
            Role::Tail => self.tail().await,
            Role::Consume { group, assignor } => self.consume(group, assignor).await,
            Role::ListEnd => self.list_end().await,
            Role::Commit { group, joins } => self.commit(group, joins).await,
            Role::FetchOffset { group } => self.fetch_offset(group).await,
        };
        let mut seen = self.seen.lock();
        seen.pulses[self.number].ended = true;
        seen.violations.extend(result.err().map(|violation| match violation {
            Violation::Fatal(cause) => Violation::Fatal(format!("{role:?} on {}: {cause}", self.partition)),
            other => other,
        }));
    }

    async fn produce(&self, acks: Acks, max_value_bytes: u32) -> Result<(), Violation> {
        let mut config = producer_config(&self.client);
        if acks != Acks::All {
            (config.acks, config.retries) = (acks, 0);
        }
        let producer = Producer::with_env(config, self.env.clone()).map_err(Error::from)?;
        let mut in_flight = VecDeque::new();
        loop {
            let sending = self.rested().await;
            let burst = if sending { self.below(MAX_BURST) + 1 } else { 0 };
            while in_flight.len() < burst as usize {
                let value = |_| Bytes::from(vec![self.env.random.next(); self.below(max_value_bytes) as usize]);
                let values = (0..=self.below(MAX_RECORDS_PER_BATCH)).map(value).collect();
                let timestamp = self.env.clock.unix_millis();
                let (batch, records) =
                    self.history(|history, now| history.sending(self.number, timestamp, values, now));
                let mut deliveries = Vec::new();
                for (number, record) in batch.zip(records) {
                    deliveries.push((number, self.send(&producer, record).await?));
                }
                in_flight.push_back(deliveries);
                // Lets the batch go before the next one begins.
                tokio::task::yield_now().await;
            }
            let Some(oldest) = in_flight.pop_front() else { return Ok(()) };
            let mut succeeded = true;
            for (number, delivery) in oldest {
                match delivery.await.map(|metadata| metadata.offset.expect("the broker tells it")) {
                    Ok(offset) => self.history(|history, now| history.acknowledged(number, offset, acks, now)),
                    Err(ProduceError::Failed(error)) if acks != Acks::All && error.is_retriable() => succeeded = false,
                    Err(error) => return Err(error.into()),
                }
            }
            if succeeded {
                self.succeeded();
            }
        }
    }

    async fn send(&self, producer: &Producer, record: Record) -> Result<Delivery, ProduceError> {
        let headers = record.headers.into_iter().map(|(key, value)| Header { key: key.into_bytes(), value });
        let sent = ProducerRecord {
            key: record.key.as_deref().map(Into::into),
            value: record.value.as_deref().map(Into::into),
            headers: headers.collect(),
            ..ProducerRecord::to(&self.partition.topic).partition(self.partition.index).timestamp(record.timestamp)
        };
        producer.send(sent).await
    }

    async fn tail(&self) -> Result<(), Violation> {
        let mut next = 0;
        while self.rested().await {
            for record in fetch(&self.client, &self.partition, next, LONG_POLL).await? {
                if record.offset != next {
                    return Err(Violation::Fatal(format!("expected offset {next} and got {}", record.offset)));
                }
                next += 1;
                self.history(|history, _| history.read(record));
            }
            self.succeeded();
        }
        Ok(())
    }

    /// A group may read a record again after a failure, but may never skip one.
    async fn consume(&self, group: &'static str, assignor: Assignor) -> Result<(), Violation> {
        let session_timeout = Duration::from_millis(SESSION_TIMEOUT_MS as u64);
        let config = ConsumerConfig {
            client: self.client.config().clone(),
            group_id: Some(group.to_owned()),
            assignors: vec![assignor],
            session_timeout,
            max_poll_interval: session_timeout,
            heartbeat_interval: LONG_POLL,
            auto_commit_interval: LONG_POLL,
            auto_offset_reset: Some(OffsetReset::Earliest),
            ..ConsumerConfig::default()
        };
        let mut consumer = Consumer::with_env(config, self.env.clone())?;
        consumer.subscribe([&self.partition.topic])?;
        let mut group_was_at = None;
        while self.rested().await {
            for record in consumer.poll(LONG_POLL).await? {
                let (partition, offset, seen) = (&*record.partition, record.offset, &mut *self.seen.lock());
                let next = seen.consumed.entry((group, partition.clone())).or_default();
                if offset > *next {
                    return Err(Violation::Lost(format!("{group} skipped from {next} to {offset} in {partition}")));
                }
                *next = (*next).max(offset + 1);
                if let Some(history) = seen.partitions.get_mut(partition) {
                    history.read(records::consumed(&record));
                }
            }
            // Whichever member has the partition, the group must get on with it.
            let group_is_at = self.seen.lock().consumed.get(&(group, self.partition.clone())).copied();
            if std::mem::replace(&mut group_was_at, group_is_at) < group_is_at {
                self.succeeded();
            }
        }
        Ok(())
    }

    async fn list_end(&self) -> Result<(), Violation> {
        while self.rested().await {
            let known = self.history(|history, _| history.known_end());
            let end = self.client.list_offset(&self.partition, Position::Latest).await?;
            if end < known {
                return Err(Violation::StaleEnd(format!(
                    "{} had reached {known}, then ended at {end}",
                    self.partition
                )));
            }
            self.history(|history, _| history.reached(end));
            self.succeeded();
        }
        Ok(())
    }

    async fn commit(&self, group: &'static str, joins: bool) -> Result<(), Violation> {
        let mut member = Member::outside(group);
        let mut must_join = joins;
        let mut offset = 0;
        while self.rested().await {
            if must_join {
                must_join = !self.join(&mut member).await?;
                continue;
            }
            offset += 1;
            self.register(group, |register, now| register.committing(offset, now));
            match self.client.commit_offset(&member, &self.partition, offset).await {
                Ok(()) => {
                    self.register(group, |register, now| register.committed(offset, now));
                    self.succeeded();
                }
                Err(error) if joins && must_rejoin(&error) => {
                    self.register(group, |register, _| register.refused(offset));
                    must_join = true;
                }
                Err(error) => self.back_off(error).await?,
            }
        }
        Ok(())
    }

    /// Makes one attempt to join and sync, and says whether it worked.
    async fn join(&self, member: &mut Member) -> Result<bool, Error> {
        let attempt = self.client.retrying(|| {
            let Member { group, id, .. } = member.clone();
            async move {
                let join = JoinGroupRequest::default()
                    .with_group_id(text(&group))
                    .with_member_id(text(&id))
                    .with_session_timeout_ms(SESSION_TIMEOUT_MS)
                    .with_rebalance_timeout_ms(1000)
                    .with_protocol_type(text("workload"))
                    .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("none"))]);
                let coordinator = self.client.coordinator(&group).await?;
                let joined = self.client.ask(&coordinator, &join).await?;
                if joined.error_code != MemberIdRequired.code() {
                    Error::check(joined.error_code, None)?;
                    let sync = SyncGroupRequest::default()
                        .with_group_id(join.group_id)
                        .with_member_id(joined.member_id.clone())
                        .with_protocol_type(Some(join.protocol_type))
                        .with_protocol_name(joined.protocol_name.clone())
                        .with_generation_id(joined.generation_id);
                    Error::check(self.client.ask(&coordinator, &sync).await?.error_code, None)?;
                }
                Ok(joined)
            }
        });
        match attempt.await {
            Ok(joined) => {
                (member.id, member.generation) = (joined.member_id.to_string(), joined.generation_id);
                return Ok(joined.error_code == 0);
            }
            Err(error) if error.code() == Some(UnknownMemberId) => member.id.clear(),
            Err(error) if must_rejoin(&error) => {}
            Err(error) => self.back_off(error).await?,
        }
        Ok(false)
    }

    async fn fetch_offset(&self, group: &'static str) -> Result<(), Violation> {
        while self.rested().await {
            let began = self.seen.lock().tick();
            match self.client.committed_offset(group, &self.partition).await {
                Ok(offset) => {
                    self.register(group, |register, now| register.fetched(offset, began, now));
                    self.succeeded();
                }
                Err(error) => self.back_off(error).await?,
            }
        }
        Ok(())
    }

    /// Rests, and says whether to go on.
    async fn rested(&self) -> bool {
        sleep(self.rest.mul_f64(self.env.random.next())).await;
        !self.seen.lock().stopping
    }

    async fn back_off(&self, error: Error) -> Result<(), Error> {
        if !error.is_retriable() {
            return Err(error);
        }
        sleep(self.client.config().retry_backoff.max).await;
        Ok(())
    }

    fn below(&self, bound: u32) -> u32 {
        self.env.random.next::<u32>() % bound
    }

    fn succeeded(&self) {
        let pulse = &mut self.seen.lock().pulses[self.number];
        pulse.successes += 1;
        pulse.longest_pause = pulse.longest_pause.max(pulse.latest.elapsed());
        pulse.latest = Instant::now();
    }

    fn history<T>(&self, note: impl FnOnce(&mut History, Moment) -> T) -> T {
        let mut seen = self.seen.lock();
        let now = seen.tick();
        note(seen.partitions.get_mut(&self.partition).expect("added with the client"), now)
    }

    fn register(&self, group: &str, note: impl FnOnce(&mut Register, Moment)) {
        let mut seen = self.seen.lock();
        let now = seen.tick();
        note(&mut seen.groups.get_mut(group).expect("added with the client").1, now);
    }
}

fn must_rejoin(error: &Error) -> bool {
    matches!(error.code(), Some(UnknownMemberId | IllegalGeneration | RebalanceInProgress))
}
