//! Listing, describing and deleting groups and their offsets. A group exists if it is in use, or stored, or both.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use logboom_raft::Slot;
use logboom_raft::coordination::{CoordinationRecord, Generation};
use logboom_storage::PartitionId;

use super::consumer::{Description, PROTOCOL_TYPE};
use super::group::Group;
use super::owned::OwnedSlot;
use super::{Groups, Refusal, State};

const CLASSIC: &str = "classic";
const CONSUMER: &str = "consumer";

pub struct Listing {
    pub id: Arc<str>,
    pub group_type: &'static str,
    pub protocol_type: Arc<str>,
    pub state: String,
}

impl Listing {
    fn of(id: &Arc<str>, group: &Group) -> Listing {
        let (group_type, protocol_type, state) = match group {
            Group::Classic(group) => (CLASSIC, group.protocol_type().clone(), group.state().to_string()),
            Group::Consumer(group) => (CONSUMER, PROTOCOL_TYPE.into(), group.state().to_string()),
        };
        Listing { id: id.clone(), group_type, protocol_type, state }
    }
}

impl Groups {
    /// The groups that this node coordinates.
    pub fn list(&self) -> Result<Vec<Listing>, ResponseError> {
        let mut listings = Vec::new();
        for slot in Slot::all() {
            let owned = match self.owned(slot) {
                Err(ResponseError::NotCoordinator) => continue,
                owned => owned?,
            };
            listings.extend(owned.active_groups().map(|(id, group)| Listing::of(id, group)));
            for idle in self.stored(slot).groups().filter(|group| owned.active(group.id).is_none()) {
                listings.push(Listing::of(idle.id, &Group::restore(idle.id, Some(idle), &self.context(idle.id))));
            }
        }
        Ok(listings)
    }

    pub fn is_live_consumer_group(&self, id: &str) -> bool {
        self.owner_of(id).is_ok_and(|owned| matches!(owned.active(id), Some(Group::Consumer(_))))
    }

    pub fn describe_classic(&self, id: &str) -> Result<(State, Generation), Refusal> {
        self.describe(id, CLASSIC, |group| match group {
            Group::Classic(group) => Some((group.state(), group.generation())),
            Group::Consumer(_) => None,
        })
    }

    pub fn describe_consumer(&self, id: &str) -> Result<Description, Refusal> {
        self.check_consumer_protocol()?;
        if id.is_empty() {
            return Err(ResponseError::InvalidGroupId.into());
        }
        self.describe(id, CONSUMER, |group| match group {
            Group::Consumer(group) => Some(group.describe(&self.0.config.consumer)),
            Group::Classic(_) => None,
        })
    }

    /// Clients ask under each protocol in turn, so a group of the other type is not found.
    fn describe<T>(&self, id: &str, wanted: &str, read: impl FnOnce(&Group) -> Option<T>) -> Result<T, Refusal> {
        let not_found = |why| Refusal::new(ResponseError::GroupIdNotFound, why);
        let found = self.inspect(&*self.owner_of(id)?, id, read);
        let found = found.ok_or_else(|| not_found(format!("Group {id} not found.")))?;
        found.ok_or_else(|| not_found(format!("Group {id} is not a {wanted} group.")))
    }

    /// Deletes an empty group and its offsets.
    pub async fn delete(&self, id: &str) -> Result<(), ResponseError> {
        let (written, last_write) = {
            let owned = self.owner_of(id)?;
            let verdict = self.inspect(&owned, id, |group| match group {
                _ if !group.is_empty() => Err(ResponseError::NonEmptyGroup),
                // Its last changes could be written after the deletion, and bring it back.
                Group::Consumer(group) if !group.is_stored() => Err(ResponseError::CoordinatorLoadInProgress),
                _ => Ok(()),
            });
            verdict.ok_or(ResponseError::GroupIdNotFound)??;
            let record = CoordinationRecord::GroupDeleted { group: id.into(), at: self.wall_clock() };
            (self.write(&owned, record), owned.last_write(id))
        };
        written.await?;
        // An empty group may still be in memory. It goes too, unless members have used it since.
        if let Ok(mut owned) = self.owner_of(id)
            && owned.last_write(id) == last_write
            && owned.active(id).is_some_and(Group::is_empty)
        {
            owned.take(id);
        }
        Ok(())
    }

    /// Deletes the offsets in `partitions`, each given with its topic's name. Returns the topics that it left alone
    /// because members subscribe to them.
    pub async fn delete_offsets<'a>(
        &self,
        id: &str,
        partitions: BTreeSet<(&'a str, PartitionId)>,
    ) -> Result<BTreeSet<&'a str>, ResponseError> {
        let (written, in_use) = {
            let owned = self.owner_of_named(id)?;
            let subscribed = self.inspect(&owned, id, |group| match group {
                _ if group.is_empty() => Ok(Some(BTreeSet::new())),
                Group::Classic(group) if &**group.protocol_type() != PROTOCOL_TYPE => Err(ResponseError::NonEmptyGroup),
                _ => Ok(group.subscribed_topics()),
            });
            let subscribed = subscribed.ok_or(ResponseError::GroupIdNotFound)??;
            let is_in_use = |name: &str| subscribed.as_ref().is_none_or(|topics| topics.contains(name.as_bytes()));
            let (in_use, unused): (Vec<_>, Vec<_>) = partitions.into_iter().partition(|(name, _)| is_in_use(name));
            let partitions = unused.into_iter().map(|(_, partition)| partition).collect();
            let record = CoordinationRecord::OffsetsDeleted { group: id.into(), at: self.wall_clock(), partitions };
            (self.write(&owned, record), in_use)
        };
        written.await.map(|()| in_use.into_iter().map(|(name, _)| name).collect())
    }

    /// Reads a group, if it exists.
    pub(super) fn inspect<T>(&self, owned: &OwnedSlot, id: &str, read: impl FnOnce(&Group) -> T) -> Option<T> {
        match owned.active(id) {
            Some(group) => Some(read(group)),
            None => {
                let stored = self.stored(owned.slot);
                stored.group(id).map(|idle| read(&Group::restore(idle.id, Some(idle), &self.context(id))))
            }
        }
    }
}
