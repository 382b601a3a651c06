//! What happens in every run: form a cluster, load it, break it, heal it, and check everything.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::ResponseError::InvalidPartitions;
use logboom::chaos::check;
use logboom::chaos::history::Topic;
use logboom::chaos::workload::{Role, Workload, create, place, prompt};
use logboom_client::{Acks, Client, ClientConfig, NewTopic, ProduceError, TopicPartition};
use tokio::time::{sleep, timeout};

use crate::network::Host;
use crate::plan::address;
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

    let checked = workload(&world);
    step(&world, "get the clients going", checked.progress()).await?;
    if plan.ignore_syncs {
        world.ignore_syncs();
    }
    let healed = Cell::new(false);
    let faults = async {
        join_all(plan.episodes.iter().map(|episode| world.suffer(episode))).await;
        healed.set(true);
    };
    let suffering = async { tokio::join!(biased; faults, side_topics(&world, &checked, &healed)).1 };
    timeout(3 * BOUND, suffering).await.map_err(|_| "stuck: a node did not stop, or a side topic hung")??;

    world.trace.note("settle");
    let mut history = checked.settle(BOUND).await;
    step(&world, "stop every node", join_all(Host::NODES.map(|node| world.stop(node)))).await?;
    for (partition, node) in history.replicas_to_read() {
        history.add_replica(&partition, node, world.replica(Host(node), &(&partition).into()).await);
    }
    let verdict = check(&history);
    if verdict.passed() { Ok(()) } else { Err(verdict.broken().map(ToString::to_string).collect::<String>().into()) }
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

fn workload(world: &World) -> Workload {
    let mut workload = Workload::new(world.env(Host::CLIENTS), Host::NODES.map(address).into(), world.plan.rest);
    workload.declare(Topic { retention_bytes: Some(2000), ..Topic::new(TRIMMED) });
    workload.declare(Topic { may_lose: !world.plan.spares_buffered_data(), ..Topic::new("buffered") });
    workload.add_mix("durable", 2, world.plan.max_value_bytes);
    for topic in ["few", "buffered", TRIMMED] {
        for role in [Role::Produce { acks: Acks::All, max_value_bytes: world.plan.max_value_bytes }, Role::Tail] {
            workload.add(&TopicPartition::new(topic, 0), role);
        }
    }
    workload.add(&TopicPartition::new("reused", 0), Role::Recreate);
    workload
}

/// Creates and grows topics until the faults are over.
async fn side_topics(world: &World, workload: &Workload, healed: &Cell<bool>) -> Result<(), ProduceError> {
    let client = client(world, Duration::MAX);
    for name in (0..).take_while(|_| !healed.get()).map(|number| format!("kept-{number}")) {
        create(&client, NewTopic::new(&name)).await?;
        place(InvalidPartitions, || client.grow_topic(&name, 2)).await?;
        workload.write(&TopicPartition::new(name, 1)).await?;
        sleep(10 * world.plan.rest).await;
    }
    Ok(())
}
