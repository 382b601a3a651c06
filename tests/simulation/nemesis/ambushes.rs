//! Combinations of faults that chance would seldom find. Each sets a change going, and strikes in the middle of it.

use std::time::Duration;

use futures::future::join_all;
use rand::Rng;
use rand::seq::SliceRandom;
use tokio::time::{sleep, timeout};

use super::Nemesis;
use crate::fault::Fault;
use crate::news::Event;
use crate::setup::Host;
use crate::world::World;

/// How long the cluster is given to walk into an ambush.
const MAX_AMBUSH: Duration = Duration::from_secs(2);

impl Nemesis {
    /// Restarts a follower. The moment that a leader asks to have it back in the ISR, holds up either the request
    /// while the follower loses what it had, or the answer while the follower stalls. What was held up may be lost, so
    /// that the leader asks again.
    pub(super) fn ambush_proposal(&mut self, follower: Host) {
        // A leader that the controller does not hear for a second is fenced, which voids its request.
        let (world, held) = (self.world.clone(), self.millis(&[600..=900]));
        let (is_request_held, is_lost): (bool, bool) = self.rng.random();
        let (blow, lasts) = match is_request_held {
            false => (Fault::StalledDisk(follower), held),
            true if self.bad_disk == Some(follower) => (Fault::Wipe(follower), self.millis(&[1..=30])),
            true => (Fault::PowerCut(follower), self.millis(&[1..=30])),
        };
        self.in_force.spawn_local(async move {
            world.suffer(Fault::Kill(follower), held / 4).await;
            let proposes = |node, event| event == Event::Proposes(follower) && Some(node) != world.controller();
            let (Some(leader), Some(controller)) = (lie_in_wait(&world, proposes).await, world.controller()) else {
                return;
            };
            let (from, to) = if is_request_held { (leader, controller) } else { (controller, leader) };
            tokio::join!(biased; world.suffer(Fault::OneWay(vec![from], vec![to]), held), world.suffer(blow, lasts));
            if is_lost {
                world.suffer(Fault::Reset(from, to), Duration::ZERO).await;
            }
        });
    }

    /// Isolates a leader until it has a successor, and freezes that one, so that the old leader's pushes are the first
    /// to reach the followers. Then kills the old leader while it cuts its log.
    pub(super) fn ambush_succession(&mut self, leader: Host) {
        let (world, frozen) = (self.world.clone(), self.millis(&[200..=500]));
        let (cutting, down) = (self.millis(&[2..=12]), self.millis(&[1..=30]));
        self.in_force.spawn_local(async move {
            let isolation = world.isolation(leader);
            world.cause(isolation.clone());
            let succeeds = |node, event| event == Event::BecameLeader && Some(node) != world.controller();
            let Some(successor) = lie_in_wait(&world, succeeds).await else { return world.end(&isolation) };
            let comeback = async {
                sleep(frozen / 2).await;
                world.end(&isolation);
                if lie_in_wait(&world, |node, event| (node, event) == (leader, Event::Truncates)).await.is_some() {
                    sleep(cutting).await;
                    world.suffer(Fault::Kill(leader), down).await;
                }
            };
            tokio::join!(biased; world.suffer(Fault::Pause(successor), frozen), comeback);
        });
    }

    /// Kills the controller, and restarts the first node that votes for another.
    pub(super) fn ambush_vote(&mut self) {
        let Some(controller) = self.world.controller() else { return };
        let (world, gone, down) = (self.world.clone(), self.millis(&[300..=1000]), self.millis(&[1..=30]));
        self.hold(Fault::Kill(controller), gone);
        self.in_force.spawn_local(async move {
            if let Some(voter) = lie_in_wait(&world, |_, event| event == Event::Voted).await {
                world.suffer(Fault::Kill(voter), down).await;
            }
        });
    }

    /// Has some voters miss entries, and then leaves them alone with a wiped one, which must not help them to lead.
    pub(super) fn wipe_a_witness(&mut self) {
        let Some(witness) = self.bad_disk else { return };
        let (world, missed, alone) = (self.world.clone(), self.millis(&[300..=1000]), self.millis(&[1500..=3000]));
        let mut behind: Vec<Host> = (1..=world.setup.voters).map(Host).filter(|&voter| voter != witness).collect();
        behind.shuffle(&mut self.rng);
        let ahead = behind.split_off(behind.len() / 2);
        self.in_force.spawn_local(async move {
            let kill = |voters: Vec<Host>, lasts| {
                join_all(voters.into_iter().map(|voter| world.suffer(Fault::Kill(voter), lasts)))
            };
            kill(behind, missed).await;
            tokio::join!(biased; kill(ahead, alone), world.suffer(Fault::Wipe(witness), Duration::from_millis(1)));
        });
    }
}

/// Says whom the next such event befalls, if one comes in time.
async fn lie_in_wait(world: &World, is_awaited: impl Fn(Host, Event) -> bool) -> Option<Host> {
    let mut events = world.events();
    let awaited = async {
        loop {
            if let Ok((node, event)) = events.recv().await
                && is_awaited(node, event)
            {
                return node;
            }
        }
    };
    timeout(MAX_AMBUSH, awaited).await.ok()
}
