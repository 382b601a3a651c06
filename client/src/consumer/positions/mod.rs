//! Where a consumer is in each of its partitions, and what it must ask to get further.
//!
//! ```text
//! New ── polled ──▶ Unknown ── nothing committed ──▶ Resetting
//!                      │ committed                    │     ▲ out of range
//!                      └────────────▶ Reading ◀───────┘     │
//!                                        └──────────────────┘
//! ```
//!
//! A partition that is being read has two cursors: `consumed`, past what the caller has been given, and `fetched`, past
//! what waits in the queue. Every question carries the partition's [`Stamp`], which changes whenever its place does, so
//! an answer that a seek or a rebalance has overtaken is dropped.
//!
//! Under a new leader the cursor is verified before anything more is fetched (KIP-320). Here, fetching from offset 4
//! would silently miss `x` and `y`. Asked where epoch 1 ends, the new leader says 2, and reading goes on from there:
//!
//! ```text
//! offset       0   1   2   3   4
//! old leader   a1  b1  c1  d1          all consumed
//! new leader   a1  b1  x2  y2  z2
//! ```

mod answers;
mod source;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use self::source::Source;
use super::fetched::{Cursor, Fetched};
use super::record::unreadable;
use super::{ConsumerConfig, ConsumerError, OffsetReset, Offsets, Record};
use crate::config::Backoff;
use crate::env::Random;
use crate::{Committed, Error, Metadata, TopicPartition};

pub(super) use answers::Answer;

/// How many of one broker's replies may wait for the caller: one being read, and the next.
const MAX_WAITING_REPLIES: usize = 2;
/// How often to look for a leader whose epoch is as late as a cursor's. After that the cursor's is taken to be from an
/// earlier topic of the same name.
const MAX_SEARCHES_FOR_EPOCH: u32 = 10;
/// A lease that ended before its first fetch would have nothing read at all.
const MIN_FOLLOWER_LEASE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp(u64);

impl Stamp {
    fn next(&mut self) -> Stamp {
        self.0 += 1;
        *self
    }
}

pub(super) struct Positions {
    tracks: BTreeMap<Arc<TopicPartition>, Track>,
    queue: VecDeque<Waiting>,
    /// The errands that are out. No two are the same.
    out: BTreeSet<Errand>,
    clock: Stamp,
    has_new: bool,
    /// Whether metadata should be fetched again.
    lacks_route: bool,
    reset: Option<OffsetReset>,
    /// How long a follower is read from before the leader is asked again.
    follower_lease: Duration,
    backoff: Backoff,
    random: Random,
}

#[derive(Default)]
struct Track {
    place: Place,
    stamp: Stamp,
    route: Option<Route>,
    source: Source,
    paused: bool,
    /// An error waits in the queue, and nothing more is asked until the caller has seen it.
    halted: bool,
    /// Fetching has run out of range, and waits for the caller to catch up before it resets.
    draining: bool,
    failures: u32,
    retry_at: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
enum Place {
    /// The caller may yet seek.
    #[default]
    New,
    Unknown,
    Resetting(OffsetReset),
    Reading {
        consumed: Cursor,
        fetched: Cursor,
        verified: bool,
    },
}

impl Place {
    fn at(cursor: Cursor) -> Place {
        Place::Reading { consumed: cursor, fetched: cursor, verified: cursor.epoch.is_none() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Route {
    pub topic_id: Uuid,
    pub leader: i32,
    pub leader_epoch: i32,
}

struct Waiting {
    partition: Arc<TopicPartition>,
    /// The broker that sent it, and which of its replies that was.
    reply: Option<(i32, Stamp)>,
    content: Result<Fetched, Error>,
}

/// A kind of request, and the broker that it goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Errand {
    Committed,
    Reset(i32),
    Verify(i32),
    Fetch(i32),
}

/// One partition's part in an errand. The errand's kind says which fields matter.
#[derive(Clone, Debug)]
pub(super) struct Question {
    pub partition: Arc<TopicPartition>,
    pub route: Route,
    pub cursor: Cursor,
    pub reset: OffsetReset,
    /// Whether a follower has just failed, so that the leader must serve the fetch itself.
    pub insists_on_leader: bool,
    /// Who is asked in the leader's place.
    follower: Option<i32>,
    stamp: Stamp,
}

impl Positions {
    pub fn new(config: &ConsumerConfig, random: Random) -> Positions {
        Positions {
            tracks: BTreeMap::new(),
            queue: VecDeque::new(),
            out: BTreeSet::new(),
            clock: Stamp::default(),
            has_new: false,
            lacks_route: false,
            reset: config.auto_offset_reset,
            follower_lease: config.client.metadata_max_age.max(MIN_FOLLOWER_LEASE),
            backoff: config.client.retry_backoff,
            random,
        }
    }

    pub fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.tracks.keys().map(Arc::as_ref)
    }

    /// Those that were assigned before keep their places.
    pub fn assign(&mut self, partitions: &BTreeSet<TopicPartition>) {
        self.tracks.retain(|partition, _| partitions.contains(partition));
        self.queue.retain(|waiting| partitions.contains(&waiting.partition));
        for partition in partitions {
            self.tracks.entry(Arc::new(partition.clone())).or_default();
        }
        self.has_new = true;
    }

    /// Begins to look for the places of new partitions. Returns whether there may be any.
    pub fn start(&mut self) -> bool {
        if self.has_new {
            for track in self.tracks.values_mut().filter(|track| matches!(track.place, Place::New)) {
                (track.place, track.stamp) = (Place::Unknown, self.clock.next());
            }
        }
        std::mem::take(&mut self.has_new)
    }

    pub fn seek(&mut self, partition: &TopicPartition, cursor: Cursor) -> Result<(), Error> {
        self.track(partition).map(drop).map(|()| self.relocate(partition, Place::at(cursor)))
    }

    pub fn reset(&mut self, partition: &TopicPartition, to: OffsetReset) -> Result<(), Error> {
        self.track(partition).map(drop).map(|()| self.relocate(partition, Place::Resetting(to)))
    }

    /// Has every place looked up again, as if its partition were new.
    pub fn forget_places(&mut self) {
        for partition in Vec::from_iter(self.tracks.keys().cloned()) {
            self.relocate(&partition, Place::New);
        }
        self.has_new = true;
    }

    /// What has been fetched for a paused partition is kept.
    pub fn set_paused(&mut self, partition: &TopicPartition, paused: bool) -> Result<(), Error> {
        self.track(partition).map(|track| track.paused = paused)
    }

    pub fn paused(&self) -> impl Iterator<Item = &TopicPartition> {
        self.tracks.iter().filter(|(_, track)| track.paused).map(|(partition, _)| partition.as_ref())
    }

    /// The offset of the next record that the caller will get. `None` while that is being found out.
    pub fn position(&mut self, partition: &TopicPartition) -> Result<Option<i64>, Error> {
        if let Place::Reading { consumed, .. } = self.track(partition)?.place {
            return Ok(Some(consumed.offset));
        }
        let waiting = self.queue.iter().position(|waiting| *waiting.partition == *partition);
        waiting.map_or(Ok(None), |index| Err(self.take_error(index)))
    }

    /// What to commit, if all that the caller was given has been dealt with.
    pub fn consumed(&self) -> Offsets {
        let consumed = self.tracks.iter().filter_map(|(partition, track)| {
            let Place::Reading { consumed, .. } = track.place else { return None };
            Some((
                TopicPartition::clone(partition),
                Committed { leader_epoch: consumed.epoch, ..consumed.offset.into() },
            ))
        });
        consumed.collect()
    }

    /// How much waits in the queue. When it falls, there may be room to fetch more.
    pub fn backlog(&self) -> usize {
        self.queue.len()
    }

    /// Up to `max` records, in the order of their arrival. An error is held back while there are records to return.
    pub fn take(&mut self, max: usize) -> Result<Vec<Record>, Error> {
        let (mut records, mut index) = (Vec::new(), 0);
        while let Some(Waiting { partition, content, .. }) = self.queue.get_mut(index).filter(|_| records.len() < max) {
            let track = self.tracks.get_mut(partition).expect("only assigned partitions have anything waiting");
            match (content, &mut track.place) {
                _ if track.paused => index += 1,
                (Ok(fetched), Place::Reading { consumed, .. }) => {
                    match fetched.read(partition, consumed, &mut records, max) {
                        Ok(()) if fetched.is_empty() => drop(self.queue.remove(index)),
                        Ok(()) => {}
                        Err(_) if !records.is_empty() => break,
                        Err(damage) => return Err(unreadable(partition, consumed.offset, damage)),
                    }
                }
                _ if records.is_empty() => return Err(self.take_error(index)),
                _ => break,
            }
        }
        Ok(records)
    }

    /// Follows partitions to their leaders.
    pub fn on_metadata(&mut self, metadata: &Metadata) {
        let mut moves = Vec::new();
        for (partition, track) in &mut self.tracks {
            let known = metadata.partition(partition).ok();
            known.iter().for_each(|(_, state)| track.source.keep_among(&state.in_sync));
            let route = known.and_then(|(topic, state)| {
                Some(Route { topic_id: topic.id, leader: state.leader?, leader_epoch: state.leader_epoch })
            });
            self.lacks_route |= route.is_none();
            // With no new leader to go to, the old one is as good a guess as any.
            let Some(route) = route.filter(|&route| track.route != Some(route)) else { continue };
            let (Some(old), Place::Reading { consumed, .. }) = (track.route.replace(route), track.place) else {
                continue;
            };
            let place = match self.reset {
                Some(reset) if old.topic_id != route.topic_id => Place::Resetting(reset),
                _ => Place::at(consumed),
            };
            moves.push((partition.clone(), place));
        }
        moves.into_iter().for_each(|(partition, place)| self.relocate(&partition, place));
    }

    /// Whether something has gone wrong, since the last call, that fresh metadata could put right.
    pub fn wants_metadata(&mut self) -> bool {
        std::mem::take(&mut self.lacks_route)
    }

    /// The errands to start now. Each must come back through [`Positions::on_answers`].
    pub fn plan(&mut self, now: Instant) -> BTreeMap<Errand, Vec<Question>> {
        let (mut errands, mut behind) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (partition, track) in &mut self.tracks {
            track.retry_at.take_if(|at| *at <= now);
            let Some(route) = track.route.filter(|_| !track.halted && track.retry_at.is_none()) else { continue };
            let (cursor, reset) = (Cursor { offset: 0, epoch: None }, OffsetReset::Latest);
            let question = Question {
                partition: partition.clone(),
                route,
                cursor,
                reset,
                insists_on_leader: false,
                follower: None,
                stamp: track.stamp,
            };
            let (errand, question) = match track.place {
                Place::New => continue,
                Place::Unknown => (Errand::Committed, question),
                Place::Resetting(reset) => (Errand::Reset(route.leader), Question { reset, ..question }),
                Place::Reading { verified: true, .. } if track.paused => continue,
                Place::Reading { consumed, fetched, .. } if track.draining && consumed != fetched => continue,
                Place::Reading { verified: true, fetched: cursor, .. } => {
                    track.source.expire(now);
                    let (follower, insists_on_leader) = (track.source.follower(), track.source.insists_on_leader());
                    let question = Question { cursor, follower, insists_on_leader, ..question };
                    (Errand::Fetch(follower.unwrap_or(route.leader)), question)
                }
                // A leader from before the cursor's epoch would take that epoch for lost.
                Place::Reading { consumed, .. } if consumed.epoch > Some(route.leader_epoch) => {
                    behind.push((partition.clone(), consumed, track.failures));
                    continue;
                }
                Place::Reading { consumed: cursor, .. } => {
                    (Errand::Verify(route.leader), Question { cursor, ..question })
                }
            };
            errands.entry(errand).or_default().push(question);
        }
        for (partition, cursor, searches) in behind {
            if searches >= MAX_SEARCHES_FOR_EPOCH {
                self.relocate(&partition, Place::at(Cursor { epoch: None, ..cursor }));
            }
            self.retry_later(&partition, now);
        }
        let lookups: BTreeSet<_> = errands.keys().chain(&self.out).copied().collect();
        errands.retain(|errand, _| match *errand {
            _ if self.out.contains(errand) => false,
            // A fetch may wait long for data, so it does not leave just before another partition is ready to join it.
            Errand::Fetch(broker) => {
                !lookups.contains(&Errand::Reset(broker))
                    && !lookups.contains(&Errand::Verify(broker))
                    && self.has_room(broker)
            }
            _ => true,
        });
        self.out.extend(errands.keys());
        errands
    }

    /// When [`Positions::plan`] may have more to do, if nothing else happens first.
    pub fn next_retry(&self) -> Option<Instant> {
        self.tracks.values().filter_map(|track| track.retry_at).min()
    }

    fn has_room(&self, broker: i32) -> bool {
        let live = self.queue.iter().filter(|waiting| !self.tracks[&waiting.partition].paused);
        let replies: BTreeSet<_> = live.filter_map(|waiting| waiting.reply).filter(|reply| reply.0 == broker).collect();
        replies.len() < MAX_WAITING_REPLIES
    }

    fn track(&mut self, partition: &TopicPartition) -> Result<&mut Track, Error> {
        self.tracks.get_mut(partition).ok_or_else(|| ConsumerError::NotAssigned(partition.clone()).into())
    }

    /// Forgets all that was fetched or asked from the old place.
    fn relocate(&mut self, partition: &TopicPartition, place: Place) {
        self.queue.retain(|waiting| *waiting.partition != *partition);
        if let Some(track) = self.tracks.get_mut(partition) {
            *track =
                Track { place, stamp: self.clock.next(), route: track.route, paused: track.paused, ..Track::default() };
        }
    }

    fn retry_later(&mut self, partition: &TopicPartition, now: Instant) {
        self.lacks_route = true;
        if let Some(track) = self.tracks.get_mut(partition) {
            track.failures = track.failures.saturating_add(1);
            track.retry_at = Some(now + self.backoff.after(track.failures, self.random.next()));
        }
    }

    /// The question that failed is then asked again, so the error comes back until its cause is gone.
    fn take_error(&mut self, index: usize) -> Error {
        let Some(Waiting { partition, content: Err(error), .. }) = self.queue.remove(index) else {
            unreachable!("records wait only for partitions that are being read");
        };
        self.tracks.entry(partition).or_default().halted = false;
        error
    }
}
