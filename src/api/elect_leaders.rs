//! ElectLeaders. A preferred election is a handover by the leader, which loses nothing. An unclean one is the
//! controller's, for a partition with no leader and no safe replica.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use logboom_raft::Image;
use logboom_raft::cluster::{Partition, Request};
use logboom_storage::PartitionId;
use tokio::time::{Instant, timeout};

use super::failure::Failure;
use super::{Context, admin, text};
use crate::broker::Broker;
use crate::handovers;

const FIRST_WITH_ERROR_CODE: i16 = 1;
/// Each attempt at a handover may hold up a partition's writes for a second, so there are only a few.
const MAX_HANDOVERS: usize = 3;
const HANDOVER_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Election {
    Preferred,
    Unclean,
}

pub async fn handle(context: &Context, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let (broker, deadline) = (&context.broker, admin::deadline(request.timeout_ms));
    let current = match request.election_type {
        0 => admin::current_image(broker, deadline).await.map(|image| (Election::Preferred, image)),
        1 => admin::current_image(broker, deadline).await.map(|image| (Election::Unclean, image)),
        other => Err(Failure::new(InvalidRequest, format!("{other} is not a type of election."))),
    };
    let mut asked: BTreeMap<&str, BTreeSet<i32>> = BTreeMap::new();
    match (&request.topic_partitions, &current) {
        (Some(topics), _) => {
            topics.iter().for_each(|it| asked.entry(it.topic.as_str()).or_default().extend(&it.partitions))
        }
        (None, Ok((election, image))) => asked.extend(image.topics().map(|topic| {
            let needy = topic.partitions.iter().filter(|(_, state)| !election.is_settled(state));
            (&*topic.name, needy.map(|(&index, _)| index).collect())
        })),
        (None, Err(_)) => {}
    }

    let plan = |name: &str, index: i32| {
        let (election, image) = current.as_ref().map_err(Failure::clone)?;
        election.plan(image, name, index).map(|id| (*election, id))
    };
    let plans = asked.iter().flat_map(|(name, indexes)| indexes.iter().flat_map(move |&index| plan(name, index)));
    let planned: Vec<PartitionId> = plans.map(|(_, id)| id).collect();
    let held = match &current {
        Ok((election, image)) if !planned.is_empty() => election.hold(broker, image, planned, deadline).await,
        _ => Ok(()),
    };

    let after = broker.image();
    let outcome = |name: &str, index: i32| match plan(name, index)? {
        (election, id) if after.partition(id).is_some_and(|state| election.is_settled(state)) => Ok(()),
        (election, _) => held.clone().and(Err(election.failure())),
    };
    let results = asked.iter().map(|(name, indexes)| {
        let partitions = indexes.iter().map(|&index| {
            let (code, message) = Failure::fields(&outcome(name, index));
            PartitionResult::default().with_partition_id(index).with_error_code(code).with_error_message(message)
        });
        ReplicaElectionResult::default().with_topic(text(name)).with_partition_result(partitions.collect())
    });
    let code = if context.version >= FIRST_WITH_ERROR_CODE { Failure::fields(&current).0 } else { 0 };
    ElectLeadersResponse::default().with_error_code(code).with_replica_election_results(results.collect())
}

impl Election {
    fn is_settled(self, state: &Partition) -> bool {
        match self {
            Election::Preferred => state.leader == Some(state.replicas[0]),
            Election::Unclean => state.leader.is_some(),
        }
    }

    fn plan(self, image: &Image, name: &str, index: i32) -> Result<PartitionId, Failure> {
        let topic = admin::topic_named(image, name)?;
        match topic.partition(index) {
            None => Err(Failure::new(UnknownTopicOrPartition, format!("Topic {name:?} has no partition {index}."))),
            Some(state) if self.is_settled(state) => Err(Failure::new(ElectionNotNeeded, "No election is needed.")),
            Some(_) => Ok(PartitionId { topic: topic.id, index }),
        }
    }

    /// What came of it shows in the broker's image.
    async fn hold(
        self,
        broker: &Broker,
        image: &Image,
        ids: Vec<PartitionId>,
        deadline: Instant,
    ) -> Result<(), Failure> {
        match self {
            Election::Preferred => hand_over(broker, &ids, deadline).await,
            Election::Unclean => {
                let outages = ids.into_iter().filter_map(|id| Some((id, image.partition(id)?.leader_epoch)));
                admin::submit(broker, Request::ElectUnclean(outages.collect()), deadline).await??;
            }
        }
        broker.wait_until_shown().await;
        Ok(())
    }

    fn failure(self) -> Failure {
        match self {
            Election::Preferred => Failure::new(
                PreferredLeaderNotAvailable,
                "The preferred replica is down or behind. Try again once it is in sync.",
            ),
            Election::Unclean => Failure::new(EligibleLeadersNotAvailable, "No replica is up. Start one of them."),
        }
    }
}

async fn hand_over(broker: &Broker, ids: &[PartitionId], deadline: Instant) {
    let movable = |image: &Image| {
        let can_move = |state: &Partition| {
            let preferred = state.replicas[0];
            state.leader != Some(preferred) && state.isr.contains(&preferred) && image.is_active(preferred)
        };
        ids.iter().copied().filter(|&id| image.partition(id).is_some_and(can_move)).collect::<Vec<_>>()
    };
    let mut images = broker.quorum.images();
    for _ in 0..MAX_HANDOVERS {
        let image = images.borrow().clone();
        let attempt = async {
            handovers::ask(broker, &image, movable(&image)).await;
            _ = images.wait_for(|image| movable(image).is_empty()).await;
        };
        if timeout(HANDOVER_PATIENCE, attempt).await.is_ok() || Instant::now() >= deadline {
            return;
        }
    }
}
