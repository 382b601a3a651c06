//! Which broker is asked about what.

use std::collections::BTreeMap;

use futures::future::{join_all, try_join_all};
use kafka_protocol::ResponseError;

use super::{Admin, Each, spread};
use crate::{Connection, Error, Metadata, TopicPartition, Topics};

impl Admin {
    /// [`Admin::each`], for an `attempt` at the partitions that one broker leads. One without a leader fails at once.
    pub(super) async fn each_at_its_leader<T, F>(
        &self,
        partitions: Vec<TopicPartition>,
        attempt: impl Fn(i32, Vec<TopicPartition>) -> F,
    ) -> Each<TopicPartition, T>
    where
        F: Future<Output = Result<Each<TopicPartition, T>, Error>>,
    {
        let attempt = &attempt;
        self.each(partitions, |partitions| async move {
            let topics: Vec<&str> = partitions.iter().map(|partition| partition.topic.as_str()).collect();
            let metadata = self.client.metadata_of(topics).await?;
            let leader = |partition: &TopicPartition| {
                Ok(metadata.partition(partition)?.1.leader.ok_or(ResponseError::LeaderNotAvailable)?)
            };
            Ok(scatter(partitions, leader, attempt).await)
        })
        .await
    }

    /// For what each broker knows only its own share of. It fails unless all of the live ones answer.
    pub(super) async fn gather<T, F>(
        &self,
        attempt: impl Fn(i32, Connection) -> F,
    ) -> Result<BTreeMap<String, T>, Error>
    where
        F: Future<Output = Result<Vec<(String, T)>, Error>>,
    {
        let attempt = &attempt;
        let round = || async move {
            let brokers = self.try_describe_cluster().await?.brokers.into_iter();
            let ask = |(id, address)| async move { attempt(id, self.client.connect(&address).await?).await };
            try_join_all(brokers.map(|(id, broker)| (id, broker.address)).map(ask)).await
        };
        Ok(self.client.retrying(round).await?.into_iter().flatten().collect())
    }

    /// Makes one attempt to reach the broker that a caller named, or else any.
    pub(super) async fn broker_or_any(&self, id: Option<i32>) -> Result<Connection, Error> {
        let Some(id) = id else { return self.client.any().await };
        self.client.broker(id).await.map_err(|error| match error.code() {
            Some(code @ ResponseError::LeaderNotAvailable) => {
                Error::Refused { code, message: Some(format!("No live broker has the id {id}.")) }
            }
            _ => error,
        })
    }

    /// Which broker a coordinator is.
    pub(super) async fn id_of(&self, coordinator: &Connection) -> Result<i32, Error> {
        let find = |metadata: &Metadata| {
            metadata.brokers.iter().find(|(_, address)| *address == coordinator.address()).map(|(&id, _)| id)
        };
        let id = match find(&self.client.metadata()) {
            None => find(&*self.client.refresh(Topics::Existing(&[])).await?),
            known => known,
        };
        Ok(id.ok_or(ResponseError::CoordinatorNotAvailable)?)
    }
}

/// Makes one `attempt` for all the items that have the same destination, and all the attempts at once.
pub(super) async fn scatter<K: Ord + Clone, D: Ord, T, F>(
    items: Vec<K>,
    destination: impl Fn(&K) -> Result<D, Error>,
    attempt: impl Fn(D, Vec<K>) -> F,
) -> Each<K, T>
where
    F: Future<Output = Result<Each<K, T>, Error>>,
{
    let (mut results, mut routed) = (Each::new(), BTreeMap::<D, Vec<K>>::new());
    for item in items {
        match destination(&item) {
            Ok(destination) => routed.entry(destination).or_default().push(item),
            Err(error) => drop(results.insert(item, Err(error))),
        }
    }
    let mut attempts = Vec::new();
    for (destination, items) in routed {
        let reply = attempt(destination, items.clone());
        attempts.push(async move { spread(&items, reply.await) });
    }
    results.extend(join_all(attempts).await.into_iter().flatten());
    results
}
