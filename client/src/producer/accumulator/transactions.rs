//! The accumulator of a transactional producer. All of its batches belong to the open transaction, since that ends only
//! once they have all been acknowledged or have failed.

use super::Accumulator;
use crate::producer::queue::Queue;
use crate::producer::sequence::{Origin, Sequence};
use crate::producer::transaction::{Identity, Scope, leaves_doubt};
use crate::{Error, TopicPartition};

impl Accumulator {
    pub fn begin_transaction(&mut self, identity: Identity) {
        let Identity { producer_id, epoch, .. } = identity;
        let is_new_epoch = self.identity() != Some(identity);
        self.common.origin = Origin(Some(Sequence { producer_id, epoch, first: 0 }));
        self.common.transaction = Some(Scope::new(identity));
        self.topics.values_mut().flat_map(|topic| &mut topic.queues).for_each(|it| it.begin_transaction(is_new_epoch));
    }

    /// What is left of it for the lifecycle to deal with.
    pub fn end_transaction(&mut self) -> Scope {
        self.scope().clone()
    }

    pub fn scope(&mut self) -> &mut Scope {
        self.common.transaction.as_mut().expect("a transaction has begun")
    }

    /// Under which the batches are sent, if they are a transaction's.
    pub fn identity(&self) -> Option<Identity> {
        self.common.transaction.as_ref().map(|scope| scope.identity)
    }

    /// The partitions whose batches wait for the coordinator to hear of them.
    pub fn unenlisted(&self) -> Vec<TopicPartition> {
        let queues = self.topics.values().flat_map(|topic| &topic.queues);
        queues.filter(|queue| queue.awaits_enlisting(&self.common)).map(Queue::name).collect()
    }

    /// An answer that outlives its transaction is from an earlier epoch, because the batches that waited for it failed.
    pub fn on_enlisted(&mut self, identity: Identity, partitions: &[TopicPartition], outcome: Result<(), Error>) {
        let Some(scope) = self.common.transaction.as_mut().filter(|scope| scope.identity == identity) else { return };
        if let Err(error) = &outcome {
            scope.has_loose_ends |= leaves_doubt(error);
            if !error.is_retriable() {
                scope.fail(error.clone().into());
            }
        }
        for partition in partitions {
            let topic = self.topics.get_mut(partition.topic.as_str());
            if let Some(queue) = topic.and_then(|topic| topic.queues.get_mut(partition.index as usize)) {
                (queue.is_enlisted, queue.trouble) = (outcome.is_ok(), outcome.clone().err());
            }
        }
    }
}
