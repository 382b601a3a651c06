//! A slot that this node owns: its groups in use, their deadlines, and the storing of their changes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::Included;
use std::sync::Arc;

use logboom_raft::coordination::CoordinationRecord;
use logboom_raft::{Slot, SlotEpoch};
use tokio::time::Instant;

use super::group::Group;
use super::{Context, Groups};

pub struct OwnedSlot {
    pub slot: Slot,
    pub epoch: SlotEpoch,
    /// Every group that is not idle. Any other is empty, and wholly described by the replicated state.
    active: BTreeMap<Arc<str>, Active>,
    /// At or before each group's next deadline. Heartbeats only put deadlines off, so they leave this alone.
    alarms: BTreeSet<(Instant, Arc<str>)>,
    writes: u64,
}

struct Active {
    group: Group,
    alarm: Option<Instant>,
    last_write: Option<WriteId>,
}

/// Tells one write of a group's members from any other in the slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WriteId(SlotEpoch, u64);

impl OwnedSlot {
    pub fn load(groups: &Groups, slot: Slot, epoch: SlotEpoch) -> OwnedSlot {
        let mut owned = OwnedSlot { slot, epoch, active: BTreeMap::new(), alarms: BTreeSet::new(), writes: 0 };
        for stored in groups.stored(slot).groups().filter(|group| group.has_members()) {
            owned.keep(stored.id.clone(), Group::restore(stored.id, Some(stored), &groups.context(stored.id)), None);
        }
        owned
    }

    pub fn active(&self, id: &str) -> Option<&Group> {
        self.active.get(id).map(|active| &active.group)
    }

    pub fn active_groups(&self) -> impl Iterator<Item = (&Arc<str>, &Group)> {
        self.active.iter().map(|(id, active)| (id, &active.group))
    }

    /// For commits and classic heartbeats, which leave nothing to follow up. All else goes through [`Self::update`].
    pub fn touch(&mut self, id: &str) -> Option<(&Arc<str>, &mut Group)> {
        let only = (Included(id), Included(id));
        self.active.range_mut::<str, _>(only).next().map(|(id, active)| (id, &mut active.group))
    }

    pub fn last_write(&self, id: &str) -> Option<WriteId> {
        self.active.get(id)?.last_write
    }

    /// Hands an event to a group, which need not exist, and does what the group then needs.
    pub fn update<T>(&mut self, groups: &Groups, id: &str, event: impl FnOnce(&mut Group, &Context) -> T) -> T {
        let context = groups.context(id);
        let first_alarm = self.first_alarm();
        let (id, mut group, mut last_write) = self.take(id).unwrap_or_else(|| {
            let id = Arc::from(id);
            let group = Group::restore(&id, groups.stored(self.slot).group(&id), &context);
            (id, group, None)
        });
        let result = event(&mut group, &context);
        group.downgrade_if_due(&context);
        if let Some(record) = group.take_unstored(context.now, groups.wall_clock()) {
            last_write = Some(self.store(groups, id.clone(), record));
        }
        if !group.is_idle() {
            self.keep(id, group, last_write);
        }
        if self.first_alarm().is_some_and(|alarm| first_alarm.is_none_or(|before| alarm < before)) {
            groups.0.deadline_moved.notify_one();
        }
        result
    }

    /// Acts on the deadlines that have come, and returns the next.
    pub fn expire(&mut self, groups: &Groups, now: Instant) -> Option<Instant> {
        let due = self.alarms.iter().take_while(|(alarm, _)| *alarm <= now);
        for (_, id) in due.cloned().collect::<Vec<_>>() {
            self.update(groups, &id, Group::expire);
        }
        self.first_alarm()
    }

    /// Removes a group from those in use.
    pub fn take(&mut self, id: &str) -> Option<(Arc<str>, Group, Option<WriteId>)> {
        let (id, Active { group, alarm, last_write }) = self.active.remove_entry(id)?;
        if let Some(alarm) = alarm {
            self.alarms.remove(&(alarm, id.clone()));
        }
        Some((id, group, last_write))
    }

    fn keep(&mut self, id: Arc<str>, group: Group, last_write: Option<WriteId>) {
        let alarm = group.next_deadline();
        self.alarms.extend(alarm.map(|alarm| (alarm, id.clone())));
        self.active.insert(id, Active { group, alarm, last_write });
    }

    fn first_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(alarm, _)| *alarm)
    }

    /// The outcome is awaited in a task, since the request that caused the write may be dropped.
    fn store(&mut self, groups: &Groups, id: Arc<str>, record: CoordinationRecord) -> WriteId {
        self.writes += 1;
        let (slot, write) = (self.slot, WriteId(self.epoch, self.writes));
        let written = groups.write(self, record);
        let groups = groups.clone();
        tokio::spawn(async move {
            let outcome = written.await;
            if let Ok(mut owned) = groups.owned(slot)
                && owned.last_write(&id) == Some(write)
            {
                owned.update(&groups, &id, |group, context| group.stored(context.now, outcome));
            }
        });
        write
    }
}
