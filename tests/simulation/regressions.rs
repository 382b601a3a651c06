//! What random runs have found, each cut down to the steps that it takes.

use std::time::Duration;

use logboom::Config;
use logboom::chaos::workload::{Role, Workload};
use logboom_client::{Acks, NewTopic};

use crate::fault::Fault;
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
