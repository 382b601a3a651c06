//! What a leader knows of one follower, and what it sends it next.

use std::sync::Arc;
use std::time::Duration;

use logboom_raft::NodeId;
use logboom_storage::{Batch, LeaderEpoch, Log, LogEnd, Marks, Offset, Read};

use super::leader::TICK;
use super::link::{Lane, Link};
use super::message::{Action, Push, Report, Round, Session};
use crate::peer::channel::Payload;

/// The most that one push carries to a follower that is catching up, unless one batch is larger.
const CATCH_UP_BYTES: usize = 4 << 20;

const MAX_STALLED_TICKS: u32 = 20;
/// As long as the controller bears a broker's silence.
const MAX_SILENT_TICKS: u32 = 10;
/// A follower outside the ISR that is no further behind than this is worth holding the high watermark for.
const MAX_CLOSE_TICKS: u32 = 5;

pub struct Progress {
    pub id: NodeId,
    link: Option<Arc<Link>>,
    session: Session,
    flow: Flow,
    lane: Lane,
    /// The last push from the catch-up task held all that there was, so what it lacks has been appended since.
    chasing: bool,
    /// The log's marks when the catch-up task began to read. Batches go out only with marks that are true of them.
    read_under: Marks,
    /// Where the follower's log will end once it has taken all that was sent.
    sent: LogEnd,
    sent_high_watermark: Offset,
    /// Unknown until the logs have been found to match, on this link.
    pub stored: Option<Offset>,
    /// Where its log starts, if consumers read from it.
    pub serves_from: Option<Offset>,
    /// The leader's latest round, and the latest that the follower has echoed.
    asked: Round,
    pub confirmed: Round,
    /// Ticks with something to answer and no answer.
    stalled_ticks: u32,
    /// Ticks since `goal` was the leader's log end, if the follower has yet to reach it.
    lagging_ticks: u32,
    lags: bool,
    /// What `lagging_ticks` came to for the goal before.
    last_lag: u32,
    goal: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flow {
    /// Where the logs agree is not known yet.
    Probing,
    /// The follower is behind. It gets more once it has stored what it was sent.
    CatchingUp,
    /// The link's catch-up task has been asked for the next batches.
    Reading,
    /// Each append goes out as it happens.
    Live,
}

impl Progress {
    pub fn new(id: NodeId, leader_epoch: LeaderEpoch) -> Progress {
        Progress {
            id,
            link: None,
            session: Session { leader_epoch, number: 0 },
            flow: Flow::Probing,
            lane: Lane::Live,
            chasing: false,
            read_under: Marks::default(),
            sent: LogEnd::default(),
            sent_high_watermark: Offset(0),
            stored: None,
            serves_from: None,
            asked: 0,
            confirmed: 0,
            stalled_ticks: 0,
            lagging_ticks: 0,
            lags: false,
            last_lag: 0,
            goal: Offset(0),
        }
    }

    pub fn link(&self) -> Option<&Link> {
        self.link.as_deref()
    }

    /// A new link may lead to a new run of the follower, so nothing learned on the old one holds.
    pub fn set_link(&mut self, log: &Log, link: Option<&Arc<Link>>) {
        if self.link.as_ref().map(Arc::as_ptr) != link.map(Arc::as_ptr) {
            self.link = link.cloned();
            self.stored = None;
            self.resume(log, log.end());
        }
    }

    /// The follower may have dropped some of what it was sent.
    pub fn start_over(&mut self, log: &Log) {
        self.resume(log, log.end());
    }

    pub fn is_full(&self) -> bool {
        self.link().is_some_and(Link::is_full)
    }

    /// Starts a session on the guess that the follower's log ends at `end`. It will say so if it does not.
    fn resume(&mut self, log: &Log, end: LogEnd) {
        self.sent = end;
        self.start_session(Lane::Live, if end == log.end() { Flow::Live } else { Flow::CatchingUp });
        self.push(log, &[]);
    }

    fn start_session(&mut self, lane: Lane, flow: Flow) {
        self.session.number += 1;
        (self.lane, self.flow) = (lane, flow);
    }

    /// The leader has just appended `batch`.
    pub fn appended(&mut self, log: &Log, batch: &Batch) {
        match self.link() {
            Some(link) if self.flow == Flow::Live && link.has_credit(Lane::Live) => {
                self.push(log, std::slice::from_ref(batch));
            }
            Some(_) if self.flow == Flow::Live => {
                self.flow = Flow::CatchingUp;
                self.catch_up(log);
            }
            _ => {}
        }
    }

    pub fn receive(&mut self, log: &Log, session: Session, report: Report) {
        if session != self.session {
            return;
        }
        match report {
            Report::Stored { end, round, serves_from } => {
                if Some(end) > self.stored || round > self.confirmed {
                    self.stalled_ticks = 0;
                }
                (self.stored, self.serves_from) = (Some(end), serves_from);
                if end >= self.goal {
                    self.last_lag = std::mem::take(&mut self.lagging_ticks);
                    (self.goal, self.lags) = (log.end().offset, false);
                }
                self.confirmed = self.confirmed.max(round);
                self.catch_up(log);
            }
            Report::At(end) => self.compare(log, end),
        }
    }

    fn compare(&mut self, log: &Log, theirs: LogEnd) {
        let within = (log.start()..=log.end().offset).contains(&theirs.offset);
        if within && log.epoch_before(theirs.offset) == theirs.epoch {
            return self.resume(log, theirs);
        }
        let ours = theirs.epoch.map(|epoch| log.epoch_end(epoch));
        let overlap = ours.filter(|ours| ours.epoch.is_some() && ours.offset.min(theirs.offset) > log.start());
        self.sent = theirs;
        self.start_session(Lane::Live, Flow::Probing);
        self.send(log, overlap.map_or_else(|| Action::Reset(log.origin()), Action::Truncate), &[]);
    }

    /// Lanes change only here, when nothing is in flight that the other lane could overtake.
    fn catch_up(&mut self, log: &Log) {
        let Some(link) = self.link.clone() else { return };
        if self.flow != Flow::CatchingUp || self.stored != Some(self.sent.offset) {
            return;
        }
        let end = log.end().offset;
        let rest = match self.read(log, &[]) {
            _ if self.sent.offset == end => Some(Vec::new()),
            Some(Read::Ready(batches)) if batches.last().map(Batch::end_offset) == Some(end) => Some(batches),
            _ => None,
        };
        if let Some(rest) = rest.filter(|rest| rest.is_empty() || link.has_credit(Lane::Live)) {
            self.start_session(Lane::Live, Flow::Live);
            self.push(log, &rest);
        } else {
            self.flow = Flow::Reading;
            link.ask_for_catch_up(log.id(), self.session);
        }
    }

    /// What follows `gathered` in the next push. `None` if there is nothing to read: that is all, the push is large
    /// enough, or retention has passed it.
    fn read(&self, log: &Log, gathered: &[Batch]) -> Option<Read> {
        let (from, until) = (gathered.last().map_or(self.sent.offset, Batch::end_offset), log.end().offset);
        let room = CATCH_UP_BYTES.checked_sub(gathered.size()).filter(|&room| room >= CATCH_UP_BYTES / 2)?;
        (log.start()..until).contains(&from).then(|| log.read(from, until, room, gathered.is_empty()))
    }

    /// What the catch-up task should read next for the request that it got in `session`.
    pub fn catch_up_read(&mut self, log: &Log, session: Session, gathered: &[Batch]) -> Option<Read> {
        if (self.session, self.flow) != (session, Flow::Reading) {
            return None;
        }
        if gathered.is_empty() {
            self.read_under = log.marks();
        }
        self.read(log, gathered)
    }

    /// The catch-up task's answer. No batches means that it could not read them, and the logs are compared afresh.
    pub fn catch_up_with(&mut self, log: &Log, session: Session, batches: &[Batch]) {
        if (self.session, self.flow) != (session, Flow::Reading) {
            return;
        }
        if batches.is_empty() || self.read_under != log.marks() {
            return self.compare(log, self.sent);
        }
        let is_all = batches.last().map(Batch::end_offset) == Some(log.end().offset);
        // Under steady writes, a follower that is sent one push at a time would stay a round trip behind for ever.
        if is_all && self.chasing && self.link().is_some_and(|link| link.has_credit(Lane::Live)) {
            self.start_session(Lane::Live, Flow::Live);
        } else {
            self.start_session(Lane::CatchUp, Flow::CatchingUp);
        }
        self.chasing = is_all && self.flow != Flow::Live;
        self.push(log, batches);
    }

    /// Has the follower echo `round`, which it does only while it follows this leader.
    pub fn ask(&mut self, log: &Log, round: Round) {
        self.asked = round;
        self.remind(log);
    }

    fn remind(&mut self, log: &Log) {
        if self.flow != Flow::Probing {
            self.push(log, &[]);
        }
    }

    fn push(&mut self, log: &Log, batches: &[Batch]) {
        self.sent_high_watermark = log.committed();
        self.send(
            log,
            Action::Append { high_watermark: log.committed(), round: self.asked, marks: log.marks() },
            batches,
        );
        if let Some(last) = batches.last() {
            self.sent = LogEnd { epoch: Some(last.leader_epoch()), offset: last.end_offset() };
        }
    }

    fn send(&self, log: &Log, action: Action, batches: &[Batch]) {
        if let Some(link) = &self.link {
            link.push(
                self.lane,
                &Push { partition: log.id(), session: self.session, after: self.sent, action },
                batches,
            );
        }
    }

    pub fn owes_answer(&self, log: &Log) -> bool {
        self.stored != Some(log.end().offset) || self.confirmed < self.asked
    }

    /// The high watermark rides on the next append, so that it costs a message only once writes pause. A full
    /// follower needs it too, as retention deletes only what is committed.
    pub fn lacks_high_watermark(&self, log: &Log) -> bool {
        self.link.is_some() && (self.flow == Flow::Live || self.is_full()) && self.sent_high_watermark < log.committed()
    }

    /// Its consumers should not wait for the next append or tick.
    pub fn pass_on_high_watermark(&mut self, log: &Log) {
        if self.serves_from.is_some() && self.lacks_high_watermark(log) {
            self.remind(log);
        }
    }

    pub fn tick(&mut self, log: &Log, max_lag: Duration) {
        let count = |ticks: u32, applies: bool| if applies { ticks.saturating_add(1) } else { 0 };
        self.stalled_ticks = count(self.stalled_ticks, self.owes_answer(log));
        self.lagging_ticks = count(self.lagging_ticks, self.stored < Some(self.goal));
        // A full follower is waited for only until what it did take can be committed.
        let stuck = self.is_full() && self.flow == Flow::Reading && log.stored() >= self.sent.offset;
        self.lags = stuck || TICK * self.lagging_ticks > max_lag;
        if self.lacks_high_watermark(log) {
            self.remind(log);
        }
    }

    pub fn is_close(&self) -> bool {
        let delay = self.stalled_ticks.max(self.lagging_ticks).max(self.last_lag);
        self.flow == Flow::Live && self.stored.is_some() && delay <= MAX_CLOSE_TICKS
    }

    pub fn is_silent(&self) -> bool {
        self.stalled_ticks >= MAX_SILENT_TICKS
    }

    pub fn is_behind(&self) -> bool {
        self.stalled_ticks > MAX_STALLED_TICKS || self.lags
    }
}
