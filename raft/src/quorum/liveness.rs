//! Who is alive, as one voter sees it. Every voter keeps this, so a new controller can act at once.
//!
//! None of it is in the log: only its verdicts are, as requests to fence and unfence brokers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Tuning;
use super::types::Member;
use crate::cluster::{FenceReason, Request};
use crate::{BrokerEpoch, Image, NodeId};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub member: Member,
    pub broker_epoch: Option<BrokerEpoch>,
    /// The number of entries that the sender has replayed.
    pub applied_end: u64,
}

/// A point in the observer's life, by its clock and by its log.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub at: Instant,
    pub applied_end: u64,
}

pub struct Liveness {
    heartbeat_interval: Duration,
    silence_timeout: Duration,
    last_event: Instant,
    contacts: BTreeMap<NodeId, Contact>,
    sessions: BTreeMap<NodeId, Session>,
}

/// The last that was heard of a node.
#[derive(Clone, Copy)]
pub struct Contact {
    pub member: Member,
    pub heard: Instant,
    /// When it last had replayed all that the observer had on asking.
    pub caught_up: Option<Instant>,
    gone: bool,
}

/// One registration of a broker, from when it was made, fenced or unfenced.
struct Session {
    epoch: BrokerEpoch,
    fenced: bool,
    began: Moment,
    silent_for: Duration,
    gone: bool,
    /// Its last heartbeat came from a current image, so it knows whether it is fenced.
    current: bool,
}

impl Liveness {
    pub fn new(tuning: &Tuning, now: Instant) -> Liveness {
        Liveness {
            heartbeat_interval: tuning.heartbeat_interval,
            silence_timeout: tuning.silence_timeout,
            last_event: now,
            contacts: BTreeMap::new(),
            sessions: BTreeMap::new(),
        }
    }

    /// Lets time pass and follows the image. Call it before each event; the observer's own heartbeats set the pace.
    pub fn advance(&mut self, now: Moment, image: &Image, voters: &BTreeSet<NodeId>) {
        // An observer that was paused or cut off has heard nobody, itself included, and that is no one else's fault.
        let in_touch = voters.iter().filter(|&&voter| self.heard_within(voter, 2 * self.heartbeat_interval, now.at));
        let counted = if in_touch.count() > voters.len() / 2 { now.at - self.last_event } else { Duration::ZERO };
        self.last_event = now.at;

        self.sessions.retain(|node, session| {
            session.silent_for += counted;
            session.matches(image, *node)
        });
        for (&node, broker) in &image.brokers {
            self.sessions.entry(node).or_insert(Session {
                epoch: broker.epoch,
                fenced: broker.fenced,
                began: now,
                silent_for: Duration::ZERO,
                gone: false,
                current: false,
            });
        }
    }

    /// A node answered the poll that was sent at `asked`.
    pub fn heard(&mut self, heartbeat: Heartbeat, asked: Moment) {
        let Heartbeat { member, broker_epoch, applied_end } = heartbeat;
        let now = self.last_event;
        let is_caught_up = applied_end >= asked.applied_end;
        let caught_up = if is_caught_up { Some(now) } else { self.contact(member).and_then(|known| known.caught_up) };
        self.contacts.insert(member.node, Contact { member, heard: now, caught_up, gone: false });

        if let Some(session) = self.sessions.get_mut(&member.node).filter(|it| Some(it.epoch) == broker_epoch) {
            session.silent_for = Duration::ZERO;
            session.gone = false;
            session.current = is_caught_up && applied_end >= session.began.applied_end;
        }
    }

    /// Nothing listened at a node's address when a poll was sent at `asked`.
    pub fn gone(&mut self, node: NodeId, asked: Moment) {
        if let Some(contact) = self.contacts.get_mut(&node) {
            contact.gone = true;
        }
        // A refusal from before the session began was its predecessor's.
        if let Some(session) = self.sessions.get_mut(&node).filter(|session| asked.at >= session.began.at) {
            session.gone = true;
        }
    }

    /// What the controller should change in `image`.
    pub fn verdicts(&self, image: &Image) -> Vec<Request> {
        let sessions = self.sessions.iter().filter(|(node, session)| session.matches(image, **node));
        let verdict = |(&broker, session): (&NodeId, &Session)| {
            let epoch = session.epoch;
            let silent = session.silent_for >= self.silence_timeout;
            let failure = session.gone.then_some(FenceReason::Refused).or(silent.then_some(FenceReason::Silent));
            match (failure, session.fenced) {
                (Some(reason), false) => Some(Request::Fence { broker, epoch, reason }),
                (None, true) if session.current => Some(Request::Unfence { broker, epoch }),
                _ => None,
            }
        };
        sessions.filter_map(verdict).collect()
    }

    pub fn contact(&self, member: Member) -> Option<Contact> {
        self.contacts.get(&member.node).copied().filter(|contact| contact.member == member)
    }

    pub fn is_alive(&self, member: Member, now: Instant) -> bool {
        self.contact(member).is_some_and(|contact| !contact.gone && now - contact.heard < self.silence_timeout)
    }

    pub fn is_caught_up(&self, member: Member, now: Instant) -> bool {
        self.is_alive(member, now) && self.contact(member).is_some_and(|it| it.caught_up == Some(it.heard))
    }

    fn heard_within(&self, node: NodeId, span: Duration, now: Instant) -> bool {
        self.contacts.get(&node).is_some_and(|contact| now - contact.heard <= span)
    }
}

impl Session {
    fn matches(&self, image: &Image, node: NodeId) -> bool {
        image.brokers.get(&node).is_some_and(|broker| (broker.epoch, broker.fenced) == (self.epoch, self.fenced))
    }
}
