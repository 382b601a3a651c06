//! Asks a partition's other replicas how far they have cleaned. One that is away has not, as far as anybody knows.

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

type Cleaned = BTreeMap<PartitionId, Offset>;

/// The least answer for each partition. It stays true, because a replica that starts afresh copies from these.
pub async fn cleaned_elsewhere(broker: &Broker, partitions: Vec<PartitionId>) -> Cleaned {
    let image = broker.image();
    let (mut least, mut by_peer) = (Cleaned::new(), BTreeMap::<NodeId, Vec<PartitionId>>::new());
    for (id, partition) in partitions.into_iter().filter_map(|id| Some((id, image.partition(id)?))) {
        least.insert(id, Offset(i64::MAX));
        for &peer in partition.replicas.iter().filter(|&&replica| replica != broker.id) {
            by_peer.entry(peer).or_default().push(id);
        }
    }
    let ask = async |peer: NodeId, asked: Bytes| {
        let address = &image.brokers.get(&peer).filter(|peer| !peer.fenced)?.peer_address;
        codec::decode::<Cleaned>(
            &timeout(TIMEOUT, broker.caller.call(address, Service::Cleaned, asked)).await.ok()?.ok()?,
        )
        .ok()
    };
    let calls: Vec<_> = by_peer.iter().map(|(&peer, asked)| ask(peer, codec::encode(asked).into())).collect();
    let answers = join_all(calls).await;
    for (asked, answer) in by_peer.into_values().zip(answers) {
        let answer = answer.unwrap_or_default();
        for id in asked {
            least.entry(id).and_modify(|least| *least = answer.get(&id).copied().unwrap_or_default().min(*least));
        }
    }
    least
}

pub async fn answer(broker: Ready, request: Bytes) -> Bytes {
    let cleaned = broker.wait().await.zip(codec::decode::<Vec<PartitionId>>(&request).ok()).map(|(broker, asked)| {
        asked.into_iter().filter_map(|id| broker.replicas.get(id)?.log(|log| (id, log.marks().cleaned))).collect()
    });
    codec::encode::<Cleaned>(&cleaned.unwrap_or_default()).into()
}
