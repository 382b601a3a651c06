//! What one Fetch reply brought for one partition, on its way to the caller.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use kafka_protocol::messages::fetch_response::PartitionData;
use logboom_storage::{Batch, BatchError, Offset, Outcome, Records};

use super::{Record, TimestampType};
use crate::{Error, Header, Isolation, TopicPartition, known};

/// A place between two records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cursor {
    /// Of the record after it.
    pub offset: i64,
    /// The leader epoch of the record before it.
    pub epoch: Option<i32>,
}

impl Cursor {
    fn after(batch: &Batch) -> Cursor {
        Cursor { offset: batch.end_offset().0, epoch: known(batch.leader_epoch().0) }
    }
}

pub(super) struct Fetched {
    /// Those that the caller is to see. Each is inflated only when its turn comes.
    batches: VecDeque<Batch>,
    /// What is left of the first of them, once it has been opened.
    open: Option<Records>,
    /// Past every batch, seen or not.
    pub end: Cursor,
}

impl Fetched {
    /// `None` if no whole batch came. A damaged one is an error only once those before it have been read.
    pub fn new(data: PartitionData, isolation: Isolation) -> Result<Option<Fetched>, Error> {
        Error::check(data.error_code, None)?;
        let mut bytes = data.records.unwrap_or_default();
        let mut to_abort =
            data.aborted_transactions.filter(|_| isolation == Isolation::ReadCommitted).unwrap_or_default();
        to_abort.sort_by_key(|transaction| Reverse(transaction.first_offset));
        let (mut batches, mut end, mut aborting) = (VecDeque::new(), None, BTreeSet::new());
        loop {
            let batch = match Batch::split_whole(&mut bytes) {
                Ok(Some(batch)) => batch,
                Err(damage) if end.is_none() => return Err(damage.into()),
                _ => return Ok(end.map(|end| Fetched { batches, open: None, end })),
            };
            end = Some(Cursor::after(&batch));
            while let Some(begun) = to_abort.pop_if(|transaction| transaction.first_offset < batch.end_offset().0) {
                aborting.insert(begun.producer_id.0);
            }
            let aborted =
                batch.producer_id().filter(|producer| batch.is_transactional() && aborting.contains(producer));
            match (batch.is_control(), aborted) {
                // Compaction keeps the header of a batch that it has emptied, for the sake of its producer and offsets.
                _ if batch.record_count() == 0 => {}
                (false, None) => batches.push_back(batch),
                (true, Some(producer)) if batch.marker().is_some_and(|marker| marker.outcome == Outcome::Abort) => {
                    aborting.remove(&producer);
                }
                _ => {}
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Adds the records from `cursor` on to `out`, until that holds `max`, and moves the cursor past them.
    pub fn read(
        &mut self,
        partition: &Arc<TopicPartition>,
        cursor: &mut Cursor,
        out: &mut Vec<Record>,
        max: usize,
    ) -> Result<(), BatchError> {
        while let Some(batch) = self.batches.front() {
            if out.len() >= max {
                return Ok(());
            }
            let mut left = match self.open.take() {
                Some(left) => left,
                None => batch.open()?,
            };
            // A batch comes whole, even if the offset that was asked for lies inside it.
            left.skip_to(Offset(cursor.offset));
            append(partition, batch, &left.split_to(max - out.len()), out);
            if let Some(last) = out.last().filter(|_| !left.is_empty()) {
                *cursor = Cursor { offset: last.offset + 1, epoch: last.leader_epoch };
                self.open = Some(left);
            } else {
                *cursor = std::cmp::max_by_key(*cursor, Cursor::after(batch), |cursor| cursor.offset);
                self.batches.pop_front();
            }
        }
        *cursor = self.end;
        Ok(())
    }
}

fn append(partition: &Arc<TopicPartition>, batch: &Batch, records: &Records, out: &mut Vec<Record>) {
    let leader_epoch = known(batch.leader_epoch().0);
    let timestamp_type = batch.log_append_time().map_or(TimestampType::CreateTime, |_| TimestampType::LogAppendTime);
    let keep = |bytes| records.bytes().slice_ref(bytes);
    out.reserve(records.len());
    out.extend(records.iter().map(|record| Record {
        partition: partition.clone(),
        offset: record.offset.0,
        leader_epoch,
        timestamp: record.timestamp.0,
        timestamp_type,
        key: record.key.map(keep),
        value: record.value.map(keep),
        headers: record.headers.iter().map(|(key, value)| Header { key: keep(key), value: value.map(keep) }).collect(),
    }));
}

#[cfg(test)]
pub(super) mod tests {
    use std::ops::Range;

    use bytes::{Bytes, BytesMut};
    use kafka_protocol::messages::fetch_response::AbortedTransaction;
    use kafka_protocol::records::{self as wire, RecordBatchEncoder, RecordEncodeOptions};
    use logboom_storage::{BatchBuilder, LeaderEpoch, Timestamp};

    use super::*;

    /// A batch of leader epoch 1, made by a codec that shares nothing with ours.
    pub fn batch(offsets: Range<i64>, adjust: impl Fn(&mut wire::Record)) -> Bytes {
        let records = offsets.map(|offset| {
            let mut record = wire::Record {
                transactional: false,
                control: false,
                delete_horizon: false,
                partition_leader_epoch: 1,
                producer_id: -1,
                producer_epoch: -1,
                timestamp_type: wire::TimestampType::Creation,
                offset,
                sequence: offset as i32,
                timestamp: 0,
                key: None,
                value: Some("value".into()),
                headers: Default::default(),
            };
            adjust(&mut record);
            record
        });
        let (mut bytes, options) =
            (BytesMut::new(), RecordEncodeOptions { version: 2, compression: wire::Compression::None });
        RecordBatchEncoder::encode(&mut bytes, &Vec::from_iter(records), &options).unwrap();
        bytes.freeze()
    }

    fn read_all(data: PartitionData, isolation: Isolation) -> Result<(Vec<Record>, i64), Error> {
        let (mut cursor, mut out) = (Cursor { offset: 0, epoch: None }, Vec::new());
        if let Some(mut fetched) = Fetched::new(data, isolation)? {
            fetched.read(&Arc::new(TopicPartition::new("t", 0)), &mut cursor, &mut out, usize::MAX)?;
        }
        Ok((out, cursor.offset))
    }

    fn reply(bytes: impl Into<Bytes>) -> PartitionData {
        PartitionData::default().with_records(Some(bytes.into()))
    }

    #[test]
    fn read_committed_leaves_out_what_was_aborted_and_nobody_sees_markers() {
        const COMMIT: &[u8] = &[0, 0, 0, 1];
        const ABORT: &[u8] = &[0, 0, 0, 0];
        // Each batch's producer, and its marker if it is one.
        let log = [(7, None), (7, Some(COMMIT)), (7, None), (8, None), (-1, None), (7, Some(ABORT))];
        let log = log.into_iter().chain([(7, None), (8, Some(ABORT)), (7, Some(COMMIT))]);
        let batches = (0..).zip(log).flat_map(|(offset, (producer, marker))| {
            batch(offset..offset + 1, |record| {
                (record.producer_id, record.transactional) = (producer, producer >= 0);
                (record.control, record.key) = (marker.is_some(), marker.map(Bytes::from_static));
                record.value = Some(Bytes::from_static(&[0; 6]));
            })
        });
        let aborted = [(8, 3), (7, 2)]
            .map(|(id, first)| AbortedTransaction::default().with_producer_id(id.into()).with_first_offset(first));
        let data = reply(Vec::from_iter(batches)).with_aborted_transactions(Some(aborted.into()));
        for (isolation, seen) in
            [(Isolation::ReadCommitted, &[0, 4, 6][..]), (Isolation::ReadUncommitted, &[0, 2, 3, 4, 6])]
        {
            let (records, next) = read_all(data.clone(), isolation).unwrap();
            assert_eq!((&Vec::from_iter(records.iter().map(|record| record.offset))[..], next), (seen, 9));
        }
    }

    #[test]
    fn the_position_passes_what_compaction_has_removed() {
        let kept = |offsets: &[i64], span: Range<i64>| {
            let mut builder = BatchBuilder::new(Offset(span.start), LeaderEpoch(1));
            offsets.iter().for_each(|&offset| builder.push(Offset(offset), Timestamp(0), None, None));
            builder.finish(Offset(span.end)).parts().concat()
        };
        let log = [kept(&[4, 6], 3..9), kept(&[], 20..30), kept(&[40], 40..41), kept(&[], 50..60)];
        for (batches, seen, end) in [(0..1, &[4, 6][..], 9), (1..2, &[], 30), (0..4, &[4, 6, 40], 60)] {
            let (records, next) = read_all(reply(log[batches].concat()), Isolation::default()).unwrap();
            assert_eq!((&Vec::from_iter(records.iter().map(|record| record.offset))[..], next), (seen, end));
        }
    }

    #[test]
    fn values_are_slices_of_the_reply() {
        let bytes = batch(0..2, |_| {});
        let (records, _) = read_all(reply(bytes.clone()), Isolation::default()).unwrap();
        assert!(bytes.as_ptr_range().contains(&records[1].value.as_ref().unwrap().as_ptr()));
    }

    #[test]
    fn reading_stops_short_of_a_batch_that_is_cut_off_or_damaged() {
        let (first, mut second) = (batch(0..2, |_| {}), batch(2..4, |_| {}).to_vec());
        let next = |bytes: &[&[u8]]| read_all(reply(bytes.concat()), Isolation::default()).map(|read| read.1);
        assert!((0..second.len()).all(|kept| next(&[&first, &second[..kept]]) == Ok(2)));
        *second.last_mut().unwrap() ^= 1;
        assert_eq!(next(&[&first, &second]), Ok(2));
        assert!(next(&[&second]).unwrap_err().to_string().contains("CRC"));
    }
}
