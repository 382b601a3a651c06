//! The simulated disk's files and directories, and what a power cut leaves of them.
//!
//! It promises no more than POSIX does. Unsynced changes survive in any combination and in no order, and a write can
//! tear at any sector.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use rand::Rng;

use crate::disk::parent;

const SECTOR_BYTES: usize = 512;
/// What a file or directory takes up, apart from its contents.
pub const NAME_BYTES: u64 = 256;
const ROOT: Inode = 0;

pub type Inode = usize;

pub trait Contents: Clone + Default {
    type Change;

    fn apply(&mut self, change: &Self::Change);

    /// Applies as much of a change as a power cut might let through.
    fn apply_torn(&mut self, change: &Self::Change, rng: &mut impl Rng);
}

/// A file or directory as programs see it, as the device holds it, and the changes between the two.
pub struct Cached<C: Contents> {
    pub visible: C,
    pub durable: C,
    pub unsynced: Vec<C::Change>,
}

impl<C: Contents> Cached<C> {
    fn new() -> Self {
        Cached { visible: C::default(), durable: C::default(), unsynced: Vec::new() }
    }

    pub fn change(&mut self, change: C::Change) {
        self.visible.apply(&change);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| self.durable.apply(&change));
    }

    pub fn drop_cache(&mut self) {
        self.visible = self.durable.clone();
        self.unsynced.iter().for_each(|change| self.visible.apply(change));
    }

    fn power_cut(&mut self, rng: &mut impl Rng) {
        match rng.random_range(0..4) {
            0 | 1 => self.unsynced.clear(),
            2 => self.sync(),
            _ => self.unsynced.drain(..).for_each(|change| self.durable.apply_torn(&change, rng)),
        }
        self.drop_cache();
    }
}

pub enum FileChange {
    Write { position: usize, bytes: Vec<u8> },
    Resize(usize),
}

fn write(file: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    let end = position + bytes.len();
    file.resize(file.len().max(end), 0);
    file[position..end].copy_from_slice(bytes);
}

impl Contents for Vec<u8> {
    type Change = FileChange;

    fn apply(&mut self, change: &FileChange) {
        match change {
            FileChange::Write { position, bytes } => write(self, *position, bytes),
            FileChange::Resize(size) => self.resize(*size, 0),
        }
    }

    fn apply_torn(&mut self, change: &FileChange, rng: &mut impl Rng) {
        match change {
            _ if rng.random() => self.apply(change),
            FileChange::Resize(_) => {}
            FileChange::Write { position, bytes } => {
                let mut done = 0;
                while done < bytes.len() {
                    let next = bytes.len().min(done + SECTOR_BYTES - (position + done) % SECTOR_BYTES);
                    match rng.random_range(0..3) {
                        0 => write(self, position + done, &bytes[done..next]),
                        // The new size reached the device, but not the bytes.
                        1 => write(self, position + next, &[]),
                        _ => {}
                    }
                    done = next;
                }
            }
        }
    }
}

pub type Names = BTreeMap<String, Inode>;

pub enum DirChange {
    /// Gives an inode this name, in place of any other: a creation or a rename.
    Name(String, Inode),
    Unlink(Inode),
}

impl Contents for Names {
    type Change = DirChange;

    fn apply(&mut self, change: &DirChange) {
        let (DirChange::Name(_, inode) | DirChange::Unlink(inode)) = change;
        self.retain(|_, other| other != inode);
        if let DirChange::Name(name, _) = change {
            self.insert(name.clone(), *inode);
        }
    }

    fn apply_torn(&mut self, change: &DirChange, rng: &mut impl Rng) {
        if rng.random() {
            self.apply(change);
        }
    }
}

enum Node {
    File(Cached<Vec<u8>>),
    Dir(Cached<Names>),
}

pub struct Tree {
    nodes: Vec<Node>,
    /// If set, it collects each write that a sync takes to the device.
    pub synced_writes: Option<Vec<Vec<u8>>>,
    /// The files with changes that a process left unsynced when it ended, and that nobody has synced since.
    pub abandoned: BTreeSet<Inode>,
}

fn names(path: &Path) -> impl Iterator<Item = &str> {
    path.components().filter(|part| matches!(part, Component::Normal(_))).filter_map(|part| part.as_os_str().to_str())
}

impl Tree {
    pub fn new() -> Tree {
        Tree { nodes: vec![Node::Dir(Cached::new())], synced_writes: None, abandoned: BTreeSet::new() }
    }

    pub fn file(&mut self, inode: Inode) -> io::Result<&mut Cached<Vec<u8>>> {
        match &mut self.nodes[inode] {
            Node::File(file) => Ok(file),
            Node::Dir(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn dir(&mut self, inode: Inode) -> io::Result<&mut Cached<Names>> {
        match &mut self.nodes[inode] {
            Node::Dir(dir) => Ok(dir),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    pub fn find(&mut self, path: &Path) -> io::Result<Inode> {
        names(path).try_fold(ROOT, |dir, name| Ok(*self.dir(dir)?.visible.get(name).ok_or(ErrorKind::NotFound)?))
    }

    pub fn find_dir(&mut self, path: &Path) -> io::Result<&mut Cached<Names>> {
        self.find(path).and_then(|inode| self.dir(inode))
    }

    fn name(&mut self, path: &Path, inode: Inode) -> io::Result<()> {
        let name = names(path).last().ok_or(ErrorKind::InvalidInput)?;
        self.find_dir(parent(path))?.change(DirChange::Name(name.into(), inode));
        Ok(())
    }

    fn find_or_add(&mut self, path: &Path, node: Node) -> io::Result<Inode> {
        self.find(path).or_else(|_| {
            self.name(path, self.nodes.len())?;
            self.nodes.push(node);
            Ok(self.nodes.len() - 1)
        })
    }

    pub fn create_file(&mut self, path: &Path) -> io::Result<Inode> {
        self.find_or_add(path, Node::File(Cached::new()))
    }

    pub fn create_dir_all(&mut self, path: &Path) -> io::Result<()> {
        if let Some(parent) = path.parent() {
            self.create_dir_all(parent)?;
        }
        let inode = self.find_or_add(path, Node::Dir(Cached::new()))?;
        self.dir(inode).map(drop)
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "a rename stays within its directory");
        if self.find_dir(to).is_ok_and(|dir| !dir.visible.is_empty()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.find(from).and_then(|inode| self.name(to, inode))
    }

    /// Removes a file, or a directory after each thing in it.
    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        let inode = self.find(path)?;
        for name in self.dir(inode).map(|dir| dir.visible.clone()).unwrap_or_default().keys() {
            self.remove(&path.join(name))?;
        }
        self.find_dir(parent(path))?.change(DirChange::Unlink(inode));
        Ok(())
    }

    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        let (mut unseen, mut files) = (vec![(PathBuf::from("/"), ROOT)], Vec::new());
        while let Some((path, inode)) = unseen.pop() {
            match &self.nodes[inode] {
                Node::File(file) => files.push((path, file.visible.len() as u64)),
                Node::Dir(dir) => unseen.extend(dir.visible.iter().map(|(name, &inode)| (path.join(name), inode))),
            }
        }
        files.sort();
        files
    }

    /// The space taken by all that has a name or is `open`.
    pub fn used_bytes(&self, open: impl Iterator<Item = Inode>, allocated: &BTreeMap<Inode, u64>) -> u64 {
        let (mut unseen, mut seen, mut bytes) = (Vec::from_iter(open.chain([ROOT])), BTreeSet::new(), 0);
        while let Some(inode) = unseen.pop() {
            match &self.nodes[inode] {
                _ if !seen.insert(inode) => {}
                Node::File(file) => bytes += allocated.get(&inode).copied().unwrap_or(file.visible.len() as u64),
                Node::Dir(dir) => unseen.extend(dir.visible.values()),
            }
        }
        bytes + NAME_BYTES * seen.len() as u64
    }

    pub fn sync(&mut self) {
        (0..self.nodes.len()).for_each(|inode| self.sync_one(inode));
    }

    pub fn sync_one(&mut self, inode: Inode) {
        self.abandoned.remove(&inode);
        match &mut self.nodes[inode] {
            Node::Dir(dir) => dir.sync(),
            Node::File(file) => {
                for change in file.unsynced.drain(..) {
                    file.durable.apply(&change);
                    if let (Some(writes), FileChange::Write { bytes, .. }) = (&mut self.synced_writes, change) {
                        writes.push(bytes);
                    }
                }
            }
        }
    }

    pub fn abandon_unsynced(&mut self) {
        let is_unsynced = |&inode: &Inode| matches!(&self.nodes[inode], Node::File(file) if !file.unsynced.is_empty());
        self.abandoned = (0..self.nodes.len()).filter(is_unsynced).collect();
    }

    pub fn power_cut(&mut self, rng: &mut impl Rng) {
        self.abandoned.clear();
        for node in &mut self.nodes {
            match node {
                Node::File(file) => file.power_cut(rng),
                Node::Dir(dir) => dir.power_cut(rng),
            }
        }
    }
}
