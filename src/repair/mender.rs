//! Inspects the suspect segments, and keeps at their holes until each is filled or has left the log.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use logboom_raft::NodeId;
use logboom_storage::{Batch, Finding, Hole, Offset, PartitionId, ReadError};
use tokio::time::{Instant, sleep_until};
use tracing::{error, warn};

use super::copies::{self, Copies};
use crate::broker::Broker;
use crate::peer::control::Caller;
use crate::replication::Replica;

const RETRY: Duration = Duration::from_millis(500);
/// Readers fail at a known hole over and over. That is a reason to read the whole segment again only this often.
const MIN_INSPECTION_GAP: Duration = Duration::from_secs(600);

pub struct Mender {
    broker: Arc<Broker>,
    caller: Caller,
}

/// A segment that is not known to be sound.
#[derive(Default)]
struct Case {
    /// `None` if it is to be inspected next.
    inspected: Option<Instant>,
    holes: Vec<Hole>,
    /// Where the holes begin that have been reported as beyond repair.
    given_up: BTreeSet<Offset>,
    /// A replica that has lost less. It is offered the lead only once, as it may have lost more elsewhere.
    better: Option<NodeId>,
}

enum Outcome {
    Filled,
    /// A replica that may have a copy did not answer, or there is no room for one.
    Waiting,
    /// Retention has taken them all from another replica.
    Expired,
    NoCopy,
    /// A replica has them, but compaction has changed its bytes or ours.
    Rewritten,
}

impl Mender {
    pub fn new(broker: Arc<Broker>, caller: Caller) -> Mender {
        Mender { broker, caller }
    }

    pub async fn run(self) {
        let mut cases: BTreeMap<(PartitionId, Offset), Case> = BTreeMap::new();
        let mut retry = Instant::now();
        loop {
            tokio::select! {
                biased;
                () = sleep_until(retry), if !cases.is_empty() => {}
                suspects = self.broker.replicas.store.suspects().take() => {
                    let known = cases.len();
                    for suspect in suspects {
                        let case = cases.entry(suspect).or_default();
                        case.inspected.take_if(|inspected| inspected.elapsed() > MIN_INSPECTION_GAP);
                    }
                    if cases.len() == known {
                        continue;
                    }
                }
            }
            for (suspect @ (partition, segment), mut case) in std::mem::take(&mut cases) {
                let Some(replica) = self.broker.replicas.get(partition) else { continue };
                match self.work_on(&replica, segment, &mut case).await {
                    Ok(()) if case.inspected.is_some() && case.holes.is_empty() => continue,
                    Ok(()) => {}
                    Err(ReadError::Changed) => case.inspected = None,
                    Err(cause) => {
                        warn!("cannot inspect {partition} at offset {segment}: {cause}");
                        continue;
                    }
                }
                cases.insert(suspect, case);
            }
            retry = Instant::now() + RETRY;
        }
    }

    /// Leaves `case` with the holes that cannot be filled for now.
    async fn work_on(&self, replica: &Arc<Replica>, segment: Offset, case: &mut Case) -> Result<(), ReadError> {
        if case.inspected.is_none() {
            let holes = inspect(replica, segment).await?;
            if case.holes.is_empty() {
                holes.iter().for_each(|hole| warn!("{hole} are damaged; asking the other replicas for them"));
            }
            (case.inspected, case.holes) = (Some(Instant::now()), holes);
        }
        let mut holes = std::mem::take(&mut case.holes).into_iter();
        while let Some(mut hole) = holes.next() {
            let found = hole.to_string();
            match self.fill(replica, &mut hole).await? {
                Outcome::Rewritten => {
                    case.holes.extend([hole].into_iter().chain(holes));
                    case.inspected = None;
                    return self.splice(replica, &case.holes).await;
                }
                Outcome::Filled => {
                    warn!(name: "repairs in place", "{found} are repaired");
                    // To check the repair, and the indexes that a hole kept from being checked.
                    case.inspected = None;
                    continue;
                }
                Outcome::Expired if replica.trim(hole.offsets().end) => {
                    warn!("{hole} are past retention, so the log now starts after them");
                    continue;
                }
                Outcome::NoCopy if case.given_up.insert(hole.offsets().start) => {
                    case.better = self.give_up(&hole).await
                }
                Outcome::Expired | Outcome::NoCopy | Outcome::Waiting => {}
            }
            // If any of it is not committed, nothing more will be under this leader, as no follower can get past it.
            // Under another it is just part of a tail to cut off.
            let blocks_commits = replica.log(|log| log.committed() < hole.offsets().end) == Some(true);
            let image = self.broker.image();
            let is_in_sync = |id| image.partition(hole.partition()).is_some_and(|state| state.isr.contains(&id));
            if (blocks_commits || case.better.is_some_and(is_in_sync)) && replica.resign() {
                case.better = None;
            }
            case.holes.push(hole);
        }
        Ok(())
    }

    /// A hole is filled from its first batch on, so it may outlast the part of it that is really lost. Returns a
    /// replica that has some of the rest.
    async fn give_up(&self, hole: &Hole) -> Option<NodeId> {
        let (Range { start, end }, partition) = (hole.offsets(), hole.partition());
        let replicas = self.broker.image().partition(partition).map(|state| state.replicas.clone());
        for id in replicas.unwrap_or_default() {
            let last = copies::ask(&self.broker, &self.caller, id, partition, end + -1..end).await;
            if last.is_some_and(|last| last.batches.first().is_some_and(|batch| batch.base_offset() > start)) {
                error!(
                    "{hole} are damaged here, and no replica has a good copy of the first; broker {id} has lost fewer"
                );
                return Some(id);
            }
        }
        error!("{hole} are gone, as no replica has a good copy; consumers must seek to offset {end}");
        None
    }

    async fn fill(&self, replica: &Replica, hole: &mut Hole) -> Result<Outcome, ReadError> {
        let (image, partition) = (self.broker.image(), hole.partition());
        let replicas = &image.partition(partition).ok_or(ReadError::Changed)?.replicas;
        // One replica is enough for as long as it has what is wanted.
        let mut source = None;
        while !hole.offsets().is_empty() {
            // Filling a hole may grow its file.
            if self.broker.replicas.is_full() {
                return Ok(Outcome::Waiting);
            }
            let (offsets, asked) = (hole.offsets(), source.take());
            let ask = async |id| (id, copies::ask(&self.broker, &self.caller, id, partition, offsets.clone()).await);
            let candidates = replicas.iter().copied().filter(|&id| asked.is_none_or(|only| id == only));
            let mut answers: FuturesUnordered<_> = candidates.map(ask).collect();
            let mut outcome = Outcome::NoCopy;
            while source.is_none()
                && let Some((id, answer)) = answers.next().await
            {
                match answer {
                    Some(copies) if copies.log_start >= offsets.end => return Ok(Outcome::Expired),
                    Some(copies) if hole.has_twin_in(copies.marks) => {
                        source = hole.fill(copies.batches).await?.then_some(id);
                    }
                    Some(copies) => match self.admit(replica, hole, copies, offsets.clone()) {
                        Some(batches) if batches.is_empty() => {}
                        Some(_) => return Ok(Outcome::Rewritten),
                        None => outcome = Outcome::Waiting,
                    },
                    None => outcome = Outcome::Waiting,
                }
            }
            if source.is_none() && asked.is_none() {
                return Ok(outcome);
            }
        }
        Ok(Outcome::Filled)
    }

    /// Writes the segment anew, with as much of each hole as the other replicas have.
    async fn splice(&self, replica: &Replica, holes: &[Hole]) -> Result<(), ReadError> {
        let splice = replica.log(|log| log.begin_splice(holes)).ok_or(ReadError::Changed)??;
        let (image, partition) = (self.broker.image(), holes[0].partition());
        let replicas = &image.partition(partition).ok_or(ReadError::Changed)?.replicas;
        let fetch = |offsets: Range<Offset>| async move {
            for &id in replicas {
                let copies = copies::ask(&self.broker, &self.caller, id, partition, offsets.clone()).await;
                let batches = copies.and_then(|copies| self.admit(replica, &holes[0], copies, offsets.clone()));
                if let Some(batches) = batches.filter(|batches| !batches.is_empty()) {
                    return batches;
                }
            }
            Vec::new()
        };
        let filled = splice.run(fetch).await?;
        for hole in holes.iter().filter(|hole| filled.contains(&hole.offsets())) {
            warn!(name: "repairs by splicing", "{hole} are repaired");
        }
        Ok(())
    }

    /// The copies that may go into the log at `offsets`. `None` until the other replica has cleaned further.
    fn admit(&self, replica: &Replica, hole: &Hole, copies: Copies, offsets: Range<Offset>) -> Option<Vec<Batch>> {
        let batches = hole.fitting(copies.batches, offsets.clone());
        let Some(end) = batches.last().map(Batch::end_offset) else { return Some(batches) };
        replica.maintain(|log| log.admit(copies.marks, offsets.start..end, self.broker.now()))?.then_some(batches)
    }
}

/// At full speed, since a reader may be waiting.
async fn inspect(replica: &Arc<Replica>, segment: Offset) -> Result<Vec<Hole>, ReadError> {
    let inspection = replica.log(|log| log.inspect(segment)).transpose()?.flatten();
    let Some(inspection) = inspection.filter(|found| found.offsets().start == segment) else { return Ok(Vec::new()) };
    Ok(match inspection.run(|_| ready(())).await? {
        Finding::Holes(holes) => holes,
        Finding::Sound | Finding::Reindexed => Vec::new(),
    })
}
