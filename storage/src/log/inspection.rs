//! Finding the damage in a log, and filling it in with batches from elsewhere.
//!
//! Damage below the checkpoint never shortens a log. It leaves a [`Hole`]: offsets whose epochs and place on disk are
//! still known. One run of one broker writes all the batches of an epoch, so any log that has the same epoch at those
//! offsets has the very bytes that are missing. Replicas that are damaged in different places can mend one another.
//! Where compaction has changed the bytes, that takes a [`Splice`](super::Splice).

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{Epochs, Log, Shared};
use crate::disk::if_found;
use crate::segment::{self, Kind, Repair, Segment, SegmentReader, Survey, Unreadable};
use crate::store::{LogKey, Store, dirs};
use crate::{Batch, Marks, Offset, PartitionId, ReadError};

/// One reading of one segment. Like a [`Hole`], it needs no lock, and fails with [`ReadError::Changed`] once the log has
/// been cut, or has replaced the segment or let it go.
pub struct Inspection {
    site: Site,
    survey: Survey,
    is_last: bool,
}

pub enum Finding {
    Sound,
    /// The batches are sound. An index or another side file was not, and has been written anew.
    Reindexed,
    Holes(Vec<Hole>),
}

pub struct Hole {
    site: Site,
    unreadable: Unreadable,
}

/// A segment, at one point in its log's history.
#[derive(Clone)]
struct Site {
    store: Store,
    key: LogKey,
    shared: Arc<Shared>,
    epochs: Arc<Epochs>,
    start: Offset,
    rewritten: Offset,
    cuts: u64,
    segment: Segment,
}

impl Log {
    /// Begins to read the segment that holds `offset`, or the log's first if that is gone, as far as it is written.
    /// `None` if nothing from `offset` on is.
    pub fn inspect(&self, offset: Offset) -> Result<Option<Inspection>, ReadError> {
        let view = self.shared.view.lock();
        if !view.is_settled() {
            return Err(ReadError::Changed);
        }
        let offset = offset.max(self.summary.start);
        let Some(written) = view.written.filter(|written| offset < written.end) else { return Ok(None) };
        let listed = segment::from_offset(&view.segments, offset).first().filter(|first| first.base < written.base);
        let segment = listed.copied().unwrap_or(written);
        let site = Site {
            store: self.store.clone(),
            key: self.key,
            shared: self.shared.clone(),
            epochs: Arc::new(self.summary.epochs.clone()),
            start: self.summary.start,
            rewritten: self.marks().rewritten,
            cuts: view.cuts_requested,
            segment,
        };
        Ok(Some(Inspection { site, survey: Survey::new(segment, self.config.clone()), is_last: listed.is_none() }))
    }
}

impl Inspection {
    pub fn offsets(&self) -> Range<Offset> {
        self.site.segment.base..self.site.segment.end
    }

    /// Awaits `pace` with the number of bytes after each read, of about a megabyte.
    pub async fn run<F: Future>(self, pace: impl Fn(u64) -> F) -> Result<Finding, ReadError> {
        let Inspection { site, mut survey, is_last } = self;
        while !survey.is_done() {
            let (at, disk) = (site.clone(), site.store.disk());
            let step = site.read(async move {
                let bytes = survey.step(&*disk, &at.shared.dir, |batch| at.holds(batch)).await?;
                Ok((survey, bytes))
            });
            let bytes;
            (survey, bytes) = step.await?;
            pace(bytes).await;
        }
        if !survey.unreadable.is_empty() {
            survey.unreadable.retain(|unreadable| unreadable.offsets.end > site.start);
            let hole = |unreadable| Hole { site: site.clone(), unreadable };
            return Ok(Finding::Holes(survey.unreadable.into_iter().map(hole).collect()));
        }

        let (shared, segment, disk) = (site.shared.clone(), site.segment, site.store.disk());
        let is_labelled = site.read(async move {
            // Old records must not crowd out the ones that consumers are reading.
            if !is_last && let Some(reader) = if_found(SegmentReader::open(&*disk, &shared.dir, segment).await)? {
                reader.drop_cache().await?;
            }
            Ok(dirs::read_topic_id(&*disk, &shared.dir).await? == Some(shared.id.topic))
        });
        if is_labelled.await? && survey.is_described_well() {
            return Ok(Finding::Sound);
        }
        site.repair(Repair::Description(Box::new(survey.rebuilt))).await?;
        let path = Kind::Log.path(&site.shared.dir, segment.base);
        tracing::warn!(name: "repairs in place", "rebuilt the files beside {path:?}");
        Ok(Finding::Reindexed)
    }
}

/// As in `offsets 5 to 9 of orders-0`.
impl fmt::Display for Hole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Range { start, end }, log) = (self.offsets(), &self.site.shared);
        write!(f, "offsets {start} to {} of {}-{}", end + -1, log.topic, log.id.index)
    }
}

impl Hole {
    pub fn partition(&self) -> PartitionId {
        self.site.shared.id
    }

    /// Empty once it is filled. Good batches that no reader can find behind the bad ones count too.
    pub fn offsets(&self) -> Range<Offset> {
        self.unreadable.offsets.clone()
    }

    /// As many of `batches` as are this log's at `offsets`, from the first on.
    pub fn fitting(&self, batches: Vec<Batch>, mut offsets: Range<Offset>) -> Vec<Batch> {
        let fit = |batch: Batch| {
            let batch = batch.within(offsets.clone());
            let fits = batch.base_offset() == offsets.start && batch.end_offset() <= offsets.end;
            offsets.start = batch.end_offset();
            (fits && self.site.holds(&batch)).then_some(batch)
        };
        batches.into_iter().map_while(fit).collect()
    }

    /// Whether a log with these marks has the very bytes that are missing, for [`Hole::fill`].
    pub fn has_twin_in(&self, other: Marks) -> bool {
        self.site.segment.edition == 0 && self.site.rewritten.max(other.rewritten) <= self.offsets().start
    }

    /// Durably writes as many of `batches` as are the ones that the hole begins with, and says whether there were any.
    pub async fn fill(&mut self, batches: Vec<Batch>) -> Result<bool, ReadError> {
        self.site.check()?;
        let (mut batches, mut position) = (self.fitting(batches, self.offsets()), self.unreadable.position);
        let within_file = batches.iter().take_while(|batch| {
            let fits = position + batch.size() as u64 <= self.site.segment.bytes();
            position += if fits { batch.size() as u64 } else { 0 };
            fits
        });
        batches.truncate(within_file.count());
        let Some(end) = batches.last().map(Batch::end_offset) else { return Ok(false) };
        self.site.repair(Repair::Batches(self.unreadable.position, batches)).await?;
        self.unreadable = Unreadable { offsets: end..self.offsets().end, position };
        Ok(true)
    }

    /// The segment that it is in, unless that has changed.
    pub(super) fn segment(&self) -> Result<Segment, ReadError> {
        self.site.check().map(|()| self.site.segment)
    }
}

impl Site {
    /// Epochs are not kept for what lies before the log's start, which nobody reads.
    fn holds(&self, batch: &Batch) -> bool {
        batch.end_offset() <= self.start || self.epochs.holds(batch)
    }

    fn check(&self) -> Result<(), ReadError> {
        let view = self.shared.view.lock();
        let listed = segment::from_offset(&view.segments, self.segment.base).first();
        let is_there =
            view.still_holds(self.segment.end + -1, self.cuts) && listed.is_some_and(|it| it.is(&self.segment));
        is_there.then_some(()).ok_or(ReadError::Changed)
    }

    async fn read<T: Send + 'static>(
        &self,
        job: impl Future<Output = Result<T, ReadError>> + Send + 'static,
    ) -> Result<T, ReadError> {
        let result = self.store.run_read(job).await?;
        self.check().and(result)
    }

    async fn repair(&self, repair: Repair) -> Result<(), ReadError> {
        self.store.repair(self.key, self.cuts, self.segment, repair).await.and_then(|()| self.check())
    }
}
