//! What happens in every random run: form a cluster, load it, break it, heal it, and check everything.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use kafka_protocol::ResponseError::InvalidPartitions;
use logboom::chaos::check;
use logboom::chaos::history::Topic;
use logboom::chaos::workload::{Role, Workload, create, mixed_topics, place};
use logboom_client::{Acks, Isolation, NewTopic, TopicPartition};
use logboom_raft::NodeId;
use logboom_storage::{Batch, Offset};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::time::{sleep, timeout};

use crate::fault::Fault;
use crate::nemesis::Nemesis;
use crate::setup::Host;
use crate::world::{BOUND, World};

/// So little that followers often find the leader starting beyond their end.
const RETAINED_BYTES: u64 = 2000;
const WARM_UP: Duration = Duration::from_millis(400);
const SIDE_TOPIC_INTERVAL: Duration = Duration::from_secs(2);

pub async fn scenario(world: Rc<World>) -> Result<()> {
    let rng = &mut StdRng::seed_from_u64(world.setup.seed ^ u64::from_be_bytes(*b"scenario"));
    let mut nemesis = Nemesis::new(world.clone());
    let (topics, declarations): (Vec<_>, Vec<_>) = topics(&world, &nemesis, rng).into_iter().unzip();
    let mixed = mixed_topics().map(|topic| topic.replicas(copies(&world)));
    let created = try_join_all(topics.into_iter().chain(mixed).map(|topic| world.create(topic)));
    tokio::join!(biased; nemesis.hinder_forming(), created).1?;

    world.heal().await?;
    let workload = workload(&world, declarations, rng);
    sleep(WARM_UP).await;
    if copies(&world) == 3 && rng.random_ratio(1, 8) {
        write_past_a_lost_follower(&world, &workload).await?;
    }
    let healed = Cell::new(false);
    let faults = async {
        nemesis.rage().await;
        healed.set(true);
    };
    let suffering = async { tokio::join!(biased; faults, side_topics(&world, &workload, &healed)).1 };
    timeout(3 * BOUND, suffering).await.context("stuck: a side topic hung")??;

    world.heal().await?;
    // The faults may have been milder than was planned for.
    if world.brokers_that_lost_writes() <= usize::from(copies(&world) == 3) {
        workload.declare(Topic::new("buffered"));
    }
    world.trace.note("settle");
    let mut history = workload.settle(BOUND).await;
    if let Some(node) = world.setup.bad_disk {
        world.within("see the bad disk repaired", repaired(&world, node)).await?;
    }
    world.stop(&world.setup.nodes()).await?;
    for (partition, node) in history.replicas_to_read() {
        history.add_replica(&partition, node, world.replica(Host(node), &(&partition).into()));
    }
    let verdict = check(&history);
    ensure!(verdict.passed(), verdict.broken().map(ToString::to_string).collect::<String>());
    Ok(())
}

/// Each with what it is allowed to lose.
fn topics(world: &World, nemesis: &Nemesis, rng: &mut StdRng) -> Vec<(NewTopic, Topic)> {
    let copies = copies(world);
    let few = match world.setup.bad_disk.is_some() {
        true => NewTopic::new("few").replicas(2).config("min.insync.replicas", "2"),
        false => NewTopic::new("few").replicas(rng.random_range(1..=copies.min(2))),
    };
    let trimmed = NewTopic::new("trimmed").replicas(copies).config("retention.bytes", &RETAINED_BYTES.to_string());
    let mut topics = vec![
        (NewTopic::new("durable").partitions(2).replicas(copies), Topic::new("durable")),
        (few, Topic::new("few")),
        (trimmed, Topic { retention_bytes: Some(RETAINED_BYTES), ..Topic::new("trimmed") }),
    ];
    // If one replica is damaged and the others stop uncleanly, a buffered partition waits for an operator.
    if world.setup.bad_disk.is_none() {
        let may_lose = !nemesis.spares_buffered_data() || copies < 3;
        let buffered = NewTopic::new("buffered").replicas(copies).config("flush.before.ack", "false");
        topics.push((buffered, Topic { may_lose, ..Topic::new("buffered") }));
    }
    topics
}

fn copies(world: &World) -> i16 {
    world.setup.brokers().len().min(3) as i16
}

fn workload(world: &World, topics: Vec<Topic>, rng: &mut StdRng) -> Workload {
    let rest = Duration::from_millis(*[50, 200, 200, 400, 400].choose(rng).unwrap());
    let max_value_bytes = *[20, 300, 3000].choose(rng).unwrap();
    let mut workload = Workload::new(world.env(Host::CLIENTS), world.setup.bootstrap(), rest);
    for topic in topics {
        let first = TopicPartition::new(&*topic.name, 0);
        workload.declare(topic);
        if first.topic == "durable" {
            workload.add_mix(&first.topic, 2, max_value_bytes);
        } else {
            workload.add(&first, Role::Produce { acks: Acks::All, max_value_bytes });
            workload.add(&first, Role::Tail(Isolation::ReadUncommitted));
        }
    }
    workload.add(&TopicPartition::new("reused", 0), Role::Recreate);
    workload.add_transactions_and_compaction();
    if rng.random() {
        workload.add(&TopicPartition::new("trimmed", 0), Role::Prune);
    }
    workload
}

/// Demands progress while a fault lasts. The controller hears the follower, so it is for the leader to drop it.
async fn write_past_a_lost_follower(world: &World, workload: &Workload) -> Result<()> {
    let partition = TopicPartition::new("durable", 0);
    let leader = world.leader(&partition).await?;
    let replicas = world.partition(&partition).context("the topic is gone")?.replicas;
    let follower =
        replicas.iter().map(|&id| Host::from(id)).find(|&node| node != leader && Some(node) != world.controller());
    let cut = Fault::Split(vec![leader], Vec::from_iter(follower));
    world.cause(cut.clone());
    world.within("write while a follower is cut off", workload.write(&partition)).await??;
    world.end(&cut);
    Ok(())
}

/// Creates and grows topics until the faults are over.
async fn side_topics(world: &World, workload: &Workload, healed: &Cell<bool>) -> Result<()> {
    let client = world.client();
    for name in (0..).map(|number| format!("kept{number}")) {
        sleep(SIDE_TOPIC_INTERVAL).await;
        if healed.get() {
            break;
        }
        create(&client, NewTopic::new(&name).replicas(copies(world))).await?;
        place(InvalidPartitions, || client.grow_topic(&name, 2)).await?;
        workload.write(&TopicPartition::new(&name, 1)).await?;
        workload.write_overtaken(&TopicPartition::new(name, 0)).await.context("an overtaken batch was refused")?;
    }
    Ok(())
}

/// Waits until each of the node's logs has the same bytes as another replica or, if it is compacted, the same offsets.
async fn repaired(world: &World, node: Host) {
    let image = world.image();
    for topic in image.topics() {
        for (&index, state) in topic.partitions.iter().filter(|(_, state)| state.replicas.contains(&NodeId(node.0))) {
            let Some(other) = state.replicas.iter().map(|&id| Host::from(id)).find(|&id| id != node) else { continue };
            let log = |node| {
                let files = world.replica(node, &TopicPartition::new(&*topic.name, index)).into_iter();
                files.filter_map(|(name, bytes)| name.ends_with(".log").then_some(bytes)).collect::<Vec<_>>().concat()
            };
            // Each replica trims at its own segments' ends.
            let trims = topic.configs.contains_key("retention.bytes");
            let compacts = topic.configs.contains_key("cleanup.policy");
            let agree = |a: Vec<u8>, b: Vec<u8>| match compacts {
                true => readable_end(a) == readable_end(b),
                false => a == b || trims && !a.is_empty() && (a.ends_with(&b) || b.ends_with(&a)),
            };
            while !agree(log(node), log(other)) {
                sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

/// How far a log that begins at offset 0 goes without a bad batch or a gap.
fn readable_end(log: Vec<u8>) -> Offset {
    let (mut rest, mut end) = (Bytes::from(log), Offset(0));
    while let Some(batch) = Batch::split(&mut rest).ok().filter(|batch| batch.base_offset() == end) {
        end = batch.end_offset();
    }
    end
}
