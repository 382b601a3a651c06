//! Fetch sessions (KIP-227): the broker remembers what a consumer wants, so each request and reply holds only what
//! changed. A session also remembers which partitions are quiet, and a fetch does not look at those at all.
//!
//! A request without a session gets one that lasts only as long as it does.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use logboom_client::env::Random;
use logboom_raft::NodeId;
use logboom_storage::{Batch, LeaderEpoch, Offset, Transaction};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use crate::api::partition::{TopicKey, epoch};
use crate::api::text;
use crate::replication::Watcher;

const NO_SESSION: i32 = 0;
const FIRST_EPOCH: i32 = 0;
const FINAL_EPOCH: i32 = -1;
/// A session that is unused for this long gives way to a new one, if the cache is full.
const MIN_IDLE_TO_EVICT: Duration = Duration::from_secs(120);
/// In all sessions together. A session that does not fit is served, but not kept.
const MAX_PARTITIONS: usize = 1_000_000;

pub struct FetchSessions {
    capacity: usize,
    /// A session is taken out while its request runs, and is lost if that is abandoned.
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    sessions: BTreeMap<i32, (Instant, Session)>,
    partitions: usize,
}

#[derive(Default)]
pub struct Session {
    id: i32,
    next_epoch: i32,
    by_id: bool,
    /// A partition keeps its place here, its key, for the life of the session.
    pub wanted: Vec<Wanted>,
    keys: FxHashMap<(TopicKey, i32), usize>,
    queue: VecDeque<usize>,
    visited: Vec<usize>,
    pub watcher: Arc<Watcher>,
}

pub struct Wanted {
    pub topic: TopicKey,
    pub index: i32,
    pub offset: Offset,
    pub max_bytes: usize,
    pub leader_epoch: Option<LeaderEpoch>,
    /// What the request under way has found.
    pub found: Option<Found>,
    /// Whether the replica will tell the session's watcher of the next change.
    pub watched: bool,
    reported: Option<Bounds>,
    queued: bool,
    forgotten: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Bounds {
    pub start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
}

pub struct Found {
    pub bounds: Result<Bounds, ResponseError>,
    pub batches: Vec<Batch>,
    pub bytes: usize,
    /// Those that `batches` have a part of, in the order of their markers, for a consumer that reads committed.
    pub aborted: Vec<Transaction>,
    /// The follower that the consumer should turn to.
    pub preferred: Option<NodeId>,
    /// There are more records, and no room for them.
    pub is_full: bool,
}

/// One partition of a reply.
pub struct News {
    pub topic: TopicKey,
    pub index: i32,
    pub found: Found,
}

impl Found {
    /// kafka-go misreads two in a row. If there is nothing else, the last lets the consumer move on.
    fn drop_empty_batches(&mut self) {
        let last = self.batches.extract_if(.., |batch| batch.is_empty()).last();
        if self.batches.is_empty() {
            self.bytes = last.as_ref().map_or(0, Batch::size);
            self.batches.extend(last);
        }
    }
}

impl Default for Found {
    fn default() -> Found {
        Found {
            bounds: Ok(Bounds::default()),
            batches: Vec::new(),
            bytes: 0,
            aborted: Vec::new(),
            preferred: None,
            is_full: false,
        }
    }
}

impl FetchSessions {
    pub fn new(capacity: usize) -> FetchSessions {
        FetchSessions { capacity, idle: Mutex::default() }
    }

    /// The request's session, with its changes applied.
    pub(super) fn open(&self, request: &FetchRequest, by_id: bool, random: &Random) -> Result<Session, ResponseError> {
        let mut session = match (request.session_epoch, self.take(request.session_id)) {
            (FINAL_EPOCH, _) => Session::default(),
            (FIRST_EPOCH, _) => Session { id: (random.next::<i32>() & i32::MAX).max(1), by_id, ..Session::default() },
            (_, None) => return Err(ResponseError::FetchSessionIdNotFound),
            (epoch, Some(session)) if epoch != session.next_epoch || by_id != session.by_id => {
                let wrong_epoch = epoch != session.next_epoch;
                self.keep(session);
                return Err(if wrong_epoch {
                    ResponseError::InvalidFetchSessionEpoch
                } else {
                    ResponseError::FetchSessionTopicIdError
                });
            }
            (_, Some(session)) => session,
        };
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        session.update(request, by_id);
        Ok(session)
    }

    fn take(&self, id: i32) -> Option<Session> {
        let mut idle = (id != NO_SESSION).then(|| self.idle.lock())?;
        let (_, session) = idle.sessions.remove(&id)?;
        idle.partitions -= session.wanted.len();
        Some(session)
    }

    /// Returns the id that the client should use next, which is none if there is no room.
    pub(super) fn keep(&self, session: Session) -> i32 {
        let (id, now, is_new) = (session.id, Instant::now(), session.next_epoch == 1);
        // As in Kafka, a session ends when its last partition is forgotten.
        if id == NO_SESSION || (!is_new && session.is_empty()) {
            return NO_SESSION;
        }
        let fits = |idle: &Idle| {
            idle.partitions + session.wanted.len() <= MAX_PARTITIONS && (!is_new || idle.sessions.len() < self.capacity)
        };
        let mut idle = self.idle.lock();
        if !fits(&idle) {
            idle.sessions.retain(|_, (used, _)| now < *used + MIN_IDLE_TO_EVICT);
            idle.partitions = idle.sessions.values().map(|(_, session)| session.wanted.len()).sum();
        }
        if !fits(&idle) || idle.sessions.contains_key(&id) {
            return NO_SESSION;
        }
        idle.partitions += session.wanted.len();
        idle.sessions.insert(id, (now, session));
        id
    }
}

impl Session {
    fn update(&mut self, request: &FetchRequest, by_id: bool) {
        for topic in &request.topics {
            // A slice of the request would keep all of it in memory for as long as the session.
            let name = TopicKey::new(by_id, &text(topic.topic.as_str()), topic.topic_id);
            for partition in &topic.partitions {
                let key = *self.keys.entry((name.clone(), partition.partition)).or_insert(self.wanted.len());
                if key == self.wanted.len() {
                    self.wanted.push(Wanted::new(name.clone(), partition.partition));
                }
                let wanted = &mut self.wanted[key];
                wanted.offset = Offset(partition.fetch_offset);
                wanted.max_bytes = partition.partition_max_bytes.max(0) as usize;
                // Only here does Kafka take any negative epoch for none.
                wanted.leader_epoch = epoch(partition.current_leader_epoch.max(-1));
                wanted.forgotten = false;
                self.queue(key);
            }
        }
        // A full fetch names all that it wants, and has nothing to forget.
        let is_incremental = !matches!(request.session_epoch, FIRST_EPOCH | FINAL_EPOCH);
        for topic in request.forgotten_topics_data.iter().filter(|_| is_incremental) {
            let name = TopicKey::new(by_id, &topic.topic, topic.topic_id);
            for &index in &topic.partitions {
                if let Some(&key) = self.keys.get(&(name.clone(), index)) {
                    (self.wanted[key].forgotten, self.wanted[key].reported) = (true, None);
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.wanted.iter().all(|wanted| wanted.forgotten)
    }

    pub fn queue(&mut self, key: usize) {
        if !std::mem::replace(&mut self.wanted[key].queued, true) {
            self.queue.push_back(key);
        }
    }

    pub fn queue_all(&mut self) {
        (0..self.wanted.len()).for_each(|key| self.queue(key));
    }

    /// Queues the partitions whose replicas have had news since they were last visited.
    pub fn queue_marked(&mut self) {
        for key in self.watcher.take_marked() {
            self.wanted[key].watched = false;
            self.queue(key);
        }
    }

    pub fn next_to_visit(&mut self) -> Option<usize> {
        loop {
            let key = self.queue.pop_front()?;
            let wanted = &mut self.wanted[key];
            wanted.queued = false;
            if !wanted.forgotten {
                if wanted.found.is_none() {
                    self.visited.push(key);
                }
                return Some(key);
            }
        }
    }

    /// Ends a request with what its client has not been told. Partitions that may have more are queued for the next:
    /// first those that this reply had no room for, so that none is starved.
    pub fn conclude(&mut self) -> Vec<News> {
        let (mut news, mut served) = (Vec::new(), Vec::new());
        for key in std::mem::take(&mut self.visited) {
            let wanted = &mut self.wanted[key];
            let mut found = wanted.found.take().unwrap_or_default();
            found.drop_empty_batches();
            let (has_records, bounds) = (!found.batches.is_empty(), found.bounds.ok());
            let is_settled = bounds.is_some() && found.preferred.is_none();
            let is_quiet =
                wanted.watched && is_settled && bounds.is_some_and(|bounds| wanted.offset >= bounds.high_watermark);
            if std::mem::replace(&mut wanted.reported, bounds) != bounds || !is_settled || has_records {
                news.push(News { topic: wanted.topic.clone(), index: wanted.index, found });
            }
            match (has_records, is_quiet) {
                (true, _) => served.push(key),
                (false, false) => self.queue(key),
                (false, true) => {}
            }
        }
        served.into_iter().for_each(|key| self.queue(key));
        news
    }
}

impl Wanted {
    fn new(topic: TopicKey, index: i32) -> Wanted {
        Wanted {
            topic,
            index,
            offset: Offset(0),
            max_bytes: 0,
            leader_epoch: None,
            found: None,
            watched: false,
            reported: None,
            queued: false,
            forgotten: false,
        }
    }
}
