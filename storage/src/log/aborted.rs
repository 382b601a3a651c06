//! The index of a log's aborted transactions. A `read_committed` consumer gets their records like any others, with a
//! list that tells it which to drop.
//!
//! A log may have millions, and each fetch and checkpoint takes a copy. So copies share their memory, and all but the
//! newest entries are packed into chunks, at a few bytes each, which a checkpoint writes as they are.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Batch, Offset, codec};

const CHUNK_ENTRIES: usize = 256;

/// Where an ended transaction lies in one log. Other producers' batches may lie in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    pub producer_id: i64,
    pub first: Offset,
    pub marker: Offset,
}

/// In the order of their markers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AbortedIndex {
    chunks: Arc<Vec<Chunk>>,
    newest: Arc<Vec<Transaction>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Chunk {
    /// The least first offset, and the last marker.
    first: Offset,
    marker: Offset,
    /// For each entry: its producer, its length, and how far its marker is before the chunk's last.
    packed: Bytes,
}

impl Chunk {
    fn pack(entries: &[Transaction]) -> Option<Chunk> {
        let (first, marker) = (entries.iter().map(|entry| entry.first).min()?, entries.last()?.marker);
        let small: Vec<_> =
            entries.iter().map(|it| (it.producer_id, it.marker - it.first, marker - it.marker)).collect();
        Some(Chunk { first, marker, packed: codec::encode(&small).into_boxed_slice().into() })
    }

    fn unpack(&self) -> impl Iterator<Item = Transaction> + use<> {
        let small: Vec<(i64, i64, i64)> = codec::decode(&self.packed).expect("chunks travel under a checksum");
        let last = self.marker;
        small.into_iter().map(move |(producer_id, length, before)| {
            let marker = last + -before;
            Transaction { producer_id, first: marker + -length, marker }
        })
    }
}

impl AbortedIndex {
    /// Those that begin before `offsets` end, and whose marker is not before they start.
    pub fn overlapping(&self, Range { start, end }: Range<Offset>) -> impl Iterator<Item = Transaction> {
        let chunks = self.chunks[self.chunks_before(start)..].iter().filter(move |chunk| chunk.first < end);
        let entries = chunks.flat_map(Chunk::unpack).chain(self.newest.iter().copied());
        entries.filter(move |entry| entry.first < end && entry.marker >= start)
    }

    /// Whether the batch has records of one of them.
    pub fn holds(&self, batch: &Batch) -> bool {
        let base = batch.base_offset();
        batch.needs_marker() && self.overlapping(base..base + 1).any(|it| Some(it.producer_id) == batch.producer_id())
    }

    /// What a consumer must be told with these consecutive batches.
    pub fn among(&self, batches: &[Batch]) -> Vec<Transaction> {
        let Some((first, last)) = batches.first().zip(batches.last()) else { return Vec::new() };
        // A consumer drops a producer's batches until it meets the marker. If compaction has taken that since this
        // copy was made, it would drop the producer's later transactions too.
        let has_marker = |entry: &Transaction| {
            let holder = batches.get(batches.partition_point(|batch| batch.end_offset() <= entry.marker));
            holder.is_none_or(|batch| batch.is_control() && batch.record_count() > 0)
        };
        self.overlapping(first.base_offset()..last.end_offset()).filter(has_marker).collect()
    }

    pub(super) fn push(&mut self, aborted: Transaction) {
        if self.newest.len() == CHUNK_ENTRIES {
            Arc::make_mut(&mut self.chunks).extend(Chunk::pack(&std::mem::take(&mut self.newest)));
        }
        Arc::make_mut(&mut self.newest).push(aborted);
    }

    /// Drops those whose marker is at `end` or later.
    pub(super) fn truncate(&mut self, end: Offset) {
        let kept = self.chunks_before(end);
        if let Some(cut) = self.chunks.get(kept) {
            self.newest = Arc::new(cut.unpack().collect());
            Arc::make_mut(&mut self.chunks).truncate(kept);
        }
        Arc::make_mut(&mut self.newest).retain(|entry| entry.marker < end);
    }

    /// Drops those whose marker is before `start`.
    pub(super) fn trim(&mut self, start: Offset) {
        let (dropped, is_kept) = (self.chunks_before(start), |entry: &Transaction| entry.marker >= start);
        let rest =
            self.chunks.get(dropped).and_then(|cut| Chunk::pack(&cut.unpack().filter(is_kept).collect::<Vec<_>>()));
        self.chunks = Arc::new(rest.into_iter().chain(self.chunks.iter().skip(dropped + 1).cloned()).collect());
        Arc::make_mut(&mut self.newest).retain(is_kept);
    }

    fn chunks_before(&self, offset: Offset) -> usize {
        self.chunks.partition_point(|chunk| chunk.marker < offset)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_index_answers_as_a_plain_list_does() {
        let mut rng = SmallRng::seed_from_u64(0);
        let (mut index, mut list, mut end) = (AbortedIndex::default(), Vec::new(), Offset(0));
        for _ in 0..200 {
            for _ in 0..rng.random_range(0..2 * CHUNK_ENTRIES) {
                let length = if rng.random_ratio(1, 300) { 5000 } else { rng.random_range(1..9) };
                end = end + rng.random_range(1..4);
                list.push(Transaction { producer_id: rng.random(), first: end + -length, marker: end + -1 });
                index.push(list[list.len() - 1]);
            }
            let mut somewhere = |within: i64| end + -rng.random_range(0..within);
            let (cut, start, from) = (somewhere(800), somewhere(20_000), somewhere(3000));
            index.truncate(cut);
            index.trim(start);
            list.retain(|entry| (start..cut).contains(&entry.marker));
            end = cut;
            assert!(index.overlapping(Offset(i64::MIN)..end).eq(list.iter().copied()));
            let overlapping = list.iter().copied().filter(|entry| entry.first < from + 50 && entry.marker >= from);
            assert!(index.overlapping(from..from + 50).eq(overlapping));
        }
    }

    #[test]
    fn an_entry_takes_a_few_bytes_and_a_copy_takes_none() {
        let mut index = AbortedIndex::default();
        for n in 0..100_000 {
            index.push(Transaction { producer_id: 5000 + n % 50, first: Offset(n * 20), marker: Offset(n * 20 + 10) });
        }
        assert!(codec::encode(&index).len() < 8 * 100_000);
        assert!(Arc::ptr_eq(&index.chunks, &index.clone().chunks));
    }
}
