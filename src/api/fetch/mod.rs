//! Fetch: read committed records, and wait for more if there are too few.

mod rack;
mod reply;
mod session;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use logboom_raft::{Image, NodeId};
use logboom_storage::{AbortedIndex, Batch, Compression, Log, Offset, Read, ReadError};
use rack::Racks;
pub use session::FetchSessions;
use session::{Bounds, Found, Session, Wanted};
use tokio::time::{Instant, sleep_until};

use super::Context;
use super::codec::ReplyTo;
use super::partition::{Isolation, Source, confirm_leadership, read_failure};
use crate::replication::{Watcher, Watchers};
use crate::wire::Chunks;

const FIRST_WITH_ZSTD: i16 = 10;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

pub async fn handle(context: &Context, request: FetchRequest, to: ReplyTo) -> Result<Chunks> {
    let broker = &context.broker;
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64);
    let by_id = context.version >= FIRST_WITH_TOPIC_IDS;
    let mut session = match broker.fetch_sessions.open(&request, by_id, &broker.env.random) {
        Ok(session) => session,
        Err(error) => return reply::write(context, to, Err(error), &request, &[]),
    };
    let max_bytes = (request.max_bytes.max(0) as usize).min(broker.config.max_fetch_bytes);
    let min_bytes = (request.min_bytes.max(0) as usize).min(max_bytes.max(1));
    let mut fetch = Fetch {
        context,
        isolation: Isolation::new(request.isolation_level),
        racks: Racks::new(context, &request),
        min_bytes,
        max_bytes,
        bytes: 0,
        unfilled: 0,
        is_urgent: false,
        views: Vec::new(),
    };
    if fetch.racks.is_in_doubt() {
        session.queue_all();
    }

    let mut coordination = None;
    loop {
        session.queue_marked();
        let image = broker.image();
        while let Some(key) = session.next_to_visit() {
            if let Err(error) = fetch.visit(&image, &mut session, key).await {
                session.wanted[key].found = Some(Found { bounds: Err(error), ..Found::default() });
                fetch.is_urgent = true;
            }
        }
        if fetch.has_enough() || fetch.is_urgent || session.is_empty() || Instant::now() >= deadline {
            break;
        }
        // A view has no log to watch. It is looked at again on any change, and once after starting to listen.
        let is_listening = coordination.is_some() || fetch.views.is_empty();
        if is_listening {
            tokio::select! {
                biased;
                () = session.watcher.marked() => {}
                Some(()) = changed(&mut coordination) => {}
                () = sleep_until(deadline) => {}
            }
        } else {
            coordination = Some(broker.quorum.coordination_changes());
        }
        fetch.views.drain(..).for_each(|key| session.queue(key));
    }

    let news = session.conclude();
    let id = broker.fetch_sessions.keep(session);
    reply::write(context, to, Ok(id), &request, &news)
}

async fn changed(changes: &mut Option<tokio::sync::watch::Receiver<()>>) -> Option<()> {
    changes.as_mut()?.changed().await.ok()
}

struct Fetch<'a> {
    context: &'a Context,
    isolation: Isolation,
    racks: Racks<'a>,
    min_bytes: usize,
    max_bytes: usize,
    bytes: usize,
    /// The room left in partitions whose next batch does not fit it. Waiting would not fill that.
    unfilled: usize,
    /// A partition has failed, or is to be read elsewhere.
    is_urgent: bool,
    views: Vec<usize>,
}

/// One look at a partition, all of it taken under one lock.
struct Glimpse {
    bounds: Bounds,
    /// Up to here an offset is in range, though not yet readable.
    end: Offset,
    /// Whether there are records for this consumer, room or no room.
    has_more: bool,
    read: Option<Read>,
    aborted: Option<AbortedIndex>,
    preferred: Option<NodeId>,
}

impl Fetch<'_> {
    fn has_enough(&self) -> bool {
        self.bytes + self.unfilled >= self.min_bytes
    }

    /// Adds to what was found for one partition, and watches it for more.
    async fn visit(&mut self, image: &Image, session: &mut Session, key: usize) -> Result<(), ResponseError> {
        let broker = &self.context.broker;
        let wanted = &mut session.wanted[key];
        let source = Source::find(broker, wanted.topic.find(image), wanted.index)?;
        let mut confirmed = false;
        loop {
            let found = wanted.found.get_or_insert_default();
            let from = found.batches.last().map_or(wanted.offset, Batch::end_offset);
            let room = wanted.max_bytes.saturating_sub(found.bytes).min(self.max_bytes.saturating_sub(self.bytes));
            let Glimpse { bounds, end, has_more, read, aborted, preferred } =
                self.look(image, &source, wanted, (&session.watcher, key), from, room)?;

            // Being out of range makes a consumer skip or replay records, so a deposed leader must not say it.
            if let (true, false, Source::Log(replica)) = (from > end, confirmed, &source) {
                confirm_leadership(broker, replica).await?;
                confirmed = true;
                continue;
            }
            if from == wanted.offset && !(bounds.start..=end).contains(&from) {
                return Err(ResponseError::OffsetOutOfRange);
            }

            let batches = match read {
                None => Vec::new(),
                Some(Read::Ready(batches)) => batches,
                Some(Read::Disk(read)) => match read.await {
                    // If it was not just the cleaner that changed the log, the next look says so.
                    Err(ReadError::Changed) => continue,
                    read => read.map_err(read_failure)?,
                },
            };
            // Empty batches are not sent, so they count for no limit, and the search goes on past them.
            let bytes: usize = batches.iter().filter(|batch| !batch.is_empty()).map(Batch::size).sum();
            let is_stuck = batches.is_empty();
            let found = wanted.found.get_or_insert_default();
            found.bounds = Ok(bounds);
            found.preferred = preferred;
            self.is_urgent |= preferred.is_some();
            if let Some(aborted) = aborted {
                found.aborted.extend(aborted.among(&batches));
                found.aborted.sort_by_key(|transaction| transaction.marker);
                found.aborted.dedup();
            }
            found.batches.extend(batches);
            found.bytes += bytes;
            self.bytes += bytes;
            if is_stuck && has_more && !std::mem::replace(&mut found.is_full, true) {
                self.unfilled += room;
            }
            if is_stuck || bytes > 0 && self.has_enough() {
                return Ok(());
            }
        }
    }

    fn look(
        &mut self,
        image: &Image,
        source: &Source,
        wanted: &mut Wanted,
        (watcher, key): (&Arc<Watcher>, usize),
        from: Offset,
        room: usize,
    ) -> Result<Glimpse, ResponseError> {
        // The first batch of a reply ignores both limits, or a large one would stop its consumer for good.
        let is_first = self.bytes == 0;
        let has_room = room > 0 || is_first;
        let replica = match source {
            Source::Log(replica) => replica,
            Source::View(slot) => {
                self.views.push(key);
                let groups = &self.context.broker.groups;
                let has_more = (Offset(0)..groups.view_end(*slot)).contains(&from);
                let read = (has_more && has_room).then(|| Read::Ready(groups.view_read(*slot, from, room)));
                // Taken again, since the view may have moved on while it was read.
                let end = groups.view_end(*slot);
                let bounds = Bounds { start: Offset(0), last_stable: end, high_watermark: end };
                return Ok(Glimpse { bounds, end, has_more, read, aborted: None, preferred: None });
            }
        };
        let is_zstd = || replica.settings().is_some_and(|s| s.batches.compression == Some(Compression::Zstd));
        if self.context.version < FIRST_WITH_ZSTD && is_zstd() {
            return Err(ResponseError::UnsupportedCompressionType);
        }

        let glimpse = |log: &Log, preferred: Option<NodeId>| {
            let bounds =
                Bounds { start: log.visible_start(), last_stable: log.last_stable(), high_watermark: log.committed() };
            let until = self.isolation.end_of(log);
            let has_more = preferred.is_none() && (bounds.start..until).contains(&from);
            let read = (has_more && has_room).then(|| log.read(from, until, room, is_first));
            let aborted = (read.is_some() && self.isolation == Isolation::ReadCommitted).then(|| log.aborted());
            Glimpse { bounds, end: log.end().offset, has_more, read, aborted, preferred }
        };
        let mut watch = |watchers: &mut Watchers| {
            if !std::mem::replace(&mut wanted.watched, true) {
                watchers.add(watcher, key);
            }
        };
        let partition = wanted.topic.find(image)?.partition(wanted.index);
        if partition.is_some_and(|partition| self.racks.may_read_follower(partition)) {
            return replica.serve_as_follower(wanted.leader_epoch, |follower, log| {
                watch(follower.watchers());
                let glimpse = Some(glimpse(log, None)).filter(|it| (it.bounds.start..=it.end).contains(&from));
                glimpse.ok_or(ResponseError::NotLeaderOrFollower)
            })?;
        }
        replica.serve(wanted.leader_epoch, |leader, log| {
            watch(leader.watchers());
            // A reply that names a follower has no records.
            let may_leave = from == wanted.offset && from >= log.visible_start();
            glimpse(log, self.racks.preferred(image, leader, from).filter(|_| may_leave))
        })
    }
}
