//! Tests of the simulation itself: that its faults do what they say.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::ensure;
use logboom::chaos::workload::{read_all, write};
use logboom_client::NewTopic;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::World;
use crate::fault::Fault;
use crate::setup::{Host, Setup};

const NODE: Host = Host(1);
const A_WHILE: Duration = Duration::from_secs(5);

#[test]
fn a_dead_process_refuses_connections_and_a_dead_machine_is_silent() {
    World::run(Setup::new(0), async |world| {
        world.heal().await?;
        let (network, address) = (world.env(Host::CLIENTS).network, NODE.address());
        let mut socket = network.connect(&address).await?;
        world.cause(Fault::Kill(NODE));
        assert_eq!(socket.read(&mut [0]).await?, 0);
        assert_eq!(network.connect(&address).await.err().map(|error| error.kind()), Some(ErrorKind::ConnectionRefused));

        world.heal().await?;
        let mut socket = network.connect(&address).await?;
        world.cause(Fault::PowerCut(NODE));
        assert!(timeout(A_WHILE, network.connect(&address)).await.is_err());
        world.heal().await?;
        assert!(timeout(A_WHILE, socket.read(&mut [0])).await.is_err());
        socket.write_all(&[0]).await?;
        assert_eq!(socket.read(&mut [0]).await.unwrap_err().kind(), ErrorKind::ConnectionReset);
        Ok(())
    });
}

#[test]
fn a_paused_node_does_nothing_and_an_isolated_one_hears_nothing() {
    World::run(Setup::new(0), async |world| {
        let partition = world.create(NewTopic::new("orders").replicas(3)).await?;
        world.heal().await?;
        for isolates in [false, true] {
            let leader = world.leader(&partition).await?;
            let version = || world.node(leader).unwrap().quorum().images().borrow().version;
            world.cause(if isolates { world.isolation(leader) } else { Fault::Pause(leader) });
            let before = version();
            sleep(A_WHILE).await;
            assert_ne!(world.leader(&partition).await?, leader);
            assert_eq!(version(), before);
            world.env(Host::CLIENTS).network.connect(&leader.address()).await?;
            world.heal().await?;
        }
        Ok(())
    });
}

#[test]
fn without_fsync_a_blackout_loses_acknowledged_records() {
    let blackout = |seed, ignore_syncs| {
        World::try_run(Setup::new(seed), async move |world| {
            world.stop_checking_steps();
            let (partition, client) = (world.create(NewTopic::new("orders").replicas(3)).await?, world.client());
            world.heal().await?;
            for node in world.setup.nodes().into_iter().filter(|_| ignore_syncs) {
                world.disk(node).ignore_syncs();
            }
            write(&client, &partition, &["acknowledged"]).await?;
            world.setup.nodes().into_iter().for_each(|node| world.cause(Fault::PowerCut(node)));
            world.heal().await?;
            ensure!(world.within("read", read_all(&client, &partition)).await??.len() == 1, "lost");
            Ok(())
        })
    };
    // Other runs keep their unsynced writes, or find their files damaged and serve nothing.
    let seed = (0..20).find(|&seed| blackout(seed, true).is_err_and(|failure| failure.starts_with("lost")));
    blackout(seed.expect("nothing was ever lost"), false).unwrap();
}

#[test]
fn one_disk_that_ignores_syncs_is_caught_at_the_first_commit() {
    let outcome = World::try_run(Setup::new(0), async |world| {
        let partition = world.create(NewTopic::new("orders").replicas(3)).await?;
        world.heal().await?;
        world.disk(NODE).ignore_syncs();
        write(&world.client(), &partition, &["acknowledged"]).await?;
        Ok(())
    });
    let failure = outcome.unwrap_err();
    assert!(failure.starts_with("unsynced commit"), "{failure}");
}
