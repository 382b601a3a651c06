use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use logboom_storage::disk::{Disk, SimDisk};
use logboom_storage::{Timestamp, codec};
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, StorageError};
use uuid::Uuid;

use super::{FORMAT, Head, Identity, Log, Machine, Store, snapshot, writer};
use crate::cluster::{Record, SlotOwner};
use crate::quorum::Tuning;
use crate::quorum::state::{Replayed, State};
use crate::quorum::types::{Change, Endpoint, Entry, LogId, Member, Proposal, SlotWrite, Types, Vote};
use crate::{ClusterId, NodeId, Slot, SlotEpoch, Version};

struct Builder(Tuning);

impl StoreBuilder<Types, Log, Machine> for Builder {
    async fn build(&self) -> Result<((), Log, Machine), StorageError<Types>> {
        let (disk, dir): (Arc<dyn Disk>, _) = (Arc::new(SimDisk::new(0)), Path::new("/metadata"));
        super::create(&disk, dir, Identity { member: Member::from(0), cluster: None, founders: None }).await.unwrap();
        let (log, machine, _) = Store::open(&disk, dir, &self.0).await.unwrap().unwrap().start(&disk, &self.0);
        Ok(((), log, machine))
    }
}

#[tokio::test(start_paused = true)]
async fn openrafts_suite_passes_from_the_cache_and_from_the_disk() {
    Suite::test_all(Builder(Tuning::default())).await.unwrap();
    Suite::test_all(Builder(Tuning { cache_bytes: 0, segment_bytes: 300, ..Tuning::default() })).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_at_any_point_between_votes_and_appends_keeps_all_that_was_reported_and_their_order() {
    for operations in 0..120 {
        let (sim, dir, tuning) = (SimDisk::new(operations), Path::new("/metadata"), Tuning::default());
        let disk: Arc<dyn Disk> = Arc::new(sim.clone());
        super::create(&disk, dir, Identity { member: Member::from(0), cluster: None, founders: None }).await.unwrap();
        let (mut log, ..) = Store::open(&disk, dir, &tuning).await.unwrap().unwrap().start(&disk, &tuning);
        sim.freeze_after(operations);
        let (mut voted, mut appended) = (None, None);
        let follow = async {
            for term in 1.. {
                let (vote, log_id) = (Vote::new(term, Member::from(term)), LogId::new(term.into(), term - 1));
                log.save_vote(&vote).await.unwrap();
                voted = Some(term);
                log.blocking_append([Entry { log_id, payload: EntryPayload::Blank }]).await.unwrap();
                appended = Some(log_id);
            }
        };
        tokio::time::timeout(Duration::from_secs(10), follow).await.unwrap_err();
        sim.power_cut();
        let Store { head, last, .. } = Store::open(&disk, dir, &tuning).await.unwrap().unwrap();
        let term = head.vote.map(|vote| vote.leader_id.term);
        assert!(term >= voted && last >= appended && term >= last.map(|id| id.leader_id.term), "seed {operations}");
    }
}

fn log_id(index: u64) -> LogId {
    LogId::new(2.into(), index)
}

fn founders() -> BTreeMap<Member, Endpoint> {
    [(Member::from(101), Endpoint { address: "a:1".into(), may_vote: true })].into()
}

fn proposal(index: u64, change: Change) -> Entry {
    Entry { log_id: log_id(index), payload: EntryPayload::Normal(Proposal { at: Timestamp(1000), change }) }
}

fn give_slot(index: u64, version: u64, epoch: i32) -> Entry {
    let owner = SlotOwner { broker: NodeId(1), epoch: SlotEpoch(epoch) };
    let records = codec::encode(&vec![Record::SlotAssigned { slot: Slot(7), owner }]).into();
    proposal(index, Change::Cluster { version: Version(version), records })
}

fn write(index: u64, epoch: i32, sequence: u64) -> Entry {
    let no_records = Bytes::from_static(&[0]);
    let write = SlotWrite { slot: Slot(7), epoch: SlotEpoch(epoch), sequence, records: no_records };
    proposal(index, Change::Coordination(vec![write]))
}

fn entries() -> [Entry; 4] {
    let membership = Entry { log_id: log_id(0), payload: EntryPayload::Membership(founders().into()) };
    [membership, Entry { log_id: log_id(1), payload: EntryPayload::Blank }, give_slot(2, 1, 4), write(3, 4, 0)]
}

fn state() -> State {
    let mut state = State::default();
    entries().into_iter().for_each(|entry| drop(state.replay(entry).unwrap()));
    state
}

#[test]
fn replay_takes_only_the_next_version_and_the_next_sequence() {
    let mut state = state();
    let before = state.clone();
    for (entry, replayed) in [
        (give_slot(4, 1, 5), Replayed::Stale),
        (give_slot(5, 3, 5), Replayed::Stale),
        (write(6, 4, 0), Replayed::Coordination { gap: false }),
        (write(7, 4, 2), Replayed::Coordination { gap: true }),
        (write(8, 3, 1), Replayed::Coordination { gap: false }),
    ] {
        assert_eq!(state.replay(entry).unwrap(), replayed);
        assert_eq!(State { applied: before.applied, ..state.clone() }, before);
    }
    state.replay(write(9, 4, 1)).unwrap();
    assert_eq!(state.next_sequence(Slot(7), SlotEpoch(4)), Some(2));
    state.replay(give_slot(10, 2, 5)).unwrap();
    assert_eq!([4, 5].map(|epoch| state.next_sequence(Slot(7), SlotEpoch(epoch))), [None, Some(0)]);
}

#[test]
fn an_unreadable_entry_is_an_error_and_is_not_skipped() {
    let mut state = state();
    let records = Bytes::from_static(&[1, 250]);
    assert!(state.replay(proposal(4, Change::Cluster { version: Version(2), records })).is_err());
    assert_eq!(state.applied, Some(log_id(3)));
}

#[test]
fn a_snapshot_restores_its_state_unless_it_is_cut_short_or_changed() {
    let file = snapshot::to_file(&state(), 100);
    assert_eq!(snapshot::from_file(&file).unwrap(), state());
    for position in 0..file.len() {
        let mut changed = file.clone();
        changed[position] ^= 4;
        assert!(snapshot::from_file(&changed).is_err() && snapshot::from_file(&file[..position]).is_err());
    }
}

/// If this fails, stores that exist can no longer be read. Add a format version; do not edit these bytes.
#[test]
fn stored_forms_keep_their_bytes() {
    let (member, cluster) = (Member::from(101), Some(ClusterId(Uuid::from_u128(9))));
    let head = Head {
        identity: Identity { member, cluster, founders: Some(founders()) },
        vote: Some(Vote::new_committed(2, member)),
        purged: Some(log_id(1)),
        committed: Some(log_id(3)),
    };
    let batches = entries().map(|entry| writer::to_batch(&entry)).map(|it| [&it.header()[..], it.body()].concat());
    let forms = [&[codec::seal(FORMAT, &head)], &batches[..], &[snapshot::to_file(&state(), 1000)]].concat();
    let hex: Vec<String> = forms.iter().map(|form| form.iter().map(|byte| format!("{byte:02x}")).collect()).collect();
    assert_eq!(hex, include_str!("stored_forms.hex").lines().collect::<Vec<_>>());
}
