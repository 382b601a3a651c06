//! The leader's rules: what is committed, who belongs in the ISR, and when to step aside.
//!
//! A leader never changes the ISR itself. It proposes, and goes by the metadata. A proposal is open until the
//! partition's epoch moves, however long that takes, and meanwhile the high watermark waits for the old members and
//! the proposed ones alike.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use logboom_raft::NodeId;
use logboom_raft::cluster::{HandoverReason, Partition, Proposal, ProposedChange};
use logboom_storage::{Appended, LeaderEpoch, Log, Marker, MarkerSource, Offset, SequenceError, Timestamp, ValidBatch};

use super::inspect::OpenProposal;
use super::link::Links;
use super::message::{Report, Round, Session};
use super::progress::Progress;
use super::waiters::{Wait, Waiters, Watchers};

/// A leader counts time in ticks, and gets them only while it has something to wait for. So an idle partition costs
/// nothing, and a pause of this process is not held against its followers.
pub const TICK: Duration = Duration::from_millis(100);
/// How long appends may be held up for a handover that is optional.
const MAX_HANDOVER_TICKS: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Acks {
    None,
    Leader,
    All,
}

#[derive(Debug)]
pub enum AppendError {
    NotLeader,
    NotEnoughReplicas { isr: usize, min_isr: usize },
    Sequence(SequenceError),
}

pub struct Accepted {
    pub base: Offset,
    pub timestamp: Timestamp,
    /// Ends when the batch is as safe as the producer asked.
    pub safe: Option<Wait>,
}

/// What the node knows, at a tick, that the partition does not.
#[derive(Clone, Copy)]
pub struct Conditions {
    pub has_controller: bool,
    pub disk_stalled: bool,
    /// `replica.lag.time.max.ms`
    pub max_lag: Duration,
}

/// While there is one, the leader takes no writes.
#[derive(Clone, Copy)]
struct Handover {
    reason: HandoverReason,
    ticks: u32,
}

/// Lasts for one leader epoch. The high watermark is kept in the log, as its committed offset.
pub struct Leader {
    state: Arc<Partition>,
    min_isr: usize,
    /// The log's end when this epoch began. An earlier leader may have committed anything below it.
    epoch_start: Offset,
    followers: Vec<Progress>,
    proposed: Option<ProposedChange>,
    unsent: Option<Proposal>,
    /// Set when a proposal was declined, so that the next waits for a tick.
    declined: bool,
    handover: Option<Handover>,
    /// Reaches neither its ISR nor a controller, so another broker has probably taken over.
    cut_off: bool,
    round: Round,
    storing: Waiters<Offset>,
    committing: Waiters<Offset>,
    confirming: Waiters<Round>,
    watchers: Watchers,
}

impl Leader {
    pub fn new(id: NodeId, log: &mut Log, state: Arc<Partition>, min_isr: usize, links: &Links) -> Leader {
        log.stop_copying();
        let others = state.replicas.iter().filter(|&&replica| replica != id);
        let mut leader = Leader {
            followers: others.map(|&follower| Progress::new(follower, state.leader_epoch)).collect(),
            state,
            min_isr,
            epoch_start: log.end().offset,
            proposed: None,
            unsent: None,
            declined: false,
            handover: None,
            cut_off: false,
            round: 0,
            storing: Waiters::new(),
            committing: Waiters::new(),
            confirming: Waiters::new(),
            watchers: Watchers::default(),
        };
        leader.set_links(log, links);
        leader.advance(log);
        leader
    }

    /// The metadata changed, within this leader epoch.
    pub fn update(&mut self, log: &mut Log, state: Arc<Partition>, min_isr: usize) {
        if state.epoch != self.state.epoch {
            match self.proposed.take() {
                Some(ProposedChange::Expand(joining)) => {
                    self.declined = joining.iter().any(|(id, _)| !state.isr.contains(id))
                }
                Some(ProposedChange::HandOver { reason: HandoverReason::Stopping, .. }) => self.declined = true,
                Some(ProposedChange::HandOver { .. }) => self.handover = None,
                _ => {}
            }
        }
        (self.state, self.min_isr) = (state, min_isr);
        if self.is_below_min_isr() {
            self.committing.fail(ResponseError::NotEnoughReplicasAfterAppend);
        }
        self.advance(log);
    }

    pub fn set_links(&mut self, log: &Log, links: &Links) {
        for follower in &mut self.followers {
            follower.set_link(log, links.get(&follower.id));
        }
    }

    pub fn append(
        &mut self,
        log: &mut Log,
        batch: ValidBatch,
        acks: Acks,
        now: Timestamp,
    ) -> Result<Accepted, AppendError> {
        self.write(log, acks, |log, epoch| log.append_as_leader(batch, epoch, now))
    }

    /// Ends a transaction in this partition. The wait, if there is one, ends when the marker is committed.
    pub fn append_marker(
        &mut self,
        log: &mut Log,
        marker: Marker,
        source: MarkerSource,
        now: Timestamp,
    ) -> Result<Option<Wait>, AppendError> {
        Ok(self.write(log, Acks::All, |log, epoch| log.append_marker(marker, source, epoch, now))?.safe)
    }

    fn write(
        &mut self,
        log: &mut Log,
        acks: Acks,
        append: impl FnOnce(&mut Log, LeaderEpoch) -> Result<Appended, SequenceError>,
    ) -> Result<Accepted, AppendError> {
        if self.handover.is_some() {
            return Err(AppendError::NotLeader);
        }
        if acks == Acks::All && self.is_below_min_isr() {
            return Err(AppendError::NotEnoughReplicas { isr: self.state.isr.len(), min_isr: self.min_isr });
        }
        let (base, end, timestamp) = match append(log, self.epoch()).map_err(AppendError::Sequence)? {
            Appended::New(batch) => {
                self.followers.iter_mut().for_each(|follower| follower.appended(log, &batch));
                (batch.base_offset(), batch.end_offset(), batch.max_timestamp())
            }
            // The first copy may still be on its way to the followers, so its retry waits as it did.
            Appended::Duplicate { base, end, timestamp } => (base, end, timestamp),
        };
        let safe = match acks {
            Acks::Leader if end > log.stored() => Some(self.storing.add(end)),
            Acks::All if end > log.committed() => Some(self.committing.add(end)),
            _ => None,
        };
        Ok(Accepted { base, timestamp, safe })
    }

    pub fn receive(&mut self, log: &mut Log, from: NodeId, session: Session, report: Report) {
        if let Some(follower) = self.follower(from) {
            follower.receive(log, session, report);
            self.advance(log);
        }
    }

    pub(super) fn follower(&mut self, id: NodeId) -> Option<&mut Progress> {
        self.followers.iter_mut().find(|follower| follower.id == id)
    }

    /// Acts on whatever has been stored, here or on a follower.
    pub fn advance(&mut self, log: &mut Log) {
        let stored = self.pacing().map(|follower| follower.stored).fold(Some(log.stored()), Ord::min);
        // Below its minimum the ISR commits nothing, which is what keeps the replicas that just left it eligible.
        if let Some(stored) = stored.filter(|&stored| stored > log.committed() && !self.is_below_min_isr()) {
            log.set_committed(stored);
            self.watchers.tell();
            self.committing.release(stored);
        }
        self.followers.iter_mut().for_each(|follower| follower.pass_on_high_watermark(log));
        self.storing.release(log.stored());
        self.confirming.release(self.awaited().map(|follower| follower.confirmed).fold(self.round, Ord::min));
        if self.proposed.is_none()
            && !self.declined
            && let Some(change) = self.successor(log).or_else(|| self.expansion(log))
        {
            self.propose(log, change);
        }
    }

    /// The followers that the controller might elect: the ISR, and any that it may have added unbeknown to us.
    fn awaited(&self) -> impl Iterator<Item = &Progress> {
        let joining = match &self.proposed {
            Some(ProposedChange::Expand(joining)) => &joining[..],
            _ => &[],
        };
        self.followers.iter().filter(|f| self.state.isr.contains(&f.id) || joining.iter().any(|(id, _)| *id == f.id))
    }

    /// The followers that the high watermark waits for. Under steady load, one that is a little slower than the ISR
    /// would otherwise never reach it, and never rejoin.
    fn pacing(&self) -> impl Iterator<Item = &Progress> {
        self.awaited().chain(self.followers.iter().filter(|follower| follower.is_close()))
    }

    fn expansion(&self, log: &Log) -> Option<ProposedChange> {
        // Until it reaches the epoch's start, the high watermark may understate what is committed.
        let complete = Some(log.committed().max(self.epoch_start));
        let outside = self.followers.iter().filter(|follower| !self.state.isr.contains(&follower.id));
        let caught_up = outside.filter(|follower| follower.stored >= complete && !follower.is_behind());
        let caught_up = caught_up.filter(|follower| !follower.is_full() || !follower.owes_answer(log));
        let joining: Vec<_> = caught_up.filter_map(|f| Some((f.id, f.link()?.follower_epoch))).collect();
        (!joining.is_empty()).then_some(ProposedChange::Expand(joining))
    }

    /// Stops taking writes and, once a successor has them all, gives it the partition. Not even `acks=1` writes are
    /// lost that way.
    pub fn hand_over(&mut self, log: &mut Log, reason: HandoverReason) {
        let preferred = self.state.replicas[0];
        let starts = match (reason, self.handover) {
            (_, Some(Handover { reason: HandoverReason::Stopping, .. })) => false,
            (HandoverReason::Stopping, _) => true,
            (HandoverReason::Preferred, other) => other.is_none() && self.heirs().any(|f| f.id == preferred),
            (HandoverReason::DiskFull, other) => other.is_none() && self.heirs().next().is_some(),
        };
        if starts {
            self.handover = Some(Handover { reason, ticks: 0 });
            self.advance(log);
        }
    }

    /// The followers that could take writes in this leader's place.
    fn heirs(&self) -> impl Iterator<Item = &Progress> {
        self.awaited().filter(|follower| !follower.is_full())
    }

    fn successor(&self, log: &Log) -> Option<ProposedChange> {
        let Handover { reason, ticks } = self.handover?;
        let end = log.end().offset;
        let answered = log.stored() == end && (log.committed() == end || self.is_below_min_isr());
        let ready: Vec<NodeId> = self.awaited().filter(|f| answered && f.stored == Some(end)).map(|f| f.id).collect();
        let to = match reason {
            HandoverReason::Preferred => ready.first().filter(|&&id| id == self.state.replicas[0])?,
            HandoverReason::DiskFull => ready.iter().find(|&&id| self.heirs().any(|heir| heir.id == id))?,
            // One that is stopping too will be declined, so each tick offers another.
            HandoverReason::Stopping => ready.get(ticks as usize % ready.len().max(1))?,
        };
        Some(ProposedChange::HandOver { to: *to, reason })
    }

    /// Returns whether the leader offered to resign, which on mere suspicion it does only if it `may_resign`.
    pub fn tick(&mut self, log: &mut Log, conditions: Conditions, may_resign: bool) -> bool {
        self.declined = false;
        self.followers.iter_mut().for_each(|follower| follower.tick(log, conditions.max_lag));
        if let Some(Handover { reason, ticks }) = &mut self.handover {
            *ticks += 1;
            if *reason != HandoverReason::Stopping && *ticks > MAX_HANDOVER_TICKS && self.proposed.is_none() {
                self.handover = None;
            }
        }

        let behind = self.awaited().filter(|follower| follower.is_behind());
        let behind: Vec<NodeId> = behind.map(|follower| follower.id).collect();
        self.cut_off = !conditions.has_controller && self.awaited().any(|f| f.is_silent() || f.is_behind());
        if self.cut_off {
            self.committing.fail(ResponseError::NotLeaderOrFollower);
            self.confirming.fail(ResponseError::NotLeaderOrFollower);
            self.watchers.tell();
        }

        // When too many followers seem slow, the likelier fault is here, unless they have said that they are full.
        let loses_quorum = self.heirs().any(Progress::is_behind) && self.state.isr.len() < self.min_isr + behind.len();
        let suspect = conditions.disk_stalled || loses_quorum && may_resign;
        let resigns = self.proposed.is_none() && suspect && self.state.isr.len() > 1;
        if resigns {
            self.propose(log, ProposedChange::Resign { disk_failing: conditions.disk_stalled });
        } else if self.proposed.is_none() && !behind.is_empty() {
            self.propose(log, ProposedChange::Shrink(behind));
        }
        self.advance(log);
        resigns
    }

    /// For a leader that cannot read its own log.
    pub fn resign(&mut self, log: &Log) -> bool {
        let resigns = self.proposed.is_none() && self.state.isr.len() + self.state.elr.len() > 1;
        if resigns {
            self.propose(log, ProposedChange::Resign { disk_failing: true });
        }
        resigns
    }

    pub fn needs_ticks(&self, log: &Log) -> bool {
        log.stored() < log.end().offset
            || self.declined
            || self.cut_off
            || self.handover.is_some()
            || self.pacing().any(|follower| follower.owes_answer(log))
            || self.followers.iter().any(|follower| follower.lacks_high_watermark(log))
    }

    fn propose(&mut self, log: &Log, change: ProposedChange) {
        self.proposed = Some(change.clone());
        self.unsent = Some(Proposal { partition: log.id(), based_on: self.state.epoch, change });
    }

    pub(super) fn open_proposal(&self) -> Option<OpenProposal> {
        let joining =
            if let ProposedChange::Expand(joining) = self.proposed.as_ref()? { joining.clone() } else { Vec::new() };
        Some(OpenProposal { based_on: self.state.epoch, joining })
    }

    /// A proposal for the controller. The caller sends it until it is answered.
    pub fn take_proposal(&mut self) -> Option<Proposal> {
        self.unsent.take()
    }

    /// Ends once the whole ISR has said, since this call, that it follows this leader. If the ISR is at its minimum,
    /// no other leader can have committed anything by then.
    pub fn confirm(&mut self, log: &mut Log) -> Wait {
        self.round += 1;
        let wait = self.confirming.add(self.round);
        self.followers.iter_mut().for_each(|follower| follower.ask(log, self.round));
        self.advance(log);
        wait
    }

    /// They are told when the high watermark next moves, as it must for the last stable offset to, or when this leader
    /// stops serving.
    pub fn watchers(&mut self) -> &mut Watchers {
        &mut self.watchers
    }

    /// The members of the ISR that could serve a consumer from `offset`.
    pub fn followers_holding(&self, offset: Offset) -> impl Iterator<Item = NodeId> {
        let in_sync = self.followers.iter().filter(|f| self.state.isr.contains(&f.id) && f.is_close());
        in_sync.filter(move |f| (f.serves_from..=f.stored).contains(&Some(offset))).map(|follower| follower.id)
    }

    /// `None` while it might be lower than what an earlier leader reported (KIP-207).
    pub fn latest_offset(&self, log: &Log) -> Option<Offset> {
        Some(log.committed()).filter(|&committed| committed >= self.epoch_start)
    }

    /// The greatest epoch that is not above `epoch`, and where it ends. This epoch counts even if it has no records.
    pub fn epoch_end(&self, log: &Log, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        if epoch >= self.epoch() {
            return (epoch == self.epoch()).then(|| (epoch, log.end().offset));
        }
        let end = log.epoch_end(epoch);
        Some((end.epoch.unwrap_or(epoch), end.offset))
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.state.leader_epoch
    }

    pub fn is_in_sync(&self, follower: NodeId) -> bool {
        self.awaited().any(|awaited| awaited.id == follower)
    }

    pub fn is_below_min_isr(&self) -> bool {
        self.state.isr.len() < self.min_isr
    }

    pub fn is_cut_off(&self) -> bool {
        self.cut_off
    }
}
