//! Carries the outbox's writes to the Raft leader.
//!
//! A few entries are in flight at a time. A lone write leaves at once; under load, writes gather behind the window and
//! share an entry. The window is also all that a node can put in the log ahead of a cluster entry, so a flood of
//! offset commits waits in its own outbox and does not delay a failover.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use logboom_storage::codec;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::node::{Node, RETRY_PAUSE};
use super::outbox::WriteError;
use super::peers::within_call_timeout;
use super::types::{Member, SlotWrite};
use super::wire::Message;
use crate::coordination::CoordinationRecord;
use crate::{Slot, SlotEpoch};

const ENTRIES_IN_FLIGHT: usize = 4;
const ENTRY_BYTES: usize = 256 << 10;

pub fn write(
    node: &Node,
    slot: Slot,
    epoch: SlotEpoch,
    records: &[CoordinationRecord],
) -> impl Future<Output = Result<(), WriteError>> + use<> {
    let (writer, outcome) = oneshot::channel();
    let records = codec::encode(records).into();
    let accepted = node.replica.outbox.lock().push(slot, epoch, records, writer);
    node.writes_queued.notify_one();
    async move {
        accepted?;
        outcome.await.unwrap_or(Err(WriteError::NotOwner))
    }
}

pub async fn run(node: Arc<Node>) {
    let node = &node;
    node.under_each_leader(|leader| async move {
        loop {
            node.replica.outbox.lock().rewind();
            send_until_failure(node, leader.member).await;
            sleep(RETRY_PAUSE).await;
        }
    })
    .await;
}

async fn send_until_failure(node: &Arc<Node>, leader: Member) {
    let mut in_flight = FuturesUnordered::new();
    loop {
        while in_flight.len() < ENTRIES_IN_FLIGHT {
            let Some(writes) = node.replica.outbox.lock().take_unsent(ENTRY_BYTES) else { break };
            let bytes = writes.iter().map(SlotWrite::size).sum();
            in_flight.push(within_call_timeout(bytes, node.ask::<bool>(leader, Message::Propose(writes))));
        }
        tokio::select! {
            biased;
            Some(in_turn) = in_flight.next() => {
                if !matches!(in_turn, Ok(true)) {
                    return;
                }
            }
            () = node.writes_queued.notified() => {}
        }
    }
}
