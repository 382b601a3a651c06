//! Listing, describing and deleting groups. A group exists if it is in use, or stored, or both.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use logboom_raft::Slot;
use logboom_raft::coordination::{CoordinationRecord, Generation};

use super::{Groups, State};

pub struct Listing {
    pub id: Arc<str>,
    pub protocol_type: Arc<str>,
    pub state: State,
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
            listings.extend(owned.active_groups().map(|(id, group)| Listing {
                id: id.clone(),
                protocol_type: group.protocol_type().clone(),
                state: group.state(),
            }));
            let stored = self.stored(slot);
            listings.extend(stored.groups().filter(|group| owned.active(group.id).is_none()).map(|group| Listing {
                id: group.id.clone(),
                protocol_type: group.generation().map(|(last, _)| last.protocol_type.clone()).unwrap_or_default(),
                state: State::Empty,
            }));
        }
        Ok(listings)
    }

    pub fn describe(&self, id: &str) -> Result<(State, Generation), ResponseError> {
        let owned = self.owner_of(id)?;
        if let Some(group) = owned.active(id) {
            return Ok((group.state(), group.generation()));
        }
        let stored = self.stored(owned.slot);
        let group = stored.group(id).ok_or(ResponseError::GroupIdNotFound)?;
        Ok((State::Empty, group.generation().map(|(last, _)| last.clone()).unwrap_or_default()))
    }

    /// Deletes an empty group and its offsets.
    pub async fn delete(&self, id: &str) -> Result<(), ResponseError> {
        let (written, last_write) = {
            let owned = self.owner_of(id)?;
            match owned.active(id) {
                Some(group) if group.state() != State::Empty => return Err(ResponseError::NonEmptyGroup),
                None if self.stored(owned.slot).group(id).is_none() => return Err(ResponseError::GroupIdNotFound),
                _ => {}
            }
            let record = CoordinationRecord::GroupDeleted { group: id.into(), at: self.wall_clock() };
            (self.write(&owned, record), owned.last_write(id))
        };
        written.await?;
        // An empty group may still be in memory. It goes too, unless members have used it since.
        if let Ok(mut owned) = self.owner_of(id)
            && owned.last_write(id) == last_write
            && owned.active(id).is_some_and(|group| group.state() == State::Empty)
        {
            owned.take(id);
        }
        Ok(())
    }
}
