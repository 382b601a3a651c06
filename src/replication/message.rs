//! What a leader and a follower say to each other.
//!
//! One run of one broker writes all the records of a leader epoch, so two logs that agree on the epoch at an offset
//! agree on everything up to it. Every push names the [`LogEnd`] that it expects, and the follower acts only if that
//! is its own. A push that is late, repeated or out of order therefore does no harm.

use logboom_storage::{LeaderEpoch, LogEnd, LogOrigin, Marks, Offset, PartitionId};
use serde::{Deserialize, Serialize};

/// One unbroken stream of pushes. The leader starts another whenever it rewinds or changes lanes, and each side
/// ignores what belongs to an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Session {
    pub leader_epoch: LeaderEpoch,
    pub number: u64,
}

/// Counts the times that a leader has asked its followers whether it still leads.
pub type Round = u64;

#[derive(Debug, Serialize, Deserialize)]
pub struct Push {
    pub partition: PartitionId,
    pub session: Session,
    /// Where the leader takes the follower's log to end.
    pub after: LogEnd,
    pub action: Action,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    /// Append the frame's batches. With none, this only compares logs and passes the two numbers on. The marks
    /// say how far the log that the batches come from is compacted.
    Append { high_watermark: Offset, round: Round, marks: Marks },
    /// The logs have diverged. This is the leader's last epoch that is not above the follower's, and where it ends.
    Truncate(LogEnd),
    /// The follower has nothing that the leader still has. It starts again where the leader's log starts.
    Reset(LogOrigin),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Report {
        partition: PartitionId,
        session: Session,
        report: Report,
    },
    /// The follower has room for this many more bytes of batches on this lane.
    Credit(usize),
    /// Whether the follower's disk is full. While it is, the follower drops the batches of every push.
    Full(bool),
    /// Whether the follower has overspent its throttle, so that the replicas under it must wait.
    Throttled(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// The follower's log is the leader's up to `end`, and that much is stored. Once consumers read from it, it
    /// also says where its log starts.
    Stored { end: Offset, round: Round, serves_from: Option<Offset> },
    /// The follower's log ends here, and it takes no more in this session.
    At(LogEnd),
}
