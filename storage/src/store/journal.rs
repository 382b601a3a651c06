//! The journal: one write and one sync make the changes to any number of logs durable.
//!
//! A commit is one *frame* of entries. It starts on a block boundary, so that writing it cannot tear an earlier one.
//! The frames since a checkpoint began are a *lap*. Laps alternate between two files and overwrite them, because syncing
//! blocks that exist is much faster than syncing a file that grows. A frame's checksum is salted with its lap, so what
//! an earlier lap left behind is never taken for a frame.

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::LogKey;
use super::checkpoint::Snapshot;
use crate::disk::{Disk, File, if_found, if_readable};
use crate::log::Epochs;
use crate::{Batch, Offset, Timestamp, codec};

const BLOCK_BYTES: usize = 4096;
/// The header's CRC, the entries' CRC, their length, and the frame's sequence number.
const HEADER_BYTES: usize = 4 + 4 + 8 + 8;
/// A file grows by doubling, up to this step, so that a first start is quick and few commits pay for growth.
const MAX_GROWTH_BYTES: u64 = 1 << 20;
/// The files never shrink, so together they take no more than about this fraction of a small disk.
const JOURNALS_PER_DISK: u64 = 8;
const MAX_KEPT_BUFFER_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub enum Entry {
    /// A log's whole state, all of it synced in its files: after its creation, a cut or a change of durability.
    Snapshot(Box<Snapshot>),
    /// This many batches follow the entry, as they are.
    Appended {
        key: LogKey,
        now: Timestamp,
        count: usize,
    },
    /// The log's own files are synced up to `end`.
    Synced {
        key: LogKey,
        now: Timestamp,
        end: Offset,
        epochs: Epochs,
    },
    Trimmed {
        key: LogKey,
        start: Offset,
    },
    Removed {
        key: LogKey,
        set_aside: bool,
    },
}

/// Where a lap begins.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Lap {
    pub salt: u64,
    pub number: u64,
    pub sequence: u64,
    /// The synced sizes of the two files. They never shrink, so a shorter one has lost frames.
    pub file_bytes: [u64; 2],
}

impl Lap {
    fn next(self) -> Lap {
        Lap { number: self.number + 1, ..self }
    }

    fn file(self) -> usize {
        (self.number % 2) as usize
    }

    fn checksum(self, header: &[u8]) -> u32 {
        crc32c::crc32c_append(crc32c::crc32c([self.salt, self.number].map(u64::to_be_bytes).as_flattened()), header)
    }

    /// The sequence number and entries of the frame that `bytes` begin with, if they do.
    fn parse(self, bytes: &Bytes) -> Option<(u64, Bytes)> {
        let mut header = bytes.get(..HEADER_BYTES)?;
        if header.get_u32() != self.checksum(header) {
            return None;
        }
        let (crc, length, sequence) = (header.get_u32(), header.get_u64() as usize, header.get_u64());
        let entries = bytes[HEADER_BYTES..].get(..length).filter(|entries| crc32c::crc32c(entries) == crc)?;
        Some((sequence, bytes.slice_ref(entries)))
    }

    /// Whether `bytes` begin with what is left of the frame numbered `sequence`: its number, or else its checksum.
    fn resembles(self, bytes: &[u8], sequence: u64) -> bool {
        let Some(mut header) = bytes.get(..HEADER_BYTES) else { return false };
        let (checksum, number) = (header.get_u32(), sequence.to_be_bytes());
        let (fields, found) = header.split_at(header.len() - number.len());
        found == number || checksum == self.checksum(&[fields, &number].concat())
    }
}

fn path(root: &Path, file: usize) -> PathBuf {
    root.join(format!("journal.{file}"))
}

pub struct Journal {
    files: Vec<(Arc<dyn File>, u64)>,
    /// The current lap, with the next frame's sequence number.
    lap: Lap,
    position: u64,
    lap_bytes: u64,
    frame: Vec<u8>,
}

impl Journal {
    /// Opens the journal after `recovered` has been replayed, or empties it if nothing was. It takes no entries until a
    /// checkpoint has begun a new lap and is durable.
    pub async fn open(
        disk: &dyn Disk,
        root: &Path,
        recovered: Option<Lap>,
        salt: u64,
        size: u64,
    ) -> io::Result<Journal> {
        let mut files = Vec::new();
        for index in 0..2 {
            let file = disk.create(&path(root, index)).await?;
            if recovered.is_none() && file.size().await? > 0 {
                file.set_size(0).await?;
                file.sync().await?;
            }
            if file.size().await? == 0 {
                file.write_at(0, &[IoSlice::new(&[0; BLOCK_BYTES])]).await?;
                file.sync().await?;
            }
            files.push((file.clone(), file.size().await?));
        }
        let number = recovered.map_or(0, |lap| lap.next().number);
        // No frame that an earlier run left behind, and no block of zeros, has one of this run's numbers.
        let sequence = (salt >> 1) ^ ((number + 1) << 40);
        let lap = Lap { salt, number, sequence, file_bytes: [0; 2] };
        let size = size.min(disk.usage(root).await?.total_bytes / JOURNALS_PER_DISK);
        Ok(Journal { files, lap, position: 0, lap_bytes: size / 2, frame: vec![0; HEADER_BYTES] })
    }

    /// A number that no other log or lap of this store shares.
    pub fn unique(&self, key: LogKey) -> u128 {
        u128::from(self.lap.salt.wrapping_add(self.lap.number)) << 64 | u128::from(key.0)
    }

    /// A lap goes on past its size if the last checkpoint is still running. Commits never wait for one.
    pub fn is_lap_full(&self) -> bool {
        self.position >= self.lap_bytes
    }

    /// Turns to the other file. The checkpoint at which the current lap began must be durable.
    pub fn begin_lap(&mut self) -> Lap {
        let file_bytes = [0, 1].map(|file| self.files[file].1);
        (self.lap, self.position) = (Lap { file_bytes, ..self.lap.next() }, 0);
        self.lap
    }

    pub fn add(&mut self, entry: &Entry) {
        codec::encode_into(entry, &mut self.frame);
    }

    pub fn add_batches(&mut self, key: LogKey, now: Timestamp, batches: &[Batch]) {
        self.add(&Entry::Appended { key, now, count: batches.len() });
        for batch in batches {
            self.frame.extend_from_slice(batch.header());
            self.frame.extend_from_slice(batch.body());
        }
    }

    /// Makes the added entries durable, if there are any.
    pub async fn commit(&mut self) -> io::Result<()> {
        let (header, entries) = self.frame.split_at_mut(HEADER_BYTES);
        if entries.is_empty() {
            return Ok(());
        }
        let mut fields = &mut header[4..];
        fields.put_u32(crc32c::crc32c(entries));
        fields.put_u64(entries.len() as u64);
        fields.put_u64(self.lap.sequence);
        let checksum = self.lap.checksum(&header[4..]);
        header[..4].copy_from_slice(&checksum.to_be_bytes());

        let (file, size) = &mut self.files[self.lap.file()];
        let end = self.position + self.frame.len().next_multiple_of(BLOCK_BYTES) as u64;
        let mut padded_end = end;
        // A block always follows the last frame, so that a file which is cut between two frames shows it.
        if end >= *size {
            *size = end + end.min(MAX_GROWTH_BYTES);
            padded_end = *size;
        }
        self.frame.resize((padded_end - self.position) as usize, 0);
        file.write_at(self.position, &[IoSlice::new(&self.frame)]).await?;
        file.sync().await?;

        (self.position, self.lap.sequence) = (end, self.lap.sequence + 1);
        self.frame.truncate(HEADER_BYTES);
        self.frame.shrink_to(MAX_KEPT_BUFFER_BYTES);
        Ok(())
    }
}

#[derive(PartialEq)]
pub enum Replayed {
    Whole,
    /// The last frame was begun and is bad, or the file ends where another may have been.
    Torn,
    /// A bad frame lies before a good one, or a file has shrunk.
    Damaged,
}

/// Passes on the entries since `first` began, each with its batches.
pub async fn replay(
    disk: &dyn Disk,
    root: &Path,
    first: Lap,
    mut apply: impl FnMut(Entry, Vec<Batch>),
) -> io::Result<Replayed> {
    let (mut intact, mut torn, mut expected) = (true, false, first.sequence);
    for lap in [first, first.next()] {
        let Some(file) = if_found(disk.open(&path(root, lap.file())).await)? else {
            intact = false;
            continue;
        };
        // What recovery acts on must not vanish in a second crash.
        file.sync().await?;
        file.drop_cache().await?;
        let mut rest = if_readable(file.read_at(0, file.size().await? as usize).await)?.unwrap_or_default();
        intact &= rest.len() as u64 >= first.file_bytes[lap.file()];
        while !rest.is_empty() {
            let mut size = BLOCK_BYTES;
            if let Some((sequence, mut entries)) = lap.parse(&rest) {
                size = (HEADER_BYTES + entries.len()).next_multiple_of(BLOCK_BYTES);
                intact &= sequence == expected;
                torn |= rest.len() < size + BLOCK_BYTES;
                expected = sequence + 1;
                while !entries.is_empty() {
                    let (entry, batches) = split_entry(&mut entries).ok_or_else(|| {
                        io::Error::other(format!(
                            "{:?} has entries that this release cannot read",
                            path(root, lap.file())
                        ))
                    })?;
                    // Beyond a gap, batches might land on records that a lost entry had cut.
                    if intact || matches!(entry, Entry::Snapshot(_) | Entry::Removed { .. }) {
                        apply(entry, batches);
                    }
                }
            } else {
                torn |= lap.resembles(&rest, expected);
            }
            rest.advance(size.min(rest.len()));
        }
    }
    Ok(match (intact, torn) {
        (false, _) => Replayed::Damaged,
        (true, true) => Replayed::Torn,
        (true, false) => Replayed::Whole,
    })
}

fn split_entry(entries: &mut Bytes) -> Option<(Entry, Vec<Batch>)> {
    let (entry, used) = codec::decode_prefix(entries).ok()?;
    entries.advance(used);
    let count = if let Entry::Appended { count, .. } = entry { count } else { 0 };
    Some((entry, (0..count).map(|_| Batch::split(entries).ok()).collect::<Option<_>>()?))
}
