//! The follower's rules. It never cuts its log on its own account, least of all to its high watermark: records above
//! that may be committed already (KIP-101).

use std::sync::Arc;

use logboom_storage::{Batch, Log, LogEnd, LogOrigin, Marks, Timestamp};
use tracing::{info, warn};

use super::message::{Action, Answer, Push, Report, Round, Session};
use super::waiters::Watchers;
use crate::peer::channel::Outbox;

/// Lasts for one leader epoch.
#[derive(Default)]
pub struct Follower {
    stream: Option<Stream>,
    has_consumers: bool,
    watchers: Watchers,
}

struct Stream {
    session: Session,
    reply_to: Arc<Outbox>,
    /// `None` once a push did not fit. Until one has, nothing that this log holds may count as the leader's.
    round: Option<Round>,
    reported: Option<Report>,
}

impl Follower {
    /// `push` is from the leader of this follower's epoch.
    pub fn receive(&mut self, log: &mut Log, push: Push, batches: Vec<Batch>, reply_to: &Arc<Outbox>, now: Timestamp) {
        let stream = match &mut self.stream {
            Some(stream) if push.session < stream.session => return,
            Some(stream) if push.session == stream.session => stream,
            older => older.insert(Stream::new(push.session, reply_to)),
        };
        if stream.round.is_none() {
            return;
        }
        match push.action {
            _ if push.after != log.end() => {}
            Action::Append { .. } if !follow_on(push.after, &batches, push.session) => {
                warn!("{log}: refused batches that do not follow one another");
            }
            Action::Append { marks, .. } if !admit(log, marks, &batches, now) => {
                info!(name: "resets for purged tombstones", "{log}: starting again, as the leader has purged tombstones");
                log.reset(LogOrigin::default());
            }
            Action::Append { high_watermark, round, .. } => {
                batches.into_iter().for_each(|batch| log.append_as_follower(batch, now));
                let committed = high_watermark.min(log.end().offset);
                if committed > log.committed() {
                    log.set_committed(committed);
                    self.watchers.tell();
                }
                stream.round = Some(round);
                return self.report_stored(log);
            }
            Action::Truncate(leaders) => truncate(log, leaders),
            Action::Reset(origin) => {
                log.reset(origin);
                info!("{log}: starting again at offset {}, where the leader's log starts", log.start());
            }
        }
        stream.round = None;
        stream.report(log, Report::At(log.end()));
        self.watchers.tell();
    }

    /// Invites the leader to try again, after this replica ignored pushes that came ahead of the metadata.
    pub fn report_ready(&mut self, log: &Log, session: Session, reply_to: &Arc<Outbox>) {
        if self.stream.as_ref().is_none_or(|stream| stream.session < session) {
            let stream = self.stream.insert(Stream { round: None, ..Stream::new(session, reply_to) });
            stream.report(log, Report::At(log.end()));
        }
    }

    pub fn report_stored(&mut self, log: &Log) {
        if let Some(stream) = &mut self.stream
            && let Some(round) = stream.round
        {
            let serves_from = self.has_consumers.then(|| log.start());
            stream.report(log, Report::Stored { end: log.stored(), round, serves_from });
        }
    }

    /// Says whether a consumer may read, which it may once the log is known to be the leader's. The leader hears of it.
    pub fn admit_consumer(&mut self, log: &Log) -> bool {
        self.has_consumers = true;
        self.report_stored(log);
        self.stream.as_ref().is_some_and(|stream| stream.round.is_some())
    }

    /// They are told when the high watermark next moves, or when this follower may no longer serve.
    pub fn watchers(&mut self) -> &mut Watchers {
        &mut self.watchers
    }
}

impl Stream {
    fn new(session: Session, reply_to: &Arc<Outbox>) -> Stream {
        Stream { session, reply_to: reply_to.clone(), round: Some(0), reported: None }
    }

    fn report(&mut self, log: &Log, report: Report) {
        if self.reported.replace(report) != Some(report) {
            let answer = Answer::Report { partition: log.id(), session: self.session, report };
            self.reply_to.send(&answer, &bytes::Bytes::new());
        }
    }
}

/// Whether `batches` continue a log that ends at `end`, with no gap and no epoch out of order or from the future.
fn follow_on(end: LogEnd, batches: &[Batch], session: Session) -> bool {
    let extend = |end: LogEnd, batch: &Batch| {
        let epoch = Some(batch.leader_epoch());
        let fits = batch.base_offset() == end.offset && (end.epoch..=Some(session.leader_epoch)).contains(&epoch);
        fits.then(|| LogEnd { epoch, offset: batch.end_offset() })
    };
    batches.iter().try_fold(end, extend).is_some()
}

fn admit(log: &mut Log, marks: Marks, batches: &[Batch], now: Timestamp) -> bool {
    batches.last().is_none_or(|last| log.admit(marks, log.end().offset..last.end_offset(), now))
}

/// Cuts the epochs that the leader never had and, if both logs have the epoch that it names, any more of that than
/// the leader has. Either way the cut falls between batches. The logs may still differ below it, so the two go on
/// comparing until they agree (KIP-279). With the epoch of each record:
///
/// ```text
/// leader    1 1 3 3 5 5
/// follower  1 1 1 2 2 4    ends in epoch 4; the leader's nearest is 3
///           1 1 1 2 2      ends in epoch 2; the leader's nearest is 1, which ends at offset 2
///           1 1            agreed
/// ```
fn truncate(log: &mut Log, leaders: LogEnd) {
    let own = leaders.epoch.map_or(LogEnd::default(), |epoch| log.epoch_end(epoch));
    let from = log.end().offset;
    let to = if own.epoch == leaders.epoch { own.offset.min(leaders.offset) } else { own.offset };
    if to < log.committed() {
        warn!("{log}: offsets {to} to {} were committed, but the leader lacks them", log.committed());
    }
    info!(name: "truncations", "{log}: truncating from offset {from} to {to}, to match the leader");
    if (log.start()..from).contains(&to) { log.truncate(to) } else { log.reset(LogOrigin::default()) }
}
