//! A running store, and batches to put in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use logboom_storage::disk::{Disk, SimDisk};
use logboom_storage::*;
use tokio::sync::watch;
use uuid::Uuid;

pub const NOW: Timestamp = Timestamp(1_000_000);
pub const EPOCH: LeaderEpoch = LeaderEpoch(1);

pub struct Rig {
    pub store: Store,
    pub logs: Vec<Log>,
    pub losses: Vec<Loss>,
    /// Changes with every event, and holds the error that ended them.
    pub events: watch::Receiver<Option<StoreError>>,
    poller: tokio::task::JoinHandle<()>,
}

impl Rig {
    pub async fn open(disk: &SimDisk) -> Rig {
        Rig::open_with(Arc::new(disk.clone()), path(""), StoreOptions { cache_bytes: 0, ..StoreOptions::default() })
            .await
    }

    pub async fn open_with(disk: Arc<dyn Disk>, dir: PathBuf, options: StoreOptions) -> Rig {
        let Opened { store, mut events, logs, losses, .. } = Store::open(disk, dir, options).await.unwrap();
        let (sender, receiver) = watch::channel(None);
        let poller = tokio::spawn(async move {
            while sender.borrow().is_none() {
                sender.send_replace(events.next(&mut Vec::new()).await.err());
            }
        });
        Rig { store, logs, losses, events: receiver, poller }
    }

    /// Partition 0 of a topic named "t", with this number for its id.
    pub fn create(&self, id: u128, config: LogConfig) -> Log {
        self.store.create(partition(id, 0), "t", config)
    }

    pub async fn stored(&self, log: &Log) {
        self.events.clone().wait_for(|_| log.stored() == log.end().offset).await.unwrap();
    }

    /// Appends one record of 100 bytes for each timestamp, each in its own commit.
    pub async fn write(&self, log: &mut Log, timestamps: impl IntoIterator<Item = i64>) -> Vec<Batch> {
        let mut batches = Vec::new();
        for timestamp in timestamps {
            batches.push(append(log, batch(&[timestamp], 100, None), EPOCH));
            self.stored(log).await;
        }
        batches
    }

    pub async fn checkpoint(&self) {
        self.store.forget_losses().await.unwrap();
    }

    pub fn lost(&self) -> Vec<(LossKind, i64)> {
        self.losses.iter().map(|loss| (loss.kind, loss.end.offset.0)).collect()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.poller.abort();
    }
}

pub fn path(name: &str) -> PathBuf {
    Path::new("/data").join(name)
}

pub fn partition(id: u128, index: i32) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::from_u128(id)), index }
}

pub fn buffered() -> LogConfig {
    LogConfig { durable: false, ..LogConfig::default() }
}

/// Five of the batches that [`Rig::write`] makes fill a segment, and all but the first get index entries.
pub fn small_segments() -> LogConfig {
    LogConfig { segment_bytes: 5 * BATCH_BYTES, index_interval_bytes: 0, ..LogConfig::default() }
}

pub const BATCH_BYTES: u64 = 170;

/// `producer` is the id, the epoch and the first sequence number.
pub fn batch(timestamps: &[i64], value_bytes: usize, producer: Option<(i64, i16, i32)>) -> ValidBatch {
    let mut builder = BatchBuilder::new(Offset(0), LeaderEpoch(0));
    if let Some((id, epoch, sequence)) = producer {
        builder.set_producer(id, epoch, sequence);
    }
    for (offset, &timestamp) in (0..).zip(timestamps) {
        builder.push(Offset(offset), Timestamp(timestamp), None, Some(&vec![timestamp as u8; value_bytes]));
    }
    builder.finish(Offset(timestamps.len() as i64)).validate(&BatchRules::default(), NOW).unwrap()
}

pub fn append(log: &mut Log, batch: ValidBatch, epoch: LeaderEpoch) -> Batch {
    match log.append_as_leader(batch, epoch, NOW) {
        Ok(Appended::New(batch)) => batch,
        other => panic!("the batch was not appended: {other:?}"),
    }
}

pub async fn finish(read: Read) -> Result<Vec<Batch>, ReadError> {
    match read {
        Read::Ready(batches) => Ok(batches),
        Read::Disk(pending) => pending.await,
    }
}

pub async fn read_all(log: &Log) -> Vec<Batch> {
    let (mut batches, mut from) = (Vec::new(), log.start());
    while from < log.end().offset {
        batches.extend(finish(log.read(from, log.end().offset, 5000, true)).await.unwrap());
        let next = batches.last().unwrap().end_offset();
        assert!(next > from, "a read from {from} returned nothing");
        from = next;
    }
    batches
}

/// The names in a directory that end in `suffix`.
pub async fn names(disk: &SimDisk, dir: &str, suffix: &str) -> Vec<String> {
    disk.list(&path(dir)).await.unwrap().into_iter().filter(|name| name.ends_with(suffix)).collect()
}

pub async fn sleep_ms(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}
