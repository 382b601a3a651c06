//! Changes of membership after the cluster has formed.
//!
//! Every newcomer is a learner. One whose node id is a voter's has lost that voter's store, and takes over the seat
//! once it has caught up. The set of voting node ids never changes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::ChangeMembers;
use tokio::time::{Instant, sleep};

use super::forming::{self, Reminder};
use super::node::Node;
use super::peers::within_call_timeout;
use super::types::{Endpoint, Member, Membership};
use super::wire::{Message, Refusal};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

type Edit = ChangeMembers<Member, Endpoint>;

/// The leader's answer to a node that asks to be listed, or to have its address changed.
pub async fn admit(node: &Node, member: Member, endpoint: Endpoint) -> Result<(), Refusal> {
    if node.leader.borrow().is_none_or(|leader| leader.member != node.me) {
        return Err(Refusal::NotLeader);
    }
    let membership = node.membership.borrow().clone();
    for (&other, listed) in membership.nodes().filter(|(other, _)| other.node == member.node && **other != member) {
        if listed.address != endpoint.address && node.liveness.borrow().is_alive(other, Instant::now()) {
            return Err(Refusal::AliveAt(listed.address.clone()));
        }
    }
    let Some(edit) = admission(&membership, member, &endpoint) else { return Ok(()) };
    node.raft.change_membership(edit, false).await.map_err(|_| Refusal::Busy)?;
    tracing::info!("listed {member} at {:?}", endpoint.address);
    Ok(())
}

fn admission(membership: &Membership, member: Member, endpoint: &Endpoint) -> Option<Edit> {
    if membership.get_node(&member) == Some(endpoint) {
        return None;
    }
    let superseded = membership.non_write_voter_ids().filter(|&other| other.node == member.node && other != member);
    let listing = Edit::SetNodes([(member, endpoint.clone())].into());
    Some(Edit::Batch(vec![Edit::RemoveNodes(superseded.collect()), listing]))
}

/// While this node leads, gives voters' seats to their successors.
pub async fn seat_successors(node: Arc<Node>) {
    let node = &node;
    node.under_each_leader(|leader| async move {
        let mut heartbeats = node.liveness.subscribe();
        while leader.member == node.me && heartbeats.changed().await.is_ok() {
            let membership = node.membership.borrow().clone();
            let voters = next_voters(&membership, |member| heartbeats.borrow().is_caught_up(member, Instant::now()));
            if let Some(voters) = voters
                && node.raft.change_membership(Edit::ReplaceAllVoters(voters.clone()), false).await.is_ok()
            {
                tracing::info!("the voters are now {}", forming::list(&voters));
            }
        }
    })
    .await;
}

fn next_voters(membership: &Membership, is_caught_up: impl Fn(Member) -> bool) -> Option<BTreeSet<Member>> {
    let (voters, outgoing) = membership.get_joint_config().split_last()?;
    if !outgoing.is_empty() {
        // An earlier leader fell between the two steps of a change.
        return Some(voters.clone());
    }
    let willing = |learner: &Member| membership.get_node(learner).is_some_and(|endpoint| endpoint.may_vote);
    let successor = |voter: &Member| {
        membership
            .non_write_voter_ids()
            .filter(willing)
            .find(|&learner| learner.node == voter.node && is_caught_up(learner))
    };
    let next: BTreeSet<Member> = voters.iter().map(|voter| successor(voter).unwrap_or(*voter)).collect();
    (next != *voters).then_some(next)
}

/// Keeps this node findable. On starting, and whenever it has no controller or is listed at another address, it greets
/// its peers and asks their leader to list it. Greetings also tell nodes each other's new addresses when too many have
/// moved for a leader to be elected.
pub async fn stay_listed(node: Arc<Node>) {
    let mut reminder = Reminder::default();
    call_on_peers(&node, true).await;
    loop {
        sleep(CHECK_INTERVAL).await;
        if !is_settled(&node) {
            let peers = call_on_peers(&node, false).await;
            if !node.has_controller() {
                reminder.waiting_for(format!("a controller, which takes most of the voters: {peers}"));
            }
        }
    }
}

fn is_settled(node: &Node) -> bool {
    node.membership.borrow().get_node(&node.me) == Some(&node.process.endpoint) && node.has_controller()
}

/// Returns what the peers said, in words.
async fn call_on_peers(node: &Arc<Node>, news: bool) -> String {
    let known = node.members().into_iter().filter(|(member, _)| *member != node.me).map(|(_, address)| address);
    let addresses = known.chain(node.config.peer_addresses().cloned()).collect();
    let answers = forming::greet(&*node.peers.host, addresses, &node.status(), news).await;
    answers.values().flatten().for_each(|status| node.note_address(status));

    let statuses = answers.values().flatten().cloned().chain([node.status()]);
    let ours: Vec<_> = statuses.filter(|status| status.cluster() == Some(node.peers.cluster)).collect();
    if let Some((leader, address)) = forming::find_leader(&ours).filter(|_| !is_settled(node)) {
        let join = node.ask_node::<()>(leader.node, &address, Message::Join(node.process.endpoint.clone()));
        if let Err(error) = within_call_timeout(0, join).await {
            tracing::debug!("{leader} did not list this node: {error}");
        }
    }
    forming::describe_all(&answers)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn membership(configs: &[&[u64]], learners: &[(u64, bool)]) -> Membership {
        let voters = configs.concat().into_iter().map(|id| (id, true));
        let endpoint = |(id, may_vote)| (Member::from(id), Endpoint { address: String::new(), may_vote });
        let nodes: BTreeMap<_, _> = voters.chain(learners.iter().copied()).map(endpoint).collect();
        Membership::new(configs.iter().map(|ids| members(ids)).collect(), nodes).unwrap()
    }

    fn members(ids: &[u64]) -> BTreeSet<Member> {
        ids.iter().copied().map(Member::from).collect()
    }

    #[test]
    fn only_a_willing_caught_up_successor_is_seated() {
        let voters: &[&[u64]] = &[&[1, 2, 3]];
        assert_eq!(next_voters(&membership(voters, &[(102, true)]), |_| true), Some(members(&[1, 102, 3])));
        assert_eq!(next_voters(&membership(voters, &[(102, true)]), |_| false), None);
        assert_eq!(next_voters(&membership(voters, &[(102, false)]), |_| true), None);
        assert_eq!(next_voters(&membership(voters, &[(4, true)]), |_| true), None);
    }

    #[test]
    fn a_half_made_change_is_finished() {
        let joint = membership(&[&[1, 2, 3], &[1, 102, 3]], &[]);
        assert_eq!(next_voters(&joint, |_| false), Some(members(&[1, 102, 3])));
    }
}
