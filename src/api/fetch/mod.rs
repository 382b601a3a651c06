//! Fetch: read committed records, and wait for more if there are too few.

mod reply;
mod session;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use logboom_raft::Image;
use logboom_storage::{Batch, Compression, Offset, Read};
pub use session::FetchSessions;
use session::{Bounds, Found, Session, Wanted};
use tokio::time::{Instant, sleep_until};

use super::Context;
use super::codec::ReplyTo;
use super::partition::{Source, confirm_leadership, read_failure};
use crate::replication::Watcher;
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
    let mut fetch = Fetch { context, min_bytes, max_bytes, bytes: 0, unfilled: 0, failed: false, views: Vec::new() };

    let mut coordination = None;
    loop {
        session.queue_marked();
        let image = broker.image();
        while let Some(key) = session.next_to_visit() {
            if let Err(error) = fetch.visit(&image, &mut session, key).await {
                session.wanted[key].found = Some(Found { bounds: Err(error), ..Found::default() });
                fetch.failed = true;
            }
        }
        if fetch.has_enough() || fetch.failed || session.is_empty() || Instant::now() >= deadline {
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
    min_bytes: usize,
    max_bytes: usize,
    bytes: usize,
    /// The room left in partitions whose next batch does not fit it. Waiting would not fill that.
    unfilled: usize,
    failed: bool,
    views: Vec<usize>,
}

/// One look at a partition.
struct Glimpse {
    bounds: Bounds,
    /// Up to here an offset is in range, though not yet readable.
    end: Offset,
    read: Option<Read>,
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
            let Glimpse { bounds, end, read } = self.look(&source, wanted, (&session.watcher, key), from, room)?;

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
                Some(Read::Disk(read)) => read.await.map_err(read_failure)?,
            };
            let bytes: usize = batches.iter().map(Batch::size).sum();
            let found = wanted.found.get_or_insert_default();
            found.bounds = Ok(bounds);
            found.batches.extend(batches);
            found.bytes += bytes;
            self.bytes += bytes;
            if bytes == 0 && bounds.holds(from) && !std::mem::replace(&mut found.is_full, true) {
                self.unfilled += room;
            }
            if bytes == 0 || self.has_enough() {
                return Ok(());
            }
        }
    }

    fn look(
        &mut self,
        source: &Source,
        wanted: &mut Wanted,
        (watcher, key): (&Arc<Watcher>, usize),
        from: Offset,
        room: usize,
    ) -> Result<Glimpse, ResponseError> {
        // The first batch of a reply ignores both limits, or a large one would stop its consumer for good.
        let is_first = self.bytes == 0;
        let is_readable = |bounds: Bounds| bounds.holds(from) && (room > 0 || is_first);
        match source {
            Source::Log(replica) => {
                let is_zstd = || replica.settings().is_some_and(|s| s.batches.compression == Some(Compression::Zstd));
                if self.context.version < FIRST_WITH_ZSTD && is_zstd() {
                    return Err(ResponseError::UnsupportedCompressionType);
                }
                replica.serve(wanted.leader_epoch, |leader, log| {
                    if !std::mem::replace(&mut wanted.watched, true) {
                        leader.watch(watcher, key);
                    }
                    let bounds = Bounds { start: log.visible_start(), high_watermark: log.committed() };
                    let read = is_readable(bounds).then(|| log.read(from, log.committed(), room, is_first));
                    Glimpse { bounds, end: log.end().offset, read }
                })
            }
            Source::View(slot) => {
                self.views.push(key);
                let groups = &self.context.broker.groups;
                let bounds = || Bounds { start: Offset(0), high_watermark: groups.view_end(*slot) };
                let read = is_readable(bounds()).then(|| Read::Ready(groups.view_read(*slot, from, room)));
                // Taken again, since the view may have moved on while it was read.
                let bounds = bounds();
                Ok(Glimpse { bounds, end: bounds.high_watermark, read })
            }
        }
    }
}
