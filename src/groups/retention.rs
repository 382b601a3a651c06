//! Expiry of the offsets that nobody uses any more.
//!
//! An offset is *abandoned* once its group is empty, or its consumers no longer subscribe to its topic. Kafka drops
//! it a week later, and a consumer that returns then skips or repeats data that is still there. By default we keep
//! it for as long as it points into the log, up to 90 days.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::BoxFuture;
use logboom_raft::Slot;
use logboom_raft::coordination::{CoordinationRecord, StoredGroup, StoredOffset};
use logboom_storage::{Offset, PartitionId, Timestamp};
use tracing::{info, warn};

use super::group::Group;
use super::{Groups, State};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MIN_RETENTION: Duration = DAY.saturating_mul(7);
const MAX_RETENTION: Duration = DAY.saturating_mul(90);

/// The most offsets that one group loses in one check. The rest go in the next.
const MAX_EXPIRED: usize = 50_000;

/// Tells where partitions' logs start, wherever they are led.
pub trait LogStarts: Send + Sync + 'static {
    /// Leaves out the partitions whose leader cannot be reached.
    fn log_starts(&self, partitions: Vec<PartitionId>) -> BoxFuture<'_, BTreeMap<PartitionId, Offset>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Keep,
    KeepWhileInLog,
    Expire,
}

impl Groups {
    pub(super) async fn expire_offsets(&self, logs: impl LogStarts) {
        loop {
            tokio::time::sleep(self.0.config.retention_check_interval).await;
            for slot in Slot::all() {
                let doubtful = self.expire_in(slot, &BTreeMap::new()).await;
                if !doubtful.is_empty() {
                    // Members may return while we ask, so judge afresh with the answer.
                    self.expire_in(slot, &logs.log_starts(doubtful.into_iter().collect()).await).await;
                }
            }
        }
    }

    /// Expires what it can, and returns the partitions for which it would need to know the log's start.
    async fn expire_in(&self, slot: Slot, log_starts: &BTreeMap<PartitionId, Offset>) -> BTreeSet<PartitionId> {
        let mut doubtful = BTreeSet::new();
        let (stored, at) = (self.stored(slot), self.wall_clock());
        for group in stored.groups() {
            let written = {
                let Ok(owned) = self.owned(slot) else { break };
                let active = owned.active(group.id);
                let mut partitions = Vec::new();
                for (offset, since) in abandoned(group, active) {
                    let verdict = judge(offset.committed.expires, since, at, self.0.config.offsets_retention);
                    match (verdict, log_starts.get(&offset.partition)) {
                        (Verdict::Keep, _) => {}
                        (Verdict::KeepWhileInLog, None) => _ = doubtful.insert(offset.partition),
                        (Verdict::KeepWhileInLog, Some(&start)) if offset.committed.offset >= start => {}
                        _ => partitions.push(offset.partition),
                    }
                }
                if partitions.is_empty() && !(active.is_none() && group.is_unused()) {
                    continue;
                }
                partitions.truncate(MAX_EXPIRED);
                let (group, seen) = (group.id.clone(), stored.changes().end());
                info!(?group, offsets = partitions.len(), "expiring what a group no longer uses");
                self.write(&owned, CoordinationRecord::OffsetsExpired { group, at, partitions, seen })
            };
            if let Err(error) = written.await {
                warn!(group = ?group.id, %error, "could not expire offsets; the next check will try again");
                break;
            }
        }
        doubtful
    }
}

/// A group's abandoned offsets, and since when each has been so.
fn abandoned<'a>(group: StoredGroup<'a>, active: Option<&Group>) -> Vec<(StoredOffset<'a>, Timestamp)> {
    let subscribed = match active {
        None => Some(BTreeSet::new()),
        Some(Group::Classic(active)) if active.state() != State::Stable => None,
        Some(Group::Consumer(active)) if !active.is_stored() => None,
        Some(active) => active.subscribed_topics(),
    };
    let Some(subscribed) = subscribed else { return Vec::new() };
    // The group was emptied, or changed its subscription, no later than its last rebalance.
    let rebalanced_at = group.rebalanced_at().unwrap_or_default();
    let abandoned = group.offsets().filter(|offset| !subscribed.contains(offset.topic.as_bytes()));
    abandoned.map(|offset| (offset, offset.at.max(rebalanced_at))).collect()
}

fn judge(expires: Option<Timestamp>, since: Timestamp, now: Timestamp, retention: Option<Duration>) -> Verdict {
    let idle = Duration::from_millis(now.0.saturating_sub(since.0).try_into().unwrap_or(0));
    let expire_if = |due| if due { Verdict::Expire } else { Verdict::Keep };
    match (expires, retention) {
        (Some(expires), _) => expire_if(now >= expires),
        (None, Some(retention)) => expire_if(idle >= retention),
        (None, None) if (MIN_RETENTION..MAX_RETENTION).contains(&idle) => Verdict::KeepWhileInLog,
        (None, None) => expire_if(idle >= MAX_RETENTION),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: i64) -> Timestamp {
        Timestamp(number * DAY.as_millis() as i64)
    }

    #[test]
    fn by_default_an_offset_stays_a_week_and_then_while_it_points_into_the_log() {
        let verdicts = [90, 106, 107, 189, 190].map(|now| judge(None, day(100), day(now), None));
        use Verdict::*;
        assert_eq!(verdicts, [Keep, Keep, KeepWhileInLog, KeepWhileInLog, Expire]);
    }

    #[test]
    fn an_explicit_retention_wins_whether_shorter_or_longer() {
        assert_eq!(judge(None, day(0), day(1), Some(DAY)), Verdict::Expire);
        assert_eq!(judge(None, day(0), day(364), Some(DAY * 365)), Verdict::Keep);
    }

    #[test]
    fn a_retention_chosen_by_the_client_wins_over_the_brokers() {
        assert_eq!(judge(Some(day(200)), day(0), day(199), Some(DAY)), Verdict::Keep);
        assert_eq!(judge(Some(day(2)), day(0), day(2), None), Verdict::Expire);
    }
}
