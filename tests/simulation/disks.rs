//! Whole nodes whose disks fill or fail, whose file descriptors run out, or whose directories vanish.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError::{KafkaStorageError, NotEnoughReplicas, NotEnoughReplicasAfterAppend};
use logboom::chaos::workload::{read_all, write};
use logboom_client::admin::{ConfigChange, Resource};
use logboom_client::{Admin, Client, ClientConfig, NewTopic, ProduceError, TopicPartition};
use logboom_raft::NodeId;
use logboom_storage::disk::SimDisk;
use tokio::time::{sleep, timeout};

use crate::fault::{Damage, Fault};
use crate::setup::{DATA_DIR, Host, Setup};
use crate::world::World;

/// Long enough for a node to have measured its disk, and to have made its reserve.
const A_WHILE: Duration = Duration::from_secs(2);

/// Segments are as large as they are by default, so that retention has to take the active one.
fn setup(voters: i32) -> Setup {
    Setup { voters, adjust: |config| config.segment_bytes_override = None, ..Setup::new(0) }
}

async fn topic(world: &World, name: &str) -> Result<TopicPartition> {
    let brokers: Vec<i32> = world.setup.brokers().iter().map(|host| host.0).collect();
    let partition = world.create(NewTopic::new(name).partition_on(&brokers)).await?;
    world.heal().await?;
    sleep(A_WHILE).await;
    Ok(partition)
}

async fn put(world: &World, partition: &TopicPartition, value: &str) -> Result<i64> {
    Ok(world.within("write", write(&world.client(), partition, &[value])).await??)
}

async fn count(world: &World, partition: &TopicPartition) -> Result<usize> {
    Ok(world.within("read", read_all(&world.client(), partition)).await??.len())
}

/// Writes until the cluster has refused for a while, with an error that may be retried. Returns how many it took.
async fn fill(world: &World, partition: &TopicPartition) -> Result<usize> {
    let config = ClientConfig { default_api_timeout: 2 * A_WHILE, ..world.client().config().clone() };
    let (client, value) = (Client::with_env(config, world.env(Host::CLIENTS)), "x".repeat(100_000));
    for taken in 0..100 {
        match write(&client, partition, &[&value]).await {
            Ok(_) => {}
            Err(ProduceError::Expired { cause: Some(cause), .. }) => {
                let refusals = [KafkaStorageError, NotEnoughReplicas, NotEnoughReplicasAfterAppend];
                ensure!(cause.code().is_some_and(|code| refusals.contains(&code)), "refused with: {cause}");
                return Ok(taken);
            }
            Err(other) => return Err(other.into()),
        }
    }
    anyhow::bail!("no write was refused")
}

#[test]
fn a_full_leader_hands_over_leaves_the_isr_and_rejoins_when_there_is_room() {
    World::run(setup(3), async |world| {
        let partition = topic(&world, "orders").await?;
        put(&world, &partition, "before").await?;
        world.cause(Fault::FullDisk(Host(1)));
        world.until("see it hand over", || world.partition(&partition)?.leader.filter(|leader| leader.0 != 1)).await?;
        put(&world, &partition, "during").await?;
        ensure!(world.partition(&partition).unwrap().isr.iter().all(|member| member.0 != 1));
        world.heal().await?;
        world.cause(Fault::Kill(Host(2)));
        ensure!(put(&world, &partition, "after").await? == 2);
        Ok(())
    });
}

#[test]
fn deleting_a_topic_or_lowering_its_retention_gets_disks_that_are_all_full_going_again() {
    for (voters, deletes) in [(1, true), (1, false), (3, true), (3, false)] {
        World::run(setup(voters), async move |world| {
            world.setup.nodes().into_iter().for_each(|node| world.disk(node).set_capacity(Some(4 << 20)));
            let (big, small) = (topic(&world, "big").await?, topic(&world, "small").await?);
            put(&world, &small, "before").await?;
            let taken = fill(&world, &big).await?;
            ensure!(taken > 20 && count(&world, &big).await? >= taken, "{taken} writes were taken");

            let client = world.client();
            if deletes {
                world.within("delete", client.delete_topic("big")).await??;
            } else {
                let change = vec![("retention.ms".to_owned(), ConfigChange::Set("1".into()))];
                let changes = [(Resource::Topic("big".into()), change)].into();
                world
                    .within("alter", Admin::from(client).alter_configs(&changes))
                    .await?
                    .into_values()
                    .try_for_each(|it| it)?;
            }
            ensure!(put(&world, &small, "after").await? == 1);
            world.heal().await
        });
    }
}

#[test]
fn on_disks_that_another_program_filled_nodes_restart_serve_reads_and_change_metadata() {
    for voters in [1, 3] {
        let adjust = |config: &mut logboom::Config| config.quorum.snapshot_bytes = 2 << 10;
        World::run(Setup { adjust, ..setup(voters) }, async |world| {
            let (partition, nodes) = (topic(&world, "orders").await?, world.setup.nodes());
            put(&world, &partition, "before").await?;
            nodes.iter().for_each(|&node| world.cause(Fault::FullDisk(node)));
            nodes.iter().for_each(|&node| world.cause(Fault::PowerCut(node)));
            nodes.iter().for_each(|&node| world.end(&Fault::PowerCut(node)));
            world.until("see them serve", || nodes.iter().try_for_each(|&node| world.node(node).map(drop))).await?;

            // Enough for the Raft log to be snapshotted and purged.
            for index in 0..30 {
                world.create(NewTopic::new(&format!("topic-{index}"))).await?;
            }
            ensure!((fill(&world, &partition).await?, count(&world, &partition).await?) == (0, 1));
            world.heal().await?;
            ensure!(put(&world, &partition, "after").await? == 1);
            Ok(())
        });
    }
}

#[test]
fn nodes_wait_out_a_shortage_of_file_descriptors() {
    World::run(setup(3), async |world| {
        let (partition, nodes) = (topic(&world, "orders").await?, world.setup.nodes());
        nodes.iter().for_each(|&node| world.disk(node).set_out_of_descriptors(true));
        let mut written = pin!(put(&world, &partition, "patient"));
        ensure!(timeout(5 * A_WHILE, &mut written).await.is_err(), "a first write needs files");
        nodes.iter().for_each(|&node| world.disk(node).set_out_of_descriptors(false));
        ensure!((written.await?, count(&world, &partition).await?) == (0, 1));
        world.heal().await
    });
}

#[test]
fn a_node_whose_directory_vanishes_stops_and_does_not_lead_with_an_empty_one() {
    World::run(setup(3), async |world| {
        let partition = topic(&world, "orders").await?;
        put(&world, &partition, "before").await?;
        // It is started again, with no directory, while it is the partition's leader and the others are away.
        [2, 3].into_iter().for_each(|node| world.cause(Fault::Kill(Host(node))));
        world.cause(Fault::Damage(Host(1), DATA_DIR.into(), Damage::Delete));
        sleep(2 * A_WHILE).await;
        ensure!(world.node(Host(1)).is_none(), "it serves without its directory");
        world.heal().await?;
        ensure!((put(&world, &partition, "after").await?, count(&world, &partition).await?) == (1, 2));
        Ok(())
    });
}

#[test]
fn a_node_stops_after_a_short_write_or_a_failed_sync_and_comes_back_whole() {
    for fail in [SimDisk::fail_next_write, SimDisk::fail_next_sync] {
        World::run(setup(3), async move |world| {
            let partition = topic(&world, "orders").await?;
            let epoch = || world.image().brokers[&NodeId(1)].epoch;
            let first_run = epoch();
            world.excuse(Host(1));
            fail(&world.disk(Host(1)));
            put(&world, &partition, "once").await?;
            world.until("see it start again", || (epoch() != first_run).then_some(())).await?;
            world.heal().await?;
            world.stop(&world.setup.nodes()).await?;
            ensure!(world.replica(Host(1), &partition) == world.replica(Host(2), &partition));
            world.heal().await?;
            ensure!(count(&world, &partition).await? == 1);
            Ok(())
        });
    }
}
