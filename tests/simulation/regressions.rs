//! What random runs have found, each cut down to the steps that it takes.

use std::time::Duration;

use logboom::Config;
use logboom::chaos::workload::{Role, Workload, write};
use logboom_client::{Acks, NewTopic, Position};

use crate::fault::{Damage, Fault};
use crate::setup::{Host, Setup};
use crate::world::World;

#[test]
fn a_follower_catches_up_with_steady_writes_that_the_leader_has_only_on_disk() {
    let adjust = |config: &mut Config| (config.segment_bytes_override, config.store.cache_bytes) = (Some(1 << 10), 0);
    World::run(Setup { max_latency: Duration::from_millis(20), adjust, ..Setup::new(0) }, async |world| {
        let partition = world.create(NewTopic::new("orders").partition_on(&[1, 2, 3])).await?;
        let mut load = Workload::new(world.env(Host::CLIENTS), world.setup.bootstrap(), Duration::from_millis(20));
        load.add(&partition, Role::Produce { acks: Acks::All, max_value_bytes: 1000 });
        world.heal().await?;
        world.suffer(Fault::Kill(Host(3)), Duration::from_secs(1)).await;
        world.heal().await
    });
}

#[test]
fn a_hole_in_records_that_the_other_replicas_have_trimmed_is_trimmed_too() {
    // Node 1 keeps everything in one segment, which retention cannot take.
    let adjust = |config: &mut Config| {
        (config.segment_bytes_override, config.store.cache_bytes) = ((config.node.0 != 1).then_some(1), 0);
    };
    World::run(Setup { adjust, bad_disk: Some(Host(1)), ..Setup::new(0) }, async |world| {
        let topic = NewTopic::new("orders").partition_on(&[1, 2, 3]).config("retention.bytes", "1");
        let (partition, client) = (world.create(topic).await?, world.client());
        for value in ["one", "two", "three"] {
            write(&client, &partition, &[value]).await?;
        }
        // Until a checkpoint, the page cache holds a good copy.
        tokio::time::sleep(Duration::from_secs(35)).await;
        assert_eq!(client.list_offset(&partition, Position::Earliest).await?, 0);
        let segment = "/data/orders-0/00000000000000000000.log";
        world.cause(Fault::Damage(Host(1), segment.into(), Damage::FlipBit(65 * 8)));
        let trimmed = async {
            while client.list_offset(&partition, Position::Earliest).await.ok() != Some(1) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        world.within("see the leader's log start after the hole", trimmed).await
    });
}
