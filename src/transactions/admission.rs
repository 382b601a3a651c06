//! Whether a write may join a transaction: a batch at its partition's leader, or offsets at their group's coordinator.
//!
//! Every node replays all transactions, so most writes are admitted without a message. A replay that lags can only
//! show a transaction that has since ended, and the write is checked against its serial again where it lands. A
//! refusal is fatal to the client's transaction, so it never rests on such a replay.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use logboom_raft::coordination::{Producer, Serial};
use logboom_storage::PartitionId;

use super::calls::{self, Call, Reply};
use super::rules::{self, Protocol};
use super::{coordinator, partition};
use crate::broker::Broker;

/// For each partition, the transaction that it is in. Under KIP-890 it is added if need be.
pub async fn admit(
    broker: &Arc<Broker>,
    id: &str,
    from: Producer,
    partitions: &[PartitionId],
    protocol: Protocol,
) -> Vec<Result<Serial, ResponseError>> {
    let seen = verify_locally(broker, id, from, partitions);
    let is_over = |id, serial| {
        let replica = broker.replicas.get(id);
        replica.and_then(|replica| replica.log(|log| partition::has_ended(log.producer(from.id), serial))) == Some(true)
    };
    let seen: Vec<_> =
        partitions.iter().zip(seen).map(|(&id, seen)| seen.ok().filter(|&it| !is_over(id, it))).collect();
    let asked = match protocol {
        _ if !seen.contains(&None) => return seen.into_iter().flatten().map(Ok).collect(),
        Protocol::Older => verify(broker, id, from, partitions).await,
        Protocol::Kip890 => vec![add(broker, id, from, partitions).await; partitions.len()],
    };
    // Those that are in the transaction already need no quorum.
    asked.into_iter().zip(seen).map(|(asked, seen)| asked.or_else(|error| seen.ok_or(error))).collect()
}

/// Goes by everything that was committed before the call.
pub async fn verify(
    broker: &Broker,
    id: &str,
    from: Producer,
    partitions: &[PartitionId],
) -> Vec<Result<Serial, ResponseError>> {
    match broker.quorum.read_barrier().await {
        Ok(()) => verify_locally(broker, id, from, partitions),
        Err(_) => vec![Err(ResponseError::CoordinatorNotAvailable); partitions.len()],
    }
}

/// Goes by what this node has replayed.
pub fn verify_locally(
    broker: &Broker,
    id: &str,
    from: Producer,
    partitions: &[PartitionId],
) -> Vec<Result<Serial, ResponseError>> {
    let slot = coordinator::slot_of(id);
    broker.quorum.coordination(|state| {
        let known = slot.map(|slot| state.transactions(slot).get(id).map(Arc::as_ref));
        partitions.iter().map(|&partition| rules::verify(known?, from, partition)).collect()
    })
}

async fn add(
    broker: &Arc<Broker>,
    id: &str,
    from: Producer,
    partitions: &[PartitionId],
) -> Result<Serial, ResponseError> {
    let owner = broker.image().slot(coordinator::slot_of(id)?).ok_or(ResponseError::CoordinatorNotAvailable)?;
    let call = Call::Add { id: id.to_owned(), from, partitions: partitions.to_vec() };
    let Some(Reply::Added(added)) = calls::call(broker, owner.broker, call).await else {
        return Err(ResponseError::CoordinatorNotAvailable);
    };
    added.map_err(|code| ResponseError::try_from_code(code).unwrap_or(ResponseError::UnknownServerError))
}

/// What to tell a client whose write was not admitted. It is speaking to a leader or a group's coordinator, so it
/// must not take the transaction coordinator's troubles for theirs, and gets `retry` instead.
pub fn for_writer(error: ResponseError, knows_abortable: bool, retry: ResponseError) -> ResponseError {
    use ResponseError::*;
    match error {
        ProducerFenced => InvalidProducerEpoch,
        TransactionAbortable if !knows_abortable => InvalidTxnState,
        NotCoordinator | CoordinatorNotAvailable | CoordinatorLoadInProgress | ConcurrentTransactions => retry,
        other => other,
    }
}
