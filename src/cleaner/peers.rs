//! Asks a partition's other replicas how far they have cleaned. One that is away has not, as far as anybody knows.
//!
//! The question says how far the asker wants to purge, which makes a replica that is behind that due for a pass.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use logboom_raft::NodeId;
use logboom_storage::{Offset, PartitionId, codec};
use tokio::time::timeout;

use crate::broker::{Broker, Ready};
use crate::peer::control::Service;

const TIMEOUT: Duration = Duration::from_secs(5);

type Offsets = BTreeMap<PartitionId, Offset>;

/// The least answer for each partition. It stays true, because a replica that starts afresh copies from these.
pub async fn cleaned_elsewhere(broker: &Broker, wanted: Offsets) -> Offsets {
    let image = broker.image();
    let (mut least, mut by_peer) = (Offsets::new(), BTreeMap::<NodeId, Offsets>::new());
    for (id, horizon) in wanted {
        let Some(partition) = image.partition(id) else { continue };
        least.insert(id, Offset(i64::MAX));
        for &peer in partition.replicas.iter().filter(|&&replica| replica != broker.id) {
            by_peer.entry(peer).or_default().insert(id, horizon);
        }
    }
    let ask = async |peer: NodeId, asked: Bytes| {
        let address = &image.brokers.get(&peer).filter(|peer| !peer.fenced)?.peer_address;
        codec::decode::<Offsets>(
            &timeout(TIMEOUT, broker.caller.call(address, Service::Cleaned, asked)).await.ok()?.ok()?,
        )
        .ok()
    };
    let calls: Vec<_> = by_peer.iter().map(|(&peer, asked)| ask(peer, codec::encode(asked).into())).collect();
    let answers = join_all(calls).await;
    for (asked, answer) in by_peer.into_values().zip(answers) {
        let answer = answer.unwrap_or_default();
        for id in asked.into_keys() {
            least.entry(id).and_modify(|least| *least = answer.get(&id).copied().unwrap_or_default().min(*least));
        }
    }
    least
}

pub async fn answer(broker: Ready, request: Bytes) -> Bytes {
    let cleaned = broker.wait().await.zip(codec::decode::<Offsets>(&request).ok()).map(|(broker, asked)| {
        let answer = |(id, horizon)| {
            broker.replicas.get(id)?.maintain(|log| {
                log.note_awaited(horizon);
                (id, log.marks().cleaned)
            })
        };
        asked.into_iter().filter_map(answer).collect()
    });
    codec::encode::<Offsets>(&cleaned.unwrap_or_default()).into()
}
