//! What an onlooker who sees into every node knows: the latest metadata, and who has just come to matter.

use std::sync::Arc;

use logboom::Inspector;
use logboom_raft::Image;
use tokio::sync::broadcast;

use crate::setup::Host;
use crate::trace::Trace;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// Its process has begun, and is about to recover its files.
    Started,
    Serves,
    /// It has saved a vote in a new term.
    Voted,
    BecameController,
    BecameLeader,
    /// It is asking the controller to add this follower to an ISR.
    Proposes(Host),
    JoinedIsr,
    /// It has cut a log in memory, and is about to cut the files.
    Truncates,
    /// The ISR of some partition has shrunk to this node.
    LeftAlone,
}

pub struct News {
    /// The newest that any node has replayed.
    pub image: Arc<Image>,
    /// The latest to be elected, and its term.
    pub controller: Option<(Host, u64)>,
    pub events: broadcast::Sender<(Host, Event)>,
    trace: Trace,
}

impl News {
    pub fn new(trace: Trace) -> News {
        News { image: Arc::default(), controller: None, events: broadcast::Sender::new(1024), trace }
    }

    pub fn announce(&self, host: Host, event: Event) {
        // It is no error that nobody listens.
        _ = self.events.send((host, event));
    }

    pub fn look_at(&mut self, node: &Inspector) {
        if let Some(leader) = node.quorum().view().leader
            && self.controller.is_none_or(|(_, term)| term < leader.term)
        {
            let host = Host::from(leader.member.node);
            self.controller = Some((host, leader.term));
            self.trace.note(format!("    {host:?} is the controller in term {}", leader.term));
            self.announce(host, Event::BecameController);
        }
        let images = node.quorum().images();
        if images.borrow().version > self.image.version {
            let before = std::mem::replace(&mut self.image, images.borrow().clone());
            self.report_changes(&before);
        }
    }

    fn report_changes(&self, before: &Image) {
        for (topic, index) in self.image.changes_since(before).changed {
            let (Some(now), was) =
                (topic.partition(index), before.topic(topic.id).and_then(|was| was.partition(index)))
            else {
                continue;
            };
            if was.is_some_and(|was| (was.leader_epoch, &was.isr, &was.elr) == (now.leader_epoch, &now.isr, &now.elr)) {
                continue;
            }
            self.trace.note(format!("    {}-{index}: {now}", topic.name));
            let Some(was) = was else { continue };
            if let Some(leader) = now.leader.filter(|_| now.leader != was.leader) {
                self.announce(leader.into(), Event::BecameLeader);
            }
            for &joiner in now.isr.iter().filter(|member| !was.isr.contains(member)) {
                self.announce(joiner.into(), Event::JoinedIsr);
            }
            if let ([last], 2..) = (&now.isr[..], was.isr.len()) {
                self.announce((*last).into(), Event::LeftAlone);
            }
        }
    }
}
