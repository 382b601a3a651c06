//! The changes that a group has made in memory and not yet stored.
//!
//! One event's facts are a *revision*. Revisions are stored whole and in order, so what is stored is always a state
//! that the group has been in. One write is under way at a time, and the revisions that gather behind it share the
//! next. A write that fails is made again: facts can be replayed twice, but none may be missing.

use std::collections::VecDeque;

use kafka_protocol::ResponseError;
use logboom_raft::coordination::Fact;
use logboom_storage::codec;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::groups::STORE_RETRY;

/// A write takes no more revisions once it has this much.
const MAX_WRITE_BYTES: usize = 1 << 20;
/// While this much waits, nobody joins.
const MAX_UNSTORED_BYTES: usize = 64 << 20;

/// Counts from when the group was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(usize);

pub struct Unstored {
    /// Whether the facts replace all that is stored of the group's members.
    pub afresh: bool,
    pub facts: Vec<Fact>,
}

/// Tells when a revision is stored.
pub struct Receipt {
    revision: Revision,
    stored: watch::Receiver<Revision>,
}

impl Receipt {
    pub async fn wait(mut self) -> Result<(), ResponseError> {
        // The journal is dropped unfinished only along with its slot.
        self.stored.wait_for(|stored| *stored >= self.revision).await.map(drop).or(Err(ResponseError::NotCoordinator))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Write {
    None,
    Underway { revisions: usize },
    RetryAt(Instant),
}

pub struct Journal {
    afresh: bool,
    stored: watch::Sender<Revision>,
    /// The revisions after the stored one, each with its size.
    queue: VecDeque<(Vec<Fact>, usize)>,
    /// The facts of the event in hand.
    open: Vec<Fact>,
    write: Write,
}

impl Journal {
    pub fn new(afresh: bool) -> Journal {
        let (stored, queue, open) = Default::default();
        Journal { afresh, stored, queue, open, write: Write::None }
    }

    pub fn record(&mut self, fact: Fact) -> Revision {
        self.open.push(fact);
        self.latest()
    }

    fn latest(&self) -> Revision {
        Revision(self.stored.borrow().0 + self.queue.len() + usize::from(!self.open.is_empty()))
    }

    /// For `revision`, or else for the latest. There is none if that is stored.
    pub fn receipt(&self, revision: Option<Revision>) -> Option<Receipt> {
        let revision = revision.unwrap_or_else(|| self.latest());
        let is_stored = revision <= *self.stored.borrow();
        (!is_stored).then(|| Receipt { revision, stored: self.stored.subscribe() })
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.open.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.queue.iter().map(|(_, bytes)| bytes).sum::<usize>() >= MAX_UNSTORED_BYTES
    }

    pub fn open_bytes(&self) -> usize {
        codec::encode(&self.open).len()
    }

    pub fn take_unstored(&mut self) -> Option<Unstored> {
        if !self.open.is_empty() {
            let bytes = self.open_bytes();
            self.queue.push_back((std::mem::take(&mut self.open), bytes));
        }
        if self.write != Write::None || self.queue.is_empty() {
            return None;
        }
        let (mut facts, mut revisions, mut total) = (Vec::new(), 0, 0);
        while let Some((revision, bytes)) = self.queue.get(revisions).filter(|_| total < MAX_WRITE_BYTES) {
            facts.extend_from_slice(revision);
            (revisions, total) = (revisions + 1, total + bytes);
        }
        self.write = Write::Underway { revisions };
        Some(Unstored { afresh: self.afresh, facts })
    }

    pub fn stored(&mut self, now: Instant, succeeded: bool) {
        let Write::Underway { revisions } = self.write else { return };
        if succeeded {
            self.queue.drain(..revisions);
            self.stored.send_modify(|stored| stored.0 += revisions);
            (self.afresh, self.write) = (false, Write::None);
        } else {
            self.write = Write::RetryAt(now + STORE_RETRY);
        }
    }

    pub fn retry_time(&self) -> Option<Instant> {
        if let Write::RetryAt(time) = self.write { Some(time) } else { None }
    }

    pub fn expire(&mut self, now: Instant) {
        if self.retry_time().is_some_and(|time| time <= now) {
            self.write = Write::None;
        }
    }
}
