//! openraft's state machine: feeds committed entries to the [`Replica`], and takes and installs snapshots.

use std::io;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{RaftSnapshotBuilder, alias};
use tokio::task::coop;

use super::snapshot::{self, Saver, Snapshot};
use super::unreadable;
use crate::NodeId;
use crate::cluster::Record;
use crate::quorum::replica::Replica;
use crate::quorum::state::{Replayed, State};
use crate::quorum::types::{LogId, StoredMembership, Types, entry_size};

/// Of one entry's records, this many are logged at the info level, and the rest at debug.
const PROMINENT_RECORDS: usize = 10;

pub struct Machine {
    replica: Arc<Replica>,
    saver: Saver,
    snapshot_bytes: u64,
    bytes_since_snapshot: u64,
    /// The last entry that was on disk at the start. Replaying it is no news.
    last_old: Option<LogId>,
}

impl Machine {
    pub(super) fn new(node: NodeId, saver: Saver, snapshot_bytes: u64, last_old: Option<LogId>) -> Machine {
        let state = saver.saved.borrow().as_ref().map(|saved| saved.state.clone()).unwrap_or_default();
        let replica = Arc::new(Replica::new(node, state));
        Machine { replica, saver, snapshot_bytes, bytes_since_snapshot: 0, last_old }
    }

    pub fn replica(&self) -> Arc<Replica> {
        self.replica.clone()
    }

    fn log_records(&self, id: LogId, records: &[Record]) {
        let mut news = 0;
        for record in records {
            let is_routine = matches!(
                record,
                Record::SlotAssigned { .. } | Record::ProducerIdsAllocated { .. } | Record::RecordsDeleted { .. }
            );
            let is_news = Some(id) > self.last_old && !is_routine;
            news += usize::from(is_news);
            if is_news && news <= PROMINENT_RECORDS { tracing::info!("{record}") } else { tracing::debug!("{record}") }
        }
        if news > PROMINENT_RECORDS {
            tracing::info!("and {} more changes in the same entry", news - PROMINENT_RECORDS);
        }
    }

    /// Waiting for the log to outgrow the last snapshot too keeps the cost of snapshots below that of the log.
    fn is_snapshot_due(&self) -> bool {
        let outgrows = |bytes| self.bytes_since_snapshot > bytes;
        outgrows(self.snapshot_bytes) && self.saver.saved.borrow().as_ref().is_none_or(|saved| outgrows(saved.bytes))
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = State;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let state = self.replica.state.read();
        Ok((state.applied, state.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let id = entry.log_id;
            self.bytes_since_snapshot += entry_size(&entry) as u64;
            let replayed = self.replica.replay(entry).map_err(|error| unreadable(&format!("entry {id}"), error))?;
            if let Replayed::Cluster(records) = &replayed {
                self.log_records(id, records);
            }
            if let Some(responder) = responder {
                responder.send(!matches!(replayed, Replayed::Stale | Replayed::Coordination { gap: true }));
            }
            // A long replay shares its thread with the heartbeats.
            coop::consume_budget().await;
        }
        if self.is_snapshot_due() {
            self.replica.snapshot_due.notify_one();
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        self.bytes_since_snapshot = 0;
        SnapshotBuilder { state: self.replica.state.read().clone(), saver: self.saver.clone() }
    }

    async fn install_snapshot(&mut self, _: &alias::SnapshotMetaOf<Types>, state: State) -> io::Result<()> {
        self.saver.save(state.clone()).await?;
        let version = state.image.version;
        tracing::info!(name: "Raft snapshots installed", "caught up from a snapshot of the metadata at version {version}");
        self.bytes_since_snapshot = 0;
        self.replica.replace(state);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.saver.saved.borrow().as_ref().map(|saved| snapshot::wrap(saved.state.clone())))
    }
}

pub struct SnapshotBuilder {
    state: State,
    saver: Saver,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = State;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.saver.save(self.state.clone()).await?;
        tracing::debug!(name: "Raft snapshots taken", "took a snapshot at version {}", self.state.image.version);
        Ok(snapshot::wrap(self.state.clone()))
    }
}
