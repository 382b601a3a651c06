//! What the requests that change the metadata have in common.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use logboom_raft::cluster::{self, Request, Topic};
use logboom_raft::{Image, NodeId, Unavailable};
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::{Instant, sleep, timeout_at};

use super::failure::Failure;
use crate::broker::Broker;

/// Enough for the controller to put many in one entry, without one client filling its queue.
const MAX_CONCURRENT_CHANGES: usize = 256;
const RETRY: Duration = Duration::from_millis(50);

/// When to give up on a request with this `timeout_ms`. Some clients send 0 and still expect the outcome.
pub fn deadline(timeout_ms: i32) -> Instant {
    Instant::now() + Duration::from_millis(if timeout_ms > 0 { timeout_ms.min(60_000) as u64 } else { 5_000 })
}

/// The image in which to look up what a change names. A broker that lags would otherwise deny that a new topic exists,
/// or take an earlier topic of the same name for it.
pub async fn current_image(broker: &Broker, deadline: Instant) -> Result<Arc<Image>, Failure> {
    until_answered(deadline, || broker.quorum.read_barrier()).await?;
    Ok(broker.quorum.images().borrow().clone())
}

/// Has the controller decide each change, and waits until every healthy broker shows those that it made.
pub async fn change_all(
    broker: &Broker,
    changes: Vec<Result<Request, Failure>>,
    validate_only: bool,
    deadline: Instant,
) -> Vec<Result<(), Failure>> {
    if validate_only {
        let (mut scratch, mut random) = (Image::clone(&broker.image()), StdRng::seed_from_u64(0));
        let mut decide = |change| cluster::decide(&mut scratch, change, &mut random, &mut Vec::new());
        return changes.into_iter().map(|change| Ok(decide(change?).map(drop)?)).collect();
    }
    let submit =
        |change: Result<Request, Failure>| async move { Ok(submit(broker, change?, deadline).await?.map(drop)?) };
    let outcomes: Vec<Result<(), Failure>> = futures::stream::iter(changes.into_iter().map(submit).collect::<Vec<_>>())
        .buffered(MAX_CONCURRENT_CHANGES)
        .collect()
        .await;
    if outcomes.iter().any(Result::is_ok) {
        broker.wait_until_shown().await;
    }
    outcomes
}

pub async fn submit(broker: &Broker, change: Request, deadline: Instant) -> Result<cluster::Reply, Failure> {
    until_answered(deadline, || broker.quorum.submit(change.clone())).await
}

async fn until_answered<T, F>(deadline: Instant, ask: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Unavailable>>,
{
    while Instant::now() < deadline {
        if let Ok(Ok(reply)) = timeout_at(deadline, ask()).await {
            return Ok(reply);
        }
        sleep(RETRY).await;
    }
    let why = "No controller answered in time, so the change may or may not be made. Most of the voters must be up.";
    Err(Failure::new(ResponseError::RequestTimedOut, why))
}

pub fn topic_named<'a>(image: &'a Image, name: &str) -> Result<&'a Topic, Failure> {
    let unknown = || Failure::new(ResponseError::UnknownTopicOrPartition, format!("Topic {name:?} does not exist."));
    image.topic_named(name).ok_or_else(unknown)
}

pub fn nodes(ids: &[BrokerId]) -> Vec<NodeId> {
    ids.iter().map(|id| NodeId(id.0)).collect()
}
