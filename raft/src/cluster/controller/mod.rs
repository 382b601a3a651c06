//! The controller's decisions: from a request and an image to records and a reply.

mod brokers;
mod partitions;
mod settings;
mod slots;
mod topics;

use rand::rngs::StdRng;
pub use settings::MAX_CONFIGURED_GROUPS;
pub use topics::{MAX_PARTITIONS, MAX_PARTITIONS_PER_TOPIC, check_topic_name};

use super::{ConfigScope, Image, OFFSETS_TOPIC_ID, Outcome, Record, Reply, Request};

/// A broker hands out this many producer ids for each visit to the controller.
const PRODUCER_ID_BLOCK: i64 = 1000;

/// Decides one request. Its records are pushed to `records` and replayed into `scratch`, so that the next request in
/// the same entry builds on them. A refusal yields none.
pub fn decide(scratch: &mut Image, request: Request, random: &mut StdRng, records: &mut Vec<Record>) -> Reply {
    let mut decision = Decision { image: scratch, records };
    match request {
        Request::Register(registration) => return decision.register(registration).map(Outcome::Registered),
        Request::RegisterController(node) => decision.register_controller(node),
        Request::Fence { broker, epoch, reason } => decision.fence(broker, epoch, reason)?,
        Request::Unfence { broker, epoch } => decision.unfence(broker, epoch)?,
        Request::BeginStop { broker, epoch } => decision.begin_stop(broker, epoch)?,
        Request::CreateTopic { id, name, placement, configs } => {
            decision.create_topic(id, name, placement, configs, random)?;
        }
        Request::CreatePartitions { topic, count, assignment } => {
            decision.create_partitions(topic, count, assignment, random)?;
        }
        Request::DeleteTopic(id) => decision.delete_topic(id)?,
        Request::SetConfigs { scope, expected, configs } => decision.set_configs(scope, Some(expected), configs)?,
        Request::SetControllerDefaults(configs) => {
            decision.set_configs(ConfigScope::ControllerDefaults, None, configs)?;
        }
        Request::AlterPartitions { leader, proposals } => {
            proposals.into_iter().for_each(|proposal| decision.alter_partition(leader, proposal));
        }
        Request::AllocateProducerIds => {
            let first = decision.image.next_producer_id;
            let next = first + PRODUCER_ID_BLOCK;
            decision.record(Record::ProducerIdsAllocated { next });
            return Ok(Outcome::ProducerIds(first..next));
        }
        Request::ShowOffsetsTopic if decision.image.topic(OFFSETS_TOPIC_ID).is_some() => {}
        Request::ShowOffsetsTopic => decision.record(Record::OffsetsTopicShown),
        Request::SetFeatures(features) => decision.set_features(features)?,
        Request::DeleteRecords(deletions) => deletions.into_iter().for_each(|it| decision.delete_records(it)),
        Request::ElectUnclean(outages) => outages.into_iter().for_each(|(id, at)| decision.elect_unclean(id, at)),
    }
    Ok(Outcome::Done)
}

/// A decision in the making. It changes the image only through records, as every other node will.
struct Decision<'a> {
    image: &'a mut Image,
    records: &'a mut Vec<Record>,
}

impl Decision<'_> {
    fn record(&mut self, record: Record) {
        self.image.replay(&record);
        self.records.push(record);
    }
}
