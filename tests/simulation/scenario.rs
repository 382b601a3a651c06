//! What happens in every run: form a cluster, load it, break it, heal it, and check everything.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::ResponseError::{self, InvalidPartitions, InvalidReplicationFactor, TopicAlreadyExists};
use kafka_protocol::messages::MetadataRequest;
use logboom_client::consumer::Assignor;
use logboom_client::{Acks, Client, ClientConfig, Error, NewTopic, ProduceError, TopicPartition};
use tokio::time::{sleep, timeout};

use crate::network::Host;
use crate::plan::address;
use crate::support::{Role, Violation, Workload, check_replica, poll, prompt, read_all, write};
use crate::world::World;

/// How long, in simulated time, a healthy cluster may take over any one step.
const BOUND: Duration = Duration::from_secs(30);
/// The topic whose records retention removes, so that followers find the leader starting beyond their end.
const TRIMMED: &str = "trimmed";

pub async fn scenario(world: Rc<World>) -> turmoil::Result {
    let plan = &world.plan;
    let client = client(&world, Duration::MAX);
    let early_fault = join_all(plan.early_fault.iter().map(|episode| world.suffer(episode)));
    let topics = [
        NewTopic::new("durable").partitions(2).replicas(3),
        NewTopic::new("buffered").replicas(3).config("flush.before.ack", "false"),
        NewTopic::new("few").replicas(plan.few_replicas),
        NewTopic::new(TRIMMED).replicas(3).config("retention.bytes", "2000"),
    ];
    let created = join_all(topics.map(|topic| create(&client, topic)));
    let (_, created) = step(&world, "create topics", async { tokio::join!(biased; early_fault, created) }).await?;
    created.into_iter().collect::<Result<(), _>>()?;

    let Workloads { checked, mut trimmed, mut doomed } = workloads(&world);
    step(&world, "get the clients going", checked.progress()).await?;
    if plan.ignore_syncs {
        world.ignore_syncs();
    }
    let healed = Cell::new(false);
    let faults = async {
        join_all(plan.episodes.iter().map(|episode| world.suffer(episode))).await;
        healed.set(true);
    };
    let suffering = async { tokio::join!(biased; faults, side_topics(&world, &healed)).1 };
    let kept = timeout(3 * BOUND, suffering).await.map_err(|_| "stuck: a node did not stop, or a side topic hung")?;

    step(&world, "see every client succeed again", checked.progress()).await?;
    let pause = checked.take_longest_pause(|role| matches!(role, Role::Produce { .. }));
    world.trace.note(format!("the longest pause in writes was {pause:?}"));
    step(&world, "check the history", checked.check()).await??;
    step(&world, "stop the other clients", async { tokio::join!(biased; trimmed.stop(), doomed.stop()).0 }).await??;
    for (partition, offset) in kept? {
        let log = step(&world, &format!("read {partition}"), read_all(&client, &partition)).await??;
        if log.len() as i64 <= offset {
            return Err(Violation::Lost(format!("{partition} had a record at offset {offset}")).into());
        }
    }
    compare_replicas(&world, &client).await
}

/// Does something that must end within the bound.
async fn step<T>(world: &World, what: &str, future: impl Future<Output = T>) -> Result<T, String> {
    world.trace.note(what);
    timeout(BOUND, future).await.map_err(|_| format!("stuck: could not {what} in {BOUND:?}"))
}

/// Its calls make new attempts for this long.
fn client(world: &World, patience: Duration) -> Client {
    let config = ClientConfig { default_api_timeout: patience, ..prompt(Host::NODES.map(address).into()) };
    Client::with_env(config, world.env(Host::CLIENTS))
}

struct Workloads {
    /// Its whole history must hold.
    checked: Workload,
    /// Its records cannot be read again, but its clients must never have to give up.
    trimmed: Workload,
    /// This plan's faults are allowed to destroy its data.
    doomed: Workload,
}

fn workloads(world: &World) -> Workloads {
    let workload = || Workload::new(world.env(Host::CLIENTS), Host::NODES.map(address).into(), world.plan.rest);
    let (mut checked, mut trimmed, mut doomed) = (workload(), workload(), workload());
    let produce = Role::Produce { acks: Acks::All, max_value_bytes: world.plan.max_value_bytes };
    let [first, second] = [0, 1].map(|index| TopicPartition::new("durable", index));
    for role in [produce.clone(), produce.clone(), Role::Tail, Role::ListEnd] {
        checked.add(&first, role);
    }
    let assignor = if world.plan.seed.is_multiple_of(2) { Assignor::Range } else { Assignor::CooperativeSticky };
    // Disks that ignore syncs would stall a group, and hide the loss that such a run is to show.
    for partition in [&first, &second].into_iter().filter(|_| !world.plan.ignore_syncs) {
        checked.add(partition, Role::Consume { group: "readers", assignor });
    }
    for partition in [second, TopicPartition::new("few", 0)] {
        checked.add(&partition, produce.clone());
        checked.add(&partition, Role::Tail);
    }
    for (group, joins) in [("joined", true), ("assigned", false)] {
        checked.add(&first, Role::Commit { group, joins });
        checked.add(&first, Role::FetchOffset { group });
    }
    for role in [produce.clone(), Role::ListEnd] {
        trimmed.add(&TopicPartition::new(TRIMMED, 0), role);
    }
    let buffered = if world.plan.spares_buffered_data() { &mut checked } else { &mut doomed };
    for role in [produce, Role::Tail] {
        buffered.add(&TopicPartition::new("buffered", 0), role);
    }
    Workloads { checked, trimmed, doomed }
}

/// Creates, grows and deletes topics until the faults are over. Returns where it wrote to those that it kept.
async fn side_topics(world: &World, healed: &Cell<bool>) -> Result<Vec<(TopicPartition, i64)>, ProduceError> {
    let (patient, hasty) = (client(world, Duration::MAX), client(world, Duration::ZERO));
    let mut kept = Vec::new();
    while !healed.get() {
        let name = format!("kept-{}", kept.len());
        create(&patient, NewTopic::new(&name)).await?;
        place(InvalidPartitions, async || patient.grow_topic(&name, 2).await).await?;
        let added = TopicPartition::new(name, 1);
        kept.push((added.clone(), write(&patient, &added, &["written"]).await?));

        // One name is used again and again. A delayed request can delete it at any time, so nothing is expected of it.
        for _ in 0..2 {
            let _ = hasty.create_topic(NewTopic::new("reused")).await;
            let _ = write(&hasty, &TopicPartition::new("reused", 0), &["written"]).await;
            sleep(5 * world.plan.rest).await;
            let _ = hasty.delete_topic("reused").await;
        }
    }
    Ok(kept)
}

async fn create(client: &Client, topic: NewTopic) -> Result<(), Error> {
    place(TopicAlreadyExists, async || client.create_topic(topic.clone()).await.map(drop)).await
}

/// Makes a change that places replicas. `done` means that an earlier attempt, whose reply was lost, did the work.
async fn place(done: ResponseError, attempt: impl AsyncFn() -> Result<(), Error>) -> Result<(), Error> {
    poll(async || match attempt().await {
        Err(error) if error.code() == Some(done) => Some(Ok(())),
        // As in Kafka, this is the answer while too few brokers are up.
        Err(error) if error.code() == Some(InvalidReplicationFactor) => None,
        result => Some(result),
    })
    .await
}

/// Every partition must regain its full ISR and take a write. Then each replica's files must equal what clients read.
async fn compare_replicas(world: &World, client: &Client) -> turmoil::Result {
    let all_in_sync = poll(async || {
        let reply = client.ask_any(&MetadataRequest::default().with_topics(None)).await.ok()?;
        let mut partitions = Vec::new();
        for topic in reply.topics.iter().filter(|topic| !topic.is_internal) {
            for state in &topic.partitions {
                (state.isr_nodes.len() == state.replica_nodes.len()).then_some(())?;
                let partition = TopicPartition::new(topic.name.as_ref()?.as_str(), state.partition_index);
                partitions.push((partition, state.replica_nodes.clone()));
            }
        }
        Some(partitions)
    });
    let mut partitions = step(world, "see every ISR full", all_in_sync).await?;
    // Each replica trims at its own segments' ends.
    partitions.retain(|(partition, _)| partition.topic != TRIMMED);
    let logs = join_all(partitions.iter().map(async |(partition, _)| {
        write(client, partition, &["written"]).await?;
        Ok::<_, ProduceError>(read_all(client, partition).await?)
    }));
    let logs = step(world, "write to and read every partition", logs).await?;
    step(world, "stop every node", join_all(Host::NODES.map(|node| world.stop(node)))).await?;
    for ((partition, replicas), log) in partitions.iter().zip(logs) {
        let log = log?;
        for node in replicas {
            check_replica(node.0, partition, world.replica(Host(node.0), partition).await, &log)?;
        }
    }
    Ok(())
}
