//! Bit rot: a byte of a segment changes behind its node's back.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rand::Rng;
use rand::seq::IndexedRandom;

/// So many bytes from the flipped one on cannot be the same by chance, once the segment has been written anew.
const WITNESS_BYTES: u64 = 32;

pub struct Rot {
    pub segment: PathBuf,
    pub position: u64,
    witness: Vec<u8>,
}

impl Rot {
    /// Inverts one byte in one of a data directory's topics, if those that `may_rot` hold any.
    pub fn cause(data_dir: &Path, may_rot: impl Fn(&str) -> bool, random: &mut impl Rng) -> io::Result<Option<Rot>> {
        let is_partition = |dir: &PathBuf| {
            let name = dir.file_name().unwrap_or_default().to_string_lossy();
            name.rsplit_once('-').is_some_and(|(topic, index)| index.parse::<u32>().is_ok() && may_rot(topic))
        };
        let files = listed(data_dir).into_iter().filter(is_partition).flat_map(|dir| listed(&dir));
        let segments = files.filter(|file| file.extension().is_some_and(|extension| extension == "log"));
        let sized = segments.filter_map(|file| Some((fs::metadata(&file).ok()?.len(), file)));
        let filled: Vec<_> = sized.filter(|&(bytes, _)| bytes > 0).collect();
        let Some((bytes, segment)) = filled.choose(random).cloned() else { return Ok(None) };

        let position = random.random_range(0..bytes);
        let mut witness = vec![0; WITNESS_BYTES.min(bytes - position) as usize];
        let file = File::options().read(true).write(true).open(&segment)?;
        file.read_exact_at(&mut witness, position)?;
        witness[0] = !witness[0];
        file.write_all_at(&witness[..1], position)?;
        Ok(Some(Rot { segment, position, witness }))
    }

    pub fn remains(&self) -> bool {
        let mut found = vec![0; self.witness.len()];
        let read = File::open(&self.segment).and_then(|file| file.read_exact_at(&mut found, self.position));
        read.is_ok() && found == self.witness
    }
}

/// In order, so that the seed decides among them.
fn listed(dir: &Path) -> BTreeSet<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
