//! What the requests about a partition's records have in common.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use logboom_raft::cluster::{Broker as Registered, Endpoint, Topic};
use logboom_raft::{Image, Slot};
use logboom_storage::{LeaderEpoch, Log, Offset, PartitionId, ReadError, TopicId};
use tokio::time::Instant;
use tracing::debug;
use uuid::Uuid;

use super::Context;
use crate::broker::Broker;
use crate::replication::Replica;

/// Longer than it takes to drop a silent follower.
const MAX_WAIT_TO_CONFIRM: Duration = Duration::from_secs(10);

/// Newer versions name a topic by its id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(TopicName),
    Id(Uuid),
}

impl TopicKey {
    pub fn new(by_id: bool, name: &TopicName, id: Uuid) -> TopicKey {
        if by_id { TopicKey::Id(id) } else { TopicKey::Name(name.clone()) }
    }

    pub fn find<'a>(&self, image: &'a Image) -> Result<&'a Topic, ResponseError> {
        match self {
            TopicKey::Name(name) => image.topic_named(name).ok_or(ResponseError::UnknownTopicOrPartition),
            TopicKey::Id(id) => image.topic(TopicId(*id)).ok_or(ResponseError::UnknownTopicId),
        }
    }
}

/// What holds a partition's records on this broker.
pub enum Source {
    Log(Arc<Replica>),
    /// A partition of `__consumer_offsets`.
    View(Slot),
}

impl Source {
    pub fn find(broker: &Broker, topic: Result<&Topic, ResponseError>, index: i32) -> Result<Source, ResponseError> {
        let topic = topic?;
        let partition = topic.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        let source = if topic.is_internal() {
            (partition.leader == Some(broker.id)).then_some(Source::View(Slot(index as u8)))
        } else {
            broker.replicas.get(PartitionId { topic: topic.id, index }).map(Source::Log)
        };
        source.ok_or(ResponseError::NotLeaderOrFollower)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Isolation {
    ReadUncommitted,
    /// Stops at the first transaction that may yet be aborted.
    ReadCommitted,
}

impl Isolation {
    pub fn new(level: i8) -> Isolation {
        if level == 1 { Isolation::ReadCommitted } else { Isolation::ReadUncommitted }
    }

    /// Where the log ends for such a consumer.
    pub fn end_of(self, log: &Log) -> Offset {
        match self {
            Isolation::ReadUncommitted => log.committed(),
            Isolation::ReadCommitted => log.last_stable(),
        }
    }
}

/// On the wire, -1 is no epoch.
pub fn epoch(number: i32) -> Option<LeaderEpoch> {
    (number != -1).then_some(LeaderEpoch(number))
}

/// Makes sure that no other broker has committed records beyond this leader's end. One that was deposed, and does
/// not know it yet, would otherwise send consumers back to an old offset.
pub async fn confirm_leadership(broker: &Broker, replica: &Arc<Replica>) -> Result<(), ResponseError> {
    let confirmed = replica.serve(None, |leader, log| leader.confirm(log))?;
    confirmed.until(Instant::now() + MAX_WAIT_TO_CONFIRM).await?;
    // A replica outside so small an ISR may have been elected, which only the controller would know.
    if replica.serve(None, |leader, _| leader.is_below_min_isr())? {
        broker.quorum.read_barrier().await.map_err(|_| ResponseError::NotLeaderOrFollower)?;
        broker.wait_until_applied().await;
    }
    Ok(())
}

pub fn read_failure(cause: ReadError) -> ResponseError {
    if matches!(cause, ReadError::Changed) {
        return ResponseError::NotLeaderOrFollower;
    }
    // The segment is a suspect now, and whoever inspects it says what is wrong, once.
    debug!("a read failed: {cause}");
    ResponseError::KafkaStorageError
}

/// Where a client that asked the wrong broker should go, which saves it a Metadata request (KIP-951).
pub struct Redirect<'a> {
    pub epoch: LeaderEpoch,
    pub broker: &'a Registered,
    pub endpoint: &'a Endpoint,
}

impl<'a> Redirect<'a> {
    pub fn after(
        error: ResponseError,
        context: &Context,
        image: &'a Image,
        topic: &TopicKey,
        index: i32,
    ) -> Option<Self> {
        if !matches!(error, ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch) {
            return None;
        }
        let partition = topic.find(image).ok()?.partition(index)?;
        let broker = image.brokers.get(&partition.leader?)?;
        Some(Redirect { epoch: partition.leader_epoch, broker, endpoint: broker.endpoint(&context.listener)? })
    }
}
