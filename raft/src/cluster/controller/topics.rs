//! Creating, growing and deleting topics, and deleting their records.

use logboom_storage::{LeaderEpoch, PartitionId, TopicId};
use rand::rngs::StdRng;

use super::Decision;
use crate::NodeId;
use crate::cluster::{
    ConfigScope, Configs, Deletion, OFFSETS_TOPIC, Partition, Placement, Reason, Record, Refusal, Topic, placement,
};

pub const MAX_PARTITIONS_PER_TOPIC: usize = 100_000;
/// Keeps the largest failover within one Raft entry.
pub const MAX_PARTITIONS: usize = 250_000;

/// Leaves room for `-<partition>` in a file name of 255 bytes.
const MAX_NAME_BYTES: usize = 249;

/// Kafka's rule. A topic's name becomes a directory's, so this is also what keeps logs inside the data directory.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let why = if name.len() > MAX_NAME_BYTES {
        format!("A topic name may have {MAX_NAME_BYTES} characters, and this one has {}.", name.len())
    } else if matches!(name, "" | "." | "..") {
        format!("A topic cannot be named {name:?}.")
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        format!("Topic name {name:?} is invalid: use only ASCII letters, digits, '.', '_' and '-'.")
    } else {
        return Ok(());
    };
    Err(Refusal::InvalidTopic(why))
}

impl Decision<'_> {
    pub(super) fn create_topic(
        &mut self,
        id: TopicId,
        name: String,
        placement: Placement,
        configs: Configs,
        random: &mut StdRng,
    ) -> Result<(), Refusal> {
        if self.image.topic(id).is_some() || self.image.was_deleted(id) {
            return Ok(());
        }
        self.check_name_is_free(&name)?;
        let assignment = match placement {
            Placement::Spread { partitions, replication_factor } => {
                let partitions = self.check_room(0, partitions.into())?;
                placement::spread(self.image, partitions, replication_factor, random)?
            }
            Placement::Explicit(assignment) => {
                self.check_room(0, assignment.len() as i64)?;
                placement::check(self.image, &assignment, assignment[0].len())?;
                assignment
            }
        };
        self.record(Record::TopicCreated { id, name });
        if !configs.is_empty() {
            self.record(Record::ConfigsSet { scope: ConfigScope::Topic(id), configs });
        }
        self.add_partitions(id, 0, assignment);
        Ok(())
    }

    /// Asking for the count that the topic has succeeds, since the request may be a repeat.
    pub(super) fn create_partitions(
        &mut self,
        id: TopicId,
        count: i32,
        assignment: Option<Vec<Vec<NodeId>>>,
        random: &mut StdRng,
    ) -> Result<(), Refusal> {
        let topic = self.stored_topic(id)?;
        let (existing, copies) = (topic.partitions.len(), topic.partitions[&0].replicas.len());
        let added = match i64::from(count) - existing as i64 {
            0 => return Ok(()),
            added @ 1.. => self.check_room(existing, added)?,
            _ => {
                let name = &topic.name;
                let why = format!("Topic {name} has {existing} partition(s), and cannot shrink to {count}.");
                return Err(Refusal::InvalidPartitions(why));
            }
        };
        let assignment = match assignment {
            None => placement::spread(self.image, added, copies as i16, random)?,
            Some(assignment) if assignment.len() == added => {
                placement::check(self.image, &assignment, copies)?;
                assignment
            }
            Some(assignment) => {
                let why = format!("{added} partition(s) would be added, but {} are assigned.", assignment.len());
                return Err(Refusal::InvalidAssignment(why));
            }
        };
        self.add_partitions(id, existing as i32, assignment);
        Ok(())
    }

    pub(super) fn delete_topic(&mut self, id: TopicId) -> Result<(), Refusal> {
        if !self.image.was_deleted(id) {
            let topic = self.stored_topic(id)?;
            let last = topic.partitions.values().map(|partition| partition.leader_epoch.0).fold(0, i32::max);
            let freed = Record::TopicNameFreed { name: topic.name.to_string(), next_epoch: LeaderEpoch(last + 1) };
            self.record(Record::TopicDeleted { id });
            self.record(freed);
        }
        Ok(())
    }

    /// Under a later leader, which may have been elected uncleanly, the same offsets could name other records.
    pub(super) fn delete_records(&mut self, Deletion { partition: id, leader_epoch, before }: Deletion) {
        let Ok(topic) = self.stored_topic(id.topic) else { return };
        let is_current = topic.partition(id.index).is_some_and(|state| state.leader_epoch == leader_epoch);
        if is_current && before > topic.deleted_before(id.index) {
            self.record(Record::RecordsDeleted { id, before });
        }
    }

    pub(super) fn stored_topic(&self, id: TopicId) -> Result<&Topic, Refusal> {
        let topic = self.image.topic(id).ok_or(Refusal::UnknownTopic)?;
        if topic.is_internal() {
            return Err(Refusal::InvalidTopic(format!("{OFFSETS_TOPIC} is a read-only view of the group offsets.")));
        }
        Ok(topic)
    }

    fn check_name_is_free(&self, name: &str) -> Result<(), Refusal> {
        check_topic_name(name)?;
        let why = match self.image.topic_colliding_with(name) {
            Some(other) if *other.name == *name => return Err(Refusal::TopicExists(name.to_owned())),
            Some(other) => format!("Topic '{name}' collides with '{}': metrics treat '.' and '_' alike.", other.name),
            None if [OFFSETS_TOPIC, "__cluster_metadata"].contains(&&*name.replace('.', "_")) => {
                format!("The name '{name}' is reserved for the cluster's own use.")
            }
            None => return Ok(()),
        };
        Err(Refusal::InvalidTopic(why))
    }

    fn check_room(&self, existing: usize, added: i64) -> Result<usize, Refusal> {
        let Ok(added @ 1..) = usize::try_from(added) else {
            return Err(Refusal::InvalidPartitions(
                "A topic needs at least 1 partition, or -1 for the default.".into(),
            ));
        };
        let fits = existing + added <= MAX_PARTITIONS_PER_TOPIC && self.image.partition_count + added <= MAX_PARTITIONS;
        fits.then_some(added).ok_or(Refusal::TooManyPartitions)
    }

    fn add_partitions(&mut self, topic: TopicId, first: i32, assignment: Vec<Vec<NodeId>>) {
        let leader_epoch = self.image.first_leader_epoch(&self.image.topics[&topic].name);
        for (index, replicas) in (first..).zip(assignment) {
            let min_isr = self.image.min_isr(&self.image.topics[&topic], replicas.len());
            let state = Partition { leader_epoch, ..Partition::new(replicas, min_isr, |id| self.image.is_active(id)) };
            self.record(Record::PartitionChanged { id: PartitionId { topic, index }, state, reason: Reason::Created });
        }
    }
}
