//! Asks a replica, whatever its role, for the batches that it holds at some offsets. The asker checks their epochs.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use logboom_raft::NodeId;
use logboom_storage::{Batch, Marks, Offset, PartitionId, Read, ReadError, codec};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::broker::{Broker, Ready};
use crate::peer::control::{Caller, Service};

const MAX_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Wanted {
    partition: PartitionId,
    offsets: Range<Offset>,
    /// The asker may have copied these from a cleaned log, and never have learned which transactions were aborted.
    decided_below: Offset,
}

pub struct Copies {
    pub log_start: Offset,
    pub marks: Marks,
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
    let decided_below = broker.replicas.get(partition)?.log(|log| log.marks().rewritten)?;
    let wanted = Wanted { partition, offsets, decided_below };
    if replica == broker.id {
        // They may still be in memory.
        return read(broker, wanted, false).await;
    }
    let image = broker.image();
    let address = &image.brokers.get(&replica).filter(|peer| !peer.fenced)?.peer_address;
    let call = caller.call(address, Service::Copies, codec::encode(&wanted).into());
    let (log_start, marks, mut bytes) =
        codec::decode::<Option<(Offset, Marks, Bytes)>>(&timeout(TIMEOUT, call).await.ok()?.ok()?).ok()??;
    let batches = std::iter::from_fn(|| (!bytes.is_empty()).then(|| Batch::split(&mut bytes).ok()));
    Some(Copies { log_start, marks, batches: batches.collect::<Option<_>>()? })
}

pub async fn answer(broker: Ready, request: Bytes) -> Bytes {
    let copies = async {
        let wanted = codec::decode(&request).ok()?;
        let Copies { log_start, marks, batches } = read(&*broker.wait().await?, wanted, true).await?;
        let parts: Vec<&[u8]> = batches.iter().flat_map(Batch::parts).collect();
        Some((log_start, marks, Bytes::from(parts.concat())))
    };
    codec::encode(&copies.await).into()
}

async fn read(broker: &Broker, wanted: Wanted, from_disk: bool) -> Option<Copies> {
    let Wanted { partition, offsets, decided_below } = wanted;
    let (log_start, mut marks, stable, aborted, read) = broker.replicas.get(partition)?.log(|log| {
        // A filler may reach beyond what is wanted.
        let until = offsets.end.max(log.marks().rewritten);
        let read = (offsets.start >= log.start()).then(|| log.read(offsets.start, until, MAX_BYTES, true));
        (log.start(), log.marks(), log.last_stable(), log.aborted(), read)
    })?;
    let mut batches = match read {
        Some(Read::Ready(batches)) => batches,
        Some(Read::Disk(read)) if from_disk => match read.await {
            Ok(batches) => batches,
            Err(ReadError::Changed) => return None,
            Err(_) => Vec::new(),
        },
        _ => Vec::new(),
    };
    batches.retain(|batch| batch.base_offset() < offsets.end);
    for batch in batches.iter_mut().filter(|batch| batch.needs_marker() && batch.base_offset() < decided_below) {
        if batch.end_offset() > stable {
            return None;
        }
        *batch = batch.clone().decided(aborted.holds(batch));
        marks.rewritten = marks.rewritten.max(batch.end_offset());
    }
    Some(Copies { log_start, marks, batches })
}
