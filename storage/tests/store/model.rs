//! What a log should hold, kept in plain vectors, and what a crash may leave of it.

use logboom_storage::*;
use rand::Rng;
use rand::rngs::SmallRng;

use crate::rig::*;

/// A log between two cuts.
#[derive(Clone, Debug, Default)]
struct Era {
    /// From the last reset on, with those that retention has removed.
    batches: Vec<Batch>,
    origin: Offset,
    start: Offset,
    /// The start and end that must survive a crash.
    safe_start: Offset,
    safe_end: Offset,
    committed: Offset,
}

impl Era {
    fn end(&self) -> Offset {
        self.batches.last().map_or(self.origin, Batch::end_offset)
    }

    fn between(&self, start: Offset, end: Offset) -> impl Iterator<Item = &Batch> {
        self.batches.iter().filter(move |batch| batch.end_offset() > start && batch.end_offset() <= end)
    }
}

pub struct Model {
    pub id: PartitionId,
    /// The last is the present. The others are there until its cut is known to be durable.
    eras: Vec<Era>,
    /// Whether a write was buffered since the last recovery, so that a power cut may take it.
    buffered: bool,
    pub config: LogConfig,
    epoch: LeaderEpoch,
}

impl Model {
    pub fn new(id: PartitionId, config: LogConfig) -> Model {
        Model { id, eras: vec![Era::default()], buffered: false, config, epoch: EPOCH }
    }

    fn now(&self) -> &Era {
        self.eras.last().unwrap()
    }

    fn now_mut(&mut self) -> &mut Era {
        self.eras.last_mut().unwrap()
    }

    fn last_of(&self, producer: i64) -> Option<&Batch> {
        self.now().batches.iter().rfind(|batch| batch.producer_id() == Some(producer))
    }

    pub fn append(&mut self, log: &mut Log, rng: &mut SmallRng) {
        self.epoch.0 += i32::from(rng.random_ratio(1, 8));
        let producer = rng.random_range(0..3);
        let sequence = self.last_of(producer).map_or(0, |last| last.base_sequence() + last.record_count());
        let timestamps: Vec<_> =
            (0..rng.random_range(1..4)).map(|_| log.end().offset.0 + rng.random_range(0..20)).collect();
        let size = if rng.random_ratio(1, 6) { rng.random_range(1000..3000) } else { rng.random_range(0..200) };
        let batch = append(log, batch(&timestamps, size, Some((producer, 0, sequence))), self.epoch);
        self.buffered |= !self.config.durable;
        self.now_mut().batches.push(batch);
    }

    pub fn truncate(&mut self, log: &mut Log, rng: &mut SmallRng) {
        let mut era = self.now().clone();
        // A producer's batches in flight are all that a cut may take from it.
        let first_kept = era.batches.len().saturating_sub(rng.random_range(1..=5));
        let Some(end) = era.batches[first_kept..].iter().map(Batch::base_offset).find(|&base| base >= era.committed)
        else {
            return;
        };
        log.truncate(end);
        era.batches.retain(|batch| batch.base_offset() < end);
        era.safe_end = era.safe_end.min(end);
        self.eras.push(era);
        self.epoch.0 += 1;
    }

    pub fn reset(&mut self, log: &mut Log) {
        log.reset(LogOrigin::default());
        self.eras.push(Era::default());
        self.epoch.0 += 1;
    }

    /// Commits all but the last few batches, and lets retention take what it will.
    pub fn commit_and_trim(&mut self, log: &mut Log, rng: &mut SmallRng) {
        let era = self.now_mut();
        let boundary = era.batches.iter().rev().nth(rng.random_range(0..3)).map_or(era.origin, Batch::end_offset);
        era.committed = era.committed.max(boundary);
        log.set_committed(era.committed);
        log.enforce_retention(NOW, i64::MAX);
        assert!((era.start..=era.committed).contains(&log.start()));
        era.start = log.start();
    }

    /// Notes what the log reports as stored. Once that passes a cut, the cut is durable too.
    pub fn observe(&mut self, log: &Log) {
        assert!(log.stored() <= self.now().end());
        if log.stored() > self.now().safe_end {
            self.now_mut().safe_end = log.stored();
            self.eras.drain(..self.eras.len() - 1);
        }
    }

    /// A checkpoint has covered everything.
    pub fn settle(&mut self) {
        self.eras.drain(..self.eras.len() - 1);
        let era = self.now_mut();
        (era.safe_start, era.safe_end) = (era.start, era.end());
    }

    pub fn may_be_empty(&self) -> bool {
        self.eras.iter().any(|era| era.safe_end == Offset(0))
    }

    /// Checks a recovered log, and goes on from what it holds.
    pub async fn recover(&mut self, log: &Log, loss: Option<&Loss>, power_cut: bool) {
        let (start, end, found) = (log.start(), log.end().offset, read_all(log).await);
        assert!(loss.is_none_or(|loss| loss.end == log.end()));
        // Nothing rots here, so a torn frame excuses nothing.
        let loss = loss.filter(|loss| loss.kind != LossKind::Torn);
        assert!(loss.is_none_or(|loss| self.buffered && loss.kind == LossKind::Unsynced), "{loss:?}");
        let excused = loss.is_some() && power_cut;
        let era = self.eras.iter().find(|era| {
            (era.safe_start..=era.start).contains(&start)
                && (end >= era.safe_end || excused)
                && end <= era.end()
                && log.committed() <= era.committed
                && era.between(start, end).eq(&found)
                && era.between(Offset(0), end).last().map(Batch::leader_epoch) == log.end().epoch
        });
        let mut era =
            era.unwrap_or_else(|| panic!("recovered {start}..{end} {found:?}, but had {:#?}", self.eras)).clone();
        era.batches.retain(|batch| batch.end_offset() <= end);
        (era.start, era.committed) = (start, era.committed.min(end));
        (self.eras, self.buffered, self.epoch.0) = (vec![era], loss.is_some(), self.epoch.0 + 1);
        self.settle();
    }

    /// Asks the log one question of each kind.
    pub async fn question(&self, log: &mut Log, rng: &mut SmallRng) {
        let era = self.now();
        assert_eq!((log.start(), log.end().offset), (era.start, era.end()));
        for last in (0..3).filter_map(|producer| self.last_of(producer)) {
            let producer = Some((last.producer_id().unwrap(), 0, last.base_sequence()));
            let retry =
                log.append_as_leader(batch(&vec![0; last.record_count() as usize], 0, producer), self.epoch, NOW);
            let (base, end, timestamp) = (last.base_offset(), last.end_offset(), last.max_timestamp());
            assert_eq!(retry, Ok(Appended::Duplicate { base, end, timestamp }));
        }

        let live: Vec<_> = era.between(era.start, era.end()).collect();
        if live.is_empty() {
            return assert_eq!(log.find_max_time(era.end()).await.unwrap(), None);
        }
        let chosen = live[rng.random_range(0..live.len())];
        let (epoch, until) = (chosen.leader_epoch(), chosen.end_offset());
        let epoch_end = live.iter().rfind(|batch| batch.leader_epoch() == epoch).unwrap().end_offset();
        assert_eq!(log.epoch_end(epoch), LogEnd { epoch: Some(epoch), offset: epoch_end });
        assert_eq!(log.epoch_before(until), Some(epoch));

        let (from, max_bytes) = (Offset(rng.random_range(era.start.0..until.0)), rng.random_range(0..3000));
        let read = finish(log.read(from, until, max_bytes, true)).await.unwrap();
        assert!(!read.is_empty() && era.between(from, until).take(read.len()).eq(&read));
        assert!(read.len() == 1 || read.iter().map(Batch::size).sum::<usize>() <= max_bytes);

        let mut records = Vec::new();
        for batch in era.between(era.start, until) {
            let epoch = batch.leader_epoch();
            batch.for_each_record(|r| records.push(Found { offset: r.offset, timestamp: r.timestamp, epoch })).unwrap();
        }
        let first_from = |time| records.iter().find(|record| record.timestamp >= time).copied();
        let time = Timestamp(rng.random_range(era.start.0..until.0 + 25));
        assert_eq!(log.find_time(time, until).await.unwrap(), first_from(time));
        let max_time = records.iter().map(|record| record.timestamp).max().unwrap();
        assert_eq!(log.find_max_time(until).await.unwrap(), first_from(max_time));
    }
}
