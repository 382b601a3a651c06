//! Asks a replica, whatever its role, for the batches that it holds at some offsets. The asker checks their epochs.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use logboom_raft::NodeId;
use logboom_storage::{Batch, Offset, PartitionId, Read, ReadError, codec};
use tokio::time::timeout;

use crate::broker::{Broker, Ready};
use crate::peer::control::{Caller, Service};

const MAX_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Copies {
    pub log_start: Offset,
    /// The first of those asked for. Empty if the replica has no good copy of the very first.
    pub batches: Vec<Batch>,
}

/// `None` if the replica did not say.
pub async fn ask(
    broker: &Broker,
    caller: &Caller,
    replica: NodeId,
    partition: PartitionId,
    offsets: Range<Offset>,
) -> Option<Copies> {
    if replica == broker.id {
        // They may still be in memory.
        return match read(broker, partition, offsets)? {
            (log_start, Read::Ready(batches)) => Some(Copies { log_start, batches }),
            (log_start, Read::Disk(_)) => Some(Copies { log_start, batches: Vec::new() }),
        };
    }
    let image = broker.image();
    let address = &image.brokers.get(&replica).filter(|peer| !peer.fenced)?.peer_address;
    let call = caller.call(address, Service::Copies, codec::encode(&(partition, offsets)).into());
    let (log_start, mut bytes) =
        codec::decode::<Option<(Offset, Bytes)>>(&timeout(TIMEOUT, call).await.ok()?.ok()?).ok()??;
    let batches = std::iter::from_fn(|| (!bytes.is_empty()).then(|| Batch::split(&mut bytes).ok()));
    Some(Copies { log_start, batches: batches.collect::<Option<_>>()? })
}

pub async fn answer(broker: Ready, request: Bytes) -> Bytes {
    let copies = async {
        let (partition, offsets) = codec::decode(&request).ok()?;
        let (log_start, read) = read(&*broker.wait().await?, partition, offsets)?;
        let batches = match read {
            Read::Ready(batches) => batches,
            Read::Disk(read) => match read.await {
                Ok(batches) => batches,
                Err(ReadError::Changed) => return None,
                Err(_) => Vec::new(),
            },
        };
        let parts: Vec<&[u8]> = batches.iter().flat_map(Batch::parts).collect();
        Some((log_start, Bytes::from(parts.concat())))
    };
    codec::encode(&copies.await).into()
}

fn read(broker: &Broker, partition: PartitionId, offsets: Range<Offset>) -> Option<(Offset, Read)> {
    broker.replicas.get(partition)?.log(|log| match offsets.start < log.start() {
        true => (log.start(), Read::Ready(Vec::new())),
        false => (log.start(), log.read(offsets.start, offsets.end, MAX_BYTES, true)),
    })
}
