//! Asks partitions' leaders where their logs start, for a coordinator that is deciding which offsets to keep.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use logboom_storage::{Offset, PartitionId, codec};

use crate::broker::{Broker, Ready};
use crate::groups::LogStarts;
use crate::peer::control::Service;

const TIMEOUT: Duration = Duration::from_secs(5);

type Starts = BTreeMap<PartitionId, Offset>;

pub struct Leaders {
    pub broker: Arc<Broker>,
}

impl LogStarts for Leaders {
    fn log_starts(&self, partitions: Vec<PartitionId>) -> BoxFuture<'_, Starts> {
        Box::pin(async move {
            let image = self.broker.image();
            let mut by_leader = image.by_leader(partitions);
            let mut starts = local(&self.broker, by_leader.remove(&self.broker.id).unwrap_or_default());
            for (leader, partitions) in by_leader {
                let address = &image.brokers[&leader].peer_address;
                let call = self.broker.caller.call(address, Service::LogStarts, codec::encode(&partitions).into());
                if let Ok(Ok(reply)) = tokio::time::timeout(TIMEOUT, call).await {
                    starts.extend(codec::decode::<Starts>(&reply).unwrap_or_default());
                }
            }
            starts
        })
    }
}

pub async fn answer(broker: Ready, request: Bytes) -> Bytes {
    let starts = broker.wait().await.zip(codec::decode(&request).ok()).map(|(broker, asked)| local(&broker, asked));
    codec::encode(&starts.unwrap_or_default()).into()
}

fn local(broker: &Broker, partitions: Vec<PartitionId>) -> Starts {
    let start = |id| Some((id, broker.replicas.get(id)?.serve(None, |_, log| log.visible_start()).ok()?));
    partitions.into_iter().filter_map(start).collect()
}
