//! Reading a log by offset and by time: its tail from the cache, the rest on a reader worker.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::{Epochs, Log, Shared};
use crate::disk::Disk;
use crate::segment::{self, Segment, SegmentReader};
use crate::{Batch, LeaderEpoch, Offset, ReadError, Timestamp};

/// Finding a record by time usually takes a batch or two past an index entry.
const SEARCH_BYTES: usize = 16 << 10;
/// A read that meets a swap fails once that is over, so that its caller can try again at once.
const SWAP_POLL: Duration = Duration::from_millis(1);

/// Await it outside the log's lock. It does nothing until then.
pub type PendingRead = BoxFuture<'static, Result<Vec<Batch>, ReadError>>;

pub enum Read {
    Ready(Vec<Batch>),
    Disk(PendingRead),
}

/// The record that a search by time found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

type Search = Result<Option<Found>, ReadError>;

impl Log {
    /// Reads whole batches that end by `until`, from the one that holds `from`. It may stop short of `max_bytes`, and
    /// exceeds it only to return `at_least_one`. A filler is cut to begin at `from`, so that it continues any log that
    /// ends there.
    pub fn read(&self, from: Offset, until: Offset, max_bytes: usize, at_least_one: bool) -> Read {
        let until = until.min(self.summary.end);
        if from >= until {
            return Read::Ready(Vec::new());
        }
        let view = self.shared.view.lock();
        let cached_from = view.cache.front().map_or(until, Batch::base_offset);
        if from < cached_from.max(self.summary.start) {
            drop(view);
            return Read::Disk(self.on_disk(from..until.min(cached_from), move |files| async move {
                files.read(max_bytes, at_least_one).await
            }));
        }
        let (mut batches, mut size) = (Vec::new(), 0);
        for batch in view.cache.range(view.cache.partition_point(|batch| batch.end_offset() <= from)..) {
            size += batch.size();
            if batch.end_offset() > until || (size > max_bytes && !(at_least_one && batches.is_empty())) {
                break;
            }
            batches.push(batch.clone().within(from..until));
        }
        Read::Ready(batches)
    }

    /// The first record below `until` whose timestamp is `time` or later.
    pub fn find_time(&self, time: Timestamp, until: Offset) -> BoxFuture<'static, Search> {
        let (on_disk, cached) = self.split_search(until);
        self.on_disk(on_disk, move |files| async move { files.find_time(time, &cached).await })
    }

    /// The first record below `until` that has the greatest timestamp.
    pub fn find_max_time(&self, until: Offset) -> BoxFuture<'static, Search> {
        let (on_disk, cached) = self.split_search(until);
        self.on_disk(on_disk, |files| async move {
            let newest = cached.iter().map(|it| files.max_time_in(it)).fold(files.max_time().await?, Timestamp::max);
            files.find_time(newest.max(Timestamp(0)), &cached).await
        })
    }

    /// Divides a search into the offsets that are only on disk, and the cached batches that could hold the answer:
    /// those that are newer than all before them.
    fn split_search(&self, until: Offset) -> (Range<Offset>, Vec<Batch>) {
        let (start, until) = (self.visible_start(), until.min(self.summary.end));
        let cache = &self.shared.view.lock().cache;
        let mut newest = Timestamp::NONE;
        let candidates = cache.iter().filter(|batch| {
            let newer = batch.end_offset() > start && batch.end_offset() <= until && batch.max_timestamp() > newest;
            if newer && batch.base_offset() >= start {
                newest = batch.max_timestamp();
            }
            newer
        });
        (start..cache.front().map_or(until, Batch::base_offset).min(until), candidates.cloned().collect())
    }

    /// Runs a job on a reader. Its result, good or bad, counts only if the log has not changed under it. A
    /// segment that fails it becomes a suspect.
    fn on_disk<T: Send + 'static, F: Future<Output = Result<T, ReadError>> + Send + 'static>(
        &self,
        offsets: Range<Offset>,
        job: impl FnOnce(Files) -> F,
    ) -> BoxFuture<'static, Result<T, ReadError>> {
        let (store, shared, from) = (self.store.clone(), self.shared.clone(), offsets.start);
        let (cuts, swaps) = {
            let view = shared.view.lock();
            (view.cuts_requested, view.swaps)
        };
        let job =
            job(Files { disk: store.disk(), shared: shared.clone(), epochs: self.summary.epochs.clone(), offsets });
        Box::pin(async move {
            let result = store.run_read(job).await?;
            while shared.view.lock().swapping {
                tokio::time::sleep(SWAP_POLL).await;
            }
            let view = shared.view.lock();
            let failed_at = match result {
                _ if !view.still_holds(from, cuts) || view.swapping || view.swaps != swaps => {
                    return Err(ReadError::Changed);
                }
                Err(ReadError::Damaged { offset, .. }) => offset,
                Err(ReadError::Io(_)) => from,
                _ => return result,
            };
            if let Some(segment) = segment::from_offset(&view.segments, failed_at).first() {
                store.suspects().add(shared.id, segment.base);
            }
            result
        })
    }
}

/// A range of a log, all of which is in segment files.
struct Files {
    disk: Arc<dyn Disk>,
    shared: Arc<Shared>,
    epochs: Epochs,
    offsets: Range<Offset>,
}

impl Files {
    async fn read(&self, max_bytes: usize, at_least_one: bool) -> Result<Vec<Batch>, ReadError> {
        let first = segment::from_offset(&self.shared.view.lock().segments, self.offsets.start).first().copied();
        let mut reader = self.open(first.ok_or(ReadError::Changed)?).await?;
        let mut batches = reader.read(self.offsets.clone(), max_bytes, at_least_one).await?;
        match batches.iter().position(|batch| !self.epochs.holds(batch)) {
            Some(0) => return Err(reader.damaged(batches[0].base_offset())),
            Some(good) => batches.truncate(good),
            None => {}
        }
        Ok(batches.into_iter().map(|batch| batch.within(self.offsets.clone())).collect())
    }

    async fn find_time(&self, time: Timestamp, cached: &[Batch]) -> Search {
        for segment in self.segments().into_iter().filter(|segment| segment.newest.timestamp >= time) {
            let mut reader = self.open(segment).await?;
            reader.seek_time(|entry| entry.timestamp < time && entry.last < self.offsets.end).await?;
            while reader.offset() < segment.end.min(self.offsets.end) {
                if let Some(found) = self.find_in(&reader.next(SEARCH_BYTES).await?, time)? {
                    return Ok(Some(found));
                }
            }
        }
        cached.iter().find_map(|batch| self.find_in(batch, time).transpose()).transpose()
    }

    async fn max_time(&self) -> Result<Timestamp, ReadError> {
        let (mut max, mut rest, segments) = (Timestamp::NONE, self.offsets.clone(), self.segments());
        if segments.first().is_some_and(|first| first.base < rest.start)
            && let Some(first) = self.read(0, true).await?.first()
        {
            (max, rest.start) = (self.max_time_in(first), first.end_offset());
        }
        for &segment in segment::from_offset(&segments, rest.start) {
            let mut newest = segment.newest;
            if newest.timestamp > max && !rest.contains(&newest.last) {
                newest = self.open(segment).await?.newest(rest.clone()).await?;
            }
            max = max.max(newest.timestamp);
        }
        Ok(max)
    }

    /// The range may begin within a batch, whose header also speaks for the records before that.
    fn max_time_in(&self, batch: &Batch) -> Timestamp {
        if batch.base_offset() >= self.offsets.start {
            return batch.max_timestamp();
        }
        let mut max = Timestamp::NONE;
        let readable = batch.for_each_record(|record| {
            if record.offset >= self.offsets.start {
                max = max.max(record.timestamp);
            }
        });
        // The search for the header's time then reports the damage.
        readable.map_or(batch.max_timestamp(), |()| max)
    }

    fn find_in(&self, batch: &Batch, time: Timestamp) -> Search {
        if batch.max_timestamp() < time || batch.end_offset() <= self.offsets.start {
            return Ok(None);
        }
        let mut found = None;
        let readable = batch.for_each_record(|record| {
            if found.is_none() && record.offset >= self.offsets.start && record.timestamp >= time {
                found = Some(Found { offset: record.offset, timestamp: record.timestamp, epoch: batch.leader_epoch() });
            }
        });
        if readable.is_err() || !self.epochs.holds(batch) {
            return Err(ReadError::Damaged { path: self.shared.dir.clone(), offset: batch.base_offset() });
        }
        Ok(found)
    }

    fn segments(&self) -> Vec<Segment> {
        let view = self.shared.view.lock();
        let overlap = |segment: &&Segment| segment.base.max(self.offsets.start) < self.offsets.end;
        segment::from_offset(&view.segments, self.offsets.start).iter().take_while(overlap).copied().collect()
    }

    async fn open(&self, segment: Segment) -> Result<SegmentReader<'_>, ReadError> {
        Ok(SegmentReader::open(&*self.disk, &self.shared.dir, segment).await?)
    }
}
