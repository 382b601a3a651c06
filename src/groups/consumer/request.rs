//! A heartbeat, and what makes one well formed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use logboom_raft::coordination::{ConsumerProfile, PartitionSet, Subscription};

use super::ConsumerConfig;
use crate::groups::{Identity, MAX_RECORD_BYTES, MAX_STRING_BYTES, Refusal};

/// The member epoch that asks to join. Epoch -1 leaves.
pub(super) const JOIN: i32 = 0;
/// The member epoch by which a static member stops and keeps its place.
pub(super) const PAUSE: i32 = -2;

/// A ConsumerGroupHeartbeat request. It leaves out what has not changed since the last.
pub struct Heartbeat<'a> {
    pub from: Identity<'a>,
    pub epoch: i32,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub rack: Option<&'a str>,
    pub rebalance_timeout: Option<Duration>,
    pub names: Option<BTreeSet<Arc<str>>>,
    pub pattern: Option<&'a str>,
    pub assignor: Option<&'a str>,
    /// What the member reads, which is nothing when it joins.
    pub owned: Option<PartitionSet>,
}

impl Heartbeat<'_> {
    pub fn is_join(&self) -> bool {
        self.epoch == JOIN
    }

    /// A member says everything when it joins and after an error, and is then told everything.
    pub(super) fn is_full(&self) -> bool {
        self.rebalance_timeout.is_some() && self.subscribes() && self.owned.is_some()
    }

    pub(super) fn subscribes(&self) -> bool {
        self.names.is_some() || self.pattern.is_some()
    }

    pub fn check(&self, group: &str, config: &ConsumerConfig) -> Result<(), Refusal> {
        let invalid = |why: String| Err(Refusal::new(ResponseError::InvalidRequest, why));
        let Identity { member_id, instance_id } = self.from;
        let ids = [("member", Some(member_id)), ("group", Some(group)), ("instance", instance_id), ("rack", self.rack)];
        for (what, id) in ids {
            if id.is_some_and(|id| id.trim().is_empty() || id.len() > MAX_STRING_BYTES) {
                return invalid(format!("The {what} id must not be blank, or longer than {MAX_STRING_BYTES} bytes."));
            }
        }
        if self.is_join() && !self.is_full() {
            return invalid("A join needs a rebalance timeout, a subscription and an empty list of partitions.".into());
        }
        if self.epoch == PAUSE && instance_id.is_none() {
            return invalid(format!("Member epoch {PAUSE} needs an instance id."));
        }
        if self.epoch < PAUSE {
            return invalid(format!("{} is not a member epoch.", self.epoch));
        }
        if self.names.iter().flatten().map(|name| name.len()).sum::<usize>() > MAX_RECORD_BYTES {
            return invalid(format!("A subscription's names may have {MAX_RECORD_BYTES} bytes. Use a pattern."));
        }
        let offered = || config.assignors.iter().map(ToString::to_string);
        if self.assignor.is_some_and(|asked| !offered().any(|name| name == asked)) {
            let why = format!("The assignor must be one of: {}.", offered().collect::<Vec<_>>().join(", "));
            return Err(Refusal::new(ResponseError::UnsupportedAssignor, why));
        }
        Ok(())
    }

    /// The profile that this request makes of an earlier one.
    pub(super) fn amend(&self, old: &ConsumerProfile) -> ConsumerProfile {
        let or_old = |new: Option<&str>, old: &Option<Arc<str>>| new.map(Arc::from).or_else(|| old.clone());
        let subscription = self.subscribes().then(|| Subscription {
            names: self.names.as_ref().unwrap_or(&old.subscription.names).clone(),
            pattern: self.pattern.unwrap_or(&old.subscription.pattern).into(),
        });
        ConsumerProfile {
            instance_id: or_old(self.from.instance_id, &old.instance_id),
            rack: or_old(self.rack, &old.rack),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            rebalance_timeout: self.rebalance_timeout.unwrap_or(old.rebalance_timeout),
            subscription: subscription.map_or_else(|| old.subscription.clone(), Arc::new),
            assignor: or_old(self.assignor, &old.assignor),
            classic: None,
        }
    }
}
