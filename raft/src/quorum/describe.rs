//! The leader's report on the quorum.

use logboom_storage::Timestamp;
use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use uuid::Uuid;

use super::node::Node;
use super::types::Member;
use super::wire::Refusal;
use crate::NodeId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuorumStatus {
    pub leader: NodeId,
    pub term: u64,
    /// The number of committed entries.
    pub high_watermark: u64,
    pub voters: Vec<MemberStatus>,
    pub observers: Vec<MemberStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberStatus {
    pub node: NodeId,
    pub store: Uuid,
    /// Empty for a lone node with no peer port.
    pub address: String,
    /// The number of entries that it has confirmed to this leader.
    pub log_end: Option<u64>,
    pub last_heard: Option<Timestamp>,
    pub last_caught_up: Option<Timestamp>,
}

pub async fn describe(node: &Node) -> Result<QuorumStatus, Refusal> {
    // A leader that has been deposed, and does not know it, must not name itself.
    super::reads::read_index(node).await?;
    let metrics = node.raft.metrics().borrow_watched().clone();
    let replication = metrics.replication.ok_or(Refusal::NotLeader)?;
    let membership = metrics.membership_config.membership();

    let now = node.peers.host.now();
    let stamp = |at: Instant| Timestamp(now.0 - at.elapsed().as_millis() as i64);
    let status = |member: Member| {
        let contact = node.liveness.borrow().contact(member);
        MemberStatus {
            node: member.node,
            store: member.store,
            address: membership.get_node(&member).map(|endpoint| endpoint.address.clone()).unwrap_or_default(),
            log_end: replication.get(&member).copied().flatten().map(|id| id.index + 1),
            last_heard: contact.map(|contact| stamp(contact.heard)),
            last_caught_up: contact.and_then(|contact| contact.caught_up).map(stamp),
        }
    };
    Ok(QuorumStatus {
        leader: node.me.node,
        term: metrics.current_term,
        high_watermark: metrics.local_committed.next_index(),
        voters: membership.voter_ids().map(status).collect(),
        observers: membership.non_write_voter_ids().map(status).collect(),
    })
}
