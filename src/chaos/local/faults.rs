//! Carries out a fault, whether it comes from a scenario or by hand.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use logboom_storage::disk::if_found;
use rustix::process::Signal;

use super::aim::{Aim, as_target};
use super::cuts::{Cuts, Party};
use super::rot::Rot;
use super::{Cluster, State, View, Watcher};
use crate::chaos::scenario::{Fault, Pick, Target, Verb};

/// How long a fault waits for someone to have the role that it names. That covers an election.
const MAX_WAIT_FOR_ROLE: Duration = Duration::from_secs(5);

/// A fault, and whom it is about to strike.
pub struct Aimed<'a> {
    pub fault: &'a Fault,
    sides: Vec<BTreeSet<Party>>,
}

impl Aimed<'_> {
    /// With the nodes behind each role: "kill the controller (node 2)".
    pub fn label(&self) -> String {
        self.fault.worded(|side| match (&self.fault.targets()[side], as_target(&self.sides[side])) {
            (named, _) if named.0.iter().all(|pick| matches!(pick, Pick::Node(_) | Pick::Clients | Pick::All)) => {
                named.to_string()
            }
            (role, nodes) => format!("{role} ({nodes})"),
        })
    }

    /// Those that it is about. Of a cut, that leaves out "the rest".
    pub fn nodes(&self) -> Vec<i32> {
        let sides = self.fault.targets().iter().zip(&self.sides);
        let named = sides.filter(|(target, _)| self.sides.len() == 1 || **target != Target::from(Pick::Rest));
        let node = |party: &Party| if let Party::Node(node) = *party { Some(node) } else { None };
        named.flat_map(|(_, side)| side).filter_map(node).collect()
    }
}

/// What came of a fault. Healing, starting and thawing never miss: they ask only that nodes run.
pub enum Strike {
    /// With a line for each thing that it did beyond the obvious.
    Hit(Vec<String>),
    /// It changed nothing, for this reason.
    Miss(String),
}

impl Cluster {
    /// Fails if no node has a role that the fault names.
    pub async fn aim<'a>(&mut self, fault: &'a Fault, watcher: &Watcher) -> Result<Aimed<'a>> {
        let running: BTreeSet<i32> = self.ids().filter(|&node| self.state(node) == State::Running).collect();
        let (nodes, topic) = (self.size(), self.own_topics.first().map(String::as_str));
        let sides =
            |view: &View, random: &mut _| Aim { nodes, running: running.clone(), view, topic }.sides(fault, random);
        let mut view = View::default();
        if fault.picks().any(|pick| matches!(pick, Pick::Controller | Pick::Leader(_) | Pick::Follower(_))) {
            // Without a controller, the first to answer may be a node that has been cut off.
            let is_clear = |view: &View| view.controller.is_some() && sides(view, &mut self.random.clone()).is_ok();
            view = watcher.until(MAX_WAIT_FOR_ROLE, is_clear).await;
        }
        Ok(Aimed { fault, sides: sides(&view, &mut self.random)? })
    }

    /// Returns once the fault holds.
    pub async fn strike(&mut self, aimed: &Aimed<'_>) -> Result<Strike> {
        let nodes = aimed.nodes();
        let is_any = |states: &[State]| nodes.iter().any(|&node| states.contains(&self.state(node)));
        match *aimed.fault {
            Fault::Heal | Fault::Recover => self.heal().await?,
            Fault::Cut { one_way, .. } => {
                let [from, to] = [&aimed.sides[0], &aimed.sides[1]];
                let ways = from.iter().flat_map(|&from| to.iter().map(move |&to| (from, to)));
                return Ok(self.sever(if one_way { ways.collect() } else { both_ways(ways) }).await);
            }
            Fault::Each(Verb::Isolate, _) => {
                let links = nodes.iter().flat_map(|&node| self.ids().map(move |other| (node, other)));
                let links = links.filter(|(node, other)| node != other);
                let cuts = both_ways(links.map(|(node, other)| (Party::Node(node), Party::Node(other))));
                return Ok(self.sever(cuts).await);
            }
            Fault::Each(Verb::Kill | Verb::Stop, _) if !is_any(&[State::Running, State::Frozen]) => {
                return Ok(Strike::Miss("it names no node that is up".to_owned()));
            }
            Fault::Each(Verb::Freeze, _) if !is_any(&[State::Running]) => {
                return Ok(Strike::Miss("it names no node that runs".to_owned()));
            }
            Fault::Each(Verb::Kill, _) => self.end(&nodes, Signal::KILL).await,
            Fault::Each(Verb::Stop, _) => self.end(&nodes, Signal::TERM).await,
            Fault::Each(Verb::Start, _) => self.start_nodes(&nodes).await?,
            Fault::Each(Verb::Restart, _) => {
                self.end(&nodes, Signal::TERM).await;
                self.start_nodes(&nodes).await?;
            }
            Fault::Each(Verb::Freeze, _) => self.freeze(&nodes),
            Fault::Each(Verb::Thaw, _) => self.thaw(&nodes).await,
            Fault::Each(Verb::Wipe, _) => self.wipe(&nodes).await?,
            Fault::Each(Verb::Rot, _) => {
                let before = self.rots.len();
                let told: Vec<String> = nodes.iter().map(|&node| self.rot(node)).collect();
                return Ok(if self.rots.len() > before { Strike::Hit(told) } else { Strike::Miss(told.join("; ")) });
            }
        }
        Ok(Strike::Hit(Vec::new()))
    }

    async fn sever(&mut self, cuts: Cuts) -> Strike {
        if cuts.is_subset(&self.cuts) {
            return Strike::Miss("there is no such link left to cut".to_owned());
        }
        self.cut(cuts).await;
        Strike::Hit(Vec::new())
    }

    pub async fn heal(&mut self) -> Result<()> {
        let all: Vec<i32> = self.ids().collect();
        self.cuts.clear();
        self.cut(Cuts::new()).await;
        self.thaw(&all).await;
        self.start_nodes(&all).await
    }

    /// Those that were up come back up, with nothing.
    async fn wipe(&mut self, nodes: &[i32]) -> Result<()> {
        let up: Vec<i32> = nodes.iter().copied().filter(|&node| self.state(node) != State::Down).collect();
        self.end(nodes, Signal::KILL).await;
        for dir in nodes.iter().map(|&node| self.data_dir(node)) {
            if_found(fs::remove_dir_all(&dir)).with_context(|| format!("cannot remove {}", dir.display()))?;
        }
        self.start_nodes(&up).await
    }

    fn rot(&mut self, node: i32) -> String {
        let may_rot = |topic: &str| match self.spares_other_topics {
            true => self.own_topics.iter().any(|own| own == topic),
            false => !topic.starts_with("__"),
        };
        // The node may cut or delete the segment at this very moment, which is no reason to end a run.
        let rot = match Rot::cause(&self.data_dir(node), may_rot, &mut self.random) {
            Ok(Some(rot)) => rot,
            Ok(None) => return format!("node {node} has no segment to rot"),
            Err(error) => return format!("no segment of node {node} has rotted: {error}"),
        };
        let told = format!("flipped {}", self.describe(&rot));
        self.rots.push(rot);
        told
    }

    /// A flipped byte that is still on disk, if there is one.
    pub fn unrepaired(&mut self) -> Option<String> {
        self.rots.retain(Rot::remains);
        self.rots.first().map(|rot| self.describe(rot))
    }

    fn describe(&self, Rot { segment, position, .. }: &Rot) -> String {
        format!("byte {position} of {}", segment.strip_prefix(&self.dir).unwrap_or(segment).display())
    }
}

fn both_ways(links: impl Iterator<Item = (Party, Party)>) -> Cuts {
    links.flat_map(|(one, other)| [(one, other), (other, one)]).collect()
}
