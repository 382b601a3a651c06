//! Moving a group that has members from one protocol to the other. Each member keeps its id and its partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use logboom_raft::coordination::{Generation, GenerationMember, Holding, MemberProfile, PartitionMap, PartitionSet};

use super::{Group, Member, PROTOCOL_TYPE, embedded};
use crate::groups::{Context, MAX_RECORD_BYTES, Refusal, classic};

impl Group {
    /// The consumer group that carries on from a classic one. Its epoch is the generation.
    pub fn upgrade(old: &classic::Group, context: &Context) -> Result<Group, Refusal> {
        let id = old.id();
        let refuse = |why: &str| {
            Refusal::new(ResponseError::GroupIdNotFound, format!("Classic group {id} cannot be upgraded: {why}."))
        };
        let (config, generation) = (&context.config.consumer, old.generation());
        if !config.may_upgrade {
            return Err(refuse("group.consumer.migration.policy forbids it; stop its members first"));
        } else if &*generation.protocol_type != PROTOCOL_TYPE {
            return Err(refuse("its members are not consumers"));
        } else if generation.members.len() > config.max_size {
            return Err(refuse("it has more members than group.consumer.max.size allows"));
        }

        let mut group = Group::new(id.clone());
        let (epoch, mut still_read) = (generation.number, Vec::new());
        for GenerationMember { id, profile, assignment, .. } in generation.members {
            let (profile, owned) = embedded::read_member(profile, old.protocols_of(&id).into(), &context.catalog)
                .ok_or_else(|| refuse("a member's subscription is malformed"))?;
            let assigned = embedded::read_assignment(&assignment, &context.catalog)
                .ok_or_else(|| refuse("its assignor is not one of the standard ones; change to one first"))?;
            let assigned = group.unheld(&assigned, epoch);
            let holding = Holding { epoch, previous_epoch: epoch, assigned, ..Holding::default() };
            let target = Arc::new(holding.partitions().collect());
            group.insert(context, &id, Arc::new(profile), holding);
            group.set_target(&id, target);
            still_read.push((id, owned));
        }
        // In a cooperative rebalance a member reads on, for a while, in partitions that are assigned to nobody.
        for (id, owned) in still_read {
            let revoking = group.unheld(&owned, epoch);
            if !revoking.is_empty() {
                group.set_holding(
                    context.now,
                    &id,
                    Holding { revoking, ..Holding::clone(&group.members[&id].holding) },
                );
            }
        }
        (group.epoch.number, group.target_epoch) = (epoch, epoch);
        group.look_up_topics(context);
        // An assignment from mid-rebalance is no target to keep, nor is one that leaves out partitions. No topics have
        // the hash -1, so the epoch will rise.
        let is_target = old.state() == classic::State::Stable && group.targets_cover_topics();
        group.epoch.topics_hash = if is_target { group.topics_hash() } else { -1 };
        // The next review compares the hash only if it has to look the topics up.
        group.catalog_version = None;
        group.record_epochs();
        group.reset_alarm();
        if group.journal.open_bytes() > MAX_RECORD_BYTES {
            return Err(refuse("its subscriptions are too large; stop its members first"));
        }
        Ok(group)
    }

    fn targets_cover_topics(&self) -> bool {
        let sizes: BTreeMap<_, _> = self.members.values().flat_map(|member| member.topics.sizes()).collect();
        let targeted: usize = self.members.values().map(|member| member.target.partitions().count()).sum();
        targeted == sizes.into_values().map(|size| size as usize).sum::<usize>()
    }

    fn unheld(&self, partitions: &PartitionSet, epoch: i32) -> PartitionMap<i32> {
        partitions.partitions().filter(|each| !self.held.contains(each)).map(|each| (each, epoch)).collect()
    }

    /// The classic generation to carry on from, once only classic members are left.
    ///
    /// A classic group has one generation, and would fence a member with any other, so they must first agree on their
    /// epoch. All must be stored too: until the classic group stores a generation, a failover starts from here.
    pub fn downgrade(&self, context: &Context) -> Option<Generation> {
        let first = self.members.values().next()?;
        let is_ready = |member: &Member| member.is_classic() && member.holding.epoch == first.holding.epoch;
        let is_allowed = context.config.consumer.may_downgrade && self.members.len() <= context.config.max_size;
        if !(is_allowed && self.is_stored() && self.members.values().all(is_ready)) {
            return None;
        }
        let offered = first.profile.classic.as_ref()?.protocols.iter();
        let protocol = offered.map(|protocol| &protocol.name).find(|name| self.all_classic_members_offer(name))?;
        let members = self.members.iter().map(|(id, member)| as_classic(id, member, protocol));
        let generation = Generation {
            number: first.holding.epoch,
            protocol_type: PROTOCOL_TYPE.into(),
            protocol: Some(protocol.clone()),
            leader: None,
            members: members.collect::<Option<_>>()?,
        };
        (classic::weight(&generation) <= MAX_RECORD_BYTES).then_some(generation)
    }
}

fn as_classic(id: &Arc<str>, member: &Member, protocol: &str) -> Option<GenerationMember> {
    let (profile, terms) = (&member.profile, member.profile.classic.as_ref()?);
    let profile = MemberProfile {
        instance_id: profile.instance_id.clone(),
        client_id: profile.client_id.clone(),
        client_host: profile.client_host.clone(),
        session_timeout: terms.session_timeout,
        rebalance_timeout: profile.rebalance_timeout,
    };
    let subscription = terms.protocols.iter().find(|offered| &*offered.name == protocol)?.metadata.clone();
    Some(GenerationMember {
        id: id.clone(),
        profile,
        subscription,
        assignment: embedded::write_assignment(member, terms),
    })
}
