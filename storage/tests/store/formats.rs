//! The bytes on disk.

use std::fmt::Write;
use std::sync::Arc;

use logboom_storage::disk::{self, RealDisk, SimDisk};
use logboom_storage::*;

use crate::rig::*;

/// If this fails, old data directories no longer open, and the change needs a new format version.
#[tokio::test(start_paused = true)]
async fn every_stored_form_keeps_its_bytes() {
    let disk = SimDisk::new(0);
    let options = StoreOptions { bulk_bytes: 250, ..StoreOptions::default() };
    let rig = Rig::open_with(Arc::new(disk.clone()), path(""), options).await;
    let mut log = rig.create(1, LogConfig { index_interval_bytes: 0, ..LogConfig::default() });
    for (sequence, value_bytes) in [(0, 1), (1, 60)] {
        append(&mut log, batch(&[10 + i64::from(sequence)], value_bytes, Some((9, 2, sequence))), EPOCH);
        rig.stored(&log).await;
    }
    log.set_committed(Offset(1));
    let mut other = rig.store.create(partition(2, 0), "u", LogConfig { retention_bytes: Some(0), ..buffered() });
    rig.write(&mut other, [0]).await;
    other.set_committed(Offset(1));
    other.enforce_retention(NOW, 0);
    other.delete();
    rig.store.close().await.unwrap();
    let mut raft = SyncedLog::open(Arc::new(disk.clone()), path("raft"), 1000).await.unwrap();
    raft.reset(Offset(7)).await.unwrap();

    let read = async |name: &str| disk::read_file(&disk, &path(name)).await.unwrap().unwrap();
    assert_eq!(read("t-0/partition.metadata").await, b"version: 0\ntopic_id: AAAAAAAAAAAAAAAAAAAAAQ");
    let mut listing = String::new();
    let mut list = |name: &str, bytes: &[u8]| {
        writeln!(listing, "{name} {}", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>()).unwrap();
    };
    let segment = ["log", "index", "timeindex"].map(|extension| format!("t-0/{:020}.{extension}", 0));
    for name in segment.iter().map(String::as_str).chain(["checkpoint", "raft/bounds"]) {
        list(name, &read(name).await);
    }
    for block in read("journal.1").await.chunks(4096) {
        if let Some(last) = block.iter().rposition(|&byte| byte != 0) {
            list("frame", &block[..=last]);
        }
    }
    assert!(listing == include_str!("formats.golden"), "the files now hold:\n{listing}");
}

#[tokio::test]
async fn real_files_come_back_with_or_without_a_clean_stop() {
    let (dir, mut batches) = (tempfile::tempdir().unwrap(), Vec::new());
    let open = || Rig::open_with(Arc::new(RealDisk), dir.path().into(), StoreOptions::default());
    let rig = open().await;
    let mut log = rig.create(1, small_segments());
    batches.extend(rig.write(&mut log, 0..12).await);
    rig.store.close().await.unwrap();

    let mut rig = open().await;
    let mut log = rig.logs.remove(0);
    log.truncate(Offset(7));
    batches.truncate(7);
    batches.extend(rig.write(&mut log, 20..23).await);
    drop((log, rig));

    let rig = open().await;
    assert_eq!((read_all(&rig.logs[0]).await, rig.lost()), (batches, vec![]));
}
