//! Scripted runs of failures that take real nodes, and a network or a disk that does as it is told.

use std::time::Duration;

use anyhow::Result;
use logboom::chaos::workload::{read_all, write};
use logboom_client::{NewTopic, TopicPartition};
use tokio::time::sleep;

use crate::fault::Fault;
use crate::setup::{Host, Setup};
use crate::world::World;

/// The replicas. Node 1 is the controller, and nothing else.
const A: Host = Host(2);
const B: Host = Host(3);
const C: Host = Host(4);

fn brokers_and_a_controller(seed: u64) -> Setup {
    Setup { voters: 1, only_voting: 1, extra_brokers: 3, ..Setup::new(seed) }
}

/// A leads it, and it holds one record.
async fn orders(world: &World, durable: bool) -> Result<TopicPartition> {
    world.heal().await?;
    let topic = NewTopic::new("orders").partition_on(&[A.0, B.0, C.0]).config("flush.before.ack", &durable.to_string());
    let partition = world.create(topic).await?;
    append(world, &partition).await?;
    assert_eq!(world.leader(&partition).await?, A);
    Ok(partition)
}

async fn append(world: &World, partition: &TopicPartition) -> Result<i64> {
    Ok(world.within("write", write(&world.client(), partition, &["record"])).await??)
}

async fn count(world: &World, partition: &TopicPartition) -> Result<usize> {
    Ok(world.within("read", read_all(&world.client(), partition)).await??.len())
}

#[test]
fn a_leader_that_only_the_controller_finds_healthy_gives_way_and_evicts_nobody() {
    for sickness in [Fault::StalledDisk(A), Fault::Split(vec![A], vec![B, C])] {
        World::run(brokers_and_a_controller(0), async move |world| {
            let partition = orders(&world, true).await?;
            world.cause(sickness);
            for offset in 1..=6 {
                assert_eq!(append(&world, &partition).await?, offset);
                let isr = world.partition(&partition).unwrap().isr;
                assert_eq!(Vec::from_iter(isr.into_iter().map(Host::from)), [B, C]);
                assert!(!world.image().brokers.values().any(|broker| broker.fenced));
                sleep(Duration::from_secs(10)).await;
            }
            world.heal().await
        });
    }
}

#[test]
fn an_isolated_leader_acknowledges_nothing_that_its_successor_lacks() {
    World::run(brokers_and_a_controller(0), async |world| {
        let partition = orders(&world, true).await?;
        world.cause(Fault::Split(vec![A], vec![Host(1), B, C]));
        assert_eq!(append(&world, &partition).await?, 1);
        assert_ne!(world.leader(&partition).await?, A);
        world.cause(Fault::Wipe(A));
        assert_eq!(count(&world, &partition).await?, 2);
        world.heal().await
    });
}

#[test]
fn a_durable_topic_survives_a_blackout_whichever_replica_returns_first() {
    for (seed, order) in (0..).zip([[A, B, C], [B, C, A], [C, A, B]]) {
        World::run(brokers_and_a_controller(seed), async move |world| {
            let partition = orders(&world, true).await?;
            // So C has the shortest log.
            world.cause(Fault::PowerCut(C));
            append(&world, &partition).await?;
            [A, B].into_iter().for_each(|node| world.cause(Fault::PowerCut(node)));
            world.suffer(Fault::PowerCut(Host(1)), Duration::ZERO).await;
            for node in order {
                world.end(&Fault::PowerCut(node));
                sleep(Duration::from_secs(5)).await;
            }
            assert_eq!(count(&world, &partition).await?, 2);
            world.heal().await
        });
    }
}

#[test]
fn a_buffered_topic_survives_a_power_cut_of_any_one_replica_even_the_last_in_sync() {
    for (seed, alone) in (0..4).zip([false, true].into_iter().cycle()) {
        World::run(brokers_and_a_controller(seed), async move |world| {
            let partition = orders(&world, false).await?;
            if alone {
                world.cause(Fault::Kill(C));
                append(&world, &partition).await?;
                world.cause(Fault::Pause(B));
                world.until("see A alone", || world.partition(&partition).filter(|it| it.isr.len() == 1)).await?;
                world.suffer(Fault::PowerCut(A), Duration::ZERO).await;
                sleep(Duration::from_secs(5)).await;
            } else {
                append(&world, &partition).await?;
                // B is back before anyone has missed it, and is next in line.
                world.suffer(Fault::PowerCut(B), Duration::ZERO).await;
                world.cause(Fault::Kill(A));
                assert_eq!(count(&world, &partition).await?, 2);
            }
            world.heal().await?;
            assert_eq!(count(&world, &partition).await?, 2);
            Ok(())
        });
    }
}
