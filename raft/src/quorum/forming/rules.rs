//! What a starting node should do next, given what is on its disk and what its peers say.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::{StartError, list};
use crate::quorum::peers::AskError;
use crate::quorum::store::Identity;
use crate::quorum::types::{Founders, Member};
use crate::quorum::wire::{Process, Stage, Status};
use crate::quorum::{QuorumConfig, Seeds};
use crate::{ClusterId, NodeId};

/// One round's answers, by the address that was asked.
pub type Answers = BTreeMap<String, Result<Status, AskError>>;

type Voters = BTreeMap<NodeId, String>;

pub enum Step {
    /// Says for what.
    Wait(String),
    /// Write the store's id.
    GetReady,
    /// Start a cluster of these voters.
    Found(Founders),
    /// The cluster already lists this store, perhaps as one of its founders.
    Enter(ClusterId, Option<Founders>),
    /// Ask to be listed.
    Join { cluster: ClusterId, leader: Member, address: String },
}

pub struct Starter<'a> {
    config: &'a QuorumConfig,
    process: &'a Process,
    pub me: Member,
    /// The id of the store is on disk.
    pub ready: bool,
    /// What is wrong with the store that is there.
    pub damage: Option<String>,
    /// The cluster that the store belongs to.
    pub member_of: Option<ClusterId>,
}

impl<'a> Starter<'a> {
    /// Checks the store against the configuration. `new_store` is the id to use if there is no store.
    pub fn new(
        config: &'a QuorumConfig,
        process: &'a Process,
        identity: Option<&Identity>,
        damage: Option<String>,
        new_store: Uuid,
    ) -> Result<Starter<'a>, StartError> {
        let (node, dir) = (config.node, config.dir.clone());
        let me = identity.map_or(Member { node, store: new_store }, |identity| identity.member);
        let member_of = identity.and_then(|identity| identity.cluster);
        let is_listed = matches!(&config.seeds, Seeds::Voters(voters) if voters.contains_key(&node));
        if !config.may_vote && (is_listed || config.seeds == Seeds::Alone) {
            let way_out = "give it the controller role, or name only other nodes as its peers";
            return Err(StartError::Config(format!(
                "node {node} is only a broker, and so cannot be a voter; {way_out}"
            )));
        }
        if me.node != node {
            return Err(StartError::OtherNode { dir, found: me.node, node });
        }
        if let Some((found, expected)) = member_of.zip(config.cluster_id).filter(|(found, expected)| found != expected)
        {
            return Err(StartError::MixedDirectory { dir, found, expected });
        }
        Ok(Starter { config, process, me, ready: identity.is_some(), damage, member_of })
    }

    pub fn status(&self) -> Status {
        let stage = match (self.member_of, &self.config.seeds) {
            (Some(cluster), _) => Stage::Opening(cluster),
            (None, Seeds::Voters(voters)) if voters.contains_key(&self.me.node) && self.loss().is_none() => {
                Stage::Forming { voters: voters.clone(), ready: self.ready.then_some(self.me.store) }
            }
            (None, _) => Stage::Joining,
        };
        Status { process: self.process.clone(), stage }
    }

    /// Addresses, not yet asked, at which the peers list this node's id.
    pub fn former_addresses(&self, answers: &Answers) -> BTreeSet<String> {
        let listed = answers.values().flatten().flat_map(Status::members);
        let addresses = listed.filter(|(member, _)| member.node == self.me.node).map(|(_, address)| address);
        let is_new = |address: &&String| **address != self.process.endpoint.address && !answers.contains_key(*address);
        addresses.filter(is_new).cloned().collect()
    }

    /// Finds what forbids starting, with or without a store.
    pub fn check(&self, answers: &Answers) -> Result<(), StartError> {
        // One stray node among the peers must not keep the others from starting.
        let belongs_to = self.member_of.or(self.config.cluster_id);
        if let Some(ours) = belongs_to.or(self.config.chosen_cluster_id)
            && !self.others(answers).any(|(_, status)| status.cluster() == Some(ours))
            && let Some((address, theirs)) = self.others(answers).find_map(|(at, it)| Some((at, it.cluster()?)))
        {
            let address = address.clone();
            return Err(match belongs_to {
                Some(_) => StartError::OtherCluster { ours, theirs, address },
                None => StartError::OtherClusterChosen { ours, theirs, address },
            });
        }
        match self.others(answers).find(|(_, status)| status.process.node == self.me.node) {
            Some((address, _)) => Err(StartError::NodeIdInUse { node: self.me.node, address: address.clone() }),
            None => Ok(()),
        }
    }

    /// For a node whose store belongs to no cluster yet.
    pub fn next_step(&self, answers: &Answers) -> Result<Step, StartError> {
        self.check(answers)?;
        let ours = self.config.cluster_id.or(self.config.chosen_cluster_id);
        let wanted = |cluster: &ClusterId| ours.is_none_or(|ours| ours == *cluster);
        let clusters: BTreeSet<_> = self.others(answers).filter_map(|(_, it)| it.cluster()).filter(wanted).collect();
        if clusters.len() > 1 {
            return Ok(Step::Wait(format!("the peers to agree on a cluster; they belong to {}", list(clusters))));
        }
        if let Some(&cluster) = clusters.first() {
            return Ok(self.join(cluster, answers));
        }

        if let Some(founders) = self.stranded_founders(answers) {
            return Ok(Step::Found(founders));
        }
        let is_alone = answers.values().all(|answer| answer.as_ref().is_ok_and(|it| it.process == *self.process));
        match (self.loss(), self.status().stage) {
            (Some(damage), _) if is_alone => Err(StartError::Damaged { dir: self.config.dir.clone(), damage }),
            (_, Stage::Forming { voters, .. }) => self.form(&voters, answers),
            _ if is_alone && self.config.may_vote && !matches!(self.config.seeds, Seeds::Voters(_)) => {
                Ok(Step::Found([(self.me, self.process.endpoint.clone())].into()))
            }
            _ if is_alone => {
                let way_out = "name the cluster's voters, and list this node under its own id if it is one";
                Err(StartError::Config(format!(
                    "node {} is no voter, and has no peer to join; {way_out}",
                    self.me.node
                )))
            }
            (loss, _) => {
                let purpose = loss.map_or("join".into(), |loss| format!("rebuild the metadata from, as {loss}"));
                Ok(Step::Wait(format!("a running cluster to {purpose}: {}", describe_all(answers))))
            }
        }
    }

    /// Why the node, though it has no usable store, knows that a cluster exists. It then never helps to form one.
    fn loss(&self) -> Option<String> {
        let missing = match self.config.cluster_id {
            Some(cluster) => Some(format!("the store of cluster {cluster} is missing")),
            None => self.config.has_data.then(|| "the store that goes with the data is missing".into()),
        };
        self.damage.clone().or(missing)
    }

    /// The one exception: this node founded the cluster, and all the other voters are still waiting to enter it. None
    /// gets ready beside a node that knows of a cluster, so they have been since before, and it never had a quorum.
    fn stranded_founders(&self, answers: &Answers) -> Option<Founders> {
        let Seeds::Voters(voters) = &self.config.seeds else { return None };
        match self.loss().map(|_| self.form(voters, answers)) {
            Some(Ok(Step::Found(founders))) if founders.len() > 1 => Some(founders),
            _ => None,
        }
    }

    /// The answers of other processes than this one.
    fn others<'s>(&'s self, answers: &'s Answers) -> impl Iterator<Item = (&'s String, &'s Status)> {
        let statuses = answers.iter().filter_map(|(address, answer)| Some((address, answer.as_ref().ok()?)));
        statuses.filter(|(_, status)| status.process != *self.process)
    }

    fn join(&self, cluster: ClusterId, answers: &Answers) -> Step {
        let statuses: Vec<Status> =
            answers.values().flatten().filter(|it| it.cluster() == Some(cluster)).cloned().collect();
        let founders = statuses.iter().filter_map(Status::founders).find(|founders| founders.contains_key(&self.me));
        if founders.is_some() || statuses.iter().flat_map(Status::members).any(|(member, _)| *member == self.me) {
            return Step::Enter(cluster, founders.cloned());
        }
        match find_leader(&statuses) {
            Some((leader, address)) => Step::Join { cluster, leader, address },
            None => Step::Wait(format!("cluster {cluster} to elect a controller, which takes most of its voters")),
        }
    }

    fn form(&self, voters: &Voters, answers: &Answers) -> Result<Step, StartError> {
        let mut founders = BTreeMap::from([(self.me, self.process.endpoint.clone())]);
        let mut missing = Vec::new();
        for (&node, address) in voters.iter().filter(|(node, _)| **node != self.me.node) {
            let Some(answer) = answers.get(address) else {
                let way_out = "give each node an address of its own";
                return Err(StartError::Config(format!("node {node} is listed at this node's {address:?}; {way_out}")));
            };
            match answer {
                Ok(Status { process, stage: Stage::Forming { voters: theirs, .. } }) if theirs != voters => {
                    let (ours, theirs) = (spell(voters), spell(theirs));
                    // The later arrival gives way, so that one mistyped list does not stop the nodes that wait.
                    if (self.process.started, self.process.nonce) > (process.started, process.nonce) {
                        let (node, address) = (process.node, address.clone());
                        return Err(StartError::PeerListsDisagree { node, address, ours, theirs });
                    }
                    missing.push(format!("node {node} at {address:?} (its peer list, {theirs:?}, disagrees)"));
                }
                Ok(Status { process, stage: Stage::Forming { ready, .. } }) if process.node == node => {
                    founders.extend(ready.map(|store| (Member { node, store }, process.endpoint.clone())));
                }
                _ => missing.push(format!("node {node} at {}", describe(address, answer))),
            }
        }
        let lowest = voters.keys().min().copied().unwrap_or(self.me.node);
        Ok(if !missing.is_empty() {
            Step::Wait(format!("every voter, to form a new cluster: {}", list(missing)))
        } else if lowest == self.me.node && founders.len() == voters.len() {
            Step::Found(founders)
        } else if !self.ready && lowest != self.me.node {
            Step::GetReady
        } else {
            Step::Wait(format!("node {lowest} to form the cluster, now that every voter is here"))
        })
    }
}

/// Prefers a node that says that it leads to one that is said to.
pub fn find_leader(statuses: &[Status]) -> Option<(Member, String)> {
    let leaders = statuses.iter().filter_map(|status| {
        let Stage::Running { leader: Some(leader), members, .. } = &status.stage else { return None };
        Some((leader.node == status.process.node, *leader, members.get(leader)?.clone()))
    });
    leaders.max().map(|(_, leader, address)| (leader, address))
}

pub fn describe_all(answers: &Answers) -> String {
    list(answers.iter().map(|(address, answer)| describe(address, answer)))
}

fn describe(address: &str, answer: &Result<Status, AskError>) -> String {
    let Status { process, stage } = match answer {
        Ok(status) => status,
        Err(error) => return format!("{address:?} ({error})"),
    };
    let doing = match stage {
        Stage::Forming { .. } => "is forming a cluster".into(),
        Stage::Joining => "seeks a cluster to join".into(),
        Stage::Opening(cluster) | Stage::Running { cluster, .. } => format!("belongs to cluster {cluster}"),
    };
    format!("{address:?} (it is node {}, and {doing})", process.node)
}

/// A peer list as it is typed.
fn spell(voters: &Voters) -> String {
    voters.iter().map(|(node, address)| format!("{node}@{address}")).collect::<Vec<_>>().join(",")
}
