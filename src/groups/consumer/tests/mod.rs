//! One group of either protocol, over the real replay of what it stores, with a clock that the test moves.

mod migration;
mod random;
mod stories;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kafka_protocol::messages::consumer_protocol_subscription::TopicPartition as Owned;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, consumer_protocol_assignment,
};
use kafka_protocol::protocol::Encodable;
use logboom_client::text;
use logboom_raft::coordination::{Coordination, CoordinationRecord, MemberProfile, Protocol};
use logboom_raft::{Image, Slot};
use logboom_storage::{Timestamp, TopicId};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::*;
use crate::groups::classic::{Reply, Synced};
use crate::groups::group::Group as AnyGroup;
use crate::groups::tests::{committer, lenient_config};
use crate::groups::{Admission, GroupConfig, Join, Joined, SyncRequest};

const SLOT: Slot = Slot(0);
const SESSION: Duration = Duration::from_secs(45);
const REBALANCE: Duration = Duration::from_secs(3600);

/// A reply that may not have been sent yet.
type Later<T> = LocalBoxFuture<'static, Result<T, ResponseError>>;

/// A topic's name is one letter, and its id is made from that.
fn topic_id(name: char) -> TopicId {
    TopicId(Uuid::from_u128(u32::from(name).into()))
}

fn name_of(topic: TopicId) -> char {
    char::from(topic.0.as_u128() as u8)
}

/// Reads what [`show`] writes.
fn partitions(text: &str) -> PartitionSet {
    let read =
        |word: &str| PartitionId { topic: topic_id(word.as_bytes()[0].into()), index: word[1..].parse().unwrap() };
    text.split_whitespace().map(read).collect()
}

fn show(partitions: &PartitionSet) -> String {
    Vec::from_iter(partitions.partitions().map(|each| format!("{}{}", name_of(each.topic), each.index))).join(" ")
}

/// A member is written `id`, or `id@instance` if it is static.
fn identity(name: &str) -> Identity<'_> {
    let (member_id, instance_id) = name.split_once('@').map_or((name, None), |(id, instance)| (id, Some(instance)));
    Identity { member_id, instance_id }
}

/// A heartbeat with nothing new.
fn bare(name: &str, epoch: i32) -> Heartbeat<'_> {
    let (client_id, client_host, rack, rebalance_timeout, names, pattern, assignor, owned) = Default::default();
    let from = identity(name);
    Heartbeat { from, epoch, client_id, client_host, rack, rebalance_timeout, names, pattern, assignor, owned }
}

/// A heartbeat that says everything. Each letter of `topics` is one.
fn full<'a>(name: &'a str, epoch: i32, topics: &str, owned: PartitionSet) -> Heartbeat<'a> {
    let names = Some(topics.chars().map(|topic| topic.to_string().into()).collect());
    Heartbeat { rebalance_timeout: Some(REBALANCE), names, owned: Some(owned), ..bare(name, epoch) }
}

fn versioned(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(1);
    message.encode(&mut bytes, 1).unwrap();
    bytes.freeze()
}

fn classic_join(name: &str, admission: Admission, topics: &str, owned: &PartitionSet) -> Join {
    let owned = (owned.topics())
        .map(|(id, indexes, _)| Owned::default().with_topic(text(&name_of(id).to_string())).with_partitions(indexes));
    let subscription = ConsumerProtocolSubscription::default()
        .with_topics(topics.chars().map(|topic| text(&topic.to_string())).collect())
        .with_owned_partitions(owned.collect());
    let Identity { member_id, instance_id } = identity(name);
    let (instance_id, (client_id, client_host)) = (instance_id.map(Arc::from), Default::default());
    Join {
        member_id: member_id.into(),
        admission,
        profile: MemberProfile {
            instance_id,
            client_id,
            client_host,
            session_timeout: SESSION,
            rebalance_timeout: REBALANCE,
        },
        protocol_type: PROTOCOL_TYPE.into(),
        protocols: vec![Protocol { name: "sticky".into(), metadata: versioned(&subscription) }],
    }
}

fn classic_assignment(partitions: &PartitionSet) -> ConsumerProtocolAssignment {
    let topics = partitions.topics().map(|(id, indexes, _)| {
        let topic = consumer_protocol_assignment::TopicPartition::default();
        topic.with_topic(text(&name_of(id).to_string())).with_partitions(indexes)
    });
    ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect())
}

struct World {
    config: GroupConfig,
    now: Instant,
    catalog: Catalog,
    group: AnyGroup,
    writes: VecDeque<CoordinationRecord>,
    stored: Coordination,
}

impl World {
    /// With topic `t`, of four partitions.
    fn new() -> World {
        let (catalog, writes, stored) = Default::default();
        let group = AnyGroup::Consumer(Group::new("g".into()));
        let mut world = World { config: lenient_config(), now: Instant::now(), catalog, group, writes, stored };
        world.set_topic('t', Some(4));
        world.fail_over();
        world
    }

    fn set_topic(&mut self, name: char, size: Option<i32>) {
        self.catalog.set(&name.to_string().into(), size.map(|size| (topic_id(name), size)));
    }

    /// Does what a slot's owner does around an event.
    fn event<T>(&mut self, event: impl FnOnce(&mut AnyGroup, &Context) -> T) -> T {
        let (config, catalog) = (&self.config, self.catalog.clone());
        let context = Context { now: self.now, config, timers: config.consumer_timers, catalog };
        let result = event(&mut self.group, &context);
        self.group.downgrade_if_due(&context);
        self.writes.extend(self.group.take_unstored(self.now, Timestamp(0)));
        result
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        if self.group.next_deadline().is_some_and(|deadline| deadline <= self.now) {
            self.event(AnyGroup::expire);
        }
    }

    /// Ends the oldest write. Its writer may be told of a failure whether it landed or not.
    fn end_write(&mut self, lands: bool, outcome: Result<(), ResponseError>) {
        let Some(record) = self.writes.pop_front() else { return };
        if lands {
            self.stored.replay(SLOT, &record, &Image::default());
        }
        if self.writes.is_empty() {
            self.event(|group, context| group.stored(context.now, outcome));
        }
    }

    fn store(&mut self) {
        while !self.writes.is_empty() {
            self.end_write(true, Ok(()));
        }
    }

    fn fail_over(&mut self) {
        self.writes.clear();
        let stored = self.stored.slot(SLOT).clone();
        self.event(|group, context| *group = AnyGroup::restore(&"g".into(), stored.group("g"), context));
    }

    fn send(&mut self, request: &Heartbeat) -> Later<Standing> {
        self.park(request.from.member_id, |group, context, reply| {
            _ = reply.send(group.consumer_heartbeat(context, request).map_err(|refusal| refusal.error));
        })
    }

    fn send_join(&mut self, join: Join) -> Later<Joined> {
        self.park(&join.member_id.clone(), |group, context, reply| group.join(context, join, reply))
    }

    fn send_sync(&mut self, name: &str, generation: i32, assignments: &[(Arc<str>, Bytes)]) -> Later<Synced> {
        let assignments = assignments.iter().map(|(id, bytes)| (&**id, &**bytes)).collect();
        let request =
            SyncRequest { from: identity(name), generation, protocol_type: None, protocol: None, assignments };
        self.park(request.from.member_id, |group, context, reply| group.sync(context, request, reply))
    }

    fn park<T: 'static>(&mut self, member_id: &str, event: impl FnOnce(&mut AnyGroup, &Context, Reply<T>)) -> Later<T> {
        let (reply, answer) = oneshot::channel();
        let receipt = self.event(|group, context| {
            event(group, context, reply);
            group.receipt(member_id)
        });
        Box::pin(async {
            let answer = answer.await.unwrap_or(Err(ResponseError::NotCoordinator))?;
            if let Some(receipt) = receipt {
                receipt.wait().await?;
            }
            Ok(answer)
        })
    }

    fn finish<T>(&mut self, reply: Later<T>) -> Result<T, ResponseError> {
        self.store();
        reply.now_or_never().expect("all is stored, so the reply has been sent")
    }

    /// The reply in words: the epoch, and the assignment if there is one.
    fn ask(&mut self, request: Heartbeat) -> String {
        let reply = self.send(&request);
        match self.finish(reply) {
            Ok(Standing { epoch, assignment: Some(assignment), .. }) => format!("{epoch} [{}]", show(&assignment)),
            Ok(Standing { epoch, .. }) => epoch.to_string(),
            Err(error) => format!("{error:?}"),
        }
    }

    fn join(&mut self, name: &str, topics: &str) -> String {
        self.ask(full(name, 0, topics, PartitionSet::default()))
    }

    fn beat(&mut self, name: &str, epoch: i32) -> String {
        self.ask(bare(name, epoch))
    }

    fn report(&mut self, name: &str, epoch: i32, owned: &str) -> String {
        self.ask(Heartbeat { owned: Some(partitions(owned)), ..bare(name, epoch) })
    }

    fn commit(&mut self, name: &str, epoch: i32, offsets: &PartitionSet) -> Result<(), ResponseError> {
        self.group.admit_commit(self.now, committer(identity(name), epoch), offsets.partitions())
    }

    fn state(&self) -> String {
        match &self.group {
            AnyGroup::Classic(group) => format!("classic {}", group.state()),
            AnyGroup::Consumer(group) => group.state().to_string(),
        }
    }
}
