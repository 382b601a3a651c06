//! Zombies under the KIP-848 group protocol, where a member's epoch stands for the generation.

use std::time::Duration;

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use logboom_client::{Error, Member, text};

use super::actor::Actor;
use super::groups::{REBALANCE_TIMEOUT_MS, is_fenced};
use crate::chaos::history::Op;

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// A partition changes hands in three heartbeats: to subscribe, to confirm the revocation, and to be given it.
const HEARTBEATS_PER_TURN: usize = 3;
const TURN: Duration = Duration::from_millis(400);

struct Zombie {
    actor: Actor,
    member: Member,
    owned: Vec<TopicPartitions>,
    /// Who it was when it was last told that the partition is its own. It goes on committing as that.
    as_owner: Option<Member>,
}

impl Actor {
    pub async fn haunt_with_heartbeats(&self, group: &str) -> Result<(), Error> {
        let mut zombies = self.twins(group).await?.map(|actor| {
            let member = Member { id: actor.name.to_string(), generation: JOINING, ..Member::outside(group) };
            Zombie { actor, member, owned: Vec::new(), as_owner: None }
        });
        while self.goes_on() {
            let (subscriber, leaver) = (self.below(2) as usize, self.below(12) as usize);
            if let Some(zombie) = zombies.get_mut(leaver).filter(|zombie| zombie.member.generation > JOINING) {
                zombie.member.generation = LEAVING;
            }
            for _ in 0..HEARTBEATS_PER_TURN {
                for (index, zombie) in zombies.iter_mut().enumerate() {
                    zombie.heartbeat(index == subscriber).await?;
                }
            }
            for Zombie { actor, as_owner, .. } in &zombies {
                if let Some(member) = as_owner
                    && actor.try_commit(member).await?
                {
                    self.succeeded();
                }
            }
            self.rest_up_to(TURN).await;
        }
        Ok(())
    }
}

impl Zombie {
    /// Makes one attempt, and owns up to exactly what it was last given.
    async fn heartbeat(&mut self, subscribes: bool) -> Result<(), Error> {
        let Zombie { actor, member, owned, as_owner } = self;
        let topic = if subscribes { &actor.target.topic } else { "logboom-chaos-nothing" };
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(&member.group))
            .with_member_id(text(&member.id))
            .with_member_epoch(member.generation)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_subscribed_topic_names(Some(vec![text(topic)]))
            .with_topic_partitions(Some(owned.clone()));
        let start = actor.now();
        let ask = async {
            let reply = actor.hasty.ask(&actor.hasty.coordinator(&member.group).await?, &request).await?;
            Error::check(reply.error_code, None).map(|()| reply)
        };
        let reply = match ask.await {
            Ok(reply) if member.generation != LEAVING => reply,
            Err(error) if !is_fenced(&error) => {
                actor.hasty.doubt_routes();
                return actor.back_off(error).await;
            }
            _ => {
                (member.generation, *owned) = (JOINING, Vec::new());
                return Ok(());
            }
        };
        member.generation = reply.member_epoch;
        if let Some(assignment) = reply.assignment {
            let given = assignment.topic_partitions.into_iter();
            let own = |topic, indexes| TopicPartitions::default().with_topic_id(topic).with_partitions(indexes);
            *owned = given.map(|given| own(given.topic_id, given.partitions)).collect();
        }
        if owned.iter().any(|topic| topic.partitions.contains(&actor.target.index)) {
            let (group, generation) = (member.group.as_str().into(), member.generation);
            actor.saw(start, Op::Join { group, generation, partitions: vec![actor.partition.clone()] });
            *as_owner = Some(member.clone());
        }
        Ok(())
    }
}
