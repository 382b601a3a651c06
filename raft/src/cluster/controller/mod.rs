//! The controller's decisions: from a request and an image to records and a reply.

mod brokers;
mod partitions;
mod slots;
mod topics;

use rand::rngs::StdRng;
pub use topics::{MAX_PARTITIONS, MAX_PARTITIONS_PER_TOPIC, check_topic_name};

use super::{ConfigScope, Configs, Image, OFFSETS_TOPIC_ID, Outcome, Reason, Record, Refusal, Reply, Request};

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

    fn set_configs(&mut self, scope: ConfigScope, expected: Option<Configs>, configs: Configs) -> Result<(), Refusal> {
        if let ConfigScope::Topic(id) = scope {
            self.stored_topic(id)?;
        }
        let current = self.image.configs(scope).cloned().unwrap_or_default();
        if current == configs {
            return Ok(());
        }
        if expected.is_some_and(|expected| expected != current) {
            return Err(Refusal::Stale);
        }
        self.record(Record::ConfigsSet { scope, configs });
        // In the same entry, since a lower min ISR lets leaders commit what the ELR does not have.
        match scope {
            ConfigScope::Topic(id) => self.change_topic(id, |_, _| Some(Reason::Reconfigured)),
            _ => self.change_all(|_, _| Some(Reason::Reconfigured)),
        }
        Ok(())
    }
}
