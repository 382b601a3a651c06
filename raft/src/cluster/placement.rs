//! Which brokers hold a new partition.

use std::collections::BTreeMap;

use rand::Rng;
use rand::rngs::StdRng;

use super::{Broker, Image, Refusal};
use crate::NodeId;

/// Leaders go round the active brokers from a random start. Each time round, followers shift by one, so that a dead
/// broker's partitions fall to all the others. A broker that is down gets a replica only when none else is left.
pub(super) fn spread(
    image: &Image,
    partitions: usize,
    replication_factor: i16,
    random: &mut StdRng,
) -> Result<Vec<Vec<NodeId>>, Refusal> {
    let (active, down): (Vec<&Broker>, Vec<&Broker>) =
        alternating_racks(image).into_iter().partition(|broker| image.is_active(broker.id));
    let registered = image.brokers.len();
    let refuse = |why: String| Err(Refusal::InvalidReplicationFactor(why));
    let Ok(copies @ 1..) = usize::try_from(replication_factor) else {
        return refuse("The replication factor must be at least 1, or -1 for the default.".into());
    };
    if copies > registered {
        return refuse(format!(
            "A replication factor of {copies} is more than the {registered} broker(s) registered; start more brokers \
             or ask for fewer replicas."
        ));
    }
    if active.is_empty() {
        return refuse("Every broker is down or stopping; try again once one is up.".into());
    }

    let (start, shift) = (random.random_range(0..active.len()), random.random_range(0..active.len()));
    let place = |partition: usize| {
        let mut candidates = active.clone();
        candidates.rotate_left((start + partition) % active.len());
        let mut chosen = vec![candidates.remove(0)];
        let followers = candidates.len().max(1);
        candidates.rotate_left((shift + partition / active.len()) % followers);
        candidates.extend(down.iter().cycle().skip(partition % down.len().max(1)).take(down.len()));
        while chosen.len() < copies {
            let in_rack = |broker: &Broker| chosen.iter().filter(|other| other.rack == broker.rack).count();
            let best = (0..candidates.len())
                .min_by_key(|&at| (!image.is_active(candidates[at].id), in_rack(candidates[at])))
                .expect("there are no more copies than brokers");
            chosen.push(candidates.remove(best));
        }
        chosen.iter().map(|broker| broker.id).collect()
    };
    Ok((0..partitions).map(place).collect())
}

/// The first broker of each rack, then the second of each, and so on.
fn alternating_racks(image: &Image) -> Vec<&Broker> {
    let mut seen: BTreeMap<&Option<String>, usize> = BTreeMap::new();
    let mut ranked = BTreeMap::new();
    for broker in image.brokers.values() {
        let rank = seen.entry(&broker.rack).or_default();
        ranked.insert((*rank, &broker.rack), broker);
        *rank += 1;
    }
    ranked.into_values().collect()
}

/// Checks a user's own assignment, in which every partition must have `copies` replicas.
pub(super) fn check(image: &Image, assignment: &[Vec<NodeId>], copies: usize) -> Result<(), Refusal> {
    let refuse = |why: String| Err(Refusal::InvalidAssignment(why));
    for replicas in assignment {
        if replicas.is_empty() {
            return refuse("The assignment has a partition with no replicas.".into());
        }
        if replicas.len() != copies {
            let found = replicas.len();
            return refuse(format!("The assignment gives a partition {found} replica(s), but others have {copies}."));
        }
        for (at, id) in replicas.iter().enumerate() {
            if !image.brokers.contains_key(id) {
                return refuse(format!("The assignment names broker {id}, but no such broker is registered."));
            }
            if replicas[..at].contains(id) {
                return refuse(format!("The assignment names broker {id} twice for one partition."));
            }
        }
        if !replicas.iter().any(|&id| image.is_active(id)) {
            return refuse("The assignment has a partition whose brokers are all down or stopping.".into());
        }
    }
    Ok(())
}
