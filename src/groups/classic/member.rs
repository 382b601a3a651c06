//! One member of a group: what it offers, what it holds, and what it waits for.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use logboom_raft::coordination::{GenerationMember, MemberProfile};
use tokio::time::Instant;

use super::{Joined, Protocol, Reply, Synced, answer};

pub struct Member {
    pub profile: MemberProfile,
    /// In the member's order of preference.
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    /// The member id that this static member had before it restarted.
    pub former_id: Option<Arc<str>>,
    pub joining: Option<Reply<Joined>>,
    pub syncing: Option<Reply<Synced>>,
    /// Heartbeats alone do not keep a member that never collects its assignment.
    pub sync_deadline: Option<Instant>,
    pub session_deadline: Instant,
}

impl Member {
    pub fn new(profile: MemberProfile, protocols: Vec<Protocol>, now: Instant) -> Member {
        Member {
            session_deadline: now + profile.session_timeout,
            profile,
            protocols,
            assignment: Bytes::new(),
            former_id: None,
            joining: None,
            syncing: None,
            sync_deadline: None,
        }
    }

    /// Only the chosen protocol was stored. The member offers the others again when it next joins.
    pub fn restore(stored: &GenerationMember, protocol: &Arc<str>, now: Instant) -> Member {
        let protocols = vec![Protocol { name: protocol.clone(), metadata: stored.subscription.clone() }];
        Member { assignment: stored.assignment.clone(), ..Member::new(stored.profile.clone(), protocols, now) }
    }

    pub fn describe(&self, id: &Arc<str>, protocol: Option<&str>) -> GenerationMember {
        GenerationMember {
            id: id.clone(),
            profile: self.profile.clone(),
            subscription: protocol.and_then(|name| self.metadata_for(name)).cloned().unwrap_or_default(),
            assignment: self.assignment.clone(),
        }
    }

    pub fn metadata_for(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|offered| &*offered.name == protocol).map(|offered| &offered.metadata)
    }

    pub fn is_instance(&self, instance: &str) -> bool {
        self.profile.instance_id.as_deref() == Some(instance)
    }

    pub fn has_joined(&self) -> bool {
        self.joining.is_some()
    }

    /// Whether a request is parked, and its connection still open.
    pub fn is_waiting(&self) -> bool {
        self.joining.as_ref().is_some_and(|reply| !reply.is_closed())
            || self.syncing.as_ref().is_some_and(|reply| !reply.is_closed())
    }

    pub fn renew_session(&mut self, now: Instant) {
        self.session_deadline = now + self.profile.session_timeout;
    }

    /// When the member is removed unless it acts.
    pub fn deadline(&self) -> Instant {
        self.sync_deadline.map_or(self.session_deadline, |sync| sync.min(self.session_deadline))
    }

    pub fn refuse_parked(&mut self, error: ResponseError) {
        answer(self.joining.take(), Err(error));
        answer(self.syncing.take(), Err(error));
    }
}
