//! A broker's life: it registers, may be fenced and unfenced, and stops.

use std::collections::BTreeMap;

use logboom_storage::{LogEnd, LossKind};

use super::Decision;
use crate::cluster::{Broker, FenceReason, Reason, Record, Refusal, Registration};
use crate::{BrokerEpoch, NodeId};

impl Decision<'_> {
    pub(super) fn register(&mut self, registration: Registration) -> Result<BrokerEpoch, Refusal> {
        let Registration { broker: id, incarnation, previous, directory, peer_address, endpoints, rack, losses, torn } =
            registration;
        let known = self.image.brokers.get(&id);
        if let Some(repeat) = known.filter(|known| known.incarnation == incarnation) {
            return Ok(repeat.epoch);
        }
        if known.map(|known| known.epoch) != previous {
            return Err(Refusal::Stale);
        }
        let wiped = known.is_some_and(|known| known.directory != directory);
        let unlisted = wiped.then_some(LossKind::Damaged).or(torn.then_some(LossKind::Torn));
        let epoch = BrokerEpoch(previous.map_or(1, |previous| previous.0 + 1));
        let (fenced, stopping) = (false, false);
        let broker = Broker { id, epoch, incarnation, directory, peer_address, endpoints, rack, fenced, stopping };
        self.record(Record::BrokerRegistered(broker));

        let losses: BTreeMap<_, _> = losses.into_iter().map(|loss| (loss.partition, (loss.kind, loss.end))).collect();
        self.change_all(|partition, state| {
            if !state.replicas.contains(&id) {
                return None;
            }
            // The last run may have pushed records that it never stored. In the old epoch, this one would write
            // different records at the same offsets, and no follower could tell.
            if state.leader == Some(id) {
                state.leader_epoch.0 += 1;
            }
            let loss = losses.get(&partition).copied().or(unlisted.map(|kind| (kind, LogEnd::default())));
            let Some((kind, end)) = loss else { return Some(Reason::Returned(id)) };
            state.lose_data(id, kind, end);
            Some(Reason::LostData(id))
        });
        self.balance_slots(Some(id));
        Ok(epoch)
    }

    pub(super) fn register_controller(&mut self, node: NodeId) {
        if !self.image.controllers.contains(&node) {
            self.record(Record::ControllerRegistered { node });
        }
    }

    pub(super) fn fence(&mut self, broker: NodeId, epoch: BrokerEpoch, reason: FenceReason) -> Result<(), Refusal> {
        if !self.broker(broker, epoch)?.fenced {
            self.record(Record::BrokerFenced { broker, reason });
            self.change_all(|_, state| {
                state.isr.contains(&broker).then(|| state.leave_isr(broker)).and(Some(Reason::Fenced(broker)))
            });
            self.balance_slots(None);
        }
        Ok(())
    }

    /// The broker rejoins each ISR by catching up. It leads at once only where nobody else can.
    pub(super) fn unfence(&mut self, broker: NodeId, epoch: BrokerEpoch) -> Result<(), Refusal> {
        if let Broker { fenced: true, stopping: false, .. } = self.broker(broker, epoch)? {
            self.record(Record::BrokerUnfenced { broker });
            self.change_all(|_, state| state.leader.is_none().then_some(Reason::Returned(broker)));
            self.balance_slots(None);
        }
        Ok(())
    }

    pub(super) fn begin_stop(&mut self, broker: NodeId, epoch: BrokerEpoch) -> Result<(), Refusal> {
        if !self.broker(broker, epoch)?.stopping {
            self.record(Record::BrokerStopping { broker });
            self.balance_slots(None);
        }
        Ok(())
    }

    fn broker(&self, id: NodeId, epoch: BrokerEpoch) -> Result<&Broker, Refusal> {
        self.image.brokers.get(&id).filter(|broker| broker.epoch == epoch).ok_or(Refusal::Stale)
    }
}
