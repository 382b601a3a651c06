//! Which broker coordinates each slot.

use std::collections::BTreeMap;

use super::Decision;
use crate::cluster::{Record, SlotOwner};
use crate::{NodeId, Slot, SlotEpoch};

impl Decision<'_> {
    /// Evens the slots out over the active brokers, moving as few as it can. Those that stay with a `restarted`
    /// broker take a new epoch too, which shuts out entries still on their way from its last run.
    pub(super) fn balance_slots(&mut self, restarted: Option<NodeId>) {
        let active = self.image.brokers.keys().copied().filter(|&id| self.image.is_active(id));
        let mut owned: BTreeMap<NodeId, Vec<Slot>> = active.map(|id| (id, Vec::new())).collect();
        let mut orphans = Vec::new();
        for slot in Slot::all() {
            self.image.slot(slot).and_then(|owner| owned.get_mut(&owner.broker)).unwrap_or(&mut orphans).push(slot);
        }

        let mut owned: Vec<(NodeId, Vec<Slot>)> = owned.into_iter().collect();
        loop {
            owned.sort_by_key(|(_, slots)| slots.len());
            match &mut owned[..] {
                [(_, fewest), ..] if !orphans.is_empty() => fewest.extend(orphans.pop()),
                [(_, fewest), .., (_, most)] if most.len() > fewest.len() + 1 => fewest.extend(most.pop()),
                _ => break,
            }
        }

        for (broker, slots) in owned {
            for slot in slots {
                let old = self.image.slot(slot);
                if old.is_none_or(|old| old.broker != broker) || restarted == Some(broker) {
                    let epoch = SlotEpoch(old.map_or(0, |old| old.epoch.0 + 1));
                    self.record(Record::SlotAssigned { slot, owner: SlotOwner { broker, epoch } });
                }
            }
        }
    }
}
